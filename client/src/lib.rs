//! Defines, triggers and watches tickwheel jobs through the HTTP API.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! let client = tickwheel_client::Client::from_env()?;
//! client.set_timer("expire-order", "order-42", std::time::Duration::from_mins(30), &42).await?;
//! client.cancel_timer("expire-order", "order-42").await?;
//! # Ok(()) }
//! ```

mod jobs;
mod runs;
mod timers;
mod transport;

use std::str::FromStr;

use tickwheel_common::Name;
pub use tickwheel_common::{api, job::JobSpec, run};

pub use crate::transport::{Client, Refused};

/// Where a scheduler listens unless it is told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8470";

fn parsed<T: FromStr<Err = String>>(text: &str) -> anyhow::Result<T> {
    text.parse().map_err(anyhow::Error::msg)
}

fn job_path(name: &str) -> anyhow::Result<String> {
    Ok(format!("jobs/{}", parsed::<Name>(name)?))
}
