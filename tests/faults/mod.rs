//! The fault run: real binaries under load while every kind of process is killed, frozen and cut off.
//!
//! `scripts/faults` runs its long form.

mod door;
mod journal;
mod members;
mod mischief;

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, future::try_join_all, stream};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use self::{door::RealDoor, members::Members, mischief::Mischief};
use crate::{
    support::*,
    workload::{Caller, Door, KINDS, number_from_env},
};

const BETWEEN_CALLERS: Duration = Duration::from_millis(120);
/// Callers that wait out an outage keep new ones away, or the backlog would grow faster than it is worked off.
const MOST_CALLERS: usize = 200;
/// Only a failing run waits this long.
const HEALING: Duration = Duration::from_secs(180);

/// A connection that a fault has broken fails once more when it is next used.
async fn read<T: serde::de::DeserializeOwned>(api: &Api, path: String) -> Result<T, String> {
    match api.send(Method::GET, &path, Value::Null).await {
        (200, answer) => Ok(serde_json::from_str(&answer.to_string()).unwrap()),
        (_, problem) => Err(problem.to_string()),
    }
}

/// The proxies need a thread besides this one, or each audit would cut every process off.
async fn run_with_faults(set_up: SetUp) {
    let (faults, seed) = (number_from_env("TICKWHEEL_FAULTS", 9), number_from_env("TICKWHEEL_SEED", 1));
    let mut random = SmallRng::seed_from_u64(seed ^ (set_up.redis as u64) << 32);
    let mut cluster = Cluster::start_on(set_up.with_quick_failover()).await;
    let mut members = Members::start(&cluster).await;
    let (apis, start) = (members.apis(), Timestamp((Timestamp::now().0 / 1000 + 5) * 1000));
    let door = RealDoor::new(&cluster, apis.clone(), start).await;
    for kind in &KINDS {
        apis[0].put(kind.name, kind.definition(&door.action(kind), start)).await;
    }
    // On a busy machine the start may have passed.
    let first_due = start.max(Timestamp((Timestamp::now().0 / 1000 + 1) * 1000));

    let (mut mischief, is_over) = (Mischief::new(&door, random.random()), Cell::new(false));
    let callers = stream::unfold(random, async |mut random| {
        tokio::time::sleep(BETWEEN_CALLERS).await;
        (!is_over.get()).then(|| (Caller { door: &door, random: SmallRng::from_rng(&mut random) }, random))
    });
    let mut calling = std::pin::pin!(callers.for_each_concurrent(MOST_CALLERS, Caller::run));
    tokio::select! {
        () = &mut calling => unreachable!("callers come until the faults are over"),
        () = mischief.make(faults, &mut cluster, &mut members) => is_over.set(true),
    }
    let end = Timestamp::now();
    door.ledger().borrow_mut().schedules = (first_due, end);
    tokio::time::timeout(HEALING, calling).await.expect("a caller gets no answer");

    for api in &apis {
        api.is_ready().await;
    }
    let healed = async || {
        let list = async |state| read::<Vec<Run>>(&apis[0], format!("runs?state={state}&limit=10000")).await;
        let failed =
            try_join_all(list("failed").await?.iter().map(|run| read(&apis[0], format!("runs/{}", run.id)))).await?;
        let (status, mut open) = (apis[0].status().await, [list("queued").await?, list("running").await?].concat());
        open.retain(|run| run.scheduled_at <= end);
        let mut ledger = door.ledger().borrow_mut();
        ledger.attempts = journal::read(&door.journal);
        ledger.take_in_failures(failed);
        ledger.check_safety().unwrap_or_else(|broken| panic!("seed {seed}: {broken}\n{}", mischief.log.join("\n")));
        ledger.check_completion().map_err(|lost| format!("{lost}; open: {open:#?}; {:?}", status.refused))?;
        (open.is_empty() && status.problems.is_empty()).ok_or(format!("{:?} {open:#?}", status.problems))
    };
    while let Err(unfinished) = healed().await {
        assert!(
            (Timestamp::now() - end).to_duration() < HEALING,
            "seed {seed}: {unfinished}\n{}",
            mischief.log.join("\n")
        );
        tokio::time::sleep(Duration::from_millis(500)).await;
    }

    let (ledger, mut fates) = (door.ledger().borrow(), BTreeMap::<String, usize>::new());
    ledger.orders.values().for_each(|order| *fates.entry(format!("{:?}", order.fate)).or_default() += 1);
    let summary = json!({
        "redis": format!("{:?}", set_up.redis), "replicas": set_up.replicas, "nats_nodes": set_up.nats_nodes,
        "seed": seed, "faults": mischief.counts,
        "orders": fates, "due_times": 2 * (end - start).0 / 1000, "attempts": ledger.attempts.len(),
        "reruns": ledger.reruns(), "given_up": ledger.given_up(), "healed_after_s": (Timestamp::now() - end).0 / 1000,
    });
    println!("{summary}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn on_standalone_servers() {
    run_with_faults(SetUp::STANDALONE).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn on_sentinel_and_a_nats_cluster() {
    run_with_faults(SetUp::SENTINEL.with_nats_cluster()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn on_redis_cluster_and_a_nats_cluster() {
    run_with_faults(SetUp::CLUSTER.with_nats_cluster()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn on_redis_cluster_with_two_replicas_each() {
    run_with_faults(SetUp::WIDE_CLUSTER).await;
}
