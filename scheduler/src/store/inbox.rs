//! The stream through which any Redis client can change jobs.

use super::{Result, Store, corrupt};

const PAGE: usize = 500;
/// Well within the response timeout.
const BLOCK_MS: u64 = 1000;

pub(crate) struct InboxEntry {
    pub millis: u64,
    pub sequence: u64,
    pub fields: Vec<(Vec<u8>, Vec<u8>)>,
}

type Entries = Vec<(String, Vec<(Vec<u8>, Vec<u8>)>)>;

impl Store {
    /// The oldest entries. It waits a moment for some, and holds up the connection meanwhile.
    pub async fn read_inbox(&self) -> Result<Vec<InboxEntry>> {
        let mut read = redis::cmd("XREAD");
        read.arg("COUNT").arg(PAGE).arg("BLOCK").arg(BLOCK_MS).arg("STREAMS").arg(self.keys.inbox()).arg(0);
        let streams: Option<Vec<(String, Entries)>> = self.connection.query(&read).await?;
        let entries = streams.into_iter().flatten().flat_map(|(_, entries)| entries).map(|(id, fields)| {
            let (millis, sequence) = id.split_once('-').unwrap_or_default();
            let number = |text: &str| text.parse().map_err(corrupt("stream id"));
            Ok(InboxEntry { millis: number(millis)?, sequence: number(sequence)?, fields })
        });
        entries.collect()
    }

    pub async fn remove_from_inbox(&self, entries: &[InboxEntry]) -> Result<()> {
        let ids: Vec<_> = entries.iter().map(|entry| format!("{}-{}", entry.millis, entry.sequence)).collect();
        self.connection.query(redis::cmd("XDEL").arg(self.keys.inbox()).arg(ids)).await
    }
}
