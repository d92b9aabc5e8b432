//! The workers that this replica has heard, and which of them can take a run.

use std::{collections::BTreeSet, ops::Bound, time::Duration};

use smol_str::SmolStr;
use tickwheel_common::{
    Name,
    action::Capability,
    api::WorkerView,
    job::Job,
    nats::Crew,
    run::RunId,
    wire::{ProcessId, Profile, Report, Token, relayed},
};

use super::{Audience, FleetView, fleet_view::ANY_HANDLER};
use crate::{hash::HashMap, obstacle::Obstacle};

/// A longer pause between a replica's own beacons means that it may have missed heartbeats too.
const ECHO_GAP: Duration = Duration::from_millis(900);
/// After this long without hearing itself, a replica counts as cut off from NATS.
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);
/// Every live worker has answered a roll call by then.
const ROLL_CALL: Duration = Duration::from_millis(300);
const FORGET_AFTER: Duration = Duration::from_mins(1);
const MOST_IN_AN_OFFER: u32 = 512;

pub(super) struct Fleet {
    timeout: Duration,
    workers: HashMap<ProcessId, Worker>,
    /// Each group's members, in the order of their names.
    groups: HashMap<Name, BTreeSet<(SmolStr, ProcessId)>>,
    /// Every message of the time between these two has been heard.
    listened: Option<(Duration, Duration)>,
}

#[derive(Default)]
pub(super) struct Worker {
    /// Unknown until it is heard.
    crew: Option<Crew>,
    profile: Option<Profile>,
    heard_at: Duration,
    seq: u64,
    heartbeat_seq: u64,
    free: u32,
    /// When it last had a free slot.
    pub had_room_at: Duration,
    listening: bool,
    draining: bool,
    gone: bool,
    /// Runs in unanswered offers to its own subject.
    offered: u32,
    /// Offers in a row that it has let down, and until when it therefore gets none.
    strikes: u32,
    shunned_until: Duration,
    /// Its running attempts in this replica's partitions.
    pub attempts: HashMap<Token, RunId>,
    /// Claims that it drops when it hears of their refusal, so that granting a repeat would lose an attempt.
    pub refused: BTreeSet<Token>,
}

impl Worker {
    pub fn name(&self) -> &str {
        self.profile.as_ref().map_or("", |profile| &profile.name)
    }

    pub fn is_shunned(&self, elapsed: Duration) -> bool {
        elapsed < self.shunned_until
    }

    pub fn can_run(&self, needs: &Capability) -> bool {
        !self.draining && self.profile.as_ref().is_some_and(|profile| needs.is_among(&profile.can_run))
    }

    pub fn credit(&self, elapsed: Duration) -> u32 {
        if self.is_shunned(elapsed) { 0 } else { self.free.saturating_sub(self.offered) }
    }
}

/// Where to send an offer, and how many runs it may have.
pub(super) struct Taker {
    /// `None` is the group's queue.
    pub worker: Option<ProcessId>,
    pub runs: u32,
}

