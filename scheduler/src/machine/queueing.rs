//! Runs between their creation and their offer: the overlap policy, the lines and their windows.

use tickwheel_common::{
    job::{Misfire, Overlap},
    run::{Origin, Run, RunId, RunState},
};

use super::{
    Machine,
    entry::{JobKey, Line, Phase, Stored},
    firing::misfire_reason,
};
use crate::record::{Backlog, OpenRun};

impl Machine {
    /// Why a new run of the job is skipped, if it is.
    pub(super) fn overlap_refusal(&self, key: JobKey) -> Option<String> {
        let entry = &self.jobs[key];
        let line = entry.current_line().filter(|line| line.job.overlap == Overlap::Skip)?;
        if entry.under_way == 0 && line.window.is_empty() && line.horizon.is_none() {
            return None;
        }
        let running =
            entry.last_granted.filter(|id| self.runs.get(id).is_some_and(|live| live.phase == Phase::Running));
        let earlier = running.or(line.window.front().map(|position| position.id));
        Some(format!(
            "{} had not ended, and overlap is skip",
            earlier.map_or("an earlier run".to_owned(), |id| format!("run {id}"))
        ))
    }

    /// Queues a new run, as the job's overlap policy allows.
    pub(super) fn open_run(&mut self, key: JobKey, run: Run) {
        if let Some(reason) = self.overlap_refusal(key) {
            return self.record_unrun(key, run, RunState::Skipped, reason);
        }
        let (id, now, entry) = (run.id, self.now, &mut self.jobs[key]);
        let line = entry.line(run.revision);
        line.unstored.add(Backlog::of(&run));
        if line.job.overlap == Overlap::Replace {
            (entry.state.replacing, entry.state_changed) = (Some((id, run.revision)), true);
            if let Some(running) = entry.last_granted {
                self.stop_attempt(running);
            }
        }
        let order = self.partition(id.partition()).next_order(now);
        self.admit_run(key, OpenRun { run, holders: Vec::new(), order }, Stored::Nowhere, Phase::Waiting);
        self.touch(id);
        self.write_eventually(key);
    }

    /// Puts a new run straight into history.
    pub(super) fn record_unrun(&mut self, key: JobKey, run: Run, state: RunState, reason: String) {
        let id = run.id;
        self.admit_run(key, OpenRun { run, holders: Vec::new(), order: 0 }, Stored::Nowhere, Phase::Spilled);
        self.end_run(id, state, Some(reason));
    }

    pub(super) fn end_run(&mut self, id: RunId, state: RunState, reason: Option<String>) {
        self.move_run(id, Phase::Ended);
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let run = &mut live.open.run;
        (run.state, run.reason, run.finished_at) = (state, reason, Some(self.now));
        tracing::debug!(job = %run.job, run = %id, %state, reason = run.reason, "run ended");
        let key = live.job;
        self.touch(id);
        self.write_soon(key);
    }

    /// The one place where a run changes phase, and with it the counts and lists that follow from that.
    /// A run that should wait is spilled instead if its place is beyond the window.
    pub(super) fn move_run(&mut self, id: RunId, mut phase: Phase) {
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let (key, position, holder) = (live.job, live.open.position(), live.open.holder());
        let entry = &mut self.jobs[key];
        let is_under_way = |phase| u32::from(matches!(phase, Phase::Offered(_) | Phase::Running));
        entry.under_way = entry.under_way + is_under_way(phase) - is_under_way(live.phase);
        if phase == Phase::Running {
            entry.last_granted = Some(id);
        }
        if let Some(holder) =
            live.open.holders.last().filter(|_| (live.phase == Phase::Running) != (phase == Phase::Running))
        {
            self.fleet.set_attempt(holder.worker, holder.token, (phase == Phase::Running).then_some(id));
        }
        let line = entry.line(live.open.run.revision);
        if live.phase == Phase::Waiting
            && let Ok(index) = line.window.binary_search(&position)
        {
            line.window.remove(index);
        }
        let mut crowded_out = None;
        if phase == Phase::Waiting {
            // A run whose lost attempt may yet report stays in memory, at the front.
            if holder.is_none() && line.horizon.is_some_and(|horizon| horizon <= position) {
                phase = Phase::Spilled;
            } else {
                line.window.insert(line.window.partition_point(|&earlier| earlier < position), position);
                crowded_out =
                    line.window.back().copied().filter(|last| line.window.len() > line.capacity && last.order > 0);
                line.horizon = crowded_out.or(line.horizon);
            }
        }
        live.phase = phase;
        if let Some(last) = crowded_out {
            self.move_run(last.id, Phase::Spilled);
        } else if phase == Phase::Spilled {
            self.touch(id);
            self.write_soon(key);
        }
    }

