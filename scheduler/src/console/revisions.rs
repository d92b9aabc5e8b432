//! The definitions that a job has had.

use axum::response::Response;
use maud::{Html, html};
use similar::{ChangeTag, TextDiff};
use tickwheel_common::{
    Name,
    api::{Revision, Role},
    input::Invalid,
};

use super::{
    fields::Posted,
    frame::{Page, done},
    job,
    ui::Ui,
    widgets::*,
};
use crate::{
    api::{self, Result, extract::Path},
    command::Guard,
};

/// With each line of a script on a line of its own.
fn lines(revision: &Revision) -> String {
    pretty(&revision.definition.source()).replace("\\n", "\\n\n    ") + "\n"
}

fn difference(before: Option<&Revision>, after: &Revision) -> Html {
    let (before, after) = (lines(before.unwrap_or(after)), lines(after));
    let diff = TextDiff::configure().timeout(std::time::Duration::from_millis(200)).diff_lines(&before, &after);
    html! { pre.diff { @for change in diff.iter_all_changes() { @match change.tag() {
        ChangeTag::Delete => del { "- " (change.value()) },
        ChangeTag::Insert => ins { "+ " (change.value()) },
        ChangeTag::Equal => span { "  " (change.value()) },
    } } } }
}

pub(super) async fn page(ui: Ui, Path(name): Path<Name>) -> Result<Page> {
    let (job, head) = job::head(&ui, &name).await?;
    let all = api::jobs::revisions(ui.api(), Path(name.clone())).await?.0;
    let body = html! {
        (head)
        @for (index, revision) in all.iter().enumerate() {
            @let before = all.get(index + 1);
            details.card id={ "revision-" (revision.revision) } open[index < 2] {
                summary {
                    b { (ui.t("Revision", "修订")) " " (revision.revision) } " "
                    @if index == 0 { span.tag { (ui.t("current", "当前")) } " " }
                    (before.and_then(|before| before.replaced_by.as_deref()).unwrap_or_default()) " "
                    (time(revision.since, job.definition.shown_zone()))
                }
                (difference(before, revision))
                @if index > 0 && ui.caller.is(Role::Editor) {
                    (form(&ui, &format!("/jobs/{name}/revisions"), html! { button name="revision" value=(revision.revision) { (ui.t("Restore this one", "恢复此修订")) } }))
                }
            }
        }
    };
    Ok(Page::new(name, body))
}

pub(super) async fn restore(Path(name): Path<Name>, Posted(ui, fields): Posted) -> Result<Response> {
    ui.caller.require(Role::Editor)?;
    let all = api::jobs::revisions(ui.api(), Path(name.clone())).await?.0;
    let wanted = all.into_iter().find(|it| it.revision.to_string() == fields.text("revision"));
    let wanted = wanted.ok_or_else(|| Invalid::new("revision", "it is no longer kept; choose another"))?;
    api::jobs::define(&ui.caller, name, wanted.definition, Guard::default()).await?;
    Ok(done(&ui, fields.path("back"), ui.t("It is restored, as a new revision.", "已恢复为新的修订。")))
}
