//! The least that an XXL-JOB executor does: it notes each run, and reports the results in batches.

use anyhow::{Context, Result, ensure};
use axum::{Json, Router, routing::post};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};
use tokio_util::sync::CancellationToken;

use super::node::{Fire, keep, now_ms};

const DONE: &str = r#"{"code":200}"#;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    log_id: i64,
    /// The job's index and its due time.
    executor_params: String,
}

/// Serves until `drain`, and then until every result is confirmed.
pub async fn serve(gateway: &str, drain: &CancellationToken) -> Result<()> {
    let (listener, (ended, mut results)) = (TcpListener::bind("127.0.0.1:0").await?, mpsc::unbounded_channel());
    let run = async move |Json(Run { log_id, executor_params }): Json<Run>| {
        let (index, due) = executor_params.split_once(' ').unwrap_or_default();
        keep(Fire(index.parse().unwrap_or_default(), due.parse().unwrap_or_default(), now_ms()));
        let _drained = ended.send(json!({ "logId": log_id, "handleCode": 200 }));
        DONE
    };
    let (address, router) = (listener.local_addr()?, Router::new().route("/run", post(run)).fallback(async || DONE));
    tokio::spawn(axum::serve(listener, router).into_future());
    tickwheel_common::net::install_tls();
    let http = reqwest::Client::builder().no_proxy().build()?;
    let call = async |path: &str, body: Value| {
        let reply: Value = http.post(format!("http://{gateway}/api/{path}")).json(&body).send().await?.json().await?;
        ensure!(reply["code"] == 200, "the gateway answered {reply}");
        Ok(())
    };
    let registering =
        async || Ok(call("registry", json!({ "registryKey": "default", "registryValue": address })).await.is_ok());
    super::wait_for(std::time::Duration::from_secs(10), registering)
        .await?
        .then_some(())
        .context("the gateway did not start")?;
    let mut batch = Vec::new();
    while drain.run_until_cancelled(results.recv_many(&mut batch, usize::MAX)).await.is_some() {
        call("callback", std::mem::take(&mut batch).into()).await?;
    }
    Ok(())
}
