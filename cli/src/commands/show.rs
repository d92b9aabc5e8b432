//! `jobs`, `runs`, `workers` and `status`.

use anyhow::{Result, bail};
use tickwheel_client::Client;
use tickwheel_common::{
    Name,
    api::{JobView, JobsQuery, RunsQuery, Status, StatusQuery, WorkerView},
    run::{AttemptState, Run, RunId, RunState, Task},
    shorten,
};

use crate::{
    args::{Format, JobsArgs, RunsArgs, StatusArgs},
    output::{self, counted},
};

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub async fn jobs(client: &Client, JobsArgs { search, group, only, after, limit, format }: JobsArgs) -> Result<()> {
    let is_filtered = search.is_some() || group.is_some() || only.is_some() || after.is_some();
    let jobs = client.jobs(JobsQuery { after, prefix: None, contains: search, group, only, limit }).await?;
    if format.json {
        return output::json(&jobs);
    }
    let rows = jobs.into_iter().map(
        |JobView { name, definition: job, paused, stopped, next_at, queued, timers, last_run, .. }| {
            let schedule = match &job.schedules[..] {
                [] => None,
                [only] => Some(only.rule.to_string()),
                several => Some(counted(several.len(), "schedule")),
            };
            let next = if paused {
                if stopped { "stopped" } else { "paused" }.to_owned()
            } else {
                or_dash(next_at.map(|at| output::local_time(at, job.shown_zone())))
            };
            [
                name.to_string(),
                job.group.to_string(),
                or_dash(schedule),
                next,
                queued.to_string(),
                timers.to_string(),
                or_dash(last_run.map(|run| run.state)),
            ]
        },
    );
    output::table(
        ["JOB", "GROUP", "SCHEDULE", "NEXT", "QUEUED", "TIMERS", "LAST RUN"],
        rows,
        if is_filtered { "no job matches" } else { "no jobs; `tickwheel apply FILE` adds some" },
    )
}

pub async fn runs(client: &Client, RunsArgs { job, group, state, since, key, limit, format }: RunsArgs) -> Result<()> {
    let path = job.as_ref().map_or("runs".to_owned(), |job| format!("jobs/{job}/runs"));
    let listed = client
        .get(&path, &RunsQuery { state, since, until: None, group, key, limit: limit.map(|limit| limit as usize) })
        .await;
    let (runs, only): (Vec<Run>, _) = match (listed, job.and_then(|name| name.as_str().parse::<RunId>().ok())) {
        (Err(_), Some(id)) => {
            let run: Run = client.get(&format!("runs/{id}"), &()).await?;
            (vec![run.clone()], Some(run))
        }
        (listed, _) => (listed?, None),
    };
    if format.json {
        return output::json(&runs);
    }

    let rows = runs.into_iter().map(|run| {
        let last = run.attempts.last();
        let took = last.and_then(|attempt| Some(attempt.finished_at? - attempt.started_at));
        let stretch = run.until.map_or_default(|until| format!("{} due times until {until}: ", run.count));
        let source = run
            .key
            .map(|key| format!("[{key}] "))
            .or(run.schedule.map(|name| format!("[{name}] ")))
            .unwrap_or_default();
        let steps = run.steps.iter().filter(|step| run.state.is_open() && step.state == RunState::Running);
        let steps: String = steps
            .map(|step| format!("{} {}/{} ", step.name.as_ref().map_or("shards", Name::as_str), step.ended, step.tasks))
            .collect();
        let note = source + &steps + &stretch + &shorten(&run.reason.unwrap_or_default(), 300);
        let worker = or_dash(last.map(|attempt| &attempt.worker).filter(|name| !name.is_empty()));
        [
            run.id.to_string(),
            run.job.to_string(),
            run.state.to_string(),
            run.scheduled_at.to_string(),
            run.attempts.len().to_string(),
            worker,
            or_dash(took),
            note,
        ]
    });
    output::table(["RUN", "JOB", "STATE", "SCHEDULED", "ATTEMPTS", "WORKER", "TOOK", "NOTE"], rows, "no runs")?;
    let Some(run) = only.filter(|run| !run.attempts.is_empty()) else { return Ok(()) };
    output::line("")?;
    if run.steps.is_empty() { list_attempts(run) } else { list_tasks(run) }
}

