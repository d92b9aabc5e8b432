//! The words for some alerts.

use std::collections::BTreeMap;

use serde::Serialize;
use tickwheel_common::{Name, Timestamp, run::RunId, shorten};

use super::{Alert, AlertSettings, Alerts, Kind};

/// The least that a chat service takes is 2,048 bytes.
const TEXT_BYTES: usize = 1700;

/// It is also the body of a `json` webhook.
#[derive(Serialize)]
pub(super) struct Message {
    /// The same for each try.
    pub id: String,
    namespace: Name,
    pub title: String,
    link: String,
    counts: BTreeMap<Kind, u64>,
    alerts: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
    kind: Kind,
    job: Option<Name>,
    groups: Vec<Name>,
    count: u64,
    at: Timestamp,
    run: Option<RunId>,
    text: String,
    link: String,
}

impl Kind {
    fn words(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Missed => "missed",
            Self::QueuedTooLong => "queued too long",
            Self::NoWorker => "without a worker",
            Self::NoSuccess => "without a success",
            Self::Recovered => "recovered",
        }
    }
}

impl Message {
    /// `places` is how far the receiver has got with it.
    pub fn new(receiver: &str, places: &[u64], alerts: Alerts, settings: &AlertSettings, namespace: &Name) -> Self {
        let console = settings.console.as_ref().map_or("", |address| address.0.as_str().trim_end_matches('/'));
        let mut counts = BTreeMap::new();
        alerts.0.iter().for_each(|alert| *counts.entry(alert.kind).or_default() += alert.count);
        let item = |Alert { kind, job, groups, count, at, run, text, .. }| {
            let path = match (&job, run) {
                (Some(_), Some(run)) if count == 1 => format!("/runs/{run}"),
                (Some(job), _) => format!("/jobs/{job}"),
                (None, _) if matches!(kind, Kind::Failed | Kind::Missed) => format!("/runs?state={}", kind.words()),
                (None, _) => "/".to_owned(),
            };
            Item { kind, job, groups: groups.to_vec(), count, at, run, text, link: format!("{console}{path}") }
        };
        let alerts = Vec::from_iter(alerts.0.into_iter().map(item));
        let summary = Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} {}", kind.words()))).join(", ");
        let (title, link) = match &alerts[..] {
            [only] => (format!("{namespace}: {}", only.heading()), only.link.clone()),
            _ => (format!("{namespace}: {summary}"), format!("{console}/")),
        };
        let id = xxhash_rust::xxh3::xxh3_128(format!("{namespace} {receiver} {places:?}").as_bytes());
        Self { id: format!("{id:032x}"), namespace: namespace.clone(), title, link, counts, alerts }
    }

    /// For people. What jobs wrote stays on its line.
    pub fn text(&self) -> String {
        let line = |item: &Item| {
            let text = item.text.replace(char::is_control, " ");
            if self.alerts.len() == 1 {
                text
            } else {
                format!("- {}: {}", item.heading(), shorten(&text, (TEXT_BYTES / self.alerts.len()).max(200) - 60))
            }
        };
        let lines = Vec::from_iter(self.alerts.iter().map(line)).join("\n");
        format!("{}\n{}\n{}", self.title, shorten(&lines, TEXT_BYTES - self.title.len().min(400)), self.link)
    }
}

impl Item {
    fn heading(&self) -> String {
        let subject = match (&self.job, self.run) {
            (Some(job), _) => job.to_string(),
            (None, run) => {
                let groups = Vec::from_iter(self.groups.iter().map(Name::as_str)).join(", ");
                format!("{}group {groups}", if run.is_some() { "other jobs of " } else { "" })
            }
        };
        let times = if self.count > 1 { format!(" {} times", self.count) } else { String::new() };
        format!("{subject} {}{times}", self.kind.words())
    }
}
