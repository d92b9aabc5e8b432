//! One job of XXL-JOB as one of tickwheel, and back.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tickwheel_common::{Name, Timestamp, api::JobView, schedule::Zone};

use crate::{
    Imported, Options,
    draft::{Draft, given, name_from, quartz_cron},
};

const AUTHOR_START: &str = "\nAuthor: ";
const ROUTES: [(&str, &str); 10] = [
    ("FIRST", "first"),
    ("LAST", "last"),
    ("ROUND", "round_robin"),
    ("RANDOM", "random"),
    ("CONSISTENT_HASH", "hash"),
    ("LEAST_FREQUENTLY_USED", "least_frequent"),
    ("LEAST_RECENTLY_USED", "least_recent"),
    ("FAILOVER", "failover"),
    ("BUSYOVER", "busy_over"),
    ("SHARDING_BROADCAST", "broadcast"),
];
const OVERLAPS: [(&str, &str); 3] =
    [("SERIAL_EXECUTION", "queue"), ("DISCARD_LATER", "skip"), ("COVER_EARLY", "replace")];
const MISFIRES: [(&str, &str); 2] = [("DO_NOTHING", "skip"), ("FIRE_ONCE_NOW", "once")];
/// Each kind of GLUE, and the interpreters that stand for it. The first is the one that a job gets.
const GLUES: [(&str, &str); 11] = [
    ("GLUE_SHELL", "bash"),
    ("GLUE_SHELL", "sh"),
    ("GLUE_GROOVY", "groovy"),
    ("GLUE_PYTHON", "python3"),
    ("GLUE_PYTHON", "python"),
    ("GLUE_PYTHON2", "python2"),
    ("GLUE_PHP", "php"),
    ("GLUE_NODEJS", "node"),
    ("GLUE_NODEJS", "nodejs"),
    ("GLUE_POWERSHELL", "pwsh"),
    ("GLUE_POWERSHELL", "powershell"),
];
/// The fields that [`Columns`] decide.
pub const FIELDS: [&str; 17] = [
    "description",
    "cron",
    "every",
    "start",
    "zone",
    "group",
    "handler",
    "shell",
    "interpreter",
    "params",
    "route",
    "overlap",
    "misfire",
    "timeout",
    "retries",
    "on_success",
    "alert_emails",
];

