//! What a lease holder reads.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use redis::FromRedisValue;
use serde::de::DeserializeOwned;
use tickwheel_common::{
    Name, Timestamp, input,
    job::{Job, JobSpec},
    run::RunId,
};

use super::{Result, Store, Table, corrupt, keys, parse_names, unpack, unpack_all};
use crate::{
    machine::{Found, Load, Loaded, Page, PageRequest, QueuePage, Scan, Scanned, Snapshot},
    record::{JobRecord, JobState, KeyRef, KeyUse, LineId, OpenRun, Position, Receipt, StoredJob},
};

const SCAN_PAGE: usize = 2000;

pub(super) type Values = Vec<Option<Vec<u8>>>;

impl Store {
    /// What a new holder needs before it can answer workers: the running attempts and their jobs.
    pub(super) async fn snapshot(&self, partition: u8) -> Result<Snapshot> {
        let key = |table| self.keys.table(partition, &table);
        let mut pipeline = redis::pipe();
        pipeline
            .hget(key(Table::Lease), "meta")
            .hvals(key(Table::Active))
            .zrange(key(Table::Receipts), 0, -1)
            .hvals(key(Table::Outbox));
        let (meta, active, receipts, outbox): (Option<Vec<u8>>, Values, Values, Values) =
            self.connection.pipeline(&pipeline).await?;
        let active: Vec<OpenRun> = unpack_all("run", active)?;
        let names: BTreeSet<_> = active.iter().map(|open| open.run.job.clone()).collect();
        let spread = active.iter().filter(|open| !open.run.steps.is_empty()).map(|open| open.run.id);
        Ok(Snapshot {
            meta: unpack_all("partition record", [meta])?.pop().unwrap_or_default(),
            receipts: unpack_all::<Vec<Receipt>>("receipt", receipts)?.concat(),
            jobs: self.jobs_to_hold(partition, &Vec::from_iter(names)).await?,
            tasks: try_join_all(spread.map(async |id| Ok((id, self.ended_tasks(id).await?))))
                .await?
                .into_iter()
                .collect(),
            outbox: unpack_all("trigger", outbox)?,
            calendars: self.calendars(partition).await?,
            active,
        })
    }

    pub(super) async fn load(&self, partition: u8, load: &Load) -> Result<Loaded> {
        let (queues, runs, tasks, jobs, keys, timers, pages, timer_pages, scans) = tokio::try_join!(
            try_join_all(load.queues.iter().map(|(job, line, from)| self.queue_keys(job, *line, *from))),
            self.fields(partition, Table::Waiting, load.runs.iter().map(RunId::as_bytes).collect()),
            try_join_all(load.tasks.iter().map(|run| self.filed_tasks(run))),
            self.jobs_to_hold(partition, &load.jobs),
            self.key_uses(partition, &load.keys),
            try_join_all(load.timers.iter().map(|(job, keys)| self.timers(job, keys))),
            self.pages(partition, &load.pages),
            try_join_all(load.timer_pages.iter().map(|request| self.timer_page(request))),
            try_join_all(load.scans.iter().map(|scan| self.scan(partition, scan))),
        )?;
        let keys =
            load.keys.iter().zip(keys).filter(|(_, uses)| !uses.is_empty()).map(|(key, uses)| (key.clone(), uses));
        let timers = load
            .timers
            .keys()
            .zip(timers)
            .flat_map(|(job, timers)| timers.into_iter().map(|(key, timer)| ((job.clone(), key), timer)));
        let runs = unpack_all::<OpenRun>("run", runs)?.into_iter().map(|open| (open.run.id, open)).collect();
        let tasks = load.tasks.iter().zip(tasks).filter_map(|(run, tasks)| Some((run.id, tasks?))).collect();
        let found = Found { keys: keys.collect(), timers: timers.collect(), runs, tasks };
        Ok(Loaded { jobs, found, pages, timer_pages, queues, scans })
    }

