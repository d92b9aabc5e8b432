//! Finding and listing runs, open and finished.
//!
//! Finished runs lie in chunks. Each run points to the chunk with its job's previous one, which serves a job's listing,
//! and an id holds a time, from which a search goes forward.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use serde::{Deserialize, de::DeserializeOwned};
use tickwheel_common::{
    Key, Name, Timestamp,
    api::Scope,
    limits,
    run::{Origin, Run, RunId, RunState},
};

use super::{Result, Store, Table, corrupt, keys, loads::Values, unpack_all};
use crate::record::{ChunkId, Filed, KeyKind, Meta, OpenRun, Tier};

/// Chunks are in the order of finishing, and listings in that of scheduling. A full listing looks this much further.
const EXTRA_CHUNKS: usize = 32;
/// How many of a partition's waiting runs a listing of all jobs considers.
const WAITING_SAMPLE: usize = 2000;
const MOST_CHUNKS_A_READ: usize = 128;

/// Which runs to list.
#[derive(Clone, Default)]
pub(crate) struct RunFilter {
    pub job: Option<Name>,
    pub scope: Scope,
    pub group: Option<Name>,
    pub state: Option<RunState>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub finished_since: Option<Timestamp>,
    pub finished_by: Option<Timestamp>,
    pub key: Option<Key>,
    /// Only what a schedule or a backfill made.
    pub due_times: bool,
    pub schedule: Option<Name>,
    /// Look for a frequent job's runs only just after `since`, where all but the slowest are.
    pub quick: bool,
    pub limit: usize,
}

impl RunFilter {
    fn admits(&self, run: &Run) -> bool {
        self.job.as_ref().is_none_or(|job| *job == run.job)
            && self.scope.covers(&run.groups)
            && self.group.as_ref().is_none_or(|group| run.groups.contains(group))
            && self.state.is_none_or(|state| state == run.state)
            && self.since.is_none_or(|since| since <= run.until.unwrap_or(run.scheduled_at))
            && self.until.is_none_or(|until| run.scheduled_at <= until)
            && self.finished_since <= run.finished_at
            && (self.finished_by.is_none() || run.finished_at <= self.finished_by)
            && (self.key.is_none() || self.key == run.key)
            && (!self.due_times || matches!(run.origin, Origin::Schedule | Origin::Backfill))
            && (self.schedule.is_none() || self.schedule == run.schedule)
    }

    /// Text that is in the record of every run that it admits.
    fn sought(&self) -> &[u8] {
        let (key, job) = (self.key.as_ref().map(Key::as_str), self.job.as_ref().map(Name::as_str));
        key.or(job)
            .or(self.state.map(RunState::as_str))
            .or(self.group.as_ref().map(Name::as_str))
            .unwrap_or_default()
            .as_bytes()
    }

    fn tiers(&self) -> &'static [Tier] {
        match self.state {
            None => &Tier::ALL,
            Some(state) if state.is_open() => &[],
            Some(RunState::Failed) => &[Tier::Failed],
            Some(_) => &[Tier::Frequent, Tier::Rare],
        }
    }
}

/// The newest runs that a filter admits.
struct Listing<'a> {
    filter: &'a RunFilter,
    runs: BTreeMap<(Timestamp, RunId), Run>,
    extra_chunks: usize,
}

impl<'a> Listing<'a> {
    fn new(filter: &'a RunFilter) -> Self {
        Self { filter, runs: BTreeMap::new(), extra_chunks: 0 }
    }

    /// A run that was seen before is replaced, as it has moved on since.
    fn extend(&mut self, runs: impl IntoIterator<Item = Run>) {
        for run in runs.into_iter().filter(|run| self.filter.admits(run)) {
            self.runs.insert((run.scheduled_at, run.id), run);
            if self.runs.len() > self.filter.limit {
                self.runs.pop_first();
            }
        }
    }

    fn needs(&mut self, chunk: ChunkId) -> bool {
        let oldest =
            self.runs.first_key_value().filter(|_| self.runs.len() == self.filter.limit).map(|((at, _), _)| *at);
        self.extra_chunks += usize::from(oldest.is_some());
        chunk != ChunkId::default()
            && Some(chunk.time()) >= oldest.max(self.filter.since).max(self.filter.finished_since)
            && self.extra_chunks <= EXTRA_CHUNKS
    }
}

