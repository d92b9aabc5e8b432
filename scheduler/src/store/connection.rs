//! A Redis connection that is made again after any failure.

use std::{
    str::FromStr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue, IntoConnectionInfo, Pipeline, RedisError,
    RedisResult, ServerErrorKind, aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use tickwheel_common::net;
use tokio::sync::Mutex;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(4);

static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("read.lua")));

/// A Redis server. It shows without credentials.
#[derive(Clone)]
pub struct RedisUrl {
    client: Client,
    shown: Arc<str>,
}

impl FromStr for RedisUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let shown = net::redact(url);
        let tcp = TcpSettings::default().set_nodelay(true);
        match url.into_connection_info().and_then(|info| Client::open(info.set_tcp_settings(tcp))) {
            Ok(client) => Ok(Self { client, shown: shown.into() }),
            Err(_) => Err(format!(
                "the value ({shown} without its credentials) is not a Redis URL; write redis://[[USER]:PASSWORD@]HOST:PORT[/DB] or rediss://…, with \
                 special characters in the password percent-encoded"
            )),
        }
    }
}

impl std::fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.shown)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("cannot use Redis at {server}: {cause}")]
    Redis { server: Arc<str>, cause: String },
    #[error("Redis holds a {what} that cannot be read ({cause}); restore it from a backup")]
    Corrupt { what: &'static str, cause: String },
}

/// A Lua script with its digest.
pub(super) struct Script {
    source: &'static str,
    digest: String,
}

impl Script {
    pub fn new(source: &'static str) -> Self {
        Self { source, digest: redis::Script::new(source).get_hash().to_owned() }
    }
}

/// The crate's own manager keeps a connection that has timed out or turned read-only.
#[derive(Clone)]
pub(super) struct Connection {
    url: RedisUrl,
    current: Arc<Mutex<Option<Arc<MultiplexedConnection>>>>,
}

impl Connection {
    pub fn new(url: RedisUrl) -> Self {
        net::install_tls();
        Self { url, current: Arc::default() }
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        self.with(|mut connection| async move { command.query_async(&mut connection).await }).await
    }

    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T, StoreError> {
        self.with(|mut connection| async move { pipeline.query_async(&mut connection).await }).await
    }

    /// Makes reads at one instant. Each is a command that gives a list, its key, and its other arguments.
    pub async fn read_at_once<T: FromRedisValue>(&self, reads: &[(&str, String, &[&[u8]])]) -> Result<T, StoreError> {
        self.eval(&READ, |call| {
            call.arg(reads.len()).arg(Vec::from_iter(reads.iter().map(|(_, key, _)| key)));
            for (command, _, arguments) in reads {
                call.arg(command).arg(arguments.len()).arg(arguments);
            }
        })
        .await
    }

    /// Runs a script. `arguments` adds the number of keys, the keys and the rest.
    pub async fn eval<T: FromRedisValue>(
        &self,
        script: &Script,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, StoreError> {
        let call = |verb, script: &str| {
            let mut command = redis::cmd(verb);
            arguments(command.arg(script));
            command
        };
        self.with(|mut connection| async move {
            match call("EVALSHA", &script.digest).query_async(&mut connection).await {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    call("EVAL", script.source).query_async(&mut connection).await
                }
                answer => answer,
            }
        })
        .await
    }

    async fn with<T, F>(&self, call: impl FnOnce(MultiplexedConnection) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        // The time limit includes the wait behind other callers' attempts to connect.
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await;
        let connection = connecting
            .unwrap_or_else(|timeout| Err(std::io::Error::from(timeout).into()))
            .map_err(|cause| self.error(&cause))?;
        let answer = call((*connection).clone()).await;
        if answer.is_err() {
            self.current.lock().await.take_if(|current| Arc::ptr_eq(current, &connection));
        }
        answer.map_err(|cause| self.error(&cause))
    }

    async fn connect(&self) -> RedisResult<Arc<MultiplexedConnection>> {
        let mut current = self.current.lock().await;
        if let Some(connection) = &*current {
            return Ok(connection.clone());
        }
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(Some(RESPONSE_TIMEOUT));
        let connection = self.url.client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(current.insert(Arc::new(connection)).clone())
    }

    fn error(&self, cause: &RedisError) -> StoreError {
        StoreError::Redis { server: self.url.shown.clone(), cause: cause.to_string() }
    }
}
