//! The console. Its pages call the API's own functions, so they have the same rights and the same validation.

mod accounts;
mod calendars;
mod charts;
mod editor;
mod fields;
mod fleet;
mod frame;
mod job;
mod jobs;
mod language;
mod layout;
mod overview;
mod revisions;
mod run;
mod run_drawings;
mod runs;
mod sign_in;
mod timers;
mod ui;
mod widgets;

use axum::{
    Router,
    http::header,
    middleware::{from_fn_with_state, map_response},
    routing::{get, post},
};

use crate::api::App;

pub(crate) fn router(app: App) -> Router<App> {
    let asset =
        |media_type: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, media_type)], text));
    Router::new()
        .route("/", get(overview::page))
        .route("/jobs", get(jobs::page).post(jobs::act))
        .route("/new-job", get(editor::blank).post(editor::save))
        .route("/job-preview", post(editor::preview))
        .route("/jobs/{name}", get(job::page))
        .route("/jobs/{name}/edit", get(editor::existing).post(editor::save))
        .route("/jobs/{name}/why", get(job::why))
        .route("/jobs/{name}/revisions", get(revisions::page).post(revisions::restore))
        .route("/runs", get(runs::page).post(runs::act))
        .route("/runs/{id}", get(run::page))
        .route("/runs/{id}/log", get(run::log))
        .route("/timers", get(timers::page).post(timers::act))
        .route("/refused", get(fleet::refused))
        .route("/workers", get(fleet::workers).post(fleet::drain))
        .route("/calendars", get(calendars::page).post(calendars::act))
        .route("/users", get(accounts::users).post(accounts::change_user))
        .route("/tokens", get(accounts::tokens).post(accounts::change_token))
        .route("/audit", get(accounts::audit))
        .route("/account", get(accounts::own).post(accounts::change_password))
        .route("/sign-out", post(sign_in::sign_out))
        .route_layer(from_fn_with_state(app, frame::serve))
        .route_layer(map_response(frame::spare_script_redirects))
        .route("/sign-in", get(sign_in::page).post(sign_in::sign_in))
        .route("/preferences", get(sign_in::set_preferences))
        .route("/assets/console.css", asset("text/css", include_str!("assets/console.css")))
        .route("/assets/console.js", asset("text/javascript", include_str!("assets/console.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route_layer(map_response(frame::guard))
}
