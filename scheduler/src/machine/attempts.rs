//! Attempts, from the claim until the worker reports or goes silent.

use std::time::Duration;

use tickwheel_common::{
    Span,
    job::Job,
    run::{Attempt, AttemptState, RunId, RunState},
    wire::{Claim, Finish, Grant, Heartbeat, ProcessId, Report, Token, relayed},
};

use super::{
    Machine,
    committing::SOON,
    endings::{Ending, Source},
    entry::{Live, Phase},
    limits::Gate,
};
use crate::{hash::HashSet, record::Holder};

/// A task that is deferred again and again keeps the records of only this many of those attempts.
const DEFERRALS_KEPT: usize = 20;
/// A relay's attempts go on without it, so it has this long to be replaced.
const RELAY_TIMEOUT: Duration = Duration::from_mins(5);

fn is_held_by(live: &Live, worker: ProcessId, token: Token) -> bool {
    live.phase != Phase::Ended
        && live.open.holder().is_some_and(|holder| (holder.worker, holder.token) == (worker, token))
}

impl Machine {
    pub(super) fn on_report(&mut self, mut report: Report) {
        self.fleet.on_report(&report, self.elapsed);
        self.dispatcher.due |= report.free > 0;
        for finish in std::mem::take(&mut report.results) {
            self.on_result(report.worker, report.clock, finish);
        }
        if let Some(heartbeat) = &report.heartbeat {
            self.on_heartbeat(report.worker, heartbeat);
        }
        for &claim in &report.claims {
            self.on_claim(report.worker, report.clock, claim);
        }
        self.on_answers(&report);
    }

    fn definition(&self, live: &Live) -> &Job {
        self.jobs[live.job].line_of(&live.open).terms()
    }

    fn lost_after(&self, job: &Job, token: Token) -> Duration {
        let default = self.tuning.worker_timeout.max(if relayed::is(token) { RELAY_TIMEOUT } else { Duration::ZERO });
        job.lost_after.map_or(default, Span::to_duration)
    }

    fn on_claim(&mut self, worker: ProcessId, clock: u64, Claim { run: id, token }: Claim) {
        if !self.serves(id.partition()) {
            return;
        }
        let repeated =
            self.runs.get(&id).is_some_and(|live| live.phase == Phase::Running && is_held_by(live, worker, token));
        let was_refused = self.fleet.worker(worker).is_some_and(|known| known.refused.contains(&token));
        if !repeated && (was_refused || !self.begin_attempt(id, worker, token)) {
            self.fleet.note_refusal(worker, token);
            return self.outbox.entry(worker).or_default().refused.push(token);
        }
        let (grant, now) = (self.grant(id, token, clock), self.elapsed);
        self.partition(id.partition()).orders_for(worker, now).grants.push(grant);
    }

    /// Tells a relay of an attempt that its earlier process began.
    fn hand_down(&mut self, worker: ProcessId, id: RunId, token: Token) {
        let (mut grant, now) = (Grant { inherited: Some(id), ..self.grant(id, token, 0) }, self.elapsed);
        let spent = grant.started_at.map_or(0, |at| (self.now - at).0.max(0));
        grant.timeout_ms = grant.timeout_ms.map(|timeout| timeout.saturating_sub(spent as u64));
        self.partition(id.partition()).orders_for(worker, now).grants.push(grant);
    }

    fn grant(&mut self, id: RunId, token: Token, clock: u64) -> Grant {
        let task = self.task_grant(id);
        let live = &self.runs[&id];
        let (entry, run) =
            (&self.jobs[live.job], task.as_ref().map_or(&live.open.run, |task| &self.runs[&task.run].open.run));
        let line = entry.line_of(&live.open);
        Grant {
            token,
            start_by: clock.saturating_add(self.lost_after(line.terms(), token).as_millis() as u64),
            attempt: live.open.run.last_attempt(),
            job: run.job.clone(),
            scheduled_at: run.scheduled_at,
            action: line.terms().action.clone(),
            params: run.params.as_ref().or(line.job.params.as_ref()).cloned(),
            key: run.key.clone(),
            timeout_ms: line.terms().timeout.map(|timeout| timeout.0 as u64),
            state: entry.state.extras().saved.clone(),
            parent: run.parent,
            traceparent: run
                .traceparent
                .as_deref()
                .map(|&it| Box::new(self.traceparent(it, id, live.open.run.last_attempt()))),
            task,
            inherited: None,
            started_at: live.open.run.attempts.last().filter(|_| relayed::is(token)).map(|attempt| attempt.started_at),
        }
    }

