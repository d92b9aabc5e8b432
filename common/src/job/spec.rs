//! A job as it is written in a file, sent to the API and stored in Redis.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{EmailAddress, Rate};
use crate::{
    Json, Name, Span,
    action::{Method, Setting},
    input::{List, optional_fields},
    schedule::{Cron, Hours, Interval, Moment, Weekdays, Zone},
    text::keywords,
};

optional_fields! {
    /// A job's definition. It has exactly one of `shell`, `handler`, `http` and `steps`, and at most one of `cron`,
    /// `every`, `at`, `fixed_delay` and `schedules`. The fields that it shares with a schedule mean the same.
    #[serde(expecting = "a table of job fields")]
    pub struct JobSpec {
        description: String,
        cron: Cron,
        every: Interval,
        at: Moment,
        fixed_delay: Span,
        hours: Hours,
        weekdays: List<Weekdays>,
        /// Several schedules. The job's `zone`, `start`, `end`, `jitter`, `calendar` and `on_excluded` are their defaults.
        schedules: Vec<ScheduleSpec>,
        zone: Zone,
        start: Moment,
        end: Moment,
        count: u64,
        jitter: Span,
        calendar: Name,
        on_excluded: OnExcluded,
        /// The workers that run it. Default `default`.
        group: Name,
        /// A command for `sh -c`.
        shell: String,
        /// The name of a handler that workers have registered.
        handler: String,
        http: HttpSpec,
        /// A graph of steps, by name.
        steps: BTreeMap<Name, StepSpec>,
        /// Variables for a shell command.
        env: BTreeMap<String, Setting>,
        /// The folder in which a shell command runs.
        cwd: Setting,
        /// The user as whom a shell command runs.
        user: Setting,
        /// A program that runs `shell` as a script, like `python3`.
        interpreter: Setting,
        /// Only the worker of this name.
        worker: String,
        route: Route,
        /// The param that the route `hash` hashes. Default: the job's name.
        route_by: String,
        /// Each run has this many tasks, spread over the group.
        shards: u32,
        /// The most tasks that run at once.
        concurrency: u32,
        /// The most starts in any stretch of time.
        rate: Rate,
        per: PerSpec,
        /// When slots are short, a higher one starts first. Default 0.
        priority: i32,
        /// Jobs to trigger when a run succeeds.
        on_success: List<Name>,
        /// Jobs to trigger when a run has failed for good.
        on_failure: List<Name>,
        /// Publish what happens to its runs on NATS.
        events: bool,
        /// Alert when this long passes with no success.
        expect_success_within: Span,
        /// Addresses that get its alerts, beside the schedulers' receivers.
        alert_emails: List<EmailAddress>,
        params: Json,
        params_json: String,
        /// How long one attempt may take. Default none.
        timeout: Span,
        /// Further attempts after a failure or timeout. Default 0.
        retries: u32,
        /// The delay before the first retry, which then doubles. Default 10s.
        backoff: Span,
        /// The delay stops doubling here. Default 1h.
        max_backoff: Span,
        on_lost: OnLost,
        /// How long the worker of an attempt may be silent. Default: the scheduler's `--worker-timeout`.
        lost_after: Span,
        misfire: Misfire,
        /// How late a due time may be before `misfire` applies. Default 60s.
        misfire_after: Span,
        overlap: Overlap,
        /// Holds the job, like an operator's pause, until the definition says otherwise.
        paused: bool,
        /// Like `paused`, but for the schedule alone. Pausing or resuming its group leaves it as it is.
        stopped: bool,
    }
}

optional_fields! {
    /// One of a job's schedules. It has exactly one of `cron`, `every`, `at` and `fixed_delay`.
    #[serde(expecting = "a table like { name = \"nightly\", cron = \"30 2 * * *\" }")]
    pub struct ScheduleSpec {
        /// Default: a hash of its fields.
        name: Name,
        cron: Cron,
        every: Interval,
        at: Moment,
        /// The pause between the end of one run and the start of the next.
        fixed_delay: Span,
        /// With `every`: the hours of each day, with both ends.
        hours: Hours,
        /// With `every`: the days, like `mon-fri`.
        weekdays: List<Weekdays>,
        /// The zone of its days and of times without an offset. Default UTC.
        zone: Zone,
        /// The earliest due time, from which `every` counts.
        start: Moment,
        /// The latest due time. A date includes its day.
        end: Moment,
        /// The total number of runs.
        count: u64,
        /// Each run starts later by the same share of this, which depends on the job's name.
        jitter: Span,
        calendar: Name,
        on_excluded: OnExcluded,
        params: Json,
        /// `params` as JSON text, for values that TOML cannot hold. It is stored as `params`.
        params_json: String,
    }
}

optional_fields! {
    /// One step of a job. It has exactly one of `shell`, `handler` and `http`. The job's fields are the defaults of its own.
    #[serde(expecting = "a table of step fields")]
    pub struct StepSpec {
        shell: String,
        handler: String,
        http: HttpSpec,
        /// The steps that must have succeeded, whose results it is given.
        after: List<Name>,
        /// A step that returns a list. This one comes after it, and has a task for each item.
        map: Name,
        shards: u32,
        group: Name,
        worker: String,
        env: BTreeMap<String, Setting>,
        cwd: Setting,
        user: Setting,
        interpreter: Setting,
        timeout: Span,
        retries: u32,
        backoff: Span,
    }
}

/// Limits for each value of a param.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table like { param = \"tenant\", concurrency = 2 }")]
pub struct PerSpec {
    /// Its name, with dots for one inside another.
    pub param: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
}

keywords! {
    /// Which of a group's workers gets a task.
    Route {
        Any = "any",
        First = "first",
        Last = "last",
        RoundRobin = "round_robin",
        Random = "random",
        Hash = "hash",
        LeastFrequent = "least_frequent",
        LeastRecent = "least_recent",
        Failover = "failover",
        BusyOver = "busy_over",
        Broadcast = "broadcast",
    }
}

keywords! {
    /// What becomes of a due time on a day that the calendar excludes.
    OnExcluded {
        Skip = "skip",
        Move = "move",
    }
}

/// The request that an HTTP job makes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table like { url = \"https://example.com/hook\" }")]
pub struct HttpSpec {
    pub url: String,
    /// Default POST.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Setting>,
}

keywords! {
    /// What follows an attempt whose worker went silent.
    OnLost {
        Rerun = "rerun",
        Fail = "fail",
    }
}

keywords! {
    /// What becomes of due times that are later than `misfire_after`.
    Misfire {
        Once = "once",
        Skip = "skip",
        All = "all",
    }
}

keywords! {
    /// What becomes of a run while an earlier one of the same job is under way.
    Overlap {
        Queue = "queue",
        Skip = "skip",
        Replace = "replace",
        Allow = "allow",
    }
}
