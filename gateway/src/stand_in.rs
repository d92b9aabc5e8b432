//! The worker that stands for one executor.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context as _;
use futures_util::future::join_all;
use tickwheel_common::action::Capability;
use tickwheel_worker::{Worker, relay::Relay};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

use crate::{Gateway, TIMEOUT, attempt, executor::Executor, protocol};

const PROBE: Duration = Duration::from_millis(500);
/// Time for the grants of what has been claimed to arrive, and for a last report to leave.
const SETTLE: Duration = Duration::from_millis(300);
/// An attempt that is told to stop has its slot for as long as its executor is running it.
const NO_END: Duration = Duration::from_secs(365 * 86_400);

pub(crate) struct StandIn {
    pub gateway: Arc<Gateway>,
    pub executor: Arc<Executor>,
    is_registered: AtomicBool,
    pub is_working: AtomicBool,
    is_taking: watch::Sender<bool>,
    pub hand_over: CancellationToken,
    pub has_ended: CancellationToken,
    /// The job ids of attempts that were given up while it did not answer.
    orphans: Mutex<Vec<u32>>,
}

impl StandIn {
    pub fn start(gateway: Arc<Gateway>, executor: Arc<Executor>) -> Arc<Self> {
        executor.forget_health();
        let stand_in = Arc::new(Self {
            gateway,
            executor,
            is_registered: true.into(),
            is_working: true.into(),
            is_taking: watch::Sender::new(false),
            hand_over: CancellationToken::new(),
            has_ended: CancellationToken::new(),
            orphans: Mutex::default(),
        });
        tokio::spawn(stand_in.clone().serve());
        stand_in
    }

    pub fn set_registered(&self, is_registered: bool) {
        self.is_registered.store(is_registered, Relaxed);
        self.update_taking();
    }

    pub fn kill_when_back(&self, job_id: u32) {
        self.orphans.lock().expect("nothing panics under this lock").push(job_id);
    }

    fn update_taking(&self) {
        let may_take =
            self.is_registered.load(Relaxed) && self.executor.health().is_answering && !self.hand_over.is_cancelled();
        self.is_taking.send_if_modified(|is_taking| std::mem::replace(is_taking, may_take) != may_take);
    }

    async fn serve(self: Arc<Self>) {
        let handing_over = async {
            self.hand_over.cancelled().await;
            self.update_taking();
            sleep(SETTLE).await;
            let _left_unsettled = timeout(TIMEOUT, self.settle()).await;
        };
        let serving = async {
            self.probe().await;
            tokio::join!(self.keep_probing(), self.keep_working())
        };
        tokio::select! {
            () = handing_over => {}
            _ = serving => {}
        }
        self.has_ended.cancel();
        self.gateway.siblings.tell_results(self.gateway.ledger.release(self.executor.id)).await;
    }

    /// Waits until every run has been sent, and every result that has come is recorded.
    async fn settle(&self) {
        self.executor.finish_calls().await;
        let entries = self.gateway.ledger.of_executor(self.executor.id);
        join_all(entries.iter().filter(|entry| entry.outcome.initialized()).map(|entry| entry.settled.wait())).await;
    }

    async fn probe(&self) {
        self.executor.probe().await;
        if self.executor.health().is_answering {
            let orphans = std::mem::take(&mut *self.orphans.lock().expect("nothing panics under this lock"));
            join_all(orphans.into_iter().map(|job_id| self.executor.kill(job_id))).await;
        }
        self.update_taking();
    }

    async fn keep_probing(&self) {
        loop {
            sleep(PROBE).await;
            self.probe().await;
        }
    }

    /// The first worker starts even if the executor is away, as there may be attempts to inherit.
    async fn keep_working(self: &Arc<Self>) {
        let mut is_taking = self.is_taking.subscribe();
        loop {
            let has_left = AtomicBool::new(false);
            let leaving = async {
                self.executor_leaves().await;
                has_left.store(true, Relaxed);
            };
            if let Err(error) = self.worker().run_until(leaving).await {
                tracing::error!(app = self.executor.app, address = %self.executor.address, "cannot serve the executor: {error}");
            }
            self.is_working.store(false, Relaxed);
            // An operator's drain lasts until the executor has been away.
            drop(is_taking.wait_for(|is_taking| !is_taking || has_left.load(Relaxed)).await);
            drop(is_taking.wait_for(|is_taking| *is_taking).await);
            self.is_working.store(true, Relaxed);
        }
    }

    async fn executor_leaves(&self) {
        loop {
            sleep(PROBE).await;
            let is_away = self.executor.health().is_dead() || !self.is_registered.load(Relaxed);
            if is_away && self.gateway.ledger.of_executor(self.executor.id).is_empty() {
                return;
            }
        }
    }

    fn worker(self: &Arc<Self>) -> Worker {
        let (config, Executor { id, group, address, .. }) = (&self.gateway.config, &*self.executor);
        let (gateway, identity, stand_in) = (self.gateway.clone(), *id, self.clone());
        let relay = Relay {
            identity,
            can_run: [Capability::AnyHandler]
                .into_iter()
                .chain(config.passes_glue.then_some(Capability::Shell))
                .collect(),
            is_taking: self.is_taking.subscribe(),
            on_recorded: Box::new(move |token| gateway.ledger.settle(protocol::log_id(identity, token))),
        };
        let worker = Worker::new(&config.nats)
            .namespace(config.namespace.as_str())
            .group(group.as_str())
            .name(address.to_string());
        worker.slots(config.slots).grace(NO_END).log_level(LevelFilter::OFF).relay(relay, move |context| {
            let stand_in = stand_in.clone();
            async move {
                stand_in
                    .has_ended
                    .run_until_cancelled(attempt::relay(&stand_in, &context))
                    .await
                    .context("it was handed over")?
            }
        })
    }
}
