//! The flags of the commands that run until they are stopped.

use std::path::PathBuf;

use clap::{Args, builder::BoolishValueParser, value_parser};
use tickwheel_common::{Name, Span};

use super::DEFAULT_LISTEN;

#[derive(Args)]
pub struct Namespace {
    /// The prefix of every key and subject
    #[arg(long, env = "TICKWHEEL_NAMESPACE", default_value = "tickwheel")]
    pub namespace: Name,
}

#[derive(Args)]
pub struct Outlets {
    /// A TOML file that says who gets alerts
    #[arg(long, env = "TICKWHEEL_ALERTS", value_name = "FILE")]
    pub alerts: Option<PathBuf>,
    /// An OpenTelemetry collector's OTLP/HTTP address, like http://localhost:4318, for the runs of traced triggers
    #[arg(long, env = "TICKWHEEL_OTLP", hide_env_values = true, value_name = "URL")]
    pub otlp: Option<url::Url>,
}

#[derive(Args)]
pub struct DevArgs {
    /// Job files to apply
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The API's loopback address [default: 127.0.0.1:8470, or a free port if that is taken]
    #[arg(long, env = "TICKWHEEL_LISTEN", value_name = "ADDR")]
    pub listen: Option<String>,
    #[command(flatten)]
    pub outlets: Outlets,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(Args)]
pub struct SchedulerArgs {
    /// Redis: redis://[[USER]:PASSWORD@]HOST:PORT[/DB], redis+sentinel://…@HOST:PORT,…/NAME or redis+cluster://…@HOST:PORT,…; rediss for TLS
    #[arg(
        long,
        env = "TICKWHEEL_REDIS",
        hide_env_values = true,
        value_name = "URL",
        default_value = "redis://127.0.0.1:6379"
    )]
    pub redis: String,
    /// How many Redis replicas must have a write before it counts [default: 1 with Sentinel or Cluster, else 0]
    #[arg(long, env = "TICKWHEEL_MIN_REPLICAS", value_name = "N")]
    pub min_replicas: Option<u32>,
    /// NATS: nats://[USER:PASSWORD@]HOST:PORT[?creds=FILE], or tls:// for TLS; several with commas
    #[arg(long, env = "TICKWHEEL_NATS", hide_env_values = true, value_name = "URL", default_value = tickwheel_common::nats::DEFAULT_URL)]
    pub nats: String,
    /// On how many NATS servers published triggers are kept [default: 3 in a NATS cluster, else 1]
    #[arg(long, env = "TICKWHEEL_STREAM_REPLICAS", value_name = "N", value_parser = value_parser!(u8).range(1..=5))]
    pub stream_replicas: Option<u8>,
    /// The API's address
    #[arg(long, env = "TICKWHEEL_LISTEN", value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    pub listen: String,
    #[command(flatten)]
    pub outlets: Outlets,
    #[command(flatten)]
    pub namespace: Namespace,
    /// How many partitions a new namespace gets [default: 16]
    #[arg(long, env = "TICKWHEEL_PARTITIONS", value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub partitions: Option<u16>,
    /// How long a replica may be silent before others take its partitions [default: 1s]
    #[arg(long, env = "TICKWHEEL_LEASE", value_name = "DURATION", value_parser = at_least::<500>)]
    pub lease: Option<Span>,
    /// How long a worker may be silent before its attempts are lost [default: 5s]
    #[arg(long, env = "TICKWHEEL_WORKER_TIMEOUT", value_name = "DURATION", value_parser = at_least::<2000>)]
    pub worker_timeout: Option<Span>,
    /// How far Redis's clock may be from this host's before firing holds [default: 5s]
    #[arg(long, env = "TICKWHEEL_MAX_CLOCK_SKEW", value_name = "DURATION", value_parser = at_least::<100>)]
    pub max_clock_skew: Option<Span>,
    /// Redis memory for finished runs, in MiB [default: 256]
    #[arg(long, env = "TICKWHEEL_HISTORY_MIB", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub history_mib: Option<u32>,
    /// How many runs of one job may wait before its triggers are refused [default: 100000]
    #[arg(long, env = "TICKWHEEL_MAX_QUEUED", value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub max_queued: Option<u64>,
    /// How many timers of one job may be pending [default: 50000000]
    #[arg(long, env = "TICKWHEEL_MAX_TIMERS", value_name = "N")]
    pub max_timers: Option<u64>,
    /// Redis memory for logs, in MiB [default: 256]
    #[arg(long, env = "TICKWHEEL_LOG_MIB", value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub log_mib: Option<u32>,
    /// How long a run's log is kept after its last line [default: 7d]
    #[arg(long, env = "TICKWHEEL_LOG_AGE", value_name = "DURATION", value_parser = at_least::<1000>)]
    pub log_age: Option<Span>,
    /// Accept a Redis that evicts, or that has neither AOF nor a replica
    #[arg(long, env = "TICKWHEEL_DISPOSABLE_DATA", value_parser = BoolishValueParser::new())]
    pub disposable_data: bool,
}

