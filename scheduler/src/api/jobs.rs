//! Defining, reading and pausing jobs.

use std::sync::Arc;

use axum::{
    Json,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use serde_json::value::RawValue;
use tickwheel_common::{
    Name,
    api::{Applied, ApplyRequest, Change, DeleteQuery, JobView, JobsQuery},
    job::{self, Job, JobSpec},
};

use super::{
    ApiError, Result,
    extract::{Body, Path, Query, batch_size},
};
use crate::{
    command::{Action, Done, Guard, Refusal},
    record::StoredJob,
    services::Services,
};

/// Whom the one token stands for.
const CALLER: &str = "admin";

fn view(StoredJob { name, record, state, due, .. }: StoredJob) -> Option<JobView> {
    let record = record?;
    Some(JobView {
        name,
        revision: state.revision,
        paused: record.is_paused(),
        definition: Arc::unwrap_or_clone(record.definition),
        owner: record.owner,
        updated_at: record.updated_at,
        pause: record.pause,
        next_at: due,
        queued: state.lines.iter().map(|(_, backlog)| backlog.runs).sum(),
        last_run: state.last_run,
        totals: state.totals,
    })
}

async fn respond_with_job(services: &Services, name: Name) -> Result<impl IntoResponse + use<>> {
    let stored = services.store.jobs_by_name([name.clone()]).await?.remove(&name);
    let found = stored.and_then(|stored| Some(([(header::ETAG, stored.state.tag())], Json(view(stored)?))));
    Ok(found.ok_or_else(|| Refusal::no_such_job(&name))?)
}

fn if_match(headers: &HeaderMap) -> Option<String> {
    headers
        .get(header::IF_MATCH)
        .map(|value| tickwheel_common::shorten(&String::from_utf8_lossy(value.as_bytes()), 512))
}

/// List jobs
#[utoipa::path(get, path = "/api/v1/jobs", operation_id = "list_jobs", tag = "jobs", params(JobsQuery),
    responses((status = OK, description = "A page of jobs", body = Vec<JobView>), ApiError))]
pub(super) async fn list(services: Services, Query(query): Query<JobsQuery>) -> Result<Json<Vec<JobView>>> {
    let (limit, mut after, mut page) = (batch_size("limit", query.limit.unwrap_or(1000))?, query.after, Vec::new());
    // A short page means the end, so it is filled up if a job was deleted between the two reads.
    loop {
        let wanted = limit - page.len();
        let names = services.store.job_names(after.as_ref(), wanted).await?;
        after = names.get(wanted - 1).cloned();
        page.extend(services.store.jobs_by_name(names).await?.into_values().filter_map(view));
        if after.is_none() || page.len() == limit {
            return Ok(Json(page));
        }
    }
}

/// Read a job
#[utoipa::path(get, path = "/api/v1/jobs/{name}", operation_id = "read_job", tag = "jobs", params(("name" = String, Path)),
    responses((status = OK, description = "The job, with its ETag", body = JobView), ApiError))]
pub(super) async fn read(services: Services, Path(name): Path<Name>) -> Result<impl IntoResponse> {
    respond_with_job(&services, name).await
}

/// Create or change a job
#[utoipa::path(put, path = "/api/v1/jobs/{name}", operation_id = "put_job", tag = "jobs", request_body = JobSpec,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header, description = "Only if the job still has this ETag")),
    responses((status = OK, description = "It existed", body = JobView), (status = CREATED, description = "It is new", body = JobView), ApiError))]
pub(super) async fn put(
    services: Services,
    Path(name): Path<Name>,
    headers: HeaderMap,
    Body(spec): Body<JobSpec>,
) -> Result<impl IntoResponse> {
    let guard = Guard { if_match: if_match(&headers), ..Guard::default() };
    let put = Action::Put { definition: Arc::new(Job::new(spec)?), guard, dry_run: false };
    let status = match services.commander.submit_one(name.clone(), put).await? {
        Done::Changed(Change::Created) => StatusCode::CREATED,
        _ => StatusCode::OK,
    };
    Ok((status, respond_with_job(&services, name).await?))
}

/// Create or change many jobs
///
/// All are checked before any is applied. They are then applied one by one, and the request is safe to repeat.
#[utoipa::path(post, path = "/api/v1/apply", operation_id = "apply_jobs", tag = "jobs", request_body = ApplyRequest<JobSpec>,
    responses((status = OK, description = "What became of each job", body = Vec<Applied>), ApiError))]
pub(super) async fn apply(
    services: Services,
    Body(request): Body<ApplyRequest<Box<RawValue>>>,
) -> Result<Json<Vec<Applied>>> {
    batch_size("jobs", request.jobs.0.len())?;
    let jobs = job::check_all(request.jobs.0.iter().map(|(name, json)| (name.as_str(), json.get())))?;
    let mut stored = services.store.jobs_by_name(jobs.iter().map(|(name, _)| name.clone())).await?;
    let guard = Guard { owner: request.owner, respect_owner: true, if_match: None };
    let (names, commands): (Vec<_>, _) = jobs
        .into_iter()
        .map(|(name, job)| {
            let put = Action::Put { definition: Arc::new(job), guard: guard.clone(), dry_run: request.dry_run };
            (name.clone(), services.commander.command(name, put))
        })
        .unzip();
    let applied = names.into_iter().zip(services.commander.submit(commands).await).map(|(name, outcome)| {
        let change = if let Ok(Done::Changed(change)) = outcome { change } else { Change::Refused };
        let before =
            stored.remove(&name).filter(|_| change == Change::Updated).and_then(view).map(|job| job.definition);
        Applied { name, change, before, error: outcome.err().map(|refusal| refusal.message) }
    });
    Ok(Json(applied.collect()))
}

/// Delete a job
///
/// Its queued runs are cancelled. Running attempts may finish, and are not retried.
#[utoipa::path(delete, path = "/api/v1/jobs/{name}", operation_id = "delete_job", tag = "jobs",
    params(("name" = String, Path), DeleteQuery, ("If-Match" = Option<String>, Header, description = "Only if the job still has this ETag")),
    responses((status = NO_CONTENT, description = "It is deleted"), ApiError))]
pub(super) async fn delete(
    services: Services,
    Path(name): Path<Name>,
    Query(query): Query<DeleteQuery>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let guard = Guard { respect_owner: query.owner.is_some(), owner: query.owner, if_match: if_match(&headers) };
    services.commander.submit_one(name, Action::Delete { guard }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause a job
///
/// Queued runs wait, and running attempts go on.
#[utoipa::path(post, path = "/api/v1/jobs/{name}/pause", operation_id = "pause_job", tag = "jobs", params(("name" = String, Path)),
    responses((status = OK, description = "The paused job", body = JobView), ApiError))]
pub(super) async fn pause(services: Services, Path(name): Path<Name>) -> Result<impl IntoResponse> {
    services.commander.submit_one(name.clone(), Action::Pause { by: CALLER.to_owned() }).await?;
    respond_with_job(&services, name).await
}

/// Resume a job
///
/// The due times of the pause are recorded as skipped.
#[utoipa::path(post, path = "/api/v1/jobs/{name}/resume", operation_id = "resume_job", tag = "jobs", params(("name" = String, Path)),
    responses((status = OK, description = "The resumed job", body = JobView), ApiError))]
pub(super) async fn resume(services: Services, Path(name): Path<Name>) -> Result<impl IntoResponse> {
    services.commander.submit_one(name.clone(), Action::Resume).await?;
    respond_with_job(&services, name).await
}
