//! What attempts write.

use tickwheel_worker::{Context, NoParams};

use crate::support::*;

async fn with_shell(flags: &[&str]) -> (Cluster, Scheduler, Process) {
    let cluster = Cluster::start().await;
    let (worker, scheduler) = (cluster.worker(&["--allow-shell"]), cluster.scheduler(flags).await);
    (cluster, scheduler, worker)
}

async fn log_of(cluster: &Cluster, api: &Api, id: RunId) -> String {
    cluster.cli(api, &["logs", &id.to_string()]).await.success()
}

#[tokio::test]
async fn each_attempts_output_is_live_and_outlasts_its_worker() {
    let (cluster, scheduler, mut worker) = with_shell(&[]).await;
    let shell =
        r"printf 'out \377\033[2J'; until [ -e go ]; do sleep 0.02; done; echo ' err' >&2; [ $TICKWHEEL_ATTEMPT = 2 ]";
    scheduler.put("job", json!({ "shell": shell, "retries": 1, "backoff": "1ms" })).await;
    let mut waiting =
        Process::spawn(cluster.command(&["trigger", "job", "--wait"]).env("TICKWHEEL_URL", &scheduler.url));
    waiting.logs("out \u{fffd}[2J").await;
    let id = scheduler.runs("job").await[0].id.to_string();
    let mut following = Process::spawn(cluster.command(&["logs", "-f", &id]).env("TICKWHEEL_URL", &scheduler.url));
    following.logs("out").await;
    cluster.write("go", "");
    assert!(waiting.exit().await.success() && following.exit().await.success());
    assert_has(following.log(), "out \u{fffd}[2J err\n[attempt 2] ");
    worker.kill().await;
    let entries = cluster.cli(&scheduler, &["logs", &id, "--attempt", "1", "--json"]).await.json();
    assert_eq!(entries[1]["output"], json!([{ "stream": "stderr", "text": " err\n" }]));
}

#[tokio::test]
async fn a_handlers_events_and_progress_reach_its_own_log_and_a_silent_run_stores_none() {
    let cluster = Cluster::start().await;
    let chatty = async |context: Context, _: NoParams| {
        tracing::info!(shard = context.shard(), "charging with {}", context.secret("KEY")?);
        tracing::debug!("too detailed");
        for done in 0..=20 {
            context.progress(done, 20);
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        Ok(())
    };
    let _worker = Recorder::around(cluster.library_worker().secret("KEY", "sk_live").handler("chatty", chatty));
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.ended(scheduler.start("silent", json!({ "handler": "work" })).await).await;
    assert!(cluster.redis.keys("*:log*").await.is_empty());
    let id = scheduler.ended(scheduler.start("job", json!({ "handler": "chatty", "shards": 2 })).await).await.id;
    let log = cluster.cli(&scheduler, &["logs", &id.to_string(), "--shard", "1"]).await.success();
    assert_eq!(log, "[#1] INFO charging with *** shard=1\n[#1] progress: 20/20\n");
    assert_eq!(cluster.cli(&scheduler, &["logs", &id.to_string(), "--json"]).await.json().as_array().unwrap().len(), 4);
}

#[tokio::test]
async fn a_flood_keeps_its_head_and_tail_and_its_neighbour_runs_meanwhile() {
    let (cluster, scheduler, _worker) = with_shell(&[]).await;
    let flood =
        "echo first; until [ -e neighbour ]; do yes | head -c 1000000; done; yes | head -c 100000000; echo last";
    let id = scheduler.start("flood", json!({ "shell": flood })).await;
    until("the flood", async || log_of(&cluster, &scheduler, id).await.starts_with("first")).await;
    scheduler.start("neighbour", json!({ "shell": "touch neighbour" })).await;
    assert_eq!(attempt_states(&scheduler.ended(id).await), [AttemptState::Succeeded]);
    let log = log_of(&cluster, &scheduler, id).await;
    assert!(log.starts_with("first\ny\n") && log.ends_with("y\nlast\n") && log.contains("bytes left out"));
    assert!((400_000..800_000).contains(&log.len()), "{}", log.len());
}

#[tokio::test]
async fn logs_stay_in_their_budget_and_expire() {
    let (cluster, mut scheduler, _worker) = with_shell(&["--partitions", "1", "--log-mib", "1"]).await;
    scheduler.put("job", json!({ "shell": "yes | head -c 200000" })).await;
    let mut ids = Vec::new();
    for _ in 0..8 {
        ids.push(scheduler.ended(scheduler.trigger("job", Value::Null).await).await.id);
    }
    assert_eq!(
        [log_of(&cluster, &scheduler, ids[0]).await.len(), log_of(&cluster, &scheduler, ids[7]).await.len()],
        [0, 200_000]
    );
    let wide = scheduler.start("wide", json!({ "shell": "yes | head -c 200000", "shards": 6 })).await;
    scheduler.ended(wide).await;
    assert_has(log_of(&cluster, &scheduler, wide).await, "this run's logs are full");
    assert!(cluster.redis.ask::<u64>(&["HGET", "tickwheel:{0}:log-bytes", "all"]).await <= 1 << 20);
    scheduler.process.stop().await;
    let _scheduler = cluster.scheduler(&["--log-age", "1s"]).await;
    until("the logs to expire", async || cluster.redis.keys("*:log:*").await.is_empty()).await;
    assert_eq!(cluster.redis.ask::<Vec<String>>(&["HGETALL", "tickwheel:{0}:log-bytes"]).await, ["all", "0"]);
}

#[tokio::test]
async fn what_is_written_while_every_scheduler_is_down_arrives_once() {
    let (cluster, mut scheduler, _worker) = with_shell(&[]).await;
    let shell = "echo before; echo >> began; until [ -e go ]; do sleep 0.02; done; echo after; echo >> ended";
    let id = scheduler.start("job", json!({ "shell": shell })).await;
    cluster.lines("began", 1).await;
    scheduler.process.kill().await;
    cluster.write("go", "");
    cluster.lines("ended", 1).await;
    let scheduler = cluster.scheduler(&[]).await;
    until("the whole log", async || log_of(&cluster, &scheduler, id).await == "before\nafter\n").await;
}
