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
    timer_window::{Standing, TimerWindow},
};
use crate::{
    command::{Command, Done, Outcome, RefusalKind, TimerSet, When},
    record::{KeyKind, KeyUse, LineId, Timer},
    store::Writes,
};

/// Due timers become runs only as their line empties, so a million overdue ones stay as small as pending ones.
const MOST_QUEUED: usize = 16;

impl Entry {
    fn timer_window(&mut self) -> &mut TimerWindow {
        self.timers.get_or_insert_with(|| Box::new(TimerWindow::empty()))
    }

    /// Where a key stands, given what a load has just found in Redis.
    fn standing(&self, key: &Key, found: &Found) -> Standing {
        let window = self.timers.as_ref();
        if let Some(changed) = window.and_then(|window| window.changes.get(key)) {
            return changed.standing.clone();
        }
        if window.is_some_and(|window| window.stale) {
            return Standing::Absent;
        }
        if let Some(timer) = found.timers.get(&(self.name.clone(), key.clone())) {
            return Standing::Pending(timer.clone());
        }
        let mut uses = found.keys.get(&(self.name.clone(), KeyKind::Timer, key.clone())).into_iter().flatten();
        uses.find(|used| used.incarnation == self.state.incarnation)
            .map_or(Standing::Absent, |&used| Standing::Fired(used))
    }

    fn change_timer(&mut self, key: Key, before: &Standing, after: Standing) {
        let pending = |standing: &Standing| u64::from(matches!(standing, Standing::Pending(_)));
        self.state.timers = (self.state.timers + pending(&after)).saturating_sub(pending(before));
        self.state_changed = true;
        self.timer_window().change(key, before, after);
        if self.state.timers == 0 {
            self.timer_window().close();
        }
    }

    /// Whether the timers' line has few enough runs that could start.
    fn has_room_for_a_timer(&self, now: Timestamp) -> bool {
        self.find_line(LineId::new(self.state.revision, true)).is_none_or(|line| {
            line.window.get(MOST_QUEUED - 1).or(line.horizon.as_ref()).is_none_or(|run| run.ready_at() > now)
        })
    }

    /// Writes the timers that have changed. Returns how many keys it has added to the generation.
    pub(super) fn write_timers(&mut self, writes: &mut Writes, second_generation: bool) -> u64 {
        let Some(window) = &mut self.timers else { return 0 };
        if std::mem::take(&mut window.stale) {
            writes.drop_timers(&self.name);
        }
        self.state.timers_from = window.earliest().unwrap_or_default();
        let mut fired = 0;
        for (key, changed) in std::mem::take(&mut window.changes) {
            let pending = if let Standing::Pending(timer) = &changed.standing { Some(timer) } else { None };
            writes.timer(&self.name, &key, changed.stored_at, pending);
            let key = (self.name.clone(), KeyKind::Timer, key);
            if changed.stored_as_fired {
                writes.forget_key(&key);
            }
            if let Standing::Fired(used) = &changed.standing {
                writes.key(second_generation, &key, used);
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
        let zone = entry.record.as_ref().map(|record| record.definition.zone).unwrap_or_default();
        let times = sets.iter().map(|set| match set.when {
            When::In(delay) => Ok(command.issued_at + delay),
            When::At(at) => {
                at.resolve(zone).map_err(|cause| RefusalKind::Invalid.because(format!("timer {}: {cause}", set.key)))
            }
        });
        let times = times.collect::<Result<Vec<_>, _>>()?;
        let is_new = |set: &&TimerSet| !matches!(entry.standing(&set.key, found), Standing::Pending(_));
        let room = self.tuning.max_timers.saturating_sub(entry.state.timers) as usize;
        if sets.len() > room && sets.iter().filter(is_new).count() > room {
            let (name, limit) = (&entry.name, self.tuning.max_timers);
            let message = format!("job {name} may have {limit} pending timers; cancel some, or raise --max-timers");
            return Err(RefusalKind::Full.because(message));
        }
        let mut outcomes = Vec::new();
        for (index, (set, at)) in sets.iter().zip(times).enumerate() {
            let before = entry.standing(&set.key, found);
            let (outcome, params, reused) = match &before {
                Standing::Pending(_) if set.if_absent => {
                    count_in(&mut outcomes, TimerOutcome::Exists, None);
                    continue;
                }
                // The same key and time again is a repeat, which must not fire twice.
                Standing::Fired(used) if set.if_absent || used.scheduled_at == at => {
                    count_in(&mut outcomes, TimerOutcome::AlreadyFired, Some(used.run));
                    continue;
                }
                Standing::Pending(old) => (TimerOutcome::Moved, old.params.as_ref(), old.reused),
                Standing::Fired(_) => (TimerOutcome::Created, None, true),
                Standing::Absent => (TimerOutcome::Created, None, false),
            };
            let run = entry.run_id(at.max(command.issued_at), command.id ^ (index as u128) << 96);
            let timer = Timer { at, run, params: set.params.as_ref().or(params).cloned(), reused };
            entry.change_timer(set.key.clone(), &before, Standing::Pending(timer));
            count_in(&mut outcomes, outcome, None);
        }
        self.write_soon(job);
        Ok(Done::Timers(outcomes))
    }

    pub(super) fn cancel_timers(&mut self, job: JobKey, keys: &[Key], found: &Found) -> Done {
        let (entry, mut outcomes) = (&mut self.jobs[job], Vec::new());
        for key in keys {
            match entry.standing(key, found) {
                Standing::Absent => count_in(&mut outcomes, TimerOutcome::Unknown, None),
                Standing::Fired(used) => count_in(&mut outcomes, TimerOutcome::AlreadyFired, Some(used.run)),
                pending => {
                    entry.change_timer(key.clone(), &pending, Standing::Absent);
                    count_in(&mut outcomes, TimerOutcome::Cancelled, None);
                }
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
        let count = std::mem::take(&mut entry.state.timers);
        if count > 0 {
            let run = Run { count, ..entry.new_run(Origin::Timer, self.now, entry.run_id(self.now, command.id)) };
            let reason = format!("the job was deleted with {count} pending timers");
            self.record_unrun(job, run, RunState::Cancelled, (Cause::Deleted, reason));
        }
    }

    /// Turns due timers into runs, and arranges for the next ones.
    pub(super) fn fire_timers(&mut self, job: JobKey) {
        if self.jobs[job].timers.is_none() || self.jobs[job].is_paused() {
            return;
        }
        while self.jobs[job].has_room_for_a_timer(self.now)
            && let Some((key, timer)) = self.jobs[job].timer_window().due(self.now)
        {
            let entry = &mut self.jobs[job];
            let Timer { at, run, reused, .. } = timer;
            let used = KeyUse { incarnation: entry.state.incarnation, run, scheduled_at: at, reused };
            let run =
                Run { key: Some(key.clone()), params: timer.params.clone(), ..entry.new_run(Origin::Timer, at, run) };
            entry.change_timer(key, &Standing::Pending(timer), Standing::Fired(used));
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
