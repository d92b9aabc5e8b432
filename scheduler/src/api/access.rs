//! Users, tokens and the audit trail.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use tickwheel_common::{
    Name, Timestamp,
    api::{
        Account, AuditEntry, AuditQuery, NewToken, Role, SignInLink, SignInRequest, Target, TokenRequest, UserRequest,
    },
};

use super::{
    ApiError, App, Result,
    extract::{Body, Path, Query, batch_size},
    via,
};
use crate::access::Caller;

/// List the users
#[utoipa::path(get, path = "/api/v1/users", operation_id = "list_users", tag = "access",
    responses((status = OK, description = "Users, by name", body = Vec<Account>), ApiError))]
pub(super) async fn users(caller: Caller) -> Result<Json<Vec<Account>>> {
    Ok(Json(caller.accounts(Target::User).await?))
}

/// Create or change a user
#[utoipa::path(put, path = "/api/v1/users/{name}", operation_id = "put_user", tag = "access", params(("name" = String, Path)),
    request_body = UserRequest, responses((status = OK, description = "The user", body = Account), ApiError))]
pub(super) async fn put_user(
    caller: Caller,
    Path(name): Path<Name>,
    Body(user): Body<UserRequest>,
) -> Result<Json<Account>> {
    Ok(Json(caller.put_user(name, user).await?))
}

/// Delete a user
#[utoipa::path(delete, path = "/api/v1/users/{name}", operation_id = "delete_user", tag = "access", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "The user and their sessions are gone"), ApiError))]
pub(super) async fn delete_user(caller: Caller, Path(name): Path<Name>) -> Result<StatusCode> {
    Ok(caller.delete_account(Target::User, &name).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// List the API tokens
#[utoipa::path(get, path = "/api/v1/tokens", operation_id = "list_tokens", tag = "access",
    responses((status = OK, description = "Tokens, by name", body = Vec<Account>), ApiError))]
pub(super) async fn tokens(caller: Caller) -> Result<Json<Vec<Account>>> {
    Ok(Json(caller.accounts(Target::Token).await?))
}

/// Create an API token
#[utoipa::path(post, path = "/api/v1/tokens", operation_id = "create_token", tag = "access", request_body = TokenRequest,
    responses((status = CREATED, description = "The token", body = NewToken), ApiError))]
pub(super) async fn create_token(
    caller: Caller,
    Body(request): Body<TokenRequest>,
) -> Result<(StatusCode, Json<NewToken>)> {
    Ok((StatusCode::CREATED, Json(NewToken { token: caller.create_token(request).await? })))
}

/// Revoke an API token
#[utoipa::path(delete, path = "/api/v1/tokens/{name}", operation_id = "revoke_token", tag = "access", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "No replica accepts it any more"), ApiError))]
pub(super) async fn revoke_token(caller: Caller, Path(name): Path<Name>) -> Result<StatusCode> {
    Ok(caller.delete_account(Target::Token, &name).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Make a link that signs in to the console
#[utoipa::path(post, path = "/api/v1/sign-in-links", operation_id = "create_sign_in_link", tag = "access",
    responses((status = OK, description = "The link", body = SignInLink), ApiError))]
pub(super) async fn create_link(caller: Caller) -> Result<Json<SignInLink>> {
    Ok(Json(SignInLink { path: format!("/sign-in?link={}", caller.new_link().await?) }))
}

/// Sign in as a user
#[utoipa::path(post, path = "/api/v1/sessions", operation_id = "sign_in", tag = "access", security(), request_body = SignInRequest,
    responses((status = OK, description = "A token that lasts as long as the session", body = NewToken), ApiError))]
pub(super) async fn sign_in(
    State(app): State<App>,
    headers: HeaderMap,
    Body(request): Body<SignInRequest>,
) -> Result<Json<NewToken>> {
    Ok(Json(NewToken { token: app.services()?.sign_in(&request.name, &request.password, via(&headers)).await? }))
}

/// Read the audit trail
#[utoipa::path(get, path = "/api/v1/audit", operation_id = "read_audit", tag = "access", params(AuditQuery),
    responses((status = OK, description = "Entries, newest first", body = Vec<AuditEntry>), ApiError))]
pub(crate) async fn audit(caller: Caller, Query(query): Query<AuditQuery>) -> Result<Json<Vec<AuditEntry>>> {
    caller.require(Role::Admin)?;
    let admits = |entry: &AuditEntry| {
        caller.sees(&entry.groups)
            && query.name.as_ref().is_none_or(|name| name.as_str() == entry.name)
            && query.by.as_ref().is_none_or(|by| *by == entry.by)
    };
    let limit = batch_size("limit", query.limit.unwrap_or(100))?;
    Ok(Json(caller.store.audit(query.before.unwrap_or(Timestamp::MAX), limit, admits).await?))
}
