//! Triggering and reading runs.

use std::collections::BTreeSet;

use axum::{
    Json,
    http::{HeaderMap, StatusCode, Uri},
};
use tickwheel_common::{
    Name, Timestamp, TraceParent,
    api::{LogPage, LogsQuery, Retried, RetryRequest, Role, RunQuery, RunsQuery, TriggerRequest, Triggered},
    input::Invalid,
    job::{Limits, Overlap},
    limits,
    nats::KEY_HEADERS,
    run::{Cause, Origin, Run, RunId, RunState},
    schedule::Zone,
};

use super::{
    ApiError, Result,
    extract::{Body, Path, Query, batch_size, resolved},
    jobs::existing,
};
use crate::{
    access::Caller,
    command::{Action, Done, Outcome, Refusal},
    machine::FleetView,
    obstacle::Obstacle,
    record::{LineId, StoredJob},
    store::RunFilter,
};

pub(super) fn triggered(outcome: Outcome) -> Result<Triggered> {
    match outcome? {
        Done::Triggered(triggered) => Ok(triggered),
        other => Err(Refusal::unexpected(&other).into()),
    }
}

/// Run a job now
#[utoipa::path(post, path = "/api/v1/jobs/{name}/trigger", operation_id = "trigger_job", tag = "runs",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header, description = "In place of the body's `key`")),
    request_body = Option<TriggerRequest>, responses((status = OK, description = "The run is stored", body = Triggered), ApiError))]
pub(crate) async fn trigger(
    caller: Caller,
    Path(name): Path<Name>,
    uri: Uri,
    headers: HeaderMap,
    Body(TriggerRequest { params, mut key }): Body<TriggerRequest>,
) -> Result<Json<Triggered>> {
    caller.require(Role::Operator)?;
    // A key that is not seen would run a repeat twice.
    if uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Invalid::new("query", "a trigger takes none; put `params` and `key` in the body").into());
    }
    for (header, value) in KEY_HEADERS.iter().filter_map(|&header| Some((header, headers.get(header)?))) {
        let given = String::from_utf8_lossy(value.as_bytes()).parse().map_err(|cause| Invalid::new(header, cause))?;
        if *key.get_or_insert_with(|| Clone::clone(&given)) != given {
            return Err(Invalid::new(header, "the request has another key as well; send one").into());
        }
    }
    let traceparent = headers.get(TraceParent::HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
    triggered(caller.submit(name, Action::Trigger { params, key, traceparent }).await).map(Json)
}

/// Queue a failed run again
///
/// It keeps its id and params, and gets the job's current definition and a fresh set of retries.
#[utoipa::path(post, path = "/api/v1/runs/{id}/retry", operation_id = "retry_run", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, description = "The run is queued", body = Triggered), ApiError))]
pub(crate) async fn retry(caller: Caller, Path(id): Path<RunId>) -> Result<Json<Triggered>> {
    caller.require(Role::Operator)?;
    let run = find(&caller, id).await?;
    if run.state != RunState::Failed {
        let detail =
            format!("run {id} is {}, and only a failed run can be retried; see `trigger` and `backfill`", run.state);
        return Err(ApiError::new(StatusCode::CONFLICT, detail));
    }
    triggered(caller.submit(run.job.clone(), Action::Retry(Box::new(run))).await).map(Json)
}

/// Queue up to 10,000 of a job's failed runs again
#[utoipa::path(post, path = "/api/v1/jobs/{name}/retry", operation_id = "retry_runs", tag = "runs", params(("name" = String, Path)),
    request_body = Option<RetryRequest>, responses((status = OK, description = "The runs are queued", body = Retried), ApiError))]
pub(crate) async fn retry_many(
    caller: Caller,
    Path(name): Path<Name>,
    Body(request): Body<RetryRequest>,
) -> Result<Json<Retried>> {
    caller.require(Role::Operator)?;
    let zone = existing(&caller, &name).await?.1.definition.zone;
    let failed_by = request.failed_by.unwrap_or_else(|| caller.commander.now());
    let filter = RunFilter {
        job: Some(name.clone()),
        state: Some(RunState::Failed),
        scope: caller.actor.scope.clone(),
        finished_since: request.since.map(|since| resolved("since", since.resolve(zone))).transpose()?,
        finished_by: Some(failed_by),
        key: request.key,
        limit: limits::BATCH_ITEMS,
        ..RunFilter::default()
    };
    let failed = caller.store.runs(&filter).await?;
    let more_failed_by = (failed.len() == filter.limit).then_some(failed_by);
    let commands = failed.into_iter().rev().map(|run| caller.command(name.clone(), Action::Retry(Box::new(run))));
    Ok(Json(Retried { runs: count_queued(caller.commander.submit(commands.collect()).await)?, more_failed_by }))
}

