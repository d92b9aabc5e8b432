//! Params and results.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::Error as _};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::limits;

/// A JSON value within the limits, kept as compact text with sorted keys.
///
/// Numbers keep their digits, so an amount or a 128-bit id arrives as it was sent. In JSON it is the value itself,
/// and in MessagePack a string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json<const MOST: usize = { limits::JSON_BYTES }>(SmolStr);

/// What a handler returns, or the results that a step is given.
pub type ResultJson = Json<{ limits::RESULT_BYTES }>;
/// What a job keeps between its runs.
pub type StateJson = Json<{ limits::STATE_BYTES }>;

impl<const MOST: usize> Json<MOST> {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn from_value(value: &impl Serialize) -> Result<Self, String> {
        Self::from_raw(&serde_json::value::to_raw_value(value).map_err(|cause| cause.to_string())?)
    }

    /// The value at a path of keys with dots between them, as its JSON text.
    pub fn at(&self, path: &str) -> Option<&str> {
        path.split('.').try_fold(self.as_str(), |text, key| {
            serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok()?.remove(key).map(RawValue::get)
        })
    }

    fn from_raw(raw: &RawValue) -> Result<Self, String> {
        let too_large =
            |bytes| format!("the JSON has {bytes} bytes and the limit is {MOST}; store it elsewhere and pass its id");
        // Indentation does not count, but cannot excuse everything: each level of nesting reads the text again.
        if raw.get().len() > 8 * MOST {
            return Err(too_large(raw.get().len()));
        }
        let mut text = String::with_capacity(raw.get().len());
        write_canonical(raw, limits::JSON_DEPTH, &mut text).map_err(|cause| cause.to_string())?;
        if text.len() > MOST { Err(too_large(text.len())) } else { Ok(Self(text.into())) }
    }
}

fn write_canonical(raw: &RawValue, depth_left: usize, out: &mut String) -> serde_json::Result<()> {
    let text = raw.get();
    if depth_left == 0 && text.starts_with(['{', '[']) {
        let cause = format!("the JSON is nested deeper than {} levels; flatten it", limits::JSON_DEPTH);
        return Err(serde::de::Error::custom(cause));
    }
    if text.starts_with('{') {
        out.push('{');
        for (index, (key, value)) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text)?.into_iter().enumerate()
        {
            out.push_str(if index == 0 { "" } else { "," });
            out.push_str(&serde_json::to_string(&key)?);
            out.push(':');
            write_canonical(value, depth_left - 1, out)?;
        }
        out.push('}');
    } else if text.starts_with('[') {
        out.push('[');
        for (index, value) in serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().enumerate() {
            out.push_str(if index == 0 { "" } else { "," });
            write_canonical(value, depth_left - 1, out)?;
        }
        out.push(']');
    } else if text.contains('\\') {
        out.push_str(&serde_json::to_string(&serde_json::from_str::<String>(text)?)?);
    } else {
        out.push_str(text);
    }
    Ok(())
}

impl<const MOST: usize> fmt::Display for Json<MOST> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<const MOST: usize> FromStr for Json<MOST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let raw = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| format!("this is not JSON ({cause}); write a value like {{\"id\": 42}}"))?;
        Self::from_raw(raw)
    }
}

impl<const MOST: usize> Serialize for Json<MOST> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serde_json::from_str::<&RawValue>(&self.0).map_err(S::Error::custom)?.serialize(serializer)
        } else {
            serializer.serialize_str(&self.0)
        }
    }
}

impl<'de, const MOST: usize> Deserialize<'de> for Json<MOST> {
    /// MessagePack is not checked again: it comes from our own store or from a scheduler, which checked it at the door.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            Self::from_raw(&Box::<RawValue>::deserialize(deserializer)?).map_err(D::Error::custom)
        } else {
            SmolStr::deserialize(deserializer).map(Self)
        }
    }
}

#[cfg(feature = "jobs")]
impl<const MOST: usize> utoipa::ToSchema for Json<MOST> {}

#[cfg(feature = "jobs")]
impl<const MOST: usize> utoipa::PartialSchema for Json<MOST> {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        use utoipa::openapi::{ObjectBuilder, schema::SchemaType};
        ObjectBuilder::new().schema_type(SchemaType::AnyValue).description(Some("any JSON value")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_does_not_matter_but_digits_do() {
        let json: Json =
            "\u{feff} { \"b\" : [1.10, 123456789012345678901234567890],\r\n\"a\": \"\\u00e9\" }".parse().unwrap();
        assert_eq!(json.as_str(), r#"{"a":"é","b":[1.10,123456789012345678901234567890]}"#);
    }

    #[test]
    fn size_and_depth_are_limited() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth)).parse::<Json>();
        assert!(nested(64).is_ok());
        assert!(nested(65).unwrap_err().contains("deeper than 64"));
        assert!(nested(100_000).unwrap_err().contains("deeper than 64"));
        assert!(format!("{:?}", "x".repeat(70_000)).parse::<Json>().unwrap_err().contains("the limit is 65536"));
    }
}
