//! Who may change a job, and the record of who did.

use tickwheel_common::{
    Name,
    api::{Change, Deed, Target, TimerOutcome, Triggered, Via},
};

use super::{Machine, entry::JobKey};
use crate::command::{Action, Command, Done, Refusal, RefusalKind};

impl Machine {
    /// It is checked here, so that no job can move to another group between the check and the change.
    pub(super) fn check_scope(&self, key: JobKey, command: &Command) -> Result<(), Refusal> {
        let scope = if let Action::Child(trigger) = &command.action { &trigger.scope } else { &command.by.scope };
        let is_foreign = self.jobs[key].current().is_some_and(|job| !scope.covers(&job.groups));
        let forbid = |why: &str| Err(RefusalKind::Forbidden.because(why));
        match &command.action {
            Action::Put { definition, .. } if !scope.covers(&definition.groups) => {
                forbid(&format!("you may define jobs only in {scope}; set the `group` of the job and of its steps"))
            }
            // The run has its own groups, which the caller has checked.
            Action::Cancel(_) => Ok(()),
            _ if !is_foreign => Ok(()),
            Action::Put { .. } => forbid("a job of another group has this name; choose another"),
            Action::Child(_) => forbid("the job is beyond the groups of whoever defined the one that triggers it"),
            _ => Err(Refusal::no_such_job(&command.job)),
        }
    }

    /// Commits a change together with who made it. Programs' triggers and timers are left out, as they would drown the rest.
    pub(super) fn audit(&mut self, key: JobKey, command: &Command, done: &Done, groups: &[Name]) {
        let is_by_hand = matches!(command.by.via, Via::Console | Via::Cli);
        let timers = |outcomes: &[(usize, TimerOutcome, _)]| {
            let changes = [TimerOutcome::Created, TimerOutcome::Moved, TimerOutcome::Cancelled];
            outcomes.iter().filter(|it| changes.contains(&it.1)).map(|it| it.0 as u64).sum()
        };
        let revision = || Some(format!("revision {}", self.jobs[key].state.revision));
        let (deed, detail, count) = match (&command.action, done) {
            (Action::Put { dry_run: true, .. }, _)
            | (_, Done::Changed(Change::Unchanged) | Done::Triggered(Triggered { repeated: true, .. })) => return,
            (Action::Put { .. }, Done::Changed(Change::Created)) => (Deed::Created, None, 1),
            (Action::Put { .. }, _) => (Deed::Updated, revision(), 1),
            (Action::Delete { .. }, _) => (Deed::Deleted, None, 1),
            (Action::Pause(it), _) => (Deed::Paused, it.at.map(|at| format!("from {at}")), 1),
            (Action::Resume(it), _) => (Deed::Resumed, it.at.map(|at| format!("from {at}")), 1),
            (Action::Cancel(run), _) => (Deed::Cancelled, Some(run.to_string()), 1),
            (Action::Retry(run), _) => (Deed::Retried, Some(run.id.to_string()), 1),
            (Action::Backfill { due, .. }, _) => (Deed::Backfilled, Some(due.to_string()), 1),
            _ if !is_by_hand => return,
            (Action::Trigger { .. }, Done::Triggered(it)) => (Deed::Triggered, Some(it.run.to_string()), 1),
            (Action::SetTimers(sets), Done::Timers(outcomes)) => {
                (Deed::SetTimers, sets.first().map(|set| set.key.to_string()), timers(outcomes))
            }
            (Action::CancelTimers(keys), Done::Timers(outcomes)) => {
                (Deed::CancelledTimers, keys.first().map(ToString::to_string), timers(outcomes))
            }
            _ => return,
        };
        let mut new = command.by.did(self.now, deed, Target::Job, &command.job);
        (new.groups, new.detail, new.count) = (groups.to_vec(), detail, count);
        let trail = &mut self.partition(self.jobs[key].partition).audit;
        match trail.last_mut() {
            Some(last) if deed != Deed::Updated && (last.deed, &last.name, &last.by) == (deed, &new.name, &new.by) => {
                last.count += count;
            }
            _ => trail.extend((count > 0).then_some(new)),
        }
    }
}
