//! Reading what users write, with errors that name the place, the cause and the fix.

use std::{fmt, marker::PhantomData};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::shorten;

/// One thing wrong with an input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error, utoipa::ToSchema)]
#[error("{field}{}{message}", if field.is_empty() { "" } else { ": " })]
pub struct Invalid {
    /// The path to the field, like `http.url`. Empty for the input as a whole.
    pub field: String,
    pub message: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }

    /// The same fault, seen from the value that has this one under `parent`.
    pub fn within(self, parent: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }
}

/// Reads JSON, with or without a byte order mark.
pub fn from_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Invalid> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let not_json = |cause: &serde_json::Error| Invalid::new("", format!("this is not valid JSON: {cause}"));
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        if !error.inner().is_data() {
            return not_json(error.inner());
        }
        let text = error.inner().to_string();
        let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
        let path = error.path().to_string();
        Invalid::new(shorten(path.trim_matches('.'), 200), explain(cause))
    })?;
    reader.end().map_err(|cause| not_json(&cause))?;
    Ok(value)
}

/// Turns serde's list of every valid field into the one that was probably meant.
fn explain(cause: &str) -> String {
    let Some(names) = cause.strip_prefix("unknown field `") else { return shorten(cause, 600) };
    let mut names = names.split('`').step_by(2);
    let (unknown, valid) = (names.next().unwrap_or_default(), names.collect::<Vec<_>>());
    match nearest(unknown, valid.iter().copied()).first() {
        Some(meant) => format!("unknown field; did you mean `{meant}`?"),
        None => format!("unknown field; the fields here are {}", valid.join(", ")),
    }
}

/// Up to three of `candidates` that resemble `wrong`, or whose last `/` part does, best first.
pub fn nearest<'a>(wrong: &str, candidates: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let wrong = shorten(wrong, 64).to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let last = |text: &str| text.rsplit('/').next().unwrap_or_default().to_owned();
        strsim::jaro(&wrong, &candidate)
            .min(strsim::jaro(&last(&wrong), &last(&candidate)) + 0.1)
            .max(strsim::jaro(&wrong, &last(&candidate)))
    };
    let mut scored: Vec<_> = candidates.map(|candidate| (likeness(candidate), candidate)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(3).filter(|(score, _)| *score > 0.7).map(|(_, candidate)| candidate).collect()
}

/// A JSON object as a list, in its order and with any repeated keys, which a map would drop silently.
#[derive(Clone, Debug)]
pub struct Entries<K, V>(pub Vec<(K, V)>);

impl<K, V> Default for Entries<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Serialize, V: Serialize> Serialize for Entries<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Entries<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object<K, V>(PhantomData<(K, V)>);

        impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> de::Visitor<'de> for Object<K, V> {
            type Value = Entries<K, V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table with one entry per name")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Entries)
            }
        }

        deserializer.deserialize_map(Object(PhantomData))
    }
}
