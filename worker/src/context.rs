//! What a handler knows about its attempt.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context as _, anyhow};
use serde::{Serialize, de::DeserializeOwned};
use tickwheel_common::{
    Json, Key, Name, StateJson, Timestamp,
    logs::{LogChunk, LogEntry, Progress, Stream},
    run::RunId,
    wire::{Grant, TaskGrant},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Result,
    log_buffer::LogBuffer,
    log_pump::{Log, LogPump},
    secrets::Secrets,
};

/// What all attempts of a worker share.
pub(crate) struct Surroundings {
    pub name: String,
    pub grace: Duration,
    pub secrets: Secrets,
    pub logs: LogPump,
}

/// The attempt that a handler is running. It is cheap to clone.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    claimed: RunId,
    grant: Grant,
    worker: Arc<Surroundings>,
    stop: CancellationToken,
    /// The handler has asked about cancellation, so it can be trusted to wind down.
    cooperates: AtomicBool,
    log: OnceLock<Arc<Log>>,
    saved: Mutex<Option<StateJson>>,
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "attempt {} of run {} of job {}", self.attempt(), self.run_id(), self.job())
    }
}

impl Context {
    pub(crate) fn new(claimed: RunId, grant: Grant, worker: Arc<Surroundings>) -> Self {
        let (stop, cooperates) = (CancellationToken::new(), AtomicBool::new(false));
        Self(Arc::new(Shared {
            claimed,
            grant,
            worker,
            stop,
            cooperates,
            log: OnceLock::new(),
            saved: Mutex::new(None),
        }))
    }

    /// The name of the job.
    pub fn job(&self) -> &str {
        self.0.grant.job.as_str()
    }

    /// The same for every attempt and task of the run. With the step and the shard, it is an idempotency key for the
    /// handler's own writes.
    pub fn run_id(&self) -> RunId {
        self.task().map_or(self.0.claimed, |task| task.run)
    }

    /// The number of this attempt, from 1. A higher number supersedes a lower one.
    pub fn attempt(&self) -> u32 {
        self.0.grant.attempt
    }

    /// The due time, or when the run was triggered.
    pub fn scheduled_at(&self) -> Timestamp {
        self.0.grant.scheduled_at
    }

    /// The key of the run's timer or trigger.
    pub fn key(&self) -> Option<&str> {
        self.0.grant.key.as_ref().map(Key::as_str)
    }

    /// The name of this worker.
    pub fn worker(&self) -> &str {
        &self.0.worker.name
    }

    /// The run whose `on_success` or `on_failure` triggered this one.
    pub fn parent(&self) -> Option<RunId> {
        self.0.grant.parent
    }

    /// The W3C trace context of the run's trigger, to be the parent of the handler's spans.
    pub fn traceparent(&self) -> Option<String> {
        self.0.grant.traceparent.as_ref().map(ToString::to_string)
    }

    /// The name of the step, in a job that has steps.
    pub fn step(&self) -> Option<&str> {
        self.task()?.step.as_ref().map(Name::as_str)
    }

    /// This task's position among the shards, or among the items of a map, from 0.
    pub fn shard(&self) -> u32 {
        self.task().map_or(0, |task| task.shard)
    }

    /// How many shards or items there are.
    pub fn shards(&self) -> u32 {
        self.task().map_or(1, |task| task.shards)
    }

    /// This task's item, in a map step.
    pub fn item<T: DeserializeOwned>(&self) -> Result<T> {
        let item =
            self.task().and_then(|task| task.item.as_ref()).context("there is no item, as this is not a map step")?;
        serde_json::from_str(item.as_str()).context("the item does not fit the handler")
    }

    /// The result of a step that this one comes after. That of a map or of shards is the list of their results.
    pub fn input<T: DeserializeOwned>(&self, step: &str) -> Result<T> {
        let result = self.task().and_then(|task| task.inputs.as_ref()?.at(step));
        let result =
            result.with_context(|| format!("there is no result of {step:?}; name it in this step's `after`"))?;
        serde_json::from_str(result).with_context(|| format!("the result of {step} does not fit the handler"))
    }

