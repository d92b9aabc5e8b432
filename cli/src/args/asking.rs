//! The flags of the commands that call the API.

use std::path::PathBuf;

use clap::{Args, Subcommand, value_parser};
use tickwheel_common::{
    Json, Key, Name, Span, Timestamp,
    api::Condition,
    limits,
    run::{RunId, RunState},
    schedule::{Moment, Zone},
};

use super::Format;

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
    /// What the shell makes of the other fields if the quotes are forgotten
    #[arg(hide = true)]
    pub unquoted: Vec<String>,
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
    /// Show the run's log until it ends, and exit 1 unless it succeeds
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
    /// Only those that failed since this time, or this long ago, like 2h
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    pub since: Option<Moment>,
    /// Only those with this key
    #[arg(long)]
    pub key: Option<Key>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct LogsArgs {
    pub run: RunId,
    /// Go on until the run has ended
    #[arg(short, long, conflicts_with = "json")]
    pub follow: bool,
    /// Only this step
    #[arg(long)]
    pub step: Option<Name>,
    /// Only this shard, or this item of a map
    #[arg(long, value_name = "N")]
    pub shard: Option<u32>,
    /// Only this attempt
    #[arg(long, value_name = "N")]
    pub attempt: Option<u32>,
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
    /// Only names that have this in them
    pub search: Option<Name>,
    /// Only this group's jobs
    #[arg(long)]
    pub group: Option<Name>,
    /// Only jobs that are `failing`, or `paused`
    #[arg(long, value_name = "CONDITION")]
    pub only: Option<Condition>,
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
    /// Only this group's runs
    #[arg(long)]
    pub group: Option<Name>,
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
pub struct SwitchArgs {
    #[arg(required_unless_present = "group")]
    pub job: Option<Name>,
    /// All of this group's jobs, but for stopped ones
    #[arg(long, conflicts_with = "job")]
    pub group: Option<Name>,
    /// From this time on. It is in the job's zone unless it has an offset, which a group needs [default: now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<Moment>,
    /// After this long, like 30m
    #[arg(long = "in", value_name = "DURATION", conflicts_with = "at")]
    pub delay: Option<Span>,
}
