//! A worker inside the test, on the public library, that notes each start.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::ensure;
use serde::Deserialize;
use tickwheel_worker::{Context, Result, Worker};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Cluster, RunId, Timestamp, Value, until_some};

#[derive(Clone, Debug)]
pub struct Start {
    pub job: String,
    pub run: RunId,
    pub attempt: u32,
    pub key: Option<String>,
    pub params: Value,
    pub scheduled_at: Timestamp,
    pub at: Timestamp,
    pub shard: u32,
    pub parent: Option<RunId>,
}

/// The params that steer the handler `work`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Behaviour {
    /// Wait for [`Recorder::release`].
    hold: bool,
    sleep_ms: u64,
    /// Fail this many attempts.
    fail: u32,
}

pub struct Recorder {
    starts: Arc<Mutex<Vec<Start>>>,
    gate: CancellationToken,
    serving: JoinHandle<()>,
}

impl Recorder {
    pub fn start(cluster: &Cluster, slots: u32) -> Self {
        Self::around(cluster.library_worker().slots(slots))
    }

    pub fn named(cluster: &Cluster, name: &str, slots: u32) -> Self {
        Self::around(cluster.library_worker().name(name).slots(slots))
    }

    /// Adds the handler `work` to `worker`, and runs it.
    pub fn around(worker: Worker) -> Self {
        let (starts, gate) = (Arc::<Mutex<Vec<Start>>>::default(), CancellationToken::new());
        let (noted, opened) = (starts.clone(), gate.clone());
        let worker = worker.handler("work", move |context: Context, params: Value| {
            noted.lock().unwrap().push(Start {
                job: context.job().to_owned(),
                run: context.run_id(),
                attempt: context.attempt(),
                key: context.key().map(str::to_owned),
                params: params.clone(),
                scheduled_at: context.scheduled_at(),
                at: Timestamp::now(),
                shard: context.shard(),
                parent: context.parent(),
            });
            work(context, serde_json::from_value(params).unwrap_or_default(), opened.clone())
        });
        let serving = tokio::spawn(async { worker.run_until(std::future::pending()).await.unwrap() });
        Self { starts, gate, serving }
    }

    pub fn release(&self) {
        self.gate.cancel();
    }

    pub fn starts(&self) -> Vec<Start> {
        self.starts.lock().unwrap().clone()
    }

    pub fn starts_of(&self, job: &str) -> Vec<Start> {
        self.starts().into_iter().filter(|start| start.job == job).collect()
    }

    /// All starts, once there are at least `count`.
    pub async fn started(&self, count: usize) -> Vec<Start> {
        let enough = async || Some(self.starts()).filter(|starts| starts.len() >= count);
        until_some(&format!("{count} starts"), enough).await
    }

    /// Waits for the start of one of the job's runs that was due at `time` or later.
    pub async fn reaches(&self, job: &str, time: Timestamp) -> Start {
        let reached = |start: &&Start| start.job == job && start.scheduled_at >= time;
        until_some(&format!("{job} at {time}"), async || self.starts.lock().unwrap().iter().find(reached).cloned())
            .await
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn work(context: Context, behaviour: Behaviour, gate: CancellationToken) -> Result<()> {
    if behaviour.hold {
        gate.cancelled().await;
    }
    if behaviour.sleep_ms > 0 {
        tokio::time::sleep(Duration::from_millis(behaviour.sleep_ms)).await;
    }
    ensure!(context.attempt() > behaviour.fail, "failing as told");
    Ok(())
}
