//! That `bench` counts right. Its speeds are not judged here.

use tempfile::TempDir;

use crate::support::*;

async fn bench(args: &[&str]) -> Value {
    let dir = TempDir::new().unwrap();
    run(tickwheel(dir.path(), &["bench"]).args(args)).await.json()
}

#[tokio::test]
async fn a_burst_starts_and_records_each_job_once() {
    for workload in ["burst", "gateway"] {
        let line = bench(&[workload, "200", "--console"]).await;
        assert_eq!(
            [&line["handlers_started"], &line["results_recorded"], &line["duplicates"]],
            [200, 200, 0],
            "{line}"
        );
    }
}

#[tokio::test]
async fn recurring_sees_every_fire_of_its_window() {
    let line = bench(&["recurring", "10", "--window", "1"]).await;
    assert_eq!((&line["share_fired"], &line["handlers_started"]), (&json!(1.0), &line["results_recorded"]), "{line}");
}

#[tokio::test]
async fn the_timers_that_are_not_cancelled_fire_once() {
    let line = bench(&["timers", "1500"]).await;
    assert_eq!([&line["handlers_started"], &line["results_recorded"], &line["duplicates"]], [1500, 1500, 0], "{line}");
}

#[tokio::test]
async fn each_item_of_the_map_and_each_run_of_each_tenant_starts_once() {
    assert_eq!(bench(&["map", "300"]).await["handlers_started"], 300);
    let line = bench(&["tenants", "100"]).await;
    assert_eq!([&line["handlers_started"], &line["results_recorded"], &line["duplicates"]], [500, 500, 0], "{line}");
}

#[tokio::test]
async fn endurance_accounts_for_every_due_time() {
    let line = bench(&["endurance", "100", "--window", "2"]).await;
    assert_eq!([&line["handlers_started"], &line["recorded"]["succeeded"], &line["recorded"]["failed"]], [200, 198, 2]);
}

#[tokio::test]
async fn a_rolling_restart_of_schedulers_and_workers_repeats_nothing() {
    let line = bench(&["rolling", "5", "--replicas", "2"]).await;
    assert_eq!([&line["restarts"], &line["duplicates"]], [12, 0], "{line}");
}

#[tokio::test]
async fn a_burst_of_each_shape_starts_and_records_each_job_once() {
    let shapes = ["crons", "spread", "params", "groups", "slow", "failing", "routed", "logging"];
    for pair in shapes.chunks(2) {
        let burst = async |shape| bench(&["burst", "100", "--workers", "2", "--shape", shape]).await;
        for line in <[Value; 2]>::from(tokio::join!(burst(pair[0]), burst(pair[1]))) {
            assert_eq!(
                [&line["handlers_started"], &line["results_recorded"], &line["duplicates"]],
                [100, 100, 0],
                "{line}"
            );
        }
    }
}

#[tokio::test]
async fn a_sharded_burst_starts_each_shard_once() {
    let line = bench(&["burst", "100", "--shape", "sharded"]).await;
    assert_eq!([&line["handlers_started"], &line["results_recorded"], &line["duplicates"]], [100, 10, 0], "{line}");
}

#[tokio::test]
async fn the_workloads_of_each_interface_check_their_own_counts() {
    assert!(bench(&["triggers", "20"]).await["publish"]["starts_per_s"].is_u64());
    assert!(bench(&["builtin", "10"]).await["http"]["jobs_per_s"].is_u64());
    assert!(bench(&["jobs", "10", "--window", "1"]).await["takeover_s"].is_f64());
}

#[tokio::test]
async fn a_backlog_drains_and_is_taken_over() {
    let line = bench(&["backlog", "100"]).await;
    assert_eq!((&line["overdue"], &line["neighbour"]["duplicates"]), (&json!(10), &json!(0)), "{line}");
    assert!(line["takeover_s"].is_f64(), "{line}");
}

#[tokio::test]
async fn failover_sees_the_next_attempt() {
    assert!(bench(&["failover"]).await["rerun_after_s"].is_f64());
}

#[tokio::test]
async fn a_setting_that_the_workload_would_ignore_is_refused() {
    let dir = TempDir::new().unwrap();
    for (args, why) in [
        ("timers --shape slow", "--shape means nothing"),
        ("burst --window 2", "--window means nothing"),
        ("gateway --slots 20", "--slots means nothing"),
        ("failover 50", "N means nothing"),
        ("burst 101 --shape sharded", "a multiple of 10"),
    ] {
        assert_has(run(tickwheel(dir.path(), &["bench"]).args(args.split(' '))).await.failure(2), why);
    }
}
