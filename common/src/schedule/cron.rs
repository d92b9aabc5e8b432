//! Cron expressions of crontab, Quartz and Spring.
//!
//! The `cron` crate steps through local time. This layer decides which days match and what a clock change does.
//! Times here are in seconds; a local time is counted as if its zone were UTC.

use std::{
    fmt,
    str::FromStr,
    sync::{Arc, LazyLock, Mutex},
};

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use cron::TimeUnitSpec;

use super::{
    Zone,
    cron_days::Days,
    cron_fields::{Dialect, Field},
    zone::DAY_SECONDS,
};
use crate::{Timestamp, shared::Shared, text::serde_as_text};

const MOST_BYTES: usize = 1024;

static SHARED: LazyLock<Shared<Cron>> = LazyLock::new(Shared::new);

/// A valid cron expression.
#[derive(Clone, Debug)]
pub struct Cron(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    text: String,
    /// Every field but the two for days.
    clock: cron::Schedule,
    days: Days,
    /// Neither the minute nor the hour is a wildcard, so a clock change must not add or drop a run.
    fixed_time: bool,
    dialect: Dialect,
    /// The last question and its answer: jobs that are due together all ask the same.
    latest: Mutex<Option<(Zone, i64, Option<i64>)>>,
}

impl Cron {
    pub(super) fn next(&self, zone: Zone, after: Timestamp) -> Option<Timestamp> {
        let after = after.0.div_euclid(1000);
        let mut latest = self.0.latest.lock().expect("stepping does not panic");
        let next = match *latest {
            Some((asked_in, asked_after, next)) if (asked_in, asked_after) == (zone, after) => next,
            _ => latest.insert((zone, after, self.0.next(zone, after))).2,
        };
        next.map(|second| Timestamp(second * 1000))
    }

    pub(super) fn count(&self, zone: Zone, after: Timestamp, until: Timestamp) -> u64 {
        let (mut after, until, mut count) = (after.0.div_euclid(1000), until.0.div_euclid(1000), 0);
        // `next` knows what happens at a clock change; between two changes it is arithmetic.
        while let Some(first) = self.0.next(zone, after).filter(|&first| first <= until) {
            after = zone.next_change(first, until).map_or(until, |change| change - 1);
            let offset = zone.offset(first);
            count += 1 + self.0.count_local(first + 1 + offset, after + 1 + offset);
        }
        count
    }

    /// A warning if the expression is valid, but may not mean what its writer meant.
    pub(super) fn note(&self) -> Option<String> {
        let weekday = self.0.text.split(' ').nth(5).filter(|field| field.starts_with(|c: char| c.is_ascii_digit()));
        if let Some(field) = weekday {
            return Some(format!(
                "the weekday {field} is read as in Quartz, where 1 is Sunday; if it comes from Spring, where 1 is Monday, write names"
            ));
        }
        let fields = self.0.text.split(' ').zip([(60, "m", "hour"), (24, "h", "day")]);
        fields.filter(|_| self.0.dialect == Dialect::Crontab).find_map(|(field, (size, unit, larger))| {
            let step = field.split_once('/')?.1.parse::<u32>().ok().filter(|&step| step > size)?;
            Some(format!("{field} fires once in each {larger}, as steps start again there; for an interval write every = \"{step}{unit}\""))
        })
    }

    /// As a calendar's pattern: if it matches `local`, for how many more milliseconds, or `None` for all of the day.
    pub(super) fn matches_for(&self, local: NaiveDateTime) -> Option<Option<i64>> {
        /// How many values in a row match from `value` on, unless all do.
        fn streak(unit: &impl TimeUnitSpec, value: u32) -> Option<i64> {
            (!unit.is_all()).then(|| (value..).take_while(|&next| unit.includes(next)).count() as i64)
        }
        let Parsed { clock, dialect, .. } = &*self.0;
        let streaks = [
            (streak(clock.seconds(), local.second()).filter(|_| *dialect == Dialect::Quartz), 1000),
            (streak(clock.minutes(), local.minute()), 60_000),
            (streak(clock.hours(), local.hour()), 3_600_000),
        ];
        let millis = (local.time() - NaiveTime::MIN).num_milliseconds();
        let left = streaks.iter().filter_map(|&(streak, unit)| Some(streak? * unit - millis % unit)).min();
        (self.0.includes_day(local.date()) && left.is_none_or(|left| left > 0)).then_some(left)
    }
}