fn ours(table: &[(&str, &'static str)], theirs: &str) -> Option<&'static str> {
    table.iter().find(|pair| pair.0 == theirs).map(|pair| pair.1)
}

fn theirs(table: &[(&'static str, &str)], ours: &str) -> Option<&'static str> {
    table.iter().find(|pair| pair.1 == ours).map(|pair| pair.0)
}

pub fn glue_type(interpreter: &str) -> Option<&'static str> {
    theirs(&GLUES, interpreter.rsplit('/').next()?)
}

/// What the name of the job of this id starts with.
pub fn name_start(id: i64) -> String {
    format!("xxl-{id}-")
}

pub fn id_in(name: &Name) -> Option<i64> {
    name.as_str().strip_prefix("xxl-")?.split('-').next()?.parse().ok()
}

/// The columns of `xxl_job_info`, as text.
#[derive(Default)]
pub struct Columns(pub BTreeMap<&'static str, String>);

impl Columns {
    #[rustfmt::skip]
    pub const NAMES: [&str; 20] = [
        "job_desc", "name", "author", "alarm_email", "job_cron", "schedule_type", "schedule_conf", "misfire_strategy",
        "executor_route_strategy", "executor_handler", "executor_param", "executor_block_strategy", "executor_timeout",
        "executor_fail_retry_count", "glue_type", "glue_source", "child_jobid", "trigger_status", "trigger_next_time", "job_group",
    ];

    pub fn get(&self, column: &str) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    fn positive(&self, column: &str) -> Result<Option<i64>> {
        let number = given(self.get(column))
            .map(str::parse::<i64>)
            .transpose()
            .ok()
            .with_context(|| format!("{column} is not a whole number"))?;
        Ok(number.filter(|&number| number > 0))
    }

    pub fn is_glue(&self) -> bool {
        !["", "BEAN"].contains(&self.get("glue_type"))
    }

    pub fn wanted_name(&self, id: i64) -> String {
        let what = name_from(self.get(if self.is_glue() { "glue_type" } else { "executor_handler" }));
        name_start(id) + what.as_ref().map_or("job", Name::as_str)
    }

    pub fn child_ids(&self) -> impl Iterator<Item = &str> {
        self.get("child_jobid").split([',', '，']).filter_map(given)
    }

    fn schedule(&self, zone: Zone) -> Result<Option<Value>> {
        let old_cron = given(self.get("job_cron")).filter(|_| self.get("schedule_type").is_empty());
        match old_cron.map_or((self.get("schedule_type"), self.get("schedule_conf")), |cron| ("CRON", cron)) {
            ("" | "NONE", _) => Ok(None),
            ("CRON", cron) => Ok(Some(json!({ "cron": quartz_cron(cron)?, "zone": zone }))),
            ("FIX_RATE", _) => {
                let seconds = self
                    .positive("schedule_conf")?
                    .context("a fixed rate needs a number of seconds in schedule_conf")?;
                let start = self.positive("trigger_next_time")?.map(|millis| Timestamp(millis.min(Timestamp::MAX.0)));
                Ok(Some(json!({ "every": format!("{seconds}s"), "start": start, "zone": zone })))
            }
            (other, _) => bail!("XXL-JOB does not run the schedule type {other:?}; make it CRON, FIX_RATE or NONE"),
        }
    }

    pub(super) fn draft(&self, app: &str, children: Vec<Name>, zone: Zone) -> Result<Draft> {
        let (route, glue, schedule) =
            (self.get("executor_route_strategy"), self.get("glue_type"), self.schedule(zone)?);
        let title = given(self.get("job_desc")).unwrap_or(self.get("name").trim());
        let description =
            given(self.get("author")).map_or(title.to_owned(), |author| format!("{title}{AUTHOR_START}{author}"));
        let (retries, is_stopped) =
            (self.positive("executor_fail_retry_count")?, schedule.is_some() && self.get("trigger_status") != "1");
        let group =
            name_from(app).with_context(|| format!("its app's name {app:?} has no letter or digit; rename the app"))?;
        let mut draft = Draft::new(json!({
            "description": given(&description),
            "group": group,
            "params": Some(self.get("executor_param")).filter(|text| !text.is_empty()),
            "route": ours(&ROUTES, route),
            "overlap": ours(&OVERLAPS, self.get("executor_block_strategy")).unwrap_or("queue"),
            "misfire": schedule.as_ref().map(|_| ours(&MISFIRES, self.get("misfire_strategy")).unwrap_or("skip")),
            "timeout": self.positive("executor_timeout")?.map(|seconds| format!("{seconds}s")),
            "retries": retries,
            "max_backoff": retries.map(|_| "10s"),
            "on_success": (!children.is_empty()).then_some(&children),
            "paused": is_stopped.then_some(true),
            "stopped": is_stopped.then_some(true),
        }));
        if self.is_glue() {
            draft.fields["interpreter"] =
                ours(&GLUES, glue).with_context(|| format!("the GLUE type {glue:?} is unknown"))?.into();
            draft.fields["shell"] = given(self.get("glue_source"))
                .map(|_| self.get("glue_source"))
                .context("its GLUE source is empty")?
                .into();
        } else {
            draft.fields["handler"] = given(self.get("executor_handler")).context("it has no handler")?.into();
        }
        let notes = [
            (group.as_str() != app, format!("the app {app} is the group {group}")),
            (
                ours(&ROUTES, route).is_none(),
                format!("the route {route:?} is unknown, so any executor of the app runs it"),
            ),
            (
                route == "SHARDING_BROADCAST" && !children.is_empty(),
                "its children run once when all shards have succeeded, and not once for each".to_owned(),
            ),
            (route == "CONSISTENT_HASH", "it keeps to one executor, which may be another than before".to_owned()),
        ];
        draft.notes.extend(notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)));
        draft.schedules.extend(schedule);
        draft.set_alert_emails(self.get("alarm_email"));
        Ok(draft)
    }

    pub fn import(&self, name: Name, app: &str, children: Vec<Name>, options: &Options) -> Imported {
        Imported::new(name, 0, self.draft(app, children, options.zone), options)
    }

    /// As far as the columns can say it. `job_group` is left out.
    pub fn of(view: &JobView) -> Self {
        let (job, spec) = (&view.definition, json!(view.definition));
        let text = |field: &str| spec[field].as_str().unwrap_or_default();
        let (title, author) = text("description").split_once(AUTHOR_START).unwrap_or((text("description"), ""));
        let (kind, conf) = match (text("cron"), text("every").parse::<tickwheel_common::Span>()) {
            ("", Ok(every)) => ("FIX_RATE", (every.0 / 1000).to_string()),
            ("", _) => ("NONE", String::new()),
            (cron, _) => ("CRON", cron.to_owned()),
        };
        let joined = |parts: Vec<String>| parts.join(",");
        let columns = [
            ("job_desc", title.to_owned()),
            ("author", author.to_owned()),
            ("alarm_email", joined(job.alert_emails.iter().map(ToString::to_string).collect())),
            ("schedule_type", kind.to_owned()),
            ("schedule_conf", conf),
            ("misfire_strategy", theirs(&MISFIRES, job.misfire.as_str()).unwrap_or("FIRE_ONCE_NOW").to_owned()),
            ("executor_route_strategy", theirs(&ROUTES, job.route.as_str()).unwrap_or("RANDOM").to_owned()),
            ("executor_handler", text("handler").to_owned()),
            (
                "executor_param",
                spec.get("params").map_or(String::new(), |it| it.as_str().map_or(it.to_string(), str::to_owned)),
            ),
            ("executor_block_strategy", theirs(&OVERLAPS, job.overlap.as_str()).unwrap_or(OVERLAPS[0].0).to_owned()),
            ("executor_timeout", job.timeout.map_or(0, |timeout| timeout.0 / 1000).to_string()),
            ("executor_fail_retry_count", job.retries.to_string()),
            ("glue_type", glue_type(text("interpreter")).unwrap_or("BEAN").to_owned()),
            ("glue_source", text("shell").to_owned()),
            ("child_jobid", joined(job.on_success.iter().filter_map(id_in).map(|id| id.to_string()).collect())),
            ("trigger_status", u8::from(!view.paused && !job.schedules.is_empty()).to_string()),
            ("trigger_next_time", view.next_at.map_or(0, |at| at.0).to_string()),
        ];
        Self(columns.into())
    }
}
