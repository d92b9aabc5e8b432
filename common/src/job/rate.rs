//! The value of `rate`.

use std::{fmt, str::FromStr};

use crate::{Span, shorten, text::serde_as_text};

/// At most `starts` in any stretch of `period`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub starts: u32,
    pub period: Span,
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.starts, self.period)
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            || format!("the rate {:?} cannot be read; write it like 100/s, 30/5m or 1000 per hour", shorten(text, 40));
        let (starts, period) = text.split_once('/').or_else(|| text.split_once(" per ")).ok_or_else(wrong)?;
        let one = if period.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
        match (starts.trim().parse(), format!("{one}{}", period.trim()).parse::<Span>()?) {
            (Ok(starts @ 1..), period) if period > Span(0) => Ok(Self { starts, period }),
            _ => Err(wrong()),
        }
    }
}

serde_as_text!(Rate, "a rate in quotes, like \"100/s\" or \"30/5m\"");
