//! Input that is too large or too deep is refused on every way in, and stops nothing.

use crate::{
    inputs::{call, publish},
    support::*,
};

#[tokio::test]
async fn every_way_in_refuses_it_by_name_and_serves_on() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    let nats = cluster.nats_client().await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    let (deep, large) = ("[".repeat(30_000) + &"]".repeat(30_000), format!("\"{}\"", "x".repeat(900_000)));
    for (params, limit) in [(&deep, "deep"), (&large, "limit is")] {
        let job = format!(r#"{{"handler": "work", "params": {params}}}"#);
        for (method, path, body) in [
            (Method::POST, "jobs/job/trigger", format!(r#"{{"params": {params}}}"#)),
            (Method::PUT, "jobs/job/timers/key", format!(r#"{{"in": "1s", "params": {params}}}"#)),
            (Method::PUT, "jobs/job", job.clone()),
            (Method::POST, "apply", format!(r#"{{"jobs": {{"job": {job}}}}}"#)),
        ] {
            let response = scheduler.request(method, path).body(body).send().await.unwrap();
            assert!(response.status().is_client_error(), "{path}");
            assert_has(response.text().await.unwrap(), limit);
        }
        assert_has(call(&nats, "job", &[], params).await["error"].as_str().unwrap(), limit);
        publish(&nats, "job", &[], params.clone()).await;
        cluster.redis.ask::<String>(&["XADD", "tickwheel:inbox", "*", "job", "job", "put", &job]).await;
        cluster.write("jobs.json", format!(r#"{{"jobs": {{"job": {job}}}}}"#));
        cluster.write("jobs.toml", format!("[jobs.job]\nhandler = \"work\"\nparams = {params}"));
        for file in ["jobs.json", "jobs.toml"] {
            let message = cluster.cli(&scheduler, &["apply", file]).await.failure(1);
            assert!(message.contains(file) && message.len() < 1000, "{}", tickwheel_common::shorten(&message, 2000));
        }
    }
    let steps = r#"{"steps": {"a": "#.repeat(10_000) + "{}" + &"}}".repeat(10_000);
    assert!(scheduler.request(Method::PUT, "jobs/job").body(steps).send().await.unwrap().status().is_client_error());
    // A list that says it has four thousand million items, and one nested half a million deep.
    for message in [
        b"\x82\xa1v\x01\xa4body\x81\xa6claims\xdd\xff\xff\xff\xff".to_vec(),
        [&b"\x81\xa1x"[..], &[0x91; 500_000]].concat(),
    ] {
        for subject in ["tickwheel.report.default.all", "tickwheel.beacon", "tickwheel.log", "tickwheel.worker.all"] {
            nats.publish(subject, message.clone().into()).await.unwrap();
        }
    }

    until("all to be counted", async || {
        let status = scheduler.status().await;
        (status.refused_total, status.replicas[0].garbage) == (4, 6)
    })
    .await;
    assert_eq!(scheduler.ended(scheduler.trigger("job", json!({})).await).await.state, RunState::Succeeded);
    assert_eq!((worker.starts().len(), scheduler.job("job").await.revision), (1, 1));
}
