//! Defining and reading calendars.

use std::collections::BTreeMap;

use axum::{Json, http::StatusCode};
use tickwheel_common::{
    Name,
    api::{Change, Role},
    schedule::{Calendar, SharedCalendar},
};

use super::{
    ApiError, Result,
    extract::{Body, Path},
};
use crate::{
    access::Caller,
    command::{CalendarEdit, Guard},
};

/// List the calendars
#[utoipa::path(get, path = "/api/v1/calendars", operation_id = "list_calendars", tag = "calendars",
    responses((status = OK, description = "All of them, by name", body = BTreeMap<String, SharedCalendar>), ApiError))]
pub(crate) async fn list(caller: Caller) -> Result<Json<BTreeMap<Name, SharedCalendar>>> {
    Ok(Json(caller.store.calendars(0).await?.by_name))
}

/// Read a calendar
#[utoipa::path(get, path = "/api/v1/calendars/{name}", operation_id = "read_calendar", tag = "calendars", params(("name" = String, Path)),
    responses((status = OK, description = "The calendar", body = SharedCalendar), ApiError))]
pub(crate) async fn read(caller: Caller, Path(name): Path<Name>) -> Result<Json<SharedCalendar>> {
    let calendars = caller.store.calendars(0).await?;
    Ok(Json(calendars.require(&name).map_err(|detail| ApiError::new(StatusCode::NOT_FOUND, detail))?.clone()))
}

/// Create or change a calendar
///
/// Every job that names it follows the change from then on.
#[utoipa::path(put, path = "/api/v1/calendars/{name}", operation_id = "put_calendar", tag = "calendars", params(("name" = String, Path)),
    request_body = Calendar, responses((status = OK, description = "It existed", body = SharedCalendar),
    (status = CREATED, description = "It is new", body = SharedCalendar), ApiError))]
pub(crate) async fn put(
    caller: Caller,
    Path(name): Path<Name>,
    Body(calendar): Body<Calendar>,
) -> Result<(StatusCode, Json<SharedCalendar>)> {
    caller.require_everywhere(Role::Editor)?;
    let edit = CalendarEdit { edits: vec![(name.clone(), Some(calendar))], guard: Guard::default() };
    let is_new = caller.edit_calendars(edit).await? == [Change::Created];
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, read(caller, Path(name)).await?))
}

/// Delete a calendar that nothing uses
#[utoipa::path(delete, path = "/api/v1/calendars/{name}", operation_id = "delete_calendar", tag = "calendars", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "It is deleted"), ApiError))]
pub(crate) async fn delete(caller: Caller, Path(name): Path<Name>) -> Result<StatusCode> {
    caller.require_everywhere(Role::Editor)?;
    let calendars = caller.store.calendars(0).await?;
    calendars.require(&name).map_err(|detail| ApiError::new(StatusCode::NOT_FOUND, detail))?;
    let derived = calendars.by_name.iter().filter(|(_, other)| other.definition.base.as_ref() == Some(&name));
    let jobs = caller.store.some_users_of(&name).await?.into_iter().map(|job| format!("job {job}"));
    let users: Vec<_> = jobs.chain(derived.map(|(other, _)| format!("calendar {other}"))).take(5).collect();
    if !users.is_empty() {
        let detail = format!("the calendar {name} is in use ({}); take it out of those first", users.join(", "));
        return Err(ApiError::new(StatusCode::CONFLICT, detail));
    }
    caller.edit_calendars(CalendarEdit { edits: vec![(name, None)], guard: Guard::default() }).await?;
    Ok(StatusCode::NO_CONTENT)
}
