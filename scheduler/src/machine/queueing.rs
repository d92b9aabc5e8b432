//! Runs between their creation and their offer: the overlap policy, the lines and their windows.

use tickwheel_common::{
    job::{Misfire, Overlap},
    run::{Cause, Run, RunId, RunState},
};

use super::{
    Machine,
    entry::{JobKey, Line, Phase, Stored},
};
use crate::{
    obstacle::Obstacle,
    record::{Backlog, LineId, OpenRun, Position},
};

impl Machine {
    /// The job's run that was granted last, if it is still running.
    pub(super) fn running_run(&self, key: JobKey) -> Option<RunId> {
        self.jobs[key].last_granted.filter(|id| self.runs.get(id).is_some_and(|live| live.phase == Phase::Running))
    }

    /// Why a new run of the job is skipped, if it is.
    pub(super) fn overlap_refusal(&self, key: JobKey) -> Option<(Cause, String)> {
        let entry = &self.jobs[key];
        let line = entry.current_line().filter(|line| line.job.overlap == Overlap::Skip)?;
        // A run that was put off to a later time has not begun.
        let has_begun =
            |run: &&Position| run.ready_at() <= self.now || !self.runs[&run.id].open.run.attempts.is_empty();
        let waiting = line.window.iter().find(has_begun).map(|run| run.id);
        let is_clear =
            entry.under_way == 0 && waiting.is_none() && line.horizon.is_none_or(|run| run.ready_at() > self.now);
        (!is_clear)
            .then(|| (Cause::Overlap, Obstacle::Overlap(self.running_run(key).or(waiting)).describe(&line.job, true)))
    }

    /// Queues a run, as the job's overlap policy allows.
    pub(super) fn open_run(&mut self, key: JobKey, run: Run) {
        let (id, now) = (run.id, self.now);
        let order = match run.start_at.filter(|&start| start > now) {
            Some(start) => Position::order_at(start),
            None => self.partition(id.partition()).next_order(now),
        };
        let open = OpenRun::new(run, order);
        if let Some(why) = open.gives_way().then(|| self.overlap_refusal(key)).flatten() {
            return self.record_unrun(key, open.run, RunState::Skipped, why);
        }
        let entry = &mut self.jobs[key];
        let line = entry.line(LineId::of(&open.run));
        line.unstored.add(Backlog::of(&open.run));
        if line.overlap() == Overlap::Replace && open.gives_way() {
            (entry.state.replacing, entry.state_changed) = (Some((id, open.run.revision)), true);
            if let Some(running) = self.running_run(key).filter(|running| self.runs[running].open.gives_way()) {
                self.stop_attempt(running);
            }
        }
        self.admit_run(key, open, Stored::Nowhere, Phase::Waiting);
        self.touch(id);
        self.write_eventually(key);
    }

    /// Puts a new run straight into history.
    pub(super) fn record_unrun(&mut self, key: JobKey, run: Run, state: RunState, (cause, reason): (Cause, String)) {
        let id = run.id;
        self.admit_run(key, OpenRun::new(run, 0), Stored::Nowhere, Phase::Spilled);
        self.end_run(id, state, Some(cause), Some(reason));
    }

    pub(super) fn end_run(&mut self, id: RunId, state: RunState, cause: Option<Cause>, reason: Option<String>) {
        self.move_run(id, Phase::Ended);
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let run = &mut live.open.run;
        (run.state, run.cause, run.reason, run.finished_at) = (state, cause.or(run.cause), reason, Some(self.now));
        tracing::debug!(job = %run.job, run = %id, %state, reason = run.reason, "run ended");
        let key = live.job;
        self.jobs[key].resume_fixed_delay(id, self.now);
        self.touch(id);
        self.write_soon(key);
    }

    /// The one place where a run changes phase, and with it the counts and lists that follow from that.
    /// A run that should wait is spilled instead if its place is beyond the window.
    pub(super) fn move_run(&mut self, id: RunId, mut phase: Phase) {
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let (key, position, holder) = (live.job, live.open.position(), live.open.holder());
        let entry = &mut self.jobs[key];
        let line = LineId::of(&live.open.run);
        if !line.has_timers() {
            let is_under_way = |phase| u32::from(matches!(phase, Phase::Offered(_) | Phase::Running));
            entry.under_way = entry.under_way + is_under_way(phase) - is_under_way(live.phase);
            if phase == Phase::Running {
                entry.last_granted = Some(id);
            }
        }
        if let Some(holder) =
            live.open.holders.last().filter(|_| (live.phase == Phase::Running) != (phase == Phase::Running))
        {
            self.fleet.set_attempt(holder.worker, holder.token, (phase == Phase::Running).then_some(id));
        }
        let line = entry.line(line);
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

    /// Ends what must not run, asks for more of each line, and puts lines with a ready run in their lanes.
    pub(super) fn tend_lines(&mut self, key: JobKey) {
        for index in 0..self.jobs[key].lines.len() {
            while let Some(first) = self.jobs[key].lines[index].window.front()
                && let Some((cause, reason)) = self.jobs[key].cancellation(&self.runs[&first.id].open)
            {
                self.end_run(first.id, RunState::Cancelled, Some(cause), Some(reason));
            }
            let (entry, line) = (&self.jobs[key], &self.jobs[key].lines[index]);
            if line.stored.unstarted_due > 0 && line.job.misfire != Misfire::All && !entry.is_paused() {
                self.drop_misfired(key, index);
            }
            if self.jobs[key].lines[index].is_hungry() {
                self.list_as_hungry(key);
            }
            let (entry, line) = (&self.jobs[key], &self.jobs[key].lines[index]);
            let Some(first) = line.window.front().filter(|_| !line.in_lane && entry.may_start(line, entry.under_way))
            else {
                continue;
            };
            if first.ready_at() > self.now {
                self.wake(key, first.ready_at());
            } else {
                self.dispatcher.line_up(&line.job, key, line.id);
                self.jobs[key].lines[index].in_lane = true;
            }
        }
    }

    /// The run that a line can offer now, after recording those that have waited too long as missed.
    pub(super) fn next_to_offer(&mut self, key: JobKey, id: LineId) -> Option<RunId> {
        loop {
            let entry = &self.jobs[key];
            let line = entry.find_line(id)?;
            let is_ready = |first: &&Position| first.ready_at() <= self.now && entry.may_start(line, entry.under_way);
            let first = line.window.front().filter(is_ready)?.id;
            if entry.cancellation(&self.runs[&first].open).is_some() {
                return None;
            }
            if !self.has_misfired(first) {
                return Some(self.earlier_in_turn(key, id).unwrap_or(first));
            }
            self.end_as_missed(first);
        }
    }

    /// When runs take turns, the ready run of an earlier revision that the same workers would take.
    fn earlier_in_turn(&mut self, key: JobKey, id: LineId) -> Option<RunId> {
        let (line, earlier) = self.jobs[key].lines.split_inclusive(|line| line.id == id).next()?.split_last()?;
        let same_workers = |other: &&Line| {
            other.job.group == line.job.group && other.job.action.capability() == line.job.action.capability()
        };
        let ids: Vec<_> = earlier
            .iter()
            .filter(|other| line.overlap() != Overlap::Allow && !other.id.has_timers() && !other.window.is_empty())
            .filter(same_workers)
            .map(|other| other.id)
            .collect();
        ids.into_iter().find_map(|id| self.next_to_offer(key, id))
    }
}
