//! The state of a partition that this replica holds.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tickwheel_common::{
    Name, Span, Timestamp,
    api::{AuditEntry, Refused},
    run::RunId,
    schedule::Calendars,
    wire::{Orders, ProcessId},
};

use super::{Index, Output, Ticket, entry::JobKey, outbox::Outbox};
use crate::{
    alerts::Alerts,
    command::{Outcome, Request},
    hash::HashMap,
    record::{ChildTrigger, KeyRef, KeyUse, Meta, Position, Receipt},
    store::Writes,
};

/// A partition whose read or commit has taken this long does nothing new until it ends.
const STALLED_AFTER: Duration = Duration::from_secs(1);

/// What may be said only once everything before it is committed.
#[derive(Default)]
pub(super) struct Mail {
    pub orders: HashMap<ProcessId, Orders>,
    pub replies: Vec<(Ticket, Vec<Outcome>)>,
    pub triggers: Vec<ChildTrigger>,
    pub events: Vec<Output>,
}

/// The one operation on Redis that a partition has under way.
pub(super) enum Io {
    Acquire,
    /// It brings what this many of the waiting requests need.
    Load {
        requests: usize,
    },
    Commit {
        mail: Mail,
        release: bool,
    },
}

/// How far an index has been read. Every job that it scores up to `until` is in memory or in `names`.
pub(super) struct Cursor {
    pub until: Timestamp,
    pub names: VecDeque<Name>,
}

pub(super) struct Partition {
    pub owner: u64,
    /// The number of the last commit that was sent.
    pub commit: u64,
    /// Its running attempts are in memory.
    pub loaded: bool,
    leaving: bool,
    /// With the time that it began.
    pub io: Option<(Duration, Io)>,
    /// Loads and commits take turns when both are wanted.
    pub load_next: bool,
    pub commit_at: Duration,
    pub meta: Meta,
    pub calendars: Arc<Calendars>,
    /// It has been firing since this time, without a stall.
    pub since: Timestamp,
    last_order: u64,

    /// For each [`Index`].
    pub cursors: [Cursor; 2],
    /// Requests that wait for their jobs and keys to be read.
    pub requests: VecDeque<(Ticket, Arc<Request>)>,
    /// Jobs that need more of their waiting runs or timers in memory.
    pub hungry: VecDeque<JobKey>,
    /// Jobs that may leave memory, by the time from which they may.
    pub idle: VecDeque<(Duration, JobKey)>,
    /// Tasks of stopped runs that wait in Redis.
    pub doomed: VecDeque<RunId>,
    pub outbox: Outbox,
    /// Jobs to service when the stall ends.
    pub parked: Vec<JobKey>,

    pub receipts: HashMap<u128, Vec<Outcome>>,
    pub receipt_expiries: VecDeque<(Timestamp, u128)>,

    // What the next commit carries.
    pub dirty: Vec<JobKey>,
    pub new_keys: HashMap<KeyRef, KeyUse>,
    pub new_receipts: Vec<Receipt>,
    pub audit: Vec<AuditEntry>,
    pub alerts: Alerts,
    pub meta_changed: bool,
    pub writes: Writes,
    pub mail: Mail,
}

impl Partition {
    pub fn acquiring(owner: u64, commit: u64, elapsed: Duration) -> Self {
        Self {
            owner,
            commit,
            loaded: false,
            leaving: false,
            io: Some((elapsed, Io::Acquire)),
            load_next: true,
            commit_at: elapsed,
            meta: Meta::default(),
            calendars: Arc::default(),
            since: Timestamp::MAX,
            last_order: 0,
            cursors: [(); 2].map(|()| Cursor { until: Timestamp(-1), names: VecDeque::new() }),
            requests: VecDeque::new(),
            hungry: VecDeque::new(),
            idle: VecDeque::new(),
            doomed: VecDeque::new(),
            outbox: Outbox::default(),
            parked: Vec::new(),
            receipts: HashMap::default(),
            receipt_expiries: VecDeque::new(),
            dirty: Vec::new(),
            new_keys: HashMap::default(),
            new_receipts: Vec::new(),
            audit: Vec::new(),
            alerts: Alerts::default(),
            meta_changed: false,
            writes: Writes::default(),
            mail: Mail::default(),
        }
    }

    /// Takes on nothing more, and gives the lease up with the next commit.
    pub fn leave(&mut self) {
        (self.leaving, self.commit_at) = (true, Duration::ZERO);
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving
    }

    pub fn is_stalled(&self, elapsed: Duration) -> bool {
        self.io.as_ref().is_some_and(|(began, _)| elapsed > *began + STALLED_AFTER)
    }

    pub fn is_serving(&self, elapsed: Duration) -> bool {
        self.loaded && !self.leaving && !self.is_stalled(elapsed)
    }

    /// Whether every job that is due at `now` is in memory.
    pub fn has_caught_up(&self, now: Timestamp) -> bool {
        let wheel = &self.cursors[Index::Wheel as usize];
        wheel.until >= now && wheel.names.is_empty() && !matches!(self.io, Some((_, Io::Load { .. })))
    }

    pub fn commit_by(&mut self, time: Duration) {
        self.commit_at = self.commit_at.min(time);
    }

    pub fn next_commit_at(&self) -> Option<Duration> {
        self.io.is_none().then_some(self.commit_at)
    }

    /// The orders that go to `worker` after the next commit, which happens by `time`.
    pub fn orders_for(&mut self, worker: ProcessId, time: Duration) -> &mut Orders {
        self.commit_by(time);
        self.mail.orders.entry(worker).or_default()
    }

    /// A place behind every run made so far, for a run that may start now.
    pub fn next_order(&mut self, now: Timestamp) -> u64 {
        let stepped_back = self.last_order > Position::order_at(now + Span::from_secs(1));
        self.last_order = Position::order_at(now).max(if stepped_back { 0 } else { self.last_order + 1 });
        self.last_order
    }

    /// Keeps what could not be carried out and has no caller to be refused to.
    pub fn set_aside(&mut self, refused: &Refused) {
        self.meta.refused += 1;
        if self.meta.refused.is_power_of_two() {
            tracing::warn!("set aside {}: {}", refused.source, refused.error);
        }
        self.writes.refused(refused);
    }

    pub fn keep_receipt(&mut self, receipt: Receipt) {
        self.receipt_expiries.push_back((receipt.keep_until, receipt.request));
        self.receipts.insert(receipt.request, receipt.outcomes);
    }

    /// The requests that have had no answer.
    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        let committing =
            self.io.iter().filter_map(|(_, io)| if let Io::Commit { mail, .. } = io { Some(mail) } else { None });
        let answered = committing.chain([&self.mail]).flat_map(|mail| &mail.replies);
        self.requests.iter().map(|(ticket, _)| *ticket).chain(answered.map(|(ticket, _)| *ticket))
    }
}
