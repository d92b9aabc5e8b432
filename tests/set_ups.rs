//! What is particular to the URLs of Redis, a NATS cluster and secured servers.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use futures_util::future::join_all;
use nix::sys::signal::Signal::SIGTERM;
use tokio::process::Command;

use crate::{inputs::publish, support::*};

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
        assert!(!(worker.log() + &scheduler.process.log()).contains("Violation"));
    }
}

#[tokio::test]
async fn a_python_worker_logs_in_with_a_client_certificate_and_credentials() {
    let cluster = Cluster::start_on(SetUp { secure: true, ..SetUp::STANDALONE }).await;
    let (scheduler, mut python) = (cluster.scheduler(&[]).await, Command::new(project("target/python/bin/python")));
    python.arg("-B").arg(project("examples/python_worker.py")).env("PYTHONPATH", project("python/src"));
    let worker =
        Process::spawn(python.env("TICKWHEEL_NATS", cluster.nats.url().replace("scheduler.creds", "worker.creds")));
    let run = scheduler.start("greet", json!({ "handler": "greet", "params": { "name": "Ada" } })).await;
    assert_eq!(scheduler.ended(run).await.state, RunState::Succeeded);
    let log = async || cluster.cli(&scheduler, &["logs", &run.to_string()]).await.success();
    until("the log", async || log().await.contains("greeting Ada")).await;
    assert!(!worker.log().to_lowercase().contains("violation"));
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
    let is_sound = cluster.nats.survives_a_frozen_leader().await;
    scheduler.process.stop().await;
    assert_eq!(scheduler.process.log().contains("upgrade it to 2.10.27"), !is_sound);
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

#[tokio::test]
async fn a_nats_cluster_that_has_lost_most_of_its_servers_is_reported() {
    let (mut cluster, scheduler, _) = Cluster::ready_on(SetUp::STANDALONE.with_nats_cluster()).await;
    join_all(cluster.nats.nodes[1..].iter_mut().map(Node::kill)).await;
    assert_has(scheduler.is_unready_for("the stream has no leader").await, "most of them up");
    join_all(cluster.nats.nodes[1..].iter_mut().map(Node::start)).await;
    scheduler.is_ready().await;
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
