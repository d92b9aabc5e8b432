//! The one validation of a job, and its defaults.

use std::{collections::HashSet, ops::Deref};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::Error as _};
use serde_json::value::RawValue;

use super::{HttpSpec, JobSpec, Misfire, OnLost, Overlap};
use crate::{
    Json, Name, Span,
    input::{self, Entries, Invalid},
    limits,
    schedule::{Schedule, Zone},
    shorten,
    wire::{Action, Method},
};

/// A valid job, with its defaults filled in. It is stored and sent as its spec's JSON.
#[derive(Clone, Debug)]
pub struct Job {
    /// The spec as compact JSON, which takes less memory than the struct.
    source: Box<str>,
    pub schedules: Box<[Schedule]>,
    pub zone: Zone,
    pub group: Name,
    pub action: Action,
    pub params: Option<Json>,
    pub timeout: Option<Span>,
    pub retries: u32,
    pub backoff: Span,
    pub on_lost: OnLost,
    pub lost_after: Option<Span>,
    pub misfire: Misfire,
    pub misfire_after: Span,
    pub overlap: Overlap,
    pub paused: bool,
}

impl Job {
    /// Workers heartbeat every second, so less would lose attempts to one late heartbeat.
    pub const LEAST_LOST_AFTER: Span = Span::from_secs(2);

    pub fn from_json(bytes: &[u8]) -> Result<Self, Invalid> {
        Self::new(input::from_json(bytes)?)
    }

    pub fn new(mut spec: JobSpec) -> Result<Self, Invalid> {
        fold_params(&mut spec.params, &mut spec.params_json)?;
        for (index, schedule) in spec.schedules.iter_mut().flatten().enumerate() {
            fold_params(&mut schedule.params, &mut schedule.params_json)
                .map_err(|fault| fault.within(&format!("schedules[{index}]")))?;
        }
        spec.handler = spec.handler.map(|name| name.trim().to_owned());
        // A script saved on Windows would hand each command a stray carriage return.
        spec.shell = spec.shell.map(|command| command.replace("\r\n", "\n"));
        at_least("timeout", spec.timeout, Span::MILLISECOND)?;
        at_least("lost_after", spec.lost_after, Self::LEAST_LOST_AFTER)?;
        at_least("misfire_after", spec.misfire_after, Span::from_secs(1))?;
        if spec.retries > Some(limits::RETRIES) {
            return Err(Invalid::new("retries", format!("is too many; use at most {}", limits::RETRIES)));
        }
        let source = serde_json::to_string(&spec).map_err(|cause| Invalid::new("", cause.to_string()))?;
        if source.len() > limits::DEFINITION_BYTES {
            let (size, limit) = (source.len(), limits::DEFINITION_BYTES);
            return Err(Invalid::new("", format!("the job has {size} bytes and the limit is {limit}; shorten it")));
        }
        let zone = spec.zone.unwrap_or_default();
        let schedules = super::schedules::check(&spec)?;
        Ok(Self {
            source: source.into(),
            action: action(&spec)?,
            overlap: spec.overlap.unwrap_or(if schedules.is_empty() { Overlap::Allow } else { Overlap::Queue }),
            schedules,
            zone,
            group: spec.group.unwrap_or(Name::DEFAULT_GROUP),
            params: spec.params,
            timeout: spec.timeout,
            retries: spec.retries.unwrap_or(0),
            backoff: spec.backoff.unwrap_or(Span::from_secs(10)),
            on_lost: spec.on_lost.unwrap_or(OnLost::Rerun),
            lost_after: spec.lost_after,
            misfire: spec.misfire.unwrap_or(Misfire::Once),
            misfire_after: spec.misfire_after.unwrap_or(Span::from_secs(60)),
            paused: spec.paused.unwrap_or(false),
        })
    }

    /// The spec as compact JSON.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The zone in which its times are shown: that of its schedules if they agree.
    pub fn shown_zone(&self) -> Zone {
        let first = self.schedules.first().map(|first| first.zone);
        first.filter(|&first| self.schedules.iter().all(|other| other.zone == first)).unwrap_or(self.zone)
    }

    /// The calendars that its schedules name.
    pub fn calendars(&self) -> impl Iterator<Item = &Name> {
        self.schedules.iter().filter_map(|schedule| schedule.calendar.as_ref())
    }

    pub fn spec(&self) -> JobSpec {
        serde_json::from_str(&self.source).expect("the source was written from a spec")
    }
}

/// Checks the entries of the table `jobs` or `calendars`, and adds the first fault of each to `faults`.
pub fn check_all<T>(
    table: &str,
    entries: &Entries<String, impl Deref<Target = RawValue>>,
    check: impl Fn(&[u8]) -> Result<T, Invalid>,
    faults: &mut Vec<Invalid>,
) -> Vec<(Name, T)> {
    let (mut names, mut valid) = (HashSet::new(), Vec::new());
    for (name, json) in &entries.0 {
        let checked = match name.parse::<Name>() {
            Ok(_) if !names.insert(name) => Err(Invalid::new("", "it is defined twice; keep one, or rename one")),
            Ok(name) => check(json.get().as_bytes()).map(|value| (name, value)),
            Err(cause) => Err(Invalid::new("", cause)),
        };
        match checked {
            Ok(entry) => valid.push(entry),
            Err(fault) => faults.push(fault.within(&format!("{table}.{}", shorten(name, limits::NAME_BYTES)))),
        }
    }
    valid
}

