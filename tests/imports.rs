//! `import`.

use std::fs;

use tempfile::TempDir;
use tickwheel_common::job::Job;

use crate::support::*;

fn fixture(name: &str) -> String {
    fs::read_to_string(project("tests/fixtures").join(name)).unwrap()
}

async fn import(source: &str, contents: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("input"), contents).unwrap();
    run(tickwheel(dir.path(), &["import", source, "input", "--zone", "Asia/Shanghai"]).args(flags)).await
}

/// The jobs, and what was noted.
async fn jobs(source: &str, contents: impl AsRef<[u8]>, flags: &[&str]) -> (Value, String) {
    let output = import(source, contents, flags).await;
    let notes = output.stderr.clone();
    (toml::from_str::<Value>(&output.success()).unwrap()["jobs"].take(), notes)
}

fn times(job: &Value, schedule: usize, after: &str) -> Vec<String> {
    let job = Job::from_json(job.to_string().as_bytes()).unwrap();
    job.schedules[schedule]
        .times(after.parse().unwrap())
        .take(4)
        .map(|time| time.to_string()[..19].to_owned())
        .collect()
}

#[tokio::test]
async fn xxl_job_keeps_each_setting_and_notes_what_changes() {
    let (jobs, notes) = jobs("xxl-job", fixture("xxl-job.sql"), &[]).await;
    let expected = json!({
        "xxl-1-reconcile": {
            "description": "对账\nAuthor: ops", "cron": "0 30 2 ? * 2", "zone": "Asia/Shanghai", "group": "shop-orders", "handler": "reconcile",
            "route": "broadcast", "on_success": ["xxl-2-notify"], "alert_emails": ["ops@example.com"], "params": "{\"a\": 'b'}\n",
            "timeout": "1m", "retries": 2, "max_backoff": "10s", "on_lost": "fail", "misfire": "once", "overlap": "skip",
        },
        "xxl-2-notify": { "description": "Notify", "group": "shop-orders", "handler": "notify", "route": "round_robin", "on_lost": "fail", "overlap": "replace" },
    });
    expected.as_object().unwrap().iter().for_each(|(name, job)| assert_eq!(&jobs[name], job));
    let glue = &jobs["xxl-3-GLUE_SHELL"];
    assert_eq!(
        [&glue["shell"], &glue["interpreter"], &glue["stopped"]],
        [&json!("#!/bin/bash\necho 'it'; exit 0\n"), &json!("bash"), &json!(true)]
    );
    assert_eq!(times(glue, 0, "2027-01-01T00:00:00Z")[..2], ["2027-01-15T08:00:07", "2027-01-15T08:01:37"]);
    for note in [
        "line 21: xxl-1-reconcile: its child 77",
        "\"13800\" is not",
        "not once for each",
        "--group-id shop.orders=3 --executor shop.orders=http://192.0.2.1",
    ] {
        assert_has(&notes, note);
    }
}

