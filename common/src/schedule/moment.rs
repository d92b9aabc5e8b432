//! A time as people write it.

use std::{fmt, str::FromStr};

use chrono::{DateTime, Datelike, FixedOffset, MappedLocalTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat};

use super::Zone;
use crate::{Span, Timestamp, shorten, text::serde_as_text};

/// A time with an offset, or a local time that a zone turns into an instant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Exact(DateTime<FixedOffset>),
    Local(NaiveDateTime),
    /// A date with no time.
    Day(NaiveDate),
}

impl Moment {
    /// The instant. A local time that `zone` skips or repeats is refused, as a guess could be an hour off.
    pub fn resolve(self, zone: Zone) -> Result<Timestamp, String> {
        let local = match self {
            Self::Exact(time) => return Ok(time.into()),
            Self::Day(day) => return Ok(zone.midnight(day)),
            Self::Local(local) => local,
        };
        match local.and_local_timezone(zone.0) {
            MappedLocalTime::Single(time) => Ok(time.into()),
            MappedLocalTime::Ambiguous(first, second) => Err(format!(
                "{local} happens twice in {zone}, as the clocks go back; write {} or {}",
                first.to_rfc3339(),
                second.to_rfc3339()
            )),
            MappedLocalTime::None => {
                Err(format!("{local} does not exist in {zone}, as the clocks go forward; write a time outside the gap"))
            }
        }
    }

    /// Whether it needs no zone.
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Exact(_))
    }

    /// The last instant that it may mean, for a question about the past. A skipped time is that of the jump.
    pub fn resolve_latest(self, zone: Zone) -> Result<Timestamp, String> {
        match self {
            Self::Local(local) => {
                Ok(local.and_local_timezone(zone.0).latest().map_or_else(|| zone.instant(local), Into::into))
            }
            _ => self.resolve_end(zone),
        }
    }

    /// The instant as the end of a range, where a date stands for all of its day.
    pub fn resolve_end(self, zone: Zone) -> Result<Timestamp, String> {
        match self {
            Self::Day(day) => Ok(zone.midnight(day + chrono::Days::new(1)) - Span::MILLISECOND),
            _ => self.resolve(zone),
        }
    }
}

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self::Exact(time.to_utc().fixed_offset())
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            Self::Local(time) => write!(f, "{time:?}"),
            Self::Day(day) => day.fmt(f),
        }
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let shown = || shorten(text, 40);
        let moment = DateTime::parse_from_rfc3339(text.split('[').next().unwrap_or(text))
            .ok()
            .map(Self::Exact)
            .or_else(|| read(text))
            .ok_or_else(|| {
                format!(
                    "{:?} is not a real date, or cannot be read without guessing; write the year first, like \
                 2027-03-01T09:00:00Z, or 2027-03-01 09:00 for that time in the zone of the job or of --zone",
                    shown()
                )
            })?;
        let year = match moment {
            Self::Exact(time) => time.year(),
            Self::Local(time) => time.year(),
            Self::Day(day) => day.year(),
        };
        if (1970..9999).contains(&year) {
            Ok(moment)
        } else {
            Err(format!("{:?} is outside the years 1970 to 9998; check the year", shown()))
        }
    }
}

/// A time of day at the start of `text`, and the rest.
pub(super) fn read_time(text: &str) -> Option<(NaiveTime, &str)> {
    [" %I:%M:%S%.f %p", " %I:%M %p", " %H:%M:%S%.f", " %H:%M"]
        .iter()
        .find_map(|format| NaiveTime::parse_and_remainder(text, format).ok())
}

fn read(text: &str) -> Option<Moment> {
    let tidy = text.trim().to_uppercase().replace("UTC", "Z").replace("GMT", "Z").replace('/', "-");
    let year_first = tidy.find(|c: char| !c.is_ascii_digit()) == Some(4);
    // A month's name says which number is the day.
    let formats: &[&str] = if year_first { &["%Y-%m-%d"] } else { &["%d %B %Y", "%B %d, %Y", "%B %d %Y"] };
    let (date, rest) = formats.iter().find_map(|format| NaiveDate::parse_and_remainder(&tidy, format).ok())?;
    let rest = rest.trim_start_matches(['T', ',']);
    if rest.is_empty() {
        return Some(Moment::Day(date));
    }
    let (time, offset) = read_time(rest)?;
    let local = date.and_time(time);
    if offset.is_empty() {
        return Some(Moment::Local(local));
    }
    DateTime::parse_from_str(&format!("{local}{offset}"), "%Y-%m-%d %H:%M:%S%.f %#z").ok().map(Moment::Exact)
}

serde_as_text!(Moment, "a time like \"2027-03-01T09:00:00Z\", or without an offset for the job's zone");

#[cfg(test)]
mod tests {
    use super::*;

    fn in_berlin(text: &str) -> Result<String, String> {
        text.parse::<Moment>()?.resolve("Europe/Berlin".parse()?).map(|time| time.to_string())
    }

    #[test]
    fn spellings_of_one_time_agree() {
        let spellings = [
            "2027-03-01T14:00:00Z",
            "2027-03-01t14:00:00.000z",
            "2027-03-01 14:00 UTC",
            "2027-03-01 15:00",
            "2027/3/1 3:00 pm",
            "2027-03-01T15:00:00+01:00[Europe/Berlin]",
            "1 Mar 2027 15:00",
            "March 1, 2027, 3:00 PM",
            "2027-03-01T22:00:00+08:00",
            "2027-03-01 09:00:00 -0500",
            "2027-03-01T16:00+02",
        ];
        for text in spellings {
            assert_eq!(in_berlin(text).as_deref(), Ok("2027-03-01T14:00:00Z"), "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        let cases = [
            ("01/03/2027 09:00", "year first"),
            ("27-03-01", "year first"),
            ("2027-03-01 09:00 CST", "year first"),
            ("2027-03-28 02:30", "does not exist"),
            ("2027-10-31 02:30", "2027-10-31T02:30:00+02:00 or 2027-10-31T02:30:00+01:00"),
        ];
        for (text, reason) in cases {
            assert!(in_berlin(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
