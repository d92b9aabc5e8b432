//! Offering ready runs to workers with free slots.

use std::{
    cell::LazyCell,
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

use tickwheel_common::{
    Name,
    job::Route,
    run::RunId,
    wire::{Decline, Offer, Orders, ProcessId, Report},
};

use super::{
    Audience, Demand, Machine, Output,
    entry::{JobKey, Phase},
    fleet::Worker,
    lane::{Lane, LaneId, Place},
    line::Line,
};
use crate::hash::HashMap;

/// An offer that has had no answer for this long is made again.
const OFFER_TIMEOUT: Duration = Duration::from_millis(300);
/// After the queue has picked a worker that let an offer down, the replica picks for this long.
const DIRECT_SPELL: Duration = Duration::from_secs(1);
const HURRIED_A_SWEEP: usize = 1024;
/// How many routed tasks in a row may wait for their own worker before a lane's turn ends.
const MOST_MISSES: usize = 64;
/// However many slots a group has, more runs than this on offer could not be answered in time.
const MOST_UNANSWERED: u32 = 4096;
const TIDY: Duration = Duration::from_secs(10);
const MOST_PROBLEMS: usize = 20;

#[derive(Default)]
pub(super) struct Dispatcher {
    groups: HashMap<Name, Group>,
    /// By id, which is also by age.
    offers: BTreeMap<u64, Pending>,
    last_offer: u64,
    last_turn: u64,
    tidy_at: Duration,
    /// How many lines the lanes have.
    pub lined_up: usize,
    /// Runs or slots may have become available.
    pub due: bool,
}

#[derive(Default)]
struct Group {
    lanes: HashMap<LaneId, Lane>,
    /// Lanes that were made while the group was being served.
    new_lanes: Vec<LaneId>,
    /// Runs in unanswered offers, and in those of them that went to the queue.
    unanswered: u32,
    queued: u32,
    direct_until: Duration,
    last_offer: u64,
}

struct Pending {
    sent_at: Duration,
    group: Name,
    worker: Option<ProcessId>,
    runs: Vec<RunId>,
}

impl Dispatcher {
    pub fn wake_at(&self) -> Option<Duration> {
        let expiry = self.offers.first_key_value().map(|(_, oldest)| oldest.sent_at + OFFER_TIMEOUT);
        if self.due { Some(Duration::ZERO) } else { expiry }
    }

    fn lanes(&self) -> impl Iterator<Item = (&Name, &LaneId, &Lane)> {
        self.groups.iter().flat_map(|(name, group)| group.lanes.iter().map(move |(id, lane)| (name, id, lane)))
    }

    pub fn demand(&self) -> Vec<Demand> {
        let waiting = self.lanes().filter(|(_, id, lane)| lane.lacks_slots && id.worker.is_none());
        let mut demand = Vec::from_iter(waiting.map(|(group, id, _)| Demand {
            group: group.clone(),
            needs: id.needs.clone(),
            priority: id.priority,
        }));
        demand.sort();
        demand
    }
}

impl Machine {
    /// Puts the line at `index` of a job in its lane with `join`, unless it is there.
    pub(super) fn line_up(&mut self, key: JobKey, index: usize, join: impl FnOnce(&mut Lane, Place)) {
        let entry = &mut self.jobs[key];
        let (priority, line) = (entry.current().map_or(0, |job| job.priority), &mut entry.lines[index]);
        if std::mem::replace(&mut line.in_lane, true) {
            return;
        }
        let group = self.dispatcher.groups.entry(line.terms().group.clone()).or_default();
        let lane = group.lanes.entry(LaneId::of(line, priority)).or_insert_with_key(|id| {
            group.new_lanes.push(id.clone());
            Lane::default()
        });
        join(lane, Place { job: key, line: line.id, partition: entry.partition, since: self.elapsed });
        (self.dispatcher.due, self.dispatcher.lined_up) = (true, self.dispatcher.lined_up + 1);
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.dispatcher.lined_up >= self.tuning.crowd
    }

    /// Fires some of the jobs whose turn is long in coming.
    pub(super) fn hurry_unfired(&mut self) {
        let (elapsed, lanes) =
            (self.elapsed, self.dispatcher.groups.values_mut().flat_map(|group| group.lanes.values_mut()));
        let keys = lanes.flat_map(|lane| std::iter::from_fn(move || lane.next_to_hurry(elapsed))).take(HURRIED_A_SWEEP);
        for key in keys.collect::<Vec<_>>() {
            if self.jobs.get(key).is_some_and(|entry| entry.is_held_back && self.serves(entry.partition)) {
                self.fire_in_turn(key);
            }
        }
    }

    pub(super) fn dispatch(&mut self) {
        while let Some((&id, oldest)) = self.dispatcher.offers.first_key_value()
            && oldest.sent_at + OFFER_TIMEOUT <= self.elapsed
        {
            if let Some(worker) = oldest.worker {
                self.fleet.shun(worker, true, self.elapsed);
            }
            self.close_offer(id, true);
        }
        if !std::mem::take(&mut self.dispatcher.due) {
            return;
        }
        let (elapsed, groups) = (self.elapsed, &mut self.dispatcher.groups);
        groups.retain(|_, group| !group.lanes.is_empty() || group.unanswered > 0 || elapsed < group.direct_until);
        let waiting = groups.iter().filter(|(_, group)| !group.lanes.is_empty());
        // Groups that share workers take turns at them.
        let mut waiting = Vec::from_iter(waiting.map(|(name, group)| (group.last_offer, name.clone())));
        waiting.sort_unstable_by_key(|&(last_offer, _)| last_offer);
        waiting.iter().for_each(|(_, group)| self.serve_group(group));
        self.tell_of_demand();
    }

    fn group(&mut self, name: &Name) -> &mut Group {
        self.dispatcher.groups.entry(name.clone()).or_default()
    }

    fn lane(&mut self, group: &Name, id: &LaneId) -> &mut Lane {
        self.group(group).lanes.get_mut(id).expect("a lane is removed only after its turn")
    }

    /// Gives turns to the lanes of the highest priority that can use one, and among them to that which has waited longest.
    fn serve_group(&mut self, name: &Name) {
        let group = self.group(name);
        group.new_lanes = group.lanes.keys().cloned().collect();
        let mut turns = BinaryHeap::new();
        loop {
            let group = self.group(name);
            turns.extend(group.new_lanes.drain(..).map(|id| (id.priority, Reverse(group.lanes[&id].last_turn), id)));
            let Some((priority, _, id)) = turns.pop() else { return };
            let has_moved = self.group(name).unanswered < MOST_UNANSWERED
                && !self.is_outranked(name, &id)
                && if id.routed { self.offer_routed(name, &id) } else { self.offer(name, &id) };
            let lacks_slots = self.has_room(name, &id) == Some(false);
            self.dispatcher.last_turn += 1;
            let (turn, lane) = (self.dispatcher.last_turn, self.lane(name, &id));
            lane.lacks_slots = lacks_slots;
            if lane.places().is_empty() {
                self.group(name).lanes.remove(&id);
            } else if has_moved {
                lane.last_turn = turn;
                turns.push((priority, Reverse(turn), id));
            }
        }
    }

    pub(super) fn workers_of(&self, group: &Name, lane: &LaneId) -> impl Iterator<Item = (ProcessId, &Worker)> {
        self.fleet.members_for(group, lane.worker.as_ref(), lane.needs.clone())
    }

    /// Whether any of a lane's workers has a free slot, if it has workers.
    fn has_room(&self, group: &Name, lane: &LaneId) -> Option<bool> {
        let mut rooms = self.workers_of(group, lane).map(|(_, worker)| worker.credit(self.elapsed) > 0);
        Some(rooms.next()? || rooms.any(|has_room| has_room))
    }

    /// Whether a peer has work of a higher priority for every slot that the lane could use.
    fn is_outranked(&self, group: &Name, lane: &LaneId) -> bool {
        let mut higher = self.peers.demand().filter(|other| other.priority > lane.priority && other.group == *group);
        higher.any(|other| self.workers_of(group, lane).all(|(_, worker)| worker.can_run(&other.needs)))
    }

    /// Gives the lane's next line its turn. `place` is called with a run that needs a worker, and says whether it has
    /// offered it. Returns whether the turn was used, or nothing if the lane is empty.
    fn take_turn(&mut self, group: &Name, lane: &LaneId, place: impl FnOnce(&mut Self, RunId) -> bool) -> Option<bool> {
        let is_crowded = self.is_crowded();
        let Place { job: key, line, .. } = self.lane(group, lane).pop_front(is_crowded)?;
        self.dispatcher.lined_up -= 1;
        let Some(is_held_back) = self.jobs.get(key).map(|entry| entry.is_held_back) else { return Some(true) };
        let is_served = self.serves(self.jobs[key].partition);
        if is_held_back && is_served {
            self.fire_in_turn(key);
        }
        self.jobs[key].lines.iter_mut().filter(|own| own.id == line).for_each(|own| own.in_lane = false);
        let is_used = match is_served.then(|| self.next_to_start(key, line)).flatten() {
            Some(run) if self.jobs[key].line(line).has_runs_of_tasks() => {
                self.spread(run);
                true
            }
            Some(run) => place(self, run),
            None => true,
        };
        self.service(key);
        Some(is_used)
    }

    /// Makes one offer that any able worker may have. Returns whether one had room.
    fn offer(&mut self, group: &Name, lane: &LaneId) -> bool {
        let (elapsed, own) = (self.elapsed, self.group(group));
        let (queued, use_queue) = (own.queued, own.direct_until <= elapsed);
        let Some(taker) = self.fleet.taker(group, &lane.needs, queued, use_queue, elapsed) else { return false };
        self.dispatcher.last_offer += 1;
        let (id, mut runs) = (self.dispatcher.last_offer, Vec::new());
        // A new lane may have a higher priority.
        while runs.len() < taker.runs as usize && self.group(group).new_lanes.is_empty() {
            let place = |machine: &mut Self, run| {
                machine.move_run(run, Phase::Offered(id));
                runs.push(run);
                true
            };
            if self.take_turn(group, lane, place).is_none() {
                break;
            }
        }
        match taker.worker {
            Some(worker) => self.fleet.add_offered(worker, runs.len() as i32),
            None => self.group(group).queued += runs.len() as u32,
        }
        self.send_offer(id, group, lane, taker.worker, runs);
        true
    }

    /// Offers tasks to the workers that their routes choose. Returns whether it did all it could in one turn.
    fn offer_routed(&mut self, group: &Name, lane: &LaneId) -> bool {
        let (mut offers, mut misses, mut turns) = (BTreeMap::<ProcessId, (u64, Vec<RunId>)>::new(), 0, 0);
        let (was_due, mut candidates) = (self.dispatcher.due, None);
        // A route that did not know of every worker would choose another.
        while self.fleet.is_complete(self.elapsed)
            && misses < MOST_MISSES
            && turns < MOST_UNANSWERED
            && self.has_room(group, lane) == Some(true)
        {
            let place = |machine: &mut Self, run| {
                let candidates = candidates.get_or_insert_with(|| machine.candidates(group, lane));
                let Some(worker) = machine.route(run, candidates) else { return false };
                let (id, runs) = offers.entry(worker).or_insert_with(|| {
                    machine.dispatcher.last_offer += 1;
                    (machine.dispatcher.last_offer, Vec::new())
                });
                runs.push(run);
                machine.move_run(run, Phase::Offered(*id));
                machine.count_offered(run, worker);
                true
            };
            let Some(is_used) = self.take_turn(group, lane, place) else { break };
            (misses, turns) = if is_used { (0, turns + 1) } else { (misses + 1, turns) };
        }
        for (worker, (id, runs)) in offers {
            self.send_offer(id, group, lane, Some(worker), runs);
        }
        // A line that misses lines up again, which is no news.
        self.dispatcher.due = was_due || turns > 0;
        turns == MOST_UNANSWERED
    }

    fn count_offered(&mut self, run: RunId, worker: ProcessId) {
        self.fleet.add_offered(worker, 1);
        let live = self.runs.get_mut(&run).expect("the caller has found it");
        let entry = &mut self.jobs[live.job];
        if entry.line_of(&live.open).route() == Route::BusyOver {
            entry.limiter.count_on(*live.counted_on.insert(worker), 1);
        }
    }

    fn send_offer(&mut self, id: u64, group: &Name, lane: &LaneId, worker: Option<ProcessId>, runs: Vec<RunId>) {
        if runs.is_empty() {
            return;
        }
        self.lane(group, lane).offered_at = Some(self.elapsed);
        let own = self.group(group);
        (own.last_offer, own.unanswered) = (id, own.unanswered + runs.len() as u32);
        self.dispatcher
            .offers
            .insert(id, Pending { sent_at: self.elapsed, group: group.clone(), worker, runs: runs.clone() });
        let orders = Orders {
            replica: self.id,
            offer: Some(Offer { id, needs: lane.needs.clone(), runs }),
            ..Orders::default()
        };
        let to = worker.map_or_else(|| Some(Audience::Group(group.clone())), |worker| self.fleet.address(worker));
        self.outputs.extend(to.map(|to| Output::Orders(to, orders)));
    }

    /// Closes the offers that a report answers. Its claims have been dealt with.
    pub(super) fn on_answers(&mut self, report: &Report) {
        for answer in &report.answers {
            match answer.declined {
                Some(Decline::Unable) => self.fleet.shun(report.worker, false, self.elapsed),
                Some(_) if report.free > 0 && report.claims.is_empty() => {
                    self.fleet.shun(report.worker, false, self.elapsed)
                }
                _ => self.fleet.forgive(report.worker),
            }
            self.close_offer(answer.offer, answer.declined.is_some());
        }
    }

    /// Returns an offer's unclaimed runs to their lines.
    fn close_offer(&mut self, id: u64, let_down: bool) {
        let Some(offer) = self.dispatcher.offers.remove(&id) else { return };
        let direct_until = self.elapsed + DIRECT_SPELL;
        self.group(&offer.group).unanswered -= offer.runs.len() as u32;
        match offer.worker {
            Some(worker) => self.fleet.add_offered(worker, -(offer.runs.len() as i32)),
            None => {
                let group = self.group(&offer.group);
                group.queued -= offer.runs.len() as u32;
                if let_down {
                    group.direct_until = direct_until;
                }
            }
        }
        for run in offer.runs.into_iter().rev() {
            if let Some(live) = self.runs.get(&run).filter(|live| live.phase == Phase::Offered(id)) {
                let (key, line) = (live.job, live.open.line());
                self.move_run(run, Phase::Waiting);
                // It keeps its turn, or its fire would grow old enough to be written.
                if let Some(index) = self.jobs[key].lines.iter().rposition(|own| own.id == line) {
                    self.line_up(key, index, Lane::push_front);
                }
                self.service(key);
            }
        }
        self.dispatcher.due = true;
    }

    /// A lane that no worker serves never gets a turn in which to drop the lines that have gone.
    pub(super) fn tidy_lanes(&mut self) {
        if self.elapsed < self.dispatcher.tidy_at {
            return;
        }
        self.dispatcher.tidy_at = self.elapsed + TIDY;
        let exists = |&Place { job: key, line, .. }: &Place| {
            self.jobs.get(key).is_some_and(|entry| entry.find_line(line).is_some())
        };
        for group in self.dispatcher.groups.values_mut() {
            for lane in
                group.lanes.values_mut().filter(|lane| lane.offered_at.is_none_or(|at| at + TIDY < self.elapsed))
            {
                self.dispatcher.lined_up -= lane.keep_only(exists);
            }
            group.lanes.retain(|_, lane| !lane.places().is_empty());
            group.new_lanes.clear();
        }
    }

    /// The kinds of run that wait for a worker which does not exist.
    pub(super) fn starved_lanes(&self) -> Vec<String> {
        let waiting = |&Place { job: key, line, .. }: &Place| {
            let entry = self.jobs.get(key).filter(|entry| !entry.holds_runs());
            entry?.find_line(line).filter(|line| line.queues().any(|queue| !queue.window.is_empty())).map(Line::terms)
        };
        let fleet = LazyCell::new(|| self.fleet.view());
        let unserved = self.dispatcher.lanes().filter(|(_, _, lane)| !lane.lacks_slots);
        let starved = unserved.filter_map(|(_, _, lane)| {
            let job = lane.places().iter().find_map(waiting)?;
            Some(fleet.lack(job)?.describe(job, false))
        });
        starved.map(|lack| format!("runs are waiting: {lack}")).take(MOST_PROBLEMS).collect()
    }
}
