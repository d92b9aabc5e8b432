//! What befalls processes, links and clocks.

use std::time::Duration;

use tickwheel_common::Span;
use tokio::time::{Instant, sleep};

use super::{
    replica, worker,
    world::{Seat, World, millis},
};
use crate::machine::Input;

const HOUR: Span = Span::from_secs(3600);

impl World {
    /// Most are over within a lease or two, and some outlast a worker's timeout.
    pub fn length_of_a_fault(&self) -> Duration {
        millis(self.roll(0..if self.chance(0.35) { 8000 } else { 2000 }))
    }

    /// Comes before each thing that a process does. It may stall, and gives nothing if the process crashes instead.
    pub async fn survive<E>(&self, seat: &Seat<E>, on_stall: impl FnOnce(Duration)) -> Option<()> {
        if seat.is_doomed.take() || self.mischance(self.mishaps) {
            self.count("crashes");
            self.trace(&seat.name, format_args!("crashes"));
            return None;
        }
        if self.mischance(self.mishaps) {
            on_stall(self.stall(seat));
        }
        seat.thaw().await;
        Some(())
    }

    fn stall<E>(&self, seat: &Seat<E>) -> Duration {
        self.afflict(&seat.name, "stalls", |until| seat.frozen_until.set(until.max(seat.frozen_until.get())))
    }

    fn cut<E>(&self, seat: &Seat<E>) -> Duration {
        self.afflict(&seat.name, "cuts from NATS", |until| seat.cut_until.set(until.max(seat.cut_until.get())))
    }

    fn afflict(&self, who: &str, what: &'static str, last_until: impl FnOnce(Instant)) -> Duration {
        let length = self.length_of_a_fault();
        self.count(what);
        self.trace(who, format_args!("{what} for {length:?}"));
        last_until(Instant::now() + length);
        length
    }

    /// Within the skew that replicas accept, so that they follow it.
    fn step_clocks(&self, hosts: Span, redis: Span) {
        self.trace("clocks", format_args!("hosts' are ahead by {}, Redis's by {}", hosts.0, redis.0));
        self.host_offset.set(hosts);
        self.redis.set_offset(redis);
        let ahead = &mut self.ledger.borrow_mut().clock_ahead;
        *ahead = redis.max(*ahead);
    }
}

pub fn span(length: Duration) -> Span {
    Span(length.as_millis() as i64)
}

pub async fn make_one(world: &World) {
    let [replica, worker] =
        [world.replicas.len(), world.workers.len()].map(|count| world.roll(0..count as u64) as usize);
    let small_step = Span(world.roll(0..8000) as i64 - 4000);
    match world.roll(0..15) {
        0 | 1 => world.replicas[replica].is_doomed.set(true),
        2 => {
            world.count("orderly stops");
            world.replicas[replica].tell(replica::Event::Input(Input::Stop));
        }
        3 | 4 => drop(world.stall(&world.replicas[replica])),
        5 => drop(world.cut(&world.replicas[replica])),
        6 => drop(
            world.afflict(&world.replicas[replica].name, "cuts from Redis", |until| world.routes[replica].cut(until)),
        ),
        7 => drop(
            world.afflict("Redis", "Redis outages", |until| world.routes.iter().for_each(|route| route.cut(until))),
        ),
        8 => drop(world.afflict("NATS", "NATS outages", |until| {
            let cuts =
                world.replicas.iter().map(|it| &it.cut_until).chain(world.workers.iter().map(|it| &it.cut_until));
            cuts.for_each(|cut| cut.set(until.max(cut.get())));
        })),
        9 => world.workers[worker].is_doomed.set(true),
        10 => {
            world.count("orderly stops");
            world.workers[worker].tell(worker::Event::Drain);
        }
        11 => world.note_disturbance(worker, span(world.stall(&world.workers[worker]))),
        12 => world.note_disturbance(worker, span(world.cut(&world.workers[worker]))),
        13 => {
            world.count("clock steps");
            world.step_clocks(if world.chance(0.5) { small_step } else { Span(0) }, small_step);
        }
        _ => {
            world.redis.set_offset(if world.chance(0.5) { HOUR } else { Span(-HOUR.0) });
            sleep(world.afflict("Redis", "jumps of Redis's clock by an hour", |_| {})).await;
            world.step_clocks(world.host_offset.get(), world.host_offset.get());
        }
    }
}