/// How many of the commands made a run. If any was refused, the error says that too.
pub(super) fn count_queued(outcomes: Vec<Outcome>) -> Result<usize> {
    let is_new = |outcome: &&Outcome| matches!(outcome, Ok(Done::Triggered(Triggered { repeated: false, .. })));
    let queued = outcomes.iter().filter(is_new).count();
    match outcomes.into_iter().find_map(Outcome::err) {
        Some(refusal) => Err(refusal.kind.because(format!("{queued} runs were queued, but not all: {refusal}")).into()),
        None => Ok(queued),
    }
}

/// List a job's runs
#[utoipa::path(get, path = "/api/v1/jobs/{name}/runs", operation_id = "list_runs_of_job", tag = "runs", params(("name" = String, Path), RunsQuery),
    responses((status = OK, description = "Runs, newest first", body = Vec<Run>), ApiError))]
pub(crate) async fn of_job(
    caller: Caller,
    Path(name): Path<Name>,
    Query(query): Query<RunsQuery>,
) -> Result<Json<Vec<Run>>> {
    let runs = list(&caller, Some(name.clone()), query).await?;
    if runs.is_empty() {
        existing(&caller, &name).await?;
    }
    Ok(Json(runs))
}

/// List the runs of all jobs
#[utoipa::path(get, path = "/api/v1/runs", operation_id = "list_runs", tag = "runs", params(RunsQuery),
    responses((status = OK, description = "Runs, newest first", body = Vec<Run>), ApiError))]
pub(crate) async fn of_all(caller: Caller, Query(query): Query<RunsQuery>) -> Result<Json<Vec<Run>>> {
    list(&caller, None, query).await.map(Json)
}

pub(crate) async fn find(caller: &Caller, id: RunId) -> Result<Run> {
    let read = async { Ok(caller.store.run(id).await?.filter(|run| caller.sees(&run.groups))) };
    caller.store.surely(read).await?.ok_or_else(|| {
        let why = format!("there is no run {id}; the id is wrong, or history has dropped the run");
        ApiError::new(StatusCode::NOT_FOUND, why)
    })
}

/// Read a run
#[utoipa::path(get, path = "/api/v1/runs/{id}", operation_id = "read_run", tag = "runs", params(("id" = String, Path), RunQuery),
    responses((status = OK, description = "The run", body = Run), ApiError))]
pub(crate) async fn read(caller: Caller, Path(id): Path<RunId>, Query(query): Query<RunQuery>) -> Result<Json<Run>> {
    let mut run = find(&caller, id).await?;
    if query.tasks != Some(false) && !run.steps.is_empty() {
        run.tasks = caller.store.tasks(&run).await?;
    }
    explain_waits(&caller, std::slice::from_mut(&mut run)).await?;
    Ok(Json(run))
}

/// Cancel a run
///
/// A queued run is cancelled at once. A running one is told to stop, and ends as its worker reports.
#[utoipa::path(post, path = "/api/v1/runs/{id}/cancel", operation_id = "cancel_run", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, description = "The run as it then stands", body = Run), ApiError))]
pub(crate) async fn cancel(caller: Caller, Path(id): Path<RunId>) -> Result<Json<Run>> {
    caller.require(Role::Operator)?;
    let run = find(&caller, id).await?;
    let outcome = caller.submit(run.job, Action::Cancel(id)).await;
    match (outcome, find(&caller, id).await?) {
        (Err(refusal), run) if refusal.is_passing() || run.state.is_open() => Err(refusal.into()),
        (Err(refusal), run) if run.state != RunState::Cancelled => {
            Err(refusal.kind.because(format!("{refusal}, as {}", run.state)).into())
        }
        (_, run) => Ok(Json(run)),
    }
}

/// Read a run's log
#[utoipa::path(get, path = "/api/v1/runs/{id}/logs", operation_id = "read_logs", tag = "runs", params(("id" = String, Path), LogsQuery),
    responses((status = OK, description = "A page of what its attempts wrote", body = LogPage), ApiError))]