    /// What the job had saved when this attempt began.
    pub fn state<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let state = self.0.grant.state.as_ref().map_or("null", Json::as_str);
        serde_json::from_str(state).context("the saved state does not fit the handler")
    }

    /// Saves up to 16 KiB for the job's later attempts. It is written with this attempt's outcome, whatever that is,
    /// and only if the attempt still holds its run.
    pub fn save_state(&self, state: &impl Serialize) -> Result<()> {
        let state = StateJson::from_value(state).map_err(|cause| anyhow!("the state cannot be kept: {cause}"))?;
        *self.0.saved.lock().expect("nothing panics under this lock") = Some(state);
        Ok(())
    }

    /// One of the worker's secrets.
    pub fn secret(&self, name: &str) -> Result<&str> {
        self.surroundings().secrets.get(name)
    }

    /// Adds a line to the attempt's log. The handler's own `tracing` events get there without this, but not those of
    /// tasks and threads that it starts.
    pub fn log(&self, line: impl std::fmt::Display) {
        let text = self.surroundings().secrets.mask(format!("{line}\n"));
        self.change_log(|log| log.write(Stream::Log, &text));
    }

    /// Says how far the attempt has got, for those who follow its log. It may be called very often.
    pub fn progress(&self, done: u64, total: u64) {
        self.change_log(|log| log.progress = Some(Progress { done, total }));
    }

    /// Whether the attempt should stop: it timed out, was replaced or given up, or the worker is being stopped.
    ///
    /// A handler that has called this or [`cancelled`](Self::cancelled) gets a grace period to return, and the attempt
    /// does not count as a success whatever it returns. Any other is dropped at its next `.await`. Nothing stops code
    /// that blocks its thread; it keeps its slot until it returns.
    pub fn is_cancelled(&self) -> bool {
        self.0.cooperates.store(true, Ordering::Relaxed);
        self.0.stop.is_cancelled()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled) is true.
    pub async fn cancelled(&self) {
        if !self.is_cancelled() {
            self.0.stop.cancelled().await;
        }
    }

    pub(crate) fn change_log(&self, change: impl FnOnce(&mut LogBuffer)) {
        let log = self.0.log.get_or_init(|| {
            let step = self.task().and_then(|task| task.step.clone());
            let shard = (self.shards() > 1).then(|| self.shard());
            let entry =
                LogEntry { step, shard, attempt: self.attempt(), offset: 0, output: Vec::new(), progress: None };
            Log::new(LogChunk {
                run: self.run_id(),
                seq: seq_before_log(&self.0.grant),
                passing: false,
                replaces: Vec::new(),
                entry,
            })
        });
        self.surroundings().logs.change(log, change);
    }

    pub(crate) async fn finish_log(&self) {
        if let Some(log) = self.0.log.get() {
            Box::pin(self.surroundings().logs.finish(log)).await;
        }
    }

    pub(crate) fn take_log(&self) -> Vec<LogChunk> {
        self.0.log.get().map_or_default(|log| log.take(true))
    }

    pub(crate) fn take_saved(&self) -> Option<StateJson> {
        self.0.saved.lock().expect("nothing panics under this lock").take()
    }

    pub(crate) fn surroundings(&self) -> &Surroundings {
        &self.0.worker
    }

    pub(crate) fn task(&self) -> Option<&TaskGrant> {
        self.0.grant.task.as_deref()
    }

    pub(crate) fn grant(&self) -> &Grant {
        &self.0.grant
    }

    pub(crate) fn stop(&self) -> &CancellationToken {
        &self.0.stop
    }

    pub(crate) fn cooperates(&self) -> bool {
        self.0.cooperates.load(Ordering::Relaxed)
    }

    /// The params as shell and HTTP jobs get them.
    #[cfg(any(feature = "http", feature = "shell"))]
    pub(crate) fn params_text(&self) -> &str {
        self.0.grant.params.as_ref().map_or("{}", Json::as_str)
    }
}

/// The chunks of an inherited attempt have to be numbered above those of each earlier process, or they count as repeats.
fn seq_before_log(grant: &Grant) -> u32 {
    let age = grant.inherited.and(grant.started_at).map(|start| (Timestamp::now() - start).0);
    age.map_or(0, |millis| ((1 << 24) + millis / 16).clamp(0, i32::MAX.into()) as u32)
}
