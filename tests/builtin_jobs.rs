//! Shell and HTTP jobs on `tickwheel worker`.

use axum::{
    Json, Router,
    body::Body,
    extract::Path,
    http::{HeaderMap, StatusCode},
    response::Redirect,
    routing::{any, post},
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
    for secret in ["hunter2", &cluster.token, &cluster.nats.password, &cluster.redis.password] {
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
async fn a_shell_job_has_its_own_variables_folder_interpreter_and_user_and_its_secrets_stay_on_the_worker() {
    let cluster = Cluster::start_on(SetUp::STANDALONE).await;
    cluster.write("secrets/FROM_FILE", "file-s3cret\n");
    cluster.write("work/marker", "");
    let mut command = cluster.command(&["worker", "--allow-shell", "--secrets-dir", "secrets"]);
    let _worker = Process::spawn(command.env("TICKWHEEL_SECRET_DB", "env-s3cret"));
    let scheduler = cluster.scheduler(&[]).await;
    let run = async |job| scheduler.ended(scheduler.start("job", job).await).await;
    let env = json!({ "PORT": 80, "DB": { "secret": "DB" }, "FILE": { "secret": "FROM_FILE", "prefix": "key=" } });
    let leaky = r#"echo $PORT $DB $FILE | tee marker; echo "\"$DB\"" | tee $TICKWHEEL_FILES/state.json > $TICKWHEEL_FILES/result.json"#;
    let leaked = run(json!({ "shell": leaky, "env": env, "cwd": "work" })).await;
    assert_eq!(cluster.lines("work/marker", 1).await, ["80 env-s3cret key=file-s3cret"]);
    assert_eq!(cluster.cli(&scheduler, &["logs", &leaked.id.to_string()]).await.success(), "80 *** key=***\n");
    assert_eq!(run(json!({ "shell": "echo $DB; false", "env": env })).await.reason.unwrap(), "exit status: 1: ***");
    let written = std::fs::read(cluster.path("redis-0/appendonlydir/appendonly.aof.1.incr.aof")).unwrap();
    assert!(
        String::from_utf8_lossy(&written).contains("key=***") && !String::from_utf8_lossy(&written).contains("s3cret")
    );

    let cases = [
        (json!({ "shell": "BEGIN { print 6 * 7; exit 1 }", "interpreter": "awk -f" }), "exit status: 1: 42"),
        (json!({ "shell": "x", "interpreter": "cobol" }), "cannot start cobol"),
        (json!({ "shell": "x", "cwd": "nowhere" }), "is not a folder on this worker"),
        (json!({ "shell": "x", "user": "no-such-user" }), "this host has no user"),
        (json!({ "shell": "x", "env": { "A": { "secret": "OTHER" } } }), "start it with TICKWHEEL_SECRET_OTHER"),
    ];
    for (job, reason) in cases {
        assert_has(run(job).await.reason.unwrap(), reason);
    }
    let as_nobody =
        run(json!({ "shell": "echo 1 > $TICKWHEEL_FILES/state.json && id -un; false", "user": "nobody", "cwd": "/" }))
            .await;
    assert_has(
        as_nobody.reason.unwrap(),
        if nix::unistd::geteuid().is_root() { ": nobody" } else { "needs a worker that runs as root" },
    );
}

type Requests = mpsc::UnboundedReceiver<(HeaderMap, String)>;

/// A server whose `/ok` passes each request on. `/to/PORT` redirects to `/ok` on that port.
async fn hook() -> (u16, Requests) {
    let (requests, received) = mpsc::unbounded_channel();
    let ok = async move |headers: HeaderMap, body: String| {
        requests.send((headers, body)).map(|()| Json(json!([1, 2]))).unwrap()
    };
    let endless = || Body::from_stream(futures_util::stream::repeat_with(|| std::io::Result::Ok(" ".repeat(9999))));
    let hook = Router::new()
        .route("/ok", any(ok))
        .route("/broken", post(async || (StatusCode::BAD_GATEWAY, "upstream is down")))
        .route("/busy", post(async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")])))
        .route("/endless", post(async move || ([("content-type", "application/json")], endless())))
        .route("/moved", post(async || (StatusCode::MOVED_PERMANENTLY, [("location", "/ok")])))
        .route(
            "/to/{port}",
            post(async |Path(port): Path<u16>| Redirect::temporary(&format!("http://127.0.0.1:{port}/ok"))),
        );
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, hook).into_future());
    (port, received)
}

#[tokio::test]
async fn an_http_job_sends_its_params_and_facts_and_only_2xx_succeeds() {
    let ((port, mut received), cluster) = (hook().await, Cluster::start().await);
    let (_worker, scheduler) = (cluster.worker(&["--allow-http"]), cluster.scheduler(&[]).await);
    let at = |path: &str| json!({ "url": format!("http://127.0.0.1:{port}{path}") });
    let call = async |path: &str| {
        let job =
            json!({ "http": at(path), "params": { "n": 1 }, "retries": u32::from(path == "/busy"), "backoff": "1ms" });
        scheduler.ended(scheduler.start("hook", job).await).await
    };

    let run = call("/ok").await;
    let (headers, body) = received.try_recv().unwrap();
    assert_eq!((run.result.unwrap().as_str(), body.as_str()), ("[1,2]", r#"{"n":1}"#));
    let facts = ["job", "run-id", "attempt", "scheduled-at"].map(|name| &headers[format!("tickwheel-{name}")]);
    assert_eq!(facts, ["hook", &run.id.to_string(), "1", &run.scheduled_at.to_string()]);
    assert_has(call("/broken").await.reason.unwrap(), "502 Bad Gateway upstream is down");
    assert_has(call("/moved").await.reason.unwrap(), "is not followed for POST");
    let busy = call("/busy").await;
    assert!(busy.attempts[1].started_at - busy.attempts[0].finished_at.unwrap() >= Span::from_secs(1));
    let endless = call("/endless").await;
    assert_eq!((endless.state, endless.result), (RunState::Succeeded, None));

    let steps = json!({ "list": { "http": at("/ok") }, "each": { "http": at("/ok"), "map": "list" } });
    scheduler.ended(scheduler.start("graph", json!({ "steps": steps, "concurrency": 1 })).await).await;
    let bodies = [(); 3].map(|()| received.try_recv().unwrap().1);
    assert_eq!(bodies, ["{}", r#"{"params":{},"inputs":{},"item":1}"#, r#"{"params":{},"inputs":{},"item":2}"#]);
}

#[tokio::test]
async fn the_allow_list_holds_across_redirects_and_headers_stay_with_their_origin() {
    let ((first, mut at_first), (second, mut at_second), (barred, mut at_barred)) =
        tokio::join!(hook(), hook(), hook());
    let (cluster, hosts) = (Cluster::start().await, format!("127.0.0.1:{first},127.0.0.1:{second}"));
    let mut command = cluster.command(&["worker", "--allow-http", "--allow-host", &hosts]);
    let _worker = Process::spawn(command.env("TICKWHEEL_SECRET_API", "s3cret"));
    let scheduler = cluster.scheduler(&[]).await;
    let call = async |port: u16, target: u16| {
        let headers = json!({ "X-Key": { "secret": "API", "prefix": "Bearer " } });
        let job = json!({ "http": { "url": format!("http://127.0.0.1:{port}/to/{target}"), "headers": headers } });
        scheduler.ended(scheduler.start("hook", job).await).await
    };
    call(first, first).await;
    assert_eq!(at_first.try_recv().unwrap().0["x-key"], "Bearer s3cret");
    call(first, second).await;
    assert!(!at_second.try_recv().unwrap().0.contains_key("x-key"));
    for run in [call(first, barred).await, call(barred, barred).await] {
        assert_has(run.reason.unwrap(), "is not among this worker's allowed hosts");
    }
    assert!(at_barred.try_recv().is_err());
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
