//! Storing the logs that workers send, and keeping them within their budget and age.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use async_nats::Message;
use futures_util::{StreamExt, future::try_join_all};
use tickwheel_common::{Span, logs::LogChunk, wire};

use crate::{
    machine::Input,
    services::Services,
    store::{Store, StoreError},
};

/// The logs of all attempts of one run.
const RUN_BYTES: u64 = 8 << 20;
const CHUNKS_A_SCRIPT: usize = 256;
const AT_ONCE: usize = 8;
const LONGEST_BETWEEN_TRIMS: Duration = Duration::from_mins(1);

pub(crate) async fn keep_logs(services: Services) -> Result<()> {
    // A connection of its own, so that no caller waits behind a flood.
    let store = services.store.apart();
    let (nats, subjects) = (&services.commander.nats, &services.commander.subjects);
    let storing = nats.queue_subscribe(subjects.log(), "schedulers".to_owned()).await?.for_each_concurrent(
        AT_ONCE,
        async |message| {
            // A worker sends it again if there is no answer.
            if store_message(&services, &store, &message).await.is_ok()
                && let Some(worker) = message.reply.filter(|reply| subjects.is_callers_own(reply))
            {
                let _sent_again = nats.publish(worker, Default::default()).await;
            }
        },
    );
    let trimming = async {
        loop {
            tokio::time::sleep(LONGEST_BETWEEN_TRIMS.min(services.config.tuning.log_age)).await;
            for partition in store.all_partitions() {
                let _tried_again = trim(&services, &store, partition).await;
            }
        }
    };
    tokio::select! {
        () = storing => Ok(()),
        never = trimming => never,
    }
}

fn budget(services: &Services) -> u64 {
    services.config.tuning.log_bytes / u64::from(services.store.partitions)
}

async fn trim(services: &Services, store: &Store, partition: u8) -> Result<(), StoreError> {
    let oldest = services.commander.now() - Span(services.config.tuning.log_age.as_millis() as i64);
    store.trim_logs(partition, oldest, budget(services)).await
}

async fn store_message(services: &Services, store: &Store, message: &Message) -> Result<(), StoreError> {
    let chunks: Vec<LogChunk> = wire::decode(&message.payload).unwrap_or_else(|cause| {
        services.commander.engine.tell(Input::Garbage(format!("on {}: {cause}", message.subject)));
        Vec::new()
    });
    let mut by_partition = BTreeMap::<u8, Vec<&LogChunk>>::new();
    for chunk in chunks.iter().filter(|chunk| u16::from(chunk.run.partition()) < store.partitions) {
        by_partition.entry(chunk.run.partition()).or_default().push(chunk);
    }
    let storing = by_partition.into_iter().map(async |(partition, all)| {
        for chunks in all.chunks(CHUNKS_A_SCRIPT) {
            if store
                .append_logs(partition, chunks, services.commander.now(), RUN_BYTES.min(budget(services) / 2))
                .await?
                > budget(services)
            {
                trim(services, store, partition).await?;
            }
        }
        Ok(())
    });
    try_join_all(storing).await.map(drop)
}
