//! Editing calendars, and bringing every partition's copy of them up to date.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tickwheel_common::api::Change;

use crate::{
    command::{CalendarCommand, CalendarEdit, Done, Refusal, RefusalKind},
    services::Services,
    store::StoreError,
};

const CHECK: Duration = Duration::from_secs(1);

impl Services {
    /// It returns once every job follows the edited calendars.
    pub async fn edit_calendars(&self, edit: CalendarEdit) -> Result<Vec<Change>, Refusal> {
        match self.commander.submit_calendars(0, CalendarCommand::Edit(edit)).await? {
            Done::Calendars(changes) => self.spread_calendars().await.map(|()| changes),
            other => Err(Refusal::unexpected(&other)),
        }
    }

    async fn spread_calendars(&self) -> Result<(), Refusal> {
        let unavailable = |error: StoreError| RefusalKind::Unavailable.because(error.to_string());
        let behind = self.store.partitions_with_old_calendars().await.map_err(unavailable)?;
        if !behind.is_empty() {
            let calendars = Arc::new(self.store.calendars(0).await.map_err(unavailable)?);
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
