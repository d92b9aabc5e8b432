//! The benchmark's worker process, on the public library. It answers each line of its input with one line.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tickwheel_worker::{Context, NoParams, Worker};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_util::sync::CancellationToken;

use crate::{args::BenchNodeArgs, output};

pub const GROUPS: u32 = 100;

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
    keep(Fire(params.index * context.shards() + context.shard(), context.scheduled_at().0, now_ms()));
    Ok(())
}

pub fn keep(fire: Fire) {
    FIRES.lock().expect("nothing panics under this lock").push(fire);
}

async fn note_and_wait(context: Context, params: Params) -> Result<()> {
    note(context, params).await?;
    tokio::time::sleep(Duration::from_millis(50)).await;
    Ok(())
}

async fn note_or_fail(context: Context, Params { index }: Params) -> Result<()> {
    note(context, Params { index }).await?;
    anyhow::ensure!(!index.is_multiple_of(10), "one job in ten fails");
    Ok(())
}

async fn note_and_log(context: Context, params: Params) -> Result<()> {
    (0..10).for_each(|line| context.log(format_args!("{line:99}")));
    note(context, params).await
}

async fn count(context: Context, params: Params) -> Result<()> {
    COUNTED.fetch_add(1, Ordering::Relaxed);
    if params.index.is_multiple_of(100) {
        tracing::info!("{} is about to fail {:.>1000}", context.job(), "");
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

fn worker(args: &BenchNodeArgs) -> Worker {
    let worker = Worker::from_env()
        .handler("note", note)
        .handler("note-and-wait", note_and_wait)
        .handler("note-or-fail", note_or_fail)
        .handler("note-and-log", note_and_log)
        .handler("note-timer", note_timer)
        .handler("count", count)
        .handler("hold", hold)
        .handler("list", list)
        .handler("note-item", note_item)
        .handler("sum", sum);
    let groups = (0..GROUPS).filter(|_| args.groups).map(|index| format!("group-{index}"));
    args.slots.into_iter().fold(groups.fold(worker, Worker::group), Worker::slots)
}

/// `count` gives the number of starts, and `take` those since the last. `drain` gives them once the workers have drained.
pub async fn run(args: BenchNodeArgs) -> Result<()> {
    let (fires, drain) = (|| FIRES.lock().expect("nothing panics under this lock"), CancellationToken::new());
    let answer = async {
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        while let Ok(Some(line)) = lines.next_line().await
            && line != "drain"
        {
            let _caller_gone = match line.as_str() {
                "count" => output::line(fires().len() + COUNTED.load(Ordering::Relaxed)),
                _ => output::json(&std::mem::take(&mut *fires())),
            };
        }
        drain.cancel();
        Ok(())
    };
    let working = async {
        match &args.gateway {
            Some(gateway) => super::executor::serve(gateway, &drain).await,
            None => Ok(try_join_all((0..args.workers).map(|_| worker(&args).run_until(drain.cancelled())))
                .await
                .map(drop)?),
        }
    };
    tokio::try_join!(answer, working)?;
    output::json(&*fires())
}
