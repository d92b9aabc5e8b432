//! Defining, reading and pausing jobs.

use std::collections::BTreeSet;

use axum::{
    Json,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use tickwheel_common::{
    Name, Timestamp,
    api::{Change, Condition, DeleteQuery, JobView, JobsQuery, Revision, Role, SwitchRequest},
    input::Invalid,
    job::{Job, JobSpec},
    schedule::Calendars,
};

use super::{
    ApiError, Result,
    extract::{Body, Path, Query, batch_size},
};
use crate::{
    access::Caller,
    command::{Action, Done, Guard, Refusal},
    progress::Plan,
    record::{JobRecord, StoredJob},
    store::Label,
};

const NAMES_A_SEARCH: usize = 10_000;

/// What is stored of a job that exists. One beyond the caller's groups does not.
pub(crate) async fn existing(caller: &Caller, name: &Name) -> Result<(StoredJob, JobRecord)> {
    let read = async {
        let stored = caller.store.jobs_by_name([name.clone()]).await?.remove(name);
        let found = stored.and_then(|stored| stored.record.clone().map(|record| (stored, record)));
        Ok(found.filter(|(_, record)| caller.sees(&record.definition.groups)))
    };
    caller.store.surely(read).await?.ok_or_else(|| Refusal::no_such_job(name).into())
}

/// The calendars, if any of `jobs` needs them.
pub(crate) async fn calendars_for<'a>(
    caller: &Caller,
    jobs: impl IntoIterator<Item = &'a StoredJob>,
) -> Result<Calendars> {
    let needed =
        jobs.into_iter().flat_map(|job| &job.record).any(|record| record.definition.calendars().next().is_some());
    Ok(if needed { caller.store.calendars(0).await? } else { Calendars::default() })
}

fn view(stored: StoredJob, calendars: &Calendars, now: Timestamp) -> Option<JobView> {
    let progress = stored.progress();
    let StoredJob { name, record: Some(record), state, .. } = stored else { return None };
    let next = Plan { job: &record.definition, progress: &progress }.upcoming(&name, calendars, now, 1).pop();
    Some(JobView {
        name,
        revision: state.revision,
        paused: record.is_paused(),
        stopped: record.is_stopped(),
        planned: state.extras().planned.clone(),
        next_at: next.filter(|_| !record.is_paused()).map(|next| next.start_at),
        definition: record.definition,
        owner: record.owner,
        updated_at: record.updated_at,
        pause: record.pause.map(|pause| *pause),
        queued: state.lines.iter().filter(|(line, _)| line.step().is_none()).map(|(_, backlog)| backlog.runs).sum(),
        timers: state.extras().timers,
        last_run: state.last_run,
        totals: state.totals,
        recent: state.recent.endings(),
        failing: state.extras().is_failing,
        state: state.extras().saved.clone(),
    })
}

/// The job with its `ETag`.
pub(crate) async fn viewed(caller: &Caller, name: &Name) -> Result<(JobView, String)> {
    let (stored, _) = existing(caller, name).await?;
    let (calendars, tag) = (calendars_for(caller, [&stored]).await?, stored.state.tag());
    Ok((view(stored, &calendars, caller.commander.now()).expect("it exists"), tag))
}

async fn respond_with_job(caller: &Caller, name: Name) -> Result<impl IntoResponse + use<>> {
    viewed(caller, &name).await.map(|(job, tag)| ([(header::ETAG, tag)], Json(job)))
}

fn if_match(headers: &HeaderMap) -> Option<String> {
    headers
        .get(header::IF_MATCH)
        .map(|value| tickwheel_common::shorten(&String::from_utf8_lossy(value.as_bytes()), 512))
}

/// List jobs
#[utoipa::path(get, path = "/api/v1/jobs", operation_id = "list_jobs", tag = "jobs", params(JobsQuery),
    responses((status = OK, description = "A page of jobs", body = Vec<JobView>), ApiError))]
