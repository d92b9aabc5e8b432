//! Saying what became of a due time.

use axum::Json;
use tickwheel_common::{
    Name, Span, Timestamp,
    api::{Why, WhyQuery},
    job::Overlap,
    limits,
    run::{Cause, Origin, Run, RunState},
    schedule::{Calendars, Schedule, Verdict},
};

use super::{
    ApiError, Result,
    extract::{Path, Query, resolved},
    jobs::{calendars_for, existing},
    runs::explain_waits,
    schedules::{chosen, covers, may_be_forgotten},
};
use crate::{
    access::Caller,
    obstacle::Obstacle,
    record::{JobRecord, StoredJob},
    store::RunFilter,
};

/// A fire may be this recent without being written yet.
const JUST_NOW: Span = Span::from_secs(1);

/// Say what became of a due time
#[utoipa::path(get, path = "/api/v1/jobs/{name}/why", operation_id = "explain_due_time", tag = "schedules", params(("name" = String, Path), WhyQuery),
    responses((status = OK, description = "The cause, and the run if there is one", body = Why), ApiError))]
pub(crate) async fn why(caller: Caller, Path(name): Path<Name>, Query(query): Query<WhyQuery>) -> Result<Json<Why>> {
    let (stored, record) = existing(&caller, &name).await?;
    let (schedules, zone) = chosen(&record.definition, query.schedule.as_ref())?;
    let (calendars, now) = (calendars_for(&caller, [&stored]).await?, caller.commander.now());
    let asked = query.at.map_or(Ok(now), |at| resolved("at", at.resolve_latest(zone)))?;
    let progress = stored.progress();
    let latest = schedules.iter().filter_map(|&(index, schedule)| {
        let first = if schedule.fixed_delay().is_some() { progress[index].due } else { schedule.next(Timestamp(-1)) };
        let last_run = schedule.count.filter(|&count| count <= progress[index].made + limits::BATCH_ITEMS as u64);
        let last_run = last_run.and_then(|_| progress[index].ahead(schedule, &calendars).last());
        let due =
            schedule.last(first.filter(|&first| first <= asked)?, last_run.map_or(asked, |(due, _)| due.min(asked)));
        // A schedule that has used up its count has no later due times.
        let is_over = progress[index].due.is_none() && schedule.count.is_some();
        let is_reached = progress[index].due.is_none_or(|next| due < next);
        (!is_over && (query.at.is_some() || due >= record.created_at)).then_some((due, schedule, is_reached))
    });
    let expected = latest.max_by_key(|&(due, ..)| due);

    let filter = RunFilter {
        job: Some(name.clone()),
        until: Some(asked),
        scope: caller.actor.scope.clone(),
        due_times: !schedules.is_empty(),
        schedule: query.schedule,
        limit: 8,
        ..RunFilter::default()
    };
    let found = match expected {
        Some((_, _, false)) => None,
        Some((due, schedule, true)) => {
            let since = RunFilter { since: Some(due), ..filter };
            let quick = caller.store.runs(&RunFilter { quick: true, ..since.clone() }).await?;
            let has_it = quick.iter().any(|run| covers(run, schedule, due));
            most_telling(if has_it { quick } else { caller.store.runs(&since).await? }, asked)
        }
        None => most_telling(caller.store.runs(&filter).await?, asked),
    };
    let (due, (cause, explanation), run) = match (found, expected) {
        (Some(mut run), _) => {
            let schedule = schedules.iter().find(|(_, schedule)| schedule.name == run.schedule);
            let due =
                schedule.zip(run.until).map(|((_, schedule), until)| schedule.last(run.scheduled_at, until.min(asked)));
            explain_run(&caller, &record, &mut run).await.map(|why| (due.or(Some(run.scheduled_at)), why, Some(run)))?
        }
        (None, Some((due, schedule, false))) => {
            (Some(due), foresee(&caller, &stored, &record, &calendars, schedule, due), None)
        }
        (None, Some((due, ..)))
            if may_be_forgotten(due, &record, caller.store.forgotten(&name).await?) && due >= record.created_at =>
        {
            (
                Some(due),
                (Cause::Forgotten, "history has dropped its record; raise --history-mib to keep more".to_owned()),
                None,
            )
        }
        (None, _) => {
            let (made, changed) = (record.created_at, record.updated_at);
            let sought = if schedules.is_empty() { "run" } else { "due time" };
            let text = format!("the job had no {sought} by then; it was made at {made}, and last changed at {changed}");
            (None, (Cause::NotDue, text), None)
        }
    };
    Ok(Json(Why { due, cause, explanation, run }))
}

