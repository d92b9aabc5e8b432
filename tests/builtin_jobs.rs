//! Shell and HTTP jobs on `tickwheel worker`.

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    response::Redirect,
    routing::post,
};

use tokio::{net::TcpListener, sync::mpsc};

use crate::support::*;

#[tokio::test]
async fn a_shell_job_gets_its_facts_as_text_and_none_of_the_workers_credentials() {
    let cluster = Cluster::start().await;
    let mut command = cluster.command(&["worker", "--allow-shell", "--name", "w1", "--pass-env", "REGION"]);
    let _worker = Process::spawn(command.env("REGION", "eu").env("DATABASE_PASSWORD", "hunter2"));
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.put("job", json!({ "shell": "env > env" })).await;
    let (params, key) = (json!({ "text": "$(touch x); `touch x` \"'" }), "k; touch x");
    let body = json!({ "params": params, "key": key });
    let triggered: tickwheel_common::api::Triggered = scheduler.call(Method::POST, "jobs/job/trigger", body).await;
    let run = scheduler.ended(triggered.run).await;
    let env = cluster.lines("env", 1).await;
    let facts = format!(
        "JOB=job\nRUN_ID={}\nATTEMPT=1\nSCHEDULED_AT={}\nPARAMS={params}\nKEY={key}\nWORKER=w1\nSHARD=0\nSHARDS=1",
        run.id, run.scheduled_at
    );
    for fact in facts.lines().map(|fact| format!("TICKWHEEL_{fact}")).chain(["REGION=eu".to_owned()]) {
        assert!(env.contains(&fact), "{fact} is not in {env:#?}");
    }
    for secret in ["hunter2", &cluster.token, &cluster.nats_at.password, &cluster.redis_at.password] {
        assert!(!env.concat().contains(secret));
    }
    assert!(!cluster.path("x").exists());

    let failed = scheduler.start("job", json!({ "shell": "echo out of paper >&2; exit 3" })).await;
    assert_eq!(scheduler.ended(failed).await.reason.unwrap(), "exit status: 3: out of paper");
}

/// A process that has ended may stay as a zombie where nothing reaps orphans.
pub async fn has_ended(pid: &str) -> bool {
    let state = run(tokio::process::Command::new("ps").args(["-o", "stat=", "-p", pid])).await.stdout;
    state.trim().is_empty() || state.trim().starts_with('Z')
}

#[tokio::test]
async fn a_timeout_and_the_workers_death_both_end_the_whole_process_tree() {
    let cluster = Cluster::start().await;
    let (mut worker, scheduler) = (cluster.worker(&["--allow-shell"]), cluster.scheduler(&[]).await);
    let shell = "sleep 600 & echo $! >> children; wait";
    let timed = scheduler.start("timed", json!({ "shell": shell, "timeout": "1s" })).await;
    assert_eq!(attempt_states(&scheduler.ended(timed).await), [AttemptState::TimedOut]);
    assert!(has_ended(&cluster.lines("children", 1).await[0]).await);
    scheduler.start("endless", json!({ "shell": shell })).await;
    let child = cluster.lines("children", 2).await.remove(1);
    assert!(!has_ended(&child).await);
    worker.kill().await;
    until("the child to end", async || has_ended(&child).await).await;
}

#[tokio::test]
async fn an_http_job_sends_its_params_and_facts_and_only_2xx_succeeds() {
    let (requests, mut received) = mpsc::unbounded_channel();
    let hook = Router::new()
        .route("/ok", post(async move |headers: HeaderMap, body: String| requests.send((headers, body)).unwrap()))
        .route("/broken", post(async || (StatusCode::BAD_GATEWAY, "upstream is down")))
        .route("/moved", post(async || Redirect::to("/ok")));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, hook).into_future());
    let cluster = Cluster::start().await;
    let (_worker, scheduler) = (cluster.worker(&["--allow-http"]), cluster.scheduler(&[]).await);
    let call = async |path: &str| {
        let job = json!({ "http": { "url": format!("{base}{path}") }, "params": { "n": 1 } });
        scheduler.ended(scheduler.start("hook", job).await).await
    };

    let run = call("/ok").await;
    let (headers, body) = received.try_recv().unwrap();
    assert_eq!((run.state, body.as_str()), (RunState::Succeeded, r#"{"n":1}"#));
    let facts = ["job", "run-id", "attempt", "scheduled-at"].map(|name| &headers[format!("tickwheel-{name}")]);
    assert_eq!(facts, ["hook", &run.id.to_string(), "1", &run.scheduled_at.to_string()]);
    assert_has(call("/broken").await.reason.unwrap(), "502 Bad Gateway upstream is down");
    assert_has(call("/moved").await.reason.unwrap(), "redirects are not followed");
}

#[tokio::test]
async fn each_kind_is_off_unless_allowed() {
    let cluster = Cluster::start().await;
    let (_worker, scheduler) = (cluster.worker(&[]), cluster.scheduler(&[]).await);
    scheduler.sees_workers(1).await;
    let shell = scheduler.start("shell", json!({ "shell": "touch ran" })).await;
    let http = scheduler.start("http", json!({ "http": { "url": scheduler.url } })).await;
    assert_has(scheduler.run(shell).await.reason.unwrap(), "--allow-shell");
    assert_has(scheduler.run(http).await.reason.unwrap(), "--allow-http");
    assert!(!cluster.path("ran").exists());
}
