//! A worker: the real machine, with handlers that only take time and note it in the ledger.

use std::{collections::BTreeMap, rc::Rc};

use tickwheel_common::{
    Name, Span,
    action::Capability,
    run::RunId,
    wire::{Grant, Orders, Profile, Report, Token},
};
use tickwheel_worker::machine::{Effect, Ending, Fate, Machine};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    faults::span,
    trial::Sabotage,
    workload::{Attempt, Kind, Params, RESULT},
    world::{World, millis},
};

pub const HANDLER: &str = "work";

#[allow(clippy::large_enum_variant, reason = "nearly every event is an order")]
pub enum Event {
    Orders(Orders),
    Drain,
}

pub async fn keep_running(world: Rc<World>, seat: usize) {
    loop {
        if live(&world, seat).await.is_none() {
            world.note_disturbance(seat, Span(0));
        }
        world.workers[seat].process.take();
        world.network.listeners.borrow_mut().remove(&seat);
        sleep(world.length_of_a_fault()).await;
    }
}

async fn live(world: &Rc<World>, index: usize) -> Option<()> {
    let (seat, id, began) = (&world.workers[index], world.roll(0..u64::MAX), Instant::now());
    let profile = Profile {
        name: seat.name.as_str().into(),
        groups: vec![Name::DEFAULT_GROUP],
        can_run: vec![Capability::Handler(HANDLER.into())],
        slots: world.roll(3..12) as u32,
    };
    let (mut machine, mut inbox, now) =
        (Machine::new(id, profile), seat.take(id), || began.elapsed().as_millis() as u64);
    // For each attempt: when and how it ends, and its place in the ledger.
    let mut running = BTreeMap::<Token, (u64, Fate, usize)>::new();
    let mut claims = (world.sabotage == Some(Sabotage::ClaimToken)).then(Tokenless::default);
    while !machine.is_drained() {
        for effect in machine.poll(now()) {
            world.survive(seat, |length| world.note_disturbance(index, span(length))).await?;
            world.trace(&seat.name, format_args!("{effect:?}"));
            match effect {
                Effect::Send(to, mut report) => {
                    claims.iter_mut().for_each(|claims| claims.blur(&mut report));
                    world.send_report(index, to, &report);
                }
                Effect::Start(run, grant) => {
                    let fate = match (grant.job.as_str(), grant.attempt) {
                        ("flaky", 1) => Fate::Failed("as planned".to_owned(), None),
                        _ => Fate::Succeeded(Some(RESULT.to_owned())),
                    };
                    let end = now() + Kind::of(grant.job.as_str()).takes_ms;
                    running.insert(grant.token, (end, fate, note_start(world, &seat.name, run, &grant)));
                }
                Effect::Stop(token) => {
                    let (end, fate, _) = running.get_mut(&token).expect("only what runs is stopped");
                    (*end, *fate) = (now() + world.roll(0..50), Fate::Stopped);
                }
                Effect::Listen(true) => drop(world.network.listeners.borrow_mut().insert(index)),
                Effect::Listen(false) => drop(world.network.listeners.borrow_mut().remove(&index)),
            }
        }
        let wake_at = running.values().map(|&(end, ..)| end).fold(machine.wake_at(), u64::min);
        let first = timeout_at(began + millis(wake_at), inbox.recv()).await.ok().flatten();
        seat.thaw().await;
        for (token, (_, fate, place)) in running.extract_if(.., |_, (end, ..)| *end <= now()) {
            world.ledger.borrow_mut().attempts[place].ended = Some((world.now(), matches!(fate, Fate::Succeeded(_))));
            machine.on_ended(now(), token, Ending { fate, save: None });
        }
        for event in first.into_iter().chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
            match event {
                Event::Orders(mut orders) => {
                    claims.iter().for_each(|claims| claims.spread(&mut orders));
                    machine.on_orders(now(), orders);
                }
                Event::Drain => machine.set_draining(now(), true),
            }
        }
    }
    world.send_report(index, None, &machine.farewell(now()));
    Some(())
}

fn note_start(world: &World, worker: &str, run: RunId, grant: &Grant) -> usize {
    let (task, attempts) = (grant.task.as_deref(), &mut world.ledger.borrow_mut().attempts);
    attempts.push(Attempt {
        job: grant.job.to_string(),
        run: task.map_or(run, |task| task.run),
        step: task.and_then(|task| task.step.as_ref()).map_or_default(Name::to_string),
        shard: task.map_or(0, |task| task.shard),
        number: grant.attempt,
        worker: worker.to_owned(),
        scheduled_at: grant.scheduled_at,
        params: grant.params.as_ref().map_or_else(Params::default, |params| Params::read(params.as_str())),
        parent: grant.parent,
        started: world.now(),
        ended: None,
    });
    attempts.len() - 1
}

/// Makes all of a worker's claims of one run look alike, as they would with no tokens.
#[derive(Default)]
struct Tokenless(BTreeMap<RunId, Vec<Token>>);

impl Tokenless {
    fn blur(&mut self, report: &mut Report) {
        for claim in &mut report.claims {
            let tokens = self.0.entry(claim.run).or_default();
            tokens.push(claim.token);
            claim.token = tokens[0];
        }
    }

    fn spread(&self, orders: &mut Orders) {
        for grant in std::mem::take(&mut orders.grants) {
            let tokens = self.0.values().filter(|tokens| tokens[0] == grant.token).flatten();
            orders.grants.extend(tokens.map(|&token| Grant { token, ..grant.clone() }));
        }
    }
}
