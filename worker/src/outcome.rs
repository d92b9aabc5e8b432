//! The errors with which a handler says what should happen next.

use std::time::Duration;

/// What follows an attempt that did not succeed, other than the job's usual retries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sequel {
    /// No retry.
    GiveUp,
    /// Nobody knows how it ended, so `on_lost` applies.
    Lost,
    /// It has not failed.
    Defer(Duration),
    /// A retry, if one is left, no sooner than this.
    #[cfg(feature = "http")]
    RetryAfter(Duration),
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Directed {
    pub sequel: Sequel,
    pub message: String,
}

/// The error that fails the task for good, whatever retries are left.
pub fn give_up(reason: impl std::fmt::Display) -> anyhow::Error {
    Directed { sequel: Sequel::GiveUp, message: format!("{reason:#}") }.into()
}

/// The error that has the task run again after `delay`. It is no failure, so it uses up no retry.
pub fn run_again_in(delay: Duration) -> anyhow::Error {
    Directed { sequel: Sequel::Defer(delay), message: "it asked to be run again later".to_owned() }.into()
}
