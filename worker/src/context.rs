//! What a handler knows about its attempt.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tickwheel_common::{Key, Timestamp, run::RunId, wire::Grant};
use tokio_util::sync::CancellationToken;

/// The attempt that a handler is running. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Context(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    run: RunId,
    grant: Grant,
    worker: Arc<str>,
    stop: CancellationToken,
    /// The handler has asked about cancellation, so it can be trusted to wind down.
    cooperates: AtomicBool,
}

impl Context {
    pub(crate) fn new(run: RunId, grant: Grant, worker: Arc<str>) -> Self {
        Self(Arc::new(Shared {
            run,
            grant,
            worker,
            stop: CancellationToken::new(),
            cooperates: AtomicBool::new(false),
        }))
    }

    /// The name of the job.
    pub fn job(&self) -> &str {
        self.0.grant.job.as_str()
    }

    /// The same for every attempt of the run, which makes it an idempotency key for the handler's own writes.
    pub fn run_id(&self) -> RunId {
        self.0.run
    }

    /// The number of this attempt, from 1. A higher number supersedes a lower one.
    pub fn attempt(&self) -> u32 {
        self.0.grant.attempt
    }

    /// The due time, or when the run was triggered.
    pub fn scheduled_at(&self) -> Timestamp {
        self.0.grant.scheduled_at
    }

    /// The key that the run was triggered with.
    pub fn key(&self) -> Option<&str> {
        self.0.grant.key.as_ref().map(Key::as_str)
    }

    /// The name of this worker.
    pub fn worker(&self) -> &str {
        &self.0.worker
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
        self.0.grant.params.as_ref().map_or("{}", tickwheel_common::Json::as_str)
    }
}
