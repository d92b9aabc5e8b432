//! What any replica reads about jobs and the whole namespace.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use futures_util::future::try_join_all;
use tickwheel_common::{
    Name, Timestamp,
    api::{Refused, Revision, Status},
};

use super::{Label, Result, Store, Table, corrupt, keys, parse_names, unpack_all, writes::REFUSED_KEPT};
use crate::record::{Meta, StoredJob};

/// The partition's record, its numbers of jobs, waiting runs and active runs, and its refused entries.
type Counts = (Option<Vec<u8>>, u64, u64, u64, Vec<Vec<u8>>);

impl Store {
    /// What is stored under each of `names`, whatever their partitions.
    pub async fn jobs_by_name(&self, names: impl IntoIterator<Item = Name>) -> Result<BTreeMap<Name, StoredJob>> {
        let mut by_partition = BTreeMap::<u8, Vec<Name>>::new();
        for name in names {
            by_partition.entry(name.partition(self.partitions)).or_default().push(name);
        }
        let jobs = try_join_all(by_partition.iter().map(|(&partition, names)| self.jobs(partition, names))).await?;
        Ok(jobs.into_iter().flatten().map(|job| (job.name.clone(), job)).collect())
    }

    /// The first `limit` names after `after` that start with `prefix`, of the jobs that have any of `labels`, or of all.
    pub async fn job_names(
        &self,
        labels: &[Label],
        prefix: &str,
        after: Option<&Name>,
        limit: usize,
    ) -> Result<Vec<Name>> {
        let (table, mut leads) = (
            if labels.is_empty() { Table::Names } else { Table::Labels },
            Vec::from_iter(labels.iter().map(Label::prefix)),
        );
        leads.resize(leads.len().max(1), String::new());
        let sets =
            Vec::from_iter(self.all_partitions().flat_map(|partition| leads.iter().map(move |lead| (partition, lead))));
        let (mut after, mut found) =
            (after.map(Name::to_string).filter(|after| after.as_str() >= prefix), BTreeSet::new());
        while found.len() < limit {
            // Names are spread evenly, so a little over its share from each set is nearly always enough.
            let (share, mut pipeline) = ((limit - found.len()) * 5 / 4 / sets.len() + 16, redis::pipe());
            for (partition, lead) in &sets {
                let start =
                    after.as_ref().map_or_else(|| format!("[{lead}{prefix}"), |after| format!("({lead}{after}"));
                pipeline.zrangebylex_limit(
                    self.keys.table(*partition, &table),
                    start,
                    format!("({lead}{prefix}~"),
                    0,
                    share as isize,
                );
            }
            let mut pages: Vec<Vec<String>> = self.connection.pipeline(&pipeline).await?;
            for (page, (_, lead)) in pages.iter_mut().zip(&sets) {
                page.iter_mut().for_each(|member| member.replace_range(..lead.len(), ""));
            }
            after = pages.iter().filter_map(|page| page.get(share - 1)).min().cloned();
            found.extend(pages.into_iter().flatten().filter(|name| after.as_ref().is_none_or(|last| name <= last)));
            if after.is_none() {
                break;
            }
        }
        parse_names(found.into_iter().take(limit).collect())
    }

    /// Of each partition, up to `most` of the jobs that an index has earliest in a range of times.
    pub async fn earliest_in(
        &self,
        index: Table,
        range: RangeInclusive<Timestamp>,
        most: usize,
    ) -> Result<Vec<StoredJob>> {
        let mut pipeline = redis::pipe();
        for partition in self.all_partitions() {
            pipeline.zrangebyscore_limit(
                self.keys.table(partition, &index),
                range.start().0,
                range.end().0,
                0,
                most as isize,
            );
        }
        self.jobs_in(self.connection.pipeline(&pipeline).await?).await
    }

    async fn jobs_in(&self, pages: Vec<Vec<String>>) -> Result<Vec<StoredJob>> {
        let jobs = self.jobs_by_name(parse_names(pages.concat())?).await?;
        Ok(jobs.into_values().filter(|job| job.record.is_some()).collect())
    }

