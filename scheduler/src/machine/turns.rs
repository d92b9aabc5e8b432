//! Which of a job's waiting runs and tasks may start, and which of them is next.

use tickwheel_common::{
    Span, Timestamp,
    job::{Misfire, Overlap},
    run::{RunId, RunState},
};

use super::{
    Machine,
    entry::{Entry, JobKey},
    lane::Lane,
    limits::Gate,
    line::Line,
};
use crate::record::{LineId, Position};

/// How often something that has no event of its own is looked at again.
const POLL: Span = Span(250);
/// A job starts no further run while this many have tasks open, as each stays in memory.
const MOST_SPREAD_RUNS: u32 = 4096;

fn needs_same_workers(one: &Line, other: &Line) -> bool {
    let (one, other) = (one.terms(), other.terms());
    one.group == other.group && one.worker == other.worker && one.action.capability() == other.action.capability()
}

impl Machine {
    /// Whether the job lets a run of `line` start, while `others` of its runs are under way.
    pub(super) fn line_gate(&self, entry: &Entry, line: &Line, others: u32) -> Gate {
        // Runs that have begun go first, or with few slots all would begin and none would end.
        let has_tasks_to_start = || {
            entry
                .lines
                .iter()
                .any(|other| other.id.step().is_some() && other.in_lane && needs_same_workers(line, other))
        };
        if !entry.may_start(line, others)
            || line.has_runs_of_tasks() && (entry.spread_runs >= MOST_SPREAD_RUNS || has_tasks_to_start())
        {
            return Gate::Shut;
        }
        if line.job.on_success.len() + line.job.on_failure.len() > 0
            && line.id.step().is_none()
            && self.is_outbox_full(entry.partition)
        {
            return Gate::ShutUntil(self.now + POLL);
        }
        entry.gate(self.now)
    }

    /// Whether a waiting run could start as far as its own time and its param's limits go.
    pub(super) fn run_gate(&self, entry: &Entry, line: &Line, run: Position) -> Gate {
        match line.split {
            _ if run.ready_at() > self.now => Gate::ShutUntil(run.ready_at()),
            Some(_) => entry.gate_of(self.runs[&run.id].open.tenant, self.now),
            None => Gate::Open,
        }
    }

    /// Ends what must not run, asks for more of each line, and puts lines with a ready run in their lanes.
    pub(super) fn tend_lines(&mut self, key: JobKey) {
        let (forgot, look_again) = self.jobs[key].forget_old_starts(self.now);
        if forgot {
            self.write_soon(key);
        }
        look_again.into_iter().for_each(|time| self.wake(key, time));
        // From the last, so that tasks are in their lanes before the runs that wait for them are looked at.
        for index in (0..self.jobs[key].lines.len()).rev() {
            let (is_ready, look_again) = match self.jobs[key].lines[index].split {
                Some(_) => self.tend_split(key, index),
                None => self.tend_queue(key, index, 0),
            };
            look_again.into_iter().for_each(|time| self.wake(key, time));
            let (entry, line) = (&self.jobs[key], &self.jobs[key].lines[index]);
            match (is_ready && !line.in_lane).then(|| self.line_gate(entry, line, entry.under_way)) {
                Some(Gate::Open) => self.line_up(key, index, Lane::push_back),
                Some(Gate::ShutUntil(time)) => self.wake(key, time),
                Some(Gate::Shut) | None => {}
            }
        }
    }

    /// Whether any of a split line's queues is ready, and when to look again.
    fn tend_split(&mut self, key: JobKey, index: usize) -> (bool, Option<Timestamp>) {
        loop {
            let split = self.jobs[key].lines[index].split.get_or_insert_default();
            let is_due = split.timed.first().is_some_and(|&(time, _)| time <= self.now);
            let Some(queue_key) = split.stirred.pop().or_else(|| Some(is_due.then(|| split.timed.pop_first())??.1))
            else {
                let (answer, is_unread) = (
                    (!split.turns.is_empty(), split.timed.first().map(|&(time, _)| time)),
                    split.unread_from.is_some(),
                );
                if is_unread {
                    self.list_as_hungry(key);
                }
                return answer;
            };
            let (is_ready, look_again) = self.tend_queue(key, index, queue_key);
            let split = self.jobs[key].lines[index].split.get_or_insert_default();
            let Some(queue) = split.queues.get_mut(&queue_key) else { continue };
            split.timed.extend(look_again.map(|time| (time, queue_key)));
            if queue.is_hungry() {
                split.hungry.insert(queue_key);
            }
            if is_ready && !std::mem::replace(&mut queue.in_turns, true) {
                split.turns.push_back(queue_key);
            } else if queue.window.is_empty() && queue.horizon.is_none() && !queue.in_turns {
                split.queues.remove(&queue_key);
            }
        }
    }

