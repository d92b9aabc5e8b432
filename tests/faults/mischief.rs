//! The faults. Schedulers, workers, Redis and NATS each have one at a time, and do not wait for one another.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use tokio::time::sleep;

use super::{
    door::RealDoor,
    members::{Member, Members},
};
use crate::{support::*, workload::Door};

/// A worker that is silenced for less than this is back before its attempts count as lost.
const HARMLESS: Duration = Duration::from_millis(2000);
/// How long it takes a worker to be heard again.
const RECOVERY: Span = Span::from_secs(4);
/// How long it takes until writes wait for a replica of a cluster that has returned.
const RECOUNT: Duration = Duration::from_secs(1);

pub struct Mischief<'a> {
    door: &'a RealDoor,
    seed: u64,
    pub log: Vec<String>,
    pub counts: BTreeMap<String, u64>,
}

/// The choices of one tier of processes, and the record that all tiers share.
struct Dice<'a, 'b> {
    tier: &'static str,
    random: SmallRng,
    record: &'a RefCell<&'a mut Mischief<'b>>,
    total: u64,
}

impl Dice<'_, '_> {
    /// Waits for the next fault, and says which it is and how long it lasts.
    async fn next(&mut self, faults: &[&'static str]) -> Option<(&'static str, Duration)> {
        sleep(Duration::from_millis(self.random.random_range(500..5000))).await;
        let fault = *faults.choose(&mut self.random)?;
        let longest = if self.random.random_bool(0.3) { 8000 } else { 2000 };
        let (length, mut record) =
            (Duration::from_millis(self.random.random_range(0..longest)), self.record.borrow_mut());
        (record.counts.values().sum::<u64>() < self.total).then(|| {
            record.log.push(format!("{} {}: {fault} for {length:?}", Timestamp::now(), self.tier));
            *record.counts.entry(format!("{}: {fault}", self.tier)).or_default() += 1;
            (fault, length)
        })
    }

    fn index(&mut self, count: usize) -> usize {
        self.random.random_range(0..count)
    }

    fn note_disturbance(&self, worker: &str, from: Timestamp) {
        let door = self.record.borrow().door;
        door.ledger().borrow_mut().disturbances.push((worker.to_owned(), from, Timestamp::now() + RECOVERY));
    }
}

impl<'a> Mischief<'a> {
    pub fn new(door: &'a RealDoor, seed: u64) -> Self {
        Self { door, seed, log: Vec::new(), counts: BTreeMap::new() }
    }

