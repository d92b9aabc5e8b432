//! The console in a real browser.

use tickwheel_worker::{Context, NoParams, Result};

use crate::support::*;

const MARKUP: &str = "<img src=x onerror=document.title='ran'><script>document.title='ran'</script>";
const LISTS: [&str; 12] = [
    "/",
    "/jobs",
    "/new-job",
    "/runs",
    "/timers",
    "/refused",
    "/workers",
    "/calendars",
    "/users",
    "/tokens",
    "/audit",
    "/account",
];

async fn signed_in(api: &Api) -> Browser {
    let browser = Browser::open(api).await;
    browser.visit(&api.sign_in_link().await).await;
    browser
}

/// No page may complain, be wider than its window, or have a field without a label.
async fn tour(browser: &Browser, paths: &[&str], kind: &str) {
    for (index, path) in paths.iter().enumerate() {
        browser.visit(path).await;
        assert!(!browser.text("main h1").await.is_empty(), "{path}");
        assert_eq!(
            browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await,
            true,
            "{path} as {kind}"
        );
        let fields = "[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]";
        assert_eq!(
            browser.evaluate(&format!("{fields}.every(it => it.labels.length || it.ariaLabel)")).await,
            true,
            "{path}"
        );
        browser.screenshot(&format!("{kind}-{index:02}")).await;
    }
    assert_eq!(browser.complaints().await, [] as [Value; 0]);
}

/// A small company's jobs. Gives a failed run and one with steps.
async fn populate(cluster: &Cluster, api: &Api) -> [RunId; 2] {
    let step = |shell: &str, after: &[&str]| json!({ "shell": shell, "after": after });
    let jobs = json!({
        "charge-cards": { "description": "Charges the cards that are due", "cron": "0 6 * * *", "zone": "America/New_York", "group": "billing",
            "shell": "echo charging 412 cards; echo 'the gateway answered 502' >&2; exit 1", "retries": 2, "backoff": "100ms" },
        "month-end": { "cron": "0 0 2 L * ?", "zone": "Europe/Berlin", "group": "billing", "steps": {
            "extract": step("echo 90112 rows", &[]), "invoices": { "shell": "sleep 0.$TICKWHEEL_SHARD", "after": ["extract"], "shards": 3 },
            "ledger": step("sleep 0.1", &["extract"]), "publish": step("echo done", &["invoices", "ledger"]) } },
        "heartbeat": { "every": "1s", "shell": "true" },
        "sync-stock": { "cron": "*/5 * * * *", "shell": "true", "calendar": "holidays" },
        "resize-images": { "group": "media", "handler": "resize" },
        "expire-order": { "shell": "true" },
        "weekly-digest": { "cron": "0 9 * * MON", "shell": "true", "paused": true },
    });
    let calendars = json!({ "holidays": { "exclude": { "yearly": ["12-25"] } } });
    api.call::<Value>(Method::POST, "apply", json!({ "jobs": jobs, "calendars": calendars })).await;
    api.put("expire-order", json!({ "shell": "echo expired", "retries": 3 })).await;
    let timers = Vec::from_iter(
        (1..6).map(|n| json!({ "key": format!("order-{n}"), "in": format!("{n}h"), "params": { "order": n } })),
    );
    api.call::<Value>(Method::POST, "jobs/expire-order/timers", timers.into()).await;
    api.call::<Value>(
        Method::PUT,
        "users/on-call",
        json!({ "role": "operator", "groups": ["billing"], "password": "a long password" }),
    )
    .await;
    api.as_token("prometheus", "viewer", &[]).await;
    cluster.nats_client().await.request("tickwheel.trigger.send-invoic", "{}".into()).await.unwrap();
    api.trigger("resize-images", Value::Null).await;
    [
        api.ended(api.trigger("charge-cards", Value::Null).await).await.id,
        api.ended(api.trigger("month-end", Value::Null).await).await.id,
    ]
}

#[tokio::test]
async fn every_page_is_whole_when_empty_and_full_in_both_languages_and_on_a_phone() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let browser = signed_in(&scheduler).await;
    tour(&browser, &LISTS, "empty").await;

    let _worker = cluster.worker(&["--allow-shell", "--group", "default,billing", "--name", "worker-1"]);
    let [failed, graph] = populate(&cluster, &scheduler).await.map(|id| format!("/runs/{id}"));
    browser.visit("/").await;
    browser.shows("#attention", "the gateway answered 502").await;
    browser.shows("#attention", "resize-images").await;
    browser.shows("#history", "failed 1").await;
    let own = [
        "/jobs/charge-cards",
        "/jobs/month-end/edit",
        "/jobs/heartbeat/why",
        "/jobs/expire-order/revisions",
        "/timers?job=expire-order",
        &failed,
        &graph,
    ];
    let all = [&LISTS[..], &own].concat();
    tour(&browser, &all, "full").await;
    assert_eq!(
        browser.evaluate("[...document.querySelectorAll('.graph > *')].map(it => it.tagName).join()").await,
        "path,path,path,path,g,g,g,g"
    );

    browser.click(".preferences a[lang]").await;
    browser.click(".preferences .when-light").await;
    browser.shows("nav", "运行记录").await;
    assert_eq!(browser.evaluate("getComputedStyle(document.documentElement).colorScheme").await, "dark");
    browser.resize(390, 800).await;
    tour(&browser, &all, "phone").await;
}

