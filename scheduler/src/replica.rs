//! Starting a replica's parts, and stopping them in order.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use axum::serve::ListenerExt;
use backon::{ConstantBuilder, Retryable};
use tickwheel_common::{nats::Subjects, process::on_own_thread, wire::ProcessId};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    Config, alerts,
    api::{self, App},
    commander::Commander,
    console,
    engine::Engine,
    inputs,
    machine::Input,
    services::{Notice, Services},
    store::{Store, StoreError},
    traces,
};

const DEFAULT_PARTITIONS: u16 = 16;
/// How long a stop waits for callers, and then for Redis.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs a replica with its API on `listener` until `stop`, and then hands its partitions over.
///
/// It waits for servers that cannot be reached. It fails if Redis is unsafe or holds a newer format.
pub async fn run(config: Config, listener: TcpListener, stop: CancellationToken) -> Result<()> {
    let (id, address): (ProcessId, _) = (rand::random(), listener.local_addr()?);
    let (started, starting) = (Arc::new(OnceLock::new()), Notice::new("this replica is starting"));
    let app = App::new(config.token.clone(), started.clone(), starting.clone(), stop.clone());
    let router = api::router(app.clone(), console::router(app));
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let mut callers = JoinSet::new();
    let serving = axum::serve(listener, router).with_graceful_shutdown(stop.clone().cancelled_owned());
    callers.spawn(async { Ok(serving.await?) });
    tracing::info!(%address, redis = %config.redis, nats = %config.nats, namespace = %config.namespace, "scheduler started");

    let Some(partitions) = stop.run_until_cancelled(join_namespace(id, &config, &starting)).await.transpose()? else {
        return Ok(());
    };
    let (deliveries, to_deliver) = tokio::sync::mpsc::unbounded_channel();
    let (traced, to_export) = tokio::sync::mpsc::channel(traces::MOST_WAITING);
    let (engine, handle) = Engine::new(id, &config, partitions, deliveries, traced);
    let mut engine = std::pin::pin!(async { on_own_thread("tickwheel-engine", || engine.run()).await? });
    let subjects = Subjects(config.namespace.clone());
    let nats = config.nats.with_inbox(subjects.scheduler_inbox()).connect("tickwheel scheduler inputs").await?;
    let services = Services {
        store: Store::new(config.redis.clone(), config.namespace.clone(), partitions),
        commander: Commander { replica: id, engine: handle.clone(), nats, subjects, partitions },
        config: Arc::new(config),
        stream: Notice::new("the stream for published triggers is not set up yet"),
        feeds: Default::default(),
        server: Notice::default(),
        replication: Notice::default(),
        receivers: Arc::default(),
    };
    started.get_or_init(|| services.clone());
    callers.spawn(inputs::serve_calls(services.commander.clone(), stop.clone()));
    let mut background = JoinSet::new();
    background.spawn(services.commander.clone().serve_forwarded());
    background.spawn(services.commander.clone().deliver_triggers(to_deliver));
    background.spawn(inputs::keep_logs(services.clone()));
    background.spawn(inputs::keep_stream(services.clone()));
    background.spawn(inputs::read_feeds(services.clone()));
    background.spawn(services.clone().keep_calendars_alike());
    background.spawn(services.clone().keep_tallies());
    if let Some(settings) = services.config.alerts.clone() {
        background.spawn(alerts::keep_sending(services.clone(), settings));
    }
    if let Some(collector) = services.config.otlp.clone() {
        background.spawn(traces::export(collector, to_export));
    }
    background.spawn(services.watch_health());

    let failure = tokio::select! {
        ended = &mut engine => return ended,
        Some(ended) = background.join_next() => Some(ended?.err().unwrap_or_else(|| anyhow!("a background task ended"))),
        () = stop.cancelled() => None,
    };
    // Callers are answered while the engine can still serve them.
    let stopping = async {
        let _cut_short = tokio::time::timeout(STOP_TIMEOUT, callers.join_all()).await;
        handle.tell(Input::Stop);
        tokio::time::sleep(STOP_TIMEOUT).await;
    };
    tokio::select! {
        ended = &mut engine => ended?,
        () = stopping => tracing::warn!("Redis did not confirm the handover; other replicas take over when the leases lapse"),
    }
    tracing::info!("scheduler stopped");
    failure.map_or(Ok(()), Err)
}

/// Waits for Redis, checks it, and returns the namespace's number of partitions.
async fn join_namespace(id: ProcessId, config: &Config, starting: &Notice) -> Result<u16> {
    if config.partitions.is_some_and(|partitions| !(1..=256).contains(&partitions)) {
        bail!("the number of partitions is out of range; use 1 to 256");
    }
    let store =
        Store::new(config.redis.clone(), config.namespace.clone(), config.partitions.unwrap_or(DEFAULT_PARTITIONS));
    let patiently = ConstantBuilder::new().with_delay(Duration::from_millis(200)).without_max_times();
    let report = |error: &StoreError, _| {
        if starting.get() != Some(error.to_string()) {
            tracing::warn!("{error}; still trying");
            starting.set(Some(error.to_string()));
        }
    };
    let server = (|| store.server_state()).retry(patiently).notify(report).await?;
    if let Some(danger) = server.danger.filter(|_| !config.disposable_data) {
        bail!("{danger}. It is at {}. If its data need not last, pass --disposable-data", config.redis);
    }
    let presence = (|| store.presence(id, false, config.tuning.lease)).retry(patiently).notify(report).await?;
    presence.check(config.partitions).map_err(|cause| anyhow!(cause))?;
    Ok(presence.partitions)
}
