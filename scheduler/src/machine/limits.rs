//! `concurrency` and `rate`, for a job and for each value of its `per` param.
//!
//! The limits are those of the job as it is now, so that a change acts on runs that are already queued.

use std::{cmp::Reverse, collections::BinaryHeap};

use tickwheel_common::{
    Json, Span, Timestamp,
    job::{Limits, Rate},
    wire::ProcessId,
};

use super::entry::{Entry, Phase};
use crate::{
    hash::{HashMap, HashSet},
    record::Starts,
    store::Writes,
};

/// A period's starts are remembered in this many groups.
const GROUPS: i64 = 32;
/// While this many values have recent starts, a new one waits.
const MOST_RATED_VALUES: usize = 250_000;

/// The hash of a param's value. A number and the same digits as text are one value, and so are all that lack it.
pub(super) fn hash_of_param(params: Option<&Json>, path: &str) -> u64 {
    let value = params.and_then(|params| params.at(path)).unwrap_or("null");
    xxhash_rust::xxh3::xxh3_64(value.trim_matches('"').as_bytes())
}

/// Whether one more task may start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gate {
    Open,
    ShutUntil(Timestamp),
    /// Until a task ends or an offer is answered.
    Shut,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Use {
    offered: u32,
    running: u32,
}

impl Use {
    fn note(&mut self, from: Phase, to: Phase) {
        let count = |phase| (u32::from(matches!(phase, Phase::Offered(_))), u32::from(phase == Phase::Running));
        self.offered = self.offered + count(to).0 - count(from).0;
        self.running = self.running + count(to).1 - count(from).1;
    }

    fn gate(self, limits: Limits, starts: &[(Timestamp, u32)], now: Timestamp) -> Gate {
        if limits.concurrency.is_some_and(|most| self.offered + self.running >= most) {
            return Gate::Shut;
        }
        let Some(rate) = limits.rate else { return Gate::Open };
        let mut recent = starts.iter().filter(|&&(last, _)| expiry(last, rate) > now);
        if recent.clone().map(|&(_, count)| count).sum::<u32>() + self.offered < rate.starts {
            return Gate::Open;
        }
        recent.next().map_or(Gate::Shut, |&(last, _)| Gate::ShutUntil(expiry(last, rate)))
    }
}

/// A start counts for a little longer than the period, as handlers begin at uneven times after their grants.
fn expiry(start: Timestamp, rate: Rate) -> Timestamp {
    start + rate.period + Span((rate.period.0 / 50).min(100))
}

fn add_start(starts: &mut Starts, rate: Rate, now: Timestamp) {
    starts.retain(|&(last, _)| expiry(last, rate) > now);
    let group = |time: Timestamp| time.0 / (rate.period.0 / GROUPS).max(1);
    match starts.last_mut() {
        Some((last, count)) if group(*last) >= group(now) => (*last, *count) = (now.max(*last), *count + 1),
        _ => starts.push((now, 1)),
    }
}

#[derive(Default)]
struct ByValue {
    uses: HashMap<u64, Use>,
    starts: HashMap<u64, Starts>,
    /// For each value that has starts, when to see whether they can be forgotten.
    expiries: BinaryHeap<Reverse<(Timestamp, u64)>>,
    changed: HashSet<u64>,
    /// The job's tasks on each worker, for the route `busy_over`.
    on_workers: HashMap<ProcessId, u32>,
}

/// What a job has under way.
pub(super) struct Limiter {
    job: Use,
    by_value: Option<Box<ByValue>>,
}

impl Limiter {
    pub fn new(rated: Vec<(u64, Starts)>) -> Self {
        let by_value = (!rated.is_empty()).then(|| {
            let expiries = rated.iter().map(|&(value, _)| Reverse((Timestamp(0), value))).collect();
            Box::new(ByValue { expiries, starts: rated.into_iter().collect(), ..ByValue::default() })
        });
        Self { job: Use::default(), by_value }
    }

