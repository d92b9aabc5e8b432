//! `why`, `backfill` and `retry`.

use std::collections::BTreeSet;

use tickwheel_common::Name;

use crate::support::*;

const TICK: Span = Span(200);

#[tokio::test]
async fn why_names_what_holds_a_due_time_and_later_what_made_it_miss() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    let _small = Recorder::around(cluster.library_worker().group("small").slots(1));
    let hog = scheduler.start("hog", json!({ "handler": "work", "group": "small", "params": { "hold": true } })).await;
    scheduler.run_when(hog, |run| run.state == RunState::Running).await;
    let at = Timestamp::now() + Span(1500);
    let cases = [
        ("ran", json!({}), Cause::Ran, "ended as succeeded"),
        ("alone", json!({ "group": "empty" }), Cause::NoWorker, "in group empty"),
        ("unknown", json!({ "handler": "other" }), Cause::NoHandler, "run handler \"other\""),
        ("crowded", json!({ "group": "small" }), Cause::Limit, "every slot in group small"),
        ("behind", json!({}), Cause::Overlap, "not ended, and overlap is queue"),
        ("paused", json!({}), Cause::Paused, "paused by admin"),
    ];
    for (name, fields, ..) in &cases {
        let mut job = json!({ "at": at, "handler": "work", "misfire": "skip", "misfire_after": "2s" });
        job.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        scheduler.put(name, job).await;
    }
    let ahead = scheduler.trigger("behind", json!({ "hold": true })).await;
    scheduler.pause("paused").await;
    assert_eq!(scheduler.why("ran", at).await.cause, Cause::Pending);
    assert_eq!(scheduler.why("ran", at - TICK).await.cause, Cause::NotDue);
    let check_all = async || {
        for (name, _, cause, words) in &cases {
            let why = scheduler.why(name, at).await;
            assert_eq!((why.due, why.cause), (Some(at), *cause), "{why:#?}");
            assert_has(why.explanation, words);
        }
        assert_has(cluster.cli(&scheduler, &["why", "behind"]).await.success(), &ahead.to_string());
    };
    for (name, state) in [
        ("ran", RunState::Succeeded),
        ("alone", RunState::Queued),
        ("unknown", RunState::Queued),
        ("crowded", RunState::Queued),
        ("behind", RunState::Queued),
    ] {
        scheduler.runs_with(name, 1, state).await;
    }
    check_all().await;
    for name in ["alone", "unknown", "crowded", "behind"] {
        scheduler.runs_with(name, 1, RunState::Missed).await;
    }
    worker.release();
    scheduler.resume("paused").await;
    check_all().await;
}

#[tokio::test]
async fn a_backfill_runs_what_an_outage_missed_and_nothing_twice() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    let job = json!({ "every": TICK, "handler": "work", "misfire": "skip", "misfire_after": "1s", "overlap": "skip" });
    let made_at = scheduler.put("job", job).await.updated_at;
    worker.started(2).await;
    scheduler.process.stop().await;
    let down_at = Timestamp::now();
    clock_reaches(down_at + Span::from_secs(2)).await;
    let scheduler = cluster.scheduler(&[]).await;
    let to = worker.reaches("job", Timestamp::now()).await.scheduled_at;
    let why = scheduler.why("job", down_at + Span(500)).await;
    assert_eq!((why.cause, why.run.unwrap().state), (Cause::Outage, RunState::Missed));

    let from = Timestamp(made_at.0 / 1000 * 1000 - 1000);
    let backfill = async |flags: &[&str]| {
        let range = ["backfill", "job", "--json", "--from", &from.to_string(), "--to", &to.to_string()];
        cluster.cli(&scheduler, &[&range, flags].concat()).await.json()
    };
    let planned = backfill(&["--dry-run"]).await["queued"].as_u64().unwrap();
    let (first, second) = tokio::join!(backfill(&[]), backfill(&[]));
    assert_eq!(first["queued"].as_u64().unwrap() + second["queued"].as_u64().unwrap(), planned);
    let in_range =
        || worker.starts().into_iter().map(|run| run.scheduled_at).filter(|&due| due <= to).collect::<Vec<_>>();
    let all = ((to - from).0 / TICK.0 + 1) as usize;
    until("the backfill", async || in_range().len() >= all).await;
    assert_eq!(backfill(&[]).await, json!({ "queued": 0, "already_run": all, "forgotten": 0, "pending": 0 }));
    assert_eq!((in_range().len(), BTreeSet::from_iter(in_range()).len()), (all, all));
    assert_has(scheduler.why("job", down_at + Span(500)).await.explanation, "it ran in a backfill");
    assert_eq!(backfill(&["--rerun"]).await["queued"], all);
}

