//! What executors call: registrations and results.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::{
    Router,
    body::{Bytes, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::future::join_all;
use serde_json::Value;
use tickwheel_common::input;

use crate::{
    Gateway, admin,
    fleet::Registration,
    ledger::Standing,
    protocol::{APP_HEADER, Callbacks, Registry, Reply, SUCCESS, TOKEN_HEADER, is_our_log_id},
    siblings::News,
};

/// The admin's path up to 3.4.0.
const OLD_BASE: &str = "xxl-job-admin";
const BODY_BYTES: usize = 64 << 20;
/// Within the 3 s that an executor waits.
const RECORDING: Duration = Duration::from_millis(2500);

pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    let ready = async |State(gateway): State<Arc<Gateway>>| match gateway.siblings.is_connected() {
        true => (StatusCode::OK, "ready"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "NATS cannot be reached"),
    };
    Router::new().route("/healthz", get("alive")).route("/readyz", get(ready)).fallback(serve).with_state(gateway)
}

fn token(headers: &HeaderMap) -> &[u8] {
    headers.get(TOKEN_HEADER).map_or(&[], HeaderValue::as_bytes)
}

async fn serve(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let steps = Vec::from_iter(parts.uri.path().split('/').filter(|step| !step.is_empty()));
    let call = match steps.trim_prefix(&[OLD_BASE]) {
        ["api", call @ ("registry" | "registryRemove" | "callback")] => *call,
        steps => return admin::serve(&gateway, &steps.join("/"), &parts, body).await,
    };
    let answering = async {
        ensure!(gateway.config.tokens.admit(None, token(&parts.headers)), "The access token is wrong.");
        let body =
            to_bytes(body, BODY_BYTES).await.with_context(|| format!("the body may have {} MiB", BODY_BYTES >> 20))?;
        if call == "callback" {
            gateway.on_callback(&parts.headers, &body).await
        } else {
            gateway.on_registry(call, &parts.headers, body).await
        }
    };
    Reply::of(answering.await.map(|()| Value::Null)).into_response()
}

impl Gateway {
    async fn on_registry(self: &Arc<Self>, call: &str, headers: &HeaderMap, body: Bytes) -> Result<()> {
        let Registry { registry_key, registry_value } = input::from_json(&body)?;
        let (app, address) = (
            registry_key.trim().to_owned(),
            registry_value.parse().map_err(|cause| anyhow!("registryValue: {cause}"))?,
        );
        ensure!(self.config.tokens.admit(Some(&app), token(headers)), "The access token is wrong.");
        let registration = Registration { app, address, is_newest: headers.contains_key(APP_HEADER) };
        let news = match call {
            "registry" => self.register(&registration).map(|()| News::Registered(registration))?,
            _ => {
                self.remove(&registration);
                News::Removed(registration)
            }
        };
        self.siblings.tell(news).await;
        let forwarding = self.forward(call, headers, body);
        tokio::spawn(async { forwarding.await.inspect_err(|error| tracing::warn!("{error:#}")) });
        Ok(())
    }

    /// It succeeds only once every result is recorded, so that the executor keeps and repeats those that are not.
    async fn on_callback(&self, headers: &HeaderMap, body: &[u8]) -> Result<()> {
        let callbacks = Callbacks::read(body).context("the body is not a list of results")?;
        let foreign = callbacks.foreign().map(|body| self.forward("callback", headers, body.into()));
        let (mut entries, mut unclaimed) = (Vec::new(), Vec::new());
        for (outcome, _) in callbacks.items.into_iter().filter(|(outcome, _)| is_our_log_id(outcome.log_id)) {
            match self.ledger.deliver(outcome) {
                Standing::Settled => {}
                Standing::Open(entry) => entries.push(entry),
                Standing::Unclaimed(entry) => {
                    unclaimed.extend(entry.outcome.get().cloned());
                    entries.push(entry);
                }
            }
        }
        self.siblings.tell_results(unclaimed).await;
        let recording = async {
            let forwarded = join_all(foreign).await.into_iter().collect();
            for entry in &entries {
                entry.settled.wait().await;
            }
            forwarded
        };
        tokio::time::timeout(RECORDING, recording)
            .await
            .ok()
            .context("not all results are recorded yet; send them again")?
    }

    /// Passes a call on to the old admin, if there is one.
    fn forward(&self, call: &str, headers: &HeaderMap, body: Bytes) -> impl Future<Output = Result<()>> + use<> {
        let own = headers
            .iter()
            .filter(|(name, _)| name.as_str().starts_with("xxl-"))
            .map(|(name, value)| (name.clone(), value.clone()));
        let request = self.config.forward_to.as_ref().map(|base| {
            self.http
                .post(format!("{base}api/{call}"))
                .headers(own.collect())
                .header(header::CONTENT_TYPE, "application/json")
                .body(body)
        });
        async {
            let Some(request) = request else { return Ok(()) };
            let reply: Reply = async { request.send().await?.error_for_status()?.json().await }
                .await
                .context("the old admin does not answer")?;
            if reply.code != SUCCESS {
                bail!("the old admin refuses: {}", reply.message());
            }
            Ok(())
        }
    }
}
