//! Filing finished runs in chunks, and keeping history within its budget.

use tickwheel_common::{
    Span, Timestamp,
    api::LastRun,
    run::{Cause, Origin, Run, RunState},
};

use crate::{
    record::{ChunkId, Filed, Gap, JobState, Meta, OpenRun, Tier},
    store::{Table, Writes, pack},
};

/// A job's listing reads whole chunks, so they stay small.
const CHUNK_BYTES: usize = 16 * 1024;
/// What Redis spends on a chunk beside its bytes.
const CHUNK_OVERHEAD: u64 = 48;
/// A run is rare if its job has had none for this long.
const RARE_AFTER: Span = Span::from_secs(240);
/// History is dropped in pieces of this share of the budget.
const SEGMENTS: u64 = 32;

impl JobState {
    fn count(&mut self, state: RunState, runs: u64, finished_at: Timestamp) {
        let totals = &mut self.totals;
        *match state {
            RunState::Succeeded => &mut totals.succeeded,
            RunState::Cancelled => &mut totals.cancelled,
            RunState::Skipped => &mut totals.skipped,
            RunState::Missed => &mut totals.missed,
            RunState::Failed | RunState::Queued | RunState::Running => &mut totals.failed,
        } += runs;
        self.recent.push(state);
        self.last_run = Some(LastRun { state, finished_at });
    }

    /// Adds the gap that a stored run carries, unless the state was written since. Returns whether it did.
    pub(super) fn take_in_gap(&mut self, open: &OpenRun) -> bool {
        let newest = &mut self.history[Tier::Frequent as usize];
        let Some(gap) = open.gap.filter(|gap| open.run.revision == self.revision && *newest < gap.chunk) else {
            return false;
        };
        *newest = gap.chunk;
        self.count(RunState::Missed, gap.count, gap.chunk.time());
        true
    }
}

/// The chunks of one commit.
pub(super) struct Filing {
    now: Timestamp,
    /// The partition's share of the budget, in bytes.
    budget: u64,
    open: [(ChunkId, Vec<u8>); 3],
    /// The tasks of the runs in each open chunk.
    tasks: [Vec<u8>; 3],
}

impl Filing {
    pub fn new(now: Timestamp, budget: u64) -> Self {
        Self { now, budget, open: Default::default(), tasks: Default::default() }
    }

    /// Returns the record as a gap, if it is one such as overload makes.
    pub fn file(&mut self, run: &mut Run, state: &mut JobState, meta: &mut Meta, writes: &mut Writes) -> Option<Gap> {
        let latest = state.history[Tier::Frequent as usize].max(state.history[Tier::Rare as usize]).time();
        // Under overload there is such a gap for each run.
        let is_rare_gap = run.count > 1 && run.cause != Some(Cause::Limit);
        let tier = match run.state {
            RunState::Failed => Tier::Failed,
            _ if self.now - latest > RARE_AFTER || is_rare_gap || run.origin == Origin::Backfill => Tier::Rare,
            _ => Tier::Frequent,
        };
        // A search for the run starts at the time in its id, which came from NATS's clock if it was published.
        let earliest = ChunkId::first_at(self.now.max(run.id.time()));
        if self.open[tier as usize].0 < earliest
            || self.open[tier as usize].1.len() + self.tasks[tier as usize].len() >= CHUNK_BYTES
        {
            self.close(tier, meta, writes);
            meta.last_chunk = earliest.max(ChunkId(meta.last_chunk.0 + 1));
            self.open[tier as usize].0 = meta.last_chunk;
        }
        let (id, bytes) = &mut self.open[tier as usize];
        // Apart from the chunk, as a listing has no use for them.
        if !run.tasks.is_empty() {
            pack(&mut self.tasks[tier as usize], &Some((run.id, run.last_attempt(), std::mem::take(&mut run.tasks))));
        }
        let filed: Filed<&Run> = (std::mem::replace(&mut state.history[tier as usize], *id), run);
        pack(bytes, &filed);
        state.count(run.state, run.count, self.now);
        (run.state == RunState::Missed && tier == Tier::Frequent).then_some(Gap { chunk: *id, count: run.count })
    }

    fn close(&mut self, tier: Tier, meta: &mut Meta, writes: &mut Writes) {
        let (id, bytes) = &mut self.open[tier as usize];
        if bytes.is_empty() {
            return;
        }
        pack(bytes, &None::<Filed>);
        let mut size = writes.chunk(Table::History(tier), *id, bytes);
        let mut tasks = std::mem::take(&mut self.tasks[tier as usize]);
        if !tasks.is_empty() {
            pack(&mut tasks, &None::<Filed>);
            size += writes.chunk(Table::HistoryOfTasks(tier), *id, &tasks);
        }
        let (size, segments) = (size as u64 + CHUNK_OVERHEAD, &mut meta.segments[tier as usize]);
        match segments.back_mut() {
            Some(last) if last.1 < self.budget / SEGMENTS => *last = (*id, last.1 + size),
            _ => segments.push_back((*id, size)),
        }
        bytes.clear();
    }

    /// Writes the open chunks, and drops the oldest history until the rest fits.
    pub fn finish(mut self, meta: &mut Meta, writes: &mut Writes) {
        Tier::ALL.into_iter().for_each(|tier| self.close(tier, meta, writes));
        loop {
            let sizes = meta.segments.each_ref().map(|segments| segments.iter().map(|&(_, bytes)| bytes).sum::<u64>());
            // Each tier keeps a share, so that a flood of failures does not hide the latest successes.
            let floors = [self.budget / 8, self.budget / 4, 0];
            let gives_way =
                |&tier: &Tier| sizes[tier as usize] > floors[tier as usize] && meta.segments[tier as usize].len() > 1;
            let Some(tier) = Tier::ALL.into_iter().find(gives_way).filter(|_| sizes.iter().sum::<u64>() > self.budget)
            else {
                return;
            };
            if let Some((last, _)) = meta.segments[tier as usize].pop_front() {
                writes.drop_chunks_through(tier, last);
                meta.dropped[tier as usize] = last;
            }
        }
    }
}
