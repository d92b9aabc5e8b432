//! Failing for good, running again later, and saved state.

use std::time::Duration;

use tickwheel_common::wire::Finish;
use tickwheel_worker::{Context, NoParams, Result, give_up, run_again_in};

use crate::support::*;

#[tokio::test]
async fn a_handler_can_give_up_or_ask_to_run_again_without_using_a_retry() {
    let cluster = Cluster::start().await;
    let poll = async |context: Context, until: u32| match context.attempt() < until {
        true => Err(run_again_in(Duration::from_millis(if until == 2 { 300 } else { 0 }))),
        false => Ok("ready"),
    };
    let declined = async |_: Context, _: NoParams| -> Result<()> { Err(give_up("card declined").context("charging")) };
    let _worker = Recorder::around(cluster.library_worker().handler("poll", poll).handler("declined", declined));
    let scheduler = cluster.scheduler(&[]).await;
    let run = scheduler.ended(scheduler.start("pay", json!({ "handler": "declined", "retries": 5 })).await).await;
    assert_eq!((run.reason.as_deref(), run.attempts.len()), (Some("charging: card declined"), 1));

    let run = scheduler.ended(scheduler.start("poll", json!({ "handler": "poll", "params": 2 })).await).await;
    assert_eq!(attempt_states(&run), [AttemptState::Deferred, AttemptState::Succeeded]);
    assert!(run.attempts[1].started_at - run.attempts[0].finished_at.unwrap() >= Span(300));
    let run = scheduler.ended(scheduler.trigger("poll", json!(120)).await).await;
    assert_eq!((run.last_attempt(), run.result.unwrap().as_str()), (120, "\"ready\""));
    assert!(run.attempts.len() < 30);
}

#[tokio::test]
async fn a_shell_job_says_the_same_through_its_files() {
    let cluster = Cluster::start().await;
    let (_worker, scheduler) = (cluster.worker(&["--allow-shell"]), cluster.scheduler(&[]).await);
    let run = async |script: &str| {
        let job = json!({ "shell": format!("cd $TICKWHEEL_FILES; {script}"), "retries": 1, "backoff": "1ms" });
        scheduler.ended(scheduler.start("job", job).await).await
    };
    let declined = run("echo no such card > give-up; false").await;
    assert_eq!(attempt_states(&declined), [AttemptState::Failed]);
    assert_has(declined.reason.unwrap(), "it gave up (no such card): exit status: 1");
    let counting = "n=$(cat state.json || echo 0); echo $((n + 1)) > state.json; [ $n = 2 ] || echo 1ms > run-again-in; echo $n > result.json";
    let counted = run(counting).await;
    assert_eq!((counted.attempts.len(), counted.result.unwrap().as_str()), (3, "2"));
    assert_has(run("echo '{oops' > result.json").await.reason.unwrap(), "result.json cannot be kept: this is not JSON");
    assert_has(run("seq -s '' 9999 > state.json").await.reason.unwrap(), "the limit is 16384");
    assert_has(run("seq -s '' 2000000 > result.json").await.reason.unwrap(), "result.json is too large");
    assert_eq!(scheduler.job("job").await.state.unwrap().as_str(), "3");
}

#[tokio::test]
async fn saved_state_lasts_over_takeovers_and_only_the_attempt_that_holds_the_run_writes_it() {
    let cluster = Cluster::start().await;
    let mut scheduler = cluster.scheduler(&[]).await;
    let id = scheduler.start("job", json!({ "handler": "work", "lost_after": "2s" })).await;
    let mut stale = ScriptedWorker::join(&cluster).await;
    stale.claim(id, 1).await.unwrap();
    let count = async |context: Context, _: NoParams| context.save_state(&(context.state::<u32>()?.unwrap_or(0) + 1));
    tokio::spawn(cluster.library_worker().handler("work", count).run_until(std::future::pending()));
    assert_eq!(scheduler.ended(id).await.attempts.len(), 2);
    let late = Finish { save: Some("99".to_owned()), ..Finish::new(id, 1, AttemptState::Succeeded) };
    stale.report(|report| report.results.push(late)).await;
    stale.hears(|orders| (orders.confirmed == [1]).then_some(())).await;
    scheduler.process.kill().await;
    let scheduler = cluster.scheduler(&[]).await;
    scheduler.ended(scheduler.trigger("job", Value::Null).await).await;
    assert_eq!(scheduler.job("job").await.state.unwrap().as_str(), "2");
}
