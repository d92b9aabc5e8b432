//! The fleet, and the library that its workers embed.

use std::time::Duration;

use nix::sys::signal::Signal;
use tickwheel_worker::{Context, NoParams, Result};

use crate::support::*;

/// Notes its attempt, and stays in the first until it is stopped.
const FIRST_ATTEMPT_HANGS: &str = "echo $TICKWHEEL_ATTEMPT >> attempts; [ $TICKWHEEL_ATTEMPT != 1 ] || sleep 600";

#[tokio::test]
async fn thirty_two_runs_on_eight_workers_of_four_slots_all_start_together() {
    let cluster = Cluster::start().await;
    let workers: Vec<_> = (0..8).map(|_| Recorder::start(&cluster, 4)).collect();
    let schedulers = cluster.schedulers(3).await;
    for scheduler in &schedulers {
        scheduler.sees_workers(8).await;
    }
    let at = Timestamp::now() + Span::from_secs(2);
    schedulers[0].put_many(32, json!({ "at": at, "handler": "work", "params": { "sleep_ms": 2000 } })).await;
    for worker in &workers {
        let starts = worker.started(4).await;
        assert!(starts.iter().all(|start| start.at < at + Span::from_secs(1)), "due at {at}: {starts:#?}");
    }
}

#[tokio::test]
async fn runs_wait_for_a_worker_that_can_run_them_and_say_so() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let id = scheduler.start("report", json!({ "handler": "work", "group": "reports" })).await;
    assert_has(scheduler.run(id).await.reason.unwrap(), "no worker is in group reports");
    assert_has(scheduler.status().await.problems.concat(), "runs are waiting: no worker is in group reports");

    let _unable = cluster.worker(&["--group", "reports", "--allow-shell"]);
    let elsewhere = Recorder::start(&cluster, 4);
    scheduler.sees_workers(2).await;
    assert_has(scheduler.run(id).await.reason.unwrap(), "no worker in group reports can run handler \"work\"");

    let _able = Recorder::around(cluster.library_worker().group("reports").slots(1));
    assert_eq!(scheduler.ended(id).await.state, RunState::Succeeded);
    assert!(elsewhere.starts().is_empty());
    let held = scheduler.trigger("report", json!({ "hold": true })).await;
    scheduler.run_when(held, |run| run.state == RunState::Running).await;
    let behind = scheduler.trigger("report", Value::Null).await;
    assert_has(scheduler.run(behind).await.reason.unwrap(), "every slot in group reports");
}

async fn kill_a_worker(returns_under_its_name: bool) {
    let cluster = Cluster::start().await;
    let mut victim = cluster.worker(&["--allow-shell", "--name", "first"]);
    let scheduler = cluster.scheduler(&[]).await;
    let id = scheduler.start("job", json!({ "shell": FIRST_ATTEMPT_HANGS })).await;
    cluster.lines("attempts", 1).await;
    victim.kill().await;
    let killed_at = Timestamp::now();
    let name = if returns_under_its_name { "first" } else { "second" };
    let _heir = cluster.worker(&["--allow-shell", "--name", name]);
    let run = scheduler.ended(id).await;
    assert_eq!(attempt_states(&run), [AttemptState::Lost, AttemptState::Succeeded]);
    assert_eq!(run.attempts[1].worker, name);
    assert!(run.attempts[1].started_at - killed_at <= Span::from_secs(7), "killed at {killed_at}: {run:#?}");
    assert_eq!(cluster.lines("attempts", 2).await, ["1", "2"]);
}

#[tokio::test]
async fn the_run_of_a_killed_worker_goes_on_elsewhere() {
    kill_a_worker(false).await;
}

#[tokio::test]
async fn the_run_of_a_killed_worker_goes_on_when_it_returns_under_the_same_name() {
    kill_a_worker(true).await;
}

#[tokio::test]
async fn on_lost_fail_gives_no_second_attempt() {
    let cluster = Cluster::start().await;
    let (mut victim, scheduler) = (cluster.worker(&["--allow-shell"]), cluster.scheduler(&[]).await);
    let job = json!({ "shell": FIRST_ATTEMPT_HANGS, "on_lost": "fail", "lost_after": "2s", "retries": 3 });
    let id = scheduler.start("job", job).await;
    cluster.lines("attempts", 1).await;
    victim.kill().await;
    let run = scheduler.ended(id).await;
    assert_eq!((run.state, attempt_states(&run)), (RunState::Failed, vec![AttemptState::Lost]));
    assert_has(run.reason.unwrap(), "silent for 2s");
}

