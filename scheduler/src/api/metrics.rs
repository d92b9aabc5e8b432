//! Prometheus metrics. Each replica gives those of its own partitions.

use std::fmt;

use axum::{http::header, response::IntoResponse};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};
use tickwheel_common::{Name, Span, Timestamp, api::WorkerView, run::RunState};

use super::{ApiError, Result};
use crate::{
    access::Caller,
    machine::{BOUNDS, ByGroup, Histogram, Machine, Tally, Waiting},
    store::Table,
};

const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// No group can have this name.
const OTHER_GROUPS: &str = "(other)";
const MOST_WATCHED_JOBS: usize = 1000;

type Labels = Vec<(&'static str, String)>;
/// A name, its help, and the values.
type Gauge = (&'static str, &'static str, Vec<(Labels, f64)>);

#[derive(Debug)]
struct Readings {
    tallies: Vec<(Labels, Tally)>,
    gauges: Vec<Gauge>,
}

fn seconds(span: Span) -> f64 {
    span.0 as f64 / 1e3
}

fn visible<T>(caller: &Caller, all: ByGroup<T>) -> Vec<(Labels, T)> {
    let label = |group: Option<Name>| vec![("group", group.map_or(OTHER_GROUPS.to_owned(), |group| group.to_string()))];
    all.0.into_iter().filter(|(group, _)| caller.sees(group.as_slice())).map(|(group, it)| (label(group), it)).collect()
}

fn each<T>(all: &[(Labels, T)], read: impl Fn(&T) -> Option<f64>) -> Vec<(Labels, f64)> {
    all.iter().filter_map(|(labels, it)| Some((labels.clone(), read(it)?))).collect()
}

/// Workers, their slots, and those in use.
fn capacity(workers: &[WorkerView]) -> ByGroup<[u32; 3]> {
    let mut all = ByGroup::<[u32; 3]>::default();
    for worker in workers.iter().filter(|worker| !worker.draining) {
        for group in &worker.groups {
            all.of(std::slice::from_ref(group))
                .iter_mut()
                .zip([1, worker.slots, worker.busy])
                .for_each(|(sum, more)| *sum += more);
        }
    }
    all
}

/// Read this replica's metrics
#[utoipa::path(get, path = "/metrics", operation_id = "read_metrics", tag = "status",
    responses((status = OK, description = "In Prometheus's text format", body = String), ApiError))]
pub(super) async fn metrics(caller: Caller) -> Result<impl IntoResponse> {
    let engine = &caller.commander.engine;
    let tallies = visible(&caller, engine.look(Machine::tallies).await.unwrap_or_default());
    let waiting: Vec<(_, Waiting)> = visible(&caller, engine.look(Machine::waiting).await.unwrap_or_default());
    let (workers, replicas) = engine.inspect().await.map_or_default(|it| (it.fleet.0, it.replicas));
    let (capacity, held) =
        (visible(&caller, capacity(&workers)), replicas.first().map_or(0, |own| own.view.partitions.len()));
    let share = MOST_WATCHED_JOBS.div_ceil(caller.store.partitions.into());
    // The rest is wanted most when Redis is away.
    let is_ready = caller.obstacles().is_empty();
    let watched = match is_ready && engine.health.borrow().reads_feeds {
        true => {
            caller.store.earliest_in(Table::Expected, Timestamp(0)..=Timestamp::MAX, share).await.unwrap_or_default()
        }
        false => Vec::new(),
    };
    let watched =
        watched.into_iter().filter(|job| job.record.iter().all(|record| caller.sees(&record.definition.groups)));
    let watched =
        Vec::from_iter(watched.map(|job| (vec![("name", job.name.to_string())], job.state.extras().expected_by)));
    let (one, instant) = (|value: f64| vec![(Labels::new(), value)], |at: Timestamp| seconds(Span(at.0)));
    let gauges = vec![
        ("ready", "Whether the replica can serve commands", one(u8::from(is_ready).into())),
        ("partitions", "The partitions of the namespace", one(caller.store.partitions.into())),
        ("leases", "The partitions that the replica holds", one(held as f64)),
        ("queue_depth", "Runs and tasks that wait", each(&waiting, |it| Some(it.count as f64))),
        (
            "queue_age_seconds",
            "The longest that one has been ready to start",
            each(&waiting, |it| Some(seconds(it.longest))),
        ),
        ("workers", "Live workers, the same on every replica", each(&capacity, |it| Some(it[0].into()))),
        ("slots", "Their slots", each(&capacity, |it| Some(it[1].into()))),
        ("slots_in_use", "Their slots that are taken", each(&capacity, |it| Some(it[2].into()))),
        (
            "last_success_timestamp_seconds",
            "When a run last succeeded",
            each(&tallies, |it| it.last_success.map(instant)),
        ),
        (
            "success_expected_timestamp_seconds",
            "When a job's expect_success_within runs out",
            each(&watched, |by| by.map(instant)),
        ),
    ];
    let (mut registry, mut page) = (Registry::with_prefix("tickwheel"), String::new());
    registry.register_collector(Box::new(Readings { tallies, gauges }));
    text::encode(&mut page, &registry).expect("a String takes any write");
    // That is all that the library's OpenMetrics differs in from the format that every tool reads.
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], page.replace(" tickwheel_runs ", " tickwheel_runs_total ")))
}

impl Readings {
    fn histogram(
        &self,
        out: &mut DescriptorEncoder<'_>,
        name: &str,
        help: &str,
        pick: fn(&Tally) -> Histogram,
    ) -> fmt::Result {
        let mut family = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
        self.tallies.iter().try_for_each(|(labels, tally)| {
            let Histogram { counts, sum } = pick(tally);
            let buckets = Vec::from_iter(BOUNDS.map(Span).map(seconds).into_iter().chain([f64::MAX]).zip(counts));
            family.encode_family(labels)?.encode_histogram::<NoLabelSet>(
                seconds(sum),
                counts.iter().sum(),
                &buckets,
                None,
            )
        })
    }
}

impl Collector for Readings {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let mut runs =
            out.encode_descriptor("runs", "Runs and due times that have ended", None, MetricType::Counter)?;
        for (labels, tally) in &self.tallies {
            for (ending, count) in RunState::ENDINGS.iter().zip(&tally.endings) {
                let labels = [&labels[..], &[("outcome", ending.to_string())]].concat();
                runs.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(count, None)?;
            }
        }
        self.histogram(&mut out, "lateness_seconds", "From a run's time to its first grant", |tally| tally.lateness)?;
        self.histogram(&mut out, "duration_seconds", "How long a run's last attempt took", |tally| tally.duration)?;
        for (name, help, values) in &self.gauges {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in values {
                if labels.is_empty() {
                    family.encode_gauge(value)
                } else {
                    family.encode_family(labels)?.encode_gauge(value)
                }?;
            }
        }
        Ok(())
    }
}
