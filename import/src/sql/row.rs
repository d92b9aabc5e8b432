//! A row of a table, and the values in it.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use data_encoding::HEXLOWER_PERMISSIVE;
use sqlparser::tokenizer::Token;

pub(super) enum Value {
    Null,
    Bytes(Vec<u8>),
    /// An expression that only the database could work out.
    Computed,
}

/// Each byte as the character of its number, since the tokenizer takes only text and a dump has raw blobs.
pub(super) fn as_chars(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn from_hex(digits: &[u8]) -> Value {
    HEXLOWER_PERMISSIVE.decode(digits).map_or(Value::Computed, Value::Bytes)
}

impl Value {
    pub fn of(tokens: &[&Token]) -> Self {
        let bytes = |text: &str| Self::Bytes(text.chars().map(|c| c as u8).collect());
        let is = |word: &sqlparser::tokenizer::Word, names: &[&str]| {
            names.iter().any(|name| word.value.eq_ignore_ascii_case(name))
        };
        match tokens {
            [value @ .., Token::DoubleColon, _] => Self::of(value),
            [
                Token::Number(text, _)
                | Token::SingleQuotedString(text)
                | Token::DoubleQuotedString(text)
                | Token::EscapedStringLiteral(text)
                | Token::NationalStringLiteral(text)
                | Token::SingleQuotedByteStringLiteral(text),
            ] => bytes(text),
            [Token::HexStringLiteral(digits)] => from_hex(digits.as_bytes()),
            [Token::Minus, Token::Number(digits, _)] => bytes(&format!("-{digits}")),
            [Token::Word(word)] if is(word, &["null", "default"]) => Self::Null,
            [Token::Word(word)] if is(word, &["true", "false"]) => bytes(&word.value),
            [Token::Word(charset), value] if charset.value.starts_with('_') => Self::of(&[value]),
            [Token::Word(word), Token::LParen, Token::SingleQuotedString(digits), ..]
                if is(word, &["decode", "unhex"]) =>
            {
                from_hex(digits.as_bytes())
            }
            _ => Self::Computed,
        }
    }

    /// A field of `COPY`'s text format.
    pub fn copied(field: &[u8]) -> Self {
        if field == b"\\N" { Self::Null } else { Self::Bytes(unescaped(field)) }
    }
}

/// PostgreSQL's escapes, by letter or in octal.
fn unescaped(mut rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let (byte, after) = match *rest {
            [] => return bytes,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', letter, ..] => (b"btnvfr".iter().position(|&it| it == letter).map_or(letter, |at| 8 + at as u8), 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[after..];
    }
}

pub(crate) struct Row {
    pub line: usize,
    pub(super) is_postgres: bool,
    /// By the column's name in lower case.
    pub(super) values: HashMap<String, Value>,
}

impl Row {
    pub fn has(&self, column: &str) -> bool {
        self.values.contains_key(column)
    }

    fn bytes(&self, column: &str) -> Result<&[u8]> {
        match self.values.get(column) {
            None | Some(Value::Null) => Ok(&[]),
            Some(Value::Bytes(bytes)) => Ok(bytes),
            Some(Value::Computed) => {
                bail!("{column} at line {} is an expression; load the script, and dump the database", self.line)
            }
        }
    }

    /// Empty if it is NULL, or the table lacks it.
    pub fn text(&self, column: &str) -> Result<&str> {
        let not_text =
            || format!("{column} at line {} is not UTF-8; dump with --default-character-set=utf8mb4", self.line);
        str::from_utf8(self.bytes(column)?).ok().with_context(not_text)
    }

    pub fn number(&self, column: &str) -> Result<Option<i64>> {
        let text = crate::draft::given(self.text(column)?);
        text.map(|text| {
            text.parse().ok().with_context(|| format!("{column} at line {} is not a whole number", self.line))
        })
        .transpose()
    }

    pub fn flag(&self, column: &str) -> Result<bool> {
        Ok(matches!(self.bytes(column)?.first(), Some(1 | b'1' | b't' | b'T' | b'y' | b'Y')))
    }

    pub fn blob(&self, column: &str) -> Result<Vec<u8>> {
        match self.bytes(column)? {
            bytes if !self.is_postgres => Ok(bytes.to_vec()),
            [b'\\', b'x', digits @ ..] => {
                HEXLOWER_PERMISSIVE.decode(digits).with_context(|| format!("{column} at line {}", self.line))
            }
            bytes if bytes.is_ascii() => Ok(unescaped(bytes)),
            bytes => Ok(bytes.to_vec()),
        }
    }
}
