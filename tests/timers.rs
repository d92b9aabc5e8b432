//! One-off timers.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tickwheel_common::api::{TimerAnswer, TimerOutcome, TimerView};

use crate::{
    inputs::{call, publish},
    support::*,
};

async fn with_job() -> (Cluster, Scheduler, Recorder) {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put("expire", json!({ "handler": "work" })).await;
    (cluster, scheduler, worker)
}

async fn set(api: &Api, timers: impl IntoIterator<Item = Value>) -> Vec<TimerAnswer> {
    api.call(Method::POST, "jobs/expire/timers", timers.into_iter().collect()).await
}

async fn cancel(api: &Api, keys: impl IntoIterator<Item = String>) -> Vec<TimerAnswer> {
    api.call(Method::POST, "jobs/expire/cancel-timers", keys.into_iter().collect()).await
}

#[tokio::test]
async fn set_move_read_list_and_cancel_on_the_command_line() {
    let (cluster, scheduler, worker) = with_job().await;
    let timer =
        async |args: &[&str]| cluster.cli(&scheduler, &[&["timer", args[0], "expire"], &args[1..]].concat()).await;
    let key = "订单 7/../?x=%41#";
    assert_eq!(timer(&["set", key, "--in", "1h", "--params", "7"]).await.success(), "created\n");
    assert_eq!(timer(&["set", key, "--in", "0s", "--if-absent"]).await.success(), "exists\n");
    let set = timer(&["set", "..", "--at", "2099-01-01 09:00"]).await;
    assert_has(&set.stderr, "it is due at ");
    assert_eq!(set.success(), "created\n");
    let listed = timer(&["list", "--json"]).await.json();
    assert_eq!([&listed[0]["key"], &listed[1]["at"]], [key, "2099-01-01T09:00:00Z"]);
    assert_eq!(timer(&["cancel", ".."]).await.success(), "cancelled\n");
    assert_eq!(timer(&["cancel", ".."]).await.success(), "unknown\n");
    assert_has(timer(&["get", ".."]).await.failure(1), "has no timer");
    timer(&["set", key]).await.failure(2);

    let at = Timestamp::now() + Span(400);
    assert_eq!(timer(&["set", key, "--at", &at.to_string()]).await.success(), "moved\n");
    let start = worker.started(1).await.remove(0);
    assert_eq!((start.key.as_deref(), &start.params, start.scheduled_at), (Some(key), &json!(7), at));
    assert!(start.at >= at);
    let fired = format!("already_fired {}\n", start.run);
    assert_eq!(timer(&["cancel", key]).await.success(), fired);
    assert_eq!(timer(&["set", key, "--in", "0s", "--if-absent"]).await.success(), fired);
    assert_eq!(timer(&["set", key, "--at", &at.to_string()]).await.success(), fired);
    assert_has(timer(&["get", key]).await.success(), &start.run.to_string());

    assert_eq!(timer(&["set", key, "--in", "0s"]).await.success(), "created\n");
    scheduler.runs_with("expire", 2, RunState::Succeeded).await;
    assert_eq!(
        cluster.cli(&scheduler, &["runs", "expire", "--key", key, "--json"]).await.json().as_array().unwrap().len(),
        2
    );
    assert_eq!(scheduler.job("expire").await.timers, 0);
}

#[tokio::test]
async fn files_of_timers_are_checked_whole_and_listed_in_pages() {
    let (cluster, scheduler, _worker) = with_job().await;
    let timer =
        async |args: &[&str]| cluster.cli(&scheduler, &[&["timer", args[0], "expire"], &args[1..]].concat()).await;
    let lines: String =
        (0..12_000).map(|index| format!("{{\"key\": \"k{index:05}\", \"at\": \"2099-01-01\"}}\r\n")).collect();
    cluster.write("bad.jsonl", format!("{lines}{{\"key\": \"late\", \"in\": 30}}"));
    assert_has(timer(&["set", "--file", "bad.jsonl"]).await.failure(1), "bad.jsonl:12001:1: in: invalid type");
    assert_eq!(scheduler.job("expire").await.timers, 0);
    cluster.write("good.jsonl", format!("\u{feff}{lines}"));
    assert_eq!(timer(&["set", "--file", "good.jsonl"]).await.success(), "12000 created\n");
    let listed: Vec<TimerView> =
        serde_json::from_str(&timer(&["list", "--limit", "99999", "--json"]).await.success()).unwrap();
    assert!(listed.iter().map(|timer| timer.key.to_string()).eq((0..12_000).map(|index| format!("k{index:05}"))));
    cluster.write("keys.txt", "k00001\r\n\r\nk00002\r\nother\r\n");
    assert_eq!(timer(&["cancel", "--file", "keys.txt"]).await.success(), "2 cancelled, 1 unknown\n");
}

