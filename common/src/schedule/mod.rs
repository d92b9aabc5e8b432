//! When a job is due.

mod cron;
mod cron_days;
mod cron_fields;
mod moment;
#[cfg(test)]
mod tests;
mod zone;

pub use self::{cron::Cron, moment::Moment, zone::Zone};
use crate::{Span, Timestamp};

/// A rising series of due times.
#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    Cron(Cron, Zone),
    /// The multiples of the interval since 1970, so that it neither drifts nor moves when the job is edited.
    Every(Span),
    At(Timestamp),
}

impl Schedule {
    /// The first due time that is later than `after`.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        match *self {
            Self::Cron(ref cron, zone) => cron.next(zone, after),
            Self::Every(Span(step)) => Some(Timestamp((after.0.div_euclid(step) + 1) * step)),
            Self::At(at) => (at > after).then_some(at),
        }
    }

    /// The due times that are later than `after`.
    pub fn times(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(after), |&due| self.next(due))
    }

    /// How many due times are later than `after` and no later than `until`. It does not walk through them.
    pub fn count(&self, after: Timestamp, until: Timestamp) -> u64 {
        match *self {
            Self::Cron(ref cron, zone) => cron.count(zone, after, until),
            Self::Every(Span(step)) => (until.0.div_euclid(step) - after.0.div_euclid(step)).max(0) as u64,
            Self::At(at) => u64::from(after < at && at <= until),
        }
    }

    /// The last due time that is no later than `until`, given that `first` is one.
    pub fn last(&self, first: Timestamp, until: Timestamp) -> Timestamp {
        let (mut known, mut ceiling) = (first, until);
        while known < ceiling {
            let middle = known + Span((ceiling - known).0 / 2);
            match self.next(middle) {
                Some(due) if due <= ceiling => known = due,
                _ => ceiling = middle,
            }
        }
        known
    }
}
