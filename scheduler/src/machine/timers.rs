//! Setting, cancelling and firing timers.

use tickwheel_common::{
    Key, Timestamp,
    api::TimerOutcome,
    run::{Cause, Origin, Run, RunId, RunState},
};

use super::{
    Found, Machine,
    entry::{Entry, JobKey},
    loading::LOOK_AHEAD,
    timer_window::{Changed, Standing, TimerWindow},
};
use crate::{
    command::{Command, Done, Outcome, RefusalKind, TimerSet, When},
    record::{KeyKind, KeyUse, LineId, Timer},
    store::Writes,
};

/// Due timers become runs only as their line empties, so a million overdue ones stay as small as pending ones.
const MOST_QUEUED: usize = 16;
const SPLIT_A_COMMIT: u64 = 1024;

impl Entry {
    fn timer_window(&mut self) -> &mut TimerWindow {
        self.timers.get_or_insert_with(|| Box::new(TimerWindow::empty()))
    }

    /// Where a key stands, given what a load has just found in Redis.
    fn standing(&self, key: &Key, found: &Found) -> Standing {
        let window = self.timers.as_ref();
        let mut standing = Standing::default();
        if window.is_none_or(|window| !window.stale) {
            let uses = found.keys.get(&(self.name.clone(), KeyKind::Timer, key.clone())).into_iter().flatten();
            standing.fired =
                uses.filter(|used| used.incarnation == self.state.incarnation).max_by_key(|used| used.run).copied();
            standing.pending = found.timers.get(&(self.name.clone(), key.clone())).cloned();
        }
        match window.and_then(|window| window.changes.get(key)) {
            Some(changed) => Standing { pending: changed.pending.clone(), fired: changed.fired.or(standing.fired) },
            None => standing,
        }
    }

    fn change_timer(&mut self, key: Key, before: Option<Timestamp>, after: Option<Timer>) -> &mut Changed {
        self.state.extras_mut().timers =
            (self.state.extras().timers + u64::from(after.is_some())).saturating_sub(before.is_some().into());
        self.state_changed = true;
        if self.state.extras().timers == 0 {
            self.timer_window().close();
        }
        self.timer_window().change(key, before, after)
    }

    /// Whether the timers' line has few enough runs that could start.
    fn has_room_for_a_timer(&self, now: Timestamp, max_queued: u64) -> bool {
        self.find_line(LineId::new(self.state.revision, true)).is_none_or(|line| {
            match line.find_queue(0).filter(|_| line.split.is_none()) {
                Some(queue) => {
                    queue.window.get(MOST_QUEUED - 1).or(queue.horizon.as_ref()).is_none_or(|run| run.ready_at() > now)
                }
                // Each value of the param needs its turn, however many timers of others are before it.
                None => line.unstored.runs < SPLIT_A_COMMIT && self.queue_weight() < max_queued,
            }
        })
    }

    /// Writes the timers that have changed. Returns how many keys it has added to the generation.
    pub(super) fn write_timers(&mut self, writes: &mut Writes, second_generation: bool) -> u64 {
        let Some(window) = &mut self.timers else { return 0 };
        if std::mem::take(&mut window.stale) {
            writes.drop_timers(&self.name);
        }
        self.state.extras_mut().timers_from = window.earliest().unwrap_or_default();
        let mut fired = 0;
        for (key, changed) in std::mem::take(&mut window.changes) {
            writes.timer(&self.name, &key, changed.stored_at, changed.pending.as_ref());
            if let Some(used) = &changed.fired {
                writes.key(second_generation, &(self.name.clone(), KeyKind::Timer, key), used);
                fired += 1;
            }
        }
        fired
    }
}

fn count_in(outcomes: &mut Vec<(usize, TimerOutcome, Option<RunId>)>, outcome: TimerOutcome, run: Option<RunId>) {
    match outcomes.last_mut() {
        Some(last) if (last.1, last.2) == (outcome, run) => last.0 += 1,
        _ => outcomes.push((1, outcome, run)),
    }
}

