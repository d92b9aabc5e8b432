//! A run's attempts on a timeline, and its steps as a graph.

use maud::{Html, html};
use tickwheel_common::{
    Timestamp,
    job::Job,
    run::{Attempt, Run, RunState},
    shorten,
};

use super::{ui::Ui, widgets::*};

const MOST_ROWS: usize = 100;
const NODE: (usize, usize) = (168, 52);
const GAP: (usize, usize) = (56, 20);

struct Row<'a> {
    label: String,
    state: &'static str,
    attempts: &'a [Attempt],
    note: Option<&'a str>,
}

fn rows<'a>(ui: &Ui, run: &'a Run) -> Vec<Row<'a>> {
    if run.tasks.is_empty() {
        let row = |it: &'a Attempt| Row {
            label: format!("{} {}", ui.t("attempt", "尝试"), it.number),
            state: it.state.as_str(),
            attempts: std::slice::from_ref(it),
            note: it.error.as_deref(),
        };
        return run.attempts.iter().map(row).collect();
    }
    let mut tasks = Vec::from_iter(&run.tasks);
    if tasks.len() > MOST_ROWS {
        tasks.sort_by_key(|task| {
            [RunState::Failed, RunState::Running].iter().position(|&it| it == task.state).unwrap_or(2)
        });
    }
    let is_one_of_many = |step| run.steps.iter().any(|own| own.name == step && own.tasks > 1);
    let rows = tasks.into_iter().take(MOST_ROWS).map(|task| {
        let shard = (task.step.is_none() || is_one_of_many(task.step.clone())).then(|| format!(" #{}", task.shard));
        let label = task.step.as_ref().map_or_default(ToString::to_string) + &shard.unwrap_or_default();
        Row { label, state: task.state.as_str(), attempts: &task.attempts, note: task.reason.as_deref() }
    });
    rows.collect()
}

pub(super) fn timeline(ui: &Ui, run: &Run) -> Html {
    let (start, end) =
        (run.attempts.first().map_or(run.scheduled_at, |first| first.started_at), run.finished_at.unwrap_or(ui.now()));
    let place = |at: Timestamp| ((at - start).0 as f64 * 99.0 / (end - start).0.max(1) as f64).clamp(0.0, 99.0);
    let rows = rows(ui, run).into_iter().map(|row| html! {
        td { (row.label) }
        td { (badge(ui, row.state)) }
        td.lane { svg height="14" width="100%" aria-hidden="true" { @for it in row.attempts {
            @let (from, to) = (place(it.started_at), place(it.finished_at.unwrap_or(end)));
            rect class=(it.state) x=(format!("{from:.2}%")) width=(format!("{:.2}%", to - from + 1.0)) height="14" rx="3" {
                title { (it.started_at) " · " (it.worker) " · " (ui.word(it.state)) }
            }
        } } }
        td.number { @if let Some(last) = row.attempts.last() { (length(last.finished_at.unwrap_or(end) - last.started_at)) } }
        td { @if let Some(last) = row.attempts.last() { (last.worker) } }
        td.text { (shorten(row.note.unwrap_or_default(), 300)) }
    });
    let scale = format!("0 – {}", length(end - start));
    html! {
        (table(ui, &["", ui.t("State", "状态"), &scale, ui.t("Took", "耗时"), ui.t("Worker", "执行器"), ui.t("Note", "说明")], rows, ""))
        @if run.tasks.len() > MOST_ROWS {
            p.lead { (MOST_ROWS) " / " (number(run.tasks.len() as u64)) " · " (ui.t("failed and running ones first", "失败和运行中的排在前面")) }
        }
    }
}

/// Each step stands one column after the last of those that it follows.
pub(super) fn graph(ui: &Ui, run: &Run, job: Option<&Job>) -> Html {
    let is_alike =
        |job: &&Job| job.steps.iter().map(|step| Some(&step.name)).eq(run.steps.iter().map(|step| step.name.as_ref()));
    let after = |step: usize| job.filter(is_alike).map_or(&[][..], |job| &job.steps[step].after);
    let mut cells: Vec<(usize, usize)> = Vec::new();
    for step in 0..run.steps.len() {
        let column = after(step).iter().map(|&earlier| cells[earlier].0 + 1).max().unwrap_or(0);
        cells.push((column, cells.iter().filter(|cell| cell.0 == column).count()));
    }
    let corners =
        Vec::from_iter(cells.iter().map(|(column, row)| (2 + column * (NODE.0 + GAP.0), 2 + row * (NODE.1 + GAP.1))));
    let (width, height) =
        corners.iter().fold((0, 0), |size, (x, y)| (size.0.max(x + NODE.0 + 2), size.1.max(y + NODE.1 + 2)));
    let edge = |from: usize, to: usize| {
        let ((x1, y1), (x2, y2)) =
            ((corners[from].0 + NODE.0, corners[from].1 + NODE.1 / 2), (corners[to].0, corners[to].1 + NODE.1 / 2));
        format!("M{x1} {y1} C{} {y1} {} {y2} {x2} {y2} m-7 -4 l7 4 l-7 4", x1 + GAP.0 / 2, x2 - GAP.0 / 2)
    };
    html! { div.scroll { svg.graph width=(width) height=(height) role="img" aria-label=(ui.t("Steps", "步骤")) {
        @for step in 0..run.steps.len() { @for &earlier in after(step) { path d=(edge(earlier, step)) {} } }
        @for (step, (x, y)) in run.steps.iter().zip(&corners) {
            @let name = step.name.as_ref().map_or("", |name| name.as_str());
            g class=(step.state) transform={ "translate(" (x) " " (y) ")" } {
                title { (name) }
                rect width=(NODE.0) height=(NODE.1) rx="8" {}
                text.step x="12" y="22" { (shorten(name, 18)) }
                text x="12" y="40" { (ui.word(step.state)) @if step.tasks > 1 { " · " (step.succeeded) "/" (step.tasks) } }
            }
        }
    } } }
}