impl Fleet {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, workers: HashMap::default(), groups: HashMap::default(), listened: None }
    }

    pub fn is_listening(&self, elapsed: Duration) -> bool {
        self.listened.is_some_and(|(_, until)| elapsed < until + CUT_OFF_AFTER)
    }

    /// Takes in the replica's own beacon. Returns whether it ends a time in which the replica was deaf.
    pub fn on_echo(&mut self, sent_at: Duration, elapsed: Duration) -> bool {
        let unbroken = self.listened.filter(|&(_, until)| elapsed < until + ECHO_GAP);
        let sent_at = sent_at.min(elapsed);
        self.listened = Some(unbroken.map_or((elapsed, sent_at), |(since, until)| (since, until.max(sent_at))));
        unbroken.is_none()
    }

    /// For how long the worker has said nothing while this replica was listening.
    pub fn silence(&self, worker: &Worker) -> Duration {
        self.listened.map_or(Duration::ZERO, |(since, until)| until.saturating_sub(since.max(worker.heard_at)))
    }

    fn is_live(&self, worker: &Worker) -> bool {
        worker.profile.is_some() && !worker.gone && self.silence(worker) < self.timeout
    }

    pub fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.workers.values()
    }

    pub fn worker(&self, id: ProcessId) -> Option<&Worker> {
        self.workers.get(&id)
    }

    /// A worker stays with the crew of its first report, so that no other can speak for it.
    pub fn admits(&mut self, id: ProcessId, crew: &Crew) -> bool {
        self.workers.entry(id).or_default().crew.get_or_insert_with(|| crew.clone()) == crew
    }

    pub fn address(&self, id: ProcessId) -> Option<Audience> {
        Some(Audience::Worker(self.workers.get(&id)?.crew.clone()?, id))
    }

    pub fn on_report(&mut self, report: &Report, elapsed: Duration) {
        let worker = self.workers.entry(report.worker).or_default();
        worker.heard_at = elapsed;
        if report.seq > worker.seq {
            if worker.free.max(report.free) > 0 || !report.results.is_empty() {
                worker.had_room_at = elapsed;
            }
            (worker.seq, worker.free, worker.listening) = (report.seq, report.free, report.listening);
        }
        let Some(heartbeat) = &report.heartbeat else { return };
        if report.seq > worker.heartbeat_seq {
            (worker.heartbeat_seq, worker.draining, worker.gone) = (report.seq, heartbeat.draining, heartbeat.gone);
            // A relay's next process may have other settings.
            if let Some(profile) = worker.profile.as_mut().filter(|_| relayed::is(heartbeat.next_token)) {
                (profile.slots, profile.can_run) = (heartbeat.profile.slots, heartbeat.profile.can_run.clone());
                profile.can_run.sort();
            }
        }
        let later = worker.refused.split_off(&heartbeat.next_token);
        let still_held = heartbeat.claimed.iter().copied().filter(|token| worker.refused.contains(token));
        worker.refused = still_held.chain(later).collect();
        if worker.profile.is_none() {
            let profile = worker.profile.insert(heartbeat.profile.clone());
            profile.can_run.sort();
            tracing::info!(worker = ?profile.name, slots = profile.slots, "a worker joined");
            for group in &profile.groups {
                self.groups.entry(group.clone()).or_default().insert((profile.name.clone(), report.worker));
            }
        }
    }

    pub fn set_attempt(&mut self, id: ProcessId, token: Token, run: Option<RunId>) {
        // An unknown worker may have been forgotten, which says no more than that it has been silent that long.
        let heard_at = self.listened.map_or(Duration::ZERO, |(_, until)| until.saturating_sub(FORGET_AFTER));
        let worker = self.workers.entry(id).or_insert_with(|| Worker { heard_at, ..Worker::default() });
        match run {
            Some(run) => worker.attempts.insert(token, run),
            None => worker.attempts.remove(&token),
        };
    }

    pub fn note_refusal(&mut self, id: ProcessId, token: Token) {
        self.workers.entry(id).or_default().refused.insert(token);
    }

    pub fn forget_partition(&mut self, partition: u8) {
        self.workers.values_mut().for_each(|worker| worker.attempts.retain(|_, run| run.partition() != partition));
    }

    pub fn forget_the_long_silent(&mut self) {
        let is_forgotten =
            |worker: &Worker| worker.attempts.is_empty() && self.silence(worker) > FORGET_AFTER.max(self.timeout);
        let forgotten: Vec<_> =
            self.workers.iter().filter(|(_, worker)| is_forgotten(worker)).map(|(&id, _)| id).collect();
        for id in forgotten {
            let member = (self.workers.remove(&id).map_or_default(|worker| worker.name().into()), id);
            self.groups.retain(|_, members| !(members.remove(&member) && members.is_empty()));
        }
    }

    /// The worker's name, if it may run `job`.
    pub fn name_if_able(&self, id: ProcessId, job: &Job) -> Option<SmolStr> {
        let profile = self.workers.get(&id)?.profile.as_ref()?;
        let is_meant =
            profile.groups.contains(&job.group) && job.worker.as_ref().is_none_or(|name| *name == profile.name);
        (is_meant && job.action.capability().is_among(&profile.can_run)).then(|| profile.name.clone())
    }

    /// A group's live workers, or those of one name, in the order of their names.
    pub fn members(
        &self,
        group: &Name,
        named: Option<&SmolStr>,
    ) -> impl Iterator<Item = (ProcessId, &Worker)> + Clone + use<'_> {
        let range = named.map_or((Bound::Unbounded, Bound::Unbounded), |name| {
            (Bound::Included((name.clone(), 0)), Bound::Included((name.clone(), ProcessId::MAX)))
        });
        let members = self.groups.get(group).map(|members| members.range(range)).into_iter().flatten();
        members.map(|&(_, id)| (id, &self.workers[&id])).filter(|(_, worker)| self.is_live(worker))
    }

    /// The workers that could run `job` if they had a slot.
    pub fn able(&self, job: &Job) -> impl Iterator<Item = (ProcessId, &Worker)> + Clone + use<'_> {
        self.members_for(&job.group, job.worker.as_ref(), job.action.capability())
    }

    pub fn members_for(
        &self,
        group: &Name,
        named: Option<&SmolStr>,
        needs: Capability,
    ) -> impl Iterator<Item = (ProcessId, &Worker)> + Clone + use<'_> {
        self.members(group, named).filter(move |(_, worker)| worker.can_run(&needs))
    }

    /// Whether every live worker has had time to be heard.
    pub fn is_complete(&self, elapsed: Duration) -> bool {
        self.listened.is_some_and(|(since, _)| since + ROLL_CALL < elapsed && self.is_listening(elapsed))
    }

    /// Whether a worker will take nothing more.
    pub fn has_left(&self, id: ProcessId, elapsed: Duration) -> bool {
        match self.workers.get(&id).filter(|worker| worker.profile.is_some()) {
            Some(worker) => worker.draining || !self.is_live(worker),
            None => self.is_complete(elapsed) && self.silence(&Worker::default()) >= self.timeout,
        }
    }

    /// Why no worker would take a run of `job` now.
    pub fn obstacle(&self, job: &Job, elapsed: Duration) -> Option<Obstacle> {
        let members = self.members(&job.group, job.worker.as_ref()).filter(|(_, worker)| !worker.draining);
        let is_held_up = self.is_complete(elapsed) && self.able(job).all(|(_, worker)| worker.credit(elapsed) == 0);
        let needs = job.action.capability();
        is_held_up
            .then(|| Obstacle::among(members.map(|(_, worker)| worker.can_run(&needs))).unwrap_or(Obstacle::Slots))
    }

    /// Chooses who gets the next offer. `queued` runs are in unanswered offers to the group's queue.
    ///
    /// The queue picks a member at random, so it is used only when any member would do.
    pub fn taker(
        &self,
        group: &Name,
        needs: &Capability,
        queued: u32,
        mut use_queue: bool,
        elapsed: Duration,
    ) -> Option<Taker> {
        let (mut total, mut takers, mut best) = (0_u32, 0, (0, None));
        for (id, worker) in self.members(group, None) {
            let credit = if worker.can_run(needs) { worker.credit(elapsed) } else { 0 };
            use_queue &= worker.listening == (credit > 0);
            (total, takers, best) =
                (total.saturating_add(credit), takers + u32::from(credit > 0), best.max((credit, Some(id))));
        }
        let left = total.checked_sub(queued).filter(|&left| left > 0)?.min(MOST_IN_AN_OFFER);
        Some(if use_queue {
            Taker { worker: None, runs: left.min(total / takers) }
        } else {
            Taker { worker: best.1, runs: left.min(best.0) }
        })
    }

    pub fn add_offered(&mut self, id: ProcessId, runs: i32) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.offered = worker.offered.saturating_add_signed(runs);
        }
    }

    /// Keeps offers from a worker that did not take one, for longer each time.
    pub fn shun(&mut self, id: ProcessId, unanswered: bool, elapsed: Duration) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        if unanswered {
            (worker.free, worker.strikes) = (0, worker.strikes.max(3));
        }
        if worker.shunned_until <= elapsed {
            worker.shunned_until = elapsed + Duration::from_millis(10 << (2 * worker.strikes.min(5)));
            worker.strikes += 1;
        }
    }

    pub fn forgive(&mut self, id: ProcessId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            (worker.strikes, worker.shunned_until) = (0, Duration::ZERO);
        }
    }

    pub fn view(&self) -> FleetView {
        let live = self.workers.iter().filter(|(_, worker)| self.is_live(worker));
        let views = live.filter_map(|(id, worker)| {
            let Profile { name, groups, can_run, slots } = worker.profile.as_ref()?;
            let handlers = can_run.iter().filter_map(|can| match can {
                Capability::Handler(name) => Some(name.to_string()),
                Capability::AnyHandler => Some(ANY_HANDLER.to_owned()),
                Capability::Shell | Capability::Http => None,
            });
            Some(WorkerView {
                id: format!("{id:016x}"),
                name: name.to_string(),
                groups: groups.clone(),
                handlers: handlers.collect(),
                shell: can_run.contains(&Capability::Shell),
                http: can_run.contains(&Capability::Http),
                slots: *slots,
                busy: slots.saturating_sub(worker.free),
                draining: worker.draining,
            })
        });
        let mut workers: Vec<_> = views.collect();
        workers.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        FleetView(workers)
    }
}