#[tokio::test]
async fn http_sets_reads_and_cancels_by_path_and_refuses_bad_input_whole() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&["--max-timers", "2"]).await;
    scheduler.put("expire", json!({ "handler": "work", "zone": "Europe/Berlin" })).await;
    let path = "jobs/expire/timers/a%2Fb";
    let created = scheduler.send(Method::PUT, path, json!({ "at": "2099-07-01 09:00", "params": { "n": 1 } })).await;
    assert_eq!(created, (201, json!({ "key": "a/b", "outcome": "created" })));
    let view =
        json!({ "key": "a/b", "state": "pending", "at": "2099-07-01T07:00:00Z", "params": { "n": 1 }, "run": null });
    assert_eq!(scheduler.get::<Value>(path).await, view);
    let good = json!({ "key": "good", "in": "1h" });
    let cases = [
        (json!({ "in": "1h" }), 400, "[1].key: a timer needs a key"),
        (json!({ "key": "k", "in": "1h", "at": "2099-01-01" }), 400, "[1]: a timer needs its time"),
        (json!({ "key": "k", "at": "2027-03-28 02:30" }), 400, "[1].at: 2027-03-28 02:30:00 does not exist"),
        (json!({ "key": "k", "delay": "1h" }), 400, "did you mean `in`?"),
        (json!({ "key": "k", "in": "1h" }), 429, "may have 2 pending timers"),
    ];
    for (bad, status, detail) in cases {
        assert_has(scheduler.refusal(Method::POST, "jobs/expire/timers", json!([good, bad]), status).await, detail);
    }
    assert_eq!(scheduler.job("expire").await.timers, 1);
    assert_eq!(scheduler.send(Method::DELETE, path, Value::Null).await.1["outcome"], "cancelled");
    scheduler.refusal(Method::GET, path, Value::Null, 404).await;
}

#[tokio::test]
async fn timers_set_through_nats_while_schedulers_are_down_count_from_their_publishing() {
    let (cluster, mut scheduler, worker) = with_job().await;
    scheduler.process.kill().await;
    let (nats, before) = (cluster.nats_client().await, Timestamp::now());
    publish(&nats, "expire", &[("Tickwheel-Key", "a"), ("Tickwheel-In", "1h")], "1").await;
    publish(&nats, "expire", &[("Tickwheel-Key", "a"), ("Tickwheel-In", "100ms")], "").await;
    publish(&nats, "expire", &[("Tickwheel-Key", "b"), ("Tickwheel-At", "2099-01-01T00:00:00Z")], "").await;
    publish(&nats, "expire", &[("Tickwheel-In", "1s")], "").await;
    let after = Timestamp::now();
    let scheduler = cluster.scheduler(&[]).await;
    let start = worker.started(1).await.remove(0);
    assert_eq!((start.key.as_deref(), start.params), (Some("a"), json!(1)));
    assert!((before..=after).contains(&(start.scheduled_at - Span(100))));
    assert_has(&scheduler.status().await.refused[0].error, "a timer needs Tickwheel-Key");
    assert_eq!(
        call(&nats, "expire", &[("Tickwheel-Key", "b"), ("Tickwheel-In", "2 days")], "").await["timer"],
        "moved"
    );
}

#[tokio::test]
async fn under_random_sets_moves_cancels_and_kills_every_answer_is_true() {
    let cluster = Cluster::start().await;
    let (worker, mut schedulers) = (Recorder::start(&cluster, 32), cluster.schedulers(2).await);
    schedulers[0].put("expire", json!({ "handler": "work" })).await;
    let mut random = SmallRng::seed_from_u64(3);
    // Each timer that must fire, by its key and its number among that key's, with its time.
    let mut expected = BTreeMap::<String, Vec<Timestamp>>::new();
    let mut named_runs = BTreeSet::new();
    for round in 0..90 {
        let holder = schedulers[0].holder_of("expire").await;
        schedulers.sort_by_key(|scheduler| scheduler.process.pid == holder);
        let keys: Vec<_> = (0..150).map(|_| format!("k{}", random.random_range(0..1500))).collect();
        let now = Timestamp::now();
        let times: Vec<_> = keys.iter().map(|_| now + Span(random.random_range(-50..1500))).collect();
        let request = async {
            match round % 3 {
                2 => cancel(&schedulers[0], keys.clone()).await,
                _ => {
                    set(&schedulers[0], keys.iter().zip(&times).map(|(key, at)| json!({ "key": key, "at": at }))).await
                }
            }
        };
        let kills = round % 40 == 20;
        let kill = async { kills.then(|| schedulers[1].process.signal(nix::sys::signal::Signal::SIGKILL)) };
        for (answer, &at) in tokio::join!(request, kill).0.into_iter().zip(&times) {
            let timers = expected.entry(answer.key.to_string()).or_default();
            match answer.outcome {
                TimerOutcome::Created => timers.push(at),
                TimerOutcome::Moved => *timers.last_mut().unwrap() = at,
                TimerOutcome::Cancelled => drop(timers.pop().unwrap()),
                _ => named_runs.extend(answer.run),
            }
        }
        if kills {
            schedulers[1] = cluster.scheduler(&[]).await;
            schedulers[0].sees_even_shares(2).await;
        }
    }
    expected.retain(|_, timers| !timers.is_empty());
    let total = expected.values().map(Vec::len).sum::<usize>();
    until("every timer", async || schedulers[0].job("expire").await.timers == 0).await;
    let starts = worker.started(total).await;
    let mut fired = BTreeMap::<String, Vec<Timestamp>>::new();
    starts.iter().for_each(|start| fired.entry(start.key.clone().unwrap()).or_default().push(start.scheduled_at));
    [&mut fired, &mut expected].into_iter().flat_map(|timers| timers.values_mut()).for_each(|times| times.sort());
    assert_eq!(fired, expected);
    assert!(starts.iter().all(|start| start.at >= start.scheduled_at), "a timer fired early");
    assert!(named_runs.len() > 100 && named_runs.is_subset(&starts.iter().map(|start| start.run).collect()));
}

