//! Sending a message by webhook or by e-mail.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use data_encoding::BASE64;
use lettre::{
    AsyncSmtpTransport, AsyncTransport, Tokio1Executor,
    message::{Mailbox, header::ContentType},
};
use ring::hmac;
use serde_json::{Value, json};
use tickwheel_common::{Timestamp, job::EmailAddress, net, shorten};
use url::Url;

use super::{
    AlertSettings,
    message::Message,
    settings::{Format, Receiver, Smtp},
};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn http_client() -> reqwest::Result<reqwest::Client> {
    net::install_tls();
    reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).build()
}

pub(super) fn transport(smtp: &Smtp) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
    net::install_tls();
    Ok(AsyncSmtpTransport::<Tokio1Executor>::from_url(&smtp.url)?.build())
}

/// Whether the mail server has refused the address itself.
pub(super) fn is_for_good(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<lettre::transport::smtp::Error>().and_then(|error| error.status());
    error.is::<lettre::address::AddressError>() || code.is_some_and(|code| matches!(u16::from(code), 501 | 550..=553))
}

fn signature(key: &str, text: &str) -> String {
    BASE64.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes()).as_ref())
}

pub(super) struct Senders {
    http: reqwest::Client,
    smtp: Option<(AsyncSmtpTransport<Tokio1Executor>, Mailbox)>,
}

impl Senders {
    pub fn new(settings: &AlertSettings) -> Result<Self> {
        let smtp = settings.smtp.as_ref().map(|smtp| transport(smtp).map(|it| (it, smtp.from.clone())));
        Ok(Self { http: http_client()?, smtp: smtp.transpose()? })
    }

    pub async fn post(&self, url: &Url, Receiver { format, secret, .. }: &Receiver, message: &Message) -> Result<()> {
        let (mut request, millis) = (self.http.post(url.clone()), Timestamp::now().0);
        // In each of these services `<` can start a mention or a link.
        let (text, seconds) = (message.text().replace('<', "‹"), millis / 1000);
        let mut body = match format {
            Format::Json => serde_json::to_value(message)?,
            Format::Slack => {
                json!({ "text": message.text().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false })
            }
            Format::DingTalk | Format::WeCom => json!({ "msgtype": "text", "text": { "content": text } }),
            Format::Feishu => json!({ "msg_type": "text", "content": { "text": text } }),
        };
        match (format, secret) {
            (Format::DingTalk, Some(secret)) => {
                request = request.query(&[
                    ("timestamp", millis.to_string()),
                    ("sign", signature(secret, &format!("{millis}\n{secret}"))),
                ]);
            }
            (Format::Feishu, Some(secret)) => {
                (body["timestamp"], body["sign"]) =
                    (seconds.to_string().into(), signature(&format!("{seconds}\n{secret}"), "").into());
            }
            (_, Some(secret)) => {
                let signed = signature(secret, &format!("{}.{seconds}.{body}", message.id));
                request = request
                    .header("webhook-id", &message.id)
                    .header("webhook-timestamp", seconds)
                    .header("webhook-signature", format!("v1,{signed}"));
            }
            (_, None) => {}
        }
        let hidden = |error: reqwest::Error| anyhow!(error.without_url());
        let mut response = request.json(&body).send().await.map_err(hidden)?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        // The Chinese services refuse with a 200.
        if !matches!(format, Format::Json | Format::Slack) {
            let answer: Value = serde_json::from_slice(&response.chunk().await.map_err(hidden)?.unwrap_or_default())
                .unwrap_or_default();
            let is_refused =
                ["errcode", "code"].iter().any(|field| answer[field].as_i64().is_some_and(|code| code != 0));
            ensure!(!is_refused, "it answered {}", shorten(&answer.to_string(), 200));
        }
        Ok(())
    }

    pub async fn mail(&self, to: impl IntoIterator<Item = &EmailAddress>, message: &Message) -> Result<()> {
        let (transport, from) = self.smtp.as_ref().context("no mail server is set")?;
        let mut mail =
            lettre::Message::builder().from(from.clone()).subject(&message.title).header(ContentType::TEXT_PLAIN);
        for address in to {
            mail = mail.to(Mailbox::new(None, address.to_string().parse()?));
        }
        let mail = mail.message_id(Some(format!("<{}@{}>", message.id, from.email.domain()))).body(message.text())?;
        tokio::time::timeout(3 * TIMEOUT, transport.send(mail)).await.context("the mail server does not answer")??;
        Ok(())
    }
}
