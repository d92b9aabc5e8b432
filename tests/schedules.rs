//! The kinds of schedule on real servers, and the faults that users of other schedulers report.

use std::collections::BTreeSet;

use tickwheel_common::{Name, api::Upcoming};

use crate::support::*;

const TICK: Span = Span(100);

async fn is_over(scheduler: &Scheduler, name: &str, runs: u64) {
    until("a schedule's end", async || {
        let job = scheduler.job(name).await;
        job.next_at.is_none() && job.totals.succeeded >= runs
    })
    .await;
    assert_eq!(scheduler.runs(name).await.len() as u64, runs);
}

#[tokio::test]
async fn an_interval_counts_from_its_start_without_drift_and_stops_at_its_end() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    let start = Timestamp::now() + Span(1037);
    scheduler.put("job", json!({ "every": TICK, "start": start, "end": start + Span(900), "handler": "work" })).await;
    is_over(&scheduler, "job", 10).await;
    assert!(worker.starts().iter().map(|run| (run.scheduled_at - start).0).eq((0..10).map(|index| index * 100)));
}

#[tokio::test]
async fn count_is_the_total_over_edits_pauses_and_takeovers() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    let job = |every, count| json!({ "every": every, "count": count, "handler": "work" });
    scheduler.put("job", job("300ms", 12)).await;
    worker.started(2).await;
    scheduler.put("job", job("200ms", 12)).await;
    worker.started(4).await;
    scheduler.process.kill().await;
    let scheduler = cluster.scheduler(&[]).await;
    is_over(&scheduler, "job", 12).await;
    assert_has(scheduler.refusal(Method::PUT, "jobs/job", job("100ms", 12), 400).await, "has made 12 runs");
    assert!(scheduler.put("job", job("200ms", 12)).await.next_at.is_none());

    scheduler.pause("job").await;
    scheduler.put("job", job("200ms", 14)).await;
    clock_reaches(Timestamp::now() + Span(700)).await;
    scheduler.resume("job").await;
    until("the last runs", async || scheduler.job("job").await.totals.succeeded == 14).await;
    assert_eq!((scheduler.job("job").await.next_at, worker.starts().len()), (None, 14));
}

#[tokio::test]
async fn a_fixed_delay_counts_from_each_runs_end_whatever_happens_meanwhile() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    let job = |delay, params| json!({ "fixed_delay": delay, "handler": "work", "params": params, "overlap": "allow" });
    scheduler.put("job", job("200ms", json!({ "hold": true }))).await;
    worker.started(1).await;
    scheduler.put("job", job("300ms", json!({ "sleep_ms": 100, "fail": 1 }))).await;
    scheduler.process.kill().await;
    let scheduler = cluster.schedulers(1).await.remove(0);
    assert_eq!((scheduler.job("job").await.next_at, worker.starts().len()), (None, 1));
    worker.release();
    let runs = scheduler.runs_with("job", 3, RunState::Failed).await;
    assert!(
        runs.array_windows().all(|[earlier, later]| earlier.finished_at.unwrap() + Span(300) == later.scheduled_at),
        "{runs:#?}"
    );
}

#[tokio::test]
async fn each_named_schedule_has_its_own_params_and_runs_also_at_a_shared_instant() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    let start = Timestamp::now() + Span::from_secs(1);
    let schedules = json!([
        { "name": "fast", "every": "100ms", "count": 5, "params": "fast" },
        { "name": "slow", "every": "200ms", "count": 3 },
    ]);
    scheduler.put("job", json!({ "schedules": schedules, "start": start, "handler": "work", "params": "job" })).await;
    let next: Vec<Upcoming> = scheduler.get("jobs/job/next?count=100").await;
    is_over(&scheduler, "job", 8).await;
    let offsets = |params: &str| {
        let own = worker.starts().into_iter().filter(|run| run.params == params);
        own.map(|run| (run.scheduled_at - start).0).collect::<Vec<_>>()
    };
    assert_eq!([offsets("fast"), offsets("job")], [vec![0, 100, 200, 300, 400], vec![0, 200, 400]]);
    let made: BTreeSet<_> =
        scheduler.runs("job").await.into_iter().map(|run| (run.scheduled_at, run.schedule)).collect();
    assert_eq!(made, next.into_iter().map(|run| (run.scheduled_at, run.schedule)).collect());
}

