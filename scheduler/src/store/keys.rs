//! The names of keys, and of the fields and members inside them.

use tickwheel_common::{Key, Name, run::RunId};

use crate::record::{Position, Tier};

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
    Keys { second: bool },
    History(Tier),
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
        };
        format!("{}:{{{partition}}}:{name}", self.0)
    }

    pub fn meta(&self) -> String {
        format!("{}:{{all}}:meta", self.0)
    }

    pub fn replicas(&self) -> String {
        format!("{}:{{all}}:replicas", self.0)
    }

    pub fn inbox(&self) -> String {
        format!("{}:inbox", self.0)
    }
}

// A name has no colon, so nothing that follows one can pass for another job's.

pub(super) fn revision_field(job: &Name, revision: u32) -> String {
    format!("{job}:{revision}")
}

pub(super) fn key_field(job: &Name, key: &Key) -> String {
    format!("{job}:{key}")
}

/// A member of the queue. Members sort by job, revision and position.
pub(super) fn queue_member(job: &Name, revision: u32, position: Position) -> Vec<u8> {
    [job.as_str().as_bytes(), b":", &revision.to_be_bytes(), &position.order.to_be_bytes(), position.id.as_bytes()]
        .concat()
}

pub(super) fn queue_position(member: &[u8]) -> Option<Position> {
    let (rest, id) = member.split_last_chunk()?;
    Some(Position { order: u64::from_be_bytes(*rest.last_chunk()?), id: RunId::from_bytes(*id) })
}
