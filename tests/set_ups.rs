//! What is particular to Sentinel, Redis Cluster, a NATS cluster and secured servers.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use futures_util::future::join_all;
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};

use crate::{inputs::publish, support::*};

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

#[tokio::test]
async fn under_sentinel_a_frozen_primary_is_left_and_so_is_a_dead_sentinel() {
    let (mut cluster, scheduler, worker) = Cluster::ready_on(SetUp::SENTINEL.with_quick_failover()).await;
    cluster.redis.sentinels[0].kill().await;
    let primary = &cluster.redis.nodes[cluster.redis.owner_of(FIRST_LEASE).await];
    assert_nothing_is_lost(&scheduler, &worker, async { primary.signal(SIGSTOP) }).await;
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
    let own = format!("{{{}}}", "job".parse::<tickwheel_common::Name>().unwrap().partition(16));
    let moves = async {
        for tag in [&own, "{all}", "tickwheel:inbox", &own] {
            cluster.redis.move_slot(tag, Duration::from_millis(50)).await;
        }
    };
    assert_nothing_is_lost(&scheduler, &worker, moves).await;
    cluster.redis.ask::<String>(&["XADD", "tickwheel:inbox", "*", "job", "job", "delete", "1"]).await;
    until("the inbox to be read", async || scheduler.status().await.jobs == 0).await;
}

#[tokio::test]
async fn a_url_of_the_wrong_set_up_says_which_to_use() {
    let (sentinel, sharded) = tokio::join!(Cluster::start_on(SetUp::SENTINEL), Cluster::start_on(SetUp::CLUSTER));
    let plain = |redis: &Redis, node: &Node| format!("redis://:{}@127.0.0.1:{}", redis.password, node.port);
    for (url, fix) in [
        (plain(&sentinel.redis, &sentinel.redis.sentinels[0]), "it is a Sentinel; write redis+sentinel://"),
        (plain(&sentinel.redis, &sentinel.redis.nodes[1]), "it is a replica"),
        (plain(&sharded.redis, &sharded.redis.nodes[0]), "start its URL with redis+cluster://"),
        (sharded.redis.url().replace(&sharded.redis.password, "wrong"), "check USER:PASSWORD@"),
        (sentinel.redis.url().replace("/main", "/mian"), "0 of 3 Sentinels say where mian is"),
    ] {
        sentinel.launch(sentinel.command(&["scheduler"]).env("TICKWHEEL_REDIS", url)).is_unready_for(fix).await;
    }
}

#[tokio::test]
async fn every_set_up_works_with_client_certificates_and_credentials() {
    for set_up in [SetUp::STANDALONE, SetUp::SENTINEL, SetUp::CLUSTER] {
        let cluster = Cluster::start_on(SetUp { secure: true, ..set_up }).await;
        let untrusting = cluster.redis.url().replace(&format!("ca={}", cluster.path("cert.pem").display()), "");
        cluster
            .launch(cluster.command(&["scheduler"]).env("TICKWHEEL_REDIS", untrusting))
            .is_unready_for("certificate")
            .await;

        let (scheduler, url) =
            (cluster.scheduler(&[]).await, cluster.nats.url().replace("scheduler.creds", "worker.creds"));
        let worker = Process::spawn(cluster.command(&["worker", "--allow-shell"]).env("TICKWHEEL_NATS", url));
        scheduler.put("job", json!({ "shell": "echo safe" })).await;
        // A scheduler's credentials may listen nowhere else.
        let publisher = cluster
            .nats
            .url()
            .parse::<tickwheel_common::nats::NatsUrl>()
            .unwrap()
            .with_inbox("tickwheel.inbox".to_owned());
        publish(&publisher.connect("test").await.unwrap(), "job", &[], "").await;
        let run = scheduler.runs_with("job", 1, RunState::Succeeded).await[0].id.to_string();
        until("the log", async || cluster.cli(&scheduler, &["logs", &run]).await.success().contains("safe")).await;
        assert!(!worker.log().contains("WARN") && !scheduler.process.log().contains("Violation"));
    }
}

#[tokio::test]
async fn the_systems_authorities_and_an_nkey_are_enough() {
    let mut cluster = Cluster::stopped(SetUp { secure: true, ..SetUp::STANDALONE });
    let (user, node) = (nkeys::KeyPair::new_user(), &cluster.nats.nodes[0]);
    let tls = r#"tls { cert_file: "../cert.pem", key_file: "../key.pem" }"#;
    let users = format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key());
    node.launch
        .configure(&format!("listen: \"127.0.0.1:{}\"\njetstream {{ store_dir: \".\" }}\n{tls}\n{users}", node.port))
        .unwrap();
    let nats = format!("tls://127.0.0.1:{}?nkey=user.nk", node.port);
    cluster.write("user.nk", user.seed().unwrap() + "\r\n");
    tokio::join!(cluster.redis.start(), cluster.nats.start());
    cluster.redis.configure(&["tls-auth-clients", "no"]).await;
    let mut command = cluster.command(&["scheduler"]);
    command.env("TICKWHEEL_REDIS", cluster.redis.url().split('?').next().unwrap()).env("TICKWHEEL_NATS", &nats);
    cluster.launch(command.env("SSL_CERT_FILE", "cert.pem")).is_ready().await;
    Process::spawn(cluster.command(&["worker"]).env("TICKWHEEL_NATS", nats)).logs("certificate").await;
}

