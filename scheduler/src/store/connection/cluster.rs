//! Redis Cluster.
//!
//! A primary that is being replaced may still take writes, and a replica that was not promoted may still copy them. So a
//! write must reach every replica that the primary lists. It leaves out one that most primaries have agreed has failed.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::try_join_all};
use redis::{
    Cmd, InfoDict, Pipeline, RedisResult, Value,
    cluster::{ClusterClient, ClusterClientBuilder},
    cluster_async::ClusterConnection,
    cluster_routing::{Route, SingleNodeRoutingInfo, Slot, SlotAddr},
};
use tokio::sync::Mutex;

use super::{Answer, CONNECT_TIMEOUT, Link, RESPONSE_TIMEOUT, Servers, failure, replicas_in_step, turns::Turns, typed};

/// Enough to follow a slot that moves. Callers do the waiting, over a new connection that reads the slots afresh.
const RETRIES: u32 = 6;
/// Much less than it takes a cluster to give up a primary.
const RECOUNT_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Cluster {
    client: ClusterClient,
    turns: Turns,
}

impl Cluster {
    pub fn new(builder: ClusterClientBuilder) -> RedisResult<Self> {
        let builder = builder
            .connection_timeout(CONNECT_TIMEOUT)
            .response_timeout(RESPONSE_TIMEOUT / 2)
            .overall_response_timeout(Some(RESPONSE_TIMEOUT))
            .retries(RETRIES)
            .min_retry_wait(5)
            .max_retry_wait(25);
        Ok(Self { client: builder.build()?, turns: Turns::default() })
    }
}

impl Servers for Cluster {
    fn connect(&self) -> Answer<'_, Arc<dyn Link>> {
        async {
            let connection = self.turns.take(self.client.get_async_connection()).await?;
            Ok(Arc::new(ToCluster { connection, replicas: Mutex::default() }) as _)
        }
        .boxed()
    }
}

struct ToCluster {
    connection: ClusterConnection,
    /// By key, with the time of the count. Few keys lead a write: the leases, and the shared tables.
    replicas: Mutex<HashMap<String, (Instant, u32)>>,
}

/// The nodes that have a key, as their primary knows them.
struct Shard {
    primary: String,
    replicas: u32,
}

impl ToCluster {
    async fn shard(&self, key: &str) -> RedisResult<Shard> {
        let mut ask = redis::pipe();
        ask.cmd("CLUSTER").arg("SLOTS").cmd("INFO").arg("replication");
        let (ranges, info): (Vec<Vec<Value>>, InfoDict) = typed(self.at_primary(key, &ask).await?)?;
        let slot = Some(Slot::for_key(key));
        let has_key = |first, last| (first as u16..=last as u16).any(|number| Slot::new(number) == slot);
        let shard = ranges.iter().find_map(|range| match range.as_slice() {
            [Value::Int(first), Value::Int(last), Value::Array(node), listed @ ..] if has_key(*first, *last) => {
                let address = node.iter().take(2).map(|part| typed::<String>(part.clone()).unwrap_or_default());
                // One that has just made its first copy is not listed yet.
                let replicas = replicas_in_step(&info).max(listed.len() as u32);
                Some(Shard { primary: Vec::from_iter(address).join(":"), replicas })
            }
            _ => None,
        });
        shard.ok_or_else(|| failure("no primary has the slot; `redis-cli --cluster check` says more"))
    }
}

impl Link for ToCluster {
    fn query<'a>(&'a self, command: &'a Cmd) -> Answer<'a> {
        async { command.query_async(&mut self.connection.clone()).await }.boxed()
    }

    /// Each command goes by itself, as their keys may be on different nodes even within a slot that is moving.
    fn pipeline<'a>(&'a self, pipeline: &'a Pipeline) -> Answer<'a> {
        async { try_join_all(pipeline.cmd_iter().map(|command| self.query(command))).await.map(Value::Array) }.boxed()
    }

    fn at_primary<'a>(&'a self, key: &'a str, pipeline: &'a Pipeline) -> Answer<'a> {
        let route = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        async {
            self.connection.clone().route_pipeline(pipeline.clone(), 0, pipeline.len(), route).await.map(Value::Array)
        }
        .boxed()
    }

    fn primary_of<'a>(&'a self, key: &'a str) -> Answer<'a, String> {
        async { Ok(self.shard(key).await?.primary) }.boxed()
    }

    fn replicas_needed<'a>(&'a self, key: &'a str) -> Answer<'a, u32> {
        async {
            let (now, last) = (Instant::now(), self.replicas.lock().await.get(key).copied());
            if let Some((_, count)) = last.filter(|&(counted_at, _)| now < counted_at + RECOUNT_AFTER) {
                return Ok(count);
            }
            let count = self.shard(key).await?.replicas;
            self.replicas.lock().await.insert(key.to_owned(), (now, count));
            Ok(count)
        }
        .boxed()
    }
}
