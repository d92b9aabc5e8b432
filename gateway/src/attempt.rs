//! One attempt on an executor, from its one `/run` to its result.

use std::{borrow::Cow, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Context as _, Result, bail};
use tickwheel_common::{
    Timestamp,
    action::{Action, Setting, Shell},
    wire::Grant,
};
use tickwheel_import::xxl::glue_type;
use tickwheel_worker::{Context, give_up, relay, run_again_in};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    executor::{CallError, Executor},
    protocol::{self, Outcome, RunRequest, SUCCESS},
    stand_in::StandIn,
};

const POLL: Duration = Duration::from_secs(1);
/// How long a result is awaited from an executor that has restarted, or has killed the job.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// So long after inheriting an attempt, the gateway that began it may still be serving, and using its job id again.
const OVERLAP: Duration = Duration::from_secs(3);

struct Attempt<'a> {
    context: &'a Context,
    executor: &'a Executor,
    job_id: u32,
    log_id: i64,
    /// The executor files the log under this time's date, so any gateway has to arrive at the same.
    date: i64,
    began: Instant,
}

/// What the executor's handler has said.
pub(crate) async fn relay(stand_in: &StandIn, context: &Context) -> Result<Option<String>> {
    let (executor, grant) = (&*stand_in.executor, relay::grant(context));
    let (job_id, log_id) = (protocol::job_id(context.job(), grant.token), protocol::log_id(executor.id, grant.token));
    let entry = stand_in.gateway.ledger.open(executor.id, log_id);
    let attempt = Attempt {
        context,
        executor,
        job_id,
        log_id,
        date: grant.started_at.unwrap_or_else(Timestamp::now).0,
        began: Instant::now(),
    };
    if grant.inherited.is_none() {
        attempt.start(grant).await?;
    } else {
        context.log("another gateway has taken the attempt over, and reads its log from the start");
    }
    let mut next_line = 1;
    let outcome = tokio::select! {
        biased;
        outcome = entry.outcome.wait() => outcome,
        why = attempt.watch(grant, stand_in) => return Err(relay::lost(why)),
        () = attempt.follow_log(&mut next_line) => unreachable!("it has no end"),
    };
    let _cut_short = timeout(2 * POLL, attempt.read_log(&mut next_line)).await;
    match outcome {
        Outcome { code: SUCCESS, message, .. } => Ok((!message.is_empty()).then(|| message.clone())),
        Outcome { code, message, .. } if message.is_empty() => bail!("the executor reported the code {code}"),
        Outcome { message, .. } => bail!("{message}"),
    }
}

fn glue_of(Shell { env, cwd, user, interpreter, .. }: &Shell) -> Result<&'static str> {
    if !env.is_empty() || cwd.is_some() || user.is_some() {
        return Err(give_up("an XXL-JOB executor cannot set `env`, `cwd` or `user`; remove them from the job"));
    }
    let unknown = || {
        give_up("an XXL-JOB executor has no such interpreter; use bash, groovy, python3, python2, php, node or pwsh")
    };
    glue_type(interpreter.as_ref().map_or("bash", Setting::plain_part)).ok_or_else(unknown)
}

impl Attempt<'_> {
    /// It is never repeated, as an executor would run the job again.
    async fn start(&self, grant: &Grant) -> Result<()> {
        let (handler, glue_type, source) = match &grant.action {
            Action::Handler(name) => (name.as_str(), "BEAN", ""),
            Action::Shell(shell) => ("", glue_of(shell)?, shell.command.as_str()),
            Action::Http(_) => bail!("an XXL-JOB executor cannot run HTTP jobs"),
        };
        let json = grant.params.as_ref().map_or("", |params| params.as_str());
        let params = if json.starts_with('"') {
            Cow::Owned(serde_json::from_str(json).context("the params are not text")?)
        } else {
            Cow::from(json)
        };
        let request = RunRequest {
            job_id: self.job_id,
            executor_handler: handler,
            executor_params: &params,
            executor_block_strategy: "SERIAL_EXECUTION",
            // Ours comes first. The executor's is for when no gateway is up.
            executor_timeout: grant.timeout_ms.map_or(0, |millis| (millis / 1000 + 3).min(i32::MAX as u64)),
            log_id: self.log_id,
            log_date_time: self.date,
            glue_type,
            glue_source: source,
            glue_updatetime: xxhash_rust::xxh3::xxh3_64(source.as_bytes()) as u32,
            broadcast_index: self.context.shard(),
            broadcast_total: self.context.shards(),
        };
        let _turn = self.executor.calls.acquire().await;
        if self.context.is_cancelled() {
            bail!("it was stopped before it was sent");
        }
        let path = if self.executor.is_newest.load(Relaxed) { "trigger" } else { "run" };
        match self.executor.call(path, &request).await {
            Ok(reply) if reply.code != SUCCESS => bail!("the executor refused it: {}", reply.message()),
            Ok(_) => {}
            Err(CallError::Unsent(_)) => return Err(run_again_in(POLL)),
            Err(CallError::Unanswered(error)) => {
                self.context
                    .log(format_args!("the executor may or may not have taken the run: {}", error.root_cause()));
            }
        }
        Ok(())
    }

    /// Kills the attempt when it is told to stop. Returns why, once no result is to be expected.
    async fn watch(&self, grant: &Grant, stand_in: &StandIn) -> String {
        let (mut is_killed, mut idle_since) = (false, None);
        let may_kill_at = self.began + if grant.inherited.is_some() { OVERLAP } else { Duration::ZERO };
        loop {
            tokio::select! {
                () = sleep(POLL) => {}
                () = self.context.cancelled(), if !self.context.is_cancelled() => {}
            }
            let health = self.executor.health();
            if health.is_dead() {
                stand_in.kill_when_back(self.job_id);
                return "the executor has stopped answering".to_owned();
            }
            if !health.is_answering {
                continue;
            }
            if !is_killed && self.context.is_cancelled() && Instant::now() >= may_kill_at {
                is_killed = self.executor.kill(self.job_id).await;
            }
            let is_idle = self.executor.is_idle(self.job_id).await == Some(true);
            idle_since = is_idle.then(|| idle_since.unwrap_or_else(Instant::now));
            let has_restarted = health.refused_at > Some(self.began);
            // A result that has missed a gateway is sent again only half a minute later.
            let patience = if has_restarted || is_killed { LAST_WORDS } else { stand_in.gateway.config.result_wait };
            if idle_since.is_some_and(|since| since.elapsed() >= patience) {
                return if has_restarted {
                    "the executor has restarted"
                } else {
                    "the executor is not running it, and has sent no result"
                }
                .to_owned();
            }
        }
    }

    async fn follow_log(&self, next_line: &mut u32) {
        loop {
            sleep(POLL / 2).await;
            self.read_log(next_line).await;
        }
    }

    async fn read_log(&self, next_line: &mut u32) {
        while let Some(page) = self.executor.log(self.log_id, self.date, *next_line).await
            && let Some(text) = page
                .log_content
                .filter(|text| page.to_line_num >= *next_line && text.ends_with('\n') || page.to_line_num > *next_line)
        {
            self.context.log(text.replace("<br>", "\n").trim_end_matches('\n'));
            *next_line = page.to_line_num.saturating_add(1);
        }
    }
}
