//! Prometheus metrics, what is shipped for them, and traces.

use std::{collections::BTreeSet, fs};

use crate::support::*;

fn names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("tickwheel_")).collect()
}

#[tokio::test]
async fn the_metrics_count_what_happened_and_the_rules_the_dashboard_and_the_docs_use_their_names() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    for params in [json!({}), json!({}), json!({ "fail": 1 })] {
        scheduler
            .ended(
                scheduler
                    .start("job", json!({ "handler": "work", "params": params, "expect_success_within": "1h" }))
                    .await,
            )
            .await;
    }
    scheduler.start("held", json!({ "handler": "work", "params": { "hold": true } })).await;
    scheduler.start("waits", json!({ "handler": "work", "group": "empty" })).await;
    worker.started(4).await;
    let in_use = r#"tickwheel_slots_in_use{group="default"} 1.0"#;
    let page = until_some(in_use, async || Some(scheduler.metrics().await).filter(|page| page.contains(in_use))).await;
    let expected = [
        r#"runs_total{group="default",outcome="succeeded"} 2"#,
        r#"runs_total{group="default",outcome="failed"} 1"#,
        r#"lateness_seconds_count{group="default"} 4"#,
        r#"duration_seconds_count{group="default"} 3"#,
        r#"queue_depth{group="empty"} 1.0"#,
        r#"slots{group="default"} 64.0"#,
        "leases 16.0",
        "ready 1.0",
    ];
    expected.into_iter().for_each(|line| assert_has(&page, &format!("\ntickwheel_{line}\n")));

    let read = |path| fs::read_to_string(project(path)).unwrap();
    let (rules, dashboard, docs) =
        (read("deploy/prometheus-rules.yml"), read("deploy/grafana-dashboard.json"), read("docs/metrics.md"));
    for text in [&rules, &dashboard, &docs] {
        assert!(
            names(text).len() >= 8 && names(text).is_subset(&names(&page)),
            "{:?}",
            names(text).difference(&names(&page))
        );
    }
    assert!(serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].is_array());
    assert!(serde_norway::from_str::<Value>(&rules).unwrap()["groups"][0]["rules"].is_array());
}

#[tokio::test]
async fn labels_stay_bounded_with_many_groups() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let jobs = (0..260).map(|index| {
        (format!("job-{index}"), json!({ "handler": "work", "every": "1s", "group": format!("group-{index}") }))
    });
    scheduler.call::<Value>(Method::POST, "apply", json!({ "jobs": serde_json::Map::from_iter(jobs) })).await;
    let rest = r#"tickwheel_queue_depth{group="(other)"}"#;
    let page = until_some(rest, async || Some(scheduler.metrics().await).filter(|page| page.contains(rest))).await;
    assert_eq!(page.matches("tickwheel_queue_depth{").count(), 201);
}

#[tokio::test]
async fn a_triggers_trace_reaches_the_handler_and_the_collector() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let (cluster, mock, parent) =
        (Cluster::start().await, Mock::start().await, format!("00-{TRACE}-00f067aa0ba902b7-01"));
    let (mut scheduler, _worker) = (cluster.scheduler(&[]).await, cluster.worker(&["--allow-shell", "--allow-http"]));
    scheduler.put("shell", json!({ "shell": "echo $TRACEPARENT > parent" })).await;
    scheduler.put("http", json!({ "http": { "url": format!("{}/job", mock.url) } })).await;
    let headers = async_nats::HeaderMap::from_iter([("traceparent".parse().unwrap(), parent.parse().unwrap())]);
    cluster.nats_client().await.request_with_headers("tickwheel.trigger.shell", headers, "".into()).await.unwrap();
    assert_eq!(cluster.lines("parent", 1).await, [parent.as_str()]);
    scheduler.runs_with("shell", 1, RunState::Succeeded).await;
    scheduler.process.stop().await;

    let scheduler = cluster.scheduler(&["--otlp", &mock.url]).await;
    scheduler.request(Method::POST, "jobs/http/trigger").header("traceparent", &parent).send().await.unwrap();
    let exported = mock.hears("/v1/traces", TRACE).await.json();
    let [run, attempt] = [0, 1].map(|index| &exported["resourceSpans"][0]["scopeSpans"][0]["spans"][index]);
    assert_eq!(
        [&run["name"], &run["parentSpanId"], &attempt["parentSpanId"]],
        [&json!("http"), &json!("00f067aa0ba902b7"), &run["spanId"]]
    );
    assert_eq!(
        mock.hears("/job", "").await.header("traceparent"),
        format!("00-{TRACE}-{}-01", attempt["spanId"].as_str().unwrap())
    );
}
