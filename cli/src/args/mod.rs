//! The command line.

mod access;
mod asking;
mod bench;
mod examples;
mod migrating;
mod serving;

use std::{path::PathBuf, str::FromStr};

use clap::{Args, Parser, Subcommand, ValueEnum};
use tickwheel_common::{Name, run::RunId};

pub use self::{access::*, asking::*, bench::*, examples::command_line, migrating::*, serving::*};

pub const DEFAULT_LISTEN: &str = tickwheel_client::DEFAULT_ADDRESS;

/// A wrong flag that clap does not catch. It exits with 2, like those that it does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Reads a value that may hold a secret, which clap would repeat in its error.
pub fn parse_secret<T: FromStr<Err = String>>(flag: &str, value: &str) -> Result<T, Usage> {
    value
        .parse()
        .map_err(|cause| Usage(format!("--{flag} or TICKWHEEL_{}: {cause}", flag.to_uppercase().replace('-', "_"))))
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
    /// Stand in for the XXL-JOB admin toward its executors
    XxlGateway(GatewayArgs),
    /// Print the jobs of XXL-JOB, Quartz or cron as a job file
    Import(ImportArgs),
    /// Create and change jobs from TOML or JSON files
    Apply(ApplyArgs),
    /// Print the jobs as a file that `apply` reads
    Export(ExportArgs),
    /// Print the next times of a cron expression or of a job
    Next(NextArgs),
    /// Run a job now
    Trigger(TriggerArgs),
    /// Hold a job's schedule and its queued runs
    Pause {
        #[command(flatten)]
        which: SwitchArgs,
        /// Hold the schedule alone, and let triggers, timers and chains run
        #[arg(long)]
        stop: bool,
    },
    /// Let a paused job go on
    Resume(SwitchArgs),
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
    /// Have a worker finish what it runs, and end
    Drain {
        /// Its id from `tickwheel workers`, or a name that only it has
        worker: String,
    },
    /// Print a link that signs in to the console once, with your token's rights
    Console,
    /// Manage the console's users
    #[command(subcommand)]
    User(UserCommand),
    /// Manage API tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// List who changed what, newest first
    Audit(AuditArgs),
    /// Print the JSON Schema of job files, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Measure a workload on private servers and print one JSON line
    Bench(BenchArgs),
    #[command(hide = true)]
    BenchNode(BenchNodeArgs),
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}
