//! HTTP jobs.

use std::{sync::Arc, time::Duration};

use anyhow::{anyhow, bail};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::{Client, header, redirect};
use tickwheel_common::{
    net,
    wire::{Action, Method},
};

use crate::{Context, Result, handlers::Handler};

/// A key is any text, and a header is ASCII without spaces at its ends.
const ESCAPED_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%').add(b' ');
const QUOTED_BYTES: usize = 1024;

pub(crate) fn handler() -> Handler {
    net::install_tls();
    let client = Client::builder()
        .user_agent(concat!("tickwheel/", env!("CARGO_PKG_VERSION")))
        // A followed redirect turns a POST into a GET, whose 200 would pass for the job's success.
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(10))
        .build()
        .map_err(|cause| format!("{:#}", anyhow!(cause)));
    Arc::new(move |context| {
        let client = client.clone().map_err(|cause| anyhow!("cannot make an HTTP client: {cause}"));
        Box::pin(async move { call(&client?, &context).await.map(|()| None) })
    })
}

async fn call(client: &Client, context: &Context) -> Result<()> {
    let Action::Http { url, method } = &context.grant().action else { bail!("this is not an HTTP job") };
    let mut request = client
        .request(method.as_str().parse()?, url.as_str())
        .header("Tickwheel-Job", context.job())
        .header("Tickwheel-Run-Id", context.run_id().to_string())
        .header("Tickwheel-Attempt", context.attempt())
        .header("Tickwheel-Scheduled-At", context.scheduled_at().to_string())
        .header("Tickwheel-Worker", utf8_percent_encode(context.worker(), ESCAPED_IN_HEADERS).to_string());
    if let Some(key) = context.key() {
        request = request.header("Tickwheel-Key", utf8_percent_encode(key, ESCAPED_IN_HEADERS).to_string());
    }
    if context.grant().params.is_some() || !matches!(method, Method::Get | Method::Head) {
        request = request.header(header::CONTENT_TYPE, "application/json").body(context.params_text().to_owned());
    }
    let target = || format!("{method} {}", net::redact(url));
    let mut response = request.send().await.map_err(|cause| anyhow!(cause.without_url()).context(target()))?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    if let Some(location) = response.headers().get(header::LOCATION).filter(|_| status.is_redirection()) {
        bail!(
            "{} answered {status}; redirects are not followed, so put {location:?} in the job if it is right",
            target()
        );
    }
    let chunk = tokio::time::timeout(Duration::from_secs(1), response.chunk()).await;
    let body = chunk.ok().and_then(|chunk| chunk.ok().flatten()).unwrap_or_default();
    bail!("{} answered {status} {}", target(), String::from_utf8_lossy(&body[..body.len().min(QUOTED_BYTES)]).trim())
}
