//! What a replica knows about its own health and its peers'.

use std::{collections::BTreeMap, time::Duration};

use tickwheel_common::{Span, Timestamp, api::ReplicaView, wire::ProcessId};

use super::{Beacon, Demand, FleetView, Machine, Output, next_multiple};

const BEACON: Duration = Duration::from_millis(200);
const DEMAND_GAP: Duration = Duration::from_millis(2);
/// A peer, or Redis, that has said nothing for this long is reported as gone.
const SILENCE: Duration = Duration::from_millis(1500);

const TELL_OF_LOSS: Duration = Duration::from_hours(1);

pub(super) struct Peers {
    own: ReplicaView,
    pub beacon_at: Duration,
    pub warnings: Vec<String>,
    /// When Redis was last found to have gone back, on both clocks.
    pub lost_writes: Option<(Duration, Timestamp)>,
    released: bool,
    /// What the last beacon said, and when it was sent.
    told: (Vec<Demand>, Duration),
    heard: BTreeMap<ProcessId, (Duration, Beacon)>,
}

impl Peers {
    pub fn new(own: ReplicaView) -> Self {
        Self {
            own,
            beacon_at: Duration::ZERO,
            warnings: Vec::new(),
            lost_writes: None,
            released: false,
            told: Default::default(),
            heard: BTreeMap::new(),
        }
    }

    pub fn is_alone(&self) -> bool {
        self.heard.is_empty()
    }

    pub fn demand(&self) -> impl Iterator<Item = &Demand> {
        self.heard.values().flat_map(|(_, beacon)| &beacon.demand)
    }

    pub fn count_garbage(&mut self, cause: String) {
        self.own.garbage += 1;
        if self.own.garbage.is_power_of_two() {
            tracing::warn!(total = self.own.garbage, "ignored a message that cannot be read: {cause}");
        }
        self.own.last_garbage = Some(cause);
    }

    /// Tells the others at once, so that the partition does not wait for their next survey.
    pub fn announce_release(&mut self) {
        (self.released, self.beacon_at) = (true, Duration::ZERO);
    }
}

/// What the rest of the replica has to know at all times.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Health {
    pub redis_error: Option<String>,
    pub redis_answers: bool,
    pub nats_answers: bool,
    /// How far Redis's clock is ahead of this host's.
    pub skew: Span,
    pub clock_distrusted: bool,
    pub stopping: bool,
    /// Partitions that have been without a holder for longer than a takeover lasts.
    pub unserved: usize,
    /// A partition of this replica is waiting for Redis.
    pub stalled: bool,
    /// This replica holds the first partition, and with it the job of reading the feeds.
    pub reads_feeds: bool,
}

/// The fleet and the replicas, as this one has heard them.
pub(crate) struct Inspection {
    pub fleet: FleetView,
    pub replicas: Vec<Beacon>,
}

impl Machine {
    pub fn health(&self) -> Health {
        Health {
            redis_error: self.leases.error.clone(),
            redis_answers: self.leases.answered_at.is_some_and(|at| self.elapsed < at + SILENCE.max(self.tuning.lease)),
            nats_answers: self.fleet.is_listening(self.elapsed),
            skew: self.clock.skew,
            clock_distrusted: self.clock.distrusted,
            stopping: self.leases.stopping,
            unserved: self.leases.unserved(self.elapsed.saturating_sub(self.tuning.lease * 3)),
            stalled: self.partitions.iter().flatten().any(|held| held.is_stalled(self.elapsed)),
            reads_feeds: self.partitions[0].as_ref().is_some_and(|first| !first.is_leaving()),
        }
    }

    pub fn inspect(&self) -> Inspection {
        let others = self.peers.heard.values().map(|(_, beacon)| beacon.clone());
        Inspection { fleet: self.fleet.view(), replicas: [self.beacon()].into_iter().chain(others).collect() }
    }

    fn beacon(&self) -> Beacon {
        let held = self.partitions.iter().enumerate().filter(|(_, held)| held.as_ref().is_some_and(|held| held.loaded));
        let loss = self.peers.lost_writes.filter(|&(at, _)| self.elapsed < at + TELL_OF_LOSS).map(|(_, time)| {
            format!("at {time} Redis had lost writes that it had confirmed, so runs may be missing or repeated; check its AOF and replicas")
        });
        Beacon {
            replica: self.id,
            sent_at: self.elapsed,
            released: self.peers.released,
            view: ReplicaView { partitions: held.map(|(number, _)| number as u8).collect(), ..self.peers.own.clone() },
            problems: [self.starved_lanes(), self.peers.warnings.clone(), Vec::from_iter(loss)].concat(),
            demand: self.dispatcher.demand(),
        }
    }

    /// Sends the next beacon soon if priorities are in use and peers would act on what has changed.
    pub(super) fn tell_of_demand(&mut self) {
        if self.peers.is_alone() {
            return;
        }
        let (demand, (told, told_at)) = (self.dispatcher.demand(), &self.peers.told);
        if demand != *told && demand.iter().chain(told).chain(self.peers.demand()).any(|it| it.priority != 0) {
            self.peers.beacon_at = self.peers.beacon_at.min(*told_at + DEMAND_GAP);
        }
    }

    pub(super) fn send_beacon(&mut self) {
        if self.elapsed < self.peers.beacon_at {
            return;
        }
        let beacon = self.beacon();
        self.peers.told = (beacon.demand.clone(), self.elapsed);
        self.outputs.push(Output::Beacon(beacon));
        // Until it hears itself the replica takes no lease, so it asks more often.
        let period = if self.fleet.is_listening(self.elapsed) { BEACON } else { BEACON / 10 };
        (self.peers.released, self.peers.beacon_at) = (false, next_multiple(self.elapsed, period));
        self.peers.heard.retain(|_, (at, _)| self.elapsed < *at + SILENCE);
    }

    pub(super) fn on_beacon(&mut self, beacon: Beacon) {
        if beacon.replica != self.id {
            if beacon.released {
                self.leases.survey_now();
            }
            self.dispatcher.due = true;
            if self.peers.heard.insert(beacon.replica, (self.elapsed, beacon)).is_none() {
                self.on_company();
            }
        } else if self.fleet.on_echo(beacon.sent_at, self.elapsed) {
            self.call_roll();
            self.leases.survey_now();
        }
    }
}
