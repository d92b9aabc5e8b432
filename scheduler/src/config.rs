//! A replica's settings.

use std::{str::FromStr, time::Duration};

use subtle::ConstantTimeEq;
use tickwheel_common::{Name, nats::NatsUrl};
use url::Url;

use crate::{AlertSettings, RedisUrl};

/// Where a replica connects, and how it behaves.
#[derive(Clone)]
pub struct Config {
    pub redis: RedisUrl,
    pub nats: NatsUrl,
    /// The prefix of every key and subject.
    pub namespace: Name,
    pub token: AdminToken,
    /// From 1 to 256. It is fixed at the namespace's first start, where the default is 16.
    pub partitions: Option<u16>,
    /// Accept a Redis that may lose what it has confirmed.
    pub disposable_data: bool,
    /// On how many NATS servers published triggers are kept. The default is 3 in a cluster, and otherwise 1.
    pub stream_replicas: Option<usize>,
    pub alerts: Option<AlertSettings>,
    /// Where an OpenTelemetry collector takes OTLP over HTTP.
    pub otlp: Option<Url>,
    pub tuning: Tuning,
}

impl Config {
    /// With the default of every other setting.
    pub fn new(redis: RedisUrl, nats: NatsUrl, token: AdminToken) -> Self {
        let (namespace, tuning) = (Name::DEFAULT_NAMESPACE, Tuning::default());
        Self {
            redis,
            nats,
            namespace,
            token,
            partitions: None,
            disposable_data: false,
            stream_replicas: None,
            alerts: None,
            otlp: None,
            tuning,
        }
    }

    /// For `TICKWHEEL_REDIS`, `TICKWHEEL_NATS` and `TICKWHEEL_TOKEN`, and for `TICKWHEEL_NAMESPACE` if that is set.
    pub fn from_env() -> anyhow::Result<Self> {
        fn read<T: FromStr<Err = String>>(name: &str, default: Option<&str>) -> anyhow::Result<T> {
            let text = std::env::var(name).ok().or(default.map(str::to_owned)).ok_or("it is not set".to_owned());
            text.and_then(|text| text.parse()).map_err(|cause| anyhow::anyhow!("{name}: {cause}"))
        }
        let config =
            Self::new(read("TICKWHEEL_REDIS", None)?, read("TICKWHEEL_NATS", None)?, read("TICKWHEEL_TOKEN", None)?);
        Ok(Self { namespace: read("TICKWHEEL_NAMESPACE", Some(config.namespace.as_str()))?, ..config })
    }
}

/// Timeouts and bounds. Give every replica of a namespace the same.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// How long a holder may be silent before another replica takes its partitions.
    pub lease: Duration,
    /// How long a worker may be silent before its attempts are lost, for jobs that set no `lost_after`.
    pub worker_timeout: Duration,
    /// How far Redis's clock may be from this host's before firing holds.
    pub max_clock_skew: Duration,
    /// The memory in Redis for finished runs, over all partitions.
    pub history_bytes: u64,
    /// How many runs of one job may wait before its triggers are refused. Each KiB of params counts as one more.
    pub max_queued: u64,
    /// The memory in Redis for logs, over all partitions, and how long a log is kept after its last line.
    pub log_bytes: u64,
    pub log_age: Duration,
    /// How many timers of one job may be pending.
    pub max_timers: u64,
    /// With this many jobs waiting for slots, a due time stays in the wheel until its job's turn. Else a load beyond the
    /// fleet's would fill memory and Redis with waiting runs, and writing those would leave no time to start any.
    pub crowd: usize,
    /// It follows from [`Config::otlp`].
    pub exports_traces: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(1),
            worker_timeout: Duration::from_secs(5),
            max_clock_skew: Duration::from_secs(5),
            history_bytes: 256 << 20,
            max_queued: 100_000,
            crowd: 256,
            exports_traces: false,
            max_timers: 50_000_000,
            log_bytes: 256 << 20,
            log_age: Duration::from_secs(7 * 86_400),
        }
    }
}

/// The first admin token, which is in no store.
#[derive(Clone)]
pub struct AdminToken(String);

impl AdminToken {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
    }
}

impl FromStr for AdminToken {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let token = text.trim();
        if token.len() < 16 || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("the token needs at least 16 printable ASCII characters and no spaces; `openssl rand -hex 24` makes one".to_owned());
        }
        Ok(Self(token.to_owned()))
    }
}
