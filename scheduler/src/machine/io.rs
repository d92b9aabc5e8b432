//! What goes into the machine and what comes out.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tickwheel_common::{
    Key, Name, Timestamp,
    action::Capability,
    api::ReplicaView,
    nats::Crew,
    run::{Run, RunId, Task},
    schedule::Calendars,
    wire::{Orders, ProcessId, Report},
};

use crate::{
    command::{Outcome, Reply, Request},
    hash::HashMap,
    record::{ChildTrigger, KeyRef, KeyUse, LineId, Meta, OpenRun, Position, Receipt, StoredJob, Timer, TimerPosition},
    store::{Presence, Table, Writes},
};

/// Pairs a request with its reply.
pub(crate) type Ticket = u64;

#[derive(Debug)]
pub(crate) enum Input {
    Report(Crew, Report),
    Beacon(Beacon),
    /// A NATS message that could not be read, and why.
    Garbage(String),
    Request(Ticket, Arc<Request>),
    Surveyed(Result<Survey, String>),
    /// What the rest of the replica has found: whether Redis is too full for new work, and problems to tell peers of.
    Conditions {
        store_full: bool,
        warnings: Vec<String>,
    },
    Acquired(u8, Box<Snapshot>),
    Loaded(u8, Loaded),
    Committed(u8),
    /// The answer to any operation that did not find the lease as this replica left it.
    Fenced(u8),
    /// What became of the triggers of an [`Output::Deliver`].
    Delivered(u8, Vec<(ChildTrigger, Outcome)>),
    /// Hand every partition over.
    Stop,
}

/// Each output for Redis is answered by exactly one input, however long that takes. A partition has one at a time.
#[derive(Debug)]
pub(crate) enum Output {
    Orders(Audience, Orders),
    Beacon(Beacon),
    Reply(Ticket, Reply),
    Survey(SurveyRequest),
    Store(u8, Operation),
    /// Triggers from a partition's outbox.
    Deliver(u8, Vec<ChildTrigger>),
    /// The job, the event's name and its JSON.
    Event(Name, &'static str, Vec<u8>),
    /// A run that has ended, and is part of a trace.
    Traced(Box<Run>),
}

/// What a holder asks of Redis. Each is safe to repeat.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a partition has one at a time")]
pub(crate) enum Operation {
    Acquire(Acquire),
    Load(Fence, Load),
    Commit(Commit),
}

/// What the lease says while a holder's memory is in step with Redis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fence {
    pub owner: u64,
    pub commit: u64,
}

#[derive(Debug)]
pub(crate) enum Audience {
    /// One member of the group's queue.
    Group(Name),
    Worker(Crew, ProcessId),
    AllWorkers,
}

/// A replica's sign of life. Hearing its own tells a replica that it would have heard its workers too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Beacon {
    pub replica: ProcessId,
    /// On the sender's monotonic clock.
    pub sent_at: Duration,
    /// It has just given a lease up.
    pub released: bool,
    pub view: ReplicaView,
    /// What is wrong that only it can see, such as why runs in its partitions cannot start.
    pub problems: Vec<String>,
    pub demand: Vec<Demand>,
}

/// Work that lacks only a free slot. A replica leaves the next slots to a peer whose work has a higher priority.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Demand {
    pub group: Name,
    pub needs: Capability,
    pub priority: i32,
}

