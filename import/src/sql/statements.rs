//! Cutting a dump into statements. Those that are not wanted pass by without being held, whatever their size.

use std::io::BufRead;

use anyhow::{Result, bail, ensure};

/// So much of a statement says which table it is about.
const HEAD_BYTES: usize = 400;
const MOST_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Code,
    /// The quote, and whether a backslash escapes.
    Quotes(u8, bool),
    Escape(u8),
    LineComment,
    BlockComment,
}

pub(super) struct Statements<R> {
    reader: R,
    pub is_postgres: bool,
    pub line: usize,
}

pub(super) struct Statement {
    pub line: usize,
    /// Without comments. Of one that is not wanted, only the start.
    pub bytes: Vec<u8>,
}

impl<R: BufRead> Statements<R> {
    pub fn new(reader: R, is_postgres: bool) -> Self {
        Self { reader, is_postgres, line: 1 }
    }

    pub fn next(&mut self, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Option<Statement>> {
        let (mut statement, mut within, mut before) =
            (Statement { line: self.line, bytes: Vec::new() }, Within::Code, b' ');
        let mut keeps = None;
        loop {
            let buffer = self.reader.fill_buf()?;
            let (mut used, mut is_whole) = (0, buffer.is_empty());
            if is_whole && matches!(within, Within::Quotes(..) | Within::Escape(_)) {
                bail!(
                    "the statement at line {} has a quote that is never closed; mend it, or dump the tables again",
                    statement.line
                );
            }
            while used < buffer.len() && !is_whole {
                if let (Within::Quotes(quote, _), Some(false)) = (within, keeps) {
                    used += memchr::memchr3(quote, b'\\', b'\n', &buffer[used..]).unwrap_or(buffer.len() - used - 1);
                }
                let (byte, bytes) = (buffer[used], &mut statement.bytes);
                let after = step(within, before, byte, self.is_postgres);
                let is_comment = |within| matches!(within, Within::LineComment | Within::BlockComment);
                is_whole = within == Within::Code && byte == b';';
                if keeps != Some(false) {
                    if is_comment(after) && !is_comment(within) && b"-*".contains(&byte) {
                        bytes.pop();
                    } else if bytes.is_empty() && byte.is_ascii_whitespace() {
                    } else if byte == b'\n' || !is_comment(within) && !is_comment(after) && !is_whole {
                        statement.line = if bytes.is_empty() { self.line } else { statement.line };
                        bytes.push(byte);
                    }
                    if bytes.len() == HEAD_BYTES {
                        keeps = Some(is_wanted(bytes));
                    }
                }
                self.line += usize::from(byte == b'\n');
                // A comment's own signs start and end nothing else.
                (before, within, used) =
                    (if is_comment(within) == is_comment(after) { byte } else { b' ' }, after, used + 1);
            }
            let is_end = buffer.is_empty();
            self.reader.consume(used);
            ensure!(
                statement.bytes.len() <= MOST_BYTES,
                "the statement at line {} is over {} MiB; dump with smaller ones",
                statement.line,
                MOST_BYTES >> 20
            );
            ensure!(
                !is_end || !statement.bytes.iter().take(6).map(u8::to_ascii_lowercase).eq(*b"insert"),
                "the file ends within the INSERT at line {}; dump the tables again or, if it is whole, end it with `;`",
                statement.line
            );
            if is_whole {
                return Ok(Some(statement).filter(|statement| !is_end || !statement.bytes.is_empty()));
            }
        }
    }

    /// Hands on each line of the data that follows PostgreSQL's `COPY`, with its number.
    pub fn copied_lines(&mut self, mut take: impl FnMut(usize, &[u8])) -> Result<()> {
        let (mut line, start) = (Vec::new(), self.line);
        loop {
            line.clear();
            let length = std::io::Read::take(&mut self.reader, MOST_BYTES as u64).read_until(b'\n', &mut line)?;
            ensure!(length > 0, "the data of the COPY at line {start} has no end; dump the tables again");
            self.line += 1;
            match line.strip_suffix(b"\n").map_or(&line[..], |line| line.trim_suffix(b"\r")) {
                b"\\." => return Ok(()),
                data if self.line > start + 1 => take(self.line - 1, data),
                _ => {}
            }
        }
    }
}

fn step(within: Within, before: u8, byte: u8, is_postgres: bool) -> Within {
    match (within, before, byte) {
        (Within::Code, _, b'\'' | b'"' | b'`') => {
            Within::Quotes(byte, if is_postgres { byte == b'\'' && b"Ee".contains(&before) } else { byte != b'`' })
        }
        (Within::Code, b'-', b'-') => Within::LineComment,
        (Within::Code, _, b'#') if !is_postgres => Within::LineComment,
        // A command of psql.
        (Within::Code, _, b'\\') if is_postgres => Within::LineComment,
        (Within::Code, b'/', b'*') => Within::BlockComment,
        (Within::Quotes(quote, true), _, b'\\') => Within::Escape(quote),
        (Within::Escape(quote), ..) => Within::Quotes(quote, true),
        (Within::Quotes(quote, _), ..) if byte == quote => Within::Code,
        (Within::LineComment, _, b'\n') | (Within::BlockComment, b'*', b'/') => Within::Code,
        _ => within,
    }
}
