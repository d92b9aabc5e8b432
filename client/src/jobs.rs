//! Defining, reading and pausing jobs.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tickwheel_common::{
    Name,
    api::{Applied, ApplyRequest, DeleteQuery, JobView, JobsQuery, Kind, SwitchRequest},
    input::Entries,
    job::Job,
    schedule::{Calendar, SharedCalendar},
    wire::split_by_size,
};

use crate::{Client, job_path, parsed};

const PAGE: usize = 2000;
/// So that the scheduler and Redis work at the same time.
const REQUESTS_AT_ONCE: usize = 3;

fn checked(name: &str, definition: &impl Serialize) -> Result<Job> {
    Job::from_json(&serde_json::to_vec(definition)?).map_err(|fault| anyhow!(fault.within(&format!("jobs.{name}"))))
}

impl Client {
    pub async fn job(&self, name: &str) -> Result<JobView> {
        self.get(&job_path(name)?, &()).await
    }

    /// Creates or changes a job. The definition is a [`JobSpec`](crate::JobSpec), or JSON with the fields of a job file.
    pub async fn put_job(&self, name: &str, definition: &impl Serialize) -> Result<JobView> {
        self.put(&job_path(name)?, &checked(name, definition)?).await
    }

    /// Makes a service's jobs what its code says, and is meant for each start. All are checked before any is applied. An
    /// unchanged job is left as it is, an operator's pause stays, and another owner's job is refused.
    pub async fn declare<D: Serialize>(&self, owner: &str, jobs: impl IntoIterator<Item = (&str, D)>) -> Result<()> {
        let jobs = jobs.into_iter().map(|(name, definition)| Ok((parsed(name)?, checked(name, &definition)?)));
        let jobs = jobs.collect::<Result<Vec<_>>>()?;
        for Applied { name, error, .. } in
            self.apply_all(&[], &Vec::from_iter(&jobs), Some(&parsed(owner)?), false, drop).await?
        {
            if let Some(error) = error {
                bail!("job {name} was refused: {error}");
            }
        }
        Ok(())
    }

    /// `force` cancels its pending timers, which would otherwise be a reason to refuse.
    pub async fn delete_job(&self, name: &str, force: bool) -> Result<()> {
        self.delete(&job_path(name)?, &DeleteQuery { owner: None, force }).await
    }

    pub async fn pause(&self, name: &str, how: SwitchRequest) -> Result<JobView> {
        self.post(&format!("{}/pause", job_path(name)?), &how).await
    }

    pub async fn resume(&self, name: &str, how: SwitchRequest) -> Result<JobView> {
        self.post(&format!("{}/resume", job_path(name)?), &how).await
    }

    pub async fn calendars(&self) -> Result<BTreeMap<Name, SharedCalendar>> {
        self.get("calendars", &()).await
    }

    /// The jobs that `query` asks for, in the order of their names. With no limit, all of them.
    pub async fn jobs(&self, mut query: JobsQuery) -> Result<Vec<JobView>> {
        let (limit, mut jobs) = (query.limit.unwrap_or(usize::MAX), Vec::new());
        while jobs.len() < limit {
            let wanted = *query.limit.insert(PAGE.min(limit - jobs.len()));
            let page: Vec<JobView> = self.get("jobs", &query).await?;
            query.after = page.get(wanted - 1).map(|last| last.name.clone());
            jobs.extend(page);
            if query.after.is_none() {
                break;
            }
        }
        Ok(jobs)
    }

    /// Puts the calendars and any number of jobs, and says what became of each, in that order.
    pub async fn apply_all(
        &self,
        calendars: &[(Name, Calendar)],
        jobs: &[&(Name, Job)],
        owner: Option<&Name>,
        dry_run: bool,
        on_progress: impl Fn(usize),
    ) -> Result<Vec<Applied>> {
        let mut applied = Vec::with_capacity(calendars.len() + jobs.len());
        let batches = split_by_size(jobs.to_vec(), |(_, job)| job.size() + 128);
        let send = async |(index, batch): (usize, &Vec<&(Name, Job)>)| {
            // A dry run stores nothing, so each of its requests needs the calendars.
            let calendars = calendars.iter().filter(|_| dry_run || index == 0);
            let request = ApplyRequest {
                calendars: Entries(calendars.map(|(name, calendar)| (name.to_string(), calendar)).collect()),
                jobs: Entries(batch.iter().map(|(name, job)| (name.to_string(), job)).collect()),
                owner: owner.cloned(),
                dry_run,
            };
            let answers: Vec<Applied> = self.post("apply", &request).await?;
            on_progress(batch.len());
            anyhow::Ok(answers.into_iter().filter(move |answer| index == 0 || answer.kind == Kind::Job))
        };
        let mut batches = batches.iter().enumerate().filter(|(_, batch)| batch.len() + calendars.len() > 0);
        // The first has the calendars that the others need.
        if let Some(first) = batches.next() {
            applied.extend(send(first).await?);
        }
        let mut answers = stream::iter(batches).map(send).buffered(REQUESTS_AT_ONCE);
        while let Some(more) = answers.try_next().await? {
            applied.extend(more);
        }
        Ok(applied)
    }
}
