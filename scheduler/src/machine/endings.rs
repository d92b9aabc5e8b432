//! What follows from the end of an attempt: a retry, a later start, or the end of its run or task.

use rand::RngExt;
use tickwheel_common::{
    ResultJson, Span, StateJson,
    job::{Job, OnLost},
    limits,
    run::{AttemptState, RunId, RunState},
    shorten,
    wire::Finish,
};

use super::{Machine, entry::Phase};
use crate::record::Position;

/// A run fails at this many lost attempts, so that a job which kills its workers ends.
const MOST_LOST: usize = 5;
const LONGEST_WAIT: Span = Span::from_secs(366 * 86_400);

/// How an attempt ended.
pub(super) struct Ending {
    state: AttemptState,
    error: Option<String>,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Worker {
        /// How long before its report the attempt ended.
        age: Span,
        /// The least delay before the next attempt.
        wait: Span,
        for_good: bool,
    },
    /// The worker went silent, and may yet report.
    Silence,
    /// The worker is alive and does not hold the token, so it never started the attempt.
    NeverStarted,
}

impl Ending {
    pub fn lost(error: String, source: Source) -> Self {
        Self { state: AttemptState::Lost, error: Some(error), source }
    }
}

impl Machine {
    /// Takes in the report of the attempt that holds its run. `clock` is that of the report.
    pub(super) fn take_result(&mut self, finish: Finish, clock: u64) {
        let span = |millis: u64| Span(millis.min(LONGEST_WAIT.0 as u64) as i64);
        let age = span(finish.ended.map_or(0, |ended| clock.saturating_sub(ended)));
        let source = Source::Worker { age, wait: span(finish.wait_ms.unwrap_or(0)), for_good: finish.for_good };
        let ending = match self.keep(finish.run, finish.result, finish.save) {
            Ok(()) => Ending {
                state: finish.state,
                error: finish.error.map(|error| shorten(&error, limits::ERROR_BYTES)),
                source,
            },
            Err(error) => Ending { state: AttemptState::Failed, error: Some(error), source },
        };
        self.end_attempt(finish.run, ending);
    }

    /// Keeps both the result and the saved state, or neither.
    fn keep(&mut self, id: RunId, result: Option<String>, state: Option<String>) -> Result<(), String> {
        let result: Option<ResultJson> = result
            .map(|text| text.parse())
            .transpose()
            .map_err(|cause| format!("the result cannot be kept: {cause}"))?;
        let state: Option<StateJson> =
            state.map(|text| text.parse()).transpose().map_err(|cause| format!("the state cannot be kept: {cause}"))?;
        let tasks = self.runs[&id].open.task.and_then(|of| self.runs.get(&of.run)?.tasks.as_ref());
        if tasks.zip(result.as_ref()).is_some_and(|(tasks, result)| !tasks.has_room_for(result)) {
            return Err(format!(
                "the result cannot be kept: those of the run's tasks would be over {} MiB",
                limits::TASK_RESULTS_BYTES >> 20
            ));
        }
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let entry = &mut self.jobs[live.job];
        live.open.run.result = result;
        if state.is_some() && !entry.has_deleted(&live.open.run) {
            (entry.state.extras_mut().saved, entry.state_changed) = (state, true);
        }
        Ok(())
    }

    /// Records how a running attempt ended, with all that follows.
    pub(super) fn end_attempt(&mut self, id: RunId, Ending { state, error, source }: Ending) {
        let state = match state {
            AttemptState::Running => AttemptState::Failed,
            // It was told to stop as a lost one, and its run has come back to it since.
            AttemptState::Cancelled if !self.is_stopping(id) => AttemptState::Lost,
            state => state,
        };
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        if let (Some(attempt), Some(holder)) = (live.open.run.attempts.last_mut(), live.open.holders.last_mut()) {
            let at =
                if let Source::Worker { age, .. } = source { attempt.started_at.max(self.now - age) } else { self.now };
            (attempt.state, attempt.finished_at, attempt.error) = (state, Some(at), error.clone());
            holder.open = source == Source::Silence;
        }
        let key = live.job;
        match state {
            AttemptState::Succeeded => self.end_run(id, RunState::Succeeded, None, None),
            _ => self.retry_or_end(id, state, error.unwrap_or_else(|| format!("the attempt ended as {state}")), source),
        }
        self.service(key);
    }

