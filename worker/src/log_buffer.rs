//! One attempt's log before it is sent: all of its head, and of the rest what is newest.

use std::collections::VecDeque;

use tickwheel_common::logs::{LogChunk, Output, Progress, Stream};

/// The start of a log is kept whole up to this size, and so is its end.
pub(crate) const HEAD_BYTES: usize = 256 * 1024;
const TAIL_BYTES: usize = 256 * 1024;
/// Past the head, a chunk has no more than this. What falls further behind than the tail is left out.
const CHUNK_BYTES: usize = 64 * 1024;
/// What a piece and a chunk cost in Redis beside their text, so that many tiny ones are bounded too.
const PIECE_COST: usize = 16;
const CHUNK_COST: usize = 160;

#[derive(Default)]
struct Pieces {
    output: VecDeque<Output>,
    /// Their size with [`PIECE_COST`].
    cost: usize,
    /// How many bytes were written before them.
    offset: u64,
}

impl Pieces {
    /// Returns what it has cost.
    fn push(&mut self, stream: Stream, text: &str, offset: u64) -> usize {
        if self.output.is_empty() {
            self.offset = offset;
        }
        let cost = match self.output.back_mut() {
            _ if text.is_empty() => 0,
            Some(last) if last.stream == stream => {
                last.text.push_str(text);
                text.len()
            }
            _ => {
                self.output.push_back(Output { stream, text: text.to_owned() });
                text.len() + PIECE_COST
            }
        };
        self.cost += cost;
        cost
    }

    /// Takes the oldest, up to about `bytes`.
    fn take_first(&mut self, bytes: usize) -> Self {
        let mut taken = Self::default();
        while let Some(first) = self.output.front().filter(|_| taken.cost < bytes) {
            let cut = first.text.ceil_char_boundary(bytes - taken.cost);
            taken.push(first.stream, &first.text[..cut], self.offset);
            self.drop_first(cut);
        }
        taken
    }

    fn keep_last(&mut self, bytes: usize) {
        while let Some(first) = self.output.front().filter(|_| self.cost > bytes) {
            self.drop_first(first.text.ceil_char_boundary(self.cost - bytes));
        }
    }

    /// Drops that many bytes of the first piece.
    fn drop_first(&mut self, bytes: usize) {
        let Some(first) = self.output.front_mut() else { return };
        first.text.drain(..bytes);
        (self.cost, self.offset) = (self.cost - bytes, self.offset + bytes as u64);
        if first.text.is_empty() {
            self.output.pop_front();
            self.cost -= PIECE_COST;
        }
    }
}

#[derive(Default)]
pub(crate) struct LogBuffer {
    head: Pieces,
    tail: Pieces,
    head_used: usize,
    written: u64,
    pub progress: Option<Progress>,
    seq: u32,
    /// The chunks of the tail that have been sent, with their cost.
    sent_tail: VecDeque<(u32, usize)>,
    sent_progress: Option<u32>,
}

impl LogBuffer {
    pub fn write(&mut self, stream: Stream, text: &str) {
        let room = if self.tail.output.is_empty() { HEAD_BYTES.saturating_sub(self.head_used) } else { 0 };
        let (first, rest) = text.split_at(text.ceil_char_boundary(room));
        self.head_used += self.head.push(stream, first, self.written);
        self.tail.push(stream, rest, self.written + first.len() as u64);
        self.tail.keep_last(TAIL_BYTES);
        self.written += text.len() as u64;
    }

    /// Whether [`Self::take`] has left some of the tail.
    pub fn is_behind(&self) -> bool {
        !self.tail.output.is_empty()
    }

    /// What is new, as chunks like `blank` and numbered after it. The `last` have all of the tail that is left.
    pub fn take(&mut self, blank: &LogChunk, last: bool) -> Vec<LogChunk> {
        let mut chunks = Vec::new();
        if !self.head.output.is_empty() {
            self.head_used += CHUNK_COST;
            let head = std::mem::take(&mut self.head);
            chunks.push(self.chunk(blank, head));
        }
        if !self.tail.output.is_empty() {
            let tail = self.tail.take_first(if last { usize::MAX } else { CHUNK_BYTES });
            self.sent_tail.push_back((blank.seq + self.seq + 1, tail.cost + CHUNK_COST));
            let mut chunk = LogChunk { passing: true, ..self.chunk(blank, tail) };
            let mut total: usize = self.sent_tail.iter().map(|(_, cost)| cost).sum();
            while let Some(&(seq, cost)) = self.sent_tail.front().filter(|(_, cost)| total - cost >= TAIL_BYTES) {
                self.sent_tail.pop_front();
                chunk.replaces.push(seq);
                total -= cost;
            }
            chunks.push(chunk);
        }
        if let Some(progress) = self.progress.take() {
            let replaces = Vec::from_iter(self.sent_progress.replace(blank.seq + self.seq + 1));
            let mut chunk = self.chunk(blank, Pieces { offset: self.written, ..Pieces::default() });
            (chunk.passing, chunk.replaces, chunk.entry.progress) = (true, replaces, Some(progress));
            chunks.push(chunk);
        }
        chunks
    }

    fn chunk(&mut self, blank: &LogChunk, pieces: Pieces) -> LogChunk {
        self.seq += 1;
        let mut chunk = LogChunk { seq: blank.seq + self.seq, ..blank.clone() };
        (chunk.entry.offset, chunk.entry.output) = (pieces.offset, pieces.output.into());
        chunk
    }
}
