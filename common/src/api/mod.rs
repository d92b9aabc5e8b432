//! The bodies of the HTTP API.

mod access;
mod schedules;
mod timers;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub use self::{access::*, schedules::*, timers::*};
use crate::{
    Json, Key, Name, StateJson, Timestamp,
    input::{Entries, Invalid},
    job::{Job, JobSpec},
    logs::LogEntry,
    run::{RunId, RunState},
    schedule::{Calendar, Moment},
    text::keywords,
};

/// An error, as RFC 9457 describes it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    /// The cause and the fix.
    pub detail: String,
    /// The fields at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Invalid>,
}

/// A job and where it stands.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobView {
    pub name: Name,
    #[schema(value_type = JobSpec)]
    pub definition: Job,
    /// Rises with each change of the definition.
    pub revision: u32,
    pub owner: Option<Name>,
    pub updated_at: Timestamp,
    /// By an operator or by the definition.
    pub paused: bool,
    /// The operator's pause.
    pub pause: Option<Pause>,
    /// When the next run of its schedules is to start.
    pub next_at: Option<Timestamp>,
    /// Runs that wait for a worker, a slot or a retry.
    pub queued: u64,
    /// Timers that have not fired.
    pub timers: u64,
    pub last_run: Option<LastRun>,
    pub totals: Totals,
    /// It is paused, but only its schedule is held.
    pub stopped: bool,
    pub planned: Option<Planned>,
    /// How its latest ten runs ended, oldest first.
    pub recent: Vec<RunState>,
    /// A run has failed for good, and none has succeeded since.
    pub failing: bool,
    /// What its runs have saved.
    #[schema(value_type = Option<Object>)]
    pub state: Option<StateJson>,
}

/// A definition that a job has had.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub revision: u32,
    #[schema(value_type = JobSpec)]
    pub definition: Job,
    pub since: Timestamp,
    /// Who made the next, unless this is the current one.
    pub replaced_by: Option<String>,
}

keywords! {
    /// What jobs can be listed by.
    Condition {
        Failing = "failing",
        Paused = "paused",
    }
}

/// Who paused a job, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pause {
    pub by: String,
    pub at: Timestamp,
    /// It holds the schedule alone.
    #[serde(default)]
    pub stop: bool,
}

/// How to pause or resume.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SwitchRequest {
    /// When it takes effect. Default: now. It replaces any earlier plan.
    pub at: Option<Timestamp>,
    /// With a pause: hold the schedule alone, and let triggers, timers and chains run.
    pub stop: bool,
}

/// A pause or a resume that is to come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Planned {
    pub at: Timestamp,
    /// None is a resume.
    pub pause: Option<Pause>,
}

/// How many of a group's jobs were paused or resumed, and how many were left as they are stopped.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Switched {
    pub jobs: usize,
    pub stopped: usize,
}

/// How the job's latest run ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastRun {
    pub state: RunState,
    pub finished_at: Timestamp,
}

/// Every run that a job has finished, also those that history has dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Totals {
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub skipped: u64,
    pub missed: u64,
}

/// A page of jobs, in the order of their names.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobsQuery {
    /// The last name of the page before.
    pub after: Option<Name>,
    /// Only names that start with this.
    pub prefix: Option<Name>,
    /// Only names that have this in them, in any letter case. It reads all names.
    pub contains: Option<Name>,
    pub group: Option<Name>,
    pub only: Option<Condition>,
    /// Default 1000, at most 10000. A shorter page is the last.
    pub limit: Option<usize>,
}

/// Which runs to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunsQuery {
    pub state: Option<RunState>,
    /// Only runs scheduled at or after this time. UTC unless it has an offset.
    pub since: Option<Moment>,
    /// Only runs scheduled at or before this time.
    pub until: Option<Moment>,
    pub group: Option<Name>,
    pub key: Option<Key>,
    /// Default 100, at most 10000.
    pub limit: Option<usize>,
}

/// Jobs and calendars to create or change.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyRequest<J, C> {
    /// Definitions by name.
    #[schema(value_type = std::collections::BTreeMap<String, JobSpec>)]
    #[serde(default = "Entries::default")]
    pub jobs: Entries<String, J>,
    /// Calendars by name. They are applied first, and all together.
    #[schema(value_type = std::collections::BTreeMap<String, Calendar>)]
    #[serde(default = "Entries::default")]
    pub calendars: Entries<String, C>,
    /// Marks the jobs as this owner's. Jobs of another owner are refused.
    pub owner: Option<Name>,
    /// Only say what would happen.
    #[serde(default)]
    pub dry_run: bool,
}

