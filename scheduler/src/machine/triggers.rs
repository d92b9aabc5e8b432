//! Runs that callers ask for: triggers, backfills and retries.

use tickwheel_common::{
    Json, Key, Name, Timestamp, TraceParent,
    api::Triggered,
    run::{Cause, Origin, Run, RunState},
    schedule::Verdict,
};

use super::{Found, Machine, entry::JobKey, firing::moved};
use crate::{
    command::{Action, Command, Done, Outcome, RefusalKind},
    record::{ChildTrigger, KeyKind, KeyRef, KeyUse},
};

/// A published trigger or a child's has no caller to refuse, so it gets this many times the room before it has to wait.
const FEED_HEADROOM: u64 = 10;
/// A run with this many attempts is not retried by hand, as its record has to fit a message.
const MOST_ATTEMPTS: usize = 200;

/// The key under which a repeat of the command finds the first run.
pub(super) fn remembered_key(command: &Command) -> Option<KeyRef> {
    let (kind, key) = match &command.action {
        Action::Trigger { key, .. } => (KeyKind::Trigger, key.clone()?),
        Action::Backfill { schedule, due, rerun: false } => {
            (KeyKind::Once, format!("{} {}", due.0, schedule.as_ref().map_or("", Name::as_str)).parse().ok()?)
        }
        Action::Retry(run) => (KeyKind::Once, format!("{}/{}", run.id, run.last_attempt()).parse().ok()?),
        Action::Child(trigger) => (KeyKind::Once, trigger.id.to_string().parse().ok()?),
        _ => return None,
    };
    Some((command.job.clone(), kind, key))
}

impl Machine {
    pub(super) fn trigger(
        &mut self,
        job: JobKey,
        command: &Command,
        params: &Option<Json>,
        key: &Option<Key>,
        traceparent: Option<TraceParent>,
        found: &Found,
    ) -> Outcome {
        let entry = &self.jobs[job];
        let run = entry.new_run(
            Origin::Trigger,
            command.issued_at.min(self.now),
            entry.run_id(command.issued_at, command.id),
        );
        self.open_once(
            job,
            command,
            Run { key: key.clone(), params: params.clone(), traceparent: traceparent.map(Box::new), ..run },
            found,
        )
    }

    pub(super) fn trigger_child(
        &mut self,
        job: JobKey,
        command: &Command,
        trigger: &ChildTrigger,
        found: &Found,
    ) -> Outcome {
        let entry = &self.jobs[job];
        let id = entry.run_id(trigger.at, u128::from_be_bytes(*trigger.id.as_bytes()));
        let outcome = self.open_once(
            job,
            command,
            Run { parent: Some(trigger.parent), ..entry.new_run(Origin::Parent, trigger.at, id) },
            found,
        );
        if let Some(live) = self.runs.get_mut(&id) {
            live.open.ancestors.clone_from(&trigger.ancestors);
        }
        outcome
    }

    pub(super) fn backfill(
        &mut self,
        job: JobKey,
        command: &Command,
        name: &Option<Name>,
        due: Timestamp,
        found: &Found,
    ) -> Outcome {
        let entry = &self.jobs[job];
        let mut schedules = entry.record.iter().flat_map(|record| &record.definition.schedules);
        let schedule = schedules.find(|schedule| schedule.name == *name).ok_or_else(|| {
            RefusalKind::Conflict.because("the job's schedules changed during the backfill; ask for it again")
        })?;
        let id = entry.run_id(command.issued_at, command.id);
        let mut run = Run { id, origin: Origin::Backfill, ..entry.scheduled_run(schedule, due) };
        if let Verdict::Moved(time, exclusion) = schedule.verdict(self.calendars(job), due) {
            (run.start_at, run.cause, run.reason) = (Some(time), Some(Cause::Calendar), Some(moved(time, exclusion)));
        }
        self.open_once(job, command, run, found)
    }

    /// The run keeps its id, so that the handler's own guards hold, and takes the job's definition as it is now.
    pub(super) fn retry(&mut self, job: JobKey, command: &Command, failed: &Run, found: &Found) -> Outcome {
        let (entry, id) = (&self.jobs[job], failed.id);
        let refuse = |why: &str| Err(RefusalKind::Conflict.because(format!("run {id} cannot be retried, as {why}")));
        if entry.record.as_ref().is_none_or(|record| failed.attempts.iter().any(|it| it.started_at < record.created_at))
        {
            return refuse("it belongs to a deleted job of the same name; trigger the new one");
        }
        if failed.attempts.len() >= MOST_ATTEMPTS {
            return refuse(&format!("it has had {MOST_ATTEMPTS} attempts; trigger a new one"));
        }
        let (state, revision) = (RunState::Queued, entry.state.revision);
        let mut run = Run { state, revision, finished_at: None, reason: None, result: None, ..failed.clone() };
        entry.current().into_iter().for_each(|job| run.groups = job.groups.clone());
        match found.tasks.get(&id) {
            _ if !entry.definition(revision).is_some_and(|job| job.has_tasks()) => run.steps.clear(),
            Some(tasks) => run.tasks.clone_from(tasks),
            None if run.steps.is_empty() => {}
            None => return refuse("history has dropped its tasks; trigger a new one"),
        }
        let outcome = self.open_once(job, command, run, found);
        if let Ok(Done::Triggered(Triggered { repeated: false, .. })) = outcome {
            let (now, entry) = (self.now, &mut self.jobs[job]);
            (entry.state.totals.failed, entry.state_changed) = (entry.state.totals.failed.saturating_sub(1), true);
            self.partition(id.partition()).writes.retried(failed, now);
        }
        outcome
    }

    /// Queues `run`, unless the command's key has made one.
    fn open_once(&mut self, job: JobKey, command: &Command, run: Run, found: &Found) -> Outcome {
        let (number, incarnation) = (self.jobs[job].partition, self.jobs[job].state.incarnation);
        let key = remembered_key(command);
        if let Some(key) = &key {
            let mut uses =
                self.partition(number).new_keys.get(key).into_iter().chain(found.keys.get(key).into_iter().flatten());
            if let Some(first) = uses.find(|used| used.incarnation == incarnation) {
                return Ok(Done::Triggered(Triggered { run: first.run, repeated: true }));
            }
        }
        self.check_store_room()?;
        let limit = self.tuning.max_queued.saturating_mul(if command.feed.is_some() || run.origin == Origin::Parent {
            FEED_HEADROOM
        } else {
            1
        });
        if self.jobs[job].queue_weight() >= limit {
            let message = format!("the queue of job {} is full; add workers or resume the job, and try again", run.job);
            return Err(RefusalKind::Full.because(message));
        }
        let used = KeyUse { incarnation, run: run.id, scheduled_at: run.scheduled_at, reused: false };
        self.partition(number).new_keys.extend(key.map(|key| (key, used)));
        self.open_run(job, run);
        self.write_soon(job);
        Ok(Done::Triggered(Triggered { run: used.run, repeated: false }))
    }
}
