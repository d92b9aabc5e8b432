//! `next`.

use anyhow::{Result, anyhow, bail};
use tickwheel_common::{Timestamp, schedule::Schedule};

use crate::{
    args::{NextArgs, Usage},
    output,
};

pub fn run(NextArgs { expr, zone, after, count, format }: NextArgs) -> Result<()> {
    let schedule = Schedule::Cron(expr.parse().map_err(|cause: String| anyhow!(cause))?, zone);
    let after = after
        .map_or(Ok(Timestamp::now()), |after| after.resolve(zone))
        .map_err(|cause| Usage(format!("--after: {cause}")))?;
    let times: Vec<_> = schedule.times(after).take(count as usize).collect();
    if format.json {
        return output::json(&times);
    }
    if times.is_empty() {
        bail!("the expression has no time after {after}; check its days, months and years");
    }
    times.into_iter().try_for_each(|time| output::line(format_args!("{time}  {}", output::local_time(time, zone))))
}