#[allow(clippy::large_enum_variant, reason = "one is made for each search")]
enum Search {
    Found(Option<Run>),
    /// Only a failure that has been retried, in this chunk. The run has moved on during the search.
    RetriedAfter(ChunkId),
}

impl Store {
    /// Newest first.
    pub async fn runs(&self, filter: &RunFilter) -> Result<Vec<Run>> {
        let mut listing = Listing::new(filter);
        let partitions: Vec<u8> = match &filter.job {
            Some(job) => vec![job.partition(self.partitions)],
            None => self.all_partitions().collect(),
        };
        if let (Some(job), Some(key)) = (&filter.job, &filter.key) {
            let keys = [KeyKind::Trigger, KeyKind::Timer].map(|kind| (job.clone(), kind, key.clone()));
            let uses = self.key_uses(partitions[0], &keys).await?.concat();
            for used in &uses {
                listing.extend(self.run(used.run).await?);
            }
            if !listing.runs.is_empty() && uses.iter().all(|used| !used.reused) {
                return Ok(listing.runs.into_values().rev().collect());
            }
        }
        // Open runs come first, so that one which finishes meanwhile is found in history.
        if filter.state.is_none_or(RunState::is_open) {
            let open = try_join_all(partitions.iter().map(|&partition| self.open_runs(partition, filter))).await?;
            listing.extend(open.into_iter().flatten());
        }
        let logs = Vec::from_iter(
            partitions.iter().flat_map(|&partition| filter.tiers().iter().map(move |&tier| (partition, tier))),
        )
        .into_iter();
        // A deleted job has no pointers left, but its runs can still be found by reading its partition's history.
        let job = self.jobs(partitions[0], filter.job.as_slice()).await?.pop().filter(|job| job.record.is_some());
        let finished = match job.map(|job| job.state.history) {
            Some(heads) => {
                try_join_all(
                    logs.map(|(partition, tier)| self.follow_job(partition, tier, heads[tier as usize], filter)),
                )
                .await?
            }
            None => try_join_all(logs.map(|(partition, tier)| self.read_back(partition, tier, filter))).await?,
        };
        listing.extend(finished.into_iter().flat_map(|listing| listing.runs.into_values()));
        Ok(listing.runs.into_values().rev().collect())
    }

    pub async fn run(&self, id: RunId) -> Result<Option<Run>> {
        let mut from = id.time();
        loop {
            if let Some(run) = self.open_by_id(id.partition(), &[id]).await?.pop() {
                return Ok(Some(run));
            }
            match self.search(id, from).await? {
                Search::Found(run) => return Ok(run),
                Search::RetriedAfter(chunk) => from = chunk.time().max(from),
            }
        }
    }

    /// Reads history forward from a time.
    async fn search(&self, id: RunId, from: Timestamp) -> Result<Search> {
        let (partition, mut retried) = (id.partition(), None);
        let (mut logs, mut count) = (Vec::from(Tier::ALL.map(|tier| (tier, ChunkId::first_at(from)))), 4);
        while !logs.is_empty() {
            for (tier, from) in std::mem::take(&mut logs) {
                let chunks =
                    self.chunks(partition, tier, ["XRANGE", &from.0.to_string(), "+"], count, id.as_bytes()).await?;
                logs.extend(chunks.get(count - 1).map(|(last, _)| (tier, ChunkId(last.0 + 1))));
                for (chunk, runs) in chunks {
                    for (_, run) in runs.into_iter().filter(|(_, run)| run.id == id) {
                        match self.without_retried(partition, tier, vec![run]).await?.pop() {
                            None => retried = Some(chunk),
                            found => return Ok(Search::Found(found)),
                        }
                    }
                }
            }
            count = MOST_CHUNKS_A_READ.min(count * 4);
        }
        Ok(retried.filter(|chunk| chunk.time() > from).map_or(Search::Found(None), Search::RetriedAfter))
    }