pub(crate) async fn list(caller: Caller, Query(query): Query<JobsQuery>) -> Result<Json<Vec<JobView>>> {
    let (limit, mut after, mut page) = (batch_size("limit", query.limit.unwrap_or(1000))?, query.after, Vec::new());
    let labels = match (query.only, &query.group) {
        (Some(Condition::Failing), _) => vec![Label::Failing],
        (Some(Condition::Paused), _) => vec![Label::Paused],
        (None, Some(group)) => vec![Label::Group(group.clone())],
        (None, None) => caller.actor.scope.groups().into_iter().map(Label::Group).collect(),
    };
    let is_wanted = |job: &JobView| {
        let groups = &job.definition.groups;
        caller.sees(groups)
            && query.group.as_ref().is_none_or(|group| groups.contains(group))
            && query.only.is_none_or(|only| if only == Condition::Paused { job.paused } else { job.failing })
    };
    let (prefix, part) =
        (query.prefix.as_ref().map_or("", Name::as_str), query.contains.map(|part| part.as_str().to_lowercase()));
    // A short page means the end, so it is filled up.
    let mut wanted = if part.is_some() { NAMES_A_SEARCH } else { limit };
    while page.len() < limit {
        let mut names = caller.store.job_names(&labels, prefix, after.as_ref(), wanted).await?;
        after = names.get(wanted - 1).cloned();
        names.retain(|name| part.as_ref().is_none_or(|part| name.as_str().to_lowercase().contains(part)));
        for names in names.chunks(limit.max(100)) {
            if page.len() < limit {
                let stored = caller.store.jobs_by_name(names.to_vec()).await?;
                let (calendars, now) = (calendars_for(&caller, stored.values()).await?, caller.commander.now());
                page.extend(stored.into_values().filter_map(|job| view(job, &calendars, now)).filter(is_wanted));
            }
        }
        if after.is_none() {
            break;
        }
        wanted = NAMES_A_SEARCH.min(wanted * 2);
    }
    page.truncate(limit);
    Ok(Json(page))
}

/// List the definitions that a job has had
#[utoipa::path(get, path = "/api/v1/jobs/{name}/revisions", operation_id = "list_revisions", tag = "jobs", params(("name" = String, Path)),
    responses((status = OK, description = "The current one and up to 30 before it, newest first", body = Vec<Revision>), ApiError))]
pub(crate) async fn revisions(caller: Caller, Path(name): Path<Name>) -> Result<Json<Vec<Revision>>> {
    let (stored, JobRecord { definition, updated_at, .. }) = existing(&caller, &name).await?;
    let current = Revision { revision: stored.state.revision, definition, since: updated_at, replaced_by: None };
    let mut earlier = caller.store.replaced(&name).await?;
    earlier.retain(|it| it.revision < current.revision && caller.sees(&it.definition.groups));
    Ok(Json([current].into_iter().chain(earlier).collect()))
}

/// For each of `jobs`, why the caller may not have it trigger the jobs that it names.
pub(super) async fn foreign_children<'a>(
    caller: &Caller,
    jobs: impl Iterator<Item = &'a Job>,
) -> Result<Vec<Option<Invalid>>> {
    let children = |job: &'a Job| {
        let lists = [("on_success", &job.on_success), ("on_failure", &job.on_failure)];
        lists.into_iter().flat_map(|(field, names)| names.iter().map(move |name| (field, name)))
    };
    let jobs = Vec::from_iter(jobs.filter(|_| caller.actor.scope.is_limited()));
    let stored = caller
        .store
        .jobs_by_name(BTreeSet::from_iter(jobs.iter().flat_map(|job| children(job)).map(|it| it.1.clone())))
        .await?;
    let is_foreign = |name| stored[name].record.as_ref().is_some_and(|record| !caller.sees(&record.definition.groups));
    let fault = |(field, name)| Invalid::new(field, format!("job {name} is beyond your groups; name one within them"));
    Ok(jobs.into_iter().map(|job| children(job).find(|it| is_foreign(it.1)).map(fault)).collect())
}

