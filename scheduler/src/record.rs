//! What Redis holds. `docs/architecture.md` lists the keys.
//!
//! [`JobRecord`] is JSON, for people to read. The rest is MessagePack written by position, so a new field goes last
//! and has a default; any other change needs a new [`FORMAT`] and a migration.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::LazyLock,
};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tickwheel_common::{
    Json, Key, Name, StateJson, Timestamp,
    api::{LastRun, Pause, Planned, Scope, Totals},
    job::Job,
    run::{Cause, Origin, Run, RunId, RunState},
    wire::{ProcessId, Token},
};

use crate::{
    command::{FeedPosition, Outcome},
    obstacle::Obstacle,
    progress::Progress,
};

/// The version of the stored format. A scheduler refuses a newer one.
pub(crate) const FORMAT: u32 = 1;

/// A job as users have set it up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    pub definition: Job,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Box<Pause>>,
    /// An operator has overruled the definition's `paused`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumed: bool,
}

impl JobRecord {
    pub fn is_paused(&self) -> bool {
        self.pause.is_some() || self.definition.paused && !self.resumed
    }

    pub fn is_stopped(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.stop) || self.definition.stopped && !self.resumed
    }

    /// Whether a pause holds its queued runs and its timers as well as its schedule.
    pub fn holds_runs(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| !pause.stop)
            || self.definition.paused && !self.definition.stopped && !self.resumed
    }

    /// Says who holds the job, if it is paused.
    pub fn pause_reason(&self) -> Option<String> {
        let by = self.pause.as_ref().map_or("its definition", |pause| &pause.by);
        self.is_paused().then(|| format!("the job was paused by {by}"))
    }
}

/// The scheduler's bookkeeping for a job's name. It outlasts a deleted job until that job's runs have ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct JobState {
    /// Differs between jobs that have had the same name.
    pub incarnation: u64,
    pub revision: u32,
    pub recent: Recent,
    /// The lines that have waiting runs, and the retired ones that have any open run.
    pub lines: Box<[(LineId, Backlog)]>,
    /// For each schedule. It is empty if the job's score in the wheel says it all, which saves a write for each fire.
    pub progress: Box<[Progress]>,
    /// For each tier of history, the newest chunk with a run of this job.
    pub history: [ChunkId; 3],
    pub last_run: Option<LastRun>,
    pub totals: Totals,
    /// What last kept a due time from starting, until one starts in time.
    pub obstacle: Option<Box<Obstacle>>,
    extras: Option<Box<Extras>>,
}

/// The state that most jobs have no use for, and that takes no room in those.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Extras {
    /// Runs of lower revisions belong to a deleted job.
    pub first_revision: u32,
    /// A run has failed for good, and none has succeeded since.
    pub is_failing: bool,
    /// From when `expect_success_within` counts, and by when Redis expects a success.
    pub expecting_since: Timestamp,
    pub expected_by: Option<Timestamp>,
    /// That of whoever wrote the definition, beyond which it triggers nothing.
    pub author_scope: Scope,
    pub planned: Option<Planned>,
    /// Under `overlap = "replace"`, the run that replaces all others up to that revision.
    pub replacing: Option<(RunId, u32)>,
    /// How many timers are pending, and a time that none is before.
    pub timers: u64,
    pub timers_from: Timestamp,
    /// What its runs have saved.
    pub saved: Option<StateJson>,
    /// Its recent starts, if it has a rate, and for how many values of its `per` param those are stored.
    pub starts: Starts,
    pub rated_values: u64,
    pub picks: Picks,
}

/// How a job's latest runs ended, in three bits each.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Recent(u32);

impl Recent {
    pub fn push(&mut self, ending: RunState) {
        self.0 = self.0 << 3 | RunState::ENDINGS.iter().position(|&it| it == ending).map_or(0, |at| at as u32 + 1);
    }

    /// Oldest first.
    pub fn endings(self) -> Vec<RunState> {
        let codes = (0..10).rev().filter_map(|age| (self.0 >> (3 * age) & 7).checked_sub(1));
        codes.filter_map(|code| RunState::ENDINGS.get(code as usize).copied()).collect()
    }
}

/// Recent starts, as the time of the last of some and their number, oldest first.
pub(crate) type Starts = Vec<(Timestamp, u32)>;

/// What a job's route remembers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Picks {
    pub turn: u64,
    /// For each worker, how often or in which turn it was last picked.
    pub by_worker: BTreeMap<ProcessId, u64>,
}

impl JobState {
    /// For a new job, whose name has had runs up to `revision`.
    pub fn new(incarnation: u64, revision: u32) -> Self {
        let extras = (revision > 0).then(|| Box::new(Extras { first_revision: revision + 1, ..Extras::default() }));
        Self { incarnation, revision, extras, ..Self::default() }
    }

    pub fn extras(&self) -> &Extras {
        static NONE: LazyLock<Extras> = LazyLock::new(Extras::default);
        self.extras.as_deref().unwrap_or_else(|| &NONE)
    }