/// Of the records up to `asked`, the latest. Of several for one time, one that ran says most.
fn most_telling(runs: Vec<Run>, asked: Timestamp) -> Option<Run> {
    let latest = runs.iter().map(|run| run.scheduled_at).max()?;
    let at_latest = runs.into_iter().filter(|run| run.until.unwrap_or(run.scheduled_at).min(asked) >= latest);
    at_latest.max_by_key(|run| (run.origin == Origin::Backfill, run.scheduled_at, run.id))
}

async fn explain_run(caller: &Caller, record: &JobRecord, run: &mut Run) -> Result<(Cause, String)> {
    explain_waits(caller, std::slice::from_mut(run)).await?;
    if run.state == RunState::Queued && run.cause == Some(Cause::Overlap) && record.definition.overlap != Overlap::Allow
    {
        let running = RunFilter {
            job: Some(run.job.clone()),
            state: Some(RunState::Running),
            limit: 100,
            ..RunFilter::default()
        };
        let ahead = caller.store.runs(&running).await?.into_iter().find(|other| other.origin != Origin::Timer);
        run.reason = Some(Obstacle::Overlap(ahead.map(|other| other.id)).describe(&record.definition, false));
    }
    let (id, state) = (run.id, run.state);
    let reason = run.reason.as_ref().map_or_default(|reason| format!(": {reason}"));
    let Some(first) = run.attempts.first() else {
        let stretch = run.until.map(|until| format!(", with all {} from {} to {until}", run.count, run.scheduled_at));
        let what = if state.is_open() { format!("it waits as run {id}") } else { format!("it was {state}") };
        return Ok((run.cause.unwrap_or(Cause::Pending), format!("{what}{}{reason}", stretch.unwrap_or_default())));
    };
    let how = match (run.origin, run.cause, run.start_at) {
        (Origin::Backfill, ..) => " in a backfill",
        (_, Some(Cause::Calendar), _) => ", moved by its calendar,",
        (_, _, Some(_)) => ", put off by its jitter,",
        _ => "",
    };
    let (worker, started) = (if run.steps.is_empty() { &first.worker } else { "the fleet" }, first.started_at);
    let end = if state.is_open() { format!("is {state}") } else { format!("ended as {state}") };
    Ok((Cause::Ran, format!("it ran{how} on {worker} at {started} as run {id}, which {end}{reason}")))
}

/// What holds, or will become of, a due time that the schedule has not dealt with.
fn foresee(
    caller: &Caller,
    stored: &StoredJob,
    record: &JobRecord,
    calendars: &Calendars,
    schedule: &Schedule,
    due: Timestamp,
) -> (Cause, String) {
    if let Some(reason) = record.pause_reason() {
        let since = record.pause.as_ref().map_or_default(|pause| format!(" at {}", pause.at));
        return (Cause::Paused, format!("it is skipped: {reason}{since}"));
    }
    let start = due + schedule.spread(&stored.name);
    match schedule.verdict(calendars, due) {
        Verdict::Skipped(exclusion) => (Cause::Calendar, format!("it is skipped: {exclusion}")),
        Verdict::Moved(time, exclusion) => (Cause::Calendar, format!("it is moved to {time}: {exclusion}")),
        Verdict::Allowed if start + JUST_NOW > caller.commander.now() => {
            (Cause::Pending, format!("it is to start at {start}"))
        }
        Verdict::Allowed => {
            // With all well, it can only be behind many other jobs.
            let obstacle = stored.state.obstacle.as_deref().unwrap_or(&Obstacle::Slots);
            let obstacle = if caller.obstacles().is_empty() { obstacle } else { &Obstacle::Outage };
            (obstacle.cause(), format!("it waits to become a run: {}", obstacle.describe(&record.definition, false)))
        }
    }
}
