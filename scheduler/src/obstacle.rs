//! What keeps a run from starting.

use std::fmt;

use serde::{Deserialize, Serialize};
use tickwheel_common::{
    action::Capability,
    job::{Job, Limits},
    run::{Cause, RunId},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Obstacle {
    Outage,
    /// With the reason, which names who did it.
    Paused(String),
    /// Behind this run, if it is known.
    Overlap(Option<RunId>),
    NoWorker,
    NoHandler,
    Slots,
    /// `concurrency` or `rate`.
    Limit,
}

impl Obstacle {
    /// Why none of a group's workers can take a run. `able` says for each whether it can.
    pub fn among(able: impl Iterator<Item = bool>) -> Option<Self> {
        let mut able = able.peekable();
        let lack = if able.peek().is_some() { Self::NoHandler } else { Self::NoWorker };
        (!able.any(|can| can)).then_some(lack)
    }

    pub fn cause(&self) -> Cause {
        match self {
            Self::Outage => Cause::Outage,
            Self::Paused(_) => Cause::Paused,
            Self::Overlap(_) => Cause::Overlap,
            Self::NoWorker => Cause::NoWorker,
            Self::NoHandler => Cause::NoHandler,
            Self::Slots | Self::Limit => Cause::Limit,
        }
    }

    /// In the words for a run of `job` that it holds up now or, with `past`, did.
    pub fn describe(&self, job: &Job, past: bool) -> String {
        fmt::from_fn(|out| self.write_words(out, job, past)).to_string()
    }

    pub fn write_words(&self, out: &mut impl fmt::Write, job: &Job, past: bool) -> fmt::Result {
        let (group, needs) = (&job.group, job.action.capability());
        let (is, can, has) = if past { ("was", "could", "had") } else { ("is", "can", "has") };
        let named = job.worker.as_ref().map_or_default(|name| format!(" named {name}"));
        let name_flag = job.worker.as_ref().map_or_default(|name| format!(" --name {name}"));
        let fix = match needs {
            _ if past => String::new(),
            Capability::Shell => format!("; start `tickwheel worker --group {group}{name_flag} --allow-shell`"),
            Capability::Http => format!("; start `tickwheel worker --group {group}{name_flag} --allow-http`"),
            Capability::Handler(_) | Capability::AnyHandler => "; start one that has it".to_owned(),
        };
        match self {
            Self::Outage => write!(out, "no scheduler {is} firing, in an outage"),
            Self::Paused(reason) => out.write_str(reason),
            Self::Overlap(Some(run)) => write!(out, "run {run} {has} not ended, and overlap is {}", job.overlap),
            Self::Overlap(None) => write!(out, "an earlier run {has} not ended, and overlap is {}", job.overlap),
            Self::Limit => write!(out, "the job {is} at its limit of {}", limits_in_words(job)),
            Self::NoWorker => write!(out, "no worker{named} {is} in group {group} to run {needs}{fix}"),
            Self::NoHandler => write!(out, "no worker{named} in group {group} {can} run {needs}{fix}"),
            Self::Slots => write!(out, "every slot in group {group} {is} busy"),
        }
    }
}

fn limits_in_words(job: &Job) -> String {
    let words = |limits: Limits, scope: String| {
        let concurrency = limits.concurrency.map(|most| format!("concurrency {most}{scope}"));
        concurrency.into_iter().chain(limits.rate.map(|rate| format!("rate {rate}{scope}")))
    };
    let per = job.per.iter().flat_map(|per| words(per.1, format!(" per {}", per.0)));
    let all: Vec<_> = words(job.limits, String::new()).chain(per).collect();
    if all.is_empty() { "concurrency or rate".to_owned() } else { all.join(" or ") }
}
