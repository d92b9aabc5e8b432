//! The ways in through NATS and Redis.

use std::collections::BTreeSet;

use async_nats::{Client, HeaderMap, jetstream::context::PublishErrorKind};

use crate::support::*;

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    pairs.iter().for_each(|&(name, value)| headers.insert(name, value));
    headers
}

/// Publishes a trigger, and waits for JetStream to confirm it. A stream can be seen a moment before it takes messages.
pub async fn publish(nats: &Client, job: &str, pairs: &[(&str, &str)], body: impl Into<Vec<u8>>) {
    let (jetstream, body) = (async_nats::jetstream::new(nats.clone()), body.into());
    until("a stream that takes the trigger", async || {
        let sent =
            jetstream.publish_with_headers(format!("tickwheel.trigger.{job}"), headers(pairs), body.clone().into());
        match sent.await.unwrap().await {
            Err(error) if error.kind() == PublishErrorKind::StreamNotFound => false,
            confirmed => !confirmed.unwrap().duplicate,
        }
    })
    .await;
}

pub async fn call(nats: &Client, job: &str, pairs: &[(&str, &str)], body: &str) -> Value {
    let asking = nats.request_with_headers(format!("tickwheel.call.{job}"), headers(pairs), body.to_owned().into());
    serde_json::from_slice(&asking.await.unwrap().payload).unwrap()
}

#[tokio::test]
async fn triggers_published_while_every_scheduler_is_down_each_run_once_afterwards() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    scheduler.put_many(5, json!({ "handler": "work" })).await;
    scheduler.process.kill().await;
    let nats = cluster.nats_client().await;
    for index in 0..1000 {
        publish(&nats, &format!("job-{}", index % 5), &[], index.to_string()).await;
    }
    // The first to read them dies in the middle.
    let mut first = cluster.launch(&mut cluster.command(&["scheduler"]));
    worker.started(1).await;
    first.process.kill().await;
    let schedulers = cluster.schedulers(2).await;
    for index in 0..5 {
        let name = format!("job-{index}");
        // A feed keeps its order, so a repeat would come before this.
        publish(&nats, &name, &[], "\"last\"").await;
        assert_eq!(schedulers[0].runs_with(&name, 201, RunState::Succeeded).await.len(), 201);
    }
    let starts = worker.starts();
    let numbers: BTreeSet<_> = starts.iter().filter_map(|start| start.params.as_u64()).collect();
    assert_eq!((starts.len(), numbers.len()), (1005, 1000));
}

