//! Shell jobs.

use std::{collections::VecDeque, ffi::OsString, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use futures_util::future::{join, maybe_done};
use tickwheel_common::{limits, wire::Action};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::Command,
};

use crate::{Context, Result, handlers::Handler, process_group::ProcessGroup};

/// The worker's variables that a job inherits. Any other could be a credential.
const INHERITED: [&str; 9] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"];
const LINE_BYTES: u64 = 8 * 1024;
/// How much of each stream of one attempt reaches the worker's log.
const LOGGED_BYTES: usize = 1024 * 1024;
const TAIL_BYTES: usize = limits::ERROR_BYTES - 100;

pub(crate) fn handler(pass_env: &[String]) -> Handler {
    let names = INHERITED.into_iter().chain(pass_env.iter().map(String::as_str));
    let inherited: Arc<[_]> = names.filter_map(|name| Some((name.to_owned(), std::env::var_os(name)?))).collect();
    Arc::new(move |context| {
        let inherited = inherited.clone();
        Box::pin(async move { run(&context, &inherited).await.map(|()| None) })
    })
}

async fn run(context: &Context, inherited: &[(String, OsString)]) -> Result<()> {
    let Action::Shell { command } = &context.grant().action else { bail!("this is not a shell job") };
    let (group, mut child) = ProcessGroup::spawn(
        Command::new("/bin/sh")
            .args(["-c", "--", command])
            .env_clear()
            .envs(inherited.iter().map(|(name, value)| (name, value)))
            .env("TICKWHEEL_JOB", context.job())
            .env("TICKWHEEL_RUN_ID", context.run_id().to_string())
            .env("TICKWHEEL_ATTEMPT", context.attempt().to_string())
            .env("TICKWHEEL_SCHEDULED_AT", context.scheduled_at().to_string())
            .env("TICKWHEEL_PARAMS", context.params_text())
            .env("TICKWHEEL_KEY", context.key().unwrap_or_default())
            .env("TICKWHEEL_WORKER", context.worker())
            .env("TICKWHEEL_SHARD", "0")
            .env("TICKWHEEL_SHARDS", "1")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped()),
    )
    .context("cannot start the shell")?;
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("the shell has no pipes")?;
    let mut output = std::pin::pin!(maybe_done(join(follow(stdout, "stdout"), follow(stderr, "stderr"))));
    let status = tokio::select! {
        status = child.wait() => status?,
        () = async { (&mut output).await; std::future::pending().await } => unreachable!("it stays pending"),
        () = context.cancelled() => {
            // The pipes close when the whole tree has ended. After the grace this future is dropped, which kills it.
            group.terminate();
            join(child.wait(), &mut output).await.0?
        }
    };
    drop(group);
    // A process that has left the group may hold the pipes open for ever.
    let _still_open = tokio::time::timeout(Duration::from_secs(1), &mut output).await;
    if status.success() {
        return Ok(());
    }
    let (stdout, stderr) = output.take_output().unwrap_or_default();
    let last_words = if stderr.is_empty() { stdout } else { stderr };
    bail!("{status}{}{last_words}", if last_words.is_empty() { "" } else { ": " })
}

/// Logs a stream line by line, and returns its end.
async fn follow(stream: impl AsyncRead + Unpin, name: &'static str) -> String {
    let (mut stream, mut line, mut tail, mut total) = (BufReader::new(stream), Vec::new(), VecDeque::new(), 0);
    while let Ok(read @ 1..) = (&mut stream).take(LINE_BYTES).read_until(b'\n', &mut line).await {
        if total < LOGGED_BYTES {
            tracing::info!(stream = name, "{}", String::from_utf8_lossy(&line).trim_end());
        }
        total += read;
        tail.extend(line.drain(..));
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    String::from_utf8_lossy(tail.make_contiguous()).trim().to_owned()
}
