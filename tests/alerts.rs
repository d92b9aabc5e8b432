//! Alerts, against receivers on loopback.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use data_encoding::BASE64;
use ring::hmac;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::support::*;

const SECRET: &str = "the secret";
const FLAGS: [&str; 2] = ["--alerts", "alerts.toml"];

fn settle(cluster: &Cluster, rest: &str) {
    let start = "console = 'https://console.example'\ngather = '300ms'\ninterval = '1s'\nqueued_after = '2s'\nno_worker_after = '1s'";
    cluster.write("alerts.toml", format!("{start}\n{rest}"));
}

fn webhook(name: &str, url: &str, format: &str) -> String {
    format!("[receivers.{name}]\nwebhook = '{url}/{name}'\nformat = '{format}'\nsecret = '{SECRET}'\n")
}

fn signed(key: &str, text: &str) -> String {
    BASE64.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes()).as_ref())
}

/// Waits for an alert of a kind about a job, or about a group.
async fn alert(mock: &Mock, kind: &str, subject: &str) -> Value {
    let is_it =
        |it: &Value| it["kind"] == kind && (it["job"] == subject || it["job"].is_null() && it["groups"][0] == subject);
    let all = || mock.heard("/json").into_iter().flat_map(|heard| heard.json()["alerts"].as_array().unwrap().clone());
    until_some(&format!("{kind} of {subject}"), async || all().find(is_it)).await
}

/// An SMTP server that notes each conversation, and knows no `nobody@`.
async fn mail_server() -> (u16, Arc<Mutex<Vec<String>>>) {
    let (listener, mails) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let (port, noted) = (listener.local_addr().unwrap().port(), mails.clone());
    tokio::spawn(async move {
        loop {
            let (reader, mut writer) = listener.accept().await.unwrap().0.into_split();
            let (mut lines, mut said, mut answer, mut in_data) =
                (BufReader::new(reader).lines(), String::new(), "220 hello\r\n", false);
            while writer.write_all(answer.as_bytes()).await.is_ok()
                && let Ok(Some(line)) = lines.next_line().await
            {
                said += &format!("{line}\n");
                (answer, in_data) = match line.as_str() {
                    "." => (noted.lock().unwrap().push(said.clone()), ("250 sent\r\n", false)).1,
                    _ if in_data => ("", true),
                    "DATA" => ("354 go on\r\n", true),
                    _ if line.contains("<nobody@") => ("550 unknown\r\n", false),
                    _ => ("250 ok\r\n", false),
                };
            }
        }
    });
    (port, mails)
}

#[tokio::test]
async fn a_failure_reaches_each_kind_of_receiver_signed_and_as_text() {
    let (cluster, mock, (port, mails)) = (Cluster::start().await, Mock::start().await, mail_server().await);
    let hooks =
        ["json", "slack", "dingtalk", "feishu", "wecom"].map(|format| webhook(format, &mock.url, format)).concat();
    let mail = format!(
        "[smtp]\nurl = 'smtp://127.0.0.1:{port}'\nfrom = 'tickwheel@example.com'\n[receivers.mail]\nemail = 'ops@example.com'"
    );
    settle(&cluster, &format!("{hooks}{}groups = ['billing']\n{mail}", webhook("billing", &mock.url, "json")));
    let (scheduler, _worker) = (cluster.scheduler(&FLAGS).await, cluster.worker(&["--allow-shell"]));
    let shell = r"printf '<!channel>\r\nBcc: x@example.com'; exit 1";
    let job = json!({ "shell": shell, "retries": 1, "backoff": "10ms", "alert_emails": ["nobody@example.com", "owner@example.com"] });
    let link = format!("https://console.example/runs/{}", scheduler.start("job", job).await);

    let json = mock.hears("/json", &link).await;
    let text = format!("{}.{}.{}", json.header("webhook-id"), json.header("webhook-timestamp"), json.body);
    assert_eq!(json.header("webhook-signature"), format!("v1,{}", signed(SECRET, &text)));
    assert_eq!(json.json()["counts"], json!({ "failed": 1 }));
    assert_has(mock.hears("/slack", &link).await.json()["text"].as_str().unwrap(), "&lt;!channel&gt;");
    assert_has(mock.hears("/wecom", &link).await.json()["text"]["content"].as_str().unwrap(), "job failed");
    let dingtalk = mock.hears("/dingtalk", &link).await;
    let query =
        Vec::from_iter(url::form_urlencoded::parse(dingtalk.uri.query().unwrap().as_bytes()).map(|pair| pair.1));
    assert_eq!(query[1], signed(SECRET, &format!("{}\n{SECRET}", query[0])));
    let feishu = mock.hears("/feishu", &link).await.json();
    assert_eq!(feishu["sign"], signed(&format!("{}\n{SECRET}", feishu["timestamp"].as_str().unwrap()), ""));
    for address in ["ops", "owner"] {
        let found =
            async || mails.lock().unwrap().iter().find(|mail| mail.contains(&format!("RCPT TO:<{address}@"))).cloned();
        let mail = until_some(address, found).await;
        assert!(mail.contains("Subject: tickwheel: job failed") && !mail.contains("\nBcc:"), "{mail}");
    }
    assert!(mock.heard("/billing").is_empty());

    let steps = json!({ "a": { "shell": "echo private; exit 1" }, "b": { "shell": "true", "group": "billing", "after": ["a"] } });
    scheduler.start("mixed", json!({ "steps": steps })).await;
    assert!(
        mock.hears("/json", "mixed").await.body.contains("private")
            && !mock.hears("/billing", "mixed").await.body.contains("private")
    );
}

