//! Every route of the API and the console, with every role, and with a limit to some groups.

use std::{collections::BTreeSet, fs};

use crate::support::*;

const ROLES: [&str; 4] = ["viewer", "operator", "editor", "admin"];
/// The least role, the method, the path after `/api/v1/`, and a body.
const API: &str = r#"
viewer GET jobs
viewer GET jobs/{name}
viewer GET jobs/{name}/runs
viewer GET jobs/{name}/next
viewer GET jobs/{name}/why
viewer GET jobs/{name}/revisions
viewer GET jobs/{name}/timers
viewer GET jobs/{name}/timers/{key}
viewer GET runs
viewer GET runs/{id}
viewer GET runs/{id}/logs
viewer GET calendars
viewer GET calendars/{name}
viewer GET workers
viewer GET status
viewer GET ../../metrics
viewer POST sign-in-links
operator POST jobs/{name}/pause
operator POST jobs/{name}/resume
operator POST groups/{name}/pause
operator POST groups/{name}/resume
operator POST jobs/{name}/trigger
operator POST jobs/{name}/retry
operator POST jobs/{name}/backfill {"from":"2020-01-01","to":"2020-01-02"}
operator POST jobs/{name}/timers [{"key":"k","in":"1h"}]
operator PUT jobs/{name}/timers/{key} {"in":"1h"}
operator DELETE jobs/{name}/timers/{key}
operator POST jobs/{name}/cancel-timers ["k"]
operator POST runs/{id}/retry
operator POST runs/{id}/cancel
editor PUT jobs/{name} {"handler":"work"}
editor POST apply {"jobs":{"made":{"handler":"work"}}}
editor DELETE jobs/{name}
editor PUT calendars/{name} {}
editor DELETE calendars/{name}
admin GET audit
admin GET users
admin PUT users/{name} {"role":"viewer","password":"0123456789"}
admin DELETE users/{name}
admin GET tokens
admin POST tokens {"name":"made","role":"viewer"}
admin DELETE tokens/{name}
admin POST workers/{id}/drain
"#;
/// The least role, the method, the path, and a form.
const CONSOLE: &str = "
viewer GET /
viewer GET /jobs
viewer GET /jobs/{name}
viewer GET /jobs/{name}/why
viewer GET /jobs/{name}/revisions
viewer GET /runs
viewer GET /runs/{id}
viewer GET /runs/{id}/log
viewer GET /timers
viewer GET /refused
viewer GET /workers
viewer GET /calendars
viewer GET /account
operator POST /jobs job={name}&do=pause
operator POST /jobs job={name}&do=resume
operator POST /jobs job={name}&do=trigger
operator POST /jobs job={name}&do=retry
operator POST /jobs job={name}&do=backfill&from=2020-01-01&to=2020-01-02
operator POST /runs run={id}&do=retry
operator POST /runs run={id}&do=cancel
operator POST /timers job={name}&do=set&key=k&when=1h
operator POST /timers job={name}&do=cancel&key=k
editor GET /new-job
editor GET /jobs/{name}/edit
editor POST /job-preview every=1h
editor POST /new-job name=new&handler=work
editor POST /jobs/{name}/edit name={name}&handler=work&tag=*
editor POST /jobs/{name}/revisions revision=1
editor POST /jobs job={name}&do=delete&force=on
editor POST /calendars name={name}&definition={}
admin GET /users
admin GET /tokens
admin GET /audit
admin POST /users name={name}&role=viewer&password=0123456789
admin POST /tokens name=new&role=viewer
admin POST /workers id={id}
viewer POST /account old=a&new=b
viewer POST /sign-out
";
const OPEN: [&str; 9] = [
    "POST /api/v1/sessions",
    "GET /healthz",
    "GET /readyz",
    "GET /sign-in",
    "POST /sign-in",
    "GET /preferences",
    "GET /assets/console.css",
    "GET /assets/console.js",
    "GET /assets/icon.svg",
];

