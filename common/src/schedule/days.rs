//! Days and hours, as schedules and calendars name them.

use std::{fmt, str::FromStr};

use chrono::{Datelike, NaiveDate, NaiveTime, Weekday};

use super::{Moment, Zone, moment::read_time, zone::DAY_SECONDS};
use crate::{Timestamp, shorten, text::serde_as_text};

const DAY: i64 = DAY_SECONDS * 1000;

/// The two ends of a range, or one value twice. `dash` says whether a hyphen can part them.
fn ends<T>(text: &str, dash: bool, read: impl Fn(&str) -> Option<T>) -> Option<(T, T)> {
    let text = text.to_uppercase();
    let marks = ["..", " TO ", "–", " - ", "~"].into_iter().chain(dash.then_some("-"));
    let (first, last) = marks.filter_map(|mark| text.split_once(mark)).next().unwrap_or((&text, &text));
    Some((read(first.trim())?, read(last.trim())?))
}

fn unreadable(text: &str, fix: &str) -> String {
    format!("{:?} cannot be read without guessing; write {fix}", shorten(text, 40))
}

/// A weekday, or a range of them that may pass Sunday.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weekdays(Weekday, Weekday);

impl Weekdays {
    pub(super) fn include(self, day: Weekday) -> bool {
        day.days_since(self.0) <= self.1.days_since(self.0)
    }
}

impl fmt::Display for Weekdays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = if self.0 == self.1 { self.0.to_string() } else { format!("{}-{}", self.0, self.1) };
        f.write_str(&text.to_lowercase())
    }
}

impl FromStr for Weekdays {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = ends(text, true, |name| name.parse().ok())
            .ok_or_else(|| unreadable(text, "weekdays by name, like \"sat\" or \"mon-fri\""))?;
        Ok(Self(first, last))
    }
}

/// A stretch of each day, which may pass midnight. The ends are milliseconds since midnight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hours {
    pub(super) from: i64,
    to: i64,
}

impl Hours {
    pub const ALL_DAY: Self = Self { from: 0, to: DAY };

    /// From the time of day of `start` until midnight.
    pub fn rest_of_day(start: Timestamp, zone: Zone) -> Self {
        Self { from: (zone.local(start).time() - NaiveTime::MIN).num_milliseconds(), to: DAY }
    }

    pub(super) fn length(self) -> i64 {
        self.to - self.from + if self.to < self.from { DAY } else { 0 }
    }

    /// How much of the stretch is left at `millis` since midnight, if that is in it. Its end is not.
    pub(super) fn left_at(self, millis: i64) -> Option<i64> {
        Some(self.length() - (millis - self.from).rem_euclid(DAY)).filter(|&left| left > 0)
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clock = |millis: i64| match NaiveTime::MIN + chrono::TimeDelta::milliseconds(millis) {
            _ if millis % 60_000 == 0 => format!("{:02}:{:02}", millis / 3_600_000, millis / 60_000 % 60),
            time => time.to_string(),
        };
        write!(f, "{}-{}", clock(self.from), clock(self.to))
    }
}

impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let millis = |text: &str| match read_time(text) {
            Some((time, "")) => Some((time - NaiveTime::MIN).num_milliseconds()),
            _ => matches!(text, "24:00" | "24:00:00").then_some(DAY),
        };
        match ends(text, true, millis) {
            Some((from, to)) if from != to && from < DAY => Ok(Self { from, to }),
            _ => Err(unreadable(text, "two different times of day, like \"09:00-17:30\" or \"22:00-06:00\"")),
        }
    }
}

/// A date, or a range with both its ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dates(NaiveDate, NaiveDate);

impl Dates {
    pub(super) fn include(self, day: NaiveDate) -> bool {
        self.0 <= day && day <= self.1
    }
}

impl fmt::Display for Dates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == self.1 { self.0.fmt(f) } else { write!(f, "{}..{}", self.0, self.1) }
    }
}

impl FromStr for Dates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match ends(text, false, |text| if let Ok(Moment::Day(day)) = text.parse() { Some(day) } else { None }) {
            Some((first, last)) if first <= last => Ok(Self(first, last)),
            _ => Err(unreadable(text, "a date like \"2027-12-25\", or a range like \"2027-12-24..2027-12-31\"")),
        }
    }
}

/// A month and a day, in every year.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct YearlyDate(NaiveDate);

impl YearlyDate {
    pub(super) fn is(self, day: NaiveDate) -> bool {
        (self.0.month(), self.0.day()) == (day.month(), day.day())
    }
}

impl fmt::Display for YearlyDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}-{:02}", self.0.month(), self.0.day())
    }
}

impl FromStr for YearlyDate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let in_a_leap_year = format!("2000 {}", text.trim());
        ["%Y %m-%d", "%Y %B %d", "%Y %d %B"]
            .iter()
            .find_map(|format| NaiveDate::parse_from_str(&in_a_leap_year, format).ok().map(Self))
            .ok_or_else(|| unreadable(text, "the month and then the day, like \"12-25\" or \"Dec 25\""))
    }
}

/// A day of each month. `None` is the last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DayOfMonth(Option<u32>);

impl DayOfMonth {
    pub(super) fn is(self, day: NaiveDate) -> bool {
        day.day() == self.0.unwrap_or_else(|| day.num_days_in_month().into())
    }
}

impl fmt::Display for DayOfMonth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(day) => day.fmt(f),
            None => f.write_str("last"),
        }
    }
}

impl FromStr for DayOfMonth {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(day @ 1..=31) => Ok(Self(Some(day))),
            _ if text.trim().eq_ignore_ascii_case("last") => Ok(Self(None)),
            _ => Err(unreadable(text, "a day from 1 to 31, or \"last\"")),
        }
    }
}

serde_as_text!(Hours, "hours like \"09:00-17:30\"");