    /// How many jobs are due by a time, and about `size` of them, picked evenly.
    pub async fn sample_of_due(&self, until: Timestamp, size: usize) -> Result<(usize, Vec<StoredJob>)> {
        let (wheels, mut pipeline) =
            (Vec::from_iter(self.all_partitions().map(|it| self.keys.table(it, &Table::Wheel))), redis::pipe());
        for wheel in &wheels {
            pipeline.zcount(wheel, "-inf", until.0);
        }
        let counts: Vec<usize> = self.connection.pipeline(&pipeline).await?;
        let (total, mut pipeline) = (counts.iter().sum::<usize>(), redis::pipe());
        let ranks =
            wheels.iter().zip(counts).flat_map(|(wheel, count)| (0..count as isize).map(move |rank| (wheel, rank)));
        for (wheel, rank) in ranks.step_by(total.div_ceil(size).max(1)) {
            pipeline.zrange(wheel, rank, rank);
        }
        let pages = if total == 0 { Vec::new() } else { self.connection.pipeline(&pipeline).await? };
        Ok((total, self.jobs_in(pages).await?))
    }

    /// Since when the first of a job's stored runs or tasks has been waiting.
    pub async fn waiting_since(&self, job: &Name) -> Result<Option<Timestamp>> {
        let mut pipeline = redis::pipe();
        for table in [Table::Queue, Table::TaskQueue] {
            let key = self.keys.table(job.partition(self.partitions), &table);
            pipeline.zrangebylex_limit(key, format!("[{job}:"), format!("({job};"), 0, 64);
        }
        let members: Vec<Vec<Vec<u8>>> = self.connection.pipeline(&pipeline).await?;
        Ok(members.iter().flatten().filter_map(|member| Some(keys::queue_position(member)?.waiting_since())).min())
    }

    /// The definitions that a job has had before, newest first.
    pub async fn replaced(&self, job: &Name) -> Result<Vec<Revision>> {
        let key = self.keys.table(job.partition(self.partitions), &Table::Replaced(job.clone()));
        let all: Vec<Vec<u8>> = self.connection.query(redis::cmd("ZREVRANGE").arg(key).arg(0).arg(-1)).await?;
        all.iter().map(|json| serde_json::from_slice(json).map_err(corrupt("job revision"))).collect()
    }

    pub async fn job_count(&self) -> Result<u64> {
        let mut pipeline = redis::pipe();
        for partition in self.all_partitions() {
            pipeline.hlen(self.keys.table(partition, &Table::Jobs));
        }
        Ok(self.connection.pipeline::<Vec<u64>>(&pipeline).await?.iter().sum())
    }

    /// Adds the stored counts to `status`, and the latest `refused` refused entries.
    pub async fn count_into(&self, status: &mut Status, refused: usize) -> Result<()> {
        let partitions = self.all_partitions().map(async |partition| {
            let key = |table| self.keys.table(partition, &table);
            let mut pipeline = redis::pipe();
            pipeline
                .hget(key(Table::Lease), "meta")
                .hlen(key(Table::Jobs))
                .hlen(key(Table::Waiting))
                .hlen(key(Table::Active));
            self.connection
                .pipeline::<Counts>(pipeline.lrange(key(Table::Refused), 0, refused.min(REFUSED_KEPT) as isize))
                .await
        });
        for (meta, jobs, waiting, active, entries) in try_join_all(partitions).await? {
            status.jobs += jobs;
            status.queued += waiting;
            status.running += active;
            status.refused_total +=
                unpack_all::<Meta>("partition record", [meta])?.pop().map_or(0, |meta| meta.refused);
            for entry in entries {
                status.refused.push(serde_json::from_slice::<Refused>(&entry).map_err(corrupt("refused entry"))?);
            }
        }
        status.refused.sort_by_key(|entry| std::cmp::Reverse(entry.at));
        status.refused.truncate(refused);
        Ok(())
    }
}
