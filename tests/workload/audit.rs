//! The promises, as checks of the ledger.

use std::collections::{BTreeMap, BTreeSet};

use tickwheel_common::{Timestamp, run::RunId};

use super::{Attempt, Fate, KINDS, Kind, Ledger, Params, TICK};

/// What made a run, and so must have made no other.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause<'a> {
    Order(u64),
    DueTime(&'a str, Timestamp),
    Parent(RunId),
}

impl<'a> Cause<'a> {
    fn of(job: &'a str, scheduled_at: Timestamp, params: Params, parent: Option<RunId>) -> Self {
        match (parent, params.order) {
            (Some(parent), _) => Self::Parent(parent),
            (None, 0) => Self::DueTime(job, scheduled_at),
            (None, order) => Self::Order(order),
        }
    }
}

/// The attempts of each task, by their numbers.
type Tasks<'a> = BTreeMap<(RunId, &'a str, u32), Vec<&'a Attempt>>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(format!($($message)+));
        }
    };
}

impl Attempt {
    fn cause(&self) -> Cause<'_> {
        Cause::of(&self.job, self.scheduled_at, self.params, self.parent)
    }

    fn succeeded_at(&self) -> Option<Timestamp> {
        self.ended.and_then(|(at, succeeded)| succeeded.then_some(at))
    }
}

