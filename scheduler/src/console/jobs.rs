//! The list of jobs, and what can be done to one or to many.

use axum::response::Response;
use futures_util::{StreamExt, stream};
use maud::{Html, html};
use tickwheel_common::{
    Name,
    api::{BackfillRequest, DeleteQuery, JobView, JobsQuery, RetryRequest, Role, TriggerRequest},
    input::Invalid,
    job::Job,
    run::RunId,
    shorten,
};

use super::{
    fields::{Fields, Posted},
    frame::{Page, done},
    ui::Ui,
    widgets::*,
};
use crate::api::{
    self, ApiError, Result,
    extract::{Body, Path, Query, batch_size},
};

const PAGE: usize = 50;
/// Among more jobs than this, a search is for the start of a name if any has it, as that reads no others.
const SEARCHED_WHOLE: u64 = 50_000;
const AT_ONCE: usize = 16;

pub(super) fn schedules(job: &Job) -> Html {
    html! { @for schedule in job.schedules.iter().take(3) { code { (schedule.rule) } " " } @if job.schedules.len() > 3 { "…" } }
}

async fn found(ui: &Ui) -> Result<Vec<JobView>> {
    let (search, query) = (ui.query.optional::<Name>("search")?, &ui.query);
    let all = JobsQuery {
        after: query.optional("after")?,
        group: query.optional("group")?,
        only: query.optional("only")?,
        limit: Some(PAGE),
        ..JobsQuery::default()
    };
    let store = &ui.caller.store;
    let by_start = match &search {
        Some(start) => {
            store.job_count().await? > SEARCHED_WHOLE
                && !store.job_names(&[], start.as_str(), None, 1).await?.is_empty()
        }
        None => false,
    };
    let query = if by_start { JobsQuery { prefix: search, ..all } } else { JobsQuery { contains: search, ..all } };
    Ok(api::jobs::list(ui.api(), Query(query)).await?.0)
}

pub(super) fn run_now(ui: &Ui, own_params: &str) -> Html {
    let inside = html! {
        label { span { (ui.t("Params as JSON, if not the job's own", "JSON 参数（留空则用任务自身的参数）")) } textarea name="params" rows="4" placeholder=(own_params) {} }
        button.primary name="do" value="trigger" { (ui.t("Run", "运行")) }
    };
    drawer(ui.t("Run now", "立即运行"), inside)
}

pub(super) fn backfill(ui: &Ui) -> Html {
    let inside = html! {
        (input(ui.t("From, in the job's zone", "开始时间（任务时区）"), "from", "", "2027-03-01"))
        (input(ui.t("To", "结束时间"), "to", "", "2027-03-07 12:00"))
        button.primary name="do" value="backfill" data-confirm=(ui.t("Queue a run for each due time in this range that has none, even from before the job existed?", "确定为此范围内每个未运行的到期时间（包括任务创建之前的）排队运行？")) { (ui.t("Run what has not run", "补跑未运行的时间")) }
    };
    drawer(ui.t("Backfill", "补跑"), inside)
}

pub(super) fn delete(ui: &Ui) -> Html {
    let inside = html! {
        label.check { input type="checkbox" name="force"; (ui.t("Force: cancel pending timers too", "强制：同时取消待触发的定时器")) }
        (danger(ui.t("Delete for good", "永久删除"), "delete", ui.t("Delete, and cancel the queued runs?", "确定删除并取消排队中的运行？")))
    };
    drawer(ui.t("Delete", "删除"), inside)
}

pub(super) async fn page(ui: Ui) -> Result<Page> {
    let (jobs, title, may_act) = (found(&ui).await?, ui.t("Jobs", "任务"), ui.caller.is(Role::Operator));
    let rows = jobs.iter().map(|job| html! {
        @if may_act { (tick("job", &job.name)) }
        td { (job_link(&job.name)) @if let Some(text) = job.definition.spec().description { small { (shorten(&text, 80)) } } }
        td { (groups(&job.definition.groups)) }
        td { (schedules(&job.definition)) }
        td { @if job.paused { (badge(&ui, if job.stopped { "stopped" } else { "paused" })) } @else if let Some(at) = job.next_at { (time(at, job.definition.shown_zone())) } }
        td { (outcomes(&ui, &job.recent)) }
        td.number { @if job.queued > 0 { (number(job.queued)) } }
    });
    let headings = [
        TICKS,
        ui.t("Job", "任务"),
        ui.t("Group", "分组"),
        ui.t("Schedule", "调度"),
        ui.t("Next", "下次运行"),
        ui.t("Recent", "最近结果"),
        ui.t("Queued", "排队"),
    ];
    let if_empty = match ui.query.with(&[]).as_str() {
        "?" => ui.t(
            "There are no jobs yet. Make one here, or apply a file with the command line.",
            "还没有任务。可以在这里新建，或用命令行应用任务文件。",
        ),
        _ => ui.t("No job matches.", "没有符合条件的任务。"),
    };
    let list = html! {
        button disabled hidden {}
        @if may_act { div.actions.bulk {
            (run_now(&ui, ""))
            button name="do" value="pause" { (ui.t("Pause", "暂停")) }
            button name="do" value="resume" { (ui.t("Resume", "恢复")) }
            (backfill(&ui))
            @if ui.caller.is(Role::Editor) { (delete(&ui)) }
        } }
        div #jobs data-live {
            (table(&ui, &headings[usize::from(!may_act)..], rows, if_empty))
            (pager(&ui, "after", jobs.get(PAGE - 1).map(|last| last.name.to_string())))
        }
    };
    let body = html! {
        (heading(title, html! { @if ui.caller.is(Role::Editor) { a.button.primary href="/new-job" { (ui.t("New job", "新建任务")) } } }))
        form.filters role="search" {
            (filter(&ui, ui.t("Name", "名称"), "search", ui.t("Press / to search", "按 / 搜索")))
            (filter(&ui, ui.t("Group", "分组"), "group", ""))
            (choice(&ui, ui.t("Only", "仅显示"), "only", ui.query.text("only"), Some(ui.t("all", "全部")), &["failing", "paused"]))
            button { (ui.t("Filter", "筛选")) }
        }
        section.card { (form(&ui, "/jobs", list)) }
    };
    Ok(Page::new(title, body))
}

