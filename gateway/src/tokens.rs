//! The access tokens that executors and the gateway show each other.

use std::collections::BTreeMap;

use axum::http::HeaderValue;
use subtle::ConstantTimeEq;

/// A blank token lets anyone in.
pub struct Tokens {
    shared: Option<HeaderValue>,
    by_app: BTreeMap<String, HeaderValue>,
}

impl Tokens {
    pub fn new(shared: Option<String>, by_app: Vec<(String, String)>) -> Result<Self, String> {
        let value = |token: String| {
            HeaderValue::try_from(token).map_err(|_| "a token has a control character; remove it".to_owned())
        };
        let by_app = by_app.into_iter().map(|(app, token)| Ok((app, value(token)?))).collect::<Result<_, String>>()?;
        Ok(Self { shared: shared.map(value).transpose()?, by_app })
    }

    pub(crate) fn of(&self, app: Option<&str>) -> Option<&HeaderValue> {
        app.and_then(|app| self.by_app.get(app)).or(self.shared.as_ref())
    }

    /// With no `app`, any app's will do.
    pub(crate) fn admit(&self, app: Option<&str>, shown: &[u8]) -> bool {
        let mut known = self.of(app).into_iter().chain(self.by_app.values().filter(|_| app.is_none()));
        known.any(|token| token.is_empty() || token.as_bytes().ct_eq(shown).into())
    }
}
