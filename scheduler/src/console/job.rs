//! One job, and what became of one of its due times.

use maud::{Html, html};
use tickwheel_common::{
    Json, Name,
    api::{JobView, NextQuery, Role, RunsQuery, Totals, WhyQuery},
    run::RunState,
};

use super::{frame::Page, jobs, runs, ui::Ui, widgets::*};
use crate::api::{
    self, Result,
    extract::{Path, Query},
};

/// The top of each of a job's pages.
pub(super) async fn head(ui: &Ui, name: &Name) -> Result<(JobView, Html)> {
    let (job, _) = api::jobs::viewed(&ui.caller, name).await?;
    let actions = html! {
        (hidden("job", name))
        button disabled hidden {}
        div.actions {
            (jobs::run_now(ui, job.definition.params.as_ref().map_or("", Json::as_str)))
            @if job.paused { button name="do" value="resume" { (ui.t("Resume", "恢复")) } } @else { button name="do" value="pause" { (ui.t("Pause", "暂停")) } }
            @if !job.definition.schedules.is_empty() { (jobs::backfill(ui)) }
            @if ui.caller.is(Role::Editor) {
                a.button href={ "/jobs/" (name) "/edit" } { (ui.t("Edit", "编辑")) }
                a.button href={ "/new-job?copy=" (name) } { (ui.t("Copy", "复制")) }
                (jobs::delete(ui))
            }
        }
    };
    let tabs = [
        (format!("/jobs/{name}"), ui.t("Summary", "概况"), true),
        (format!("/jobs/{name}/why"), ui.t("Why", "原因查询"), true),
        (format!("/jobs/{name}/revisions"), ui.t("Revisions", "修订历史"), true),
        (format!("/runs?job={name}"), ui.t("All runs", "全部运行"), true),
        (format!("/timers?job={name}"), ui.t("Timers", "定时器"), true),
        (format!("/audit?name={name}"), ui.t("Audit trail", "审计记录"), ui.caller.is(Role::Admin)),
    ];
    let head = html! {
        (heading(name.as_str(), html! { @if ui.caller.is(Role::Operator) { (form(ui, "/jobs", actions)) } }))
        @if let Some(text) = job.definition.spec().description { p.lead { (text) } }
        nav.tabs { @for (href, label, _) in tabs.iter().filter(|tab| tab.2) {
            a href=(href) aria-current=[(ui.here.split('?').next() == Some(href.as_str())).then_some("page")] { (label) }
        } }
    };
    Ok((job, head))
}

fn summary(ui: &Ui, job: &JobView) -> Html {
    let (zone, Totals { succeeded, failed, cancelled, skipped, missed }) = (job.definition.shown_zone(), job.totals);
    let totals = RunState::ENDINGS
        .into_iter()
        .zip([succeeded, failed, cancelled, skipped, missed])
        .filter(|(_, count)| *count > 0);
    let totals = html! { @for (state, count) in totals { a href={ "/runs?job=" (job.name) "&state=" (state) } { (number(count)) " " (ui.word(state)) } " " } };
    let pause = job.pause.as_ref().map(|pause| html! { " " (pause.by) " " (time(pause.at, zone)) });
    facts([
        (
            ui.t("State", "状态"),
            (job.paused || job.failing).then(|| {
                html! {
                    @if job.failing { (badge(ui, "failing")) " " }
                    @if job.paused { (badge(ui, if job.stopped { "stopped" } else { "paused" })) (pause.unwrap_or_default()) }
                }
            }),
        ),
        (
            ui.t("Schedule", "调度"),
            (!job.definition.schedules.is_empty()).then(|| html! { (jobs::schedules(&job.definition)) (zone) }),
        ),
        (ui.t("Planned", "计划"), job.planned.as_ref().map(|it| html! { (ui.word(if it.pause.is_some() { "paused" } else { "resumed" })) " " (time(it.at, zone)) })),
(ui.t("Group", "分组"), Some(groups(&job.definition.groups))),
        (ui.t("Recent", "最近结果"), job.last_run.map(|_| outcomes(ui, &job.recent))),
        (ui.t("In all", "累计"), job.last_run.map(|_| totals)),
        (ui.t("Queued", "排队"), Some(html! { (number(job.queued)) })),
        (ui.t("Timers", "定时器"), Some(html! { (number(job.timers)) })),
        (ui.t("Owner", "所有者"), job.owner.as_ref().map(|owner| html! { (owner) })),
    ])
}

pub(super) async fn page(ui: Ui, Path(name): Path<Name>) -> Result<Page> {
    let (job, head) = head(&ui, &name).await?;
    let latest =
        api::runs::list(&ui.caller, Some(name.clone()), RunsQuery { limit: Some(15), ..RunsQuery::default() }).await?;
    let upcoming = api::schedules::next(ui.api(), Path(name.clone()), Query(NextQuery::default())).await?.0;
    let zone = job.definition.shown_zone();
    let upcoming = upcoming
        .iter()
        .map(|run| html! { td { (time(run.start_at, zone)) } td { @if let Some(name) = &run.schedule { (name) } } });
    let body = html! {
        (head)
        section #summary .card data-live { (summary(&ui, &job)) }
        section.card { h2 { (ui.t("Latest runs", "最近的运行")) } div #runs data-live { (runs::list(&ui, &latest, |_| zone, false, false)) } }
        div.columns {
            section.card { h2 { (ui.t("Next runs", "接下来的运行")) } div #next data-live {
                (table(&ui, &[ui.t("Start", "开始时间"), ""], upcoming, ui.t("It runs only when it is triggered.", "只在被触发时运行。")))
            } }
            section.card {
                h2 { (ui.t("Definition", "定义")) }
                pre { (pretty(&job.definition.source())) }
                @if let Some(state) = &job.state { h2 { (ui.t("Saved state", "保存的状态")) } pre { (pretty(state.as_str())) } }
            }
        }
    };
    Ok(Page::new(name, body))
}

pub(super) async fn why(ui: Ui, Path(name): Path<Name>) -> Result<Page> {
    let (job, head) = head(&ui, &name).await?;
    let query = WhyQuery { at: ui.query.optional("at")?, schedule: ui.query.optional("schedule")? };
    let (why, zone) = (api::why::why(ui.api(), Path(name.clone()), Query(query)).await?.0, job.definition.shown_zone());
    let body = html! {
        (head)
        form.filters {
            (filter(&ui, &format!("{} ({zone})", ui.t("The latest due time up to", "不晚于此时的最近一次到期时间")), "at", "2027-03-01 09:00"))
            @if job.definition.schedules.len() > 1 { (filter(&ui, ui.t("Schedule", "调度"), "schedule", "")) }
            button { (ui.t("Explain", "查询")) }
        }
        section.card {
            (facts([
                (ui.t("Due", "到期时间"), why.due.map(|due| time(due, zone))),
                (ui.t("Cause", "原因"), Some(badge(&ui, why.cause))),
                (ui.t("Run", "运行"), why.run.map(|run| html! { (run_link(run.id)) " " (badge(&ui, run.state)) })),
            ]))
            p #explanation { (reason(&why.explanation)) }
        }
    };
    Ok(Page::new(name, body))
}
