//! Setting, reading and cancelling timers.

use axum::{Json, http::StatusCode};
use tickwheel_common::{
    Key, Name,
    api::{Role, TimerAnswer, TimerOutcome, TimerRequest, TimerState, TimerView, TimersQuery},
    input::Invalid,
    limits,
    run::{Origin, RunState},
    wire::split_by_size,
};

use super::{
    ApiError, Result,
    extract::{Body, Path, Query, batch_size, resolved},
    jobs::existing,
};
use crate::{
    access::Caller,
    command::{Action, Done, Refusal, TimerSet, When},
    inputs,
    machine::TimerPageRequest,
    record::{KeyKind, Timer},
    store::RunFilter,
};

/// A commit holds Redis up, so one has no more timers than this.
const TIMERS_A_COMMAND: usize = 1000;

/// Carries out a command for each batch of `items`, in order.
async fn in_batches<T>(
    caller: &Caller,
    job: &Name,
    items: Vec<T>,
    key: fn(&T) -> &Key,
    size: fn(&T) -> usize,
    action: fn(Vec<T>) -> Action,
) -> Result<Vec<TimerAnswer>> {
    let mut answers = Vec::with_capacity(batch_size("timers", items.len())?);
    // Or a cancel could overtake a timer that JetStream has confirmed, which would then fire.
    inputs::wait_for_published(caller, job).await?;
    let least_size = limits::MESSAGE_BYTES / TIMERS_A_COMMAND;
    for batch in split_by_size(items, |item| size(item).max(least_size)) {
        let keys: Vec<_> = batch.iter().map(|item| key(item).clone()).collect();
        let outcomes = match caller.submit(job.clone(), action(batch)).await {
            Ok(Done::Timers(outcomes)) => outcomes,
            Ok(other) => return Err(Refusal::unexpected(&other).into()),
            Err(refusal) if answers.is_empty() => return Err(refusal.into()),
            Err(refusal) => {
                return Err(refusal.kind.because(format!("after the first {}: {refusal}", answers.len())).into());
            }
        };
        let each = outcomes.into_iter().flat_map(|(count, outcome, run)| std::iter::repeat_n((outcome, run), count));
        answers.extend(keys.into_iter().zip(each).map(|(key, (outcome, run))| TimerAnswer { key, outcome, run }));
    }
    Ok(answers)
}

async fn set_all(caller: &Caller, job: &Name, timers: Vec<TimerSet>) -> Result<Vec<TimerAnswer>> {
    in_batches(caller, job, timers, |timer| &timer.key, TimerSet::size, Action::SetTimers).await
}

/// Set or move a timer
#[utoipa::path(put, path = "/api/v1/jobs/{name}/timers/{key}", operation_id = "set_timer", tag = "timers", request_body = TimerRequest,
    params(("name" = String, Path), ("key" = String, Path)), responses((status = OK, description = "The key was known", body = TimerAnswer),
    (status = CREATED, description = "The timer is new", body = TimerAnswer), ApiError))]
pub(crate) async fn set(
    caller: Caller,
    Path(name): Path<Name>,
    Path(key): Path<Key, 1>,
    Body(request): Body<TimerRequest>,
) -> Result<(StatusCode, Json<TimerAnswer>)> {
    caller.require(Role::Operator)?;
    if request.key.as_ref().is_some_and(|other| *other != key) {
        return Err(Invalid::new("key", "differs from the one in the path; leave it out").into());
    }
    let answer = set_all(&caller, &name, vec![TimerRequest { key: Some(key), ..request }.try_into()?]).await?.remove(0);
    Ok((if answer.outcome == TimerOutcome::Created { StatusCode::CREATED } else { StatusCode::OK }, Json(answer)))
}

/// Set or move up to 10,000 timers
///
/// All are checked before any is set.
#[utoipa::path(post, path = "/api/v1/jobs/{name}/timers", operation_id = "set_timers", tag = "timers", request_body = Vec<TimerRequest>,
    params(("name" = String, Path)), responses((status = OK, description = "What became of each", body = Vec<TimerAnswer>), ApiError))]
pub(crate) async fn set_many(
    caller: Caller,
    Path(name): Path<Name>,
    Body(requests): Body<Vec<TimerRequest>>,
) -> Result<Json<Vec<TimerAnswer>>> {
    caller.require(Role::Operator)?;
    let (mut timers, mut zone) = (Vec::with_capacity(requests.len()), None);
    for (index, request) in requests.into_iter().enumerate() {
        let timer = TimerSet::try_from(request).map_err(|fault| fault.within(&format!("[{index}]")))?;
        if let When::At(at) = timer.when
            && !at.is_exact()
        {
            let zone = match zone {
                Some(zone) => zone,
                None => *zone.insert(existing(&caller, &name).await?.1.definition.zone),
            };
            resolved(&format!("[{index}].at"), at.resolve(zone))?;
        }
        timers.push(timer);
    }
    set_all(&caller, &name, timers).await.map(Json)
}

