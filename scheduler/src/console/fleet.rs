//! Workers, and input that was refused.

use axum::response::Response;
use maud::html;
use tickwheel_common::{
    api::{Role, StatusQuery},
    shorten,
};

use super::{
    fields::Posted,
    frame::{Page, done},
    ui::Ui,
    widgets::*,
};
use crate::api::{self, Result, extract::Path};

pub(super) async fn workers(ui: Ui) -> Result<Page> {
    let (workers, title) = (api::status::workers(ui.api()).await.0, ui.t("Workers", "执行器"));
    let question =
        ui.t("The worker will finish what it runs, and end. Drain it?", "执行器将完成当前运行后退出。确定排空？");
    let rows = workers.iter().map(|worker| {
        let built_in = [(worker.shell, "shell"), (worker.http, "http")].into_iter().filter_map(|(can, kind)| can.then_some(kind));
        html! {
            td { b { (worker.name) } small { (worker.id) } }
            td { (groups(&worker.groups)) }
            td.text { @for kind in built_in.chain(worker.handlers.iter().map(String::as_str)) { code { (kind) } " " } }
            td { @if worker.draining { (badge(&ui, "draining")) } @else {
                progress value=(worker.busy) max=(worker.slots) {} " " (worker.busy) " / " (worker.slots)
            } }
            td.number { @if ui.caller.is(Role::Admin) && !worker.draining {
                (form(&ui, "/workers", html! { (hidden("id", &worker.id)) (danger(ui.t("Drain", "排空"), "drain", question)) }))
            } }
        }
    });
    let headings = [
        ui.t("Worker", "执行器"),
        ui.t("Groups", "分组"),
        ui.t("Can run", "可运行"),
        ui.t("Slots in use", "已用槽位"),
        "",
    ];
    let none = ui.t(
        "No worker is connected. Start one with `tickwheel worker`.",
        "没有已连接的执行器。可用 `tickwheel worker` 启动。",
    );
    Ok(Page::new(
        title,
        html! { (heading(title, html! {})) section #workers .card data-live { (table(&ui, &headings, rows, none)) } },
    ))
}

pub(super) async fn drain(Posted(ui, fields): Posted) -> Result<Response> {
    ui.caller.require(Role::Admin)?;
    api::status::drain(ui.api(), Path(fields.required("id")?)).await?;
    Ok(done(&ui, "/workers", ui.t("The worker is draining.", "执行器正在排空。")))
}

pub(super) async fn refused(ui: Ui) -> Result<Page> {
    ui.caller.require_everywhere(Role::Viewer)?;
    let (status, title) =
        (api::status::describe(&ui.caller, StatusQuery { refused: Some(100) }).await, ui.t("Refused", "被拒输入"));
    let rows = status.refused.iter().map(|entry| {
        html! {
            td { (utc(entry.at)) }
            td.text { (entry.source) @if let Some(key) = &entry.key { " " code { (key) } } }
            td.text { (entry.error) }
            td.text { @if !entry.body.is_empty() { code { (shorten(&entry.body, 2000)) } } }
        }
    });
    let headings = [ui.t("When", "时间"), ui.t("Source", "来源"), ui.t("Why", "原因"), ui.t("Body", "内容")];
    let body = html! {
        (heading(title, html! {}))
        p.lead { (ui.t("Published triggers, chained triggers and inbox entries that could never be carried out.", "无法执行的已发布触发、链式触发和收件箱条目。")) }
        section #refused .card data-live { (table(&ui, &headings, rows, ui.t("Nothing has been refused.", "没有被拒绝的输入。"))) }
    };
    Ok(Page::new(title, body))
}
