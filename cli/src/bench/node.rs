//! The benchmark's worker process, on the public library. It answers each line of its input with one line.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tickwheel_worker::{Context, NoParams, Worker};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::output;

/// A handler's start: its job, and the scheduled and actual times in milliseconds since 1970.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fire(pub u32, pub i64, pub f64);

#[derive(Serialize, Deserialize)]
pub struct Params {
    pub index: u32,
}

static FIRES: Mutex<Vec<Fire>> = Mutex::new(Vec::new());

/// Starts that are only counted, so that the worker's memory is its own.
static COUNTED: AtomicUsize = AtomicUsize::new(0);

pub fn now_ms() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * 1e3
}

/// A timer's key is a letter and its index.
async fn note_timer(context: Context, _: NoParams) -> Result<()> {
    let index = context.key().and_then(|key| key.get(1..)).unwrap_or_default().parse()?;
    note(context, Params { index }).await
}

async fn note(context: Context, params: Params) -> Result<()> {
    let fire = Fire(params.index, context.scheduled_at().0, now_ms());
    FIRES.lock().expect("nothing panics under this lock").push(fire);
    Ok(())
}

async fn count(context: Context, params: Params) -> Result<()> {
    COUNTED.fetch_add(1, Ordering::Relaxed);
    if params.index.is_multiple_of(100) {
        tracing::info!("{} is about to fail", context.job());
        anyhow::bail!("one job in a hundred fails");
    }
    Ok(())
}

/// A step that gives a list of as many items as its params say.
async fn list(_: Context, params: Params) -> Result<Vec<u32>> {
    Ok((0..params.index).collect())
}

async fn note_item(context: Context, _: NoParams) -> Result<u32> {
    let index = context.item()?;
    note(context, Params { index }).await.map(|()| index)
}

async fn sum(context: Context, _: NoParams) -> Result<u64> {
    Ok(context.input::<Vec<u64>>("each")?.into_iter().sum())
}

async fn hold(context: Context, params: Params) -> Result<()> {
    note(context, params).await?;
    std::future::pending().await
}

/// `count` gives the number of starts, and `dump` the starts. `drain` gives them once the worker has drained.
pub async fn run(slots: Option<u32>) -> Result<()> {
    let worker = Worker::from_env()
        .handler("note", note)
        .handler("note-timer", note_timer)
        .handler("count", count)
        .handler("hold", hold)
        .handler("list", list)
        .handler("note-item", note_item)
        .handler("sum", sum);
    let fires = || FIRES.lock().expect("nothing panics under this lock");
    let answer = async {
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        while let Ok(Some(line)) = lines.next_line().await
            && line != "drain"
        {
            let _caller_gone = if line == "count" {
                output::line(fires().len() + COUNTED.load(Ordering::Relaxed))
            } else {
                output::json(&*fires())
            };
        }
    };
    slots.into_iter().fold(worker, Worker::slots).run_until(answer).await?;
    output::json(&*fires())
}
