//! The bodies that concern timers.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Json, Key, Name, Span, Timestamp, input::Invalid, run::RunId, schedule::Moment, text::keywords};

/// A timer to set or move. It has one of `at` and `in`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a timer like {\"key\": \"order-1\", \"in\": \"30m\"}")]
pub struct TimerRequest {
    /// Needed unless the path has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
    /// In the job's zone unless it has an offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Moment>,
    #[serde(rename = "in", skip_serializing_if = "Option::is_none")]
    pub delay: Option<Span>,
    /// They replace the job's. A timer that is moved without params keeps those it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Json>,
    /// Change nothing if the key is pending or has fired.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub if_absent: bool,
}

impl TimerRequest {
    pub fn check(&self) -> Result<(), Invalid> {
        if self.key.is_none() {
            return Err(Invalid::new("key", "a timer needs a key; give it one, such as the id of its order"));
        }
        if self.at.is_some() == self.delay.is_some() {
            return Err(Invalid::new("", "a timer needs its time; give it exactly one of `at` and `in`"));
        }
        Ok(())
    }
}

keywords! {
    /// What setting or cancelling did to a timer.
    TimerOutcome {
        Created = "created",
        Moved = "moved",
        /// It is pending, and `if_absent` left it alone.
        Exists = "exists",
        Cancelled = "cancelled",
        AlreadyFired = "already_fired",
        Unknown = "unknown",
    }
}

/// What became of one timer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TimerAnswer {
    pub key: Key,
    pub outcome: TimerOutcome,
    /// The run of a timer that has already fired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

keywords! {
    /// Whether a timer has become a run.
    TimerState {
        Pending = "pending",
        Fired = "fired",
    }
}

/// A timer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TimerView {
    pub key: Key,
    pub state: TimerState,
    pub at: Timestamp,
    pub params: Option<Json>,
    /// The run that it has become.
    pub run: Option<RunId>,
}

/// A page of pending timers, earliest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TimersQuery {
    /// The time and key of the last timer of the page before.
    pub after: Option<Timestamp>,
    pub after_key: Option<Key>,
    /// Default 100, at most 10000. A shorter page is the last.
    pub limit: Option<usize>,
    /// Only this timer, also if it has fired.
    pub key: Option<Key>,
}

impl TimerView {
    /// What is said of a key that has no timer.
    pub fn unknown(job: &Name, key: &Key) -> String {
        format!("job {job} has no timer {:?}; it was never set, was cancelled, or fired too long ago", key.as_str())
    }
}
