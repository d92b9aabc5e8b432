//! The waiting work of a job, as far as it is in memory.

use std::collections::{BTreeSet, VecDeque};

use tickwheel_common::{
    Timestamp,
    job::{Job, Overlap, Route},
};

use crate::{
    hash::{HashMap, HashSet},
    record::{Backlog, LineId, Position},
};

/// How many of a queue's runs stay in memory at first. The window grows while workers keep emptying it.
pub(super) const LEAST_WINDOW: usize = 64;
const MOST_WINDOW: usize = 4096;
/// A window of large params is shorter, so that it holds about this many KiB.
const MOST_WINDOW_KIB: u64 = 8192;

/// The next size of a window that was emptied. `weight` is the KiB of `items` like its own, each rounded up.
pub(super) fn grown_window(capacity: usize, items: u64, weight: u64) -> usize {
    let fitting = (MOST_WINDOW_KIB * items / weight.max(1)) as usize;
    (capacity * 4).min(fitting).clamp(LEAST_WINDOW, MOST_WINDOW)
}

/// Runs that start in their order.
pub(super) struct Queue {
    /// The runs that can be offered.
    pub window: VecDeque<Position>,
    capacity: u16,
    /// The window has every waiting run before this position. `None` means all of them.
    pub horizon: Option<Position>,
    pub in_turns: bool,
}

impl Queue {
    fn new(may_be_stored: bool) -> Self {
        let horizon = may_be_stored.then_some(Position::FIRST);
        Self { window: VecDeque::new(), capacity: LEAST_WINDOW as u16, horizon, in_turns: false }
    }

    pub fn capacity(&self) -> usize {
        self.capacity.into()
    }

    pub fn grow(&mut self, stored: Backlog) {
        self.capacity = grown_window(self.capacity(), stored.runs, stored.weight) as u16;
    }

    pub fn is_hungry(&self) -> bool {
        self.horizon.is_some() && self.window.len() <= self.capacity() / 4
    }
}

/// The queues of a line that has one for each value of a param, or for each worker. None waits for another.
#[derive(Default)]
pub(super) struct Split {
    pub queues: HashMap<u64, Queue>,
    /// Those whose first run could start, in the order in which they are served.
    pub turns: VecDeque<u64>,
    /// Those to look at now, and at a time. The others are not visited, so that ten thousand cost no more than one.
    pub stirred: Vec<u64>,
    pub timed: BTreeSet<(Timestamp, u64)>,
    pub hungry: HashSet<u64>,
    /// From this key on, Redis may have queues that are not here.
    pub unread_from: Option<u64>,
}

/// Waiting runs or tasks of one revision, which all need the same kind of worker.
pub(super) struct Line {
    pub id: LineId,
    /// The whole definition, also in the line of a step.
    pub job: Job,
    /// It stays empty if the line is split.
    single: Queue,
    pub split: Option<Box<Split>>,
    pub stored: Backlog,
    /// What has been added since the last commit.
    pub unstored: Backlog,
    /// How many of its runs are in memory.
    pub in_memory: u32,
    pub in_lane: bool,
    /// Redis has its definition among the retired ones.
    pub stored_as_retired: bool,
}

impl Line {
    pub fn new(id: LineId, job: Job, stored: Backlog, stored_as_retired: bool) -> Self {
        let is_split = job.per.is_some() || id.step().is_some() && job.route == Route::Broadcast;
        let split =
            is_split.then(|| Box::new(Split { unread_from: (stored.runs > 0).then_some(0), ..Split::default() }));
        let single = Queue::new(stored.runs > 0 && !is_split);
        Self {
            id,
            job,
            single,
            split,
            stored,
            unstored: Backlog::default(),
            in_memory: 0,
            in_lane: false,
            stored_as_retired,
        }
    }

    /// What its work does, and under which terms.
    pub fn terms(&self) -> &Job {
        self.id.step().and_then(|step| self.job.steps.get(step)).map_or(&self.job, |step| &step.job)
    }

    /// Whether its runs start by becoming tasks, and not on a worker.
    pub fn has_runs_of_tasks(&self) -> bool {
        self.id.step().is_none() && self.job.has_tasks()
    }

    /// How many runs of a schedule wait for their first attempt.
    pub fn unstarted_due(&self) -> u64 {
        self.stored.unstarted_due + self.unstored.unstarted_due
    }

    pub fn is_empty(&self) -> bool {
        self.in_memory == 0 && self.stored.runs == 0
    }

    pub fn overlap(&self) -> Overlap {
        if self.id.is_main() { self.job.overlap } else { Overlap::Allow }
    }

    pub fn find_queue(&self, key: u64) -> Option<&Queue> {
        self.split.as_ref().map_or(Some(&self.single), |split| split.queues.get(&key))
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.split.iter().flat_map(|split| split.queues.values()).chain([&self.single])
    }

    /// A queue, which is looked at again as the caller may change it.
    pub fn queue(&mut self, key: u64) -> &mut Queue {
        let Some(split) = &mut self.split else { return &mut self.single };
        if split.stirred.last() != Some(&key) {
            split.stirred.push(key);
        }
        split.queues.entry(key).or_insert_with(|| Queue::new(split.unread_from.is_some_and(|from| from <= key)))
    }

    /// The key of the queue whose turn it is. It gets another when it is next looked at.
    pub fn take_turn(&mut self) -> Option<u64> {
        let key = self.split.as_mut().map_or(Some(0), |split| split.turns.pop_front())?;
        self.queue(key).in_turns = false;
        Some(key)
    }

    /// Takes in that Redis has runs in these queues.
    pub fn add_queues(&mut self, keys: &[u64], unread_from: Option<u64>) {
        for &key in keys {
            self.queue(key);
        }
        self.split.iter_mut().for_each(|split| split.unread_from = unread_from);
    }

    /// Has a queue looked at again, or all of them.
    pub fn stir(&mut self, key: Option<u64>) {
        let Some(split) = &mut self.split else { return };
        match key {
            Some(key) => split.stirred.extend(split.queues.contains_key(&key).then_some(key)),
            None => split.stirred.extend(split.queues.keys()),
        }
    }
}
