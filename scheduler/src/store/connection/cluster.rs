//! Redis Cluster.

use std::sync::Arc;

use futures_util::{FutureExt, future::try_join_all};
use redis::{
    Cmd, Pipeline, RedisResult, Value,
    cluster::{ClusterClient, ClusterClientBuilder},
    cluster_async::ClusterConnection,
    cluster_routing::{Route, SingleNodeRoutingInfo, SlotAddr},
};

use super::{Answer, CONNECT_TIMEOUT, Link, RESPONSE_TIMEOUT, Servers};

/// Enough to follow a slot that moves. Callers do the waiting, over a new connection that reads the slots afresh.
const RETRIES: u32 = 6;

pub(super) fn client(builder: ClusterClientBuilder) -> RedisResult<ClusterClient> {
    builder
        .connection_timeout(CONNECT_TIMEOUT)
        .response_timeout(RESPONSE_TIMEOUT / 2)
        .overall_response_timeout(Some(RESPONSE_TIMEOUT))
        .retries(RETRIES)
        .min_retry_wait(5)
        .max_retry_wait(25)
        .build()
}

impl Servers for ClusterClient {
    fn connect(&self) -> Answer<'_, Arc<dyn Link>> {
        async { Ok(Arc::new(self.get_async_connection().await?) as _) }.boxed()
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
