//! Pause, resume, edit and delete.

use crate::support::*;

const TICK: Span = Span(200);

#[tokio::test]
async fn a_pause_holds_over_an_apply_and_a_takeover_and_resume_records_the_gap() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    let job = json!({ "every": TICK, "handler": "work" });
    scheduler.put("job", job.clone()).await;
    scheduler.put("witness", job).await;
    worker.reaches("job", Timestamp(0)).await;
    let paused_at = scheduler.pause("job").await.pause.unwrap().at;
    let held = scheduler.trigger("job", json!("held")).await;
    assert!(scheduler.put("job", json!({ "every": TICK, "handler": "work", "retries": 1 })).await.paused);
    scheduler.process.kill().await;
    let scheduler = cluster.scheduler(&[]).await;
    worker.reaches("witness", Timestamp::now() + TICK).await;
    assert!(worker.starts_of("job").iter().all(|start| start.scheduled_at <= paused_at && start.run != held));
    assert_has(scheduler.run(held).await.reason.unwrap(), "paused by admin");

    let next = scheduler.resume("job").await.next_at.unwrap();
    worker.reaches("job", next).await;
    assert_eq!(scheduler.ended(held).await.state, RunState::Succeeded);
    let runs: Vec<_> = scheduler.runs("job").await.into_iter().filter(|run| run.id != held).collect();
    assert_accounted(&runs, TICK);
    let skipped: Vec<_> = runs.iter().filter(|run| run.state == RunState::Skipped).collect();
    assert!(skipped.iter().map(|run| run.count).sum::<u64>() > 3 && skipped.len() <= 2, "{skipped:#?}");
    assert_has(skipped[0].reason.as_ref().unwrap(), "paused by admin");
}

#[tokio::test]
async fn a_run_keeps_the_definition_that_it_was_made_with() {
    let cluster = Cluster::start().await;
    let mut scheduler = cluster.scheduler(&[]).await;
    let old = scheduler.start("job", json!({ "handler": "work", "params": "old" })).await;
    let new = scheduler.start("job", json!({ "handler": "work", "params": "new" })).await;
    scheduler.process.kill().await;
    let (worker, scheduler) = (Recorder::start(&cluster, 1), cluster.scheduler(&[]).await);
    let starts = worker.started(2).await;
    let params = |id| starts.iter().find(|start| start.run == id).unwrap().params.clone();
    assert_eq!([params(old), params(new)], ["old", "new"]);
    assert_eq!((scheduler.ended(old).await.revision, scheduler.ended(new).await.revision), (1, 2));
}

#[tokio::test]
async fn a_delete_cancels_what_waits_lets_what_runs_finish_and_frees_the_name() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    let running =
        scheduler.start("job", json!({ "handler": "work", "overlap": "queue", "params": { "hold": true } })).await;
    worker.started(1).await;
    for _ in 0..150 {
        scheduler.trigger("job", Value::Null).await;
    }
    scheduler.delete("job").await;
    let fresh = scheduler.start("job", json!({ "handler": "work" })).await;
    let cancelled = async || scheduler.get::<Vec<Run>>("runs?state=cancelled&limit=1000").await;
    until("150 cancelled runs", async || cancelled().await.len() == 150).await;
    assert_eq!(cancelled().await[0].reason.as_deref(), Some("the job was deleted"));
    worker.release();
    for id in [running, fresh] {
        assert_eq!(scheduler.ended(id).await.state, RunState::Succeeded);
    }
    assert_eq!(worker.starts().len(), 2);

    scheduler.delete("job").await;
    let keys: Vec<String> = cluster.redis.keys("tickwheel:*").await;
    let bounded =
        |key: &String| ["lease", "history", "receipts", "audit", "{all}"].iter().any(|part| key.contains(part));
    assert!(keys.iter().all(bounded), "{keys:?}");
}

#[tokio::test]
async fn a_group_is_paused_and_resumed_at_set_times_and_a_stopped_job_still_takes_triggers() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put("job", json!({ "every": TICK, "handler": "work" })).await;
    scheduler.put("stopped", json!({ "every": TICK, "handler": "work", "stopped": true })).await;
    let in_a_moment = || Timestamp((Timestamp::now().0 / 1000 + 3) * 1000);
    let switch = async |verb: &str, at: Timestamp| {
        cluster.cli(&scheduler, &[verb, "--group", "default", "--at", &at.to_string()]).await.success()
    };
    let from = in_a_moment();
    switch("pause", from).await;
    until("the pause", async || scheduler.job("job").await.paused).await;
    let until = in_a_moment();
    switch("resume", until).await;
    worker.reaches("job", until).await;
    let runs = scheduler.runs("job").await;
    assert_accounted(&runs, TICK);
    let skipped = Vec::from_iter(
        runs.iter().filter(|run| run.state == RunState::Skipped).map(|run| (run.scheduled_at, run.until)),
    );
    assert_eq!(skipped, [(from, Some(until - TICK))]);
    assert_eq!(scheduler.ended(scheduler.trigger("stopped", Value::Null).await).await.state, RunState::Succeeded);
    assert_eq!(worker.starts_of("stopped").len(), 1);
}
