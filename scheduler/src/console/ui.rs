//! Who is looking at a page, and how they like it.

use std::ops::Deref;

use axum::{
    extract::FromRequestParts,
    http::{HeaderValue, header, request::Parts},
};
use cookie::{Cookie, SameSite};
use tickwheel_common::{Span, Timestamp};

use super::{fields::Fields, language::Language};
use crate::{
    access::Caller,
    api::{ApiError, App, Result},
};

pub(super) const SESSION: &str = "tickwheel-session";
pub(super) const LANGUAGE: &str = "tickwheel-language";
pub(super) const THEME: &str = "tickwheel-theme";
pub(super) const NOTE: &str = "tickwheel-note";

/// What is known of a request before anyone has signed in.
#[derive(Clone)]
pub(super) struct Visit {
    pub language: Language,
    pub query: Fields,
    /// The path and the query.
    pub here: String,
    is_https: bool,
    cookies: String,
}

impl Visit {
    pub fn of(parts: &Parts) -> Self {
        let values = |name: &str| {
            Vec::from_iter(parts.headers.get_all(name).iter().filter_map(|value| value.to_str().ok())).join(";")
        };
        let mut visit = Self {
            language: Language::of(&values(header::ACCEPT_LANGUAGE.as_str())),
            query: Fields::parse(parts.uri.query().unwrap_or_default().as_bytes()),
            here: parts.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned(),
            is_https: values("x-forwarded-proto").starts_with("https") || values("origin").starts_with("https"),
            cookies: values(header::COOKIE.as_str()),
        };
        visit.language = visit.cookie(LANGUAGE).map_or(visit.language, |tag| Language::of(&tag));
        visit
    }

    pub fn cookie(&self, name: &str) -> Option<String> {
        let mut all = Cookie::split_parse_encoded(self.cookies.as_str()).flatten();
        all.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    /// A `Set-Cookie` header.
    pub fn set_cookie(&self, name: &str, value: &str, lifetime: Span) -> (header::HeaderName, HeaderValue) {
        let cookie =
            Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Lax).secure(self.is_https);
        let cookie = cookie.max_age(cookie::time::Duration::milliseconds(lifetime.0)).build();
        (header::SET_COOKIE, cookie.encoded().to_string().try_into().expect("it has been encoded"))
    }

    pub fn t<T>(&self, english: T, chinese: T) -> T {
        self.language.pick(english, chinese)
    }

    pub fn word(&self, keyword: impl ToString) -> String {
        self.language.keyword(&keyword.to_string())
    }
}

impl FromRequestParts<App> for Visit {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        Ok(Self::of(parts))
    }
}

/// A request of someone who has signed in.
#[derive(Clone)]
pub(super) struct Ui {
    pub visit: Visit,
    pub caller: Caller,
    pub csrf: String,
    /// Only the parts that are kept up to date will be used.
    pub is_refresh: bool,
}

impl Ui {
    pub fn now(&self) -> Timestamp {
        self.caller.commander.now()
    }

    /// To pass to a function of the API.
    pub fn api(&self) -> Caller {
        self.caller.clone()
    }
}

impl Deref for Ui {
    type Target = Visit;

    fn deref(&self) -> &Visit {
        &self.visit
    }
}

impl FromRequestParts<App> for Ui {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        Ok(parts.extensions.remove().expect("the frame has put it there"))
    }
}
