//! Backing up and restoring, as `docs/production.md` says.

use std::fs;

use tokio::process::Command;

use crate::support::*;

/// The page's first console block, with this test's server.
async fn back_up(cluster: &Cluster) {
    let page = fs::read_to_string(project("docs/production.md")).unwrap();
    let line = page.lines().find_map(|line| line.strip_prefix("$ ").filter(|line| line.contains("--rdb"))).unwrap();
    let url = format!("redis://default:{}@127.0.0.1:{}", cluster.redis.password, cluster.redis.nodes[0].port);
    run(Command::new("sh").args(["-c", line]).env("REDIS_URL", url).current_dir(&cluster.dir)).await.success();
}

async fn restore(cluster: &mut Cluster) {
    let page = fs::read_to_string(project("docs/production.md")).unwrap();
    let lines = page.lines().filter_map(|line| line.strip_prefix("$ ").filter(|line| line.contains("REDIS_DIR")));
    cluster.redis.kill().await;
    let mut shell = Command::new("sh");
    shell.args(["-ec", &Vec::from_iter(lines).join("\n")]).env("REDIS_DIR", &cluster.redis.nodes[0].launch.dir);
    run(shell.current_dir(&cluster.dir)).await.success();
    cluster.redis.start().await;
}

#[tokio::test]
async fn a_backup_of_a_busy_redis_restores_jobs_timers_queues_and_history() {
    let (mut cluster, mut scheduler, worker) = Cluster::ready_on(SetUp::STANDALONE).await;
    scheduler.put("tick", json!({ "handler": "work", "every": "100ms", "misfire": "all", "overlap": "allow" })).await;
    let done = scheduler.ended(scheduler.start("job", json!({ "handler": "work" })).await).await.id;
    scheduler.call::<Value>(Method::PUT, "jobs/job/timers/order", json!({ "in": "1h" })).await;
    scheduler.pause("job").await;
    let queued = scheduler.trigger("job", json!({})).await;
    back_up(&cluster).await;
    let after = worker.reaches("tick", Timestamp::now()).await;
    scheduler.process.stop().await;

    restore(&mut cluster).await;
    let scheduler = cluster.scheduler(&[]).await;
    let job = scheduler.job("job").await;
    assert_eq!((job.paused, job.timers, job.queued), (true, 1, 1));
    assert_eq!(scheduler.run(done).await.state, RunState::Succeeded);
    scheduler.resume("job").await;
    assert_eq!(scheduler.ended(queued).await.state, RunState::Succeeded);
    // What was due after the backup runs again, under the same id.
    until("the repeat", async || worker.starts().iter().filter(|start| start.run == after.run).count() == 2).await;
    worker.reaches("tick", Timestamp::now()).await;
    scheduler.pause("tick").await;
    assert_accounted(&scheduler.runs("tick").await, Span(100));
}

#[tokio::test]
async fn a_redis_that_goes_back_under_a_running_scheduler_is_reported_and_work_goes_on() {
    let (mut cluster, scheduler, worker) = Cluster::ready_on(SetUp::STANDALONE).await;
    scheduler.put("tick", json!({ "handler": "work", "every": "100ms" })).await;
    back_up(&cluster).await;
    worker.reaches("tick", Timestamp::now() + Span(500)).await;
    restore(&mut cluster).await;
    until("the warning", async || scheduler.status().await.problems.concat().contains("had lost writes")).await;
    worker.reaches("tick", Timestamp::now()).await;
}
