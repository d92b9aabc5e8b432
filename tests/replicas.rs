//! Schedulers that share partitions, stop, and are killed.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use crate::support::*;

const SECOND: Span = Span::from_secs(1);
const JOBS: usize = 48;

/// A fleet with enough every-second jobs that each replica has some.
async fn ticking(replicas: usize) -> (Cluster, Vec<Scheduler>, Recorder) {
    let cluster = Cluster::start().await;
    let (worker, schedulers) = (Recorder::start(&cluster, 256), cluster.schedulers(replicas).await);
    schedulers[0].put_many(JOBS, json!({ "every": "1s", "handler": "work" })).await;
    all_reach(&worker, Timestamp::now()).await;
    (cluster, schedulers, worker)
}

async fn all_reach(worker: &Recorder, time: Timestamp) {
    for index in 0..JOBS {
        worker.reaches(&format!("job-{index}"), time).await;
    }
}

/// Asserts that each due time so far started once and is recorded once.
async fn check_every_due_time(api: &Api, worker: &Recorder) {
    let end = Timestamp::now();
    all_reach(worker, end).await;
    for index in 0..JOBS {
        let name = format!("job-{index}");
        let started: Vec<_> = worker.starts_of(&name).iter().map(|start| start.scheduled_at).collect();
        assert!(
            started.array_windows().all(|[earlier, later]| *earlier + SECOND == *later),
            "{name} started at {started:?}"
        );
        let runs: Vec<_> = api.runs(&name).await.into_iter().filter(|run| run.scheduled_at < end).collect();
        assert_accounted(&runs, SECOND);
        assert_eq!(runs[0].scheduled_at, started[0]);
        assert!(runs.iter().all(|run| attempt_states(run) == [AttemptState::Succeeded]), "{runs:#?}");
    }
    assert!(worker.starts().iter().all(|start| start.at >= start.scheduled_at), "a run started early");
}

#[tokio::test]
async fn three_started_at_once_share_the_partitions_and_fire_each_due_time_once() {
    let (_cluster, schedulers, worker) = ticking(3).await;
    let status = schedulers[1].status().await;
    let held: BTreeSet<_> = status.replicas.iter().flat_map(|replica| replica.partitions.clone()).collect();
    assert_eq!((held.len(), status.jobs), (16, JOBS as u64));
    all_reach(&worker, Timestamp::now() + SECOND).await;
    check_every_due_time(&schedulers[2], &worker).await;
}

#[tokio::test]
async fn a_holder_killed_around_a_due_instant_loses_and_repeats_nothing() {
    let (cluster, mut schedulers, worker) = ticking(2).await;
    for offset in [-40, 0, 2, 5, 12, 40] {
        let mut victim = schedulers.remove(0);
        let due = Timestamp((Timestamp::now().0 + 100) / 1000 * 1000) + SECOND;
        clock_reaches(due + Span(offset)).await;
        victim.process.kill().await;
        all_reach(&worker, due + SECOND).await;
        schedulers.push(cluster.scheduler(&[]).await);
        schedulers[0].sees_even_shares(2).await;
    }
    check_every_due_time(&schedulers[0], &worker).await;
}

#[tokio::test]
async fn a_replica_that_stops_hands_over_and_one_that_joins_gets_its_share() {
    let cluster = Cluster::start().await;
    let worker = Recorder::start(&cluster, 256);
    // With this lease, only a handover can move a partition before the test gives up.
    let flags = ["--lease", "5m"];
    let mut first = cluster.scheduler(&flags).await;
    first.put_many(JOBS, json!({ "every": "1s", "handler": "work" })).await;
    all_reach(&worker, Timestamp::now()).await;
    let second = cluster.scheduler(&flags).await;
    second.sees_even_shares(2).await;
    first.process.stop().await;
    second.sees_even_shares(1).await;
    check_every_due_time(&second, &worker).await;
}

#[tokio::test]
async fn a_frozen_holder_that_wakes_is_fenced_off() {
    let (_cluster, schedulers, worker) = ticking(2).await;
    schedulers[0].process.signal(Signal::SIGSTOP);
    schedulers[1].sees_even_shares(1).await;
    all_reach(&worker, Timestamp::now()).await;
    schedulers[0].process.signal(Signal::SIGCONT);
    schedulers[0].process.logs("lost the lease").await;
    schedulers[1].sees_even_shares(2).await;
    check_every_due_time(&schedulers[0], &worker).await;
}

#[tokio::test]
async fn a_running_attempt_outlives_every_scheduler() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    let id = scheduler.start("long", json!({ "handler": "work", "params": { "hold": true } })).await;
    worker.started(1).await;
    scheduler.process.kill().await;
    worker.release();
    let run = cluster.scheduler(&[]).await.ended(id).await;
    assert_eq!((attempt_states(&run), worker.starts().len()), (vec![AttemptState::Succeeded], 1));
}

#[tokio::test]
async fn commands_sent_during_a_takeover_are_carried_out_once() {
    let cluster = Cluster::start().await;
    let (worker, mut schedulers) = (Recorder::start(&cluster, 64), cluster.schedulers(2).await);
    schedulers[0].put("charge", json!({ "handler": "work" })).await;
    let holder = schedulers[0].holder_of("charge").await;
    let mut victim = schedulers.remove(usize::from(schedulers[1].process.pid == holder));
    let triggers = futures_util::future::join_all((0..8).map(async |_| {
        let mut ids = Vec::new();
        for _ in 0..25 {
            ids.push(schedulers[0].trigger("charge", Value::Null).await);
        }
        ids
    }));
    let kill = async {
        worker.started(20).await;
        victim.process.kill().await;
    };
    let confirmed: BTreeSet<_> = tokio::join!(triggers, kill).0.into_iter().flatten().collect();
    let runs = schedulers[0].runs_with("charge", 200, RunState::Succeeded).await;
    assert_eq!(runs.iter().map(|run| run.id).collect::<BTreeSet<_>>(), confirmed);
    assert_eq!(worker.starts().len(), 200);
}

#[tokio::test]
async fn restarts_of_redis_and_nats_lose_and_repeat_nothing() {
    let (mut cluster, schedulers, worker) = ticking(2).await;
    cluster.redis.kill().await;
    schedulers[0].is_unready_for("Redis at").await;
    cluster.redis.start().await;
    all_reach(&worker, Timestamp::now()).await;
    cluster.nats.kill().await;
    schedulers[0].is_unready_for("NATS at").await;
    cluster.nats.start().await;
    schedulers[0].is_ready().await;
    check_every_due_time(&schedulers[0], &worker).await;
}

#[tokio::test]
async fn a_rolling_restart_of_every_server_and_scheduler_loses_and_repeats_nothing() {
    let mut cluster = Cluster::start_on(SetUp::SENTINEL.with_nats_cluster()).await;
    let (worker, mut schedulers) = (Recorder::start(&cluster, 256), cluster.schedulers(2).await);
    schedulers[0].put_many(JOBS, json!({ "every": "1s", "handler": "work", "misfire": "all" })).await;
    for index in 0..3 {
        schedulers.remove(0).process.stop().await;
        schedulers.push(cluster.scheduler(&[]).await);
        cluster.redis.nodes[index].end_by(Signal::SIGTERM).await;
        cluster.redis.nodes[index].start().await;
        cluster.nats.nodes[index].end_by(Signal::SIGTERM).await;
        cluster.nats.nodes[index].start().await;
        tokio::join!(cluster.redis.is_whole(), cluster.nats.is_whole());
    }
    check_every_due_time(&schedulers[0], &worker).await;
}
