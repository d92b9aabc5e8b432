//! Stopping runs that wait or run.

use tickwheel_common::{
    api::Change,
    run::{Cause, RunId, RunState},
};

use super::{
    Found, Machine,
    entry::{JobKey, Live, Phase, Stored},
};
use crate::{
    command::{Done, Outcome, RefusalKind},
    record::OpenRun,
};

impl Machine {
    /// The record that decides for a run or a task in memory: its own, or that of the task's run.
    fn deciding(&self, id: RunId) -> Option<&Live> {
        let live = &self.runs[&id];
        live.open.task.map_or(Some(live), |of| self.runs.get(&of.run)).map(Box::as_ref)
    }

    /// Why a run or a task must not have another attempt.
    pub(super) fn cancellation(&self, id: RunId) -> Option<(Cause, String)> {
        match self.deciding(id) {
            Some(live) => self.jobs[live.job].cancellation(&live.open),
            None => Some((Cause::Deleted, "its run was removed from Redis by hand".to_owned())),
        }
    }

    /// Whether its running attempt has been told to stop.
    pub(super) fn is_stopping(&self, id: RunId) -> bool {
        self.deciding(id).is_some_and(|live| live.open.stop.is_some())
    }

    pub(super) fn cancel(&mut self, key: JobKey, id: RunId, found: &Found) -> Outcome {
        if let Some(open) = found.runs.get(&id).filter(|open| open.run.job == self.jobs[key].name) {
            self.admit_unpaged(open);
        }
        match self
            .runs
            .get(&id)
            .filter(|live| live.job == key && live.phase != Phase::Ended && live.open.task.is_none())
        {
            Some(_) => self.stop_run(id, (Cause::Cancelled, "it was cancelled".to_owned())),
            None => return Err(RefusalKind::Conflict.because(format!("run {id} has already ended"))),
        }
        Ok(Done::Changed(Change::Updated))
    }

    /// Brings a waiting run into memory that was read by its id, until it is next written.
    fn admit_unpaged(&mut self, open: &OpenRun) {
        if let Some(&key) = self.names.get(&open.run.job).filter(|_| !self.runs.contains_key(&open.run.id)) {
            self.admit_run(key, open.clone(), Stored::waiting(open), Phase::Spilled);
        }
    }

    /// Ends a run or a task that waits, and tells one that runs to stop. It then ends as its worker reports.
    pub(super) fn stop_run(&mut self, id: RunId, (cause, reason): (Cause, String)) {
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        let key = live.job;
        match (live.phase, live.open.holder()) {
            (Phase::Ended, _) => return,
            (Phase::Running, holder) => {
                live.open.stop.get_or_insert((cause, reason));
                let now = self.elapsed;
                holder
                    .into_iter()
                    .for_each(|it| self.partition(id.partition()).orders_for(it.worker, now).stop.push(it.token));
            }
            _ => return self.end_run(id, RunState::Cancelled, Some(cause), Some(reason)),
        }
        self.touch(id);
        self.write_soon(key);
        self.stop_tasks(id);
    }

    /// Stops the tasks of a run that has been told to stop. Those that wait in Redis are read first.
    pub(super) fn stop_tasks(&mut self, id: RunId) {
        let Some(why) = self.runs[&id].open.stop.clone() else { return };
        for task in self.open_tasks(id) {
            match self.runs.contains_key(&task) {
                true => self.stop_run(task, why.clone()),
                false => self.partition(id.partition()).doomed.push_back(task),
            }
        }
    }

    /// Ends the tasks that [`stop_tasks`](Self::stop_tasks) has had read.
    pub(super) fn end_doomed(&mut self, found: &Found) {
        for open in found.runs.values().filter(|open| open.task.is_some()) {
            self.admit_unpaged(open);
            let id = open.run.id;
            if let Some(key) = self.runs.get(&id).map(|live| live.job)
                && let Some(why) = self.cancellation(id)
            {
                self.stop_run(id, why);
                self.service(key);
            }
        }
    }
}