impl Parsed {
    fn includes_day(&self, day: NaiveDate) -> bool {
        self.days.include(day)
            && self.clock.months().includes(day.month())
            && self.clock.years().includes(day.year() as u32)
    }

    fn next(&self, zone: Zone, after: i64) -> Option<i64> {
        let mut from = after + 1;
        loop {
            let offset = zone.offset(from);
            let mut earliest = from + offset;
            if self.fixed_time
                && let Some(change) = zone.next_change(from - DAY_SECONDS, from)
            {
                let clock_before = change + zone.offset(change - 1);
                if change == from && self.next_local(clock_before).is_some_and(|skipped| skipped < earliest) {
                    return Some(change);
                }
                earliest = earliest.max(clock_before);
            }
            let due = self.next_local(earliest).map(|local| local - offset);
            // Only changes close to now or to the due time can matter.
            let near = from + 2 * DAY_SECONDS;
            from = match (zone.next_change(from, due.unwrap_or(near).min(near)), due) {
                (Some(change), _) => change,
                (None, Some(due)) if due > near => due - DAY_SECONDS - 3600,
                (None, due) => return due,
            };
        }
    }

    /// The first matching local time from `earliest` on.
    fn next_local(&self, mut earliest: i64) -> Option<i64> {
        loop {
            let time = self.clock.after(&DateTime::from_timestamp(earliest - 1, 0)?).next()?;
            let day = time.date_naive().iter_days().take(366).find(|&day| self.days.include(day));
            earliest = match day {
                Some(day) if day == time.date_naive() => return Some(time.timestamp()),
                Some(day) => midnight(day),
                None => midnight(time.date_naive()) + 366 * DAY_SECONDS,
            };
        }
    }

    /// How many local times match from `start` on and before `end`.
    fn count_local(&self, start: i64, end: i64) -> u64 {
        let whole_day = self.times_before(DAY_SECONDS);
        let first = DateTime::from_timestamp(start, 0).unwrap_or_default().date_naive();
        let days = first.iter_days().take_while(|&day| midnight(day) < end).filter(|&day| self.includes_day(day));
        days.map(midnight)
            .map(|day| match (start - day, end - day) {
                (..=0, DAY_SECONDS..) => whole_day,
                (from, to) => self.times_before(to) - self.times_before(from.max(0)),
            })
            .sum()
    }

    /// How many times of a matching day are before its `second`.
    fn times_before(&self, second: i64) -> u64 {
        fn below(unit: &impl TimeUnitSpec, value: i64) -> u64 {
            unit.iter().take_while(|&each| i64::from(each) < value).count() as u64
        }
        let (hours, minutes, seconds) = (self.clock.hours(), self.clock.minutes(), self.clock.seconds());
        let (hour, minute) = (second / 3600, second / 60 % 60);
        let in_minute = if minutes.includes(minute as u32) { below(seconds, second % 60) } else { 0 };
        let in_hour = below(minutes, minute) * u64::from(seconds.count()) + in_minute;
        below(hours, hour) * u64::from(minutes.count() * seconds.count())
            + if hours.includes(hour as u32) { in_hour } else { 0 }
    }

