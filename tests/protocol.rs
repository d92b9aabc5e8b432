//! What schedulers do with repeated, late and missing messages.

use tickwheel_common::wire::Claim;

use crate::support::*;

async fn one_queued_run() -> (Cluster, Scheduler, RunId) {
    let cluster = Cluster::start().await;
    let scheduler = cluster.scheduler(&[]).await;
    let id = scheduler.start("job", json!({ "handler": "work", "lost_after": "2s" })).await;
    (cluster, scheduler, id)
}

async fn lost(scheduler: &Scheduler, id: RunId) {
    scheduler.run_when(id, |run| run.attempts.last().is_some_and(|last| last.state == AttemptState::Lost)).await;
}

#[tokio::test]
async fn only_the_granted_token_gets_the_grant_again_also_from_the_next_holder() {
    let cluster = Cluster::start().await;
    let mut scheduler = cluster.scheduler(&[]).await;
    let id = scheduler.start("job", json!({ "handler": "work", "lost_after": "1h" })).await;
    let (mut winner, mut rival) = (ScriptedWorker::join(&cluster).await, ScriptedWorker::join(&cluster).await);
    assert_eq!(winner.claim(id, 1).await.unwrap().attempt, 1);
    assert!(winner.claim(id, 2).await.is_none() && rival.claim(id, 1).await.is_none());
    scheduler.process.kill().await;
    let scheduler = cluster.schedulers(1).await.remove(0);
    assert_eq!(winner.claim(id, 1).await.unwrap().attempt, 1);

    rival.finish(id, 1, AttemptState::Failed).await;
    winner.finish(id, 1, AttemptState::Succeeded).await;
    winner.finish(id, 1, AttemptState::Failed).await;
    assert!(winner.claim(id, 1).await.is_none());
    assert_eq!(attempt_states(&scheduler.run(id).await), [AttemptState::Succeeded]);
}

#[tokio::test]
async fn a_late_result_counts_while_no_other_attempt_is_granted() {
    let (cluster, scheduler, id) = one_queued_run().await;
    let mut worker = ScriptedWorker::join(&cluster).await;
    worker.claim(id, 1).await.unwrap();
    lost(&scheduler, id).await;
    worker.finish(id, 1, AttemptState::Succeeded).await;
    let run = scheduler.run(id).await;
    assert_eq!((run.state, attempt_states(&run)), (RunState::Succeeded, vec![AttemptState::Succeeded]));
}

#[tokio::test]
async fn a_superseded_attempt_is_told_to_stop_and_its_result_is_ignored() {
    let (cluster, scheduler, id) = one_queued_run().await;
    let mut old = ScriptedWorker::join(&cluster).await;
    old.claim(id, 1).await.unwrap();
    lost(&scheduler, id).await;
    let new = Recorder::start(&cluster, 1);
    assert_eq!(new.started(1).await[0].attempt, 2);
    old.heartbeat(2, &[Claim { run: id, token: 1 }]).await;
    old.hears(|orders| (orders.stop == [1]).then_some(())).await;
    old.finish(id, 1, AttemptState::Failed).await;
    assert_eq!(attempt_states(&scheduler.ended(id).await), [AttemptState::Lost, AttemptState::Succeeded]);
}

#[tokio::test]
async fn a_heartbeat_loses_an_attempt_only_if_it_was_sent_after_the_claim() {
    let (cluster, scheduler, id) = one_queued_run().await;
    let mut worker = ScriptedWorker::join(&cluster).await;
    worker.claim(id, 1).await.unwrap();
    worker.heartbeat(1, &[]).await;
    assert_eq!(worker.claim(id, 1).await.unwrap().attempt, 1);
    worker.heartbeat(2, &[]).await;
    assert_eq!(worker.claim(id, 2).await.unwrap().attempt, 2);
    assert_has(scheduler.run(id).await.attempts[0].error.as_ref().unwrap(), "gave the claim up");
}

#[tokio::test]
async fn a_run_that_keeps_losing_its_attempts_ends() {
    let (cluster, scheduler, id) = one_queued_run().await;
    let mut worker = ScriptedWorker::join(&cluster).await;
    for token in 1..=5 {
        worker.claim(id, token).await.unwrap();
        worker.finish(id, token, AttemptState::Lost).await;
    }
    assert_has(scheduler.ended(id).await.reason.unwrap(), "5 attempts were lost");
}

#[tokio::test]
async fn an_unanswered_offer_goes_to_another_worker() {
    let (cluster, scheduler, id) = one_queued_run().await;
    let mut deaf = ScriptedWorker::join(&cluster).await;
    deaf.report(|report| report.free = 1000).await;
    assert_eq!(deaf.hears(|orders| orders.offer).await.runs, [id]);
    let _worker = Recorder::start(&cluster, 1);
    assert_eq!(attempt_states(&scheduler.ended(id).await), [AttemptState::Succeeded]);
}

#[tokio::test]
async fn workers_that_are_in_the_queue_group_and_take_nothing_hold_up_no_run() {
    let (cluster, scheduler, worker) = Cluster::ready().await;
    let nats = cluster.nats_client().await;
    let mut members = Vec::new();
    for _ in 0..4 {
        members.push(nats.queue_subscribe("tickwheel.offer.default", "workers".to_owned()).await.unwrap());
    }
    let mut idle = ScriptedWorker::join(&cluster).await;
    scheduler.put_many(50, json!({ "handler": "work", "every": "1s" })).await;
    let boasting = async {
        for second in 0..usize::MAX {
            idle.heartbeat(1, &[]).await;
            idle.report(|report| (report.free, report.listening) = (1000, true)).await;
            worker.started(50 * second + 1).await;
        }
    };
    tokio::select! {
        () = boasting => unreachable!(),
        _ = worker.started(250) => {}
    }
    assert!(worker.starts().iter().all(|start| start.attempt == 1));
}

#[tokio::test]
async fn a_repeat_of_a_refused_claim_is_refused_too() {
    let (cluster, scheduler, id) = one_queued_run().await;
    let mut worker = ScriptedWorker::join(&cluster).await;
    scheduler.pause("job").await;
    assert!(worker.claim(id, 1).await.is_none());
    scheduler.resume("job").await;
    assert!(worker.claim(id, 1).await.is_none());
    assert_eq!(worker.claim(id, 2).await.unwrap().attempt, 1);
}
