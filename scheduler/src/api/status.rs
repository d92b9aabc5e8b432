//! The health of the replica and of the namespace.

use std::{collections::BTreeSet, time::Duration};

use axum::{Json, extract::State, http::StatusCode};
use serde_json::{Value, json};
use tickwheel_common::{
    Name, Span,
    api::{AuditEntry, Deed, Role, Status, StatusQuery, Target, WorkerView},
    nats::Crew,
    wire::{self, Orders},
};

use super::{
    ApiError, App, Result,
    extract::{Path, Query},
};
use crate::{access::Caller, commander::Commander, store::Writes};

/// `status` is wanted most when Redis is in trouble, so it does not wait long for it.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "status", security(), responses((status = OK, description = "It is")))]
pub(super) async fn healthz() -> Json<Value> {
    Json(json!({ "alive": true }))
}

/// Whether commands can be served
#[utoipa::path(get, path = "/readyz", tag = "status", security(), responses((status = OK, description = "They can"), ApiError))]
pub(super) async fn readyz(State(app): State<App>) -> Result<Json<Value>> {
    match app.obstacles() {
        obstacles if obstacles.is_empty() => Ok(Json(json!({ "ready": true }))),
        obstacles => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, obstacles.join("; "))),
    }
}

/// List the live workers
#[utoipa::path(get, path = "/api/v1/workers", operation_id = "list_workers", tag = "status",
    responses((status = OK, description = "Workers, by name", body = Vec<WorkerView>), ApiError))]
pub(crate) async fn workers(caller: Caller) -> Json<Vec<WorkerView>> {
    let mut workers = caller.commander.engine.inspect().await.map_or_default(|inspection| inspection.fleet.0);
    workers.retain_mut(|worker| {
        worker.groups.retain(|group| caller.actor.scope.has(group));
        !worker.groups.is_empty()
    });
    Json(workers)
}

/// Have a worker finish what it runs, and end
#[utoipa::path(post, path = "/api/v1/workers/{id}/drain", operation_id = "drain_worker", tag = "status", params(("id" = String, Path)),
    responses((status = NO_CONTENT, description = "It is draining, or has ended"), ApiError))]
pub(crate) async fn drain(caller: Caller, Path(id): Path<Name>) -> Result<StatusCode> {
    caller.require(Role::Admin)?;
    let Commander { engine, nats, subjects, replica, .. } = &caller.commander;
    let find = async || engine.inspect().await?.fleet.0.into_iter().find(|worker| worker.id == id.as_str());
    let known =
        find().await.filter(|worker| caller.sees(&worker.groups)).zip(u64::from_str_radix(id.as_str(), 16).ok());
    let (worker, number) = known.ok_or_else(|| {
        ApiError::new(
            StatusCode::NOT_FOUND,
            format!("no live worker that you may drain has the id {id}; `tickwheel workers` lists them"),
        )
    })?;
    let entry = AuditEntry {
        groups: worker.groups.clone(),
        detail: Some(worker.id),
        ..caller.did(Deed::Drained, Target::Worker, worker.name)
    };
    caller.record(Writes::default(), [entry]).await?;
    let asking = async {
        while find().await.is_some_and(|worker| !worker.draining) {
            let orders = wire::encode(&Orders { replica: *replica, drain: true, ..Orders::default() });
            let _asked_again = nats.publish(subjects.worker(&Crew::of(&worker.groups), number), orders.into()).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let unheard = |_| {
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the worker has not answered; try again, or stop its process")
    };
    tokio::time::timeout(DRAIN_TIMEOUT, asking).await.map(|()| StatusCode::NO_CONTENT).map_err(unheard)
}

/// Say what is running and what is wrong
#[utoipa::path(get, path = "/api/v1/status", operation_id = "read_status", tag = "status", params(StatusQuery),
    responses((status = OK, description = "The state of the namespace", body = Status), ApiError))]
pub(crate) async fn status(
    State(app): State<App>,
    caller: Result<Caller>,
    Query(query): Query<StatusQuery>,
) -> Json<Status> {
    match caller {
        Ok(caller) => Json(describe(&caller, query).await),
        Err(_) => Json(Status { problems: app.obstacles(), ..Status::default() }),
    }
}

pub(crate) async fn describe(caller: &Caller, query: StatusQuery) -> Status {
    let problems = caller.obstacles();
    let mut status =
        Status { ready: problems.is_empty(), problems, partitions: caller.store.partitions, ..Status::default() };
    let mut warnings = BTreeSet::new();
    if let Some(inspection) = caller.commander.engine.inspect().await {
        status.workers = inspection.fleet.0.len();
        for beacon in inspection.replicas {
            status.replicas.push(beacon.view);
            warnings.extend(beacon.problems);
        }
    }
    // Counts, warnings and refused input are of all groups.
    if caller.actor.scope.is_limited() {
        status.replicas.iter_mut().for_each(|replica| replica.last_garbage = None);
        let blocked = tokio::time::timeout(COUNT_TIMEOUT, caller.blocked_jobs(Span::from_secs(2), 64)).await;
        let own = blocked
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| it.lacking.is_some() && caller.sees(&it.trouble.job.groups));
        status.problems.extend(BTreeSet::from_iter(own.map(|it| format!("runs are waiting: {}", it.trouble.why))));
        return Status { workers: workers(caller.clone()).await.0.len(), ..status };
    }
    match tokio::time::timeout(COUNT_TIMEOUT, caller.store.count_into(&mut status, query.refused.unwrap_or(10))).await {
        Ok(Ok(())) => status.counted = true,
        Ok(Err(error)) if status.ready => drop(warnings.insert(error.to_string())),
        _ => drop(warnings.insert("the counts of jobs and runs are missing, as Redis did not answer".to_owned())),
    }
    status.problems.extend(warnings);
    status
}
