//! Stands in for the XXL-JOB admin. To schedulers it is a [relay](tickwheel_worker::relay) for each executor.
//!
//! It stores nothing. Executors tell it that they exist, schedulers tell it what is running on them, and a result is
//! confirmed to its executor only when a scheduler has recorded it.
//!
//! Executors call the `server`. The `fleet` decides with the `siblings` who serves each, and runs a `stand_in` for it. That
//! sends each `attempt` to the `executor`, and the attempt's result comes back through the `ledger`.

mod admin;
mod attempt;
mod executor;
mod fleet;
mod ledger;
mod protocol;
mod server;
mod siblings;
mod stand_in;
mod tokens;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use tickwheel_client::Client;
use tickwheel_common::{Name, nats::NatsUrl, net, schedule::Zone};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{fleet::Fleet, ledger::Ledger, siblings::Siblings};
pub use crate::{protocol::Address, tokens::Tokens};

/// How long an executor or the old admin has to answer, as in XXL-JOB.
const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Config {
    pub nats: String,
    pub namespace: Name,
    /// For the admin's endpoints, each call of which brings its own token.
    pub api: Client,
    pub tokens: Tokens,
    /// Those that need not register, with their apps.
    pub executors: Vec<(String, Address)>,
    pub forward_to: Option<Address>,
    pub slots: u32,
    pub passes_glue: bool,
    /// How long a result is awaited from an executor that is no longer running its job.
    pub result_wait: Duration,
    pub zone: Option<Zone>,
    pub group_ids: BTreeMap<String, i64>,
}

struct Gateway {
    config: Config,
    http: reqwest::Client,
    siblings: Siblings,
    fleet: Fleet,
    ledger: Ledger,
}

/// Serves until `stop`, and leaves the open attempts to the next gateway.
pub async fn run(config: Config, listener: TcpListener, stop: CancellationToken) -> Result<()> {
    net::install_tls();
    // A request on a connection that the executor is just closing may or may not arrive, so none is left idle for long.
    let http = reqwest::Client::builder()
        .pool_idle_timeout(Duration::from_secs(2))
        .timeout(TIMEOUT)
        .connect_timeout(TIMEOUT / 2);
    let http = http.no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    let nats = config.nats.parse::<NatsUrl>().map_err(anyhow::Error::msg)?.connect("tickwheel xxl-gateway").await?;
    let siblings = Siblings::new(nats, &config.namespace);
    let gateway = Arc::new(Gateway { config, http, siblings, fleet: Fleet::default(), ledger: Ledger::default() });
    for (app, address) in &gateway.config.executors {
        gateway.list(app, address).with_context(|| format!("--executor {app}={address}"))?;
    }
    tracing::info!(address = %listener.local_addr()?, "the gateway is listening");
    let serving =
        axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), server::router(gateway.clone()));
    tokio::select! {
        served = serving.into_future() => Ok(served?),
        listened = gateway.listen_to_siblings() => listened,
        () = gateway.keep_fleet(stop) => Ok(()),
    }
}
