//! The workloads of timers.

use std::{ops::Range, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tickwheel_common::{
    Key, Name, Timestamp,
    api::{JobView, Status, SwitchRequest, TimerAnswer, TimerOutcome, TimerRequest},
    job::JobSpec,
};

use super::{
    EVERY_SECOND, drain, finish, handled_by, merged,
    meter::memory_mib,
    next_second,
    node::{Fire, now_ms},
    rig::{Rig, wait_for},
    rounded, sleep_until, summary,
};

/// As the peers' one client does.
const AT_A_TIME: usize = 1000;
/// The index that the every-second job notes.
const NEIGHBOUR: u32 = u32::MAX;
const HOUR_MS: i64 = 3_600_000;

fn key(index: u32) -> Key {
    format!("j{index}").parse().expect("that is a valid key")
}

fn batches(all: Range<u32>) -> impl Iterator<Item = Range<u32>> {
    all.clone().step_by(AT_A_TIME).map(move |first| first..all.end.min(first + AT_A_TIME as u32))
}

fn expect(answers: &[TimerAnswer], outcome: TimerOutcome) -> Result<()> {
    ensure!(answers.iter().all(|answer| answer.outcome == outcome), "a timer was not {outcome}");
    Ok(())
}

/// Sets timers, and returns the seconds that it took.
async fn set(rig: &Rig, job: &Name, all: Range<u32>, at: i64) -> Result<f64> {
    let began = now_ms();
    for batch in batches(all) {
        let request =
            |index| TimerRequest { key: Some(key(index)), at: Some(Timestamp(at).into()), ..TimerRequest::default() };
        expect(&rig.client.set_timers(job.as_str(), batch.map(request).collect()).await?, TimerOutcome::Created)?;
    }
    Ok((now_ms() - began) / 1e3)
}

async fn timer_job(rig: &Rig) -> Result<Name> {
    rig.create(1, &handled_by("note-timer")).await?;
    "job-0".parse().map_err(anyhow::Error::msg)
}

/// Sets `n` timers for an hour from now, and gives the figures and the seconds that it took.
async fn fill(rig: &Rig, job: &Name, n: u32) -> Result<(Value, f64)> {
    let empty = rig.store_bytes().await?;
    let seconds = set(rig, job, 0..n, next_second() + HOUR_MS).await?;
    let bytes = (rig.store_bytes().await? - empty) / i64::from(n);
    Ok((json!({ "creates_per_s": (f64::from(n) / seconds).round() as u64, "bytes_per_timer": bytes }), seconds))
}

pub async fn set_cancel_and_drain(rig: &mut Rig, n: u32) -> Result<Value> {
    let job = timer_job(rig).await?;
    let (created, seconds) = fill(rig, &job, n).await?;
    let began = now_ms();
    for batch in batches(0..n) {
        expect(&rig.client.cancel_timers(job.as_str(), batch.map(key).collect()).await?, TimerOutcome::Cancelled)?;
    }
    let cancelled = json!({ "cancels_per_s": (f64::from(n) * 1e3 / (now_ms() - began)).round() as u64 });
    let due = next_second() + (2.0 + 1.5 * seconds).ceil() as i64 * 1000;
    set(rig, &job, n..2 * n, due).await?;
    Ok([cancelled, drain(rig, n, due).await?].into_iter().fold(created, merged))
}

pub async fn backlog(rig: &mut Rig, n: u32) -> Result<Value> {
    let job = timer_job(rig).await?;
    let (created, _) = fill(rig, &job, n).await?;
    let at_rest = memory_mib(&rig.processes());

    let overdue = n.div_ceil(10);
    let neighbour = JobSpec { every: Some(EVERY_SECOND), ..handled_by("note") };
    // In the same partition, so that they share its commits as well as the worker.
    let partitions = rig.client.get::<Status>("status", &()).await?.partitions;
    let mut names = (0..).filter_map(|index| format!("neighbour-{index}").parse::<Name>().ok());
    let name = names.find(|name| name.partition(partitions) == job.partition(partitions)).context("no name fits")?;
    rig.put([(name, NEIGHBOUR)], &neighbour).await?;
    rig.client.pause(job.as_str(), SwitchRequest::default()).await?;
    let long_ago = next_second() - HOUR_MS;
    set(rig, &job, n..n + overdue, long_ago).await?;
    let began = next_second() + 500;
    sleep_until(began).await;
    rig.client.resume(job.as_str(), SwitchRequest::default()).await?;
    let mut peak = 0.0_f64;
    let has_drained = async || {
        peak = peak.max(memory_mib(&rig.processes()).get("scheduler").copied().unwrap_or_default());
        Ok(rig.client.get::<JobView>(&format!("jobs/{job}"), &()).await?.totals.succeeded >= u64::from(overdue))
    };
    ensure!(wait_for(Duration::from_mins(10), has_drained).await?, "the overdue timers did not drain");
    let ended = next_second();
    sleep_until(ended + 500).await;

    // The first timer that comes due after the kill shows how long the takeover lasts.
    let probes = next_second();
    let probe = |index: u32| TimerRequest {
        key: Some(key(2 * n + index)),
        at: Some(Timestamp(probes + i64::from(index) * 10).into()),
        ..TimerRequest::default()
    };
    rig.client.set_timers(job.as_str(), (0..1000).map(probe).collect()).await?;
    let killed = rig.kill_holder_of(&job).await?;
    let (fires, counts) = finish(rig).await?;
    let after_kill = fires.iter().filter(|fire| fire.0 >= 2 * n && fire.0 != NEIGHBOUR && fire.1 as f64 > killed);
    let resumed = after_kill.map(|fire| fire.2).reduce(f64::min).context("no timer fired after the takeover")?;
    let is_neighbours = |fire: &&Fire| fire.0 == NEIGHBOUR && (began..=ended).contains(&fire.1);
    let neighbours: Vec<_> = fires.iter().filter(is_neighbours).copied().collect();
    let last_overdue = fires.iter().filter(|fire| fire.1 == long_ago).map(|fire| fire.2).fold(0.0, f64::max);
    let figures = json!({
        "memory_mib": at_rest,
        "scheduler_peak_mib": peak,
        "overdue": overdue,
        "fires_per_s": (f64::from(overdue) * 1e3 / (last_overdue - began as f64)).round() as u64,
        "neighbour": summary(&neighbours, (ended - began) / 1000 + 1),
        "takeover_s": rounded((resumed - killed) / 1e3, 2),
    });
    Ok([figures, counts].into_iter().fold(created, merged))
}