    pub fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// The `ETag` of the job's definition.
    pub fn tag(&self) -> String {
        format!("\"{:x}-{}\"", self.incarnation, self.revision)
    }
}

/// Names a line of a job's waiting work. Each revision has one for timers, which wait for no other run, one for its
/// other runs, and one for the tasks of each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LineId(pub u64);

impl LineId {
    pub fn new(revision: u32, timers: bool) -> Self {
        Self(u64::from(revision) << 16 | u64::from(timers))
    }

    pub fn of(run: &Run) -> Self {
        Self::new(run.revision, run.origin == Origin::Timer)
    }

    pub fn revision(self) -> u32 {
        (self.0 >> 16) as u32
    }

    /// Only its runs take turns under `overlap`.
    pub fn is_main(self) -> bool {
        self.0 as u16 == 0
    }

    /// The position of the step whose tasks it has. Shards are step 0.
    pub fn step(self) -> Option<usize> {
        usize::from(self.0 as u16).checked_sub(2)
    }
}

/// The stored waiting runs of one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backlog {
    pub runs: u64,
    /// Those that a schedule made and that have had no attempt, unless they were moved.
    pub unstarted_due: u64,
    /// One for each run, and one more for each KiB of its params.
    pub weight: u64,
}

/// Everything stored under a job's name.
#[derive(Debug)]
pub(crate) struct StoredJob {
    pub name: Name,
    pub record: Option<JobRecord>,
    pub state: JobState,
    /// Earlier definitions that open runs still use.
    pub retired: Vec<(LineId, Job)>,
    /// Its score in the wheel.
    pub due: Option<Timestamp>,
    /// The recent starts for each value of its `per` param. Only a holder reads them.
    pub rated: Vec<(u64, Starts)>,
}

impl StoredJob {
    /// How far each of its schedules has got.
    pub fn progress(&self) -> Vec<Progress> {
        let schedules = self.record.as_ref().map_or(0, |record| record.definition.schedules.len());
        let mut progress = self.state.progress.to_vec();
        progress.resize(schedules, Progress { due: self.due, ..Progress::default() });
        progress
    }
}

/// A timer that has not fired.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub at: Timestamp,
    /// The run that it will become.
    pub run: RunId,
    pub params: Option<Json>,
    /// An earlier timer of this key has fired.
    pub reused: bool,
}

/// A place in the order of a job's timers. No key comes before any key.
pub(crate) type TimerPosition = (Timestamp, Option<Key>);

/// A run that is queued or running, or one task of a run that has several.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenRun {
    pub run: Run,
    /// The claims behind its latest attempts.
    pub holders: SmallVec<Holder, 1>,
    /// See [`Position::order`].
    pub order: u64,
    /// The number of its last attempt when it was last retried by hand.
    pub earlier_attempts: u32,
    pub task: Option<TaskOf>,
    /// The hash of the value of its job's `per` param.
    pub tenant: Option<u64>,
    /// Why it has been told to stop.
    pub stop: Option<(Cause, String)>,
    /// The jobs whose runs have led to it, one triggering the next.
    pub ancestors: Vec<Name>,
    pub gap: Option<Gap>,
}

/// Missed due times that were filed with a run's grant, while their job's state was left for the run's end. A holder
/// that takes over in between adds them to it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Gap {
    /// In [`Tier::Frequent`].
    pub chunk: ChunkId,
    pub count: u64,
}

/// Which task of which run something is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TaskOf {
    pub run: RunId,
    pub step: u16,
    pub shard: u32,
    /// The one worker that may have it, in a broadcast.
    pub pinned: Option<ProcessId>,
}

/// A trigger that the end of a run owes to another job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ChildTrigger {
    /// The same for the same run, outcome and child.
    pub id: RunId,
    pub job: Name,
    pub parent: RunId,
    pub ancestors: Vec<Name>,
    pub at: Timestamp,
    pub scope: Scope,
}

impl OpenRun {
    pub fn new(run: Run, order: u64) -> Self {
        let earlier_attempts = run.last_attempt();
        Self {
            run,
            holders: SmallVec::new(),
            order,
            earlier_attempts,
            task: None,
            tenant: None,
            stop: None,
            ancestors: Vec::new(),
            gap: None,
        }
    }

    pub fn line(&self) -> LineId {
        self.task.map_or_else(
            || LineId::of(&self.run),
            |task| LineId(LineId::new(self.run.revision, false).0 + 2 + u64::from(task.step)),
        )
    }

    /// Which queue of its line it waits in.
    pub fn queue(&self) -> u64 {
        self.task.and_then(|task| task.pinned).or(self.tenant).unwrap_or(0)
    }

    /// The id that users know.
    pub fn run_id(&self) -> RunId {
        self.task.map_or(self.run.id, |task| task.run)
    }

    /// Whether `overlap` may skip or replace it. What was asked for by its time or id, or was moved, only waits.
    pub fn gives_way(&self) -> bool {
        matches!(self.run.origin, Origin::Schedule | Origin::Trigger | Origin::Parent)
            && self.task.is_none()
            && self.earlier_attempts == 0
            && self.run.cause != Some(Cause::Calendar)
    }

