//! The command line.

use std::{path::PathBuf, str::FromStr};

use clap::{Args, Parser, Subcommand, ValueEnum, builder::BoolishValueParser, value_parser};
use tickwheel_common::{
    Json, Key, Name, Span, Timestamp, limits,
    run::{RunId, RunState},
    schedule::{Moment, Zone},
};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:8470";

/// A wrong flag that clap does not catch. It exits with 2, like those that it does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Reads a value that may hold a secret, which clap would repeat in its error.
pub fn parse_secret<T: FromStr<Err = String>>(flag: &str, value: &str) -> Result<T, Usage> {
    value.parse().map_err(|cause| Usage(format!("--{flag} or TICKWHEEL_{}: {cause}", flag.to_uppercase())))
}

/// A distributed job scheduler on Redis and NATS
#[derive(Parser)]
#[command(name = "tickwheel", version, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Where the API is [default: that of `dev` in DIR, or http://127.0.0.1:8470]
    #[arg(long, global = true, env = "TICKWHEEL_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// The API's token, of at least 16 characters [default: that of `dev` in DIR]
    #[arg(long, global = true, env = "TICKWHEEL_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Where `dev` keeps its data, address and token
    #[arg(long, global = true, env = "TICKWHEEL_DIR", default_value = ".tickwheel")]
    pub dir: PathBuf,
    /// The form of the log on standard error. TICKWHEEL_LOG sets its level, like `debug`
    #[arg(long, global = true, env = "TICKWHEEL_LOG_FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run private Redis and NATS servers, a scheduler and a worker on this machine
    Dev(DevArgs),
    /// Run one scheduler replica
    Scheduler(SchedulerArgs),
    /// Run one worker for shell and HTTP jobs
    Worker(WorkerArgs),
    /// Create and change jobs from TOML or JSON files
    Apply(ApplyArgs),
    /// Print the jobs as a file that `apply` reads
    Export(ExportArgs),
    /// Print the next times of a cron expression or of a job
    Next(NextArgs),
    /// Run a job now
    Trigger(TriggerArgs),
    /// Hold a job's schedule and its queued runs
    Pause { job: Name },
    /// Let a paused job go on
    Resume { job: Name },
    /// Delete a job and cancel its queued runs
    Delete {
        job: Name,
        /// Even if it has pending timers, which are cancelled
        #[arg(long)]
        force: bool,
    },
    /// Set, cancel and list one-off timers
    #[command(subcommand)]
    Timer(TimerCommand),
    /// Run a job's past due times that have not run
    Backfill(BackfillArgs),
    /// Queue a failed run again, or many
    Retry(RetryArgs),
    /// Say what became of a due time
    Why(WhyArgs),
    /// List and delete calendars; `apply` makes them
    #[command(subcommand)]
    Calendar(CalendarCommand),
    /// List the jobs
    Jobs(JobsArgs),
    /// List runs, newest first
    Runs(RunsArgs),
    /// List the live workers
    Workers(Format),
    /// Say what is running and what is wrong; exits 1 if commands cannot be served
    Status(StatusArgs),
    /// Measure a workload on private servers and print one JSON line
    Bench(BenchArgs),
    #[command(hide = true)]
    BenchNode { slots: Option<u32> },
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Namespace {
    /// The prefix of every key and subject
    #[arg(long, env = "TICKWHEEL_NAMESPACE", default_value = "tickwheel")]
    pub namespace: Name,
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
    pub namespace: Namespace,
}

