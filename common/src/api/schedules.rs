//! The bodies that concern due times.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Name, Timestamp,
    run::{Cause, Run},
    schedule::Moment,
};

/// How many times to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NextQuery {
    /// Default 5, at most 10000.
    pub count: Option<usize>,
}

/// A run that a schedule will make.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Upcoming {
    pub scheduled_at: Timestamp,
    /// After jitter and any move by a calendar.
    pub start_at: Timestamp,
    pub schedule: Option<Name>,
}

/// Which due time to explain.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhyQuery {
    /// The latest due time up to this is meant. It is in the job's zone unless it has an offset. Default: now.
    pub at: Option<Moment>,
    /// Only this one of the job's schedules.
    pub schedule: Option<Name>,
}

/// What became of a due time.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Why {
    pub due: Option<Timestamp>,
    pub cause: Cause,
    pub explanation: String,
    /// Its run, or the record of the stretch that it is in.
    pub run: Option<Run>,
}

/// Past due times to run. Times are in the job's zone unless they have an offset.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BackfillRequest {
    pub from: Moment,
    /// It is included, and a date includes its day.
    pub to: Moment,
    /// Only this one of the job's schedules.
    pub schedule: Option<Name>,
    /// Also those that have run, or may have.
    #[serde(default)]
    pub rerun: bool,
    /// Only count them.
    #[serde(default)]
    pub dry_run: bool,
}

/// What a backfill did with the due times of its range.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Backfilled {
    pub queued: usize,
    /// They have a run that has started or is queued.
    pub already_run: usize,
    /// History no longer says whether they ran.
    pub forgotten: usize,
    /// The schedule has not reached them, so it will deal with them itself.
    pub pending: usize,
}