/// The one way for a single job, from the API and the console.
pub(crate) async fn define(caller: &Caller, name: Name, definition: Job, guard: Guard) -> Result<Change> {
    caller.require(Role::Editor)?;
    if let Some(fault) = foreign_children(caller, [&definition].into_iter()).await?.pop().flatten() {
        return Err(ApiError::from(fault).with_status(StatusCode::FORBIDDEN));
    }
    match caller.submit(name, Action::Put { definition, guard, dry_run: false }).await? {
        Done::Changed(change) => Ok(change),
        other => Err(Refusal::unexpected(&other).into()),
    }
}

/// Read a job
#[utoipa::path(get, path = "/api/v1/jobs/{name}", operation_id = "read_job", tag = "jobs", params(("name" = String, Path)),
    responses((status = OK, description = "The job, with its ETag", body = JobView), ApiError))]
pub(crate) async fn read(caller: Caller, Path(name): Path<Name>) -> Result<impl IntoResponse> {
    respond_with_job(&caller, name).await
}

/// Create or change a job
#[utoipa::path(put, path = "/api/v1/jobs/{name}", operation_id = "put_job", tag = "jobs", request_body = JobSpec,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header, description = "Only if the job still has this ETag")),
    responses((status = OK, description = "It existed", body = JobView), (status = CREATED, description = "It is new", body = JobView), ApiError))]
pub(crate) async fn put(
    caller: Caller,
    Path(name): Path<Name>,
    headers: HeaderMap,
    Body(spec): Body<JobSpec>,
) -> Result<impl IntoResponse> {
    caller.require(Role::Editor)?;
    let only_new = headers.get(header::IF_NONE_MATCH).is_some_and(|tags| tags == "*");
    let guard = Guard { if_match: if_match(&headers), only_new, ..Guard::default() };
    let is_new = define(&caller, name.clone(), Job::new(spec)?, guard).await? == Change::Created;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, respond_with_job(&caller, name).await?))
}

/// Delete a job
///
/// Its queued runs are cancelled. Running attempts may finish, and are not retried.
#[utoipa::path(delete, path = "/api/v1/jobs/{name}", operation_id = "delete_job", tag = "jobs",
    params(("name" = String, Path), DeleteQuery, ("If-Match" = Option<String>, Header, description = "Only if the job still has this ETag")),
    responses((status = NO_CONTENT, description = "It is deleted"), ApiError))]
pub(crate) async fn delete(
    caller: Caller,
    Path(name): Path<Name>,
    Query(query): Query<DeleteQuery>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    caller.require(Role::Editor)?;
    let guard = Guard {
        respect_owner: query.owner.is_some(),
        owner: query.owner,
        if_match: if_match(&headers),
        only_new: false,
    };
    caller.submit(name, Action::Delete { guard, force: query.force }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause a job
///
/// Queued runs wait, and running attempts go on.
#[utoipa::path(post, path = "/api/v1/jobs/{name}/pause", operation_id = "pause_job", tag = "jobs", request_body = Option<SwitchRequest>, params(("name" = String, Path)),
    responses((status = OK, description = "The paused job", body = JobView), ApiError))]
pub(crate) async fn pause(
    caller: Caller,
    Path(name): Path<Name>,
    Body(request): Body<SwitchRequest>,
) -> Result<impl IntoResponse> {
    caller.require(Role::Operator)?;
    caller.submit(name.clone(), Action::Pause(request)).await?;
    respond_with_job(&caller, name).await
}

/// Resume a job
///
/// The due times of the pause are recorded as skipped.
#[utoipa::path(post, path = "/api/v1/jobs/{name}/resume", operation_id = "resume_job", tag = "jobs", request_body = Option<SwitchRequest>, params(("name" = String, Path)),
    responses((status = OK, description = "The resumed job", body = JobView), ApiError))]
pub(crate) async fn resume(
    caller: Caller,
    Path(name): Path<Name>,
    Body(request): Body<SwitchRequest>,
) -> Result<impl IntoResponse> {
    caller.require(Role::Operator)?;
    caller.submit(name.clone(), Action::Resume(request)).await?;
    respond_with_job(&caller, name).await
}
