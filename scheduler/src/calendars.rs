//! Editing calendars, and bringing every partition's copy of them up to date.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tickwheel_common::api::{Change, Target};

use crate::{
    access::Caller,
    command::{CalendarCommand, CalendarEdit, Done, Refusal},
    services::Services,
    store::Writes,
};

const CHECK: Duration = Duration::from_secs(1);

impl Caller {
    /// It returns once every job follows the edited calendars.
    pub async fn edit_calendars(&self, edit: CalendarEdit) -> Result<Vec<Change>, Refusal> {
        let names = Vec::from_iter(edit.edits.iter().map(|(name, _)| name.clone()));
        let changes = match self.commander.submit_calendars(0, CalendarCommand::Edit(edit)).await? {
            Done::Calendars(changes) => changes,
            other => return Err(Refusal::unexpected(&other)),
        };
        let entries = names
            .iter()
            .zip(&changes)
            .filter_map(|(name, change)| Some(self.did(change.as_str().parse().ok()?, Target::Calendar, name)));
        self.record(Writes::default(), Vec::from_iter(entries)).await?;
        self.spread_calendars().await.map(|()| changes)
    }
}

impl Services {
    async fn spread_calendars(&self) -> Result<(), Refusal> {
        let behind = self.store.partitions_with_old_calendars().await?;
        if !behind.is_empty() {
            let calendars = Arc::new(self.store.calendars(0).await?);
            let adopt =
                |partition| self.commander.submit_calendars(partition, CalendarCommand::Adopt(calendars.clone()));
            try_join_all(behind.into_iter().map(adopt)).await?;
        }
        Ok(())
    }

    /// Finishes the edits of replicas that died in the middle of one.
    pub async fn keep_calendars_alike(self) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(CHECK).await;
            let is_its_turn = self.commander.engine.health.borrow().reads_feeds;
            if is_its_turn && let Err(refusal) = self.spread_calendars().await {
                tracing::debug!("cannot copy the calendars: {refusal}");
            }
        }
    }
}
