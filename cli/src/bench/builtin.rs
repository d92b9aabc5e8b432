//! The workload of shell and HTTP jobs, beside the same work done bare.

use std::{process::Stdio, time::Duration};

use anyhow::{Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tickwheel_common::{
    Timestamp,
    api::{JobView, TimerRequest},
};
use tokio::process::Command;

use super::{
    next_second,
    rig::{Rig, wait_for},
};
use crate::args::WorkerArgs;

pub async fn builtin(rig: &mut Rig, n: u32) -> Result<Value> {
    let url = format!("{}/healthz", rig.client.url());
    let _worker = rig.start_builtin_worker()?;
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let spawn =
        async || Ok(Command::new("sh").args(["-c", "true"]).stdin(Stdio::null()).output().await?.status.success());
    let request = async || Ok(http.get(&url).send().await?.error_for_status()?.bytes().await.is_ok());
    Ok(json!({
        "shell": { "bare_per_s": bare(n, spawn).await?, "jobs_per_s": as_jobs(rig, "shell", json!("true"), n).await? },
        "http": {
            "bare_per_s": bare(n, request).await?,
            "jobs_per_s": as_jobs(rig, "http", json!({ "url": url, "method": "GET" }), n).await?,
        },
    }))
}

/// As many at once as `tickwheel worker` has slots.
async fn bare(n: u32, work: impl AsyncFn() -> Result<bool>) -> Result<u64> {
    let once = async |_| work().await?.ok_or_else(|| anyhow!("the bare work failed"));
    let began = std::time::Instant::now();
    stream::iter(0..n).map(Ok).try_for_each_concurrent(WorkerArgs::SLOTS as usize, once).await?;
    Ok((f64::from(n) / began.elapsed().as_secs_f64()) as u64)
}

/// From the instant at which `n` timers are due to the last success.
async fn as_jobs(rig: &Rig, kind: &str, action: Value, n: u32) -> Result<u64> {
    let due = Timestamp(next_second() + 1000);
    rig.apply([(kind.to_owned(), json!({ kind: action }))]).await?;
    let timer =
        |index: u32| TimerRequest { key: index.to_string().parse().ok(), at: Some(due.into()), ..Default::default() };
    rig.client.set_timers(kind, (0..n).map(timer).collect()).await?;
    let mut ended = due;
    let has_ended = async || {
        let job: JobView = rig.client.get(&format!("jobs/{kind}"), &()).await?;
        ended = job.last_run.map_or(due, |last| last.finished_at);
        Ok(job.totals.succeeded == u64::from(n))
    };
    ensure!(wait_for(Duration::from_mins(5), has_ended).await?, "not every {kind} job succeeded");
    Ok(u64::from(n) * 1000 / (ended - due).0.max(1) as u64)
}