struct Route {
    least: usize,
    method: Method,
    path: String,
    body: String,
}

fn routes(table: &str, job: &str, run: &str) -> Vec<Route> {
    let table = table.replace("{name}", job).replace("{id}", run);
    let route = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        let least = ROLES.iter().position(|role| *role == words[0]).unwrap();
        Route { least, method: words[1].parse().unwrap(), path: words[2].to_owned(), body: words[3..].concat() }
    };
    table.trim().lines().map(route).collect()
}

impl Route {
    async fn call(&self, api: &Api) -> (u16, String) {
        let answer = api
            .request(self.method.clone(), &self.path.replace("{key}", "k"))
            .body(self.body.clone())
            .send()
            .await
            .unwrap();
        (answer.status().as_u16(), answer.text().await.unwrap())
    }

    fn in_console(&self, session: &Session, csrf: &str) -> reqwest::RequestBuilder {
        let request = session.request(self.method.clone(), &self.path);
        if self.method == Method::GET { request } else { request.body(format!("{}&csrf={csrf}", self.body)) }
    }

    async fn visit(&self, session: &Session) -> (u16, String) {
        let answer = self.in_console(session, &session.csrf).send().await.unwrap();
        let policy = answer.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        (answer.status().as_u16(), answer.text().await.unwrap())
    }
}

async fn assert_tables_are_whole(api: &Api) {
    let document: Value =
        api.http.get(format!("{}/api/openapi.json", api.url)).send().await.unwrap().json().await.unwrap();
    let mut served = BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        served.extend(item.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    for route in fs::read_to_string(project("scheduler/src/console/mod.rs")).unwrap().split(".route(\"").skip(1) {
        let (path, rest) = route.lines().next().unwrap().split_once('"').unwrap();
        let kinds =
            [("get(", "GET"), ("asset(", "GET"), ("post(", "POST")].into_iter().filter(|kind| rest.contains(kind.0));
        served.extend(kinds.map(|(_, method)| format!("{method} {path}")));
    }
    let listed = |table, start: &'static str| {
        routes(table, "{name}", "{id}")
            .into_iter()
            .map(move |it| format!("{} {start}{}", it.method, it.path).replace("/api/v1/../..", ""))
    };
    assert_eq!(
        listed(API, "/api/v1/").chain(listed(CONSOLE, "")).chain(OPEN.map(str::to_owned)).collect::<BTreeSet<_>>(),
        served
    );
}

#[tokio::test]
async fn every_route_admits_exactly_its_roles_and_every_form_only_its_own_session() {
    let (_cluster, scheduler, _worker) = Cluster::ready().await;
    assert_tables_are_whole(&scheduler).await;
    let (stranger, other) = (Api::new(&scheduler.url, "not a token of any kind"), Session::of(&scheduler).await);
    let start = async || scheduler.start("job", json!({ "handler": "work", "cron": "0 0 1 6 *" })).await.to_string();
    for (rank, role) in ROLES.into_iter().enumerate() {
        let api = scheduler.as_token(role, role, &[]).await;
        let check = |route: &Route, (status, body): (u16, String)| {
            assert!(status < 500 && status != 401, "{role} {}: {status} {body}", route.path);
            assert_eq!(status == 403, rank < route.least, "{role} {} {}: {status} {body}", route.method, route.path);
        };
        for route in routes(API, "job", &start().await) {
            assert_eq!(route.call(&stranger).await.0, 401, "{}", route.path);
            check(&route, route.call(&api).await);
        }
        let session = Session::of(&api).await;
        for route in routes(CONSOLE, "job", &start().await) {
            let turned_away = route.in_console(&Session::none(&api), "").send().await.unwrap();
            assert!(turned_away.headers()["location"].to_str().unwrap().starts_with("/sign-in"), "{}", route.path);
            if route.method == Method::POST {
                let own = || route.in_console(&session, &session.csrf);
                let forgeries = [
                    route.in_console(&session, ""),
                    route.in_console(&session, &other.csrf),
                    own().header("sec-fetch-site", "cross-site"),
                    own().header("origin", "http://example.com"),
                ];
                for forged in forgeries {
                    assert_has(forged.send().await.unwrap().text().await.unwrap(), "not from this session");
                }
            }
            check(&route, route.visit(&session).await);
        }
    }
}

