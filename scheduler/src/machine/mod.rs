//! Every decision of a replica, without I/O: the time and events go in, and writes and messages come out.
//!
//! Memory runs ahead of Redis. What depends on a write (a grant, a confirmation, a reply) waits in its partition's
//! mail until the commit has passed the lease check, and a failed check drops the partition's memory.
//!
//! The methods of [`Machine`] are spread over the files here, in the order of a run's life: `commands`, then `firing`,
//! `timers` or `triggers`, then `queueing`, `turns`, `dispatch`, `attempts`, `endings` and `committing`. `tasks` spreads a
//! run that has several, `loading` brings jobs into memory, and `leases` partitions.

mod attempts;
mod auditing;
mod calendars;
mod cancelling;
mod clock;
mod commands;
mod committing;
mod dispatch;
mod edits;
mod endings;
mod entry;
mod firing;
mod fleet;
mod fleet_view;
mod health;
mod history;
mod io;
mod lane;
mod leases;
mod limits;
mod line;
mod loading;
mod misfires;
mod outbox;
mod partition;
mod queueing;
mod routing;
mod sharing;
mod tallies;
mod tasks;
#[cfg(test)]
mod tests;
mod timer_window;
mod timers;
mod triggers;
mod turns;
mod watching;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use rand::{SeedableRng, rngs::SmallRng};
use slotmap::SlotMap;
use tickwheel_common::{
    Name, Timestamp,
    api::ReplicaView,
    run::RunId,
    wire::{Grant, Orders, ProcessId, split_by_size},
};

use self::{
    clock::Clock,
    dispatch::Dispatcher,
    entry::{Entry, JobKey, Live},
    fleet::Fleet,
    health::Peers,
    leases::Leases,
    partition::Partition,
};
pub(crate) use self::{
    fleet_view::FleetView,
    health::{Health, Inspection},
    io::*,
    tallies::{BOUNDS, ByGroup, Histogram, Tally, Waiting},
};
use crate::{Tuning, hash::HashMap};

/// How often silent workers and unwritten fires are looked for.
const SWEEP: Duration = Duration::from_millis(100);
/// How many jobs one step wakes, so that the first runs of a burst start while the rest are still being fired.
const WAKES_A_STEP: usize = 512;

pub(crate) struct Machine {
    id: ProcessId,
    tuning: Tuning,
    random: SmallRng,
    /// The monotonic clock, which measures every timeout.
    elapsed: Duration,
    /// Redis's time, which decides what is due.
    now: Timestamp,
    clock: Clock,
    leases: Leases,
    peers: Peers,
    store_full: bool,

    /// Indexed by number; `None` where another replica holds the lease.
    partitions: Vec<Option<Box<Partition>>>,
    /// The jobs that are due soon, have open runs or were just used.
    jobs: SlotMap<JobKey, Box<Entry>>,
    names: HashMap<Name, JobKey>,
    /// Running attempts, a window of each job's waiting runs, and runs that are yet to be written.
    runs: HashMap<RunId, Box<Live>>,
    wakes: BTreeMap<Timestamp, Vec<JobKey>>,
    /// Jobs whose fire is not written yet, by the time to look at them again.
    unwritten: VecDeque<(Duration, JobKey)>,

    tallies: ByGroup<Tally>,
    fleet: Fleet,
    dispatcher: Dispatcher,
    sweep_at: Duration,
    roll_call: bool,
    outbox: HashMap<ProcessId, Orders>,
    outputs: Vec<Output>,
}

impl Machine {
    /// `view` describes this process to its peers.
    pub fn new(id: ProcessId, view: ReplicaView, partitions: u16, tuning: Tuning) -> Self {
        Self {
            id,
            random: SmallRng::seed_from_u64(id),
            elapsed: Duration::ZERO,
            now: Timestamp::default(),
            clock: Clock::default(),
            leases: Leases::new(partitions),
            peers: Peers::new(view),
            store_full: false,
            partitions: (0..partitions).map(|_| None).collect(),
            jobs: SlotMap::with_key(),
            names: HashMap::default(),
            runs: HashMap::default(),
            wakes: BTreeMap::new(),
            unwritten: VecDeque::new(),
            tallies: ByGroup::default(),
            fleet: Fleet::new(tuning.worker_timeout),
            dispatcher: Dispatcher::default(),
            sweep_at: Duration::ZERO,
            roll_call: false,
            outbox: HashMap::default(),
            outputs: Vec::new(),
            tuning,
        }
    }

    fn set_time(&mut self, elapsed: Duration) {
        self.elapsed = elapsed;
        self.now = self.clock.time_at(elapsed);
    }

