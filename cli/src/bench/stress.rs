//! The workloads that show limits and not speed: a long or excessive load, and a rolling restart.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tickwheel_common::{Span, Timestamp, api::Totals, job::JobSpec, run::Run, schedule::Interval};

use super::{
    CREATIONS_A_SECOND, EVERY_SECOND, handled_by, median_ms, merged,
    meter::memory_mib,
    next_second,
    node::{Fire, now_ms},
    rig::{Rig, wait_for},
    sleep_until, summary,
};

const SAMPLES: i64 = 10;
const LISTINGS: i64 = 21;
const ROLLING_PERIOD: Span = Span(100);
const ROUNDS: usize = 3;

/// `n` jobs on every second for `seconds`, of which one in a hundred fails and logs a line.
pub async fn endurance(rig: &mut Rig, n: u32, seconds: i64) -> Result<Value> {
    let begin = next_second() + (1 + i64::from(n) / CREATIONS_A_SECOND) * 1000;
    let (start, end) = (Some(Timestamp(begin).into()), Some(Timestamp(begin + seconds * 1000 - 1).into()));
    rig.create(n, &JobSpec { every: Some(EVERY_SECOND), start, end, ..handled_by("count") }).await?;
    ensure!(now_ms() < begin as f64, "creating the jobs went past their start; the machine is too busy to measure");
    let (owners, mut samples, mut before) = (rig.lease_owners().await?, Vec::new(), (begin as f64, 0));
    // Taking a sample lasts a second.
    let count = SAMPLES.min(seconds);
    for sample in 1..=count {
        sleep_until(begin + seconds * 1000 * sample / count).await;
        let (runs, at) = (rig.nodes[0].ask::<u64>("count").await?, now_ms());
        let (then, earlier) = std::mem::replace(&mut before, (at, runs));
        samples.push(json!({
            "runs": runs,
            "fires_per_s": ((runs - earlier) as f64 * 1e3 / (at - then)).round(),
            "memory_mib": memory_mib(&rig.processes()),
            "stored_mib": rig.store_bytes().await? >> 20,
            "list_failures_ms": time_failure_listing(rig).await?,
        }));
    }
    let (due, mut totals) = (u64::from(n) * seconds as u64, Totals::default());
    let is_settled = async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        totals = rig.totals().await?;
        Ok(totals.succeeded + totals.failed + totals.missed >= due)
    };
    wait_for(Duration::from_mins(5), is_settled).await?;
    Ok(json!({
        "samples": samples,
        "due": due,
        "handlers_started": rig.nodes[0].ask::<u64>("count").await?,
        "recorded": totals,
        "kept_its_leases": rig.lease_owners().await? == owners,
    }))
}

/// A listing waits behind the runs of the moment, so it is tried all over a second. The least time is its own cost.
async fn time_failure_listing(rig: &Rig) -> Result<Value> {
    let (begin, mut times) = (now_ms() as i64, Vec::new());
    for listing in 0..LISTINGS {
        sleep_until(begin + 1000 * listing / LISTINGS).await;
        times.push(median_ms(1, async || rig.client.get::<Vec<Run>>("runs?state=failed&limit=50", &()).await).await?);
    }
    times.sort_by(f64::total_cmp);
    Ok(json!({ "least": times[0], "median": times[times.len() / 2] }))
}

/// Stops and starts each scheduler and each worker in turn, while `n` jobs fire ten times a second.
pub async fn rolling(rig: &mut Rig, n: u32) -> Result<Value> {
    rig.create(n, &JobSpec { every: Some(Interval::Elapsed(ROLLING_PERIOD)), ..handled_by("note") }).await?;
    let (begin, mut fires) = (next_second() + 1000, Vec::<Fire>::new());
    sleep_until(begin).await;
    for _ in 0..ROUNDS {
        for _ in 0..rig.schedulers.len() {
            rig.schedulers.remove(0).stop().await?;
            rig.add_scheduler().await?;
        }
        for _ in 0..rig.nodes.len() {
            fires.extend(rig.nodes.remove(0).ask::<Vec<Fire>>("drain").await?);
            rig.add_worker().await?;
        }
    }
    let end = next_second();
    sleep_until(end + 1000).await;

    for node in &mut rig.nodes {
        fires.extend(node.ask::<Vec<Fire>>("drain").await?);
    }
    fires.retain(|&Fire(_, scheduled, _)| (begin..end).contains(&scheduled));
    let restarts = json!({ "restarts": ROUNDS * (rig.schedulers.len() + rig.nodes.len()), "fires": fires.len() });
    Ok(merged(summary(&fires, i64::from(n) * (end - begin) / ROLLING_PERIOD.0), restarts))
}
