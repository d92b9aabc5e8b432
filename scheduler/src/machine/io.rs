//! What goes into the machine and what comes out.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tickwheel_common::{
    Key, Name, Timestamp,
    api::ReplicaView,
    schedule::Calendars,
    wire::{Orders, ProcessId, Report},
};

use crate::{
    command::{Reply, Request},
    record::{KeyRef, KeyUse, LineId, Meta, OpenRun, Position, Receipt, StoredJob, Timer, TimerPosition},
    store::{Presence, Table, Writes},
};

/// Pairs a request with its reply.
pub(crate) type Ticket = u64;

#[derive(Debug)]
pub(crate) enum Input {
    Report(Report),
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
    /// The partition's state, or nothing if another replica was quicker.
    Acquired(u8, Option<Box<Snapshot>>),
    Loaded(u8, Loaded),
    /// Whether the lease was still held.
    Committed(u8, bool),
    /// Hand every partition over.
    Stop,
}

/// Each output for Redis is answered by exactly one input, however long that takes. A partition has one at a time.
#[derive(Debug)]
pub(crate) enum Output {
    Orders(Audience, Orders),
    Beacon(Beacon),
    Reply(Ticket, Reply),
    /// Say whether this replica wants leases, and read the leases of `partitions`.
    Survey {
        willing: bool,
        valid_for: Duration,
        partitions: Vec<u8>,
    },
    Acquire(u8, Acquire),
    Load(u8, Load),
    Commit(u8, Commit),
}

#[derive(Debug)]
pub(crate) enum Audience {
    /// One member of the group's queue.
    Group(Name),
    Worker(ProcessId),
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
    pub scans: Vec<Scan>,
}

impl Load {
    pub fn is_empty(&self) -> bool {
        let Self { jobs, keys, timers, pages, timer_pages, scans } = self;
        jobs.len() + keys.len() + timers.len() + pages.len() + timer_pages.len() + scans.len() == 0
    }
}

/// Those of the keys and timers that a load looked for which exist.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub keys: HashMap<KeyRef, Vec<KeyUse>>,
    pub timers: HashMap<(Name, Key), Timer>,
}

#[derive(Debug)]
pub(crate) struct Loaded {
    pub jobs: Vec<StoredJob>,
    pub found: Found,
    pub pages: Vec<Page>,
    pub timer_pages: Vec<TimerPage>,
    pub scans: Vec<Scanned>,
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

/// The waiting runs of one line, from a position on.
#[derive(Clone, Debug)]
pub(crate) struct PageRequest {
    pub job: Name,
    pub line: LineId,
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
