//! Signing in to the console, and out.

use tickwheel_common::{
    Span,
    api::{Deed, Target, Via},
};

use super::{Caller, Holder, Result, accounts::Stored, fingerprint, new_secret, passwords};
use crate::{command::RefusalKind, services::Services, store::Writes};

pub(crate) const SESSION_LIFETIME: Span = Span::from_secs(12 * 3600);
const LINK_LIFETIME: Span = Span::from_secs(15 * 60);
const SESSION_START: &str = "tws_";
const MOST_TRIES: u64 = 5;
const TRIES_WINDOW: Span = Span::from_secs(60);

fn session(secret: &str) -> String {
    format!("session:{}", fingerprint(secret))
}

fn link(secret: &str) -> String {
    format!("link:{}", fingerprint(secret))
}

impl Services {
    pub(super) async fn check_password(&self, name: &str, password: &str) -> Result<Stored> {
        if self.store.count_try(name, TRIES_WINDOW).await? > MOST_TRIES {
            return Err(RefusalKind::Full.because("there have been too many tries; wait a minute"));
        }
        let user = self.user(name).await?;
        let is_right = passwords::verify(password, user.as_ref().map(|user| user.hash.clone())).await;
        if user.is_some() && !is_right {
            // Not in the audit trail, where a stranger could push other entries out.
            tracing::warn!(user = name, "a wrong password was given");
        }
        let user = user
            .filter(|_| is_right)
            .ok_or_else(|| RefusalKind::Forbidden.because("the name or the password is wrong"))?;
        self.store.forget_tries(name).await?;
        Ok(user)
    }

    /// Gives the secret of a new session.
    pub async fn sign_in(&self, name: &str, password: &str, via: Via) -> Result<String> {
        let user = self.check_password(name, password).await?;
        self.open_session(name.parse().ok().map(|name| Holder::User(name, fingerprint(&user.hash))), via).await
    }

    pub async fn sign_in_by_link(&self, secret: &str) -> Result<String> {
        self.open_session(self.store.kept(&link(secret), true).await?, Via::Console).await
    }

    async fn open_session(&self, holder: Option<Holder>, via: Via) -> Result<String> {
        let why = "this link has been used or has expired; `tickwheel console` prints a new one";
        let caller = self.caller_if_any(holder, via).await?.ok_or_else(|| RefusalKind::Forbidden.because(why))?;
        let (secret, mut entry) =
            (format!("{SESSION_START}{}", new_secret()), caller.did(Deed::SignedIn, Target::User, &caller.actor.name));
        entry.groups = caller.actor.scope.groups();
        caller.record(Writes::default(), [entry]).await?;
        self.store.keep_for(&session(&secret), &caller.holder, SESSION_LIFETIME).await?;
        Ok(secret)
    }

    async fn caller_if_any(&self, holder: Option<Holder>, via: Via) -> Result<Option<Caller>> {
        let Some(holder) = holder else { return Ok(None) };
        self.caller(holder, via).await
    }

    pub async fn session_caller(&self, secret: &str, via: Via) -> Result<Option<Caller>> {
        self.caller_if_any(self.store.kept(&session(secret), false).await?, via).await
    }

    /// Whom an API token or a session's secret stands for.
    pub async fn bearer(&self, token: &str, via: Via) -> Result<Option<Caller>> {
        match token.starts_with(SESSION_START) && !self.config.token.matches(token) {
            true => self.session_caller(token, via).await,
            false => self.caller(Holder::Token(fingerprint(token)), via).await,
        }
    }

    pub async fn sign_out(&self, secret: &str) -> Result<()> {
        Ok(self.store.kept::<Holder>(&session(secret), true).await.map(drop)?)
    }
}

impl Caller {
    /// The secret of a link that signs in with the caller's own credential.
    pub async fn new_link(&self) -> Result<String> {
        let secret = new_secret();
        self.store.keep_for(&link(&secret), &self.holder, LINK_LIFETIME).await?;
        Ok(secret)
    }
}
