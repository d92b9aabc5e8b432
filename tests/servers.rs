//! Connecting to Redis and NATS, and refusing the wrong ones.

use tickwheel::servers::free_port;

use crate::support::*;

#[tokio::test]
async fn unreachable_servers_are_named_without_their_passwords_and_waited_for() {
    let mut cluster = Cluster::stopped();
    let scheduler = cluster.launch(&mut cluster.command(&["scheduler", "--log-format", "json"]));
    let worker = cluster.worker(&["--allow-shell"]);
    let redis = format!("Redis at redis://127.0.0.1:{}", cluster.redis_at.port);
    let nats = format!("NATS at nats://127.0.0.1:{}", cluster.nats_at.port);
    let mut said = scheduler.is_unready_for(&redis).await;
    assert_has(cluster.cli(&scheduler, &["jobs"]).await.failure(1), &redis);
    cluster.start_redis("").await;
    said += &scheduler.is_unready_for(&nats).await;
    tokio::join!(scheduler.process.logs(&redis), scheduler.process.logs(&nats), worker.logs(&nats));
    cluster.start_nats("").await;
    let id = scheduler.start("job", json!({ "shell": "true" })).await;
    assert_eq!(scheduler.ended(id).await.state, RunState::Succeeded);

    said.extend([scheduler.process.log(), worker.log()]);
    for secret in [&cluster.redis_at.password, &cluster.nats_at.password, &cluster.token] {
        assert!(!said.contains(secret), "{said}");
    }
    for line in scheduler.process.log().lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["message"].is_string(), "{line}");
    }
}

#[tokio::test]
async fn wrong_settings_are_refused_without_repeating_a_secret() {
    let cluster = Cluster::stopped();
    let cases = [
        ("TICKWHEEL_TOKEN", "", "at least 16"),
        ("TICKWHEEL_TOKEN", "s3cret", "at least 16"),
        ("TICKWHEEL_REDIS", "redsi://:s3cret@127.0.0.1", "is not a Redis URL"),
        ("TICKWHEEL_NATS", "nats://u:s3cret@127.0.0.1:port", "is not a NATS URL"),
        ("TICKWHEEL_NAMESPACE", "a.b", "use 1 to 128"),
        ("TICKWHEEL_LISTEN", "8470", "is not an address"),
    ];
    for (name, value, fix) in cases {
        let message = run(cluster.command(&["scheduler"]).env(name, value)).await.failure(2);
        assert!(message.contains(fix) && !message.contains("s3cret"), "{name}: {message}");
    }
    run(cluster.command(&["scheduler"]).env_remove("TICKWHEEL_TOKEN")).await.failure(2);
}

#[tokio::test]
async fn a_redis_that_could_lose_data_or_holds_a_newer_format_is_refused() {
    let cluster = Cluster::start().await;
    let refusal = async |flags: &[&str]| {
        run(cluster.command(&["scheduler", "--listen", "127.0.0.1:0"]).args(flags)).await.failure(1)
    };
    cluster.ask_redis::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]).await;
    assert_has(refusal(&[]).await, "set it to noeviction");
    cluster.ask_redis::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction", "appendonly", "no"]).await;
    assert_has(refusal(&[]).await, "neither AOF nor a replica");
    cluster.scheduler(&["--disposable-data"]).await.process.stop().await;
    assert_has(refusal(&["--disposable-data", "--partitions", "4"]).await, "has 16 partitions, not 4");
    cluster.ask_redis::<()>(&["HSET", "tickwheel:{all}:meta", "format", "99"]).await;
    assert_has(refusal(&["--disposable-data"]).await, "upgrade tickwheel");
}

#[tokio::test]
async fn both_servers_can_be_reached_over_tls_with_a_certificate_that_is_trusted() {
    let mut cluster = Cluster::stopped();
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    cluster.write("cert.pem", identity.cert.pem());
    cluster.write("key.pem", identity.signing_key.serialize_pem());
    let port = free_port().unwrap();
    cluster
        .start_redis(&format!(
            "tls-port {port}\ntls-cert-file ../cert.pem\ntls-key-file ../key.pem\ntls-auth-clients no"
        ))
        .await;
    cluster.start_nats(r#"tls { cert_file: "../cert.pem", key_file: "../key.pem" }"#).await;
    let redis = format!("rediss://:{}@localhost:{port}", cluster.redis_at.password);
    let nats = format!("tls://tickwheel:{}@localhost:{}", cluster.nats_at.password, cluster.nats_at.port);
    let command = |args: &[&str]| {
        let mut command = cluster.command(args);
        command.env("TICKWHEEL_REDIS", &redis).env("TICKWHEEL_NATS", &nats);
        command
    };
    cluster.launch(&mut command(&["scheduler"])).is_unready_for("certificate").await;
    let scheduler = cluster.launch(command(&["scheduler"]).env("SSL_CERT_FILE", "cert.pem"));
    let _worker = Process::spawn(command(&["worker", "--allow-shell"]).env("SSL_CERT_FILE", "cert.pem"));
    scheduler.is_ready().await;
    let id = scheduler.start("job", json!({ "shell": "true" })).await;
    assert_eq!(scheduler.ended(id).await.state, RunState::Succeeded);
}

#[tokio::test]
async fn namespaces_on_the_same_servers_do_not_meet() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    let other = cluster.scheduler(&["--namespace", "other"]).await;
    let waiting = other.start("job", json!({ "handler": "work" })).await;
    let id = scheduler.start("job", json!({ "handler": "work" })).await;
    scheduler.ended(id).await;
    assert_has(other.run(waiting).await.reason.unwrap(), "no worker");
    assert_eq!((worker.starts().len(), scheduler.runs("job").await.len()), (1, 1));
}
