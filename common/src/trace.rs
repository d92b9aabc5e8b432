//! W3C trace context.

use std::{fmt, str::FromStr};

use crate::{run::RunId, text::serde_as_text};

/// The value of a `traceparent` header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceParent {
    pub trace: u128,
    pub span: u64,
    flags: u8,
}

impl TraceParent {
    pub const HEADER: &str = "traceparent";

    pub fn is_sampled(self) -> bool {
        self.flags & 1 == 1
    }

    /// The span of an attempt of a run or a task. Attempt 0 is the run as a whole.
    pub fn span_of(self, id: RunId, attempt: u32) -> Self {
        Self { span: xxhash_rust::xxh3::xxh3_64_with_seed(id.as_bytes(), attempt.into()).max(1), ..self }
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }
}

impl FromStr for TraceParent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.trim().split('-');
        let mut hex = |digits| u128::from_str_radix(parts.next().filter(|part| part.len() == digits)?, 16).ok();
        match (hex(2), hex(32), hex(16), hex(2)) {
            (Some(..0xff), Some(trace @ 1..), Some(span @ 1..), Some(flags)) => {
                Ok(Self { trace, span: span as u64, flags: flags as u8 })
            }
            _ => Err("it is not a W3C traceparent".to_owned()),
        }
    }
}

serde_as_text!(TraceParent, "a W3C traceparent");
