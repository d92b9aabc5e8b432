//! Runs that have several tasks: shards, steps and the items of a map.
//!
//! A task waits, is claimed and is retried exactly like a plain run. Its run stays in memory, and moves on as they end.

use serde_json::value::RawValue;
use tickwheel_common::{
    Json, Name, ResultJson,
    job::{Job, Route},
    limits,
    run::{Attempt, AttemptState, Cause, Origin, Run, RunId, RunState, StepProgress, Task},
    shorten,
    wire::{ProcessId, TaskGrant},
};

use super::{Machine, entry::Phase};
use crate::{
    hash::HashMap,
    record::{OpenRun, TaskOf},
};

/// Once a run's tasks hold this much, their errors are kept only in short.
const ROOM_FOR_ERRORS: usize = 4 << 20;

/// The tasks of a run that have ended.
#[derive(Default)]
pub(super) struct Tasks {
    /// For each step and shard.
    ended: Vec<Vec<Option<Task>>>,
    /// For each step, its tasks' inputs, once they have been put together.
    inputs: HashMap<u16, Option<ResultJson>>,
    unwritten: Vec<(u16, u32)>,
    result_bytes: usize,
    error_bytes: usize,
}

/// Tasks as they ended before their run was retried by hand, by step and shard.
type Earlier = HashMap<(Option<Name>, u32), Task>;

impl Tasks {
    /// From what Redis has.
    pub fn restored(steps: &[StepProgress], stored: Vec<Task>) -> Box<Self> {
        let mut tasks =
            Self { ended: steps.iter().map(|step| vec![None; step.tasks as usize]).collect(), ..Self::default() };
        for task in stored {
            if let Some(step) = steps.iter().position(|step| step.name == task.step && task.shard < step.tasks) {
                tasks.add(step as u16, task);
            }
        }
        tasks.unwritten.clear();
        Box::new(tasks)
    }

    fn add(&mut self, step: u16, mut task: Task) {
        for error in task.attempts.iter_mut().filter_map(|attempt| attempt.error.as_mut()).chain(&mut task.reason) {
            if self.error_bytes > ROOM_FOR_ERRORS {
                *error = shorten(error, 60);
            }
            self.error_bytes += error.len();
        }
        self.result_bytes += task.result.as_ref().map_or(0, |result| result.as_str().len());
        self.unwritten.push((step, task.shard));
        let shard = task.shard as usize;
        self.ended[usize::from(step)][shard] = Some(task);
    }

    pub fn has_room_for(&self, result: &ResultJson) -> bool {
        self.result_bytes + result.as_str().len() <= limits::TASK_RESULTS_BYTES
    }

    /// Those that have ended since this was last asked, each with its step.
    pub fn take_unwritten(&mut self) -> impl Iterator<Item = (u16, &Task)> {
        let unwritten = std::mem::take(&mut self.unwritten).into_iter();
        unwritten.filter_map(|(step, shard)| Some((step, self.ended[usize::from(step)][shard as usize].as_ref()?)))
    }

    /// A step's result: that of its one task, or the list of them if it can have several.
    fn result(&self, job: &Job, step: usize) -> String {
        let of = |task: &Option<Task>| {
            task.as_ref().and_then(|task| task.result.clone()).map_or("null".to_owned(), |it| it.to_string())
        };
        match (job.steps.get(step), &self.ended[step][..]) {
            (Some(own), [only]) if own.map.is_none() && own.job.shards.is_none() => of(only),
            (_, all) => format!("[{}]", all.iter().map(of).collect::<Vec<_>>().join(",")),
        }
    }

    /// The results that a step's tasks are given. Each has its own item in place of the list that is mapped.
    fn inputs(&mut self, job: &Job, step: u16) -> Result<Option<ResultJson>, String> {
        if let Some(known) = self.inputs.get(&step) {
            return Ok(known.clone());
        }
        let earlier = job
            .steps
            .get(usize::from(step))
            .into_iter()
            .flat_map(|own| own.after.iter().filter(|&&it| Some(it) != own.map));
        let fields: Vec<_> =
            earlier.map(|&it| format!("\"{}\":{}", job.steps[it].name, self.result(job, it))).collect();
        let inputs = (!fields.is_empty()).then(|| format!("{{{}}}", fields.join(",")).parse()).transpose();
        let inputs = inputs.map_err(|cause| format!("the results before it cannot be passed on: {cause}"))?;
        Ok(self.inputs.entry(step).or_insert(inputs).clone())
    }