    /// Gives the run's next attempt to a claim, if it may have it.
    fn begin_attempt(&mut self, id: RunId, worker: ProcessId, token: Token) -> bool {
        let Some(live) = self.runs.get(&id) else { return false };
        let (key, entry) = (live.job, &self.jobs[live.job]);
        let line = entry.line_of(&live.open);
        let in_turn = match live.phase {
            // Its offer has been counted against the limits.
            Phase::Offered(_) => entry.may_start(line, entry.under_way.saturating_sub(1)),
            // The offer timed out, or an earlier holder made it.
            Phase::Waiting => {
                let first = line.find_queue(live.open.queue()).and_then(|queue| queue.window.front());
                let others = entry.under_way + u32::from(first.is_none_or(|first| first.id != id));
                self.line_gate(entry, line, others) == Gate::Open
                    && self.run_gate(entry, line, live.open.position()) == Gate::Open
                    && !line.has_runs_of_tasks()
                    && !self.has_misfired(id)
            }
            Phase::Spilled | Phase::Running | Phase::Ended => false,
        };
        let token_used = live.open.holders.iter().any(|holder| (holder.worker, holder.token) == (worker, token));
        let is_its_own = live.open.task.and_then(|task| task.pinned).is_none_or(|pinned| pinned == worker);
        let allowed = in_turn && is_its_own && !token_used && self.cancellation(id).is_none();
        let Some(name) = self.fleet.name_if_able(worker, line.terms()).filter(|_| allowed) else { return false };

        self.clear_obstacle(id);
        let open = &mut self.runs.get_mut(&id).expect("it was just found").open;
        let (number, attempts) = (open.run.last_attempt() + 1, &mut open.run.attempts);
        if attempts.len() > DEFERRALS_KEPT {
            let mut deferrals =
                attempts.iter().enumerate().filter(|(_, attempt)| attempt.state == AttemptState::Deferred);
            if let Some((oldest, _)) = deferrals.nth_back(DEFERRALS_KEPT) {
                attempts.remove(oldest);
            }
        }
        attempts.reserve_exact(1);
        attempts.push(Attempt::begun(number, name, self.now));
        open.holders.drain(..open.holders.len().saturating_sub(DEFERRALS_KEPT));
        open.holders.push(Holder { worker, token, open: true });
        self.jobs[key].count_start(open.tenant, self.now);
        self.mark_running(id);
        self.watch_start(id);
        self.announce(id, "started");
        self.service(key);
        true
    }

    pub(super) fn mark_running(&mut self, id: RunId) {
        self.move_run(id, Phase::Running);
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let run = &mut live.open.run;
        (run.state, run.reason) = (RunState::Running, None);
        if let Some(attempt) = run.attempts.last_mut() {
            (attempt.state, attempt.finished_at, attempt.error) = (AttemptState::Running, None, None);
        }
        let key = live.job;
        self.touch(id);
        self.write_soon(key);
    }

    /// Whether the attempt holds its run. One that was given up holds it again, if no other has been granted since.
    fn confirm_holder(&mut self, id: RunId, worker: ProcessId, token: Token) -> bool {
        let Some(live) = self.runs.get(&id).filter(|live| is_held_by(live, worker, token)) else { return false };
        if live.phase != Phase::Running {
            tracing::info!(job = %live.open.run.job, run = %id, "the worker of a lost attempt is back");
            self.mark_running(id);
        }
        true
    }

    fn on_result(&mut self, worker: ProcessId, clock: u64, finish: Finish) {
        let (id, token) = (finish.run, finish.token);
        if !self.serves(id.partition()) {
            return;
        }
        if self.confirm_holder(id, worker, token) {
            self.take_result(finish, clock);
        }
        let soon = self.elapsed + SOON;
        self.partition(id.partition()).orders_for(worker, soon).confirmed.push(token);
    }

    fn on_heartbeat(&mut self, worker: ProcessId, heartbeat: &Heartbeat) {
        for &Claim { run: id, token } in &heartbeat.running {
            if !self.serves(id.partition()) {
                continue;
            }
            if !self.confirm_holder(id, worker, token) || self.is_stopping(id) {
                let soon = self.elapsed + SOON;
                self.partition(id.partition()).orders_for(worker, soon).stop.push(token);
            }
        }
        let Some(attempts) =
            self.fleet.worker(worker).map(|known| &known.attempts).filter(|attempts| !attempts.is_empty())
        else {
            return;
        };
        let running = heartbeat.running.iter().map(|claim| &claim.token);
        let held: HashSet<_> = running.chain(&heartbeat.claimed).chain(&heartbeat.finished).collect();
        let unlisted = attempts.iter().filter(|(token, run)| !held.contains(token) && self.serves(run.partition()));
        for (token, id) in Vec::from_iter(unlisted.map(|(&token, &run)| (token, run))) {
            if relayed::is(token) && relayed::process(token) != relayed::process(heartbeat.next_token) {
                self.hand_down(worker, id, token);
            } else if token < heartbeat.next_token {
                let why = "the worker gave the claim up before the grant reached it".to_owned();
                self.end_attempt(id, Ending::lost(why, Source::NeverStarted));
            }
        }
    }

    pub(super) fn give_up_on_silent_workers(&mut self) {
        let mut lost = Vec::new();
        for worker in self.fleet.workers() {
            let silence = self.fleet.silence(worker);
            if silence >= Job::LEAST_LOST_AFTER.to_duration() {
                let attempts = worker.attempts.iter().filter(|(_, id)| self.serves(id.partition()));
                lost.extend(
                    attempts
                        .map(|(&token, id)| (*id, self.lost_after(self.definition(&self.runs[id]), token)))
                        .filter(|&(_, limit)| silence >= limit),
                );
            }
        }
        for (id, limit) in lost {
            self.end_attempt(
                id,
                Ending::lost(format!("the worker was silent for {}", Span(limit.as_millis() as i64)), Source::Silence),
            );
        }
        self.fleet.forget_the_long_silent();
    }
}
