//! `trigger`, `cancel`, `pause`, `resume`, `delete` and `drain`.

use std::io;

use anyhow::{Result, anyhow, bail};
use tickwheel_common::{
    Name,
    api::{DeleteQuery, JobView, TriggerRequest, Triggered},
    run::{Run, RunId, RunState},
    shorten,
};

use super::logs::Reader;
use crate::{
    args::{Format, TriggerArgs},
    client::Client,
    output,
};

pub async fn trigger(
    client: &Client,
    TriggerArgs { job, params, key, wait, timeout, format }: TriggerArgs,
) -> Result<()> {
    let triggered: Triggered = client.post(&format!("jobs/{job}/trigger"), &TriggerRequest { params, key }).await?;
    match (format.json, wait) {
        (false, _) => output::line(triggered.run)?,
        (true, false) => output::json(&triggered)?,
        (true, true) => {}
    }
    if triggered.repeated && !format.json {
        eprintln!("the key was used before, and this is the run that it made");
    }
    if !wait {
        return Ok(());
    }
    // Standard output has the id or the JSON, for programs to read.
    let following = Reader::new(client, triggered.run, io::stderr()).follow();
    let run = match timeout {
        Some(limit) => tokio::time::timeout(limit.to_duration(), following)
            .await
            .map_err(|_| anyhow!("run {} has not ended within {limit}; it goes on", triggered.run))??,
        None => following.await?,
    };
    if format.json {
        output::json(&client.get::<Run>(&format!("runs/{}", run.id), &()).await?)?;
    }
    if run.state != RunState::Succeeded {
        bail!("the run ended as {}: {}", run.state, run.reason.unwrap_or_default());
    }
    if !format.json {
        eprintln!(
            "succeeded{}",
            run.result.map(|result| format!(": {}", shorten(result.as_str(), 2000))).unwrap_or_default()
        );
    }
    Ok(())
}

pub async fn cancel(client: &Client, id: RunId, format: Format) -> Result<()> {
    match client.post::<Run>(&format!("runs/{id}/cancel"), &()).await? {
        run if format.json => output::json(&run),
        run if run.state.is_open() => {
            output::line(format_args!("told run {id} to stop; `tickwheel logs -f {id}` waits until it has"))
        }
        run => output::line(format_args!("{} {id}", run.state)),
    }
}

pub async fn pause(client: &Client, job: &Name) -> Result<()> {
    client.post::<JobView>(&format!("jobs/{job}/pause"), &()).await?;
    output::line(format_args!("paused {job}"))
}

pub async fn resume(client: &Client, job: &Name) -> Result<()> {
    let view: JobView = client.post(&format!("jobs/{job}/resume"), &()).await?;
    let next = view.next_at.map(|at| format!("; next: {}", output::local_time(at, view.definition.shown_zone())));
    output::line(format_args!("resumed {job}{}", next.unwrap_or_default()))
}

pub async fn delete(client: &Client, job: &Name, force: bool) -> Result<()> {
    client.delete(&format!("jobs/{job}"), &DeleteQuery { owner: None, force }).await?;
    output::line(format_args!("deleted {job}"))
}

pub async fn drain(client: &Client, worker: &Name) -> Result<()> {
    client.command(&format!("workers/{worker}/drain")).await?;
    output::line(format_args!("worker {worker} takes no more runs, and ends when it has finished its own"))
}
