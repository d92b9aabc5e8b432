//! The commands that every way in builds, and their outcomes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tickwheel_common::{
    Json, Key, Name, Span, Timestamp, TraceParent,
    api::{AuditEntry, Change, Deed, Role, Scope, SwitchRequest, Target, TimerOutcome, TimerRequest, Triggered, Via},
    input::Invalid,
    job::Job,
    limits,
    run::{Run, RunId},
    schedule::{Calendar, Calendars, Moment},
};

use crate::record::ChildTrigger;

/// Commands for one partition. They are carried out in order, and answered after their commit.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    /// A repeat with this id gets the first answer.
    pub id: u128,
    /// After this the request is not carried out, so its answer need not be kept.
    pub deadline: Timestamp,
    pub partition: u8,
    pub commands: Vec<Command>,
    /// Its outcome follows those of the commands.
    pub calendars: Option<CalendarCommand>,
}

/// The first partition holds the calendars, and every other has a copy.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum CalendarCommand {
    Edit(CalendarEdit),
    Adopt(Arc<Calendars>),
}

/// Calendars to put or, for `None`, to delete: all of them or none.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CalendarEdit {
    pub edits: Vec<(Name, Option<Calendar>)>,
    pub guard: Guard,
}

impl CalendarEdit {
    pub fn applied_to(&self, calendars: &Calendars) -> Result<(Calendars, Vec<Change>), Refusal> {
        for (name, definition) in &self.edits {
            if let Some(before) = calendars.by_name.get(name) {
                let refuse = |refusal: Refusal| Refusal { field: Some(format!("calendars.{name}")), ..refusal };
                let unchanged = definition.as_ref() == Some(&before.definition);
                self.guard.check_owner(before.owner.as_ref(), unchanged).map_err(refuse)?;
            }
        }
        calendars
            .edited(&self.edits, self.guard.owner.as_ref())
            .map_err(|fault| Refusal { field: Some(fault.field), ..RefusalKind::Invalid.because(fault.message) })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Command {
    /// With `issued_at`, it determines the id of what the command makes.
    pub id: u128,
    pub issued_at: Timestamp,
    pub job: Name,
    /// Set for a command that was read from a log, which has no caller to answer.
    pub feed: Option<FeedPosition>,
    pub by: Arc<Actor>,
    pub action: Action,
}

/// Who asks for something, and by which way in.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Actor {
    pub name: String,
    pub via: Via,
    pub role: Role,
    pub scope: Scope,
}

impl Actor {
    /// Whoever NATS or Redis has let in.
    pub fn anyone(via: Via) -> Arc<Self> {
        Arc::new(Self { name: "anyone".to_owned(), via, role: Role::Admin, scope: Scope::ALL })
    }

    pub fn did(&self, at: Timestamp, deed: Deed, target: Target, name: impl ToString) -> AuditEntry {
        let (by, via, name) = (self.name.clone(), self.via, name.to_string());
        AuditEntry { at, by, via, deed, target, name, groups: Vec::new(), detail: None, count: 1 }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Action {
    Put {
        definition: Job,
        guard: Guard,
        dry_run: bool,
    },
    Delete {
        guard: Guard,
        /// Even if it has pending timers.
        force: bool,
    },
    Pause(SwitchRequest),
    Resume(SwitchRequest),
    Trigger {
        params: Option<Json>,
        key: Option<Key>,
        traceparent: Option<TraceParent>,
    },
    SetTimers(Vec<TimerSet>),
    CancelTimers(Vec<Key>),
    /// Runs a past due time of the schedule of this name.
    Backfill {
        schedule: Option<Name>,
        due: Timestamp,
        /// Even if it has been backfilled.
        rerun: bool,
    },
    /// Queues a failed run again, as history has it.
    Retry(Box<Run>),
    Cancel(RunId),
    Child(ChildTrigger),
    /// A feed entry that could not be read. It is only recorded.
    Reject {
        error: String,
        key: Option<String>,
        body: String,
    },
}

/// A timer to set or move.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TimerSet {
    pub key: Key,
    pub when: When,
    pub params: Option<Json>,
    pub if_absent: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum When {
    At(Moment),
    /// After the command was issued.
    In(Span),
}

impl TryFrom<TimerRequest> for TimerSet {
    type Error = Invalid;

    fn try_from(request: TimerRequest) -> Result<Self, Invalid> {
        request.check()?;
        let TimerRequest { key, at, delay, params, if_absent } = request;
        let (key, when) = key.zip(at.map(When::At).or(delay.map(When::In))).expect("it has just been checked");
        Ok(Self { key, when, params, if_absent })
    }
}

impl TimerSet {
    /// At least the encoded size.
    pub fn size(&self) -> usize {
        100 + self.key.as_str().len() + self.params.as_ref().map_or(0, |params| params.as_str().len())
    }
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
    /// Refuse a job that exists.
    pub only_new: bool,
}

impl Guard {
    /// An edit that changes nothing and claims nothing is nobody's concern.
    pub fn check_owner(&self, owner: Option<&Name>, unchanged: bool) -> Result<(), Refusal> {
        match owner.filter(|&owner| self.respect_owner && self.owner.as_ref().map_or(!unchanged, |own| own != owner)) {
            Some(owner) => Err(RefusalKind::Conflict.because(format!(
                "it belongs to the owner {owner}; apply it with `--owner {owner}`, or choose another name"
            ))),
            None => Ok(()),
        }
    }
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
        let size_of = |scope: &Scope| scope.0.iter().flatten().map(|group| 3 + group.as_str().len()).sum::<usize>();
        1024 + size_of(&self.by.scope)
            + match &self.action {
                Action::Put { definition, .. } => definition.size(),
                Action::Trigger { params, .. } => params.as_ref().map_or(0, |params| params.as_str().len()),
                Action::Reject { error, body, .. } => error.len() + body.len(),
                Action::SetTimers(timers) => timers.iter().map(TimerSet::size).sum(),
                Action::CancelTimers(keys) => keys.iter().map(|key| 3 + key.as_str().len()).sum(),
                Action::Retry(run) => rmp_serde::to_vec_named(run).map_or(0, |bytes| bytes.len()),
                Action::Child(child) => size_of(&child.scope) + child.ancestors.len() * (3 + limits::NAME_BYTES),
                Action::Delete { .. }
                | Action::Pause(_)
                | Action::Resume(_)
                | Action::Backfill { .. }
                | Action::Cancel(_) => 0,
            }
    }
}

pub(crate) type Outcome = Result<Done, Refusal>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Done {
    Changed(Change),
    Triggered(Triggered),
    /// For the timers in order, each outcome with how many in a row had it, which keeps a receipt small.
    Timers(Vec<(usize, TimerOutcome, Option<RunId>)>),
    Calendars(Vec<Change>),
    /// A feed entry that needs nothing more: it was applied before, or has been set aside.
    Settled,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
    /// The field at fault, if there is one.
    pub field: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum RefusalKind {
    Invalid,
    Forbidden,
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
        Refusal { kind: self, message: message.into(), field: None }
    }
}

impl Refusal {
    pub fn no_such_job(name: &Name) -> Self {
        RefusalKind::NotFound
            .because(format!("no job is named {name}; `tickwheel jobs` lists them, and `tickwheel apply` adds one"))
    }

    /// An outcome of another kind than the command has, which only a replica of another version could give.
    pub fn unexpected(done: &Done) -> Self {
        RefusalKind::Unavailable.because(format!("a scheduler answered {done:?}; run the same version on all of them"))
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