fn at_least<const MILLIS: i64>(text: &str) -> Result<Span, String> {
    Some(text.parse()?)
        .filter(|&span| span >= Span(MILLIS))
        .ok_or_else(|| format!("it is too short; use at least {}", Span(MILLIS)))
}

#[derive(Args)]
pub struct WorkerArgs {
    /// The groups to serve
    #[arg(long, env = "TICKWHEEL_GROUP", value_name = "GROUP", num_args = 1.., value_delimiter = ',', default_value = "default")]
    pub group: Vec<Name>,
    /// How many attempts run at once
    #[arg(long, env = "TICKWHEEL_SLOTS", value_name = "N", default_value_t = WorkerArgs::SLOTS)]
    pub slots: u32,
    /// The label that runs show [default: the host name]
    #[arg(long, env = "TICKWHEEL_NAME")]
    pub name: Option<String>,
    /// Run shell jobs. Whoever can define a job or publish on NATS can then run commands here
    #[arg(long, env = "TICKWHEEL_ALLOW_SHELL", value_parser = BoolishValueParser::new())]
    pub allow_shell: bool,
    /// Run HTTP jobs. Whoever can define a job or publish on NATS can then make requests from here
    #[arg(long, env = "TICKWHEEL_ALLOW_HTTP", value_parser = BoolishValueParser::new())]
    pub allow_http: bool,
    /// Variables of this process that shell jobs get, beside PATH, HOME and the like
    #[arg(long, env = "TICKWHEEL_PASS_ENV", value_name = "NAME", value_delimiter = ',')]
    pub pass_env: Vec<String>,
    /// The only hosts that HTTP jobs may reach, like api.example.com, *.example.com or localhost:8080 [default: any]
    #[arg(long, env = "TICKWHEEL_ALLOW_HOST", value_name = "HOST", value_delimiter = ',', value_parser = host_pattern)]
    pub allow_host: Vec<String>,
    /// A folder with a file for each secret, beside the variables TICKWHEEL_SECRET_<NAME>
    #[arg(long, env = "TICKWHEEL_SECRETS_DIR", value_name = "DIR")]
    pub secrets_dir: Option<PathBuf>,
    /// How long a shell job has between SIGTERM and SIGKILL
    #[arg(long, env = "TICKWHEEL_GRACE", value_name = "DURATION", default_value = "10s")]
    pub grace: Span,
    /// How long a drain may last before running attempts are stopped [default: no limit]
    #[arg(long, env = "TICKWHEEL_DRAIN_TIMEOUT", value_name = "DURATION")]
    pub drain_timeout: Option<Span>,
    /// NATS: nats://[USER:PASSWORD@]HOST:PORT, or tls:// for TLS [default: that of `dev` in DIR, or nats://127.0.0.1:4222]
    #[arg(long, env = "TICKWHEEL_NATS", hide_env_values = true, value_name = "URL")]
    pub nats: Option<String>,
    #[command(flatten)]
    pub namespace: Namespace,
}

fn host_pattern(text: &str) -> Result<String, String> {
    let rest = text.trim().trim_start_matches("*.");
    match rest.is_empty() || rest.contains(['/', '*', '@', ' ']) || !rest.is_ascii() {
        true => {
            Err("write a host with no scheme or path, like api.example.com, *.example.com or localhost:8080".to_owned())
        }
        false => Ok(text.to_owned()),
    }
}

impl WorkerArgs {
    pub const SLOTS: u32 = 64;
}
