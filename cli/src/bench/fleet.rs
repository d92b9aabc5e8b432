//! The workloads of tasks and limits.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tickwheel_common::{
    Json, Timestamp,
    api::{TimerRequest, TriggerRequest, Triggered},
    run::{Run, RunState},
};

use super::{
    drain, finish, merged, next_second,
    rig::{Rig, wait_for},
    rounded,
};

const RUNS_A_TENANT: u32 = 5;

pub async fn map(rig: &mut Rig, n: u32) -> Result<Value> {
    let steps = r#"{"list": {"handler": "list"}, "each": {"handler": "note-item", "map": "list"}, "sum": {"handler": "sum", "after": "each"}}"#;
    let name = "map".parse().map_err(anyhow::Error::msg)?;
    rig.put([(name, n)], &serde_json::from_str(&format!(r#"{{"steps": {steps}}}"#))?).await?;
    let Triggered { run: id, .. } = rig.client.post("jobs/map/trigger", &TriggerRequest::default()).await?;
    let mut run = None::<Run>;
    let has_ended =
        async || Ok(!run.insert(rig.client.get(&format!("runs/{id}?tasks=false"), &()).await?).state.is_open());
    wait_for(Duration::from_secs(90), has_ended).await?;
    let run = run.context("the run was not read")?;
    ensure!(run.state == RunState::Succeeded, "the run is {}: {}", run.state, run.reason.unwrap_or_default());
    ensure!(
        run.result.is_some_and(|sum| sum.as_str() == (0..u64::from(n)).sum::<u64>().to_string()),
        "the sum is wrong"
    );
    let seconds = (run.finished_at.unwrap_or_default() - run.scheduled_at).0 as f64 / 1e3;
    let figures = json!({ "run_s": rounded(seconds, 3), "items_per_s": (f64::from(n) / seconds).round() as u64 });
    Ok(merged(figures, finish(rig).await?.1))
}

pub async fn tenants(rig: &mut Rig, n: u32) -> Result<Value> {
    let limited = r#"{"handler": "note", "per": {"param": "tenant", "concurrency": 1, "rate": "100/s"}}"#;
    rig.create(1, &serde_json::from_str(limited)?).await?;
    let total = n * RUNS_A_TENANT;
    let due = next_second() + (2 + i64::from(total) / if cfg!(debug_assertions) { 2000 } else { 40_000 }) * 1000;
    // Each tenant's runs are in a row, so that all but its first have to wait while later ones pass.
    let timers = (0..total).map(|index| {
        let params = Json::from_value(&json!({ "index": index, "tenant": index / RUNS_A_TENANT })).ok();
        TimerRequest {
            key: format!("{index:08}").parse().ok(),
            at: Some(Timestamp(due).into()),
            params,
            ..TimerRequest::default()
        }
    });
    rig.client.set_timers("job-0", timers.collect()).await?;
    drain(rig, total, due).await
}
