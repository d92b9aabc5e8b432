//! The order in which lines that need the same workers get their turns.

use std::{collections::VecDeque, time::Duration};

use smol_str::SmolStr;
use tickwheel_common::{action::Capability, job::Route};

use super::{entry::JobKey, line::Line};
use crate::record::LineId;

/// A lane that made an offer this recently is being served.
const FLOWING: Duration = Duration::from_millis(100);
/// After this long in a lane that is being served, a job gets a run that users can see. In any other it gets one at once.
const LONGEST_UNFIRED: Duration = Duration::from_secs(5);
/// In a crowd, up to this many lines that came within this time go by partition, which makes few and full commits.
const MOST_SORTED: usize = 4096;
const SORTED_WITHIN: Duration = Duration::from_millis(50);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LaneId {
    pub priority: i32,
    pub needs: Capability,
    pub worker: Option<SmolStr>,
    /// A worker is chosen for each task, and not for a whole offer.
    pub routed: bool,
}

impl LaneId {
    pub fn of(line: &Line, priority: i32) -> Self {
        let job = line.terms();
        let routed = job.worker.is_some() || line.route() != Route::Any || job.route == Route::Broadcast;
        Self { priority, needs: job.action.capability(), worker: job.worker.clone(), routed }
    }
}

/// A line that waits for its turn.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub job: JobKey,
    pub line: LineId,
    pub partition: u8,
    pub since: Duration,
}

/// The lines that need the same workers. They take turns, one run each, so a long one delays no other.
#[derive(Default)]
pub(super) struct Lane {
    places: VecDeque<Place>,
    /// So many at the front have been fired ahead of their turn, and so many are in their final order.
    hurried: usize,
    sorted: usize,
    pub last_turn: u64,
    pub offered_at: Option<Duration>,
    /// Its last turn ended for want of a free slot.
    pub lacks_slots: bool,
}

impl Lane {
    pub fn places(&self) -> &VecDeque<Place> {
        &self.places
    }

    pub fn push_back(&mut self, place: Place) {
        self.places.push_back(place);
    }

    pub fn push_front(&mut self, place: Place) {
        self.places.push_front(place);
        (self.hurried, self.sorted) = (self.hurried + 1, self.sorted + 1);
    }

    pub fn pop_front(&mut self, is_crowded: bool) -> Option<Place> {
        if is_crowded && self.sorted == 0 {
            let until = self.places.front()?.since + SORTED_WITHIN;
            let count = self.places.iter().take(MOST_SORTED).take_while(|place| place.since <= until).count();
            let mut block = Vec::from_iter(self.places.range(..count).copied());
            block.sort_by_key(|place| place.partition);
            self.places.range_mut(..count).zip(block).for_each(|(place, sorted)| *place = sorted);
            (self.sorted, self.hurried) = (count, if self.hurried < count { 0 } else { self.hurried });
        }
        (self.hurried, self.sorted) = (self.hurried.saturating_sub(1), self.sorted.saturating_sub(1));
        self.places.pop_front()
    }

    /// The next job whose turn is long in coming.
    pub fn next_to_hurry(&mut self, elapsed: Duration) -> Option<JobKey> {
        let is_flowing = self.offered_at.is_some_and(|at| elapsed < at + FLOWING);
        let patience = if is_flowing { LONGEST_UNFIRED } else { FLOWING };
        let place = self.places.get(self.hurried).filter(|place| place.since + patience <= elapsed)?;
        self.hurried += 1;
        Some(place.job)
    }

    /// Returns how many it has dropped.
    pub fn keep_only(&mut self, exists: impl Fn(&Place) -> bool) -> usize {
        let before = self.places.len();
        self.places.retain(exists);
        // Their runs may have misfired since.
        self.hurried = if self.hurried >= self.places.len() { 0 } else { self.hurried };
        before - self.places.len()
    }
}
