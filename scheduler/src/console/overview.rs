//! The first page: what needs attention, how runs have gone, what is coming, and the health of the servers.

use maud::{Html, html};
use tickwheel_common::{
    Name, Span, Timestamp,
    api::{Condition, JobsQuery, RunsQuery, Status, StatusQuery},
    run::RunState,
    shorten,
};

use super::{charts::bars, frame::Page, ui::Ui, widgets::*};
use crate::{
    api::{self, Result, extract::Query},
    attention::Trouble,
    machine::BOUNDS,
    store::Period,
};

const BLOCKED_AFTER: Span = Span::from_secs(60);
const OVERDUE_AFTER: Span = Span::from_secs(10);
const NO_WORKER_AFTER: Span = Span::from_secs(2);
const SHOWN_OF_A_KIND: usize = 8;
const LOOKED_AT_A_PARTITION: usize = 8;
const LOAD_SAMPLE: usize = 400;
const MINUTE: Span = Span::from_secs(60);

pub(super) async fn page(ui: Ui) -> Result<Page> {
    let status = api::status::describe(&ui.caller, StatusQuery { refused: Some(0) }).await;
    let (title, range) = (ui.t("Overview", "概览"), ui.query.text("range"));
    let ranges = [
        ("", Period::Minute, ui.t("1 hour", "1 小时")),
        ("2d", Period::Hour, ui.t("2 days", "2 天")),
        ("60d", Period::Day, ui.t("60 days", "60 天")),
    ];
    let period = ranges.iter().find(|it| it.0 == range).map_or(Period::Minute, |it| it.1);
    let (attention, history) = tokio::try_join!(attention(&ui), history(&ui, period))?;
    let body = html! {
        (heading(title, html! {}))
        div #problems data-live {
            @for problem in &status.problems { p.banner.warn[status.ready].bad[!status.ready] { (problem) } }
            @if status.counted { (figures(&ui, &status)) }
        }
        section.card { h2 { (ui.t("Needs attention", "需要关注")) } div #attention data-live { (attention) } }
        nav.tabs { @for (value, own, label) in ranges { a href=(ui.query.with(&[("range", value)])) aria-current=[(own == period).then_some("true")] { (label) } } }
        div #history .columns data-live { (history) }
        div.columns {
            section.card { h2 { (ui.t("The coming hour", "未来一小时")) } @if !ui.is_refresh { (load(&ui).await?) } }
            section.card { h2 { (ui.t("Health", "健康状况")) } div #health data-live { (health(&ui, &status)) } }
        }
    };
    Ok(Page::new(title, body))
}

fn figures(ui: &Ui, status: &Status) -> Html {
    let all = [
        ("/jobs", ui.t("Jobs", "任务"), status.jobs),
        ("/runs?state=running", ui.t("Running", "运行中"), status.running),
        ("/runs?state=queued", ui.t("Queued", "排队中"), status.queued),
        ("/workers", ui.t("Workers", "执行器"), status.workers as u64),
        ("/refused", ui.t("Refused", "被拒输入"), status.refused_total),
    ];
    html! { div.figures { @for (href, label, count) in all { a href=(href) { b { (number(count)) } (label) } } } }
}

async fn failing(ui: &Ui) -> Result<Vec<Html>> {
    let query = JobsQuery { only: Some(Condition::Failing), limit: Some(SHOWN_OF_A_KIND + 1), ..JobsQuery::default() };
    let (jobs, mut rows) = (api::jobs::list(ui.api(), Query(query)).await?.0, Vec::new());
    for job in jobs.iter().take(SHOWN_OF_A_KIND) {
        let latest = RunsQuery { state: Some(RunState::Failed), limit: Some(1), ..RunsQuery::default() };
        let run = api::runs::list(&ui.caller, Some(job.name.clone()), latest).await?.pop();
        let why = html! { @if let Some(run) = &run { a href={ "/runs/" (run.id) } { (shorten(run.reason.as_deref().unwrap_or_default(), 200)) } } };
        let at = run.and_then(|run| run.finished_at).map(|at| time(at, job.definition.shown_zone()));
        rows.push(row(ui, "failing", &job.name, why, at.unwrap_or_default()));
    }
    let more =
        html! { td colspan="4" { a href="/jobs?only=failing" { (ui.t("All failing jobs", "全部失败中的任务")) } } };
    Ok(rows.into_iter().chain((jobs.len() > SHOWN_OF_A_KIND).then_some(more)).collect())
}

fn row(ui: &Ui, word: &str, job: &Name, why: Html, since: Html) -> Html {
    html! { td { (badge(ui, word)) } td { (job_link(job)) } td.text { (why) } td { (since) } }
}

async fn attention(ui: &Ui) -> Result<Html> {
    // More are looked at for someone who may see few of them.
    let (caller, most) = (&ui.caller, LOOKED_AT_A_PARTITION * if ui.caller.sees(&[]) { 1 } else { 8 });
    let (blocked, overdue, silent) = tokio::try_join!(
        caller.blocked_jobs(NO_WORKER_AFTER, most),
        caller.overdue_jobs(OVERDUE_AFTER, most),
        caller.silent_jobs(most)
    )?;
    let (lacking, others): (Vec<_>, Vec<_>) = blocked.into_iter().partition(|it| it.lacking.is_some());
    let held_up = others.into_iter().map(|it| it.trouble).filter(|it| it.since + BLOCKED_AFTER < ui.now());
    let kinds: [(_, Vec<Trouble>); 4] = [
        ("no_worker", lacking.into_iter().map(|it| it.trouble).collect()),
        ("no_success", silent),
        ("blocked", held_up.collect()),
        ("overdue", overdue),
    ];
    let (mut rows, mut named) = (failing(ui).await?, Vec::new());
    for (word, mut troubles) in kinds {
        troubles.retain(|it| caller.sees(&it.job.groups) && (word != "overdue" || !named.contains(&it.name)));
        for Trouble { name, job, since, why } in troubles.into_iter().take(SHOWN_OF_A_KIND) {
            rows.push(row(ui, word, &name, reason(&why), time(since, job.shown_zone())));
            named.push(name);
        }
    }
    let headings = [ui.t("What", "类型"), ui.t("Job", "任务"), ui.t("Why", "原因"), ui.t("When", "时间")];
    Ok(table(ui, &headings, rows, ui.t("Nothing is failing, overdue or blocked.", "没有失败、逾期或受阻的任务。")))
}

async fn history(ui: &Ui, period: Period) -> Result<Html> {
    let tallies = ui.caller.tallies(period, &ui.caller.actor.scope).await?;
    let (split, by_day, none) =
        (RunState::ENDINGS.len(), period != Period::Minute, ui.t("No runs in this time.", "这段时间没有运行记录。"));
    let endings = Vec::from_iter(tallies.iter().map(|(start, counts)| (*start, counts[..split].to_vec())));
    let classes = [
        ("prompt", "≤ 100 ms", 100),
        ("running", "≤ 1 s", 1000),
        ("missed", "≤ 30 s", 30_000),
        ("failed", "> 30 s", i64::MAX),
    ];
    let lateness = Vec::from_iter(tallies.iter().map(|(start, counts)| {
        let mut sums = vec![0; classes.len()];
        for (bound, count) in BOUNDS.into_iter().chain([i64::MAX]).zip(&counts[split..]) {
            sums[classes.partition_point(|class| class.2 < bound)] += count;
        }
        (*start, sums)
    }));
    Ok(html! {
        section.card { h2 { (ui.t("Runs by outcome", "运行结果")) } (bars(&RunState::ENDINGS.map(|it| (it.as_str(), ui.word(it))), &endings, by_day, none)) }
        section.card { h2 { (ui.t("Starts by lateness", "启动延迟")) } (bars(&classes.map(|it| (it.0, it.1.to_owned())), &lateness, by_day, none)) }
    })
}

/// The due times of each minute, before calendars. With many jobs it is scaled up from a sample.
async fn load(ui: &Ui) -> Result<Html> {
    let (now, minutes) = (ui.now(), 60);
    let start_of = |minute: usize| Timestamp((now.0 / MINUTE.0 + minute as i64) * MINUTE.0);
    let (total, sample) = ui.caller.store.sample_of_due(start_of(minutes), LOAD_SAMPLE).await?;
    let (mut counts, size) = (vec![0; minutes], sample.len().max(1));
    for (record, progress) in sample.iter().filter_map(|job| Some((job.record.as_ref()?, job.progress()))) {
        for (schedule, progress) in
            record.definition.schedules.iter().zip(progress).filter(|_| ui.caller.sees(&record.definition.groups))
        {
            let mut due = progress.due.map(|due| due.max(now));
            while let Some(first) = due.filter(|&due| due < start_of(minutes)) {
                let minute = ((first - start_of(0)).0 / MINUTE.0) as usize;
                let end = start_of(minute + 1) - Span::MILLISECOND;
                counts[minute] += 1 + schedule.count(first, end);
                due = schedule.next(end);
            }
        }
    }
    let columns = Vec::from_iter(
        counts.iter().enumerate().map(|(minute, count)| (start_of(minute), vec![count * total as u64 / size as u64])),
    );
    let label = if total > LOAD_SAMPLE {
        ui.t("due times, estimated", "到期次数（估算）")
    } else {
        ui.t("due times", "到期次数")
    };
    Ok(bars(
        &[("running", label.to_owned())],
        &columns,
        false,
        ui.t("No schedule is due within the hour.", "一小时内没有到期的调度。"),
    ))
}

fn health(ui: &Ui, status: &Status) -> Html {
    let (health, config) = (ui.caller.commander.engine.health.borrow().clone(), &ui.caller.config);
    let row = |name: &str, is_well: bool, detail: String| {
        html! { td { (name) } td { (badge(ui, if is_well { "ready" } else { "down" })) } td.text { (detail) } }
    };
    let servers = [
        row("Redis", health.redis_answers, config.redis.to_string()),
        row("NATS", health.nats_answers, config.nats.to_string()),
    ];
    let replicas = status.replicas.iter().map(|it| {
        let held = format!("{}/{} {}", it.partitions.len(), status.partitions, ui.t("partitions", "分区"));
        row(ui.t("Scheduler", "调度器"), true, format!("{} · pid {} · {} · {held}", it.host, it.pid, it.version))
    });
    table(
        ui,
        &[ui.t("Part", "组件"), ui.t("State", "状态"), ui.t("Where", "位置")],
        servers.into_iter().chain(replicas),
        "",
    )
}
