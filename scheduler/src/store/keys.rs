//! The names of keys, and of the fields and members inside them.

use tickwheel_common::{
    Name, Timestamp,
    run::{Run, RunId},
};

use crate::record::{KeyKind, KeyRef, LineId, Position, Tier, TimerPosition};

/// One of a partition's keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    Lease,
    Jobs,
    Names,
    States,
    Revisions,
    Wheel,
    Backlog,
    Queue,
    Waiting,
    Active,
    Receipts,
    Refused,
    Keys {
        second: bool,
    },
    History(Tier),
    Retried,
    Calendars,
    CalendarUsers,
    Timers(Name),
    TimerOrder(Name),
    TaskQueue,
    Tasks(RunId),
    HistoryOfTasks(Tier),
    Starts(Name),
    Outbox,
    Log(RunId),
    Logs,
    LogBytes,
    Labels,
    Expected,
    Replaced(Name),
    Audit,
    Alerts,
    /// One that belongs to no partition.
    Shared(&'static str),
}

/// What jobs can be listed by, beside their names.
pub(crate) enum Label {
    Group(Name),
    Paused,
    Failing,
}

impl Label {
    /// What precedes a job's name in the set of labels.
    pub(super) fn prefix(&self) -> String {
        match self {
            Self::Group(group) => format!("group/{group}:"),
            Self::Paused => "paused:".to_owned(),
            Self::Failing => "failing:".to_owned(),
        }
    }
}

/// The keys of one namespace.
#[derive(Clone, Debug)]
pub(crate) struct Keys(pub Name);

impl Keys {
    pub fn table(&self, partition: u8, table: &Table) -> String {
        let name = match table {
            Table::Lease => "lease",
            Table::Jobs => "jobs",
            Table::Names => "names",
            Table::States => "states",
            Table::Revisions => "revisions",
            Table::Wheel => "wheel",
            Table::Backlog => "backlog",
            Table::Queue => "queue",
            Table::Waiting => "waiting",
            Table::Active => "active",
            Table::Receipts => "receipts",
            Table::Refused => "refused",
            Table::Keys { second: false } => "keys:0",
            Table::Keys { second: true } => "keys:1",
            Table::History(Tier::Frequent) => "history:frequent",
            Table::History(Tier::Rare) => "history:rare",
            Table::History(Tier::Failed) => "history:failed",
            Table::HistoryOfTasks(tier) => return format!("{}:tasks", self.table(partition, &Table::History(*tier))),
            Table::TaskQueue => "task-queue",
            Table::Tasks(run) => &format!("tasks:{run}"),
            Table::Starts(job) => &format!("starts:{job}"),
            Table::Outbox => "outbox",
            Table::Log(run) => &format!("log:{run}"),
            Table::Logs => "logs",
            Table::LogBytes => "log-bytes",
            Table::Retried => "retried",
            Table::Labels => "labels",
            Table::Expected => "expected",
            Table::Replaced(job) => &format!("replaced:{job}"),
            Table::Audit => "audit",
            Table::Alerts => "alerts",
            Table::Shared(name) => return self.shared(name),
            Table::Calendars => "calendars",
            Table::CalendarUsers => "calendar-users",
            Table::Timers(job) => &format!("timers:{job}"),
            Table::TimerOrder(job) => &format!("timer-order:{job}"),
        };
        format!("{}:{{{partition}}}:{name}", self.0)
    }

    pub fn shared(&self, name: &str) -> String {
        format!("{}:{{all}}:{name}", self.0)
    }

    pub fn inbox(&self) -> String {
        format!("{}:inbox", self.0)
    }
}

// A name has none of the marks, so nothing that follows one can pass for another job's.

pub(super) fn revision_field(job: &Name, line: LineId) -> String {
    format!("{job}:{}", line.0)
}

pub(super) fn key_field((job, kind, key): &KeyRef) -> String {
    let mark = match kind {
        KeyKind::Trigger => ":",
        KeyKind::Timer => "/",
        KeyKind::Once => "#",
    };
    [job.as_str(), mark, key.as_str()].concat()
}

/// Tells one failure of a run from its later ones.
pub(super) fn retried_member(failed: &Run) -> Vec<u8> {
    [&failed.id.as_bytes()[..], &failed.last_attempt().to_be_bytes()].concat()
}

/// A member of a job's timer order: six bytes of time, and the key. A score could not say where a page starts among
/// the timers of one millisecond.
pub(super) fn timer_member(at: Timestamp, key: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(&at.0.max(0).to_be_bytes()[2..]);
    out.extend_from_slice(key.as_bytes());
}

pub(super) fn timer_position(member: &[u8]) -> Option<TimerPosition> {
    let (time, key) = member.split_first_chunk::<6>()?;
    let at = time.iter().fold(0, |at, &byte| at << 8 | i64::from(byte));
    Some((Timestamp(at), Some(str::from_utf8(key).ok()?.parse().ok()?)))
}

/// The sorted set that has a line. Tasks are apart, so that they do not crowd runs out of a listing.
pub(super) fn queue_table(line: LineId) -> Table {
    if line.step().is_some() { Table::TaskQueue } else { Table::Queue }
}

/// A member of the queue. Members sort by job, line, the line's queue and position.
pub(super) fn queue_member(job: &Name, line: LineId, queue: u64, position: Position) -> Vec<u8> {
    let numbers = [line.0, queue, position.order].map(u64::to_be_bytes);
    [job.as_str().as_bytes(), b":", numbers.as_flattened(), position.id.as_bytes()].concat()
}

pub(super) fn queue_key(member: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*member.split_last_chunk::<24>()?.0.last_chunk()?))
}

pub(super) fn queue_position(member: &[u8]) -> Option<Position> {
    let (rest, id) = member.split_last_chunk()?;
    Some(Position { order: u64::from_be_bytes(*rest.last_chunk()?), id: RunId::from_bytes(*id) })
}
