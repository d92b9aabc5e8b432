//! When a job is due.

mod calendar;

mod cron;
mod cron_days;
mod cron_fields;
mod days;
mod interval;
mod moment;
mod notes;
mod rule;
#[cfg(test)]
mod tests;
mod zone;

pub use self::{
    calendar::{Calendar, Calendars, Exclude, Exclusion, SharedCalendar},
    cron::Cron,
    days::{Dates, DayOfMonth, Hours, Weekdays, YearlyDate},
    interval::Interval,
    moment::Moment,
    rule::Rule,
    zone::Zone,
};
use crate::{Json, Name, Span, Timestamp};

/// A search for an allowed time gives up after this many exclusions in a row: over 50 years of excluded days.
const MOST_EXCLUSIONS: usize = 20_000;
/// An excluded time is not moved further than this.
const LONGEST_MOVE_DAYS: u64 = 366;

/// A rising series of due times, and what shapes their runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// Only those in a job's `schedules` have one.
    pub name: Option<Name>,
    pub rule: Rule,
    pub zone: Zone,
    /// The earliest and the latest time that may be due.
    pub start: Timestamp,
    pub end: Timestamp,
    /// How many runs it makes in all.
    pub count: Option<u64>,
    pub jitter: Span,
    pub calendar: Option<Name>,
    /// What the calendar excludes is moved to the next allowed day.
    pub moves: bool,
    pub params: Option<Json>,
}

/// What a calendar does to a due time.
#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    Allowed,
    Moved(Timestamp, Exclusion<'a>),
    Skipped(Exclusion<'a>),
}

impl Schedule {
    /// All the times of `rule`.
    pub fn new(rule: Rule, zone: Zone) -> Self {
        Self {
            name: None,
            rule,
            zone,
            start: Timestamp(0),
            end: Timestamp::MAX,
            count: None,
            jitter: Span(0),
            calendar: None,
            moves: false,
            params: None,
        }
    }

    /// Whether the two differ in their params at most.
    pub fn has_times_of(&self, other: &Self) -> bool {
        *self == Self { params: self.params.clone(), ..other.clone() }
    }

    /// The first due time that is later than `after`, whatever the calendar says. A fixed delay has none.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        self.rule.next(self.zone, after.max(self.start - Span::MILLISECOND)).filter(|&due| due <= self.end)
    }

    /// The due times that are later than `after`.
    pub fn times(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(after), |&due| self.next(due))
    }

    /// How many due times are later than `after` and no later than `until`. It does not walk through them.
    pub fn count(&self, after: Timestamp, until: Timestamp) -> u64 {
        self.rule.count(self.zone, after.max(self.start - Span::MILLISECOND), until.min(self.end))
    }

    /// The last due time that is no later than `until`, given that `first` is one.
    pub fn last(&self, first: Timestamp, until: Timestamp) -> Timestamp {
        bisect(first, until, |after, _| self.next(after))
    }

    /// How long after its due time each run of `job` starts. Stored due times depend on it, so it never changes.
    pub fn spread(&self, job: &Name) -> Span {
        match self.jitter.0 {
            0 => Span(0),
            most => Span((xxhash_rust::xxh3::xxh3_64_with_seed(job.as_str().as_bytes(), 1) % most as u64) as i64),
        }
    }

    fn exclusion<'a>(&'a self, calendars: &'a Calendars, time: Timestamp) -> Option<Exclusion<'a>> {
        calendars.exclusion(self.calendar.as_ref()?, self.zone, time)
    }

    pub fn verdict<'a>(&'a self, calendars: &'a Calendars, due: Timestamp) -> Verdict<'a> {
        let Some(exclusion) = self.exclusion(calendars, due) else { return Verdict::Allowed };
        let days = if self.moves && exclusion.whole_day { LONGEST_MOVE_DAYS } else { 0 };
        let local = self.zone.local(due).naive_local();
        let mut later = (1..=days).map(|days| self.zone.instant(local + chrono::Days::new(days)));
        match later.find(|&time| self.exclusion(calendars, time).is_none()) {
            Some(time) => Verdict::Moved(time, exclusion),
            None => Verdict::Skipped(exclusion),
        }
    }

    /// The first of the due times from `due` to `until` that makes a run, and the time to which it is moved, or its own.
    pub fn first_kept(
        &self,
        calendars: &Calendars,
        mut due: Timestamp,
        until: Timestamp,
    ) -> Option<(Timestamp, Timestamp)> {
        for _ in 0..MOST_EXCLUSIONS {
            due = match self.verdict(calendars, Some(due).filter(|&due| due <= until.min(self.end))?) {
                Verdict::Allowed => return Some((due, due)),
                Verdict::Moved(time, _) => return Some((due, time)),
                Verdict::Skipped(exclusion) if self.fixed_delay().is_some() => exclusion.until,
                Verdict::Skipped(exclusion) => self.next(exclusion.until - Span::MILLISECOND)?,
            };
        }
        None
    }

    /// The last due time such that its run, and that of each kept one since `first`, was to start by `limit`.
    /// `first` is such a one.
    pub fn last_kept(&self, calendars: &Calendars, first: Timestamp, mut limit: Timestamp) -> Timestamp {
        if self.moves {
            // The times of the excluded days just before `limit` may have been moved past it.
            let mut day = self.zone.local(limit).date_naive();
            let is_excluded = |day| self.exclusion(calendars, self.zone.midnight(day)).is_some_and(|it| it.whole_day);
            let today = self.zone.midnight(day);
            for _ in 0..LONGEST_MOVE_DAYS {
                day = day.pred_opt().filter(|&before| is_excluded(before)).unwrap_or(day);
            }
            let has_moved_days = self.zone.midnight(day) < today || is_excluded(day);
            if has_moved_days && (first < today || is_excluded(self.zone.local(first).date_naive())) {
                limit = self.zone.midnight(day) - Span::MILLISECOND;
            }
        }
        bisect(first, limit, |after, ceiling| Some(self.first_kept(calendars, self.next(after)?, ceiling)?.0))
    }

    /// The pause between the end of one run and the next due time, if that is its rule.
    pub fn fixed_delay(&self) -> Option<Span> {
        if let Rule::Delay(delay) = self.rule { Some(delay) } else { None }
    }
}

/// The last time up to `ceiling` of a series that has `known`. `next` is given a time and the current ceiling.
fn bisect(
    mut known: Timestamp,
    mut ceiling: Timestamp,
    next: impl Fn(Timestamp, Timestamp) -> Option<Timestamp>,
) -> Timestamp {
    // Mostly there is no other, so every second try is for the very next.
    let mut halves = false;
    while known < ceiling {
        let middle = if halves { known + Span((ceiling - known).0 / 2) } else { known };
        match next(middle, ceiling) {
            Some(time) if time <= ceiling => known = time,
            _ => ceiling = middle,
        }
        halves = !halves;
    }
    known
}
