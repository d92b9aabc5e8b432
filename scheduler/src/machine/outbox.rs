//! What a run's life owes to the outside: triggers of other jobs, and events.
//!
//! A trigger is committed with the end of its run, and delivered until its job's partition has confirmed it.

use std::{collections::VecDeque, time::Duration};

use tickwheel_common::{
    Key, Name, ResultJson, Timestamp,
    api::Refused,
    limits,
    run::{RunId, RunState},
};

use super::{Machine, Output};
use crate::{command::Outcome, record::ChildTrigger};

const A_DELIVERY: usize = 1000;
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// With this many triggers undelivered, jobs that would add more wait.
const MOST_OWED: usize = 100_000;
const MOST_ANCESTORS: usize = 64;

/// Committed triggers that have not been confirmed.
#[derive(Default)]
pub(super) struct Outbox {
    pub fresh: VecDeque<ChildTrigger>,
    /// Those that had to wait, apart so that they hold up no others.
    waiting: VecDeque<ChildTrigger>,
    retry_at: Duration,
    is_delivering: bool,
}

impl Machine {
    pub(super) fn is_outbox_full(&self, number: u8) -> bool {
        self.partitions[usize::from(number)]
            .iter()
            .any(|held| held.outbox.fresh.len() + held.outbox.waiting.len() >= MOST_OWED)
    }

    pub(super) fn trigger_children(&mut self, id: RunId) {
        let (live, at) = (&self.runs[&id], self.now);
        let (open, job) = (&live.open, &self.jobs[live.job].line_of(&live.open).job);
        let children = match open.run.state {
            RunState::Succeeded => &job.on_success,
            // A run that is retried by hand has failed before.
            RunState::Failed if open.earlier_attempts == 0 => &job.on_failure,
            _ => return,
        };
        let first = if open.run.state == RunState::Failed { limits::STEPS as u32 } else { 0 };
        let triggers = (first..).zip(children).map(|(index, child)| {
            let ancestors = open.ancestors.iter().chain([&open.run.job]).cloned().collect();
            ChildTrigger {
                id: id.task(u16::MAX, index),
                job: child.clone(),
                parent: id,
                ancestors,
                at,
                scope: self.jobs[live.job].state.extras().author_scope.clone(),
            }
        });
        for trigger in triggers.collect::<Vec<_>>() {
            if trigger.ancestors.contains(&trigger.job) || trigger.ancestors.len() > MOST_ANCESTORS {
                let error = format!(
                    "jobs trigger each other in a circle, or more than {MOST_ANCESTORS} deep; for a loop use `fixed_delay`"
                );
                self.set_aside(&trigger, error);
            } else {
                let partition = self.partition(id.partition());
                partition.writes.owed(trigger.id, Some(&trigger));
                partition.mail.triggers.push(trigger);
            }
        }
    }

    fn set_aside(&mut self, trigger: &ChildTrigger, error: String) {
        let (at, source) = (self.now, format!("the trigger of job {} after run {}", trigger.job, trigger.parent));
        self.partition(trigger.parent.partition()).set_aside(&Refused {
            at,
            source,
            error,
            key: None,
            body: String::new(),
        });
    }

    pub(super) fn deliver(&mut self, number: u8) {
        let Some(partition) = self.partitions[usize::from(number)].as_mut().filter(|held| !held.outbox.is_delivering)
        else {
            return;
        };
        let outbox = &mut partition.outbox;
        let source = if outbox.retry_at <= self.elapsed && !outbox.waiting.is_empty() {
            &mut outbox.waiting
        } else {
            &mut outbox.fresh
        };
        if !source.is_empty() {
            self.outputs.push(Output::Deliver(number, source.drain(..source.len().min(A_DELIVERY)).collect()));
            outbox.is_delivering = true;
        }
    }

    pub(super) fn on_delivered(&mut self, number: u8, outcomes: Vec<(ChildTrigger, Outcome)>) {
        if self.partitions[usize::from(number)].as_ref().is_none_or(|held| !held.loaded) {
            return;
        }
        let elapsed = self.elapsed;
        self.partition(number).outbox.is_delivering = false;
        for (trigger, outcome) in outcomes {
            match outcome {
                Err(refusal) if refusal.is_passing() => {
                    let outbox = &mut self.partition(number).outbox;
                    outbox.retry_at = elapsed + RETRY_DELAY;
                    outbox.waiting.push_back(trigger);
                    continue;
                }
                Err(refusal) => self.set_aside(&trigger, refusal.message),
                Ok(_) => {}
            }
            self.partition(number).writes.owed(trigger.id, None);
        }
    }

    /// Has an event published after the next commit, if the job asks for them.
    pub(super) fn announce(&mut self, id: RunId, event: &'static str) {
        let live = &self.runs[&id];
        if live.open.task.is_some() || !self.jobs[live.job].line_of(&live.open).job.events {
            return;
        }
        let (key, run) = (live.job, &live.open.run);
        let attempt = run.attempts.last();
        let body = Event {
            event,
            at: self.now,
            job: &run.job,
            run: run.id,
            scheduled_at: run.scheduled_at,
            key: run.key.as_ref(),
            attempt: run.last_attempt(),
            worker: attempt.map(|last| last.worker.as_str()).filter(|name| !name.is_empty()),
            reason: run.reason.as_deref(),
            result: run.result.as_ref(),
        };
        let output = Output::Event(
            run.job.clone(),
            event,
            serde_json::to_vec(&body).expect("an event holds only encodable types"),
        );
        self.partition(id.partition()).mail.events.push(output);
        self.write_soon(key);
    }
}

#[derive(serde::Serialize)]
struct Event<'a> {
    event: &'static str,
    at: Timestamp,
    job: &'a Name,
    run: RunId,
    scheduled_at: Timestamp,
    key: Option<&'a Key>,
    attempt: u32,
    worker: Option<&'a str>,
    reason: Option<&'a str>,
    result: Option<&'a ResultJson>,
}
