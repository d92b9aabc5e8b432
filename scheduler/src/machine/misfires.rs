//! Runs of a schedule that wait too long for their first attempt, and why they did.

use std::fmt::Write;

use tickwheel_common::{
    Span, Timestamp,
    job::{Job, Misfire, Overlap},
    run::{Cause, Run, RunId, RunState},
};

use super::{
    Machine,
    entry::{Entry, JobKey, Stored, is_unstarted_due},
    limits::{Gate, hash_of_param},
    line::LEAST_WINDOW,
};
use crate::obstacle::Obstacle;

pub(super) fn misfire_reason(job: &Job, obstacle: &Obstacle) -> (Cause, String) {
    // Under overload there is one for each run, so it is allocated once.
    let mut reason = String::with_capacity(128);
    write!(reason, "over {} late (misfire is {}), as ", job.misfire_after, job.misfire)
        .and_then(|()| obstacle.write_words(&mut reason, job, true))
        .expect("a string takes any text");
    (obstacle.cause(), reason)
}

/// The time after which the run is late, if it can be.
fn deadline(run: &Run, job: &Job) -> Option<Timestamp> {
    is_unstarted_due(run).then(|| run.start_at.unwrap_or(run.scheduled_at) + job.misfire_after)
}

impl Entry {
    /// What has kept its due times from starting, as far as is known.
    pub(super) fn obstacle(&self) -> Option<&Obstacle> {
        self.state.obstacle.as_deref().or(self.is_held_back.then_some(&Obstacle::Slots))
    }
}

impl Machine {
    /// Whether the misfire policy drops a waiting run.
    pub(super) fn has_misfired(&self, id: RunId) -> bool {
        let live = &self.runs[&id];
        let (entry, run) = (&self.jobs[live.job], &live.open.run);
        let line = entry.line_of(&live.open);
        let is_late = |run: &Run| deadline(run, &line.job).is_some_and(|deadline| deadline < self.now);
        let later_run_is_late = || {
            let mut others = line
                .find_queue(live.open.queue())
                .into_iter()
                .flat_map(|queue| &queue.window)
                .map(|other| &self.runs[&other.id].open.run);
            others
                .any(|other| is_late(other) && other.schedule == run.schedule && other.scheduled_at > run.scheduled_at)
        };
        let later_time_is_late = || {
            entry.pending().filter(|_| entry.is_current(line.id)).any(|(index, due, start)| {
                let (schedule, limit) = (&line.job.schedules[index], self.now - line.job.misfire_after - (start - due));
                schedule.name == run.schedule
                    && schedule.first_kept(self.calendars(live.job), due, limit).is_some_and(|(_, start)| start < limit)
            })
        };
        is_late(run)
            && match line.job.misfire {
                Misfire::All => false,
                Misfire::Skip => true,
                Misfire::Once => later_run_is_late() || later_time_is_late(),
            }
    }

    pub(super) fn end_as_missed(&mut self, id: RunId) {
        let live = &self.runs[&id];
        let entry = &self.jobs[live.job];
        let obstacle = entry.obstacle().unwrap_or(&Obstacle::Outage);
        let (cause, reason) = misfire_reason(&entry.line_of(&live.open).job, obstacle);
        self.end_run(id, RunState::Missed, Some(cause), Some(reason));
    }

    /// Records the misfires near the front of a queue that is held up, and says when the next may come.
    pub(super) fn drop_misfired(&mut self, key: JobKey, index: usize, queue: u64) -> Option<Timestamp> {
        let line = &self.jobs[key].lines[index];
        let near = line.find_queue(queue)?.window.iter().take(LEAST_WINDOW).map(|run| run.id);
        let deadlines = near.clone().filter_map(|id| deadline(&self.runs[&id].open.run, &line.job));
        let next = deadlines.filter(|&deadline| deadline >= self.now).min();
        for id in near.filter(|&id| self.has_misfired(id)).collect::<Vec<_>>() {
            self.note_obstacle(key);
            self.end_as_missed(id);
        }
        next.map(|deadline| deadline + Span::MILLISECOND)
    }

    /// Remembers what holds the job's due runs up, for the record of any that misfires.
    pub(super) fn note_obstacle(&mut self, key: JobKey) {
        let entry = &self.jobs[key];
        let Some(record) = &entry.record else { return };
        let job = &record.definition;
        let overlap = (job.overlap != Overlap::Allow).then(|| self.running_run(key)).flatten();
        let tenant = job.per.as_ref().map(|per| hash_of_param(job.params.as_ref(), &per.0));
        let is_limited = entry.gate(self.now) != Gate::Open || entry.gate_of(tenant, self.now) != Gate::Open;
        let seen = record
            .pause_reason()
            .filter(|_| record.holds_runs())
            .map(Obstacle::Paused)
            .or(overlap.map(|run| Obstacle::Overlap(Some(run))))
            .or(is_limited.then_some(Obstacle::Limit))
            .or_else(|| self.fleet.obstacle(job, self.elapsed));
        let entry = &mut self.jobs[key];
        if seen.is_some() && seen.as_ref() != entry.state.obstacle.as_deref() {
            (entry.state.obstacle, entry.state_changed) = (seen.map(Box::new), true);
        }
    }

    /// Forgets the obstacle when a due time starts without having waited.
    pub(super) fn clear_obstacle(&mut self, id: RunId) {
        let live = &self.runs[&id];
        let entry = &mut self.jobs[live.job];
        if is_unstarted_due(&live.open.run) && live.stored == Stored::Nowhere {
            entry.state_changed |= entry.state.obstacle.take().is_some();
        }
    }
}
