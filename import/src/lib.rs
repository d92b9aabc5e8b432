//! Turns the jobs of other schedulers into tickwheel's. What changes its meaning is noted, and nothing is dropped silently.

pub mod crontab;
mod draft;
pub mod quartz;
mod sql;
pub mod xxl;

use std::io::{BufRead, BufReader, Cursor, Read};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tickwheel_common::{Name, Timestamp, job::Job, schedule::Zone};

pub use crate::draft::name_from;

/// The size of a file that is read whole. A dump is not.
const MOST_BYTES: u64 = 64 << 20;
const BUFFER_BYTES: usize = 1 << 18;

pub struct Options {
    /// That of the old scheduler's clock.
    pub zone: Zone,
    pub paused: bool,
    pub group: Option<Name>,
    pub worker: Option<String>,
    pub prefix: Option<Name>,
    /// The user defines Quartz's calendars anew.
    pub with_calendars: bool,
    pub now: Timestamp,
}

pub struct Import {
    /// About the source as a whole.
    pub notes: Vec<String>,
    pub jobs: Vec<Imported>,
}

pub struct Imported {
    pub name: Name,
    pub line: usize,
    /// Or why it cannot be carried over.
    pub job: Result<Job, String>,
    pub notes: Vec<String>,
}

/// Without a byte order mark, and from UTF-16 if that says so. Other bytes stay as they are.
/// Its first buffer is the file's start, from which its kind can be told.
fn buffered(reader: impl Read) -> Result<impl BufRead> {
    let (mut reader, mut start) =
        (DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader), Vec::new());
    reader.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut start)?;
    Ok(Cursor::new(start).chain(BufReader::with_capacity(BUFFER_BYTES, reader)))
}

fn whole(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, "it is over {} MiB; split it", MOST_BYTES >> 20);
    Ok(bytes)
}
