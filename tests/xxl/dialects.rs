//! Each version of the protocol, two gateways, and the cut-over, with executors that the test scripts.

use tokio::net::TcpListener;

use super::{Gateway, TOKEN, registration, scripted_executor};
use crate::support::*;

#[tokio::test]
async fn each_dialect_gets_its_run_and_gives_its_result_and_log() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let gateway = Gateway::start(&cluster, &scheduler, &[]).await;
    for (version, base, payload) in [
        ("2.2", "xxl-job-admin/", "content"),
        ("3.2", "xxl-job-admin//", "content"),
        ("3.4", "", "data"),
        ("3.5", "", "data"),
    ] {
        let executor = Mock::answering(move |heard| {
            let from = heard.json()["fromLineNum"].clone();
            let page = json!({ "fromLineNum": from, "toLineNum": 2, "logContent": if from == 1 { "one<br>two\nthree\n" } else { "" } });
            (200, json!({ "code": 200, payload: page }).to_string())
        });
        let (executor, app, is_newest) = (executor.await, format!("app.{version}"), version == "3.5");
        let request = gateway.request(&format!("{base}api/registry"), &registration(&app, &executor.url));
        if is_newest { request.header("XXL-JOB-APPNAME", &app) } else { request }.send().await.unwrap();
        let job = json!({ "group": app.replace('.', "-"), "shell": "println 1", "interpreter": "groovy", "params": { "n": 1 }, "timeout": "1m" });
        let id = scheduler.start("job", job).await;
        let heard = executor.hears(if is_newest { "/trigger" } else { "/run" }, "").await;
        let run = heard.json();
        assert_eq!([heard.header("xxl-job-access-token"), heard.header("xxl-job-appname")], [TOKEN, &app]);
        assert_eq!(
            [&run["glueType"], &run["glueSource"], &run["executorParams"]],
            ["GLUE_GROOVY", "println 1", r#"{"n":1}"#]
        );
        assert!(
            (1 << 30..1 << 31).contains(&run["jobId"].as_i64().unwrap())
                && (1 << 52..1 << 53).contains(&run["logId"].as_i64().unwrap())
        );
        let body = match version {
            "2.2" => {
                json!([{ "logId": run["logId"], "logDateTim": 1, "executeResult": { "code": 500, "msg": "it broke" } }])
            }
            "3.5" => {
                json!({ "callbackList": [{ "logId": run["logId"], "logDateTime": 1, "handleCode": 500, "handleMsg": "it broke" }] })
            }
            _ => json!([{ "logId": run["logId"], "logDateTim": 1, "handleCode": 502, "handleMsg": "it broke" }]),
        };
        for _repeat in 0..2 {
            assert_eq!(gateway.call(&format!("{base}api/callback"), body.clone()).await, 200);
            assert_has(scheduler.run(id).await.reason.unwrap(), "it broke");
        }
        assert_has(cluster.cli(&scheduler, &["logs", &id.to_string()]).await.success(), "one\ntwo\nthree\n");
        let asked = executor.hears("/log", "").await.json();
        assert_eq!([&asked["logDateTim"], &asked["logDateTime"]], [&run["logDateTime"]; 2]);
    }
}

#[tokio::test]
async fn a_token_is_needed() {
    let cluster = Cluster::start().await;
    for flags in [&[][..], &["--access-token", " "]] {
        assert_has(
            run(cluster.command(&["xxl-gateway", "--listen", "127.0.0.1:0"]).args(flags)).await.failure(2),
            "--allow-blank-token",
        );
    }
    let (scheduler, executor) = (cluster.scheduler(&[]).await, scripted_executor().await);
    let gateway = Gateway::start(&cluster, &scheduler, &["--app-token", "own=its-token"]).await;
    for path in ["registry", "registryRemove", "callback"] {
        let answer = gateway
            .http
            .post(format!("{}/api/{path}", gateway.url))
            .json(&registration("shop", &executor.url))
            .send()
            .await
            .unwrap();
        assert_eq!(answer.json::<Value>().await.unwrap(), json!({ "code": 500, "msg": "The access token is wrong." }));
    }
    assert_eq!(gateway.call("api/registry", registration("own", &executor.url)).await, 500);
    assert_eq!(gateway.call("api/registry", registration("shop", "ftp://127.0.0.1")).await, 500);
}