pub(crate) async fn logs(
    caller: Caller,
    Path(id): Path<RunId>,
    Query(query): Query<LogsQuery>,
) -> Result<Json<LogPage>> {
    let page = caller.store.log(id, query.after.unwrap_or(0)).await?;
    if page.entries.is_empty() && query.after.is_none() || caller.actor.scope.is_limited() {
        find(&caller, id).await?;
    }
    Ok(Json(page))
}

pub(crate) async fn list(caller: &Caller, job: Option<Name>, query: RunsQuery) -> Result<Vec<Run>> {
    let filter = RunFilter {
        job,
        state: query.state,
        since: query.since.map(|since| resolved("since", since.resolve(Zone::default()))).transpose()?,
        until: query.until.map(|until| resolved("until", until.resolve_end(Zone::default()))).transpose()?,
        scope: caller.actor.scope.clone(),
        group: query.group,
        key: query.key,
        limit: batch_size("limit", query.limit.unwrap_or(100))?,
        ..RunFilter::default()
    };
    let mut runs = caller.store.runs(&filter).await?;
    explain_waits(caller, &mut runs).await?;
    Ok(runs)
}

/// Fills in why queued runs wait. That changes with the fleet, so it is worked out when asked and not stored.
pub(crate) async fn explain_waits(caller: &Caller, runs: &mut [Run]) -> Result<()> {
    let names: BTreeSet<_> = runs.iter().filter(|run| may_wait(run)).map(|run| run.job.clone()).collect();
    if names.is_empty() {
        return Ok(());
    }
    let jobs = caller.store.jobs_by_name(names).await?;
    let Some(inspection) = caller.commander.engine.inspect().await else { return Ok(()) };
    for run in runs.iter_mut().filter(|run| may_wait(run)) {
        if let Some((cause, reason)) = reason_to_wait(run, &jobs[&run.job], &inspection.fleet, caller.commander.now()) {
            (run.cause, run.reason) = (Some(cause), Some(reason));
        }
    }
    Ok(())
}

fn may_wait(run: &Run) -> bool {
    run.state == RunState::Queued || run.state == RunState::Running && !run.steps.is_empty() && run.reason.is_none()
}

fn reason_to_wait(run: &Run, stored: &StoredJob, fleet: &FleetView, now: Timestamp) -> Option<(Cause, String)> {
    let record = stored.record.as_ref()?;
    let retired = stored.retired.iter().find(|(line, _)| *line == LineId::of(run));
    let job = retired.map_or(&record.definition, |(_, job)| job);
    if run.state == RunState::Running {
        let mut begun = job.steps.iter().zip(&run.steps).filter(|(_, progress)| progress.state == RunState::Running);
        let (step, obstacle) = begun.find_map(|(step, _)| Some((step, fleet.lack(&step.job)?)))?;
        return Some((obstacle.cause(), format!("step {} waits: {}", step.name, obstacle.describe(&step.job, false))));
    }
    let is_limited = record.definition.limits != Limits::default() || record.definition.per.is_some();
    let put_off = run.start_at.filter(|&start| start > now);
    let obstacle =
        match record.pause_reason().filter(|_| record.holds_runs()).map(Obstacle::Paused).or_else(|| fleet.lack(job)) {
            Some(obstacle @ Obstacle::Paused(_)) => obstacle,
            _ if put_off.is_some() && run.reason.is_some() => return None,
            Some(obstacle) => obstacle,
            // It says when its retry may start.
            None if run.reason.is_some() && !run.attempts.is_empty() => return None,
            None if put_off.is_some() => {
                return Some((Cause::Pending, format!("its jitter puts it off to {}", put_off?)));
            }
            None if fleet.is_full(job) => Obstacle::Slots,
            None if is_limited && !matches!(stored.state.obstacle.as_deref(), Some(Obstacle::Overlap(_))) => {
                Obstacle::Limit
            }
            None if job.overlap == Overlap::Allow || run.origin == Origin::Timer => return None,
            None => stored
                .state
                .obstacle
                .as_deref()
                .cloned()
                .filter(|noted| matches!(noted, Obstacle::Overlap(_)))
                .unwrap_or(Obstacle::Overlap(None)),
        };
    Some((obstacle.cause(), obstacle.describe(job, false)))
}
