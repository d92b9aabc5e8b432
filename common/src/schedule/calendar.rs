//! Named sets of excluded times, which jobs share.

use std::collections::BTreeMap;

use chrono::{Datelike, NaiveDateTime, NaiveTime};
use serde::{Deserialize, Serialize};

use super::{Cron, Dates, DayOfMonth, Hours, Weekdays, YearlyDate, Zone, zone::DAY_SECONDS};
use crate::{
    Name, Span, Timestamp,
    api::Change,
    input::{Invalid, List, nearest, optional_fields},
    limits,
};

optional_fields! {
    /// The times at which jobs that name it do not run.
    #[serde(expecting = "a table of calendar fields")]
    pub struct Calendar {
        description: String,
        /// The zone of its days and hours. Default: that of the schedule.
        zone: Zone,
        /// A calendar whose exclusions also apply.
        base: Name,
        exclude: Exclude,
        /// Dates that are allowed although this calendar or its base excludes the day.
        working_days: List<Dates>,
    }
}

optional_fields! {
    /// What a calendar excludes.
    #[serde(expecting = "a table like { weekdays = [\"sat\", \"sun\"] }")]
    pub struct Exclude {
        /// Like `2027-12-25` or `2027-12-24..2027-12-31`.
        dates: List<Dates>,
        /// Like `12-25`.
        yearly: List<YearlyDate>,
        /// Like `sat` or `mon-fri`.
        weekdays: List<Weekdays>,
        /// 1 to 31, or `last`.
        days_of_month: List<DayOfMonth>,
        /// Like `22:00-06:00`, without its end.
        hours: List<Hours>,
        /// Each minute that five fields match, or each second that six or seven do.
        cron: Cron,
    }
}

/// Why a time is excluded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exclusion<'a> {
    calendar: &'a Name,
    why: &'static str,
    /// All times before this one are excluded for the same reason. It is within a day.
    pub until: Timestamp,
    pub whole_day: bool,
}

impl std::fmt::Display for Exclusion<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the calendar {} {}", self.calendar, self.why)
    }
}

fn any<T: Copy>(list: &Option<List<T>>, matches: impl Fn(T) -> bool) -> bool {
    list.iter().flat_map(|list| &list.0).any(|&item| matches(item))
}

impl Exclude {
    /// Why `local` is excluded, and for how many milliseconds if not for the whole day.
    fn rule_for(&self, local: NaiveDateTime, working_day: bool) -> Option<(&'static str, Option<i64>)> {
        let (day, millis) = (local.date(), (local.time() - NaiveTime::MIN).num_milliseconds());
        let days = [
            (any(&self.dates, |dates| dates.include(day)), "excludes this date"),
            (any(&self.yearly, |date| date.is(day)), "excludes this date in every year"),
            (any(&self.weekdays, |weekdays| weekdays.include(day.weekday())), "excludes this weekday"),
            (any(&self.days_of_month, |of_month| of_month.is(day)), "excludes this day of the month"),
        ];
        let days = days.into_iter().filter(|(matches, _)| *matches).map(|(_, why)| (why, None));
        let pattern = self.cron.iter().filter_map(|cron| cron.matches_for(local));
        let hours = self.hours.iter().flat_map(|list| &list.0).filter_map(|hours| hours.left_at(millis));
        days.chain(pattern.map(|left| ("excludes it by its cron pattern", left)))
            .chain(hours.map(|left| ("excludes this time of day", Some(left))))
            .find(|(_, left)| left.is_some() || !working_day)
    }
}

/// A calendar and whose it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct SharedCalendar {
    pub definition: Calendar,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Name>,
}

/// Every calendar of a namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calendars {
    /// Rises with each change.
    pub revision: u64,
    pub by_name: BTreeMap<Name, SharedCalendar>,
}

