//! Setting a worker up and running it.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tickwheel_common::{
    Name,
    action::Capability,
    limits,
    nats::{self, Subjects},
    process::{on_own_thread, on_signals},
    wire::{Profile, relayed},
};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

use crate::{
    Context, capture,
    handlers::{self, Handler, Handlers},
    link::{self, Setup},
    relay::Relay,
    secrets::Secrets,
};

/// Why a worker did not start, or could not go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error("{setting}: {message}")]
    Setting { setting: &'static str, message: String },
    /// The system refused a thread or a signal handler, or the NATS client stopped.
    #[error("the worker cannot run: {0:#}")]
    System(anyhow::Error),
}

fn wrong(setting: &'static str) -> impl Fn(String) -> Error {
    move |message| Error::Setting { setting, message }
}

/// A set of handlers and the settings to serve them with. Settings are checked when it starts.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    nats: String,
    namespace: String,
    groups: Vec<String>,
    name: String,
    slots: u32,
    grace: Duration,
    drain_timeout: Option<Duration>,
    secrets: Secrets,
    log_level: LevelFilter,
    handlers: Vec<(Capability, Handler)>,
    relay: Option<Relay>,
}

impl Worker {
    /// A worker for the NATS servers at `url`: `nats://[USER:PASSWORD@]HOST:PORT` or `tls://…`, with commas between several.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            nats: url.into(),
            namespace: Name::DEFAULT_NAMESPACE.to_string(),
            groups: Vec::new(),
            name: gethostname::gethostname().to_string_lossy().into_owned(),
            slots: 512,
            grace: Duration::from_secs(10),
            drain_timeout: None,
            secrets: Secrets::from_env(),
            log_level: LevelFilter::INFO,
            handlers: Vec::new(),
            relay: None,
        }
    }

    /// A worker for `TICKWHEEL_NATS` (default `nats://127.0.0.1:4222`) and `TICKWHEEL_NAMESPACE`.
    pub fn from_env() -> Self {
        let worker = Self::new(std::env::var("TICKWHEEL_NATS").unwrap_or_else(|_| nats::DEFAULT_URL.to_owned()));
        match std::env::var("TICKWHEEL_NAMESPACE") {
            Ok(namespace) => worker.namespace(namespace),
            Err(_) => worker,
        }
    }

    /// The schedulers' namespace. Default `tickwheel`.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Adds a group to serve. With none, the worker serves `default`.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.groups.push(group.into());
        self
    }

    /// The label that runs and `tickwheel workers` show. Default: the host name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How many attempts run at once. Default 512.
    pub fn slots(self, slots: u32) -> Self {
        Self { slots, ..self }
    }

    /// How long a handler that watches for cancellation has to return before it is dropped. Default 10 s.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// How long a drain may last before its attempts are stopped and recorded as lost. Default: no limit.
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        Self { drain_timeout: Some(timeout), ..self }
    }

    /// Gives the worker a secret, beside those in the variables `TICKWHEEL_SECRET_<NAME>`. Its value is masked in logs,
    /// errors, results and saved state.
    pub fn secret(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.secrets.add(name.into(), value.into());
        self
    }

    /// The most detailed of a handler's `tracing` events that go into its attempt's log. Default `INFO`.
    ///
    /// With `OFF`, handlers see the program's subscriber directly, which extensions that downcast it need.
    pub fn log_level(self, log_level: LevelFilter) -> Self {
        Self { log_level, ..self }
    }

    /// Runs `handler` for the jobs that say `handler = "name"`.
    ///
    /// Its params are read from the run's JSON, and what it returns is kept as the run's result. An error, a panic or
    /// params that do not fit fail the attempt.
    pub fn handler<P, R, F>(self, name: &str, handler: impl Fn(Context, P) -> F + Send + Sync + 'static) -> Self
    where
        P: DeserializeOwned,
        R: Serialize,
        F: Future<Output = crate::Result<R>> + Send + 'static,
    {
        self.serving(Capability::Handler(name.into()), handlers::typed(handler))
    }

    /// Runs shell jobs. They get a small environment, and of this process's other variables only those in `pass_env`.
    ///
    /// Whoever can define a job or publish on NATS can then run any command as this process's user.
    #[cfg(feature = "shell")]
    pub fn allow_shell(self, pass_env: &[String]) -> Self {
        self.serving(Capability::Shell, crate::shell::handler(pass_env))
    }

    /// Runs HTTP jobs, to `hosts` like `api.example.com`, `*.example.com` or `localhost:8080`.
    ///
    /// With none, whoever can define a job or publish on NATS can reach any address that this host can.
    #[cfg(feature = "http")]
    pub fn allow_http(self, hosts: &[String]) -> Self {
        self.serving(Capability::Http, crate::http::handler(hosts))
    }

    /// Makes the worker a [relay](crate::relay), with up to 1,024 slots. Dropping its future leaves its attempts to the next.
    pub fn relay<F>(mut self, relay: Relay, handler: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = crate::Result<Option<String>>> + Send + 'static,
    {
        let handler = handlers::typed(move |context, _: crate::NoParams| handler(context));
        self.handlers.extend(relay.can_run.iter().map(|capability| (capability.clone(), handler.clone())));
        Self { relay: Some(relay), ..self }
    }

    fn serving(mut self, capability: Capability, handler: Handler) -> Self {
        self.handlers.push((capability, handler));
        self
    }

    /// Serves until SIGTERM or Ctrl-C, and then drains: what runs may finish, and its results are delivered.
    /// A second signal stops what still runs.
    pub async fn run(self) -> Result<(), Error> {
        self.serve(CancellationToken::new(), true).await
    }

    /// Serves until `shutdown` completes, and then drains. Dropping the future stops what runs.
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let drain = CancellationToken::new();
        let mut serving = std::pin::pin!(self.serve(drain.clone(), false));
        tokio::select! {
            result = &mut serving => return result,
            () = shutdown => drain.cancel(),
        }
        serving.await
    }

    async fn serve(self, drain: CancellationToken, watch_signals: bool) -> Result<(), Error> {
        let drain_timeout = self.drain_timeout;
        let setup = self.check(drain.clone())?;
        let abandon = setup.abandon.clone();
        let _on_drop = abandon.clone().drop_guard();
        let Profile { name, groups, slots, .. } = &setup.profile;
        let groups = groups.iter().map(Name::as_str).collect::<Vec<_>>().join(",");
        tracing::info!(%name, %groups, slots, nats = %setup.nats, "worker started");
        let link = async move {
            if watch_signals {
                on_signals([drain.clone(), abandon.clone()])?;
            }
            if let Some(timeout) = drain_timeout {
                tokio::spawn(async move {
                    drain.cancelled().await;
                    tokio::time::sleep(timeout).await;
                    abandon.cancel();
                });
            }
            link::serve(setup).await
        };
        on_own_thread("tickwheel-link", || link).await.map_err(anyhow::Error::from).flatten().map_err(Error::System)
    }

    fn check(self, drain: CancellationToken) -> Result<Setup, Error> {
        let most = if self.relay.is_some() { relayed::SLOTS } else { limits::SLOTS };
        if !(1..=most).contains(&self.slots) {
            return Err(wrong("slots")(format!("{} is out of range; use 1 to {most}", self.slots)));
        }
        if self.name.is_empty() || self.name.len() > limits::NAME_BYTES || self.name.contains(char::is_control) {
            return Err(wrong("name")(format!("use 1 to {} bytes of printable text", limits::NAME_BYTES)));
        }
        let mut handlers = Handlers::new();
        for (capability, handler) in self.handlers {
            if handlers.insert(capability.clone(), handler).is_some() {
                return Err(wrong("handler")(format!("{capability} is added twice; keep one")));
            }
        }
        let mut groups =
            self.groups.iter().map(|group| group.parse()).collect::<Result<Vec<Name>, _>>().map_err(wrong("group"))?;
        groups.sort();
        groups.dedup();
        if groups.is_empty() {
            groups.push(Name::DEFAULT_GROUP);
        }
        Ok(Setup {
            nats: self.nats.parse().map_err(wrong("nats"))?,
            subjects: Subjects(self.namespace.parse().map_err(wrong("namespace"))?),
            profile: Profile {
                name: self.name.into(),
                groups,
                can_run: handlers.keys().cloned().collect(),
                slots: self.slots,
            },
            handlers,
            relay: self.relay,
            grace: self.grace,
            secrets: self.secrets,
            capture: (self.log_level != LevelFilter::OFF).then(|| capture::subscriber(self.log_level)),
            runtime: tokio::runtime::Handle::current(),
            drain,
            abandon: CancellationToken::new(),
        })
    }
}
