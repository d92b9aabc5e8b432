//! Connecting to Redis and NATS, and refusing the wrong ones.

use crate::support::*;

#[tokio::test]
async fn unreachable_servers_are_named_without_their_passwords_and_waited_for() {
    let mut cluster = Cluster::stopped(SetUp::STANDALONE);
    let scheduler = cluster.launch(&mut cluster.command(&["scheduler", "--log-format", "json"]));
    let worker = cluster.worker(&["--allow-shell"]);
    let redis = format!("Redis at redis://127.0.0.1:{}", cluster.redis.nodes[0].port);
    let nats = format!("NATS at nats://127.0.0.1:{}", cluster.nats.nodes[0].port);
    let mut said = scheduler.is_unready_for(&redis).await;
    assert_has(cluster.cli(&scheduler, &["jobs"]).await.failure(1), &redis);
    cluster.redis.start().await;
    said += &scheduler.is_unready_for(&nats).await;
    tokio::join!(scheduler.process.logs(&redis), scheduler.process.logs(&nats), worker.logs(&nats));
    cluster.nats.start().await;
    let id = scheduler.start("job", json!({ "shell": "true" })).await;
    assert_eq!(scheduler.ended(id).await.state, RunState::Succeeded);

    said.extend([scheduler.process.log(), worker.log()]);
    for secret in [&cluster.redis.password, &cluster.nats.password, &cluster.token] {
        assert!(!said.contains(secret), "{said}");
    }
    for line in scheduler.process.log().lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["message"].is_string(), "{line}");
    }
}

#[tokio::test]
async fn wrong_settings_are_refused_without_repeating_a_secret() {
    let cluster = Cluster::stopped(SetUp::STANDALONE);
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
    let cluster = Cluster::start_on(SetUp::STANDALONE).await;
    let refusal = async |flags: &[&str]| {
        run(cluster.command(&["scheduler", "--listen", "127.0.0.1:0"]).args(flags)).await.failure(1)
    };
    cluster.redis.configure(&["maxmemory-policy", "allkeys-lru"]).await;
    assert_has(refusal(&[]).await, "set it to noeviction");
    cluster.redis.configure(&["maxmemory-policy", "noeviction", "appendonly", "no"]).await;
    assert_has(refusal(&[]).await, "neither AOF nor a replica");
    cluster.scheduler(&["--disposable-data"]).await.process.stop().await;
    assert_has(refusal(&["--disposable-data", "--partitions", "4"]).await, "has 16 partitions, not 4");
    cluster.redis.ask::<()>(&["HSET", "tickwheel:{all}:meta", "format", "99"]).await;
    assert_has(refusal(&["--disposable-data"]).await, "upgrade tickwheel");
}

#[tokio::test]
async fn a_redis_that_is_loading_its_data_is_waited_for() {
    let mut cluster = Cluster::start_on(SetUp::STANDALONE).await;
    let fill = "for key = 1, 12000 do redis.call('SET', key, key) end";
    cluster.redis.ask::<()>(&["EVAL", fill, "0"]).await;
    cluster.redis.configure(&["key-load-delay", "250"]).await;
    cluster.redis.ask::<()>(&["CONFIG", "REWRITE"]).await;
    cluster.redis.kill().await;
    let scheduler = cluster.launch(&mut cluster.command(&["scheduler"]));
    scheduler.is_unready_for("Redis at").await;
    cluster.redis.start().await;
    scheduler.is_ready().await;
    assert_has(scheduler.process.log(), "it is loading its data");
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
