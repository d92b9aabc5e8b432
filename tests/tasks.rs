//! Shards, broadcasts, steps and maps.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use tickwheel_common::run::Task;
use tickwheel_worker::{Context, NoParams, Result};

use crate::support::*;

async fn shell_fleet(names: &[&str]) -> (Cluster, Scheduler, Vec<Process>) {
    let cluster = Cluster::start().await;
    let workers = names.iter().map(|name| cluster.worker(&["--allow-shell", "--name", name])).collect();
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.sees_workers(names.len()).await;
    (cluster, scheduler, workers)
}

fn attempts_of(run: &Run) -> Vec<usize> {
    run.tasks.iter().map(|task| task.attempts.len()).collect()
}

fn step<'a>(run: &'a Run, name: &str) -> &'a Task {
    run.tasks.iter().find(|task| task.step.as_ref().is_some_and(|step| step.as_str() == name)).unwrap()
}

async fn sorted_lines(cluster: &Cluster, name: &str, count: usize) -> Vec<String> {
    let mut lines = cluster.lines(name, count).await;
    lines.sort();
    lines
}

#[tokio::test]
async fn shards_are_spread_and_only_a_failed_one_is_retried() {
    let (cluster, scheduler, _workers) = shell_fleet(&["a", "b", "c"]).await;
    let shell = "echo $TICKWHEEL_RUN_ID $TICKWHEEL_SHARD/$TICKWHEEL_SHARDS >> seen; [ $TICKWHEEL_SHARD != 1 ] || [ $TICKWHEEL_ATTEMPT = 3 ]";
    let id = scheduler.start("job", json!({ "shell": shell, "shards": 3, "retries": 1, "backoff": "1ms" })).await;
    let run = scheduler.ended(id).await;
    assert_eq!((run.reason.as_deref(), attempts_of(&run)), (Some("shard 1 failed: exit status: 1"), vec![1, 2, 1]));
    assert_eq!(run.tasks.iter().map(|task| &task.attempts[0].worker).collect::<BTreeSet<_>>().len(), 3);
    assert_eq!(scheduler.runs("job").await.len(), 1);

    cluster.cli(&scheduler, &["retry", &id.to_string()]).await.success();
    let run = scheduler.ended(id).await;
    assert_eq!((run.state, attempts_of(&run)), (RunState::Succeeded, vec![1, 3, 1]));
    assert_eq!(sorted_lines(&cluster, "seen", 5).await, [0, 1, 1, 1, 2].map(|shard| format!("{id} {shard}/3")));
    assert_eq!(cluster.cli(&scheduler, &["runs", &id.to_string()]).await.success().matches("succeeded").count(), 4);
}

#[tokio::test]
async fn a_worker_killed_in_a_sharded_run_loses_only_its_shards_and_ends_its_broadcast_task() {
    let (cluster, scheduler, mut workers) = shell_fleet(&["a", "b"]).await;
    let shell = "echo >> seen; [ $TICKWHEEL_WORKER = b ] || sleep 600";
    let sharded = scheduler.start("sharded", json!({ "shell": shell, "shards": 4, "lost_after": "2s" })).await;
    let broadcast =
        scheduler.start("broadcast", json!({ "shell": shell, "route": "broadcast", "lost_after": "2s" })).await;
    cluster.lines("seen", 6).await;
    let open = scheduler.run_when(sharded, |run| run.steps[0].succeeded == 2).await;
    assert_eq!(open.tasks.iter().filter(|task| task.state == RunState::Running).count(), 2);
    workers[0].kill().await;
    let run = scheduler.ended(sharded).await;
    assert_eq!((run.state, attempts_of(&run).iter().sum()), (RunState::Succeeded, 6));
    let run = scheduler.ended(broadcast).await;
    let fates: Vec<_> =
        run.tasks.iter().map(|task| (task.attempts[0].worker.as_str(), task.state, task.attempts.len())).collect();
    assert_eq!(fates, [("a", RunState::Failed, 1), ("b", RunState::Succeeded, 1)]);
}

#[tokio::test]
async fn a_broadcast_waits_for_each_busy_worker_but_not_for_one_that_has_left() {
    let cluster = Cluster::start().await;
    let mut workers: Vec<_> = ["a", "b", "c"].into_iter().map(|name| Recorder::named(&cluster, name, 1)).collect();
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.sees_workers(3).await;
    for (worker, name) in [(&workers[0], "a"), (&workers[2], "c")] {
        scheduler.start(name, json!({ "handler": "work", "worker": name, "params": { "hold": true } })).await;
        worker.started(1).await;
    }
    let id = scheduler.start("flush", json!({ "handler": "work", "route": "broadcast" })).await;
    assert_eq!(workers[1].started(1).await[0].shard, 1);
    workers.pop();
    workers[0].release();
    let run = scheduler.ended(id).await;
    assert_eq!(
        run.tasks.iter().map(|task| task.state).collect::<Vec<_>>(),
        [RunState::Succeeded, RunState::Succeeded, RunState::Failed]
    );
    assert_has(run.reason.unwrap(), "its worker has gone");
}

