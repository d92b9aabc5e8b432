//! Reading the tasks of a run.

use tickwheel_common::run::{Run, RunId, RunState, Task};

use super::{Result, Store, Table, history::read_chunk};
use crate::record::{ChunkId, Tier};

const CHUNKS_A_READ: usize = 8;

impl Store {
    /// All that have begun to wait, in the order of their steps.
    pub async fn tasks(&self, run: &Run) -> Result<Vec<Task>> {
        if run.state != RunState::Running {
            return Ok(self.filed_tasks(run).await?.unwrap_or_default());
        }
        let unended = (0..).zip(&run.steps).filter(|(_, step)| step.ended < step.tasks);
        let ids: Vec<_> =
            unended.flat_map(|(index, step)| (0..step.tasks).map(move |shard| run.id.task(index, shard))).collect();
        // Open ones come first, so that one which ends meanwhile is found among the ended.
        let open = self.open_records(run.id.partition(), &ids).await?.into_iter().filter_map(|open| {
            let (of, Run { state, attempts, result, reason, .. }) = (open.task?, open.run);
            Some(Task {
                step: run.steps.get(usize::from(of.step))?.name.clone(),
                shard: of.shard,
                state,
                attempts,
                result,
                reason,
            })
        });
        let mut tasks = self.ended_tasks(run.id).await?;
        tasks.extend(open);
        tasks.sort_by_cached_key(|task| (run.steps.iter().position(|step| step.name == task.step), task.shard));
        tasks.dedup_by(|open, ended| (&open.step, open.shard) == (&ended.step, ended.shard));
        Ok(tasks)
    }

    /// Of a run that has not ended.
    pub(super) async fn ended_tasks(&self, run: RunId) -> Result<Vec<Task>> {
        self.all_values("task", run.partition(), Table::Tasks(run)).await
    }

    /// Those of a run's last end, if history still has them.
    pub async fn filed_tasks(&self, run: &Run) -> Result<Option<Vec<Task>>> {
        let Some(ended_at) = run.attempts.last().and_then(|last| last.finished_at).filter(|_| !run.steps.is_empty())
        else {
            return Ok(None);
        };
        let mut logs = Vec::from(Tier::ALL.map(|tier| (tier, ChunkId::first_at(ended_at).0.to_string())));
        while !logs.is_empty() {
            for (tier, from) in std::mem::take(&mut logs) {
                let mut range = redis::cmd("XRANGE");
                range
                    .arg(self.keys.table(run.id.partition(), &Table::HistoryOfTasks(tier)))
                    .arg(from)
                    .arg("+")
                    .arg("COUNT")
                    .arg(CHUNKS_A_READ);
                let entries: Vec<(String, (String, Vec<u8>))> = self.connection.query(&range).await?;
                logs.extend(entries.get(CHUNKS_A_READ - 1).map(|(last, _)| (tier, format!("({last}"))));
                for (_, (_, bytes)) in entries {
                    let mut sets = read_chunk::<(RunId, u32, Vec<Task>)>(&bytes, run.id.as_bytes())?.into_iter();
                    if let Some((.., tasks)) =
                        sets.find(|&(id, attempt, _)| (id, attempt) == (run.id, run.last_attempt()))
                    {
                        return Ok(Some(tasks));
                    }
                }
            }
        }
        Ok(None)
    }
}
