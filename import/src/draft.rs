//! What all importers do with the fields that they have found.

use std::collections::HashSet;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use tickwheel_common::{
    Name,
    job::{EmailAddress, Job},
    limits,
    schedule::Zone,
    shorten,
};

use crate::{Import, Imported, Options};

/// `text` with a dash for each stretch of what a name cannot have.
pub fn name_from(text: &str) -> Option<Name> {
    let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).filter(|part| !part.is_empty());
    let name = Vec::from_iter(parts).join("-");
    name[..name.len().min(limits::NAME_BYTES)].parse().ok()
}

/// Gives names that differ.
#[derive(Default)]
pub(crate) struct Names(HashSet<Name>);

impl Names {
    pub fn next(&mut self, wanted: &str, prefix: Option<&Name>) -> Name {
        let mut start =
            format!("{}{}", prefix.map_or("", Name::as_str), name_from(wanted).as_ref().map_or("job", Name::as_str));
        start.truncate(limits::NAME_BYTES - 10);
        let numbered = (2..).map(|number| format!("{start}-{number}"));
        let mut names = [start.clone()].into_iter().chain(numbered).filter_map(|name| name.parse::<Name>().ok());
        names.find(|name| self.0.insert(name.clone())).expect("there is no end of numbers")
    }
}

/// A job's fields as JSON, in which `null` is a field that is left out.
pub(crate) struct Draft {
    pub fields: Value,
    pub schedules: Vec<Value>,
    pub notes: Vec<String>,
}

fn merged(parts: impl IntoIterator<Item = Value>) -> Value {
    let fields = parts.into_iter().filter_map(|part| serde_json::from_value::<serde_json::Map<_, _>>(part).ok());
    fields.flatten().filter(|(_, value)| !value.is_null()).collect()
}

fn checked(fields: &Value) -> Result<Job> {
    Ok(Job::from_json(fields.to_string().as_bytes())?)
}

pub(crate) fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// Java and cron also know zones by their offsets, and Java some by three letters.
pub(crate) fn zone(id: &str) -> Result<Zone> {
    let short = [
        ("CTT", "Asia/Shanghai"),
        ("JST", "Asia/Tokyo"),
        ("IST", "Asia/Kolkata"),
        ("PST", "America/Los_Angeles"),
        ("CST", "America/Chicago"),
        ("ECT", "Europe/Paris"),
    ];
    let offset = id.strip_prefix("GMT").and_then(|rest| {
        let hours =
            rest.strip_suffix(":00").or(rest.strip_suffix("00").filter(|hours| hours.len() == 3)).unwrap_or(rest);
        // The signs of these names are the wrong way round.
        Some(format!("Etc/GMT{:+}", -hours.parse::<i16>().ok().filter(|hours| hours.unsigned_abs() < 24)?))
    });
    let name = short.iter().find(|(known, _)| *known == id).map(|it| it.1).or(offset.as_deref()).unwrap_or(id);
    name.parse().map_err(|cause: String| anyhow!(cause))
}

/// What Quartz and XXL-JOB make of an expression: they ignore a step after a name, and some any field past the seventh.
pub(crate) fn quartz_cron(expression: &str) -> Result<String> {
    let without_step = |part: &str| {
        let is_named = part.starts_with(|c: char| c.is_ascii_alphabetic());
        part.split_once('/').filter(|_| is_named).map_or(part, |(names, _)| names).to_owned()
    };
    let fields = expression.split_whitespace().take(7);
    let fields = Vec::from_iter(fields.map(|field| Vec::from_iter(field.split(',').map(without_step)).join(",")));
    ensure!(
        fields.len() >= 6,
        "{:?} has too few fields; write second minute hour day month weekday",
        shorten(expression, 60)
    );
    Ok(fields.join(" "))
}

impl Draft {
    pub fn new(fields: Value) -> Self {
        Self { fields, schedules: Vec::new(), notes: Vec::new() }
    }

    pub fn set_alert_emails(&mut self, list: &str) {
        let parts = list.split([',', ';', '，']).filter_map(given);
        let (good, bad): (Vec<_>, Vec<_>) = parts.partition(|part| part.parse::<EmailAddress>().is_ok());
        self.notes.extend(
            bad.iter().map(|part| format!("{:?} is not an e-mail address, so it gets no alerts", shorten(part, 60))),
        );
        self.fields["alert_emails"] = json!((!good.is_empty()).then_some(good));
    }

    fn finish(&mut self, options: &Options) -> Result<Job> {
        let mut schedules = Vec::new();
        for schedule in std::mem::take(&mut self.schedules) {
            let schedule = merged([schedule]);
            let alone = checked(&merged([unnamed(schedule.clone()), json!({ "shell": "true" })]))?;
            match alone.schedules[0].next(options.now) {
                Some(_) => schedules.push(schedule),
                None => self
                    .notes
                    .push(format!("this schedule has no time to come, so the job goes without it: {schedule}")),
            }
        }
        let when = match schedules.len() {
            0 => Value::Null,
            1 => unnamed(schedules.remove(0)),
            _ => json!({ "schedules": schedules }),
        };
        let chosen =
            json!({ "group": options.group, "worker": options.worker, "paused": options.paused.then_some(true) });
        checked(&merged([json!({ "on_lost": "fail" }), self.fields.take(), when, chosen]))
    }
}

fn unnamed(mut schedule: Value) -> Value {
    schedule.as_object_mut().map(|fields| fields.remove("name"));
    schedule
}

impl Imported {
    pub(crate) fn new(name: Name, line: usize, draft: Result<Draft>, options: &Options) -> Self {
        match draft.and_then(|mut draft| Ok((draft.finish(options)?, draft.notes))) {
            Ok((job, notes)) => Self { name, line, job: Ok(job), notes },
            Err(error) => Self { name, line, job: Err(format!("{error:#}")), notes: Vec::new() },
        }
    }
}

impl Import {
    pub(crate) fn new(mut notes: Vec<String>, mut jobs: Vec<Imported>, if_none: &str) -> Result<Self> {
        ensure!(!jobs.is_empty(), "it has no jobs: {if_none}");
        jobs.sort_by_key(|job| job.line);
        notes.dedup();
        Ok(Self { notes, jobs })
    }
}
