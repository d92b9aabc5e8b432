//! Reading requests, with problems in place of axum's plain-text errors.

use std::str::FromStr;

use axum::{
    body::Bytes,
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};
use serde::de::DeserializeOwned;
use tickwheel_common::{
    Timestamp,
    input::{self, Invalid},
    limits, shorten,
};

use super::{ApiError, App, Result};
use crate::access::Caller;

impl FromRequestParts<App> for Caller {
    type Rejection = ApiError;

    /// Only the first admin token gets this far with no caller, while the replica is starting.
    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        parts.extensions.remove().ok_or_else(|| app.not_started())
    }
}

/// The parameter at position `N` in the path.
pub(crate) struct Path<T, const N: usize = 0>(pub T);

impl<T: FromStr<Err = String>, const N: usize> FromRequestParts<App> for Path<T, N> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let all = extract::Path::<Vec<String>>::from_request_parts(parts, app)
            .await
            .map_err(|rejection| rejection.body_text());
        Ok(Self(all.and_then(|all| all[N].parse()).map_err(|cause| Invalid::new("path", cause))?))
    }
}

pub(crate) struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let query = extract::Query::try_from_uri(&parts.uri).map_err(|rejection| {
            let text = rejection.body_text();
            Invalid::new("query", shorten(text.split_once(": ").map_or(&text, |(_, cause)| cause), 600))
        });
        Ok(Self(query?.0))
    }
}

/// A JSON body, whatever its media type says. An empty one is an empty object.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let bytes = Bytes::from_request(request, app).await.map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                ApiError::new(status, format!("the body is over {} MiB; send it in parts", limits::BODY_BYTES >> 20))
            }
            status => ApiError::new(status, rejection.body_text()),
        })?;
        Ok(Self(input::from_json(if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes })?))
    }
}

/// A time of the request, which is in the job's zone unless it has an offset.
pub(super) fn resolved(field: &str, time: std::result::Result<Timestamp, String>) -> Result<Timestamp> {
    Ok(time.map_err(|cause| Invalid::new(field, cause))?)
}

/// Checks the size of a page or a batch.
pub(crate) fn batch_size(field: &str, size: usize) -> Result<usize> {
    if (1..=limits::BATCH_ITEMS).contains(&size) {
        return Ok(size);
    }
    Err(Invalid::new(field, format!("{size} is out of range; use 1 to {} at a time", limits::BATCH_ITEMS)).into())
}
