//! Choosing the worker for a task of a job that has a route.

use std::time::Duration;

use rand::RngExt;
use tickwheel_common::{Name, job::Route, run::RunId, wire::ProcessId};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Machine, fleet::Worker, lane::LaneId, limits::hash_of_param, line::Line};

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

/// What a route has to know of a worker. It is small, as each task is weighed against the whole group.
pub(super) struct Candidate {
    id: ProcessId,
    name_hash: u64,
    credit: u32,
    /// It is likely to have room again soon.
    is_flowing: bool,
}

impl Machine {
    /// A lane's workers, in the order of their names.
    pub(super) fn candidates(&self, group: &Name, lane: &LaneId) -> Vec<Candidate> {
        let candidate = |(id, worker): (ProcessId, &Worker)| Candidate {
            id,
            name_hash: xxh3_64(worker.name().as_bytes()),
            credit: worker.credit(self.elapsed),
            is_flowing: !worker.is_shunned(self.elapsed) && self.elapsed < worker.had_room_at + PATIENCE,
        };
        self.workers_of(group, lane).map(candidate).collect()
    }

    /// The worker that gets a waiting task now, if one should. The task takes one of its credits.
    pub(super) fn route(&mut self, id: RunId, candidates: &mut [Candidate]) -> Option<ProcessId> {
        let live = &self.runs[&id];
        let (entry, task) = (&self.jobs[live.job], live.open.task);
        let line = entry.line_of(&live.open);
        let (route, picks, count) = (line.route(), &entry.state.extras().picks, candidates.len());
        let has_room = |&at: &usize| candidates[at].credit > 0;
        let mut with_room = (0..count).filter(has_room);
        let mut worth_waiting_for = (0..count).filter(|at| has_room(at) || candidates[*at].is_flowing);
        let least_picked = picks.by_worker.values().min().copied().unwrap_or(0);
        let picked = |at: usize| picks.by_worker.get(&candidates[at].id).copied();
        let mut turn = picks.turn + 1;
        let place = match route {
            Route::Broadcast if task?.pinned.is_some() => {
                with_room.find(|&at| Some(candidates[at].id) == task.and_then(|task| task.pinned))
            }
            Route::Any | Route::Broadcast => with_room.max_by_key(|&at| candidates[at].credit),
            Route::First => worth_waiting_for.next(),
            Route::Last => worth_waiting_for.next_back(),
            Route::Failover => with_room.next(),
            Route::Random => with_room.clone().nth(self.random.random_range(0..with_room.count().max(1))),
            Route::BusyOver => with_room.min_by_key(|&at| entry.limiter.tasks_on(candidates[at].id)),
            Route::LeastFrequent => {
                with_room.min_by_key(|&at| (picked(at).unwrap_or(least_picked), picked(at).is_some()))
            }
            Route::LeastRecent => with_room.min_by_key(|&at| picked(at)),
            Route::RoundRobin => {
                let first = picks.turn as usize % count.max(1);
                let (passed, next) = (first..count).chain(0..first).enumerate().find(|(_, at)| has_room(at))?;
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
                let ranked = worth_waiting_for.map(|at| (rank(&candidates[at].name_hash.to_le_bytes()), at));
                let by_id = |at: usize| rank(&candidates[at].id.to_le_bytes());
                ranked.max_by(|a, b| a.0.cmp(&b.0).then_with(|| by_id(a.1).cmp(&by_id(b.1)))).map(|(_, at)| at)
            }
        }
        .filter(has_room)?;
        let (chosen, is_unpicked) = (candidates[place].id, picked(place).is_none());
        candidates[place].credit -= 1;

        if !matches!(route, Route::LeastFrequent | Route::LeastRecent | Route::RoundRobin) {
            return Some(chosen);
        }
        let is_news = matches!(route, Route::LeastFrequent | Route::LeastRecent) && is_unpicked;
        let entry = &mut self.jobs[live.job];
        let by_worker = &mut entry.state.extras_mut().picks.by_worker;
        if is_news {
            // Newcomers join level with the least used worker, so that they are not flooded until they catch up.
            let level = if route == Route::LeastFrequent { least_picked } else { 0 };
            let members = candidates.iter().map(|candidate| candidate.id);
            *by_worker = members.map(|id| (id, by_worker.get(&id).copied().unwrap_or(level))).collect();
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
