//! Choosing the worker for a task of a job that has a route.

use std::time::Duration;

use rand::RngExt;
use tickwheel_common::{job::Route, run::RunId, wire::ProcessId};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Machine, fleet::Worker, limits::hash_of_param, line::Line};

/// A route that means one certain worker waits for it while it is full, unless it has ended nothing for this long.
const PATIENCE: Duration = Duration::from_secs(1);

impl Line {
    /// Shards are spread even if any worker would do.
    pub(super) fn route(&self) -> Route {
        match self.terms() {
            _ if self.has_runs_of_tasks() => Route::Any,
            job if job.route == Route::Any && job.shards.is_some() => Route::RoundRobin,
            job => job.route,
        }
    }
}

impl Machine {
    /// The worker that gets a waiting task now, if one should.
    pub(super) fn route(&mut self, id: RunId) -> Option<ProcessId> {
        let (live, elapsed) = (&self.runs[&id], self.elapsed);
        let (entry, task) = (&self.jobs[live.job], live.open.task);
        let line = entry.line_of(&live.open);
        let (route, picks, all) = (line.route(), &entry.state.extras().picks, self.fleet.able(line.terms()));
        let has_room = |(_, worker): &(ProcessId, &Worker)| worker.credit(elapsed) > 0;
        let mut with_room = all.clone().filter(has_room);
        let mut worth_waiting_for =
            all.clone().filter(|it| has_room(it) || !it.1.is_shunned(elapsed) && elapsed < it.1.had_room_at + PATIENCE);
        let least_picked = picks.by_worker.values().min().copied().unwrap_or(0);
        let picked = |id: ProcessId| picks.by_worker.get(&id).copied();
        let mut turn = picks.turn + 1;
        let (chosen, _) = match route {
            Route::Broadcast if task?.pinned.is_some() => {
                with_room.find(|&(id, _)| Some(id) == task.and_then(|task| task.pinned))
            }
            Route::Any | Route::Broadcast => with_room.max_by_key(|(_, worker)| worker.credit(elapsed)),
            Route::First => worth_waiting_for.next(),
            Route::Last => worth_waiting_for.last(),
            Route::Failover => with_room.next(),
            Route::Random => with_room.clone().nth(self.random.random_range(0..with_room.count().max(1))),
            Route::BusyOver => with_room.min_by_key(|&(id, _)| entry.limiter.tasks_on(id)),
            Route::LeastFrequent => {
                with_room.min_by_key(|&(id, _)| (picked(id).unwrap_or(least_picked), picked(id).is_some()))
            }
            Route::LeastRecent => with_room.min_by_key(|&(id, _)| picked(id)),
            Route::RoundRobin => {
                let count = all.clone().count();
                let (passed, next) = all
                    .clone()
                    .cycle()
                    .skip(picks.turn as usize % count.max(1))
                    .take(count)
                    .enumerate()
                    .find(|(_, it)| has_room(it))?;
                turn += passed as u64;
                Some(next)
            }
            // Each value ranks all workers, so one that comes or goes moves only its own values.
            Route::Hash => {
                let params = self.runs[&live.open.run_id()].open.run.params.as_ref().or(line.job.params.as_ref());
                let value = line
                    .job
                    .route_by
                    .as_ref()
                    .map_or_else(|| xxh3_64(entry.name.as_str().as_bytes()), |path| hash_of_param(params, path));
                let value = value.wrapping_add(task.map_or(0, |task| task.shard.into()));
                let rank = |bytes: &[u8]| xxh3_64_with_seed(bytes, value);
                let ranked = worth_waiting_for.map(|it| (rank(it.1.name().as_bytes()), it));
                let by_id = |(id, _): (ProcessId, _)| rank(&id.to_le_bytes());
                ranked.max_by(|a, b| a.0.cmp(&b.0).then_with(|| by_id(a.1).cmp(&by_id(b.1)))).map(|(_, it)| it)
            }
        }
        .filter(has_room)?;

        if !matches!(route, Route::LeastFrequent | Route::LeastRecent | Route::RoundRobin) {
            return Some(chosen);
        }
        let is_news = matches!(route, Route::LeastFrequent | Route::LeastRecent) && picked(chosen).is_none();
        let members: Vec<_> = if is_news { all.map(|(id, _)| id).collect() } else { Vec::new() };
        let entry = &mut self.jobs[live.job];
        let by_worker = &mut entry.state.extras_mut().picks.by_worker;
        if is_news {
            // Newcomers join level with the least used worker, so that they are not flooded until they catch up.
            let level = if route == Route::LeastFrequent { least_picked } else { 0 };
            *by_worker = members.into_iter().map(|id| (id, by_worker.get(&id).copied().unwrap_or(level))).collect();
        }
        match route {
            Route::LeastFrequent => *by_worker.entry(chosen).or_default() += 1,
            Route::LeastRecent => *by_worker.entry(chosen).or_default() = turn,
            _ => {}
        }
        (entry.state.extras_mut().picks.turn, entry.state_changed) = (turn, true);
        Some(chosen)
    }
}
