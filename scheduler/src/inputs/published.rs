//! Triggers that are published to NATS, where JetStream keeps them until they are committed.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::{Context, Result, anyhow};
use async_nats::{
    Client,
    jetstream::{
        self,
        consumer::{AckPolicy, pull},
        stream::{self, DiscardPolicy, LastRawMessageErrorKind, RetentionPolicy, Stream},
    },
};
use futures_util::{StreamExt, TryStreamExt};
use tickwheel_common::{Name, Timestamp, nats::KEY_HEADERS};

use super::{carry_out, message, rejection};
use crate::{
    command::{Command, FeedPosition, Refusal, RefusalKind},
    services::{Notice, Services},
};

/// When the stream is this full, JetStream refuses further triggers. An operator may change it on the stream.
const STREAM_BYTES: i64 = 512 << 20;
const BATCH: usize = 2048;
const BATCH_BYTES: usize = 8 << 20;
const CHECK: Duration = Duration::from_millis(100);
const RECHECK: Duration = Duration::from_secs(5);

fn stream_name(services: &Services) -> String {
    format!("{}-triggers", services.config.namespace)
}

async fn stream(services: &Services) -> Result<Stream> {
    let config = stream::Config {
        name: stream_name(services),
        subjects: vec![format!("{}>", services.commander.subjects.trigger_prefix())],
        retention: RetentionPolicy::WorkQueue,
        discard: DiscardPolicy::New,
        max_bytes: STREAM_BYTES,
        ..Default::default()
    };
    let mut jetstream = jetstream::new(services.commander.nats.clone());
    jetstream.set_timeout(Duration::from_secs(2));
    jetstream.get_or_create_stream(config).await.map_err(|cause| {
        anyhow!("NATS at {} cannot store published triggers ({cause}); it needs JetStream (nats-server -js) with 512 MiB free", services.config.nats)
    })
}

/// Ends when the client has connected again, after which the server may have lost anything.
async fn reconnected(nats: &Client, connects_before: u64) {
    while connects(nats) == connects_before {
        tokio::time::sleep(CHECK).await;
    }
}

fn connects(nats: &Client) -> u64 {
    nats.statistics().connects.load(Ordering::Relaxed)
}

/// Makes sure that the stream exists, also after NATS has lost its store.
pub(crate) async fn keep_stream(services: Services) -> Result<()> {
    let nats = &services.commander.nats;
    loop {
        let (before, problem) = (connects(nats), stream(&services).await.err());
        let pause = if problem.is_some() { CHECK * 2 } else { RECHECK };
        services.stream.set(problem.map(|error| error.to_string()));
        let _time_to_check = tokio::time::timeout(pause, reconnected(nats, before)).await;
    }
}

/// Waits until every message that has been published for `job` so far has been carried out.
pub(crate) async fn wait_for_published(services: &Services, job: &Name) -> Result<(), Refusal> {
    let subject = format!("{}{job}", services.commander.subjects.trigger_prefix());
    let stream = jetstream::new(services.commander.nats.clone()).get_stream_no_info(stream_name(services)).await;
    let waiting = async {
        let (stream, mut last) = (stream.ok()?, None);
        loop {
            let stored = match last {
                None => stream.get_last_raw_message_by_subject(&subject).await,
                Some(sequence) => stream.get_raw_message(sequence).await,
            };
            match stored {
                Ok(message) => last = Some(message.sequence),
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => return Some(()),
                Err(_) => {}
            }
            tokio::time::sleep(CHECK / 20).await;
        }
    };
    tokio::time::timeout(RECHECK * 2, waiting).await.ok().flatten().ok_or_else(|| {
        let why = "messages published for this job have to go first, and are held up";
        RefusalKind::Unavailable.because(format!("nothing was done, as {why}; `tickwheel status` says why"))
    })
}

/// Reads from the oldest stored trigger on, until the order is in doubt.
pub(super) async fn read(services: &Services, notice: &Notice) -> Result<()> {
    let (nats, prefix) = (&services.commander.nats, services.commander.subjects.trigger_prefix());
    let connects_before = connects(nats);
    let stream = stream(services).await?;
    // A new consumer starts at the oldest message that has no ack. Its name is its own, so that a late ack from the
    // last reader cannot remove anything.
    for name in stream.consumer_names().try_collect::<Vec<_>>().await? {
        stream.delete_consumer(&name).await?;
    }
    let config = pull::Config {
        durable_name: Some(format!("reader-{:016x}", rand::random::<u64>())),
        ack_policy: AckPolicy::Explicit,
        max_ack_pending: 4 * BATCH as i64,
        ..Default::default()
    };
    let consumer = stream.create_consumer(config).await?;
    let pulls = consumer.stream().max_messages_per_batch(BATCH).max_bytes_per_batch(BATCH_BYTES);
    let messages = pulls.expires(Duration::from_secs(5)).heartbeat(Duration::from_secs(1)).messages().await?;
    let mut batches = std::pin::pin!(messages.ready_chunks(BATCH).take_until(reconnected(nats, connects_before)));
    let (mut delivered, mut waited) = (0, notice.get().is_some() && consumer.cached_info().num_pending > 0);
    if !waited {
        notice.set(None);
    }
    while let Some(batch) = batches.next().await {
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut commands = Vec::with_capacity(batch.len());
        for stored in &batch {
            let info = stored.info().map_err(|cause| anyhow!(cause))?;
            delivered += 1;
            if info.consumer_sequence != delivered {
                return Ok(());
            }
            let (sequence, nanos) = (info.stream_sequence, info.published.unix_timestamp_nanos() as u64);
            let job = stored.subject.strip_prefix(&prefix).unwrap_or_default();
            let (job, action) = message::read(job, stored).unwrap_or_else(|error| {
                rejection(job, error, message::header(stored, KEY_HEADERS[0]), &stored.payload)
            });
            let (id, issued_at) =
                (u128::from(sequence) << 64 | u128::from(nanos), Timestamp((nanos / 1_000_000) as i64));
            commands.push(Command {
                id,
                issued_at,
                job,
                feed: Some(FeedPosition::Published { sequence, nanos }),
                action,
            });
        }
        carry_out(&services.commander, commands).await?;
        if std::mem::take(&mut waited) {
            notice.set(None);
        }
        for stored in batch {
            stored.ack().await.map_err(|cause| anyhow!(cause)).context("cannot acknowledge a trigger")?;
        }
    }
    Ok(())
}
