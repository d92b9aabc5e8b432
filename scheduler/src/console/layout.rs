//! The document around a page.

use maud::{DOCTYPE, Html, html};
use tickwheel_common::api::Role;

use super::{
    fields::Fields,
    frame::Page,
    ui::{THEME, Ui, Visit},
    widgets::form,
};
use crate::api::ApiError;

fn document(visit: &Visit, title: &str, body: Html) -> String {
    let page = html! {
        (DOCTYPE)
        html lang=(visit.language.tag()) data-theme=[visit.cookie(THEME)] {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · tickwheel" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/console.css";
                script src="/assets/console.js" defer {}
            }
            body { (body) }
        }
    };
    page.into_string()
}

fn brand() -> Html {
    html! { a.brand href="/" { img src="/assets/icon.svg" alt="" width="24" height="24"; "tickwheel" } }
}

fn preferences(visit: &Visit) -> Html {
    let link = |name, value| format!("/preferences{}", Fields::default().with(&[(name, value), ("back", &visit.here)]));
    html! {
        p.preferences {
            a href=(link("language", visit.t("zh", "en"))) lang=(visit.t("zh-CN", "en")) { (visit.t("中文", "English")) }
            a.when-light href=(link("theme", "dark")) { (visit.t("Dark", "深色")) }
            a.when-dark href=(link("theme", "light")) { (visit.t("Light", "浅色")) }
        }
    }
}

/// For someone who has not signed in.
pub(super) fn bare(visit: &Visit, body: Html) -> String {
    document(visit, visit.t("Sign in", "登录"), html! { main.door { (brand()) (body) (preferences(visit)) } })
}

pub(super) fn whole(ui: &Ui, page: &Page, note: Option<String>) -> String {
    let (is_admin, path) = (ui.caller.is(Role::Admin), ui.here.split('?').next().unwrap_or_default());
    let sections = [
        ("/", ui.t("Overview", "概览"), true),
        ("/jobs", ui.t("Jobs", "任务"), true),
        ("/runs", ui.t("Runs", "运行记录"), true),
        ("/timers", ui.t("Timers", "定时器"), true),
        ("/workers", ui.t("Workers", "执行器"), true),
        ("/calendars", ui.t("Calendars", "日历"), true),
        ("/refused", ui.t("Refused", "被拒输入"), ui.caller.sees(&[])),
        ("/users", ui.t("Users", "用户"), is_admin),
        ("/tokens", ui.t("Tokens", "令牌"), is_admin),
        ("/audit", ui.t("Audit trail", "审计记录"), is_admin),
    ];
    let is_here =
        |href: &str| path == href || href != "/" && path.starts_with(href) || (href, path) == ("/jobs", "/new-job");
    let body = html! {
        a.skip href="#main" { (ui.t("Skip to the page", "跳到正文")) }
        header.side {
            (brand())
            nav {
                @for (href, label, _) in sections.into_iter().filter(|section| section.2) {
                    a href=(href) aria-current=[is_here(href).then_some("page")] { (label) }
                }
            }
            footer {
                a.who href="/account" { (ui.caller.actor.name) small { (ui.word(ui.caller.actor.role)) " · " (ui.caller.config.namespace) } }
                (preferences(ui))
                (form(ui, "/sign-out", html! { button.plain { (ui.t("Sign out", "退出")) } }))
            }
        }
        main #main {
            p #stale .banner.warn hidden role="status" { (ui.t("This page is no longer being updated. Load it again.", "此页面已停止更新，请重新加载。")) }
            @if let Some(note) = note { p.banner role="status" { (note) } }
            (page.body)
        }
    };
    document(ui, &page.title, body)
}

pub(super) fn error(visit: &Visit, error: &ApiError) -> Page {
    let title = match error.status.as_u16() {
        403 => visit.t("Not allowed", "没有权限"),
        404 => visit.t("Not found", "未找到"),
        500.. => visit.t("Not available", "暂不可用"),
        _ => visit.t("That did not work", "操作未完成"),
    };
    let body = html! {
        h1 { (title) }
        p.banner.bad role="alert" { (error.detail) }
        p { a.button href="/" data-back { (visit.t("Go back", "返回")) } }
    };
    Page { status: error.status, ..Page::new(title, body) }
}
