//! Defining, reading and pausing jobs.

use axum::{
    Json,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use tickwheel_common::{
    Name, Timestamp,
    api::{Change, DeleteQuery, JobView, JobsQuery},
    job::{Job, JobSpec},
    schedule::Calendars,
};

use super::{
    ApiError, Result,
    extract::{Body, Path, Query, batch_size},
};
use crate::{
    command::{Action, Done, Guard, Refusal},
    progress::Plan,
    record::{JobRecord, StoredJob},
    services::Services,
};

/// Whom the one token stands for.
const CALLER: &str = "admin";

/// What is stored of a job that exists.
pub(super) async fn existing(services: &Services, name: &Name) -> Result<(StoredJob, JobRecord)> {
    services.store.follow_failover().await;
    let stored = services.store.jobs_by_name([name.clone()]).await?.remove(name);
    Ok(stored
        .and_then(|stored| stored.record.clone().map(|record| (stored, record)))
        .ok_or_else(|| Refusal::no_such_job(name))?)
}

/// The calendars, if any of `jobs` needs them.
pub(super) async fn calendars_for<'a>(
    services: &Services,
    jobs: impl IntoIterator<Item = &'a StoredJob>,
) -> Result<Calendars> {
    let needed =
        jobs.into_iter().flat_map(|job| &job.record).any(|record| record.definition.calendars().next().is_some());
    Ok(if needed { services.store.calendars(0).await? } else { Calendars::default() })
}

fn view(stored: StoredJob, calendars: &Calendars, now: Timestamp) -> Option<JobView> {
    let progress = stored.progress();
    let StoredJob { name, record: Some(record), state, .. } = stored else { return None };
    let next = Plan { job: &record.definition, progress: &progress }.upcoming(&name, calendars, now, 1).pop();
    Some(JobView {
        name,
        revision: state.revision,
        paused: record.is_paused(),
        next_at: next.filter(|_| !record.is_paused()).map(|next| next.start_at),
        definition: record.definition,
        owner: record.owner,
        updated_at: record.updated_at,
        pause: record.pause.map(|pause| *pause),
        queued: state.lines.iter().filter(|(line, _)| line.step().is_none()).map(|(_, backlog)| backlog.runs).sum(),
        timers: state.extras().timers,
        last_run: state.last_run,
        totals: state.totals,
        state: state.extras().saved.clone(),
    })
}

async fn respond_with_job(services: &Services, name: Name) -> Result<impl IntoResponse + use<>> {
    let (stored, _) = existing(services, &name).await?;
    let calendars = calendars_for(services, [&stored]).await?;
    Ok(([(header::ETAG, stored.state.tag())], Json(view(stored, &calendars, services.commander.now()))))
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
        let stored = services.store.jobs_by_name(names).await?;
        let (calendars, now) = (calendars_for(&services, stored.values()).await?, services.commander.now());
        page.extend(stored.into_values().filter_map(|job| view(job, &calendars, now)));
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
    let put = Action::Put { definition: Job::new(spec)?, guard, dry_run: false };
    let status = match services.commander.submit_one(name.clone(), put).await? {
        Done::Changed(Change::Created) => StatusCode::CREATED,
        _ => StatusCode::OK,
    };
    Ok((status, respond_with_job(&services, name).await?))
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
    services.commander.submit_one(name, Action::Delete { guard, force: query.force }).await?;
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
