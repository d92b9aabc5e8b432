//! The HTTP API.

mod apply;
mod calendars;
mod extract;
mod jobs;
mod problem;
mod runs;
mod schedules;
mod status;
mod timers;
mod why;

use std::sync::{Arc, OnceLock};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use tickwheel_common::{api::Problem, limits};
use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use self::problem::ApiError;
use crate::{
    AdminToken,
    services::{Notice, Services},
};

type Result<T> = std::result::Result<T, ApiError>;

#[derive(OpenApi)]
#[openapi(
    info(title = "tickwheel", description = "Define, trigger and watch jobs. Errors are RFC 9457 problems."),
    components(schemas(Problem)),
    security(("token" = []))
)]
struct Document;

/// The API answers from the first moment, so that `/readyz` can say what the replica is waiting for.
#[derive(Clone)]
pub(crate) struct App {
    started: Arc<OnceLock<Services>>,
    starting: Notice,
}

impl App {
    fn obstacles(&self) -> Vec<String> {
        self.started.get().map_or_else(|| Vec::from_iter(self.starting.get()), Services::obstacles)
    }
}

pub(crate) fn router(token: AdminToken, started: Arc<OnceLock<Services>>, starting: Notice) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(jobs::list))
        .routes(routes!(apply::apply))
        .routes(routes!(jobs::read, jobs::put, jobs::delete))
        .routes(routes!(jobs::pause))
        .routes(routes!(jobs::resume))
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
        .layer(middleware::from_fn_with_state(Arc::new(token), require_token))
        .routes(routes!(status::healthz))
        .routes(routes!(status::readyz))
        .split_for_parts();
    document.info.license = None;
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    router
        .route("/api/openapi.json", get(async move || Json(document)))
        .fallback(async || {
            ApiError::new(StatusCode::NOT_FOUND, "there is nothing at this path; /api/openapi.json lists what there is")
        })
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take this method; see the Allow header")
        })
        .layer(DefaultBodyLimit::max(limits::BODY_BYTES))
        .with_state(App { started, starting })
}

async fn require_token(State(token): State<Arc<AdminToken>>, request: Request, next: Next) -> Result<Response> {
    let credentials =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, offered)) if token.matches(offered.trim()) => Ok(next.run(request).await),
        Some(_) => {
            Err(ApiError::new(StatusCode::UNAUTHORIZED, "the token is wrong; send the scheduler's TICKWHEEL_TOKEN"))
        }
        None => Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "a token is needed; send the header `Authorization: Bearer TOKEN`",
        )),
    }
}
