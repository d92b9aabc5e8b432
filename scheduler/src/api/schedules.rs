//! A job's coming runs, and running its past due times.

use axum::Json;
use tickwheel_common::{
    Name, Span, Timestamp,
    api::{BackfillRequest, Backfilled, NextQuery, Role, Upcoming},
    input::Invalid,
    job::Job,
    limits,
    run::{Origin, Run},
    schedule::{Schedule, Zone},
};

use super::{
    ApiError, Result,
    extract::{Body, Path, Query, batch_size, resolved},
    jobs::{calendars_for, existing},
    runs::count_queued,
};
use crate::{
    access::Caller,
    command::Action,
    progress::Plan,
    record::{JobRecord, Tier},
    store::RunFilter,
};

/// List the next runs of a job's schedules
#[utoipa::path(get, path = "/api/v1/jobs/{name}/next", operation_id = "list_next_runs", tag = "schedules", params(("name" = String, Path), NextQuery),
    responses((status = OK, description = "The runs, as if the job were not paused", body = Vec<Upcoming>), ApiError))]
pub(crate) async fn next(
    caller: Caller,
    Path(name): Path<Name>,
    Query(query): Query<NextQuery>,
) -> Result<Json<Vec<Upcoming>>> {
    let (stored, record) = existing(&caller, &name).await?;
    let (calendars, count) = (calendars_for(&caller, [&stored]).await?, batch_size("count", query.count.unwrap_or(5))?);
    let plan = Plan { job: &record.definition, progress: &stored.progress() };
    Ok(Json(plan.upcoming(&name, &calendars, caller.commander.now(), count)))
}

/// The job's schedules with their indexes, or only the one of a name, and the zone in which times about them are read.
pub(super) fn chosen<'a>(job: &'a Job, name: Option<&Name>) -> Result<(Vec<(usize, &'a Schedule)>, Zone)> {
    let all = job.schedules.iter().enumerate();
    let chosen: Vec<_> = all.filter(|(_, schedule)| name.is_none() || schedule.name.as_ref() == name).collect();
    match (name, &chosen[..]) {
        (Some(name), []) => {
            Err(Invalid::new("schedule", format!("the job has none named {name}; `tickwheel export` shows them"))
                .into())
        }
        (_, [(_, only)]) => Ok((chosen.clone(), only.zone)),
        _ => Ok((chosen, job.shown_zone())),
    }
}

/// Whether `run` is, or is a stretch with, this due time of `schedule`.
pub(super) fn covers(run: &Run, schedule: &Schedule, due: Timestamp) -> bool {
    run.schedule == schedule.name && (run.scheduled_at..=run.until.unwrap_or(run.scheduled_at)).contains(&due)
}

/// Whether history may have dropped a record of `due`. `forgotten` says how far each tier has been dropped.
pub(super) fn may_be_forgotten(due: Timestamp, record: &JobRecord, forgotten: [Timestamp; 3]) -> bool {
    // A time before the job existed can only have been backfilled.
    let tiers = if due < record.created_at { &forgotten[Tier::Rare as usize..] } else { &forgotten };
    tiers.iter().any(|&dropped| due.max(record.created_at) <= dropped)
}

/// Run past due times
///
/// Due times that have run are left out, so it is safe to repeat.
#[utoipa::path(post, path = "/api/v1/jobs/{name}/backfill", operation_id = "backfill_job", tag = "schedules", params(("name" = String, Path)),
    request_body = BackfillRequest, responses((status = OK, description = "What became of the due times", body = Backfilled), ApiError))]
pub(crate) async fn backfill(
    caller: Caller,
    Path(name): Path<Name>,
    Body(request): Body<BackfillRequest>,
) -> Result<Json<Backfilled>> {
    caller.require(Role::Operator)?;
    let (stored, record) = existing(&caller, &name).await?;
    let (schedules, zone) = chosen(&record.definition, request.schedule.as_ref())?;
    let (from, to) = (resolved("from", request.from.resolve(zone))?, resolved("to", request.to.resolve_end(zone))?);
    let (calendars, now) = (calendars_for(&caller, [&stored]).await?, caller.commander.now());
    if schedules.iter().all(|(_, schedule)| schedule.fixed_delay().is_some()) {
        return Err(Invalid::new("", "the job has no schedule with fixed times to fill in; use `trigger`").into());
    }
    if !request.rerun
        && schedules.iter().any(|(_, schedule)| schedule.count.is_some() && schedule.fixed_delay().is_none())
    {
        let message = "a backfill would exceed the schedule's `count`; choose another schedule with --schedule, or pass --rerun if you mean that";
        return Err(Invalid::new("", message).into());
    }
    if from > to.min(now) {
        return Err(Invalid::new(
            "from",
            format!("{from} is after `to`, or has not come yet; give a range in the past"),
        )
        .into());
    }
    let mut dues = Vec::new();
    for &(index, schedule) in &schedules {
        let kept_after = |after| Some(schedule.first_kept(&calendars, schedule.next(after)?, to.min(now))?.0);
        let times = std::iter::successors(kept_after(from - Span::MILLISECOND), |&due| kept_after(due));
        dues.extend(times.take(limits::BATCH_ITEMS + 1 - dues.len()).map(|due| (due, index)));
    }
    if dues.len() > limits::BATCH_ITEMS {
        let message = format!("the range has over {} due times; backfill it in parts", limits::BATCH_ITEMS);
        return Err(Invalid::new("to", message).into());
    }
    dues.sort_unstable();

    let (job, since, until) = (Some(name.clone()), Some(from), Some(to));
    let filter = RunFilter { job, since, until, due_times: true, limit: 1 << 24, ..RunFilter::default() };
    let records = if request.rerun { Vec::new() } else { caller.store.runs(&filter).await? };
    let (mut started, unrun): (Vec<_>, Vec<_>) =
        records.iter().partition(|run| run.state.is_open() || !run.attempts.is_empty());
    started.reverse();
    let (forgotten, progress) = (caller.store.forgotten(&name).await?, stored.progress());
    let (mut counts, mut commands) = (Backfilled::default(), Vec::new());
    for (due, index) in dues {
        let schedule = &record.definition.schedules[index];
        let mut at_its_time = started[started.partition_point(|run| run.scheduled_at < due)..]
            .iter()
            .take_while(|run| run.scheduled_at == due);
        if progress[index].due.is_some_and(|reached| reached <= due) {
            counts.pending += 1;
        } else if at_its_time.any(|run| is_of(run, schedule, &record.definition)) {
            counts.already_run += 1;
        } else if !request.rerun
            && may_be_forgotten(due, &record, forgotten)
            && !unrun.iter().any(|run| run.origin == Origin::Schedule && covers(run, schedule, due))
        {
            counts.forgotten += 1;
        } else {
            let backfill = Action::Backfill { schedule: schedule.name.clone(), due, rerun: request.rerun };
            commands.push(caller.command(name.clone(), backfill));
        }
    }
    let wanted = commands.len();
    counts.queued = if request.dry_run { wanted } else { count_queued(caller.commander.submit(commands).await)? };
    counts.already_run += wanted - counts.queued;
    Ok(Json(counts))
}

/// Whether a run may be of `schedule`. One of a schedule that the job no longer has may be of any, under a new name.
fn is_of(run: &Run, schedule: &Schedule, job: &Job) -> bool {
    run.schedule == schedule.name || job.schedules.iter().all(|other| other.name != run.schedule)
}
