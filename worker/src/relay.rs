//! Workers that pass their attempts on to another system, where those outlast this process.
//!
//! Any process may take a relay's place by giving the same identity. It then inherits the open attempts: its handler is
//! called for each, and has to wait for the result and start nothing. Schedulers wait five minutes for that, unless a
//! job has its own `lost_after`.

use tickwheel_common::{
    action::Capability,
    wire::{Grant, Token},
};
use tokio::sync::watch;

use crate::{
    Context,
    outcome::{Directed, Sequel},
};

/// What [`Worker::relay`](crate::Worker::relay) needs.
pub struct Relay {
    /// The same in each process that stands for the same system, with the same name and groups.
    pub identity: u64,
    pub can_run: Vec<Capability>,
    /// While it is false, no run is taken.
    pub is_taking: watch::Receiver<bool>,
    /// Called when the end of an attempt is stored.
    pub on_recorded: Box<dyn Fn(Token) + Send + Sync>,
}

/// All that the scheduler has said about an attempt, with whether it is inherited.
pub fn grant(context: &Context) -> &Grant {
    context.grant()
}

/// The error of an attempt whose end will never be known.
pub fn lost(reason: impl std::fmt::Display) -> anyhow::Error {
    Directed { sequel: Sequel::Lost, message: reason.to_string() }.into()
}
