//! `trigger`, `pause`, `resume` and `delete`.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tickwheel_common::{
    Name,
    api::{DeleteQuery, JobView, TriggerRequest, Triggered},
    run::{Run, RunId, RunState},
};

use crate::{
    args::TriggerArgs,
    client::{Client, Refused},
    output,
};

const LONGEST_POLL: Duration = Duration::from_millis(250);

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
    let run = match timeout {
        Some(limit) => tokio::time::timeout(limit.to_duration(), wait_for_end(client, triggered.run))
            .await
            .map_err(|_| anyhow!("run {} has not ended within {limit}; it goes on", triggered.run))??,
        None => wait_for_end(client, triggered.run).await?,
    };
    if format.json {
        output::json(&run)?;
    }
    if run.state != RunState::Succeeded {
        bail!("the run ended as {}: {}", run.state, run.reason.unwrap_or_default());
    }
    if !format.json {
        eprintln!("succeeded{}", run.result.map(|result| format!(": {result}")).unwrap_or_default());
    }
    Ok(())
}

/// The run goes on while schedulers restart, so the wait does too.
async fn wait_for_end(client: &Client, id: RunId) -> Result<Run> {
    let (mut pause, mut said) = (Duration::from_millis(5), None);
    loop {
        tokio::time::sleep(pause).await;
        pause = LONGEST_POLL.min(pause * 3 / 2);
        let obstacle = match client.get::<Run>(&format!("runs/{id}"), &()).await {
            Ok(run) if !run.state.is_open() => return Ok(run),
            Ok(run) => run.reason,
            Err(error) if error.downcast_ref::<Refused>().is_some_and(|refused| refused.status.is_client_error()) => {
                return Err(error);
            }
            Err(_) => Some("the scheduler does not answer; the run is stored".to_owned()),
        };
        if let Some(text) = obstacle.as_ref().filter(|_| obstacle != said && pause == LONGEST_POLL) {
            eprintln!("waiting: {}", output::printable(text));
            said = obstacle;
        }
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