impl Calendars {
    /// `zone` serves the calendars that have none. A calendar that does not exist excludes everything.
    pub fn exclusion<'a>(&'a self, mut name: &'a Name, mut zone: Zone, time: Timestamp) -> Option<Exclusion<'a>> {
        let (mut working_day, mut until, mut part_of_day) = (false, Timestamp::MAX, None);
        for _ in 0..=limits::CALENDAR_BASES {
            let calendar = self.by_name.get(name).map(|shared| &shared.definition);
            zone = calendar.and_then(|calendar| calendar.zone).unwrap_or(zone);
            let local = zone.local(time).naive_local();
            // Local and elapsed time agree only up to the next clock change.
            let after = |millis: i64| zone.change_between(time, time + Span(millis)).unwrap_or(time + Span(millis));
            until = until.min(after(DAY_SECONDS * 1000 - (local.time() - NaiveTime::MIN).num_milliseconds()));
            let Some(calendar) = calendar else {
                return Some(Exclusion { calendar: name, why: "does not exist", until, whole_day: false });
            };
            working_day |= any(&calendar.working_days, |dates| dates.include(local.date()));
            match calendar.exclude.as_ref().and_then(|exclude| exclude.rule_for(local, working_day)) {
                Some((why, None)) => return Some(Exclusion { calendar: name, why, until, whole_day: true }),
                Some((why, Some(left))) => {
                    let until = until.min(after(left));
                    part_of_day.get_or_insert(Exclusion { calendar: name, why, until, whole_day: false });
                }
                None => {}
            }
            let Some(base) = &calendar.base else { break };
            name = base;
        }
        part_of_day
    }

    /// Says that there is no such calendar, if there is none.
    pub fn require(&self, name: &Name) -> Result<&SharedCalendar, String> {
        self.by_name.get(name).ok_or_else(|| {
            match nearest(name.as_str(), self.by_name.keys().map(Name::as_str)).first() {
                Some(meant) => format!("no calendar is named {name}; did you mean {meant}?"),
                None => format!("no calendar is named {name}; define it in a job file as [calendars.{name}]"),
            }
        })
    }

    /// These calendars with some put or, for `None`, deleted, and what became of each. `owner` marks those that are put.
    pub fn edited(
        &self,
        edits: &[(Name, Option<Calendar>)],
        owner: Option<&Name>,
    ) -> Result<(Self, Vec<Change>), Invalid> {
        let mut edited = Self { revision: self.revision + 1, ..self.clone() };
        let changes = edits.iter().map(|(name, definition)| {
            let before = edited.by_name.remove(name);
            let owner = owner.cloned().or_else(|| before.as_ref()?.owner.clone());
            let after = definition.clone().map(|definition| SharedCalendar { definition, owner });
            edited.by_name.extend(after.clone().map(|after| (name.clone(), after)));
            match (before, after) {
                (before, after) if before == after => Change::Unchanged,
                (None, _) => Change::Created,
                (_, None) => Change::Deleted,
                _ => Change::Updated,
            }
        });
        let changes = changes.collect();
        for name in edits.iter().map(|(name, _)| name).chain(edited.by_name.keys()) {
            edited.check_bases(name).map_err(|cause| Invalid::new(format!("calendars.{name}.base"), cause))?;
        }
        if serde_json::to_vec(&edited).is_ok_and(|json| json.len() > limits::CALENDARS_BYTES) {
            let limit = limits::CALENDARS_BYTES / 1024;
            let message = format!("all calendars together would be over {limit} KiB; remove past dates, or use ranges");
            return Err(Invalid::new("calendars", message));
        }
        Ok((edited, changes))
    }

    fn check_bases<'a>(&'a self, mut name: &'a Name) -> Result<(), String> {
        for _ in 0..=limits::CALENDAR_BASES {
            let Some(base) = self.by_name.get(name).and_then(|shared| shared.definition.base.as_ref()) else {
                return Ok(());
            };
            self.require(base)?;
            name = base;
        }
        Err(format!("the bases go round in a circle, or are more than {} deep; remove one", limits::CALENDAR_BASES))
    }
}