    pub fn handle(&mut self, elapsed: Duration, input: Input) {
        self.set_time(elapsed);
        match input {
            Input::Report(crew, report) if self.fleet.admits(report.worker, &crew) => self.on_report(report),
            Input::Report(..) => {
                self.peers.count_garbage("a report came under the groups of another worker".to_owned())
            }
            Input::Beacon(beacon) => self.on_beacon(beacon),
            Input::Garbage(cause) => self.peers.count_garbage(cause),
            Input::Request(ticket, request) => self.on_request(ticket, request),
            Input::Surveyed(survey) => self.on_survey(survey),
            Input::Conditions { store_full, warnings } => {
                (self.store_full, self.peers.warnings) = (store_full, warnings)
            }
            Input::Acquired(partition, snapshot) => self.on_acquired(partition, *snapshot),
            Input::Loaded(partition, loaded) => self.on_loaded(partition, loaded),
            Input::Committed(partition) => self.on_committed(partition),
            Input::Fenced(partition) => self.on_fenced(partition),
            Input::Delivered(partition, outcomes) => self.on_delivered(partition, outcomes),
            Input::Stop => self.leases.stop(),
        }
    }

    /// Acts on the time and on all that was handled since the last step.
    pub fn step(&mut self, elapsed: Duration) -> Vec<Output> {
        self.set_time(elapsed);
        self.keep_leases();
        self.send_beacon();
        if self.elapsed >= self.sweep_at {
            self.sweep_at = next_multiple(self.elapsed, SWEEP);
            self.give_up_on_silent_workers();
            self.hurry_unfired();
            self.hurry_unwritten_fires();
            self.tidy_lanes();
            self.dispatcher.due = true;
            if std::mem::take(&mut self.roll_call) {
                self.outputs.push(Output::Orders(
                    Audience::AllWorkers,
                    Orders { replica: self.id, roll_call: true, ..Orders::default() },
                ));
            }
        }
        self.send_orders();
        self.wake_jobs();
        self.dispatch();
        for partition in 0..self.partitions.len() {
            self.deliver(partition as u8);
            self.start_io(partition as u8);
        }
        std::mem::take(&mut self.outputs)
    }

    pub fn next_due_at(&self) -> Option<Duration> {
        self.wakes.first_key_value().map(|(&time, _)| self.clock.elapsed_at(time))
    }

    /// When to step again if no input comes first.
    pub fn wake_at(&self) -> Duration {
        let commits = self.partitions.iter().flatten().filter_map(|partition| partition.next_commit_at());
        // At rest, the sweep comes with the next beacon.
        let has_work =
            self.roll_call || !self.runs.is_empty() || !self.unwritten.is_empty() || self.dispatcher.lined_up > 0;
        [self.next_due_at(), self.leases.survey_at(), self.dispatcher.wake_at(), has_work.then_some(self.sweep_at)]
            .into_iter()
            .flatten()
            .chain(commits)
            .fold(self.peers.beacon_at, Duration::min)
    }

    fn wake_jobs(&mut self) {
        for _ in 0..WAKES_A_STEP {
            let Some(mut first) = self.wakes.first_entry().filter(|first| *first.key() <= self.now) else { return };
            let (time, key) = (*first.key(), first.get_mut().pop());
            if first.get().is_empty() {
                first.remove();
            }
            if let Some(key) = key
                && let Some(entry) = self.jobs.get_mut(key)
                && entry.wake_at == time
            {
                entry.wake_at = Timestamp::MAX;
                self.service(key);
            }
        }
    }

    /// Has [`service`](Self::service) called for a job no later than `time`.
    fn wake(&mut self, key: JobKey, time: Timestamp) {
        let entry = &mut self.jobs[key];
        if time < entry.wake_at {
            entry.wake_at = time;
            self.wakes.entry(time).or_default().push(key);
        }
    }

    /// Moves a job on as far as it can go. It is called after anything about the job changes, and is safe at any time.
    fn service(&mut self, key: JobKey) {
        let partition = self.partition(self.jobs[key].partition);
        if partition.is_leaving() || self.park_if_stalled(key) {
            return;
        }
        self.follow_plan(key);
        self.fire(key);
        self.fire_timers(key);
        self.tend_lines(key);
        self.note_if_idle(key);
    }

    fn partition(&mut self, number: u8) -> &mut Partition {
        self.partitions[usize::from(number)].as_mut().expect("jobs and runs leave memory with their partition")
    }

    /// Whether this replica is the one to act for a partition. Workers repeat what gets no answer.
    fn serves(&self, number: u8) -> bool {
        self.partitions
            .get(usize::from(number))
            .and_then(Option::as_ref)
            .is_some_and(|held| held.is_serving(self.elapsed))
    }

    /// Has workers repeat what they hold, a few milliseconds from now so that one call serves many partitions.
    fn call_roll(&mut self) {
        self.roll_call = true;
        self.sweep_at = self.sweep_at.min(self.elapsed + Duration::from_millis(5));
    }

    fn send_orders(&mut self) {
        for (worker, mut orders) in self.outbox.drain() {
            for grants in split_by_size(std::mem::take(&mut orders.grants), Grant::size) {
                let orders = Orders { replica: self.id, grants, ..std::mem::take(&mut orders) };
                self.outputs.extend(self.fleet.address(worker).map(|to| Output::Orders(to, orders)));
            }
        }
    }
}

/// Periodic work falls on multiples of its period, so that all of it shares one wake-up and one `fsync`.
fn next_multiple(elapsed: Duration, period: Duration) -> Duration {
    Duration::from_micros(((elapsed.as_micros() / period.as_micros() + 1) * period.as_micros()) as u64)
}
