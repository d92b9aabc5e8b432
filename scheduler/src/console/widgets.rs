//! The pieces that pages share.

use maud::{Html, html};
use tickwheel_common::{
    Name, Span, Timestamp,
    run::{RunId, RunState},
    schedule::Zone,
};

use super::ui::Ui;

/// It comes back to this page.
pub(super) fn form(ui: &Ui, action: &str, inside: Html) -> Html {
    html! {
        form method="post" action=(action) {
            input type="hidden" name="csrf" value=(ui.csrf);
            input type="hidden" name="back" value=(ui.here);
            (inside)
        }
    }
}

pub(super) fn hidden(name: &str, value: impl ToString) -> Html {
    html! { input type="hidden" name=(name) value=(value.to_string()); }
}

pub(super) fn input(label: &str, name: &str, value: &str, example: &str) -> Html {
    html! { label { span { (label) } input name=(name) value=(value) placeholder=(example) autocomplete="off"; } }
}

/// A field of a filter, which has its value in the page's address.
pub(super) fn filter(ui: &Ui, label: &str, name: &str, example: &str) -> Html {
    input(label, name, ui.query.text(name), example)
}

/// An empty choice stands for `none`.
pub(super) fn choice(ui: &Ui, label: &str, name: &str, chosen: &str, none: Option<&str>, words: &[&str]) -> Html {
    html! {
        label { span { (label) } select name=(name) {
            @if let Some(none) = none { option value="" { (none) } }
            @for word in words { option value=(word) selected[*word == chosen] { (ui.word(word)) } }
        } }
    }
}

/// A button that asks first.
pub(super) fn danger(label: &str, deed: &str, question: &str) -> Html {
    html! { button.danger name="do" value=(deed) data-confirm=(question) { (label) } }
}

/// A button that opens a small form.
pub(super) fn drawer(label: &str, inside: Html) -> Html {
    html! { details.drawer { summary.button { (label) } div { (inside) } } }
}

pub(super) fn heading(title: &str, beside: Html) -> Html {
    html! { header.top { h1 { (title) } div.actions { (beside) } } }
}

pub(super) fn badge(ui: &Ui, word: impl ToString) -> Html {
    let word = word.to_string();
    html! { span class={ "badge " (word) } { (ui.word(&word)) } }
}

/// In `zone`. The script adds the viewer's own time where that differs.
pub(super) fn time(at: Timestamp, zone: Zone) -> Html {
    html! { time datetime=(at) title=(zone) { (zone.local(at).format("%Y-%m-%d %H:%M:%S %Z")) } }
}

pub(super) fn utc(at: Timestamp) -> Html {
    time(at, Zone::default())
}

/// Without the parts that are too small to matter.
pub(super) fn length(span: Span) -> String {
    match span.0 {
        1000..60_000 => format!("{:.1}s", span.0 as f64 / 1e3),
        millis @ 60_000..3_600_000 => Span(millis / 1000 * 1000).to_string(),
        millis @ 3_600_000.. => Span(millis / 60_000 * 60_000).to_string(),
        _ => span.to_string(),
    }
}

pub(super) fn number(count: u64) -> String {
    let digits = count.to_string();
    Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
}

pub(super) fn job_link(name: &Name) -> Html {
    html! { a.name href={ "/jobs/" (name) } { (name) } }
}

pub(super) fn run_link(id: RunId) -> Html {
    html! { a.id href={ "/runs/" (id) } title=(id) { "…" (id.to_string()[22..]) } }
}

/// A reason, in which the runs that it names are links.
pub(super) fn reason(text: &str) -> Html {
    html! { @for word in text.split_inclusive(' ') { @if let Ok(run) = word.trim().parse() { (run_link(run)) " " } @else { (word) } } }
}

pub(super) fn groups(names: &[Name]) -> Html {
    html! { @for name in names { a.tag href={ "/jobs?group=" (name) } { (name) } " " } }
}

/// Oldest first.
pub(super) fn outcomes(ui: &Ui, endings: &[RunState]) -> Html {
    let words = Vec::from_iter(endings.iter().map(|ending| ui.word(ending))).join(", ");
    html! { span.outcomes role="img" aria-label=(words) title=(words) { @for ending in endings { i class=(ending) {} } } }
}

pub(super) fn tick(name: &str, value: impl ToString) -> Html {
    let value = value.to_string();
    html! { td.tick { input type="checkbox" name=(name) value=(value) aria-label=(value); } }
}

/// A column with the heading `TICKS` has a box that ticks all.
pub(super) const TICKS: &str = "☐";

pub(super) fn table(ui: &Ui, headings: &[&str], rows: impl IntoIterator<Item = Html>, if_empty: &str) -> Html {
    let rows = Vec::from_iter(rows);
    html! {
        @if rows.is_empty() { p.empty { (if_empty) } } @else {
            div.scroll { table {
                thead { tr { @for heading in headings {
                    @if *heading == TICKS { th.tick { input type="checkbox" data-all aria-label=(ui.t("Select all", "全选")); } }
                    @else { th scope="col" { (heading) } }
                } } }
                tbody { @for row in rows { tr { (row) } } }
            } }
        }
    }
}

/// Links to the first page and to the next, which has `place` in the field `name`.
pub(super) fn pager(ui: &Ui, name: &str, place: Option<String>) -> Html {
    html! {
        nav.pager {
            @if !ui.query.text(name).is_empty() { a.button href=(ui.query.with(&[(name, "")])) { (ui.t("First page", "第一页")) } }
            @if let Some(place) = place { a.button rel="next" href=(ui.query.with(&[(name, &place)])) { (ui.t("Next page", "下一页")) } }
        }
    }
}

pub(super) fn facts<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<Html>)>) -> Html {
    html! { dl.facts { @for (label, value) in pairs { @if let Some(value) = value { div { dt { (label) } dd { (value) } } } } } }
}

/// Indented, with its numbers as they were written.
pub(super) fn pretty(json: &str) -> String {
    jsonxf::pretty_print(json).unwrap_or_else(|_| json.to_owned())
}
