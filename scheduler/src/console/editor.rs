//! The form that makes or changes a job. Whatever has no field of its own stays as JSON, so that nothing is lost.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use maud::{Html, html};
use serde_json::value::{RawValue, to_raw_value};
use tickwheel_common::{
    Name,
    api::Role,
    input::{self, Invalid},
    job::Job,
};

use super::{
    fields::{Fields, Posted},
    frame::{Page, done},
    ui::Ui,
    widgets::*,
};
use crate::{
    api::{self, ApiError, Result, extract::Path},
    command::Guard,
    progress::{self, Plan},
};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Line,
    Script,
    Number,
    Json,
    /// It suggests these.
    Among(&'static [&'static str]),
}

/// The name in a job file, the kind, the label in both languages, and an example or the default.
type Field = (&'static str, Kind, &'static str, &'static str, &'static str);

const OTHERS: &str = "others";
const CRONS: &[&str] = &[
    "* * * * *",
    "*/5 * * * *",
    "0 * * * *",
    "0 9 * * *",
    "0 9 * * MON-FRI",
    "0 0 * * SUN",
    "0 0 1 * *",
    "0 0 0 L * ?",
];
const ZONES: &[&str] = &[
    "UTC",
    "Asia/Shanghai",
    "Asia/Kolkata",
    "Asia/Tokyo",
    "Europe/Berlin",
    "Europe/London",
    "America/New_York",
    "America/Los_Angeles",
];
const ROUTES: &[&str] = &[
    "any",
    "first",
    "last",
    "round_robin",
    "random",
    "hash",
    "least_frequent",
    "least_recent",
    "failover",
    "busy_over",
    "broadcast",
];

