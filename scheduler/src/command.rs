//! The commands that every way in builds, and their outcomes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tickwheel_common::{
    Json, Key, Name, Timestamp,
    api::{Change, Triggered},
    job::Job,
};

/// Commands for one partition. They are carried out in order, and answered after their commit.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    /// A repeat with this id gets the first answer.
    pub id: u128,
    /// After this the request is not carried out, so its answer need not be kept.
    pub deadline: Timestamp,
    pub partition: u8,
    pub commands: Vec<Command>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Command {
    /// With `issued_at`, it determines the id of what the command makes.
    pub id: u128,
    pub issued_at: Timestamp,
    pub job: Name,
    /// Set for a command that was read from a log, which has no caller to answer.
    pub feed: Option<FeedPosition>,
    pub action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Action {
    Put {
        definition: Arc<Job>,
        guard: Guard,
        dry_run: bool,
    },
    Delete {
        guard: Guard,
    },
    Pause {
        by: String,
    },
    Resume,
    Trigger {
        params: Option<Json>,
        key: Option<Key>,
    },
    /// A feed entry that could not be read. It is only recorded.
    Reject {
        error: String,
        key: Option<String>,
        body: String,
    },
}

/// What must be true of a job for an edit to go ahead.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Guard {
    /// On whose behalf the edit is made.
    pub owner: Option<Name>,
    /// Refuse a job that has some other owner.
    pub respect_owner: bool,
    /// An `If-Match` header.
    pub if_match: Option<String>,
}

/// Where an entry stands in its log. A partition remembers how far it has read, and so applies each entry once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum FeedPosition {
    Published { sequence: u64, nanos: u64 },
    Inbox { millis: u64, sequence: u64 },
}

impl std::fmt::Display for FeedPosition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Published { sequence, .. } => write!(f, "published message {sequence}"),
            Self::Inbox { millis, sequence } => write!(f, "inbox entry {millis}-{sequence}"),
        }
    }
}

impl Command {
    /// At least the encoded size.
    pub fn size(&self) -> usize {
        1024 + match &self.action {
            Action::Put { definition, .. } => definition.source().len(),
            Action::Trigger { params, .. } => params.as_ref().map_or(0, |params| params.as_str().len()),
            Action::Reject { error, body, .. } => error.len() + body.len(),
            Action::Delete { .. } | Action::Pause { .. } | Action::Resume => 0,
        }
    }
}

pub(crate) type Outcome = Result<Done, Refusal>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Done {
    Changed(Change),
    Triggered(Triggered),
    /// A feed entry that needs nothing more: it was applied before, or has been set aside.
    Settled,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum RefusalKind {
    Invalid,
    NotFound,
    Conflict,
    PreconditionFailed,
    /// It may succeed later.
    Full,
    /// No holder answered in time, so the command may or may not have been carried out.
    Unavailable,
}

impl RefusalKind {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into() }
    }
}

impl Refusal {
    pub fn no_such_job(name: &Name) -> Self {
        RefusalKind::NotFound
            .because(format!("no job is named {name}; `tickwheel jobs` lists them, and `tickwheel apply` adds one"))
    }

    pub fn is_passing(&self) -> bool {
        matches!(self.kind, RefusalKind::Full | RefusalKind::Unavailable)
    }
}

/// A replica's answer to a request.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// One for each command.
    Outcomes(Vec<Outcome>),
    /// Ask again, and ask this replica if there is one.
    Elsewhere(Option<tickwheel_common::wire::ProcessId>),
}
