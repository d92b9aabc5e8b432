//! Reading the triggers that are published to NATS.
//!
//! Each reader has a passing consumer of its own, and clears the stream behind itself. A work queue would allow one
//! consumer only, and in a cluster nats-server 2.9 can keep a deleted one that bars all others for good.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::jetstream::{
    Message,
    consumer::{AckPolicy, pull},
    stream::{LastRawMessageErrorKind, Stream},
};
use futures_util::StreamExt;
use tickwheel_common::{Timestamp, api::Via, nats::KEY_HEADERS};

use super::{
    carry_out, message, rejection,
    trigger_stream::{connects, reconnected, remove_through, stream},
};
use crate::{
    command::{Actor, Command, FeedPosition},
    services::{Notice, Services},
};

const BATCH: usize = 2048;
const BATCH_BYTES: usize = 8 << 20;

/// Reads from the oldest stored trigger on, until the order is in doubt.
pub(super) async fn read(services: &Services, notice: &Notice) -> Result<()> {
    let (nats, prefix) = (&services.commander.nats, services.commander.subjects.trigger_prefix());
    let (stream, connects_before) = (stream(services).await, connects(nats));
    let by = Actor::anyone(Via::Nats);
    let config = pull::Config {
        ack_policy: AckPolicy::None,
        num_replicas: 1,
        memory_storage: true,
        inactive_threshold: Duration::from_secs(30),
        ..Default::default()
    };
    let consumer = stream.create_consumer(config).await?;
    let pulls = consumer.stream().max_messages_per_batch(BATCH).max_bytes_per_batch(BATCH_BYTES);
    let messages = pulls.expires(Duration::from_secs(5)).heartbeat(Duration::from_secs(1)).messages().await?;
    let mut batches = std::pin::pin!(messages.ready_chunks(BATCH).take_until(reconnected(nats, connects_before)));
    let (mut last, mut waited) = (0, notice.get().is_some() && consumer.cached_info().num_pending > 0);
    if !waited {
        notice.set(None);
    }
    while let Some(batch) = batches.next().await {
        let (mut commands, first) = (Vec::with_capacity(batch.len()), last + 1);
        for stored in batch {
            let (sequence, command) = command(&stored?, &prefix, &by)?;
            if sequence != last + 1 {
                let skipped = first_stored(&stream, &prefix, last + 1).await?.filter(|&next| next < sequence);
                ensure!(last < sequence && skipped.is_none(), "NATS gave them out of order, so they are read again");
            }
            last = sequence;
            commands.push(command);
        }
        carry_out(&services.commander, commands).await?;
        if std::mem::take(&mut waited) {
            notice.set(None);
        }
        // The same numbers may now be those of another stream.
        if connects(nats) != connects_before {
            break;
        }
        remove_through(services, &stream, first..=last).await.context("cannot clear those that are done")?;
    }
    Ok(())
}

/// The first sequence number from `from` on that the stream's leader has.
async fn first_stored(stream: &Stream, prefix: &str, from: u64) -> Result<Option<u64>> {
    match stream.get_first_raw_message_by_subject(format!("{prefix}>"), from).await {
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        found => Ok(Some(found?.sequence)),
    }
}

fn command(stored: &Message, prefix: &str, by: &Arc<Actor>) -> Result<(u64, Command)> {
    let info = stored.info().map_err(|cause| anyhow!(cause))?;
    let (sequence, nanos) = (info.stream_sequence, info.published.unix_timestamp_nanos() as u64);
    let job = stored.subject.strip_prefix(prefix).unwrap_or_default();
    let (job, action) = message::read(job, stored)
        .unwrap_or_else(|error| rejection(job, error, message::header(stored, KEY_HEADERS[0]), &stored.payload));
    let (id, issued_at) = (u128::from(sequence) << 64 | u128::from(nanos), Timestamp((nanos / 1_000_000) as i64));
    Ok((
        sequence,
        Command { id, issued_at, job, feed: Some(FeedPosition::Published { sequence, nanos }), by: by.clone(), action },
    ))
}