    fn retry_or_end(&mut self, id: RunId, state: AttemptState, mut error: String, source: Source) {
        let (cancellation, spread) = (self.cancellation(id), self.random.random());
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let (key, job, open) = (live.job, self.jobs[live.job].line_of(&live.open).terms(), &mut live.open);
        let count = |states: &[AttemptState]| {
            open.run
                .attempts
                .iter()
                .filter(|it| it.number > open.earlier_attempts && states.contains(&it.state))
                .count()
        };
        let (lost, failures) =
            (count(&[AttemptState::Lost]), count(&[AttemptState::Failed, AttemptState::TimedOut]) as u32);
        let (wait, for_good) =
            if let Source::Worker { wait, for_good, .. } = source { (wait, for_good) } else { (Span(0), false) };
        let delay = match state {
            AttemptState::Lost => {
                tracing::warn!(job = %open.run.job, run = %open.run_id(), "an attempt is lost: {error}");
                let may_rerun = job.on_lost == OnLost::Rerun && open.task.is_none_or(|task| task.pinned.is_none());
                if lost >= MOST_LOST {
                    error = format!("{lost} attempts were lost; the job may be killing its workers");
                }
                (lost < MOST_LOST && (may_rerun || source == Source::NeverStarted)).then_some(None)
            }
            AttemptState::Deferred => Some(Some(wait)),
            _ => (failures <= job.retries && !for_good).then(|| Some(backoff(job, failures, spread).max(wait))),
        };
        match (delay, cancellation) {
            (Some(delay), None) => {
                let (retry_at, number) = (delay.map(|delay| self.now + delay), open.run.last_attempt());
                open.run.state = RunState::Queued;
                open.run.reason =
                    retry_at.map(|at| format!("attempt {number} ended as {state}; the next may start at {at}"));
                open.order = retry_at.map_or(0, Position::order_at);
                self.move_run(id, Phase::Waiting);
                self.touch(id);
                self.write_soon(key);
                self.announce(id, if state == AttemptState::Deferred { "deferred" } else { "retrying" });
            }
            (delay, Some((cause, reason))) if delay.is_some() || state == AttemptState::Cancelled => {
                self.end_run(id, RunState::Cancelled, Some(cause), Some(reason));
            }
            _ => self.end_run(id, RunState::Failed, None, Some(error)),
        }
    }
}

/// The delay after the `failures`th failure. `spread`, from 0 to 1, moves it by up to a tenth, so that runs which
/// failed together do not return together.
fn backoff(job: &Job, failures: u32, spread: f64) -> Span {
    let (doubled, most) = (job.backoff.0 as f64 * 2_f64.powi(failures as i32 - 1), job.max_backoff.0 as f64);
    Span(if doubled * 1.1 <= most {
        doubled * (1.0 + spread / 10.0)
    } else {
        (most * (1.0 - spread / 10.0)).max(job.backoff.0 as f64).min(most)
    } as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_and_is_spread_but_never_passes_its_cap() {
        let job = Job::from_json(br#"{"shell": "true"}"#).unwrap();
        assert_eq!(
            [1, 2, 3, 10, 100].map(|failures| backoff(&job, failures, 0.0)),
            [10, 20, 40, 3600, 3600].map(Span::from_secs)
        );
        assert_eq!([1, 100].map(|failures| backoff(&job, failures, 1.0)), [11, 3240].map(Span::from_secs));
    }
}
