//! The worker that the conformance suite drives, on the Rust library.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tickwheel_worker::{Context, NoParams, Result, Worker, give_up, run_again_in};

async fn describe(context: Context, params: Value) -> Result<Value> {
    Ok(json!({
        "params": params,
        "job": context.job(),
        "run_id": context.run_id(),
        "attempt": context.attempt(),
        "scheduled_at": context.scheduled_at().0,
        "key": context.key(),
        "worker": context.worker(),
        "parent": context.parent(),
        "step": context.step(),
        "shard": context.shard(),
        "shards": context.shards(),
        "item": context.item::<Value>().ok(),
        "input": context.input::<Value>("first").ok(),
        "state": context.state::<Value>()?,
        "traceparent": context.traceparent(),
    }))
}

/// What to do, in this order.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Script {
    log: Vec<String>,
    log_repeats: Option<u32>,
    progress: Option<(u64, u64)>,
    save: Option<Value>,
    await_cancel: bool,
    sleep_ms: u64,
    block_ms: u64,
    fail: Option<String>,
    give_up: Option<String>,
    again_in_ms: Option<u64>,
    result: Value,
}

async fn act(context: Context, script: Script) -> Result<Value> {
    println!("start {} {}", context.run_id(), context.attempt());
    (0..script.log_repeats.unwrap_or(1)).flat_map(|_| &script.log).for_each(|line| context.log(line));
    script.progress.into_iter().for_each(|(done, total)| context.progress(done, total));
    script.save.iter().try_for_each(|state| context.save_state(state))?;
    if script.await_cancel {
        context.cancelled().await;
        context.log("told to stop");
    }
    tokio::time::sleep(Duration::from_millis(script.sleep_ms)).await;
    tokio::task::block_in_place(|| std::thread::sleep(Duration::from_millis(script.block_ms)));
    match script {
        Script { fail: Some(reason), .. } => Err(anyhow::anyhow!(reason)),
        Script { give_up: Some(reason), .. } => Err(give_up(reason)),
        Script { again_in_ms: Some(delay), .. } if context.attempt() == 1 => {
            Err(run_again_in(Duration::from_millis(delay)))
        }
        Script { result, .. } => Ok(result),
    }
}

async fn tell_secret(context: Context, _: NoParams) -> Result<String> {
    let secret = context.secret("KEY")?;
    context.log(secret);
    Ok(secret.to_owned())
}

#[tokio::main]
async fn main() -> Result<()> {
    let worker = Worker::from_env().name("conformance").slots(4).grace(Duration::from_secs(1));
    Ok(worker.handler("describe", describe).handler("act", act).handler("tell-secret", tell_secret).run().await?)
}
