//! The one validation of a job, and its defaults.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Deref,
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::Error as _};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{EmailAddress, JobSpec, Misfire, OnLost, Overlap, Rate, Route, Step, actions};
use crate::{
    Json, Name, Span,
    action::Action,
    input::{self, Entries, Invalid, List},
    limits,
    schedule::{Schedule, Zone},
    shared::Shared,
    shorten,
};

const PARAMS_FIELD: &str = r#","params":"#;

static SHARED: LazyLock<Shared<Arc<Terms>>> = LazyLock::new(Shared::new);

/// A valid job, with its defaults filled in. It is stored and sent as its spec's JSON.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// Jobs that differ only in their params share these, so that a million take little memory.
    terms: Arc<Terms>,
    pub params: Option<Json>,
}

/// All of a job but its params.
#[derive(Debug)]
pub struct Terms {
    /// Their part of the spec as compact JSON, which takes less memory than the struct.
    source: Box<str>,
    pub schedules: Box<[Schedule]>,
    pub zone: Zone,
    /// For a job with steps, these three are those of the first step, whose workers a run waits for.
    pub group: Name,
    pub worker: Option<SmolStr>,
    pub action: Action,
    pub steps: Box<[Step]>,
    /// Its group, or those of all its steps.
    pub groups: Arc<[Name]>,
    pub route: Route,
    pub route_by: Option<SmolStr>,
    pub shards: Option<u32>,
    pub limits: Limits,
    /// A param, and the limits for each of its values.
    pub per: Option<Box<(String, Limits)>>,
    pub priority: i32,
    pub on_success: Box<[Name]>,
    pub on_failure: Box<[Name]>,
    pub events: bool,
    pub expect_success_within: Option<Span>,
    pub alert_emails: Vec<EmailAddress>,
    pub timeout: Option<Span>,
    pub retries: u32,
    pub backoff: Span,
    pub max_backoff: Span,
    pub on_lost: OnLost,
    pub lost_after: Option<Span>,
    pub misfire: Misfire,
    pub misfire_after: Span,
    pub overlap: Overlap,
    pub paused: bool,
    pub stopped: bool,
}

/// Limits on running tasks and on starts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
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
        let of_steps = spec.steps.iter_mut().flat_map(|steps| steps.values_mut()).map(|step| &mut step.shell);
        of_steps.chain([&mut spec.shell]).flatten().for_each(|command| *command = command.replace("\r\n", "\n"));
        let params = spec.params.take();
        let source = serde_json::to_string(&spec).map_err(|cause| Invalid::new("", cause.to_string()))?;
        let (size, limit) = (size(&source, params.as_ref()), limits::DEFINITION_BYTES);
        if size > limit {
            return Err(Invalid::new("", format!("the job has {size} bytes and the limit is {limit}; shorten it")));
        }
        Ok(Self { terms: SHARED.of(&source, || Terms::new(spec, &source).map(Arc::new))?, params })
    }

    /// The spec as compact JSON.
    pub fn source(&self) -> String {
        let rest = &*self.terms.source;
        let with = |params: &Json| [&rest[..rest.len() - 1], PARAMS_FIELD, params.as_str(), "}"].concat();
        self.params.as_ref().map_or_else(|| rest.to_owned(), with)
    }

    /// The length of its [`source`](Self::source).
    pub fn size(&self) -> usize {
        size(&self.terms.source, self.params.as_ref())
    }

    pub fn spec(&self) -> JobSpec {
        serde_json::from_str(&self.source()).expect("the source was written from a spec")
    }
}

fn size(terms: &str, params: Option<&Json>) -> usize {
    terms.len() + params.map_or(0, |params| PARAMS_FIELD.len() + params.as_str().len())
}

impl Deref for Job {
    type Target = Terms;

    #[inline]
    fn deref(&self) -> &Terms {
        &self.terms
    }
}