/// A diamond. `right` hangs or fails while a file of that name exists.
fn diamond() -> Value {
    let note = |rest: &str| format!("echo $TICKWHEEL_STEP >> seen; cd $TICKWHEEL_FILES; {rest}");
    json!({ "lost_after": "2s", "steps": {
        "top": { "shell": note("echo 1 > result.json") },
        "left": { "shell": note("cp inputs.json result.json"), "after": ["top"] },
        "right": { "shell": format!("[ ! -e fail ] && {{ {}; }}", note("while [ -e $OLDPWD/hang ]; do sleep 0.02; done; echo 2 > result.json")), "after": "top" },
        "join": { "shell": note("cp inputs.json result.json"), "after": ["left", "right"] },
    }})
}

const JOINED: &str = r#"{"left":{"top":1},"right":2}"#;

#[tokio::test]
async fn a_failed_step_skips_those_after_it_and_a_retry_goes_on_from_there() {
    let (cluster, scheduler, _workers) = shell_fleet(&["a"]).await;
    cluster.write("fail", "");
    let id = scheduler.start("job", diamond()).await;
    let run = scheduler.ended(id).await;
    assert_eq!(run.reason.as_deref(), Some("step right failed: exit status: 1"));
    assert_eq!(
        run.steps.iter().map(|step| step.state).collect::<Vec<_>>(),
        [RunState::Succeeded, RunState::Succeeded, RunState::Failed, RunState::Skipped]
    );
    assert_has(cluster.cli(&scheduler, &["runs", &id.to_string()]).await.success(), "skipped");
    assert_has(cluster.cli(&scheduler, &["logs", &id.to_string(), "--step", "x"]).await.failure(1), "no step named x");
    std::fs::remove_file(cluster.path("fail")).unwrap();
    cluster.cli(&scheduler, &["retry", "--job", "job"]).await.success();
    assert_eq!(scheduler.ended(id).await.result.unwrap().as_str(), JOINED);
    assert_eq!(cluster.lines("seen", 4).await, ["top", "left", "right", "join"]);
}

