//! Validated names and keys.

use std::{fmt, str::FromStr};

use smol_str::SmolStr;

use crate::{limits, shorten, text::deserialize_as_text};

macro_rules! checked_text {
    ($(#[$meta:meta])* $name:ident, $expecting:literal) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        pub struct $name(SmolStr);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        deserialize_as_text!($name, $expecting);
    };
}

checked_text! {
    /// The name of a namespace, job or group. It is safe in a Redis key, a NATS subject and a URL.
    Name, "a name of 1 to 128 letters, digits, `_` and `-`"
}

checked_text! {
    /// An idempotency key or a timer's key: any short text on one line.
    Key, "a key: text of 1 to 256 bytes"
}

impl Name {
    /// The group of jobs and workers that name none.
    pub const DEFAULT_GROUP: Self = Self(SmolStr::new_inline("default"));
    pub const DEFAULT_NAMESPACE: Self = Self(SmolStr::new_inline("tickwheel"));

    /// The partition that holds the job of this name. Stored data depends on it, so it never changes.
    pub fn partition(&self, partitions: u16) -> u8 {
        (xxhash_rust::xxh3::xxh3_64(self.0.as_bytes()) % u64::from(partitions)) as u8
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let cause = match text.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-')) {
            Some(c) => format!("contains {c:?}"),
            None if text.is_empty() => "is empty".to_owned(),
            None if text.len() > limits::NAME_BYTES => format!("has {} characters", text.len()),
            None => return Ok(Self(text.into())),
        };
        Err(format!(
            "the name {:?} {cause}; use 1 to {} ASCII letters, digits, `_` and `-`",
            shorten(text, 40),
            limits::NAME_BYTES
        ))
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.len() > limits::KEY_BYTES {
            return Err(format!("the key has {} bytes; use 1 to {}", text.len(), limits::KEY_BYTES));
        }
        match text.chars().find(|c| c.is_control()) {
            Some(c) => Err(format!("the key contains the control character {c:?}; use printable text")),
            None => Ok(Self(text.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_leave_their_key_or_subject() {
        for bad in ["", "a.b", "a b", "*", ">", "{1}", "a:b", "a/b", "é", &"x".repeat(129)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        assert!("x".repeat(128).parse::<Name>().is_ok());
    }

    #[test]
    fn the_partition_function_is_frozen() {
        let partitions = ["a", "nightly-report", "billing_2"].map(|name| name.parse::<Name>().unwrap().partition(16));
        assert_eq!(partitions, [15, 11, 5]);
    }
}
