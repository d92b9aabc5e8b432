//! A scheduler replica: the real machine and store, driven as the engine drives them.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use tickwheel_common::{api::ReplicaView, wire::ProcessId};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};

use super::world::{World, millis};
use crate::{
    Tuning,
    command::{Action, Reply, Request},
    machine::{Input, Machine, Output, Ticket},
    store::Store,
};

/// A machine that asks for more steps than this in one instant would keep a core busy.
const MOST_STEPS_AT_ONCE: u32 = 500;

#[allow(clippy::large_enum_variant, reason = "nearly every event is an input")]
pub enum Event {
    Input(Input),
    Request(Arc<Request>, mpsc::UnboundedSender<Reply>),
    FeedRead,
}

struct Replica {
    world: Rc<World>,
    seat: usize,
    id: ProcessId,
    began: Instant,
    store: Store,
    tickets: BTreeMap<Ticket, mpsc::UnboundedSender<Reply>>,
    /// They end with the process.
    tasks: JoinSet<()>,
}

pub async fn keep_running(world: Rc<World>, seat: usize) {
    loop {
        let (id, store) = (world.roll(0..u64::MAX), world.store(world.routes[seat].clone()));
        let (tickets, tasks) = Default::default();
        Replica { world: world.clone(), seat, id, began: Instant::now(), store, tickets, tasks }.live().await;
        world.replicas[seat].process.take();
        sleep(world.length_of_a_fault()).await;
    }
}

impl Replica {
    async fn live(mut self) -> Option<()> {
        let world = self.world.clone();
        let seat = &world.replicas[self.seat];
        let tuning = Tuning { crowd: [0, 2, Tuning::default().crowd][world.roll(0..3) as usize], ..Tuning::default() };
        let mut machine = Machine::new(self.id, ReplicaView::default(), world.partitions, tuning);
        let (mut inbox, mut last_ticket, mut is_reading, mut idle_steps) = (seat.take(self.id), 0, false, 0);
        while !machine.has_stopped() {
            for output in machine.step(self.began.elapsed()) {
                world.survive(seat, drop).await?;
                world.trace(&seat.name, format_args!("{output:?}"));
                self.carry_out(output);
            }
            if !is_reading && !world.published.borrow().is_empty() && machine.health().reads_feeds {
                is_reading = true;
                self.spawn(async |world, seat| world.read_published(seat).await);
            }
            while self.tasks.try_join_next().is_some() {}

            let wake_at = self.began + machine.wake_at();
            idle_steps = if wake_at <= Instant::now() { idle_steps + 1 } else { 0 };
            assert!(idle_steps < MOST_STEPS_AT_ONCE, "the machine spins");
            let first = if idle_steps > 0 { None } else { timeout_at(wake_at, inbox.recv()).await.ok().flatten() };
            seat.thaw().await;
            for event in first.into_iter().chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
                let input = match event {
                    Event::Input(input) => input,
                    Event::Request(request, caller) => {
                        last_ticket += 1;
                        self.tickets.insert(last_ticket, caller);
                        Input::Request(last_ticket, request)
                    }
                    Event::FeedRead => {
                        is_reading = false;
                        continue;
                    }
                };
                world.trace(&seat.name, format_args!("<- {input:?}"));
                machine.handle(self.began.elapsed(), input);
            }
        }
        Some(())
    }

    fn spawn(&mut self, task: impl AsyncFnOnce(&Rc<World>, usize) -> Event + 'static) {
        let (world, seat) = (self.world.clone(), self.seat);
        self.tasks.spawn_local(world.clone().guard(async move { world.replicas[seat].tell(task(&world, seat).await) }));
    }

    fn carry_out(&mut self, output: Output) {
        let store = self.store.clone();
        match output {
            Output::Orders(audience, orders) => self.world.send_orders(self.seat, &audience, &orders),
            Output::Beacon(beacon) => self.world.send_beacon(self.seat, &beacon),
            Output::Reply(ticket, reply) => drop(self.tickets.remove(&ticket).expect("one reply for each").send(reply)),
            Output::Event(..) | Output::Traced(_) => unreachable!("no job asks for events or has a trace"),
            Output::Survey(request) => self.spawn(async move |world, _| {
                let survey = store.survey(&request, || world.host_time()).await;
                Event::Input(Input::Surveyed(survey.map_err(|error| error.to_string())))
            }),
            Output::Store(partition, operation) => self.spawn(async move |world, _| {
                loop {
                    match store.perform(partition, &operation).await {
                        Ok(answer) => return Event::Input(answer),
                        Err(crate::store::StoreError::Redis { .. }) => sleep(millis(world.roll(20..250))).await,
                        Err(corrupt) => panic!("{corrupt}"),
                    }
                }
            }),
            Output::Deliver(partition, triggers) => self.spawn(async move |world, seat| {
                let mut outcomes = Vec::new();
                for trigger in triggers {
                    let command = || vec![world.command(trigger.job.clone(), Action::Child(trigger.clone()))];
                    let outcome = world.submit(seat, command).await.remove(0);
                    outcomes.push((trigger, outcome));
                }
                Event::Input(Input::Delivered(partition, outcomes))
            }),
        }
    }
}
