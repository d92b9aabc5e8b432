//! One run, and its log.

use std::time::Duration;

use axum::http::HeaderMap;
use maud::{Html, html};
use tickwheel_common::{
    api::{LogsQuery, Role, RunQuery},
    job::Job,
    logs::LogEntry,
    run::{Run, RunId, RunState},
    schedule::Zone,
    shorten,
};

use super::{
    frame::{LAST_EVENT_ID, Page},
    run_drawings::{graph, timeline},
    ui::Ui,
    widgets::*,
};
use crate::api::{
    self, Result,
    extract::{Path, Query},
};

const SHOWN_BYTES: usize = 64 * 1024;
const LOG_PACE: Duration = Duration::from_millis(300);

/// The definition that a run was made with, or else the current one, if the job is still there.
async fn definition(ui: &Ui, run: &Run) -> Option<Job> {
    let all = api::jobs::revisions(ui.api(), Path(run.job.clone())).await.ok()?.0;
    all.iter().find(|it| it.revision == run.revision).or(all.first()).map(|it| it.definition.clone())
}

fn summary(ui: &Ui, run: &Run, zone: Zone) -> Html {
    let (first, text) = (run.attempts.first(), |text: &dyn std::fmt::Display| html! { (text) });
    facts([
        (ui.t("State", "状态"), Some(badge(ui, run.state))),
        (
            ui.t("Job", "任务"),
            Some(
                html! { (job_link(&run.job)) " " a href={ "/jobs/" (run.job) "/revisions#revision-" (run.revision) } { "r" (run.revision) } },
            ),
        ),
        (
            ui.t("Origin", "来源"),
            Some(html! { (ui.word(run.origin)) @if let Some(parent) = run.parent { " " (run_link(parent)) } }),
        ),
        (ui.t("Scheduled", "计划时间"), Some(time(run.scheduled_at, zone))),
        (ui.t("Until", "截至"), run.until.map(|until| html! { (time(until, zone)) " × " (number(run.count)) })),
        (
            ui.t("Late by", "延迟"),
            first.map(|first| text(&length(first.started_at - run.start_at.unwrap_or(run.scheduled_at)))),
        ),
        (ui.t("Ended", "结束时间"), run.finished_at.map(|at| time(at, zone))),
        (ui.t("Took", "耗时"), first.zip(run.finished_at).map(|(first, end)| text(&length(end - first.started_at)))),
        (ui.t("Key", "键"), run.key.as_ref().map(|key| html! { code { (key) } })),
        (ui.t("Trace", "链路"), run.traceparent.as_ref().map(|it| html! { code { (format!("{:032x}", it.trace)) } })),
    ])
}

pub(super) async fn page(ui: Ui, Path(id): Path<RunId>) -> Result<Page> {
    let run = api::runs::read(ui.api(), Path(id), Query(RunQuery::default())).await?.0;
    let (job, title) = (definition(&ui, &run).await, format!("{} · {}", run.job, ui.word(run.state)));
    let zone = job.as_ref().map_or_default(|job| job.shown_zone());
    let actions = html! {
        (hidden("run", id))
        @if run.state == RunState::Failed { button.primary name="do" value="retry" { (ui.t("Retry", "重试")) } }
        @if run.state.is_open() { (danger(ui.t("Cancel", "取消"), "cancel", ui.t("Cancel this run?", "确定取消此运行？"))) }
    };
    let params = run.params.as_ref().or(job.as_ref().and_then(|job| job.params.as_ref()));
    let values = [
        (ui.t("Params", "参数"), params.map(|it| it.as_str())),
        (ui.t("Result", "结果"), run.result.as_ref().map(|it| it.as_str())),
    ];
    let body = html! {
        div #run data-live {
            (heading(run.job.as_str(), html! { @if ui.caller.is(Role::Operator) { (form(&ui, "/runs", actions)) } }))
            p.lead { code { (id) } }
            @if let Some(why) = &run.reason { p.banner.bad[run.state == RunState::Failed].warn[run.state != RunState::Failed] { (reason(why)) } }
            section.card { (summary(&ui, &run, zone)) }
            @if run.steps.iter().any(|step| step.name.is_some()) { section.card { h2 { (ui.t("Steps", "步骤")) } (graph(&ui, &run, job.as_ref())) } }
            @if !run.attempts.is_empty() { section.card { h2 { (ui.t("Attempts", "尝试")) } (timeline(&ui, &run)) } }
        }
        section.card {
            h2 { (ui.t("Log", "日志")) }
            div #progress {}
            pre #log .log data-follow={ "/runs/" (id) "/log" } data-empty=(ui.t("Nothing has been written.", "暂无日志。")) tabindex="0" {}
        }
        div #values .columns data-live { @for (label, json) in values { @if let Some(json) = json {
            section.card { h2 { (label) } pre { (shorten(&pretty(json), SHOWN_BYTES)) } }
        } } }
    };
    let pace = Duration::from_secs(if run.state.is_open() && run.tasks.len() < 1000 { 1 } else { 5 });
    Ok(Page { pace, ..Page::new(title, body) })
}

/// The script labels a piece when it is of another attempt than the last, and marks what was left out.
fn piece(ui: &Ui, LogEntry { step, shard, attempt, offset, output, progress }: &LogEntry) -> Html {
    let parts = [
        step.as_ref().map(ToString::to_string),
        shard.map(|shard| format!("#{shard}")),
        Some(format!("{} {attempt}", ui.t("attempt", "尝试"))),
    ];
    let (source, length) = (
        Vec::from_iter(parts.into_iter().flatten()).join(" "),
        output.iter().map(|it| it.text.len() as u64).sum::<u64>(),
    );
    html! {
        @if let Some(it) = progress {
            label.progress data-source=(source) { span { (source) } progress value=(it.done) max=(it.total) {} span { (number(it.done)) " / " (number(it.total)) } }
        } @else {
            span data-source=(source) data-from=(offset) data-to=(offset + length) { @for it in output { span class=(it.stream) { (it.text) } } }
        }
    }
}

/// The next piece of the log.
pub(super) async fn log(ui: Ui, Path(id): Path<RunId>, headers: HeaderMap) -> Result<Page> {
    let after = headers.get(LAST_EVENT_ID).and_then(|value| value.to_str().ok()?.parse().ok());
    let page = api::runs::logs(ui.api(), Path(id), Query(LogsQuery { after })).await?.0;
    let body = html! { @if !page.entries.is_empty() { pre { @for entry in &page.entries { (piece(&ui, entry)) } } } };
    let pace = if page.entries.len() > 100 { Duration::ZERO } else { LOG_PACE };
    Ok(Page { pace, next: Some(page.next), ..Page::new(ui.t("Log", "日志"), body) })
}
