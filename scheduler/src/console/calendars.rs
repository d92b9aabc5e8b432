//! Calendars.

use axum::response::{IntoResponse, Response};
use maud::{Html, html};
use tickwheel_common::{api::Role, input::from_json};

use super::{
    fields::{Fields, Posted},
    frame::{Page, done},
    ui::Ui,
    widgets::*,
};
use crate::api::{
    self, ApiError, Result,
    extract::{Body, Path},
};

const EXAMPLE: &str = r#"{"exclude": {"weekdays": ["sat", "sun"], "yearly": ["12-25"]}}"#;

fn definition(ui: &Ui, json: &str) -> Html {
    html! {
        label { span { (ui.t("Definition, as JSON", "定义（JSON）")) } textarea name="definition" rows=(json.lines().count().clamp(3, 20)) placeholder=(EXAMPLE) spellcheck="false" { (json) } }
    }
}

/// `refused` is a form that did not pass, and why.
async fn show(ui: &Ui, refused: Option<(&Fields, &ApiError)>) -> Result<Page> {
    let (all, title) = (api::calendars::list(ui.api()).await?.0, ui.t("Calendars", "日历"));
    let (may_edit, blank) = (ui.caller.require_everywhere(Role::Editor).is_ok(), Fields::default());
    let (typed, save) = (refused.map_or(&blank, |it| it.0), html! { button.primary { (ui.t("Save", "保存")) } });
    let body = html! {
        (heading(title, html! {}))
        p.lead { (ui.t("A job that names a calendar does not run at the times that it excludes.", "引用了日历的任务不会在日历排除的时间运行。")) }
        @if let Some((_, error)) = refused { p.banner.bad role="alert" { (error.detail) } }
        @if all.is_empty() { section.card { p.empty { (ui.t("There are no calendars.", "还没有日历。")) } } }
        @for (name, calendar) in &all {
            @let json = pretty(&serde_json::to_string(&calendar.definition).unwrap_or_default());
            details.card id=(name) open[all.len() < 4] {
                summary { b { (name) } " " (calendar.definition.description.as_deref().unwrap_or_default()) }
                @if may_edit {
                    (form(ui, "/calendars", html! {
                        (hidden("name", name)) (definition(ui, &json))
                        div.actions { (save) (danger(ui.t("Delete", "删除"), "delete", ui.t("Delete this calendar?", "确定删除此日历？"))) }
                    }))
                } @else { pre { (json) } }
            }
        }
        @if may_edit { section.card {
            h2 { (ui.t("New calendar", "新建日历")) }
            (form(ui, "/calendars", html! { (input(ui.t("Name", "名称"), "name", typed.text("name"), "business-days")) (definition(ui, typed.text("definition"))) (save) }))
        } }
    };
    Ok(Page::new(title, body))
}

pub(super) async fn page(ui: Ui) -> Result<Page> {
    show(&ui, None).await
}

pub(super) async fn act(Posted(ui, fields): Posted) -> Result<Response> {
    ui.caller.require_everywhere(Role::Editor)?;
    let acting = async {
        let name = Path(fields.required("name")?);
        if fields.text("do") == "delete" {
            return api::calendars::delete(ui.api(), name)
                .await
                .map(|_| ui.t("The calendar is deleted.", "日历已删除。"));
        }
        let calendar = Body(from_json(fields.text("definition").as_bytes())?);
        api::calendars::put(ui.api(), name, calendar).await.map(|_| ui.t("The calendar is saved.", "日历已保存。"))
    };
    match acting.await {
        Ok(note) => Ok(done(&ui, "/calendars", note)),
        Err(error) => Ok(Page { status: error.status, ..show(&ui, Some((&fields, &error))).await? }.into_response()),
    }
}
