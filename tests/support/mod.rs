//! What the tests start, and how they wait.

mod api;
mod browser;
mod cluster;
mod mock;
mod nats_servers;
mod node;
mod process;
mod proxy;
mod recorder;
mod redis_faults;
mod redis_servers;
mod scripted_worker;
mod session;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub use reqwest::Method;
pub use serde_json::{Value, json};
pub use tickwheel_common::{
    Span, Timestamp,
    run::{Attempt, AttemptState, Cause, Run, RunId, RunState},
};

pub use self::{
    api::Api,
    browser::Browser,
    cluster::{Cluster, Scheduler},
    mock::{Heard, Mock},
    nats_servers::Nats,
    node::{Node, RedisKind, SetUp},
    process::{Output, Process, run, tickwheel},
    proxy::Proxy,
    recorder::{Recorder, Start},
    redis_servers::Redis,
    scripted_worker::ScriptedWorker,
    session::Session,
};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(40);

/// Polls until `probe` gives a value.
pub async fn until_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            tokio::time::sleep(Duration::from_millis(15)).await;
        }
    };
    within_patience(what, polling).await
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    until_some(what, async || holds().await.then_some(())).await;
}

pub async fn within_patience<T>(what: &str, waiting: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("gave up waiting for: {what}"))
}

/// Waits for the wall clock, where the passing of a due time is itself the condition.
pub async fn clock_reaches(time: Timestamp) {
    while Timestamp::now() < time {
        tokio::time::sleep((time - Timestamp::now()).to_duration()).await;
    }
}

/// The date in UTC, `days` from today. A test that needs today to last starts after midnight if that is near.
pub async fn date(days: i64) -> String {
    const DAY: i64 = 86_400_000;
    clock_reaches(Timestamp((Timestamp::now().0 + 30_000) / DAY * DAY)).await;
    (Timestamp::now() + Span(days * DAY)).to_string()[..10].to_owned()
}

/// A path in the project's source.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}

/// The most attempts that ran at one time.
pub fn most_at_once<'a>(attempts: impl IntoIterator<Item = &'a Attempt>) -> i32 {
    let changes =
        attempts.into_iter().flat_map(|it| [(it.started_at, 1), (it.finished_at.unwrap_or(Timestamp::MAX), -1)]);
    let mut changes: Vec<_> = changes.collect();
    changes.sort();
    changes
        .into_iter()
        .scan(0, |running, (_, change)| Some(std::mem::replace(running, *running + change)))
        .max()
        .unwrap()
}

pub fn attempt_states(run: &Run) -> Vec<AttemptState> {
    run.attempts.iter().map(|attempt| attempt.state).collect()
}

/// Asserts that `runs` stand for each multiple of `step` between their first and last due time exactly once.
#[track_caller]
pub fn assert_accounted(runs: &[Run], step: Span) {
    let mut stretches: Vec<_> =
        runs.iter().map(|run| (run.scheduled_at, run.until.unwrap_or(run.scheduled_at), run.count)).collect();
    stretches.sort();
    assert!(!stretches.is_empty());
    for &(first, last, count) in &stretches {
        assert_eq!((last - first).0, step.0 * (count as i64 - 1), "a stretch has the wrong count: {runs:#?}");
    }
    for pair in stretches.windows(2) {
        assert_eq!(pair[0].1 + step, pair[1].0, "a due time is lost or repeated: {runs:#?}");
    }
}

/// Text that takes its full length in history.
pub fn incompressible(length: usize) -> String {
    rand::distr::SampleString::sample_string(&rand::distr::Alphanumeric, &mut rand::rng(), length)
}
