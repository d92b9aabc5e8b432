//! Quartz's jobs and triggers, from its XML file or its tables.

mod job_data;
mod tables;
mod trigger;
mod xml;

use std::io::{BufRead, Read};

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use self::trigger::Trigger;
use crate::{
    Import, Imported, Options, buffered,
    draft::{Draft, Names, given},
};

const DEFAULT_GROUP: &str = "DEFAULT";
const DEFAULT_PRIORITY: i64 = 5;

type Data = Map<String, Value>;

struct QuartzJob {
    description: String,
    class: String,
    /// The XML file does not say.
    is_concurrent: Option<bool>,
    asks_recovery: bool,
    data: Data,
    triggers: Vec<Trigger>,
    notes: Vec<String>,
}

/// A job's group, name and line, and what there is to it.
struct Found(String, String, usize, Result<QuartzJob>);

pub fn read(reader: impl Read, options: &Options) -> Result<Import> {
    let mut reader = buffered(reader)?;
    let is_xml = reader.fill_buf()?.trim_ascii_start().starts_with(b"<");
    let (found, mut import) = if is_xml { xml::read(reader, options)? } else { tables::read(reader, options)? };
    let mut names = Names::default();
    for Found(group, name, line, mut job) in found {
        let wanted = if group == DEFAULT_GROUP || group == name { name } else { format!("{group}-{name}") };
        if let Some(job) = job.as_mut().ok().filter(|_| !wanted.is_ascii()) {
            job.notes.push(format!("a name is ASCII, so {wanted:?} starts its description instead"));
            job.description = format!("{wanted}\n{}", job.description);
        }
        import.jobs.push(Imported::new(
            names.next(&wanted, options.prefix.as_ref()),
            line,
            job.and_then(|job| draft(job, options)),
            options,
        ));
    }
    import.notes.push(
        "each job's handler is named after its Java class, and a worker has to have a handler of that name".to_owned(),
    );
    Import::new(import.notes, import.jobs, "give Quartz's XML job file, or a dump of its QRTZ_ tables with their rows")
}

fn draft(job: QuartzJob, options: &Options) -> Result<Draft> {
    let QuartzJob { description, class, is_concurrent, asks_recovery, data, triggers, mut notes } = job;
    let is_stopped = !triggers.is_empty() && triggers.iter().all(|trigger| trigger.is_paused);
    let (mut names, mut schedules, mut kept) = (Names::default(), Vec::new(), Vec::new());
    for trigger in &triggers {
        let name = &trigger.name;
        if let Some(calendar) = trigger.calendar.as_ref().filter(|_| !options.with_calendars) {
            bail!(
                "its trigger {name} uses the calendar {calendar}, which only Java can read; define a calendar of that name, and pass --with-calendars"
            );
        }
        let mut schedule =
            trigger.schedule(options, &mut notes).map_err(|error| error.context(format!("its trigger {name}")))?;
        if trigger.is_paused && !is_stopped {
            notes.push(format!("its trigger {name} is paused, so it is left out: {schedule}"));
            continue;
        }
        schedule["name"] = json!(names.next(name, None));
        schedule["params"] = json!(
            (!trigger.data.is_empty()).then(|| data.clone().into_iter().chain(trigger.data.clone()).collect::<Data>())
        );
        schedules.push(schedule);
        kept.push(trigger);
    }
    let first = kept.first();
    if kept
        .iter()
        .any(|trigger| Some((trigger.misfire(), trigger.priority)) != first.map(|it| (it.misfire(), it.priority)))
    {
        notes.push(
            "its triggers differ in misfire instruction or priority, and those of the first hold for all".to_owned(),
        );
    }
    let fields = json!({
        "description": given(&description),
        "handler": class,
        "params": (!data.is_empty()).then_some(&data),
        "overlap": if is_concurrent == Some(true) { "allow" } else { "queue" },
        "on_lost": asks_recovery.then_some("rerun"),
        "misfire": first.map(|trigger| trigger.misfire()),
        "priority": first.map(|trigger| trigger.priority.saturating_sub(DEFAULT_PRIORITY)).filter(|&priority| priority != 0),
        "paused": is_stopped.then_some(true),
        "stopped": is_stopped.then_some(true),
    });
    Ok(Draft { fields, schedules, notes })
}