    /// Makes `total` faults, and mends each.
    pub async fn make(&mut self, total: u64, cluster: &mut Cluster, members: &mut Members) {
        let (mut random, names) =
            (SmallRng::seed_from_u64(self.seed), members.workers.iter().map(|it| it.name.clone()));
        let (names, record) = (Vec::from_iter(names), RefCell::new(self));
        let mut dice = |tier| Dice { tier, random: SmallRng::from_rng(&mut random), record: &record, total };
        tokio::join!(
            trouble_schedulers(dice("scheduler"), &mut members.schedulers),
            trouble_workers(dice("worker"), &mut members.workers),
            trouble_redis(dice("Redis"), &mut cluster.redis),
            trouble_nats(dice("NATS"), &mut cluster.nats, &names),
        );
    }
}

async fn trouble_member(member: &mut Member, fault: &str, length: Duration) {
    let proxies = if fault == "cut off from Redis" { member.to_redis.as_slice() } else { &member.to_nats };
    match fault {
        "kill" | "restart" => {
            if fault == "kill" {
                member.process.kill().await;
                sleep(length).await;
            } else {
                member.process.signal(SIGTERM);
                // A worker drains for as long as no scheduler can confirm its results.
                member.process.ended().await;
            }
            member.start_again();
        }
        "freeze" => {
            member.process.signal(SIGSTOP);
            sleep(length).await;
            member.process.signal(SIGCONT);
        }
        _ => {
            proxies.iter().for_each(|proxy| proxy.cut(true));
            sleep(length).await;
            proxies.iter().for_each(|proxy| proxy.cut(false));
        }
    }
}

async fn trouble_schedulers(mut dice: Dice<'_, '_>, schedulers: &mut [Member]) {
    let mut faults = vec!["kill", "kill all", "restart", "freeze", "cut off from NATS"];
    faults.extend(schedulers[0].to_redis.as_ref().map(|_| "cut off from Redis"));
    while let Some((fault, length)) = dice.next(&faults).await {
        if fault == "kill all" {
            futures_util::future::join_all(schedulers.iter_mut().map(|it| trouble_member(it, "kill", length))).await;
        } else {
            trouble_member(&mut schedulers[dice.index(schedulers.len())], fault, length).await;
        }
    }
}

async fn trouble_workers(mut dice: Dice<'_, '_>, workers: &mut [Member]) {
    while let Some((fault, length)) = dice.next(&["kill", "restart", "freeze", "cut off from NATS"]).await {
        let (worker, from) = (&mut workers[dice.index(workers.len())], Timestamp::now());
        trouble_member(worker, fault, length).await;
        if fault == "kill" || fault != "restart" && length > HARMLESS {
            dice.note_disturbance(&worker.name, from);
        }
    }
}

async fn trouble_node(node: &mut Node, fault: &str, length: Duration) {
    if fault.starts_with("freeze") {
        node.signal(SIGSTOP);
        sleep(length).await;
        return node.signal(SIGCONT);
    }
    if fault == "restart" {
        node.end_by(SIGTERM).await
    } else {
        node.kill().await
    }
    sleep(length).await;
    node.start().await;
}

async fn trouble_redis(mut dice: Dice<'_, '_>, redis: &mut Redis) {
    let faults: &[_] = match redis.set_up.redis {
        RedisKind::Standalone => &["kill", "restart", "freeze"],
        RedisKind::Sentinel => &[
            "kill",
            "freeze",
            "fail over",
            "kill a replica",
            "freeze a replica",
            "kill a Sentinel",
            "cut off",
            "cut off with a replica",
            "cut a replica off",
            "lock a scheduler out",
        ],
        RedisKind::Cluster => &[
            "kill",
            "freeze",
            "fail over",
            "kill a replica",
            "freeze a replica",
            "move a slot",
            "cut a replica off",
            "promote a replica by force",
            "lock a scheduler out",
        ],
    };
    while let Some((fault, length)) = dice.next(faults).await {
        redis.is_whole().await;
        let primaries = redis.primaries().await.unwrap();
        let replicas = Vec::from_iter((0..redis.nodes.len()).filter(|index| !primaries.contains(index)));
        let primary = primaries[dice.index(primaries.len())];
        match fault {
            "fail over" => redis.fail_over(primary).await,
            "move a slot" => {
                let job =
                    ["plain", "tick", "graph", "limited"][dice.index(4)].parse::<tickwheel_common::Name>().unwrap();
                let tag = if dice.index(5) == 0 { "{all}".to_owned() } else { format!("{{{}}}", job.partition(16)) };
                redis.move_slot(&tag, length / 16).await;
            }
            "lock a scheduler out" => {
                let user = Redis::USERS[dice.index(Redis::USERS.len())];
                redis.tell_all(&["ACL", "SETUSER", user, "off"]).await;
                redis.tell_all(&["CLIENT", "KILL", "USER", user]).await;
                sleep(length).await;
                redis.tell_all(&["ACL", "SETUSER", user, "on"]).await;
            }
            "cut off" | "cut off with a replica" | "cut a replica off" => {
                let replica = replicas[dice.index(replicas.len())];
                let side = match fault {
                    "cut off" => vec![primary],
                    "cut off with a replica" => vec![primary, replica],
                    _ => vec![replica],
                };
                redis.hide_from_sentinels(&side).await;
                redis.cut_replication(&side).await;
                sleep(length).await;
                redis.mend_cuts().await;
            }
            "promote a replica by force" => {
                sleep(RECOUNT).await;
                let own = redis.replicas_of(primary).await;
                redis.promote_by_force(own[dice.index(own.len())]).await;
            }
            "kill a Sentinel" => trouble_node(&mut redis.sentinels[dice.index(3)], fault, length).await,
            "kill a replica" | "freeze a replica" => {
                trouble_node(&mut redis.nodes[replicas[dice.index(replicas.len())]], fault, length).await;
            }
            _ => trouble_node(&mut redis.nodes[primary], fault, length).await,
        }
        redis.is_whole().await;
    }
}

async fn trouble_nats(mut dice: Dice<'_, '_>, nats: &mut Nats, workers: &[String]) {
    let (count, may_freeze_long) = (nats.nodes.len(), nats.survives_a_frozen_leader().await);
    while let Some((fault, length)) = dice.next(&["kill", "restart", "freeze"]).await {
        let length = if fault == "freeze" && !may_freeze_long { length.min(HARMLESS) } else { length };
        let from = Timestamp::now();
        trouble_node(&mut nats.nodes[dice.index(count)], fault, length).await;
        // The other nodes serve on, so it cuts off the workers that are connected to it.
        if count > 1 && fault == "freeze" && length > HARMLESS {
            workers.iter().for_each(|worker| dice.note_disturbance(worker, from));
        }
        nats.is_whole().await;
    }
}
