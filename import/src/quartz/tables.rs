//! A dump of the `QRTZ_` tables.

use std::{collections::HashMap, io::BufRead};

use anyhow::{Context, Result, anyhow, bail};
use tickwheel_common::Timestamp;

use super::{
    DEFAULT_PRIORITY, Data, Found, QuartzJob, job_data,
    trigger::{Kind, Trigger},
};
use crate::{
    Import, Options,
    draft::{given, zone},
    sql::{Dump, Row},
};

const DETAILS: [&str; 3] = ["cron_triggers", "simple_triggers", "simprop_triggers"];

/// The scheduler's name, a group and a name.
type Key<'a> = [&'a str; 3];

fn key<'a>(row: &'a Row, of: &str) -> Result<Key<'a>> {
    Ok([row.text("sched_name")?, row.text(&format!("{of}_group"))?, row.text(&format!("{of}_name"))?])
}

pub(super) fn read(reader: impl BufRead, options: &Options) -> Result<(Vec<Found>, Import)> {
    let mut dump =
        Dump::read(reader, &[&DETAILS[..], &["fired_triggers", "blob_triggers", "triggers", "job_details"]].concat())?;
    let import = Import { jobs: dump.failures(options), notes: std::mem::take(&mut dump.notes) };
    let details = DETAILS.iter().flat_map(|table| dump.rows(table)).map(|row| Ok((key(row, "trigger")?, row)));
    let (details, mut triggers) = (details.collect::<Result<HashMap<_, _>>>()?, HashMap::<_, Vec<_>>::new());
    for row in dump.rows("triggers").iter().filter(|row| row.has("trigger_state")) {
        triggers.entry(key(row, "job")?).or_default().push(row);
    }
    let mut found = Vec::new();
    for row in dump.rows("job_details").iter().filter(|row| row.has("job_class_name")) {
        let own @ [_, group, name] = key(row, "job")?;
        found.push(Found(
            group.to_owned(),
            name.to_owned(),
            row.line,
            job(row, triggers.remove(&own).unwrap_or_default(), &details),
        ));
    }
    let orphan = |([_, group, name], rows): (Key<'_>, Vec<&Row>)| {
        Found(
            group.to_owned(),
            name.to_owned(),
            rows[0].line,
            Err(anyhow!("it has a trigger, but is not in the table of jobs; dump that too")),
        )
    };
    found.extend(triggers.into_iter().map(orphan));
    Ok((found, import))
}

fn data(row: &Row, notes: &mut Vec<String>) -> Result<Data> {
    let (data, is_java) = job_data::read(&row.blob("job_data")?)?;
    if is_java && !data.is_empty() {
        notes.push(format!(
            "the Java-serialized data at line {} is now JSON in its params: {}",
            row.line,
            Vec::from_iter(data.keys().map(String::as_str)).join(", ")
        ));
    }
    Ok(data)
}

fn job(row: &Row, trigger_rows: Vec<&Row>, details: &HashMap<Key<'_>, &Row>) -> Result<QuartzJob> {
    // Quartz 1 has one flag for both.
    let (is_stateful, mut notes, mut triggers) = (row.flag("is_stateful")?, Vec::new(), Vec::new());
    if is_stateful || row.flag("is_update_data")? {
        notes.push(
            "it saved changes to its data; a handler does that with saved state, and its params stay as they are"
                .to_owned(),
        );
    }
    let data = data(row, &mut notes)?;
    for row in trigger_rows {
        let (name, state) = (row.text("trigger_name")?, row.text("trigger_state")?);
        if ["COMPLETE", "ERROR"].contains(&state) {
            notes.push(format!(
                "its trigger {name} is in the state {state}, so it is {}",
                if state == "ERROR" { "taken as paused" } else { "left out" }
            ));
        }
        if state != "COMPLETE" {
            triggers.push(
                trigger(row, details.get(&key(row, "trigger")?).copied(), &mut notes)
                    .with_context(|| format!("its trigger {name}"))?,
            );
        }
    }
    Ok(QuartzJob {
        description: row.text("description")?.to_owned(),
        class: row.text("job_class_name")?.to_owned(),
        is_concurrent: Some(!is_stateful && !row.flag("is_nonconcurrent")?),
        asks_recovery: row.flag("requests_recovery")?,
        data,
        triggers,
        notes,
    })
}

fn trigger(row: &Row, detail: Option<&Row>, notes: &mut Vec<String>) -> Result<Trigger> {
    let (kind, state) = (row.text("trigger_type")?, row.text("trigger_state")?);
    let detail = match detail {
        _ if kind == "BLOB" => {
            bail!("it is a Java-serialized object, which only Java can read; write its schedule yourself")
        }
        detail => detail.context("its times are not in the dump; dump all the QRTZ_ tables")?,
    };
    let number = |column| anyhow::Ok(detail.number(column)?.unwrap_or_default());
    let text = |column| anyhow::Ok(detail.text(column)?.to_owned());
    let time = |column| {
        anyhow::Ok(row.number(column)?.filter(|millis| (1..=Timestamp::MAX.0).contains(millis)).map(Timestamp))
    };
    let (kind, zone_id) = match kind {
        "CRON" => (Kind::Cron(text("cron_expression")?), text("time_zone_id")?),
        "SIMPLE" => (Kind::Simple(number("repeat_interval")?, number("repeat_count")?), String::new()),
        "CAL_INT" => (Kind::Calendar(number("int_prop_1")?, text("str_prop_1")?), text("str_prop_2")?),
        "DAILY_I" => {
            let (repeats, done) = (detail.number("long_prop_1")?.filter(|&count| count >= 0), number("int_prop_2")?);
            let (interval, runs_left) =
                (number("int_prop_1")?, repeats.map(|repeats| repeats.saturating_add(1).saturating_sub(done)));
            (
                Kind::Daily {
                    interval,
                    unit: text("str_prop_1")?,
                    weekdays: text("str_prop_2")?,
                    hours: text("str_prop_3")?,
                    runs_left,
                },
                String::new(),
            )
        }
        other => bail!("its type {other:?} is unknown; write its schedule yourself"),
    };
    Ok(Trigger {
        name: row.text("trigger_name")?.to_owned(),
        kind,
        zone: given(&zone_id).map(zone).transpose()?,
        start: time("start_time")?,
        end: time("end_time")?,
        calendar: given(row.text("calendar_name")?).map(str::to_owned),
        misfire_code: row.number("misfire_instr")?.unwrap_or_default(),
        priority: row.number("priority")?.unwrap_or(DEFAULT_PRIORITY),
        is_paused: state.starts_with("PAUSED") || state == "ERROR",
        data: data(row, notes)?,
    })
}
