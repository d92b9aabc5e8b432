//! Triggering and reading runs.

use std::collections::BTreeSet;

use axum::{Json, http::StatusCode};
use tickwheel_common::{
    Name,
    api::{RunsQuery, TriggerRequest, Triggered},
    input::Invalid,
    job::Overlap,
    run::{Run, RunId, RunState},
    schedule::Zone,
};

use super::{
    ApiError, Result,
    extract::{Body, Path, Query, batch_size},
};
use crate::{
    command::{Action, Done, Refusal},
    machine::FleetView,
    record::StoredJob,
    services::Services,
    store::RunFilter,
};

/// Run a job now
#[utoipa::path(post, path = "/api/v1/jobs/{name}/trigger", operation_id = "trigger_job", tag = "runs", params(("name" = String, Path)),
    request_body = Option<TriggerRequest>, responses((status = OK, description = "The run is stored", body = Triggered), ApiError))]
pub(super) async fn trigger(
    services: Services,
    Path(name): Path<Name>,
    Body(request): Body<TriggerRequest>,
) -> Result<Json<Triggered>> {
    match services.commander.submit_one(name, Action::Trigger { params: request.params, key: request.key }).await? {
        Done::Triggered(triggered) => Ok(Json(triggered)),
        other => Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("unexpected outcome {other:?}"))),
    }
}

/// List a job's runs
#[utoipa::path(get, path = "/api/v1/jobs/{name}/runs", operation_id = "list_runs_of_job", tag = "runs", params(("name" = String, Path), RunsQuery),
    responses((status = OK, description = "Runs, newest first", body = Vec<Run>), ApiError))]
pub(super) async fn of_job(
    services: Services,
    Path(name): Path<Name>,
    Query(query): Query<RunsQuery>,
) -> Result<Json<Vec<Run>>> {
    let runs = list(&services, Some(name.clone()), query).await?;
    if runs.is_empty() && services.store.jobs_by_name([name.clone()]).await?[&name].record.is_none() {
        return Err(Refusal::no_such_job(&name).into());
    }
    Ok(Json(runs))
}

/// List the runs of all jobs
#[utoipa::path(get, path = "/api/v1/runs", operation_id = "list_runs", tag = "runs", params(RunsQuery),
    responses((status = OK, description = "Runs, newest first", body = Vec<Run>), ApiError))]
pub(super) async fn of_all(services: Services, Query(query): Query<RunsQuery>) -> Result<Json<Vec<Run>>> {
    list(&services, None, query).await.map(Json)
}

/// Read a run
#[utoipa::path(get, path = "/api/v1/runs/{id}", operation_id = "read_run", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, description = "The run", body = Run), ApiError))]
pub(super) async fn read(services: Services, Path(id): Path<RunId>) -> Result<Json<Run>> {
    let unknown = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            format!("there is no run {id}; the id is wrong, or history has dropped the run"),
        )
    };
    let mut run = services.store.run(id).await?.ok_or_else(unknown)?;
    explain_waits(&services, std::slice::from_mut(&mut run)).await?;
    Ok(Json(run))
}

async fn list(services: &Services, job: Option<Name>, query: RunsQuery) -> Result<Vec<Run>> {
    let since = query
        .since
        .map(|since| since.resolve(Zone::default()))
        .transpose()
        .map_err(|cause| Invalid::new("since", cause))?;
    let filter = RunFilter {
        job,
        state: query.state,
        since,
        key: query.key,
        limit: batch_size("limit", query.limit.unwrap_or(100))?,
    };
    let mut runs = services.store.runs(&filter).await?;
    explain_waits(services, &mut runs).await?;
    Ok(runs)
}

/// Fills in why queued runs wait. That changes with the fleet, so it is worked out when asked and not stored.
async fn explain_waits(services: &Services, runs: &mut [Run]) -> Result<()> {
    let names: BTreeSet<_> =
        runs.iter().filter(|run| run.state == RunState::Queued).map(|run| run.job.clone()).collect();
    if names.is_empty() {
        return Ok(());
    }
    let jobs = services.store.jobs_by_name(names).await?;
    let Some(inspection) = services.commander.engine.inspect().await else { return Ok(()) };
    for run in runs.iter_mut().filter(|run| run.state == RunState::Queued) {
        run.reason = reason_to_wait(run, &jobs[&run.job], &inspection.fleet);
    }
    Ok(())
}

fn reason_to_wait(run: &Run, stored: &StoredJob, fleet: &FleetView) -> Option<String> {
    let record = stored.record.as_ref()?;
    let retired = stored.retired.iter().find(|(revision, _)| *revision == run.revision);
    let job = retired.map_or(&record.definition, |(_, job)| job);
    let needs = job.action.capability();
    record
        .pause_reason()
        .or_else(|| fleet.lack(&job.group, &needs))
        .or_else(|| run.reason.clone())
        .or_else(|| fleet.congestion(&job.group, &needs))
        .or_else(|| {
            (job.overlap != Overlap::Allow)
                .then(|| format!("it starts when earlier runs have ended, as overlap is {}", job.overlap))
        })
}
