//! Whether Redis is fit to hold the only copy of the data.

use futures_util::future::try_join_all;
use redis::InfoDict;

use super::{
    Result, Store, StoreError, Table,
    connection::{replicas_in_step, too_few_replicas},
};

/// What `INFO` says that matters, of the worst of the primaries that hold the partitions.
pub(crate) struct ServerState {
    /// Why it could lose what it has confirmed, and how to mend that.
    pub danger: Option<String>,
    /// Why no write would count.
    pub obstacle: Option<String>,
    /// It is near `maxmemory`, so what is left should go to finishing work.
    pub full: bool,
}

fn number(info: &InfoDict, field: &str) -> u64 {
    info.get(field).unwrap_or(0)
}

impl Store {
    pub async fn server_state(&self) -> Result<ServerState> {
        let url = &self.connection.url;
        let partitions = self.all_partitions().take(if url.is_cluster { usize::MAX } else { 1 });
        let ask = async |partition| self.connection.info(&self.keys.table(partition, &Table::Lease)).await;
        let primaries = try_join_all(partitions.map(ask)).await?;
        if !url.is_cluster && primaries.iter().any(|info| number(info, "cluster_enabled") == 1) {
            let cause = "it is a node of a cluster; start its URL with redis+cluster://".to_owned();
            return Err(StoreError::Redis { server: url.to_string().into(), cause });
        }
        let lacking = primaries.iter().find(|info| replicas_in_step(info) < url.min_replicas).map(|info| {
            let shortfall = too_few_replicas(replicas_in_step(info), url.min_replicas);
            let held = (0..).zip(&primaries).filter(|(_, other)| other.get::<String>("run_id") == info.get("run_id"));
            let (port, held) =
                (number(info, "tcp_port"), Vec::from_iter(held.map(|(partition, _): (u16, _)| partition)));
            let which = if url.is_cluster {
                format!(", whose primary on port {port} has the partitions {held:?}")
            } else {
                String::new()
            };
            format!("cannot use Redis at {url}{which}: {shortfall}")
        });
        let is_full =
            |info| number(info, "maxmemory") > 0 && number(info, "used_memory") > number(info, "maxmemory") / 10 * 9;
        Ok(ServerState {
            danger: primaries.iter().find_map(|info| danger(info, url.min_replicas)),
            obstacle: lacking,
            full: primaries.iter().any(is_full),
        })
    }
}

fn danger(info: &InfoDict, min_replicas: u32) -> Option<String> {
    let policy: String = info.get("maxmemory_policy").unwrap_or_default();
    if policy != "noeviction" {
        return Some(format!("Redis may evict jobs, as its maxmemory-policy is {policy}; set it to noeviction"));
    }
    (number(info, "aof_enabled") == 0 && number(info, "connected_slaves") == 0 && min_replicas == 0).then(|| {
        "Redis would lose runs in a crash, as it has neither AOF nor a replica; set `appendonly yes` and `appendfsync always`".to_owned()
    })
}
