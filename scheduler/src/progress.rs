//! How far a job's schedules have got, what an edit does to that, and what comes next.

use serde::{Deserialize, Serialize};
use tickwheel_common::{
    Name, Timestamp,
    api::Upcoming,
    job::Job,
    run::RunId,
    schedule::{Calendars, Schedule},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The first due time that is neither a run nor recorded as skipped or missed.
    pub due: Option<Timestamp>,
    /// How many runs it has made while it had a `count`.
    pub made: u64,
    /// The run from whose end its fixed delay counts.
    pub awaits: Option<RunId>,
}

impl Progress {
    /// The due times that will make runs, each with the time to which it is moved, or its own.
    pub fn ahead(self, schedule: &Schedule, calendars: &Calendars) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let kept = |due| schedule.first_kept(calendars, due, Timestamp::MAX);
        let left = schedule.count.map_or(usize::MAX, |count| count.saturating_sub(self.made) as usize);
        std::iter::successors(self.due.and_then(kept), move |&(due, _)| kept(schedule.next(due)?)).take(left)
    }

    /// Sets the next due time, unless the schedule is over by then.
    pub fn move_to(&mut self, schedule: &Schedule, due: Option<Timestamp>) {
        let has_runs_left = schedule.count.is_none_or(|count| self.made < count);
        self.due = due.map(|due| due.max(schedule.start)).filter(|&due| has_runs_left && due <= schedule.end);
    }
}

/// A definition, with the progress of each of its schedules.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    pub job: &'a Job,
    pub progress: &'a [Progress],
}

impl<'a> Plan<'a> {
    fn entries(self) -> impl Iterator<Item = (&'a Schedule, Progress)> {
        self.job.schedules.iter().zip(self.progress.iter().copied())
    }

    /// The next `count` runs of the job `name`, leaving out due times that have passed by `now`. Of a fixed delay only one can be known.
    pub fn upcoming(self, name: &Name, calendars: &Calendars, now: Timestamp, count: usize) -> Vec<Upcoming> {
        let mut all = Vec::new();
        for (schedule, progress) in self.entries() {
            let passed = now - schedule.spread(name);
            let first = progress.due.and_then(|due| match schedule.fixed_delay() {
                None if due <= passed => schedule.next(passed),
                _ => Some(due.max(passed)),
            });
            let times = Progress { due: first, ..progress }.ahead(schedule, calendars);
            all.extend(times.take(count).map(|(due, start)| Upcoming {
                scheduled_at: due,
                start_at: start + schedule.spread(name),
                schedule: schedule.name.clone(),
            }));
        }
        all.sort_by_key(|run| (run.start_at, run.scheduled_at));
        all.truncate(count);
        all
    }
}

/// Whether `job` has `schedule` with the same times.
pub(crate) fn keeps(job: &Job, schedule: &Schedule) -> bool {
    job.schedules.iter().any(|own| own.has_times_of(schedule))
}

/// The progress of `job` when it replaces `before` at `now`. Nothing new is due before then.
pub(crate) fn carry_over(before: Option<Plan<'_>>, job: &Job, now: Timestamp) -> Vec<Progress> {
    let carry = |schedule: &Schedule| {
        let is_renamed = |earlier: &Schedule| {
            earlier.rule == schedule.rule && job.schedules.iter().all(|own| own.name != earlier.name)
        };
        let earlier = before.and_then(|before| {
            let same_name = before.entries().find(|(earlier, _)| earlier.name == schedule.name);
            same_name.or_else(|| before.entries().find(|(earlier, _)| is_renamed(earlier)))
        });
        let (mut progress, mut first_of_delay) = (Progress::default(), Some(now));
        if let Some((earlier, old)) = earlier {
            if earlier.has_times_of(schedule) {
                return old;
            }
            progress.made = if earlier.start == schedule.start { old.made } else { 0 };
            if let Some((was, is)) = earlier.fixed_delay().zip(schedule.fixed_delay()) {
                progress.awaits = old.awaits;
                first_of_delay = old.awaits.is_none().then(|| old.due.map_or(now, |due| now.max(due - was + is)));
            }
        }
        progress.move_to(schedule, if schedule.fixed_delay().is_some() { first_of_delay } else { schedule.next(now) });
        progress
    };
    job.schedules.iter().map(carry).collect()
}

/// Refuses a job with a new or changed schedule that would never fire. Without `calendars`, they are not considered.
pub(crate) fn check(
    before: Option<Plan<'_>>,
    job: &Job,
    calendars: Option<&Calendars>,
    now: Timestamp,
) -> Result<(), String> {
    for (schedule, progress) in job.schedules.iter().zip(carry_over(before, job, now)) {
        let calendar = calendars.zip(schedule.calendar.as_ref());
        calendar.map(|(calendars, name)| calendars.require(name)).transpose()?;
        let why = match (progress.due, calendar) {
            _ if progress.awaits.is_some() || before.is_some_and(|before| keeps(before.job, schedule)) => continue,
            (None, _) if schedule.count.is_some_and(|count| progress.made >= count) => {
                format!("has made {} runs, which uses up its count", progress.made)
            }
            (None, _) => format!("has no due time after {now}"),
            (Some(due), Some((calendars, name))) if schedule.first_kept(calendars, due, Timestamp::MAX).is_none() => {
                format!("has only due times that the calendar {name} excludes")
            }
            (Some(_), _) => continue,
        };
        let name = schedule.name.as_ref().map_or_default(|name| format!(" {name}"));
        return Err(format!("the schedule{name} {why}, so it would never fire; correct it or remove it"));
    }
    Ok(())
}
