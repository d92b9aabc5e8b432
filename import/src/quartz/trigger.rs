//! A trigger as a schedule with the same times.

use anyhow::{Context, Result, bail, ensure};
use chrono::Datelike;
use serde_json::{Value, json};
use tickwheel_common::{Span, Timestamp, schedule::Zone};

use super::Data;
use crate::{Options, draft::quartz_cron, name_from};

const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

pub(super) enum Kind {
    Cron(String),
    /// The interval in milliseconds, and how often it repeats after the first time. Below 0 is for ever.
    Simple(i64, i64),
    /// A number of units.
    Calendar(i64, String),
    Daily {
        interval: i64,
        unit: String,
        weekdays: String,
        hours: String,
        runs_left: Option<i64>,
    },
}

pub(super) struct Trigger {
    pub name: String,
    pub kind: Kind,
    pub zone: Option<Zone>,
    /// None is whenever Quartz starts.
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub calendar: Option<String>,
    pub misfire_code: i64,
    pub priority: i64,
    pub is_paused: bool,
    pub data: Data,
}

fn every(count: i64, unit: &str) -> Result<String> {
    let units = ["SECOND", "MINUTE", "HOUR", "DAY", "WEEK", "MONTH", "YEAR"];
    ensure!(units.contains(&unit), "the unit {unit:?} is unknown");
    Ok(format!("{count} {}s", unit.to_lowercase()))
}

/// From `h,m,s,h,m,s`, in which either time may be blank.
fn hours(text: &str) -> Result<String> {
    let mut parts = text.split(',').map(str::trim).chain(std::iter::repeat(""));
    let mut time = |default: [u8; 3]| -> Result<String> {
        let parts = default.map(|default| parts.next().filter(|part| !part.is_empty()).map_or(Ok(default), str::parse));
        Ok(parts.into_iter().map(|part| Ok(format!("{:02}", part?))).collect::<Result<Vec<_>>>()?.join(":"))
    };
    let (from, to) = (time([0; 3])?, time([23, 59, 59])?);
    Ok(if from == to { format!("{from}-{to}.001") } else { format!("{from}-{to}") })
}

impl Trigger {
    /// The codes of a simple trigger mean other things than those of the rest.
    pub fn misfire(&self) -> &'static str {
        match (&self.kind, self.misfire_code) {
            (_, -1) => "all",
            (Kind::Simple(_, ..0), 0) | (Kind::Simple(..), 4 | 5) => "skip",
            (Kind::Simple(..), _) | (_, 0 | 1) => "once",
            _ => "skip",
        }
    }

    pub fn schedule(&self, options: &Options, notes: &mut Vec<String>) -> Result<Value> {
        let (name, zone, coming_start) =
            (&self.name, self.zone.unwrap_or(options.zone), self.start.filter(|&start| start > options.now));
        let before_end = self.end.map(|end| end - Span::MILLISECOND);
        if self.start.is_none() && matches!(self.kind, Kind::Simple(_, ..0) | Kind::Calendar(..)) {
            notes.push(format!("its trigger {name} counted from each start of Quartz, and now keeps to the clock"));
        }
        let mut schedule = match &self.kind {
            Kind::Cron(cron) => {
                json!({ "cron": quartz_cron(cron)?, "start": coming_start.map(|start| Timestamp(start.0 / 1000 * 1000)), "end": self.end })
            }
            &Kind::Simple(interval, ..0) => {
                json!({ "every": format!("{interval}ms"), "start": self.start, "end": before_end })
            }
            &Kind::Simple(interval, repeats) => {
                let Some(start) = self.start else {
                    bail!(
                        "it fires a set number of times when Quartz starts, and a fleet has no one start; give it a start-time, or trigger the job when you deploy"
                    );
                };
                let last = Timestamp(start.0.saturating_add(interval.saturating_mul(repeats)))
                    .min(before_end.unwrap_or(Timestamp::MAX));
                if repeats == 0 {
                    json!({ "at": start })
                } else {
                    json!({ "every": format!("{interval}ms"), "start": start, "end": last })
                }
            }
            Kind::Calendar(count, unit) => {
                if ["MONTH", "YEAR"].contains(&unit.as_str())
                    && self.start.is_some_and(|start| zone.local(start).day() > 28)
                {
                    notes.push(format!("its trigger {name} goes back to its day after a shorter month, where Quartz stays on the earlier day"));
                }
                json!({ "every": every(*count, unit)?, "start": self.start, "end": before_end })
            }
            Kind::Daily { runs_left: Some(..=0), .. } => {
                json!({ "at": self.start.unwrap_or_default().min(options.now) })
            }
            Kind::Daily { interval, unit, weekdays, hours: times, runs_left } => {
                let day = |number: &str| WEEKDAYS.get(number.trim().parse::<usize>().ok()?.checked_sub(1)?).copied();
                let days = weekdays.split(',').filter(|it| !it.trim().is_empty()).map(day).collect::<Option<Vec<_>>>();
                let days =
                    Some(days.context("its weekdays are not numbers from 1 to 7")?).filter(|days| days.len() % 7 > 0);
                json!({ "every": every(*interval, unit)?, "hours": hours(times)?, "weekdays": days, "start": coming_start, "end": self.end, "count": runs_left })
            }
        };
        if matches!(self.kind, Kind::Simple(_, repeats) if repeats != 0) && self.misfire() == "once" {
            notes.push(format!("after a misfire its trigger {name} keeps its times, where Quartz counts afresh"));
        }
        (schedule["zone"], schedule["calendar"]) = (json!(zone), json!(self.calendar.as_deref().and_then(name_from)));
        Ok(schedule)
    }
}
