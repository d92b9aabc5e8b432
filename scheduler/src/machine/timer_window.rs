//! A job's timers in memory: the earliest of them, and all that differ from what Redis has.

use std::collections::BTreeMap;

use tickwheel_common::{Key, Name, Timestamp};

use super::{
    TimerPage, TimerPageRequest,
    line::{LEAST_WINDOW, grown_window},
};
use crate::{
    hash::HashMap,
    record::{KeyUse, Timer, TimerPosition},
};

/// Where a key stands.
#[derive(Clone, Default)]
pub(super) struct Standing {
    pub pending: Option<Timer>,
    /// Its latest firing, which is remembered even while it is pending again.
    pub fired: Option<KeyUse>,
}

/// How a key differs from Redis.
pub(super) struct Changed {
    /// The time of the pending timer that Redis has.
    pub stored_at: Option<Timestamp>,
    pub pending: Option<Timer>,
    /// A firing that Redis does not have.
    pub fired: Option<KeyUse>,
}

pub(super) struct TimerWindow {
    /// Every pending timer before the horizon.
    near: BTreeMap<TimerPosition, Timer>,
    /// `None` means that there are no others.
    horizon: Option<TimerPosition>,
    capacity: usize,
    /// The number and the KiB of the timers of the last page.
    last_page: (u64, u64),
    pub changes: HashMap<Key, Changed>,
    /// Redis still has the timers of a deleted job under this name.
    pub stale: bool,
}

impl TimerWindow {
    pub fn empty() -> Self {
        Self {
            near: BTreeMap::new(),
            horizon: None,
            capacity: LEAST_WINDOW,
            last_page: (0, 0),
            changes: HashMap::default(),
            stale: false,
        }
    }

    /// For stored timers, of which none is before `from`.
    pub fn over(from: Timestamp) -> Self {
        Self { horizon: Some((from, None)), ..Self::empty() }
    }

    /// The time of the next timer, if it is in memory.
    pub fn first(&self) -> Option<Timestamp> {
        self.near.first_key_value().map(|(_, timer)| timer.at)
    }

    /// A time that no timer is before.
    pub fn earliest(&self) -> Option<Timestamp> {
        self.first().or(self.horizon.as_ref().map(|&(at, _)| at))
    }

    /// If there is room for more, the time of the first that is not in memory.
    pub fn hunger(&self) -> Option<Timestamp> {
        self.horizon.as_ref().filter(|_| self.near.len() <= self.capacity / 2).map(|&(at, _)| at)
    }

    /// Replaces the timer that was pending at `before`, if any, with `after`, if any.
    pub fn change(&mut self, key: Key, before: Option<Timestamp>, after: Option<Timer>) -> &mut Changed {
        if let Some(at) = before {
            self.near.remove(&(at, Some(key.clone())));
        }
        if let Some(timer) = &after {
            self.keep_if_near(&key, timer);
        }
        let changed = self.changes.entry(key).or_insert(Changed { stored_at: before, pending: None, fired: None });
        changed.pending = after;
        changed
    }

    fn keep_if_near(&mut self, key: &Key, timer: &Timer) {
        let position = (timer.at, Some(key.clone()));
        if self.horizon.as_ref().is_none_or(|horizon| position < *horizon) {
            self.near.insert(position, timer.clone());
        }
        if self.near.len() > self.capacity {
            self.horizon = self.near.pop_last().map(|(position, _)| position);
        }
    }

    /// The next timer, if it is due at `now`.
    pub fn due(&self, now: Timestamp) -> Option<(Key, Timer)> {
        let ((_, key), timer) = self.near.first_key_value().filter(|(_, timer)| timer.at <= now)?;
        Some((key.clone()?, timer.clone()))
    }

    /// Notes that no timer is left, wherever the horizon stood.
    pub fn close(&mut self) {
        self.horizon = None;
    }

    pub fn page_request(&mut self, job: &Name) -> Option<TimerPageRequest> {
        let from = self.horizon.clone().filter(|_| !self.stale)?;
        if self.near.is_empty() {
            self.capacity = grown_window(self.capacity, self.last_page.0, self.last_page.1);
        }
        Some(TimerPageRequest { job: job.clone(), from, count: self.capacity - self.near.len() })
    }

    pub fn admit(&mut self, page: TimerPage) {
        // If timers were crowded out meanwhile, the page no longer joins on to the window.
        if self.stale || self.horizon.as_ref() != Some(&page.request.from) {
            return;
        }
        let kib = |timer: &Timer| 1 + timer.params.as_ref().map_or(0, |params| params.as_str().len() as u64 / 1024);
        self.last_page = (page.timers.len() as u64, page.timers.iter().map(|(_, timer)| kib(timer)).sum());
        self.horizon = page.next;
        let changes = std::mem::take(&mut self.changes);
        for (key, timer) in page.timers.iter().filter(|(key, _)| !changes.contains_key(key)) {
            self.keep_if_near(key, timer);
        }
        for (key, changed) in &changes {
            if let Some(timer) = &changed.pending {
                self.keep_if_near(key, timer);
            }
        }
        self.changes = changes;
    }
}
