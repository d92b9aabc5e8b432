//! Jobs that trigger other jobs, and events.

use std::collections::BTreeSet;

use futures_util::StreamExt;

use crate::support::*;

#[tokio::test]
async fn each_run_triggers_its_children_exactly_once_while_schedulers_are_killed() {
    let cluster = Cluster::start().await;
    let (worker, mut schedulers) = (Recorder::start(&cluster, 8), cluster.schedulers(2).await);
    for child in ["ship", "thank", "alert"] {
        schedulers[0].put(child, json!({ "handler": "work" })).await;
    }
    schedulers[0]
        .put("pay", json!({ "handler": "work", "on_success": ["ship", "thank"], "on_failure": "alert" }))
        .await;
    let timers = (0..600).map(|index| json!({ "key": index.to_string(), "in": "0s", "params": { "fail": if index % 3 == 0 { u32::MAX } else { 0 }, "sleep_ms": 10 } }));
    schedulers[0].call::<Value>(Method::POST, "jobs/pay/timers", timers.collect()).await;
    for starts in [200, 800] {
        worker.started(starts).await;
        let holder = schedulers[0].holder_of("pay").await;
        schedulers.retain(|scheduler| scheduler.process.pid != holder);
        schedulers.push(cluster.scheduler(&[]).await);
    }
    let api = &schedulers[0];
    tokio::join!(api.runs_with("pay", 400, RunState::Succeeded), api.runs_with("pay", 200, RunState::Failed));
    until("an empty outbox", async || cluster.redis.keys("*:outbox").await.is_empty()).await;
    let parents = api.runs("pay").await;
    for (child, state, count) in
        [("ship", RunState::Succeeded, 400), ("thank", RunState::Succeeded, 400), ("alert", RunState::Failed, 200)]
    {
        assert_eq!(api.runs_with(child, count, RunState::Succeeded).await.len(), count);
        let expected: BTreeSet<_> = parents.iter().filter(|run| run.state == state).map(|run| Some(run.id)).collect();
        assert_eq!(worker.starts_of(child).iter().map(|start| start.parent).collect::<BTreeSet<_>>(), expected);
    }
}

#[tokio::test]
async fn a_missing_child_and_a_circle_are_set_aside_and_a_full_queue_is_waited_for() {
    let cluster = Cluster::start().await;
    let (_worker, scheduler) = (Recorder::start(&cluster, 8), cluster.scheduler(&["--max-queued", "1"]).await);
    scheduler.put("pong", json!({ "handler": "work", "on_success": ["ping", "nobody"] })).await;
    scheduler.start("ping", json!({ "handler": "work", "on_success": "pong" })).await;
    until("two refusals", async || scheduler.status().await.refused_total == 2).await;
    let refused = format!("{:?}", scheduler.status().await.refused);
    ["in a circle", "no job is named nobody"].into_iter().for_each(|part| assert_has(&refused, part));
    assert_eq!(scheduler.runs("ping").await.len(), 1);

    scheduler.put("slow", json!({ "handler": "work", "paused": true })).await;
    scheduler.put("fast", json!({ "handler": "work", "shards": 2, "on_success": "slow" })).await;
    for _ in 0..14 {
        scheduler.ended(scheduler.trigger("fast", Value::Null).await).await;
    }
    scheduler.runs_with("slow", 10, RunState::Queued).await;
    scheduler.resume("slow").await;
    assert_eq!(scheduler.runs_with("slow", 14, RunState::Succeeded).await.len(), 14);
}

#[tokio::test]
async fn a_job_that_asks_for_events_gets_them_in_order() {
    let (cluster, scheduler, _worker) = Cluster::ready().await;
    let nats = cluster.nats_client().await;
    let events = nats.subscribe("tickwheel.event.>").await.unwrap();
    nats.flush().await.unwrap();
    scheduler.ended(scheduler.start("quiet", json!({ "handler": "work" })).await).await;
    let job = json!({ "handler": "work", "events": true, "retries": 1, "backoff": "1ms", "params": { "fail": 1 } });
    let id = scheduler.start("loud", job).await;
    let seen = events.take(5).map(|message| {
        let event: Value = serde_json::from_slice(&message.payload).unwrap();
        assert_eq!(event["run"], id.to_string());
        format!("{} {}", message.subject, event["attempt"])
    });
    let expected = ["queued 0", "started 1", "retrying 1", "started 2", "succeeded 2"]
        .map(|end| format!("tickwheel.event.loud.{end}"));
    assert_eq!(within_patience("events", seen.collect::<Vec<_>>()).await, expected);
}
