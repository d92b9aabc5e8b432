//! The counts behind the console's charts. Those of a replica's last seconds end with it.

use std::time::Duration;

use tickwheel_common::{Name, Timestamp, api::Scope};

use crate::{
    machine::{BOUNDS, Machine, Tally},
    services::Services,
    store::{Period, StoreError},
};

const FLUSH: Duration = Duration::from_secs(2);

/// The endings of [`Tally`], and then its buckets of lateness.
pub(crate) type Counts = [u64; 5 + BOUNDS.len() + 1];

fn counts(tally: &Tally) -> impl Iterator<Item = u64> + use<> {
    tally.endings.into_iter().chain(tally.lateness.counts)
}

impl Services {
    /// Adds what this replica counts to the namespace's tallies.
    pub async fn keep_tallies(self) -> anyhow::Result<()> {
        let mut flushed = crate::machine::ByGroup::<Tally>::default();
        loop {
            tokio::time::sleep(FLUSH).await;
            let Some(now) = self.commander.engine.look(Machine::tallies).await else { continue };
            let news = Vec::from_iter(now.0.iter().flat_map(|(group, tally)| {
                let (before, name) =
                    (flushed.0.get(group).copied().unwrap_or_default(), group.as_ref().map_or("", Name::as_str));
                let grown = counts(tally).zip(counts(&before)).enumerate().filter(|(_, (now, before))| now > before);
                grown.map(move |(place, (now, before))| (format!("{name}:{place}"), now - before))
            }));
            if news.is_empty() || self.store.add_to_tallies(self.commander.now(), &news).await.is_ok() {
                flushed = now;
            }
        }
    }

    /// The counts of the groups in `scope`, oldest first.
    pub async fn tallies(&self, period: Period, scope: &Scope) -> Result<Vec<(Timestamp, Counts)>, StoreError> {
        let periods = self.store.tallies(period, self.commander.now()).await?.into_iter().map(|(start, fields)| {
            let mut sums = Counts::default();
            for (field, count) in fields {
                let (group, place) = field.split_once(':').unwrap_or_default();
                let sum = place.parse().ok().and_then(|place: usize| sums.get_mut(place));
                sum.filter(|_| scope.covers(group.parse::<Name>().ok().as_slice()))
                    .into_iter()
                    .for_each(|sum| *sum += count);
            }
            (start, sums)
        });
        Ok(periods.collect())
    }
}
