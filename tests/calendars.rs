//! Shared calendars.

use tickwheel_common::api::Upcoming;

use crate::support::*;

const TICK: Span = Span(100);

async fn put(api: &Api, name: &str, calendar: Value) {
    api.call::<Value>(Method::PUT, &format!("calendars/{name}"), calendar).await;
}

#[tokio::test]
async fn a_change_reaches_every_job_at_once_and_never_fires_for_the_past() {
    let (today, cluster) = (date(0).await, Cluster::start().await);
    let (worker, mut schedulers) = (Recorder::start(&cluster, 64), cluster.schedulers(2).await);
    put(&schedulers[0], "holidays", json!({})).await;
    put(&schedulers[0], "office", json!({ "base": "holidays" })).await;
    schedulers[0]
        .put_many(8, json!({ "every": TICK, "calendar": "office", "misfire": "all", "handler": "work" }))
        .await;
    worker.started(8).await;
    put(&schedulers[1], "holidays", json!({ "exclude": { "dates": [today] } })).await;
    let closed_at = Timestamp::now();
    assert_eq!(schedulers[0].job("job-0").await.next_at.unwrap().to_string(), format!("{}T00:00:00Z", date(1).await));
    schedulers.remove(1).process.kill().await;
    schedulers[0].sees_even_shares(1).await;
    assert_eq!(schedulers[0].why("job-0", Timestamp::now()).await.cause, Cause::Calendar);

    let opened_at = Timestamp::now();
    put(&schedulers[0], "office", json!({ "base": "holidays", "working_days": [today] })).await;
    let surely_open_at = Timestamp::now();
    for name in (0..8).map(|index| format!("job-{index}")) {
        worker.reaches(&name, surely_open_at).await;
        let runs = schedulers[0].runs(&name).await;
        assert_accounted(&runs, TICK);
        let skipped: Vec<_> = runs.iter().filter(|run| run.state == RunState::Skipped).collect();
        assert!(skipped.len() == 1 && skipped[0].count > 5, "{skipped:#?}");
        assert_has(
            schedulers[0].why(&name, closed_at + Span(300)).await.explanation,
            "the calendar holidays excludes this date",
        );
    }
    assert!(worker.starts().iter().all(|run| run.scheduled_at <= closed_at || run.scheduled_at >= opened_at - TICK));
}

#[tokio::test]
async fn a_job_goes_on_by_itself_when_the_excluded_time_is_over() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    put(&scheduler, "odd", json!({ "exclude": { "cron": "1/2 * * * * ?" } })).await;
    scheduler.put("steady", json!({ "every": "250ms", "calendar": "odd", "handler": "work" })).await;
    scheduler.put("delayed", json!({ "fixed_delay": "300ms", "calendar": "odd", "handler": "work" })).await;
    let runs = scheduler.runs_with("steady", 2, RunState::Skipped).await;
    assert_accounted(&runs, Span(250));
    assert_eq!(runs.iter().rfind(|run| run.state == RunState::Skipped).unwrap().count, 4);
    let skipped = scheduler
        .runs_with("delayed", 1, RunState::Skipped)
        .await
        .into_iter()
        .find(|run| run.state == RunState::Skipped);
    worker.reaches("delayed", skipped.unwrap().scheduled_at).await;
    assert!(worker.starts().iter().all(|run| run.scheduled_at.0 / 1000 % 2 == 0));
}

#[tokio::test]
async fn a_moved_run_waits_for_the_next_allowed_day_and_holds_up_no_other() {
    let (today, tomorrow) = (date(0).await, date(1).await);
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    put(&scheduler, "holidays", json!({ "exclude": { "dates": [today, tomorrow] } })).await;
    let at = Timestamp::now() + Span::from_secs(1);
    let schedules =
        json!([{ "name": "bill", "at": at, "calendar": "holidays", "on_excluded": "move" }, { "every": TICK }]);
    scheduler.put("job", json!({ "schedules": schedules, "overlap": "skip", "handler": "work" })).await;
    let moved_to = at + Span::from_secs(2 * 86_400);
    worker.reaches("job", at + Span(300)).await;
    let why: tickwheel_common::api::Why = scheduler.get("jobs/job/why?schedule=bill").await;
    let run = why.run.unwrap();
    assert_eq!(
        (why.cause, run.state, run.scheduled_at, run.start_at),
        (Cause::Calendar, RunState::Queued, at, Some(moved_to))
    );

    let job =
        json!({ "at": at + Span::from_secs(20), "calendar": "holidays", "on_excluded": "move", "handler": "work" });
    scheduler.put("later", job).await;
    assert_eq!(scheduler.get::<Vec<Upcoming>>("jobs/later/next").await[0].start_at, moved_to + Span::from_secs(20));
}

#[tokio::test]
async fn what_would_break_a_job_is_refused() {
    let (cluster, scheduler, _worker) = Cluster::ready().await;
    put(&scheduler, "weekends", json!({ "exclude": { "weekdays": "sat,sun" } })).await;
    let job = |cron, calendar| json!({ "cron": cron, "calendar": calendar, "handler": "work" });
    assert_has(
        scheduler.refusal(Method::PUT, "jobs/job", job("@daily", "weekend"), 400).await,
        "did you mean weekends?",
    );
    assert_has(
        scheduler.refusal(Method::PUT, "jobs/job", job("0 9 * * SUN", "weekends"), 400).await,
        "it would never fire",
    );
    assert_has(
        scheduler.refusal(Method::PUT, "calendars/weekends", json!({ "base": "weekends" }), 400).await,
        "in a circle",
    );
    scheduler.put("job", job("@daily", "weekends")).await;
    let cli = async |args: &[&str]| cluster.cli(&scheduler, args).await;
    let next = cli(&["next", "--job", "job", "--count", "7"]).await.success();
    assert!(next.lines().count() == 7 && !next.contains("Sat") && !next.contains("Sun"), "{next}");
    assert_has(cli(&["calendar", "delete", "weekends"]).await.failure(1), "in use (job job)");
    scheduler.put("job", json!({ "handler": "work" })).await;
    assert_has(cli(&["calendar", "list"]).await.success(), "weekends");
    cli(&["calendar", "delete", "weekends"]).await.success();
    assert_eq!(cli(&["calendar", "list", "--json"]).await.json(), json!({}));
}

#[tokio::test]
async fn a_change_that_reached_only_the_first_partition_is_finished() {
    let (cluster, mut scheduler, _worker) = Cluster::ready().await;
    put(&scheduler, "c", json!({})).await;
    scheduler.process.stop().await;
    cluster.redis.ask::<()>(&["DEL", "tickwheel:{7}:calendars"]).await;
    let _scheduler = cluster.scheduler(&[]).await;
    until("the copy", async || cluster.redis.ask(&["EXISTS", "tickwheel:{7}:calendars"]).await).await;
}
