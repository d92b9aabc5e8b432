//! One Redis server.

use std::sync::Arc;

use futures_util::FutureExt;
use redis::{AsyncConnectionConfig, Client, Cmd, Pipeline, RedisResult, aio::MultiplexedConnection};

use super::{Answer, CONNECT_TIMEOUT, Link, RESPONSE_TIMEOUT, Servers, turns::Turns};

pub(super) async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&config).await
}

pub(super) struct Standalone {
    client: Client,
    turns: Turns,
}

impl Standalone {
    pub fn new(client: Client) -> Self {
        Self { client, turns: Turns::default() }
    }
}

impl Servers for Standalone {
    fn connect(&self) -> Answer<'_, Arc<dyn Link>> {
        async { Ok(Arc::new(self.turns.take(connect(&self.client)).await?) as _) }.boxed()
    }
}

impl Link for MultiplexedConnection {
    fn query<'a>(&'a self, command: &'a Cmd) -> Answer<'a> {
        async { command.query_async(&mut self.clone()).await }.boxed()
    }

    fn pipeline<'a>(&'a self, pipeline: &'a Pipeline) -> Answer<'a> {
        async { pipeline.query_async(&mut self.clone()).await }.boxed()
    }
}
