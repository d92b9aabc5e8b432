//! The `tickwheel` command.

mod args;
mod bench;
mod commands;
mod connect;
mod dev_files;
mod job_file;
mod output;
mod text_file;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::Result;
use clap::FromArgMatches;
use tracing_subscriber::EnvFilter;

use crate::{
    args::{Cli, Command, Common, LogFormat, Usage},
    commands::{
        access, apply, calendar, control, dev, export, gateway, import, logs, next, recover, schema, serve, show, timer,
    },
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Cli { command, common } =
        Cli::from_arg_matches(&args::command_line().get_matches()).unwrap_or_else(|error| error.exit());
    start_logging(common.log_format);
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(command, &common));
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen enough.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", output::printable(&format!("{error:#}")));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

async fn run(command: Command, common: &Common) -> Result<()> {
    let client = || connect::client(common);
    match command {
        Command::Dev(args) => dev::run(args, common).await,
        Command::Scheduler(args) => serve::scheduler(args, common).await,
        Command::Worker(args) => serve::worker(args, common).await,
        Command::XxlGateway(args) => gateway::run(args, common).await,
        Command::Import(args) => import::run(args),
        Command::Apply(args) => apply::run(args, common).await,
        Command::Export(args) => export::run(&client()?, args).await,
        Command::Next(args) => next::run(args, common).await,
        Command::Trigger(args) => control::trigger(&client()?, args).await,
        Command::Pause { which, stop } => control::switch(&client()?, which, Some(stop)).await,
        Command::Resume(which) => control::switch(&client()?, which, None).await,
        Command::Delete { job, force } => control::delete(&client()?, &job, force).await,
        Command::Timer(command) => timer::run(&client()?, command).await,
        Command::Backfill(args) => recover::backfill(&client()?, args).await,
        Command::Retry(args) => recover::retry(&client()?, args).await,
        Command::Cancel { run, format } => control::cancel(&client()?, run, format).await,
        Command::Logs(args) => logs::run(&client()?, args).await,
        Command::Why(args) => recover::why(&client()?, args).await,
        Command::Calendar(command) => calendar::run(&client()?, command).await,
        Command::Jobs(args) => show::jobs(&client()?, args).await,
        Command::Runs(args) => show::runs(&client()?, args).await,
        Command::Workers(format) => show::workers(&client()?, format).await,
        Command::Status(args) => show::status(&client()?, args).await,
        Command::Drain { worker } => control::drain(&client()?, &worker).await,
        Command::Console => output::line(access::console_link(&client()?).await?),
        Command::User(command) => access::user(&client()?, command).await,
        Command::Token(command) => access::token(&client()?, command).await,
        Command::Audit(args) => access::audit(&client()?, args).await,
        Command::Schema => schema::schema(),
        Command::Completions { shell } => schema::completions(shell),
        Command::Bench(args) => bench::run(args).await,
        Command::BenchNode(args) => bench::node::run(args).await,
    }
}

fn start_logging(format: LogFormat) {
    // The NATS and Redis clients report each failed attempt to connect; our own messages say it once.
    let filter =
        EnvFilter::try_from_env("TICKWHEEL_LOG").unwrap_or_else(|_| EnvFilter::new("info,async_nats=off,redis=off"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    match format {
        LogFormat::Text => logs
            .with_target(false)
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}
