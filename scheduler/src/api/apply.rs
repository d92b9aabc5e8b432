//! Applying the contents of job files.

use axum::{Json, http::StatusCode};
use serde_json::value::{RawValue, to_raw_value};
use tickwheel_common::{
    Name, Timestamp,
    api::{Applied, ApplyRequest, Change, Kind, Role},
    input,
    job::{self, Job, JobSpec},
    schedule::{Calendar, Calendars},
};

use super::{
    ApiError, Result,
    extract::{Body, batch_size},
    jobs::foreign_children,
};
use crate::{
    access::Caller,
    command::{Action, CalendarEdit, Done, Guard, Outcome, RefusalKind},
    progress::{self, Plan},
    record::StoredJob,
};

const TIMES_SHOWN: usize = 3;

/// Create or change many jobs and calendars
///
/// All are checked before any is applied. Jobs are then applied one by one, and the request is safe to repeat.
#[utoipa::path(post, path = "/api/v1/apply", operation_id = "apply_jobs", tag = "jobs", request_body = ApplyRequest<JobSpec, Calendar>,
    responses((status = OK, description = "What became of each calendar, and then of each job", body = Vec<Applied>), ApiError))]
pub(crate) async fn apply(
    caller: Caller,
    Body(request): Body<ApplyRequest<Box<RawValue>, Box<RawValue>>>,
) -> Result<Json<Vec<Applied>>> {
    caller.require(Role::Editor)?;
    batch_size("jobs", request.jobs.0.len().max(request.calendars.0.len()))?;
    let mut faults = Vec::new();
    let edits = job::check_all("calendars", &request.calendars, |json| input::from_json(json).map(Some), &mut faults);
    let jobs = job::check_all("jobs", &request.jobs, Job::from_json, &mut faults);
    if !faults.is_empty() {
        return Err(faults.into());
    }
    let foreign = jobs.iter().zip(foreign_children(&caller, jobs.iter().map(|(_, job)| job)).await?);
    faults.extend(foreign.filter_map(|((name, _), fault)| Some(fault?.within(&format!("jobs.{name}")))));
    if !faults.is_empty() {
        return Err(ApiError::from(faults).with_status(StatusCode::FORBIDDEN));
    }
    let (guard, dry_run) = (Guard { owner: request.owner, respect_owner: true, ..Guard::default() }, request.dry_run);
    let (before, edit) = (caller.store.calendars(0).await?, CalendarEdit { edits, guard: guard.clone() });
    let names: Vec<_> = edit.edits.iter().map(|(name, _)| name.clone()).collect();
    let (after, mut changes) = edit.applied_to(&before)?;
    let changes_calendars = changes.iter().any(|&change| change != Change::Unchanged);
    if changes_calendars {
        caller.require_everywhere(Role::Editor)?;
    }
    if !dry_run && !names.is_empty() && caller.sees(&[]) {
        changes = caller.edit_calendars(edit).await?;
    }
    let mut applied = Vec::from_iter(names.into_iter().zip(changes).map(|(name, change)| {
        let old = before.by_name.get(&name).filter(|_| change == Change::Updated);
        Applied {
            before: old.and_then(|old| to_raw_value(&old.definition).ok()),
            ..Applied::new(Kind::Calendar, name, change)
        }
    }));

    let stored = caller.store.jobs_by_name(jobs.iter().map(|(name, _)| name.clone())).await?;
    let context = Context { before, after, dry_run, now: caller.commander.now() };
    let commands = jobs.iter().map(|(name, job)| {
        caller.command(name.clone(), Action::Put { definition: job.clone(), guard: guard.clone(), dry_run })
    });
    let outcomes = caller.commander.submit(commands.collect()).await;
    if dry_run && outcomes.iter().any(|outcome| outcome.as_ref().is_err_and(|it| it.kind == RefusalKind::Unavailable)) {
        let why = "nothing was applied, as no scheduler could check the jobs; `tickwheel status` says what is wrong";
        return Err(RefusalKind::Unavailable.because(why).into());
    }
    applied.extend(
        jobs.iter().zip(outcomes).map(|((name, job), outcome)| context.report(name, job, &stored[name], outcome)),
    );
    Ok(Json(applied))
}

struct Context {
    before: Calendars,
    after: Calendars,
    dry_run: bool,
    now: Timestamp,
}

impl Context {
    fn report(&self, name: &Name, job: &Job, stored: &StoredJob, outcome: Outcome) -> Applied {
        let applied = |change| Applied::new(Kind::Job, name.clone(), change);
        let refused = |error| Applied { error: Some(error), ..applied(Change::Refused) };
        let change = match outcome {
            Ok(Done::Changed(change)) if change != Change::Unchanged => change,
            Ok(_) => return applied(Change::Unchanged),
            Err(refusal) => return refused(refusal.message),
        };
        let old_progress = stored.progress();
        let old = stored.record.as_ref().map(|record| Plan { job: &record.definition, progress: &old_progress });
        if self.dry_run
            && let Err(error) = progress::check(old, job, Some(&self.after), self.now)
        {
            return refused(error);
        }
        let next = |plan: Plan<'_>, calendars| {
            plan.upcoming(name, calendars, self.now, TIMES_SHOWN).into_iter().map(|run| run.start_at).collect()
        };
        Applied {
            before: old.and_then(|old| to_raw_value(old.job).ok()),
            next_before: old.map_or_default(|old| next(old, &self.before)),
            next_after: next(Plan { job, progress: &progress::carry_over(old, job, self.now) }, &self.after),
            ..applied(change)
        }
    }
}
