//! Telling people what has gone wrong.
//!
//! A commit puts the alerts about its runs in its partition's outbox, and `conditions` puts those about lasting states in a
//! shared one. For each receiver, the holder of the first partition reads on from where that receiver last got to.

mod alert;
mod conditions;
mod message;
mod senders;
mod settings;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use backon::{ExponentialBuilder, Retryable};
use futures_util::future::{join, join_all};
use tickwheel_common::{Span, Timestamp, job::EmailAddress};
use tokio::time::{Instant, sleep};

pub use self::settings::AlertSettings;
pub(crate) use self::{
    alert::{Alert, Alerts, Kind, Likeness},
    senders::http_client,
};
use self::{message::Message, senders::Senders, settings::Receiver};
use crate::{
    services::Services,
    store::{StoreError, Table, Writes},
};

const POLL: Duration = Duration::from_millis(500);
/// How far each receiver has got.
const PLACES: Table = Table::Shared("alerts-sent");
/// A new receiver is told of nothing older.
const NEWS: Span = Span::from_secs(600);
/// Stands for the jobs' own `alert_emails`. No receiver can have this name.
const OF_JOBS: &str = "(jobs)";

pub(crate) async fn keep_sending(services: Services, settings: AlertSettings) -> Result<()> {
    let named = settings.receivers.iter().map(|(name, receiver)| (name.as_str(), Some(receiver)));
    let ends = Vec::from_iter(named.chain(settings.smtp.as_ref().map(|_| (OF_JOBS, None))));
    // Making them loads the host's certificates.
    let senders = (!ends.is_empty()).then(|| Senders::new(&settings)).transpose()?;
    let feeds = Vec::from_iter(ends.into_iter().filter_map(|(name, receiver)| {
        Some(Feed { services: &services, settings: &settings, senders: senders.as_ref()?, name, receiver })
    }));
    let mut health = services.commander.engine.health.clone();
    while health.wait_for(|health| health.reads_feeds).await.is_ok() {
        tokio::select! {
            _ = join(conditions::watch(&services, &settings), join_all(feeds.iter().map(Feed::serve))) => {}
            _ = health.wait_for(|health| !health.reads_feeds) => {}
        }
        feeds.iter().for_each(|feed| feed.report(None));
    }
    // The engine has stopped, and says why itself.
    std::future::pending().await
}

/// The alerts of one receiver, which waits for no other.
struct Feed<'a> {
    services: &'a Services,
    settings: &'a AlertSettings,
    senders: &'a Senders,
    name: &'a str,
    receiver: Option<&'a Receiver>,
}

impl Feed<'_> {
    async fn serve(&self) {
        let first = self.services.commander.now() - NEWS;
        // A failure of Redis is reported elsewhere.
        while self.send_all(first).await.is_err() {
            sleep(POLL).await;
        }
    }

    async fn send_all(&self, first: Timestamp) -> Result<(), StoreError> {
        let store = &self.services.store;
        let (mut places, first) = store.shared_record(PLACES, self.name).await?.unwrap_or((Vec::new(), first));
        let mut earliest = Instant::now();
        loop {
            for (address, alerts) in self.gather(&mut places, first, earliest).await? {
                let message = Message::new(self.name, &places, alerts, self.settings, &self.services.config.namespace);
                self.deliver(&message, address).await;
            }
            earliest = Instant::now() + self.settings.interval.to_duration();
            let mut writes = Writes::default();
            writes.set_or_remove(PLACES, self.name.as_bytes(), Some((&places, first)));
            store.write_shared(&writes).await?;
        }
    }

    /// Waits for alerts and for those that come with them. Jobs' own are kept apart by address.
    async fn gather(
        &self,
        places: &mut Vec<u64>,
        first: Timestamp,
        earliest: Instant,
    ) -> Result<BTreeMap<Option<EmailAddress>, Alerts>, StoreError> {
        let (mut gathered, mut send_at) = (BTreeMap::<_, Alerts>::new(), None);
        while send_at.is_none_or(|at| Instant::now() < at) {
            sleep(POLL).await;
            for mut alert in self.services.store.alerts_after(places).await?.into_iter().filter(|it| it.at >= first) {
                let own = std::mem::take(&mut alert.emails).into_iter().map(Some).collect();
                let addresses: Vec<_> =
                    self.receiver.map_or(own, |it| Vec::from_iter(it.wants(&alert).then_some(None)));
                if self.receiver.is_some_and(|receiver| !receiver.covers(&alert)) {
                    alert.text = "the job has steps in other groups, so its reason is left out".to_owned();
                }
                addresses.into_iter().for_each(|address| gathered.entry(address).or_default().add_whole(&alert));
            }
            if !gathered.is_empty() {
                send_at.get_or_insert(earliest.max(Instant::now() + self.settings.gather.to_duration()));
            }
        }
        Ok(gathered)
    }

    async fn deliver(&self, message: &Message, address: Option<EmailAddress>) {
        let send = async || match self.receiver.map(|receiver| (&receiver.webhook, receiver)) {
            Some((Some(url), receiver)) => self.senders.post(&url.0, receiver, message).await,
            Some((None, receiver)) => self.senders.mail(receiver.email.iter().flat_map(|list| &list.0), message).await,
            None => self.senders.mail(&address, message).await,
        };
        let patiently = ExponentialBuilder::new().with_min_delay(POLL).with_max_delay(Duration::from_mins(1));
        let sending = send
            .retry(patiently.without_max_times())
            .when(|error| self.receiver.is_some() || !senders::is_for_good(error));
        // One job's wrong address must not hold up the alerts of all others.
        if let Err(error) = sending.notify(|error, _| self.report(Some(error))).await {
            tracing::warn!("dropped an alert for {}: {error:#}", address.map_or_default(|it| it.to_string()));
        }
        self.report(None);
    }

    fn report(&self, failure: Option<&anyhow::Error>) {
        let (mut all, name) = (self.services.receivers.lock().expect("nothing panics under this lock"), self.name);
        match failure {
            Some(error) => all.insert(name.to_owned(), format!("alerts wait, as the receiver {name} fails: {error:#}")),
            None => all.remove(name),
        };
    }
}