#[tokio::test]
async fn each_kind_of_quartz_trigger_keeps_its_times() {
    let (from_xml, notes) = jobs("quartz", fixture("quartz.xml"), &[]).await;
    let report = &from_xml["billing-report"];
    assert_eq!([&report["on_lost"], &report["misfire"], &report["handler"]], ["rerun", "skip", "com.example.Report"]);
    assert_eq!(report["schedules"][0]["params"], json!({ "region": "eu & uk", "full": "yes" }));
    assert_eq!(times(report, 0, "2030-01-01T00:00:00Z")[0], "2030-01-01T18:00:00");
    assert_eq!(
        times(report, 1, "2030-01-01T00:00:00Z"),
        ["2090-01-01T02:00:00", "2090-01-01T02:01:30", "2090-01-01T02:03:00"]
    );
    assert!(
        notes.contains("no time to come")
            && notes.contains("differ in misfire")
            && from_xml.as_object().unwrap().len() == 1,
        "{notes}"
    );

    let (from_tables, notes) = jobs("quartz", fixture("quartz-postgres.sql"), &[]).await;
    let (stock, rent) = (&from_tables["stock"], &from_tables["rent"]);
    assert_eq!(
        json!([stock["params"], stock["overlap"], stock["misfire"], stock["count"], stock["on_lost"]]),
        json!([{ "shop": "north", "days": 39 }, "allow", "all", 6, "fail"])
    );
    assert_eq!(
        times(stock, 0, "2030-01-01T08:00:00Z"),
        ["2030-01-01T08:30:00", "2030-01-01T09:15:00", "2030-01-04T01:00:00", "2030-01-04T01:45:00"]
    );
    assert_eq!(json!([rent["params"], rent["overlap"], rent["paused"]]), json!([{ "floor": "3" }, "queue", true]));
    assert_eq!(
        times(rent, 0, "2030-01-01T00:00:00Z"),
        ["2090-01-31T09:00:00", "2090-02-28T09:00:00", "2090-03-31T08:00:00", "2090-04-30T08:00:00"]
    );
    assert!(notes.contains("Java-serialized") && notes.contains("stays on the earlier day"), "{notes}");
}

#[tokio::test]
async fn a_raw_blob_of_mysql_is_read() {
    let hex = fixture("quartz-postgres.sql").split("\\\\x").nth(1).unwrap().lines().next().unwrap().to_owned();
    let raw = data_encoding::HEXLOWER.decode(hex.as_bytes()).unwrap().into_iter().flat_map(|byte| match byte {
        0 => b"\\0".to_vec(),
        b'\'' | b'\\' => vec![b'\\', byte],
        _ => vec![byte],
    });
    let start = "INSERT INTO `QRTZ_JOB_DETAILS` (`JOB_NAME`, `JOB_GROUP`, `JOB_CLASS_NAME`, `JOB_DATA`) VALUES ";
    let dump = [
        format!("{start}('a','DEFAULT','A',0x{hex}),('b','DEFAULT','B',_binary '").into_bytes(),
        raw.collect(),
        b"');".to_vec(),
    ]
    .concat();
    let (jobs, _) = jobs("quartz", dump, &[]).await;
    assert_eq!([&jobs["a"]["params"]["days"], &jobs["b"]["params"]["days"]], [39, 39]);
}

#[tokio::test]
async fn a_crontab_runs_as_under_cron_and_every_output_applies() {
    let cluster = Cluster::start().await;
    let (scheduler, _worker) =
        (cluster.scheduler(&[]).await, cluster.worker(&["--allow-shell", "--group", "web", "--name", "web1"]));
    let flags = ["--group", "web", "--worker", "web1", "--prefix", "web1-"];
    let (found, _) = jobs("crontab", fixture("user.crontab"), &flags).await;
    let backup = &found["web1-backup"];
    assert_eq!([&backup["cron"], &backup["zone"], &backup["worker"]], ["30 2 * * 7", "Asia/Shanghai", "web1"]);
    assert_eq!(backup["shell"], "cd /srv && /usr/bin/backup --to day-$(date +%F) > /dev/null");
    assert_eq!(
        (&backup["alert_emails"][0], &found["web1-cat-echo"]["zone"]),
        (&json!("ops@example.com"), &json!("Asia/Tokyo"))
    );
    for (source, name) in [
        ("crontab", "user.crontab"),
        ("xxl-job", "xxl-job.sql"),
        ("quartz", "quartz.xml"),
        ("quartz", "quartz-postgres.sql"),
    ] {
        cluster
            .write("jobs.toml", import(source, fixture(name), &[&flags[..], &["--paused"]].concat()).await.success());
        cluster.cli(&scheduler, &["apply", "jobs.toml"]).await.success();
    }
    scheduler.resume("web1-cat-echo").await;
    assert_has(
        cluster.cli(&scheduler, &["trigger", "web1-cat-echo", "--wait"]).await.stderr,
        "it's\ntwo\nhello there\n",
    );
}