#[tokio::test]
async fn a_run_is_sent_once_even_if_unanswered_and_a_silent_executor_holds_up_no_other() {
    let (cluster, silent) = (Cluster::start().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let scheduler = cluster.scheduler(&[]).await;
    let gateway = Gateway::start(&cluster, &scheduler, &["--result-wait", "2s"]).await;
    let executor =
        Mock::answering(
            |heard| if heard.uri == "/run" { (504, String::new()) } else { (200, r#"{"code":200}"#.to_owned()) },
        )
        .await;
    gateway.register("shop", &format!("http://{}", silent.local_addr().unwrap())).await;
    gateway.register("shop", &executor.url).await;
    let answered = scheduler.start("job", json!({ "group": "shop", "handler": "work", "on_lost": "fail" })).await;
    gateway.report_success(&executor.hears("/run", "").await.json()).await;
    assert_eq!(scheduler.run(answered).await.state, RunState::Succeeded);
    assert_has(
        scheduler.ended(scheduler.trigger("job", Value::Null).await).await.reason.unwrap(),
        "has sent no result",
    );
    let runs = executor.heard("/run");
    assert!(runs.len() == 2 && runs[0].json()["jobId"] == runs[1].json()["jobId"], "{runs:?}");

    assert_eq!(gateway.call("api/registryRemove", registration("shop", &executor.url)).await, 200);
    scheduler.sees_workers(0).await;
}

#[tokio::test]
async fn two_gateways_are_one_worker_and_either_takes_a_result_or_the_others_runs() {
    let (cluster, executor) = (Cluster::start().await, scripted_executor().await);
    let scheduler = cluster.scheduler(&[]).await;
    let mut first = Gateway::start(&cluster, &scheduler, &[]).await;
    first.register("shop", &executor.url).await;
    scheduler.put("job", json!({ "group": "shop", "handler": "work" })).await;
    let start = async |params: &str| {
        (scheduler.trigger("job", json!(params)).await, executor.hears("/run", params).await.json())
    };
    let [forwarded, inherited, cancelled] = [start("one").await, start("two").await, start("three").await];
    let mut second = Gateway::start(&cluster, &scheduler, &[]).await;
    let ready = async || second.http.get(format!("{}/readyz", second.url)).send().await.unwrap().status() == 200;
    until("the second gateway", ready).await;
    second.register("shop", &executor.url).await;
    second.report_success(&forwarded.1).await;
    assert_eq!((scheduler.run(forwarded.0).await.state, scheduler.status().await.workers), (RunState::Succeeded, 1));

    first.process.kill().await;
    let late = json!([{ "logId": inherited.1["logId"], "handleCode": 200 }]);
    until("the result to be taken", async || second.call("api/callback", late.clone()).await == 200).await;
    assert_eq!(attempt_states(&scheduler.run(inherited.0).await), [AttemptState::Succeeded]);
    let (handed_over, _third) = (start("four").await, Gateway::at(&first.url, &cluster, &scheduler, &[]).await);
    first.register("shop", &executor.url).await;
    second.process.stop().await;
    scheduler.cancel(cancelled.0).await;
    assert_eq!(executor.hears("/kill", "").await.json()["jobId"], cancelled.1["jobId"]);
    first.report_success(&handed_over.1).await;
    assert_eq!(attempt_states(&scheduler.run(handed_over.0).await), [AttemptState::Succeeded]);
    let job_ids = std::collections::HashSet::<_>::from_iter(
        executor.heard("/run").iter().map(|run| run.json()["jobId"].as_i64()),
    );
    assert_eq!((executor.heard("/run").len(), job_ids.len()), (4, 4));
}

#[tokio::test]
async fn a_cut_over_fires_nothing_before_its_time_and_leaves_the_old_admin_its_results() {
    let (cluster, executor, old_admin) = (Cluster::start().await, scripted_executor().await, scripted_executor().await);
    let mut scheduler = cluster.scheduler(&[]).await;
    let gateway =
        Gateway::start(&cluster, &scheduler, &["--forward-to", &format!("{}/xxl-job-admin", old_admin.url)]).await;
    let dump = "INSERT INTO xxl_job_group (id, app_name) VALUES (1, 'shop');
        INSERT INTO xxl_job_info (id, job_group, schedule_type, schedule_conf, executor_handler, trigger_status)
        VALUES (1, 1, 'CRON', '* * * * * ?', 'running', 1), (2, 1, 'CRON', '* * * * * ?', 'stopped', 0);";
    cluster.write("dump.sql", dump);
    cluster.write(
        "jobs.toml",
        cluster.cli(&scheduler, &["import", "xxl-job", "dump.sql", "--zone", "UTC", "--paused"]).await.success(),
    );
    cluster.cli(&scheduler, &["apply", "jobs.toml"]).await.success();
    gateway.register("shop", &executor.url).await;
    assert_eq!(
        old_admin.hears("/xxl-job-admin/api/registry", &executor.url).await.header("xxl-job-access-token"),
        TOKEN
    );
    let theirs = json!({ "logId": 4711, "logDateTim": 1, "handleCode": 200 });
    assert_eq!(gateway.call("api/callback", json!([theirs])).await, 200);

    let at = Timestamp((Timestamp::now().0 / 1000 + 4) * 1000);
    assert_has(
        cluster.cli(&scheduler, &["resume", "--group", "shop", "--at", &at.to_string()]).await.success(),
        "1 stopped job left alone",
    );
    scheduler.process.kill().await;
    clock_reaches(at + Span(1500)).await;
    let scheduler = cluster.scheduler(&[]).await;
    let ours = json!({ "logId": executor.hears("/run", "running").await.json()["logId"], "handleCode": 200 });
    assert_eq!(gateway.call("api/callback", json!([ours, theirs])).await, 200);
    assert_eq!(
        Vec::from_iter(old_admin.heard("/xxl-job-admin/api/callback").iter().map(Heard::json)),
        [json!([theirs]), json!([theirs])]
    );
    let runs = scheduler.runs("xxl-1-running").await;
    assert_accounted(&runs, Span(1000));
    assert_eq!((runs[0].state, runs[1].state, runs[1].scheduled_at), (RunState::Skipped, RunState::Succeeded, at));
    assert!(scheduler.runs("xxl-2-stopped").await.is_empty());

    // A job that has been started counts as stopped no more.
    cluster.cli(&scheduler, &["resume", "xxl-2-stopped"]).await.success();
    cluster.cli(&scheduler, &["pause", "--group", "shop"]).await.success();
    assert_eq!(cluster.cli(&scheduler, &["resume", "--group", "shop"]).await.success(), "resumed 2 jobs of shop\n");
}

#[tokio::test]
async fn the_log_says_why_a_listed_executor_is_not_used() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let listed = format!("--executor=shop=127.0.0.1:{}", tickwheel_servers::free_port().unwrap());
    let gateway = Gateway::start(&cluster, &scheduler, &[&listed]).await;
    gateway.process.logs("the executor does not answer: Connection refused").await;
}
