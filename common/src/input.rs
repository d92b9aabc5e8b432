//! Reading what users write, with errors that name the place, the cause and the fix.

use std::{fmt, marker::PhantomData, str::FromStr};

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

/// What other schedulers call our fields.
const SYNONYMS: [(&str, &str); 8] = [
    ("timezone time_zone tz", "zone"),
    ("schedule crontab expression", "cron"),
    ("interval rate fixed_rate", "every"),
    ("command cmd script run", "shell"),
    ("args data payload", "params"),
    ("queue", "group"),
    ("depends_on needs requires", "after"),
    ("delay", "in"),
];

/// Turns serde's list of every valid field into the one that was probably meant.
fn explain(cause: &str) -> String {
    let Some(names) = cause.strip_prefix("unknown field `") else {
        let whole_number = "expected a whole number, without quotes";
        return shorten(cause, 600)
            .replace("expected u32", whole_number)
            .replace("expected u64", whole_number)
            .replace("expected i32", whole_number);
    };
    let mut names = names.split('`').step_by(2);
    let (unknown, valid) = (names.next().unwrap_or_default(), names.collect::<Vec<_>>());
    let is_like = |name: &&str| strsim::jaro(&unknown.to_lowercase(), name) > 0.75;
    let synonym = SYNONYMS.iter().find(|(others, ours)| {
        valid.contains(ours) && others.split(' ').any(|other| other.eq_ignore_ascii_case(unknown))
    });
    match synonym.map(|&(_, ours)| ours).or(nearest(unknown, valid.iter().copied()).into_iter().find(is_like)) {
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

impl<K, V> Entries<K, V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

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

/// Values that are written as text: an array of them, or one string with commas between them.
#[derive(Clone, Debug, PartialEq)]
pub struct List<T>(pub Vec<T>);

impl<T: fmt::Display> Serialize for List<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(T::to_string))
    }
}

impl<'de, T: FromStr<Err = String>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: FromStr<Err = String>> de::Visitor<'de> for Items<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string, or an array of strings")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
                text.split(',').map(str::parse).collect::<Result<_, _>>().map(List).map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<List<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<List<T>, A::Error> {
                let mut all = Vec::new();
                while let Some(List(more)) = items.next_element()? {
                    all.extend(more);
                }
                Ok(List(all))
            }
        }

        deserializer.deserialize_any(Items(PhantomData))
    }
}

/// A struct that users write, whose fields may all be left out. A [`List`] is described to OpenAPI as strings.
macro_rules! optional_fields {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        optional_fields!(@next [$(#[$meta])* pub struct $name] [] $($fields)*);
    };
    (@next $head:tt [$($done:tt)*] $(#[$meta:meta])* $field:ident: List<$item:ty>, $($rest:tt)*) => {
        optional_fields!(@next $head [
            $($done)* $(#[$meta])* #[schema(value_type = Option<Vec<String>>)]
            #[serde(default, skip_serializing_if = "Option::is_none")] pub $field: Option<List<$item>>,
        ] $($rest)*);
    };
    (@next $head:tt [$($done:tt)*] $(#[$meta:meta])* $field:ident: $type:ident $(<$($item:ident),+>)?, $($rest:tt)*) => {
        optional_fields!(@next $head [
            $($done)* $(#[$meta])*
            #[serde(default, skip_serializing_if = "Option::is_none")] pub $field: Option<$type $(<$($item),+>)?>,
        ] $($rest)*);
    };
    (@next [$($head:tt)*] [$($done:tt)*]) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[serde(deny_unknown_fields)]
        $($head)* { $($done)* }
    };
}

pub(crate) use optional_fields;
