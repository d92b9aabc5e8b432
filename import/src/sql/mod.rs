//! The rows of some tables in a dump of MySQL or PostgreSQL.

mod row;
mod statements;

use std::{collections::HashMap, io::BufRead};

use anyhow::{Context, Result, anyhow, ensure};
use sqlparser::{
    dialect::{Dialect, MySqlDialect, PostgreSqlDialect},
    tokenizer::{Token, TokenWithSpan, Tokenizer},
};

pub(crate) use self::row::Row;
use self::{
    row::{Value, as_chars},
    statements::{Statement, Statements},
};

/// The words between a statement's verb and its table.
const FILLERS: [&str; 8] = ["into", "ignore", "table", "if", "not", "exists", "from", "only"];
const CONSTRAINTS: [&str; 9] =
    ["primary", "key", "unique", "index", "constraint", "foreign", "check", "fulltext", "spatial"];

#[derive(Default)]
pub(crate) struct Dump {
    /// By the ending that their table's name has.
    rows: HashMap<&'static str, Vec<Row>>,
    columns: HashMap<String, Vec<String>>,
    is_postgres: bool,
    /// The lines of rows that cannot be read, and why.
    pub broken: Vec<(usize, anyhow::Error)>,
    pub notes: Vec<String>,
}

/// A statement's verb and table, in lower case.
fn subject(statement: &[u8]) -> Option<(String, String)> {
    let head = as_chars(&statement[..statement.len().min(400)]).to_lowercase();
    let mut words = head.split(|c: char| c.is_whitespace() || c == '(').filter(|word| !word.is_empty());
    let (verb, name) = (words.next()?, words.find(|word| !FILLERS.contains(word))?);
    Some((verb.to_owned(), name.rsplit('.').next()?.trim_matches(['`', '"']).split('`').next()?.to_owned()))
}

/// The items of the list in brackets that starts at `tokens`, and what follows it.
fn list(tokens: &[TokenWithSpan]) -> Option<(Vec<Vec<&Token>>, &[TokenWithSpan])> {
    let (mut items, mut depth) = (vec![Vec::new()], 0);
    for (index, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        match (token, depth) {
            (Token::RParen, 0) => return Some((items, &tokens[index + 1..])),
            (_, ..=0) => return None,
            (Token::LParen, 1) => {}
            (Token::Comma, 1) => items.push(Vec::new()),
            _ => items.last_mut()?.push(token),
        }
    }
    None
}

fn column_names(items: Vec<Vec<&Token>>) -> Vec<String> {
    let name = |item: Vec<&Token>| match item.first()? {
        Token::Word(word) => Some(word.value.to_lowercase())
            .filter(|name| word.quote_style.is_some() || !CONSTRAINTS.contains(&name.as_str())),
        Token::DoubleQuotedString(name) => Some(name.to_lowercase()),
        _ => None,
    };
    items.into_iter().filter_map(name).collect()
}

