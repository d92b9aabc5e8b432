//! NATS, as a network that loses, repeats, delays and reorders messages.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use tickwheel_common::{
    Span,
    wire::{self, Orders, ProcessId, Report},
};

use super::{
    replica,
    trial::Sabotage,
    worker,
    world::{Seat, World, millis},
};
use crate::machine::{Audience, Beacon, Input};

/// A heartbeat that takes longer than this is as good as lost.
const LATE_MS: u64 = 400;
/// With this many missing in a row, a replica may rightly give the worker up.
const FATAL_HEARTBEATS: u32 = 4;

pub struct Network {
    loss: f64,
    /// The seats of the workers that are in the queue group.
    pub listeners: RefCell<BTreeSet<usize>>,
    /// By worker and replica: the heartbeats missing in a row, and whether chance had a part in that.
    missed: RefCell<BTreeMap<(usize, usize), (u32, bool)>>,
}

impl Network {
    pub fn new(loss: f64) -> Self {
        Self { loss, listeners: RefCell::default(), missed: RefCell::default() }
    }
}

impl World {
    /// After how many milliseconds each copy of a message arrives.
    pub fn journeys<A, B>(&self, from: &Seat<A>, to: &Seat<B>) -> Vec<u64> {
        let loss = self.network.loss;
        let copies = match () {
            () if from.is_cut() || to.is_cut() => return Vec::new(),
            () if self.mischance(loss) => ("messages lost", 0),
            () if self.mischance(loss) => ("messages repeated", 2),
            () => ("messages sent once", 1),
        };
        self.count(copies.0);
        let delay = |_| match self.mischance(loss) {
            false => self.roll(0..3),
            true => {
                self.count("messages delayed");
                self.roll(0..if self.chance(0.2) { 8000 } else { LATE_MS })
            }
        };
        (0..copies.1).map(delay).collect()
    }

    /// Returns whether a copy arrives in good time.
    pub fn carry<A, B: 'static>(&self, from: &Seat<A>, to: &Seat<B>, event: impl Fn() -> B) -> bool {
        let Some(inbox) = to.inbox() else { return false };
        let journeys = self.journeys(from, to);
        for &delay in &journeys {
            let (inbox, event) = (inbox.clone(), event());
            if delay == 0 {
                let _crashed = inbox.send(event);
            } else {
                tokio::task::spawn_local(async move {
                    tokio::time::sleep(millis(delay)).await;
                    let _crashed = inbox.send(event);
                });
            }
        }
        journeys.iter().any(|&delay| delay <= LATE_MS)
    }

    fn encode(&self, message: &impl serde::Serialize) -> Vec<u8> {
        let mut bytes = wire::encode(message);
        while self.sabotage == Some(Sabotage::Checksum) && self.mischance(0.3) {
            let at = self.roll(0..bytes.len() as u64) as usize;
            bytes[at] = self.roll(0..256) as u8;
        }
        self.digest(&bytes);
        bytes
    }

    pub fn send_orders(&self, from: usize, audience: &Audience, orders: &Orders) {
        let (bytes, listeners) = (self.encode(orders), Vec::from_iter(self.network.listeners.borrow().iter().copied()));
        let member = listeners.get(self.roll(0..6) as usize % listeners.len().max(1));
        for (index, to) in self.workers.iter().enumerate() {
            let is_meant = match audience {
                Audience::Group(_) => member == Some(&index),
                Audience::Worker(_, id) => to.id() == Some(*id),
                Audience::AllWorkers => true,
            };
            if is_meant {
                let orders = || worker::Event::Orders(wire::decode(&bytes).unwrap_or_default());
                self.carry(&self.replicas[from], to, orders);
            }
        }
    }

    pub fn send_beacon(&self, from: usize, beacon: &Beacon) {
        let bytes = self.encode(beacon);
        let input = || wire::decode(&bytes).map_or_else(Input::Garbage, Input::Beacon);
        for to in &self.replicas {
            self.carry(&self.replicas[from], to, || replica::Event::Input(input()));
        }
    }

    pub fn send_report(self: &Rc<Self>, from: usize, replica: Option<ProcessId>, report: &Report) {
        let (bytes, sender) = (self.encode(report), &self.workers[from]);
        let is_meant = |to: &Seat<_>| to.id().is_some_and(|id| replica.is_none_or(|meant| meant == id));
        for (index, to) in self.replicas.iter().enumerate().filter(|(_, to)| is_meant(to)) {
            let arrives = self.carry(sender, to, || {
                replica::Event::Input(
                    wire::decode(&bytes)
                        .map_or_else(Input::Garbage, |report| Input::Report(Default::default(), report)),
                )
            });
            if report.heartbeat.is_none() {
                continue;
            }
            let mut missed = self.network.missed.borrow_mut();
            let missed = missed.entry((from, index)).or_default();
            *missed = if arrives { (0, false) } else { (missed.0 + 1, missed.1 || !to.is_cut()) };
            if missed.0 >= FATAL_HEARTBEATS && missed.1 {
                self.note_disturbance(from, Span(0));
            }
        }
    }

    /// Notes that a worker may count as lost from now until `length` has passed and it has been heard again.
    pub fn note_disturbance(&self, worker: usize, length: Span) {
        let until = self.now() + length + Span::from_secs(2);
        self.ledger.borrow_mut().disturbances.push((self.workers[worker].name.clone(), self.now(), until));
    }
}
