//! What happens around every page: the session, the layout, errors, and keeping it up to date.

use std::time::Duration;

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::{
        AppendHeaders, IntoResponse, Redirect, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{StreamExt, stream};
use maud::Html;
use tickwheel_common::{Span, api::Via};

use super::{
    fields::Fields,
    layout,
    ui::{NOTE, SESSION, Ui, Visit},
};
use crate::{
    access::fingerprint,
    api::{ApiError, App, Result},
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
pub(super) const LAST_EVENT_ID: &str = "last-event-id";

#[derive(Clone)]
pub(super) struct Page {
    pub title: String,
    pub body: Html,
    pub status: StatusCode,
    /// How often an open page is made again.
    pub pace: Duration,
    /// Set if the body is a piece to add to earlier ones, to where the next piece starts.
    pub next: Option<u64>,
}

impl Page {
    pub fn new(title: impl ToString, body: Html) -> Self {
        Self { title: title.to_string(), body, status: StatusCode::OK, pace: Duration::from_secs(2), next: None }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self), ()).into_response()
    }
}

/// Goes to a page after a form, and says there what has been done.
pub(super) fn done(visit: &Visit, path: &str, note: impl AsRef<str>) -> Response {
    let note = tickwheel_common::shorten(note.as_ref(), 800);
    (AppendHeaders([visit.set_cookie(NOTE, &note, Span::from_secs(60))]), Redirect::to(path)).into_response()
}

/// The script cannot read a redirect, so it is only told where to go.
pub(super) async fn spare_script_redirects(request: HeaderMap, mut response: Response) -> Response {
    if request.contains_key("x-requested-with") && response.status().is_redirection() {
        *response.status_mut() = StatusCode::NO_CONTENT;
    }
    response
}

pub(super) async fn guard(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn signed_in(app: &App, visit: &Visit, is_refresh: bool) -> Result<Option<Ui>> {
    let Some(secret) = visit.cookie(SESSION) else { return Ok(None) };
    let (caller, csrf) =
        (app.services()?.session_caller(&secret, Via::Console).await?, fingerprint(&format!("csrf {secret}")));
    Ok(caller.map(|caller| Ui { visit: visit.clone(), caller, csrf, is_refresh }))
}

async fn answer(ui: &Ui, mut parts: Parts, body: Body, next: Next) -> Response {
    parts.extensions.insert(ui.clone());
    next.run(Request::from_parts(parts, body)).await
}

pub(super) async fn serve(State(app): State<App>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let (visit, is_get) = (Visit::of(&parts), parts.method == Method::GET);
    let ui = match signed_in(&app, &visit, false).await {
        Ok(Some(ui)) => ui,
        Ok(None) => {
            let back = Fields::default().with(&[("back", if is_get { &visit.here } else { "" })]);
            return Redirect::to(&format!("/sign-in{back}")).into_response();
        }
        Err(error) => {
            return (error.status, axum::response::Html(layout::bare(&visit, layout::error(&visit, &error).body)))
                .into_response();
        }
    };
    if is_get && parts.headers.get(header::ACCEPT).is_some_and(|kinds| kinds == "text/event-stream") {
        return follow(app, visit, parts, next).into_response();
    }
    let mut response = answer(&ui, parts, body, next).await;
    let failure = response.extensions_mut().remove::<ApiError>().map(|error| layout::error(&visit, &error));
    let Some(page) = response.extensions_mut().remove::<Page>().or(failure) else { return response };
    let note = visit.cookie(NOTE);
    let forget_note = AppendHeaders(note.as_ref().map(|_| visit.set_cookie(NOTE, "", Span(0))));
    (page.status, forget_note, axum::response::Html(layout::whole(&ui, &page, note))).into_response()
}

/// Makes a page again and again, and sends it when it has changed. Each round checks the session and its rights afresh.
fn follow(app: App, visit: Visit, parts: Parts, next: Next) -> impl IntoResponse {
    let stop = app.stop.clone().cancelled_owned();
    let rounds = stream::unfold((parts, String::new(), Duration::ZERO), move |(mut parts, shown, pause)| {
        let (app, visit, next) = (app.clone(), visit.clone(), next.clone());
        async move {
            tokio::time::sleep(pause).await;
            let ui = signed_in(&app, &visit, true).await.ok()??;
            let page: Page = answer(&ui, parts.clone(), Body::empty(), next).await.extensions_mut().remove()?;
            let (mut event, html) = (Event::default(), page.body.into_string());
            if let Some(place) = page.next {
                parts.headers.insert(LAST_EVENT_ID, place.into());
                event = event.id(place.to_string());
            }
            let is_news = !html.is_empty() && (page.next.is_some() || html != shown);
            Some((is_news.then(|| Ok::<_, !>(event.data(html.replace('\r', "")))), (parts, html, page.pace)))
        }
    });
    Sse::new(rounds.filter_map(std::future::ready).take_until(stop)).keep_alive(KeepAlive::default())
}
