//! A picture of the live workers, and what it says about a run that waits.

use tickwheel_common::{action::Capability, api::WorkerView, job::Job};

use crate::obstacle::Obstacle;

pub(super) const ANY_HANDLER: &str = "*";

pub(crate) struct FleetView(pub Vec<WorkerView>);

fn can_run(worker: &WorkerView, needs: &Capability) -> bool {
    match needs {
        Capability::Handler(name) => worker.handlers.iter().any(|handler| handler == name || handler == ANY_HANDLER),
        Capability::AnyHandler => false,
        Capability::Shell => worker.shell,
        Capability::Http => worker.http,
    }
}

impl FleetView {
    /// For each worker that `job` is meant for, whether it can run it.
    fn members(&self, job: &Job) -> impl Iterator<Item = (&WorkerView, bool)> {
        let is_meant = |worker: &&WorkerView| {
            worker.groups.contains(&job.group) && job.worker.as_ref().is_none_or(|name| *name == worker.name)
        };
        let needs = job.action.capability();
        self.0
            .iter()
            .filter(|worker| !worker.draining)
            .filter(is_meant)
            .map(move |worker| (worker, can_run(worker, &needs)))
    }

    /// Why no worker can take a run, however many slots are free.
    pub fn lack(&self, job: &Job) -> Option<Obstacle> {
        Obstacle::among(self.members(job).map(|(_, can)| can))
    }

    /// Whether all workers that could take a run are full.
    pub fn is_full(&self, job: &Job) -> bool {
        self.members(job).all(|(worker, can)| !can || worker.busy >= worker.slots)
    }
}
