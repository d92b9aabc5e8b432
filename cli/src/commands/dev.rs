//! `dev`: everything on one machine.

use std::{path::Path, time::Duration};

use anyhow::{Result, anyhow};
use tickwheel_common::process::on_signals;
use tickwheel_scheduler::Config;
use tickwheel_servers::{Endpoint, Server, random_secret};
use tickwheel_worker::Worker;
use tokio::{
    net::{TcpListener, lookup_host},
    runtime::Runtime,
};
use tokio_util::sync::CancellationToken;

use super::{
    access::console_link,
    apply::apply,
    serve::{listen, read_alerts},
};
use crate::{
    args::{ApplyArgs, Common, DEFAULT_LISTEN, DevArgs, Format, Usage, WorkerArgs, parse_secret},
    dev_files::{self, DevAccess},
    job_file::Contents,
    output,
};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(args: DevArgs, common: &Common) -> Result<()> {
    let (contents, alerts) = (Contents::read(&args.files)?, read_alerts(&args.outlets)?);
    let (dir, stop) = (&common.dir, CancellationToken::new());
    let _lock = dev_files::claim(dir)?;
    on_signals([stop.clone()])?;
    let listener = listen_on_loopback(args.listen.as_deref()).await?;
    let earlier = DevAccess::read(dir)?;
    let access = DevAccess {
        url: format!("http://{}", listener.local_addr()?),
        token: common.token.clone().or_else(|| Some(earlier.as_ref()?.token.clone())).unwrap_or_else(random_secret),
        namespace: args.namespace.namespace,
        redis: Endpoint::reuse(earlier.as_ref().map(|earlier| earlier.redis.clone()))?,
        nats: Endpoint::reuse(earlier.map(|earlier| earlier.nats))?,
    };
    let servers = (parse_secret("redis", &access.redis.redis_url())?, parse_secret("nats", &access.nats.nats_url())?);
    let plain = Config::new(servers.0, servers.1, parse_secret("token", &access.token)?);
    let config = Config { namespace: access.namespace.clone(), alerts, otlp: args.outlets.otlp, ..plain };
    let (mut redis, mut nats) =
        tokio::try_join!(Server::redis(dir, &access.redis, ""), Server::nats(dir, &access.nats, ""))?;
    access.write(dir)?;

    // The scheduler stops last, as it has to record what the worker finishes.
    let drained = CancellationToken::new();
    let worker =
        Worker::new(access.nats.nats_url()).namespace(access.namespace.as_str()).name("dev").slots(WorkerArgs::SLOTS);
    let worker = worker.allow_shell(&[]).allow_http(&[]).drain_timeout(DRAIN_TIMEOUT);
    // Starting a process blocks a thread, so many shell jobs would hold up an API on the same runtime.
    let handlers = Runtime::new()?;
    let working = handlers.spawn(worker.run_until(stop.clone().cancelled_owned()));
    let worker = async {
        let _then_the_scheduler = drained.clone().drop_guard();
        Ok(working.await??)
    };
    let setup = async { stop.run_until_cancelled(set_up(&access, dir, &contents)).await.unwrap_or(Ok(())) };
    let outcome = tokio::select! {
        outcome = async { tokio::try_join!(tickwheel_scheduler::run(config, listener, drained.clone()), worker, setup) } => outcome.map(drop),
        error = redis.failure() => Err(error),
        error = nats.failure() => Err(error),
    };
    handlers.shutdown_background();
    tokio::join!(redis.stop(), nats.stop());
    outcome
}

async fn listen_on_loopback(address: Option<&str>) -> Result<TcpListener> {
    let Some(address) = address else {
        return match listen(DEFAULT_LISTEN).await {
            Ok(listener) => Ok(listener),
            Err(_) => listen("127.0.0.1:0").await,
        };
    };
    if lookup_host(address).await.is_ok_and(|mut found| found.any(|address| !address.ip().is_loopback())) {
        return Err(anyhow!(Usage(format!(
            "--listen or TICKWHEEL_LISTEN: `dev` binds loopback only, and {address} is not; use 127.0.0.1, or run `tickwheel scheduler`"
        ))));
    }
    listen(address).await
}

/// Waits until commands are served, applies the files, and says how to connect.
async fn set_up(access: &DevAccess, dir: &Path, contents: &Contents) -> Result<()> {
    let client = crate::connect::client_at(&access.url, &access.token)?;
    client.wait_until_ready().await?;
    if !contents.jobs.is_empty() || !contents.calendars.is_empty() {
        let plain =
            ApplyArgs { paths: Vec::new(), dry_run: false, owner: None, prune: false, format: Format { json: false } };
        apply(&client, contents, &plain).await?;
    }
    let link = console_link(&client).await?;
    let (program, env) = (std::env::args().next().unwrap_or_default(), dir.join("env"));
    let flag = if dir == Path::new(".tickwheel") { String::new() } else { format!(" --dir {}", dir.display()) };
    output::line(format_args!(
        "\ntickwheel is ready. Ctrl-C stops it, and its data stays in {dir}.\n  \
           Console  {link}\n  \
           API      {url}\n  \
           NATS     127.0.0.1:{nats}\n  \
           Redis    127.0.0.1:{redis}\n\
         In another terminal, in this folder:\n  \
           {program} runs{flag}\n\
         The token and the servers' URLs, for curl and your own workers:\n  \
           . {env}\n",
        dir = dir.display(),
        url = access.url,
        nats = access.nats.port,
        redis = access.redis.port,
        env = env.display(),
    ))
}