#[tokio::test]
async fn a_graph_goes_on_when_its_worker_and_its_scheduler_are_killed_in_the_middle() {
    let (cluster, mut scheduler, mut workers) = shell_fleet(&["a"]).await;
    cluster.write("hang", "");
    let id = scheduler.start("job", diamond()).await;
    cluster.lines("seen", 3).await;
    scheduler.run_when(id, |run| run.steps[1].state == RunState::Succeeded).await;
    // The run keeps the graph that it was made with.
    cluster.write("job.toml", "jobs.job.steps.top.shell = 'false'");
    assert_has(cluster.cli(&scheduler, &["apply", "job.toml"]).await.success(), r#"steps.left.after: ["top"] -> none"#);
    tokio::join!(workers[0].kill(), scheduler.process.kill());
    std::fs::remove_file(cluster.path("hang")).unwrap();
    let (_heir, scheduler) = (cluster.worker(&["--allow-shell"]), cluster.scheduler(&[]).await);
    let run = scheduler.ended(id).await;
    assert_eq!(
        (run.result.as_ref().unwrap().as_str(), step(&run, "right").attempts[0].state),
        (JOINED, AttemptState::Lost)
    );
    assert_eq!(sorted_lines(&cluster, "seen", 5).await, ["join", "left", "right", "right", "top"]);
    assert!(cluster.redis.keys("*:tasks:*").await.is_empty());
}

/// With how often the mapped handler has been called.
async fn mapping() -> (Cluster, Scheduler, Recorder, Arc<AtomicU32>) {
    let calls = Arc::new(AtomicU32::new(0));
    let counter = calls.clone();
    let double = move |context: Context, _: NoParams| {
        counter.fetch_add(1, Ordering::Relaxed);
        async move { Ok(2 * context.item::<u64>()?) }
    };
    let cluster = Cluster::start().await;
    let worker = cluster
        .library_worker()
        .handler("list", async |_: Context, list: Value| Ok(list.as_u64().map_or(list, |count| (0..count).collect())))
        .handler("double", double)
        .handler("gather", async |context: Context, _: NoParams| -> Result<Vec<u64>> { context.input("each") });
    let (worker, scheduler) = (Recorder::around(worker), cluster.scheduler(&[]).await);
    let steps = json!({ "list": { "handler": "list" }, "each": { "handler": "double", "map": "list" }, "gather": { "handler": "gather", "after": "each" } });
    scheduler.put("job", json!({ "steps": steps })).await;
    (cluster, scheduler, worker, calls)
}

#[tokio::test]
async fn a_map_of_ten_thousand_items_gives_their_results_in_order_across_a_takeover() {
    let (cluster, mut scheduler, _worker, calls) = mapping().await;
    let id = scheduler.trigger("job", json!(10_000)).await;
    until("the first items", async || scheduler.runs("job").await[0].steps.get(1).is_some_and(|step| step.ended > 0))
        .await;
    scheduler.process.kill().await;
    let scheduler = cluster.scheduler(&[]).await;
    assert!(scheduler.runs_with("job", 1, RunState::Succeeded).await[0].tasks.is_empty());
    let run = scheduler.run(id).await;
    assert_eq!(run.result.as_ref().unwrap().as_str(), Value::from_iter((0..10_000).map(|item| 2 * item)).to_string());
    assert_eq!((run.tasks.len(), calls.load(Ordering::Relaxed)), (10_002, 10_000));
}

#[tokio::test]
async fn a_map_takes_an_empty_list_and_says_what_is_wrong_with_other_things() {
    let (_cluster, scheduler, _worker, _) = mapping().await;
    let run_with = async |list| scheduler.ended(scheduler.trigger("job", list).await).await;
    assert_eq!(run_with(json!([])).await.result.unwrap().as_str(), "[]");
    assert_has(
        run_with(json!("text")).await.reason.unwrap(),
        "it maps over step list, which returned \"text\" and not a list",
    );
    assert_has(
        run_with(json!([1, "x", "y"])).await.reason.unwrap(),
        "task 1 of step each and 1 more failed: the item does not fit",
    );
    assert_has(run_with(json!(60_000)).await.reason.unwrap(), "would give the run more than 50000");
    let too_large = run_with(json!(200_000)).await;
    assert_has(too_large.reason.unwrap(), "step list failed: the result cannot be kept: the JSON has");
}

#[tokio::test]
async fn runs_that_have_begun_end_before_many_others_begin_and_a_step_can_have_its_own_group() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let steps = json!({ "a": { "handler": "work" }, "b": { "handler": "work", "after": "a", "shards": 2 } });
    scheduler.put("job", json!({ "steps": steps })).await;
    for _ in 0..50 {
        scheduler.trigger("job", Value::Null).await;
    }
    let _worker = Recorder::start(&cluster, 1);
    let runs = scheduler.runs_with("job", 50, RunState::Succeeded).await;
    assert!(most_at_once(runs.iter().flat_map(|run| &run.attempts)) < 10);

    let steps = json!({ "a": { "handler": "work" }, "b": { "handler": "work", "after": "a", "group": "gpu" } });
    let id = scheduler.start("split", json!({ "steps": steps })).await;
    let waiting = scheduler.run_when(id, |run| run.reason.is_some() && run.state == RunState::Running).await;
    assert_has(waiting.reason.unwrap(), "step b waits: no worker is in group gpu");
    let _gpu = Recorder::around(cluster.library_worker().group("gpu"));
    assert_eq!(scheduler.ended(id).await.state, RunState::Succeeded);
}

#[tokio::test]
async fn a_run_that_ends_in_shards_or_a_map_has_the_list_of_their_results() {
    let (_cluster, scheduler, _workers) = shell_fleet(&["a"]).await;
    let giving = |result: &str| format!("echo {result} > $TICKWHEEL_FILES/result.json");
    let result_of = async |job| scheduler.ended(scheduler.start("job", job).await).await;
    let sharded = result_of(json!({ "shell": giving("$TICKWHEEL_SHARD"), "shards": 3 })).await;
    assert_eq!(sharded.result.unwrap().as_str(), "[0,1,2]");
    let steps = json!({ "a": { "shell": giving("[7]") }, "b": { "shell": giving("$TICKWHEEL_ITEM"), "map": "a" } });
    assert_eq!(result_of(json!({ "steps": steps })).await.result.unwrap().as_str(), "[7]");
    let large = result_of(json!({ "shell": giving(r#"\"$(printf %0400000d 0)\""#), "shards": 2 })).await;
    assert_eq!((large.state, large.result), (RunState::Succeeded, None));
    assert_has(large.reason.unwrap(), "too large to keep");
}