    pub fn note(&mut self, tenant: Option<u64>, from: Phase, to: Phase) {
        self.job.note(from, to);
        if let Some(value) = tenant {
            let uses = &mut self.by_value.get_or_insert_default().uses;
            uses.entry(value).or_default().note(from, to);
            if uses[&value] == Use::default() {
                uses.remove(&value);
            }
        }
    }

    pub fn count_on(&mut self, worker: ProcessId, change: i32) {
        let counts = &mut self.by_value.get_or_insert_default().on_workers;
        match counts.get(&worker).unwrap_or(&0).saturating_add_signed(change) {
            0 => counts.remove(&worker),
            count => counts.insert(worker, count),
        };
    }

    pub fn tasks_on(&self, worker: ProcessId) -> u32 {
        self.by_value.as_ref().and_then(|by_value| by_value.on_workers.get(&worker)).copied().unwrap_or(0)
    }
}

impl Entry {
    fn limits_per_value(&self) -> Limits {
        self.current().and_then(|job| job.per.as_ref()).map_or_default(|per| per.1)
    }

    pub(super) fn gate(&self, now: Timestamp) -> Gate {
        self.limiter.job.gate(self.current().map_or_default(|job| job.limits), &self.state.extras().starts, now)
    }

    pub(super) fn gate_of(&self, tenant: Option<u64>, now: Timestamp) -> Gate {
        let (Some(value), Some(by_value)) = (tenant, &self.limiter.by_value) else { return Gate::Open };
        match by_value.starts.get(&value) {
            None if by_value.starts.len() >= MOST_RATED_VALUES => Gate::ShutUntil(now + Span::from_secs(1)),
            starts => {
                let used = by_value.uses.get(&value).copied().unwrap_or_default();
                used.gate(self.limits_per_value(), starts.map_or(&[], Vec::as_slice), now)
            }
        }
    }

    pub(super) fn count_start(&mut self, tenant: Option<u64>, now: Timestamp) {
        if let Some(rate) = self.current().and_then(|job| job.limits.rate) {
            add_start(&mut self.state.extras_mut().starts, rate, now);
            self.state_changed = true;
        }
        if let Some((value, rate)) = tenant.zip(self.limits_per_value().rate) {
            let by_value = self.limiter.by_value.get_or_insert_default();
            let starts = by_value.starts.entry(value).or_insert_with(|| {
                by_value.expiries.push(Reverse((expiry(now, rate), value)));
                Starts::new()
            });
            add_start(starts, rate, now);
            by_value.changed.insert(value);
        }
    }

    /// Forgets the values whose starts no longer count. Says whether there were any, and when to look again.
    pub(super) fn forget_old_starts(&mut self, now: Timestamp) -> (bool, Option<Timestamp>) {
        let Some(by_value) = self.limiter.by_value.as_ref().filter(|by_value| !by_value.starts.is_empty()) else {
            return (false, None);
        };
        let (rate, before) = (self.limits_per_value().rate, by_value.starts.len());
        let by_value = self.limiter.by_value.get_or_insert_default();
        while let Some(&Reverse((_, value))) =
            by_value.expiries.peek().filter(|first| first.0.0 <= now || rate.is_none())
        {
            by_value.expiries.pop();
            match rate.zip(by_value.starts[&value].last()).map(|(rate, &(last, _))| expiry(last, rate)) {
                Some(later) if later > now => by_value.expiries.push(Reverse((later, value))),
                _ => {
                    by_value.starts.remove(&value);
                    by_value.changed.insert(value);
                }
            }
        }
        (by_value.starts.len() < before, by_value.expiries.peek().map(|first| first.0.0))
    }

    pub(super) fn write_starts(&mut self, writes: &mut Writes) {
        let Some(by_value) = &mut self.limiter.by_value else { return };
        for value in by_value.changed.drain() {
            writes.starts(&self.name, value, by_value.starts.get(&value));
        }
        let count = by_value.starts.len() as u64;
        self.state_changed |= std::mem::replace(&mut self.state.extras_mut().rated_values, count) != count;
    }
}
