//! A tickwheel scheduler replica. `docs/architecture.md` describes how it works.
//!
//! The ways in (`api`, `console`, `inputs`) build a `command`, and the `commander` takes it to the replica that holds the job's
//! partition. There the `machine` decides, and the `engine` carries its decisions to the `store` and to NATS.

mod access;
mod alerts;
mod api;
mod attention;
mod calendars;
mod command;
mod commander;
mod config;
mod console;
mod engine;
mod hash;
mod inputs;
mod machine;
mod obstacle;
mod progress;
mod record;
mod replica;
mod services;
#[cfg(test)]
mod simulation;
mod store;
mod tallies;
mod traces;

pub use crate::{
    alerts::AlertSettings,
    config::{AdminToken, Config, Tuning},
    replica::run,
    store::RedisUrl,
};
