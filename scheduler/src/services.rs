//! What a running replica offers its ways in, and what it says about its own health.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tickwheel_common::Span;

use crate::{Config, commander::Commander, machine::Input, store::Store};

const SERVER_CHECK: Duration = Duration::from_secs(1);

/// A problem that one task finds and others report.
#[derive(Clone, Default)]
pub(crate) struct Notice(Arc<Mutex<Option<String>>>);

impl Notice {
    pub fn new(problem: &str) -> Self {
        Self(Arc::new(Mutex::new(Some(problem.to_owned()))))
    }

    pub fn set(&self, problem: Option<String>) {
        *self.0.lock().expect("nothing panics under this lock") = problem;
    }

    pub fn get(&self) -> Option<String> {
        self.0.lock().expect("nothing panics under this lock").clone()
    }
}

#[derive(Clone)]
pub(crate) struct Services {
    pub config: Arc<Config>,
    pub store: Store,
    pub commander: Commander,
    /// Why published triggers would not be stored.
    pub stream: Notice,
    /// Why the published triggers, and the inbox, are not being carried out.
    pub feeds: [Notice; 2],
    /// What is wrong with the Redis server.
    pub server: Notice,
    /// Why no write to Redis would count.
    pub replication: Notice,
    /// Why alerts do not reach a receiver, by its name.
    pub receivers: Arc<Mutex<BTreeMap<String, String>>>,
}

impl Services {
    /// Why commands cannot be served. Empty when they can.
    pub fn obstacles(&self) -> Vec<String> {
        let (health, config) = (self.commander.engine.health.borrow().clone(), &self.config);
        let mut obstacles = Vec::new();
        if health.stopping {
            obstacles.push("this replica is stopping".to_owned());
        }
        if !health.redis_answers {
            obstacles.push(health.redis_error.unwrap_or_else(|| format!("Redis at {} does not answer", config.redis)));
        }
        if !health.nats_answers {
            obstacles.push(format!(
                "NATS at {} cannot be reached, or refuses the credentials; the log says which",
                config.nats
            ));
        }
        if health.clock_distrusted {
            let (skew, side) =
                (Span(health.skew.0.abs() / 1000 * 1000), if health.skew.0 > 0 { "ahead of" } else { "behind" });
            obstacles.push(format!(
                "Redis's clock is {skew} {side} this host's, so this replica fires nothing; set the clocks right"
            ));
        }
        // The rest follow from any of the above.
        if obstacles.is_empty() {
            obstacles.extend(self.replication.get());
        }
        if obstacles.is_empty() && health.stalled {
            let cause = self.commander.engine.trouble.get().map(|cause| format!(" (last error: {cause})"));
            obstacles.push(format!("partitions are waiting for Redis{}", cause.unwrap_or_default()));
        }
        if obstacles.is_empty() && health.unserved > 0 {
            obstacles.push(format!("{} of {} partitions have no holder", health.unserved, self.store.partitions));
        }
        if obstacles.is_empty() {
            obstacles.extend(self.stream.get());
        }
        obstacles
    }

    /// What is wrong although commands can be served.
    fn warnings(&self) -> impl Iterator<Item = String> {
        let receivers = self.receivers.lock().expect("nothing panics under this lock").clone();
        self.feeds.iter().chain([&self.server]).filter_map(Notice::get).chain(receivers.into_values())
    }

    /// Watches Redis's settings and memory, and logs each change in what is wrong.
    pub async fn watch_health(self) -> anyhow::Result<()> {
        let mut logged = Vec::new();
        loop {
            if let Ok(state) = self.store.server_state().await {
                let full = state.full.then(|| "Redis is over 90% of its maxmemory, so new work is refused".to_owned());
                self.replication.set(state.obstacle);
                self.server.set(full.or(state.danger.filter(|_| !self.config.disposable_data)));
                self.commander
                    .engine
                    .tell(Input::Conditions { store_full: state.full, warnings: self.warnings().collect() });
            }
            tokio::time::sleep(SERVER_CHECK).await;
            let problems: Vec<_> = self.obstacles().into_iter().chain(self.warnings()).collect();
            problems
                .iter()
                .filter(|problem| !logged.contains(*problem))
                .for_each(|problem| tracing::warn!("{problem}"));
            if problems.is_empty() && !logged.is_empty() {
                tracing::info!("all is well again");
            }
            logged = problems;
        }
    }
}
