//! The XML job file, of Quartz 1 or 2.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use roxmltree::{Document, Node, ParsingOptions};
use tickwheel_common::{Timestamp, schedule::Moment};

use super::{
    DEFAULT_GROUP, DEFAULT_PRIORITY, Data, Found, QuartzJob,
    trigger::{Kind, Trigger},
};
use crate::{Import, Options, draft::zone, whole};

const DEEPEST: i32 = 100;
/// The instructions' names after `MISFIRE_INSTRUCTION_`, and their codes.
const MISFIRES: [(&str, i64); 9] = [
    ("IGNORE_MISFIRE_POLICY", -1),
    ("SMART_POLICY", 0),
    ("FIRE_ONCE_NOW", 1),
    ("FIRE_NOW", 1),
    ("DO_NOTHING", 2),
    ("RESCHEDULE_NOW_WITH_EXISTING_REPEAT_COUNT", 2),
    ("RESCHEDULE_NOW_WITH_REMAINING_REPEAT_COUNT", 3),
    ("RESCHEDULE_NEXT_WITH_REMAINING_COUNT", 4),
    ("RESCHEDULE_NEXT_WITH_EXISTING_COUNT", 5),
];

/// All that a trigger can have.
const TRIGGER_ELEMENTS: &str = "name group description job-name job-group priority calendar-name job-data-map volatility \
    start-time start-time-seconds-in-future end-time misfire-instruction cron-expression time-zone repeat-count \
    repeat-interval repeat-interval-unit";

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.tag_name().name() == name)
}

