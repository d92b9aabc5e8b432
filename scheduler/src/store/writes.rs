//! The writes of one commit, gathered so that each kind becomes one Redis command. There is no I/O here.

use std::{collections::BTreeMap, io::Write};

use serde::Serialize;
use tickwheel_common::{
    Key, Name, Timestamp,
    api::{AuditEntry, Refused, Revision},
    job::Job,
    run::{Run, RunId, Task},
    schedule::Calendars,
};

use super::keys::{self, Label, Table};
use crate::alerts::Alerts;
use crate::record::{
    ChildTrigger, ChunkId, JobRecord, JobState, KeyRef, KeyUse, LineId, Meta, OpenRun, Position, Receipt, Starts, Tier,
    Timer,
};

/// How many refused feed entries a partition keeps.
pub(crate) const REFUSED_KEPT: usize = 256;
/// How many audit entries and commits' alerts a partition keeps, and how many replaced definitions a job does.
pub(super) const AUDIT_KEPT: usize = 10_000;
const ALERTS_KEPT: usize = 1000;
const REVISIONS_KEPT: usize = 30;
/// Lua's `unpack` fails near 8,000 values. This is even, so that no pair is split.
const MOST_ARGUMENTS: usize = 4000;

/// In the order in which they run: removals first, so that one commit can remove a thing and add it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verb {
    Unlink,
    HDel,
    ZRem,
    ZRemRangeByScore,
    HSet,
    ZAdd,
    LPush,
    LTrim,
    ZRemRangeByRank,
    XAdd,
    XTrim,
}

impl Verb {
    /// The command, and how many arguments one call takes.
    fn command(self) -> (&'static str, usize) {
        match self {
            Self::Unlink => ("UNLINK", 0),
            Self::HDel => ("HDEL", MOST_ARGUMENTS),
            Self::ZRem => ("ZREM", MOST_ARGUMENTS),
            Self::ZRemRangeByScore => ("ZREMRANGEBYSCORE", 2),
            Self::HSet => ("HSET", MOST_ARGUMENTS),
            Self::ZAdd => ("ZADD", MOST_ARGUMENTS),
            Self::LPush => ("LPUSH", MOST_ARGUMENTS),
            Self::LTrim => ("LTRIM", 2),
            Self::ZRemRangeByRank => ("ZREMRANGEBYRANK", 2),
            Self::XAdd => ("XADD", 3),
            Self::XTrim => ("XTRIM", 2),
        }
    }
}

/// Arguments, end to end in one buffer.
#[derive(Debug, Default)]
struct Arguments {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Arguments {
    fn with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> &mut Self {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
        self
    }

    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.with(|out| out.extend_from_slice(bytes.as_ref()))
    }

    fn number(&mut self, number: impl std::fmt::Display) -> &mut Self {
        self.with(|out| write!(out, "{number}").expect("a Vec takes any write"))
    }

    fn packed(&mut self, value: &impl Serialize) -> &mut Self {
        self.with(|out| pack(out, value))
    }

    fn json(&mut self, value: &impl Serialize) -> &mut Self {
        self.with(|out| serde_json::to_writer(out, value).expect("records hold only encodable types"))
    }

    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}

/// Appends a record as MessagePack.
pub(crate) fn pack(out: &mut Vec<u8>, value: &impl Serialize) {
    rmp_serde::encode::write(out, value).expect("records hold only encodable types");
}

#[derive(Debug, Default)]
pub(crate) struct Writes(BTreeMap<(Verb, Table), Arguments>);