#[tokio::test]
async fn sigterm_drains_and_a_second_signal_gives_the_run_back() {
    let cluster = Cluster::start().await;
    let (mut worker, scheduler) = (cluster.worker(&["--allow-shell"]), cluster.scheduler(&[]).await);
    let waits = "echo >> started; until [ -e go ]; do sleep 0.02; done";
    let finishing = scheduler.start("finishing", json!({ "shell": waits })).await;
    let endless = scheduler.start("endless", json!({ "shell": FIRST_ATTEMPT_HANGS, "lost_after": "1h" })).await;
    tokio::join!(cluster.lines("started", 1), cluster.lines("attempts", 1));
    worker.signal(Signal::SIGTERM);
    worker.logs("draining").await;
    let late = scheduler.start("late", json!({ "shell": "true" })).await;
    cluster.write("go", "");
    assert_eq!(attempt_states(&scheduler.ended(finishing).await), [AttemptState::Succeeded]);
    worker.stop().await;
    assert_eq!(scheduler.run(late).await.state, RunState::Queued);
    scheduler.sees_workers(0).await;
    let _heir = cluster.worker(&["--allow-shell"]);
    assert_eq!(attempt_states(&scheduler.ended(endless).await), [AttemptState::Lost, AttemptState::Succeeded]);
}

#[derive(serde::Deserialize)]
struct Sum {
    terms: Vec<i64>,
}

#[tokio::test]
async fn results_are_kept_and_a_panic_or_unfit_params_fail_only_the_attempt() {
    let cluster = Cluster::start().await;
    let sum = async |_: Context, sum: Sum| -> Result<i64> {
        assert!(!sum.terms.is_empty(), "nothing to add");
        Ok(sum.terms.iter().sum())
    };
    let _worker = Recorder::around(cluster.library_worker().slots(1).handler("sum", sum));
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.put("sum", json!({ "handler": "sum" })).await;
    let run_with = async |params| scheduler.ended(scheduler.trigger("sum", params).await).await;
    assert_has(run_with(json!({ "terms": [] })).await.reason.unwrap(), "the handler panicked: nothing to add");
    assert_has(run_with(json!({ "terms": "two" })).await.reason.unwrap(), "the params do not fit");
    assert_eq!(run_with(json!({ "terms": [40, 2] })).await.result.unwrap().as_str(), "42");
}

#[tokio::test]
async fn a_handler_that_blocks_every_thread_does_not_stop_heartbeats() {
    let cluster = Cluster::start().await;
    let block = async |_: Context, _: NoParams| -> Result<()> {
        // This test's runtime has one thread.
        std::thread::sleep(Duration::from_millis(3500));
        Ok(())
    };
    let _worker = Recorder::around(cluster.library_worker().handler("block", block));
    let scheduler = cluster.scheduler(&[]).await;
    let id = scheduler.start("block", json!({ "handler": "block", "lost_after": "2s", "on_lost": "fail" })).await;
    assert_eq!(attempt_states(&scheduler.ended(id).await), [AttemptState::Succeeded]);
}

#[tokio::test]
async fn a_handler_that_watches_for_cancellation_gets_to_wind_down() {
    let cluster = Cluster::start().await;
    let file = cluster.path("wound-down");
    let careful = move |context: Context, _: NoParams| {
        let file = file.clone();
        async move {
            context.cancelled().await;
            tokio::task::yield_now().await;
            Ok(std::fs::write(file, "\n")?)
        }
    };
    let _worker = Recorder::around(cluster.library_worker().handler("careful", careful));
    let scheduler = cluster.scheduler(&[]).await;
    let id = scheduler.start("careful", json!({ "handler": "careful", "timeout": "50ms" })).await;
    assert_eq!(attempt_states(&scheduler.ended(id).await), [AttemptState::TimedOut]);
    assert!(cluster.path("wound-down").exists());
}

#[tokio::test]
async fn the_worker_library_builds_without_redis_or_the_http_server() {
    let mut tree = tokio::process::Command::new(env!("CARGO"));
    tree.args(["tree", "--offline", "--package", "tickwheel-worker", "--edges", "normal", "--prefix", "none"]);
    let crates = run(tree.current_dir(project(""))).await.success();
    assert_has(&crates, "async-nats");
    for unwanted in ["redis ", "axum ", "reqwest ", "utoipa ", "chrono-tz "] {
        assert!(!crates.lines().any(|line| line.starts_with(unwanted)), "the worker needs {unwanted}");
    }
}

#[tokio::test]
async fn groups_that_share_a_worker_take_turns_at_it() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&["--partitions", "1"]).await;
    for group in ["north", "south"] {
        scheduler.put(group, json!({ "handler": "work", "group": group })).await;
        for _ in 0..30 {
            scheduler.trigger(group, Value::Null).await;
        }
    }
    let worker = Recorder::around(cluster.library_worker().group("north").group("south").slots(1));
    let north = worker.started(30).await[..30].iter().filter(|start| start.job == "north").count();
    assert!((10..=20).contains(&north), "north had {north} of the first 30 starts");
}