fn fold_params(params: &mut Option<Json>, text: &mut Option<String>) -> Result<(), Invalid> {
    at_most_one(&[("params", params.is_some()), ("params_json", text.is_some())])?;
    if let Some(text) = text.take() {
        *params = Some(text.parse().map_err(|cause| Invalid::new("params_json", cause))?);
    }
    Ok(())
}

fn action(spec: &JobSpec) -> Result<Action, Invalid> {
    at_most_one(&[
        ("shell", spec.shell.is_some()),
        ("handler", spec.handler.is_some()),
        ("http", spec.http.is_some()),
    ])?;
    if let Some(command) = &spec.shell {
        text_within("shell", command, limits::SHELL_BYTES)?;
        Ok(Action::Shell { command: command.into() })
    } else if let Some(name) = &spec.handler {
        text_within("handler", name, limits::NAME_BYTES)?;
        Ok(Action::Handler(name.into()))
    } else if let Some(HttpSpec { url, method }) = &spec.http {
        let cause = match url::Url::parse(url) {
            Ok(parsed) if matches!(parsed.scheme(), "http" | "https") => {
                return Ok(Action::Http { url: parsed.as_str().into(), method: method.unwrap_or(Method::Post) });
            }
            Ok(_) => "is neither http nor https".to_owned(),
            Err(cause) => format!("is not a URL ({cause})"),
        };
        Err(Invalid::new("http.url", format!("{cause}; write it like https://example.com/hook")))
    } else {
        Err(Invalid::new("", "the job does nothing; give it one of `shell`, `handler` and `http`"))
    }
}

pub(super) fn at_most_one(fields: &[(&str, bool)]) -> Result<(), Invalid> {
    let mut given = fields.iter().filter(|(_, given)| *given).map(|(field, _)| *field);
    match (given.next(), given.next()) {
        (Some(first), Some(second)) => Err(Invalid::new(second, format!("cannot go with `{first}`; keep one of them"))),
        _ => Ok(()),
    }
}

pub(super) fn at_least(field: &str, value: Option<Span>, least: Span) -> Result<(), Invalid> {
    match value {
        Some(value) if value < least => Err(Invalid::new(field, format!("{value} is too short; use at least {least}"))),
        _ => Ok(()),
    }
}

fn text_within(field: &str, text: &str, bytes: usize) -> Result<(), Invalid> {
    let message = if text.trim().is_empty() {
        "is empty; fill it in".to_owned()
    } else if text.len() > bytes {
        format!("has {} bytes; use at most {bytes}", text.len())
    } else if text.contains('\0') {
        "contains a NUL character; remove it".to_owned()
    } else {
        return Ok(());
    };
    Err(Invalid::new(field, message))
}

impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Serialize for Job {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            let raw: &RawValue = serde_json::from_str(&self.source).map_err(S::Error::custom)?;
            raw.serialize(serializer)
        } else {
            serializer.serialize_str(&self.source)
        }
    }
}

impl<'de> Deserialize<'de> for Job {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            Self::new(JobSpec::deserialize(deserializer)?).map_err(D::Error::custom)
        } else {
            Self::from_json(<&str>::deserialize(deserializer)?.as_bytes()).map_err(D::Error::custom)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_names_its_field_and_its_fix() {
        let cases = [
            (r#"{"shell":"x","retrys":1}"#, "retrys: unknown field; did you mean `retries`?"),
            (r#"{"shell":"x","Cron":"* * * * *"}"#, "Cron: unknown field; did you mean `cron`?"),
            (r#"{"shell":"x","timezone":"UTC"}"#, "timezone: unknown field; did you mean `zone`?"),
            (r#"{"shell":"x","remarks":""}"#, "remarks: unknown field; the fields here are description"),
            (r#"{"http":{"uri":"x"}}"#, "http.uri: unknown field; did you mean `url`?"),
            (r#"{"http":{"url":"ftp://x"}}"#, "http.url: is neither http nor https"),
            (r#"{"shell":"x","timeout":30}"#, "timeout: invalid type: integer `30`, expected a duration in quotes"),
            (r#"{"shell":"x","every":"50ms"}"#, "every: 50ms is too short; use at least 100ms"),
            (r#"{"shell":"x","every":"1s","cron":"* * * * *"}"#, "every: cannot go with `cron`"),
            (r#"{"shell":"x","overlap":"never"}"#, "overlap: \"never\" is not allowed here; write one of queue, skip"),
            (
                r#"{"shell":"x","zone":"Europe/Berln"}"#,
                "zone: unknown zone \"Europe/Berln\"; did you mean Europe/Berlin",
            ),
            (r#"{"shell":"x","shell":"y"}"#, "duplicate field `shell`"),
            (r#"{"every":"1s"}"#, "the job does nothing"),
            (r#"{"shell":"x"} x"#, "this is not valid JSON: trailing characters at line 1 column 15"),
        ];
        for (json, expected) in cases {
            let message = Job::from_json(json.as_bytes()).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{json} gave {message}");
        }
    }

    #[test]
    fn other_spellings_are_the_same_job() {
        let clean = r#"{"shell":"a\nb","every":"90s","overlap":"skip","zone":"Asia/Tokyo","params":{"a":1,"b":2}}"#;
        let other = r#"{"params_json":"{\"b\": 2, \"a\": 1}","zone":"asia/tokyo","overlap":"Skip","every":"1m 30s","shell":"a\r\nb"}"#;
        assert_eq!(Job::from_json(clean.as_bytes()), Job::from_json(format!("\u{feff}{other}").as_bytes()));
    }
}