impl Writes {
    fn to(&mut self, verb: Verb, table: Table) -> &mut Arguments {
        self.0.entry((verb, table)).or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The key of each kind of write, in the order that [`append_to`](Self::append_to) refers to them.
    pub(super) fn tables(&self) -> impl ExactSizeIterator<Item = &Table> {
        self.0.keys().map(|(_, table)| table)
    }

    /// Adds the commands as `writes.lua` reads them. `first_key` is the index in `KEYS` of the first table.
    pub(super) fn append_to(&self, script: &mut redis::Cmd, first_key: usize) {
        for (key, ((verb, _), arguments)) in self.0.iter().enumerate() {
            let ((command, most), total) = (verb.command(), arguments.ends.len());
            for start in (0..total.max(1)).step_by(most.max(1)) {
                let end = total.min(start + most);
                script.arg(command).arg(first_key + key).arg(end - start);
                for index in start..end {
                    script.arg(arguments.get(index));
                }
            }
        }
    }

    /// `before` is the definition that Redis has.
    pub fn job(&mut self, name: &Name, before: Option<&Job>, record: Option<&JobRecord>) {
        for calendar in before.iter().flat_map(|job| job.calendars()) {
            self.to(Verb::ZRem, Table::CalendarUsers).bytes(format!("{calendar}:{name}"));
        }
        let groups = |job: Option<&Job>| job.map_or_default(|job| job.groups.clone());
        let (old, new) = (groups(before), groups(record.map(|record| &record.definition)));
        for group in old.iter().chain(&*new).filter(|group| old.contains(group) != new.contains(group)) {
            self.label(&Label::Group(group.clone()), name, new.contains(group));
        }
        let is_paused = record.is_some_and(JobRecord::is_paused);
        if is_paused || before.is_some() {
            self.label(&Label::Paused, name, is_paused);
        }
        if let Some(record) = record {
            for calendar in record.definition.calendars() {
                self.to(Verb::ZAdd, Table::CalendarUsers).bytes("0").bytes(format!("{calendar}:{name}"));
            }
            self.to(Verb::HSet, Table::Jobs).bytes(name.as_str()).json(record);
            self.to(Verb::ZAdd, Table::Names).bytes("0").bytes(name.as_str());
        } else {
            self.to(Verb::HDel, Table::Jobs).bytes(name.as_str());
            self.to(Verb::ZRem, Table::Names).bytes(name.as_str());
        }
    }

    pub fn label(&mut self, label: &Label, name: &Name, has_it: bool) {
        let verb =
            if has_it { self.to(Verb::ZAdd, Table::Labels).bytes("0") } else { self.to(Verb::ZRem, Table::Labels) };
        verb.bytes(label.prefix() + name.as_str());
    }

    /// Adds to a sorted set, of which only the `kept` with the highest scores stay.
    fn add_capped(&mut self, table: Table, score: impl std::fmt::Display, kept: usize) -> &mut Arguments {
        let trim = self.to(Verb::ZRemRangeByRank, table.clone());
        if trim.ends.is_empty() {
            trim.number(0).number(-1 - kept as i64);
        }
        self.to(Verb::ZAdd, table).number(score)
    }

    pub fn revision(&mut self, name: &Name, replaced: &Revision) {
        self.add_capped(Table::Replaced(name.clone()), replaced.revision, REVISIONS_KEPT).json(replaced);
    }

    pub fn drop_revisions(&mut self, name: &Name) {
        self.0.remove(&(Verb::ZAdd, Table::Replaced(name.clone())));
        self.to(Verb::Unlink, Table::Replaced(name.clone()));
    }

    pub fn audit(&mut self, trail: Table, entry: &AuditEntry) {
        self.add_capped(trail, entry.at.0, AUDIT_KEPT).packed(entry);
    }

    /// `place` rises from one call to the next.
    pub fn alerts(&mut self, outbox: Table, place: u64, alerts: &Alerts) {
        if !alerts.0.is_empty() {
            self.add_capped(outbox, place, ALERTS_KEPT).packed(&(place, &alerts.0));
        }
    }

    pub fn state(&mut self, name: &Name, state: Option<&JobState>) {
        self.set_or_remove(Table::States, name.as_str().as_bytes(), state);
    }

    pub fn retired(&mut self, name: &Name, line: LineId, definition: Option<&Job>) {
        let field = keys::revision_field(name, line);
        match definition {
            Some(definition) => self.to(Verb::HSet, Table::Revisions).bytes(field).bytes(definition.source()),
            None => self.to(Verb::HDel, Table::Revisions).bytes(field),
        };
    }

    /// Sets or removes a job's score in the wheel or the backlog.
    pub fn score(&mut self, table: Table, name: &Name, score: Option<Timestamp>) {
        match score {
            Some(score) => self.to(Verb::ZAdd, table).number(score.0).bytes(name.as_str()),
            None => self.to(Verb::ZRem, table).bytes(name.as_str()),
        };
    }

    pub fn put_active(&mut self, open: &OpenRun) {
        self.to(Verb::HSet, Table::Active).bytes(open.run.id.as_bytes()).packed(open);
    }

    pub fn remove_active(&mut self, id: RunId) {
        self.to(Verb::HDel, Table::Active).bytes(id.as_bytes());
    }

    pub fn put_waiting(&mut self, open: &OpenRun) {
        self.to(Verb::HSet, Table::Waiting).bytes(open.run.id.as_bytes()).packed(open);
        let member = keys::queue_member(&open.run.job, open.line(), open.queue(), open.position());
        self.to(Verb::ZAdd, keys::queue_table(open.line())).bytes("0").bytes(member);
    }

    /// `order` is where Redis has it.
    pub fn remove_waiting(&mut self, open: &OpenRun, order: u64) {
        self.to(Verb::HDel, Table::Waiting).bytes(open.run.id.as_bytes());
        let member = keys::queue_member(&open.run.job, open.line(), open.queue(), Position { order, id: open.run.id });
        self.to(Verb::ZRem, keys::queue_table(open.line())).bytes(member);
    }

    /// A task that has ended while its run goes on.
    pub fn task(&mut self, run: RunId, step: u16, task: &Task) {
        self.to(Verb::HSet, Table::Tasks(run)).packed(&(step, task.shard)).packed(task);
    }

    pub fn drop_tasks(&mut self, run: RunId) {
        self.to(Verb::Unlink, Table::Tasks(run));
    }

    pub fn starts(&mut self, job: &Name, value: u64, starts: Option<&Starts>) {
        self.set_or_remove(Table::Starts(job.clone()), &value.to_be_bytes(), starts.map(|starts| (value, starts)));
    }

    pub fn owed(&mut self, id: RunId, trigger: Option<&ChildTrigger>) {
        self.set_or_remove(Table::Outbox, id.as_bytes(), trigger);
    }

    pub fn set_or_remove(&mut self, hash: Table, field: &[u8], value: Option<impl Serialize>) {
        match value {
            Some(value) => self.to(Verb::HSet, hash).bytes(field).packed(&value),
            None => self.to(Verb::HDel, hash).bytes(field),
        };
    }

    /// Returns its stored size. Redis would compress it anew at each rewrite of its log, and rewrite far more often.
    pub fn chunk(&mut self, log: Table, id: ChunkId, runs: &[u8]) -> usize {
        let compressed = lz4_flex::block::compress_prepend_size(runs);
        self.to(Verb::XAdd, log).number(id.0).bytes("runs").bytes(&compressed);
        compressed.len()
    }

    pub fn drop_chunks_through(&mut self, tier: Tier, last: ChunkId) {
        for log in [Table::History(tier), Table::HistoryOfTasks(tier)] {
            self.to(Verb::XTrim, log).bytes("MINID").number(last.0 + 1);
        }
        if tier == Tier::Failed {
            self.to(Verb::ZRemRangeByScore, Table::Retried).bytes("-inf").number(last.time().0 - 1);
        }
    }

    /// Hides a failed run's record in history, for as long as that is there.
    pub fn retried(&mut self, failed: &Run, now: Timestamp) {
        let after_its_chunk = now.max(failed.id.time()).max(failed.finished_at.unwrap_or(now));
        self.to(Verb::ZAdd, Table::Retried).number(after_its_chunk.0).bytes(keys::retried_member(failed));
    }

    /// Replaces the pending timer that is stored at `stored_at`, if any, with `timer`, if any.
    pub fn timer(&mut self, job: &Name, key: &Key, stored_at: Option<Timestamp>, timer: Option<&Timer>) {
        let (records, order) = (|| Table::Timers(job.clone()), || Table::TimerOrder(job.clone()));
        if let Some(at) = stored_at {
            self.to(Verb::ZRem, order()).with(|out| keys::timer_member(at, key.as_str(), out));
        }
        if let Some(timer) = timer {
            self.to(Verb::HSet, records()).bytes(key.as_str()).packed(timer);
            self.to(Verb::ZAdd, order()).bytes("0").with(|out| keys::timer_member(timer.at, key.as_str(), out));
        } else if stored_at.is_some() {
            self.to(Verb::HDel, records()).bytes(key.as_str());
        }
    }

    pub fn drop_timers(&mut self, job: &Name) {
        self.to(Verb::Unlink, Table::Timers(job.clone()));
        self.to(Verb::Unlink, Table::TimerOrder(job.clone()));
    }

    pub fn calendars(&mut self, calendars: &Calendars) {
        self.to(Verb::HSet, Table::Calendars).bytes("revision").number(calendars.revision).bytes("all").json(calendars);
    }

    pub fn receipts(&mut self, receipts: &[Receipt]) {
        if let Some(keep_until) = receipts.iter().map(|receipt| receipt.keep_until).max() {
            self.to(Verb::ZAdd, Table::Receipts).number(keep_until.0).packed(&receipts);
        }
    }

    pub fn drop_receipts_through(&mut self, time: Timestamp) {
        self.to(Verb::ZRemRangeByScore, Table::Receipts).bytes("-inf").number(time.0);
    }

    pub fn key(&mut self, second: bool, key: &KeyRef, used: &KeyUse) {
        self.to(Verb::HSet, Table::Keys { second }).bytes(keys::key_field(key)).packed(used);
    }

    pub fn drop_keys(&mut self, second: bool) {
        self.to(Verb::Unlink, Table::Keys { second });
    }

    pub fn refused(&mut self, refused: &Refused) {
        self.to(Verb::LPush, Table::Refused).json(refused);
        let trim = self.to(Verb::LTrim, Table::Refused);
        if trim.ends.is_empty() {
            trim.number(0).number(REFUSED_KEPT - 1);
        }
    }

    pub fn meta(&mut self, meta: &Meta) {
        self.to(Verb::HSet, Table::Lease).bytes("meta").packed(meta);
    }
}
