//! `schema` and `completions`.

use anyhow::Result;
use clap_complete::Shell;
use serde_json::{Value, json};
use tickwheel_common::{job::JobSpec, limits, schedule::Calendar};
use utoipa::{PartialSchema, ToSchema};

use crate::{args::command_line, output};

/// A list of words may also be written as one.
fn allow_single_words(schema: &mut Value) {
    if schema.pointer("/items/type").is_some_and(|kind| kind == "string") {
        (schema["type"], schema["items"]["type"]) =
            (json!(["array", "string", "integer"]), json!(["string", "integer"]));
    }
    schema.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()).for_each(allow_single_words);
}

pub fn schema() -> Result<()> {
    let mut parts = vec![("Job".to_owned(), JobSpec::schema()), ("Calendar".to_owned(), Calendar::schema())];
    JobSpec::schemas(&mut parts);
    Calendar::schemas(&mut parts);
    let by_name = |part| json!({ "type": "object", "propertyNames": { "pattern": "^[A-Za-z0-9_-]{1,128}$" }, "additionalProperties": { "$ref": format!("#/$defs/{part}") } });
    let mut schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A tickwheel job file",
        "type": "object",
        "properties": { "$schema": { "type": "string" }, "jobs": by_name("Job"), "calendars": by_name("Calendar") },
        "additionalProperties": false,
        "$defs": Value::from_iter(parts.into_iter().map(|(name, part)| (name, json!(part)))),
    });
    allow_single_words(&mut schema);
    let job = &mut schema["$defs"]["Job"];
    job["oneOf"] =
        Value::from_iter(["shell", "handler", "http", "steps"].map(|action| json!({ "required": [action] })));
    job["properties"]["retries"]["maximum"] = limits::RETRIES.into();
    output::line(serde_json::to_string_pretty(&schema)?.replace("#/components/schemas/", "#/$defs/"))
}

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command_line(), "tickwheel", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end())
}
