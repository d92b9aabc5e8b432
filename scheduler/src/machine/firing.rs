//! Turning due times into runs, or into records of why they did not run.

use tickwheel_common::{
    Span, Timestamp,
    job::{Job, Misfire, Overlap},
    run::{Origin, Run, RunState},
    schedule::Schedule,
};

use super::{
    Machine,
    entry::{Dirt, Entry, JobKey, LEAST_WINDOW},
};

/// The most due times that an edit, a pause or a delete turns into runs before it takes effect.
const MOST_SETTLED: usize = 10_000;

/// Whether further due times should stay in the wheel for now, where any number of them take no room.
fn is_backed_up(entry: &Entry) -> bool {
    entry.current_line().is_some_and(|line| {
        matches!(line.job.overlap, Overlap::Queue | Overlap::Allow)
            && (matches!(entry.dirt, Dirt::Fired(_))
                || line.stored.unstarted_due + line.unstored.unstarted_due >= LEAST_WINDOW as u64)
    })
}

pub(super) fn misfire_reason(job: &Job) -> String {
    format!("it could not start within {} of its time, and misfire is {}", job.misfire_after, job.misfire)
}

impl Machine {
    /// Fires what is due, and sets the wake-up for what is not. A job that is backed up goes on after its next commit.
    pub(super) fn fire(&mut self, key: JobKey) {
        while let Some(due) = self.jobs[key].next_due.filter(|_| !self.jobs[key].is_paused()) {
            if due > self.now {
                return self.wake(key, due);
            }
            if is_backed_up(&self.jobs[key]) {
                return;
            }
            self.fire_next(key, due);
        }
    }

    /// Accounts for every due time that has passed, under the job as it is now.
    /// With `schedule_stays`, any beyond [`MOST_SETTLED`] are left to fire later.
    pub(super) fn settle(&mut self, key: JobKey, schedule_stays: bool) {
        let passed = |machine: &Self| machine.jobs[key].next_due.filter(|&due| due <= machine.now);
        if let Some(reason) = self.jobs[key].record.as_ref().and_then(|record| record.pause_reason()) {
            return self.pass_over(key, self.now, RunState::Skipped, reason);
        }
        for _ in 0..MOST_SETTLED {
            let Some(due) = passed(self) else { return };
            self.fire_next(key, due);
        }
        if !schedule_stays {
            self.pass_over(
                key,
                self.now,
                RunState::Missed,
                format!("the job was changed with over {MOST_SETTLED} due times to catch up"),
            );
        }
    }

    /// Deals with `due`, and with those after it that share its fate.
    fn fire_next(&mut self, key: JobKey, due: Timestamp) {
        let entry = &mut self.jobs[key];
        let job = entry.record.as_ref().map(|record| record.definition.clone());
        let Some((job, schedule)) = job.as_ref().and_then(|job| Some((job, job.schedule.as_ref()?))) else {
            entry.next_due = None;
            return self.write_soon(key);
        };
        let next = schedule.next(due);
        let before_last = |until| schedule.last(due, until) - Span::MILLISECOND;
        let too_late = self.now - job.misfire_after - Span::MILLISECOND;
        match (job.misfire, job.overlap) {
            (Misfire::Skip, _) if due <= too_late => {
                self.pass_over(key, too_late, RunState::Missed, misfire_reason(job))
            }
            (Misfire::Once, _) if next.is_some_and(|next| next <= too_late) => {
                self.pass_over(key, before_last(too_late), RunState::Missed, misfire_reason(job));
            }
            (_, Overlap::Replace) if next.is_some_and(|next| next <= self.now) => {
                self.pass_over(
                    key,
                    before_last(self.now),
                    RunState::Skipped,
                    "a later due time replaced it".to_owned(),
                );
            }
            _ => match self.overlap_refusal(key) {
                Some(reason) => self.pass_over(key, self.now, RunState::Skipped, reason),
                None => {
                    let entry = &mut self.jobs[key];
                    entry.next_due = next;
                    let run = entry.new_run(Origin::Schedule, due, 0);
                    self.open_run(key, run);
                }
            },
        }
    }

    /// Records the due times up to `until` as one stretch that did not run.
    fn pass_over(&mut self, key: JobKey, until: Timestamp, state: RunState, reason: String) {
        let entry = &mut self.jobs[key];
        let schedule: Option<&Schedule> = entry.record.as_ref().and_then(|record| record.definition.schedule.as_ref());
        let (Some(first), Some(schedule)) = (entry.next_due.filter(|&due| due <= until), schedule) else { return };
        let last = schedule.last(first, until);
        let run = Run {
            count: 1 + schedule.count(first, last),
            until: (last > first).then_some(last),
            ..entry.new_run(Origin::Schedule, first, 0)
        };
        entry.next_due = schedule.next(last);
        self.record_unrun(key, run, state, reason);
    }
}
