//! What a browser sends: a query, or a form.

use std::str::FromStr;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, StatusCode},
};
use subtle::ConstantTimeEq;
use tickwheel_common::input::Invalid;
use url::form_urlencoded;

use super::ui::Ui;
use crate::api::{ApiError, App, Result};

#[derive(Clone, Default)]
pub(super) struct Fields(pub Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// As it was typed, and empty if it is missing.
    pub fn text(&self, name: &str) -> &str {
        self.0.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    pub fn all<T: FromStr<Err = String>>(&self, name: &str) -> Result<Vec<T>> {
        let given = self.0.iter().filter(|(own, value)| own == name && !value.trim().is_empty());
        given.map(|(_, value)| Ok(value.trim().parse().map_err(|cause| Invalid::new(name, cause))?)).collect()
    }

    pub fn optional<T: FromStr<Err = String>>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.all(name)?.into_iter().next())
    }

    pub fn required<T: FromStr<Err = String>>(&self, name: &str) -> Result<T> {
        Ok(self.optional(name)?.ok_or_else(|| Invalid::new(name, "it is empty; fill it in"))?)
    }

    /// A query of these fields, with some changed. An empty one is left out.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let kept = self
            .0
            .iter()
            .map(|(name, value)| (&name[..], &value[..]))
            .filter(|it| changes.iter().all(|new| new.0 != it.0));
        let pairs = kept.chain(changes.iter().copied()).filter(|(_, value)| !value.is_empty());
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }

    /// A path of this console that the field names, or else its first page.
    pub fn path(&self, name: &str) -> &str {
        let is_own = |path: &&str| {
            path.starts_with('/')
                && !path.starts_with("//")
                && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
        };
        Some(self.text(name)).filter(is_own).unwrap_or("/")
    }
}

fn forged() -> ApiError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        "the form is not from this session of the console; load the page again, and repeat it",
    )
}

/// Browsers say where a form comes from. That is all there is to go by before a session.
pub(super) fn refuse_other_sites(headers: &HeaderMap) -> Result<()> {
    let value = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = match (value("sec-fetch-site"), value("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) == value("host"),
        (None, None) => true,
    };
    is_own.ok_or_else(forged)
}

/// A form that has its session's token.
pub(super) struct Posted(pub Ui, pub Fields);

impl FromRequest<App> for Posted {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        refuse_other_sites(&parts.headers)?;
        let ui = Ui::from_request_parts(&mut parts, app).await?;
        let bytes = Bytes::from_request(Request::from_parts(parts, body), app).await;
        let fields =
            Fields::parse(&bytes.map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?);
        let is_own: bool = fields.text("csrf").as_bytes().ct_eq(ui.csrf.as_bytes()).into();
        is_own.then_some(Self(ui, fields)).ok_or_else(forged)
    }
}
