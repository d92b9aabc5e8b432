//! The kinds of schedule.

use std::fmt;

use chrono::{Datelike, Days, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use super::{Cron, Hours, Interval, Weekdays, Zone, zone::DAY_SECONDS};
use crate::{Span, Timestamp};

/// Where due times come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Cron(Cron),
    /// Each time is counted from `first`, so that none drifts and a short month is forgotten in the next.
    Every {
        interval: Interval,
        first: Timestamp,
    },
    /// An interval that starts afresh with the hours of each of the weekdays.
    Daily {
        step: Span,
        hours: Hours,
        weekdays: Box<[Weekdays]>,
    },
    At(Timestamp),
    /// The end of each run sets the next due time.
    Delay(Span),
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron(cron) => cron.fmt(f),
            Self::Every { interval, .. } => write!(f, "every {interval}"),
            Self::Daily { step, hours, weekdays } => {
                write!(f, "every {} {hours}", Span(step.0.min(DAY_SECONDS * 1000)))?;
                weekdays.iter().try_for_each(|days| write!(f, " {days}"))
            }
            Self::At(_) => f.write_str("once"),
            Self::Delay(delay) => write!(f, "{delay} after each run"),
        }
    }
}

impl Rule {
    /// With no `start`, an interval counts from the start of 1970, and days from its first Monday.
    pub fn every(interval: Interval, start: Option<Timestamp>, zone: Zone) -> Self {
        let first = start.unwrap_or_else(|| match interval {
            Interval::Elapsed(_) => Timestamp(0),
            Interval::Days(_) => zone.midnight(NaiveDate::default() + Days::new(4)),
            Interval::Months(_) => zone.midnight(NaiveDate::default()),
        });
        Self::Every { interval, first }
    }

    pub(super) fn next(&self, zone: Zone, after: Timestamp) -> Option<Timestamp> {
        match *self {
            Self::Cron(ref cron) => cron.next(zone, after),
            Self::Every { interval, first } => {
                let steps = Steps { interval, first, zone };
                steps.time(steps.count_through(after))
            }
            Self::Daily { step, hours, ref weekdays } => {
                windows(zone, hours, weekdays, after).find_map(|(open, close)| {
                    Some(open + Span(step.0 * count_through(open, step, after))).filter(|&due| due <= close)
                })
            }
            Self::At(at) => (at > after).then_some(at),
            Self::Delay(_) => None,
        }
    }

    pub(super) fn count(&self, zone: Zone, after: Timestamp, until: Timestamp) -> u64 {
        let count = match *self {
            Self::Cron(ref cron) => return cron.count(zone, after, until),
            Self::Every { interval, first } => {
                let steps = Steps { interval, first, zone };
                steps.count_through(until) - steps.count_through(after)
            }
            Self::Daily { step, hours, ref weekdays } => windows(zone, hours, weekdays, after)
                .take_while(|&(open, _)| open <= until)
                .map(|(open, close)| {
                    count_through(open, step, until.min(close)) - count_through(open, step, after.min(close))
                })
                .sum(),
            Self::At(at) => i64::from(after < at && at <= until),
            Self::Delay(_) => 0,
        };
        count.max(0) as u64
    }

    /// Whether its times are read off local clocks.
    pub(super) fn follows_local_time(&self) -> bool {
        !matches!(self, Self::Every { interval: Interval::Elapsed(_), .. } | Self::At(_) | Self::Delay(_))
    }
}

/// How many of the times from `first` on, `step` apart, are no later than `time`.
fn count_through(first: Timestamp, step: Span, time: Timestamp) -> i64 {
    ((time - first).0.div_euclid(step.0) + 1).max(0)
}

/// The first and last instant of each day's hours, from the day before `from`, whose hours may run past midnight.
fn windows(
    zone: Zone,
    hours: Hours,
    weekdays: &[Weekdays],
    from: Timestamp,
) -> impl Iterator<Item = (Timestamp, Timestamp)> {
    let at = move |day: NaiveDate, millis| zone.instant(day.and_time(NaiveTime::MIN) + TimeDelta::milliseconds(millis));
    let days = (zone.local(from).date_naive() - Days::new(1)).iter_days();
    days.filter(|day| weekdays.is_empty() || weekdays.iter().any(|range| range.include(day.weekday()))).map(
        move |day| {
            let next_open = at(day + Days::new(1), hours.from);
            (at(day, hours.from), at(day, hours.from + hours.length()).min(next_open - Span::MILLISECOND))
        },
    )
}

struct Steps {
    interval: Interval,
    first: Timestamp,
    zone: Zone,
}

impl Steps {
    fn local(&self, time: Timestamp) -> NaiveDateTime {
        self.zone.local(time).naive_local()
    }

    fn time(&self, index: i64) -> Option<Timestamp> {
        let local = match self.interval {
            _ if index == 0 => return Some(self.first),
            Interval::Elapsed(step) => return Some(self.first + Span(step.0 * index)),
            Interval::Days(days) => self.local(self.first).checked_add_days(Days::new(u64::from(days) * index as u64)),
            Interval::Months(months) => self.local(self.first).checked_add_months(Months::new(months * index as u32)),
        };
        local.map(|local| self.zone.instant(local))
    }

    /// How many of the times are no later than `time`, which is also the index of the next.
    fn count_through(&self, time: Timestamp) -> i64 {
        let month = |time| self.local(time).year() * 12 + self.local(time).month() as i32;
        let about = match self.interval {
            Interval::Elapsed(step) => return count_through(self.first, step, time),
            Interval::Days(days) => (self.local(time) - self.local(self.first)).num_days() / i64::from(days),
            Interval::Months(months) => i64::from(month(time) - month(self.first)) / i64::from(months),
        };
        let mut index = (about - 1).max(0);
        while self.time(index).is_some_and(|at| at <= time) {
            index += 1;
        }
        index
    }
}
