//! `why`, `backfill` and `retry`: finding out what did not run, and running it.

use anyhow::Result;
use tickwheel_client::Client;
use tickwheel_common::api::{BackfillRequest, Backfilled, JobView, Retried, RetryRequest, Triggered, Why, WhyQuery};

use crate::{
    args::{BackfillArgs, RetryArgs, WhyArgs},
    output::{self, counted},
};

pub async fn why(client: &Client, WhyArgs { job, at, schedule, format }: WhyArgs) -> Result<()> {
    let why: Why = client.get(&format!("jobs/{job}/why"), &WhyQuery { at, schedule }).await?;
    if format.json {
        return output::json(&why);
    }
    let zone = client.get::<JobView>(&format!("jobs/{job}"), &()).await?.definition.shown_zone();
    let due = why.due.map_or_default(|due| format!("due    {}\n", output::local_time(due, zone)));
    output::line(format_args!("{due}cause  {}\n{}", why.cause, output::printable(&why.explanation)))
}

pub async fn backfill(client: &Client, args: BackfillArgs) -> Result<()> {
    let BackfillArgs { job, from, to, schedule, rerun, dry_run, format } = args;
    let request = BackfillRequest { from, to, schedule, rerun, dry_run };
    let counts: Backfilled = client.post(&format!("jobs/{job}/backfill"), &request).await?;
    if format.json {
        return output::json(&counts);
    }
    output::line(format_args!("{} {}", if dry_run { "would queue" } else { "queued" }, counted(counts.queued, "run")))?;
    let left_out = [
        (counts.already_run, "that have run or are queued"),
        (counts.forgotten, "of which history no longer says whether they ran; --rerun runs them anyway"),
        (counts.pending, "that the schedule has not dealt with yet; if the job is paused, resume it first"),
    ];
    let mut left_out = left_out.into_iter().filter(|(count, _)| *count > 0);
    left_out.try_for_each(|(count, why)| output::line(format_args!("left out {} {why}", counted(count, "due time"))))
}

pub async fn retry(client: &Client, RetryArgs { run, job, since, key, format }: RetryArgs) -> Result<()> {
    let mut runs = 0;
    if let Some(id) = run {
        runs += usize::from(!client.post::<Triggered>(&format!("runs/{id}/retry"), &()).await?.repeated);
    }
    let mut request = job.map(|job| (format!("jobs/{job}/retry"), RetryRequest { since, key, failed_by: None }));
    while let Some((path, body)) = request {
        let retried: Retried = client.post(&path, &body).await?;
        runs += retried.runs;
        request = retried.more_failed_by.map(|time| (path, RetryRequest { failed_by: Some(time), ..body }));
    }
    match format.json {
        true => output::json(&Retried { runs, more_failed_by: None }),
        false => output::line(format_args!("queued {} again", counted(runs, "failed run"))),
    }
}
