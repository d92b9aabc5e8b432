//! What runs goes on while a server is down or full.

use tickwheel_common::api::ReplicaView;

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

#[tokio::test]
async fn a_redis_that_cannot_write_its_disk_takes_no_new_work_and_what_runs_is_recorded_afterwards() {
    let (cluster, scheduler, worker) = Cluster::ready_on(SetUp::STANDALONE).await;
    let id = scheduler.start("job", json!({ "handler": "work", "params": { "hold": true } })).await;
    worker.started(1).await;
    // A snapshot that fails has Redis refuse writes, as on a full disk.
    let in_the_way = cluster.redis.nodes[0].launch.dir.join("dump.rdb");
    std::fs::create_dir(&in_the_way).unwrap();
    cluster.redis.configure(&["save", "3600 1"]).await;
    cluster.redis.ask::<()>(&["BGSAVE"]).await;
    scheduler.is_unready_for("unable to persist").await;
    worker.release();
    scheduler.refusal(Method::POST, "jobs/job/trigger", json!({}), 503).await;
    assert_eq!(scheduler.run(id).await.state, RunState::Running);

    std::fs::remove_dir(in_the_way).unwrap();
    cluster.redis.ask::<()>(&["BGSAVE"]).await;
    assert_eq!(attempt_states(&scheduler.ended(id).await), [AttemptState::Succeeded]);
    assert_eq!(worker.starts().iter().filter(|start| start.run == id).count(), 1);
}

#[tokio::test]
async fn a_replica_that_reaches_only_one_server_leaves_its_work_to_the_others_and_gives_no_worker_up() {
    let cluster = Cluster::start_on(SetUp::STANDALONE).await;
    let (redis_port, nats_port) = (cluster.redis.nodes[0].port, cluster.nats.nodes[0].port);
    let (to_redis, to_nats) = tokio::join!(Proxy::to(redis_port), Proxy::to(nats_port));
    let mut command = cluster.command(&["scheduler", "--worker-timeout", "3s"]);
    command.env("TICKWHEEL_REDIS", cluster.redis.url_through(to_redis.port));
    let remote = cluster.launch(command.env("TICKWHEEL_NATS", cluster.nats.url_through([to_nats.port].into_iter())));
    let (near, worker) = (cluster.scheduler(&[]).await, Recorder::start(&cluster, 64));
    near.put_many(16, json!({ "handler": "work", "params": { "hold": true } })).await;
    for index in 0..16 {
        near.trigger(&format!("job-{index}"), Value::Null).await;
    }
    worker.started(16).await;

    for (proxy, server) in [(&to_nats, "NATS at"), (&to_redis, "Redis at")] {
        remote.is_ready().await;
        near.sees_even_shares(2).await;
        proxy.cut(true);
        let beyond_its_timeout = Timestamp::now() + Span::from_secs(4);
        remote.is_unready_for(server).await;
        let holds_all = |replica: &ReplicaView| replica.pid == near.process.pid && replica.partitions.len() == 16;
        until("the other to take over", async || near.status().await.replicas.iter().any(holds_all)).await;
        clock_reaches(beyond_its_timeout).await;
        proxy.cut(false);
    }
    near.sees_even_shares(2).await;
    worker.release();
    for start in worker.starts() {
        assert_eq!(attempt_states(&near.ended(start.run).await), [AttemptState::Succeeded]);
    }
    assert_eq!(worker.starts().len(), 16);
}
