//! The validation of a job's schedules.

use super::{
    JobSpec, OnExcluded, ScheduleSpec,
    checked::{at_least, at_most_one, refuse_any},
};
use crate::{
    Name, Span, Timestamp,
    input::Invalid,
    limits,
    schedule::{Hours, Interval, Rule, Schedule},
};

const LEAST_INTERVAL: Span = Span(100);
const DAY: Span = Span::from_secs(86_400);

pub(super) fn check(job: &JobSpec) -> Result<Box<[Schedule]>, Invalid> {
    let own = ScheduleSpec {
        cron: job.cron.clone(),
        every: job.every,
        at: job.at,
        fixed_delay: job.fixed_delay,
        hours: job.hours,
        weekdays: job.weekdays.clone(),
        count: job.count,
        ..ScheduleSpec::default()
    };
    let particular = [&rules(&own)[..], &daily(&own), &[("count", own.count.is_some())]].concat();
    let Some(listed) = job.schedules.as_ref().filter(|listed| !listed.is_empty()) else {
        if rules(&own).iter().any(|(_, given)| *given) {
            return Ok(Box::new([schedule(with_defaults(own, job))?]));
        }
        let shared = [
            ("start", job.start.is_some()),
            ("end", job.end.is_some()),
            ("jitter", job.jitter.is_some()),
            ("calendar", job.calendar.is_some()),
            ("on_excluded", job.on_excluded.is_some()),
        ];
        refuse_any(
            &[&particular[..], &shared].concat(),
            "shapes a schedule, and the job has none; add `cron` or `every`",
        )?;
        return Ok(Box::new([]));
    };
    refuse_any(&particular, "cannot go with `schedules`; move it into one of them")?;
    if listed.len() > limits::SCHEDULES {
        return Err(Invalid::new("schedules", format!("there are too many; use at most {}", limits::SCHEDULES)));
    }
    let mut schedules: Vec<Schedule> = Vec::new();
    for (index, spec) in listed.iter().enumerate() {
        let within = |fault: Invalid| fault.within(&format!("schedules[{index}]"));
        // Its default name changes with each edit, and its progress would be lost.
        if spec.name.is_none() && (spec.count.is_some() || spec.fixed_delay.is_some()) {
            return Err(within(Invalid::new(
                "",
                "it has `count` or `fixed_delay`, so it needs a `name` to last over edits",
            )));
        }
        let name = spec.name.clone().or_else(|| default_name(spec));
        if schedules.iter().any(|earlier| earlier.name == name) {
            return Err(within(Invalid::new(
                "name",
                "another schedule of the job has this name, or is the same; rename or remove one",
            )));
        }
        schedules.push(schedule(with_defaults(ScheduleSpec { name, ..spec.clone() }, job)).map_err(within)?);
    }
    Ok(schedules.into())
}

/// From its contents, as a position would pass to another schedule when the list changes.
fn default_name(spec: &ScheduleSpec) -> Option<Name> {
    format!("{:08x}", xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(spec).ok()?) as u32).parse().ok()
}

fn rules(spec: &ScheduleSpec) -> [(&'static str, bool); 4] {
    [
        ("cron", spec.cron.is_some()),
        ("every", spec.every.is_some()),
        ("at", spec.at.is_some()),
        ("fixed_delay", spec.fixed_delay.is_some()),
    ]
}

fn daily(spec: &ScheduleSpec) -> [(&'static str, bool); 2] {
    [("hours", spec.hours.is_some()), ("weekdays", spec.weekdays.is_some())]
}

fn with_defaults(spec: ScheduleSpec, job: &JobSpec) -> ScheduleSpec {
    ScheduleSpec {
        zone: spec.zone.or(job.zone),
        start: spec.start.or(job.start),
        end: spec.end.or(job.end),
        jitter: spec.jitter.or(job.jitter),
        calendar: spec.calendar.or_else(|| job.calendar.clone()),
        on_excluded: spec.on_excluded.or(job.on_excluded),
        ..spec
    }
}

fn schedule(spec: ScheduleSpec) -> Result<Schedule, Invalid> {
    let zone = spec.zone.unwrap_or_default();
    let start =
        spec.start.map(|start| start.resolve(zone)).transpose().map_err(|cause| Invalid::new("start", cause))?;
    let end = spec.end.map(|end| end.resolve_end(zone)).transpose().map_err(|cause| Invalid::new("end", cause))?;
    let moves = spec.on_excluded == Some(OnExcluded::Move);
    refuse_any(&[("end", end.is_some() && end < start)], "is before `start`; correct one of them")?;
    refuse_any(
        &[("count", spec.count == Some(0))],
        "0 would never fire; write 1 or more, or leave it out for no limit",
    )?;
    refuse_any(
        &[("on_excluded", spec.on_excluded.is_some() && spec.calendar.is_none())],
        "needs a `calendar`; add one",
    )?;
    let plain = Schedule::new(rule(&spec, start)?, zone);
    Ok(Schedule {
        name: spec.name,
        start: start.unwrap_or(plain.start),
        end: end.unwrap_or(plain.end),
        count: spec.count,
        jitter: spec.jitter.unwrap_or_default(),
        calendar: spec.calendar,
        moves,
        params: spec.params,
        ..plain
    })
}

fn rule(spec: &ScheduleSpec, start: Option<Timestamp>) -> Result<Rule, Invalid> {
    let zone = spec.zone.unwrap_or_default();
    let elapsed = if let Some(Interval::Elapsed(step)) = spec.every { Some(step) } else { None };
    at_most_one(&rules(spec))?;
    at_least("every", elapsed, LEAST_INTERVAL)?;
    at_least("fixed_delay", spec.fixed_delay, LEAST_INTERVAL)?;
    if spec.hours.is_some() || spec.weekdays.is_some() {
        let step = elapsed.or((spec.every == Some(Interval::Days(1))).then_some(DAY)).filter(|&step| step <= DAY);
        let needs_every = "goes only with an `every` of at most a day; for other schedules, use a calendar";
        refuse_any(&daily(spec).map(|(field, given)| (field, given && step.is_none())), needs_every)?;
        let weekdays = spec.weekdays.as_ref().map(|list| &list.0[..]);
        refuse_any(&[("weekdays", weekdays == Some(&[]))], "is empty; name some, or leave it out for all")?;
        return Ok(Rule::Daily {
            // A day on which the clocks go back has room for a second step of 24 hours.
            step: step.filter(|&step| step < DAY).unwrap_or(Span(2 * DAY.0)),
            hours: spec
                .hours
                .or(start.filter(|_| step == Some(DAY)).map(|start| Hours::rest_of_day(start, zone)))
                .unwrap_or(Hours::ALL_DAY),
            weekdays: weekdays.unwrap_or_default().into(),
        });
    }
    let at = spec.at.map(|at| at.resolve(zone)).transpose().map_err(|cause| Invalid::new("at", cause))?;
    let every = spec.every.map(|interval| Rule::every(interval, start, zone));
    let rule = spec.cron.clone().map(Rule::Cron).or(every).or(at.map(Rule::At)).or(spec.fixed_delay.map(Rule::Delay));
    rule.ok_or_else(|| {
        Invalid::new("", "the schedule has no times; give it one of `cron`, `every`, `at` and `fixed_delay`")
    })
}
