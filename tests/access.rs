//! Users, tokens, sessions and the audit trail.

use tickwheel_common::api::AuditEntry;

use crate::support::*;

const PASSWORD: &str = "correct horse";

async fn put_user(api: &Api, password: &str) {
    api.call::<Value>(Method::PUT, "users/someone", json!({ "role": "operator", "password": password })).await;
}

#[tokio::test]
async fn a_session_ends_with_its_sign_out_its_password_its_user_or_its_token() {
    let cluster = Cluster::start().await;
    let [scheduler, second] = &cluster.schedulers(2).await[..] else { unreachable!() };
    let sign_in = async |password| Session::sign_in(second, "someone", password).await;
    assert_eq!(Session::sign_in(scheduler, "admin", "123456").await.err(), Some(403));
    put_user(scheduler, PASSWORD).await;
    let (left, stayed) = (sign_in(PASSWORD).await.unwrap(), sign_in(PASSWORD).await.unwrap());
    left.post("/sign-out", &[]).await;
    assert!(!left.is_signed_in().await && stayed.is_signed_in().await);
    assert_eq!(stayed.post("/account", &[("old", "a wrong one"), ("new", "battery staple")]).await.status(), 403);
    stayed.post("/account", &[("old", PASSWORD), ("new", "battery staple")]).await;
    assert!(!stayed.is_signed_in().await && sign_in(PASSWORD).await.is_err());
    let session = sign_in("battery staple").await.unwrap();
    let live = session.follow("/").await;
    cluster.cli(scheduler, &["user", "delete", "someone"]).await.success();
    assert!(!session.is_signed_in().await);
    within_patience("the live page to end", live.text()).await.unwrap();

    let token = cluster.cli(scheduler, &["token", "create", "ci", "--role", "viewer"]).await.success();
    let api = Api::new(&second.url, token.trim());
    let link = api.sign_in_link().await;
    let follow = async || Session::from_answer(&api, api.http.get(&link).send().await.unwrap()).await;
    let session = follow().await.unwrap();
    assert_eq!(follow().await.err(), Some(403));
    cluster.cli(scheduler, &["token", "revoke", "ci"]).await.success();
    api.refusal(Method::GET, "jobs", Value::Null, 401).await;
    assert!(!session.is_signed_in().await);

    let brief =
        cluster.cli(scheduler, &["token", "create", "brief", "--role", "viewer", "--expires-in", "1s"]).await.success();
    until("the token to expire", async || {
        Api::new(&second.url, brief.trim()).send(Method::GET, "jobs", Value::Null).await.0 == 401
    })
    .await;
}

#[tokio::test]
async fn guessing_is_throttled_and_redis_holds_no_secret() {
    let cluster = Cluster::start_on(SetUp::STANDALONE).await;
    let scheduler = cluster.scheduler(&[]).await;
    let short = json!({ "role": "viewer", "password": "short" });
    assert_has(scheduler.refusal(Method::PUT, "users/someone", short, 400).await, "10 to 256");
    put_user(&scheduler, PASSWORD).await;
    let token = scheduler.as_token("ci", "viewer", &[]).await.token;
    Session::sign_in(&scheduler, "someone", PASSWORD).await.unwrap();
    for _ in 0..5 {
        assert_eq!(Session::sign_in(&scheduler, "someone", "a guess").await.err(), Some(403));
    }
    assert_eq!(Session::sign_in(&scheduler, "someone", PASSWORD).await.err(), Some(429));
    scheduler.process.logs("a wrong password was given").await;

    let sessions: Vec<String> = cluster.redis.keys("tickwheel:{all}:session:*").await;
    assert!((43_000..=43_200).contains(&cluster.redis.ask::<i64>(&["TTL", &sessions[0]]).await));
    let mut stored = String::new();
    for key in ["tickwheel:{all}:users", "tickwheel:{all}:tokens"] {
        stored += &String::from_utf8_lossy(&cluster.redis.ask::<Vec<Vec<u8>>>(&["HGETALL", key]).await.concat());
    }
    assert!(stored.contains("$argon2id$") && !stored.contains(PASSWORD) && !stored.contains(&token[3..]), "{stored}");
}

