//! Reading the triggers that are published to NATS.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use futures_util::{StreamExt, TryStreamExt};
use tickwheel_common::{Timestamp, nats::KEY_HEADERS};

use super::{
    carry_out, message, rejection,
    trigger_stream::{connects, reconnected, stream},
};
use crate::{
    command::{Command, FeedPosition},
    services::{Notice, Services},
};

const BATCH: usize = 2048;
const BATCH_BYTES: usize = 8 << 20;

/// Reads from the oldest stored trigger on, until the order is in doubt.
pub(super) async fn read(services: &Services, notice: &Notice) -> Result<()> {
    let (nats, prefix) = (&services.commander.nats, services.commander.subjects.trigger_prefix());
    let (stream, connects_before) = (stream(services).await, connects(nats));
    // A new consumer starts at the oldest message that has no ack. Its name is its own, so that a late ack from the
    // last reader cannot remove anything.
    for name in stream.consumer_names().try_collect::<Vec<_>>().await? {
        stream.delete_consumer(&name).await?;
    }
    let config = pull::Config {
        durable_name: Some(format!("reader-{:016x}", rand::random::<u64>())),
        // From its disk, a server that was down would bring a deleted consumer back, which bars all others for good.
        memory_storage: true,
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
