//! A scheduler's HTTP API.

use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use tickwheel_common::api::{JobView, Status, Triggered, Why};

use super::{Run, RunId, RunState, Timestamp, Value, json, until, until_some};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub http: reqwest::Client,
    pub token: String,
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        tickwheel_common::net::install_tls();
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only([])
            .build()
            .unwrap();
        Self { url: url.to_owned(), http, token: token.to_owned() }
    }

    /// The same API, under a new token. No `groups` means all.
    pub async fn as_token(&self, name: &str, role: &str, groups: &[&str]) -> Self {
        let request = json!({ "name": name, "role": role, "groups": (!groups.is_empty()).then_some(groups) });
        let made: Value = self.call(Method::POST, "tokens", request).await;
        Self::new(&self.url, made["token"].as_str().unwrap())
    }

    pub async fn sign_in_link(&self) -> String {
        let link: Value = self.call(Method::POST, "sign-in-links", Value::Null).await;
        format!("{}{}", self.url, link["path"].as_str().unwrap())
    }

    pub async fn metrics(&self) -> String {
        let request = self.http.get(format!("{}/metrics", self.url)).bearer_auth(&self.token);
        request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1/{path}", self.url)).bearer_auth(&self.token)
    }

    /// The status and the body, whatever they are.
    pub async fn send(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let request = self.request(method, path);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Value) -> T {
        let (status, answer) = self.send(method, path, body).await;
        assert!((200..300).contains(&status), "{path} gave {status} {answer}");
        serde_json::from_str(&answer.to_string()).unwrap()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> T {
        self.call(Method::GET, path, Value::Null).await
    }

    pub async fn put(&self, name: &str, job: Value) -> JobView {
        self.call(Method::PUT, &format!("jobs/{name}"), job).await
    }

    /// Creates the jobs `job-0`, `job-1` and so on.
    pub async fn put_many(&self, count: usize, job: Value) {
        let jobs: serde_json::Map<_, _> = (0..count).map(|index| (format!("job-{index}"), job.clone())).collect();
        let applied: Vec<Value> = self.call(Method::POST, "apply", json!({ "jobs": jobs })).await;
        assert!(applied.iter().all(|job| job["error"].is_null()), "{applied:?}");
    }

    pub async fn job(&self, name: &str) -> JobView {
        self.get(&format!("jobs/{name}")).await
    }

    pub async fn delete(&self, name: &str) {
        self.call(Method::DELETE, &format!("jobs/{name}"), Value::Null).await
    }

    pub async fn pause(&self, name: &str) -> JobView {
        self.call(Method::POST, &format!("jobs/{name}/pause"), Value::Null).await
    }

    pub async fn resume(&self, name: &str) -> JobView {
        self.call(Method::POST, &format!("jobs/{name}/resume"), Value::Null).await
    }

    pub async fn trigger(&self, name: &str, params: Value) -> RunId {
        self.call::<Triggered>(Method::POST, &format!("jobs/{name}/trigger"), json!({ "params": params })).await.run
    }

    /// Creates a job and triggers it.
    pub async fn start(&self, name: &str, job: Value) -> RunId {
        self.put(name, job).await;
        self.trigger(name, Value::Null).await
    }

    pub async fn cancel(&self, id: RunId) -> Run {
        self.call(Method::POST, &format!("runs/{id}/cancel"), Value::Null).await
    }

    pub async fn run(&self, id: RunId) -> Run {
        self.get(&format!("runs/{id}")).await
    }

    pub async fn run_when(&self, id: RunId, holds: impl Fn(&Run) -> bool) -> Run {
        until_some("a run's state", async || Some(self.run(id).await).filter(&holds)).await
    }

    pub async fn ended(&self, id: RunId) -> Run {
        self.run_when(id, |run| !run.state.is_open()).await
    }

    /// A job's runs, oldest first.
    pub async fn runs(&self, name: &str) -> Vec<Run> {
        self.get::<Vec<Run>>(&format!("jobs/{name}/runs?limit=10000")).await.into_iter().rev().collect()
    }

    /// A job's runs, oldest first, once `count` of them are in `state`.
    pub async fn runs_with(&self, name: &str, count: usize, state: RunState) -> Vec<Run> {
        let enough = |runs: &Vec<Run>| runs.iter().filter(|run| run.state == state).count() >= count;
        until_some(&format!("{count} {state} runs of {name}"), async || Some(self.runs(name).await).filter(enough))
            .await
    }

    /// The problem's detail, given that the request is refused with `status`.
    pub async fn refusal(&self, method: Method, path: &str, body: Value, status: u16) -> String {
        let (found, problem) = self.send(method, path, body).await;
        assert_eq!(found, status, "{path} gave {problem}");
        problem["detail"].as_str().unwrap().to_owned()
    }

    pub async fn why(&self, name: &str, at: Timestamp) -> Why {
        self.get(&format!("jobs/{name}/why?at={at}")).await
    }

    pub async fn status(&self) -> Status {
        self.get("status?refused=100").await
    }

    /// What `/readyz` says is wrong, or nothing if all is well.
    pub async fn obstacle(&self) -> Option<String> {
        match self.http.get(format!("{}/readyz", self.url)).send().await {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(response.text().await.unwrap()),
            Err(error) => Some(error.to_string()),
        }
    }

    pub async fn is_ready(&self) {
        until("a ready scheduler", async || self.obstacle().await.is_none()).await;
    }

    pub async fn is_unready_for(&self, reason: &str) -> String {
        until_some(reason, async || self.obstacle().await.filter(|text| text.contains(reason))).await
    }

    pub async fn sees_workers(&self, count: usize) {
        until(&format!("{count} workers"), async || self.status().await.workers == count).await;
    }

    pub async fn sees_even_shares(&self, replicas: usize) {
        until(&format!("even shares between {replicas} replicas"), async || {
            let status = self.status().await;
            let shares: Vec<_> = status.replicas.iter().map(|replica| replica.partitions.len()).collect();
            let total = usize::from(status.partitions);
            shares.len() == replicas
                && shares.iter().sum::<usize>() == total
                && shares.iter().all(|share| (total / replicas..=total.div_ceil(replicas)).contains(share))
        })
        .await;
    }

    /// The process that holds a job's partition.
    pub async fn holder_of(&self, job: &str) -> u32 {
        until_some("a holder", async || {
            let status = self.status().await;
            let partition = job.parse::<tickwheel_common::Name>().unwrap().partition(status.partitions);
            status.replicas.iter().find(|replica| replica.partitions.contains(&partition)).map(|replica| replica.pid)
        })
        .await
    }
}
