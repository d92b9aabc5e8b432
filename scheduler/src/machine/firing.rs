//! Turning due times into runs, or into records of why they did not run.

use tickwheel_common::{
    Span, Timestamp,
    job::{Job, Misfire, Overlap},
    run::{Cause, Origin, Run, RunId, RunState},
    schedule::{Calendars, Exclusion, Schedule, Verdict},
};

use super::{
    Machine,
    entry::{Dirt, Entry, JobKey},
    lane::Lane,
    line::{LEAST_WINDOW, Line},
    misfires::misfire_reason,
};
use crate::{obstacle::Obstacle, record::LineId};

/// The most due times that an edit, a pause or a delete turns into runs before it takes effect.
const MOST_SETTLED: usize = 10_000;

fn keeps_every_run(line: &Line) -> bool {
    matches!(line.job.overlap, Overlap::Queue | Overlap::Allow)
}

/// Excluded due times in a row become one record, when the exclusion ends. A fixed delay goes on from there.
fn end_of_skipping(schedule: &Schedule, calendars: &Calendars, due: Timestamp) -> Option<Timestamp> {
    let Verdict::Skipped(exclusion) = schedule.verdict(calendars, due) else { return None };
    let waits = schedule.fixed_delay().is_some() || schedule.next(due).is_some_and(|next| next < exclusion.until);
    waits.then_some(exclusion.until)
}

pub(super) fn moved(to: Timestamp, exclusion: Exclusion<'_>) -> String {
    format!("{exclusion}, so it is moved to {to}")
}

impl Entry {
    /// The run for a due time of `schedule`.
    pub(super) fn scheduled_run(&self, schedule: &Schedule, due: Timestamp) -> Run {
        let cause = schedule.name.as_ref().map_or(0, |name| xxhash_rust::xxh3::xxh3_128(name.as_str().as_bytes()));
        let run = self.new_run(Origin::Schedule, due, self.run_id(due, cause));
        Run { schedule: schedule.name.clone(), params: schedule.params.clone(), ..run }
    }

    /// Starts the fixed delay that has waited for the end of `run`, if there is one.
    pub(super) fn resume_fixed_delay(&mut self, run: RunId, now: Timestamp) {
        let schedules = self.record.iter().flat_map(|record| &record.definition.schedules);
        for (schedule, progress) in schedules.zip(&mut self.progress) {
            if progress.awaits.take_if(|awaited| *awaited == run).is_some() {
                progress.move_to(schedule, schedule.fixed_delay().map(|delay| now + delay));
            }
        }
    }
}

impl Machine {
    /// Fires what is due, and sets the wake-up for what is not.
    pub(super) fn fire(&mut self, key: JobKey) {
        self.fire_while(key, Self::may_fire_now);
    }

    /// Fires a job that was held back, as far as it takes to give it a run.
    pub(super) fn fire_in_turn(&mut self, key: JobKey) {
        self.fire_while(key, |machine, key| {
            machine.jobs[key].current_line().is_none_or(|line| !keeps_every_run(line) || line.unstarted_due() == 0)
        });
        // The run that it replaces must not have the turn.
        if self.jobs[key].state.extras().replacing.is_some() {
            self.tend_lines(key);
        }
    }

    /// Whether a due time becomes a run now. If not it stays in the wheel, where any number take no room, until the
    /// job's turn or its next commit.
    fn may_fire_now(&mut self, key: JobKey) -> bool {
        let (is_crowded, entry) = (self.is_crowded(), &mut self.jobs[key]);
        let main = LineId::new(entry.state.revision, false);
        let Some(index) = entry.lines.iter().rposition(|line| line.id == main) else { return true };
        let (keeps_all, waiting) = (keeps_every_run(&entry.lines[index]), entry.lines[index].unstarted_due());
        // What `skip` and `replace` do to a run that is under way cannot wait.
        if !is_crowded || !keeps_all && entry.under_way > 0 {
            return !keeps_all || !matches!(entry.dirt, Dirt::Fired(_)) && waiting < LEAST_WINDOW as u64;
        }
        entry.is_held_back = true;
        if waiting == 0 {
            self.line_up(key, index, Lane::push_back);
        }
        false
    }

    fn fire_while(&mut self, key: JobKey, may_fire: impl Fn(&mut Self, JobKey) -> bool) {
        loop {
            let entry = &self.jobs[key];
            // The usual case, which spares a cache miss on the definition.
            let mut dues = entry.progress.iter().filter_map(|progress| progress.due);
            if dues.all(|due| due > self.now && entry.wake_at <= due) {
                return;
            }
            let Some(record) = entry.record.as_ref().filter(|record| !record.is_paused()) else { return };
            if entry.planned_at().is_some_and(|at| at <= self.now) {
                return;
            }
            let turns = entry.pending().map(|(index, due, start)| {
                let schedule = &record.definition.schedules[index];
                let is_in_question = start <= self.now && schedule.calendar.is_some();
                let held_until = is_in_question.then(|| end_of_skipping(schedule, self.calendars(key), due));
                (held_until.flatten().map_or(start, |until| until + (start - due)), index, due, start - due)
            });
            let Some((time, index, due, spread)) = turns.min() else { return };
            if time > self.now {
                self.jobs[key].is_held_back = false;
                return self.wake(key, time);
            }
            if !may_fire(self, key) {
                return;
            }
            self.fire_next(key, index, due, self.now - spread);
        }
    }

