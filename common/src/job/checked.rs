//! The one validation of a job, and its defaults.

use std::collections::HashSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::Error as _};

use super::{HttpSpec, JobSpec, Misfire, OnLost, Overlap};
use crate::{
    Json, Name, Span,
    input::{self, Invalid},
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
    pub schedule: Option<Schedule>,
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
        at_most_one(&[("params", spec.params.is_some()), ("params_json", spec.params_json.is_some())])?;
        if let Some(text) = spec.params_json.take() {
            spec.params = Some(text.parse().map_err(|cause| Invalid::new("params_json", cause))?);
        }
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
        let schedule = schedule(&spec, zone)?;
        Ok(Self {
            source: source.into(),
            action: action(&spec)?,
            overlap: spec.overlap.unwrap_or(if schedule.is_some() { Overlap::Queue } else { Overlap::Allow }),
            schedule,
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

    pub fn spec(&self) -> JobSpec {
        serde_json::from_str(&self.source).expect("the source was written from a spec")
    }
}

/// Every job of an input, or every fault.
pub type Checked = Result<Vec<(Name, Job)>, Vec<Invalid>>;

/// Checks the entries of a `jobs` table, given as names and JSON, and reports the first fault of each.
pub fn check_all<'a>(entries: impl Iterator<Item = (&'a str, &'a str)>) -> Checked {
    let (mut names, mut jobs, mut faults) = (HashSet::new(), Vec::new(), Vec::new());
    for (name, json) in entries {
        let job = match name.parse::<Name>() {
            Ok(_) if !names.insert(name) => Err(Invalid::new("", "the job is defined twice; keep one, or rename one")),
            Ok(name) => Job::from_json(json.as_bytes()).map(|job| (name, job)),
            Err(cause) => Err(Invalid::new("", cause)),
        };
        match job {
            Ok(job) => jobs.push(job),
            Err(fault) => faults.push(fault.within(&format!("jobs.{}", shorten(name, limits::NAME_BYTES)))),
        }
    }
    if faults.is_empty() { Ok(jobs) } else { Err(faults) }
}

fn schedule(spec: &JobSpec, zone: Zone) -> Result<Option<Schedule>, Invalid> {
    at_most_one(&[("cron", spec.cron.is_some()), ("every", spec.every.is_some()), ("at", spec.at.is_some())])?;
    at_least("every", spec.every, Span(100))?;
    let at = spec.at.map(|at| at.resolve(zone)).transpose().map_err(|cause| Invalid::new("at", cause))?;
    let cron = spec.cron.clone().map(|cron| Schedule::Cron(cron, zone));
    Ok(cron.or(spec.every.map(Schedule::Every)).or(at.map(Schedule::At)))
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

fn at_most_one(fields: &[(&str, bool)]) -> Result<(), Invalid> {
    let mut given = fields.iter().filter(|(_, given)| *given).map(|(field, _)| *field);
    match (given.next(), given.next()) {
        (Some(first), Some(second)) => Err(Invalid::new(second, format!("cannot go with `{first}`; keep one of them"))),
        _ => Ok(()),
    }
}

fn at_least(field: &str, value: Option<Span>, least: Span) -> Result<(), Invalid> {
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
            let raw: &serde_json::value::RawValue = serde_json::from_str(&self.source).map_err(S::Error::custom)?;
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
