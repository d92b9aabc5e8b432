//! `apply`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::StatusCode;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tickwheel_client::{Client, Refused};
use tickwheel_common::{
    Span, Timestamp,
    api::{Applied, Change, DeleteQuery, JobView, Kind},
    input::Invalid,
    job::Job,
    schedule::Zone,
    shorten,
};

use crate::{
    args::{ApplyArgs, Common},
    job_file::Contents,
    output,
};

/// How far ahead a clock change that meets a due time is pointed out.
const NOTES_AHEAD: Span = Span::from_secs(366 * 86_400);
const DELETES_AT_ONCE: usize = 64;

/// What became, or would become, of one job or calendar.
#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    applied: Applied,
    after: Option<Box<RawValue>>,
    notes: Vec<String>,
    #[serde(skip)]
    job: Option<&'a Job>,
}

impl<'a> Report<'a> {
    fn new(applied: Applied, after: Option<&impl Serialize>, job: Option<&'a Job>) -> Result<Self> {
        let (now, is_changed) = (Timestamp::now(), matches!(applied.change, Change::Created | Change::Updated));
        let shown = applied.next_after.last().copied().unwrap_or(now);
        let schedules = job.iter().filter(|_| is_changed).flat_map(|job| &job.schedules);
        let notes = schedules.flat_map(|schedule| {
            let name = schedule.name.as_ref().map_or_default(|name| format!("schedule {name}: "));
            schedule.notes(now, shown, now + NOTES_AHEAD).into_iter().map(move |note| format!("{name}{note}"))
        });
        Ok(Self {
            notes: notes.collect(),
            after: after.filter(|_| is_changed).map(to_raw_value).transpose()?,
            applied,
            job,
        })
    }
}

pub async fn run(args: ApplyArgs, common: &Common) -> Result<()> {
    let contents = Contents::read(&args.paths)?;
    apply(&crate::connect::client(common)?, &contents, &args).await
}

pub async fn apply(client: &Client, contents: &Contents, args: &ApplyArgs) -> Result<()> {
    if args.prune && contents.jobs.is_empty() {
        bail!(
            "the input has no jobs, and --prune would delete all of the owner's; check the paths, or use `tickwheel delete`"
        );
    }
    let (calendars, jobs, owner) = (&contents.calendars, Vec::from_iter(&contents.jobs), args.owner.as_ref());
    let send = async |jobs: &[&_], dry_run| {
        let bar = output::progress(if dry_run { "checking" } else { "applying" }, jobs.len());
        client.apply_all(calendars, jobs, owner, dry_run, |count| bar.inc(count as u64)).await
    };
    // Only the scheduler knows of owners, of other calendars and of what is new, so a dry run completes the check.
    let mut applied = send(&jobs, true).await.map_err(|error| {
        let faults = error.downcast_ref::<Refused>().into_iter().flat_map(|refused| refused.errors.clone());
        contents.refuse(faults).unwrap_or(error)
    })?;
    let faults = applied.iter().filter_map(|job| Some(Invalid::new(format!("jobs.{}", job.name), job.error.as_ref()?)));
    if let Some(error) = contents.refuse(faults) {
        return Err(error);
    }
    if !args.dry_run {
        let (of_calendars, of_jobs) = applied.split_at_mut(calendars.len());
        let changing = of_jobs.iter_mut().zip(&jobs).filter(|(plan, _)| plan.change != Change::Unchanged);
        let (plans, jobs): (Vec<_>, Vec<_>) = changing.map(|(plan, job)| (plan, *job)).unzip();
        let outcomes = send(&jobs, false).await?;
        of_calendars.iter_mut().chain(plans).zip(outcomes).for_each(|(plan, outcome)| *plan = outcome);
    }
    let refused = applied.iter().filter(|job| job.change == Change::Refused).count();
    let of_jobs = applied
        .split_off(calendars.len())
        .into_iter()
        .zip(&jobs)
        .map(|(applied, (_, job))| Report::new(applied, Some(job), Some(job)));
    let of_calendars =
        applied.into_iter().zip(calendars).map(|(applied, (_, it))| Report::new(applied, Some(it), None));
    let mut reports = of_calendars.chain(of_jobs).collect::<Result<Vec<_>>>()?;
    if args.prune && refused == 0 {
        for deleted in prune(client, contents, args).await? {
            reports.push(Report::new(deleted, None::<&Job>, None)?);
        }
    }
    if args.format.json { output::json(&reports) } else { describe(&reports, args.dry_run) }?;
    if refused > 0 {
        bail!("{} not applied; it is safe to apply the same files again", output::counted(refused, "job"));
    }
    Ok(())
}

