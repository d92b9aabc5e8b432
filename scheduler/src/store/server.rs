//! Whether the Redis server is fit to hold the only copy of the data.

use redis::InfoDict;

use super::{Result, Store};

/// What `INFO` says that matters.
pub(crate) struct ServerState {
    /// Why the server could lose what it has confirmed, and how to mend that.
    pub danger: Option<String>,
    /// It is near `maxmemory`, so what is left should go to finishing work.
    pub full: bool,
}

impl Store {
    pub async fn server_state(&self) -> Result<ServerState> {
        let info: InfoDict =
            self.connection.query(redis::cmd("INFO").arg(&["memory", "persistence", "replication"])).await?;
        let number = |field| info.get::<u64>(field).unwrap_or(0);
        let policy: String = info.get("maxmemory_policy").unwrap_or_default();
        let danger = if policy != "noeviction" {
            Some(format!("Redis may evict jobs, as its maxmemory-policy is {policy}; set it to noeviction"))
        } else if number("aof_enabled") == 0 && number("connected_slaves") == 0 {
            Some("Redis would lose runs in a crash, as it has neither AOF nor a replica; set `appendonly yes` and `appendfsync always`".to_owned())
        } else {
            None
        };
        Ok(ServerState {
            danger,
            full: number("maxmemory") > 0 && number("used_memory") > number("maxmemory") / 10 * 9,
        })
    }
}
