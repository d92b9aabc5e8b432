//! Triggers that are NATS requests.

use anyhow::Result;
use async_nats::Message;
use futures_util::StreamExt;
use serde_json::json;
use tickwheel_common::api::Via;
use tokio_util::sync::CancellationToken;

use super::message;
use crate::{
    command::{Actor, Done, Refusal},
    commander::{CONCURRENCY, Commander},
    machine::Input,
};

/// Answers calls until `stop`, and then those that it has in hand.
pub(crate) async fn serve_calls(commander: Commander, stop: CancellationToken) -> Result<()> {
    let prefix = commander.subjects.call_prefix();
    let mut calls = commander.nats.queue_subscribe(format!("{prefix}>"), "schedulers".to_owned()).await?;
    let answer = |call| answer(&commander, &prefix, call);
    calls.by_ref().take_until(stop.cancelled()).for_each_concurrent(CONCURRENCY, answer).await;
    calls.drain().await?;
    calls.for_each_concurrent(CONCURRENCY, answer).await;
    Ok(commander.nats.flush().await?)
}

async fn answer(commander: &Commander, prefix: &str, call: Message) {
    let outcome = match message::read(call.subject.strip_prefix(prefix).unwrap_or_default(), &call) {
        Ok((job, action)) => {
            commander.submit_one(&Actor::anyone(Via::Nats), job, action).await.map_err(|refusal| refusal.message)
        }
        Err(error) => Err(error),
    };
    let Some(caller) = call.reply.filter(|reply| commander.subjects.is_callers_own(reply)) else {
        return outcome
            .err()
            .into_iter()
            .for_each(|error| commander.engine.tell(Input::Garbage(format!("on {}: {error}", call.subject))));
    };
    let reply = match outcome {
        Ok(Done::Triggered(triggered)) => json!({ "run": triggered.run }),
        Ok(Done::Timers(outcomes)) if outcomes.len() == 1 => json!({ "timer": outcomes[0].1, "run": outcomes[0].2 }),
        Ok(other) => json!({ "error": Refusal::unexpected(&other).message }),
        Err(error) => json!({ "error": error }),
    };
    let _caller_times_out = commander.nats.publish(caller, reply.to_string().into()).await;
}
