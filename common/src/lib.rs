//! What tickwheel's schedulers, workers and clients agree on: names, times, runs, the wire protocol and, with the
//! `jobs` feature, job definitions, schedules and the HTTP API's types.

pub mod action;
mod json;
pub mod limits;
pub mod logs;
mod name;
pub mod nats;
pub mod net;
pub mod process;
pub mod run;
mod text;
mod time;
mod trace;
pub mod wire;

#[cfg(feature = "jobs")]
pub mod api;
#[cfg(feature = "jobs")]
pub mod input;
#[cfg(feature = "jobs")]
pub mod job;
#[cfg(feature = "jobs")]
pub mod schedule;
#[cfg(feature = "jobs")]
mod shared;

pub use json::{Json, ResultJson, StateJson};
pub use name::{Key, Name};
pub use text::shorten;
pub use time::{Span, Timestamp};
pub use trace::TraceParent;