#[tokio::test]
async fn published_triggers_outlast_the_nats_server_that_confirmed_them() {
    let (mut cluster, mut scheduler, worker) = Cluster::ready_on(SetUp::STANDALONE.with_nats_cluster()).await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    scheduler.process.stop().await;
    let nats = cluster.nats_client().await;
    for number in 0..20 {
        publish(&nats, "job", &[], number.to_string()).await;
    }
    cluster.nats.is_whole().await;
    let stream = until_some("the stream", async || cluster.nats.stream().await).await;
    assert_eq!(stream.config.num_replicas, 3);
    let leader = stream.cluster.unwrap().leader.unwrap();
    cluster.nats.nodes.iter_mut().find(|node| leader == format!("n{}", node.port)).unwrap().kill().await;

    let scheduler = cluster.scheduler(&[]).await;
    scheduler.runs_with("job", 20, RunState::Succeeded).await;
    let mut numbers = Vec::from_iter(worker.starts().iter().map(|start| start.params.as_u64().unwrap()));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..20));
    until("an empty stream", async || cluster.nats.stream().await.is_some_and(|it| it.state.messages == 0)).await;
}

/// nats-server 2.9 brings a deleted consumer back from the disk of a server that was down, which in a work queue bars all others.
#[tokio::test]
async fn a_nats_server_that_missed_a_change_of_readers_can_lead_the_stream() {
    let (mut cluster, mut scheduler, worker) = Cluster::ready_on(SetUp::STANDALONE.with_nats_cluster()).await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    publish(&cluster.nats_client().await, "job", &[], "").await;
    worker.started(1).await;
    cluster.nats.is_whole().await;
    cluster.nats.nodes[0].end_by(SIGTERM).await;
    scheduler.process.stop().await;
    scheduler = cluster.scheduler(&[]).await;
    publish(&cluster.nats_client().await, "job", &[], "").await;
    worker.started(2).await;
    // Without its log it catches up from a snapshot, which no longer tells of the first reader.
    join_all(cluster.nats.nodes[1..].iter_mut().map(|node| node.end_by(SIGTERM))).await;
    std::fs::remove_dir_all(cluster.nats.nodes[0].launch.dir.join("jetstream/$SYS/_js_/_meta_")).unwrap();
    cluster.nats.start().await;

    let (nats, first) = (cluster.nats_client().await, Some(format!("n{}", cluster.nats.nodes[0].port)));
    until("the first server to lead", async || {
        cluster.nats.is_whole().await;
        let leads = cluster.nats.stream().await.and_then(|stream| stream.cluster?.leader) == first;
        if !leads {
            let _asked_again = nats.request("$JS.API.STREAM.LEADER.STEPDOWN.tickwheel-triggers", "".into()).await;
        }
        leads
    })
    .await;
    scheduler.process.stop().await;
    let _scheduler = cluster.scheduler(&[]).await;
    publish(&nats, "job", &[], "").await;
    assert_eq!(worker.started(3).await.len(), 3);
}

#[tokio::test]
async fn a_stream_that_would_drop_triggers_is_mended_or_refused() {
    let cluster = Cluster::start_on(SetUp::STANDALONE).await;
    let jetstream = async_nats::jetstream::new(cluster.nats_client().await);
    let (name, max_age) = ("tickwheel-triggers", Duration::from_mins(10));
    let careless = Config { name: name.to_owned(), max_age, max_bytes: 1 << 20, ..Config::default() };
    jetstream.create_stream(Config { retention: RetentionPolicy::Interest, ..careless.clone() }).await.unwrap();
    let mut scheduler = cluster.launch(&mut cluster.command(&["scheduler"]));
    scheduler.is_unready_for("does not have the retention").await;
    scheduler.process.stop().await;

    jetstream.delete_stream(name).await.unwrap();
    jetstream.create_stream(careless).await.unwrap();
    let _scheduler = cluster.scheduler(&[]).await;
    let config = cluster.nats.stream().await.unwrap().config;
    assert_eq!((config.discard, config.max_age, config.max_bytes), (DiscardPolicy::New, Duration::ZERO, 1 << 20));
    assert_eq!(config.subjects, ["tickwheel.trigger.>"]);
}
