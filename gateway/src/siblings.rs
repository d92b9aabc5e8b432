//! What gateways tell each other, so that an executor may call any of them. Any of it may be lost.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, bail};
use async_nats::{Client, connection::State};
use futures_util::{StreamExt, future::join_all};
use serde::{Deserialize, Serialize};
use tickwheel_common::{
    Name,
    nats::Subjects,
    wire::{self, split_by_size},
};
use tokio::time::{Instant, timeout};

use crate::{Gateway, TIMEOUT, executor::Executor, fleet::Registration, ledger::Standing, protocol::Outcome};

const SILENCE: Duration = Duration::from_millis(1500);
/// By then every sibling has been heard.
const WARM_UP: Duration = Duration::from_millis(600);

#[derive(Serialize, Deserialize)]
pub(crate) enum News {
    /// The executors that the sender serves.
    Serving(Vec<Registration>),
    Leaving,
    Registered(Registration),
    Removed(Registration),
    Results(Vec<Outcome>),
    /// The log ids of results that are recorded.
    Settled(Vec<i64>),
}

pub(crate) struct Siblings {
    id: u64,
    nats: Client,
    subject: String,
    /// The gateways, with this one if it hears itself.
    heard: Mutex<HashMap<u64, Heard>>,
}

struct Heard {
    since: Instant,
    at: Instant,
    serving: HashSet<u64>,
}

/// Who should serve an executor.
pub(crate) enum Turn {
    /// A sibling does. If this gateway does too, it has to yield or the sibling has.
    Taken { yields: bool },
    /// This many siblings have the first right to it.
    Free { ahead: u32 },
    /// This gateway has not been listening for long enough to say.
    Unknown,
}

impl Siblings {
    pub fn new(nats: Client, namespace: &Name) -> Self {
        Self { id: rand::random(), nats, subject: Subjects(namespace.clone()).gateway(), heard: Mutex::default() }
    }

    pub fn is_connected(&self) -> bool {
        self.nats.connection_state() == State::Connected
    }

    pub async fn tell(&self, news: News) {
        if self.is_connected() {
            let _may_be_lost = self.nats.publish(self.subject.clone(), wire::encode(&(self.id, news)).into()).await;
        }
    }

    pub async fn tell_results(&self, outcomes: Vec<Outcome>) {
        for batch in
            split_by_size(outcomes, |outcome| 64 + outcome.message.len()).into_iter().filter(|batch| !batch.is_empty())
        {
            self.tell(News::Results(batch)).await;
        }
    }

    pub async fn flush(&self) {
        let _may_be_lost = timeout(SILENCE, self.nats.flush()).await;
    }

    /// Two that serve one executor start nothing twice, as each attempt is granted to one claim.
    pub fn turn(&self, executor: u64) -> Turn {
        let mut heard = self.heard.lock().expect("nothing panics under this lock");
        heard.retain(|_, gateway| gateway.at.elapsed() < SILENCE);
        let rank = |gateway: u64| xxhash_rust::xxh3::xxh3_64_with_seed(&gateway.to_le_bytes(), executor);
        let others =
            || heard.iter().filter(|(id, _)| **id != self.id).map(|(&id, gateway)| (rank(id) < rank(self.id), gateway));
        match others().filter(|(_, gateway)| gateway.serving.contains(&executor)).map(|(is_ahead, _)| is_ahead).max() {
            Some(yields) => Turn::Taken { yields },
            None if heard.get(&self.id).is_none_or(|own| own.since.elapsed() < WARM_UP) => Turn::Unknown,
            None => Turn::Free { ahead: others().filter(|(is_ahead, _)| *is_ahead).count() as u32 },
        }
    }
}

impl Gateway {
    pub(crate) async fn listen_to_siblings(self: &Arc<Self>) -> Result<()> {
        let Siblings { id, nats, subject, heard } = &self.siblings;
        let (mut messages, heard) =
            (nats.subscribe(subject.clone()).await?, || heard.lock().expect("nothing panics under this lock"));
        while let Some(message) = messages.next().await {
            match wire::decode::<(u64, News)>(&message.payload) {
                Ok((sender, News::Serving(all))) => {
                    let (at, serving) =
                        (Instant::now(), all.iter().map(|it| Executor::id_of(&it.app, &it.address)).collect());
                    let since = heard()
                        .get(&sender)
                        .filter(|before| before.at.elapsed() < SILENCE)
                        .map_or(at, |before| before.since);
                    heard().insert(sender, Heard { since, at, serving });
                    all.iter().filter(|_| sender != *id).for_each(|registration| self.learn_of(registration));
                }
                Ok((sender, _)) if sender == *id => {}
                Ok((sender, News::Leaving)) => drop(heard().remove(&sender)),
                Ok((_, News::Registered(registration))) => drop(self.register(&registration)),
                Ok((_, News::Removed(registration))) => self.remove(&registration),
                Ok((_, News::Results(outcomes))) => self.take_from_sibling(outcomes),
                Ok((_, News::Settled(ids))) => ids.into_iter().for_each(|id| self.ledger.settle(id)),
                Err(cause) => tracing::debug!("ignored a message on {subject}: {cause}"),
            }
        }
        bail!("the NATS client has stopped")
    }

    fn take_from_sibling(self: &Arc<Self>, outcomes: Vec<Outcome>) {
        let standings =
            Vec::from_iter(outcomes.into_iter().map(|outcome| (outcome.log_id, self.ledger.deliver(outcome))));
        let gateway = self.clone();
        tokio::spawn(async move {
            let settling = standings.into_iter().map(async |(id, standing)| match standing {
                Standing::Settled => Some(id),
                Standing::Open(entry) => timeout(TIMEOUT, entry.settled.wait()).await.ok().map(|()| id),
                Standing::Unclaimed(_) => None,
            });
            gateway.siblings.tell(News::Settled(join_all(settling).await.into_iter().flatten().collect())).await;
        });
    }
}