#[tokio::test]
async fn a_backfill_follows_the_zone_and_the_calendar_and_has_limits() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.call::<Value>(Method::PUT, "calendars/c", json!({ "exclude": { "weekdays": "sat" } })).await;
    scheduler
        .put("job", json!({ "cron": "30 2 * * *", "zone": "Europe/Berlin", "calendar": "c", "handler": "work" }))
        .await;
    let range = |from, to| json!({ "from": from, "to": to });
    scheduler.call::<Value>(Method::POST, "jobs/job/backfill", range("2025-03-28", "2025-03-31")).await;
    let dues: Vec<_> = worker.started(3).await.iter().map(|run| run.scheduled_at.to_string()).collect();
    assert_eq!(dues, ["2025-03-28T01:30:00Z", "2025-03-30T01:00:00Z", "2025-03-31T00:30:00Z"]);
    assert_has(
        scheduler.refusal(Method::POST, "jobs/job/backfill", range("1980-01-01", "2025-01-01"), 400).await,
        "in parts",
    );
    assert_has(
        scheduler.refusal(Method::POST, "jobs/job/backfill", range("2099-01-01", "2099-02-01"), 400).await,
        "in the past",
    );
}

#[tokio::test]
async fn what_history_has_dropped_is_not_backfilled_and_why_says_so() {
    let cluster = Cluster::start().await;
    let worker = Recorder::start(&cluster, 16);
    let scheduler = cluster.scheduler(&["--history-mib", "1", "--partitions", "1"]).await;
    scheduler.put("job", json!({ "every": TICK, "handler": "work" })).await;
    // The first is kept among the rare.
    let due = worker.started(2).await[1].scheduled_at;
    scheduler.put("flood", json!({ "handler": "work" })).await;
    while scheduler.why("job", due).await.cause != Cause::Forgotten {
        scheduler.ended(scheduler.trigger("flood", json!(incompressible(60_000))).await).await;
    }
    let counts: Value = scheduler.call(Method::POST, "jobs/job/backfill", json!({ "from": due, "to": due })).await;
    assert_eq!([&counts["queued"], &counts["forgotten"]], [0, 1]);
}

