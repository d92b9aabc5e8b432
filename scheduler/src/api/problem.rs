//! Errors as RFC 9457 problems.

use std::collections::BTreeMap;

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use tickwheel_common::{api::Problem, input::Invalid};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};

use crate::{
    command::{Refusal, RefusalKind},
    store::StoreError,
};

const MEDIA_TYPE: &str = "application/problem+json";
const MOST_ERRORS: usize = 100;

#[derive(Clone)]
pub(crate) struct ApiError {
    pub status: StatusCode,
    pub detail: String,
    pub errors: Vec<Invalid>,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), errors: Vec::new() }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl From<Vec<Invalid>> for ApiError {
    fn from(mut errors: Vec<Invalid>) -> Self {
        errors.truncate(MOST_ERRORS);
        let detail = errors.iter().map(Invalid::to_string).collect::<Vec<_>>().join("\n");
        Self { status: StatusCode::BAD_REQUEST, detail, errors }
    }
}

impl From<Invalid> for ApiError {
    fn from(invalid: Invalid) -> Self {
        vec![invalid].into()
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
            RefusalKind::Invalid => StatusCode::BAD_REQUEST,
            RefusalKind::Forbidden => StatusCode::FORBIDDEN,
            RefusalKind::NotFound => StatusCode::NOT_FOUND,
            RefusalKind::Conflict => StatusCode::CONFLICT,
            RefusalKind::PreconditionFailed => StatusCode::PRECONDITION_FAILED,
            RefusalKind::Full => StatusCode::TOO_MANY_REQUESTS,
            RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        match refusal.field {
            Some(field) => Self { status, ..Invalid::new(field, refusal.message).into() },
            None => Self::new(status, refusal.message),
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, detail, errors } = self.clone();
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let problem = Problem { kind: "about:blank".to_owned(), title, status: status.as_u16(), detail, errors };
        // The request's body may be unread, which ends the connection. A client that was not told would use it again.
        let headers = [(header::CONTENT_TYPE, MEDIA_TYPE), (header::CONNECTION, "close")];
        let mut response = (status, headers, Json(problem)).into_response();
        // For the console, which shows it as a page.
        response.extensions_mut().insert(self);
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl utoipa::IntoResponses for ApiError {
    fn responses() -> BTreeMap<String, RefOr<openapi::Response>> {
        let content = Content::new(Some(Ref::from_schema_name("Problem")));
        let response = ResponseBuilder::new().description("What went wrong, and the fix").content(MEDIA_TYPE, content);
        BTreeMap::from([("default".to_owned(), response.into())])
    }
}
