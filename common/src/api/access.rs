//! The bodies that concern who may do what, and who did.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Name, Span, Timestamp, text::keywords};

keywords! {
    /// What someone may do. Each may do all that those before it may.
    Role {
        Viewer = "viewer",
        /// Trigger, pause, cancel, retry, backfill, and set timers.
        Operator = "operator",
        /// Change jobs and calendars.
        Editor = "editor",
        /// Manage users and tokens, drain workers, and read the audit trail.
        Admin = "admin",
    }
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Viewer, Self::Operator, Self::Editor, Self::Admin];

    pub fn includes(self, other: Self) -> bool {
        self as u8 >= other as u8
    }
}

/// The groups that someone is limited to. `null` is no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Scope(pub Option<BTreeSet<Name>>);

impl Scope {
    pub const ALL: Self = Self(None);

    pub fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    pub fn has(&self, group: &Name) -> bool {
        self.0.as_ref().is_none_or(|own| own.contains(group))
    }

    /// Whether it reaches a job, run or worker that is in all of `groups`. What is in none is only for the unlimited.
    pub fn covers(&self, groups: &[Name]) -> bool {
        !self.is_limited() || !groups.is_empty() && groups.iter().all(|group| self.has(group))
    }

    pub fn groups(&self) -> Vec<Name> {
        self.0.iter().flatten().cloned().collect()
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(
            &self
                .0
                .as_ref()
                .map_or("all groups".to_owned(), |names| Vec::from_iter(names.iter().map(Name::as_str)).join(", ")),
        )
    }
}

/// A user to create or change. It replaces all of a known user's rights.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserRequest {
    /// A new user needs one. Changing it ends the user's sessions.
    pub password: Option<String>,
    pub role: Role,
    #[serde(default)]
    pub groups: Scope,
}

/// An API token to create.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: Name,
    pub role: Role,
    #[serde(default)]
    pub groups: Scope,
    /// Default: never.
    pub expires_in: Option<Span>,
}

/// A user or an API token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Account {
    pub name: Name,
    pub role: Role,
    pub groups: Scope,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

/// A token, which is shown only this once.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    pub token: String,
}

/// A way into the console with the caller's rights. It works once, within a quarter of an hour.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// What follows a replica's address.
    pub path: String,
}

/// A user's name and password.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInRequest {
    pub name: String,
    pub password: String,
}

/// By what follows this in a user agent, the audit trail tells the command line and the gateway from other programs.
pub const USER_AGENT_START: &str = "tickwheel-";

keywords! {
    /// A way in.
    Via {
        Console = "console",
        Cli = "cli",
        Gateway = "gateway",
        Http = "http",
        Nats = "nats",
        Redis = "redis",
    }
}

keywords! {
    /// What was changed.
    Target {
        Job = "job",
        Calendar = "calendar",
        User = "user",
        Token = "token",
        Worker = "worker",
    }
}

keywords! {
    /// What was done.
    Deed {
        Created = "created",
        Updated = "updated",
        Deleted = "deleted",
        Paused = "paused",
        Resumed = "resumed",
        Triggered = "triggered",
        Backfilled = "backfilled",
        Retried = "retried",
        Cancelled = "cancelled",
        SetTimers = "set_timers",
        CancelledTimers = "cancelled_timers",
        Drained = "drained",
        SignedIn = "signed_in",
    }
}

/// Who changed what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub at: Timestamp,
    pub by: String,
    pub via: Via,
    pub deed: Deed,
    pub target: Target,
    pub name: String,
    pub groups: Vec<Name>,
    /// The revision, the run, the timer or the rights. Of several, the first.
    pub detail: Option<String>,
    /// To how many runs or timers it was done.
    pub count: u64,
}

/// A page of the audit trail, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// Only what was done to the job, calendar, user, token or worker of this name.
    pub name: Option<Name>,
    pub by: Option<String>,
    /// Only entries before this time.
    pub before: Option<Timestamp>,
    /// Default 100, at most 10000.
    pub limit: Option<usize>,
}
