//! What the simulated processes share: the dice, the clocks, each one's condition, and the record.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::Range,
    panic::AssertUnwindSafe,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tickwheel_common::{Name, Span, Timestamp, wire::ProcessId};
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};

use super::{
    door::Published,
    network::Network,
    redis_link::{Redis, Route},
    replica,
    trial::{Options, Sabotage, Summary},
    worker,
    workload::Ledger,
};
use crate::{RedisUrl, store::Store};

pub const BEGINNING: Timestamp = Timestamp(1_800_000_000_000);
/// The first and the last due time. Callers and faults come until the last.
pub const SCHEDULES: (Timestamp, Timestamp) = (Timestamp(BEGINNING.0 + 2000), Timestamp(BEGINNING.0 + 9000));

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The place of one process, which outlasts its crashes.
pub struct Seat<Event> {
    pub name: String,
    pub process: RefCell<Option<(ProcessId, mpsc::UnboundedSender<Event>)>>,
    pub frozen_until: Cell<Instant>,
    pub cut_until: Cell<Instant>,
    /// It crashes at its next step.
    pub is_doomed: Cell<bool>,
}

impl<Event> Seat<Event> {
    fn all(role: &str, count: u64) -> Vec<Self> {
        let now = || Cell::new(Instant::now());
        let seat = |index| Self {
            name: format!("{role}-{index}"),
            process: RefCell::new(None),
            frozen_until: now(),
            cut_until: now(),
            is_doomed: Cell::new(false),
        };
        (0..count).map(seat).collect()
    }

    pub fn take(&self, id: ProcessId) -> mpsc::UnboundedReceiver<Event> {
        let (sender, inbox) = mpsc::unbounded_channel();
        self.process.replace(Some((id, sender)));
        inbox
    }

    pub fn id(&self) -> Option<ProcessId> {
        self.process.borrow().as_ref().map(|&(id, _)| id)
    }

    pub fn inbox(&self) -> Option<mpsc::UnboundedSender<Event>> {
        self.process.borrow().as_ref().map(|(_, inbox)| inbox.clone())
    }

    pub fn tell(&self, event: Event) {
        let _crashed = self.inbox().map(|inbox| inbox.send(event));
    }

    pub fn is_cut(&self) -> bool {
        Instant::now() < self.cut_until.get()
    }

    pub async fn thaw(&self) {
        while Instant::now() < self.frozen_until.get() {
            tokio::time::sleep_until(self.frozen_until.get()).await;
        }
    }
}

pub struct World {
    pub sabotage: Option<Sabotage>,
    pub partitions: u16,
    pub replicas: Vec<Seat<replica::Event>>,
    pub workers: Vec<Seat<worker::Event>>,
    pub network: Network,
    pub redis: Arc<Redis>,
    /// Each replica's way to Redis.
    pub routes: Vec<Arc<Route>>,
    pub published: RefCell<Vec<Published>>,
    pub ledger: RefCell<Ledger>,
    /// How far every host's clock is ahead of the ledger's.
    pub host_offset: Cell<Span>,
    /// The chance of a crash, and of a stall, before each thing that a process does.
    pub mishaps: f64,
    pub has_panicked: Notify,
    /// What healing still waits for.
    pub unfinished: RefCell<String>,
    is_calm: Cell<bool>,
    began: Instant,
    random: RefCell<SmallRng>,
    prints: bool,
    digest: Cell<u64>,
    counts: RefCell<BTreeMap<&'static str, u64>>,
}

impl World {
    pub fn new(seed: u64, options: &Options) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut one_of = |choices: [f64; 4]| choices[random.random_range(0..4)];
        let [loss, mishaps, redis_loss] =
            [[0.0, 0.01, 0.05, 0.15], [0.0, 0.0, 0.0005, 0.003], [0.0, 0.002, 0.01, 0.04]].map(&mut one_of);
        let redis = Arc::new(Redis::new(random.random(), redis_loss, options));
        let replicas = Seat::all("replica", random.random_range(1..=3));
        Self {
            sabotage: options.sabotage,
            partitions: random.random_range(1..=4),
            routes: replicas.iter().map(|_| Route::to(&redis)).collect(),
            replicas,
            workers: Seat::all("worker", random.random_range(1..=3)),
            network: Network::new(loss),
            redis,
            published: RefCell::default(),
            ledger: RefCell::new(Ledger::with_schedules(SCHEDULES)),
            host_offset: Cell::new(Span(0)),
            mishaps,
            has_panicked: Notify::new(),
            unfinished: RefCell::new("a caller has no answer".to_owned()),
            is_calm: Cell::new(true),
            began: Instant::now(),
            random: RefCell::new(random),
            prints: options.prints,
            digest: Cell::new(0),
            counts: RefCell::default(),
        }
    }

    /// The ledger's clock.
    pub fn now(&self) -> Timestamp {
        BEGINNING + Span(self.began.elapsed().as_millis() as i64)
    }

    pub fn host_time(&self) -> Timestamp {
        self.now() + self.host_offset.get()
    }

    pub fn roll(&self, range: Range<u64>) -> u64 {
        self.random.borrow_mut().random_range(range)
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.random.borrow_mut().random_bool(probability)
    }

    /// The same, but never before the faults begin or after they end.
    pub fn mischance(&self, probability: f64) -> bool {
        !self.is_calm.get() && self.chance(probability)
    }

    pub fn set_calm(&self, is_calm: bool) {
        self.is_calm.set(is_calm);
        self.redis.set_calm(is_calm);
    }

    pub fn store(&self, route: Arc<Route>) -> Store {
        Store::new(RedisUrl::of(Arc::new(route), "the model"), Name::DEFAULT_NAMESPACE, self.partitions)
    }

    pub fn store_for_checks(&self) -> Store {
        self.store(Route::to(&self.redis))
    }

    pub fn spawn(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) {
        tokio::task::spawn_local(self.clone().guard(task));
    }

    /// Tokio would hide a task's panic.
    pub async fn guard(self: Rc<Self>, task: impl Future<Output = ()>) {
        if AssertUnwindSafe(task).catch_unwind().await.is_err() {
            self.has_panicked.notify_one();
        }
    }

    /// Returns how many there have been.
    pub fn count(&self, what: &'static str) -> u64 {
        *self.counts.borrow_mut().entry(what).and_modify(|count| *count += 1).or_insert(1)
    }

    pub fn has_stepped_clocks(&self) -> bool {
        self.counts.borrow().keys().any(|what| what.contains("clock"))
    }

    pub fn trace(&self, who: &str, what: std::fmt::Arguments<'_>) {
        if self.prints {
            println!("{:6} {who}: {what}", (self.now() - BEGINNING).0);
        }
    }

    pub fn digest(&self, bytes: &[u8]) {
        self.digest.set(xxhash_rust::xxh3::xxh3_64_with_seed(bytes, self.digest.get() ^ self.now().0 as u64));
    }

    pub fn summary(&self) -> Summary {
        let (ledger, mut counts) = (self.ledger.borrow(), self.counts.take());
        let totals = [
            ("attempts", ledger.attempts.len()),
            ("attempts that ran again after their worker was lost", ledger.reruns()),
            ("runs given up for their lost attempts", ledger.given_up()),
            ("Redis requests or replies lost or late", self.redis.mishaps()),
            ("simulated seconds", self.began.elapsed().as_secs() as usize),
        ];
        counts.extend(totals.map(|(what, count)| (what, count as u64)));
        Summary { digest: self.digest.get(), counts }
    }
}