#[tokio::test]
async fn each_trouble_is_told_and_so_is_its_end() {
    let (cluster, mock) = (Cluster::start().await, Mock::start().await);
    settle(&cluster, &webhook("json", &mock.url, "json"));
    let (scheduler, worker) = (cluster.scheduler(&FLAGS).await, Recorder::start(&cluster, 8));
    scheduler.start("flaky", json!({ "handler": "work", "params": { "fail": 1 } })).await;
    scheduler.start("lonely", json!({ "handler": "work", "group": "empty" })).await;
    scheduler.put("silent", json!({ "handler": "work", "expect_success_within": "1s" })).await;
    let slow = json!({ "handler": "work", "every": "200ms", "misfire": "skip", "misfire_after": "1s", "params": { "hold": true } });
    scheduler.put("slow", slow).await;
    scheduler.start("serial", json!({ "handler": "work", "overlap": "queue", "params": { "hold": true } })).await;
    scheduler.trigger("serial", Value::Null).await;
    assert_has(alert(&mock, "failed", "flaky").await["text"].as_str().unwrap(), "failing as told");
    assert_has(alert(&mock, "no_worker", "empty").await["text"].as_str().unwrap(), "lonely");
    assert_has(alert(&mock, "queued_too_long", "default").await["text"].as_str().unwrap(), "serial");
    alert(&mock, "no_success", "silent").await;
    alert(&mock, "missed", "slow").await;

    let _arrived = Recorder::around(cluster.library_worker().group("empty"));
    worker.release();
    scheduler.trigger("flaky", json!({})).await;
    scheduler.start("silent", json!({ "handler": "work", "expect_success_within": "1h" })).await;
    for subject in ["flaky", "empty", "default", "silent"] {
        alert(&mock, "recovered", subject).await;
    }
}

#[tokio::test]
async fn ten_thousand_failures_make_a_few_messages_that_outlast_a_dead_receiver_and_a_crash() {
    let (cluster, is_up) = (Cluster::start().await, Arc::new(AtomicBool::new(false)));
    let (taken, silent) = (Arc::<Mutex<Vec<Value>>>::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (up, noted) = (is_up.clone(), taken.clone());
    let answer = move |heard: &Heard| match up.load(SeqCst) {
        true => (noted.lock().unwrap().push(heard.json()), (200, String::new())).1,
        false => (503, String::new()),
    };
    let mock = Mock::answering(answer).await;
    settle(
        &cluster,
        &(webhook("json", &mock.url, "json")
            + &webhook("hangs", &format!("http://{}", silent.local_addr().unwrap()), "json")),
    );
    let (mut scheduler, _worker) = (cluster.scheduler(&FLAGS).await, Recorder::start(&cluster, 500));
    scheduler.put_many(100, json!({ "handler": "work", "params": { "fail": 1 } })).await;
    let timers = Value::from_iter((0..100).map(|key| json!({ "key": key.to_string(), "in": "1ms" })));
    for job in 0..100 {
        scheduler.call::<Value>(Method::POST, &format!("jobs/job-{job}/timers"), timers.clone()).await;
    }
    let failed = async || {
        scheduler
            .get::<Vec<Value>>("jobs")
            .await
            .iter()
            .map(|job| job["totals"]["failed"].as_u64().unwrap())
            .sum::<u64>()
    };
    until("all to have failed", async || failed().await == 10_000).await;
    until("the warning", async || scheduler.status().await.problems.concat().contains("receiver json fails")).await;
    scheduler.process.kill().await;
    is_up.store(true, SeqCst);

    let _scheduler = cluster.scheduler(&FLAGS).await;
    let told =
        || taken.lock().unwrap().iter().map(|message| message["counts"]["failed"].as_u64().unwrap_or(0)).sum::<u64>();
    until("all to be told", async || told() >= 10_000).await;
    let messages = taken.lock().unwrap().clone();
    assert_eq!((told(), messages.len()), (10_000, 1));
    assert!(messages[0]["alerts"].as_array().unwrap().len() < 20);
    assert_eq!(messages[0]["link"], "https://console.example/");
}

#[tokio::test]
async fn wrong_settings_are_refused_at_their_line_without_their_secrets() {
    let cluster = Cluster::stopped(SetUp::STANDALONE);
    let cases = [
        ("[receivers.a]\nwebhook = 'hooks.example/s3cret'", "alerts.toml:7"),
        ("[receivers.a]\nwebhook = 'https://hooks.example/s3cret'", "it is needed to sign"),
        ("[receivers.a]\nwebhok = 's3cret'", "webhook"),
        ("[receivers.a]\nemail = 'ops@example.com'", "add [smtp]"),
        ("[smtp]\nurl = 'imap://a:s3cret@example.com'\nfrom = 'a@example.com'", "smtps://"),
    ];
    for (settings, fix) in cases {
        settle(&cluster, settings);
        let message = run(cluster.command(&["scheduler"]).args(FLAGS)).await.failure(1);
        assert!(message.contains(fix) && !message.contains("s3cret"), "{message}");
    }
}