impl Dump {
    /// Reads the tables whose names have one of `endings`. Of several, the first counts.
    pub fn read(mut reader: impl BufRead, endings: &[&'static str]) -> Result<Self> {
        let start = reader.fill_buf()?;
        ensure!(
            !start.starts_with(&[0x1f, 0x8b]),
            "it is compressed; pipe it through `gunzip`, and give `-` as the file"
        );
        ensure!(!start.starts_with(b"PGDMP"), "it is in pg_dump's own format; `pg_restore -f -` turns that into SQL");
        let start = as_chars(start).to_lowercase();
        let is_postgres = !["create table `", "insert into `"].iter().any(|sign| start.contains(sign))
            && ["postgres", "bytea", "from stdin"].iter().any(|sign| start.contains(sign));
        let (mut dump, mut statements) =
            (Self { is_postgres, ..Self::default() }, Statements::new(reader, is_postgres));
        let ending_of = |table: &str| endings.iter().copied().find(|ending| table.ends_with(ending));
        while let Some(statement) =
            statements.next(|head| subject(head).is_some_and(|(_, table)| ending_of(&table).is_some()))?
        {
            let (verb, table) = subject(&statement.bytes).unwrap_or_default();
            let (line, ending) = (statement.line, ending_of(&table));
            match (verb.as_str(), ending) {
                ("copy", None) => statements.copied_lines(|_, _| {})?,
                ("copy", Some(ending)) => {
                    let columns = dump.columns_of(&table, &dump.tokens(&statement)?, line)?;
                    statements.copied_lines(|line, data| {
                        dump.add(ending, line, &columns, data.split(|&byte| byte == b'\t').map(Value::copied).collect())
                    })?;
                }
                ("create", Some(ending)) => {
                    let is_second = dump.columns.contains_key(&table) && !dump.rows(ending).is_empty();
                    ensure!(!is_second, "line {line} makes a second table {table}; dump one database at a time");
                    let columns = dump.columns_of(&table, &dump.tokens(&statement)?, line)?;
                    dump.columns.insert(table, columns);
                }
                ("insert" | "replace", Some(ending)) => dump.insert(ending, &table, &statement)?,
                ("update" | "delete", Some(ending)) if !dump.rows(ending).is_empty() => {
                    dump.notes.push(format!("the {} of {table} at line {line} is not applied", verb.to_uppercase()));
                }
                _ => {}
            }
        }
        Ok(dump)
    }

    pub fn rows(&self, ending: &str) -> &[Row] {
        self.rows.get(ending).map_or(&[], Vec::as_slice)
    }

    fn tokens(&self, Statement { line, bytes }: &Statement) -> Result<Vec<TokenWithSpan>> {
        let (dialect, text): (&dyn Dialect, _) =
            (if self.is_postgres { &PostgreSqlDialect {} } else { &MySqlDialect {} }, as_chars(bytes));
        let tokens = Tokenizer::new(dialect, &text).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| {
            anyhow!("line {} is not SQL: {}", line - 1 + error.location.line as usize, error.message)
        })?;
        tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
        Ok(tokens)
    }

    /// Those that the statement lists, or else those that the table was made with.
    fn columns_of(&self, table: &str, tokens: &[TokenWithSpan], line: usize) -> Result<Vec<String>> {
        let listed = tokens.iter().position(|it| it.token == Token::LParen).and_then(|at| list(&tokens[at..]));
        let unknown = || {
            format!(
                "the columns of {table} at line {line} are unknown; dump with CREATE TABLE, or with --complete-insert"
            )
        };
        listed.map(|(items, _)| column_names(items)).or_else(|| self.columns.get(table).cloned()).with_context(unknown)
    }

    fn insert(&mut self, ending: &'static str, table: &str, statement: &Statement) -> Result<()> {
        let (tokens, first) = (self.tokens(statement)?, statement.line);
        let is_word = |token: &TokenWithSpan, words: &[&str]| matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && words.contains(&word.value.to_lowercase().as_str()));
        let Some(at) = tokens.iter().position(|token| is_word(token, &["values", "value"])) else {
            self.broken.push((first, anyhow!("the INSERT has no VALUES; load the script, and dump the database")));
            return Ok(());
        };
        let (columns, mut rest) = (self.columns_of(table, &tokens[..at], first)?, &tokens[at + 1..]);
        while let Some(next) = rest.first().filter(|token| !is_word(token, &["on"])) {
            let line = first - 1 + next.span.start.line as usize;
            let unreadable = || {
                format!(
                    "the row at line {line} cannot be read, as a quote or bracket is missing there or just before; mend it"
                )
            };
            let (items, after) = list(rest).with_context(unreadable)?;
            self.add(ending, line, &columns, items.iter().map(|item| Value::of(item)).collect());
            rest = after.split_first().filter(|(comma, _)| comma.token == Token::Comma).map_or(after, |(_, rest)| rest);
        }
        Ok(())
    }

    fn add(&mut self, ending: &'static str, line: usize, columns: &[String], values: Vec<Value>) {
        if values.len() != columns.len() {
            return self
                .broken
                .push((line, anyhow!("the row has {} values for {} columns; mend it", values.len(), columns.len())));
        }
        let values = columns.iter().cloned().zip(values).collect();
        self.rows.entry(ending).or_default().push(Row { line, is_postgres: self.is_postgres, values });
    }

    /// The broken rows, each as a job that cannot be carried over.
    pub fn failures(&mut self, options: &crate::Options) -> Vec<crate::Imported> {
        let name = || crate::name_from("row").expect("it is a name");
        self.broken.drain(..).map(|(line, why)| crate::Imported::new(name(), line, Err(why), options)).collect()
    }
}
