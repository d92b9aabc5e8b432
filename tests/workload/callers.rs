//! What callers do, and what each answer lets them count on.

use std::{cell::RefCell, time::Duration};

use rand::{RngExt, rngs::SmallRng, seq::IndexedRandom};
use tickwheel_common::{Span, Timestamp, api::TimerOutcome, run::RunId};

use super::{Fate, KINDS, Ledger, Order, Params};

#[derive(Clone, Debug)]
pub enum Ask {
    /// Makes a plain job.
    Create,
    Trigger {
        params: Params,
        key: Option<String>,
    },
    /// A trigger that JetStream confirms.
    Publish {
        params: Params,
        key: Option<String>,
    },
    SetTimer {
        params: Params,
        key: String,
        at: Timestamp,
    },
    CancelTimer {
        key: String,
    },
    Pause,
    Resume,
    Cancel(RunId),
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Done,
    Run(RunId),
    Timer(TimerOutcome),
}

/// The ways into tickwheel.
pub trait Door {
    fn ledger(&self) -> &RefCell<Ledger>;

    /// The time, on the ledger's clock.
    fn now(&self) -> Timestamp;

    /// Asks once. With no answer it may have been done, or be done later.
    async fn ask(&self, job: &str, ask: Ask) -> Option<Answer>;

    async fn insist(&self, job: &str, ask: Ask) -> Answer {
        loop {
            match self.ask(job, ask.clone()).await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }
}

/// One caller with one errand.
pub struct Caller<'a, D> {
    pub door: &'a D,
    pub random: SmallRng,
}

impl<D: Door> Caller<'_, D> {
    pub async fn run(mut self) {
        match self.random.random_range(0..20) {
            0 => drop(self.trigger_while_paused().await),
            1..6 => drop(self.use_timer().await),
            _ => {
                let jobs = Vec::from_iter(KINDS.iter().filter(|kind| !kind.is_scheduled() && kind.name != "child"));
                let job = jobs.choose(&mut self.random).unwrap().name;
                self.trigger(job).await;
            }
        }
    }

    fn order(&mut self, job: &str, not_before: Timestamp) -> Params {
        let orders = &mut self.door.ledger().borrow_mut().orders;
        let order = orders.len() as u64 + 1;
        orders.insert(order, Order { job: job.to_owned(), fate: Fate::AtMostOnce, not_before, answer: None });
        Params { order, tenant: self.random.random_range(0..3) }
    }

    fn count_on(&self, params: Params, fate: Fate) {
        self.door.ledger().borrow_mut().orders.get_mut(&params.order).unwrap().fate = fate;
    }

    fn contradict(&self, what: String) {
        self.door.ledger().borrow_mut().contradictions.push(what);
    }

    async fn dawdle(&mut self) {
        tokio::time::sleep(Duration::from_millis(self.random.random_range(0..1500))).await;
    }

    pub async fn trigger(&mut self, job: &str) {
        // Several at once, or the limits would have nothing to hold back.
        let count = if job == "limited" { 4 } else { 1 };
        for _ in 0..count {
            let params = self.order(job, Timestamp(0));
            let key = self.random.random_bool(0.5).then(|| params.order.to_string());
            let ask = match self.random.random_bool(0.3) {
                true => Ask::Publish { params, key: key.clone() },
                false => Ask::Trigger { params, key: key.clone() },
            };
            let answer = match key {
                Some(_) => Some(self.door.insist(job, ask.clone()).await),
                None => self.door.ask(job, ask.clone()).await,
            };
            let Some(first) = answer else { continue };
            let story = format!("{ask:?} gave {first:?} at {}", self.door.now());
            self.door.ledger().borrow_mut().orders.get_mut(&params.order).unwrap().answer = Some(story);
            self.count_on(params, Fate::Once);
            if key.is_some() && self.random.random_bool(0.2) {
                self.dawdle().await;
                let second = self.door.insist(job, ask).await;
                if second != first {
                    self.contradict(format!("the key of {params:?} gave {first:?} and then {second:?}"));
                }
            }
        }
    }

    /// Sets a timer, and may then move it, cancel it or both.
    async fn use_timer(&mut self) -> Option<()> {
        let (mut pending, mut key) = (None, None);
        for _ in 0..self.random.random_range(1..=2) {
            let at = self.door.now() + Span(self.random.random_range(0..2500));
            let params = self.order("plain", Timestamp(0));
            self.door.ledger().borrow_mut().timers.insert(params.order, at);
            let key = key.get_or_insert(params.order.to_string()).clone();
            pending.inspect(|&earlier| self.count_on(earlier, Fate::AtMostOnce));
            let answer = self.door.ask("plain", Ask::SetTimer { params, key, at }).await?;
            let has_moved = answer == Answer::Timer(TimerOutcome::Moved);
            pending.inspect(|&earlier| self.count_on(earlier, if has_moved { Fate::Never } else { Fate::Once }));
            // The time of one that has fired, which makes this a repeat.
            let is_repeat = answer == Answer::Timer(TimerOutcome::AlreadyFired);
            self.count_on(params, if is_repeat { Fate::Never } else { Fate::Once });
            pending = if is_repeat { pending } else { Some(params) };
            self.dawdle().await;
        }
        let (params, key) = pending.zip(key).filter(|_| self.random.random_bool(0.5))?;
        self.count_on(params, Fate::AtMostOnce);
        match self.door.ask("plain", Ask::CancelTimer { key }).await? {
            Answer::Timer(TimerOutcome::Cancelled) => self.count_on(params, Fate::Never),
            Answer::Timer(TimerOutcome::AlreadyFired) => self.count_on(params, Fate::Once),
            other => self.contradict(format!("the timer of {params:?} was set, and its cancel gave {other:?}")),
        }
        Some(())
    }

    /// The job is its own, as a pause or a resume that got no answer may yet be carried out.
    async fn trigger_while_paused(&mut self) -> Option<()> {
        let job = &format!("held-{:x}", self.random.random::<u64>());
        self.door.insist(job, Ask::Create).await;

        self.door.ask(job, Ask::Pause).await?;
        for cancels in [false, true] {
            let params = self.order(job, Timestamp::MAX);
            let trigger = Ask::Trigger { params, key: Some(params.order.to_string()) };
            let Answer::Run(run) = self.door.insist(job, trigger).await else { unreachable!() };
            self.dawdle().await;
            if !cancels {
                self.count_on(params, Fate::Once);
            } else if self.door.ask(job, Ask::Cancel(run)).await.is_some() {
                self.count_on(params, Fate::Never);
            }
        }
        let now = self.door.now();
        for order in self.door.ledger().borrow_mut().orders.values_mut().filter(|order| order.job == *job) {
            order.not_before = now;
        }
        self.door.insist(job, Ask::Resume).await;
        Some(())
    }
}