fn list_attempts(run: Run) -> Result<()> {
    let result = run.result.map(|result| result.to_string());
    let rows = run.attempts.into_iter().map(|attempt| {
        let result = result.clone().filter(|_| attempt.state == AttemptState::Succeeded);
        [
            attempt.number.to_string(),
            attempt.state.to_string(),
            attempt.worker.to_string(),
            attempt.started_at.to_string(),
            or_dash(attempt.finished_at.map(|at| at - attempt.started_at)),
            shorten(&attempt.error.or(result).unwrap_or_default(), 200),
        ]
    });
    output::table(["ATTEMPT", "STATE", "WORKER", "STARTED", "TOOK", "RESULT"], rows, "")
}

fn list_tasks(run: Run) -> Result<()> {
    let unstarted = run.steps.into_iter().filter(|step| step.tasks == 0).map(|step| {
        [or_dash(step.name), "-".to_owned(), step.state.to_string(), "0".to_owned(), "-".to_owned(), String::new()]
    });
    let rows = run.tasks.into_iter().map(|Task { step, shard, state, attempts, result, reason }| {
        let note = shorten(&reason.or(result.map(|result| result.to_string())).unwrap_or_default(), 200);
        [
            or_dash(step),
            shard.to_string(),
            state.to_string(),
            attempts.len().to_string(),
            or_dash(attempts.last().map(|last| &last.worker)),
            note,
        ]
    });
    output::table(["STEP", "SHARD", "STATE", "ATTEMPTS", "WORKER", "RESULT"], rows.chain(unstarted), "")
}

pub async fn workers(client: &Client, format: Format) -> Result<()> {
    let workers: Vec<WorkerView> = client.get("workers", &()).await?;
    if format.json {
        return output::json(&workers);
    }
    let rows = workers.into_iter().map(|worker| {
        let built_in = [(worker.shell, "shell"), (worker.http, "http")]
            .into_iter()
            .filter_map(|(allowed, kind)| allowed.then_some(kind));
        let runs: Vec<_> = built_in.chain(worker.handlers.iter().map(String::as_str)).collect();
        let groups: Vec<_> = worker.groups.iter().map(Name::as_str).collect();
        let slots = if worker.draining { "draining".to_owned() } else { format!("{}/{}", worker.busy, worker.slots) };
        [worker.name.clone(), worker.id.clone(), groups.join(","), slots, runs.join(",")]
    });
    output::table(["WORKER", "ID", "GROUPS", "BUSY", "CAN RUN"], rows, "no workers; `tickwheel worker` starts one")
}

pub async fn status(client: &Client, StatusArgs { refused, format }: StatusArgs) -> Result<()> {
    let status: Status = client.get("status", &StatusQuery { refused: Some(refused) }).await?;
    if format.json { output::json(&status) } else { describe(&status) }?;
    if !status.ready {
        bail!("the scheduler cannot serve commands");
    }
    Ok(())
}

fn describe(status: &Status) -> Result<()> {
    let Status { jobs, queued, running, workers, .. } = *status;
    let health = if status.ready { "ready" } else { "not ready" };
    let counts = status.counted.then(|| format!("{}, {running} running, {queued} queued, ", counted(jobs, "job")));
    output::line(format_args!("{health}: {}{}", counts.unwrap_or_default(), counted(workers, "worker")))?;
    status
        .problems
        .iter()
        .try_for_each(|problem| output::line(format_args!("problem: {}", output::printable(problem))))?;
    output::line("")?;
    let replicas = status.replicas.iter().map(|replica| {
        let garbage = replica.last_garbage.as_ref().map(|last| format!("{}, the last {last}", replica.garbage));
        let partitions = format!("{}/{}", replica.partitions.len(), status.partitions);
        [
            replica.id.clone(),
            replica.host.clone(),
            replica.pid.to_string(),
            replica.version.clone(),
            partitions,
            or_dash(garbage),
        ]
    });
    output::table(["REPLICA", "HOST", "PID", "VERSION", "PARTITIONS", "UNREADABLE MESSAGES"], replicas, "no replicas")?;
    if status.refused_total == 0 {
        return Ok(());
    }
    output::line(format_args!("\nrefused triggers and inbox entries: {}", status.refused_total))?;
    let refused = status
        .refused
        .iter()
        .map(|entry| [entry.at.to_string(), entry.source.clone(), entry.error.clone(), shorten(&entry.body, 60)]);
    output::table(["AT", "SOURCE", "ERROR", "BODY"], refused, "")
}
