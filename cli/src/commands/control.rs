//! `trigger`, `cancel`, `pause`, `resume`, `delete` and `drain`.

use std::io;

use anyhow::{Result, anyhow, bail};
use tickwheel_client::Client;
use tickwheel_common::{
    Name, Timestamp,
    api::{SwitchRequest, Switched, WorkerView},
    run::{RunId, RunState},
    shorten,
};

use super::logs::Reader;
use crate::{
    args::{Format, SwitchArgs, TriggerArgs, Usage},
    output,
};

pub async fn trigger(
    client: &Client,
    TriggerArgs { job, params, key, wait, timeout, format }: TriggerArgs,
) -> Result<()> {
    let triggered = client.trigger(job.as_str(), &params, key.as_ref().map(|key| key.as_str())).await?;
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
        output::json(&client.run(run.id).await?)?;
    }
    if run.state != RunState::Succeeded {
        bail!("the run ended as {}: {}", run.state, run.reason.unwrap_or_default());
    }
    if !format.json {
        eprintln!("succeeded{}", run.result.map_or_default(|result| format!(": {}", shorten(result.as_str(), 2000))));
    }
    Ok(())
}

pub async fn cancel(client: &Client, id: RunId, format: Format) -> Result<()> {
    match client.cancel(id).await? {
        run if format.json => output::json(&run),
        run if run.state.is_open() => {
            output::line(format_args!("told run {id} to stop; `tickwheel logs -f {id}` waits until it has"))
        }
        run => output::line(format_args!("{} {id}", run.state)),
    }
}

/// With `pause` it pauses, or stops if that is true. Without, it resumes.
pub async fn switch(
    client: &Client,
    SwitchArgs { job, group, at, delay }: SwitchArgs,
    pause: Option<bool>,
) -> Result<()> {
    let (verb, done) = if pause.is_some() { ("pause", "paused") } else { ("resume", "resumed") };
    let zone = match &job {
        Some(job) if at.is_some() => Some(client.job(job.as_str()).await?.definition.shown_zone()),
        _ => None,
    };
    if zone.is_none() && at.is_some_and(|at| !at.is_exact()) {
        bail!(Usage(
            "--at: a group's jobs may be in several zones; give the offset, like 2027-03-01T02:00:00+08:00".to_owned()
        ));
    }
    let at = at
        .map(|at| at.resolve(zone.unwrap_or_default()))
        .transpose()
        .map_err(|cause| Usage(format!("--at: {cause}")))?;
    if let Some(at) = at.filter(|&at| at < Timestamp::now()) {
        bail!("--at: {at} has passed; give a later time, or none. `backfill` runs past due times");
    }
    let how = SwitchRequest { at: at.or(delay.map(|delay| Timestamp::now() + delay)), stop: pause == Some(true) };
    let done = how
        .at
        .map_or(done.to_owned(), |at| format!("at {}, will {verb}", output::local_time(at, zone.unwrap_or_default())));
    let Some(job) = job else {
        let group = group.expect("clap asks for a job or a group");
        let Switched { jobs, stopped } = client.post(&format!("groups/{group}/{verb}"), &how).await?;
        let left = if stopped > 0 {
            format!("; {} left alone", output::counted(stopped, "stopped job"))
        } else {
            String::new()
        };
        return output::line(format_args!("{done} {} of {group}{left}", output::counted(jobs, "job")));
    };
    let view =
        if pause.is_some() { client.pause(job.as_str(), how).await? } else { client.resume(job.as_str(), how).await? };
    let next = view.next_at.map(|at| format!("; next: {}", output::local_time(at, view.definition.shown_zone())));
    output::line(format_args!("{done} {job}{}", next.unwrap_or_default()))
}

pub async fn delete(client: &Client, job: &Name, force: bool) -> Result<()> {
    client.delete_job(job.as_str(), force).await?;
    output::line(format_args!("deleted {job}"))
}

pub async fn drain(client: &Client, worker: &str) -> Result<()> {
    let live: Vec<WorkerView> = client.get("workers", &()).await?;
    let meant = live.iter().filter(|it| it.id == worker || it.name == worker);
    match Vec::from_iter(meant.map(|it| it.id.as_str()))[..] {
        [] => bail!("no live worker has the id or name {worker}; `tickwheel workers` lists them"),
        [id] => client.command(&format!("workers/{id}/drain")).await?,
        ref ids => {
            bail!("{} workers are named {worker}; give one of their ids: {}", ids.len(), shorten(&ids.join(", "), 400))
        }
    }
    output::line(format_args!("worker {worker} takes no more runs, and ends when it has finished its own"))
}
