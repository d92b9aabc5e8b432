//! Finding, setting and cancelling timers.

use axum::response::Response;
use maud::{Html, html};
use tickwheel_common::{
    Key, Name, Span, Timestamp,
    api::{Role, TimerRequest, TimerState, TimersQuery},
    shorten,
};

use super::{
    fields::Posted,
    frame::{Page, done},
    ui::Ui,
    widgets::*,
};
use crate::{
    api::{
        self, Result,
        extract::{Body, Path, Query},
    },
    store::Table,
};

const PAGE: usize = 50;

async fn jobs_with_timers(ui: &Ui) -> Result<Html> {
    let jobs = ui.caller.store.earliest_in(Table::Backlog, Timestamp(0)..=Timestamp::MAX, 16).await?;
    let rows = jobs.iter().filter_map(|job| {
        let (definition, extras) = (&job.record.as_ref()?.definition, job.state.extras());
        (extras.timers > 0 && ui.caller.sees(&definition.groups)).then(|| {
            html! {
                td { a.name href={ "/timers?job=" (job.name) } { (job.name) } }
                td.number { (number(extras.timers)) }
                td { (time(extras.timers_from, definition.zone)) }
            }
        })
    });
    let headings = [ui.t("Job", "任务"), ui.t("Pending", "待触发"), ui.t("Earliest", "最早")];
    Ok(table(
        ui,
        &headings,
        rows,
        ui.t(
            "No job has timers coming. Name a job above to set one.",
            "没有待触发的定时器。在上方填写任务名即可设置。",
        ),
    ))
}

async fn timers_of(ui: &Ui, job: &Name) -> Result<Html> {
    let zone = api::jobs::viewed(&ui.caller, job).await?.0.definition.zone;
    let (after, after_key) =
        ui.query.text("after").split_once(' ').map_or((None, None), |(at, key)| (at.parse().ok(), key.parse().ok()));
    let query = TimersQuery { after, after_key, limit: Some(PAGE), key: ui.query.optional("key")? };
    let (timers, may_act) =
        (api::timers::list(ui.api(), Path(job.clone()), Query(query)).await?.0, ui.caller.is(Role::Operator));
    let rows = timers.iter().map(|timer| {
        html! {
            @if may_act { @if timer.state == TimerState::Pending { (tick("key", &timer.key)) } @else { td.tick {} } }
            td { code { (timer.key) } }
            td { (badge(ui, timer.state)) @if let Some(run) = timer.run { " " (run_link(run)) } }
            td { (time(timer.at, zone)) }
            td.text { @if let Some(params) = &timer.params { code { (shorten(params.as_str(), 160)) } } }
        }
    });
    let headings = [TICKS, ui.t("Key", "键"), ui.t("State", "状态"), ui.t("Time", "时间"), ui.t("Params", "参数")];
    Ok(form(
        ui,
        "/timers",
        html! {
            (hidden("job", job))
            @if may_act { div.actions.bulk { (danger(ui.t("Cancel", "取消"), "cancel", ui.t("Cancel the ticked timers?", "确定取消所选的定时器？"))) } }
            div #timers data-live {
                (table(ui, &headings[usize::from(!may_act)..], rows, ui.t("No such timers.", "没有符合条件的定时器。")))
                (pager(ui, "after", timers.get(PAGE - 1).map(|last| format!("{} {}", last.at, last.key))))
            }
        },
    ))
}

pub(super) async fn page(ui: Ui) -> Result<Page> {
    let (job, title) = (ui.query.optional::<Name>("job")?, ui.t("Timers", "定时器"));
    let set = job.as_ref().filter(|_| ui.caller.is(Role::Operator)).map(|job| {
        let inside = html! {
            (hidden("job", job))
            (input(ui.t("Key", "键"), "key", ui.query.text("key"), "order-42"))
            (input(ui.t("A delay, or a time in the job's zone", "延迟时长，或任务时区的时间"), "when", "", "30m"))
            (input(ui.t("Params, as JSON", "参数（JSON）"), "params", "", ""))
            button.primary name="do" value="set" { (ui.t("Set", "设置")) }
        };
        form(&ui, "/timers", drawer(ui.t("Set or move a timer", "设置或改期定时器"), inside))
    });
    let body = html! {
        (heading(title, set.unwrap_or_default()))
        form.filters role="search" {
            (filter(&ui, ui.t("Job", "任务"), "job", ""))
            (filter(&ui, ui.t("Key", "键"), "key", "order-42"))
            button { (ui.t("Find", "查找")) }
        }
        section.card { @if let Some(job) = &job { (timers_of(&ui, job).await?) } @else { (jobs_with_timers(&ui).await?) } }
    };
    Ok(Page::new(title, body))
}

pub(super) async fn act(Posted(ui, fields): Posted) -> Result<Response> {
    ui.caller.require(Role::Operator)?;
    let job = Path(fields.required::<Name>("job")?);
    let answers = if fields.text("do") == "set" {
        let delay = fields.text("when").parse::<Span>().ok();
        let at = if delay.is_some() { None } else { Some(fields.required("when")?) };
        let request = TimerRequest {
            key: Some(fields.required("key")?),
            at,
            delay,
            params: fields.optional("params")?,
            if_absent: false,
        };
        api::timers::set_many(ui.api(), job, Body(vec![request])).await?.0
    } else {
        // A key may start or end with a space.
        let keys = fields.0.iter().filter(|(name, _)| name == "key").filter_map(|(_, key)| key.parse::<Key>().ok());
        api::timers::cancel_many(ui.api(), job, Body(keys.collect())).await?.0
    };
    let told = Vec::from_iter(answers.iter().map(|it| format!("{}: {}", it.key, ui.word(it.outcome))));
    Ok(done(&ui, fields.path("back"), told.join(", ")))
}