#[tokio::test]
async fn no_route_shows_or_changes_what_is_beyond_the_callers_groups() {
    // Everything about the other group has this in it, but for the name of one job.
    const MARK: &str = "hush";
    let (cluster, scheduler, _worker) = Cluster::ready().await;
    let _theirs = cluster.worker(&["--allow-shell", "--group", "hush", "--name", "hush-worker"]);
    let job = json!({ "group": "hush", "shell": "echo hush; exit 1", "description": "hush", "cron": "0 0 1 6 *", "expect_success_within": "1s" });
    let id = scheduler.start("theirs", job.clone()).await;
    for id in [id, scheduler.start("hush-job", job).await] {
        assert_eq!(scheduler.ended(id).await.state, RunState::Failed);
    }
    scheduler
        .put(
            "mixed-hush",
            json!({ "steps": { "a": { "handler": "work" }, "b": { "handler": "work", "group": "hush" } } }),
        )
        .await;
    scheduler.call::<Value>(Method::PUT, "jobs/theirs/timers/k", json!({ "in": "1h", "params": "hush" })).await;
    scheduler
        .call::<Value>(
            Method::PUT,
            "users/theirs",
            json!({ "role": "viewer", "groups": ["hush"], "password": "0123456789" }),
        )
        .await;
    cluster.nats_client().await.request("tickwheel.trigger.hush-typo", "".into()).await.unwrap();
    until("the refusal", async || scheduler.status().await.refused_total == 1).await;
    scheduler.as_token("theirs", "viewer", &["hush"]).await;
    let (api, before) =
        (scheduler.as_token("limited", "admin", &["default"]).await, json!(scheduler.job("theirs").await));
    let (session, id) = (Session::of(&api).await, id.to_string());

    for path in ["/", "/jobs", "/runs", "/workers", "/audit", &format!("/runs/{id}"), &format!("/runs/{id}/log")] {
        let first_event = async |session: &Session| {
            let (mut stream, mut text) = (session.follow(path).await, String::new());
            while !text.contains("\n\n")
                && let Some(chunk) = stream.chunk().await.unwrap()
            {
                text += &String::from_utf8_lossy(&chunk);
            }
            text
        };
        assert_has(first_event(&Session::of(&scheduler).await).await, MARK);
        assert!(!first_event(&session).await.contains(MARK), "{path}");
    }
    for path in [
        "/jobs?search=job",
        "/jobs?only=failing",
        "/runs?state=failed",
        "/runs?job=theirs",
        "/timers?job=theirs&key=k",
        "/new-job?copy=theirs",
    ] {
        assert!(!session.get(path).await.text().await.unwrap().contains(MARK), "{path}");
    }
    assert_eq!(api.get::<Value>("jobs?group=hush").await, json!([]));
    let check = |route: &Route, (status, body): (u16, String)| {
        assert!(!body.contains(MARK), "{} {}: {body}", route.method, route.path);
        let names_theirs = ["theirs", &id].iter().any(|name| route.path.contains(name) || route.body.contains(name));
        assert!(
            !names_theirs || [403, 404].contains(&status),
            "{} {} {}: {status}",
            route.method,
            route.path,
            route.body
        );
    };
    for route in routes(API, "theirs", &id) {
        check(&route, route.call(&api).await);
    }
    for route in routes(CONSOLE, "theirs", &id) {
        check(&route, route.visit(&session).await);
    }
    assert_eq!(json!(scheduler.job("theirs").await), before);
}