#[derive(Args)]
pub struct SchedulerArgs {
    /// Redis: redis://[[USER]:PASSWORD@]HOST:PORT[/DB], or rediss:// for TLS
    #[arg(
        long,
        env = "TICKWHEEL_REDIS",
        hide_env_values = true,
        value_name = "URL",
        default_value = "redis://127.0.0.1:6379"
    )]
    pub redis: String,
    /// NATS: nats://[USER:PASSWORD@]HOST:PORT, or tls:// for TLS; several with commas
    #[arg(long, env = "TICKWHEEL_NATS", hide_env_values = true, value_name = "URL", default_value = tickwheel_common::nats::DEFAULT_URL)]
    pub nats: String,
    /// The API's address
    #[arg(long, env = "TICKWHEEL_LISTEN", value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    pub listen: String,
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
    /// How long a drain may last before running attempts are stopped [default: no limit]
    #[arg(long, env = "TICKWHEEL_DRAIN_TIMEOUT", value_name = "DURATION")]
    pub drain_timeout: Option<Span>,
    /// NATS: nats://[USER:PASSWORD@]HOST:PORT, or tls:// for TLS [default: that of `dev` in DIR, or nats://127.0.0.1:4222]
    #[arg(long, env = "TICKWHEEL_NATS", hide_env_values = true, value_name = "URL")]
    pub nats: Option<String>,
    #[command(flatten)]
    pub namespace: Namespace,
}

impl WorkerArgs {
    pub const SLOTS: u32 = 64;
}

