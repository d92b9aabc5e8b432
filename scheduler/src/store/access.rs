//! Sessions, the throttle on signing in, and the audit trail.

use std::cmp::Reverse;

use futures_util::future::try_join_all;
use serde::{Serialize, de::DeserializeOwned};
use tickwheel_common::{Span, Timestamp, api::AuditEntry};

use super::{Result, Store, Table, loads::Values, pack, unpack_all, writes::AUDIT_KEPT};

/// Names share counters, so that guessing names takes no memory.
const THROTTLES: u64 = 1 << 16;

impl Store {
    pub const SHARED_AUDIT: Table = Table::Shared("audit");

    /// Keeps a record under a name until it expires.
    pub async fn keep_for(&self, name: &str, record: &impl Serialize, lifetime: Span) -> Result<()> {
        let mut bytes = Vec::new();
        pack(&mut bytes, record);
        self.connection.query(redis::cmd("SET").arg(self.keys.shared(name)).arg(bytes).arg("PX").arg(lifetime.0)).await
    }

    /// What [`keep_for`](Self::keep_for) has kept. With `and_drop`, only one caller gets it.
    pub async fn kept<T: DeserializeOwned>(&self, name: &str, and_drop: bool) -> Result<Option<T>> {
        let mut read = redis::cmd(if and_drop { "GETDEL" } else { "GET" });
        Ok(unpack_all("session", [self.connection.query(read.arg(self.keys.shared(name))).await?])?.pop())
    }

    fn throttle(&self, user: &str) -> String {
        self.keys.shared(&format!("tries:{}", xxhash_rust::xxh3::xxh3_64(user.as_bytes()) % THROTTLES))
    }

    /// Counts a try of a user's password, and gives the number in this `window`.
    pub async fn count_try(&self, user: &str, window: Span) -> Result<u64> {
        let mut pipeline = redis::pipe();
        pipeline.incr(self.throttle(user), 1).cmd("PEXPIRE").arg(self.throttle(user)).arg(window.0).arg("NX");
        Ok(self.connection.pipeline::<(u64, u64)>(&pipeline).await?.0)
    }

    pub async fn forget_tries(&self, user: &str) -> Result<()> {
        self.connection.query(redis::cmd("DEL").arg(self.throttle(user))).await
    }

    /// The newest entries before a time that `admits` lets through. Those of one millisecond stay together, so there may
    /// be more than `limit`.
    pub async fn audit(
        &self,
        before: Timestamp,
        limit: usize,
        admits: impl Fn(&AuditEntry) -> bool,
    ) -> Result<Vec<AuditEntry>> {
        let read = async |key: String| {
            let (mut found, mut skipped) = (Vec::<AuditEntry>::new(), 0);
            loop {
                let (mut range, page) = (redis::cmd("ZREVRANGEBYSCORE"), (limit + 1).max(skipped));
                range.arg(&key).arg(format!("({}", before.0)).arg("-inf").arg("LIMIT").arg(skipped).arg(page);
                let entries: Vec<AuditEntry> =
                    unpack_all("audit entry", self.connection.query::<Values>(&range).await?)?;
                let oldest = entries.get(page - 1).map(|entry| entry.at).filter(|_| skipped < AUDIT_KEPT);
                found.extend(entries.into_iter().filter(&admits));
                if oldest.is_none_or(|oldest| found.get(limit - 1).is_some_and(|last| oldest < last.at)) {
                    return Ok(found);
                }
                skipped += page;
            }
        };
        let trails = self.all_partitions().map(|partition| self.keys.table(partition, &Table::Audit));
        let mut all = try_join_all(trails.chain([self.keys.table(0, &Self::SHARED_AUDIT)]).map(read)).await?.concat();
        all.sort_by_key(|entry| Reverse(entry.at));
        all.dedup();
        let oldest = all.get(limit - 1).map(|last| last.at);
        all.retain(|entry| Some(entry.at) >= oldest);
        Ok(all)
    }
}
