//! What the start and the end of a run mean to those who watch: counts, alerts and traces.

use tickwheel_common::{
    Timestamp, TraceParent,
    run::{Origin, RunId, RunState},
    shorten,
};

use super::{Machine, Output, entry::Entry};
use crate::{
    alerts::{Alert, Kind, Likeness},
    store::{Label, Table, Writes},
};

const ALERT_TEXT_BYTES: usize = 200;

impl Entry {
    /// Brings the indexes of failing jobs and of expected successes up to date.
    pub(super) fn write_watch(&mut self, writes: &mut Writes) {
        let is_failing = self.record.is_some() && self.state.extras().is_failing;
        if is_failing != std::mem::replace(&mut self.stored_as_failing, is_failing) {
            writes.label(&Label::Failing, &self.name, is_failing);
        }
        let within = self.current().and_then(|job| job.expect_success_within).filter(|_| !self.is_paused());
        let expected_by = within.map(|within| self.state.extras().expecting_since + within);
        if expected_by != self.state.extras().expected_by {
            (self.state.extras_mut().expected_by, self.state_changed) = (expected_by, true);
            writes.score(Table::Expected, &self.name, expected_by);
        }
    }

    /// `expect_success_within` counts from now, unless it is counting already.
    pub(super) fn start_expecting(&mut self, now: Timestamp) {
        if self.current().is_some_and(|job| job.expect_success_within.is_some())
            && self.state.extras().expected_by.is_none()
        {
            self.state.extras_mut().expecting_since = now;
        }
    }
}

impl Machine {
    pub(super) fn watch_start(&mut self, id: RunId) {
        let (open, run) = (&self.runs[&id].open, &self.runs[&id].open.run);
        if open.task.is_none() && run.attempts.len() == 1 && run.origin != Origin::Backfill {
            self.tallies.of(&run.groups).lateness.observe(self.now - run.start_at.unwrap_or(run.scheduled_at));
        }
    }

    pub(super) fn watch_ending(&mut self, id: RunId) {
        let live = &self.runs[&id];
        let (entry, run, at) = (&mut self.jobs[live.job], &live.open.run, self.now);
        let partition = self.partitions[usize::from(entry.partition)].as_mut().expect("its runs are in memory");
        self.tallies.of(&run.groups).count_ending(run, at);
        if self.tuning.exports_traces && run.traceparent.as_ref().is_some_and(|parent| parent.is_sampled()) {
            partition.mail.events.push(Output::Traced(Box::new(run.clone())));
        }
        if entry.has_deleted(run) {
            return;
        }
        if run.state == RunState::Succeeded && entry.current().is_some_and(|job| job.expect_success_within.is_some()) {
            entry.state.extras_mut().expecting_since = at;
        }
        let kind = match run.state {
            RunState::Failed => Kind::Failed,
            RunState::Missed => Kind::Missed,
            RunState::Succeeded if entry.state.extras().is_failing => Kind::Recovered,
            _ => return,
        };
        if kind != Kind::Missed {
            entry.state.extras_mut().is_failing = kind == Kind::Failed;
        }
        let emails = entry.current().map_or(&[][..], |job| &job.alert_emails);
        partition.alerts.add(Likeness { kind, job: Some(&run.job), groups: &run.groups, emails }, run.count, || {
            Alert {
                kind,
                job: None,
                groups: run.groups.clone(),
                count: run.count,
                at,
                run: Some(id),
                text: shorten(run.reason.as_deref().unwrap_or("a run has succeeded again"), ALERT_TEXT_BYTES),
                emails: emails.to_vec(),
            }
        });
    }

    /// What an attempt's spans hang under: its own span if that is exported, or else the trigger's.
    pub(super) fn traceparent(&self, trigger: TraceParent, id: RunId, attempt: u32) -> TraceParent {
        if self.tuning.exports_traces { trigger.span_of(id, attempt) } else { trigger }
    }
}
