//! `deploy/nats-permissions.conf`, on a real server.

use std::fs;

use async_nats::{ConnectOptions, Event};
use futures_util::StreamExt;
use tickwheel_common::{
    action::Capability,
    wire::{self, Claim, Heartbeat, Orders, Profile, Report},
};
use tokio::sync::mpsc;

use crate::support::*;

#[tokio::test]
async fn a_worker_acts_only_for_its_group_and_a_publisher_only_triggers() {
    let mut cluster = Cluster::stopped(SetUp::STANDALONE);
    let (port, users) =
        (cluster.nats.nodes[0].port, fs::read_to_string(project("deploy/nats-permissions.conf")).unwrap());
    let passwords = ["SCHEDULER", "BILLING", "PUBLISHER"].map(|user| format!("{user}_PASSWORD = secret\n")).concat();
    let config = format!("listen: \"127.0.0.1:{port}\"\njetstream {{ store_dir: \".\" }}\n{passwords}{users}");
    cluster.nats.nodes[0].launch.configure(&config).unwrap();
    tokio::join!(cluster.redis.start(), cluster.nats.start());
    let url = |user| format!("nats://{user}:secret@127.0.0.1:{port}");
    let scheduler = cluster.scheduler(&["--nats", &url("scheduler")]).await;
    let worker = cluster.worker(&["--nats", &url("billing"), "--group", "billing", "--allow-shell"]);
    let connect = async |user: &str| {
        let (errors, heard) = mpsc::unbounded_channel();
        let options =
            ConnectOptions::with_user_and_password(user.to_owned(), "secret".to_owned()).event_callback(move |event| {
                if let Event::ServerError(error) = event {
                    errors.send(error.to_string()).unwrap();
                }
                async {}
            });
        (options.connect(format!("127.0.0.1:{port}")).await.unwrap(), heard)
    };

    scheduler.put("charge", json!({ "group": "billing", "shell": "echo charged" })).await;
    let (publisher, _) = connect("publisher").await;
    for subject in ["tickwheel.trigger.charge", "tickwheel.call.charge"] {
        publisher.request(subject, "".into()).await.unwrap();
    }
    let id = scheduler.runs_with("charge", 2, RunState::Succeeded).await[0].id;
    assert_has(cluster.cli(&scheduler, &["logs", &id.to_string()]).await.success(), "charged");
    assert!(!(worker.log() + &scheduler.process.log()).contains("Violation"));

    let others = [
        "offer.default",
        "worker.default.1",
        "report.default.all",
        "command.1",
        "beacon",
        "inbox.1",
        "event.job.failed",
    ];
    let (of_billing, triggers) = (["offer.billing", "report.billing.all", "log"], ["trigger.charge", "call.charge"]);
    for (user, barred) in
        [("billing", [&others[..], &triggers].concat()), ("publisher", [&others[..], &of_billing].concat())]
    {
        let (client, mut errors) = connect(user).await;
        for subject in barred
            .iter()
            .map(|end| format!("tickwheel.{end}"))
            .chain(["$JS.API.STREAM.PURGE.tickwheel-triggers".to_owned()])
        {
            client.publish(subject.clone(), "".into()).await.unwrap();
            let _subscription = client.subscribe(subject.clone()).await.unwrap();
            for deed in ["Publish", "Subscription"] {
                assert_has(
                    within_patience(&subject, errors.recv()).await.unwrap(),
                    &format!("{deed} to \"{subject}\""),
                );
            }
        }
    }

    // On its own subject, it claims another group's run, under that group's name and under its own.
    let (run, (client, _errors)) =
        (scheduler.start("theirs", json!({ "shell": "true" })).await, connect("billing").await);
    let mut orders = client.subscribe("tickwheel.worker.billing.0000000000000007").await.unwrap();
    for (seq, group) in [(1, "default"), (2, "billing")] {
        let profile = Profile {
            name: "w".into(),
            groups: vec![group.parse().unwrap()],
            can_run: vec![Capability::Shell],
            slots: 1,
        };
        let heartbeat = Heartbeat {
            profile,
            draining: false,
            gone: false,
            next_token: 9,
            claimed: vec![seq],
            running: vec![],
            finished: vec![],
        };
        let (claims, heartbeat) = (vec![Claim { run, token: seq }], Some(heartbeat));
        let report = Report {
            worker: 7,
            seq,
            clock: 0,
            free: 0,
            listening: false,
            answers: vec![],
            claims,
            results: vec![],
            heartbeat,
        };
        client.publish("tickwheel.report.billing.all", wire::encode(&report).into()).await.unwrap();
    }
    let answer: Orders = wire::decode(&within_patience("orders", orders.next()).await.unwrap().payload).unwrap();
    assert_eq!((answer.refused, answer.grants.len(), scheduler.run(run).await.state), (vec![2], 0, RunState::Queued));
    assert_has(scheduler.status().await.replicas[0].last_garbage.as_ref().unwrap(), "other groups");
}
