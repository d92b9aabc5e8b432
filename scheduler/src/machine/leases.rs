//! Taking partitions and giving them up.

use std::time::Duration;

use rand::RngExt;
use tickwheel_common::wire::ProcessId;

use super::{
    Acquire, Lease, Machine, Operation, Output, Survey, SurveyRequest, next_multiple,
    partition::{Io, Partition},
    sharing,
};
use crate::command::Reply;

/// A lease is looked at this often in one period, and renewed every third look.
const SURVEYS_A_PERIOD: u32 = 10;

pub(super) struct Leases {
    watched: Vec<Watch>,
    /// For each lease that this replica has lost, its last commit that Redis confirmed.
    confirmed: Vec<u64>,
    survey_at: Duration,
    surveying: bool,
    /// When Redis last answered, unless it has failed since.
    pub answered_at: Option<Duration>,
    pub error: Option<String>,
    /// The replicas that want leases.
    replicas: Vec<ProcessId>,
    pub stopping: bool,
}

/// What this replica has seen of a lease that it does not hold.
#[derive(Clone, Copy, Default)]
struct Watch {
    lease: Lease,
    /// For how long Redis has answered with this same lease.
    unchanged: Duration,
    /// When the partition last had a live holder.
    served_at: Option<Duration>,
}

impl Leases {
    pub fn new(partitions: u16) -> Self {
        Self {
            watched: vec![Watch::default(); partitions.into()],
            confirmed: vec![0; partitions.into()],
            survey_at: Duration::ZERO,
            surveying: false,
            answered_at: None,
            error: None,
            replicas: Vec::new(),
            stopping: false,
        }
    }

    pub fn survey_at(&self) -> Option<Duration> {
        (!self.surveying).then_some(self.survey_at)
    }

    pub fn survey_now(&mut self) {
        self.survey_at = Duration::ZERO;
    }

    pub fn stop(&mut self) {
        self.stopping = true;
        self.survey_now();
    }

    pub fn holder(&self, partition: u8) -> Option<ProcessId> {
        self.watched.get(usize::from(partition))?.lease.replica
    }

    /// The partitions that have had no live holder since `since`, or ever.
    pub fn unserved(&self, since: Duration) -> usize {
        self.watched.iter().filter(|watch| watch.served_at.is_none_or(|at| at < since)).count()
    }
}

impl Machine {
    fn survey_period(&self) -> Duration {
        self.tuning.lease / SURVEYS_A_PERIOD
    }

    pub(super) fn next_renewal(&self) -> Duration {
        next_multiple(self.elapsed, self.survey_period() * 3)
    }

    /// A lone replica at rest has no lease to watch and no use for the exact time, so it wakes only to renew.
    fn next_survey(&self) -> Duration {
        let is_alone = self.peers.is_alone() && self.partitions.iter().all(Option::is_some);
        match is_alone && self.next_due_at().is_none_or(|due| due > self.elapsed + self.tuning.lease) {
            true => self.next_renewal(),
            false => next_multiple(self.elapsed, self.survey_period()),
        }
    }

    pub(super) fn on_company(&mut self) {
        self.leases.survey_at = self.leases.survey_at.min(self.next_survey());
    }

    /// A replica that cannot hear workers or tell the time leaves the work to one that can.
    fn is_willing(&self) -> bool {
        !self.leases.stopping && !self.clock.distrusted && self.fleet.is_listening(self.elapsed)
    }

    /// Whether a stop is complete.
    pub fn has_stopped(&self) -> bool {
        self.leases.stopping && !self.leases.surveying && self.partitions.iter().all(Option::is_none)
    }

    pub(super) fn keep_leases(&mut self) {
        let willing = self.is_willing();
        if !willing {
            self.partitions.iter_mut().flatten().for_each(|partition| partition.leave());
        }
        if self.leases.survey_at().is_some_and(|at| at <= self.elapsed) {
            self.leases.surveying = true;
            self.leases.survey_at = self.next_survey();
            let others =
                self.partitions.iter().enumerate().filter(|(_, held)| held.is_none()).map(|(number, _)| number as u8);
            // Less than a lease, so that the survivors agree on their new shares before the leases are free.
            self.outputs.push(Output::Survey(SurveyRequest {
                replica: self.id,
                asked_at: self.elapsed,
                willing,
                valid_for: self.tuning.lease * 4 / 5,
                partitions: others.collect(),
            }));
        }
    }