    /// History is never rewritten, so the record of a failure stays after the run has been queued again.
    async fn without_retried(&self, partition: u8, tier: Tier, runs: Vec<Run>) -> Result<Vec<Run>> {
        if tier != Tier::Failed || runs.is_empty() {
            return Ok(runs);
        }
        let mut scores = redis::cmd("ZMSCORE");
        scores
            .arg(self.keys.table(partition, &Table::Retried))
            .arg(Vec::from_iter(runs.iter().map(keys::retried_member)));
        let scores: Vec<Option<f64>> = self.connection.query(&scores).await?;
        Ok(runs.into_iter().zip(scores).filter(|(_, retried)| retried.is_none()).map(|(run, _)| run).collect())
    }

    /// For each tier, the time up to which a job's partition has dropped its history.
    pub async fn forgotten(&self, job: &Name) -> Result<[Timestamp; 3]> {
        let lease = self.keys.table(job.partition(self.partitions), &Table::Lease);
        let meta: Option<Vec<u8>> = self.connection.query(redis::cmd("HGET").arg(lease).arg("meta")).await?;
        Ok(unpack_all::<Meta>("partition record", [meta])?.pop().unwrap_or_default().dropped.map(ChunkId::time))
    }

    async fn open_runs(&self, partition: u8, filter: &RunFilter) -> Result<Vec<Run>> {
        let key = |table| self.keys.table(partition, &table);
        let (end, start, sample) = match &filter.job {
            Some(job) => (format!("({job};"), format!("[{job}:"), limits::BATCH_ITEMS.max(filter.limit)),
            None => ("+".to_owned(), "-".to_owned(), WAITING_SAMPLE.max(filter.limit)),
        };
        let sample = sample.to_string();
        let range = [&end, &start, "LIMIT", "0", &sample].map(str::as_bytes);
        let reads = [("ZREVRANGEBYLEX", key(Table::Queue), &range[..]), ("HVALS", key(Table::Active), &[])];
        let (members, active): (Vec<Vec<u8>>, Values) = self.connection.read_at_once(&reads).await?;
        let mut ids: Vec<RunId> = members.iter().filter_map(|member| Some(keys::queue_position(member)?.id)).collect();
        ids.sort_unstable_by(|a, b| b.cmp(a));
        if filter.key.is_none() && !filter.due_times {
            ids.truncate(filter.limit);
        }
        let active = unpack_all::<OpenRun>("run", active)?.into_iter().filter_map(shown);
        Ok(active.chain(self.open_by_id(partition, &ids).await?).collect())
    }

    async fn open_by_id(&self, partition: u8, ids: &[RunId]) -> Result<Vec<Run>> {
        Ok(self.open_records(partition, ids).await?.into_iter().filter_map(shown).collect())
    }