impl Ledger {
    fn tasks(&self) -> Tasks<'_> {
        let mut tasks = Tasks::new();
        for attempt in &self.attempts {
            tasks.entry((attempt.run, &attempt.step, attempt.shard)).or_default().push(attempt);
        }
        tasks.values_mut().for_each(|attempts| attempts.sort_by_key(|attempt| attempt.number));
        tasks
    }

    fn was_disturbed(&self, attempt: &Attempt, until: Timestamp) -> bool {
        let (first, last) = (attempt.started.min(until), attempt.started.max(until));
        self.disturbances.iter().any(|(worker, from, to)| *worker == attempt.worker && *from <= last && first <= *to)
    }

    /// How many attempts were followed by another although they had not failed.
    pub fn reruns(&self) -> usize {
        let has_not_failed = |attempt: &&&Attempt| attempt.ended.is_none_or(|(_, succeeded)| succeeded);
        self.tasks().values().map(|attempts| attempts.iter().rev().skip(1).filter(has_not_failed).count()).sum()
    }

    /// Whether anything has happened that must not. It holds at every moment.
    pub fn check_safety(&self) -> Result<(), String> {
        ensure!(self.contradictions.is_empty(), "{}", self.contradictions.join("; "));
        let tasks = self.tasks();
        for pair in tasks.values().flat_map(|attempts| attempts.windows(2)) {
            let (first, next) = (pair[0], pair[1]);
            ensure!(first.number != next.number, "an attempt started twice: {pair:#?}");
            let has_failed =
                first.job == "flaky" && first.ended.is_some_and(|(at, succeeded)| !succeeded && at <= next.started);
            let may_be_lost = first.job != "fragile" && self.was_disturbed(first, next.started);
            ensure!(has_failed || may_be_lost, "a task ran again although its worker was well: {pair:#?}");
        }
        let mut runs = BTreeMap::new();
        for attempt in &self.attempts {
            let first = *runs.entry(attempt.cause()).or_insert(attempt);
            ensure!(first.run == attempt.run, "one cause made two runs: {first:#?} {attempt:#?}");
            let due = self.timers.get(&attempt.params.order).copied().unwrap_or(attempt.scheduled_at);
            ensure!(due <= attempt.started + self.clock_ahead, "it started early: {attempt:#?}");
            if let Some(order) = self.orders.get(&attempt.params.order) {
                let is_allowed = order.fate != Fate::Never && order.not_before <= attempt.started;
                ensure!(is_allowed, "a pause or a cancel did not hold: {order:?} {attempt:#?}");
            }
            self.check_order_of_steps(attempt, &tasks)?;
        }
        KINDS.iter().try_for_each(|kind| self.check_limits(kind))
    }

    fn check_order_of_steps(&self, attempt: &Attempt, tasks: &Tasks) -> Result<(), String> {
        let (run, earlier): (_, &[&str]) = match (attempt.parent, &*attempt.step) {
            (Some(parent), _) => (parent, &["join"]),
            (_, "each") => (attempt.run, &["list"]),
            (_, "join") => (attempt.run, &["each", "side"]),
            _ => return Ok(()),
        };
        for &(step, shards) in Kind::of("graph").tasks.iter().filter(|(step, _)| earlier.contains(step)) {
            for shard in 0..shards {
                let mut ends = tasks.get(&(run, step, shard)).into_iter().flatten().filter_map(|it| it.succeeded_at());
                ensure!(ends.any(|at| at <= attempt.started), "it started before {step} had succeeded: {attempt:#?}");
            }
        }
        Ok(())
    }

    /// An attempt that may have been lost does not count.
    fn check_limits(&self, kind: &Kind) -> Result<(), String> {
        let mut changes = Vec::new();
        for (index, attempt) in self.attempts.iter().enumerate().filter(|(_, attempt)| attempt.job == kind.name) {
            let end = attempt.ended.map_or(Timestamp::MAX, |(at, _)| at);
            if attempt.started < end && !self.was_disturbed(attempt, end) {
                changes.extend([(attempt.started, true, index), (end, false, index)]);
            }
        }
        changes.sort_unstable();
        let mut running = BTreeSet::new();
        for (_, starts, index) in changes {
            let _changed = if starts { running.insert(index) } else { running.remove(&index) };
            let attempts = || running.iter().map(|&index| &self.attempts[index]);
            let alike = attempts().filter(|it| it.params.tenant == self.attempts[index].params.tenant).count();
            let is_within = running.len() <= kind.most_at_once[0] && alike <= kind.most_at_once[1];
            ensure!(is_within, "too many ran at once: {:#?}", Vec::from_iter(attempts()));
        }
        Ok(())
    }

    /// Whether all that was confirmed or due has been done. It has to come true once the faults have ended.
    pub fn check_completion(&self) -> Result<(), String> {
        let tasks = self.tasks();
        let has_succeeded = |task| tasks.get(&task).and_then(|attempts| attempts.last()?.succeeded_at()).is_some();
        let is_done = |attempt: &&Attempt| {
            let mut tasks = Kind::of(&attempt.job).tasks.iter();
            tasks.all(|&(step, shards)| (0..shards).all(|shard| has_succeeded((attempt.run, step, shard))))
        };
        let given_up = self.given_up.iter().map(|run| {
            let params = run.params.as_ref().map_or_else(Params::default, |params| Params::read(params.as_str()));
            Cause::of(run.job.as_str(), run.scheduled_at, params, run.parent)
        });
        let done: BTreeSet<_> = self.attempts.iter().filter(is_done).map(Attempt::cause).chain(given_up).collect();

        let confirmed =
            self.orders.iter().filter(|(_, it)| it.fate == Fate::Once && !Kind::of(&it.job).tasks.is_empty());
        let (first, last) = self.schedules;
        let due_times = KINDS.iter().filter(|kind| kind.is_scheduled() && !kind.tasks.is_empty()).flat_map(|kind| {
            (first.0..=last.0).step_by(TICK.0 as usize).map(|time| Cause::DueTime(kind.name, Timestamp(time)))
        });
        let begun = self.attempts.iter().filter(|attempt| attempt.params.order > 0).map(Attempt::cause);
        let parents = self.attempts.iter().filter(|attempt| attempt.step == "join").map(|attempt| attempt.run);
        let children = parents.filter(|&run| self.given_up.iter().all(|it| it.id != run)).map(Cause::Parent);
        let owed = confirmed.map(|(&order, _)| Cause::Order(order)).chain(due_times).chain(begun).chain(children);
        let missing: Vec<_> = owed.filter(|cause| !done.contains(cause)).collect();
        let Some(cause) = missing.first() else { return Ok(()) };
        let order = if let Cause::Order(order) = cause { self.orders.get(order) } else { None };
        let attempts = Vec::from_iter(self.attempts.iter().filter(|attempt| attempt.cause() == *cause));
        Err(format!("{} runs are lost or stuck, such as that of {cause:?} {order:?}: {attempts:#?}", missing.len()))
    }
}
