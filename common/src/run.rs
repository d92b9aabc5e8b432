//! Runs and their attempts, as they are stored and shown.
//!
//! The store writes these structs by position, so a new field goes last and has a default.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

use crate::{
    Json, Key, Name, ResultJson, Timestamp, TraceParent, shorten,
    text::{keywords, parse_str, string_schema},
};

/// Identifies a run: 32 hex digits as text, and 16 bytes in MessagePack.
///
/// It is derived from the job and from what caused the run, so a run that is made twice has the same id both times.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId([u8; 16]);

impl RunId {
    pub const MIN: Self = Self([0; 16]);

    /// Six bytes of time, one of partition, and nine of a hash over the job's incarnation and the run's cause.
    pub fn derive(time: Timestamp, partition: u8, incarnation: u64, cause: u128) -> Self {
        let hash = xxhash_rust::xxh3::xxh3_128_with_seed(&(cause ^ time.0 as u128).to_be_bytes(), incarnation);
        Self(((time.0 as u128) << 80 | u128::from(partition) << 72 | hash >> 56).to_be_bytes())
    }

    /// The id under which one of this run's tasks is offered and claimed.
    pub fn task(self, step: u16, shard: u32) -> Self {
        Self::derive(
            self.time(),
            self.partition(),
            u64::from(step) << 32 | u64::from(shard),
            u128::from_be_bytes(self.0),
        )
    }

    pub fn partition(self) -> u8 {
        self.0[6]
    }

    /// The run entered history no earlier than this.
    pub fn time(self) -> Timestamp {
        Timestamp((u128::from_be_bytes(self.0) >> 80) as i64)
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for RunId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match u128::from_str_radix(text, 16) {
            Ok(id) if text.len() == 32 => Ok(Self(id.to_be_bytes())),
            _ => Err(format!("{:?} is not a run id; copy all 32 characters from `tickwheel runs`", shorten(text, 40))),
        }
    }
}

impl Serialize for RunId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_bytes(&self.0) }
    }
}

impl<'de> Deserialize<'de> for RunId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return parse_str(deserializer, "a run id");
        }
        <&[u8]>::deserialize(deserializer)?.try_into().map(Self).map_err(serde::de::Error::custom)
    }
}

string_schema!(RunId, "an opaque run id");

keywords! {
    /// Where a run stands.
    RunState {
        Queued = "queued",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        /// Left out on purpose: by a pause, a calendar or the overlap policy.
        Skipped = "skipped",
        /// Too late to run, by the misfire policy.
        Missed = "missed",
    }
}

