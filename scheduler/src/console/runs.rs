//! The list of runs, and retrying or cancelling some.

use std::collections::BTreeSet;

use axum::response::Response;
use maud::{Html, html};
use tickwheel_common::{
    Name, Span,
    api::{Role, RunsQuery},
    run::{Run, RunId, RunState},
    schedule::Zone,
    shorten,
};

use super::{
    fields::Posted,
    frame::{Page, done},
    jobs::for_each,
    ui::Ui,
    widgets::*,
};
use crate::api::{self, Result, extract::Path};

const PAGE: usize = 50;

pub(super) fn list(ui: &Ui, runs: &[Run], zone: impl Fn(&Name) -> Zone, with_jobs: bool, with_ticks: bool) -> Html {
    let rows = runs.iter().map(|run| {
        let last = run.attempts.last();
        html! {
            @if with_ticks { @if run.state.is_open() || run.state == RunState::Failed { (tick("run", run.id)) } @else { td.tick {} } }
            td { (run_link(run.id)) }
            @if with_jobs { td { (job_link(&run.job)) } }
            td { (badge(ui, run.state)) @if run.count > 1 { " × " (number(run.count)) } }
            td { (time(run.scheduled_at, zone(&run.job))) }
            td.number { @if let Some(took) = last.and_then(|last| Some(last.finished_at? - last.started_at)) { (length(took)) } }
            td { @if let Some(last) = last { (last.worker) @if last.number > 1 { small { (ui.t("attempt", "尝试")) " " (last.number) } } } }
            td.text { @if let Some(key) = &run.key { code { (key) } " " } (reason(&shorten(run.reason.as_deref().unwrap_or_default(), 160))) }
        }
    });
    let first = [with_ticks.then_some(TICKS), Some(ui.t("Run", "运行")), with_jobs.then_some(ui.t("Job", "任务"))];
    let rest = [
        ui.t("State", "状态"),
        ui.t("Scheduled", "计划时间"),
        ui.t("Took", "耗时"),
        ui.t("Worker", "执行器"),
        ui.t("Note", "说明"),
    ];
    table(ui, &Vec::from_iter(first.into_iter().flatten().chain(rest)), rows, ui.t("No runs.", "没有运行记录。"))
}

pub(super) async fn page(ui: Ui) -> Result<Page> {
    let (query, title, may_act) = (&ui.query, ui.t("Runs", "运行记录"), ui.caller.is(Role::Operator));
    let (job, state) = (query.optional::<Name>("job")?, query.optional("state")?);
    let (since, until, group, key) =
        (query.optional("since")?, query.optional("until")?, query.optional("group")?, query.optional("key")?);
    let runs =
        api::runs::list(&ui.caller, job.clone(), RunsQuery { state, since, until, group, key, limit: Some(PAGE + 1) })
            .await?;
    // A page ends before a time that it cannot have all runs of, unless it has no other.
    let next = runs.get(PAGE).map(|run| run.scheduled_at);
    let whole = runs.iter().take(PAGE).take_while(|run| Some(run.scheduled_at) != next).count();
    let (shown, next) = if whole == 0 {
        (&runs[..runs.len().min(PAGE)], next.map(|at| at - Span::MILLISECOND))
    } else {
        (&runs[..whole], next)
    };
    let jobs = ui.caller.store.jobs_by_name(BTreeSet::from_iter(shown.iter().map(|run| run.job.clone()))).await?;
    let zone = |name: &Name| jobs[name].record.as_ref().map_or_default(|record| record.definition.shown_zone());
    let states = Vec::from_iter(
        [RunState::Queued, RunState::Running].into_iter().chain(RunState::ENDINGS).map(RunState::as_str),
    );
    let inside = html! {
        @if may_act { div.actions.bulk {
            button name="do" value="retry" { (ui.t("Retry", "重试")) }
            (danger(ui.t("Cancel", "取消"), "cancel", ui.t("Cancel the ticked runs?", "确定取消所选的运行？")))
        } }
        div #runs data-live { (list(&ui, shown, zone, true, may_act)) (pager(&ui, "until", next.map(|at| at.to_string()))) }
    };
    let retry_all = job.filter(|_| may_act && state == Some(RunState::Failed)).map(|job| {
        let question = ui.t("Queue every failed run of this job again, whatever the filter?", "确定重试此任务的全部失败运行（不受筛选条件限制）？");
        form(&ui, "/jobs", html! { (hidden("job", job)) (danger(ui.t("Retry all of this job", "重试此任务的全部失败"), "retry", question)) })
    });
    let body = html! {
        (heading(title, html! { (retry_all.unwrap_or_default()) @if state != Some(RunState::Failed) { a.button href=(query.with(&[("state", "failed"), ("until", "")])) { (ui.t("Failed runs", "失败的运行")) } } }))
        form.filters role="search" {
            (filter(&ui, ui.t("Job", "任务"), "job", ""))
            (filter(&ui, ui.t("Group", "分组"), "group", ""))
            (choice(&ui, ui.t("State", "状态"), "state", query.text("state"), Some(ui.t("all", "全部")), &states))
            (filter(&ui, ui.t("Key", "键"), "key", ""))
            (filter(&ui, ui.t("From (UTC)", "开始（UTC）"), "since", "2027-03-01 09:00"))
            (filter(&ui, ui.t("To (UTC)", "结束（UTC）"), "until", ""))
            button { (ui.t("Filter", "筛选")) }
        }
        section.card { (form(&ui, "/runs", inside)) }
    };
    Ok(Page::new(title, body))
}

pub(super) async fn act(Posted(ui, fields): Posted) -> Result<Response> {
    let (is_retry, ui) = (fields.text("do") == "retry", &ui);
    let act = |id: RunId| async move {
        if is_retry {
            api::runs::retry(ui.api(), Path(id)).await.map(drop)
        } else {
            api::runs::cancel(ui.api(), Path(id)).await.map(drop)
        }
    };
    let count = for_each(ui, fields.all("run")?, act).await?.len();
    let what = if is_retry {
        ui.t("Runs queued again", "已重新排队的运行")
    } else {
        ui.t("Runs cancelled or told to stop", "已取消或已通知停止的运行")
    };
    Ok(done(ui, fields.path("back"), format!("{what}: {count}")))
}
