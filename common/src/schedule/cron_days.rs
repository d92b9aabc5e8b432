//! Which dates the two day fields of a cron expression match.

use chrono::{Datelike, NaiveDate};

use super::cron_fields::{Dialect, Field};

/// The day of the month and the weekday, together.
#[derive(Debug)]
pub(super) struct Days {
    of_month: Vec<DayOfMonth>,
    of_week: DayOfWeek,
    /// Crontab's rule for two restricted fields: one of them is enough.
    either: bool,
}

#[derive(Debug)]
enum DayOfMonth {
    /// A bit for each day.
    Among(u32),
    /// `L` and `L-n`, with `W` for the nearest working day.
    BeforeLast { days: u32, working: bool },
    /// `nW`.
    WorkingNear(u32),
}

/// Weekdays count from Sunday, which is 0.
#[derive(Debug)]
enum DayOfWeek {
    /// A bit for each weekday.
    Among(u32),
    /// `FRIL`.
    Last(u32),
    /// `FRI#3`.
    Nth { weekday: u32, nth: u32 },
}

impl Days {
    pub fn parse(of_month: &str, of_week: &str, dialect: Dialect) -> Result<Self, String> {
        if dialect == Dialect::Quartz {
            check_quartz_pair(of_month, of_week)?;
        }
        let any = |text| if text == "?" { "*" } else { text };
        Ok(Self {
            of_month: any(of_month)
                .split(',')
                .map(|item| DayOfMonth::parse(item, dialect).map_err(|cause| Field::DAY.blame(of_month, &cause)))
                .collect::<Result<_, _>>()?,
            of_week: DayOfWeek::parse(any(of_week), dialect)?,
            either: dialect == Dialect::Crontab && !of_month.starts_with('*') && !of_week.starts_with('*'),
        })
    }

    pub fn include(&self, date: NaiveDate) -> bool {
        let (of_month, of_week) = (self.of_month.iter().any(|day| day.includes(date)), self.of_week.includes(date));
        if self.either { of_month || of_week } else { of_month && of_week }
    }
}

/// Quartz wants one day field to be `?`. Spring does not, and numbers weekdays differently.
fn check_quartz_pair(of_month: &str, of_week: &str) -> Result<(), String> {
    let numbered = |item: &str| {
        item == "L" || item.starts_with("*/") || item.starts_with(|c: char| c == '/' || c.is_ascii_digit())
    };
    let cause = match (of_month, of_week) {
        ("?", "?") => "both day fields are `?`; write `*` in one of them",
        ("?", _) | (_, "?" | "*") => return Ok(()),
        ("*", _) if of_week.split(',').any(numbered) => {
            "a weekday number is ambiguous without `?`, as 1 is Monday to Spring and Sunday to Quartz; write the \
             name, like MON"
        }
        ("*", _) => return Ok(()),
        _ => {
            "both the day of the month and the weekday are given; write `?` for one of them, or MON#1 for a first Monday"
        }
    };
    Err(cause.to_owned())
}

fn bits(values: impl Iterator<Item = u32>) -> u32 {
    values.fold(0, |bits, value| bits | 1 << value)
}

impl DayOfMonth {
    fn parse(item: &str, dialect: Dialect) -> Result<Self, String> {
        let (day, working) = item.strip_suffix('W').map_or((item, false), |day| (day, true));
        match day.strip_prefix('L') {
            Some("") => Ok(Self::BeforeLast { days: 0, working }),
            Some(offset) => match offset.strip_prefix('-').map(str::parse) {
                Some(Ok(days @ 0..=30)) => Ok(Self::BeforeLast { days, working }),
                _ => Err("`L` is the last day; write L, LW, or L-1 to L-30 for days before it".to_owned()),
            },
            None if working => Field::DAY.value(day).map(Self::WorkingNear),
            None => Ok(Self::Among(bits(Field::DAY.item(item, dialect)?))),
        }
    }

    fn includes(&self, date: NaiveDate) -> bool {
        let last = || u32::from(date.num_days_in_month());
        let (day, working) = match *self {
            Self::Among(days) => return days & 1 << date.day() != 0,
            Self::BeforeLast { days, working } => (last().saturating_sub(days), working),
            Self::WorkingNear(day) => (day, true),
        };
        let Some(target) = date.with_day(day) else { return false };
        date.day()
            == match target.weekday() {
                chrono::Weekday::Sat if working && day == 1 => 3,
                chrono::Weekday::Sat if working => day - 1,
                chrono::Weekday::Sun if working && day == last() => day - 2,
                chrono::Weekday::Sun if working => day + 1,
                _ => day,
            }
    }
}

impl DayOfWeek {
    fn parse(text: &str, dialect: Dialect) -> Result<Self, String> {
        let field = Field::weekday(dialect);
        let weekday =
            |name| field.value(name).map(|value| field.index(value)).map_err(|cause| field.blame(text, &cause));
        if text.contains(',') && text.contains(['#', 'L']) {
            Err(field.blame(text, "`L` and `#` cannot be in a list; give each its own schedule"))
        } else if text == "L" {
            Ok(Self::Among(1 << 6))
        } else if let Some(name) = text.strip_suffix('L') {
            weekday(name).map(Self::Last)
        } else if let Some((name, nth)) = text.split_once('#') {
            match nth.parse() {
                Ok(nth @ 1..=5) => Ok(Self::Nth { weekday: weekday(name)?, nth }),
                _ => Err(field.blame(text, "`#` needs 1 to 5 after it, like FRI#3 for the third Friday")),
            }
        } else {
            Ok(Self::Among(bits(field.expand(text, dialect)?.into_iter().map(|value| field.index(value)))))
        }
    }

    fn includes(&self, date: NaiveDate) -> bool {
        let today = date.weekday().num_days_from_sunday();
        match *self {
            Self::Among(weekdays) => weekdays & 1 << today != 0,
            Self::Last(weekday) => weekday == today && date.day() + 7 > date.num_days_in_month().into(),
            Self::Nth { weekday, nth } => weekday == today && date.day0() / 7 + 1 == nth,
        }
    }
}