keywords! {
    /// What a command did to a job or a calendar.
    Change {
        Created = "created",
        Updated = "updated",
        Unchanged = "unchanged",
        Deleted = "deleted",
        Refused = "refused",
    }
}

keywords! {
    /// What a job file defines.
    Kind {
        Job = "job",
        Calendar = "calendar",
    }
}

/// What became of one job or calendar.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Applied {
    pub kind: Kind,
    pub name: Name,
    pub change: Change,
    /// The definition that an update replaces.
    #[schema(value_type = Option<Object>)]
    pub before: Option<Box<serde_json::value::RawValue>>,
    /// When a changed job's next runs were to start, and when they are now.
    pub next_before: Vec<Timestamp>,
    pub next_after: Vec<Timestamp>,
    /// Why it was refused.
    pub error: Option<String>,
}

impl Applied {
    pub fn new(kind: Kind, name: Name, change: Change) -> Self {
        Self { kind, name, change, before: None, next_before: Vec::new(), next_after: Vec::new(), error: None }
    }
}

/// Which job a delete may remove.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteQuery {
    /// Only if the job is this owner's.
    pub owner: Option<Name>,
    /// Even if it has pending timers, which are cancelled.
    #[serde(default)]
    pub force: bool,
}

/// A run to make now.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerRequest {
    /// Replaces the job's params for this run.
    pub params: Option<Json>,
    /// A repeated key gives the first run.
    pub key: Option<Key>,
}

/// The run that a trigger made or found.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Triggered {
    pub run: RunId,
    /// The key had been used, and this is the run that it made then.
    pub repeated: bool,
}

/// Which of a job's failed runs to retry.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryRequest {
    /// Only runs that failed at or after this time.
    pub since: Option<Moment>,
    pub key: Option<Key>,
    /// Only runs that failed no later than this. Default: now.
    pub failed_by: Option<Timestamp>,
}

/// How many runs were queued again.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Retried {
    pub runs: usize,
    /// There may be more. To go on, repeat the request with this as `failed_by`.
    pub more_failed_by: Option<Timestamp>,
}

/// Where to go on reading a run's log.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogsQuery {
    /// The `next` of the page before.
    pub after: Option<u64>,
}

/// A page of a run's log, in the order in which it arrived. An empty one is the last so far.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogPage {
    pub entries: Vec<LogEntry>,
    pub next: u64,
}

/// How much of a run to read.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    /// Whether to list its tasks. Default true.
    pub tasks: Option<bool>,
}

/// A live worker process.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WorkerView {
    pub id: String,
    pub name: String,
    pub groups: Vec<Name>,
    pub handlers: Vec<String>,
    pub shell: bool,
    pub http: bool,
    pub slots: u32,
    /// Slots in use.
    pub busy: u32,
    pub draining: bool,
}

/// How much detail a status has.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatusQuery {
    /// How many refused entries to show. Default 10.
    pub refused: Option<usize>,
}

/// The health of the whole namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// Whether the answering replica can serve commands.
    pub ready: bool,
    /// What is wrong, in words. Empty when all is well.
    pub problems: Vec<String>,
    pub partitions: u16,
    pub replicas: Vec<ReplicaView>,
    pub workers: usize,
    /// Whether Redis gave the counts that follow.
    pub counted: bool,
    pub jobs: u64,
    pub queued: u64,
    pub running: u64,
    /// How many published triggers and inbox entries have been refused.
    pub refused_total: u64,
    /// The latest of them, newest first.
    pub refused: Vec<Refused>,
}

/// A live scheduler replica.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ReplicaView {
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub version: String,
    /// The partitions whose leases it holds.
    #[schema(value_type = Vec<u16>)]
    pub partitions: Vec<u8>,
    /// NATS messages that it could not read and ignored.
    pub garbage: u64,
    /// What was wrong with the last of them.
    pub last_garbage: Option<String>,
}

/// A published trigger or inbox entry that could not be carried out.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Refused {
    pub at: Timestamp,
    /// The subject or the inbox entry's id.
    pub source: String,
    pub error: String,
    pub key: Option<String>,
    /// What was sent, cut at 64 KiB.
    pub body: String,
}
