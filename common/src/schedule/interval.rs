//! The value of `every`.

use std::{fmt, str::FromStr};

use crate::{Span, shorten, text::serde_as_text};

const HOUR: i64 = 3_600_000;

/// Elapsed time, or steps on a zone's calendar, which keep their time of day when the clocks change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interval {
    Elapsed(Span),
    Days(u32),
    Months(u32),
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = match *self {
            // `1d` would read back as a day on the calendar.
            Self::Elapsed(span) if span.0 % (24 * HOUR) == 0 => return write!(f, "{}h", span.0 / HOUR),
            Self::Elapsed(span) => return span.fmt(f),
            Self::Days(days) if days.is_multiple_of(7) => (days / 7, "week"),
            Self::Days(days) => (days, "day"),
            Self::Months(months) if months.is_multiple_of(12) => (months / 12, "year"),
            Self::Months(months) => (months, "month"),
        };
        write!(f, "{count} {unit}{}", if count == 1 { "" } else { "s" })
    }
}

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let unit = lower.trim_start_matches(|c: char| c.is_ascii_digit());
        let count = if unit == lower { 1 } else { lower[..lower.len() - unit.len()].parse().unwrap_or(u32::MAX) };
        let interval = match unit.trim().trim_end_matches('s') {
            "d" | "day" | "daily" => Self::Days(count),
            "w" | "wk" | "week" | "weekly" => Self::Days(count.saturating_mul(7)),
            "mo" | "month" | "monthly" => Self::Months(count),
            "y" | "yr" | "year" | "yearly" => Self::Months(count.saturating_mul(12)),
            "hourly" => return Ok(Self::Elapsed(Span(HOUR * i64::from(count)))),
            _ => return text.parse().map(Self::Elapsed),
        };
        match interval {
            Self::Days(1..=36_600) | Self::Months(1..=1200) => Ok(interval),
            _ => Err(format!("the interval {:?} is out of range; write 1 day to 100 years", shorten(text, 40))),
        }
    }
}

serde_as_text!(Interval, "an interval in quotes with its unit, like \"90s\", \"2 weeks\" or \"1 month\"");
