//! `concurrency`, `rate`, `priority` and `overlap`, across workers and schedulers.

use tickwheel_common::Name;

use crate::support::*;

async fn queue_up(api: &Api, job: &str, all_params: impl IntoIterator<Item = Value>) {
    let timers = all_params
        .into_iter()
        .map(|params| json!({ "key": rand::random::<u64>().to_string(), "in": "0s", "params": params }));
    api.call::<Value>(Method::POST, &format!("jobs/{job}/timers"), timers.collect()).await;
}

fn assert_rate(runs: &[&Run], starts: usize, period: Span) {
    let mut times: Vec<_> = runs.iter().flat_map(|run| &run.attempts).map(|attempt| attempt.started_at).collect();
    times.sort();
    assert!(
        times.len() > starts && times.windows(starts + 1).all(|times| times[starts] - times[0] >= period),
        "{times:?}"
    );
}

#[tokio::test]
async fn concurrency_holds_across_workers_and_the_death_of_every_scheduler_and_follows_an_edit() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    let other = Recorder::start(&cluster, 64);
    let job = |concurrency| json!({ "handler": "work", "concurrency": concurrency, "params": { "hold": true, "sleep_ms": 20 } });
    scheduler.put("job", job(3)).await;
    for _ in 0..20 {
        scheduler.trigger("job", Value::Null).await;
    }
    assert_has(
        scheduler.runs_with("job", 3, RunState::Running).await[19].reason.as_ref().unwrap(),
        "at its limit of concurrency",
    );
    scheduler.process.kill().await;
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.put("job", job(4)).await;
    scheduler.runs_with("job", 4, RunState::Running).await;
    worker.release();
    other.release();
    let runs = scheduler.runs_with("job", 20, RunState::Succeeded).await;
    assert_eq!(most_at_once(runs.iter().flat_map(|run| &run.attempts)), 4);
}

#[tokio::test]
async fn concurrency_counts_the_tasks_of_a_run() {
    let (_cluster, scheduler, _worker) = Cluster::ready().await;
    let job = json!({ "handler": "work", "shards": 12, "concurrency": 2, "params": { "sleep_ms": 20 } });
    let run = scheduler.ended(scheduler.start("job", job).await).await;
    assert_eq!(most_at_once(run.tasks.iter().flat_map(|task| &task.attempts)), 2);
}

#[tokio::test]
async fn rates_hold_in_every_stretch_also_across_a_takeover() {
    let (cluster, mut scheduler, _worker) = Cluster::ready().await;
    scheduler.put("whole", json!({ "handler": "work", "rate": "5/2s" })).await;
    scheduler.put("each", json!({ "handler": "work", "per": { "param": "tenant", "rate": "2/2s" } })).await;
    queue_up(&scheduler, "whole", vec![Value::Null; 12]).await;
    queue_up(&scheduler, "each", (0..15).map(|index| json!({ "tenant": index % 3 }))).await;
    tokio::join!(
        scheduler.runs_with("whole", 5, RunState::Succeeded),
        scheduler.runs_with("each", 6, RunState::Succeeded)
    );
    scheduler.process.stop().await;
    let scheduler = cluster.scheduler(&[]).await;
    assert_rate(&Vec::from_iter(&scheduler.runs_with("whole", 12, RunState::Succeeded).await), 5, Span::from_secs(2));
    let runs = scheduler.runs_with("each", 15, RunState::Succeeded).await;
    for tenant in ["0", "1", "2"] {
        let own: Vec<_> = runs.iter().filter(|run| run.params.as_ref().unwrap().at("tenant") == Some(tenant)).collect();
        assert_rate(&own, 2, Span::from_secs(2));
    }
    until("old starts to be forgotten", async || cluster.redis.keys("*:starts:*").await.is_empty()).await;
}

#[tokio::test]
async fn a_busy_tenant_starves_no_other_also_after_a_takeover() {
    let cluster = Cluster::start().await;
    let mut scheduler = cluster.scheduler(&[]).await;
    scheduler.put("job", json!({ "handler": "work", "per": { "param": "tenant", "concurrency": 2 } })).await;
    queue_up(&scheduler, "job", vec![json!({ "tenant": "big", "hold": true }); 2500]).await;
    queue_up(&scheduler, "job", (0..1800).map(|index| json!({ "tenant": index / 3 }))).await;
    until("every run to be queued", async || scheduler.job("job").await.queued == 4300).await;
    scheduler.process.kill().await;
    let (worker, scheduler) = (Recorder::start(&cluster, 16), cluster.scheduler(&[]).await);
    until("the small tenants", async || scheduler.job("job").await.totals.succeeded == 1800).await;
    assert_eq!(worker.starts().len(), 1802);
    worker.release();
    until("the big tenant", async || scheduler.job("job").await.totals.succeeded == 4300).await;
    let runs = scheduler.runs("job").await;
    let big = runs.iter().filter(|run| run.params.as_ref().unwrap().as_str().contains("big"));
    assert_eq!((most_at_once(big.flat_map(|run| &run.attempts)), worker.starts().len()), (2, 4300));
}

#[tokio::test]
async fn a_higher_priority_starts_first_whichever_replica_holds_it() {
    let cluster = Cluster::start().await;
    let (worker, schedulers) = (Recorder::start(&cluster, 1), cluster.schedulers(2).await);
    let status = schedulers[0].status().await;
    let held_by = |replica: usize, prefix: &str| {
        let is_held =
            |name: &String| status.replicas[replica].partitions.contains(&name.parse::<Name>().unwrap().partition(16));
        (0..).map(|index| format!("{prefix}-{index}")).find(is_held).unwrap()
    };
    schedulers[0].start("blocker", json!({ "handler": "work", "params": { "hold": true } })).await;
    worker.started(1).await;
    let jobs = [(held_by(0, "low"), -1), (held_by(1, "usual"), 0), (held_by(0, "high"), 5)];
    for (name, priority) in &jobs {
        schedulers[0].put(name, json!({ "handler": "work", "priority": priority, "params": { "sleep_ms": 20 } })).await;
        for _ in 0..10 {
            schedulers[0].trigger(name, Value::Null).await;
        }
    }
    worker.release();
    let starts = worker.started(31).await;
    let middle = |name: &str| starts.iter().enumerate().filter(|(_, start)| start.job == name).nth(5).unwrap().0;
    // A replica that has not yet heard of the other's demand may take a slot out of turn.
    let order: Vec<_> = starts.iter().map(|start| &start.job).collect();
    assert!(middle(&jobs[2].0) <= 8 && middle(&jobs[1].0) <= 18 && middle(&jobs[0].0) >= 24, "{order:?}");
}

#[tokio::test]
async fn each_overlap_policy_outlives_every_scheduler() {
    let (cluster, mut scheduler, worker) = Cluster::ready().await;
    let policies = ["queue", "skip", "replace", "allow"];
    for policy in policies {
        scheduler
            .start(policy, json!({ "handler": "work", "overlap": policy, "shards": 2, "params": { "hold": true } }))
            .await;
    }
    worker.started(8).await;
    scheduler.process.kill().await;
    let scheduler = cluster.scheduler(&[]).await;
    for policy in policies {
        scheduler.trigger(policy, Value::Null).await;
    }
    worker.started(12).await;
    let mut states = Vec::new();
    for policy in policies {
        states.push(scheduler.runs(policy).await.iter().map(|run| run.state.as_str()).collect::<Vec<_>>().join(" "));
    }
    assert_eq!(states, ["running queued", "running skipped", "cancelled running", "running running"]);
}
