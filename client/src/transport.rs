//! Requests to the HTTP API, and its refusals.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::{Method, RequestBuilder, Response, StatusCode, header::USER_AGENT};
use serde::{Serialize, de::DeserializeOwned};
use tickwheel_common::{
    api::{Problem, Status, USER_AGENT_START, Via},
    input::Invalid,
    net,
};
use url::Url;

/// The API's refusal, to which an error can be downcast. After any other error, or a 503, a change may have been made.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refused {
    pub status: StatusCode,
    detail: String,
    pub errors: Vec<Invalid>,
}

/// A connection to any of a namespace's schedulers. It is cheap to clone.
#[derive(Clone)]
pub struct Client {
    via: Via,
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Client {
    /// For `TICKWHEEL_URL` (default `http://127.0.0.1:8470`) and `TICKWHEEL_TOKEN`.
    pub fn from_env() -> Result<Self> {
        let token = std::env::var("TICKWHEEL_TOKEN").context("no token for the API; set TICKWHEEL_TOKEN")?;
        Self::new(std::env::var("TICKWHEEL_URL").as_deref().unwrap_or(crate::DEFAULT_ADDRESS), &token)
    }

    pub fn new(url: &str, token: &str) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let parsed = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            anyhow!("{:?} is not the API's address; write it like http://{}", net::redact(&url), crate::DEFAULT_ADDRESS)
        })?;
        net::install_tls();
        let mut http =
            reqwest::Client::builder().connect_timeout(Duration::from_secs(5)).timeout(Duration::from_mins(1));
        if parsed.scheme() == "http" {
            // Reading the system's certificates would take longer than the command.
            http = http.tls_certs_only([]);
        }
        if matches!(parsed.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Self {
            via: Via::Http,
            http: http.build()?,
            url: url.trim_end_matches('/').to_owned(),
            token: token.trim().to_owned(),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The same client for another plain HTTP address.
    pub fn at(&self, address: &str) -> Self {
        Self { url: format!("http://{address}"), ..self.clone() }
    }

    /// The same client with another's rights.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    #[doc(hidden)]
    pub fn via(self, via: Via) -> Self {
        Self { via, ..self }
    }

    /// Waits for as long as the scheduler is away or cannot serve commands. A wrong token is an error.
    pub async fn wait_until_ready(&self) -> Result<()> {
        loop {
            match self.get::<Status>("status", &[("refused", 0)]).await {
                Ok(Status { ready: true, .. }) => return Ok(()),
                Err(error) if error.downcast_ref::<Refused>().is_some_and(|it| it.status.is_client_error()) => {
                    return Err(error);
                }
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/api/v1/{path}", self.url));
        request.bearer_auth(&self.token).header(USER_AGENT, format!("{USER_AGENT_START}{}", self.via))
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

    /// This and the next four reach any operation, by its path after `/api/v1/`.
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
}
