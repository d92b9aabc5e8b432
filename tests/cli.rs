//! The commands that manage jobs.

use crate::support::*;

const FILE: &str = r#"
[jobs.report]
description = "夜间报表"
cron = "30 2 * * *"
zone = "Europe/Berlin"
shell = """
echo one
echo two"""
params = { amount = 1.10, region = "eu" }

[jobs.launch]
at = 2099-03-01T09:00:00Z
handler = "work"
params_json = '{"id": 123456789012345678901234567890, "none": null}'

[calendars.holidays]
exclude.dates = [2027-12-24, "2027-12-25..2027-12-26"]
exclude.days_of_month = [13, "last"]

[jobs.backup]
handler = "work"
calendar = "holidays"
schedules = [
  { name = "full", every = "1 week", start = 2027-01-03T03:00:00, params_json = '{"since": null}' },
  { every = "2h", hours = "08:00-18:00", weekdays = "Mon-Fri" },
]
"#;

#[tokio::test]
async fn apply_shows_changes_is_safe_to_repeat_and_reads_its_own_export() {
    let (cluster, scheduler, _worker) = Cluster::ready().await;
    let cli = async |args: &[&str]| cluster.cli(&scheduler, args).await.success();
    cluster.write("jobs.toml", FILE);
    assert_has(cli(&["apply", "jobs.toml", "--dry-run"]).await, "4 created (a dry run");
    assert_eq!(scheduler.status().await.jobs, 0);
    let report = cli(&["apply", "jobs.toml"]).await;
    ["02:30:00 CE", "one run at that jump", "only in the first pass"]
        .into_iter()
        .for_each(|part| assert_has(&report, part));

    cluster.write("same/windows.TOML", format!("\u{feff}{}", FILE.replace('\n', "\r\n")));
    cluster.write("export.toml", cli(&["export"]).await);
    cluster.write("export.json", cli(&["export", "--json"]).await);
    for path in ["jobs.toml", "same", "export.toml", "export.json"] {
        assert_eq!(cli(&["apply", path]).await, "4 unchanged\n", "{path}");
    }
    assert_has(cli(&["export"]).await, "123456789012345678901234567890");

    cluster.write("jobs.toml", FILE.replace("30 2", "45 4"));
    let report = cli(&["apply", "jobs.toml"]).await;
    for part in [r#"cron: "30 2 * * *" -> "45 4 * * *""#, "next before:", "04:45:00", "1 updated, 3 unchanged"] {
        assert_has(&report, part);
    }
    assert_has(cli(&["jobs"]).await, "45 4 * * *");
}

#[tokio::test]
async fn a_wrong_file_names_place_cause_and_fix_and_nothing_is_applied() {
    let (cluster, scheduler, _worker) = Cluster::ready().await;
    cluster.write("good.toml", "[jobs.good]\nshell = 'true'\n");
    let cases: [(&str, &[u8], &str); 11] = [
        (
            "a.toml",
            b"[jobs.a]\nshell = 'x'\nretrys = 1",
            "a.toml:3:10: jobs.a.retrys: unknown field; did you mean `retries`?",
        ),
        ("a.toml", b"[jobs.a]\nshell = 'x'\ncron = '0 25 * * *'", "a.toml:3:8: jobs.a.cron: in the hour field"),
        ("a.toml", b"[jobs.a]\nshell = 'x'\nat = 2001-01-01T00:00:00Z", "it would never fire"),
        (
            "a.toml",
            b"[jobs.a]\nshell = 'x'\nevery = '1h'\ncalendar = 'c'",
            "a.toml:1:1: jobs.a: no calendar is named c",
        ),
        ("a.toml", b"[calendars.c]\nbase = 'b'", "a.toml:2:8: calendars.c.base: no calendar is named b"),
        (
            "a.toml",
            b"[jobs.a]\nshell = 'x'\n[[jobs.a.schedules]]\nevery = '1 moth'",
            "a.toml:4:9: jobs.a.schedules[0].every",
        ),
        ("a.toml", b"[job.a]\nshell = 'x'", "did you mean `jobs`?"),
        ("a.toml", b"[jobs.a]\nshell = x", "a.toml:2:9: this is not valid TOML"),
        ("a.toml", b"[jobs.a]\nshell = '\xe9'", "a.toml:2:10: this is not UTF-8"),
        ("a.toml", b"[jobs.good]\nshell = 'x'", "also defined in good.toml"),
        ("a.json", b"{\"jobs\": {\n\"a\": {\"shell\": \"x\", \"timeout\": 5}}}", "a.json:2:32: jobs.a.timeout"),
    ];
    for (name, contents, message) in cases {
        cluster.write(name, contents);
        assert_has(cluster.cli(&scheduler, &["apply", "good.toml", name]).await.failure(1), message);
    }
    assert_eq!(scheduler.status().await.jobs, 0);
}

