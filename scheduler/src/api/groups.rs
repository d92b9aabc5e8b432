//! Pausing and resuming all the jobs of a group.

use axum::Json;
use tickwheel_common::{
    Name,
    api::{JobsQuery, Role, SwitchRequest, Switched},
    limits,
};

use super::{
    ApiError, Result,
    extract::{Body, Path, Query},
    jobs,
};
use crate::{
    access::Caller,
    command::{Action, Outcome, RefusalKind},
};

async fn switch(caller: Caller, group: Name, action: impl Fn() -> Action) -> Result<Json<Switched>> {
    caller.require(Role::Operator)?;
    let (mut counts, mut after) = (Switched::default(), None);
    loop {
        let query =
            JobsQuery { after, group: Some(group.clone()), limit: Some(limits::BATCH_ITEMS), ..JobsQuery::default() };
        let page = jobs::list(caller.clone(), Query(query)).await?.0;
        let commands = Vec::from_iter(
            page.iter().filter(|job| !job.stopped).map(|job| caller.command(job.name.clone(), action())),
        );
        (counts.jobs, counts.stopped) = (counts.jobs + commands.len(), counts.stopped + page.len() - commands.len());
        let mut refusals = caller.commander.submit(commands).await.into_iter().filter_map(Outcome::err);
        if let Some(refusal) = refusals.find(|refusal| refusal.kind != RefusalKind::NotFound) {
            return Err(refusal
                .kind
                .because(format!("not all of the group's jobs were changed, so repeat this: {refusal}"))
                .into());
        }
        after = page.get(limits::BATCH_ITEMS - 1).map(|last| last.name.clone());
        match (&after, counts.jobs + counts.stopped) {
            (Some(_), _) => {}
            (None, 0) => {
                return Err(RefusalKind::NotFound
                    .because(format!("no job is in the group {group}; `tickwheel jobs` shows the groups"))
                    .into());
            }
            (None, _) => return Ok(Json(counts)),
        }
    }
}

/// Pause a group's jobs, but for stopped ones
#[utoipa::path(post, path = "/api/v1/groups/{name}/pause", operation_id = "pause_group", tag = "jobs", params(("name" = String, Path)),
    request_body = Option<SwitchRequest>, responses((status = OK, description = "How many", body = Switched), ApiError))]
pub(super) async fn pause(
    caller: Caller,
    Path(group): Path<Name>,
    Body(request): Body<SwitchRequest>,
) -> Result<Json<Switched>> {
    switch(caller, group, || Action::Pause(request)).await
}

/// Resume a group's jobs, but for stopped ones
#[utoipa::path(post, path = "/api/v1/groups/{name}/resume", operation_id = "resume_group", tag = "jobs", params(("name" = String, Path)),
    request_body = Option<SwitchRequest>, responses((status = OK, description = "How many", body = Switched), ApiError))]
pub(super) async fn resume(
    caller: Caller,
    Path(group): Path<Name>,
    Body(request): Body<SwitchRequest>,
) -> Result<Json<Switched>> {
    switch(caller, group, || Action::Resume(request)).await
}
