//! Who is calling, and what they may do.

mod accounts;
mod passwords;
mod sessions;

use std::{ops::Deref, sync::Arc};

use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use ring::digest::{SHA256, digest};
use tickwheel_common::{
    Name,
    api::{AuditEntry, Deed, Role, Target},
};

pub(crate) use self::{accounts::Holder, sessions::SESSION_LIFETIME};
use crate::{
    command::{Action, Actor, Command, Outcome, Refusal, RefusalKind},
    services::Services,
    store::{Store, StoreError, Writes},
};

type Result<T> = std::result::Result<T, Refusal>;

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        RefusalKind::Unavailable.because(error.to_string())
    }
}

fn new_secret() -> String {
    BASE64URL_NOPAD.encode(&rand::random::<[u8; 32]>())
}

/// What is stored of a random secret.
pub(crate) fn fingerprint(secret: &str) -> String {
    HEXLOWER.encode(digest(&SHA256, secret.as_bytes()).as_ref())
}

/// Someone who has proved who they are, and the replica that serves them.
#[derive(Clone)]
pub(crate) struct Caller {
    pub services: Services,
    pub actor: Arc<Actor>,
    pub holder: Holder,
}

impl Deref for Caller {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl Caller {
    pub fn is(&self, role: Role) -> bool {
        self.actor.role.includes(role)
    }

    pub fn sees(&self, groups: &[Name]) -> bool {
        self.actor.scope.covers(groups)
    }

    pub fn require(&self, role: Role) -> Result<()> {
        let why = || format!("this needs the role {role}, and yours is {}; ask an admin", self.actor.role);
        self.is(role).ok_or_else(|| RefusalKind::Forbidden.because(why()))
    }

    /// For what all groups share.
    pub fn require_everywhere(&self, role: Role) -> Result<()> {
        let why = "this concerns every group, and you are limited to some; ask someone who is not";
        self.require(role)?;
        self.sees(&[]).ok_or_else(|| RefusalKind::Forbidden.because(why))
    }

    pub fn command(&self, job: Name, action: Action) -> Command {
        self.commander.command(&self.actor, job, action)
    }

    pub async fn submit(&self, job: Name, action: Action) -> Outcome {
        self.commander.submit_one(&self.actor, job, action).await
    }

    pub fn did(&self, deed: Deed, target: Target, name: impl ToString) -> AuditEntry {
        self.actor.did(self.commander.now(), deed, target, name)
    }

    /// Makes writes that belong to no partition, together with the record of who made them.
    pub async fn record(&self, mut writes: Writes, entries: impl IntoIterator<Item = AuditEntry>) -> Result<()> {
        entries.into_iter().for_each(|entry| writes.audit(Store::SHARED_AUDIT, &entry));
        Ok(self.store.write_shared(&writes).await?)
    }
}