#[tokio::test]
async fn one_key_gives_one_run_through_every_way_in() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put_many(2, json!({ "handler": "work", "params": "default" })).await;
    let (nats, key) = (cluster.nats_client().await, "订单 42/a.b");
    let first = call(&nats, "job-0", &[("Tickwheel-Key", key)], r#"{"n": 1}"#).await;
    assert_eq!(call(&nats, "job-0", &[("tickwheel-key", key)], r#"{"n": 2}"#).await, first);
    let again = cluster.cli(&scheduler, &["trigger", "job-0", "--key", key, "--json"]).await.json();
    assert_eq!(again, json!({ "run": first["run"], "repeated": true }));
    publish(&nats, "job-0", &[("Idempotency-Key", key)], "").await;
    for header in ["Tickwheel-Key", "Idempotency-Key"] {
        let answer =
            scheduler.request(Method::POST, "jobs/job-0/trigger").header(header, key.as_bytes()).send().await.unwrap();
        assert_eq!(answer.json::<Value>().await.unwrap(), again);
    }
    assert_has(scheduler.refusal(Method::POST, "jobs/job-0/trigger?key=k", Value::Null, 400).await, "in the body");
    publish(&nats, "job-0", &[], "").await;
    assert_ne!(call(&nats, "job-1", &[("Tickwheel-Key", key)], "").await, first);
    assert_eq!(scheduler.runs_with("job-0", 2, RunState::Succeeded).await.len(), 2);
    let seen: Vec<_> = worker.starts_of("job-0").into_iter().map(|start| (start.key, start.params)).collect();
    assert_eq!(seen, [(Some(key.to_owned()), json!({ "n": 1 })), (None, json!("default"))]);
    let found = cluster.cli(&scheduler, &["runs", "job-0", "--key", key, "--json"]).await.json();
    assert_eq!(found[0]["id"], first["run"]);
}

#[tokio::test]
async fn a_call_that_cannot_run_is_answered_with_the_reason() {
    let (cluster, scheduler, _worker) = Cluster::ready().await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    let nats = cluster.nats_client().await;
    let cases = [
        (call(&nats, "nobody", &[], "").await, "no job is named nobody"),
        (call(&nats, "job", &[], "{oops").await, "body: this is not JSON"),
        (call(&nats, "a.b", &[], "").await, "subject: the name"),
        (call(&nats, "job", &[("Tickwheel-Kye", "1")], "").await, "header Tickwheel-Kye"),
    ];
    for (reply, reason) in cases {
        assert_has(reply["error"].as_str().unwrap(), reason);
    }
    assert!(scheduler.runs("job").await.is_empty());
}

#[tokio::test]
async fn garbage_is_counted_and_set_aside_and_stops_nothing() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    let (nats, replica) = (cluster.nats_client().await, scheduler.status().await.replicas.remove(0).id);
    let subjects = [
        "report.default.all",
        &format!("report.default.{replica}"),
        &format!("command.{replica}"),
        "beacon",
        "call.job",
    ];
    for subject in subjects.into_iter().chain(["worker.all", "offer.default"]) {
        for body in [&b"\xc1\xff"[..], b"{oops", b"\x82\xa1v\x09\xa4body\x80", &[0x91; 100_000]] {
            nats.publish(format!("tickwheel.{subject}"), body.to_vec().into()).await.unwrap();
        }
    }
    publish(&nats, "job", &[], b"\xff\xfe").await;
    publish(&nats, "job", &[], "{oops").await;
    publish(&nats, "nobody", &[("Tickwheel-Key", "k")], "[1]").await;
    publish(&nats, "too.deep", &[], "").await;
    publish(&nats, "job", &[], "\"good\"").await;
    assert_eq!(worker.started(1).await[0].params, "good");
    let status = until_some("the counts", async || {
        Some(scheduler.status().await).filter(|status| (status.refused_total, status.replicas[0].garbage) == (4, 20))
    })
    .await;
    let unknown = status.refused.iter().find(|entry| entry.error.contains("no job is named nobody")).unwrap();
    assert_eq!((unknown.key.as_deref(), unknown.body.as_str()), (Some("k"), "[1]"));
    assert_has(cluster.cli(&scheduler, &["status"]).await.success(), "{oops");
}

#[tokio::test]
async fn inbox_entries_apply_in_order_and_refused_ones_are_kept() {
    let cluster = Cluster::start().await;
    let entries: [&[&str]; 7] = [
        &["job", "kept", "put", r#"{"handler": "work", "params": 1}"#],
        &["job", "gone", "put", r#"{"handler": "work"}"#],
        &["job", "kept", "put", r#"{"handler": "work", "retrys": 1}"#],
        &["nonsense", "1"],
        &["job", "a b", "delete", "1"],
        &["job", "gone", "delete", "1"],
        &["job", "kept", "put", r#"{"handler": "work", "params": 2, "every": "100ms"}"#],
    ];
    for entry in entries {
        cluster.redis.ask::<String>(&[&["XADD", "tickwheel:inbox", "*"], entry].concat()).await;
    }
    let (worker, scheduler) = (Recorder::start(&cluster, 4), cluster.scheduler(&[]).await);
    assert_eq!(worker.started(1).await[0].params, 2);
    until("an empty inbox", async || cluster.redis.ask::<u32>(&["XLEN", "tickwheel:inbox"]).await == 0).await;
    let status = scheduler.status().await;
    assert_eq!((status.jobs, status.refused_total), (1, 3));
    assert_has(format!("{:?}", status.refused), "put.retrys: unknown field; did you mean `retries`?");

    let partition = "kept".parse::<tickwheel_common::Name>().unwrap().partition(16);
    let stored: String = cluster.redis.ask(&["HGET", &format!("tickwheel:{{{partition}}}:jobs"), "kept"]).await;
    assert_eq!(serde_json::from_str::<Value>(&stored).unwrap()["definition"]["every"], "100ms");
}

#[tokio::test]
async fn publishing_works_again_after_nats_has_lost_its_store() {
    let (mut cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    publish(&cluster.nats_client().await, "job", &[], "1").await;
    scheduler.runs_with("job", 1, RunState::Succeeded).await;
    cluster.nats.kill().await;
    cluster.nats.lose_store();
    cluster.nats.start().await;
    publish(&cluster.nats_client().await, "job", &[], "2").await;
    assert_eq!(worker.started(2).await[1].params, 2);
}
