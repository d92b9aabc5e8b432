//! The ways in through NATS and Redis.
//!
//! Published triggers and the inbox are *feeds*: logs that one replica reads from their oldest entry, in order, and
//! clears behind itself. Each partition commits how far it has got, so reading an entry twice applies it once.

mod calls;
mod inbox;
mod logs;
mod message;
mod published;
mod trigger_stream;

use std::time::Duration;

use anyhow::Result;
use tickwheel_common::{Name, limits, shorten};

pub(crate) use self::{
    calls::serve_calls,
    logs::keep_logs,
    trigger_stream::{keep_stream, wait_for_published},
};
use crate::{
    command::{Action, Command},
    commander::Commander,
    services::{Notice, Services},
};

const RETRY_DELAY: Duration = Duration::from_millis(250);

/// Reads both feeds whenever it is this replica's turn.
pub(crate) async fn read_feeds(services: Services) -> Result<()> {
    let mut health = services.commander.engine.health.clone();
    let [published, inbox] = &services.feeds;
    while health.wait_for(|health| health.reads_feeds).await.is_ok() {
        tokio::select! {
            () = keep_reading("published triggers", published, || published::read(&services, published)) => {}
            () = keep_reading("inbox entries", inbox, || inbox::read(&services, inbox)) => {}
            _ = health.wait_for(|health| !health.reads_feeds) => {}
        }
        services.feeds.iter().for_each(|notice| notice.set(None));
    }
    // The engine has stopped, and says why itself.
    std::future::pending().await
}

async fn keep_reading<F: Future<Output = Result<()>>>(what: &str, notice: &Notice, read: impl Fn() -> F) {
    loop {
        if let Err(error) = read().await {
            notice.set(Some(format!("{what} are waiting: {error:#}")));
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}

/// Has a feed's entries carried out, or says why some have to be read again later.
async fn carry_out(commander: &Commander, commands: Vec<Command>) -> Result<()> {
    commander.submit(commands).await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
    Ok(())
}

/// The command that sets aside an entry which cannot be read. `job` is its name for the job, valid or not.
fn rejection(job: &str, error: String, key: Option<&str>, body: &[u8]) -> (Name, Action) {
    let body = shorten(&String::from_utf8_lossy(body), limits::JSON_BYTES);
    let key = key.map(|key| shorten(key, limits::KEY_BYTES));
    (job.parse().or("unknown".parse()).expect("that is a valid name"), Action::Reject { error, key, body })
}