#[tokio::test]
async fn a_limit_to_groups_holds_for_chains_moves_and_new_accounts() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    let api = scheduler.as_token("limited", "admin", &["default"]).await;
    let theirs = json!({ "group": "billing", "handler": "work" });
    scheduler.put("theirs", theirs.clone()).await;
    let chain = |child| json!({ "handler": "work", "on_success": [child] });
    assert_has(api.refusal(Method::PUT, "jobs/own", chain("theirs"), 403).await, "beyond your groups");
    api.refusal(Method::POST, "apply", json!({ "jobs": { "own": chain("theirs") } }), 403).await;
    api.refusal(Method::PUT, "jobs/own", theirs.clone(), 403).await;
    api.refusal(Method::PUT, "jobs/own", json!({ "steps": { "a": theirs } }), 403).await;
    api.refusal(Method::POST, "tokens", json!({ "name": "wider", "role": "viewer" }), 403).await;
    api.refusal(
        Method::POST,
        "tokens",
        json!({ "name": "wider", "role": "viewer", "groups": ["default", "billing"] }),
        403,
    )
    .await;

    scheduler.start("own", json!({ "handler": "nobody" })).await;
    until("its own problem", async || api.status().await.problems.concat().contains("nobody")).await;
    for rights in [&["viewer", "--group", "default"][..], &["operator"]] {
        cluster.cli(&scheduler, &[&["user", "set", "someone", "--role"], rights].concat()).await.success();
    }
    let taken = [("name", "someone"), ("role", "viewer"), ("groups", "default"), ("password", PASSWORD)];
    assert_eq!(Session::of(&api).await.post("/users", &taken).await.status(), 409);
    assert_eq!(
        api.get::<Vec<AuditEntry>>("audit?name=someone").await[0].detail.as_deref(),
        Some("operator in default")
    );

    // The child is made only after the chain.
    api.put("own", chain("later")).await;
    scheduler.put("later", theirs).await;
    scheduler.trigger("own", Value::Null).await;
    let refused = until_some("the refusal", async || scheduler.status().await.refused.pop()).await;
    assert_has(refused.error, "beyond the groups");
    assert_eq!((scheduler.runs("later").await.len(), worker.starts().len()), (0, 1));
}

#[tokio::test]
async fn the_audit_trail_says_who_changed_what_by_which_way_in() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let mut worker = cluster.worker(&["--allow-shell", "--name", "w"]);
    put_user(&scheduler, PASSWORD).await;
    scheduler.as_token("ci", "editor", &[]).await.put("job", json!({ "shell": "true" })).await;
    Session::sign_in(&scheduler, "someone", PASSWORD)
        .await
        .unwrap()
        .post("/jobs", &[("job", "job"), ("do", "pause")])
        .await;
    assert_eq!(scheduler.job("job").await.pause.unwrap().by, "someone");
    cluster.cli(&scheduler, &["resume", "job"]).await.success();
    cluster.redis.ask::<String>(&["XADD", "tickwheel:inbox", "*", "job", "job", "delete", "1"]).await;
    until("the delete", async || scheduler.status().await.jobs == 0).await;
    scheduler.sees_workers(1).await;
    let workers: Value = scheduler.get("workers").await;
    assert_has(cluster.cli(&scheduler, &["drain", "nobody"]).await.failure(1), "no live worker");
    cluster.cli(&scheduler, &["drain", workers[0]["name"].as_str().unwrap()]).await.success();
    assert!(worker.exit().await.success());

    let trail: Vec<AuditEntry> =
        serde_json::from_value(cluster.cli(&scheduler, &["audit", "--json"]).await.json()).unwrap();
    let mut lines =
        Vec::from_iter(trail.iter().map(|it| format!("{} {} {} {} {}", it.by, it.via, it.deed, it.target, it.name)));
    lines.sort();
    let expected = [
        "admin token cli drained worker w",
        "admin token cli resumed job job",
        "admin token http created token ci",
        "admin token http created user someone",
        "anyone redis deleted job job",
        "someone console paused job job",
        "someone console signed_in user someone",
        "token ci http created job job",
    ];
    assert_eq!(lines, expected);
    assert!(trail.is_sorted_by(|later, earlier| later.at >= earlier.at));
}
