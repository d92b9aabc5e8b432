//! What runs goes on while a server is down or full.

use crate::support::*;

#[tokio::test]
async fn a_long_job_is_not_rerun_when_a_server_is_down_for_longer_than_its_worker_may_be_silent() {
    let mut cluster = Cluster::start().await;
    let (worker, schedulers) = (Recorder::start(&cluster, 8), cluster.schedulers(2).await);
    let api = &schedulers[0];
    let id = api.start("job", json!({ "handler": "work", "lost_after": "3s", "params": { "hold": true } })).await;
    worker.started(1).await;
    let outlasts_the_timeout = async |server: &str| {
        let end = Timestamp::now() + Span::from_secs(4);
        api.is_unready_for(server).await;
        clock_reaches(end).await;
    };
    // Its run shows that the job's partition is served again.
    let is_back = async || {
        api.is_ready().await;
        assert_eq!(api.ended(api.trigger("job", json!({})).await).await.state, RunState::Succeeded);
    };
    cluster.redis.kill().await;
    outlasts_the_timeout("Redis at").await;
    cluster.redis.start().await;
    is_back().await;
    cluster.nats.kill().await;
    outlasts_the_timeout("NATS at").await;
    cluster.nats.start().await;
    is_back().await;
    worker.release();
    assert_eq!(attempt_states(&api.ended(id).await), [AttemptState::Succeeded]);
    assert_eq!(worker.starts().iter().filter(|start| start.run == id).count(), 1);
}

#[tokio::test]
async fn a_redis_past_maxmemory_takes_no_new_work_and_records_what_was_running_even_after_a_takeover() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    let id = scheduler.start("job", json!({ "handler": "work", "params": { "hold": true } })).await;
    worker.started(1).await;
    cluster.redis.configure(&["maxmemory", "1"]).await;
    until("the warning", async || scheduler.status().await.problems.concat().contains("maxmemory")).await;
    assert_has(scheduler.refusal(Method::POST, "jobs/job/trigger", json!({}), 429).await, "maxmemory");
    scheduler.process.kill().await;
    worker.release();
    let scheduler = cluster.scheduler(&[]).await;
    assert_eq!(attempt_states(&scheduler.ended(id).await), [AttemptState::Succeeded]);
    assert_eq!(scheduler.runs("job").await.len(), 1);

    cluster.redis.configure(&["maxmemory", "0"]).await;
    until("no warning", async || !scheduler.status().await.problems.concat().contains("maxmemory")).await;
    assert_eq!(scheduler.ended(scheduler.trigger("job", json!({})).await).await.state, RunState::Succeeded);
}
