//! Who gets alerts, and how. It holds secrets, so it is never stored.

use std::collections::BTreeMap;

use lettre::message::Mailbox;
use serde::{Deserialize, Deserializer, de::Error as _};
use tickwheel_common::{
    Name, Span,
    input::{self, Invalid, List},
    job::EmailAddress,
};
use url::Url;

use super::{Alert, Kind, senders};

/// The contents of the file of `--alerts`.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertSettings {
    /// The console's address, for links.
    pub(super) console: Option<WebAddress>,
    /// How long the first alert waits for others, and the least time between two messages to a receiver.
    pub(super) gather: Span,
    pub(super) interval: Span,
    pub(super) queued_after: Span,
    pub(super) no_worker_after: Span,
    pub(super) smtp: Option<Smtp>,
    pub(super) receivers: BTreeMap<Name, Receiver>,
}

impl Default for AlertSettings {
    fn default() -> Self {
        let [gather, interval, queued_after, no_worker_after] = [5, 60, 600, 60].map(Span::from_secs);
        Self { console: None, gather, interval, queued_after, no_worker_after, smtp: None, receivers: BTreeMap::new() }
    }
}

#[derive(Clone)]
pub(super) struct WebAddress(pub Url);

impl<'de> Deserialize<'de> for WebAddress {
    /// The error leaves the text out, as a webhook's address is often its secret.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let url = Url::parse(String::deserialize(deserializer)?.trim()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or_else(|| D::Error::custom("it is not a web address; write it like https://example.com/path"))
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Smtp {
    pub url: String,
    pub from: Mailbox,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    #[default]
    Json,
    Slack,
    DingTalk,
    Feishu,
    WeCom,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Receiver {
    pub webhook: Option<WebAddress>,
    pub format: Format,
    pub secret: Option<String>,
    pub email: Option<List<EmailAddress>>,
    groups: Option<List<Name>>,
    on: Option<Vec<Kind>>,
}

impl Receiver {
    pub fn wants(&self, alert: &Alert) -> bool {
        self.on.as_ref().is_none_or(|kinds| kinds.contains(&alert.kind))
            && self.groups.as_ref().is_none_or(|own| alert.groups.iter().any(|group| own.0.contains(group)))
    }

    pub fn covers(&self, alert: &Alert) -> bool {
        self.groups.as_ref().is_none_or(|own| alert.groups.iter().all(|group| own.0.contains(group)))
    }

    fn fault(&self, has_smtp: bool) -> Option<Invalid> {
        let (field, message) = match (&self.webhook, &self.email) {
            (Some(_), None) if self.format == Format::Json && self.secret.is_none() => {
                ("secret", "it is needed to sign the messages; `openssl rand -hex 24` makes one")
            }
            (None, Some(_)) if !has_smtp => {
                ("email", "there is no server to send it; add [smtp] with `url` and `from`")
            }
            (None, Some(List(addresses))) if addresses.is_empty() => ("email", "it is empty; name an address"),
            (Some(_), None) | (None, Some(_)) => return None,
            _ => ("", "give it either `webhook` or `email`"),
        };
        Some(Invalid::new(field, message))
    }
}

impl AlertSettings {
    pub fn from_json(json: &[u8]) -> Result<Self, Invalid> {
        let settings: Self = input::from_json(json)?;
        if settings.console.is_none() {
            return Err(Invalid::new(
                "console",
                "messages link to the console; give its address, like https://tickwheel.example.com",
            ));
        }
        if settings.smtp.as_ref().is_some_and(|smtp| senders::transport(smtp).is_err()) {
            let forms = "write smtps://USER:PASSWORD@HOST, or smtp://USER:PASSWORD@HOST:587?tls=required for STARTTLS";
            return Err(Invalid::new("smtp.url", format!("it cannot be used; {forms}")));
        }
        let mut faults = settings.receivers.iter().filter_map(|(name, receiver)| {
            Some(receiver.fault(settings.smtp.is_some())?.within(&format!("receivers.{name}")))
        });
        match faults.next() {
            Some(fault) => Err(fault),
            None => Ok(settings.clone()),
        }
    }
}
