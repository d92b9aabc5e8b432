//! One field of a cron expression, expanded to the plain list of its values.

use std::collections::BTreeSet;

/// The two families of cron expressions. They differ in how weekdays are numbered and in what they tolerate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dialect {
    Crontab,
    Quartz,
}

/// The values that a field can take.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub label: &'static str,
    least: u32,
    most: u32,
    /// The names of the values from `least` on.
    names: &'static [&'static str],
    /// How many values pass before a range comes round. Years never do.
    cycle: Option<u32>,
}

const MONTHS: [&str; 12] = [
    "JANUARY",
    "FEBRUARY",
    "MARCH",
    "APRIL",
    "MAY",
    "JUNE",
    "JULY",
    "AUGUST",
    "SEPTEMBER",
    "OCTOBER",
    "NOVEMBER",
    "DECEMBER",
];
const WEEKDAYS: [&str; 7] = ["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"];

impl Field {
    pub const SECOND: Self = Self { label: "second", least: 0, most: 59, names: &[], cycle: Some(60) };
    pub const MINUTE: Self = Self { label: "minute", ..Self::SECOND };
    pub const HOUR: Self = Self { label: "hour", least: 0, most: 23, names: &[], cycle: Some(24) };
    pub const DAY: Self = Self { label: "day of the month", least: 1, most: 31, names: &[], cycle: Some(31) };
    pub const MONTH: Self = Self { label: "month", least: 1, most: 12, names: &MONTHS, cycle: Some(12) };
    pub const YEAR: Self = Self { label: "year", least: 1970, most: 2100, names: &[], cycle: None };

    /// Sunday is the least value in both dialects.
    pub fn weekday(dialect: Dialect) -> Self {
        Self {
            label: "weekday",
            least: u32::from(dialect == Dialect::Quartz),
            most: 7,
            names: &WEEKDAYS,
            cycle: Some(7),
        }
    }

    /// How far `value` is from the start of the field's cycle.
    pub fn index(self, value: u32) -> u32 {
        (value - self.least) % self.cycle.unwrap_or(u32::MAX)
    }

    /// Names the field in an error about its text.
    pub fn blame(self, text: &str, cause: &str) -> String {
        format!("in the {} field {:?}, {cause}", self.label, crate::shorten(text, 40))
    }

    pub fn expand(self, text: &str, dialect: Dialect) -> Result<BTreeSet<u32>, String> {
        let mut values = BTreeSet::new();
        for item in text.split(',') {
            values.extend(self.item(item, dialect).map_err(|cause| self.blame(text, &cause))?);
        }
        Ok(values)
    }

    /// The values of one item of a list: `*`, `a` or `a-b`, each with an optional `/step`.
    pub fn item(self, item: &str, dialect: Dialect) -> Result<impl Iterator<Item = u32> + use<>, String> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(self.step(step, dialect)?)),
            None => (item, None),
        };
        let (first, last) = match (range, range.split_once('-')) {
            ("*", _) => (self.least, self.most),
            ("", _) if step.is_some() => (self.least, self.most),
            (_, Some((first, last))) => {
                let bounds = (self.value(first)?, self.value(last)?);
                if dialect == Dialect::Quartz && is_number(first) != is_number(last) {
                    return Err("the range mixes a name and a number; use names at both ends".to_owned());
                }
                bounds
            }
            (first, None) => (self.value(first)?, if step.is_some() { self.most } else { self.value(first)? }),
        };
        let wrap = match self.cycle {
            _ if first <= last => 0,
            Some(cycle) => cycle,
            None => return Err("the range runs backwards; put the earlier year first".to_owned()),
        };
        Ok((first..=last + wrap).step_by(step.unwrap_or(1)).map(move |value| self.least + self.index(value)))
    }

    fn step(self, text: &str, dialect: Dialect) -> Result<usize, String> {
        match text.parse() {
            Ok(step) if dialect == Dialect::Quartz && step > self.most as usize => Err(format!(
                "the step is over {}, and steps start again in each larger unit; use `every` for a longer interval",
                self.most
            )),
            Ok(step @ 1..) if is_number(text) => Ok(step),
            _ => Err("`/` needs a step of 1 or more after it, like */5".to_owned()),
        }
    }

    pub fn value(self, text: &str) -> Result<u32, String> {
        let named = self.names.iter().position(|name| *name == text || name[..3] == *text);
        let value = named.map(|index| self.least + index as u32).or(text.parse().ok().filter(|_| is_number(text)));
        value.filter(|value| (self.least..=self.most).contains(value)).ok_or_else(|| {
            let cause = match text {
                "" => "a value is missing".to_owned(),
                "?" => "`?` belongs in a day field only".to_owned(),
                _ => format!("{} is not valid", crate::shorten(text, 20)),
            };
            let names = match self.names {
                [first, .., last] => {
                    format!(" or {} to {}, where {} is {}", &first[..3], &last[..3], &first[..3], self.least)
                }
                _ => String::new(),
            };
            format!("{cause}; write {} to {}{names}", self.least, self.most)
        })
    }
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
