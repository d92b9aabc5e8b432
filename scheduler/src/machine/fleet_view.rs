//! A picture of the live workers, and what it says about a run that waits.

use tickwheel_common::{Name, api::WorkerView, wire::Capability};

use crate::obstacle::Obstacle;

pub(crate) struct FleetView(pub Vec<WorkerView>);

fn can_run(worker: &WorkerView, needs: &Capability) -> bool {
    match needs {
        Capability::Handler(name) => worker.handlers.iter().any(|handler| handler == name),
        Capability::Shell => worker.shell,
        Capability::Http => worker.http,
    }
}

impl FleetView {
    fn members(&self, group: &Name) -> impl Iterator<Item = &WorkerView> {
        self.0.iter().filter(|worker| !worker.draining && worker.groups.contains(group))
    }

    /// Why no worker can take a run, however many slots are free.
    pub fn lack(&self, group: &Name, needs: &Capability) -> Option<Obstacle> {
        Obstacle::among(self.members(group).map(|worker| can_run(worker, needs)))
    }

    /// Whether all workers that could take a run are full.
    pub fn is_full(&self, group: &Name, needs: &Capability) -> bool {
        self.members(group).filter(|worker| can_run(worker, needs)).all(|worker| worker.busy >= worker.slots)
    }
}
