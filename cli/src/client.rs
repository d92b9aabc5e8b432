//! The command line's side of the HTTP API.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use tickwheel_common::{
    Name,
    api::{Applied, ApplyRequest, CLI_USER_AGENT, JobView, JobsQuery, Kind, Problem},
    input::{Entries, Invalid},
    job::Job,
    net,
    schedule::{Calendar, SharedCalendar},
    wire::split_by_size,
};
use url::Url;

use crate::{
    args::{Common, DEFAULT_LISTEN, Usage},
    dev_files::DevAccess,
    output,
};

const PAGE: usize = 2000;
/// So that the scheduler and Redis work at the same time.
const REQUESTS_AT_ONCE: usize = 3;

/// The API's refusal.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refused {
    pub status: StatusCode,
    detail: String,
    pub errors: Vec<Invalid>,
}

#[derive(Clone)]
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
        let mut http = reqwest::Client::builder()
            .user_agent(CLI_USER_AGENT)
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(60));
        if parsed.scheme() == "http" {
            // Reading the system's certificates would take longer than the command.
            http = http.tls_certs_only([]);
        }
        if matches!(parsed.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, url: url.trim_end_matches('/').to_owned(), token: token.trim().to_owned() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The same client for another plain HTTP address.
    pub fn at(&self, address: &str) -> Self {
        Self { http: self.http.clone(), url: format!("http://{address}"), token: self.token.clone() }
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
        let (detail, errors) = match response.json::<Problem>().await {
            Ok(problem) => (problem.detail, problem.errors),
            Err(_) => {
                (format!("{shown} answered {status}, and not as tickwheel does; check TICKWHEEL_URL"), Vec::new())
            }
        };
        Err(Refused { status, detail, errors }.into())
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

    pub async fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.read(self.request(Method::PUT, path).json(body)).await
    }

    /// A `POST` with no body either way.
    pub async fn command(&self, path: &str) -> Result<()> {
        self.send(self.request(Method::POST, path)).await.map(drop)
    }

    pub async fn delete(&self, path: &str, query: &impl Serialize) -> Result<()> {
        self.send(self.request(Method::DELETE, path).query(query)).await.map(drop)
    }

    pub async fn calendars(&self) -> Result<BTreeMap<Name, SharedCalendar>> {
        self.get("calendars", &()).await
    }

    /// The jobs that `query` asks for, in the order of their names. With no limit, all of them.
    pub async fn jobs(&self, mut query: JobsQuery) -> Result<Vec<JobView>> {
        let (limit, mut jobs) = (query.limit.unwrap_or(usize::MAX), Vec::new());
        while jobs.len() < limit {
            let wanted = *query.limit.insert(PAGE.min(limit - jobs.len()));
            let page: Vec<JobView> = self.get("jobs", &query).await?;
            query.after = page.get(wanted - 1).map(|last| last.name.clone());
            jobs.extend(page);
            if query.after.is_none() {
                break;
            }
        }
        Ok(jobs)
    }

    /// Puts the calendars and any number of jobs, and says what became of each, in that order.
    pub async fn apply(
        &self,
        calendars: &[(Name, Calendar)],
        jobs: &[&(Name, Job)],
        owner: Option<&Name>,
        dry_run: bool,
    ) -> Result<Vec<Applied>> {
        let mut applied = Vec::with_capacity(calendars.len() + jobs.len());
        let batches = split_by_size(jobs.to_vec(), |(_, job)| job.size() + 128);
        let progress = output::progress(if dry_run { "checking" } else { "applying" }, jobs.len(), batches.len());
        let send = async |(index, batch): (usize, &Vec<&(Name, Job)>)| {
            // A dry run stores nothing, so each of its requests needs the calendars.
            let calendars = calendars.iter().filter(|_| dry_run || index == 0);
            let request = ApplyRequest {
                calendars: Entries(calendars.map(|(name, calendar)| (name.to_string(), calendar)).collect()),
                jobs: Entries(batch.iter().map(|(name, job)| (name.to_string(), job)).collect()),
                owner: owner.cloned(),
                dry_run,
            };
            let answers: Vec<Applied> = self.post("apply", &request).await?;
            progress.inc(batch.len() as u64);
            anyhow::Ok(answers.into_iter().filter(move |answer| index == 0 || answer.kind == Kind::Job))
        };
        let mut batches = batches.iter().enumerate().filter(|(_, batch)| batch.len() + calendars.len() > 0);
        // The first has the calendars that the others need.
        if let Some(first) = batches.next() {
            applied.extend(send(first).await?);
        }
        let mut answers = stream::iter(batches).map(send).buffered(REQUESTS_AT_ONCE);
        while let Some(more) = answers.try_next().await? {
            applied.extend(more);
        }
        Ok(applied)
    }
}
