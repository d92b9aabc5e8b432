//! The callers' ways in: HTTP to each replica in turn, and NATS requests and publishing.

use std::{
    cell::{Cell, RefCell},
    path::PathBuf,
    time::Duration,
};

use async_nats::{Client, HeaderMap};

use super::journal;
use crate::{
    support::*,
    workload::{Answer, Ask, Door, Kind, Ledger, Params},
};

/// Longer than a scheduler tries by itself.
const PATIENCE: Duration = Duration::from_secs(12);

pub struct RealDoor {
    pub journal: PathBuf,
    apis: Vec<Api>,
    nats: Client,
    ledger: RefCell<Ledger>,
    turn: Cell<usize>,
}

impl RealDoor {
    pub async fn new(cluster: &Cluster, apis: Vec<Api>, start: Timestamp) -> Self {
        let (journal, nats) = (cluster.path("journal"), cluster.nats_client().await);
        Self { journal, apis, nats, ledger: RefCell::new(Ledger::with_schedules((start, start))), turn: Cell::new(0) }
    }

    pub fn action(&self, kind: &Kind) -> Value {
        journal::action(kind, &self.journal)
    }

    async fn http(&self, method: Method, path: String, body: Value) -> Option<Value> {
        let request = self.apis[self.turn.get() % self.apis.len()].request(method, &path);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.ok()?;
        let (status, answer) = (response.status(), response.json::<Value>().await.ok()?);
        assert!(!status.is_client_error(), "{path} gave {answer}");
        status.is_success().then_some(answer)
    }

    async fn try_ask(&self, job: &str, ask: Ask) -> Option<Answer> {
        let run = |answer: Value| Some(Answer::Run(answer["run"].as_str()?.parse().unwrap()));
        let timer = |answer: Value| Answer::Timer(serde_json::from_value(answer["outcome"].clone()).unwrap());
        let post = async |path| self.http(Method::POST, path, Value::Null).await.map(|_| Answer::Done);
        match ask {
            Ask::Create => {
                self.http(Method::PUT, format!("jobs/{job}"), self.action(Kind::of(job))).await.map(|_| Answer::Done)
            }
            Ask::Trigger { params, key } if self.turn.get().is_multiple_of(4) => {
                let (headers, body) = message(params, key);
                let reply = self.nats.request_with_headers(format!("tickwheel.call.{job}"), headers, body.into()).await;
                run(serde_json::from_slice(&reply.ok()?.payload).unwrap())
            }
            Ask::Trigger { params, key } => run(self
                .http(Method::POST, format!("jobs/{job}/trigger"), json!({ "params": params, "key": key }))
                .await?),
            Ask::Publish { params, key } => {
                let (jetstream, (headers, body)) =
                    (async_nats::jetstream::new(self.nats.clone()), message(params, key));
                let sent =
                    jetstream.publish_with_headers(format!("tickwheel.trigger.{job}"), headers, body.into()).await;
                sent.ok()?.await.ok().map(|_| Answer::Done)
            }
            Ask::SetTimer { params, key, at } => {
                let body = json!({ "at": at, "params": params });
                self.http(Method::PUT, format!("jobs/{job}/timers/{key}"), body).await.map(timer)
            }
            Ask::CancelTimer { key } => {
                self.http(Method::DELETE, format!("jobs/{job}/timers/{key}"), Value::Null).await.map(timer)
            }
            Ask::Pause => post(format!("jobs/{job}/pause")).await,
            Ask::Resume => post(format!("jobs/{job}/resume")).await,
            Ask::Cancel(run) => post(format!("runs/{run}/cancel")).await,
        }
    }
}

fn message(params: Params, key: Option<String>) -> (HeaderMap, String) {
    let mut headers = HeaderMap::new();
    key.into_iter().for_each(|key| headers.insert("Tickwheel-Key", key));
    (headers, json!(params).to_string())
}

impl Door for RealDoor {
    fn ledger(&self) -> &RefCell<Ledger> {
        &self.ledger
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn ask(&self, job: &str, ask: Ask) -> Option<Answer> {
        self.turn.set(self.turn.get() + 1);
        tokio::time::timeout(PATIENCE, self.try_ask(job, ask)).await.ok()?
    }
}
