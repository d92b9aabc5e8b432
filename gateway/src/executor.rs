//! Calling one executor, and knowing whether it is there.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use axum::http::{HeaderMap, HeaderValue, header};
use serde::Serialize;
use serde_json::json;
use tickwheel_common::Name;
use tickwheel_import::name_from;
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    Address, Gateway,
    protocol::{APP_HEADER, LogPage, Reply, SUCCESS, TOKEN_HEADER},
};

const CALLS_AT_ONCE: usize = 32;
const REPLY_BYTES: usize = 32 << 20;
/// How long an executor may refuse connections, or not answer on them, before its attempts are lost.
const DEAD_IF_REFUSING: Duration = Duration::from_secs(5);
const DEAD_IF_SILENT: Duration = Duration::from_secs(15);

pub(crate) struct Executor {
    /// The same in every gateway.
    pub id: u64,
    pub app: String,
    pub group: Name,
    pub address: Address,
    /// It has registered as those of 3.5 do.
    pub is_newest: AtomicBool,
    pub calls: Semaphore,
    has_logs: AtomicBool,
    health: Mutex<Health>,
    http: reqwest::Client,
    headers: HeaderMap,
}

#[derive(Clone, Copy)]
pub(crate) struct Health {
    pub is_answering: bool,
    answered_at: Instant,
    /// The log has said why it does not answer.
    is_reported: bool,
    /// When nothing was listening at its address, so that it may have restarted since.
    pub refused_at: Option<Instant>,
}

impl Health {
    fn new() -> Self {
        Self { is_answering: false, answered_at: Instant::now(), is_reported: false, refused_at: None }
    }

    pub fn is_dead(&self) -> bool {
        let limit = if self.refused_at > Some(self.answered_at) { DEAD_IF_REFUSING } else { DEAD_IF_SILENT };
        !self.is_answering && self.answered_at.elapsed() > limit
    }
}

#[derive(Debug)]
pub(crate) enum CallError {
    /// The request never left.
    Unsent(anyhow::Error),
    /// It may have been carried out.
    Unanswered(anyhow::Error),
}

impl Executor {
    pub fn id_of(app: &str, address: &Address) -> u64 {
        xxhash_rust::xxh3::xxh3_64(format!("{app} {address}").as_bytes())
    }

    pub fn new(gateway: &Gateway, app: &str, address: &Address) -> Result<Self> {
        let token =
            gateway.config.tokens.of(Some(app)).context("the app has no token; give it one with --app-token")?;
        let group = name_from(app)
            .filter(|_| app.len() <= 128)
            .context("an app's name needs a letter or digit, and up to 128 bytes")?;
        let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        headers.insert(TOKEN_HEADER, token.clone());
        headers.insert(APP_HEADER, app.try_into().context("an app's name cannot have control characters")?);
        Ok(Self {
            id: Self::id_of(app, address),
            app: app.to_owned(),
            group,
            address: address.clone(),
            is_newest: false.into(),
            calls: Semaphore::new(CALLS_AT_ONCE),
            has_logs: true.into(),
            health: Health::new().into(),
            http: gateway.http.clone(),
            headers,
        })
    }

    pub fn health(&self) -> Health {
        *self.health.lock().expect("nothing panics under this lock")
    }

    /// For the time in which another gateway has watched it.
    pub fn forget_health(&self) {
        *self.health.lock().expect("nothing panics under this lock") = Health::new();
    }

    /// Waits for the calls that are under way.
    pub async fn finish_calls(&self) {
        drop(self.calls.acquire_many(CALLS_AT_ONCE as u32).await);
    }

    pub async fn call(&self, path: &str, body: &impl Serialize) -> Result<Reply, CallError> {
        let request = self.http.post(format!("{}{path}", self.address)).headers(self.headers.clone()).json(body);
        let mut response = request.send().await.map_err(|error| match error.is_connect() {
            true => {
                if !error.is_timeout() {
                    self.health.lock().expect("nothing panics under this lock").refused_at = Some(Instant::now());
                }
                CallError::Unsent(error.into())
            }
            false => CallError::Unanswered(error.into()),
        })?;
        let reading = async {
            let (status, mut bytes) = (response.status(), Vec::new());
            while let Some(chunk) = response.chunk().await? {
                anyhow::ensure!(bytes.len() < REPLY_BYTES, "its answer is over {} MiB", REPLY_BYTES >> 20);
                bytes.extend(chunk);
            }
            if status.is_client_error() {
                return Ok(Reply::of(Err(anyhow::anyhow!("it answered {status}"))));
            }
            serde_json::from_slice(&bytes).with_context(|| format!("it answered {status}, and not as an executor does"))
        };
        reading.await.map_err(CallError::Unanswered)
    }

    pub async fn probe(&self) {
        let failure = match self.call("beat", &"").await {
            Ok(reply) => (reply.code != SUCCESS).then(|| reply.message()),
            Err(CallError::Unsent(error) | CallError::Unanswered(error)) => Some(error.root_cause().to_string()),
        };
        let mut health = self.health.lock().expect("nothing panics under this lock");
        match &failure {
            None => health.answered_at = Instant::now(),
            Some(_) if health.is_reported => {}
            Some(why) => tracing::warn!(app = self.app, address = %self.address, "the executor does not answer: {why}"),
        }
        (health.is_answering, health.is_reported) = (failure.is_none(), failure.is_some());
    }

    async fn ask(&self, path: &str, body: serde_json::Value) -> Option<Reply> {
        let _turn = self.calls.acquire().await;
        self.call(path, &body).await.ok()
    }

    /// Nothing if it does not answer.
    pub async fn is_idle(&self, job_id: u32) -> Option<bool> {
        self.ask("idleBeat", json!({ "jobId": job_id })).await.map(|reply| reply.code == SUCCESS)
    }

    pub async fn kill(&self, job_id: u32) -> bool {
        self.ask("kill", json!({ "jobId": job_id })).await.is_some_and(|reply| reply.code == SUCCESS)
    }

    /// The lines of a log from the one at `from`, which counts from 1.
    pub async fn log(&self, log_id: i64, date: i64, from: u32) -> Option<LogPage> {
        if !self.has_logs.load(Relaxed) {
            return None;
        }
        let reply = self
            .ask("log", json!({ "logId": log_id, "logDateTim": date, "logDateTime": date, "fromLineNum": from }))
            .await;
        let payload = reply.filter(|reply| reply.code == SUCCESS)?.payload();
        // Some keep no logs at all, and say so in this way.
        self.has_logs.store(!payload.is_null(), Relaxed);
        serde_json::from_value(payload).ok()
    }
}
