//! Alerts about states that last, each raised when it begins and when it ends.

use std::{collections::BTreeMap, time::Duration};

use tickwheel_common::{Name, Timestamp};

use super::{Alert, AlertSettings, Alerts, Kind};
use crate::{
    attention::Trouble,
    services::Services,
    store::{Store, StoreError, Table, Writes},
};

/// The alerts whose states have not ended.
const RAISED: Table = Table::Shared("alerts-raised");
const MOST_OF_A_PARTITION: usize = 200;

/// Only a job's own promise is alerted by job, as the queues of a group's jobs come and go together.
fn subject(alert: &Alert) -> String {
    format!("{:?} {}", alert.kind, alert.job.as_ref().or(alert.groups.first()).map_or("", Name::as_str))
}

pub(super) async fn watch(services: &Services, settings: &AlertSettings) {
    loop {
        // Long enough at first for the workers to have been heard.
        tokio::time::sleep(settings.gather.to_duration().max(Duration::from_secs(1))).await;
        if services.obstacles().is_empty()
            && let Err(error) = compare(services, settings).await
        {
            tracing::debug!("cannot look for alerts: {error}");
        }
    }
}

async fn present(services: &Services, settings: &AlertSettings, now: Timestamp) -> Result<Vec<Alert>, StoreError> {
    let of_group = |kind, group: &Name, text| Alert {
        kind,
        job: None,
        groups: [group.clone()].into(),
        count: 1,
        at: now,
        run: None,
        text,
        emails: Vec::new(),
    };
    let (mut all, patience) = (Vec::new(), settings.queued_after.min(settings.no_worker_after));
    for blocked in services.blocked_jobs(patience, MOST_OF_A_PARTITION).await? {
        let Trouble { name, job, since, why } = blocked.trouble;
        let text = format!("job {name} has had a run waiting since {since}: {why}");
        match blocked.lacking {
            Some(group) if now - since >= settings.no_worker_after => all.push(of_group(Kind::NoWorker, &group, text)),
            _ if now - since >= settings.queued_after => all.push(of_group(Kind::QueuedTooLong, &job.group, text)),
            _ => {}
        }
    }
    for Trouble { name, job, why, .. } in services.silent_jobs(MOST_OF_A_PARTITION).await? {
        let (groups, emails) = (job.groups.clone(), job.alert_emails.clone());
        all.push(Alert { job: Some(name), groups, emails, ..of_group(Kind::NoSuccess, &job.group, why) });
    }
    Ok(all)
}

async fn compare(services: &Services, settings: &AlertSettings) -> Result<(), StoreError> {
    let (store, now) = (&services.store, services.commander.now());
    let by_subject =
        |alerts: Vec<Alert>| BTreeMap::from_iter(alerts.into_iter().rev().map(|alert| (subject(&alert), alert)));
    let (before, after) =
        (by_subject(store.shared_records(RAISED).await?), by_subject(present(services, settings, now).await?));
    let (mut writes, mut news) = (Writes::default(), Alerts::default());
    for (subject, alert) in after.iter().filter(|(subject, _)| !before.contains_key(*subject)) {
        writes.set_or_remove(RAISED, subject.as_bytes(), Some(alert));
        news.add_whole(alert);
    }
    for (subject, alert) in before.into_iter().filter(|(subject, _)| !after.contains_key(subject)) {
        let text = match alert.kind {
            Kind::NoWorker => "no run waits for a worker any more",
            Kind::QueuedTooLong => "no run waits too long any more",
            _ => "a success is no longer overdue",
        };
        writes.set_or_remove(RAISED, subject.as_bytes(), None::<Alert>);
        news.add_whole(&Alert { kind: Kind::Recovered, at: now, text: text.to_owned(), ..alert });
    }
    writes.alerts(Store::SHARED_ALERTS, now.0 as u64, &news);
    store.write_shared(&writes).await
}
