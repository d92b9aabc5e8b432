//! `scheduler` and `worker`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use tickwheel_common::{Span, process::on_signals};
use tickwheel_scheduler::{AlertSettings, Config, RedisUrl, Tuning};
use tickwheel_worker::Worker;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    args::{Common, DEFAULT_LISTEN, Outlets, SchedulerArgs, Usage, WorkerArgs, parse_secret},
    job_file,
    text_file::TextFile,
};

pub async fn scheduler(args: SchedulerArgs, common: &Common) -> Result<()> {
    let default = Tuning::default();
    let config = Config {
        token: parse_secret("token", common.token.as_deref().unwrap_or_default())?,
        redis: parse_secret::<RedisUrl>("redis", &args.redis)?.with_min_replicas(args.min_replicas),
        stream_replicas: args.stream_replicas.map(usize::from),
        nats: parse_secret("nats", &args.nats)?,
        namespace: args.namespace.namespace,
        partitions: args.partitions,
        disposable_data: args.disposable_data,
        alerts: read_alerts(&args.outlets)?,
        otlp: args.outlets.otlp,
        tuning: Tuning {
            lease: args.lease.map_or(default.lease, Span::to_duration),
            worker_timeout: args.worker_timeout.map_or(default.worker_timeout, Span::to_duration),
            max_clock_skew: args.max_clock_skew.map_or(default.max_clock_skew, Span::to_duration),
            history_bytes: args.history_mib.map_or(default.history_bytes, |mib| u64::from(mib) << 20),
            max_queued: args.max_queued.unwrap_or(default.max_queued),
            max_timers: args.max_timers.unwrap_or(default.max_timers),
            log_bytes: args.log_mib.map_or(default.log_bytes, |mib| u64::from(mib) << 20),
            log_age: args.log_age.map_or(default.log_age, Span::to_duration),
            ..default
        },
    };
    let stop = CancellationToken::new();
    on_signals([stop.clone()])?;
    tickwheel_scheduler::run(config, listen(&args.listen).await?, stop).await
}

pub fn read_alerts(outlets: &Outlets) -> Result<Option<AlertSettings>> {
    let read = |path: &PathBuf| job_file::read_settings(path, AlertSettings::from_json).context("--alerts");
    outlets.alerts.as_ref().map(read).transpose()
}

pub async fn listen(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => Usage(format!(
            "--listen or TICKWHEEL_LISTEN: {address:?} is not an address; write it like {DEFAULT_LISTEN}"
        ))
        .into(),
        _ => anyhow!("cannot listen on {address} ({error}); choose another address with --listen"),
    })
}

/// As Docker and Kubernetes mount them: a file for each, beside hidden folders.
fn read_secrets(dir: &Path) -> Result<Vec<(String, String)>> {
    let mut secrets = Vec::new();
    for entry in fs::read_dir(dir)? {
        let (name, path) = entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
        if path.is_file() && !name.starts_with('.') {
            secrets.push((name, TextFile::read(&path)?.text.trim_end_matches(['\r', '\n']).to_owned()));
        }
    }
    Ok(secrets)
}

pub async fn worker(args: WorkerArgs, common: &Common) -> Result<()> {
    if !args.allow_shell && !args.allow_http {
        tracing::warn!("this worker can run nothing; pass --allow-shell or --allow-http");
    }
    let url = crate::connect::nats_url(args.nats, common)?;
    let mut worker =
        Worker::new(url).namespace(args.namespace.namespace.as_str()).slots(args.slots).grace(args.grace.to_duration());
    if let Some(dir) = &args.secrets_dir {
        let secrets = read_secrets(dir).with_context(|| format!("--secrets-dir: cannot read {}", dir.display()))?;
        worker = secrets.into_iter().fold(worker, |worker, (name, value)| worker.secret(name, value));
    }
    worker = args.group.iter().fold(worker, |worker, group| worker.group(group.as_str()));
    if let Some(name) = args.name {
        worker = worker.name(name);
    }
    if let Some(timeout) = args.drain_timeout {
        worker = worker.drain_timeout(timeout.to_duration());
    }
    if args.allow_shell {
        worker = worker.allow_shell(&args.pass_env);
    }
    if args.allow_http {
        worker = worker.allow_http(&args.allow_host);
    }
    worker.run().await.map_err(|error| match error {
        tickwheel_worker::Error::Setting { .. } => Usage(format!("--{error}")).into(),
        error => error.into(),
    })
}
