//! `apply`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, bail};
use reqwest::StatusCode;
use serde::Serialize;
use serde_json::value::RawValue;
use tickwheel_common::{
    Name, Timestamp,
    api::{Applied, Change},
    job::Job,
    shorten,
};

use crate::{
    args::{ApplyArgs, Common},
    client::{Client, Refused},
    job_file::Contents,
    output,
};

const TIMES_SHOWN: usize = 3;

/// What became, or would become, of one job.
#[derive(Serialize)]
struct Report<'a> {
    name: Name,
    change: Change,
    before: Option<Job>,
    after: Option<&'a Job>,
    next_before: Vec<Timestamp>,
    next_after: Vec<Timestamp>,
    error: Option<String>,
}

impl<'a> Report<'a> {
    fn new(Applied { name, change, before, error }: Applied, after: Option<&'a Job>, now: Timestamp) -> Self {
        let next = |job: Option<&Job>| {
            job.and_then(|job| job.schedule.as_ref())
                .iter()
                .flat_map(|schedule| schedule.times(now).take(TIMES_SHOWN))
                .collect()
        };
        Self { name, change, next_before: next(before.as_ref()), next_after: next(after), before, after, error }
    }
}

pub async fn run(args: ApplyArgs, common: &Common) -> Result<()> {
    let contents = Contents::read(&args.paths)?;
    apply(&Client::find(common)?, &contents, &args).await
}

pub async fn apply(client: &Client, contents: &Contents, args: &ApplyArgs) -> Result<()> {
    if args.prune && contents.jobs.is_empty() {
        bail!(
            "the input has no jobs, and --prune would delete all of the owner's; check the paths, or use `tickwheel delete`"
        );
    }
    let (all, owner): (Vec<_>, _) = (contents.jobs.iter().collect(), args.owner.as_ref());
    // Only the scheduler knows of owners and of what is new, so a dry run completes the check.
    let mut applied = client.apply(&all, owner, true).await?;
    if let Some(error) = contents.refuse(applied.iter().filter_map(|job| Some((&job.name, job.error.as_deref()?)))) {
        return Err(error);
    }
    if !args.dry_run {
        let changing = applied.iter_mut().zip(&all).filter(|(plan, _)| plan.change != Change::Unchanged);
        let (plans, jobs): (Vec<_>, Vec<_>) = changing.map(|(plan, job)| (plan, *job)).unzip();
        plans.into_iter().zip(client.apply(&jobs, owner, false).await?).for_each(|(plan, outcome)| *plan = outcome);
    }
    let refused = applied.iter().filter(|job| job.change == Change::Refused).count();
    let now = Timestamp::now();
    let mut reports: Vec<_> =
        applied.into_iter().zip(&all).map(|(applied, (_, job))| Report::new(applied, Some(job), now)).collect();
    if args.prune && refused == 0 {
        reports.extend(prune(client, contents, args).await?.into_iter().map(|deleted| Report::new(deleted, None, now)));
    }
    if args.format.json { output::json(&reports) } else { describe(&reports, args.dry_run) }?;
    if refused > 0 {
        bail!("{} not applied; it is safe to apply the same files again", output::counted(refused, "job"));
    }
    Ok(())
}

async fn prune(client: &Client, contents: &Contents, args: &ApplyArgs) -> Result<Vec<Applied>> {
    let kept: HashSet<_> = contents.jobs.iter().map(|(name, _)| name).collect();
    let mut deleted = Vec::new();
    for job in client
        .jobs(None, usize::MAX)
        .await?
        .into_iter()
        .filter(|job| job.owner == args.owner && !kept.contains(&job.name))
    {
        if !args.dry_run
            && let Err(error) = client.delete_job(&job.name, job.owner).await
            && error.downcast_ref::<Refused>().is_none_or(|refused| refused.status != StatusCode::NOT_FOUND)
        {
            return Err(error.context(format!("the jobs were applied, but {} could not be pruned", job.name)));
        }
        deleted.push(Applied { name: job.name, change: Change::Deleted, before: Some(job.definition), error: None });
    }
    Ok(deleted)
}

fn describe(reports: &[Report<'_>], dry_run: bool) -> Result<()> {
    let mut lines = Vec::new();
    for report in reports.iter().filter(|report| report.change != Change::Unchanged) {
        lines.push(format!("{} {}", report.change, report.name));
        lines.extend(report.error.iter().map(|error| format!("  {error}")));
        if let (Some(before), Some(after)) = (&report.before, report.after) {
            lines.extend(differences(before, after)?);
        }
        let moved = report.before.is_some() && report.next_before != report.next_after;
        if let Some(before) = report.before.as_ref().filter(|_| moved) {
            lines.push(format!("  next before: {}", times(&report.next_before, before)));
        }
        if let Some(after) = report.after.filter(|_| report.error.is_none() && (moved || !report.next_after.is_empty()))
        {
            lines.push(format!(
                "  {} {}",
                if moved { "next after: " } else { "next:" },
                times(&report.next_after, after)
            ));
        }
    }
    let counts = [Change::Created, Change::Updated, Change::Deleted, Change::Unchanged, Change::Refused]
        .map(|change| (reports.iter().filter(|report| report.change == change).count(), change));
    let counts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, change)| format!("{count} {change}")).collect();
    let summary = if counts.is_empty() { "the input has no jobs".to_owned() } else { counts.join(", ") };
    lines.push(if dry_run { format!("{summary} (a dry run: nothing was changed)") } else { summary });
    output::line(output::printable(&lines.join("\n")))
}

fn times(times: &[Timestamp], job: &Job) -> String {
    let times: Vec<_> = times.iter().map(|&time| output::local_time(time, job.zone)).collect();
    if times.is_empty() { "none".to_owned() } else { times.join(", ") }
}

/// A line for each field that differs.
fn differences<'a>(before: &'a Job, after: &'a Job) -> Result<Vec<String>> {
    let fields = |job: &'a Job| serde_json::from_str::<BTreeMap<&str, &RawValue>>(job.source());
    let (before, after) = (fields(before)?, fields(after)?);
    let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let values = names
        .into_iter()
        .map(|name| (name, [&before, &after].map(|fields| fields.get(name).map_or("none", |value| value.get()))));
    let lines: Vec<_> = values
        .filter(|(_, [old, new])| old != new)
        .map(|(name, [old, new])| format!("  {name}: {} -> {}", shorten(old, 100), shorten(new, 100)))
        .collect();
    Ok(if lines.is_empty() { vec!["  it has an owner now".to_owned()] } else { lines })
}