    /// With what only their holder needs.
    async fn jobs_to_hold(&self, partition: u8, names: &[Name]) -> Result<Vec<StoredJob>> {
        let mut jobs = self.jobs(partition, names).await?;
        for job in jobs.iter_mut().filter(|job| job.state.extras().rated_values > 0) {
            job.rated = self.all_values("rate", partition, Table::Starts(job.name.clone())).await?;
        }
        Ok(jobs)
    }

    pub(super) async fn all_values<T: DeserializeOwned>(
        &self,
        what: &'static str,
        partition: u8,
        hash: Table,
    ) -> Result<Vec<T>> {
        unpack_all(
            what,
            self.connection.query::<Values>(redis::cmd("HVALS").arg(self.keys.table(partition, &hash))).await?,
        )
    }

    /// The keys of the queues that one stretch of a line reaches into.
    async fn queue_keys(&self, job: &Name, line: LineId, from: u64) -> Result<QueuePage> {
        let (start, end) = (
            keys::queue_member(job, line, from, Position::FIRST),
            keys::queue_member(job, LineId(line.0 + 1), 0, Position::FIRST),
        );
        let mut range = redis::cmd("ZRANGEBYLEX");
        range.arg(self.keys.table(job.partition(self.partitions), &keys::queue_table(line)));
        range.arg([b"[", &start[..]].concat()).arg([b"(", &end[..]].concat()).arg("LIMIT").arg(0).arg(SCAN_PAGE);
        let members: Vec<Vec<u8>> = self.connection.query(&range).await?;
        let mut keys: Vec<_> = members.iter().filter_map(|member| keys::queue_key(member)).collect();
        let next = keys.get(SCAN_PAGE - 1).and_then(|last| last.checked_add(1));
        keys.dedup();
        Ok(QueuePage { job: job.clone(), line, keys, next })
    }

