//! Instants and lengths of time, in whole milliseconds.

use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    time::Duration,
};

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    shorten,
    text::{parse_str, serde_as_text, string_schema},
};

/// An instant: RFC 3339 UTC in JSON, and milliseconds since 1970 in MessagePack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The end of the year 9999.
    pub const MAX: Self = Self(253_402_300_799_999);

    /// This host's wall clock.
    pub fn now() -> Self {
        Utc::now().into()
    }

    pub fn to_utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_millis(self.0).unwrap_or_default()
    }
}

impl<Z: chrono::TimeZone> From<DateTime<Z>> for Timestamp {
    fn from(time: DateTime<Z>) -> Self {
        Self(time.timestamp_millis())
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0 + span.0)
    }
}

impl Sub<Span> for Timestamp {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0 - span.0)
    }
}

impl Sub for Timestamp {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span(self.0 - earlier.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        DateTime::parse_from_rfc3339(text).map(Self::from).map_err(|cause| {
            format!("{:?} is not a time ({cause}); write it like 2027-03-01T09:00:00Z", shorten(text, 40))
        })
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_i64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            parse_str(deserializer, "an RFC 3339 time")
        } else {
            i64::deserialize(deserializer).map(Self)
        }
    }
}

string_schema!(Timestamp, "an RFC 3339 time in UTC");

/// A length of time, written like `90s`, `1h30m` or `2 days`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub i64);

impl Span {
    pub const MILLISECOND: Self = Self(1);
    const MAX: Self = Self::from_secs(100 * 366 * 86_400);

    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds * 1000)
    }

    /// Negative spans become zero.
    pub fn to_duration(self) -> Duration {
        Duration::from_millis(self.0.max(0) as u64)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not humantime's formatter: it writes 45 days with months, which are refused on input.
        let mut rest = self.0.max(0);
        if rest == 0 {
            return f.write_str("0s");
        }
        for (unit, size) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if rest >= size {
                write!(f, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |cause: &str| format!("the duration {:?} {cause}", shorten(text, 40));
        // In ISO 8601, as Java writes durations, `M` after `T` is minutes.
        if let Some(clock_part) = text.trim().strip_prefix("PT") {
            return clock_part.to_lowercase().parse();
        }
        for unit in text.split(|c: char| !c.is_alphabetic()) {
            let lower = unit.to_lowercase();
            if unit == "M" {
                return Err(wrong(
                    "is ambiguous, as `M` may be minutes or months; write `m` for minutes, or `month` in an `every`",
                ));
            }
            if lower.starts_with("mo") || lower.starts_with('y') {
                return Err(wrong("has no fixed length, as months and years vary; write it in days"));
            }
        }
        let duration =
            humantime::parse_duration(text.to_lowercase().replace(',', " , ").replace(" ,  ", " ").trim())
                .map_err(|_| wrong("cannot be read; write a number and a unit, like 500ms, 90s, 1h30m or 2 days"))?;
        if duration > Self::MAX.to_duration() {
            return Err(wrong("is over 100 years; write a shorter one"));
        }
        if duration.subsec_nanos() % 1_000_000 != 0 {
            return Err(wrong("is finer than a millisecond; write whole milliseconds"));
        }
        Ok(Self(duration.as_millis() as i64))
    }
}

serde_as_text!(Span, "a duration in quotes with its unit, like \"90s\" or \"1h30m\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for text in ["90m", "1h30m", "1H 30MIN", "1.5h", "PT1H30M", " 1 hour, 30 minutes ", "5400 Seconds"] {
            assert_eq!(text.parse(), Ok(Span::from_secs(5400)), "{text}");
        }
    }

    #[test]
    fn unclear_durations_are_refused_with_the_reason() {
        let cases = [
            ("10M", "ambiguous"),
            ("1 month", "no fixed length"),
            ("30", "a number and a unit"),
            ("1,5h", "a number and a unit"),
            ("-5s", "a number and a unit"),
            ("10us", "millisecond"),
            ("99999d", "100 years"),
        ];
        for (text, reason) in cases {
            assert!(text.parse::<Span>().unwrap_err().contains(reason), "{text}");
        }
    }

    #[test]
    fn a_written_duration_reads_back() {
        for span in [0, 1, 1500, 86_400_000 * 45, 86_400_000 * 400 + 3_723_004].map(Span) {
            assert_eq!(span.to_string().parse(), Ok(span));
        }
    }
}
