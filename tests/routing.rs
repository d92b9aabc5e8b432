//! Which worker gets a run.

use tickwheel_worker::{Context, NoParams};

use crate::support::*;

async fn fleet(names: &[&str], slots: u32) -> (Cluster, Scheduler, Vec<Recorder>) {
    let cluster = Cluster::start().await;
    let workers = names.iter().map(|name| Recorder::named(&cluster, name, slots)).collect();
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.sees_workers(names.len()).await;
    (cluster, scheduler, workers)
}

/// The workers of runs with these params, each triggered when the one before has started or, unless it holds, ended.
async fn workers_of(api: &Api, job: &str, all_params: impl IntoIterator<Item = Value>) -> String {
    let mut names = String::new();
    for params in all_params {
        let holds = params["hold"] == true;
        let run = api
            .run_when(api.trigger(job, params).await, |run| !run.attempts.is_empty() && (holds || !run.state.is_open()))
            .await;
        names += &run.attempts[0].worker;
    }
    names
}

#[tokio::test]
async fn each_route_picks_as_its_name_says() {
    let (_cluster, scheduler, _workers) = fleet(&["b", "c", "a"], 8).await;
    let picks = async |route: &str, count: usize, params: Value| {
        scheduler.put(route, json!({ "handler": "work", "route": route })).await;
        workers_of(&scheduler, route, vec![params; count]).await
    };
    for (route, expected) in [
        ("first", "aaaa"),
        ("last", "cccc"),
        ("failover", "aaaa"),
        ("busy_over", "aaaa"),
        ("round_robin", "abcabca"),
        ("least_recent", "abcabca"),
    ] {
        assert_eq!(picks(route, expected.len(), Value::Null).await, expected, "{route}");
    }
    assert_eq!(picks("busy_over", 4, json!({ "hold": true })).await, "abca");
    let (frequent, random) = (picks("least_frequent", 9, Value::Null).await, picks("random", 60, Value::Null).await);
    assert!(
        ['a', 'b', 'c'].into_iter().all(|name| frequent.matches(name).count() == 3 && random.contains(name)),
        "{frequent} {random}"
    );
}

#[tokio::test]
async fn round_robin_goes_on_where_it_was_after_a_takeover() {
    let (cluster, mut scheduler, _workers) = fleet(&["a", "b", "c"], 8).await;
    scheduler.put("job", json!({ "handler": "work", "route": "round_robin" })).await;
    assert_eq!(workers_of(&scheduler, "job", vec![Value::Null; 2]).await, "ab");
    scheduler.process.stop().await;
    let successor = cluster.scheduler(&[]).await;
    assert_eq!(workers_of(&successor, "job", vec![Value::Null; 2]).await, "ca");
}

#[tokio::test]
async fn hash_moves_only_the_values_of_a_worker_that_comes_or_goes() {
    let (cluster, scheduler, mut workers) = fleet(&["a", "b", "c"], 8).await;
    scheduler.put("job", json!({ "handler": "work", "route": "hash", "route_by": "order.customer" })).await;
    let place = async |round: u32| {
        workers_of(&scheduler, "job", (0..24).map(|customer| json!({ "order": { "customer": customer, "id": round } })))
            .await
    };
    let three = place(0).await;
    assert!(['a', 'b', 'c'].into_iter().all(|name| three.contains(name)), "{three}");
    workers.pop();
    scheduler.sees_workers(2).await;
    let two = place(1).await;
    assert!(three.chars().zip(two.chars()).all(|(before, after)| before == after || before == 'c'), "{three} {two}");
    workers.push(Recorder::named(&cluster, "c", 8));
    scheduler.sees_workers(3).await;
    assert_eq!(place(2).await, three);
}

#[tokio::test]
async fn a_routed_run_moves_on_when_its_worker_stays_full_or_dies() {
    let cluster = Cluster::start().await;
    let mut workers = ["a", "b"].map(|name| cluster.worker(&["--allow-shell", "--slots", "1", "--name", name]));
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.sees_workers(2).await;
    let hangs_on_a = "echo $TICKWHEEL_WORKER >> seen; [ $TICKWHEEL_WORKER = b ] || sleep 600";
    let held = scheduler.start("job", json!({ "shell": hangs_on_a, "route": "first", "lost_after": "2s" })).await;
    cluster.lines("seen", 1).await;
    scheduler.ended(scheduler.trigger("job", Value::Null).await).await;
    workers[0].kill().await;
    assert_eq!(attempt_states(&scheduler.ended(held).await), [AttemptState::Lost, AttemptState::Succeeded]);
    assert_eq!(cluster.lines("seen", 3).await, ["a", "b", "b"]);
}

#[tokio::test]
async fn a_run_for_a_named_worker_waits_for_it_and_holds_up_no_other() {
    let (cluster, scheduler, _workers) = fleet(&["a"], 8).await;
    let pinned = scheduler.start("pinned", json!({ "handler": "work", "worker": "db-1" })).await;
    scheduler.ended(scheduler.start("free", json!({ "handler": "work" })).await).await;
    assert_has(scheduler.run(pinned).await.reason.unwrap(), "no worker named db-1 is in group default");
    let _named = Recorder::named(&cluster, "db-1", 1);
    assert_eq!(scheduler.ended(pinned).await.attempts[0].worker, "db-1");
}

#[tokio::test]
async fn in_a_rolling_deploy_a_new_handler_goes_to_the_workers_that_have_it() {
    let (cluster, scheduler, _old) = fleet(&["old-1", "old-2"], 4).await;
    for route in ["any", "round_robin"] {
        scheduler.put(route, json!({ "handler": "new", "route": route })).await;
        for _ in 0..20 {
            scheduler.trigger(route, Value::Null).await;
        }
    }
    scheduler.ended(scheduler.start("usual", json!({ "handler": "work" })).await).await;
    let new = cluster.library_worker().name("new").slots(2).group("default").group("reports");
    let _new = Recorder::around(new.handler("new", async |_: Context, _: NoParams| Ok(())));
    for route in ["any", "round_robin"] {
        assert!(scheduler.runs_with(route, 20, RunState::Succeeded).await.iter().all(|run| run.attempts.len() == 1));
    }
    let report = scheduler.start("report", json!({ "handler": "work", "group": "reports" })).await;
    assert_eq!(scheduler.ended(report).await.attempts[0].worker, "new");
}