#[derive(Args)]
pub struct ApplyArgs {
    /// Job files, folders of them, or - for standard input
    #[arg(value_name = "FILE|DIR", required = true)]
    pub paths: Vec<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Mark the jobs as this owner's
    #[arg(long)]
    pub owner: Option<Name>,
    /// Delete the owner's jobs that the files no longer have
    #[arg(long, requires = "owner")]
    pub prune: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct ExportArgs {
    /// Only this owner's jobs
    #[arg(long)]
    pub owner: Option<Name>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct NextArgs {
    /// A cron expression, in quotes
    #[arg(required_unless_present = "job")]
    pub expr: Option<String>,
    /// A job on the server, with its calendar and jitter, in place of an expression
    #[arg(long, conflicts_with_all = ["expr", "zone", "after"])]
    pub job: Option<Name>,
    /// The zone to read it in
    #[arg(long, default_value = "UTC")]
    pub zone: Zone,
    /// Start after this time, which is in the zone unless it has an offset [default: now]
    #[arg(long, value_name = "TIME")]
    pub after: Option<Moment>,
    /// How many times to print
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=100_000))]
    pub count: u32,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct TriggerArgs {
    pub job: Name,
    /// Params that replace the job's for this run
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    pub params: Option<Json>,
    /// An idempotency key: repeating it gives the first run
    #[arg(long)]
    pub key: Option<Key>,
    /// Wait for the run to end, and exit 1 unless it succeeds
    #[arg(long)]
    pub wait: bool,
    /// Stop waiting after this long, and exit 1. The run goes on
    #[arg(long, value_name = "DURATION", requires = "wait")]
    pub timeout: Option<Span>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum TimerCommand {
    /// Set a timer, or move the pending one of that key
    Set(TimerSetArgs),
    /// Cancel timers. Each answer is `cancelled`, `already_fired` with the run, or `unknown`
    Cancel {
        job: Name,
        #[arg(value_name = "KEY", required_unless_present = "file")]
        keys: Vec<Key>,
        /// A file with a key on each line, or - for standard input
        #[arg(long, conflicts_with = "keys")]
        file: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Show a timer that is pending or has fired
    Get {
        job: Name,
        key: Key,
        #[command(flatten)]
        format: Format,
    },
    /// List a job's pending timers, earliest first
    List {
        job: Name,
        /// List at most this many
        #[arg(long, value_name = "N", default_value_t = 1000)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("when").required(true))]
pub struct TimerSetArgs {
    pub job: Name,
    #[arg(required_unless_present = "file")]
    pub key: Option<Key>,
    /// This long from now, like 30m
    #[arg(long = "in", value_name = "DURATION", group = "when")]
    pub delay: Option<Span>,
    /// At this time, which is in the job's zone unless it has an offset
    #[arg(long, value_name = "TIME", group = "when")]
    pub at: Option<Moment>,
    /// Many timers, as a JSON array or as JSON lines of {"key", "at" or "in", "params"}; - for standard input
    #[arg(long, group = "when", conflicts_with_all = ["key", "params"])]
    pub file: Option<PathBuf>,
    /// Params that replace the job's for this run
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    pub params: Option<Json>,
    /// Change nothing if the key is pending or has fired
    #[arg(long)]
    pub if_absent: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum CalendarCommand {
    /// List the calendars
    List(Format),
    /// Delete a calendar that nothing uses
    Delete { name: Name },
}

#[derive(Args)]
pub struct BackfillArgs {
    pub job: Name,
    /// The first time, which is in the job's zone unless it has an offset
    #[arg(long, value_name = "TIME")]
    pub from: Moment,
    /// The last time. A date includes its day
    #[arg(long, value_name = "TIME")]
    pub to: Moment,
    /// Only this one of the job's schedules
    #[arg(long, value_name = "NAME")]
    pub schedule: Option<Name>,
    /// Also run the due times that have run, or may have
    #[arg(long)]
    pub rerun: bool,
    /// Only count them
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct RetryArgs {
    #[arg(required_unless_present = "job", conflicts_with_all = ["job", "since", "key"])]
    pub run: Option<RunId>,
    /// All failed runs of this job, in place of one run
    #[arg(long)]
    pub job: Option<Name>,
    /// Only those scheduled since this time, or this long ago, like 2h
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    pub since: Option<Moment>,
    /// Only those with this key
    #[arg(long)]
    pub key: Option<Key>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct WhyArgs {
    pub job: Name,
    /// The latest due time up to this, which is in the job's zone unless it has an offset [default: now]
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    pub at: Option<Moment>,
    /// Only this one of the job's schedules
    #[arg(long, value_name = "NAME")]
    pub schedule: Option<Name>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct JobsArgs {
    /// Start after this name
    #[arg(long, value_name = "JOB")]
    pub after: Option<Name>,
    /// List at most this many [default: all]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct RunsArgs {
    /// Only this job's runs, or the run of this id
    pub job: Option<Name>,
    /// queued, running, succeeded, failed, cancelled, skipped or missed
    #[arg(long)]
    pub state: Option<RunState>,
    /// Only runs scheduled since this time (UTC unless it has an offset), or this long ago, like 2h
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    pub since: Option<Moment>,
    /// Only runs with this key
    #[arg(long)]
    pub key: Option<Key>,
    /// List at most this many [default: 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=limits::BATCH_ITEMS as i64))]
    pub limit: Option<u32>,
    #[command(flatten)]
    pub format: Format,
}

fn time_or_age(text: &str) -> Result<Moment, String> {
    text.parse::<Span>().map(|age| (Timestamp::now() - age).max(Timestamp(0)).into()).or_else(|_| text.parse())
}

#[derive(Args)]
pub struct StatusArgs {
    /// How many refused triggers and inbox entries to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub refused: usize,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct BenchArgs {
    pub workload: Workload,
    /// How many jobs or timers [default: 20000; 100 for precision; 100000 for timers; 10000000 for backlog]
    #[arg(value_parser = value_parser!(u32).range(1..=40_000_000))]
    pub n: Option<u32>,
    /// The worker's slots [default: the library's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(limits::SLOTS)))]
    pub slots: Option<u32>,
    /// The seconds that `recurring` and `precision` measure
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = value_parser!(u32).range(1..=3600))]
    pub window: u32,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// N jobs, all due on every whole second
    Recurring,
    /// N hourly jobs, due at one instant
    Burst,
    /// Set N timers, cancel them, and drain N that are due at one instant
    Timers,
    /// With N timers pending: memory, a takeover, and a neighbour's lateness while a tenth of them are overdue
    Backlog,
    /// 100 jobs, all due on every whole second
    Precision,
    /// The time from `kill -9` of a worker to the next attempt
    Failover,
}
