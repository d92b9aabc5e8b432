//! What has to be true of Redis once the faults have ended, beside the audit of the ledger.

use std::collections::BTreeMap;

use tickwheel_common::{
    Span, Timestamp,
    run::{AttemptState, Run, RunState},
};

use super::{
    workload::{KINDS, TICK},
    world::{SCHEDULES, World},
};
use crate::store::{RunFilter, Store};

/// The keys of a partition that are there only while it has work.
const OPEN_WORK: [&str; 8] =
    [":wheel", ":backlog", ":queue", ":task-queue", ":waiting", ":active", ":outbox", ":timer"];

async fn history(store: &Store, state: Option<RunState>) -> Vec<Run> {
    store.runs(&RunFilter { state, limit: 10_000, ..RunFilter::default() }).await.unwrap()
}

pub async fn check_healed(world: &World, store: &Store) -> Result<(), String> {
    let mut left = world.redis.keys();
    left.retain(|key| OPEN_WORK.iter().any(|part| key.contains(part)) || key.contains("}:tasks:"));
    if !left.is_empty() || !world.published.borrow().is_empty() {
        return Err(format!("Redis has {left:?}, and {} triggers are unread", world.published.borrow().len()));
    }
    let mut failed = Vec::new();
    for run in history(store, Some(RunState::Failed)).await {
        failed.push(Run { tasks: store.filed_tasks(&run).await.unwrap().unwrap_or_default(), ..run });
    }
    let mut ledger = world.ledger.borrow_mut();
    ledger.take_in_failures(failed);
    ledger.check_completion()
}

/// History has every due time once, says of each attempt what its handler says, and shows the rate kept.
pub async fn check_history(world: &World, store: &Store) -> Result<(), String> {
    let runs = history(store, None).await;
    let of_job = |job: &'static str| runs.iter().filter(move |run| run.job.as_str() == job);
    for kind in KINDS.iter().filter(|kind| kind.is_scheduled()) {
        let times =
            |run: &Run| (0..run.count as i64).map(|index| run.scheduled_at.0 + index * TICK.0).collect::<Vec<_>>();
        let mut recorded: Vec<_> = of_job(kind.name).flat_map(times).collect();
        recorded.sort_unstable();
        if !recorded.iter().copied().eq((SCHEDULES.0.0..=SCHEDULES.1.0).step_by(TICK.0 as usize)) {
            return Err(format!("history of {} has the due times {recorded:?}", kind.name));
        }
    }

    let (ledger, mut recorded) = (world.ledger.borrow(), BTreeMap::new());
    let has_tasks = |job: &str| ["graph", "sharded", "everywhere"].contains(&job);
    for run in runs.iter().filter(|run| !has_tasks(run.job.as_str())) {
        recorded.extend(run.attempts.iter().map(|attempt| ((run.id, attempt.number), attempt)));
    }
    for noted in ledger.attempts.iter().filter(|noted| !has_tasks(&noted.job)) {
        let has_succeeded = noted.ended.is_some_and(|(_, succeeded)| succeeded);
        match recorded.remove(&(noted.run, noted.number)) {
            Some(it) if it.worker == noted.worker && it.state == AttemptState::Lost => {}
            Some(it) if it.worker == noted.worker && (it.state == AttemptState::Succeeded) == has_succeeded => {}
            other => return Err(format!("history has {other:?} for {noted:#?}")),
        }
    }
    if let Some(unknown) = recorded.iter().find(|(_, attempt)| attempt.state != AttemptState::Lost) {
        return Err(format!("history has an attempt that no handler made: {unknown:#?}"));
    }

    let mut starts: Vec<Timestamp> = of_job("rated").flat_map(|run| &run.attempts).map(|it| it.started_at).collect();
    starts.sort_unstable();
    match starts.windows(4).find(|four| four[3] - four[0] < Span::from_secs(1)) {
        Some(four) if !world.has_stepped_clocks() => Err(format!("a rate of 3 a second was broken by {four:?}")),
        _ => Ok(()),
    }
}
