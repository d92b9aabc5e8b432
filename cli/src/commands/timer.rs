//! `timer`.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, anyhow};
use serde_json::value::RawValue;
use tickwheel_client::Client;
use tickwheel_common::{
    Key, Name, Timestamp,
    api::{TimerAnswer, TimerOutcome, TimerRequest, TimerView, TimersQuery},
    input::{self, Invalid},
    limits,
    schedule::Zone,
    shorten,
};

use super::show::or_dash;
use crate::{
    args::{Format, TimerCommand, TimerSetArgs},
    output,
    text_file::TextFile,
};

pub async fn run(client: &Client, command: TimerCommand) -> Result<()> {
    match command {
        TimerCommand::Set(TimerSetArgs { job, key, delay, at, file, params, if_absent, format }) => {
            let timers = match &file {
                Some(path) => read_timers(path, if_absent, client.job(job.as_str()).await?.definition.zone)?,
                None => vec![TimerRequest { key, at, delay, params, if_absent }],
            };
            // A wrong zone or year would otherwise show only when the timer fires.
            let zone = match at {
                Some(_) if !format.json => Some(client.job(job.as_str()).await?.definition.zone),
                _ => None,
            };
            let answers = client.set_timers(job.as_str(), timers).await?;
            report(&answers, file.is_some(), format)?;
            if let (Some(at), Some(zone), [only]) = (at, zone, &answers[..])
                && matches!(only.outcome, TimerOutcome::Created | TimerOutcome::Moved)
                && let Ok(due) = at.resolve(zone)
            {
                let passed = if due < Timestamp::now() { ", which has passed, so it runs now" } else { "" };
                eprintln!("it is due at {}{passed}", output::local_time(due, zone));
            }
            Ok(())
        }
        TimerCommand::Cancel { job, keys, file, format } => {
            let is_bulk = keys.len() != 1;
            let keys = file.map_or(Ok(keys), |path| read_keys(&path))?;
            report(&client.cancel_timers(job.as_str(), keys).await?, is_bulk, format)
        }
        TimerCommand::Get { job, key, format } => {
            let query = TimersQuery { key: Some(key.clone()), ..TimersQuery::default() };
            let found: Vec<TimerView> = client.get(&format!("jobs/{job}/timers"), &query).await?;
            let timer = found.first().with_context(|| TimerView::unknown(&job, &key))?;
            if format.json { output::json(timer) } else { show(client, &job, found).await }
        }
        TimerCommand::List { job, limit, format } => {
            let timers = list(client, &job, limit).await?;
            if format.json { output::json(&timers) } else { show(client, &job, timers).await }
        }
    }
}

/// Reads an array of timers, or timers one after another.
fn read_timers(path: &Path, if_absent: bool, zone: Zone) -> Result<Vec<TimerRequest>> {
    let file = TextFile::read(path)?;
    let values: Result<Vec<&RawValue>, _> = match file.text.trim_start().starts_with('[') {
        true => serde_json::from_str(&file.text),
        false => serde_json::Deserializer::from_str(&file.text).into_iter().collect(),
    };
    let values = values
        .map_err(|cause| anyhow!("{}: this is not a JSON array or JSON lines ({cause}); nothing was set", file.name))?;
    let timers = values.into_iter().map(|json| {
        let timer = input::from_json::<TimerRequest>(json.get().as_bytes()).and_then(|timer| {
            timer.at.map(|at| at.resolve(zone)).transpose().map_err(|cause| Invalid::new("at", cause))?;
            timer.check().map(|()| timer)
        });
        let refuse = |fault: Invalid| anyhow!("{}: {fault}; nothing was set", file.place(file.offset_of(json.get())));
        timer.map(|timer| TimerRequest { if_absent: if_absent || timer.if_absent, ..timer }).map_err(refuse)
    });
    timers.collect()
}

/// Reads a key from each line, where it may also be a JSON string or a timer.
fn read_keys(path: &Path) -> Result<Vec<Key>> {
    let file = TextFile::read(path)?;
    let keys = file.text.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| {
        let key = match line.as_bytes()[0] {
            b'{' => input::from_json::<TimerRequest>(line.as_bytes())
                .ok()
                .and_then(|timer| timer.key)
                .ok_or("this timer has no key".to_owned()),
            b'"' => input::from_json(line.as_bytes()).map_err(|fault| fault.to_string()),
            b'[' if line.ends_with(['[', ']']) => {
                Err("this is a JSON array; write a key, or a timer, on each line".to_owned())
            }
            _ => line.parse(),
        };
        key.map_err(|cause| anyhow!("{}: {cause}; nothing was cancelled", file.place(file.offset_of(line))))
    });
    keys.collect()
}

/// One answer as its word, and many as counts after those that name a run.
fn report(answers: &[TimerAnswer], is_bulk: bool, format: Format) -> Result<()> {
    match (answers, is_bulk, format.json) {
        ([only], false, true) => output::json(only),
        (_, _, true) => output::json(&answers),
        ([only], false, _) => {
            output::line(format_args!("{}{}", only.outcome, only.run.map_or_default(|run| format!(" {run}"))))
        }
        _ => {
            let mut counts = BTreeMap::<&str, usize>::new();
            for TimerAnswer { key, outcome, run } in answers {
                *counts.entry(outcome.as_str()).or_default() += 1;
                run.iter().try_for_each(|run| output::line(format_args!("{outcome} {run} {key}")))?;
            }
            let counts: Vec<_> = counts.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
            output::line(if counts.is_empty() { "the input has no timers".to_owned() } else { counts.join(", ") })
        }
    }
}

async fn list(client: &Client, job: &Name, limit: usize) -> Result<Vec<TimerView>> {
    let mut timers: Vec<TimerView> = Vec::new();
    while timers.len() < limit {
        let (wanted, (after, after_key)) = (
            limits::BATCH_ITEMS.min(limit - timers.len()),
            timers.last().map(|last| (last.at, last.key.clone())).unzip(),
        );
        let page: Vec<_> = client
            .get(&format!("jobs/{job}/timers"), &TimersQuery { after, after_key, limit: Some(wanted), key: None })
            .await?;
        let is_last = page.len() < wanted;
        timers.extend(page);
        if is_last {
            break;
        }
    }
    Ok(timers)
}

async fn show(client: &Client, job: &Name, timers: Vec<TimerView>) -> Result<()> {
    let view = client.job(job.as_str()).await?;
    let unshown = view.timers.saturating_sub(timers.len() as u64) * u64::from(timers.len() > 1);
    let rows = timers.into_iter().map(|TimerView { key, state, at, params, run }| {
        let params = or_dash(params.map(|params| shorten(params.as_str(), 80)));
        [key.to_string(), state.to_string(), output::local_time(at, view.definition.zone), or_dash(run), params]
    });
    output::table(["KEY", "STATE", "AT", "RUN", "PARAMS"], rows, "no pending timers")?;
    if unshown > 0 {
        eprintln!("and {unshown} more; --limit shows them");
    }
    Ok(())
}
