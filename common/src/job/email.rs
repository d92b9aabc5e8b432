//! E-mail addresses.

use std::{fmt, str::FromStr};

use crate::{shorten, text::serde_as_text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EmailAddress(String);

impl FromStr for EmailAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let options = email_address::Options::default().without_display_text();
        match email_address::EmailAddress::parse_with_options(text.trim(), options) {
            Ok(address) => Ok(Self(address.into())),
            Err(_) => Err(format!("{:?} is not an e-mail address; write it like ops@example.com", shorten(text, 60))),
        }
    }
}

impl fmt::Display for EmailAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(EmailAddress, "an e-mail address");