#[tokio::test]
async fn failed_timers_stay_findable_and_are_retried_once_under_their_ids() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put("expire", json!({ "handler": "work", "retries": 1, "backoff": "1ms" })).await;
    let timers = (0..30)
        .map(|index| json!({ "key": format!("order-{index}"), "in": "0s", "params": { "fail": 3 + index % 2 } }));
    scheduler.call::<Value>(Method::POST, "jobs/expire/timers", timers.collect()).await;
    let failed = scheduler.runs_with("expire", 30, RunState::Failed).await;
    let partition = "expire".parse::<Name>().unwrap().partition(16);
    let generations = [0, 1].map(|generation| format!("tickwheel:{{{partition}}}:keys:{generation}"));
    let forget_keys = async || cluster.redis.ask::<()>(&["DEL", &generations[0], &generations[1]]).await;
    forget_keys().await;
    let cli = async |args: &[&str]| cluster.cli(&scheduler, args).await;
    let found = cli(&["timer", "get", "expire", "order-4", "--json"]).await.json();
    assert_eq!(cli(&["runs", "expire", "--key", "order-4", "--json"]).await.json()[0]["id"], found["run"]);

    let id = found["run"].as_str().unwrap();
    cli(&["retry", id]).await.success();
    assert_eq!(
        attempt_states(&scheduler.ended(id.parse().unwrap()).await)[2..],
        [AttemptState::Failed, AttemptState::Succeeded]
    );
    assert_has(cli(&["retry", id]).await.failure(1), "only a failed run can be retried");
    assert_eq!(cli(&["retry", "--job", "expire"]).await.success(), "queued 29 failed runs again\n");
    tokio::join!(
        scheduler.runs_with("expire", 15, RunState::Succeeded),
        scheduler.runs_with("expire", 15, RunState::Failed)
    );
    forget_keys().await;
    assert_eq!(cli(&["retry", "--job", "expire", "--json"]).await.json()["runs"], 15);
    let runs = scheduler.runs_with("expire", 30, RunState::Succeeded).await;
    assert!(runs.iter().map(|run| run.id).eq(failed.iter().map(|run| run.id)));
    let totals = scheduler.job("expire").await.totals;
    assert_eq!((totals.succeeded, totals.failed, worker.starts().len()), (30, 0, 15 * 4 + 15 * 5));
    assert!(scheduler.get::<Vec<Run>>("runs?state=failed").await.is_empty());
}

#[tokio::test]
async fn a_schedule_keeps_its_past_when_the_list_around_it_changes() {
    let (_cluster, scheduler, _worker) = Cluster::ready().await;
    let backfill = async |crons: &[&str]| {
        let schedules: Vec<_> = crons.iter().map(|cron| json!({ "cron": cron })).collect();
        scheduler.put("job", json!({ "schedules": schedules, "handler": "work", "params": { "fail": 1 } })).await;
        scheduler
            .call::<Value>(Method::POST, "jobs/job/backfill", json!({ "from": "2025-03-01", "to": "2025-03-01" }))
            .await
    };
    assert_eq!(backfill(&["0 9 * * *", "0 17 * * *"]).await["queued"], 2);
    assert_eq!(backfill(&["0 6 * * *", "0 9 * * *", "0 17 * * *"]).await["queued"], 1);
    let failed_at =
        scheduler.runs_with("job", 3, RunState::Failed).await.iter().filter_map(|run| run.finished_at).min();
    assert_eq!(scheduler.call::<Value>(Method::POST, "jobs/job/retry", json!({ "since": failed_at })).await["runs"], 3);

    scheduler.put("twice", json!({ "every": TICK, "count": 2, "handler": "work" })).await;
    scheduler.runs_with("twice", 2, RunState::Succeeded).await;
    let listed = json!({ "schedules": [{ "name": "a", "every": TICK, "count": 2 }], "handler": "work" });
    assert_has(scheduler.refusal(Method::PUT, "jobs/twice", listed, 400).await, "has made 2 runs");
    scheduler.put("later", json!({ "every": "1 month", "start": "2098-01-31", "count": 2, "handler": "work" })).await;
    assert_eq!(
        scheduler.why("later", Timestamp::MAX - Span::from_secs(400_000_000)).await.due.unwrap().to_string(),
        "2098-02-28T00:00:00Z"
    );
}

#[tokio::test]
async fn a_listing_has_each_of_thousands_of_queued_runs() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.put("job", json!({ "cron": "0 * * * 3 ? 2025,2099", "handler": "work" })).await;
    let days = json!({ "from": "2025-03-01", "to": "2025-03-06" });
    assert_eq!(scheduler.call::<Value>(Method::POST, "jobs/job/backfill", days).await["queued"], 8640);
    let runs = scheduler.runs("job").await;
    assert_eq!(runs.len(), 8640);
    assert!(
        runs.array_windows().all(|[earlier, later]| later.scheduled_at - earlier.scheduled_at == Span::from_secs(60))
    );
}