#[rustfmt::skip]
const SECTIONS: [(&str, &str, &[Field]); 5] = [
    ("When: one of the first four, or none", "何时运行：前四项选填一项", &[
        ("cron", Kind::Among(CRONS), "Cron", "Cron 表达式", "30 2 * * *"),
        ("every", Kind::Line, "Every", "固定间隔", "10m"),
        ("at", Kind::Line, "Once, at", "单次时间", "2027-03-01 09:00"),
        ("fixed_delay", Kind::Line, "After each run", "固定延迟", "30s"),
        ("zone", Kind::Among(ZONES), "Zone", "时区", "UTC"),
        ("calendar", Kind::Line, "Calendar", "日历", ""),
    ]),
    ("What: a command, a handler or a request", "做什么：命令、处理器或请求", &[
        ("shell", Kind::Script, "Shell command or script", "Shell 命令或脚本", "make report"),
        ("interpreter", Kind::Among(&["bash", "python3", "node", "php", "pwsh"]), "Interpreter", "解释器", "sh"),
        ("handler", Kind::Line, "Handler", "处理器", "send-invoice"),
        ("http", Kind::Json, "HTTP request, as JSON", "HTTP 请求（JSON）", r#"{"url": "https://example.com/run", "method": "POST"}"#),
        ("params", Kind::Json, "Params, as JSON", "参数（JSON）", r#"{"region": "eu"}"#),
    ]),
    ("Where", "在哪里运行", &[
        ("group", Kind::Line, "Group", "分组", "default"),
        ("route", Kind::Among(ROUTES), "Route", "路由策略", "any"),
        ("shards", Kind::Number, "Shards", "分片数", ""),
        ("concurrency", Kind::Number, "Concurrency", "并发上限", ""),
    ]),
    ("If it goes wrong", "出错时", &[
        ("timeout", Kind::Line, "Timeout", "超时", "10m"),
        ("retries", Kind::Number, "Retries", "重试次数", "0"),
        ("backoff", Kind::Line, "First delay", "首次重试延迟", "10s"),
        ("overlap", Kind::Among(&["queue", "skip", "replace", "allow"]), "Overlap", "重叠策略", "queue"),
        ("misfire", Kind::Among(&["once", "skip", "all"]), "Misfire", "错过策略", "once"),
        ("expect_success_within", Kind::Line, "Alert with no success in", "超过此时长未成功则告警", "25h"),
    ]),
    ("More", "更多", &[
        ("description", Kind::Script, "Description", "描述", ""),
        (OTHERS, Kind::Json, "Other fields of a job file, as JSON", "任务文件的其他字段（JSON）", r#"{"on_success": ["publish"], "alert_emails": ["ops@example.com"]}"#),
    ]),
];

fn all_fields() -> impl Iterator<Item = &'static Field> {
    SECTIONS.iter().flat_map(|section| section.2)
}

fn fields_of(job: &Job) -> Fields {
    let mut rest: BTreeMap<String, Box<RawValue>> = serde_json::from_str(&job.source()).unwrap_or_default();
    let mut take = |&(name, kind, ..): &Field| {
        let json = rest.get(name)?.get();
        let text = match kind {
            Kind::Json => pretty(json),
            Kind::Number => json.to_owned(),
            // A secret stays among the others.
            _ => serde_json::from_str(json).ok()?,
        };
        rest.remove(name).map(|_| (name.to_owned(), text))
    };
    let mut fields = Vec::from_iter(all_fields().filter_map(&mut take));
    fields.extend(
        (!rest.is_empty()).then(|| (OTHERS.to_owned(), pretty(&serde_json::to_string(&rest).unwrap_or_default()))),
    );
    Fields(fields)
}

fn job_of(fields: &Fields) -> std::result::Result<Job, Invalid> {
    let given = |name| Some(fields.text(name)).filter(|text| !text.trim().is_empty());
    let others = given(OTHERS).map(|json| input::from_json(json.as_bytes()).map_err(|fault| fault.within(OTHERS)));
    let mut all: BTreeMap<String, Box<RawValue>> = others.transpose()?.unwrap_or_default();
    for &(name, kind, ..) in all_fields().filter(|field| field.0 != OTHERS) {
        let value = match (kind, given(name)) {
            (_, None) => continue,
            (Kind::Json, Some(json)) => input::from_json(json.as_bytes()).map_err(|fault| fault.within(name))?,
            (Kind::Number, Some(text)) => {
                to_raw_value(&text.trim().parse::<u32>().map_err(|_| Invalid::new(name, "write a whole number"))?)
                    .expect("it is JSON")
            }
            (Kind::Script, Some(text)) => to_raw_value(&text.replace("\r\n", "\n")).expect("it is JSON"),
            (_, Some(text)) => to_raw_value(text.trim()).expect("it is JSON"),
        };
        if all.insert(name.to_owned(), value).is_some() {
            return Err(Invalid::new(name, "it is among the other fields as well; keep one"));
        }
    }
    Job::from_json(&serde_json::to_vec(&all).expect("it is JSON"))
}

/// The field of the form at which a fault stands, and its words there. A fault of the whole job stands at the top.
fn placed(fault: &Invalid) -> (&str, String) {
    let first = fault.field.split(['.', '[']).next().unwrap_or_default();
    let place =
        if ["", "name"].contains(&first) || all_fields().any(|field| field.0 == first) { first } else { OTHERS };
    (place, if fault.field == place { fault.message.clone() } else { fault.to_string() })
}

fn fault_at(name: &str, fault: Option<&Invalid>) -> Html {
    let words = fault.map(placed).filter(|(place, _)| *place == name).map(|(_, words)| words);
    html! { small.fault id={ "fault-" (name) } aria-live="polite" { (words.unwrap_or_default()) } }
}

fn field(ui: &Ui, &(name, kind, english, chinese, example): &Field, values: &Fields, fault: Option<&Invalid>) -> Html {
    let (value, described) = (values.text(name), format!("fault-{name}"));
    let suggestions = if let Kind::Among(words) = kind { words } else { &[] };
    html! {
        label.wide[matches!(kind, Kind::Script | Kind::Json)] {
            span { (ui.t(english, chinese)) }
            @if matches!(kind, Kind::Script | Kind::Json) {
                // A browser drops the first line break.
                textarea name=(name) rows=(value.lines().count().clamp(2, 24)) placeholder=(example) spellcheck="false" aria-describedby=(described) { "\n" (value) }
            } @else {
                input name=(name) value=(value) placeholder=(example) list={ "among-" (name) } autocomplete="off" aria-describedby=(described);
                datalist id={ "among-" (name) } { @for word in suggestions { option value=(word) {} } }
            }
            (fault_at(name, fault))
        }
    }
}

/// The next times, or what is wrong.
async fn foresee(ui: &Ui, values: &Fields) -> Result<std::result::Result<Html, Invalid>> {
    // The times can be shown before the job has anything to do.
    let has_action = ["shell", "handler", "http"].iter().any(|name| !values.text(name).trim().is_empty())
        || values.text(OTHERS).contains("steps");
    let stand_in = (!has_action).then(|| ("shell".to_owned(), "true".to_owned()));
    let job = match job_of(&Fields(stand_in.into_iter().chain(values.0.clone()).collect())) {
        Ok(job) => job,
        Err(fault) => return Ok(Err(fault)),
    };
    let (calendars, now) = (ui.caller.store.calendars(0).await?, ui.now());
    let (name, progress) =
        (values.text("name").trim().parse().unwrap_or(Name::DEFAULT_GROUP), progress::carry_over(None, &job, now));
    let upcoming = Plan { job: &job, progress: &progress }.upcoming(&name, &calendars, now, 5);
    let last = upcoming.last().map_or(now, |run| run.start_at);
    let notes = job.schedules.iter().flat_map(|schedule| schedule.notes(now, last, last));
    Ok(Ok(html! {
        @if job.schedules.is_empty() { p.empty { (ui.t("With no schedule, it runs when it is triggered.", "没有调度时，只在被触发时运行。")) } }
        ol { @for run in &upcoming { li { (time(run.start_at, job.shown_zone())) } } }
        @for note in notes.chain(progress::check(None, &job, Some(&calendars), now).err()) { p.banner.warn { (note) } }
    }))
}

/// `values` has a `tag` if the job exists.
async fn editor(ui: &Ui, values: &Fields, fault: Option<&Invalid>) -> Result<Page> {
    ui.caller.require(Role::Editor)?;
    let (name, is_new) = (values.text("name"), values.text("tag").is_empty());
    let title =
        if is_new { ui.t("New job", "新建任务").to_owned() } else { format!("{} {name}", ui.t("Edit", "编辑")) };
    let inside = html! {
        (hidden("tag", values.text("tag")))
        div.editor data-preview="/job-preview" {
            div {
                (fault_at("", fault))
                @if let Some((place, _)) = fault.map(placed).filter(|(place, _)| !place.is_empty()) {
                    p.banner.bad role="alert" { (ui.t("It is not saved. Correct this field: ", "未保存，请更正此字段：")) a href={ "#fault-" (place) } { (place) } }
                }
                @if is_new {
                    div.card { label { span { (ui.t("Name", "名称")) } input name="name" value=(name) required autofocus autocomplete="off" aria-describedby="fault-name"; (fault_at("name", fault)) } }
                } @else { (hidden("name", name)) }
                @for (english, chinese, fields) in SECTIONS {
                    fieldset.card { legend { (ui.t(english, chinese)) } div.grid { @for own in fields { (field(ui, own, values, fault)) } } }
                }
            }
            aside.card {
                h2 { (ui.t("Next runs", "接下来的运行")) }
                div #preview aria-live="polite" { (foresee(ui, values).await?.unwrap_or_default()) }
                div.actions {
                    button.primary { (ui.t("Save", "保存")) }
                    a.button href=(if is_new { "/jobs".to_owned() } else { format!("/jobs/{name}") }) { (ui.t("Cancel", "取消")) }
                }
            }
        }
    };
    Ok(Page::new(&title, html! { (heading(&title, html! {})) (form(ui, &ui.here, inside)) }))
}

pub(super) async fn blank(ui: Ui) -> Result<Page> {
    let values = match ui.query.optional::<Name>("copy")? {
        Some(name) => {
            let original = fields_of(&api::jobs::viewed(&ui.caller, &name).await?.0.definition);
            Fields([("name".to_owned(), format!("{name}-copy"))].into_iter().chain(original.0).collect())
        }
        None => Fields(Vec::from_iter(
            ui.caller.actor.scope.groups().first().map(|group| ("group".to_owned(), group.to_string())),
        )),
    };
    editor(&ui, &values, None).await
}

pub(super) async fn existing(ui: Ui, Path(name): Path<Name>) -> Result<Page> {
    let (job, tag) = api::jobs::viewed(&ui.caller, &name).await?;
    let mut values = fields_of(&job.definition);
    values.0.extend([("name".to_owned(), name.to_string()), ("tag".to_owned(), tag)]);
    editor(&ui, &values, None).await
}

/// For the script, which puts each part in the place of the one with its id.
pub(super) async fn preview(Posted(ui, values): Posted) -> Result<axum::response::Html<String>> {
    ui.caller.require(Role::Editor)?;
    let foreseen = foresee(&ui, &values).await?;
    let faults = html! { @for name in all_fields().map(|field| field.0).chain([""]) { (fault_at(name, foreseen.as_ref().err())) } };
    Ok(axum::response::Html(html! { div #preview { (foreseen.unwrap_or_default()) } (faults) }.into_string()))
}

pub(super) async fn save(Posted(ui, values): Posted) -> Result<Response> {
    let saving = async {
        let (name, tag) = (values.required::<Name>("name")?, values.text("tag"));
        let guard =
            Guard { if_match: (!tag.is_empty()).then(|| tag.to_owned()), only_new: tag.is_empty(), ..Guard::default() };
        api::jobs::define(&ui.caller, name.clone(), job_of(&values)?, guard).await.map(|_| name)
    };
    match saving.await {
        Ok(name) => Ok(done(&ui, &format!("/jobs/{name}"), ui.t("The job is saved.", "任务已保存。"))),
        Err(ApiError { status, detail, errors }) => {
            let is_stale = status == axum::http::StatusCode::PRECONDITION_FAILED && !values.text("tag").is_empty();
            let stale = ui.t("Someone has changed the job since you opened it. Open it again in another tab, and repeat your changes there.", "你打开此任务后已有人修改了它。请在另一个标签页重新打开并重做修改。");
            let fault =
                errors.into_iter().next().unwrap_or_else(|| Invalid::new("", if is_stale { stale } else { &detail }));
            Ok(Page { status, ..editor(&ui, &values, Some(&fault)).await? }.into_response())
        }
    }
}
