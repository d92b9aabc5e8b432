//! Retries, timeouts, overlap, misfires and the bounds on growth.

use crate::support::*;

const TICK: Span = Span(200);

#[tokio::test]
async fn failures_are_retried_after_a_growing_delay_until_the_retries_are_used_up() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put("flaky", json!({ "handler": "work", "retries": 2, "backoff": "200ms" })).await;
    let recovers = scheduler.trigger("flaky", json!({ "fail": 2 })).await;
    let hopeless = scheduler.trigger("flaky", json!({ "fail": 9 })).await;
    let run = scheduler.ended(recovers).await;
    assert_eq!(attempt_states(&run), [AttemptState::Failed, AttemptState::Failed, AttemptState::Succeeded]);
    let waits = [1, 2].map(|index| run.attempts[index].started_at - run.attempts[index - 1].finished_at.unwrap());
    assert!(waits[0] >= Span(200) && waits[1] >= Span(400), "{waits:?}");
    let run = scheduler.ended(hopeless).await;
    assert_eq!((run.state, run.reason.as_deref()), (RunState::Failed, Some("failing as told")));
    let attempts = worker.starts().into_iter().filter(|start| start.run == hopeless).map(|start| start.attempt);
    assert_eq!(attempts.collect::<Vec<_>>(), [1, 2, 3]);
}

#[tokio::test]
async fn a_retry_survives_a_takeover() {
    let (cluster, mut scheduler, _worker) = Cluster::ready().await;
    let job = json!({ "handler": "work", "retries": 1, "backoff": "2s", "params": { "fail": 1 } });
    let id = scheduler.start("flaky", job).await;
    let waiting = scheduler.run_when(id, |run| run.state == RunState::Queued && run.attempts.len() == 1).await;
    assert_has(waiting.reason.unwrap(), "the next may start at");
    scheduler.process.kill().await;
    let run = cluster.scheduler(&[]).await.ended(id).await;
    assert_eq!(attempt_states(&run), [AttemptState::Failed, AttemptState::Succeeded]);
    assert!(run.attempts[1].started_at - run.attempts[0].started_at >= Span::from_secs(2));
}

#[tokio::test]
async fn a_timeout_ends_the_attempt_and_uses_a_retry() {
    let (_cluster, scheduler, _worker) = Cluster::ready().await;
    let job =
        json!({ "handler": "work", "timeout": "100ms", "retries": 1, "backoff": "1ms", "params": { "hold": true } });
    let run = scheduler.ended(scheduler.start("slow", job).await).await;
    assert_eq!((run.state, attempt_states(&run)), (RunState::Failed, vec![AttemptState::TimedOut; 2]));
}

async fn overlapping(policy: &str) -> (Cluster, Scheduler, Recorder) {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    scheduler
        .put("job", json!({ "every": TICK, "handler": "work", "overlap": policy, "params": { "hold": true } }))
        .await;
    (cluster, scheduler, worker)
}

#[tokio::test]
async fn overlap_queue_runs_one_at_a_time_and_in_order() {
    let (_cluster, scheduler, worker) = overlapping("queue").await;
    let runs = scheduler.runs_with("job", 3, RunState::Queued).await;
    assert_has(runs[1].reason.as_ref().unwrap(), "has not ended, and overlap is queue");
    assert_eq!(worker.starts().len(), 1);
    worker.release();
    let runs = scheduler.runs_with("job", 6, RunState::Succeeded).await;
    assert_accounted(&runs, TICK);
    assert!(
        runs[..6].array_windows().all(|[earlier, later]| earlier.finished_at.unwrap() <= later.attempts[0].started_at)
    );
}

#[tokio::test]
async fn overlap_skip_records_what_it_left_out_and_why() {
    let (_cluster, scheduler, worker) = overlapping("skip").await;
    let runs = scheduler.runs_with("job", 2, RunState::Skipped).await;
    let first = worker.started(1).await;
    assert_eq!(first.len(), 1);
    assert_has(runs[1].reason.as_ref().unwrap(), &format!("run {} had not ended", first[0].run));
    worker.release();
    assert_accounted(&scheduler.runs_with("job", 2, RunState::Succeeded).await, TICK);
}

#[tokio::test]
async fn overlap_replace_stops_the_earlier_run_before_the_next_starts() {
    let (_cluster, scheduler, _worker) = overlapping("replace").await;
    let runs = scheduler.runs_with("job", 4, RunState::Cancelled).await;
    assert_accounted(&runs, TICK);
    assert_has(runs[0].reason.as_ref().unwrap(), "replaced it");
    let attempts: Vec<_> = runs.iter().flat_map(|run| &run.attempts).collect();
    assert!(attempts.len() > 1);
    assert!(
        attempts.array_windows().all(|[earlier, later]| earlier.finished_at.is_some_and(|at| at <= later.started_at))
    );
}

#[tokio::test]
async fn overlap_allow_runs_them_side_by_side() {
    let (_cluster, scheduler, _worker) = overlapping("allow").await;
    assert_accounted(&scheduler.runs_with("job", 3, RunState::Running).await, TICK);
}

