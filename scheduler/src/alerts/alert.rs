//! What someone should be told of.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tickwheel_common::{Name, Timestamp, job::EmailAddress, run::RunId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Failed,
    Missed,
    QueuedTooLong,
    NoWorker,
    NoSuccess,
    Recovered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alert {
    pub kind: Kind,
    /// None if it is of a whole group, or of more jobs than are named.
    pub job: Option<Name>,
    pub groups: Arc<[Name]>,
    /// Of the runs or due times that it counts, these three are of the first.
    pub count: u64,
    pub at: Timestamp,
    pub run: Option<RunId>,
    pub text: String,
    pub emails: Vec<EmailAddress>,
}

/// Alerts in bounded room: the first jobs by name, and the rest as counts by group.
#[derive(Debug, Default)]
pub(crate) struct Alerts(pub Vec<Alert>);

impl Alerts {
    const MOST_NAMED: usize = 10;

    /// `make` gives the alert, and is called only if there is none like it.
    pub fn add(&mut self, like: Likeness<'_>, count: u64, make: impl FnOnce() -> Alert) {
        let of_its_kind = || self.0.iter().enumerate().filter(|(_, alert)| alert.kind == like.kind);
        let is_named =
            of_its_kind().any(|(_, alert)| alert.job.as_ref() == like.job) || of_its_kind().count() < Self::MOST_NAMED;
        let job = like.job.filter(|_| is_named);
        let known = of_its_kind().find(|(_, alert)| {
            alert.job.as_ref() == job && *alert.groups == *like.groups && alert.emails == like.emails
        });
        match known.map(|(index, _)| index) {
            // One success may end several of a job's troubles.
            Some(_) if like.kind == Kind::Recovered && job.is_some() => {}
            Some(index) => self.0[index].count += count,
            None => self.0.push(Alert { job: job.cloned(), count, ..make() }),
        }
    }

    pub fn add_whole(&mut self, alert: &Alert) {
        let Alert { kind, job, groups, emails, .. } = alert;
        self.add(Likeness { kind: *kind, job: job.as_ref(), groups, emails }, alert.count, || alert.clone());
    }
}

/// What alerts that are counted as one have in common.
#[derive(Clone, Copy)]
pub(crate) struct Likeness<'a> {
    pub kind: Kind,
    pub job: Option<&'a Name>,
    pub groups: &'a [Name],
    pub emails: &'a [EmailAddress],
}
