//! Users, tokens, the audit trail, and one's own account.

use axum::response::{IntoResponse, Response};
use maud::{Html, html};
use tickwheel_common::{
    Name,
    api::{Account, AuditQuery, Deed, Role, Scope, Target, TokenRequest, UserRequest},
    input::Invalid,
};

use super::{
    fields::{Fields, Posted},
    frame::{Page, done},
    ui::Ui,
    widgets::*,
};
use crate::{
    access::Holder,
    api::{self, Result, extract::Query},
    command::RefusalKind,
};

const PAGE: usize = 100;

fn scope_of(fields: &Fields) -> Result<Scope> {
    let names = fields.text("groups").split([',', ' ', '，']).filter(|name| !name.is_empty());
    let names: std::collections::BTreeSet<Name> =
        names.map(str::parse).collect::<std::result::Result<_, _>>().map_err(|cause| Invalid::new("groups", cause))?;
    Ok(Scope(Some(names).filter(|names| !names.is_empty())))
}

fn scope(ui: &Ui, scope: &Scope) -> Html {
    html! { @if scope.is_limited() { (groups(&scope.groups())) } @else { (ui.t("all", "全部")) } }
}

fn rights(ui: &Ui, account: Option<&Account>) -> Html {
    let names = account.map_or(&ui.caller.actor.scope, |it| &it.groups).groups();
    html! {
        (choice(ui, ui.t("Role", "角色"), "role", account.map_or("", |it| it.role.as_str()), None, &Role::ALL.map(Role::as_str)))
        (input(ui.t("Groups, or empty for all", "分组（留空为全部）"), "groups", &Vec::from_iter(names.iter().map(Name::as_str)).join(", "), ""))
    }
}

fn password(label: &str, name: &str, purpose: &str) -> Html {
    html! { label { span { (label) } input type="password" name=(name) autocomplete=(purpose); } }
}

/// The page of users or of tokens, with `above` over the list.
async fn accounts(ui: &Ui, kind: Target, above: Html) -> Result<Page> {
    let (all, is_users, path) = (ui.caller.accounts(kind).await?, kind == Target::User, format!("/{kind}s"));
    let title = if is_users { ui.t("Users", "用户") } else { ui.t("Tokens", "令牌") };
    let remove = if is_users { ui.t("Delete", "删除") } else { ui.t("Revoke", "吊销") };
    let changing = all.iter().find(|it| is_users && it.name.as_str() == ui.query.text("change"));
    let rows = all.iter().map(|it| {
        html! {
            td { b { (it.name) } }
            td { (ui.word(it.role)) }
            td { (scope(ui, &it.groups)) }
            td { (utc(it.created_at)) }
            @if !is_users { td { @if let Some(at) = it.expires_at { (utc(at)) } } }
            td { (form(ui, &path, html! { (hidden("name", &it.name)) div.actions {
                @if is_users { a.button href={ "/users?change=" (it.name) } { (ui.t("Change", "修改")) } }
                (danger(remove, "delete", &format!("{remove} {}?", it.name)))
            } })) }
        }
    });
    let mut headings =
        vec![ui.t("Name", "名称"), ui.t("Role", "角色"), ui.t("Groups", "分组"), ui.t("Created", "创建时间")];
    headings.extend((!is_users).then(|| ui.t("Expires", "过期时间")).into_iter().chain([""]));
    let fields = html! { div.filters {
        @if let Some(it) = changing { (hidden("name", &it.name)) (hidden("do", "change")) } @else { (input(ui.t("Name", "名称"), "name", "", "")) }
        @if !is_users { (input(ui.t("Valid for", "有效期"), "expires_in", "", "90d")) }
        @else if changing.is_some() { (password(ui.t("New password, if any", "新密码（可选）"), "password", "new-password")) }
        @else { (password(ui.t("Password, 10 characters or more", "密码（至少 10 个字符）"), "password", "new-password")) }
        (rights(ui, changing))
        button.primary { (ui.t("Save", "保存")) }
    } };
    let body = html! {
        (heading(title, html! {}))
        (above)
        section.card { (table(ui, &headings, rows, ui.t("There are none yet.", "暂无。"))) }
        section.card {
            h2 { @if let Some(it) = changing { (ui.t("Change", "修改")) " " (it.name) } @else if is_users { (ui.t("New user", "新建用户")) } @else { (ui.t("New token", "新建令牌")) } }
            (form(ui, &path, fields))
        }
    };
    Ok(Page::new(title, body))
}

pub(super) async fn users(ui: Ui) -> Result<Page> {
    accounts(&ui, Target::User, html! {}).await
}

pub(super) async fn tokens(ui: Ui) -> Result<Page> {
    accounts(&ui, Target::Token, html! {}).await
}