async fn prune(client: &Client, contents: &Contents, args: &ApplyArgs) -> Result<Vec<Applied>> {
    let kept: HashSet<_> = contents.jobs.iter().map(|(name, _)| name).collect();
    let all = client.jobs(Default::default()).await?;
    let gone: Vec<_> = all.into_iter().filter(|job| job.owner == args.owner && !kept.contains(&job.name)).collect();
    if let Some(job) = gone.iter().find(|job| job.timers > 0) {
        bail!(
            "nothing is pruned, as job {} has pending timers; cancel them, or use `tickwheel delete --force`",
            job.name
        );
    }
    let progress = output::progress("pruning", gone.len());
    let delete = async |job: JobView| {
        if !args.dry_run
            && let Err(error) =
                client.delete(&format!("jobs/{}", job.name), &DeleteQuery { owner: job.owner, force: false }).await
            && error.downcast_ref::<Refused>().is_none_or(|refused| refused.status != StatusCode::NOT_FOUND)
        {
            return Err(error.context(format!("the jobs were applied, but {} could not be pruned", job.name)));
        }
        progress.inc(1);
        Ok(Applied {
            before: Some(to_raw_value(&job.definition)?),
            ..Applied::new(Kind::Job, job.name, Change::Deleted)
        })
    };
    stream::iter(gone).map(delete).buffered(DELETES_AT_ONCE).try_collect().await
}

fn describe(reports: &[Report<'_>], dry_run: bool) -> Result<()> {
    let mut lines = Vec::new();
    for Report { applied, after, notes, job } in
        reports.iter().filter(|report| report.applied.change != Change::Unchanged)
    {
        let kind = if applied.kind == Kind::Calendar { "calendar " } else { "" };
        lines.push(format!("{} {kind}{}", applied.change, applied.name));
        lines.extend(applied.error.iter().map(|error| format!("  {error}")));
        if let (Some(before), Some(after)) = (&applied.before, after) {
            lines.extend(differences(before, after)?);
        }
        let zone = job.map_or_default(|job| job.shown_zone());
        if applied.next_before != applied.next_after && applied.before.is_some() {
            lines.push(format!("  next before: {}", times(&applied.next_before, zone)));
            lines.push(format!("  next after:  {}", times(&applied.next_after, zone)));
        } else if !applied.next_after.is_empty() {
            lines.push(format!("  next: {}", times(&applied.next_after, zone)));
        }
        lines.extend(notes.iter().map(|note| format!("  note: {note}")));
    }
    let counts = [Change::Created, Change::Updated, Change::Deleted, Change::Unchanged, Change::Refused]
        .map(|change| (reports.iter().filter(|report| report.applied.change == change).count(), change));
    let counts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, change)| format!("{count} {change}")).collect();
    let summary = if counts.is_empty() { "the input has no jobs".to_owned() } else { counts.join(", ") };
    lines.push(if dry_run { format!("{summary} (a dry run: nothing was changed)") } else { summary });
    output::line(output::printable(&lines.join("\n")))
}

fn times(times: &[Timestamp], zone: Zone) -> String {
    let times: Vec<_> = times.iter().map(|&time| output::local_time(time, zone)).collect();
    if times.is_empty() { "none".to_owned() } else { times.join(", ") }
}

/// A definition's fields, with those of each step by themselves.
fn fields(definition: &RawValue) -> Result<BTreeMap<String, &RawValue>> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(definition.get())?;
    let steps: BTreeMap<&str, BTreeMap<&str, &RawValue>> =
        serde_json::from_str(fields.remove("steps").map_or("{}", RawValue::get))?;
    for (step, own) in steps {
        fields.extend(own.into_iter().map(|(name, value)| (format!("steps.{step}.{name}"), value)));
    }
    Ok(fields)
}

/// A line for each field that differs.
fn differences(before: &RawValue, after: &RawValue) -> Result<Vec<String>> {
    let (before, after) = (fields(before)?, fields(after)?);
    let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let values = names
        .into_iter()
        .map(|name| (name, [&before, &after].map(|fields| fields.get(name).map_or("none", |value| value.get()))));
    let lines = values.filter(|(_, [old, new])| old != new).map(|(name, [old, new])| {
        // A long value is shown from shortly before its first difference.
        let same = old.char_indices().zip(new.chars()).take_while(|((_, old), new)| old == new).map(|((at, _), _)| at);
        let from =
            same.collect::<Vec<_>>().into_iter().nth_back(40).filter(|_| old.len().max(new.len()) > 100).unwrap_or(0);
        let [old, new] =
            [old, new].map(|value| format!("{}{}", if from > 0 { "…" } else { "" }, shorten(&value[from..], 100)));
        format!("  {name}: {old} -> {new}")
    });
    let lines: Vec<_> = lines.collect();
    Ok(if lines.is_empty() { vec!["  it has an owner now".to_owned()] } else { lines })
}
