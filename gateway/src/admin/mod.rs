//! The admin's endpoints that users call from their own code. Each is carried out with the caller's own rights.

mod jobs;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use axum::{
    Json,
    body::{Body, to_bytes},
    http::{header, request::Parts},
    response::{IntoResponse, Response},
};
use cookie::{Cookie, SameSite};
use serde_json::{Value, json};
use tickwheel_client::Client;
use tickwheel_common::{
    api::{NewToken, SignInRequest, WorkerView},
    input, limits,
};
use tickwheel_import::name_from;
use url::form_urlencoded;

use crate::{
    Gateway,
    protocol::{Reply, TOKEN_HEADER},
};

/// Up to 3.1.1, and since.
const COOKIES: [&str; 2] = ["XXL_JOB_LOGIN_IDENTITY", "xxl_job_login_token"];

/// One call, with its parameters from the query, a form or JSON.
struct Call<'a> {
    gateway: &'a Gateway,
    api: Client,
    given: BTreeMap<String, String>,
}

async fn parameters(parts: &Parts, body: Body) -> Result<BTreeMap<String, String>> {
    let body = to_bytes(body, limits::BODY_BYTES).await.context("the body is too large")?;
    let mut all =
        BTreeMap::from_iter(form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned());
    if body.trim_ascii_start().starts_with(b"{") {
        let fields =
            input::from_json::<BTreeMap<String, Value>>(&body)?.into_iter().filter(|(_, value)| !value.is_null());
        all.extend(fields.map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))));
    } else {
        all.extend(form_urlencoded::parse(&body).into_owned());
    }
    Ok(all)
}

/// That of a session from a cookie, or an API token in the place of the access token.
fn credential(parts: &Parts) -> Option<String> {
    let lines = parts.headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let session = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| COOKIES.contains(&cookie.name()));
    session
        .map(|cookie| cookie.value().to_owned())
        .or_else(|| Some(parts.headers.get(TOKEN_HEADER)?.to_str().ok()?.to_owned()))
}

pub(crate) async fn serve(gateway: &Gateway, path: &str, parts: &Parts, body: Body) -> Response {
    let serving = async {
        let credential = credential(parts);
        let api = gateway.config.api.with_token(credential.as_deref().unwrap_or_default());
        let call = Call { gateway, api, given: parameters(parts, body).await? };
        let payload = match path {
            "login" | "auth/doLogin" => return call.sign_in().await,
            _ if credential.is_none() => {
                bail!("sign in at /login as a tickwheel user, or send an API token as {}", TOKEN_HEADER.to_uppercase())
            }
            "jobinfo/add" | "jobinfo/insert" | "api/addJob" => call.add().await?.to_string().into(),
            "jobinfo/update" | "api/updateJob" | "jobcode/save" => call.update(path == "jobcode/save").await?,
            "jobinfo/remove" | "jobinfo/delete" | "api/removeJob" => call.remove().await?,
            "jobinfo/start" | "api/startJob" => call.start().await?,
            "jobinfo/stop" | "api/stopJob" => call.stop().await?,
            "jobinfo/trigger" | "api/triggerJob" => call.trigger().await?,
            "jobinfo/nextTriggerTime" => call.next_times().await?,
            "jobinfo/pageList" => return call.page(call.jobs().await?),
            "jobgroup/pageList" => return call.page(call.groups().await?),
            // A group is there as soon as an executor or a job names it.
            "jobgroup/save" | "jobgroup/insert" if call.text("addressType") != "1" => {
                call.apps().await.map(|_| Value::Null)?
            }
            _ => bail!("the gateway has no /{path}; tickwheel's console and API have the rest"),
        };
        Ok(Reply::of(Ok(payload)).into_response())
    };
    serving.await.unwrap_or_else(|error| Reply::of(Err(error)).into_response())
}

impl Call<'_> {
    fn text(&self, name: &str) -> &str {
        self.given.get(name).map_or("", String::as_str)
    }

    /// Under the first of `names` that is given.
    fn number(&self, names: &[&str]) -> Result<Option<i64>> {
        let given = names.iter().map(|name| (name, self.text(name).trim())).find(|(_, text)| !text.is_empty());
        given.map(|(name, text)| text.parse().ok().with_context(|| format!("{name} is not a whole number"))).transpose()
    }

    async fn sign_in(&self) -> Result<Response> {
        let request =
            SignInRequest { name: self.text("userName").to_owned(), password: self.text("password").to_owned() };
        let NewToken { token } = self.api.post("sessions", &request).await?;
        let cookie =
            |name| Cookie::build((name, &token)).path("/").http_only(true).same_site(SameSite::Strict).to_string();
        let cookies = axum::response::AppendHeaders(COOKIES.map(|name| (header::SET_COOKIE, cookie(name))));
        Ok((cookies, Reply::of(Ok(Value::Null))).into_response())
    }

    /// The apps that have executors or numbers, by their numbers.
    async fn apps(&self) -> Result<BTreeMap<i64, String>> {
        let workers: Vec<WorkerView> = self.api.get("workers", &()).await?;
        let seen = Vec::from_iter(workers.into_iter().flat_map(|worker| worker.groups));
        let live =
            self.gateway.apps().into_keys().filter(|app| name_from(app).is_some_and(|group| seen.contains(&group)));
        Ok(live.chain(self.gateway.config.group_ids.keys().cloned()).map(|app| (self.group_id(&app), app)).collect())
    }

    /// The old admin's if it is known, and otherwise one above any admin's.
    fn group_id(&self, app: &str) -> i64 {
        let group = name_from(app);
        let known = self.gateway.config.group_ids.iter().find(|(own, _)| name_from(own) == group);
        let hash = xxhash_rust::xxh3::xxh3_64(group.as_ref().map_or("", |group| group.as_str()).as_bytes());
        known.map_or(jobs::NEW_IDS.start + (hash % jobs::NEW_IDS.start as u64) as i64, |(_, id)| *id)
    }

    async fn groups(&self) -> Result<Vec<Value>> {
        let (addresses, apps) = (self.gateway.apps(), self.apps().await?);
        let group = |(id, app): (i64, String)| {
            let list = Vec::from_iter(addresses.get(&app).into_iter().flatten().map(ToString::to_string));
            json!({ "id": id, "appname": app, "title": app, "addressType": 0, "addressList": list.join(","), "registryList": list })
        };
        Ok(apps.into_iter().filter(|(_, app)| app.contains(self.text("appname"))).map(group).collect())
    }

    /// In the form of the version whose parameters the caller has used.
    fn page(&self, all: Vec<Value>) -> Result<Response> {
        let (skipped, size) =
            (self.number(&["start", "offset"])?.unwrap_or(0), self.number(&["length", "pagesize"])?.unwrap_or(10));
        let (total, data) = (all.len(), Vec::from_iter(all.into_iter().skip(skipped as usize).take(size as usize)));
        Ok(match self.given.contains_key("offset") || self.given.contains_key("pagesize") {
            true => Reply::of(Ok(json!({ "data": data, "total": total }))).into_response(),
            false => Json(json!({ "recordsTotal": total, "recordsFiltered": total, "data": data })).into_response(),
        })
    }
}
