//! The admin's endpoints for jobs. A job's id is in its name.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};
use tickwheel_common::{
    Name, Timestamp,
    api::{JobView, JobsQuery, SwitchRequest},
    job::Job,
    schedule::Zone,
};
use tickwheel_import::{
    Options, name_from,
    xxl::{self, Columns},
};

use super::Call;

/// Above any admin's, and below those that executors are given.
pub(super) const NEW_IDS: Range<i64> = 1 << 29..1 << 30;
const GLUE_COLUMNS: [&str; 2] = ["glue_type", "glue_source"];
/// An edit that leaves these as they are leaves the times as they are.
const SCHEDULE_COLUMNS: [&str; 2] = ["schedule_type", "schedule_conf"];

/// The parameter that stands for a column.
fn parameter(column: &str) -> String {
    let mut words = column.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    (first + &String::from_iter(words.map(|word| word[..1].to_uppercase() + &word[1..]))).replace("Jobid", "JobId")
}

impl Call<'_> {
    async fn with_id(&self, id: i64) -> Result<Option<JobView>> {
        let query = JobsQuery { prefix: name_from(&xxl::name_start(id)), limit: Some(1), ..JobsQuery::default() };
        Ok(self.api.jobs(query).await?.pop())
    }

    fn id(&self) -> Result<i64> {
        self.number(&["id", "ids[]", "ids"])?.context("give the job's id")
    }

    async fn job(&self) -> Result<JobView> {
        let id = self.id()?;
        self.with_id(id)
            .await?
            .with_context(|| format!("no job has the id {id}; its name would start with {}", xxl::name_start(id)))
    }

    fn columns(&self) -> Columns {
        Columns(Columns::NAMES.into_iter().map(|column| (column, self.text(&parameter(column)).to_owned())).collect())
    }

    fn zone(&self) -> Result<Zone> {
        self.gateway.config.zone.context("the gateway does not know the zone of cron expressions; start it with --zone")
    }

    fn convert(&self, columns: &Columns, app: &str, children: Vec<Name>, zone: Zone) -> Result<Job> {
        let options = Options {
            zone,
            paused: false,
            group: None,
            worker: None,
            prefix: None,
            with_calendars: false,
            now: Timestamp::now(),
        };
        let job = columns.import(Name::DEFAULT_GROUP, app, children, &options).job.map_err(anyhow::Error::msg)?;
        let is_scheduled = !["", "NONE"].contains(&columns.get("schedule_type")) || !columns.get("job_cron").is_empty();
        ensure!(!is_scheduled || !job.schedules.is_empty(), "the schedule has no time in the future");
        Ok(job)
    }

    async fn definition(&self, columns: &Columns, before: Option<&Job>) -> Result<Job> {
        let mut children = Vec::new();
        for id in columns.child_ids() {
            let child = self.with_id(id.parse().context("childJobId is not a list of numbers")?).await?;
            children.push(child.with_context(|| format!("no job has the child's id {id}"))?.name);
        }
        let app = match (self.number(&["jobGroup"])?, before.map(|job| job.group.to_string())) {
            (id, Some(own)) if id.is_none_or(|id| id == self.group_id(&own)) => own,
            (id, _) => {
                let id = id.context("give the jobGroup")?;
                self.apps().await?.remove(&id).with_context(|| {
                    format!("no app has the jobGroup {id}; start the gateway with --group-id APP={id}")
                })?
            }
        };
        let own_zone = before.filter(|job| !job.schedules.is_empty()).map(|job| job.shown_zone());
        self.convert(columns, &app, children, own_zone.map_or_else(|| self.zone(), Ok)?)
    }

    /// The job starts stopped. Gives its id.
    pub(super) async fn add(&self) -> Result<i64> {
        let mut columns = self.columns();
        columns.0.remove("trigger_status");
        let definition = self.definition(&columns, None).await?;
        loop {
            let id = rand::random_range(NEW_IDS);
            if self.with_id(id).await?.is_none() {
                let name = name_from(&columns.wanted_name(id)).context("the handler makes no name")?;
                return self.api.put_job(name.as_str(), &definition).await.map(|_| id);
            }
        }
    }

    /// Changes either the code or all else. Whether the job is stopped stays, and so do fields that XXL-JOB lacks.
    pub(super) async fn update(&self, is_code: bool) -> Result<Value> {
        let view = self.job().await?;
        let mut fields: Map<String, Value> = serde_json::from_str(&view.definition.source())?;
        if is_code {
            fields.insert("shell".to_owned(), self.text("glueSource").into());
            return self.api.put_job(view.name.as_str(), &fields).await.map(|_| Value::Null);
        }
        let (old, mut columns) = (Columns::of(&view), self.columns());
        columns.0.extend(GLUE_COLUMNS.map(|column| (column, old.get(column).to_owned())));
        let mut new: Map<String, Value> =
            serde_json::from_str(&self.definition(&columns, Some(&view.definition)).await?.source())?;
        if SCHEDULE_COLUMNS.iter().all(|column| old.get(column) == columns.get(column)) {
            new.extend(fields.remove_entry("start"));
        }
        // A job that gets its first schedule is stopped, like a new one.
        let is_kept = |field: &str| {
            !(xxl::FIELDS.contains(&field)
                || view.definition.schedules.is_empty() && ["paused", "stopped"].contains(&field))
        };
        fields.retain(|field, _| is_kept(field));
        fields.extend(new.into_iter().filter(|(field, _)| !is_kept(field)));
        self.api.put_job(view.name.as_str(), &fields).await.map(|_| Value::Null)
    }

    pub(super) async fn remove(&self) -> Result<Value> {
        if let Some(job) = self.with_id(self.id()?).await? {
            self.api.delete_job(job.name.as_str(), false).await?;
        }
        Ok(Value::Null)
    }

    pub(super) async fn start(&self) -> Result<Value> {
        let job = self.job().await?;
        ensure!(!job.definition.schedules.is_empty(), "a job with no schedule cannot be started");
        self.api.resume(job.name.as_str(), SwitchRequest::default()).await.map(|_| Value::Null)
    }

    pub(super) async fn stop(&self) -> Result<Value> {
        self.api
            .pause(self.job().await?.name.as_str(), SwitchRequest { at: None, stop: true })
            .await
            .map(|_| Value::Null)
    }

    /// As in XXL-JOB, an empty parameter replaces the job's own.
    pub(super) async fn trigger(&self) -> Result<Value> {
        ensure!(
            self.text("addressList").trim().is_empty(),
            "a run cannot name its executors; leave addressList out, or give the job a `worker`"
        );
        self.api.trigger(self.job().await?.name.as_str(), &self.text("executorParam"), None).await.map(|_| Value::Null)
    }

    pub(super) async fn next_times(&self) -> Result<Value> {
        self.apps().await?;
        let (mut columns, zone) = (self.columns(), self.zone()?);
        columns.0.extend([("job_cron", self.text("cron").to_owned()), ("executor_handler", "any".to_owned())]);
        let job = self.convert(&columns, "any", Vec::new(), zone)?;
        let times = job.schedules.iter().flat_map(|schedule| schedule.times(Timestamp::now()).take(5));
        Ok(times.map(|time| zone.local(time).format("%Y-%m-%d %H:%M:%S").to_string()).collect())
    }

    /// Those that the filters admit, the highest id first.
    pub(super) async fn jobs(&self) -> Result<Vec<Value>> {
        let (group, status) = (
            self.number(&["jobGroup"])?.filter(|&id| id > 0),
            self.number(&["triggerStatus"])?.filter(|&status| status >= 0),
        );
        let all = self.api.jobs(JobsQuery { prefix: name_from("xxl-"), ..JobsQuery::default() }).await?;
        let described = all.iter().filter_map(|view| {
            let (id, own_group, columns) =
                (xxl::id_in(&view.name)?, self.group_id(view.definition.group.as_str()), Columns::of(view));
            let is_number =
                |column: &str| ["timeout", "count", "status", "time"].iter().any(|end| column.ends_with(end));
            let value = |column, text: &String| {
                text.parse::<i64>().ok().filter(|_| is_number(column)).map_or(json!(text), Value::from)
            };
            let mut job =
                Value::from_iter(columns.0.iter().map(|(column, text)| (parameter(column), value(column, text))));
            (job["id"], job["jobGroup"], job["name"]) = (id.into(), own_group.into(), job["jobDesc"].clone());
            let has_texts = ["job_desc", "executor_handler", "author"]
                .iter()
                .all(|column| columns.get(column).contains(self.text(&parameter(column))));
            (has_texts
                && group.is_none_or(|id| id == own_group)
                && status.is_none_or(|status| job["triggerStatus"] == status))
            .then_some(job)
        });
        let mut jobs = Vec::from_iter(described);
        jobs.sort_by_key(|job| std::cmp::Reverse(job["id"].as_i64()));
        Ok(jobs)
    }
}
