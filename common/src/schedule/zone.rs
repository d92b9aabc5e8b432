//! Time zones and their clock changes.

use std::{fmt, str::FromStr};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::{Timestamp, input::nearest, shorten, text::serde_as_text};

pub(super) const DAY_SECONDS: i64 = 86_400;

/// An IANA time zone. UTC by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Zone(pub(super) Tz);

impl Zone {
    /// `time` on this zone's clocks.
    pub fn local(self, time: Timestamp) -> DateTime<Tz> {
        time.to_utc().with_timezone(&self.0)
    }

    /// The instant of a local time: the first if it is repeated, and that of the jump if it is skipped.
    pub(super) fn instant(self, local: NaiveDateTime) -> Timestamp {
        self.0.from_local_datetime(&local).earliest().map(Timestamp::from).unwrap_or_else(|| {
            let second = local.and_utc().timestamp();
            Timestamp(self.next_change(second - DAY_SECONDS, second + DAY_SECONDS).unwrap_or(second) * 1000)
        })
    }

    /// The first instant of a day.
    pub(super) fn midnight(self, day: NaiveDate) -> Timestamp {
        self.instant(day.and_time(NaiveTime::MIN))
    }

    /// The first clock change that is later than `after` and no later than `until`.
    pub(super) fn change_between(self, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
        self.next_change(after.0.div_euclid(1000), until.0.div_euclid(1000)).map(|second| Timestamp(second * 1000))
    }

    /// The seconds that local clocks are ahead of UTC at `second`.
    pub(super) fn offset(self, second: i64) -> i64 {
        let time = DateTime::from_timestamp(second, 0).unwrap_or_default().naive_utc();
        self.0.offset_from_utc_datetime(&time).fix().local_minus_utc().into()
    }

    /// The first second after `after`, and no later than `until`, at which the offset changes.
    pub(super) fn next_change(self, after: i64, until: i64) -> Option<i64> {
        if self == Self::default() {
            return None;
        }
        let offset = self.offset(after);
        let mut same = after;
        // No zone has changed its clocks and changed them back within three days.
        let mut changed = loop {
            let probe = until.min(same + 3 * DAY_SECONDS);
            if probe <= same {
                return None;
            }
            if self.offset(probe) != offset {
                break probe;
            }
            same = probe;
        };
        while changed - same > 1 {
            let middle = same.midpoint(changed);
            *(if self.offset(middle) == offset { &mut same } else { &mut changed }) = middle;
        }
        Some(changed)
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.name())
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(zone) = text.parse() {
            return Ok(Self(zone));
        }
        let name = text.trim().replace(' ', "_");
        if let Some(zone) = TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(&name)) {
            return Ok(Self(*zone));
        }
        // The names nearest to "UTC+8" are those of Etc/, where the sign means the opposite, and an
        // abbreviation like CST names several zones.
        let similar = if name.contains(['+', ':']) || name.ends_with(char::is_numeric) || name.len() <= 4 {
            Vec::new()
        } else {
            let place = |name: &str| name.rsplit('/').next().unwrap_or_default().to_lowercase();
            let is_close = |other: &&str| strsim::jaro(&place(other), &place(&name)) > 0.8;
            nearest(&name, TZ_VARIANTS.iter().map(|zone| zone.name()).filter(is_close))
        };
        let fix = if similar.is_empty() {
            "write an IANA name, like Asia/Shanghai, Europe/Berlin or UTC".to_owned()
        } else {
            format!("did you mean {}?", similar.join(" or "))
        };
        Err(format!("unknown zone {:?}; {fix}", shorten(text, 40)))
    }
}

serde_as_text!(Zone, "an IANA time zone, like \"Europe/Berlin\"");
