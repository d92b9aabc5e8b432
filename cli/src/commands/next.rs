//! `next`.

use anyhow::{Result, anyhow, bail};
use tickwheel_client::Client;
use tickwheel_common::{
    Name, Timestamp,
    api::{JobView, NextQuery, Upcoming},
    schedule::{Rule, Schedule, Zone},
};

use crate::{
    args::{Common, NextArgs, Usage},
    output,
};

pub async fn run(args: NextArgs, common: &Common) -> Result<()> {
    let NextArgs { expr, unquoted, job, zone, after, count, format } = args;
    if !unquoted.is_empty() {
        bail!(Usage("the shell has split the expression; put it in quotes: tickwheel next '30 2 * * *'".to_owned()));
    }
    let after = after.map_or(Ok(Timestamp::now()), |after| after.resolve(zone));
    let after = after.map_err(|cause| Usage(format!("--after: {cause}")))?;
    let none = match job {
        Some(_) => {
            "the job has no further due time that is known yet; `tickwheel runs` shows those that are queued".to_owned()
        }
        None => format!("there is no time after {after}; check the days, months and years"),
    };
    let (schedules, zone, runs) = match job {
        Some(job) => of_job(&crate::connect::client(common)?, &job, count as usize).await?,
        None => {
            let schedule = Schedule::new(
                Rule::Cron(expr.unwrap_or_default().parse().map_err(|cause: String| anyhow!(cause))?),
                zone,
            );
            let times = schedule.times(after).take(count as usize);
            let runs = times.map(|time| Upcoming { scheduled_at: time, start_at: time, schedule: None }).collect();
            (vec![schedule], zone, runs)
        }
    };
    if format.json {
        return output::json(&Vec::from_iter(runs.iter().map(|run| run.start_at)));
    }
    let Some(last) = runs.last().map(|run| run.start_at) else {
        bail!(none);
    };
    for Upcoming { scheduled_at, start_at, schedule } in runs {
        let name = schedule.map_or_default(|name| format!("  [{name}]"));
        let due = (scheduled_at != start_at).then(|| format!("  (for {})", output::local_time(scheduled_at, zone)));
        output::line(format_args!(
            "{start_at}  {}{name}{}",
            output::local_time(start_at, zone),
            due.unwrap_or_default()
        ))?;
    }
    let mut notes: Vec<_> = schedules.iter().flat_map(|schedule| schedule.notes(after, last, last)).collect();
    notes.dedup();
    notes.iter().try_for_each(|note| output::line(format_args!("note: {note}")))
}

async fn of_job(client: &Client, name: &Name, count: usize) -> Result<(Vec<Schedule>, Zone, Vec<Upcoming>)> {
    let JobView { definition: job, paused, .. } = client.get(&format!("jobs/{name}"), &()).await?;
    if paused {
        eprintln!("the job is paused, so these times hold only once it is resumed");
    }
    let runs = client.get(&format!("jobs/{name}/next"), &NextQuery { count: Some(count) }).await?;
    Ok((job.schedules.to_vec(), job.shown_zone(), runs))
}
