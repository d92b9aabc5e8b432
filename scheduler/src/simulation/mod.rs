//! The real scheduler and worker machines, store and Lua scripts in a simulated world, where a seed decides every fault.
//!
//! Time is Tokio's paused clock, and Redis is a model in memory. `scripts/simulate` runs the long form.

mod door;
mod faults;
mod network;
mod redis_link;
mod redis_model;
mod replica;
mod trial;
mod verdict;
mod worker;
#[path = "../../../tests/workload/mod.rs"]
mod workload;
mod world;

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use tickwheel_servers::{Endpoint, Server};

use self::{
    trial::{Options, Sabotage, Summary},
    workload::number_from_env,
};

const MOST_FAILURES: usize = 10;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the seeds on all cores, until `stops` says that an outcome ends the search. Returns that seed.
fn search(
    seeds: std::ops::Range<u64>,
    options: &Options,
    stops: impl Fn(u64, Result<Summary, String>) -> bool + Sync,
) -> Option<u64> {
    let (next, found) = (AtomicU64::new(seeds.start), Mutex::new(None));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            if stops(seed, trial::run(seed, options)) {
                next.store(seeds.end, Ordering::Relaxed);
                found.lock().unwrap().get_or_insert(seed);
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    found.into_inner().unwrap()
}

#[test]
fn the_promises_hold() {
    let (first, count) = (number_from_env("TICKWHEEL_SEED", 0), number_from_env("TICKWHEEL_SEEDS", 300));
    let options = Options { prints: count == 1, ..Options::default() };
    let results = Mutex::new((BTreeMap::new(), Vec::new()));
    search(first..first + count, &options, |seed, outcome| {
        let (totals, failed) = &mut *results.lock().unwrap();
        match outcome {
            Ok(summary) => {
                summary.counts.into_iter().for_each(|(what, count)| *totals.entry(what).or_insert(0) += count)
            }
            Err(broken) => {
                eprintln!("seed {seed}: {broken}");
                failed.push(seed);
            }
        }
        failed.len() >= MOST_FAILURES
    });
    let (totals, failed) = results.into_inner().unwrap();
    println!("{count} seeds from {first}: {totals:#?}");
    assert!(failed.is_empty(), "the seeds {failed:?} failed; `scripts/simulate 1 SEED` shows what happens");
}

#[test]
fn a_seed_always_gives_the_same_events() {
    let digests = |seed| trial::run(seed, &Options::default()).unwrap().digest;
    let [first, again] = [[1, 2, 3].map(digests), std::thread::spawn(move || [1, 2, 3].map(digests)).join().unwrap()];
    assert!(first == again && first[0] != first[1], "{first:?} {again:?}");
}

#[tokio::test]
async fn the_model_answers_as_redis_does() {
    let (dir, endpoint) = (tempfile::tempdir().unwrap(), Endpoint::random().unwrap());
    let _redis = Server::redis(dir.path(), &endpoint, "appendonly no").await.unwrap();
    let options = Options { mirror: Some(endpoint.redis_url()), ..Options::default() };
    let trials = move || (0..8).try_for_each(|seed| trial::run(seed, &options).map(drop));
    assert_eq!(std::thread::spawn(trials).join().unwrap(), Ok(()));
}

fn assert_caught(sabotage: Sabotage, finding: &str) {
    let options = Options { sabotage: Some(sabotage), ..Options::default() };
    let seed = search(0..1000, &options, |_, outcome| outcome.is_err_and(|broken| broken.contains(finding)));
    println!("without the {sabotage:?}, at seed {}: {finding}", seed.expect("no seed has found it"));
}

#[test]
fn it_notices_a_missing_fence() {
    assert_caught(Sabotage::Fence, "an attempt started twice");
}

#[test]
fn it_notices_a_missing_claim_token() {
    assert_caught(Sabotage::ClaimToken, "an attempt started twice");
}

#[test]
fn it_notices_a_missing_command_id() {
    assert_caught(Sabotage::CommandId, "one cause made two runs");
}

#[test]
fn damaged_messages_bring_no_process_down() {
    let (first, count) = (number_from_env("TICKWHEEL_SEED", 0), number_from_env("TICKWHEEL_SEEDS", 30));
    let options = Options { sabotage: Some(Sabotage::Checksum), ..Options::default() };
    assert_eq!(
        search(first..first + count, &options, |_, outcome| outcome.is_err_and(|it| it == trial::PANICKED)),
        None
    );
}