    fn items(&self, job: &Job, mapped: usize) -> Result<Vec<Json>, String> {
        let (list, name) = (self.result(job, mapped), &job.steps[mapped].name);
        let items: Vec<&RawValue> = serde_json::from_str(&list)
            .map_err(|_| format!("it maps over step {name}, which returned {} and not a list", shorten(&list, 60)))?;
        items
            .iter()
            .map(|item| {
                item.get().parse().map_err(|cause| format!("an item of step {name} cannot be passed on: {cause}"))
            })
            .collect()
    }
}

/// What tells one task of a step from the others.
#[derive(Clone, Default)]
struct Particulars {
    item: Option<Json>,
    pinned: Option<ProcessId>,
}

impl Machine {
    fn parts(&mut self, id: RunId) -> (&mut Run, &mut Tasks) {
        let live = self.runs.get_mut(&id).expect("a run stays in memory while it has tasks");
        (&mut live.open.run, live.tasks.get_or_insert_default())
    }

    /// The ids of a run's tasks that have begun to wait and have not ended.
    pub(super) fn open_tasks(&self, id: RunId) -> Vec<RunId> {
        let steps = self.runs[&id].tasks.iter().flat_map(|tasks| tasks.ended.iter().enumerate());
        let open = steps.flat_map(|(step, ended)| {
            (0..).zip(ended).filter(|(_, ended)| ended.is_none()).map(move |(shard, _)| (step, shard))
        });
        open.map(|(step, shard)| id.task(step as u16, shard)).collect()
    }

    /// Starts a run that has tasks.
    pub(super) fn spread(&mut self, id: RunId) {
        self.clear_obstacle(id);
        let (now, job) = (self.now, self.jobs[self.runs[&id].job].line_of(&self.runs[&id].open).job.clone());
        let (run, tasks) = self.parts(id);
        let names: Vec<_> = if job.steps.is_empty() {
            vec![None]
        } else {
            job.steps.iter().map(|step| Some(step.name.clone())).collect()
        };
        let steps = names.into_iter().map(|name| StepProgress {
            name,
            state: RunState::Queued,
            tasks: 0,
            ended: 0,
            succeeded: 0,
        });
        let before = std::mem::replace(&mut run.steps, steps.collect());
        let earlier =
            std::mem::take(&mut run.tasks).into_iter().map(|task| ((task.step.clone(), task.shard), task)).collect();
        tasks.ended = vec![Vec::new(); run.steps.len()];
        run.attempts.push(Attempt::begun(run.last_attempt() + 1, "".into(), now));
        self.mark_running(id);
        self.watch_start(id);
        self.announce(id, "started");
        self.advance(id, &before, earlier);
    }

    /// Starts the steps whose turn has come, and ends the run if nothing is left. `before` and `earlier` are what an
    /// earlier start of the run had.
    fn advance(&mut self, id: RunId, before: &[StepProgress], mut earlier: Earlier) {
        let job = self.jobs[self.runs[&id].job].line_of(&self.runs[&id].open).job.clone();
        let cancellation = self.cancellation(id);
        for step in 0..self.parts(id).0.steps.len() {
            let steps = &mut self.parts(id).0.steps;
            let mut after = job.steps.get(step).into_iter().flat_map(|own| &own.after).map(|&it| steps[it].state);
            if steps[step].state == RunState::Queued && after.clone().all(|state| !state.is_open()) {
                match after.all(|state| state == RunState::Succeeded) {
                    _ if cancellation.is_some() => steps[step].state = RunState::Cancelled,
                    true => self.start_step(id, &job, step as u16, before, &mut earlier),
                    false => steps[step].state = RunState::Skipped,
                }
            }
            let own = &mut self.parts(id).0.steps[step];
            if own.state == RunState::Running && own.ended == own.tasks {
                let unsuccessful = if cancellation.is_some() { RunState::Cancelled } else { RunState::Failed };
                own.state = if own.succeeded == own.tasks { RunState::Succeeded } else { unsuccessful };
            }
        }
        if self.parts(id).0.steps.iter().all(|step| !step.state.is_open()) {
            self.gather(id, &job, cancellation);
        }
    }