#[tokio::test]
async fn timers_wait_out_a_pause_never_misfire_and_ignore_overlap() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    let job =
        json!({ "every": "1h", "handler": "work", "overlap": "skip", "misfire": "skip", "params": { "hold": true } });
    scheduler.start("expire", job).await;
    worker.started(1).await;
    scheduler.pause("expire").await;
    set(&scheduler, (0..41).map(|index| json!({ "key": index.to_string(), "at": "2020-01-01" }))).await;
    assert_eq!(cancel(&scheduler, ["40".to_owned()]).await[0].outcome, TimerOutcome::Cancelled);
    assert_eq!(worker.starts().len(), 1);
    scheduler.resume("expire").await;
    scheduler.runs_with("expire", 41, RunState::Running).await;
}

#[tokio::test]
async fn a_backlog_of_overdue_timers_takes_turns_with_a_neighbour() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&["--partitions", "1"]).await;
    scheduler.put("expire", json!({ "handler": "work" })).await;
    set(&scheduler, (0..3000).map(|index| json!({ "key": index.to_string(), "in": "0s" }))).await;
    let neighbour = scheduler.start("neighbour", json!({ "handler": "work" })).await;
    let worker = Recorder::start(&cluster, 16);
    let starts = worker.started(3001).await;
    assert!(starts[..16].iter().any(|start| start.run == neighbour));
    assert_eq!(starts.iter().filter_map(|start| start.key.as_ref()).collect::<BTreeSet<_>>().len(), 3000);
}

#[tokio::test]
async fn deleting_a_job_with_timers_needs_force_and_leaves_none_to_its_successor() {
    let (cluster, scheduler, worker) = with_job().await;
    set(&scheduler, (0..200).map(|index| json!({ "key": index.to_string(), "in": "1h" }))).await;
    assert_has(cluster.cli(&scheduler, &["delete", "expire"]).await.failure(1), "has pending timers (200)");
    cluster.cli(&scheduler, &["delete", "expire", "--force"]).await.success();
    assert_eq!(scheduler.runs("expire").await[0].count, 200);
    scheduler.put("expire", json!({ "handler": "work" })).await;
    assert_eq!(set(&scheduler, [json!({ "key": "1", "in": "0s" })]).await[0].outcome, TimerOutcome::Created);
    worker.started(1).await;
    assert!(cluster.redis.keys("*:timer*").await.is_empty());
}

#[tokio::test]
async fn a_cancel_never_overtakes_a_timer_that_jetstream_has_confirmed() {
    let (cluster, scheduler, _worker) = with_job().await;
    let nats = cluster.nats_client().await;
    for key in (0..100).map(|index| index.to_string()) {
        publish(&nats, "expire", &[("Tickwheel-Key", &key), ("Tickwheel-In", "1h")], "").await;
        assert_eq!(cancel(&scheduler, [key]).await[0].outcome, TimerOutcome::Cancelled);
    }
}

#[tokio::test]
async fn a_key_that_has_fired_is_remembered_through_a_later_set_and_cancel() {
    let (_cluster, scheduler, worker) = with_job().await;
    let first = json!({ "key": "k", "at": "2020-01-01" });
    set(&scheduler, [first.clone()]).await;
    let run = worker.started(1).await[0].run;
    set(&scheduler, [json!({ "key": "k", "in": "1h" })]).await;
    assert_eq!(set(&scheduler, [first.clone()]).await[0].run, Some(run));
    assert_eq!(cancel(&scheduler, ["k".to_owned()]).await[0].outcome, TimerOutcome::Cancelled);
    assert_eq!(set(&scheduler, [first]).await[0].run, Some(run));
}