    fn new(text: &str) -> Result<Self, String> {
        if text.len() > MOST_BYTES {
            return Err(format!("the expression has {} bytes; use at most {MOST_BYTES}", text.len()));
        }
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        check_characters(&text)?;
        if text.contains(", ") || text.contains(" ,") {
            return Err(
                "a space beside a comma starts a new field; write lists without spaces, like MON,WED".to_owned()
            );
        }
        let upper = expand_macro(&text)?.to_uppercase();
        let fields: Vec<&str> = upper.split_whitespace().collect();
        let is_command = |field: &&str| {
            field.contains(['.', '$', '>']) || field.matches('/').count() > field.matches(',').count() + 1
        };
        let (dialect, [second, minute, hour, day, month, weekday, year]) = match fields[..] {
            _ if fields.iter().skip(5).any(is_command) => {
                return Err(
                    "this looks like a whole crontab line; keep its five time fields, and put the command in `shell`"
                        .to_owned(),
                );
            }
            [_, _, _, _, _] if upper.contains('?') => {
                return Err("five fields are read as crontab, which has no `?`; write `*`, or add the field that \
                            Quartz's six lack: second minute hour day month weekday"
                    .to_owned());
            }
            [minute, hour, day, month, weekday] => (Dialect::Crontab, ["0", minute, hour, day, month, weekday, "*"]),
            [second, minute, hour, day, month, weekday] => {
                (Dialect::Quartz, [second, minute, hour, day, month, weekday, "*"])
            }
            [second, minute, hour, day, month, weekday, year] => {
                (Dialect::Quartz, [second, minute, hour, day, month, weekday, year])
            }
            _ => {
                return Err(format!(
                    "the expression has {} fields; write five (minute hour day month weekday), six with seconds \
                     first, or seven with a year last",
                    fields.len()
                ));
            }
        };
        let list = |field: Field, text: &str| -> Result<String, String> {
            if text == "*" {
                return Ok(text.to_owned());
            }
            Ok(field.expand(text, dialect)?.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
        };
        let (seconds, minutes, hours) =
            (list(Field::SECOND, second)?, list(Field::MINUTE, minute)?, list(Field::HOUR, hour)?);
        let plain =
            format!("{seconds} {minutes} {hours} * {} * {}", list(Field::MONTH, month)?, list(Field::YEAR, year)?);
        let wildcard =
            |field: &str| field.starts_with(['*', '/']) || dialect == Dialect::Quartz && field.starts_with("0/");
        Ok(Self {
            clock: plain.parse().map_err(|cause: cron::error::Error| cause.to_string())?,
            days: Days::parse(day, weekday, dialect)?,
            fixed_time: !wildcard(minute) && !wildcard(hour),
            dialect,
            latest: Mutex::default(),
            text,
        })
    }
}

fn midnight(day: NaiveDate) -> i64 {
    day.and_time(NaiveTime::MIN).and_utc().timestamp()
}

/// Input methods and word processors replace characters with ones that look alike.
fn check_characters(text: &str) -> Result<(), String> {
    let Some(odd) = text.chars().find(|c| !c.is_ascii()) else { return Ok(()) };
    Err(match odd {
        '？' => "the expression has a full-width question mark (？); write the ASCII `?`".to_owned(),
        '！'..='～' => {
            format!(
                "the expression has a full-width character ({odd}); write the ASCII `{}`",
                char::from((odd as u32 - 0xFEE0) as u8)
            )
        }
        _ => format!("the expression has the character {odd:?} (U+{:04X}); write it in ASCII", odd as u32),
    })
}

fn expand_macro(text: &str) -> Result<&str, String> {
    Ok(match text.to_lowercase().as_str() {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        other if other.starts_with('@') => {
            return Err(format!(
                "{:?} is not a schedule here; write @yearly, @monthly, @weekly, @daily or @hourly, or use `every`",
                crate::shorten(text, 40)
            ));
        }
        other if other.starts_with("cron_tz=") || other.starts_with("tz=") => {
            return Err("the zone does not go in the expression; put it in `zone`".to_owned());
        }
        _ => text,
    })
}

impl PartialEq for Cron {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.text)
    }
}

impl FromStr for Cron {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        SHARED.of(text, || Ok(Self(Arc::new(Parsed::new(text)?))))
    }
}

serde_as_text!(Cron, "a cron expression like \"30 2 * * *\"");
