//! The jobs that are not getting on, for the console and for alerts.

use futures_util::future::try_join_all;
use tickwheel_common::{Name, Span, Timestamp, job::Job};

use crate::{
    machine::Index,
    obstacle::Obstacle,
    record::StoredJob,
    services::Services,
    store::{StoreError, Table},
};

/// A job, and since when something has been so.
pub(crate) struct Trouble {
    pub name: Name,
    pub job: Job,
    pub since: Timestamp,
    pub why: String,
}

/// A job whose runs wait.
pub(crate) struct Blocked {
    pub trouble: Trouble,
    /// The group that has no worker for them, if that is why.
    pub lacking: Option<Name>,
}

fn trouble(stored: &StoredJob, since: Option<Timestamp>, why: impl FnOnce(&Job) -> String) -> Option<Trouble> {
    let job = stored.record.as_ref().filter(|record| !record.is_paused())?.definition.clone();
    Some(Trouble { name: stored.name.clone(), since: since?, why: why(&job), job })
}

/// Each looks at `most` jobs of each partition.
impl Services {
    /// Those whose runs have been ready to start for longer than `patience`, the longest first.
    pub async fn blocked_jobs(&self, patience: Span, most: usize) -> Result<Vec<Blocked>, StoreError> {
        let jobs = self.store.earliest_in(Index::Backlog.table(), Timestamp(0)..=Timestamp(0), most).await?;
        let times = try_join_all(jobs.iter().map(|job| self.store.waiting_since(&job.name))).await?;
        let Some(inspection) = self.commander.engine.inspect().await else { return Ok(Vec::new()) };
        let limit = self.commander.now() - patience;
        let blocked = jobs.iter().zip(times).filter_map(|(stored, since)| {
            let job = &stored.record.as_ref()?.definition;
            let waiting = stored.state.lines.iter().filter(|(_, backlog)| backlog.runs > 0);
            let mut terms =
                waiting.map(|(line, _)| line.step().and_then(|step| job.steps.get(step)).map_or(job, |step| &step.job));
            let lack = terms.find_map(|terms| Some((inspection.fleet.lack(terms)?, terms)));
            let lacking = lack.as_ref().map(|(_, terms)| terms.group.clone());
            let why = |job: &Job| match (lack, stored.state.obstacle.as_deref()) {
                (Some((lack, terms)), _) => lack.describe(terms, false),
                _ if inspection.fleet.is_full(job) => Obstacle::Slots.describe(job, false),
                (None, Some(noted @ Obstacle::Overlap(_))) => noted.describe(job, false),
                _ if job.limits != Default::default() || job.per.is_some() => Obstacle::Limit.describe(job, false),
                _ => Obstacle::Overlap(None).describe(job, false),
            };
            Some(Blocked { trouble: trouble(stored, since.filter(|&since| since <= limit), why)?, lacking })
        });
        let mut blocked = Vec::from_iter(blocked);
        blocked.sort_by_key(|it| it.trouble.since);
        Ok(blocked)
    }

    /// Those whose due time passed longer than `patience` ago, and has not become a run.
    pub async fn overdue_jobs(&self, patience: Span, most: usize) -> Result<Vec<Trouble>, StoreError> {
        let jobs = self.store.earliest_in(Table::Wheel, Timestamp(0)..=self.commander.now() - patience, most).await?;
        // A calendar's exclusion is recorded only when it ends.
        let jobs = jobs.iter().filter(|job| job.record.iter().all(|it| it.definition.calendars().next().is_none()));
        let obstacle = if self.obstacles().is_empty() { Obstacle::Slots } else { Obstacle::Outage };
        let why =
            |stored: &StoredJob, job: &Job| stored.state.obstacle.as_deref().unwrap_or(&obstacle).describe(job, false);
        Ok(jobs.filter_map(|stored| trouble(stored, stored.due, |job| why(stored, job))).collect())
    }

    /// Those whose `expect_success_within` has run out.
    pub async fn silent_jobs(&self, most: usize) -> Result<Vec<Trouble>, StoreError> {
        let jobs = self.store.earliest_in(Table::Expected, Timestamp(0)..=self.commander.now(), most).await?;
        let why = |job: &Job| format!("no run has succeeded within {}", job.expect_success_within.unwrap_or_default());
        Ok(jobs.iter().filter_map(|stored| trouble(stored, stored.state.extras().expected_by, why)).collect())
    }
}
