//! What attempts write, on its way from workers to readers.

use serde::{Deserialize, Serialize};

use crate::{Name, run::RunId, text::keywords};

keywords! {
    /// Where a piece of a log was written.
    Stream {
        Stdout = "stdout",
        Stderr = "stderr",
        /// By a handler, or by the worker about it.
        Log = "log",
    }
}

/// Text as it was written. It need not end with its line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "jobs", derive(utoipa::ToSchema))]
pub struct Output {
    pub stream: Stream,
    pub text: String,
}

/// How far a handler says it has got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "jobs", derive(utoipa::ToSchema))]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

/// A stretch of one attempt's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "jobs", derive(utoipa::ToSchema))]
pub struct LogEntry {
    pub step: Option<Name>,
    /// Its task's position among several shards or items.
    pub shard: Option<u32>,
    pub attempt: u32,
    /// How many bytes the attempt had written before. If that is more than earlier entries have, the rest was left out.
    pub offset: u64,
    pub output: Vec<Output>,
    pub progress: Option<Progress>,
}

/// An entry as a worker sends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogChunk {
    pub run: RunId,
    /// Rises within the attempt, from 1, so that a repeat is stored once.
    pub seq: u32,
    /// A later chunk may replace it.
    pub passing: bool,
    /// The `seq` of each passing chunk that it replaces.
    pub replaces: Vec<u32>,
    pub entry: LogEntry,
}
