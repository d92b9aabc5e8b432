//! Runs tickwheel jobs in your own program. A worker speaks only NATS.
//!
//! ```no_run
//! use tickwheel_worker::{Context, Result, Worker};
//!
//! async fn charge(context: Context, customer: u64) -> Result<()> {
//!     println!("charging {customer} in run {}", context.run_id());
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     Ok(Worker::from_env().group("billing").handler("charge", charge).run().await?)
//! }
//! ```
//!
//! An attempt starts at most once. But a worker that is cut off may still be running an attempt that the scheduler has
//! given up and started again elsewhere, so guard writes that must not repeat with [`Context::run_id`] and
//! [`Context::attempt`].

mod capture;
mod context;
mod handlers;
#[cfg(feature = "http")]
mod http;
mod link;
mod log_buffer;
mod log_pump;
// Public only for the scheduler's simulation.
#[doc(hidden)]
pub mod machine;
mod outcome;
#[cfg(feature = "shell")]
pub mod process_group;
pub mod relay;
mod secrets;
#[cfg(feature = "shell")]
mod shell;
mod trial;
mod worker;

/// What a handler returns. An error fails the attempt, and its text is recorded.
pub use anyhow::Result;
/// The params of a handler that takes none.
pub use serde::de::IgnoredAny as NoParams;
pub use tickwheel_common::{Timestamp, run::RunId};

pub use crate::{
    context::Context,
    outcome::{give_up, run_again_in},
    trial::Trial,
    worker::{Error, Worker},
};