    pub(super) fn on_survey(&mut self, survey: Result<Survey, String>) {
        self.leases.surveying = false;
        let survey = match survey {
            Ok(survey) => survey,
            Err(error) => {
                (self.leases.answered_at, self.leases.error) = (None, Some(error));
                // Holders could not renew either, so the count starts again.
                return self.leases.watched.iter_mut().for_each(|watch| watch.unchanged = Duration::ZERO);
            }
        };
        self.clock.observe(
            [survey.asked_at, self.elapsed],
            survey.presence.time,
            survey.local_time,
            self.tuning.max_clock_skew,
        );
        self.set_time(self.elapsed);
        // Time in which Redis did not answer does not count against a holder.
        let gap = self.leases.answered_at.replace(self.elapsed).map_or(Duration::ZERO, |before| self.elapsed - before);
        let answered_for = gap.min(self.survey_period() * 2);
        (self.leases.error, self.leases.replicas) = (None, survey.presence.replicas);
        for &(partition, lease) in &survey.leases {
            let watch = &mut self.leases.watched[usize::from(partition)];
            watch.unchanged = if watch.lease == lease { watch.unchanged + answered_for } else { Duration::ZERO };
            watch.lease = lease;
        }
        self.rebalance(&survey.leases);
    }

    fn rebalance(&mut self, surveyed: &[(u8, Lease)]) {
        let holders = self.partitions.iter().zip(&self.leases.watched);
        let holders: Vec<_> =
            holders.map(|(held, watch)| if held.is_some() { Some(self.id) } else { watch.lease.replica }).collect();
        let plan = sharing::plan(&self.leases.replicas, &holders);
        for (number, watch) in self.leases.watched.iter_mut().enumerate() {
            if holders[number].is_some_and(|holder| self.leases.replicas.contains(&holder))
                && watch.unchanged < self.tuning.lease
            {
                watch.served_at = Some(self.elapsed);
            }
            if let Some(partition) =
                self.partitions[number].as_mut().filter(|_| plan[number].is_some_and(|to| to != self.id))
            {
                partition.leave();
            }
        }
        if !self.is_willing() {
            return;
        }
        for &(number, seen) in surveyed {
            let index = usize::from(number);
            let wait = if seen.owner.is_some() { self.tuning.lease } else { Duration::ZERO };
            // If the replica whose turn it is does not come, anyone may.
            let wait = if plan[index] == Some(self.id) { wait } else { wait + self.tuning.lease / 2 };
            if self.partitions[index].is_none() && self.leases.watched[index].unchanged >= wait {
                let owner = self.random.random_range(1..u64::MAX);
                self.leases.watched[index] =
                    Watch { served_at: self.leases.watched[index].served_at, ..Watch::default() };
                self.partitions[index] = Some(Box::new(Partition::acquiring(owner, seen.commit + 1, self.elapsed)));
                self.outputs.push(Output::Store(number, Operation::Acquire(Acquire { seen, owner, replica: self.id })));
            }
        }
    }

    pub(super) fn on_fenced(&mut self, number: u8) {
        let partition = self.partition(number);
        if partition.loaded {
            let confirmed = partition.commit - u64::from(matches!(partition.io, Some((_, Io::Commit { .. }))));
            self.leases.confirmed[usize::from(number)] = confirmed;
            tracing::warn!(partition = number, "lost the lease; its new holder goes on from the last commit");
        }
        self.drop_partition(number);
    }

    /// Only a lease that has been taken tells. An answer before that may come from a primary that has been replaced.
    pub(super) fn look_for_lost_writes(&mut self, number: u8) {
        if self.partition(number).commit <= std::mem::take(&mut self.leases.confirmed[usize::from(number)]) {
            tracing::error!(partition = number, "Redis has lost writes that it had confirmed");
            self.peers.lost_writes = Some((self.elapsed, self.now));
        }
    }

    /// Forgets a partition. Whatever was not committed is sent again by those who wait for it.
    pub(super) fn drop_partition(&mut self, number: u8) {
        let Some(partition) = self.partitions[usize::from(number)].take() else { return };
        self.outputs.extend(partition.tickets().map(|ticket| Output::Reply(ticket, Reply::Elsewhere(None))));
        self.jobs.retain(|_, entry| entry.partition != number);
        self.names.retain(|_, key| self.jobs.contains_key(*key));
        self.runs.retain(|id, _| id.partition() != number);
        self.fleet.forget_partition(number);
        self.leases.survey_now();
    }
}
