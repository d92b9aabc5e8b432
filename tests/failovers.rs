//! Redis's replicas, failovers and moving slots, under Sentinel and in a cluster.

use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::support::*;

const FIRST_LEASE: &str = "tickwheel:{0}:lease";

/// Triggers the job with each key until it is confirmed, and checks that each has run once.
async fn assert_each_key_runs_once(api: &Api, worker: &Recorder, keys: &[&str]) {
    for key in keys {
        let trigger = async || api.send(Method::POST, "jobs/job/trigger", json!({ "key": key })).await;
        let run =
            until_some("a confirmed trigger", async || trigger().await.1["run"].as_str()?.parse::<RunId>().ok()).await;
        let read = async || api.send(Method::GET, &format!("runs/{run}"), Value::Null).await.1;
        until("its success", async || read().await["state"] == "succeeded").await;
        assert_eq!(worker.starts().iter().filter(|start| start.key.as_deref() == Some(key)).count(), 1);
    }
}

async fn assert_nothing_counts_without_a_replica(set_up: SetUp) {
    let (cluster, scheduler, worker) = Cluster::ready_on(SetUp { failover_ms: 60_000, ..set_up }).await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    let primaries = cluster.redis.primaries().await.unwrap();
    let replicas = || cluster.redis.nodes.iter().enumerate().filter(|(index, _)| !primaries.contains(index));
    replicas().for_each(|(_, node)| node.signal(SIGSTOP));
    let (refusal, _) = tokio::join!(
        scheduler.refusal(Method::POST, "jobs/job/trigger", json!({ "key": "a" }), 503),
        scheduler.is_unready_for("--min-replicas"),
    );
    assert_has(refusal, "may or may not");
    assert!(worker.starts().is_empty());
    replicas().for_each(|(_, node)| node.signal(SIGCONT));
    assert_each_key_runs_once(&scheduler, &worker, &["a"]).await;
}

#[tokio::test]
async fn under_sentinel_nothing_is_confirmed_or_started_without_a_replica() {
    assert_nothing_counts_without_a_replica(SetUp::SENTINEL).await;
}

#[tokio::test]
async fn in_a_cluster_nothing_is_confirmed_or_started_without_a_replica() {
    assert_nothing_counts_without_a_replica(SetUp::CLUSTER).await;
}

/// Triggers without a pause during `fault`, and checks that all that was confirmed runs once.
async fn assert_nothing_is_lost(scheduler: &Scheduler, worker: &Recorder, fault: impl Future<Output = ()>) {
    scheduler.put("job", json!({ "handler": "work" })).await;
    let confirmed = std::cell::RefCell::new(Vec::new());
    let keep_triggering = async |_| loop {
        let (_, answer) = scheduler.send(Method::POST, "jobs/job/trigger", json!({})).await;
        confirmed.borrow_mut().extend(answer["run"].as_str().map(|run| run.parse::<RunId>().unwrap()));
        tokio::time::sleep(Duration::from_millis(10)).await;
    };
    let goes_on = async || {
        let before = confirmed.borrow().len();
        until("further confirmations", async || confirmed.borrow().len() > before + 20).await;
    };
    tokio::select! {
        _ = join_all((0..2).map(keep_triggering)) => unreachable!(),
        () = async { goes_on().await; fault.await; goes_on().await } => {}
    }
    let times_run = |run: &RunId, starts: &[Start]| starts.iter().filter(|start| start.run == *run).count();
    until("every confirmed run", async || {
        let starts = worker.starts();
        confirmed.borrow().iter().all(|run| times_run(run, &starts) > 0)
    })
    .await;
    let starts = worker.starts();
    assert!(starts.iter().all(|start| times_run(&start.run, &starts) == 1));
    for run in confirmed.take() {
        let status = async || Some(scheduler.send(Method::GET, &format!("runs/{run}"), Value::Null).await.0);
        assert_eq!(until_some("an answer", async || status().await.filter(|&status| status != 503)).await, 200);
    }
    assert!(!scheduler.process.log().contains("has lost writes"));
}

#[tokio::test]
async fn a_failover_that_an_operator_asks_for_loses_nothing_while_the_old_primary_still_takes_writes() {
    let (cluster, scheduler, worker) = Cluster::ready_on(SetUp::SENTINEL).await;
    assert_nothing_is_lost(&scheduler, &worker, cluster.redis.fail_over(0)).await;
}

