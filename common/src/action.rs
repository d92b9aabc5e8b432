//! What a task does.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, de};
use smol_str::SmolStr;

use crate::text::keywords;

/// What a worker must have to take a task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Handler(SmolStr),
    Shell,
    Http,
    /// Of a worker that does not know the names of its handlers.
    AnyHandler,
}

impl Capability {
    /// `can_run` is sorted.
    pub fn is_among(&self, can_run: &[Self]) -> bool {
        can_run.binary_search(self).is_ok()
            || matches!((self, can_run.last()), (Self::Handler(_), Some(Self::AnyHandler)))
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Handler(name) => write!(f, "handler {name:?}"),
            Self::AnyHandler => f.write_str("any handler"),
            Self::Shell => f.write_str("shell jobs"),
            Self::Http => f.write_str("HTTP jobs"),
        }
    }
}

/// What a task does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Handler(SmolStr),
    Shell(Arc<Shell>),
    Http(Arc<Http>),
}

/// A command or a script.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shell {
    pub command: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Setting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<Setting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Setting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<Setting>,
}

/// A request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Http {
    pub url: String,
    pub method: Method,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Setting>,
}

impl Action {
    pub fn capability(&self) -> Capability {
        match self {
            Self::Handler(name) => Capability::Handler(name.clone()),
            Self::Shell(_) => Capability::Shell,
            Self::Http(_) => Capability::Http,
        }
    }

    /// About the encoded size.
    pub fn size(&self) -> usize {
        match self {
            Self::Handler(name) => name.len(),
            _ => rmp_serde::to_vec_named(self).map_or(0, |bytes| bytes.len()),
        }
    }
}

keywords! {
    /// The method of an HTTP job.
    Method {
        Get = "GET",
        Head = "HEAD",
        Post = "POST",
        Put = "PUT",
        Patch = "PATCH",
        Delete = "DELETE",
    }
}

/// Text, or a secret that only workers know.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "jobs", derive(utoipa::ToSchema))]
#[serde(untagged)]
pub enum Setting {
    Text(String),
    Secret(SecretRef),
}

/// Names a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "jobs", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    pub secret: String,
    /// Text to put before it, like `Bearer `.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
}

impl Setting {
    /// What the definition shows of it.
    pub fn plain_part(&self) -> &str {
        match self {
            Self::Text(text) | Self::Secret(SecretRef { prefix: text, .. }) => text,
        }
    }
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrSecret;

        impl<'de> de::Visitor<'de> for TextOrSecret {
            type Value = Setting;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text in quotes, or { secret = \"NAME\" }")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Setting, E> {
                Ok(Setting::Text(text.to_owned()))
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Setting, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_bool<E: de::Error>(self, value: bool) -> Result<Setting, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Setting, A::Error> {
                SecretRef::deserialize(de::value::MapAccessDeserializer::new(map)).map(Setting::Secret)
            }
        }

        deserializer.deserialize_any(TextOrSecret)
    }
}
