//! Exporting the runs of traced triggers to an OpenTelemetry collector, as OTLP's JSON.

use std::time::Duration;

use serde_json::{Value, json};
use tickwheel_common::{
    Timestamp, TraceParent,
    run::{Attempt, AttemptState, Run, RunId, RunState},
};
use tokio::sync::mpsc;
use url::Url;

use crate::alerts::http_client;

/// While the collector is slow, runs past this many are left out.
pub(crate) const MOST_WAITING: usize = 4096;
const RUNS_A_REQUEST: usize = 512;
const MOST_SPANS_OF_A_RUN: usize = 1000;
const GATHER: Duration = Duration::from_millis(200);

pub(crate) async fn export(mut collector: Url, mut runs: mpsc::Receiver<Box<Run>>) -> anyhow::Result<()> {
    collector.set_path(&format!("{}/v1/traces", collector.path().trim_end_matches('/')));
    let (client, mut batch, mut was_failing) = (http_client()?, Vec::new(), false);
    while runs.recv_many(&mut batch, RUNS_A_REQUEST).await > 0 {
        let spans = Vec::from_iter(batch.drain(..).flat_map(|run| spans(&run)));
        let resource = json!({ "attributes": attributes([("service.name", "tickwheel".to_owned())]) });
        let body = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "spans": spans }] }] });
        let failure =
            client.post(collector.clone()).json(&body).send().await.and_then(|it| it.error_for_status()).err();
        if !std::mem::replace(&mut was_failing, failure.is_some())
            && let Some(error) = failure
        {
            tracing::warn!("traces are being dropped: {:#}", anyhow::anyhow!(error.without_url()));
        }
        if runs.len() < RUNS_A_REQUEST {
            tokio::time::sleep(GATHER).await;
        }
    }
    // The engine has stopped, and says why itself.
    std::future::pending().await
}

fn attributes<const N: usize>(pairs: [(&str, String); N]) -> Value {
    pairs.into_iter().map(|(key, value)| json!({ "key": key, "value": { "stringValue": value } })).collect()
}

fn span(
    own: TraceParent,
    parent: TraceParent,
    name: String,
    times: [Timestamp; 2],
    error: Option<&str>,
    attributes: Value,
) -> Value {
    let [start, end] = times.map(|time| format!("{}000000", time.0));
    json!({
        "traceId": format!("{:032x}", own.trace),
        "spanId": format!("{:016x}", own.span),
        "parentSpanId": format!("{:016x}", parent.span),
        "name": name,
        "kind": 5,
        "startTimeUnixNano": start,
        "endTimeUnixNano": end,
        "attributes": attributes,
        "status": error.map_or(json!({}), |message| json!({ "code": 2, "message": message })),
    })
}

/// One for the run, and under it one for each attempt of it or of its tasks.
fn spans(run: &Run) -> Vec<Value> {
    let (Some(&trigger), Some(end)) = (run.traceparent.as_deref(), run.finished_at) else { return Vec::new() };
    let whole = trigger.span_of(run.id, 0);
    let of_attempt = |id: RunId, name: String, attempt: &Attempt| {
        let facts =
            [("tickwheel.worker", attempt.worker.to_string()), ("tickwheel.attempt", attempt.number.to_string())];
        let error = (attempt.state != AttemptState::Succeeded)
            .then(|| attempt.error.as_deref().unwrap_or(attempt.state.as_str()));
        let times = [attempt.started_at, attempt.finished_at.unwrap_or(end)];
        span(trigger.span_of(id, attempt.number), whole, name, times, error, attributes(facts))
    };
    let own = run
        .attempts
        .iter()
        .filter(|_| run.steps.is_empty())
        .map(|it| of_attempt(run.id, format!("{} attempt", run.job), it));
    let of_tasks = run.tasks.iter().flat_map(|task| {
        let step = run.steps.iter().position(|step| step.name == task.step).unwrap_or_default();
        let name = format!("{} {}", run.job, task.step.as_ref().map_or("shard", |step| step.as_str()));
        task.attempts.iter().map(move |attempt| of_attempt(run.id.task(step as u16, task.shard), name.clone(), attempt))
    });
    let facts = [("tickwheel.run", run.id.to_string()), ("tickwheel.state", run.state.to_string())];
    let error = (run.state == RunState::Failed).then(|| run.reason.as_deref().unwrap_or_default());
    let top = span(whole, trigger, run.job.to_string(), [run.scheduled_at, end], error, attributes(facts));
    [top].into_iter().chain(own).chain(of_tasks).take(MOST_SPANS_OF_A_RUN).collect()
}
