//! Runs coming into their lines and leaving them: the overlap policy, and each change of phase.

use tickwheel_common::{
    job::{Overlap, Route},
    run::{Cause, Run, RunId, RunState},
};

use super::{
    Machine,
    entry::{JobKey, Phase, Stored, replaced_by},
    limits::hash_of_param,
    line::Queue,
};
use crate::{
    obstacle::Obstacle,
    record::{Backlog, OpenRun, Position},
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
        let waiting = line.queues().flat_map(|queue| &queue.window).find(has_begun).map(|run| run.id);
        let may_hide_one = |queue: &Queue| queue.horizon.is_some_and(|run| run.ready_at() <= self.now);
        let is_unread = line.split.as_ref().is_some_and(|split| split.unread_from.is_some());
        (entry.under_way > 0 || waiting.is_some() || is_unread || line.queues().any(may_hide_one))
            .then(|| (Cause::Overlap, Obstacle::Overlap(self.running_run(key).or(waiting)).describe(&line.job, true)))
    }

    /// Queues a run, as the job's overlap policy allows.
    pub(super) fn open_run(&mut self, key: JobKey, run: Run) {
        let (id, now) = (run.id, self.now);
        let order = match run.start_at.filter(|&start| start > now) {
            Some(start) => Position::order_at(start),
            None => self.partition(id.partition()).next_order(now),
        };
        let mut open = OpenRun::new(run, order);
        if let Some(why) = open.gives_way().then(|| self.overlap_refusal(key)).flatten() {
            return self.record_unrun(key, open.run, RunState::Skipped, why);
        }
        let entry = &mut self.jobs[key];
        let line = entry.line(open.line());
        let params = open.run.params.as_ref().or(line.job.params.as_ref());
        open.tenant = line.job.per.as_ref().map(|per| hash_of_param(params, &per.0));
        if line.overlap() == Overlap::Replace && open.gives_way() {
            line.stir(None);
            (entry.state.extras_mut().replacing, entry.state_changed) = (Some((id, open.run.revision)), true);
            if let Some(running) = self.running_run(key).filter(|running| self.runs[running].open.gives_way()) {
                self.stop_run(running, replaced_by(id));
            }
        }
        self.enqueue(key, open);
        self.announce(id, "queued");
    }

    /// Puts a new run or task in its line.
    pub(super) fn enqueue(&mut self, key: JobKey, open: OpenRun) {
        let id = open.run.id;
        self.jobs[key].line(open.line()).unstored.add(Backlog::of(&open.run));
        self.admit_run(key, open, Stored::Nowhere, Phase::Waiting);
        self.touch(id);
        self.write_eventually(key);
    }

    /// Puts a new run straight into history.
    pub(super) fn record_unrun(&mut self, key: JobKey, run: Run, state: RunState, (cause, reason): (Cause, String)) {
        let id = run.id;
        self.admit(key, OpenRun::new(run, 0), Stored::Nowhere);
        self.end_run(id, state, Some(cause), Some(reason));
    }

    /// Ends a run or a task, with all that follows.
    pub(super) fn end_run(&mut self, id: RunId, state: RunState, cause: Option<Cause>, reason: Option<String>) {
        self.move_run(id, Phase::Ended);
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let (key, is_task, run) = (live.job, live.open.task.is_some(), &mut live.open.run);
        (run.state, run.cause, run.reason, run.finished_at) = (state, cause.or(run.cause), reason, Some(self.now));
        tracing::debug!(job = %run.job, run = %id, %state, reason = run.reason, "run ended");
        // Under overload each run that starts comes with a record of those that did not, and both wait for its grant.
        let may_wait = state == RunState::Missed && live.stored == Stored::Nowhere && self.jobs[key].is_held_back;
        self.touch(id);
        if may_wait {
            self.write_eventually(key)
        } else {
            self.write_soon(key)
        }
        if is_task {
            return self.on_task_ended(id);
        }
        self.jobs[key].resume_fixed_delay(id, self.now);
        self.watch_ending(id);
        self.announce(id, state.as_str());
        self.trigger_children(id);
    }

    /// The one place where a run changes phase, and with it the counts and lists that follow from that.
    /// A run that should wait is spilled instead if its place is beyond the window.
    pub(super) fn move_run(&mut self, id: RunId, mut phase: Phase) {
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let (key, position, holder, line) = (live.job, live.open.position(), live.open.holder(), live.open.line());
        let (entry, was) = (&mut self.jobs[key], live.phase);
        let is_under_way = |phase| u32::from(matches!(phase, Phase::Offered(_) | Phase::Running));
        if line.is_main() {
            entry.under_way = entry.under_way + is_under_way(phase) - is_under_way(was);
            entry.last_granted = (phase == Phase::Running).then_some(id).or(entry.last_granted);
        }
        if live.tasks.is_some() {
            entry.spread_runs = entry.spread_runs + is_under_way(phase) - is_under_way(was);
        } else if is_under_way(phase) + is_under_way(was) > 0 {
            entry.limiter.note(live.open.tenant, was, phase);
            if let Some(tenant) = live.open.tenant {
                entry.lines.iter_mut().for_each(|line| line.stir(Some(tenant)));
            }
            live.counted_on.take().into_iter().for_each(|worker| entry.limiter.count_on(worker, -1));
            if let Some(holder) =
                holder.filter(|_| phase == Phase::Running && entry.line(line).terms().route == Route::BusyOver)
            {
                entry.limiter.count_on(*live.counted_on.insert(holder.worker), 1);
            }
        }
        if let Some(holder) = live.open.holders.last().filter(|_| (was == Phase::Running) != (phase == Phase::Running))
        {
            self.fleet.set_attempt(holder.worker, holder.token, (phase == Phase::Running).then_some(id));
        }
        let mut crowded_out = None;
        if was == Phase::Waiting || phase == Phase::Waiting {
            let queue = entry.line(line).queue(live.open.queue());
            if let Ok(index) = queue.window.binary_search(&position) {
                queue.window.remove(index);
            }
            // A run whose lost attempt may yet report stays in memory, at the front.
            if phase == Phase::Waiting && holder.is_none() && queue.horizon.is_some_and(|horizon| horizon <= position) {
                phase = Phase::Spilled;
            } else if phase == Phase::Waiting {
                queue.window.insert(queue.window.partition_point(|&earlier| earlier < position), position);
                crowded_out =
                    queue.window.back().copied().filter(|last| queue.window.len() > queue.capacity() && last.order > 0);
                queue.horizon = crowded_out.or(queue.horizon);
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
}
