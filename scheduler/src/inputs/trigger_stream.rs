//! The JetStream stream that keeps published triggers until they are committed.

use std::{ops::RangeInclusive, sync::atomic::Ordering, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use async_nats::{
    Client,
    jetstream::{
        self,
        stream::{Config, DiscardPolicy, LastRawMessageErrorKind, RetentionPolicy, Stream},
    },
};
use serde_json::{Value, json};
use tickwheel_common::Name;

use crate::{
    command::{Refusal, RefusalKind},
    services::Services,
};

/// When the stream is this full, JetStream refuses further triggers. An operator may change it on the stream.
const STREAM_BYTES: i64 = 512 << 20;
const CHECK: Duration = Duration::from_millis(50);
const RECONNECTION_CHECK: Duration = Duration::from_millis(500);
const RECHECK: Duration = Duration::from_secs(5);

fn name(services: &Services) -> String {
    format!("{}-triggers", services.config.namespace)
}

fn jetstream(services: &Services) -> jetstream::Context {
    let mut jetstream = jetstream::new(services.commander.nats.clone());
    jetstream.set_timeout(Duration::from_secs(2));
    jetstream
}

/// Waits for the stream. [`keep_stream`] says why that takes long.
pub(super) async fn stream(services: &Services) -> Stream {
    loop {
        match jetstream(services).get_stream(name(services)).await {
            Ok(stream) => return stream,
            Err(_) => tokio::time::sleep(CHECK).await,
        }
    }
}

/// Only one replica at a time `may_change` it, as nats-server 2.9 does not guard against two that make it at once.
async fn check(services: &Services, may_change: bool) -> Result<()> {
    let (jetstream, name) = (jetstream(services), name(services));
    let is_cluster = services.commander.nats.server_info().cluster.is_some();
    let wanted = Config {
        name: name.clone(),
        subjects: vec![format!("{}>", services.commander.subjects.trigger_prefix())],
        retention: RetentionPolicy::Limits,
        discard: DiscardPolicy::New,
        max_bytes: STREAM_BYTES,
        num_replicas: services.config.stream_replicas.unwrap_or(if is_cluster { 3 } else { 1 }),
        ..Default::default()
    };
    let unusable = |cause: &dyn std::fmt::Display| {
        let needs = match wanted.num_replicas {
            1 => "JetStream (nats-server -js) with 512 MiB free".to_owned(),
            count => format!("JetStream with 512 MiB free on {count} servers (--stream-replicas), most of them up"),
        };
        anyhow!(
            "NATS at {} cannot store published triggers ({cause}); it needs {needs}, and a user who may use it",
            services.config.nats
        )
    };
    let stream = match may_change {
        true => jetstream.get_or_create_stream(wanted.clone()).await.map_err(|cause| unusable(&cause))?,
        false => jetstream.get_stream(&name).await.map_err(|cause| unusable(&cause))?,
    };
    if is_cluster && stream.cached_info().cluster.as_ref().is_some_and(|it| it.leader.is_none()) {
        return Err(unusable(&"the stream has no leader"));
    }
    let found = &stream.cached_info().config;
    if found.retention != wanted.retention {
        bail!(
            "the NATS stream {name} does not have the retention `limits`; delete it, and a scheduler makes it afresh"
        );
    }
    // Under other settings JetStream would drop confirmed triggers, or take none.
    let mended = Config {
        subjects: wanted.subjects.clone(),
        discard: wanted.discard,
        max_age: Duration::ZERO,
        max_messages_per_subject: -1,
        num_replicas: found.num_replicas.max(wanted.num_replicas),
        ..found.clone()
    };
    if mended != *found {
        ensure!(may_change, "the NATS stream {name} could drop triggers, until a scheduler has put its settings right");
        tracing::info!("setting the subjects, discard policy, age limit and replicas of the NATS stream {name}");
        jetstream.update_stream(mended).await.map_err(|cause| unusable(&cause))?;
    }
    Ok(())
}

/// Makes sure that the stream exists, also after NATS has lost its store.
pub(crate) async fn keep_stream(services: Services) -> Result<()> {
    let (nats, mut has_warned) = (&services.commander.nats, false);
    loop {
        if nats.server_info().cluster.is_some() && !nats.is_server_compatible(2, 10, 27) && !has_warned {
            tracing::warn!(
                "this cluster of nats-server {} can lose or double published triggers when a server stalls for some \
                 seconds; upgrade it to 2.10.27 or later",
                nats.server_info().version
            );
            has_warned = true;
        }
        // Until it has connected, the client does not know whether it is in a cluster.
        let may_change = services.commander.engine.health.borrow().reads_feeds && connects(nats) > 0;
        let (before, problem) = (connects(nats), check(&services, may_change).await.err());
        let pause = if problem.is_some() { CHECK } else { RECHECK };
        services.stream.set(problem.map(|error| error.to_string()));
        let _time_to_check = tokio::time::timeout(pause, reconnected(nats, before)).await;
    }
}

/// Ends when the client has connected again, after which the server may have lost anything.
pub(super) async fn reconnected(nats: &Client, connects_before: u64) {
    while connects(nats) == connects_before {
        tokio::time::sleep(RECONNECTION_CHECK).await;
    }
}

pub(super) fn connects(nats: &Client) -> u64 {
    nats.statistics().connects.load(Ordering::Relaxed)
}

/// Removes messages, of which all earlier ones are gone.
pub(super) async fn remove_through(services: &Services, stream: &Stream, done: RangeInclusive<u64>) -> Result<()> {
    let (first, last) = done.into_inner();
    // A purge keeps the message that it names. One that named 1, or a message yet to come, would empty the whole stream.
    if first < last {
        stream.purge().sequence(last).await?;
    }
    // The client's own call has the server overwrite the bytes.
    let (subject, request) =
        (format!("STREAM.MSG.DELETE.{}", name(services)), json!({ "seq": last, "no_erase": true }));
    let answer: Value = jetstream(services).request(subject, &request).await?;
    let is_gone = answer["error"].is_null()
        || stream.get_raw_message(last).await.is_err_and(|it| it.kind() == LastRawMessageErrorKind::NoMessageFound);
    is_gone.ok_or_else(|| anyhow!("{}", answer["error"]))
}

/// Waits until every message that has been published for `job` so far has been carried out.
pub(crate) async fn wait_for_published(services: &Services, job: &Name) -> Result<(), Refusal> {
    let subject = format!("{}{job}", services.commander.subjects.trigger_prefix());
    let stream = jetstream(services).get_stream_no_info(name(services)).await;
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
            tokio::time::sleep(CHECK / 10).await;
        }
    };
    tokio::time::timeout(RECHECK * 2, waiting).await.ok().flatten().ok_or_else(|| {
        let why = "what was published for this job has to go first, and NATS does not say that it has";
        RefusalKind::Unavailable.because(format!("nothing was done, as {why}; `tickwheel status` says why"))
    })
}