#[tokio::test]
async fn each_misfire_policy_accounts_for_an_outage() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    for policy in ["once", "skip", "all"] {
        scheduler
            .put(policy, json!({ "every": TICK, "handler": "work", "misfire": policy, "misfire_after": "2s" }))
            .await;
        worker.reaches(policy, Timestamp(0)).await;
    }
    scheduler.process.stop().await;
    clock_reaches(Timestamp::now() + Span::from_secs(3)).await;
    let scheduler = cluster.scheduler(&[]).await;
    let back_at = Timestamp::now();
    let mut last_missed = Vec::new();
    for policy in ["once", "skip", "all"] {
        worker.reaches(policy, back_at).await;
        let runs = scheduler.runs(policy).await;
        assert_accounted(&runs, TICK);
        let missed: Vec<_> = runs.iter().filter(|run| run.state == RunState::Missed).collect();
        assert!(missed.first().is_none_or(|run| run.count > 2), "a gap is one record: {missed:#?}");
        last_missed.push(missed.last().map(|run| run.until.unwrap_or(run.scheduled_at)));
    }
    assert!(last_missed[0].is_some() && last_missed[1].is_some() && last_missed[2].is_none(), "{last_missed:?}");
}

#[tokio::test]
async fn a_due_time_that_waited_too_long_for_a_worker_misfires_but_a_trigger_does_not() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let at = Timestamp::now() + Span::from_secs(1);
    let job = |policy| json!({ "at": at, "handler": "work", "misfire": policy, "misfire_after": "1s" });
    scheduler.put("once", job("once")).await;
    let triggered = scheduler.start("skip", job("skip")).await;
    // It is recorded while the worker is still missing.
    scheduler.runs_with("skip", 1, RunState::Missed).await;
    let _worker = Recorder::start(&cluster, 4);
    assert_eq!(scheduler.ended(triggered).await.state, RunState::Succeeded);
    assert_eq!(scheduler.runs_with("once", 1, RunState::Succeeded).await[0].scheduled_at, at);
    let runs = scheduler.runs_with("skip", 1, RunState::Missed).await;
    assert_has(runs[1].reason.as_ref().unwrap(), "over 1s late");
    assert_eq!(runs[1].cause, Some(Cause::NoWorker));
}

#[tokio::test]
async fn a_long_queue_keeps_its_order_over_a_takeover_and_a_full_one_refuses() {
    let cluster = Cluster::start().await;
    let mut scheduler = cluster.scheduler(&["--max-queued", "300"]).await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    for index in 0..300 {
        scheduler.trigger("job", json!(index)).await;
    }
    let (status, problem) = scheduler.send(Method::POST, "jobs/job/trigger", Value::Null).await;
    assert_eq!(status, 429);
    assert_has(problem.to_string(), "the queue of job job is full");
    assert_eq!(scheduler.job("job").await.queued, 300);
    scheduler.process.kill().await;
    let (worker, scheduler) = (Recorder::start(&cluster, 1), cluster.scheduler(&[]).await);
    scheduler.runs_with("job", 300, RunState::Succeeded).await;
    assert!(worker.starts().into_iter().map(|start| start.params).eq((0..300).map(|index| json!(index))));
    assert_eq!(scheduler.status().await.queued, 0);
}

#[tokio::test]
async fn history_stays_in_its_budget_and_failures_outlast_successes() {
    let cluster = Cluster::start().await;
    let _worker = Recorder::start(&cluster, 16);
    let scheduler = cluster.scheduler(&["--history-mib", "1", "--partitions", "1"]).await;
    let failed = scheduler.start("job", json!({ "handler": "work", "params": { "fail": 1 } })).await;
    scheduler.ended(failed).await;
    for _ in 0..300 {
        scheduler.trigger("job", json!(incompressible(10_000))).await;
    }
    until("every result", async || scheduler.job("job").await.totals.succeeded == 300).await;
    let runs = scheduler.runs("job").await;
    assert!((50..110).contains(&runs.len()), "{} runs are kept", runs.len());
    assert_eq!(runs[0].id, failed);
    let bytes: u64 = cluster.redis.ask(&["MEMORY", "USAGE", "tickwheel:{0}:history:frequent", "SAMPLES", "0"]).await;
    assert!(bytes < 1_400_000, "{bytes}");
}

#[tokio::test]
async fn more_due_jobs_than_the_fleet_can_take_queue_one_run_each_and_account_for_the_rest() {
    let cluster = Cluster::start().await;
    let (scheduler, start) = (cluster.scheduler(&[]).await, Timestamp((Timestamp::now().0 / 1000 + 5) * 1000));
    let job = json!({ "handler": "work", "every": "100ms", "misfire_after": "1s", "start": start, "end": start + Span(3950) });
    scheduler.put_many(400, job).await;
    clock_reaches(start + Span::from_secs(5)).await;
    until("a run of each job", async || scheduler.status().await.queued >= 400).await;
    assert_eq!(scheduler.why("job-399", start + Span(3900)).await.cause, Cause::NoWorker);
    assert!(scheduler.status().await.queued <= 800);

    let worker = Recorder::start(&cluster, 8);
    for index in (0..400).step_by(40) {
        let name = format!("job-{index}");
        worker.reaches(&name, start + Span(3900)).await;
        let runs = scheduler.runs(&name).await;
        assert_accounted(&runs, Span(100));
        assert_eq!(runs.iter().map(|run| run.count).sum::<u64>(), 40);
        assert!(
            runs.iter().all(|run| run.state != RunState::Missed || run.cause == Some(Cause::NoWorker)),
            "{runs:#?}"
        );
    }
}
