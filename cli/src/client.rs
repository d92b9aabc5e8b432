//! The command line's side of the HTTP API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use tickwheel_common::{
    Name,
    api::{Applied, ApplyRequest, DeleteQuery, JobView, JobsQuery, Problem},
    input::Entries,
    job::Job,
    net,
    wire::split_by_size,
};
use url::Url;

use crate::{
    args::{Common, DEFAULT_LISTEN, Usage},
    dev_files::DevAccess,
};

const PAGE: usize = 2000;

/// The API's refusal.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refused {
    pub status: StatusCode,
    detail: String,
}

pub struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Client {
    /// Uses the flags, and `dev`'s address and token where they do not contradict them.
    pub fn find(common: &Common) -> Result<Self> {
        let agrees =
            |given: &Option<String>, own: &str| given.as_ref().is_none_or(|given| given.trim_end_matches('/') == own);
        if (common.url.is_none() || common.token.is_none())
            && let Some(dev) = DevAccess::read(&common.dir)?
                .filter(|dev| agrees(&common.url, &dev.url) && agrees(&common.token, &dev.token))
        {
            return Self::new(&dev.url, &dev.token);
        }
        let token = common.token.as_deref().with_context(|| {
            format!("no token for the API; set TICKWHEEL_TOKEN and TICKWHEEL_URL, or start `tickwheel dev` here (nothing in {} applies)", common.dir.display())
        })?;
        Self::new(common.url.as_deref().unwrap_or(DEFAULT_LISTEN), token)
    }

    pub fn new(url: &str, token: &str) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let parsed = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            Usage(format!(
                "--url or TICKWHEEL_URL: {:?} is not the API's address; write it like http://{DEFAULT_LISTEN}",
                net::redact(&url)
            ))
        })?;
        net::install_tls();
        let mut http =
            reqwest::Client::builder().connect_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(60));
        if parsed.scheme() == "http" {
            // Reading the system's certificates would take longer than the command.
            http = http.tls_certs_only([]);
        }
        if matches!(parsed.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, url: url.trim_end_matches('/').to_owned(), token: token.trim().to_owned() })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1/{path}", self.url)).bearer_auth(&self.token)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let shown = net::redact(&self.url);
        let response = request.send().await.map_err(|error| {
            let (sent, error) = (!error.is_connect() && !error.is_builder(), anyhow!(error.without_url()));
            let fix = if sent {
                "the command may or may not have been carried out"
            } else {
                "start one, or set TICKWHEEL_URL"
            };
            anyhow!("no answer from a scheduler at {shown} ({}); {fix}", error.root_cause())
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let detail = match response.json::<Problem>().await {
            Ok(problem) => problem.detail,
            Err(_) => format!("{shown} answered {status}, and not as tickwheel does; check TICKWHEEL_URL"),
        };
        Err(Refused { status, detail }.into())
    }

    async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let answer = self.send(request).await?.json().await.map_err(reqwest::Error::without_url);
        answer.with_context(|| {
            format!("cannot read the answer of {}; is it the same version of tickwheel?", net::redact(&self.url))
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        self.read(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.read(self.request(Method::POST, path).json(body)).await
    }

    pub async fn delete_job(&self, name: &Name, owner: Option<Name>) -> Result<()> {
        self.send(self.request(Method::DELETE, &format!("jobs/{name}")).query(&DeleteQuery { owner })).await.map(drop)
    }

    /// The jobs after `after`, in the order of their names.
    pub async fn jobs(&self, mut after: Option<Name>, limit: usize) -> Result<Vec<JobView>> {
        let mut jobs: Vec<JobView> = Vec::new();
        while jobs.len() < limit {
            let wanted = PAGE.min(limit - jobs.len());
            let page: Vec<JobView> = self.get("jobs", &JobsQuery { after, limit: Some(wanted) }).await?;
            after = page.get(wanted - 1).map(|last| last.name.clone());
            jobs.extend(page);
            if after.is_none() {
                break;
            }
        }
        Ok(jobs)
    }

    /// Puts any number of jobs, and says what became of each.
    pub async fn apply(&self, jobs: &[&(Name, Job)], owner: Option<&Name>, dry_run: bool) -> Result<Vec<Applied>> {
        let mut applied = Vec::with_capacity(jobs.len());
        for batch in
            split_by_size(jobs.to_vec(), |(_, job)| job.source().len() + 128).iter().filter(|batch| !batch.is_empty())
        {
            let jobs = Entries(batch.iter().map(|(name, job)| (name.to_string(), job)).collect());
            applied.extend(
                self.post::<Vec<Applied>>("apply", &ApplyRequest { jobs, owner: owner.cloned(), dry_run }).await?,
            );
        }
        Ok(applied)
    }
}
