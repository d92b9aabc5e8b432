//! HTTP jobs.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, anyhow, bail, ensure};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::{
    Client, Method, Response, StatusCode, Url,
    header::{self, HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use tickwheel_common::{
    Json, ResultJson,
    action::{Action, Http},
    limits, net,
};

use crate::{
    Context, Result,
    handlers::Handler,
    outcome::{Directed, Sequel},
};

/// A key is any text, and a header is ASCII without spaces at its ends.
const ESCAPED_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%').add(b' ');
const QUOTED_BYTES: usize = 1024;
const MOST_REDIRECTS: usize = 5;
/// A body that never ends must not hold the slot after the status has come.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(86_400);

pub(crate) fn handler(hosts: &[String]) -> Handler {
    net::install_tls();
    let client = Client::builder()
        .user_agent(concat!("tickwheel/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(10))
        .build()
        .map_err(|cause| format!("{:#}", anyhow!(cause)));
    let hosts: Arc<[String]> = hosts.iter().map(|host| host.trim().to_lowercase()).collect();
    Arc::new(move |context| {
        let (client, hosts) =
            (client.clone().map_err(|cause| anyhow!("cannot make an HTTP client: {cause}")), hosts.clone());
        Box::pin(async move {
            let Action::Http(http) = &context.grant().action else { bail!("this is not an HTTP job") };
            let calling = async { conclude(request(&client?, &hosts, http, &context).await?, &context).await };
            calling.await.with_context(|| format!("{} {}", http.method, net::redact(&http.url)))
        })
    })
}

fn is_allowed(hosts: &[String], url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let names = [host.to_owned(), format!("{host}:{}", url.port_or_known_default().unwrap_or_default())];
    let matches = |allowed: &String, name: &String| match allowed.strip_prefix('*') {
        Some(domain) => domain.starts_with('.') && name.ends_with(domain),
        None => allowed == name,
    };
    hosts.is_empty() || hosts.iter().any(|allowed| names.iter().any(|name| matches(allowed, name)))
}

fn facts(context: &Context) -> Result<HeaderMap> {
    let escaped = |text: &str| utf8_percent_encode(text, ESCAPED_IN_HEADERS).to_string();
    let facts = [
        ("tickwheel-job", Some(context.job().to_owned())),
        ("tickwheel-run-id", Some(context.run_id().to_string())),
        ("tickwheel-attempt", Some(context.attempt().to_string())),
        ("tickwheel-scheduled-at", Some(context.scheduled_at().to_string())),
        ("tickwheel-worker", Some(escaped(context.worker()))),
        ("tickwheel-key", context.key().map(escaped)),
        ("tickwheel-shard", Some(context.shard().to_string())),
        ("tickwheel-shards", Some(context.shards().to_string())),
        ("traceparent", context.traceparent()),
        ("tickwheel-step", context.step().map(str::to_owned)),
        ("tickwheel-parent", context.parent().map(|parent| parent.to_string())),
    ];
    let given = facts.into_iter().filter_map(|(name, value)| Some((HeaderName::from_static(name), value?)));
    given.map(|(name, value)| Ok((name, value.try_into()?))).collect()
}

fn body(context: &Context) -> String {
    match context.task().filter(|task| task.inputs.is_some() || task.item.is_some()) {
        Some(task) => format!(
            r#"{{"params":{},"inputs":{},"item":{}}}"#,
            context.params_text(),
            task.inputs.as_ref().map_or("{}", Json::as_str),
            task.item.as_ref().map_or("null", Json::as_str)
        ),
        None => context.params_text().to_owned(),
    }
}

/// Follows redirects itself, so that each hop is checked and the job's headers stay with their origin.
async fn request(client: &Client, hosts: &[String], http: &Http, context: &Context) -> Result<Response> {
    let (mut url, mut method) = (Url::parse(&http.url)?, http.method.as_str().parse::<Method>()?);
    let (origin, mut own) = (url.origin(), HeaderMap::new());
    for (name, setting) in &http.headers {
        let value = HeaderValue::try_from(context.surroundings().secrets.resolve(setting)?);
        own.insert(
            HeaderName::try_from(name)?,
            value.with_context(|| format!("the header {name} has a control character"))?,
        );
    }
    let is_read = |method: &Method| matches!(*method, Method::GET | Method::HEAD);
    let mut has_body = context.grant().params.is_some() || context.step().is_some() || !is_read(&method);
    for _ in 0..=MOST_REDIRECTS {
        if !is_allowed(hosts, &url) {
            let place = url.origin().ascii_serialization();
            return Err(crate::give_up(format!(
                "{place} is not among this worker's allowed hosts; add it with --allow-host"
            )));
        }
        let mut request = client.request(method.clone(), url.clone());
        if has_body {
            request = request.header(header::CONTENT_TYPE, "application/json").body(body(context));
        }
        if url.origin() == origin {
            request = request.headers(own.clone());
        }
        let response = request.headers(facts(context)?).send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        let location = response.headers().get(header::LOCATION).and_then(|value| url.join(value.to_str().ok()?).ok());
        let Some(location) = location.filter(|_| status.is_redirection()) else { return Ok(response) };
        match status {
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {}
            _ if is_read(&method) => {}
            StatusCode::SEE_OTHER => (method, has_body) = (Method::GET, false),
            // It would become a GET, whose 200 would pass for the job's success.
            _ => bail!(
                "it answered {status}, which is not followed for {method}; put {} in the job if that is right",
                net::redact(location.as_str())
            ),
        }
        ensure!(
            url.scheme() == "http" || location.scheme() == "https",
            "it redirected from https to http, which is not followed"
        );
        url = location;
    }
    bail!("it redirected more than {MOST_REDIRECTS} times")
}

/// The start of the body, and whether that is all of it.
async fn read(response: &mut Response, most: usize, timeout: Duration) -> (Vec<u8>, bool) {
    let mut body = Vec::new();
    let reading = async {
        while let Some(chunk) = response.chunk().await.ok()? {
            body.extend_from_slice(&chunk);
            (body.len() <= most).then_some(())?;
        }
        Some(())
    };
    let is_whole = tokio::time::timeout(timeout, reading).await.is_ok_and(|ended| ended.is_some());
    (body, is_whole)
}

async fn conclude(mut response: Response, context: &Context) -> Result<Option<ResultJson>> {
    let status = response.status();
    if status.is_success() {
        let media_type = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_step = context.step().is_some();
        if !is_step && !media_type.is_some_and(|media_type| media_type.contains("json")) {
            return Ok(None);
        }
        let most = if is_step { limits::RESULT_BYTES } else { limits::JSON_BYTES };
        let (body, is_whole) = read(&mut response, most, BODY_TIMEOUT).await;
        if !is_whole {
            let why = format!(
                "the response is over {most} bytes or did not end within {BODY_TIMEOUT:?}, so it is not kept as the result"
            );
            // Only a later step can depend on it.
            ensure!(!is_step, why);
            context.log(why);
        }
        return Ok(str::from_utf8(&body).ok().filter(|_| is_whole).and_then(|text| text.parse().ok()));
    }
    let delay = response.headers().get(header::RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
    let (body, _) = read(&mut response, 16 * QUOTED_BYTES, Duration::from_secs(1)).await;
    let quoted = context.surroundings().secrets.mask_so_far(&mut format!("{} ", String::from_utf8_lossy(&body)));
    let message = format!("it answered {status} {}", tickwheel_common::shorten(quoted.trim(), QUOTED_BYTES));
    Err(match delay {
        Some(delay) => Directed { sequel: Sequel::RetryAfter(delay.min(LONGEST_RETRY_AFTER)), message }.into(),
        None => anyhow!(message),
    })
}

fn retry_after(value: &str) -> Option<Duration> {
    let date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.trim().parse().ok().map(Duration::from_secs).or_else(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_host_of_a_url_counts() {
        let hosts = ["api.example.com", "*.example.org", "localhost:8080"].map(str::to_owned);
        let allowed = ["https://API.example.com:9/x", "http://a.b.example.org", "http://localhost:8080"];
        let refused = [
            "http://api.example.com@other.test",
            "http://api.example.com.test",
            "http://badexample.org",
            "http://localhost",
        ];
        assert!(allowed.iter().all(|url| is_allowed(&hosts, &url.parse().unwrap())));
        assert!(!refused.iter().any(|url| is_allowed(&hosts, &url.parse().unwrap())));
    }
}
