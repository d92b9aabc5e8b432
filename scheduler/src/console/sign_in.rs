//! Signing in and out, and the preferences that need no account.

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use maud::html;
use tickwheel_common::{Span, api::Via};

use super::{
    fields::{Fields, Posted, refuse_other_sites},
    layout,
    ui::{LANGUAGE, SESSION, THEME, Visit},
    widgets::hidden,
};
use crate::{
    access::SESSION_LIFETIME,
    api::{ApiError, App, Result},
};

const PREFERENCE_LIFETIME: Span = Span::from_secs(365 * 86_400);

fn form(visit: &Visit, typed: &Fields, error: Option<ApiError>) -> Response {
    let body = html! {
        form.card method="post" action="/sign-in" {
            h1 { (visit.t("Sign in", "登录")) }
            @if let Some(error) = &error { p.banner.bad role="alert" { (error.detail) } }
            (hidden("back", typed.path("back")))
            label { span { (visit.t("Name", "用户名")) } input name="name" value=(typed.text("name")) required autofocus autocomplete="username" autocapitalize="none"; }
            label { span { (visit.t("Password", "密码")) } input type="password" name="password" required autocomplete="current-password"; }
            button.primary { (visit.t("Sign in", "登录")) }
            p.lead { (visit.t("With an API token, ", "持有 API 令牌时，可用 ")) code { "tickwheel console" } (visit.t(" prints a link that signs you in.", " 获取登录链接。")) }
        }
    };
    (error.map_or(StatusCode::OK, |error| error.status), axum::response::Html(layout::bare(visit, body)))
        .into_response()
}

fn enter(visit: &Visit, typed: &Fields, session: Result<String>) -> Response {
    match session {
        Ok(secret) => {
            (AppendHeaders([visit.set_cookie(SESSION, &secret, SESSION_LIFETIME)]), Redirect::to(typed.path("back")))
                .into_response()
        }
        Err(error) => form(visit, typed, Some(error)),
    }
}

pub(super) async fn page(State(app): State<App>, visit: Visit) -> Response {
    match visit.query.text("link") {
        "" => form(&visit, &visit.query, None),
        link => enter(&visit, &visit.query, async { Ok(app.services()?.sign_in_by_link(link).await?) }.await),
    }
}

pub(super) async fn sign_in(State(app): State<App>, visit: Visit, headers: HeaderMap, body: Bytes) -> Response {
    let typed = Fields::parse(&body);
    let signing_in = async {
        refuse_other_sites(&headers)?;
        Ok(app.services()?.sign_in(typed.text("name").trim(), typed.text("password"), Via::Console).await?)
    };
    enter(&visit, &typed, signing_in.await)
}

pub(super) async fn sign_out(Posted(ui, _): Posted) -> Result<impl IntoResponse> {
    ui.caller.sign_out(&ui.cookie(SESSION).unwrap_or_default()).await?;
    Ok((AppendHeaders([ui.set_cookie(SESSION, "", Span(0))]), Redirect::to("/sign-in")))
}

pub(super) async fn set_preferences(visit: Visit) -> impl IntoResponse {
    let chosen = [("language", LANGUAGE), ("theme", THEME)].map(|(field, cookie)| (cookie, visit.query.text(field)));
    let known = chosen.into_iter().filter(|(_, value)| ["en", "zh", "light", "dark"].contains(value));
    let cookies = Vec::from_iter(known.map(|(name, value)| visit.set_cookie(name, value, PREFERENCE_LIFETIME)));
    (AppendHeaders(cookies), Redirect::to(visit.query.path("back")))
}