#[tokio::test]
async fn owners_keep_their_names_and_prune_only_their_own() {
    let (cluster, scheduler, _worker) = Cluster::ready().await;
    let apply = async |names: &[&str], flags: &[&str]| {
        cluster.write(
            "jobs.toml",
            names.iter().map(|name| format!("[jobs.{name}]\nshell = 'true'\n")).collect::<String>(),
        );
        cluster.cli(&scheduler, &[&["apply", "jobs.toml"], flags].concat()).await
    };
    apply(&["a", "b"], &["--owner", "billing"]).await.success();
    apply(&["c"], &["--owner", "search"]).await.success();
    apply(&["c", "d"], &[]).await.success();
    assert_has(apply(&["c", "e"], &["--owner", "billing", "--prune"]).await.failure(1), "belongs to the owner search");
    assert_has(apply(&[], &["--owner", "billing", "--prune"]).await.failure(1), "the input has no jobs");
    apply(&["a"], &["--prune"]).await.failure(2);
    assert_has(apply(&["a"], &["--owner", "billing", "--prune"]).await.success(), "deleted b");
    let jobs = cluster.cli(&scheduler, &["jobs", "--json"]).await.json();
    assert!(jobs.as_array().unwrap().iter().map(|job| &job["name"]).eq(["a", "c", "d"].iter()), "{jobs}");
}

#[tokio::test]
async fn control_commands_exit_with_their_outcome() {
    let (cluster, scheduler, _worker) = Cluster::ready().await;
    scheduler.put("job", json!({ "handler": "work" })).await;
    let cli = async |args: &[&str]| cluster.cli(&scheduler, args).await;
    let id = cli(&["trigger", "job", "--wait"]).await.success();
    assert_has(cli(&["trigger", "job", "--wait", "--params", r#"{"fail":1}"#]).await.failure(1), "failing as told");
    assert_has(cli(&["trigger", "job", "--params", "{oops"]).await.failure(2), "this is not JSON");
    assert_has(cli(&["trigger", "nobody"]).await.failure(1), "no job is named nobody");

    let runs = cli(&["runs", "job", "--json"]).await.json();
    assert_eq!([&runs[0]["state"], &runs[1]["state"], &runs[1]["id"]], ["failed", "succeeded", id.trim()]);
    assert_has(cli(&["runs", "--state", "failed", "--since", "1h"]).await.success(), "failing as told");
    assert_eq!(cli(&["runs", id.trim(), "--json"]).await.json()[0], runs[1]);
    assert_eq!(cli(&["workers", "--json"]).await.json()[0]["handlers"], json!(["work"]));
    assert_has(cli(&["status"]).await.success(), "ready: 1 job, 0 running, 0 queued, 1 worker");

    cli(&["pause", "job"]).await.success();
    assert!(scheduler.job("job").await.paused);
    assert_has(cli(&["trigger", "job", "--wait", "--timeout", "50ms"]).await.failure(1), "has not ended within 50ms");
    cli(&["resume", "job"]).await.success();
    assert!(!scheduler.job("job").await.paused);
    cli(&["delete", "job"]).await.success();
    cli(&["delete", "job"]).await.failure(1);
    assert_has(cli(&["jobs", "--token", "wrong"]).await.failure(1), "the token is wrong");
}

#[tokio::test]
async fn next_needs_no_server() {
    let cluster = Cluster::stopped(SetUp::STANDALONE);
    let next = async |args: &[&str]| run(tickwheel(cluster.dir.path(), &["next"]).args(args)).await;
    assert_has(next(&["30", "2", "*", "*", "*"]).await.failure(2), "put it in quotes");
    let times =
        next(&["30 2 * * *", "--zone", "Europe/Berlin", "--after", "2027-03-27 12:00", "--count", "2", "--json"]);
    assert_eq!(times.await.json(), json!(["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]));
    let noted = next(&["30 2 * * *", "--zone", "Europe/Berlin", "--after", "2027-03-27 12:00"]).await.success();
    assert_has(&noted, "Sun 2027-03-28 03:00:00 CEST");
    assert_has(&noted, "note: on Sun 2027-03-28 the clocks in Europe/Berlin go forward from 02:00 to 03:00");
    assert_has(next(&["* * *"]).await.failure(1), "has 3 fields");
    assert_has(next(&["* * * * *", "--zone", "Berlin"]).await.failure(2), "did you mean Europe/Berlin");
}

#[tokio::test]
async fn completions_are_a_script_and_the_schema_has_the_fields_that_apply_knows() {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    cluster.write("completions", cluster.cli(&scheduler, &["completions", "bash"]).await.success());
    let complete = "source completions; COMP_WORDS=(tickwheel backf) COMP_CWORD=1; _tickwheel tickwheel backf tickwheel; echo $COMPREPLY";
    assert_eq!(
        run(tokio::process::Command::new("bash").args(["-c", complete]).current_dir(cluster.path(""))).await.success(),
        "backfill\n"
    );

    let schema = cluster.cli(&scheduler, &["schema"]).await.json();
    for reference in schema.to_string().split(r##""$ref":"#"##).skip(1) {
        assert!(schema.pointer(reference.split('"').next().unwrap()).is_some(), "{reference}");
    }
    assert_eq!(schema["$defs"]["Overlap"]["enum"], json!(["queue", "skip", "replace", "allow"]));
    let mut job = Value::from_iter(
        schema["$defs"]["Job"]["properties"].as_object().unwrap().keys().map(|field| (field, Value::Null)),
    );
    job["shell"] = "true".into();
    cluster.write("jobs.json", json!({ "$schema": "tickwheel.schema.json", "jobs": { "job": job } }).to_string());
    cluster.cli(&scheduler, &["apply", "jobs.json"]).await.success();
    assert!(job.as_object().unwrap().len() > 40);
}