#[tokio::test]
async fn a_job_is_made_run_edited_restored_and_deleted() {
    let (_cluster, scheduler, worker) = Cluster::ready().await;
    scheduler
        .call::<Value>(Method::PUT, "users/editor", json!({ "role": "editor", "password": "a long password" }))
        .await;
    let browser = Browser::open(&scheduler).await;
    browser.visit("/new-job").await;
    browser.screenshot("sign-in").await;
    browser.press("editor\ta long password\n").await;
    browser.shows("h1", "New job").await;
    browser.fill("[name=name]", "report").await;
    browser.fill("[name=cron]", "61 2 * * *").await;
    browser.shows("#fault-cron", "61").await;
    browser.fill("[name=cron]", "30 2 * * *").await;
    browser.fill("[name=zone]", "Asia/Kolkata").await;
    browser.shows("#preview", "02:30:00 IST").await;
    browser.shows("#preview", "06:00:00 your time").await;
    browser.fill("[name=handler]", "work").await;
    browser.fill("[name=others]", r#"{"priority": 3}"#).await;
    browser.click("aside .primary").await;
    browser.shows("main", "The job is saved").await;

    browser.click(".drawer summary").await;
    browser.fill("[name=params]", r#"{"fail": 1"#).await;
    browser.click("[value=trigger]").await;
    browser.shows(".drawer [role=alert]", "params").await;
    assert_eq!(browser.evaluate("document.querySelector('[name=params]').value").await, r#"{"fail": 1"#);
    browser.fill("[name=params]", r#"{"fail": 1}"#).await;
    browser.click("[value=trigger]").await;
    browser.shows("#run", "failing as told").await;
    browser.click("[value=retry]").await;
    browser.shows("#run .facts", "succeeded").await;
    assert_eq!(Vec::from_iter(worker.starts().iter().map(|start| start.attempt)), [1, 2]);

    let first = scheduler.job("report").await.definition;
    browser.visit("/jobs/report/edit").await;
    browser.fill("[name=retries]", "4").await;
    browser.click("aside .primary").await;
    browser.shows("main", "The job is saved").await;
    assert_eq!(json!(scheduler.job("report").await.definition)["priority"], 3);
    browser.visit("/jobs/report/revisions").await;
    assert_has(browser.text(".diff").await, r#"+   "retries": 4"#);
    browser.click("[name=revision]").await;
    browser.shows("main", "It is restored").await;
    assert_eq!(json!(scheduler.job("report").await.definition), json!(first));

    browser.visit("/new-job?copy=report").await;
    browser.click("aside .primary").await;
    browser.shows("h1", "report-copy").await;
    scheduler.put("other", json!({ "handler": "work" })).await;
    browser.visit("/jobs").await;
    browser.press("/PORT\n").await;
    until("the search", async || browser.evaluate("document.querySelectorAll('tbody tr').length").await == 2).await;
    browser.click("[data-all]").await;
    browser.click("[value=pause]").await;
    browser.shows("main", "Jobs paused: 2").await;
    browser.click("[data-all]").await;
    browser.click(".drawer:last-child summary").await;
    browser.confirm("[value=delete]").await;
    browser.shows("main", "Jobs deleted: 2").await;
    assert_eq!(scheduler.status().await.jobs, 1);
}

#[tokio::test]
async fn a_log_comes_live_and_stays_text_and_the_run_is_cancelled() {
    async fn talk(context: Context, _: NoParams) -> Result<()> {
        context.log(MARKUP);
        context.progress(3, 7);
        context.cancelled().await;
        context.log("last words");
        anyhow::bail!("{MARKUP}")
    }
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let id = scheduler.start("job", json!({ "handler": "talk", "description": MARKUP, "params": MARKUP })).await;
    let browser = signed_in(&scheduler).await;
    browser.visit(&format!("/runs/{id}")).await;
    browser.shows("#run", "no worker").await;
    let _worker = Recorder::around(cluster.library_worker().name(MARKUP).handler("talk", talk));
    browser.shows("#log", MARKUP).await;
    browser.shows("#progress", "3 / 7").await;
    browser.shows("#run .facts", "running").await;
    browser.confirm("[value=cancel]").await;
    browser.shows("#log", "last words").await;
    browser.shows("#run .facts", "cancelled").await;
    for path in [&format!("/runs/{id}"), "/jobs", "/jobs/job", "/jobs/job/revisions", "/runs", "/workers"] {
        browser.visit(path).await;
        browser.shows("main", "<img src=x").await;
        assert_eq!(browser.evaluate("document.querySelectorAll('main img, main script').length").await, 0, "{path}");
    }
    assert_eq!(browser.complaints().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_refused_token_keeps_what_was_typed_and_a_new_one_is_shown() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let browser = signed_in(&scheduler).await;
    browser.visit("/tokens").await;
    browser.fill("div.filters [name=name]", "night shift").await;
    browser.fill("[name=groups]", "billing").await;
    browser.click("div.filters button").await;
    browser.shows("div.filters [role=alert]", "night shift").await;
    browser.screenshot("refused-form").await;
    browser.fill("div.filters [name=name]", "night-shift").await;
    browser.click("div.filters button").await;
    browser.shows("tbody", "billing").await;
    assert_has(browser.text("main").await, "tw_");
}
