//! A picture of the live workers, and what it says about a run that waits.

use tickwheel_common::{Name, api::WorkerView, wire::Capability};

pub(crate) struct FleetView(pub Vec<WorkerView>);

impl FleetView {
    fn members(&self, group: &Name) -> impl Iterator<Item = &WorkerView> {
        self.0.iter().filter(|worker| !worker.draining && worker.groups.contains(group))
    }

    fn able(&self, group: &Name, needs: &Capability) -> impl Iterator<Item = &WorkerView> {
        self.members(group).filter(move |worker| match needs {
            Capability::Handler(name) => worker.handlers.iter().any(|handler| handler == name),
            Capability::Shell => worker.shell,
            Capability::Http => worker.http,
        })
    }

    /// Why no worker can take a run, however many slots are free.
    pub fn lack(&self, group: &Name, needs: &Capability) -> Option<String> {
        let fix = match needs {
            _ if self.able(group, needs).next().is_some() => return None,
            Capability::Shell => format!("start `tickwheel worker --group {group} --allow-shell`"),
            Capability::Http => format!("start `tickwheel worker --group {group} --allow-http`"),
            Capability::Handler(_) => "start one that has it".to_owned(),
        };
        Some(match self.members(group).count() {
            0 => format!("no worker is in group {group} to run {needs}; {fix}"),
            _ => format!("no worker in group {group} can run {needs}; {fix}"),
        })
    }

    /// Why a run cannot start now, if all workers that could take it are full.
    pub fn congestion(&self, group: &Name, needs: &Capability) -> Option<String> {
        let full = self.able(group, needs).all(|worker| worker.busy >= worker.slots);
        full.then(|| format!("every slot in group {group} that can run it is busy"))
    }
}
