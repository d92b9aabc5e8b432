//! The jobs of `burst` and `recurring`, in forms that the headline figures do not time.

use serde_json::{Value, json};

use super::{merged, node::GROUPS};
use crate::args::Shape;

/// Each is a whole number of hours from UTC, so that an hourly job is due in all of them at once.
const ZONES: [&str; 8] = [
    "UTC",
    "Europe/Berlin",
    "Europe/London",
    "America/New_York",
    "America/Los_Angeles",
    "America/Sao_Paulo",
    "Asia/Shanghai",
    "Australia/Sydney",
];

impl Shape {
    /// As many jobs as make `starts` starts of a handler at each due time.
    pub fn jobs(self, starts: u32, hourly: Option<i64>) -> impl Iterator<Item = (String, Value)> {
        let jobs = if self == Self::Sharded { starts / Self::SHARDS } else { starts };
        (0..jobs).map(move |index| (format!("job-{index}"), self.job(index, hourly)))
    }

    /// The job at `index`. It is due on every second, or else each hour at the time `hourly`.
    pub fn job(self, index: u32, hourly: Option<i64>) -> Value {
        let clock = hourly.map_or("* *".to_owned(), |due| format!("{} {}", due / 1000 % 60, due / 60_000 % 60));
        let when = match (self, hourly) {
            (Self::Crons, _) => {
                // The last year makes each expression another.
                let cron = format!("{clock} * * * ? 2020-{},{}", 2060 + index % 40, 1970 + index / 40 % 50);
                json!({ "cron": cron, "zone": ZONES[index as usize / 2000 % ZONES.len()] })
            }
            (_, Some(_)) => json!({ "cron": format!("{clock} * * * *") }),
            (_, None) => json!({ "every": "1s" }),
        };
        let own = match self {
            Self::Plain | Self::Crons => json!({}),
            Self::Spread => json!({ "jitter": "999ms" }),
            Self::Params => json!({ "params": { "index": index, "text": format!("{index:1000}") } }),
            Self::Groups => json!({ "group": format!("group-{}", index % GROUPS) }),
            Self::Slow => json!({ "handler": "note-and-wait" }),
            Self::Failing => json!({ "handler": "note-or-fail" }),
            Self::Routed => json!({ "route": "hash" }),
            Self::Sharded => json!({ "shards": Self::SHARDS }),
            Self::Logging => json!({ "handler": "note-and-log" }),
        };
        [when, own].into_iter().fold(json!({ "handler": "note", "params": { "index": index } }), merged)
    }
}