    /// One for each name, also for those with nothing stored.
    pub async fn jobs(&self, partition: u8, names: &[Name]) -> Result<Vec<StoredJob>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let fields: Vec<_> = names.iter().map(|name| name.as_str().as_bytes()).collect();
        let reads = [("HMGET", Table::Jobs), ("HMGET", Table::States), ("ZMSCORE", Table::Wheel)]
            .map(|(command, table)| (command, self.keys.table(partition, &table), &fields[..]));
        let (records, states, scores): (Values, Values, Vec<Option<f64>>) =
            self.connection.read_at_once(&reads).await?;
        let mut jobs = Vec::with_capacity(names.len());
        for (((name, record), state), score) in names.iter().zip(records).zip(states).zip(scores) {
            let state: JobState = state.map(|bytes| unpack("job state", &bytes)).transpose()?.unwrap_or_default();
            let record = record.map(|json| read_record(name, &json));
            let due = score.map(|score| Timestamp(score as i64));
            jobs.push(StoredJob { name: name.clone(), record, state, retired: Vec::new(), due, rated: Vec::new() });
        }
        self.add_retired(partition, &mut jobs).await?;
        Ok(jobs)
    }

    async fn add_retired(&self, partition: u8, jobs: &mut [StoredJob]) -> Result<()> {
        let mut wanted = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            let lines = job.state.lines.iter().map(|&(line, _)| (index, line));
            wanted.extend(lines.filter(|(_, line)| job.record.is_none() || line.revision() != job.state.revision));
        }
        let fields = wanted.iter().map(|&(index, line)| keys::revision_field(&jobs[index].name, line));
        let definitions: Values = self.fields(partition, Table::Revisions, fields.collect()).await?;
        for ((index, line), json) in wanted.into_iter().zip(definitions) {
            if let Some(json) = json {
                jobs[index].retired.push((line, Job::from_json(&json).map_err(corrupt("job revision"))?));
            }
        }
        Ok(())
    }

    /// `HMGET`, which Redis refuses for no fields.
    pub(super) async fn fields<T: FromRedisValue>(
        &self,
        partition: u8,
        table: Table,
        fields: Vec<impl AsRef<[u8]>>,
    ) -> Result<Vec<T>> {
        if fields.is_empty() {
            return Ok(Vec::new());
        }
        let mut command = redis::cmd("HMGET");
        command.arg(self.keys.table(partition, &table));
        for field in &fields {
            command.arg(field.as_ref());
        }
        self.connection.query(&command).await
    }

    /// For each key, its uses in either generation.
    pub async fn key_uses(&self, partition: u8, keys: &[KeyRef]) -> Result<Vec<Vec<KeyUse>>> {
        let read = |second| self.fields(partition, Table::Keys { second }, keys.iter().map(keys::key_field).collect());
        let (first, second): (Values, Values) = tokio::try_join!(read(false), read(true))?;
        first.into_iter().zip(second).map(|(first, second)| unpack_all("idempotency key", [first, second])).collect()
    }

    async fn pages(&self, partition: u8, requests: &[PageRequest]) -> Result<Vec<Page>> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let mut pipeline = redis::pipe();
        for PageRequest { job, line, queue, from, count } in requests {
            let [start, end] = [*from, Position::LAST]
                .map(|position| [b"[", &keys::queue_member(job, *line, *queue, position)[..]].concat());
            // One more than was asked for, which is where the next page starts.
            pipeline.zrangebylex_limit(
                self.keys.table(partition, &keys::queue_table(*line)),
                start,
                end,
                0,
                *count as isize + 1,
            );
        }
        let members: Vec<Vec<Vec<u8>>> = self.connection.pipeline(&pipeline).await?;
        let (mut pages, mut ids, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        for (request, members) in requests.iter().zip(members) {
            let mut positions = members.iter().filter_map(|member| keys::queue_position(member));
            let before = ids.len();
            ids.extend(positions.by_ref().take(request.count).map(|position| position.id));
            lengths.push(ids.len() - before);
            pages.push(Page { request: request.clone(), runs: Vec::new(), next: positions.next() });
        }
        let records: Values = self.fields(partition, Table::Waiting, ids.iter().map(RunId::as_bytes).collect()).await?;
        let mut records = records.into_iter();
        for (page, length) in pages.iter_mut().zip(lengths) {
            page.runs = unpack_all("run", records.by_ref().take(length))?;
        }
        Ok(pages)
    }

    /// The names in a range of scores. A full page ends with all the names of its last score.
    async fn scan(&self, partition: u8, scan: &Scan) -> Result<Scanned> {
        let (key, after) = (self.keys.table(partition, &scan.index.table()), format!("({}", scan.after.0));
        let mut probe = redis::cmd("ZRANGEBYSCORE");
        probe.arg(&key).arg(&after).arg(scan.until.0).arg("WITHSCORES").arg("LIMIT").arg(SCAN_PAGE).arg(1);
        let page_end: Vec<(String, f64)> = self.connection.query(&probe).await?;
        let until = page_end.first().map_or(scan.until, |&(_, score)| Timestamp(score as i64));
        let names = self.connection.query(redis::cmd("ZRANGEBYSCORE").arg(&key).arg(&after).arg(until.0)).await?;
        Ok(Scanned { index: scan.index, names: parse_names(names)?, until })
    }
}

/// A record that was edited by hand must not stop its neighbours, so it becomes a paused job that says what is wrong.
fn read_record(name: &Name, json: &[u8]) -> JobRecord {
    serde_json::from_slice(json).unwrap_or_else(|_| {
        let cause = input::from_json::<JobRecord>(json).err().map_or_default(|cause| cause.to_string());
        let description = format!("The stored definition cannot be read ({cause}). Apply the job again.");
        tracing::error!(job = %name, "{description}");
        let spec = JobSpec {
            description: Some(description),
            handler: Some("unreadable".into()),
            paused: Some(true),
            ..JobSpec::default()
        };
        let definition = Job::new(spec).expect("the placeholder is valid");
        let long_ago = Timestamp::default();
        JobRecord { definition, created_at: long_ago, updated_at: long_ago, owner: None, pause: None, resumed: false }
    })
}
