//! Redis Cluster.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::try_join_all};
use redis::{
    Cmd, Pipeline, RedisResult, Value,
    cluster::{ClusterClient, ClusterClientBuilder},
    cluster_async::ClusterConnection,
    cluster_routing::{Route, SingleNodeRoutingInfo, SlotAddr},
};
use tokio::sync::Mutex;

use super::{Answer, CONNECT_TIMEOUT, Link, RESPONSE_TIMEOUT, Servers};

/// Enough to follow a slot that moves. Callers do the waiting, over a new connection that reads the slots afresh.
const RETRIES: u32 = 6;
/// A connection dials every node. Many at once, with TLS on a busy host, would all time out and then all try again.
const HEAD_START: Duration = Duration::from_millis(300);

pub(super) struct Cluster {
    client: ClusterClient,
    turn: Mutex<()>,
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
        Ok(Self { client: builder.build()?, turn: Mutex::new(()) })
    }
}

impl Servers for Cluster {
    fn connect(&self) -> Answer<'_, Arc<dyn Link>> {
        async {
            let (turn, mut connecting) = (self.turn.lock().await, self.client.get_async_connection().boxed());
            let early = tokio::time::timeout(HEAD_START, &mut connecting).await;
            drop(turn);
            let connection = match early {
                Ok(connection) => connection,
                Err(_) => connecting.await,
            };
            Ok(Arc::new(connection?) as _)
        }
        .boxed()
    }
}

impl Link for ClusterConnection {
    fn query<'a>(&'a self, command: &'a Cmd) -> Answer<'a> {
        async { command.query_async(&mut self.clone()).await }.boxed()
    }

    /// Each command goes by itself, as their keys may be on different nodes even within a slot that is moving.
    fn pipeline<'a>(&'a self, pipeline: &'a Pipeline) -> Answer<'a> {
        async { try_join_all(pipeline.cmd_iter().map(|command| self.query(command))).await.map(Value::Array) }.boxed()
    }

    fn at_primary<'a>(&'a self, key: &'a str, pipeline: &'a Pipeline) -> Answer<'a> {
        let route = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        async { self.clone().route_pipeline(pipeline.clone(), 0, pipeline.len(), route).await.map(Value::Array) }
            .boxed()
    }
}
