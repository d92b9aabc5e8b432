//! The command line.

mod asking;
mod serving;

use std::{path::PathBuf, str::FromStr};

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use tickwheel_common::{Name, limits, run::RunId};

pub use self::{asking::*, serving::*};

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
    /// Cancel a queued run, or tell a running one to stop
    Cancel {
        run: RunId,
        #[command(flatten)]
        format: Format,
    },
    /// Print what a run's attempts have written
    Logs(LogsArgs),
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
pub struct BenchArgs {
    pub workload: Workload,
    /// How many jobs or timers [default: 20000; 100 for precision; 500 for rolling; 100000 for timers; 10000 for map and tenants; 10000000 for backlog]
    #[arg(value_parser = value_parser!(u32).range(1..=40_000_000))]
    pub n: Option<u32>,
    /// The worker's slots [default: the library's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(limits::SLOTS)))]
    pub slots: Option<u32>,
    /// How many schedulers [default: 1; 3 for rolling]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=16))]
    pub replicas: Option<u8>,
    /// Have Redis sync each write, and not once a second
    #[arg(long)]
    pub fsync: bool,
    /// The seconds that `recurring`, `precision` and `endurance` measure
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
    /// One run that maps over N items and gathers their results
    Map,
    /// Five runs for each of N tenants of one job, each tenant limited to one at a time
    Tenants,
    /// 100 jobs, all due on every whole second
    Precision,
    /// The time from `kill -9` of a worker to the next attempt
    Failover,
    /// N jobs on every second, with memory, throughput and the time to list failures at each tenth of the window
    Endurance,
    /// N jobs on every tenth of a second, while each scheduler and worker is restarted in turn
    Rolling,
}