#[tokio::test]
async fn a_file_gives_the_same_however_it_was_saved() {
    for (source, name) in [
        ("crontab", "user.crontab"),
        ("xxl-job", "xxl-job.sql"),
        ("quartz", "quartz.xml"),
        ("quartz", "quartz-postgres.sql"),
    ] {
        let (clean, windows) =
            (jobs(source, fixture(name), &[]).await, format!("\u{feff}{}", fixture(name).replace('\n', "\r\n")));
        assert_eq!(jobs(source, &windows, &[]).await, clean, "{name}");
        assert_eq!(
            jobs(source, Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)), &[]).await,
            clean,
            "{name}"
        );
    }
}

#[tokio::test]
async fn what_cannot_be_carried_over_is_named_by_its_line() {
    let (sql, postgres, xml) = (fixture("xxl-job.sql"), fixture("quartz-postgres.sql"), fixture("quartz.xml"));
    let partial = [
        ("crontab", "@hourly ok\n@reboot start\n".to_owned(), "line 2: start: @reboot"),
        ("crontab", "@hourly ok\n\n61 * * * * late\n".to_owned(), "line 3: late: cron"),
        ("xxl-job", sql.replace("'Notify',", ""), "line 22: row: the row has 19 values"),
        ("crontab", "@hourly ok\n0 2 * * * root backup\n".to_owned(), "pass --system"),
        ("crontab", "@hourly ok\n0 0 2 * * ? backup\n".to_owned(), "over five time fields"),
        ("xxl-job", sql.replace("0 30 2 ? * 2", "30 2 * * 2"), "too few fields"),
        ("xxl-job", sql.replace("FIX_RATE", "FIX_DELAY"), "line 23: xxl-3-GLUE_SHELL"),
        ("quartz", postgres.replace("'CAL_INT'", "'BLOB'"), "line 9: rent: its trigger monthly: it is a Java"),
        ("quartz", postgres.replace("description)", "calendar_name)"), "--with-calendars"),
    ];
    for (source, contents, why) in partial {
        let refused = import(source, &contents, &[]).await;
        assert_eq!(refused.stdout, "");
        assert_has(refused.failure(1), why);
        assert!(!jobs(source, &contents, &["--partial"]).await.0.as_object().unwrap().is_empty(), "{why}");
    }
    let broken = [
        ("xxl-job", sql.replace("'Notify'", "'Notify"), "line 2"),
        ("xxl-job", sql[..sql.find("exit 0").unwrap()].to_owned(), "line 23 has a quote that is never closed"),
        ("xxl-job", sql[..sql.find("(2,'\\\\')").unwrap() - 1].to_owned(), "ends within the INSERT at line 4"),
        ("xxl-job", postgres, "it has no jobs"),
        ("quartz", xml.replace("</recover>", ""), "line 10 is not XML"),
        ("quartz", "<a>".repeat(100_000), "nested"),
    ];
    for (source, contents, why) in broken {
        assert_has(import(source, contents, &["--partial"]).await.failure(1), why);
    }
    assert_has(import("quartz", xml.replace("time-zone", "timezone"), &[]).await.failure(1), "no element <timezone>");
    assert_has(
        import("crontab", "* * * * * cd /srv && make", &["--system"]).await.failure(1),
        "stands where the user should",
    );
}

#[tokio::test]
async fn a_step_after_a_name_is_ignored_as_in_quartz_and_a_chinese_name_is_kept() {
    let sql = fixture("xxl-job.sql").replace("0 30 2 ? * 2", "0 0/30 2 ? JAN-JUN/2,10/2 MON/2");
    assert_eq!(jobs("xxl-job", sql, &[]).await.0["xxl-1-reconcile"]["cron"], "0 0/30 2 ? JAN-JUN,10/2 MON");
    let xml = "<a><job><name>日报</name><job-class>Report</job-class></job></a>";
    assert_eq!(jobs("quartz", xml, &[]).await.0["job"]["description"], "日报");
}