/// Comments may stand in the midst of it.
fn text(node: Node<'_, '_>, name: &str) -> Option<String> {
    let all = String::from_iter(child(node, name)?.children().filter(Node::is_text).filter_map(|part| part.text()));
    Some(all.trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(node: Node<'_, '_>, name: &str) -> Result<Option<i64>> {
    let read = |text: String| {
        if text == "REPEAT_INDEFINITELY" {
            Ok(-1)
        } else {
            text.parse().with_context(|| format!("{name} is not a whole number"))
        }
    };
    text(node, name).map(read).transpose()
}

fn key(node: Node<'_, '_>, group: &str, name: &str) -> (String, String) {
    (text(node, group).unwrap_or(DEFAULT_GROUP.to_owned()), text(node, name).unwrap_or_default())
}

fn data(node: Node<'_, '_>) -> Data {
    let entries = child(node, "job-data-map").into_iter().flat_map(|map| map.children());
    entries.filter_map(|entry| Some((text(entry, "key")?, text(entry, "value").unwrap_or_default().into()))).collect()
}

/// The parser's stack grows with this.
fn depth(source: &str) -> i32 {
    let step = |tag: &str| match tag.split('>').next().unwrap_or_default().as_bytes() {
        [b'/', ..] => -1,
        [b'!' | b'?', ..] | [.., b'/'] => 0,
        _ => 1,
    };
    source
        .split('<')
        .skip(1)
        .scan(0, |depth, tag| Some(std::mem::replace(depth, (*depth + step(tag)).max(0))))
        .max()
        .unwrap_or(0)
}

/// A file is often saved as UTF-8 whatever it declares.
fn decoded(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).or_else(|error| {
        let start = String::from_utf8_lossy(&error.as_bytes()[..error.as_bytes().len().min(200)]).into_owned();
        let label = start.split_once("encoding").and_then(|(_, rest)| rest.split(['"', '\'']).nth(1));
        let encoding = label.and_then(|label| Encoding::for_label(label.as_bytes())).unwrap_or(UTF_8);
        let (text, is_malformed) = encoding.decode_without_bom_handling(error.as_bytes());
        let line = 1 + text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count();
        ensure!(!is_malformed, "line {line} is not {}; save the file as UTF-8", encoding.name());
        Ok(text.into_owned())
    })
}

pub(super) fn read(reader: impl Read, options: &Options) -> Result<(Vec<Found>, Import)> {
    let source = decoded(whole(reader)?)?;
    ensure!(depth(&source) <= DEEPEST, "it is nested over {DEEPEST} deep, or has elements that are never closed");
    let document =
        Document::parse_with_options(&source, ParsingOptions { allow_dtd: true, ..ParsingOptions::default() });
    let document = document.map_err(|error| anyhow!("line {} is not XML: {error}", error.pos().row))?;
    let breaks = Vec::from_iter(source.match_indices('\n').map(|(at, _)| at));
    let line = |node: Node<'_, '_>| 1 + breaks.partition_point(|&at| at < node.range().start);
    let named = |name: &'static str| document.descendants().filter(move |node| node.tag_name().name() == name);
    let mut found = Vec::from_iter(named("job").map(|node| {
        let detail = child(node, "job-detail").unwrap_or(node);
        let (group, name) = key(detail, "group", "name");
        Found(group, name, line(node), job(detail))
    }));
    let places = std::collections::HashMap::<_, _>::from_iter(
        found.iter().enumerate().map(|(at, it)| ((it.0.clone(), it.1.clone()), at)),
    );
    for node in named("trigger").filter_map(|node| node.first_element_child()) {
        // In Quartz 1 a trigger stands inside its job.
        let parent = node.ancestors().find_map(|node| child(node, "job-detail"));
        let wanted = parent.map_or_else(|| key(node, "job-group", "job-name"), |detail| key(detail, "group", "name"));
        let Some(&at) = places.get(&wanted) else {
            found.push(Found(
                wanted.0,
                wanted.1,
                line(node),
                Err(anyhow!("it has a trigger, but is not in this file; add the job")),
            ));
            continue;
        };
        match (trigger(node, options).with_context(|| format!("its trigger at line {}", line(node))), &mut found[at].3)
        {
            (Ok(trigger), Ok(job)) => job.triggers.push(trigger),
            (Err(error), job @ Ok(_)) => *job = Err(error),
            (_, Err(_)) => {}
        }
    }
    let mut notes = vec![
        "the file does not say which jobs may overlap, so none does; set `overlap = \"allow\"` for those that may"
            .to_owned(),
    ];
    let deletes = named("pre-processing-commands").any(|node| node.first_element_child().is_some());
    notes.extend(deletes.then(|| "its commands to delete jobs are left out; `apply --prune` does that".to_owned()));
    Ok((found, Import { notes, jobs: Vec::new() }))
}

fn job(node: Node<'_, '_>) -> Result<QuartzJob> {
    Ok(QuartzJob {
        description: text(node, "description").unwrap_or_default(),
        class: text(node, "job-class").context("it has no job-class")?,
        is_concurrent: None,
        asks_recovery: text(node, "recover").is_some_and(|it| it == "1" || it.eq_ignore_ascii_case("true")),
        data: data(node),
        triggers: Vec::new(),
        notes: Vec::new(),
    })
}

fn trigger(node: Node<'_, '_>, options: &Options) -> Result<Trigger> {
    let mut names = node.children().filter(Node::is_element).map(|child| child.tag_name().name());
    if let Some(name) = names.find(|&name| !TRIGGER_ELEMENTS.split(' ').any(|known| known == name)) {
        bail!("Quartz has no element <{name}>; mend its name, or remove it");
    }
    let time = |name| -> Result<Option<Timestamp>> {
        let time = text(node, name).map(|text| text.parse::<Moment>()?.resolve(options.zone));
        time.transpose().map_err(|cause| anyhow!("{name}: {cause}"))
    };
    let interval = || anyhow::Ok(number(node, "repeat-interval")?.unwrap_or_default());
    let kind = match node.tag_name().name() {
        "cron" => Kind::Cron(text(node, "cron-expression").context("it has no cron-expression")?),
        "simple" => Kind::Simple(interval()?, number(node, "repeat-count")?.unwrap_or_default()),
        "calendar-interval" | "date-interval" => {
            Kind::Calendar(interval()?, text(node, "repeat-interval-unit").unwrap_or("DAY".to_owned()))
        }
        other => bail!("the kind {other:?} is unknown; write its schedule yourself"),
    };
    let instruction = text(node, "misfire-instruction")
        .map_or("SMART_POLICY".to_owned(), |it| it.replace("MISFIRE_INSTRUCTION_", ""));
    let known = MISFIRES
        .iter()
        .find(|(name, _)| *name == instruction)
        .with_context(|| format!("the misfire instruction {instruction:?} is unknown"))?;
    Ok(Trigger {
        name: text(node, "name").unwrap_or_default(),
        kind,
        zone: text(node, "time-zone").map(|id| zone(&id)).transpose()?,
        start: time("start-time")?,
        end: time("end-time")?,
        calendar: text(node, "calendar-name"),
        misfire_code: known.1,
        priority: number(node, "priority")?.unwrap_or(DEFAULT_PRIORITY),
        is_paused: false,
        data: data(node),
    })
}
