//! `bench`: workloads on private servers and separate processes. `docs/performance.md` gives the method.

mod builtin;
mod console;
mod definitions;
mod executor;
mod fleet;
mod meter;
pub mod node;
mod rig;
mod shapes;
mod stress;
mod timers;
mod triggers;

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tickwheel_common::{
    Span,
    api::{TriggerRequest, Triggered, WorkerView},
    job::JobSpec,
    process::on_signals,
    schedule::Interval,
};
use tokio_util::sync::CancellationToken;

use self::{
    meter::{CpuMeter, memory_mib, peak_mib},
    node::{Fire, now_ms},
    rig::{Rig, wait_for},
};
use crate::{
    args::{BenchArgs, Shape, Workload},
    output,
};

const EVERY_SECOND: Interval = Interval::Elapsed(Span::from_secs(1));
const WARM_UP_MS: i64 = 5000;
/// A fire that has not started this long after the window is missed.
const GRACE_MS: i64 = 2000;
/// A low guess, which sets how far ahead a burst is due.
const CREATIONS_A_SECOND: i64 = if cfg!(debug_assertions) { 500 } else { 10_000 };

pub async fn run(args: BenchArgs) -> Result<()> {
    args.check()?;
    let stop = CancellationToken::new();
    on_signals([stop.clone()])?;
    output::json(&stop.run_until_cancelled(measure(args)).await.context("stopped")??)
}

async fn measure(args: BenchArgs) -> Result<Value> {
    let BenchArgs { workload, n, replicas, shape, fsync, console, .. } = args;
    let window = args.window.unwrap_or(15);
    let (n, workers) = match workload {
        Workload::Recurring | Workload::Burst | Workload::Gateway | Workload::Endurance => (n.unwrap_or(20_000), 1),
        Workload::Precision => (n.unwrap_or(100), 1),
        Workload::Builtin => (n.unwrap_or(2000), 1),
        Workload::Timers | Workload::Jobs | Workload::Triggers => (n.unwrap_or(100_000), 1),
        Workload::Backlog => (n.unwrap_or(10_000_000), 1),
        Workload::Map | Workload::Tenants => (n.unwrap_or(10_000), 1),
        Workload::Failover => (1, 2),
        Workload::Rolling => (n.unwrap_or(500), 2),
    };
    let replicas = replicas.map_or(if workload == Workload::Rolling { 3 } else { 1 }, usize::from);
    let mut rig = Rig::start(&args, replicas, workers).await?;
    let concurrency = rig.client.get::<Vec<WorkerView>>("workers", &()).await?.first().map(|worker| worker.slots);
    let _pages = if console { console::open(&rig.client).await? } else { Default::default() };
    let figures = match workload {
        Workload::Recurring | Workload::Precision => recurring(&mut rig, n, shape, window.into()).await?,
        Workload::Burst => burst(&mut rig, n, shape).await?,
        Workload::Gateway => gateway(&mut rig, n).await?,
        Workload::Timers => timers::set_cancel_and_drain(&mut rig, n).await?,
        Workload::Backlog => timers::backlog(&mut rig, n).await?,
        Workload::Map => fleet::map(&mut rig, n).await?,
        Workload::Tenants => fleet::tenants(&mut rig, n).await?,
        Workload::Failover => failover(&mut rig).await?,
        Workload::Endurance => stress::endurance(&mut rig, n, window.into()).await?,
        Workload::Jobs => definitions::jobs(&mut rig, n, window.into()).await?,
        Workload::Triggers => triggers::triggers(&mut rig, n).await?,
        Workload::Builtin => builtin::builtin(&mut rig, n).await?,
        Workload::Rolling => stress::rolling(&mut rig, n).await?,
    };
    let version = env!("CARGO_PKG_VERSION");
    let line = json!({ "peer": "tickwheel", "version": version, "workload": workload, "n": n, "nodes": workers as u32 * args.workers, "concurrency": concurrency });
    let settings = json!({ "shape": shape, "replicas": replicas, "fsync": fsync, "console": console });
    Ok([settings, figures].into_iter().fold(line, merged))
}

fn merged(mut first: Value, mut second: Value) -> Value {
    if let (Some(first), Some(second)) = (first.as_object_mut(), second.as_object_mut()) {
        first.append(second);
    }
    first
}

fn handled_by(handler: &str) -> JobSpec {
    JobSpec { handler: Some(handler.to_owned()), ..JobSpec::default() }
}

fn next_second() -> i64 {
    (now_ms() as i64 / 1000 + 1) * 1000
}

async fn sleep_until(ms: i64) {
    tokio::time::sleep(Duration::from_secs_f64((ms as f64 - now_ms()).max(0.0) / 1e3)).await;
}

fn rounded(value: f64, digits: i32) -> f64 {
    (value * 10_f64.powi(digits)).round() / 10_f64.powi(digits)
}

async fn seconds_for<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let began = now_ms();
    work.await.map(|_| rounded((now_ms() - began) / 1e3, 4))
}

async fn median_ms<T>(tries: usize, work: impl AsyncFn() -> Result<T>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..tries {
        times.push(seconds_for(work()).await?);
    }
    times.sort_by(f64::total_cmp);
    Ok(rounded(times[tries / 2] * 1e3, 1))
}