    fn start_step(&mut self, id: RunId, job: &Job, step: u16, before: &[StepProgress], earlier: &mut Earlier) {
        let name = job.steps.get(usize::from(step)).map(|own| own.name.clone());
        let count_before = before.iter().find(|it| it.name == name).map(|it| it.tasks);
        let (all, failure) = match self.particulars(id, job, step, count_before, earlier) {
            Ok(all) => (all, None),
            Err(reason) => (vec![Particulars::default()], Some(reason)),
        };
        let (run, tasks) = self.parts(id);
        let own = &mut run.steps[usize::from(step)];
        (own.state, own.tasks, tasks.ended[usize::from(step)]) =
            (RunState::Running, all.len() as u32, vec![None; all.len()]);
        // With another number of shards, each has other work.
        let is_alike = count_before == Some(own.tasks);
        for (shard, Particulars { item, pinned }) in (0..).zip(all) {
            let blank = || Task {
                step: name.clone(),
                shard,
                state: RunState::Failed,
                attempts: Vec::new(),
                result: None,
                reason: None,
            };
            match earlier.remove(&(name.clone(), shard)).unwrap_or_else(blank) {
                task if failure.is_some() => {
                    self.count_ended(id, step, Task { state: RunState::Failed, reason: failure.clone(), ..task })
                }
                task if task.state == RunState::Succeeded && is_alike => self.count_ended(id, step, task),
                task => self.open_task(TaskOf { run: id, step, shard, pinned }, item, task.attempts),
            }
        }
    }

    fn particulars(
        &mut self,
        id: RunId,
        job: &Job,
        step: u16,
        count_before: Option<u32>,
        earlier: &Earlier,
    ) -> Result<Vec<Particulars>, String> {
        let (own, (run, tasks)) = (job.steps.get(usize::from(step)), self.parts(id));
        tasks.inputs(job, step)?;
        let room = limits::TASKS - run.steps.iter().map(|it| it.tasks as usize).sum::<usize>().min(limits::TASKS);
        let all = match own.and_then(|own| own.map) {
            Some(mapped) => tasks
                .items(job, mapped)?
                .into_iter()
                .map(|item| Particulars { item: Some(item), pinned: None })
                .collect(),
            None if job.route == Route::Broadcast => {
                let workers: Vec<_> = self.fleet.able(job).map(|(id, worker)| (id, worker.name())).collect();
                // In a retry each shard goes to a worker of its old name, or else to any.
                let worker_of = |shard: u32| {
                    let old = earlier.get(&(None, shard)).and_then(|task| task.attempts.last());
                    let same = workers.iter().find(|(_, name)| old.is_some_and(|old| old.worker == *name));
                    same.or(workers.get(shard as usize % workers.len().max(1))).map(|&(id, _)| id)
                };
                (0..count_before.unwrap_or(workers.len() as u32))
                    .map(|shard| Particulars { item: None, pinned: worker_of(shard) })
                    .collect()
            }
            None => vec![Particulars::default(); own.map_or(job, |own| &own.job).shards.unwrap_or(1) as usize],
        };
        match all.len() {
            count if count > room => Err(format!(
                "its {count} tasks would give the run more than {}; put several items in each",
                limits::TASKS
            )),
            _ => Ok(all),
        }
    }

    fn open_task(&mut self, of: TaskOf, item: Option<Json>, attempts: Vec<Attempt>) {
        let now = self.now;
        let order = self.partition(of.run.partition()).next_order(now);
        let live = &self.runs[&of.run];
        let blank =
            self.jobs[live.job].new_run(Origin::Trigger, live.open.run.scheduled_at, of.run.task(of.step, of.shard));
        let run = Run { revision: live.open.run.revision, params: item, attempts, ..blank };
        self.enqueue(live.job, OpenRun { task: Some(of), tenant: live.open.tenant, ..OpenRun::new(run, order) });
    }

