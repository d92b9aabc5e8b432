//! Offering ready runs to workers with free slots.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use foldhash::HashMap;
use tickwheel_common::{
    Name,
    job::Job,
    run::RunId,
    wire::{Capability, Decline, Offer, Orders, Report},
};

use super::{
    Audience, Machine, Output,
    entry::{JobKey, Phase},
};
use crate::record::LineId;

/// An offer that has had no answer for this long is made again.
const OFFER_TIMEOUT: Duration = Duration::from_millis(300);
/// After the queue has picked a worker that let an offer down, the replica picks for this long.
const DIRECT_SPELL: Duration = Duration::from_secs(1);
/// A lane that made an offer this recently is being served.
const FLOWING: Duration = Duration::from_millis(100);
const TIDY: Duration = Duration::from_secs(10);
const MOST_PROBLEMS: usize = 20;

#[derive(Default)]
pub(super) struct Dispatcher {
    groups: HashMap<Name, Group>,
    /// By id, which is also by age.
    offers: BTreeMap<u64, Pending>,
    last_offer: u64,
    tidy_at: Duration,
    /// Runs or slots may have become available.
    pub due: bool,
}

#[derive(Default)]
struct Group {
    lanes: HashMap<Capability, Lane>,
    /// The lanes, in the order in which they are served.
    turns: VecDeque<Capability>,
    /// Runs in unanswered offers to the queue.
    queued: u32,
    direct_until: Duration,
}

/// The lines that need the same workers. They take turns, one run each, so a long one delays no other.
#[derive(Default)]
struct Lane {
    lines: VecDeque<(JobKey, LineId)>,
    offered_at: Option<Duration>,
}

struct Pending {
    sent_at: Duration,
    group: Name,
    worker: Option<u64>,
    runs: Vec<RunId>,
}

impl Dispatcher {
    pub fn line_up(&mut self, job: &Job, key: JobKey, line: LineId) {
        let group = self.groups.entry(job.group.clone()).or_default();
        let lane = group.lanes.entry(job.action.capability()).or_insert_with_key(|needs| {
            group.turns.push_back(needs.clone());
            Lane::default()
        });
        lane.lines.push_back((key, line));
        self.due = true;
    }

    /// Whether runs like `job`'s are being taken, so that one which waits will soon be granted.
    pub fn is_flowing(&self, job: &Job, elapsed: Duration) -> bool {
        let lane = self.groups.get(&job.group).and_then(|group| group.lanes.get(&job.action.capability()));
        lane.and_then(|lane| lane.offered_at).is_some_and(|at| elapsed < at + FLOWING)
    }

    pub fn wake_at(&self) -> Option<Duration> {
        let expiry = self.offers.first_key_value().map(|(_, oldest)| oldest.sent_at + OFFER_TIMEOUT);
        if self.due { Some(Duration::ZERO) } else { expiry }
    }
}

impl Machine {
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
        let elapsed = self.elapsed;
        self.dispatcher
            .groups
            .retain(|_, group| !group.lanes.is_empty() || group.queued > 0 || elapsed < group.direct_until);
        let waiting: Vec<Name> = self
            .dispatcher
            .groups
            .iter()
            .filter(|(_, group)| !group.lanes.is_empty())
            .map(|(name, _)| name.clone())
            .collect();
        waiting.iter().for_each(|group| self.serve_group(group));
    }

    fn group(&mut self, name: &Name) -> &mut Group {
        self.dispatcher.groups.entry(name.clone()).or_default()
    }

    fn serve_group(&mut self, name: &Name) {
        let mut passed_over = 0;
        while passed_over < self.group(name).turns.len()
            && let Some(needs) = self.group(name).turns.pop_front()
        {
            let (elapsed, group) = (self.elapsed, self.group(name));
            let (queued, use_queue) = (group.queued, group.direct_until <= elapsed);
            match self.fleet.taker(name, &needs, queued, use_queue, elapsed) {
                Some(taker) => {
                    self.offer(name, &needs, taker.worker, taker.runs as usize);
                    passed_over = 0;
                }
                None => passed_over += 1,
            }
            let group = self.group(name);
            if group.lanes[&needs].lines.is_empty() {
                group.lanes.remove(&needs);
            } else {
                group.turns.push_back(needs);
            }
        }
    }

    fn lane(&mut self, group: &Name, needs: &Capability) -> &mut Lane {
        self.group(group).lanes.get_mut(needs).expect("a lane is removed only after its turn")
    }

    fn offer(&mut self, group: &Name, needs: &Capability, worker: Option<u64>, most: usize) {
        self.dispatcher.last_offer += 1;
        let (id, elapsed, mut runs) = (self.dispatcher.last_offer, self.elapsed, Vec::new());
        while runs.len() < most
            && let Some((key, line)) = self.lane(group, needs).lines.pop_front()
        {
            let Some(entry) = self.jobs.get_mut(key) else { continue };
            entry.lines.iter_mut().filter(|own| own.id == line).for_each(|own| own.in_lane = false);
            let number = entry.partition;
            if self.partition(number).is_serving(elapsed)
                && let Some(run) = self.next_to_offer(key, line)
            {
                self.move_run(run, Phase::Offered(id));
                runs.push(run);
            }
            self.service(key);
        }
        if runs.is_empty() {
            return;
        }
        self.lane(group, needs).offered_at = Some(elapsed);
        match worker {
            Some(worker) => self.fleet.add_offered(worker, runs.len() as i32),
            None => self.group(group).queued += runs.len() as u32,
        }
        self.dispatcher
            .offers
            .insert(id, Pending { sent_at: elapsed, group: group.clone(), worker, runs: runs.clone() });
        let orders =
            Orders { replica: self.id, offer: Some(Offer { id, needs: needs.clone(), runs }), ..Orders::default() };
        self.outputs
            .push(Output::Orders(worker.map_or_else(|| Audience::Group(group.clone()), Audience::Worker), orders));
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
        for run in offer.runs {
            if let Some(key) = self.runs.get(&run).filter(|live| live.phase == Phase::Offered(id)).map(|live| live.job)
            {
                self.move_run(run, Phase::Waiting);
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
        let exists =
            |&(key, line): &(JobKey, LineId)| self.jobs.get(key).is_some_and(|entry| entry.find_line(line).is_some());
        for group in self.dispatcher.groups.values_mut() {
            group.lanes.values_mut().for_each(|lane| lane.lines.retain(exists));
            group.lanes.retain(|_, lane| !lane.lines.is_empty());
            group.turns.retain(|needs| group.lanes.contains_key(needs));
        }
    }

    /// The kinds of run that wait for a worker which does not exist.
    pub(super) fn starved_lanes(&self) -> Vec<String> {
        let waiting_job = |&(key, line): &(JobKey, LineId)| {
            let entry = self.jobs.get(key).filter(|entry| !entry.is_paused());
            entry?.find_line(line).filter(|line| !line.window.is_empty()).map(|line| &line.job)
        };
        let lanes =
            self.dispatcher.groups.iter().flat_map(|(name, group)| group.lanes.iter().map(move |lane| (name, lane)));
        let fleet = LazyCell::new(|| self.fleet.view());
        let starved = lanes.filter_map(|(group, (needs, lane))| {
            Some(fleet.lack(group, needs)?.describe(lane.lines.iter().find_map(waiting_job)?, false))
        });
        starved.map(|lack| format!("runs are waiting: {lack}")).take(MOST_PROBLEMS).collect()
    }
}