/// Cancel a timer
#[utoipa::path(delete, path = "/api/v1/jobs/{name}/timers/{key}", operation_id = "cancel_timer", tag = "timers",
    params(("name" = String, Path), ("key" = String, Path)),
    responses((status = OK, description = "`cancelled`, `already_fired` with the run, or `unknown`", body = TimerAnswer), ApiError))]
pub(crate) async fn cancel(caller: Caller, name: Path<Name>, Path(key): Path<Key, 1>) -> Result<Json<TimerAnswer>> {
    Ok(Json(cancel_many(caller, name, Body(vec![key])).await?.0.remove(0)))
}

/// Cancel up to 10,000 timers
#[utoipa::path(post, path = "/api/v1/jobs/{name}/cancel-timers", operation_id = "cancel_timers", tag = "timers", request_body = Vec<Key>,
    params(("name" = String, Path)), responses((status = OK, description = "What became of each", body = Vec<TimerAnswer>), ApiError))]
pub(crate) async fn cancel_many(
    caller: Caller,
    Path(name): Path<Name>,
    Body(keys): Body<Vec<Key>>,
) -> Result<Json<Vec<TimerAnswer>>> {
    caller.require(Role::Operator)?;
    in_batches(&caller, &name, keys, |key| key, |key| key.as_str().len(), Action::CancelTimers).await.map(Json)
}

fn pending((key, timer): (Key, Timer)) -> TimerView {
    TimerView { key, state: TimerState::Pending, at: timer.at, params: timer.params, run: None }
}

async fn find(caller: &Caller, job: &Name, key: Key) -> Result<Option<TimerView>> {
    let (store, (stored, _)) = (&caller.store, existing(caller, job).await?);
    if let Some(timer) = store.timers(job, std::slice::from_ref(&key)).await?.pop() {
        return Ok(Some(pending(timer)));
    }
    let uses = store.key_uses(job.partition(store.partitions), &[(job.clone(), KeyKind::Timer, key.clone())]).await?;
    if let Some(used) = uses
        .concat()
        .into_iter()
        .filter(|used| used.incarnation == stored.state.incarnation)
        .max_by_key(|used| used.run)
    {
        let params = store.run(used.run).await?.and_then(|run| run.params);
        return Ok(Some(TimerView {
            key,
            state: TimerState::Fired,
            at: used.scheduled_at,
            params,
            run: Some(used.run),
        }));
    }
    // A failure outlasts the memory of its key.
    let (job, state) = (Some(job.clone()), Some(RunState::Failed));
    let failed = store
        .runs(&RunFilter {
            job,
            state,
            scope: caller.actor.scope.clone(),
            key: Some(key.clone()),
            limit: 10,
            ..RunFilter::default()
        })
        .await?;
    let run = failed.into_iter().find(|run| run.origin == Origin::Timer);
    Ok(run.map(|run| TimerView {
        key,
        state: TimerState::Fired,
        at: run.scheduled_at,
        params: run.params,
        run: Some(run.id),
    }))
}

/// Read a timer
#[utoipa::path(get, path = "/api/v1/jobs/{name}/timers/{key}", operation_id = "read_timer", tag = "timers",
    params(("name" = String, Path), ("key" = String, Path)), responses((status = OK, description = "It is pending or has fired", body = TimerView), ApiError))]
pub(crate) async fn read(caller: Caller, Path(name): Path<Name>, Path(key): Path<Key, 1>) -> Result<Json<TimerView>> {
    let unknown = ApiError::new(StatusCode::NOT_FOUND, TimerView::unknown(&name, &key));
    find(&caller, &name, key).await?.map(Json).ok_or(unknown)
}

/// List a job's pending timers
#[utoipa::path(get, path = "/api/v1/jobs/{name}/timers", operation_id = "list_timers", tag = "timers", params(("name" = String, Path), TimersQuery),
    responses((status = OK, description = "A page of timers, earliest first", body = Vec<TimerView>), ApiError))]
pub(crate) async fn list(
    caller: Caller,
    Path(job): Path<Name>,
    Query(query): Query<TimersQuery>,
) -> Result<Json<Vec<TimerView>>> {
    if let Some(key) = query.key {
        return Ok(Json(Vec::from_iter(find(&caller, &job, key).await?)));
    }
    existing(&caller, &job).await?;
    let (limit, after) =
        (batch_size("limit", query.limit.unwrap_or(100))?, (query.after.unwrap_or_default(), query.after_key));
    let (mut timers, mut next) = (Vec::new(), Some(after.clone()));
    // A short page means the end, so it is filled up if timers fire between the reads.
    while let Some(from) = next.filter(|_| timers.len() < limit) {
        let page =
            caller.store.timer_page(&TimerPageRequest { job: job.clone(), from, count: limit - timers.len() }).await?;
        timers.extend(
            page.timers
                .into_iter()
                .filter(|(key, timer)| (timer.at, Some(key)) != (after.0, after.1.as_ref()))
                .map(pending),
        );
        next = page.next;
    }
    Ok(Json(timers))
}