    pub fn position(&self) -> Position {
        Position { order: self.order, id: self.run.id }
    }

    /// The claim whose result would still count.
    pub fn holder(&self) -> Option<Holder> {
        self.holders.last().copied().filter(|holder| holder.open)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub worker: ProcessId,
    pub token: Token,
    /// The worker has not said how the attempt ended.
    pub open: bool,
}

/// A waiting run's place in its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    /// The time from which the run may start, with twelve more bits that keep the runs of one millisecond in order.
    pub order: u64,
    pub id: RunId,
}

impl Position {
    pub const FIRST: Self = Self { order: 0, id: RunId::MIN };

    pub const LAST: Self = Self { order: u64::MAX, id: RunId::MIN };

    pub fn order_at(time: Timestamp) -> u64 {
        (time.0 as u64) << 12
    }

    /// A run whose attempt was lost goes first, and has no time of its own here.
    pub fn waiting_since(self) -> Timestamp {
        if self.order == 0 { self.id.time() } else { self.ready_at() }
    }

    pub fn ready_at(self) -> Timestamp {
        Timestamp((self.order >> 12) as i64)
    }
}

/// The sets of keys that a job remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum KeyKind {
    Trigger,
    /// Timers that have fired.
    Timer,
    /// The scheduler's own, which make a backfill or a retry happen once.
    Once,
}

pub(crate) type KeyRef = (Name, KeyKind, Key);

/// The run that a key made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct KeyUse {
    pub incarnation: u64,
    pub run: RunId,
    pub scheduled_at: Timestamp,
    /// The key has made earlier runs too.
    pub reused: bool,
}

/// A request's answer, kept for its repeats.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub request: u128,
    pub keep_until: Timestamp,
    pub outcomes: Vec<Outcome>,
}

/// Names a chunk of history: the finished runs of one commit, stored as one value. Zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ChunkId(pub u64);

impl ChunkId {
    pub fn first_at(time: Timestamp) -> Self {
        Self((time.0.max(0) as u64) << 10)
    }

    /// No run in the chunk was scheduled or finished later than this.
    pub fn time(self) -> Timestamp {
        Timestamp((self.0 >> 10) as i64)
    }
}

/// One item of a chunk: the chunk that had this job's previous run, and the run.
pub(crate) type Filed<R = Run> = (ChunkId, R);

/// The logs of history, in the order in which they give way when the budget is spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    /// Runs of a job that had another within minutes.
    Frequent,
    /// Other runs that did not fail, so that a busy job does not push out a monthly one, and gaps and backfills.
    Rare,
    Failed,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Frequent, Self::Rare, Self::Failed];
}

/// A partition's own bookkeeping.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Meta {
    /// The latest time at which anything was written. An edit made after the clock steps back starts from here.
    pub clock: Timestamp,
    pub last_chunk: ChunkId,
    /// For each tier, its stretches from the oldest on, as their last chunk and their bytes.
    pub segments: [VecDeque<(ChunkId, u64)>; 3],
    pub marks: Marks,
    pub keys: KeyGeneration,
    pub refused: u64,
    /// For each tier, the newest chunk that has been dropped.
    pub dropped: [ChunkId; 3],
}

/// How far the partition has read each feed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Marks {
    published_sequence: u64,
    published_nanos: u64,
    inbox: (u64, u64),
}

impl Marks {
    pub fn have_passed(&self, position: FeedPosition) -> bool {
        match position {
            // Sequences start again when NATS loses its store, and times go back with its clock. Both must agree.
            FeedPosition::Published { sequence, nanos } => {
                sequence <= self.published_sequence && nanos <= self.published_nanos
            }
            FeedPosition::Inbox { millis, sequence } => (millis, sequence) <= self.inbox,
        }
    }

    pub fn pass(&mut self, position: FeedPosition) {
        match position {
            FeedPosition::Published { sequence, nanos } => {
                self.published_sequence = sequence;
                self.published_nanos = self.published_nanos.max(nanos);
            }
            FeedPosition::Inbox { millis, sequence } => self.inbox = (millis, sequence),
        }
    }
}

/// Idempotency keys go into one of two hashes. When that is old or full, the other is emptied and takes its turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KeyGeneration {
    pub second: bool,
    pub since: Timestamp,
    pub count: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_survive_a_new_stream_and_a_clock_that_steps_back() {
        let at = |sequence, nanos| FeedPosition::Published { sequence, nanos };
        let mut marks = Marks::default();
        marks.pass(at(5, 100));
        assert!(!marks.have_passed(at(6, 90)));
        marks.pass(at(6, 90));
        assert!(marks.have_passed(at(5, 100)) && marks.have_passed(at(6, 90)));
        assert!(!marks.have_passed(at(1, 200)));
        marks.pass(at(1, 200));
        assert!(!marks.have_passed(at(2, 200)));
    }
}
