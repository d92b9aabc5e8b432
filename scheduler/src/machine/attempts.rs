//! Attempts, from the claim to the result or the loss.

use std::time::Duration;

use foldhash::HashSet;
use rand::RngExt;
use tickwheel_common::{
    Span,
    job::{Job, OnLost},
    limits,
    run::{Attempt, AttemptState, RunId, RunState},
    shorten,
    wire::{Claim, Finish, Grant, Heartbeat, ProcessId, Report, Token},
};

use super::{
    Machine,
    committing::SOON,
    entry::{Live, Phase},
};
use crate::record::{Holder, Position};

/// A run fails at this many lost attempts, so that a job which kills its workers ends.
const MOST_LOST: usize = 5;
/// Backoff stops doubling here, unless the first delay is longer.
const LONGEST_BACKOFF: Span = Span::from_secs(3600);

/// How an attempt ended.
struct Ending {
    state: AttemptState,
    error: Option<String>,
    source: Source,
}

#[derive(PartialEq)]
enum Source {
    /// The worker reported it, this long after the end.
    Worker { age: Span },
    /// The worker went silent, and may yet report.
    Silence,
    /// The worker is alive and does not hold the token, so it never started the attempt.
    NeverStarted,
}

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

    /// Whether this replica is the one to speak about `run`. Workers repeat what gets no answer.
    fn answers_for(&self, run: RunId) -> bool {
        self.partitions
            .get(usize::from(run.partition()))
            .and_then(Option::as_ref)
            .is_some_and(|held| held.is_serving(self.elapsed))
    }

    fn definition(&self, live: &Live) -> &Job {
        &self.jobs[live.job].line_of(&live.open.run).job
    }

    fn lost_after(&self, job: &Job) -> Duration {
        job.lost_after.map_or(self.tuning.worker_timeout, Span::to_duration)
    }

    fn on_claim(&mut self, worker: ProcessId, clock: u64, Claim { run: id, token }: Claim) {
        if !self.answers_for(id) {
            return;
        }
        let repeated =
            self.runs.get(&id).is_some_and(|live| live.phase == Phase::Running && is_held_by(live, worker, token));
        if !repeated && !self.begin_attempt(id, worker, token) {
            return self.outbox.entry(worker).or_default().refused.push(token);
        }
        let live = &self.runs[&id];
        let (run, job) = (&live.open.run, self.definition(live));
        let grant = Grant {
            token,
            start_by: clock.saturating_add(self.lost_after(job).as_millis() as u64),
            attempt: run.attempts.len() as u32,
            job: run.job.clone(),
            scheduled_at: run.scheduled_at,
            action: job.action.clone(),
            params: run.params.as_ref().or(job.params.as_ref()).cloned(),
            key: run.key.clone(),
            timeout_ms: job.timeout.map(|timeout| timeout.0 as u64),
        };
        let now = self.elapsed;
        self.partition(id.partition()).orders_for(worker, now).grants.push(grant);
    }

    /// Gives the run's next attempt to a claim, if it may have it.
    fn begin_attempt(&mut self, id: RunId, worker: ProcessId, token: Token) -> bool {
        let Some(live) = self.runs.get(&id) else { return false };
        let (key, entry) = (live.job, &self.jobs[live.job]);
        let line = entry.line_of(&live.open.run);
        let job = &line.job;
        let in_turn = match live.phase {
            Phase::Offered(_) => entry.may_start(line, entry.under_way.saturating_sub(1)),
            // The offer timed out, or an earlier holder made it.
            Phase::Waiting => {
                let is_first = entry.lines.iter().any(|line| line.window.front().is_some_and(|first| first.id == id));
                let ready = live.open.position().ready_at() <= self.now && !self.has_misfired(id);
                ready && entry.may_start(line, entry.under_way + u32::from(!is_first))
            }
            Phase::Spilled | Phase::Running | Phase::Ended => false,
        };
        let token_used = live.open.holders.iter().any(|holder| (holder.worker, holder.token) == (worker, token));
        let allowed = in_turn && !token_used && entry.cancellation(&live.open).is_none();
        let Some(name) = self.fleet.name_if_able(worker, &job.group, &job.action.capability()).filter(|_| allowed)
        else {
            return false;
        };

        self.clear_obstacle(id);
        let open = &mut self.runs.get_mut(&id).expect("it was just found").open;
        open.holders.push(Holder { worker, token, open: true });
        let number = open.run.attempts.len() as u32 + 1;
        open.run.attempts.reserve_exact(1);
        open.run.attempts.push(Attempt {
            number,
            state: AttemptState::Running,
            worker: name,
            started_at: self.now,
            finished_at: None,
            error: None,
        });
        self.mark_running(id);
        self.service(key);
        true
    }

    fn mark_running(&mut self, id: RunId) {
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
        let Finish { run: id, token, mut state, mut error, result, ended } = finish;
        let age = Span(ended.map_or(0, |ended| clock.saturating_sub(ended)).min(i32::MAX as u64) as i64);
        if !self.answers_for(id) {
            return;
        }
        if self.confirm_holder(id, worker, token) {
            match result.map(|text| text.parse()).transpose() {
                Ok(result) => self.runs.get_mut(&id).expect("it was just found").open.run.result = result,
                Err(cause) => {
                    (state, error) = (AttemptState::Failed, Some(format!("the result cannot be kept: {cause}")))
                }
            }
            self.end_attempt(
                id,
                Ending {
                    state,
                    error: error.map(|error| shorten(&error, limits::ERROR_BYTES)),
                    source: Source::Worker { age },
                },
            );
        }
        let soon = self.elapsed + SOON;
        self.partition(id.partition()).orders_for(worker, soon).confirmed.push(token);
    }

    fn on_heartbeat(&mut self, worker: ProcessId, heartbeat: &Heartbeat) {
        for &Claim { run: id, token } in &heartbeat.running {
            if !self.answers_for(id) {
                continue;
            }
            let is_replaced =
                |machine: &Self| machine.jobs[machine.runs[&id].job].replacement(&machine.runs[&id].open).is_some();
            if !self.confirm_holder(id, worker, token) || is_replaced(self) {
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
        let dropped = attempts
            .iter()
            .filter(|(token, run)| **token < heartbeat.next_token && !held.contains(token) && self.answers_for(**run));
        for id in dropped.map(|(_, &run)| run).collect::<Vec<_>>() {
            let error = Some("the worker gave the claim up before the grant reached it".to_owned());
            self.end_attempt(id, Ending { state: AttemptState::Lost, error, source: Source::NeverStarted });
        }
    }

    /// Tells the worker of a running attempt to stop it. Heartbeats repeat the order if it is lost.
    pub(super) fn stop_attempt(&mut self, id: RunId) {
        if let Some(holder) =
            self.runs.get(&id).filter(|live| live.phase == Phase::Running).and_then(|live| live.open.holder())
        {
            let (key, now) = (self.runs[&id].job, self.elapsed);
            self.write_soon(key);
            self.partition(id.partition()).orders_for(holder.worker, now).stop.push(holder.token);
        }
    }

    pub(super) fn give_up_on_silent_workers(&mut self) {
        let mut lost = Vec::new();
        for worker in self.fleet.workers() {
            let silence = self.fleet.silence(worker);
            if silence >= Job::LEAST_LOST_AFTER.to_duration() {
                let attempts = worker.attempts.values().filter(|&&id| self.answers_for(id));
                lost.extend(
                    attempts
                        .map(|id| (*id, self.lost_after(self.definition(&self.runs[id]))))
                        .filter(|&(_, limit)| silence >= limit),
                );
            }
        }
        for (id, limit) in lost {
            let error = Some(format!("the worker was silent for {}", Span(limit.as_millis() as i64)));
            self.end_attempt(id, Ending { state: AttemptState::Lost, error, source: Source::Silence });
        }
        self.fleet.forget_the_long_silent();
    }

    /// Records how a running attempt ended, with all that follows.
    fn end_attempt(&mut self, id: RunId, Ending { state, error, source }: Ending) {
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let (key, entry) = (live.job, &self.jobs[live.job]);
        let (cancellation, job) = (entry.cancellation(&live.open), &entry.line_of(&live.open.run).job);
        let state = match state {
            AttemptState::Running => AttemptState::Failed,
            // Only a replaced attempt is asked to stop while it holds its run.
            AttemptState::Cancelled if entry.replacement(&live.open).is_none() => AttemptState::Lost,
            state => state,
        };
        let run = &mut live.open.run;
        if let (Some(attempt), Some(holder)) = (run.attempts.last_mut(), live.open.holders.last_mut()) {
            let at =
                if let Source::Worker { age } = source { attempt.started_at.max(self.now - age) } else { self.now };
            (attempt.state, attempt.finished_at, attempt.error) = (state, Some(at), error.clone());
            holder.open = source == Source::Silence;
        }
        if state == AttemptState::Succeeded {
            self.end_run(id, RunState::Succeeded, None, None);
            return self.service(key);
        }
        let attempts = &run.attempts[live.open.earlier_attempts as usize..];
        let lost = attempts.iter().filter(|attempt| attempt.state == AttemptState::Lost).count();
        let failures = (attempts.len() - lost) as u32;
        let error = error.unwrap_or_else(|| format!("the attempt ended as {state}"));
        let retry_at = match state {
            AttemptState::Lost => {
                tracing::warn!(job = %run.job, run = %id, "an attempt is lost: {error}");
                (lost < MOST_LOST && (job.on_lost == OnLost::Rerun || source == Source::NeverStarted)).then_some(None)
            }
            _ => {
                (failures <= job.retries).then(|| Some(self.now + backoff(job.backoff, failures, self.random.random())))
            }
        };
        match (retry_at, cancellation) {
            (Some(retry_at), None) => {
                run.state = RunState::Queued;
                run.reason = retry_at
                    .map(|at| format!("attempt {} ended as {state}; the next may start at {at}", run.attempts.len()));
                live.open.order = retry_at.map_or(0, Position::order_at);
                self.move_run(id, Phase::Waiting);
                self.touch(id);
                self.write_soon(key);
            }
            (retry_at, Some((cause, reason))) if retry_at.is_some() || state == AttemptState::Cancelled => {
                self.end_run(id, RunState::Cancelled, Some(cause), Some(reason))
            }
            _ if lost >= MOST_LOST => self.end_run(
                id,
                RunState::Failed,
                None,
                Some(format!("{lost} attempts were lost; the job may be killing its workers")),
            ),
            _ => self.end_run(id, RunState::Failed, None, Some(error)),
        }
        self.service(key);
    }
}

/// The delay after the `failures`th failure. `spread`, from 0 to 1, adds up to a tenth, so that runs which failed
/// together do not return together.
fn backoff(first: Span, failures: u32, spread: f64) -> Span {
    let delay = (first.0 as f64 * 2_f64.powi(failures as i32 - 1)).min(LONGEST_BACKOFF.max(first).0 as f64);
    Span((delay * (1.0 + spread / 10.0)) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_an_hour() {
        let delays = [1, 2, 3, 10, 100].map(|failures| backoff(Span::from_secs(10), failures, 0.0));
        assert_eq!(delays, [10, 20, 40, 3600, 3600].map(Span::from_secs));
        assert_eq!(backoff(Span::from_secs(7200), 3, 1.0), Span::from_secs(7920));
    }
}