#[tokio::test]
async fn jitter_puts_each_job_off_by_its_own_steady_amount() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put_many(6, json!({ "every": "300ms", "jitter": "1s", "handler": "work" })).await;
    let mut spreads = BTreeSet::new();
    for name in (0..6).map(|index| format!("job-{index}")) {
        let runs = scheduler.runs_with(&name, 3, RunState::Succeeded).await;
        assert_accounted(&runs, Span(300));
        let own: BTreeSet<_> = runs.iter().map(|run| run.start_at.unwrap() - run.scheduled_at).collect();
        assert!(own.len() == 1 && own.iter().all(|&spread| spread < Span::from_secs(1)));
        assert!(worker.starts_of(&name).iter().all(|run| run.at - run.scheduled_at >= *own.first().unwrap()));
        spreads.extend(own);
    }
    assert_eq!(spreads.len(), 6);
}

#[tokio::test]
async fn repeated_updates_neither_double_a_schedule_nor_stop_it_nor_drop_a_jittered_run() {
    let cluster = Cluster::start().await;
    let (worker, schedulers) = (Recorder::start(&cluster, 64), cluster.schedulers(2).await);
    // The same job; one whose params change; and one whose schedule changes but keeps its times.
    let job = |name: &str, round: usize| {
        let end = format!("{}-01-01", 2100 + if name == "reshaped" { round % 2 } else { 0 });
        json!({ "every": TICK, "jitter": "900ms", "end": end, "handler": "work", "params": (name == "edited").then_some(round) })
    };
    for name in ["same", "edited", "reshaped"] {
        schedulers[0].put(name, job(name, 0)).await;
    }
    let updates = schedulers.iter().map(async |scheduler| {
        for round in 0.. {
            for name in ["same", "edited", "reshaped"] {
                scheduler.put(name, job(name, round)).await;
            }
            if worker.starts().len() > 45 {
                break;
            }
        }
    });
    futures_util::future::join_all(updates).await;
    let end = Timestamp::now();
    for name in ["same", "edited", "reshaped"] {
        worker.reaches(name, end + TICK).await;
        let runs: Vec<_> = schedulers[0].runs(name).await.into_iter().filter(|run| run.scheduled_at < end).collect();
        assert_accounted(&runs, TICK);
        assert!(
            runs.iter().all(|run| run.attempts.len() == 1 && run.attempts[0].started_at >= run.start_at.unwrap()),
            "{runs:#?}"
        );
    }
}

#[tokio::test]
async fn the_firing_loop_never_undoes_a_pause() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put_many(20, json!({ "every": TICK, "handler": "work" })).await;
    scheduler.put("witness", json!({ "every": TICK, "handler": "work" })).await;
    let mut pauses = Vec::new();
    for index in 0..20 {
        let name = format!("job-{index}");
        // Each pause meets a due instant at another distance.
        clock_reaches(Timestamp(Timestamp::now().0 / 100 * 100 + 90 + index)).await;
        pauses.push((scheduler.pause(&name).await.pause.unwrap().at, name));
    }
    worker.reaches("witness", Timestamp::now() + Span(300)).await;
    for (paused_at, name) in pauses {
        assert!(scheduler.job(&name).await.paused);
        let runs = scheduler.runs(&name).await;
        assert!(runs.iter().flat_map(|run| &run.attempts).all(|attempt| attempt.started_at <= paused_at), "{runs:#?}");
    }
}