    /// Accounts for every due time up to `now`, under the job as it is. A schedule that `stays` is left with
    /// those that wait for their jitter, and with any beyond [`MOST_SETTLED`].
    pub(super) fn settle(&mut self, key: JobKey, now: Timestamp, stays: impl Fn(&Schedule) -> bool) {
        let Some(record) = self.jobs[key].record.clone() else { return };
        let pause = record.pause_reason();
        for _ in 0..if pause.is_some() { 0 } else { MOST_SETTLED } {
            let passed = self.jobs[key].pending().filter_map(|(index, due, start)| {
                let passed = if stays(&record.definition.schedules[index]) { now - (start - due) } else { now };
                (due <= passed).then_some((start, index, due, passed))
            });
            let Some((_, index, due, passed)) = passed.min() else { return };
            self.fire_next(key, index, due, passed);
        }
        for (index, schedule) in record.definition.schedules.iter().enumerate() {
            if let Some(reason) = &pause {
                self.pass_over(key, index, now, RunState::Skipped, (Cause::Paused, reason.clone()));
            } else if !stays(schedule) {
                let reason = format!("the job was changed with over {MOST_SETTLED} due times to catch up");
                self.pass_over(key, index, now, RunState::Missed, (Cause::Limit, reason));
            }
        }
    }

    /// Deals with `due`, and with those after it that share its fate. Due times up to `passed` may be dealt with.
    fn fire_next(&mut self, key: JobKey, index: usize, due: Timestamp, passed: Timestamp) {
        let job = self.jobs[key].record.as_ref().expect("only a job has due times").definition.clone();
        let schedule = &job.schedules[index];
        let calendars = &self.calendars(key).clone();
        let move_to = match schedule.verdict(calendars, due) {
            Verdict::Allowed => None,
            Verdict::Moved(time, exclusion) => Some((time, moved(time, exclusion))),
            Verdict::Skipped(exclusion) => {
                let until = passed.min(exclusion.until - Span::MILLISECOND);
                return self.pass_over(key, index, until, RunState::Skipped, (Cause::Calendar, exclusion.to_string()));
            }
        };
        let start = move_to.as_ref().map_or(due, |&(time, _)| time);
        if let Some((until, state, why)) = self.refusal(key, &job, schedule, calendars, [due, start], passed) {
            return self.pass_over(key, index, until, state, why);
        }
        let entry = &mut self.jobs[key];
        let mut run = entry.scheduled_run(schedule, due);
        run.start_at = Some(start + schedule.spread(&entry.name)).filter(|&start| start > due);
        (run.cause, run.reason) = move_to.map(|(_, reason)| (Cause::Calendar, reason)).unzip();
        let progress = &mut entry.progress[index];
        progress.made += u64::from(schedule.count.is_some());
        progress.awaits = schedule.fixed_delay().map(|_| run.id);
        progress.move_to(schedule, schedule.next(due));
        if !self.has_fired(&run) {
            self.open_run(key, run);
        }
    }

    /// A due time comes again if the wheel is set back by hand, and its run may still be open.
    fn has_fired(&self, run: &Run) -> bool {
        self.runs.contains_key(&run.id)
    }

    /// Why a due time that was to start at `start` makes no run, and the time up to which later ones make none either.
    fn refusal(
        &self,
        key: JobKey,
        job: &Job,
        schedule: &Schedule,
        calendars: &Calendars,
        [due, start]: [Timestamp; 2],
        passed: Timestamp,
    ) -> Option<(Timestamp, RunState, (Cause, String))> {
        let entry = &self.jobs[key];
        let latest = |limit| schedule.last_kept(calendars, due, limit);
        let before_latest = |limit| Some(latest(limit) - Span::MILLISECOND).filter(|&until| due <= until);
        let too_late = self.now - schedule.spread(&entry.name) - job.misfire_after - Span::MILLISECOND;
        let missed = match job.misfire {
            Misfire::Skip if start <= too_late => Some(latest(too_late)),
            Misfire::Once if start <= too_late => before_latest(too_late),
            _ => None,
        };
        if let Some(until) = missed {
            let was_away =
                self.partitions[usize::from(entry.partition)].as_ref().is_some_and(|held| start < held.since);
            let obstacle = entry.obstacle().filter(|_| !was_away);
            return Some((until, RunState::Missed, misfire_reason(job, obstacle.unwrap_or(&Obstacle::Outage))));
        }
        if start > due {
            let reason = || "it would be moved by its calendar, but the job's queue is at its limit".to_owned();
            return (entry.queue_weight() >= self.tuning.max_queued)
                .then(|| (due, RunState::Skipped, (Cause::Limit, reason())));
        }
        match job.overlap {
            Overlap::Replace => {
                let why = (Cause::Overlap, "a later due time replaced it".to_owned());
                Some((before_latest(passed)?, RunState::Skipped, why))
            }
            _ => self.overlap_refusal(key).map(|why| (latest(passed), RunState::Skipped, why)),
        }
    }

    /// Records a schedule's due times up to `until` as one stretch that did not run.
    fn pass_over(&mut self, key: JobKey, index: usize, until: Timestamp, state: RunState, why: (Cause, String)) {
        let entry = &mut self.jobs[key];
        let (Some(first), Some(record)) = (entry.progress[index].due.filter(|&due| due <= until), &entry.record) else {
            return;
        };
        let schedule = &record.definition.schedules[index];
        let last = schedule.last(first, until);
        let (count, run) = (1 + schedule.count(first, last), entry.scheduled_run(schedule, first));
        let next = match schedule.fixed_delay() {
            // A run in the excluded time would have ended long ago.
            Some(_) if why.0 == Cause::Calendar => Some(self.now.max(until + Span::MILLISECOND)),
            Some(delay) => Some(self.now + delay),
            None => schedule.next(last),
        };
        entry.progress[index].move_to(schedule, next);
        if !self.has_fired(&run) {
            self.record_unrun(key, Run { count, until: (last > first).then_some(last), ..run }, state, why);
        }
    }
}