    pub(super) async fn open_records(&self, partition: u8, ids: &[RunId]) -> Result<Vec<OpenRun>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let fields: Vec<_> = ids.iter().map(|id| &id.as_bytes()[..]).collect();
        let reads =
            [Table::Waiting, Table::Active].map(|table| ("HMGET", self.keys.table(partition, &table), &fields[..]));
        let (waiting, active): (Values, Values) = self.connection.read_at_once(&reads).await?;
        unpack_all("run", waiting.into_iter().chain(active))
    }

    async fn follow_job<'a>(
        &self,
        partition: u8,
        tier: Tier,
        mut at: ChunkId,
        filter: &'a RunFilter,
    ) -> Result<Listing<'a>> {
        let mut listing = Listing::new(filter);
        if let Some(since) = filter.since.filter(|_| filter.quick && tier == Tier::Frequent) {
            let range = ["XRANGE", &ChunkId::first_at(since).0.to_string(), &at.0.to_string()];
            let chunks = self.chunks(partition, tier, range, MOST_CHUNKS_A_READ, filter.sought()).await?;
            listing.extend(chunks.into_iter().flat_map(|(_, runs)| runs).map(|(_, run)| run));
            return Ok(listing);
        }
        // A busy job is in most chunks, so reads grow for as long as they spare round trips.
        let (mut read_ahead, mut count, mut used) = (BTreeMap::new(), 1, 0);
        while listing.needs(at) {
            if !read_ahead.contains_key(&at) {
                count = if used * 4 > count { MOST_CHUNKS_A_READ.min(count * 2) } else { count.div_ceil(2) };
                let range = ["XREVRANGE", &at.0.to_string(), "-"];
                (read_ahead, used) = (BTreeMap::from_iter(self.packed_chunks(partition, tier, range, count).await?), 0);
            }
            let Some(bytes) = read_ahead.remove(&at) else { break };
            let mut own = read_chunk::<Filed>(&bytes, &[])?;
            own.retain(|(_, run)| Some(&run.job) == filter.job.as_ref());
            at = own.iter().map(|&(previous, _)| previous).find(|&previous| previous < at).unwrap_or_default();
            let runs = own.into_iter().map(|(_, run)| run).filter(|run| filter.admits(run));
            listing.extend(self.without_retried(partition, tier, runs.collect()).await?);
            used += 1;
        }
        Ok(listing)
    }

    async fn read_back<'a>(&self, partition: u8, tier: Tier, filter: &'a RunFilter) -> Result<Listing<'a>> {
        let (mut listing, mut end, mut count) = (Listing::new(filter), "+".to_owned(), 4);
        loop {
            let chunks = self.chunks(partition, tier, ["XREVRANGE", &end, "-"], count, filter.sought()).await?;
            let oldest = chunks.get(count - 1).map_or_default(|&(id, _)| id);
            let runs =
                chunks.into_iter().flat_map(|(_, runs)| runs).map(|(_, run)| run).filter(|run| filter.admits(run));
            listing.extend(self.without_retried(partition, tier, runs.collect()).await?);
            // One further read is as much as the extra chunks of a job's listing.
            if !listing.needs(oldest) || listing.extra_chunks > 1 {
                return Ok(listing);
            }
            (end, count) = ((oldest.0 - 1).to_string(), MOST_CHUNKS_A_READ.min(count * 4));
        }
    }

    async fn chunks(
        &self,
        partition: u8,
        tier: Tier,
        range: [&str; 3],
        count: usize,
        sought: &[u8],
    ) -> Result<Vec<(ChunkId, Vec<Filed>)>> {
        let chunks = self.packed_chunks(partition, tier, range, count).await?;
        chunks.into_iter().map(|(id, bytes)| Ok((id, read_chunk(&bytes, sought)?))).collect()
    }

    async fn packed_chunks(
        &self,
        partition: u8,
        tier: Tier,
        [verb, from, to]: [&str; 3],
        count: usize,
    ) -> Result<Vec<(ChunkId, Vec<u8>)>> {
        let mut range = redis::cmd(verb);
        range.arg(self.keys.table(partition, &Table::History(tier))).arg(from).arg(to).arg("COUNT").arg(count);
        let entries: Vec<(String, (String, Vec<u8>))> = self.connection.query(&range).await?;
        let chunks = entries.into_iter().map(|(id, (_, bytes))| {
            Ok((ChunkId(id.trim_end_matches("-0").parse().map_err(corrupt("stream id"))?), bytes))
        });
        chunks.collect()
    }
}

/// An open run as a listing has it. A task is none.
fn shown(OpenRun { mut run, task, stop, .. }: OpenRun) -> Option<Run> {
    run.tasks.clear();
    if let Some((_, reason)) = stop {
        run.reason = Some(format!("it has been told to stop, as {reason}"));
    }
    task.is_none().then_some(run)
}

/// A chunk is its items end to end, and then `nil`. None is read if it lacks `sought`, which makes a long search quick.
pub(super) fn read_chunk<T: DeserializeOwned>(compressed: &[u8], sought: &[u8]) -> Result<Vec<T>> {
    let bytes = lz4_flex::block::decompress_size_prepended(compressed).map_err(corrupt("history chunk"))?;
    if memchr::memmem::find(&bytes, sought).is_none() {
        return Ok(Vec::new());
    }
    let mut reader = rmp_serde::Deserializer::from_read_ref(&bytes);
    std::iter::from_fn(|| Option::<T>::deserialize(&mut reader).map_err(corrupt("history chunk")).transpose()).collect()
}