#[tokio::test]
async fn an_edit_never_fires_for_the_past() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    scheduler.put("job", json!({ "cron": "@yearly", "misfire": "all", "handler": "work" })).await;
    clock_reaches(Timestamp::now() + Span(500)).await;
    let job = json!({ "every": TICK, "start": "2020-01-01", "misfire": "all", "handler": "work" });
    let edited_at = scheduler.put("job", job).await.updated_at;
    assert!(worker.started(1).await[0].scheduled_at > edited_at);
    assert!(scheduler.runs("job").await.iter().all(|run| run.scheduled_at > edited_at));
}

#[tokio::test]
async fn a_failed_run_or_one_that_waits_for_its_retry_blocks_no_later_one() {
    let (_cluster, scheduler, _worker) = Cluster::ready().await;
    let failing = |retries| json!({ "every": TICK, "handler": "work", "params": { "fail": 9 }, "retries": retries, "backoff": "1h" });
    scheduler.put("fails", failing(0)).await;
    scheduler.put("retries", failing(1)).await;
    assert_accounted(&scheduler.runs_with("fails", 5, RunState::Failed).await, TICK);
    until("later runs", async || {
        scheduler.runs("retries").await.iter().filter(|run| run.attempts.len() == 1).count() >= 5
    })
    .await;
}

#[tokio::test]
async fn a_wheel_that_is_set_back_by_hand_does_not_repeat_a_run_that_is_under_way() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    scheduler
        .put("job", json!({ "handler": "work", "every": "1s", "overlap": "allow", "params": { "hold": true } }))
        .await;
    let first = worker.started(1).await.remove(0);
    scheduler.process.stop().await;
    let wheel = format!("tickwheel:{{{}}}:wheel", "job".parse::<Name>().unwrap().partition(16));
    cluster.redis.ask::<()>(&["ZADD", &wheel, &first.scheduled_at.0.to_string(), "job"]).await;
    let scheduler = cluster.scheduler(&[]).await;
    worker.reaches("job", Timestamp::now()).await;
    worker.release();
    assert_eq!(scheduler.ended(first.run).await.state, RunState::Succeeded);
    assert_eq!(worker.starts().iter().filter(|start| start.run == first.run).count(), 1);
}

#[tokio::test]
async fn schedules_resume_after_an_outage_of_years() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    scheduler
        .call::<Value>(Method::PUT, "calendars/c", json!({ "exclude": { "dates": "2021-01-01..2022-01-01" } }))
        .await;
    let jobs = [
        ("once", json!({ "every": "1s" })),
        ("skip", json!({ "cron": "* * * * * *", "zone": "Asia/Tokyo", "misfire": "skip" })),
        ("calendar", json!({ "every": "1s", "calendar": "c" })),
    ];
    for (name, mut job) in jobs.clone() {
        (job["handler"], job["misfire_after"]) = (json!("work"), json!("1s"));
        scheduler.put(name, job).await;
    }
    scheduler.process.stop().await;
    let long_ago: Timestamp = "2015-01-01T00:00:00Z".parse().unwrap();
    for (name, _) in &jobs {
        let wheel = format!("tickwheel:{{{}}}:wheel", name.parse::<Name>().unwrap().partition(16));
        cluster.redis.ask::<()>(&["ZADD", &wheel, &long_ago.0.to_string(), name]).await;
    }
    let scheduler = cluster.scheduler(&[]).await;
    let back_at = Timestamp::now();
    for (name, _) in jobs {
        worker.reaches(name, back_at).await;
        let runs = scheduler.runs(name).await;
        assert_eq!(
            (runs[0].scheduled_at, runs[0].state, runs[0].cause),
            (long_ago, RunState::Missed, Some(Cause::Outage))
        );
        assert_eq!(runs[0].count as i64, (runs[0].until.unwrap() - long_ago).0 / 1000 + 1);
        assert!(runs[0].count > 300_000_000 && runs.len() < 20, "{runs:#?}");
    }
}
