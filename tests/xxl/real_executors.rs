//! Executors that others have written.

use tickwheel_servers::free_port;
use tokio::process::Command;

use super::{Gateway, TOKEN};
use crate::support::*;

fn executor(command: &mut Command, cluster: &Cluster, gateway: &Gateway, port: u16) -> Process {
    Process::spawn(
        command
            .args([&gateway.url, &port.to_string(), TOKEN])
            .current_dir(cluster.path(""))
            .env("NO_PROXY", "127.0.0.1"),
    )
}

fn pyxxl(cluster: &Cluster, gateway: &Gateway, port: u16) -> Process {
    executor(
        Command::new(project("target/python/bin/python")).arg(project("tests/xxl/python_executor.py")),
        cluster,
        gateway,
        port,
    )
}

fn job(handler: &str, params: &str) -> Value {
    json!({ "group": "shop", "handler": handler, "params": params, "on_lost": "fail" })
}

async fn log(cluster: &Cluster, api: &Api, id: RunId) -> String {
    cluster.cli(api, &["logs", &id.to_string()]).await.success()
}

#[tokio::test]
async fn pyxxl_runs_fails_times_out_is_killed_logs_and_broadcasts() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let gateway = Gateway::start(&cluster, &scheduler, &[]).await;
    let _first = pyxxl(&cluster, &gateway, free_port().unwrap());
    let run = scheduler.ended(scheduler.start("echo", job("echo", "a=\"1\" 中")).await).await;
    assert_has(run.result.unwrap().as_str(), r#"a=\"1\" 中 0/1"#);
    assert_has(log(&cluster, &scheduler, run.id).await, "echoing a=");
    for (handler, params, reason) in [("echo", "fail", "failing as told"), ("nobody", "", "nobody not found")] {
        assert_has(scheduler.ended(scheduler.start("fails", job(handler, params)).await).await.reason.unwrap(), reason);
    }

    let slow = scheduler
        .start("slow", json!({ "group": "shop", "handler": "hold", "params": "never", "timeout": "1s" }))
        .await;
    assert_eq!(attempt_states(&scheduler.ended(slow).await), [AttemptState::TimedOut]);
    let (doomed, spared) =
        (scheduler.start("hold", job("hold", "doomed")).await, scheduler.trigger("hold", json!("spared")).await);
    cluster.lines("started", 3).await;
    until("the live log", async || log(&cluster, &scheduler, doomed).await.contains("waiting for doomed")).await;
    scheduler.cancel(doomed).await;
    assert_eq!(scheduler.ended(doomed).await.state, RunState::Cancelled);
    cluster.write("spared", "");
    assert_eq!(scheduler.ended(spared).await.state, RunState::Succeeded);
    assert_eq!(cluster.lines("killed", 2).await, ["never", "doomed"]);
    assert_eq!(log(&cluster, &scheduler, doomed).await.matches("waiting for doomed").count(), 1);

    let _second = pyxxl(&cluster, &gateway, free_port().unwrap());
    until("two executors", async || {
        scheduler.get::<Vec<Value>>("workers").await.iter().filter(|it| it["draining"] == false).count() == 2
    })
    .await;
    let run = scheduler
        .ended(scheduler.start("all", json!({ "group": "shop", "handler": "echo", "route": "broadcast" })).await)
        .await;
    for (index, task) in run.tasks.iter().enumerate() {
        let port = task.attempts[0].worker.rsplit(':').next().unwrap().trim_end_matches('/');
        assert_has(task.result.as_ref().unwrap().as_str(), &format!("{index}/2 on {port}"));
    }
    assert!(run.tasks.len() == 2 && run.tasks[0].attempts[0].worker != run.tasks[1].attempts[0].worker);
}

#[tokio::test]
async fn a_run_outlasts_a_killed_gateway_and_an_executor_that_restarts_or_dies_leaves_none_hanging() {
    let (cluster, port) = (Cluster::start().await, free_port().unwrap());
    let (scheduler, listed) =
        (cluster.scheduler(&["--worker-timeout", "2s"]).await, format!("--executor=shop=127.0.0.1:{port}"));
    let mut gateway = Gateway::start(&cluster, &scheduler, &[&listed]).await;
    let mut executor = pyxxl(&cluster, &gateway, port);
    let id = scheduler.start("job", job("hold", "first")).await;
    until("the log", async || log(&cluster, &scheduler, id).await.contains("waiting for first")).await;
    gateway.process.kill().await;
    scheduler.sees_workers(0).await;
    let gateway = Gateway::at(&gateway.url, &cluster, &scheduler, &[&listed]).await;
    cluster.write("first", "");
    let run = scheduler.ended(id).await;
    assert_eq!(
        (attempt_states(&run), run.result.unwrap().as_str()),
        (vec![AttemptState::Succeeded], "\"found first\"")
    );
    assert_has(log(&cluster, &scheduler, id).await.split_once("from the start").unwrap().1, "waiting for first");

    let id = scheduler.trigger("job", json!("second")).await;
    cluster.lines("started", 2).await;
    executor.kill().await;
    gateway.process.logs("the executor does not answer").await;
    let mut executor = pyxxl(&cluster, &gateway, port);
    assert_eq!(attempt_states(&scheduler.ended(id).await), [AttemptState::Lost]);

    let id = scheduler.trigger("job", json!("third")).await;
    assert_eq!(cluster.lines("started", 3).await, ["first", "second", "third"]);
    executor.kill().await;
    assert_has(scheduler.ended(id).await.reason.unwrap(), "stopped answering");
    scheduler.sees_workers(0).await;
}

#[tokio::test]
#[ignore = "scripts/test-rust-executor builds the executor and runs this"]
async fn the_rust_sdk_runs_and_fails() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let gateway = Gateway::start(&cluster, &scheduler, &[]).await;
    let process = executor(
        &mut Command::new(project("target/rust-executor/debug/rust-executor")),
        &cluster,
        &gateway,
        free_port().unwrap(),
    );
    let run = scheduler.ended(scheduler.start("job", job("echo", "hello")).await).await;
    // It sends no message with a success.
    assert_eq!(run.state, RunState::Succeeded);
    assert_has(scheduler.ended(scheduler.trigger("job", json!("fail")).await).await.reason.unwrap(), "failing as told");
    assert_eq!(Vec::from_iter(process.log().lines()), ["ran hello 0/1", "ran fail 0/1"]);
}
