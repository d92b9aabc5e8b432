//! Writing results for people and for programs.

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tickwheel_common::{Timestamp, schedule::Zone};

/// Prints a line. Unlike `println!`, it returns an error when the reader has gone.
pub fn line(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout().lock(), "{text}")?)
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value)?)
}

/// Prints rows under a header, or `empty` if there are none.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell).replace('\n', " "))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if table.is_empty() { line(empty) } else { line(table.trim_fmt()) }
}

/// A bar on a terminal's standard error, for work on many `jobs`. It goes when it is dropped.
pub fn progress(verb: &'static str, jobs: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} jobs, {eta} left");
    let bar = if jobs > 2000 { ProgressBar::new(jobs as u64) } else { ProgressBar::hidden() };
    bar.with_style(style.expect("the template is valid")).with_message(verb)
}

/// `text` without the control characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

/// A time on the clocks of `zone`.
pub fn local_time(time: Timestamp, zone: Zone) -> String {
    zone.local(time).format("%a %Y-%m-%d %H:%M:%S%.f %Z").to_string()
}

/// `count` with the noun in the right number.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
