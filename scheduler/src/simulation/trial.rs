//! One seed's story: set-up, some seconds of callers and faults, healing, and the verdict.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, rc::Rc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use rand::{SeedableRng, rngs::SmallRng};
use tickwheel_common::Span;
use tokio::{task::LocalSet, time::sleep};

use super::{
    faults, replica, verdict, worker,
    workload::{Ask, Caller, Door, KINDS},
    world::{SCHEDULES, World, millis},
};

/// By then every promise has to be kept.
const HEALING: Span = Span::from_secs(300);

pub const PANICKED: &str = "a process panicked";

/// A safeguard to take out, to show that the simulation can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// `commit.lua` does not look at the lease.
    Fence,
    /// A grant is for a run, and not for one claim of it.
    ClaimToken,
    /// Each try of a command is a new one.
    CommandId,
    /// Bytes of messages change on their way. Nothing is promised then, but that no process fails.
    Checksum,
}

#[derive(Default)]
pub struct Options {
    pub sabotage: Option<Sabotage>,
    pub prints: bool,
    /// A real Redis, which has to give the same answers as the model.
    pub mirror: Option<String>,
}

pub struct Summary {
    /// Of every message and its time.
    pub digest: u64,
    pub counts: BTreeMap<&'static str, u64>,
}

pub fn run(seed: u64, options: &Options) -> Result<Summary, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let world = Rc::new(World::new(seed, options));
        let outcome = tokio::select! {
            biased;
            () = world.has_panicked.notified() => return Err(PANICKED.to_owned()),
            broken = watch(&world) => Err(broken),
            outcome = AssertUnwindSafe(story(&world)).catch_unwind() => outcome.unwrap_or(Err("a check panicked".to_owned())),
        };
        world.ledger.borrow().check_safety().and(outcome).map(|()| world.summary())
    })
}

async fn watch(world: &World) -> String {
    loop {
        sleep(Duration::from_secs(4)).await;
        if world.sabotage == Some(Sabotage::Checksum) {
            sleep((SCHEDULES.1 - world.now()).to_duration() * 2).await;
            return "no promise holds".to_owned();
        }
        if let Err(broken) = world.ledger.borrow().check_safety() {
            return broken;
        }
        if world.now() > SCHEDULES.1 + HEALING {
            return format!("it has not healed: {}", world.unfinished.borrow());
        }
    }
}

async fn story(world: &Rc<World>) -> Result<(), String> {
    (0..world.replicas.len()).for_each(|seat| world.spawn(replica::keep_running(world.clone(), seat)));
    (0..world.workers.len()).for_each(|seat| world.spawn(worker::keep_running(world.clone(), seat)));
    join_all(KINDS.iter().map(|kind| world.insist(kind.name, Ask::Create))).await;
    assert!(world.now() < SCHEDULES.0);

    world.set_calm(false);
    let caller = || Caller { door: world, random: SmallRng::seed_from_u64(world.roll(0..u64::MAX)) };
    let at_some_time = || sleep(millis(world.roll(0..(SCHEDULES.1 - world.now()).0 as u64)));
    let errands = (0..world.roll(10..60)).map(|_| at_some_time().then(|()| caller().run()));
    // More runs than a queue's window holds, so that some wait in Redis alone.
    let flood = async {
        at_some_time().await;
        join_all((0..if world.chance(0.1) { 150 } else { 0 }).map(async |_| caller().trigger("plain").await)).await;
    };
    let trouble = async {
        join_all((0..world.roll(1..8)).map(|_| at_some_time().then(|()| faults::make_one(world)))).await;
        sleep((SCHEDULES.1 - world.now()).to_duration()).await;
        world.set_calm(true);
    };
    tokio::join!(join_all(errands), flood, trouble);

    let store = world.store_for_checks();
    while let Err(unfinished) = verdict::check_healed(world, &store).await {
        *world.unfinished.borrow_mut() = unfinished;
        sleep(Duration::from_secs(1)).await;
    }
    verdict::check_history(world, &store).await
}
