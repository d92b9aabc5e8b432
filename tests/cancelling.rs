//! Cancelling queued and running work.

use crate::{builtin_jobs::has_ended, support::*};

#[tokio::test]
async fn any_replica_cancels_a_queued_run_wherever_it_waits_and_a_running_one() {
    let cluster = Cluster::start().await;
    let (worker, schedulers) = (Recorder::start(&cluster, 1), cluster.schedulers(2).await);
    let running =
        schedulers[0].start("job", json!({ "handler": "work", "retries": 3, "params": { "hold": true } })).await;
    worker.started(1).await;
    let mut queued = Vec::new();
    for _ in 0..100 {
        queued.push(schedulers[0].trigger("job", json!({})).await);
    }
    for (index, scheduler) in [(0, 0), (30, 1), (90, 0), (99, 1), (99, 0)] {
        assert_eq!(schedulers[scheduler].cancel(queued[index]).await.state, RunState::Cancelled);
    }
    cluster.cli(&schedulers[1], &["cancel", &running.to_string()]).await.success();
    let run = schedulers[0].ended(running).await;
    assert_eq!((run.state, attempt_states(&run)), (RunState::Cancelled, vec![AttemptState::Cancelled]));
    schedulers[0].runs_with("job", 96, RunState::Succeeded).await;
    assert_eq!((worker.starts().len(), schedulers[0].status().await.queued), (97, 0));
    assert_has(
        cluster.cli(&schedulers[0], &["cancel", &queued[1].to_string()]).await.failure(1),
        "has already ended, as succeeded",
    );
}

#[tokio::test]
async fn cancelling_a_run_ends_all_its_tasks_even_if_the_scheduler_dies_next() {
    let cluster = Cluster::start().await;
    let (worker, mut scheduler) = (Recorder::start(&cluster, 2), cluster.scheduler(&[]).await);
    let steps =
        json!({ "wide": { "handler": "work", "shards": 3000 }, "next": { "handler": "work", "after": "wide" } });
    let id = scheduler.start("job", json!({ "steps": steps, "params": { "hold": true }, "on_failure": "job" })).await;
    worker.started(2).await;
    scheduler.cancel(id).await;
    scheduler.process.kill().await;
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.runs_with("job", 1, RunState::Cancelled).await;
    let (run, status) = (scheduler.run(id).await, scheduler.status().await);
    assert!(run.tasks.len() == 3000 && run.tasks.iter().all(|task| task.state == RunState::Cancelled));
    assert_eq!((worker.starts().len(), status.queued, status.running, status.refused_total), (2, 0, 0, 0));
}

/// Leaves a child in the group and one outside it. Both note SIGTERM and go on.
const STUBBORN: &str = r#"echo 'trap "echo >> termed" TERM; echo $$ >> pids; while :; do sleep 0.05; done' > child
    sh child & setsid sh child & wait"#;

#[tokio::test]
async fn a_whole_process_tree_gets_sigterm_and_after_the_grace_sigkill() {
    let cluster = Cluster::start().await;
    let (_worker, scheduler) = (cluster.worker(&["--allow-shell", "--grace", "1s"]), cluster.scheduler(&[]).await);
    let id = scheduler.start("job", json!({ "shell": STUBBORN, "overlap": "queue" })).await;
    let pids = cluster.lines("pids", 2).await;
    let next = scheduler.start("job", json!({ "shell": "true", "overlap": "queue" })).await;
    let cancelled_at = Timestamp::now();
    assert_has(scheduler.cancel(id).await.reason.unwrap(), "told to stop");
    let ended_at = scheduler.ended(id).await.finished_at.unwrap();
    assert_eq!(cluster.lines("termed", 2).await.len(), 2);
    assert!(ended_at - cancelled_at >= Span::from_secs(1) && has_ended(&pids[0]).await && has_ended(&pids[1]).await);
    assert!(scheduler.ended(next).await.attempts[0].started_at >= ended_at);
}

#[tokio::test]
async fn no_child_and_no_folder_outlives_a_worker_that_is_killed() {
    let cluster = Cluster::start().await;
    let (mut worker, scheduler) = (cluster.worker(&["--allow-shell"]), cluster.scheduler(&[]).await);
    scheduler.start("job", json!({ "shell": format!("echo $TICKWHEEL_FILES > folder; {STUBBORN}") })).await;
    let (pids, folder) = (cluster.lines("pids", 2).await, cluster.lines("folder", 1).await.remove(0));
    worker.kill().await;
    until("the children to end", async || has_ended(&pids[0]).await && has_ended(&pids[1]).await).await;
    until("the folder to go", async || !std::fs::exists(&folder).unwrap()).await;
}