impl Machine {
    pub(super) fn set_timers(&mut self, job: JobKey, command: &Command, sets: &[TimerSet], found: &Found) -> Outcome {
        self.check_store_room()?;
        let entry = &mut self.jobs[job];
        let zone = entry.record.as_ref().map_or_default(|record| record.definition.zone);
        let times = sets.iter().map(|set| match set.when {
            When::In(delay) => Ok(command.issued_at + delay),
            When::At(at) => {
                at.resolve(zone).map_err(|cause| RefusalKind::Invalid.because(format!("timer {}: {cause}", set.key)))
            }
        });
        let times = times.collect::<Result<Vec<_>, _>>()?;
        let is_new = |set: &&TimerSet| entry.standing(&set.key, found).pending.is_none();
        let room = self.tuning.max_timers.saturating_sub(entry.state.extras().timers) as usize;
        if sets.len() > room && sets.iter().filter(is_new).count() > room {
            let (name, limit) = (&entry.name, self.tuning.max_timers);
            let message = format!("job {name} may have {limit} pending timers; cancel some, or raise --max-timers");
            return Err(RefusalKind::Full.because(message));
        }
        let mut outcomes = Vec::new();
        for (index, (set, at)) in sets.iter().zip(times).enumerate() {
            let Standing { pending, fired } = entry.standing(&set.key, found);
            // The same key and time again is a repeat, which must not fire twice.
            if let Some(used) = fired.filter(|used| used.scheduled_at == at || set.if_absent && pending.is_none()) {
                count_in(&mut outcomes, TimerOutcome::AlreadyFired, Some(used.run));
            } else if set.if_absent && pending.is_some() {
                count_in(&mut outcomes, TimerOutcome::Exists, None);
            } else {
                count_in(
                    &mut outcomes,
                    if pending.is_some() { TimerOutcome::Moved } else { TimerOutcome::Created },
                    None,
                );
                let (before, kept_params) = pending.map(|old| (old.at, old.params)).unzip();
                let run = entry.run_id(at.max(command.issued_at), command.id ^ (index as u128) << 96);
                let timer =
                    Timer { at, run, params: set.params.clone().or(kept_params.flatten()), reused: fired.is_some() };
                entry.change_timer(set.key.clone(), before, Some(timer));
            }
        }
        self.write_soon(job);
        Ok(Done::Timers(outcomes))
    }

    pub(super) fn cancel_timers(&mut self, job: JobKey, keys: &[Key], found: &Found) -> Done {
        let (entry, mut outcomes) = (&mut self.jobs[job], Vec::new());
        for key in keys {
            match entry.standing(key, found) {
                Standing { pending: Some(timer), .. } => {
                    entry.change_timer(key.clone(), Some(timer.at), None);
                    count_in(&mut outcomes, TimerOutcome::Cancelled, None);
                }
                Standing { fired: Some(used), .. } => {
                    count_in(&mut outcomes, TimerOutcome::AlreadyFired, Some(used.run))
                }
                Standing { .. } => count_in(&mut outcomes, TimerOutcome::Unknown, None),
            }
        }
        // Also when nothing has changed: an answer of `already_fired` needs the fire to be written.
        self.write_soon(job);
        Done::Timers(outcomes)
    }

    /// Cancels all timers of a job that is being deleted, and leaves one record of that.
    pub(super) fn drop_timers(&mut self, job: JobKey, command: &Command) {
        let entry = &mut self.jobs[job];
        let Some(window) = &mut entry.timers else { return };
        **window = TimerWindow::empty();
        window.stale = true;
        let count = std::mem::take(&mut entry.state.extras_mut().timers);
        if count > 0 {
            let run = Run { count, ..entry.new_run(Origin::Timer, self.now, entry.run_id(self.now, command.id)) };
            let reason = format!("the job was deleted with {count} pending timers");
            self.record_unrun(job, run, RunState::Cancelled, (Cause::Deleted, reason));
        }
    }

    /// Turns due timers into runs, and arranges for the next ones.
    pub(super) fn fire_timers(&mut self, job: JobKey) {
        if self.jobs[job].timers.is_none() || self.jobs[job].holds_runs() {
            return;
        }
        while self.jobs[job].has_room_for_a_timer(self.now, self.tuning.max_queued)
            && let Some((key, timer)) = self.jobs[job].timer_window().due(self.now)
        {
            let entry = &mut self.jobs[job];
            let Timer { at, run, params, reused } = timer;
            let used = KeyUse { incarnation: entry.state.incarnation, run, scheduled_at: at, reused };
            let run = Run { key: Some(key.clone()), params, ..entry.new_run(Origin::Timer, at, run) };
            entry.change_timer(key, Some(at), None).fired = Some(used);
            self.open_run(job, run);
        }
        let window = self.jobs[job].timer_window();
        let (first, read_at) = (window.first(), window.hunger().map(|at| at - LOOK_AHEAD));
        if read_at.is_some_and(|at| at <= self.now) {
            self.list_as_hungry(job);
        }
        if let Some(time) = [first, read_at].into_iter().flatten().filter(|&time| time > self.now).min() {
            self.wake(job, time);
        }
    }
}
