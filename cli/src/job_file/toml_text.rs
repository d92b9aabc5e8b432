//! TOML to JSON and back.

use std::fmt::Write;

use anyhow::Result;
use serde_json::value::RawValue;
use tickwheel_common::{Json, Name, input::Entries};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

/// A byte offset, and what is wrong there.
type Fault = (usize, String);

fn parse(text: &str) -> Result<Spanned<DeValue<'_>>, Fault> {
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.get(offset..).and_then(|rest| rest.lines().next()).unwrap_or_default();
        let hint = if line.contains(['“', '”', '‘', '’']) {
            "; write straight quotes (\") for the curly ones"
        } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "; the line has a non-breaking or full-width space, so retype its spaces"
        } else {
            ""
        };
        (offset, format!("this is not valid TOML: {}{hint}", error.message()))
    })?;
    Ok(Spanned::new(table.span(), DeValue::Table(table.into_inner())))
}

/// The document as JSON, with times as strings and numbers as they were written.
pub fn to_json(text: &str) -> Result<String, Fault> {
    let mut json = String::with_capacity(text.len());
    write_json(&parse(text)?, &mut json)?;
    Ok(json)
}

fn write_json(value: &Spanned<DeValue<'_>>, out: &mut String) -> Result<(), Fault> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let no_number = || (value.span().start, "JSON cannot hold this number; write it in quotes".to_owned());
    match value.get_ref() {
        DeValue::String(text) => out.push_str(&quoted(&text.replace("\r\n", "\n"))),
        DeValue::Datetime(time) => out.push_str(&quoted(&time.to_string())),
        DeValue::Boolean(value) => out.push_str(&value.to_string()),
        DeValue::Integer(number) => {
            out.push_str(&i128::from_str_radix(number.as_str(), number.radix()).map_err(|_| no_number())?.to_string())
        }
        DeValue::Float(number) => out.push_str(
            serde_json::from_str::<&RawValue>(number.as_str().trim_start_matches('+')).map_err(|_| no_number())?.get(),
        ),
        DeValue::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_json(item, out)?;
            }
            out.push(']');
        }
        DeValue::Table(table) => {
            out.push('{');
            for (index, (key, item)) in table.iter().enumerate() {
                out.extend([if index == 0 { "" } else { "," }, &quoted(key.get_ref()), ":"]);
                write_json(item, out)?;
            }
            out.push('}');
        }
    }
    Ok(())
}

/// Where the value at `path` starts, or the nearest one on the way to it.
pub fn offset_of<'a>(text: &str, path: impl Iterator<Item = &'a str>) -> Option<usize> {
    let document = parse(text).ok()?;
    let steps = path.scan(&document, |value, step| {
        *value = value.get_ref().get(step).or_else(|| value.get_ref().get(step.parse::<usize>().ok()?))?;
        Some(value.span().start)
    });
    steps.last()
}

/// A job or a calendar, given as JSON, as a table of a job file.
pub fn write_table(kind: &str, name: &Name, json: &str) -> Result<String> {
    let mut text = format!("[{kind}.{name}]\n");
    let schedules = write_fields(json, &mut text)?;
    for schedule in schedules {
        writeln!(text, "\n[[{kind}.{name}.schedules]]")?;
        write_fields(schedule.get(), &mut text)?;
    }
    Ok(text)
}

/// Returns the schedules, which are tables of their own and have to come last.
fn write_fields<'a>(table: &'a str, text: &mut String) -> Result<Vec<&'a RawValue>> {
    let mut schedules = Vec::new();
    for (field, json) in serde_json::from_str::<Entries<String, &RawValue>>(table)?.0 {
        let line = serde_json::from_str::<toml::Value>(json.get()).map(|value| format!("{field} = {value}"));
        // TOML has no null, and its numbers are shorter than JSON's.
        let reads_back = |line: &String| {
            to_json(line).ok().map(|back| back.parse::<Json>()) == Some(format!("{{\"params\":{json}}}").parse())
        };
        match line {
            _ if field == "schedules" && json.get() != "[]" => schedules = serde_json::from_str(json.get())?,
            Ok(line) if field != "params" || reads_back(&line) => writeln!(text, "{line}")?,
            _ => writeln!(text, "{field}_json = {}", toml::Value::from(json.get()))?,
        }
    }
    Ok(schedules)
}