#[tokio::test]
async fn during_a_failover_a_replica_that_writes_nothing_reads_what_another_has_confirmed() {
    let cluster = Cluster::start_on(SetUp::SENTINEL).await;
    let flags = ["--partitions", "1", "--lease", "20s"];
    let schedulers = <[Scheduler; 2]>::from(tokio::join!(cluster.scheduler(&flags), cluster.scheduler(&flags)));
    let holder = schedulers[0].holder_of("job").await;
    let standby = schedulers.iter().find(|scheduler| scheduler.process.pid != holder).unwrap();
    let creating = async {
        for index in 0.. {
            let (status, answer) =
                standby.send(Method::PUT, &format!("jobs/job-{index}"), json!({ "shell": "true" })).await;
            assert!([201, 503].contains(&status), "{answer}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = creating => unreachable!(),
        () = cluster.redis.fail_over(0) => {}
    }
}

#[tokio::test]
async fn nothing_is_confirmed_once_a_replica_may_have_come_back_and_been_promoted_unseen() {
    let (mut cluster, scheduler, worker) = Cluster::ready_on(SetUp { failover_ms: 60_000, ..SetUp::SENTINEL }).await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    let returning = (cluster.redis.owner_of(FIRST_LEASE).await + 1) % cluster.redis.nodes.len();
    cluster.redis.nodes[returning].kill().await;
    assert_each_key_runs_once(&scheduler, &worker, &["with-one-replica"]).await;

    scheduler.process.signal(SIGSTOP);
    cluster.redis.nodes[returning].start().await;
    let ask = async |command| cluster.redis.try_ask::<String>(&cluster.redis.nodes[returning], command).await;
    until("its sync", async || ask(&["INFO"]).await.is_ok_and(|info| info.contains("master_link_status:up"))).await;
    // As in the midst of a failover, the Sentinels do not vouch for the old primary, which the other replica still copies.
    cluster.redis.sentinels.iter().for_each(|sentinel| sentinel.signal(SIGSTOP));
    ask(&["REPLICAOF", "NO", "ONE"]).await.unwrap();
    scheduler.process.signal(SIGCONT);
    scheduler.refusal(Method::POST, "jobs/job/trigger", json!({ "key": "a" }), 503).await;

    cluster.redis.sentinels.iter().for_each(|sentinel| sentinel.signal(SIGCONT));
    assert_each_key_runs_once(&scheduler, &worker, &["a"]).await;
}

/// Waits until a node has been promoted, mends the cuts, and waits until the others copy it.
async fn mend_after_promotion(redis: &Redis, node: usize) {
    redis.is_promoted(node).await;
    redis.mend_cuts().await;
    until("its replicas", async || redis.replicas_of(node).await.len() == 2).await;
}

#[tokio::test]
async fn under_sentinel_a_primary_that_is_cut_off_with_one_replica_confirms_nothing() {
    let (Cluster { redis, .. }, scheduler, worker) = &Cluster::ready_on(SetUp::SENTINEL.with_quick_failover()).await;
    let cut = async {
        redis.hide_from_sentinels(&[0, 1]).await;
        redis.cut_replication(&[0, 1]).await;
        mend_after_promotion(redis, 2).await;
    };
    assert_nothing_is_lost(scheduler, worker, cut).await;
}

#[tokio::test]
async fn a_primary_that_restarts_just_before_its_failover_confirms_nothing_on_the_replica_that_returns() {
    let (mut cluster, scheduler, worker) = Cluster::ready_on(SetUp::SENTINEL.with_quick_failover()).await;
    let redis = &mut cluster.redis;
    let set_quorum = async |redis: &Redis, quorum| {
        for sentinel in &redis.sentinels {
            redis.tell(sentinel, &["SENTINEL", "SET", "main", "quorum", quorum]).await;
        }
    };
    // The failover waits for a quorum that cannot be had, and will then choose the replica that has not returned.
    set_quorum(redis, "4").await;
    redis.tell(&redis.nodes[1], &["CONFIG", "SET", "replica-priority", "0"]).await;
    let restart = async {
        redis.hide_from_sentinels(&[0]).await;
        redis.cut_replication(&[2]).await;
        redis.nodes[0].kill().await;
        redis.nodes[0].start().await;
        let is_copied =
            async || redis.try_ask::<String>(&redis.nodes[1], &["INFO"]).await.unwrap().contains("status:up");
        until("one replica to return", async || redis.replicas_of(0).await == [1] && is_copied().await).await;
        scheduler.refusal(Method::POST, "jobs/job/trigger", json!({}), 503).await;
        set_quorum(redis, "2").await;
        mend_after_promotion(redis, 2).await;
    };
    assert_nothing_is_lost(&scheduler, &worker, restart).await;
}

#[tokio::test]
async fn without_one_replica_work_goes_on_only_while_the_sentinels_hear_the_primary() {
    let (cluster, scheduler, worker) = Cluster::ready_on(SetUp { failover_ms: 60_000, ..SetUp::SENTINEL }).await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    cluster.redis.cut_replication(&[2]).await;
    assert_each_key_runs_once(&scheduler, &worker, &["a"]).await;
    cluster.redis.hide_from_sentinels(&[0, 1]).await;
    until("a refusal", async || scheduler.send(Method::POST, "jobs/job/trigger", json!({})).await.0 == 503).await;
    scheduler.is_unready_for("the Sentinels do not vouch").await;
    cluster.redis.mend_cuts().await;
    assert_each_key_runs_once(&scheduler, &worker, &["b"]).await;
}

/// The node that has the partition of `job`, and its replicas.
async fn shard_of_job(redis: &Redis) -> (usize, Vec<usize>) {
    let primary = redis.owner_of(&tag_of_job()).await;
    (primary, redis.replicas_of(primary).await)
}

fn tag_of_job() -> String {
    format!("{{{}}}", "job".parse::<tickwheel_common::Name>().unwrap().partition(16))
}

#[tokio::test]
async fn in_a_cluster_nothing_is_confirmed_without_a_replica_that_could_be_promoted() {
    let (Cluster { redis, .. }, scheduler, worker) = &Cluster::ready_on(SetUp::WIDE_CLUSTER).await;
    let (primary, replicas) = shard_of_job(redis).await;
    let lagging = replicas[0];
    let promotion = async {
        until("the cluster to list every replica", async || redis.lists_all_replicas(primary).await).await;
        redis.cut_replication(&[lagging]).await;
        scheduler.is_unready_for(&format!("`INFO replication` on 127.0.0.1:{} lacks", redis.nodes[primary].port)).await;
        scheduler.refusal(Method::POST, "jobs/job/trigger", json!({}), 503).await;
        redis.promote_by_force(lagging).await;
        mend_after_promotion(redis, lagging).await;
    };
    assert_nothing_is_lost(scheduler, worker, promotion).await;
}

#[tokio::test]
async fn a_cluster_with_two_replicas_each_goes_on_without_any_one_node() {
    let (mut cluster, scheduler, worker) = Cluster::ready_on(SetUp::WIDE_CLUSTER.with_quick_failover()).await;
    let (primary, replicas) = shard_of_job(&cluster.redis).await;
    for node in [replicas[0], primary] {
        assert_nothing_is_lost(&scheduler, &worker, cluster.redis.nodes[node].kill()).await;
        cluster.redis.nodes[node].start().await;
        cluster.redis.is_whole().await;
    }
}

#[tokio::test]
async fn under_sentinel_a_frozen_primary_is_left_and_so_is_a_dead_sentinel() {
    let (mut cluster, scheduler, worker) = Cluster::ready_on(SetUp::SENTINEL.with_quick_failover()).await;
    cluster.redis.sentinels[0].kill().await;
    let primary = &cluster.redis.nodes[cluster.redis.owner_of(FIRST_LEASE).await];
    assert_nothing_is_lost(&scheduler, &worker, async { primary.signal(SIGSTOP) }).await;
}

#[tokio::test]
async fn under_sentinel_a_dead_primary_is_named() {
    let (mut cluster, scheduler, _) = Cluster::ready_on(SetUp { failover_ms: 60_000, ..SetUp::SENTINEL }).await;
    cluster.redis.nodes[0].kill().await;
    scheduler.is_unready_for(&format!("its primary 127.0.0.1:{} cannot be reached", cluster.redis.nodes[0].port)).await;
}

#[tokio::test]
async fn in_a_cluster_a_frozen_primary_is_left() {
    let cluster = Cluster::start_on(SetUp::CLUSTER.with_quick_failover()).await;
    // Its replica will have none of its own.
    let scheduler = cluster.scheduler(&["--partitions", "1", "--min-replicas", "0"]).await;
    let worker = Recorder::start(&cluster, 8);
    scheduler.put("job", json!({ "handler": "work" })).await;
    assert_each_key_runs_once(&scheduler, &worker, &["a"]).await;
    let primary = &cluster.redis.nodes[cluster.redis.owner_of(FIRST_LEASE).await];
    let copies: u8 = cluster.redis.try_ask(primary, &["WAIT", "1", "0"]).await.unwrap();
    assert_eq!(copies, 1);
    primary.signal(SIGSTOP);
    assert_each_key_runs_once(&scheduler, &worker, &["b", "a"]).await;
}

#[tokio::test]
async fn slots_move_under_load() {
    let (cluster, scheduler, worker) = Cluster::ready_on(SetUp::CLUSTER).await;
    let own = tag_of_job();
    let moves = async {
        for tag in [&own, "{all}", "tickwheel:inbox", &own] {
            cluster.redis.move_slot(tag, Duration::from_millis(50)).await;
        }
    };
    assert_nothing_is_lost(&scheduler, &worker, moves).await;
    cluster.redis.ask::<String>(&["XADD", "tickwheel:inbox", "*", "job", "job", "delete", "1"]).await;
    until("the inbox to be read", async || scheduler.status().await.jobs == 0).await;
}
