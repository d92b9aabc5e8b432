//! What a replica has counted since it started, and what waits in its partitions, by group.

use tickwheel_common::{
    Name, Span, Timestamp,
    run::{Run, RunState},
};

use super::Machine;
use crate::hash::HashMap;

/// The upper bounds of a histogram's buckets, in milliseconds. One more takes the rest.
pub(crate) const BOUNDS: [i64; 12] = [5, 10, 25, 50, 100, 250, 1000, 5000, 30_000, 120_000, 600_000, 3_600_000];
const MOST_GROUPS: usize = 200;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Histogram {
    pub counts: [u64; BOUNDS.len() + 1],
    pub sum: Span,
}

impl Histogram {
    pub(super) fn observe(&mut self, span: Span) {
        self.counts[BOUNDS.partition_point(|&bound| bound < span.0)] += 1;
        self.sum.0 += span.0.max(0);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// For each of [`RunState::ENDINGS`].
    pub endings: [u64; 5],
    pub lateness: Histogram,
    pub duration: Histogram,
    pub last_success: Option<Timestamp>,
}

impl Tally {
    pub(super) fn count_ending(&mut self, run: &Run, now: Timestamp) {
        let place = RunState::ENDINGS.iter().position(|&ending| ending == run.state);
        place.into_iter().for_each(|place| self.endings[place] += run.count);
        run.attempts.last().into_iter().for_each(|last| self.duration.observe(now - last.started_at));
        self.last_success = (run.state == RunState::Succeeded).then_some(now).or(self.last_success);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Waiting {
    pub count: u64,
    pub longest: Span,
}

/// A value for each of a bounded number of groups. Any further ones, and what is in several, share that of `None`.
#[derive(Clone, Debug, Default)]
pub(crate) struct ByGroup<T>(pub HashMap<Option<Name>, T>);

impl<T: Default> ByGroup<T> {
    pub fn of(&mut self, groups: &[Name]) -> &mut T {
        let key = if let [only] = groups { Some(only.clone()) } else { None };
        let has_room = self.0.len() < MOST_GROUPS || self.0.contains_key(&key);
        self.0.entry(key.filter(|_| has_room)).or_default()
    }
}

impl Machine {
    pub fn tallies(&self) -> ByGroup<Tally> {
        self.tallies.clone()
    }

    /// The runs and tasks that wait, unless their job is paused.
    pub fn waiting(&self) -> ByGroup<Waiting> {
        let mut all = ByGroup::<Waiting>::default();
        for entry in self.jobs.values().filter(|entry| !entry.holds_runs()) {
            for line in &entry.lines {
                let due =
                    entry.pending().map(|(.., start)| start).min().filter(|_| entry.is_held_back && line.id.is_main());
                let count = (line.stored.runs + line.unstored.runs).max(due.is_some().into());
                if count > 0 {
                    let firsts = line.queues().filter_map(|queue| queue.window.front()).map(|run| run.waiting_since());
                    let (since, own) = (
                        firsts.chain(due).min().unwrap_or(self.now),
                        all.of(std::slice::from_ref(&line.terms().group)),
                    );
                    (own.count, own.longest) = (own.count + count, own.longest.max(self.now - since));
                }
            }
        }
        all
    }
}