/// The figures of the fires that were due, of which there should be `expected`.
fn summary(due: &[Fire], expected: i64) -> Value {
    let distinct = due.iter().map(|&Fire(job, scheduled, _)| (job, scheduled)).collect::<HashSet<_>>().len();
    let mut late: Vec<f64> = due.iter().map(|&Fire(_, scheduled, started)| started - scheduled as f64).collect();
    late.sort_by(f64::total_cmp);
    let rank = |share: f64| {
        late.get(((share * late.len() as f64).ceil() as usize).saturating_sub(1)).map(|&ms| rounded(ms, 1))
    };
    json!({
        "share_fired": rounded(distinct as f64 / expected as f64, 5),
        "duplicates": due.len() - distinct,
        "lateness_ms": { "p50": rank(0.5), "p99": rank(0.99), "max": rank(1.0) },
    })
}

/// Drains the worker, so that its starts can be compared with the results in Redis.
async fn finish(rig: &mut Rig) -> Result<(Vec<Fire>, Value)> {
    let fires: Vec<Fire> = rig.nodes[0].ask("drain").await?;
    let totals = rig.totals().await?;
    let counts = json!({ "handlers_started": fires.len(), "results_recorded": totals.succeeded + totals.failed });
    Ok((fires, counts))
}

async fn recurring(rig: &mut Rig, n: u32, shape: Shape, seconds: i64) -> Result<Value> {
    rig.apply(shape.jobs(n, None)).await?;
    let begin = next_second() + WARM_UP_MS;
    let end = begin + seconds * 1000;
    sleep_until(begin).await;
    let meter = CpuMeter::start(&rig.processes());
    sleep_until(end).await;
    let usage = json!({ "cores": meter.cores(&rig.processes()), "memory_mib": memory_mib(&rig.processes()) });
    sleep_until(end + GRACE_MS).await;
    let (mut fires, counts) = finish(rig).await?;
    let started_within = fires.iter().filter(|fire| (begin..end).contains(&(fire.2 as i64))).count();
    fires.retain(|&Fire(_, scheduled, started)| (begin..end).contains(&scheduled) && started < (end + GRACE_MS) as f64);
    let summary = summary(&fires, i64::from(n) * seconds);
    let sustained = summary["share_fired"].as_f64() >= Some(0.999)
        && summary["lateness_ms"]["p99"].as_f64().is_some_and(|p99| p99 <= 1000.0);
    let rate = json!({ "fires_per_s": started_within as i64 / seconds, "sustained": sustained });
    Ok([summary, usage, counts].into_iter().fold(rate, merged))
}

async fn burst(rig: &mut Rig, n: u32, shape: Shape) -> Result<Value> {
    let due = next_second() + (2 + i64::from(n) / CREATIONS_A_SECOND) * 1000;
    rig.apply(shape.jobs(n, Some(due))).await?;
    drain(rig, n, due).await
}

/// An executor is not told the due time, so that is in the params.
async fn gateway(rig: &mut Rig, n: u32) -> Result<Value> {
    let due = next_second() + (2 + i64::from(n) / CREATIONS_A_SECOND) * 1000;
    let job = |index| merged(Shape::Plain.job(index, Some(due)), json!({ "params": format!("{index} {due}") }));
    rig.apply((0..n).map(|index| (format!("job-{index}"), job(index)))).await?;
    drain(rig, n, due).await
}

/// Times `n` runs that are due at one instant, to the last handler's start.
async fn drain(rig: &mut Rig, n: u32, due: i64) -> Result<Value> {
    ensure!(now_ms() < due as f64, "creating the runs went past their due time; the machine is too busy to measure");
    sleep_until(due).await;
    let meter = CpuMeter::start(&rig.processes());
    // A shortfall shows in the share that fired.
    wait_for(Duration::from_secs(90), async || Ok(rig.nodes[0].ask::<u32>("count").await? >= n)).await?;
    let (cores, peak) = (meter.cores(&rig.processes()), peak_mib(&rig.processes()));
    // Time for any duplicate to start.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (fires, counts) = finish(rig).await?;
    let seconds = (fires.iter().map(|fire| fire.2).reduce(f64::max).context("no job fired")? - due as f64) / 1e3;
    let summary = summary(&fires, n.into());
    let distinct = fires.len() as f64 - summary["duplicates"].as_f64().unwrap_or_default();
    let rate = json!({ "drain_s": rounded(seconds, 3), "fires_per_s": (distinct / seconds).round() as u64, "cores": cores, "peak_mib": peak });
    Ok([summary, counts].into_iter().fold(rate, merged))
}

async fn failover(rig: &mut Rig) -> Result<Value> {
    rig.create(1, &handled_by("hold")).await?;
    rig.client.post::<Triggered>("jobs/job-0/trigger", &TriggerRequest::default()).await?;
    let holder = node_that_starts(rig).await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    drop(rig.nodes.remove(holder));
    let killed = now_ms();
    node_that_starts(rig).await?;
    let fires: Vec<Fire> = rig.nodes[0].ask("take").await?;
    Ok(json!({ "rerun_after_s": rounded((fires[0].2 - killed) / 1e3, 1) }))
}

async fn node_that_starts(rig: &mut Rig) -> Result<usize> {
    let mut turn = 0;
    let started = wait_for(Duration::from_secs(110), async || {
        turn = (turn + 1) % rig.nodes.len();
        Ok(rig.nodes[turn].ask::<u32>("count").await? > 0)
    });
    ensure!(started.await?, "the run did not start");
    Ok(turn)
}