/// Says whether a replica wants leases, and asks for those of `partitions`.
#[derive(Debug)]
pub(crate) struct SurveyRequest {
    pub replica: ProcessId,
    pub asked_at: Duration,
    pub willing: bool,
    pub valid_for: Duration,
    pub partitions: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Survey {
    /// When the question left, on the monotonic clock.
    pub asked_at: Duration,
    /// This host's own time when the answer came.
    pub local_time: Timestamp,
    pub presence: Presence,
    pub leases: Vec<(u8, Lease)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Lease {
    /// Random for each acquisition.
    pub owner: Option<u64>,
    pub replica: Option<ProcessId>,
    pub commit: u64,
    /// How often its holders have repeated a write, which shows that one is alive while it waits for replicas.
    pub repeats: u64,
}

#[derive(Debug)]
pub(crate) struct Acquire {
    pub seen: Lease,
    pub owner: u64,
    pub replica: ProcessId,
}

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub meta: Meta,
    pub calendars: Calendars,
    pub receipts: Vec<Receipt>,
    pub active: Vec<OpenRun>,
    /// The ended tasks of the active runs that have several.
    pub tasks: HashMap<RunId, Vec<Task>>,
    pub outbox: Vec<ChildTrigger>,
    /// The jobs of the active runs.
    pub jobs: Vec<StoredJob>,
}

#[derive(Debug)]
pub(crate) struct Commit {
    pub owner: u64,
    pub number: u64,
    pub release: bool,
    pub writes: Writes,
}

#[derive(Debug, Default)]
pub(crate) struct Load {
    pub jobs: Vec<Name>,
    pub keys: Vec<KeyRef>,
    /// The pending timers of these keys, by job.
    pub timers: HashMap<Name, Vec<Key>>,
    pub pages: Vec<PageRequest>,
    pub timer_pages: Vec<TimerPageRequest>,
    /// The queues of these lines that have waiting runs, from a key on.
    pub queues: Vec<(Name, LineId, u64)>,
    /// Those of these runs and tasks that are waiting.
    pub runs: Vec<RunId>,
    /// The tasks of these failed runs.
    pub tasks: Vec<Run>,
    pub scans: Vec<Scan>,
}

impl Load {
    pub fn is_empty(&self) -> bool {
        let Self { jobs, keys, timers, pages, timer_pages, queues, runs, tasks, scans } = self;
        let for_commands = jobs.len() + keys.len() + timers.len() + runs.len() + tasks.len();
        for_commands + pages.len() + timer_pages.len() + queues.len() + scans.len() == 0
    }
}

/// Those of the things that a load looked for which exist.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub keys: HashMap<KeyRef, Vec<KeyUse>>,
    pub timers: HashMap<(Name, Key), Timer>,
    pub runs: HashMap<RunId, OpenRun>,
    pub tasks: HashMap<RunId, Vec<Task>>,
}

#[derive(Debug)]
pub(crate) struct Loaded {
    pub jobs: Vec<StoredJob>,
    pub found: Found,
    pub pages: Vec<Page>,
    pub timer_pages: Vec<TimerPage>,
    pub queues: Vec<QueuePage>,
    pub scans: Vec<Scanned>,
}

/// The keys of some queues of a line.
#[derive(Debug)]
pub(crate) struct QueuePage {
    pub job: Name,
    pub line: LineId,
    pub keys: Vec<u64>,
    /// Where to go on, unless these are the last.
    pub next: Option<u64>,
}

/// A job's pending timers, from a position on.
#[derive(Clone, Debug)]
pub(crate) struct TimerPageRequest {
    pub job: Name,
    pub from: TimerPosition,
    pub count: usize,
}

#[derive(Debug)]
pub(crate) struct TimerPage {
    pub request: TimerPageRequest,
    pub timers: Vec<(Key, Timer)>,
    /// The first stored timer after these.
    pub next: Option<TimerPosition>,
}

/// The waiting runs of one queue, from a position on.
#[derive(Clone, Debug)]
pub(crate) struct PageRequest {
    pub job: Name,
    pub line: LineId,
    pub queue: u64,
    pub from: Position,
    pub count: usize,
}

#[derive(Debug)]
pub(crate) struct Page {
    pub request: PageRequest,
    pub runs: Vec<OpenRun>,
    /// The first stored run after these.
    pub next: Option<Position>,
}

/// The sorted sets that say when a job has to be in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Index {
    /// By next due time.
    Wheel,
    /// Jobs with waiting runs or timers. It is apart from the wheel, so that a large backlog delays no due time.
    Backlog,
}

impl Index {
    pub const ALL: [Self; 2] = [Self::Wheel, Self::Backlog];

    pub fn table(self) -> Table {
        match self {
            Self::Wheel => Table::Wheel,
            Self::Backlog => Table::Backlog,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Scan {
    pub index: Index,
    pub after: Timestamp,
    pub until: Timestamp,
}

#[derive(Debug)]
pub(crate) struct Scanned {
    pub index: Index,
    pub names: Vec<Name>,
    /// How far the scan got.
    pub until: Timestamp,
}