    /// Cancels what must not run, asks for more of each line, and puts lines with a ready run in their lanes.
    pub(super) fn tend_lines(&mut self, key: JobKey) {
        for index in 0..self.jobs[key].lines.len() {
            while let Some(first) = self.jobs[key].lines[index].window.front()
                && let Some(reason) = self.jobs[key].cancellation(&self.runs[&first.id].open.run)
            {
                self.end_run(first.id, RunState::Cancelled, Some(reason));
            }
            let entry = &mut self.jobs[key];
            if entry.lines[index].is_hungry() && !std::mem::replace(&mut entry.listed_hungry, true) {
                let number = entry.partition;
                self.partition(number).hungry.push_back(key);
            }
            let (entry, line) = (&self.jobs[key], &self.jobs[key].lines[index]);
            let Some(first) =
                line.window.front().filter(|_| !line.in_lane && entry.may_start(&line.job, entry.under_way))
            else {
                continue;
            };
            if first.ready_at() > self.now {
                self.wake(key, first.ready_at());
            } else {
                self.dispatcher.line_up(&line.job, key, line.revision);
                self.jobs[key].lines[index].in_lane = true;
            }
        }
    }

    /// The run that a line can offer now, after recording those that have waited too long as missed.
    pub(super) fn next_to_offer(&mut self, key: JobKey, revision: u32) -> Option<RunId> {
        loop {
            let entry = &self.jobs[key];
            let line = entry.lines.iter().find(|line| line.revision == revision)?;
            let first = line
                .window
                .front()
                .filter(|first| first.ready_at() <= self.now && entry.may_start(&line.job, entry.under_way))?
                .id;
            if entry.cancellation(&self.runs[&first].open.run).is_some() {
                return None;
            }
            if !self.has_misfired(first) {
                return Some(self.earlier_in_turn(key, revision).unwrap_or(first));
            }
            self.end_run(first, RunState::Missed, Some(misfire_reason(&line.job)));
        }
    }

    /// When runs take turns, the ready run of an earlier revision that the same workers would take.
    fn earlier_in_turn(&mut self, key: JobKey, revision: u32) -> Option<RunId> {
        let (line, earlier) =
            self.jobs[key].lines.split_inclusive(|line| line.revision == revision).next()?.split_last()?;
        let same_workers = |other: &&Line| {
            other.job.group == line.job.group && other.job.action.capability() == line.job.action.capability()
        };
        let revisions: Vec<_> = earlier
            .iter()
            .filter(|other| line.job.overlap != Overlap::Allow && !other.window.is_empty())
            .filter(same_workers)
            .map(|other| other.revision)
            .collect();
        revisions.into_iter().find_map(|revision| self.next_to_offer(key, revision))
    }

    /// Whether a due time has waited so long for its first attempt that the misfire policy drops it.
    pub(super) fn has_misfired(&self, id: RunId) -> bool {
        let live = &self.runs[&id];
        let entry = &self.jobs[live.job];
        let Some(line) = entry.lines.iter().find(|line| line.revision == live.open.run.revision) else { return false };
        let too_late = |due| self.now - due > line.job.misfire_after;
        let is_late =
            |run: &Run| run.origin == Origin::Schedule && run.attempts.is_empty() && too_late(run.scheduled_at);
        is_late(&live.open.run)
            && match line.job.misfire {
                Misfire::All => false,
                Misfire::Skip => true,
                Misfire::Once => {
                    line.window
                        .iter()
                        .map(|later| &self.runs[&later.id].open.run)
                        .any(|later| is_late(later) && later.scheduled_at > live.open.run.scheduled_at)
                        || line.revision == entry.state.revision && entry.next_due.is_some_and(too_late)
                }
            }
    }
}
