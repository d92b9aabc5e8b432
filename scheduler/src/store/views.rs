//! What any replica reads about jobs and the whole namespace.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use tickwheel_common::{
    Name,
    api::{Refused, Status},
};

use super::{Result, Store, Table, corrupt, parse_names, unpack_all, writes::REFUSED_KEPT};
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

    /// The first `limit` job names after `after`.
    pub async fn job_names(&self, after: Option<&Name>, limit: usize) -> Result<Vec<Name>> {
        let (mut start, mut found) = (after.map_or("-".to_owned(), |name| format!("({name}")), Vec::new());
        while found.len() < limit {
            // Names are spread evenly, so a little over its share from each partition is nearly always enough.
            let share = (limit - found.len()) * 5 / 4 / usize::from(self.partitions) + 16;
            let mut pipeline = redis::pipe();
            for partition in self.all_partitions() {
                pipeline.zrangebylex_limit(self.keys.table(partition, &Table::Names), &start, "+", 0, share as isize);
            }
            let pages: Vec<Vec<String>> = self.connection.pipeline(&pipeline).await?;
            let whole_until = pages.iter().filter_map(|page| page.get(share - 1)).min().cloned();
            found.extend(
                pages.into_iter().flatten().filter(|name| whole_until.as_ref().is_none_or(|last| name <= last)),
            );
            let Some(last) = whole_until else { break };
            start = format!("({last}");
        }
        found.sort_unstable();
        found.truncate(limit);
        parse_names(found)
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
