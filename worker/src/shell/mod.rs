//! Shell jobs.

mod files;
mod output;

use std::{ffi::OsString, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use futures_util::future::{join, maybe_done};
use nix::unistd::{Uid, User};
use tickwheel_common::{
    Json, ResultJson,
    action::{Action, Setting, Shell},
    logs::Stream,
};
use tokio::process::Command;

use self::{files::Files, output::follow};
use crate::{Context, Result, handlers::Handler, process_group::ProcessGroup};

/// The worker's variables that a job inherits. Any other could be a credential.
const INHERITED: [&str; 9] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"];

pub(crate) fn handler(pass_env: &[String]) -> Handler {
    let names = INHERITED.into_iter().chain(pass_env.iter().map(String::as_str));
    let inherited: Arc<[_]> = names.filter_map(|name| Some((name.to_owned(), std::env::var_os(name)?))).collect();
    Arc::new(move |context| {
        let inherited = inherited.clone();
        Box::pin(async move { run(&context, &inherited).await })
    })
}

fn find_user(name: &str) -> Result<User> {
    let user = name.parse().map_or_else(|_| User::from_name(name), |id| User::from_uid(Uid::from_raw(id)));
    user?.with_context(|| format!("this host has no user {name:?}; create it, or change the job's `user`"))
}

fn prepare(shell: &Shell, context: &Context, inherited: &[(String, OsString)]) -> Result<(Command, Files)> {
    let secrets = &context.surroundings().secrets;
    let resolve = |setting: &Option<Setting>| setting.as_ref().map(|setting| secrets.resolve(setting)).transpose();
    let user = resolve(&shell.user)?.as_deref().map(find_user).transpose()?;
    let files = Files::new(context, user.as_ref())?;
    let interpreter = resolve(&shell.interpreter)?;
    let mut words = interpreter.as_deref().unwrap_or("/bin/sh -c --").split_whitespace();
    let mut command = Command::new(words.next().context("the interpreter is empty")?);
    command.args(words).env_clear().envs(inherited.iter().map(|(name, value)| (name, value)));
    match interpreter {
        // Python holds output back in a pipe, and logs are meant to be live.
        Some(ref program) => command.arg(files.write_script(program, &shell.command)?).env("PYTHONUNBUFFERED", "1"),
        None => command.arg(&shell.command),
    };
    if let Some(user) = &user {
        command
            .uid(user.uid.as_raw())
            .gid(user.gid.as_raw())
            .env("HOME", &user.dir)
            .env("USER", &user.name)
            .env("LOGNAME", &user.name);
    }
    if let Some(folder) = resolve(&shell.cwd)? {
        anyhow::ensure!(
            std::path::Path::new(&folder).is_dir(),
            "the job's `cwd`, {folder}, is not a folder on this worker"
        );
        command.current_dir(folder);
    }
    for (name, setting) in &shell.env {
        command.env(name, secrets.resolve(setting)?);
    }
    let item = context.task().and_then(|task| task.item.as_ref()).map(Json::as_str);
    command
        .env("TICKWHEEL_JOB", context.job())
        .env("TICKWHEEL_RUN_ID", context.run_id().to_string())
        .env("TICKWHEEL_ATTEMPT", context.attempt().to_string())
        .env("TICKWHEEL_SCHEDULED_AT", context.scheduled_at().to_string())
        .env("TICKWHEEL_PARAMS", context.params_text())
        .env("TICKWHEEL_KEY", context.key().unwrap_or_default())
        .env("TICKWHEEL_WORKER", context.worker())
        .env("TICKWHEEL_SHARD", context.shard().to_string())
        .env("TICKWHEEL_SHARDS", context.shards().to_string())
        .env("TICKWHEEL_STEP", context.step().unwrap_or_default())
        .env("TICKWHEEL_ITEM", item.unwrap_or_default())
        .env("TICKWHEEL_PARENT", context.parent().map_or_default(|parent| parent.to_string()))
        .envs(context.traceparent().map(|parent| ("TRACEPARENT", parent)))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Ok((command, files))
}

async fn run(context: &Context, inherited: &[(String, OsString)]) -> Result<Option<ResultJson>> {
    let Action::Shell(shell) = &context.grant().action else { bail!("this is not a shell job") };
    let (mut command, files) = prepare(shell, context, inherited)?;
    let (mut group, mut child) = ProcessGroup::spawn_marked(&mut command, "TICKWHEEL_FILES", files.path())
        .with_context(|| {
            let as_whom =
                if shell.user.is_some() { " as the job's user, which needs a worker that runs as root" } else { "" };
            format!("cannot start {}{as_whom}", command.as_std().get_program().display())
        })?;
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("the shell has no pipes")?;
    let mut output = std::pin::pin!(maybe_done(join(
        follow(stdout, Stream::Stdout, context),
        follow(stderr, Stream::Stderr, context)
    )));
    let status = tokio::select! {
        status = child.wait() => status.map(Some)?,
        () = async { (&mut output).await; std::future::pending().await } => unreachable!("it stays pending"),
        () = context.stop().cancelled() => None,
    };
    if status.is_some() {
        drop(group);
    } else {
        group.terminate().await;
        // The pipes close when the whole tree has ended.
        let _overdue = tokio::time::timeout(context.surroundings().grace, join(child.wait(), &mut output)).await;
        group.kill().await;
    }
    // A process that has left the group may hold the pipes open for ever.
    let _still_open = tokio::time::timeout(Duration::from_secs(1), &mut output).await;
    let Some(status) = status else {
        // Asking marks the attempt as stopped.
        context.cancelled().await;
        return Ok(None);
    };
    let (stdout, stderr) = output.take_output().unwrap_or_default();
    let last_words = if stderr.is_empty() { stdout } else { stderr };
    let failure =
        (!status.success()).then(|| format!("{status}{}{last_words}", if last_words.is_empty() { "" } else { ": " }));
    files.conclude(context, failure)
}
