//! Users and API tokens.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tickwheel_common::{
    Name,
    api::{Account, AuditEntry, Deed, Role, Scope, Target, TokenRequest, UserRequest, Via},
    limits,
};

use super::{Caller, Result, fingerprint, new_secret, passwords};
use crate::{
    command::{Actor, Refusal, RefusalKind},
    services::Services,
    store::{Table, Writes},
};

const MOST_OF_A_KIND: usize = 10_000;
const TOKEN_START: &str = "tw_";

/// An account with the hash of its password or token. Users are stored by name, and tokens by that hash.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    account: Account,
    pub hash: String,
}

/// Names the credential that a request or a session rests on, so that either ends with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Holder {
    /// With a fingerprint of the password's hash.
    User(Name, String),
    /// By its fingerprint.
    Token(String),
}

fn table(kind: Target) -> Table {
    Table::Shared(if kind == Target::User { "users" } else { "tokens" })
}

impl Actor {
    pub fn first_admin(via: Via) -> Self {
        Self { name: "admin token".to_owned(), via, role: Role::Admin, scope: Scope::ALL }
    }
}

impl Services {
    pub(super) async fn user(&self, name: &str) -> Result<Option<Stored>> {
        Ok(self.store.shared_record(table(Target::User), name).await?)
    }

    /// Whom a credential stands for now, if anyone.
    pub async fn caller(&self, holder: Holder, via: Via) -> Result<Option<Caller>> {
        let actor = |name, Stored { account, .. }| Actor { name, via, role: account.role, scope: account.groups };
        let actor = match &holder {
            Holder::Token(hash) if *hash == fingerprint(self.config.token.as_str()) => Some(Actor::first_admin(via)),
            Holder::Token(hash) => {
                let token = self.store.shared_record::<Stored>(table(Target::Token), hash).await?;
                let is_valid = |token: &Stored| token.account.expires_at.is_none_or(|at| self.commander.now() < at);
                token.filter(is_valid).map(|token| actor(format!("token {}", token.account.name), token))
            }
            Holder::User(name, stamp) => {
                let user = self.user(name.as_str()).await?.filter(|user| fingerprint(&user.hash) == *stamp);
                user.map(|user| actor(name.to_string(), user))
            }
        };
        Ok(actor.map(|actor| Caller { services: self.clone(), actor: Arc::new(actor), holder }))
    }
}

impl Caller {
    /// All users or tokens. An admin of some groups manages only those within them.
    async fn stored(&self, kind: Target) -> Result<Vec<Stored>> {
        self.require(Role::Admin)?;
        Ok(self.store.shared_records(table(kind)).await?)
    }

    fn manages(&self, account: &Account) -> bool {
        self.sees(&account.groups.groups())
    }

    pub async fn accounts(&self, kind: Target) -> Result<Vec<Account>> {
        let mut all = Vec::from_iter(self.stored(kind).await?.into_iter().map(|stored| stored.account));
        all.retain(|account| self.manages(account));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// The account that has the name already, if the caller may make `account`.
    async fn check(&self, kind: Target, account: &Account) -> Result<Option<Stored>> {
        let all = self.stored(kind).await?;
        let (count, before) = (all.len(), all.into_iter().find(|other| other.account.name == account.name));
        let at = |field: &str, refusal| Err(Refusal { field: Some(field.to_owned()), ..refusal });
        match &account.groups.0 {
            Some(groups) if !(1..=limits::SCOPE_GROUPS).contains(&groups.len()) => {
                let why = format!("name 1 to {}, or leave them out for all", limits::SCOPE_GROUPS);
                at("groups", RefusalKind::Invalid.because(why))
            }
            _ if !self.manages(account) => {
                at("groups", RefusalKind::Forbidden.because("name only groups that you have"))
            }
            _ if before.as_ref().is_some_and(|before| kind == Target::Token || !self.manages(&before.account)) => {
                at("name", RefusalKind::Conflict.because(format!("a {kind} has this name; choose another")))
            }
            _ if before.is_none() && count >= MOST_OF_A_KIND => {
                Err(RefusalKind::Full.because(format!("there are {MOST_OF_A_KIND} of them; delete some")))
            }
            _ => Ok(before),
        }
    }

    async fn write(&self, deed: Deed, kind: Target, stored: &Stored, has_new_password: bool) -> Result<()> {
        let (mut writes, Stored { account, hash }) = (Writes::default(), stored);
        let field = if kind == Target::User { account.name.as_str() } else { hash };
        writes.set_or_remove(table(kind), field.as_bytes(), (deed != Deed::Deleted).then_some(stored));
        let password = if has_new_password { ", with a new password" } else { "" };
        let (groups, detail) =
            (account.groups.groups(), Some(format!("{} in {}{password}", account.role, account.groups)));
        self.record(writes, [AuditEntry { groups, detail, ..self.did(deed, kind, &account.name) }]).await
    }

    pub async fn put_user(&self, name: Name, UserRequest { password, role, groups }: UserRequest) -> Result<Account> {
        let mut account = Account { name, role, groups, created_at: self.commander.now(), expires_at: None };
        let before = self.check(Target::User, &account).await?;
        account.created_at = before.as_ref().map_or(account.created_at, |before| before.account.created_at);
        let has_new_password = before.is_some() && password.is_some();
        let deed = if before.is_some() { Deed::Updated } else { Deed::Created };
        let hash = match (password, before) {
            (None, Some(before)) => before.hash,
            (password, _) => passwords::hash(password.unwrap_or_default()).await?,
        };
        self.write(deed, Target::User, &Stored { account: account.clone(), hash }, has_new_password)
            .await
            .map(|()| account)
    }

    /// It ends all of the user's sessions.
    pub async fn change_own_password(&self, old: &str, new: String) -> Result<()> {
        let Holder::User(name, _) = &self.holder else {
            return Err(RefusalKind::Conflict.because("you are signed in with a token, which has no password"));
        };
        let user = self.check_password(name.as_str(), old).await?;
        self.write(Deed::Updated, Target::User, &Stored { hash: passwords::hash(new).await?, ..user }, true).await
    }

    pub async fn create_token(&self, TokenRequest { name, role, groups, expires_in }: TokenRequest) -> Result<String> {
        let created_at = self.commander.now();
        let account = Account { name, role, groups, created_at, expires_at: expires_in.map(|span| created_at + span) };
        self.check(Target::Token, &account).await?;
        let token = format!("{TOKEN_START}{}", new_secret());
        self.write(Deed::Created, Target::Token, &Stored { account, hash: fingerprint(&token) }, false)
            .await
            .map(|()| token)
    }

    pub async fn delete_account(&self, kind: Target, name: &Name) -> Result<()> {
        let mut named = self.stored(kind).await?;
        named.retain(|stored| stored.account.name == *name && self.manages(&stored.account));
        for stored in &named {
            self.write(Deed::Deleted, kind, stored, false).await?;
        }
        let unknown =
            || RefusalKind::NotFound.because(format!("no {kind} is named {name}; `tickwheel {kind} list` shows them"));
        named.first().map(drop).ok_or_else(unknown)
    }
}
