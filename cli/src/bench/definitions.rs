//! The workload of very many jobs that are not due: changing them, reading them, and what they cost at rest.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tickwheel_common::{Name, Span, job::JobSpec, schedule::Interval};

use super::{
    console, finish, handled_by, median_ms,
    meter::{CpuMeter, memory_mib, peak_mib},
    node::now_ms,
    rig::{Rig, wait_for},
    rounded, seconds_for,
};

/// By then a job that was used has left the scheduler's memory.
const SETTLING: Duration = Duration::from_secs(5);

/// A job on each day, two to twenty-three hours from now.
fn daily_cron(index: u32) -> String {
    let hour = (now_ms() as u64 / 3_600_000 % 24) as u32;
    let minute = (hour * 60 + 180 + index % 1200) % 1440;
    format!("{} {} * * *", minute % 60, minute / 60)
}

pub async fn jobs(rig: &mut Rig, n: u32, seconds: u64) -> Result<Value> {
    let file = rig.path("jobs.toml");
    let write = |retries: u32| {
        let job = |index| {
            let cron = daily_cron(index);
            format!(
                "[jobs.job-{index}]\ncron = \"{cron}\"\nhandler = \"note\"\nretries = {retries}\nparams = {{ index = {index} }}\n"
            )
        };
        fs::write(&file, (0..n).map(job).collect::<String>())
    };
    let apply = async || seconds_for(rig.run_command(&["apply".as_ref(), file.as_os_str()])).await;
    write(0)?;
    let (created, unchanged) = (apply().await?, apply().await?);
    write(1)?;
    let (changed, exported) = (apply().await?, seconds_for(rig.run_command(&["export".as_ref()])).await?);
    let inbox = seconds_for(edit_through_inbox(rig, n)).await?;

    let (middle, mut pages) = (format!("job-{}", n / 2), serde_json::Map::new());
    for (name, path) in [
        ("jobs", format!("jobs?limit=100&after={middle}")),
        ("runs", "runs".to_owned()),
        ("why", format!("jobs/{middle}/why")),
        ("status", "status".to_owned()),
    ] {
        pages.insert(name.to_owned(), median_ms(5, async || rig.client.get::<Value>(&path, &()).await).await?.into());
    }
    let (page, mut console_pages) = (console::session(&rig.client).await?, serde_json::Map::new());
    for (name, path) in [
        ("overview", "/".to_owned()),
        ("jobs", format!("/jobs?after={middle}")),
        ("search_start", format!("/jobs?search={middle}")),
        ("search_within", format!("/jobs?search={}", n / 2)),
        ("filter", "/jobs?group=nobody".to_owned()),
    ] {
        let read = async || Ok(page(&path).send().await?.error_for_status()?.text().await?);
        console_pages.insert(name.to_owned(), median_ms(5, read).await?.into());
    }

    tokio::time::sleep(SETTLING).await;
    let meter = CpuMeter::start(&rig.processes());
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    let at_rest = json!({ "cores": meter.cores(&rig.processes()), "memory_mib": memory_mib(&rig.processes()) });
    Ok(json!({
        "apply_s": { "created": created, "unchanged": unchanged, "changed": changed },
        "export_s": exported,
        "inbox_s": inbox,
        "page_ms": pages,
        "console_ms": console_pages,
        "at_rest": at_rest,
        "peak_mib": peak_mib(&rig.processes()),
        "takeover_s": takeover(rig).await?,
    }))
}

async fn edit_through_inbox(rig: &Rig, n: u32) -> Result<()> {
    for batch in Vec::from_iter(0..n).chunks(1000) {
        let mut entries = redis::pipe();
        for &index in batch {
            let job =
                json!({ "cron": daily_cron(index), "handler": "note", "retries": 2, "params": { "index": index } });
            entries.cmd("XADD").arg(&["tickwheel:inbox", "*", "job", &format!("job-{index}"), "put", &job.to_string()]);
        }
        rig.ask_redis::<()>(&entries).await?;
    }
    let is_read = async || Ok(rig.ask_redis::<(u64,)>(redis::pipe().cmd("XLEN").arg("tickwheel:inbox")).await?.0 == 0);
    ensure!(wait_for(Duration::from_mins(10), is_read).await?, "the inbox was not read");
    Ok(())
}

/// The seconds from `kill -9` of a holder to the next start in one of its partitions.
async fn takeover(rig: &mut Rig) -> Result<f64> {
    let probe: Name = "probe".parse().map_err(anyhow::Error::msg)?;
    rig.put([(probe.clone(), 0)], &JobSpec { every: Some(Interval::Elapsed(Span(100))), ..handled_by("note") }).await?;
    let killed = rig.kill_holder_of(&probe).await?;
    let fires = finish(rig).await?.0.into_iter().filter(|fire| fire.1 as f64 > killed);
    let resumed = fires.map(|fire| fire.2).reduce(f64::min).context("nothing fired after the takeover")?;
    Ok(rounded((resumed - killed) / 1e3, 2))
}
