//! The HTTP API's own behaviour: tokens, problems, conditions and paging.

use crate::support::*;

#[tokio::test]
async fn every_documented_operation_exists_and_needs_the_token_unless_it_says_otherwise() {
    let (cluster, scheduler, _worker) = Cluster::ready().await;
    let document: Value =
        scheduler.http.get(format!("{}/api/openapi.json", scheduler.url)).send().await.unwrap().json().await.unwrap();
    let mut open = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let url = format!("{}{}", scheduler.url, path.replace(['{', '}'], ""));
            for token in [None, Some(""), Some(&cluster.token[1..])] {
                let request = scheduler.http.request(method.to_uppercase().parse().unwrap(), &url);
                let response =
                    token.into_iter().fold(request, |request, token| request.bearer_auth(token)).send().await;
                let expected = match (operation["security"].is_null(), operation["requestBody"].is_null()) {
                    (true, _) => 401,
                    (false, true) => 200,
                    (false, false) => 400,
                };
                assert_eq!(response.unwrap().status(), expected, "{method} {path}");
            }
            open.extend(operation["security"].is_array().then_some(path.as_str()));
        }
    }
    assert_eq!(open, ["/api/v1/sessions", "/healthz", "/readyz"]);
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "the document lacks {name}");
    }
}

#[tokio::test]
async fn bad_requests_get_problems_and_change_nothing() {
    let (_cluster, scheduler, _worker) = Cluster::ready().await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    let (huge, deep) = (" ".repeat(9 << 20), format!(r#"{{"params":{}{}}}"#, "[".repeat(9999), "]".repeat(9999)));
    let cases = [
        ("PUT", "jobs/job", r#"{"handler": "work", "retrys": 1}"#, 400, "retrys: unknown field; did you mean"),
        ("PUT", "jobs/job", r#"{"handler": "work", "cron": "0 0 30 2 *"}"#, 400, "it would never fire"),
        ("PUT", "jobs/job", "{oops", 400, "not valid JSON"),
        ("PUT", "jobs/a.b", r#"{"handler": "work"}"#, 400, "path: the name"),
        ("PUT", "jobs/job", &huge, 413, "over 8 MiB"),
        ("POST", "apply", r#"{"jobs": {"good": {"shell": "x"}, "bad": {}}}"#, 400, "jobs.bad: it does nothing"),
        ("POST", "jobs/job/trigger", &deep, 400, "deeper than 64"),
        ("POST", "jobs/job/trigger", r#"{"key": ""}"#, 400, "key: the key has 0 bytes"),
        ("POST", "jobs/nobody/trigger", "", 404, "no job is named nobody"),
        ("GET", "jobs/nobody/runs", "", 404, "no job is named nobody"),
        ("GET", "runs?state=done", "", 400, "write one of queued"),
        ("GET", "runs?limit=0", "", 400, "limit: 0 is out of range"),
        ("GET", "runs/123", "", 400, "is not a run id"),
        ("GET", "runs/ffffffffffffffffffffffffffffffff", "", 404, "there is no run"),
        ("GET", "nothing", "", 404, "/api/openapi.json"),
        ("PATCH", "jobs/job", "", 405, "method"),
    ];
    for (method, path, body, status, detail) in cases {
        let response = scheduler.request(method.parse().unwrap(), path).body(body.to_owned()).send().await.unwrap();
        assert_eq!(response.status(), status, "{method} {path}");
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        assert_has(response.json::<Value>().await.unwrap()["detail"].as_str().unwrap(), detail);
    }
    assert_eq!((scheduler.status().await.jobs, scheduler.job("job").await.revision), (1, 1));
    assert!(scheduler.runs("job").await.is_empty());
}

#[tokio::test]
async fn of_edits_with_the_same_etag_one_wins() {
    let cluster = Cluster::start().await;
    let schedulers = cluster.schedulers(2).await;
    let put = |index: usize| {
        schedulers[index % 2].request(Method::PUT, "jobs/job").json(&json!({ "handler": "work", "params": index }))
    };
    assert_eq!(put(0).header("If-Match", "*").send().await.unwrap().status(), 412);
    let created = put(0).send().await.unwrap();
    assert_eq!(created.status(), 201);
    let racing = (1..9).map(|index| put(index).header("If-Match", &created.headers()["etag"]).send());
    let mut statuses: Vec<_> =
        futures_util::future::join_all(racing).await.into_iter().map(|answer| answer.unwrap().status()).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 412, 412, 412, 412, 412, 412, 412]);
}

#[tokio::test]
async fn jobs_come_in_pages_and_runs_newest_first() {
    let (_cluster, scheduler, _worker) = Cluster::ready().await;
    scheduler.put_many(5, json!({ "handler": "work" })).await;
    let field = |list: Vec<Value>, field: &str| list.iter().map(|item| item[field].clone()).collect::<Vec<_>>();
    assert_eq!(field(scheduler.get("jobs?after=job-1&limit=2").await, "name"), ["job-2", "job-3"]);
    let mut runs = Vec::new();
    for index in 0..5 {
        runs.push(
            scheduler.ended(scheduler.trigger(&format!("job-{index}"), json!({ "fail": index % 2 })).await).await,
        );
    }
    assert_eq!(field(scheduler.get("runs?limit=3").await, "job"), ["job-4", "job-3", "job-2"]);
    assert_eq!(field(scheduler.get("runs?state=failed").await, "job"), ["job-3", "job-1"]);
    assert_eq!(field(scheduler.get(&format!("runs?since={}", runs[3].scheduled_at)).await, "job"), ["job-4", "job-3"]);
}

#[tokio::test]
async fn a_page_of_jobs_is_whole_even_if_one_partition_has_them_all() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let names = (0..).map(|index| format!("job-{index:05}"));
    let is_crowded = |name: &String| name.parse::<tickwheel_common::Name>().unwrap().partition(16) == 3;
    let names: Vec<_> = names.filter(is_crowded).take(120).chain(["last".to_owned()]).collect();
    let jobs: serde_json::Map<_, _> = names.iter().map(|name| (name.clone(), json!({ "shell": "true" }))).collect();
    scheduler.call::<Value>(Method::POST, "apply", json!({ "jobs": jobs })).await;
    for (query, expected) in [("limit=100".to_owned(), &names[..100]), (format!("after={}", names[9]), &names[10..])] {
        let page: Vec<Value> = scheduler.get(&format!("jobs?{query}")).await;
        assert_eq!(Vec::from_iter(page.iter().map(|job| job["name"].as_str().unwrap())), expected);
    }
}
