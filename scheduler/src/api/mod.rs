//! The HTTP API.

pub mod access;
mod apply;
pub mod calendars;
pub mod extract;
mod groups;
pub mod jobs;
mod metrics;
mod problem;
pub mod runs;
pub mod schedules;
pub mod status;
pub mod timers;
pub mod why;

use std::sync::{Arc, OnceLock};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use tickwheel_common::{
    api::{Problem, USER_AGENT_START, Via},
    limits,
};
use tokio_util::sync::CancellationToken;
use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

pub(crate) use self::problem::ApiError;
use crate::{
    AdminToken,
    services::{Notice, Services},
};

pub(crate) type Result<T> = std::result::Result<T, ApiError>;

#[derive(OpenApi)]
#[openapi(
    info(title = "tickwheel", description = "Define, trigger and watch jobs. Errors are RFC 9457 problems."),
    components(schemas(Problem, tickwheel_common::api::Condition)),
    security(("token" = []))
)]
struct Document;

/// The API answers from the first moment, so that `/readyz` can say what the replica is waiting for.
#[derive(Clone)]
pub(crate) struct App {
    token: Arc<AdminToken>,
    started: Arc<OnceLock<Services>>,
    starting: Notice,
    pub stop: CancellationToken,
}

impl App {
    pub fn new(token: AdminToken, started: Arc<OnceLock<Services>>, starting: Notice, stop: CancellationToken) -> Self {
        Self { token: Arc::new(token), started, starting, stop }
    }

    pub fn services(&self) -> Result<&Services> {
        self.started.get().ok_or_else(|| self.not_started())
    }

    fn not_started(&self) -> ApiError {
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, self.obstacles().join("; "))
    }

    fn obstacles(&self) -> Vec<String> {
        self.started.get().map_or_else(|| Vec::from_iter(self.starting.get()), Services::obstacles)
    }
}

/// The API, beside `others`.
pub(crate) fn router(app: App, others: Router<App>) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(jobs::list))
        .routes(routes!(apply::apply))
        .routes(routes!(jobs::read, jobs::put, jobs::delete))
        .routes(routes!(jobs::pause))
        .routes(routes!(jobs::resume))
        .routes(routes!(groups::pause))
        .routes(routes!(groups::resume))
        .routes(routes!(runs::trigger))
        .routes(routes!(runs::of_job))
        .routes(routes!(runs::of_all))
        .routes(routes!(runs::read))
        .routes(routes!(runs::cancel))
        .routes(routes!(runs::logs))
        .routes(routes!(runs::retry))
        .routes(routes!(runs::retry_many))
        .routes(routes!(schedules::next))
        .routes(routes!(schedules::backfill))
        .routes(routes!(why::why))
        .routes(routes!(timers::list, timers::set_many))
        .routes(routes!(timers::read, timers::set, timers::cancel))
        .routes(routes!(timers::cancel_many))
        .routes(routes!(calendars::list))
        .routes(routes!(calendars::read, calendars::put, calendars::delete))
        .routes(routes!(status::workers))
        .routes(routes!(status::status))
        .routes(routes!(status::drain))
        .routes(routes!(jobs::revisions))
        .routes(routes!(metrics::metrics))
        .routes(routes!(access::users))
        .routes(routes!(access::put_user, access::delete_user))
        .routes(routes!(access::tokens, access::create_token))
        .routes(routes!(access::revoke_token))
        .routes(routes!(access::create_link))
        .routes(routes!(access::audit))
        .layer(middleware::from_fn_with_state(app.clone(), require_token))
        .routes(routes!(access::sign_in))
        .routes(routes!(status::healthz))
        .routes(routes!(status::readyz))
        .split_for_parts();
    document.info.license = None;
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    // As a tree it takes megabytes, and a handler is cloned with all that it holds.
    let document = Bytes::from(document.to_json().expect("a document is JSON"));
    router
        .route("/api/openapi.json", get(async move || ([(header::CONTENT_TYPE, "application/json")], document)))
        .merge(others)
        .fallback(async || {
            ApiError::new(StatusCode::NOT_FOUND, "there is nothing at this path; /api/openapi.json lists what there is")
        })
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take this method; see the Allow header")
        })
        .layer(DefaultBodyLimit::max(limits::BODY_BYTES))
        .with_state(app)
}

fn via(headers: &HeaderMap) -> Via {
    let program = headers
        .get(header::USER_AGENT)
        .and_then(|agent| agent.to_str().ok()?.strip_prefix(USER_AGENT_START)?.parse().ok());
    program.filter(|via| matches!(via, Via::Cli | Via::Gateway)).unwrap_or(Via::Http)
}

async fn require_token(State(app): State<App>, mut request: Request, next: Next) -> Result<Response> {
    let refusal = |why| ApiError::new(StatusCode::UNAUTHORIZED, why);
    let headers = request.headers();
    let value = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let credentials = value(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let (_, token) = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| refusal("a token is needed; send the header `Authorization: Bearer TOKEN`"))?;

    let wrong = || {
        refusal(
            "the token is wrong, revoked or expired; send the scheduler's TICKWHEEL_TOKEN, or one from `tickwheel token create`",
        )
    };
    let (is_first_admin, token, via) = (app.token.matches(token.trim()), token.trim(), via(headers));
    match app.services() {
        Ok(services) => {
            let caller = services.bearer(token, via).await?.ok_or_else(wrong)?;
            request.extensions_mut().insert(caller);
        }
        Err(_) if is_first_admin => {}
        Err(starting) => return Err(starting),
    }
    Ok(next.run(request).await)
}
