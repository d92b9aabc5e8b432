//! The health of the replica and of the namespace.

use std::{collections::BTreeSet, time::Duration};

use axum::{Json, extract::State, http::StatusCode};
use serde_json::{Value, json};
use tickwheel_common::api::{Status, StatusQuery, WorkerView};

use super::{ApiError, App, Result, extract::Query};
use crate::services::Services;

/// `status` is wanted most when Redis is in trouble, so it does not wait long for it.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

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
pub(super) async fn workers(services: Services) -> Json<Vec<WorkerView>> {
    Json(services.commander.engine.inspect().await.map(|inspection| inspection.fleet.0).unwrap_or_default())
}

/// Say what is running and what is wrong
#[utoipa::path(get, path = "/api/v1/status", operation_id = "read_status", tag = "status", params(StatusQuery),
    responses((status = OK, description = "The state of the namespace", body = Status), ApiError))]
pub(super) async fn status(State(app): State<App>, Query(query): Query<StatusQuery>) -> Json<Status> {
    let problems = app.obstacles();
    let mut status = Status { ready: problems.is_empty(), problems, ..Status::default() };
    let Some(services) = app.started.get() else { return Json(status) };
    status.partitions = services.store.partitions;
    let mut warnings = BTreeSet::new();
    if let Some(inspection) = services.commander.engine.inspect().await {
        status.workers = inspection.fleet.0.len();
        for beacon in inspection.replicas {
            status.replicas.push(beacon.view);
            warnings.extend(beacon.problems);
        }
    }
    match tokio::time::timeout(COUNT_TIMEOUT, services.store.count_into(&mut status, query.refused.unwrap_or(10))).await
    {
        Ok(Ok(())) => status.counted = true,
        Ok(Err(error)) if status.ready => drop(warnings.insert(error.to_string())),
        _ => drop(warnings.insert("the counts of jobs and runs are missing, as Redis did not answer".to_owned())),
    }
    status.problems.extend(warnings);
    Json(status)
}