impl RunState {
    pub const ENDINGS: [Self; 5] = [Self::Succeeded, Self::Failed, Self::Cancelled, Self::Skipped, Self::Missed];

    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

keywords! {
    /// Where an attempt stands.
    AttemptState {
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        TimedOut = "timed_out",
        /// Its worker went silent or shut down, so the outcome is unknown.
        Lost = "lost",
        /// The handler asked to be run again later, which uses up no retry.
        Deferred = "deferred",
    }
}

keywords! {
    /// What caused a run.
    Origin {
        Schedule = "schedule",
        Trigger = "trigger",
        Timer = "timer",
        Backfill = "backfill",
        /// Another job's `on_success` or `on_failure`.
        Parent = "parent",
    }
}

keywords! {
    /// What decided the fate of a due time.
    Cause {
        Ran = "ran",
        Paused = "paused",
        Calendar = "calendar",
        Overlap = "overlap",
        NoWorker = "no_worker",
        /// The group has workers, but none that can run the job.
        NoHandler = "no_handler",
        /// Every slot was busy, a queue was full, or `concurrency` or `rate` was reached.
        Limit = "limit",
        /// No scheduler was firing.
        Outage = "outage",
        Deleted = "deleted",
        /// Someone cancelled the run.
        Cancelled = "cancelled",
        /// Its time to start has not come, or has only just.
        Pending = "pending",
        /// The job had no such due time.
        NotDue = "not_due",
        /// History has dropped the record.
        Forgotten = "forgotten",
    }
}

/// One due time, timer or trigger, or a stretch of due times that did not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "jobs", derive(utoipa::ToSchema))]
pub struct Run {
    pub id: RunId,
    pub job: Name,
    pub state: RunState,
    pub origin: Origin,
    pub scheduled_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// The revision of the job that the run was made with.
    pub revision: u32,
    pub key: Option<Key>,
    /// The params of its trigger, timer or schedule, which replace the job's.
    pub params: Option<Json>,
    /// Of a run with steps or shards, one for each time that it was started; each task has its own.
    pub attempts: Vec<Attempt>,
    /// What the handler returned.
    #[cfg_attr(feature = "jobs", schema(value_type = Option<Object>))]
    pub result: Option<ResultJson>,
    /// Why the run waits, or why it ended without success.
    pub reason: Option<String>,
    /// How many due times the record stands for.
    pub count: u64,
    /// The last of them, if there are several.
    pub until: Option<Timestamp>,
    /// Which of the job's `schedules` made it.
    pub schedule: Option<Name>,
    /// When it is to start, if jitter or a calendar has put that after `scheduled_at`.
    pub start_at: Option<Timestamp>,
    /// Why it waits, was moved, or did not run.
    pub cause: Option<Cause>,
    /// The run whose end triggered it.
    pub parent: Option<RunId>,
    /// How far each step has got. A sharded run has one, with no name.
    pub steps: Vec<StepProgress>,
    /// Its shards, steps and items. A listing leaves them out.
    pub tasks: Vec<Task>,
    /// The groups of its job, or of the job's steps.
    #[cfg_attr(feature = "jobs", schema(value_type = Vec<Name>))]
    pub groups: Arc<[Name]>,
    /// That of its trigger.
    pub traceparent: Option<Box<TraceParent>>,
}

impl Run {
    /// The number of its latest attempt, or 0. The record of a run that was deferred very often has only some.
    pub fn last_attempt(&self) -> u32 {
        self.attempts.last().map_or(0, |last| last.number)
    }
}

/// A step of a run, or all its shards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "jobs", derive(utoipa::ToSchema))]
pub struct StepProgress {
    pub name: Option<Name>,
    /// It is `queued` until the steps before it have succeeded, and `skipped` if they do not.
    pub state: RunState,
    pub tasks: u32,
    pub ended: u32,
    pub succeeded: u32,
}

/// One shard, step or item of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "jobs", derive(utoipa::ToSchema))]
pub struct Task {
    pub step: Option<Name>,
    /// Its position among the shards, or among the items of a map.
    pub shard: u32,
    pub state: RunState,
    pub attempts: Vec<Attempt>,
    #[cfg_attr(feature = "jobs", schema(value_type = Option<Object>))]
    pub result: Option<ResultJson>,
    pub reason: Option<String>,
}

/// One start of a run's handler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "jobs", derive(utoipa::ToSchema))]
pub struct Attempt {
    /// From 1.
    pub number: u32,
    pub state: AttemptState,
    #[cfg_attr(feature = "jobs", schema(value_type = String))]
    pub worker: SmolStr,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub error: Option<String>,
}

impl Attempt {
    pub fn begun(number: u32, worker: SmolStr, started_at: Timestamp) -> Self {
        Self { number, state: AttemptState::Running, worker, started_at, finished_at: None, error: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_names_its_partition_and_time_and_is_frozen() {
        let id = RunId::derive(Timestamp(1_800_000_000_000), 7, 42, 0);
        assert_eq!((id.partition(), id.time()), (7, Timestamp(1_800_000_000_000)));
        assert_eq!(id.to_string(), "01a3185c500007a223e0d14c071c856d");
        assert_eq!(id.to_string().parse(), Ok(id));
        assert_ne!(id, RunId::derive(id.time(), 7, 43, 0));
        assert_ne!(id, RunId::derive(id.time(), 7, 42, 1));
    }
}