/// How many things it has changed, and the run that it has made.
async fn act_on(ui: &Ui, fields: &Fields, name: Name) -> Result<(usize, Option<RunId>)> {
    let (caller, job) = (ui.api(), Path(name));
    match fields.text("do") {
        "pause" => api::jobs::pause(caller, job, Body(Default::default())).await.map(|_| (1, None)),
        "resume" => api::jobs::resume(caller, job, Body(Default::default())).await.map(|_| (1, None)),
        "delete" => {
            let query = DeleteQuery { owner: None, force: !fields.text("force").is_empty() };
            api::jobs::delete(caller, job, Query(query), Default::default()).await.map(|_| (1, None))
        }
        "trigger" => {
            let request = TriggerRequest { params: fields.optional("params")?, key: None };
            Ok((
                1,
                Some(api::runs::trigger(caller, job, Default::default(), Default::default(), Body(request)).await?.run),
            ))
        }
        "backfill" => {
            let request = BackfillRequest {
                from: fields.required("from")?,
                to: fields.required("to")?,
                schedule: None,
                rerun: false,
                dry_run: false,
            };
            Ok((api::schedules::backfill(caller, job, Body(request)).await?.queued, None))
        }
        "retry" => Ok((api::runs::retry_many(caller, job, Body(RetryRequest::default())).await?.runs, None)),
        _ => Err(Invalid::new("do", "it is unknown").into()),
    }
}

/// The outcomes of doing something to each of `names`, or an error that says how far it got.
pub(super) async fn for_each<N: std::fmt::Display + Clone, T, F: Future<Output = Result<T>>>(
    ui: &Ui,
    names: Vec<N>,
    act: impl Fn(N) -> F,
) -> Result<Vec<T>> {
    ui.caller.require(Role::Operator)?;
    if names.is_empty() {
        return Err(
            Invalid::new("", ui.t("Nothing is ticked. Tick some rows first.", "未选择任何行，请先勾选。")).into()
        );
    }
    let count = batch_size("rows", names.len())?;
    let acts = Vec::from_iter(names.iter().cloned().map(act));
    let outcomes: Vec<_> = stream::iter(acts).buffered(AT_ONCE).collect().await;
    let failed = outcomes.iter().filter(|outcome| outcome.is_err()).count();
    let told = |name, error: ApiError| match count {
        1 => error,
        _ => ApiError::new(error.status, format!("{} of {count} were done; {name}: {}", count - failed, error.detail)),
    };
    names.into_iter().zip(outcomes).map(|(name, outcome)| outcome.map_err(|error| told(name, error))).collect()
}

pub(super) async fn act(Posted(ui, fields): Posted) -> Result<Response> {
    let outcomes = for_each(&ui, fields.all("job")?, |name| act_on(&ui, &fields, name)).await?;
    let (count, back) = (outcomes.iter().map(|(count, _)| count).sum::<usize>(), fields.path("back"));
    let (path, what) = match (fields.text("do"), &outcomes[..]) {
        (_, [(_, Some(run))]) => {
            return Ok(done(&ui, &format!("/runs/{run}"), ui.t("The run is queued.", "已加入队列。")));
        }
        ("delete", _) => (if back.starts_with("/jobs/") { "/jobs" } else { back }, ui.t("Jobs deleted", "已删除任务")),
        ("pause", _) => (back, ui.t("Jobs paused", "已暂停任务")),
        ("resume", _) => (back, ui.t("Jobs resumed", "已恢复任务")),
        _ => (back, ui.t("Runs queued", "已加入队列的运行")),
    };
    Ok(done(&ui, path, format!("{what}: {count}")))
}
