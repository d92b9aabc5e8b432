//! Reading the outboxes of alerts.

use super::{Result, Store, Table, loads::Values, unpack_all};
use crate::alerts::Alert;

impl Store {
    /// For the alerts that no commit raises.
    pub const SHARED_ALERTS: Table = Table::Shared("alerts");

    /// The alerts past `places`, which it moves on. It has one for each partition, and one for the shared outbox.
    pub async fn alerts_after(&self, places: &mut Vec<u64>) -> Result<Vec<Alert>> {
        places.resize(usize::from(self.partitions) + 1, 0);
        let outboxes = self.all_partitions().map(|partition| self.keys.table(partition, &Table::Alerts));
        let mut pipeline = redis::pipe();
        for (key, place) in outboxes.chain([self.keys.table(0, &Self::SHARED_ALERTS)]).zip(&*places) {
            pipeline.zrangebyscore(key, format!("({place}"), "+inf");
        }
        let mut all = Vec::new();
        for (entries, place) in self.connection.pipeline::<Vec<Values>>(&pipeline).await?.into_iter().zip(places) {
            for (at, alerts) in unpack_all::<(u64, Vec<Alert>)>("alert", entries)? {
                *place = at;
                all.extend(alerts);
            }
        }
        all.sort_by_key(|alert| alert.at);
        Ok(all)
    }
}