    /// Whether a queue's first run is ready, and when to look again.
    fn tend_queue(&mut self, key: JobKey, index: usize, queue_key: u64) -> (bool, Option<Timestamp>) {
        let first = |machine: &Self| machine.jobs[key].lines[index].find_queue(queue_key)?.window.front().copied();
        let mut look_again = None;
        while let Some(Position { id, .. }) = first(self) {
            let pinned = self.runs[&id].open.task.and_then(|task| task.pinned);
            if let Some((cause, reason)) = self.cancellation(id) {
                self.end_run(id, RunState::Cancelled, Some(cause), Some(reason));
            } else if pinned.is_some_and(|worker| self.fleet.has_left(worker, self.elapsed)) {
                self.end_run(
                    id,
                    RunState::Failed,
                    None,
                    Some("its worker has gone, and a broadcast task ends with its worker".to_owned()),
                );
            } else {
                look_again = pinned.map(|_| Timestamp((self.now.0 / POLL.0 + 1) * POLL.0));
                break;
            }
        }
        let (entry, line) = (&self.jobs[key], &self.jobs[key].lines[index]);
        if line.stored.unstarted_due > 0 && line.job.misfire != Misfire::All && !entry.holds_runs() {
            look_again = self.drop_misfired(key, index, queue_key);
        }
        if self.jobs[key].lines[index].find_queue(queue_key).is_some_and(|queue| queue.is_hungry()) {
            self.list_as_hungry(key);
        }
        match first(self).map(|first| self.run_gate(&self.jobs[key], &self.jobs[key].lines[index], first)) {
            Some(Gate::ShutUntil(time)) => (false, look_again.into_iter().chain([time]).min()),
            gate => (gate == Some(Gate::Open), look_again),
        }
    }

    /// The run that a line can start now, after recording those that have waited too long as missed.
    pub(super) fn next_to_start(&mut self, key: JobKey, id: LineId) -> Option<RunId> {
        loop {
            let (entry, line) = (&self.jobs[key], self.jobs[key].find_line(id)?);
            if self.line_gate(entry, line, entry.under_way) != Gate::Open {
                return None;
            }
            let (is_split, queue_key) = (line.split.is_some(), self.jobs[key].line(id).take_turn()?);
            let (entry, line) = (&self.jobs[key], self.jobs[key].find_line(id)?);
            let first = line.find_queue(queue_key).and_then(|queue| queue.window.front().copied());
            match first.filter(|&first| {
                self.run_gate(entry, line, first) == Gate::Open && self.cancellation(first.id).is_none()
            }) {
                Some(first) if self.has_misfired(first.id) => self.end_as_missed(first.id),
                Some(first) => return Some(self.earlier_in_turn(key, id).unwrap_or(first.id)),
                None if is_split => {}
                None => return None,
            }
        }
    }

    /// When runs take turns, the ready run of an earlier revision that the same workers would take.
    fn earlier_in_turn(&mut self, key: JobKey, id: LineId) -> Option<RunId> {
        let lines = &self.jobs[key].lines;
        let line = self.jobs[key].find_line(id).filter(|line| lines.len() > 1 && line.overlap() != Overlap::Allow)?;
        let earlier = lines
            .iter()
            .filter(|other| other.id < id && other.id.is_main() && other.in_lane && needs_same_workers(line, other));
        let alike = earlier
            .filter(|other| (other.job.route, other.has_runs_of_tasks()) == (line.job.route, line.has_runs_of_tasks()));
        alike.map(|other| other.id).collect::<Vec<_>>().into_iter().find_map(|id| self.next_to_start(key, id))
    }
}
