//! A job as it is written in a file, sent to the API and stored in Redis.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Json, Name, Span,
    schedule::{Cron, Moment, Zone},
    text::keywords,
    wire::Method,
};

/// A job's definition. It has exactly one of `shell`, `handler` and `http`, and at most one of `cron`, `every` and `at`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table of job fields")]
pub struct JobSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<Cron>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Moment>,
    /// The zone of `cron` and of times without an offset. Default UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
    /// The workers that run it. Default `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// A command for `sh -c`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    /// The name of a handler that workers have registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handler: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Json>,
    /// `params` as JSON text, for values that TOML cannot hold. It is stored as `params`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params_json: Option<String>,
    /// How long one attempt may take. Default none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// Further attempts after a failure or timeout. Default 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// The delay before the first retry, which then doubles. Default 10s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_lost: Option<OnLost>,
    /// How long the worker of an attempt may be silent. Default: the scheduler's `--worker-timeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_after: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misfire: Option<Misfire>,
    /// How late a due time may be before `misfire` applies. Default 60s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misfire_after: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
    /// Holds the job, like an operator's pause, until the definition says otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

/// The request that an HTTP job makes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table like { url = \"https://example.com/hook\" }")]
pub struct HttpSpec {
    pub url: String,
    /// Default POST.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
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