    fn count_ended(&mut self, id: RunId, step: u16, task: Task) {
        let (run, tasks) = self.parts(id);
        let own = &mut run.steps[usize::from(step)];
        (own.ended, own.succeeded) = (own.ended + 1, own.succeeded + u32::from(task.state == RunState::Succeeded));
        tasks.add(step, task);
        self.touch(id);
    }

    pub(super) fn on_task_ended(&mut self, id: RunId) {
        let open = &self.runs[&id].open;
        let Some(of) = open.task.filter(|of| self.runs.get(&of.run).is_some_and(|live| live.phase == Phase::Running))
        else {
            return;
        };
        let Run { state, attempts, result, reason, .. } = open.run.clone();
        let step = self.parts(of.run).0.steps[usize::from(of.step)].name.clone();
        self.count_ended(of.run, of.step, Task { step, shard: of.shard, state, attempts, result, reason });
        let own = &self.parts(of.run).0.steps[usize::from(of.step)];
        if own.ended == own.tasks {
            self.advance(of.run, &[], Earlier::default());
            // New lines and lines that were looked at already may have work now.
            self.wake(self.runs[&id].job, self.now);
        }
    }

    /// Ends a run whose steps have all ended.
    fn gather(&mut self, id: RunId, job: &Job, cancellation: Option<(Cause, String)>) {
        let now = self.now;
        let ((run, tasks), mut note) = (self.parts(id), None);
        let has_succeeded = run.steps.iter().all(|step| step.state == RunState::Succeeded);
        let last_steps: Vec<_> =
            (0..run.steps.len()).filter(|step| job.steps.iter().all(|other| !other.after.contains(step))).collect();
        if let (&[last], true) = (&last_steps[..], has_succeeded)
            && (tasks.ended[last].is_empty() || tasks.ended[last].iter().flatten().any(|task| task.result.is_some()))
        {
            match tasks.result(job, last).parse() {
                Ok(result) => run.result = Some(result),
                Err(_) => note = Some("the list of results is too large to keep; each task has its own".to_owned()),
            }
        }
        tasks.unwritten.clear();
        run.tasks = std::mem::take(&mut tasks.ended).into_iter().flatten().flatten().collect();
        let (state, ending, (cause, reason)) = match cancellation {
            _ if has_succeeded => (RunState::Succeeded, AttemptState::Succeeded, (None, None)),
            Some(why) => (RunState::Cancelled, AttemptState::Cancelled, Some(why).unzip()),
            None => (RunState::Failed, AttemptState::Failed, (None, failure(run))),
        };
        run.attempts
            .last_mut()
            .into_iter()
            .for_each(|last| (last.state, last.finished_at, last.error) = (ending, Some(now), reason.clone()));
        self.end_run(id, state, cause, reason.or(note));
    }

    /// What the grant of a task says of it.
    pub(super) fn task_grant(&mut self, id: RunId) -> Option<Box<TaskGrant>> {
        let live = &self.runs[&id];
        let (of, item, job) =
            (live.open.task?, live.open.run.params.clone(), self.jobs[live.job].line_of(&live.open).job.clone());
        let (run, tasks) = self.parts(of.run);
        let own = &run.steps[usize::from(of.step)];
        let inputs = tasks.inputs(&job, of.step).ok().flatten();
        Some(Box::new(TaskGrant {
            run: of.run,
            step: own.name.clone(),
            shard: of.shard,
            shards: own.tasks,
            item,
            inputs,
        }))
    }
}

/// Says which tasks of a run failed, and why the first did.
fn failure(run: &Run) -> Option<String> {
    let mut failed = run.tasks.iter().filter(|task| task.state != RunState::Succeeded);
    let first = failed.next()?;
    let is_one_of_many = run.steps.iter().any(|step| step.name == first.step && step.tasks > 1);
    let which = match &first.step {
        Some(step) if is_one_of_many => format!("task {} of step {step}", first.shard),
        Some(step) => format!("step {step}"),
        None => format!("shard {}", first.shard),
    };
    let others = Some(failed.count()).filter(|&count| count > 0).map_or_default(|count| format!(" and {count} more"));
    Some(format!("{which}{others} failed: {}", first.reason.as_deref().unwrap_or_default()))
}