pub(super) async fn change_user(Posted(ui, fields): Posted) -> Result<Response> {
    ui.caller.require(Role::Admin)?;
    let name = fields.required("name")?;
    if fields.text("do") == "delete" {
        ui.caller.delete_account(Target::User, &name).await?;
        return Ok(done(&ui, "/users", ui.t("The user is deleted.", "用户已删除。")));
    }
    if fields.text("do") != "change" && ui.caller.accounts(Target::User).await?.iter().any(|user| user.name == name) {
        return Err(RefusalKind::Conflict
            .because(ui.t(
                "A user has this name. Change that user, or choose another.",
                "此用户名已存在。请修改该用户，或换一个名称。",
            ))
            .into());
    }
    let password = Some(fields.text("password").to_owned()).filter(|text| !text.is_empty());
    ui.caller
        .put_user(name, UserRequest { password, role: fields.required("role")?, groups: scope_of(&fields)? })
        .await?;
    Ok(done(&ui, "/users", ui.t("The user is saved.", "用户已保存。")))
}

pub(super) async fn change_token(Posted(ui, fields): Posted) -> Result<Response> {
    ui.caller.require(Role::Admin)?;
    let name = fields.required("name")?;
    if fields.text("do") == "delete" {
        ui.caller.delete_account(Target::Token, &name).await?;
        return Ok(done(&ui, "/tokens", ui.t("The token is revoked.", "令牌已吊销。")));
    }
    let request = TokenRequest {
        name,
        role: fields.required("role")?,
        groups: scope_of(&fields)?,
        expires_in: fields.optional("expires_in")?,
    };
    let token = ui.caller.create_token(request).await?;
    let shown = html! { p.banner role="status" { (ui.t("Copy the token now. It is not shown again: ", "请立即复制令牌，之后不会再显示：")) code #token { (token) } } };
    Ok(accounts(&ui, Target::Token, shown).await?.into_response())
}

pub(super) async fn audit(ui: Ui) -> Result<Page> {
    let by = Some(ui.query.text("by").trim().to_owned()).filter(|by| !by.is_empty());
    let query =
        AuditQuery { name: ui.query.optional("name")?, by, before: ui.query.optional("before")?, limit: Some(PAGE) };
    let (entries, title) = (api::access::audit(ui.api(), Query(query)).await?.0, ui.t("Audit trail", "审计记录"));
    let rows = entries.iter().take(10 * PAGE).map(|it| html! {
        td { (utc(it.at)) }
        td { b { (it.by) } small { (ui.word(it.via)) } }
        td { (ui.word(it.deed)) @if it.count > 1 { " × " (number(it.count)) } }
        td { (ui.word(it.target)) " " @if it.target == Target::Job && it.deed != Deed::Deleted { a.name href={ "/jobs/" (it.name) } { (it.name) } } @else { (it.name) } }
        td.text { @if let Some(detail) = &it.detail { @if let Ok(run) = detail.parse() { (run_link(run)) } @else { (detail) } } }
    });
    let headings =
        [ui.t("When", "时间"), ui.t("Who", "操作者"), ui.t("Did", "操作"), ui.t("To", "对象"), ui.t("Detail", "详情")];
    let body = html! {
        (heading(title, html! {}))
        form.filters role="search" { (filter(&ui, ui.t("Done to", "对象名称"), "name", "")) (filter(&ui, ui.t("Done by", "操作者"), "by", "")) button { (ui.t("Filter", "筛选")) } }
        section.card {
            (table(&ui, &headings, rows, ui.t("Nothing has been done.", "暂无记录。")))
            (pager(&ui, "before", entries.get(PAGE - 1).map(|last| last.at.to_string())))
        }
    };
    Ok(Page::new(title, body))
}

pub(super) async fn own(ui: Ui) -> Page {
    let actor = &ui.caller.actor;
    let fields = html! { div.filters {
        (password(ui.t("Present password", "当前密码"), "old", "current-password"))
        (password(ui.t("New password", "新密码"), "new", "new-password"))
        button.primary { (ui.t("Change, and sign in again", "修改并重新登录")) }
    } };
    let body = html! {
        (heading(&actor.name, html! {}))
        section.card { (facts([(ui.t("Role", "角色"), Some(html! { (ui.word(actor.role)) })), (ui.t("Groups", "分组"), Some(scope(&ui, &actor.scope)))])) }
        @if let Holder::User(..) = ui.caller.holder { section.card { h2 { (ui.t("Password", "密码")) } (form(&ui, "/account", fields)) } }
    };
    Page::new(&actor.name, body)
}

pub(super) async fn change_password(Posted(ui, fields): Posted) -> Result<Response> {
    ui.caller.change_own_password(fields.text("old"), fields.text("new").to_owned()).await?;
    Ok(done(&ui, "/sign-in", ui.t("The password is changed.", "密码已修改。")))
}