impl Terms {
    fn new(spec: JobSpec, source: &str) -> Result<Self, Invalid> {
        at_least("timeout", spec.timeout, Span::MILLISECOND)?;
        at_least("lost_after", spec.lost_after, Job::LEAST_LOST_AFTER)?;
        at_least("misfire_after", spec.misfire_after, Span::from_secs(1))?;
        at_least("expect_success_within", spec.expect_success_within, Span::from_secs(1))?;
        let is_crowded = spec.alert_emails.as_ref().is_some_and(|list| list.0.len() > limits::ALERT_EMAILS);
        refuse_any(
            &[("alert_emails", is_crowded)],
            &format!("has too many; use at most {}, or a mailing list", limits::ALERT_EMAILS),
        )?;
        if spec.retries > Some(limits::RETRIES) {
            return Err(Invalid::new("retries", format!("is too many; use at most {}", limits::RETRIES)));
        }
        let zone = spec.zone.unwrap_or_default();
        let schedules = super::schedules::check(&spec)?;
        check_placement(&spec)?;
        let steps = super::steps::check(&spec)?;
        let (group, worker, action) = match steps.first().map(|first| &first.job) {
            Some(first) => (first.group.clone(), first.worker.clone(), first.action.clone()),
            None => (
                spec.group.clone().unwrap_or(Name::DEFAULT_GROUP),
                spec.worker.as_ref().map(SmolStr::from),
                actions::check(&spec)?,
            ),
        };
        let backoff = spec.backoff.unwrap_or(Span::from_secs(10));
        let names = |list: Option<List<Name>>| {
            list.into_iter().flat_map(|list| list.0).collect::<BTreeSet<_>>().into_iter().collect()
        };
        Ok(Self {
            source: source.into(),
            groups: BTreeSet::from_iter(steps.iter().map(|step| &step.job.group).chain([&group]))
                .into_iter()
                .cloned()
                .collect(),
            expect_success_within: spec.expect_success_within,
            alert_emails: spec.alert_emails.map_or_default(|list| list.0),
            group,
            worker,
            action,
            steps,
            route: spec.route.unwrap_or(Route::Any),
            route_by: spec.route_by.map(SmolStr::from),
            shards: spec.shards,
            limits: Limits { concurrency: spec.concurrency, rate: spec.rate },
            per: spec.per.map(|per| Box::new((per.param, Limits { concurrency: per.concurrency, rate: per.rate }))),
            priority: spec.priority.unwrap_or(0),
            on_success: names(spec.on_success),
            on_failure: names(spec.on_failure),
            events: spec.events.unwrap_or(false),
            overlap: spec.overlap.unwrap_or(if schedules.is_empty() { Overlap::Allow } else { Overlap::Queue }),
            schedules,
            zone,
            timeout: spec.timeout,
            retries: spec.retries.unwrap_or(0),
            backoff,
            max_backoff: spec.max_backoff.unwrap_or(backoff.max(Span::from_secs(3600))),
            on_lost: spec.on_lost.unwrap_or(OnLost::Rerun),
            lost_after: spec.lost_after,
            misfire: spec.misfire.unwrap_or(Misfire::Once),
            misfire_after: spec.misfire_after.unwrap_or(Span::from_secs(60)),
            paused: [spec.paused, spec.stopped].contains(&Some(true)),
            stopped: spec.stopped.unwrap_or(false),
        })
    }

    /// Whether a run has tasks of its own, and is not simply its one task.
    pub fn has_tasks(&self) -> bool {
        !self.steps.is_empty() || self.shards.is_some() || self.route == Route::Broadcast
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

pub(super) fn refuse_any(fields: &[(&str, bool)], message: &str) -> Result<(), Invalid> {
    fields.iter().find(|(_, given)| *given).map_or(Ok(()), |(field, _)| Err(Invalid::new(*field, message)))
}

/// Checks what says where and how many of its tasks run.
fn check_placement(spec: &JobSpec) -> Result<(), Invalid> {
    let per = spec.per.as_ref();
    let zeros = [("concurrency", spec.concurrency), ("per.concurrency", per.and_then(|per| per.concurrency))];
    refuse_any(
        &zeros.map(|(field, limit)| (field, limit == Some(0))),
        "0 would let nothing run; write 1 or more, or pause the job",
    )?;
    let is_empty = per.is_some_and(|per| per.concurrency.is_none() && per.rate.is_none());
    refuse_any(&[("per", is_empty)], "limits nothing; give it `concurrency` or `rate`")?;
    let shards = spec.shards.is_some_and(|shards| !(1..=limits::TASKS).contains(&(shards as usize)));
    refuse_any(&[("shards", shards)], &format!("is out of range; use 1 to {}", limits::TASKS))?;
    let broadcast = spec.route == Some(Route::Broadcast);
    refuse_any(
        &[("shards", broadcast && spec.shards.is_some())],
        "cannot go with broadcast, which has a shard for each worker",
    )?;
    refuse_any(
        &[("route_by", spec.route_by.is_some() && spec.route != Some(Route::Hash))],
        "goes only with route = \"hash\"",
    )?;
    let lists = [("on_success", &spec.on_success), ("on_failure", &spec.on_failure)];
    let too_long = lists.map(|(field, list)| (field, list.as_ref().is_some_and(|list| list.0.len() > limits::STEPS)));
    refuse_any(&too_long, &format!("has too many jobs; use at most {}", limits::STEPS))?;
    let texts = [
        ("worker", spec.worker.as_ref()),
        ("route_by", spec.route_by.as_ref()),
        ("per.param", per.map(|per| &per.param)),
    ];
    texts
        .into_iter()
        .try_for_each(|(field, text)| text.map_or(Ok(()), |text| actions::text_within(field, text, limits::NAME_BYTES)))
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

impl PartialEq for Terms {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Serialize for Job {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            RawValue::from_string(self.source()).map_err(S::Error::custom)?.serialize(serializer)
        } else {
            serializer.serialize_str(&self.source())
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
