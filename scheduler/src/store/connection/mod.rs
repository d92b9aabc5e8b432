//! A connection to Redis, in any of its set-ups, that is made again after any failure.

mod cluster;
mod sentinel;
mod standalone;
mod turns;
mod url;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::{TryFutureExt, future::BoxFuture};
use redis::{Cmd, ErrorKind, FromRedisValue, InfoDict, Pipeline, RedisError, RedisResult, ServerErrorKind, Value};
use tokio::sync::Mutex;

pub use self::url::RedisUrl;

/// For one server. Finding the right one may take several tries.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(4);
const REPLICATION_TIMEOUT_MS: u64 = 500;

static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../read.lua")));

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("cannot use Redis at {server}: {cause}")]
    Redis { server: Arc<str>, cause: String },
    #[error("Redis holds a {what} that cannot be read ({cause}); restore it from a backup")]
    Corrupt { what: &'static str, cause: String },
}

pub(crate) type Answer<'a, T = Value> = BoxFuture<'a, RedisResult<T>>;

/// A set-up of Redis.
pub(crate) trait Servers: Send + Sync {
    fn connect(&self) -> Answer<'_, Arc<dyn Link>>;
}

/// An open connection.
pub(crate) trait Link: Send + Sync {
    fn query<'a>(&'a self, command: &'a Cmd) -> Answer<'a>;

    /// Commands on any keys.
    fn pipeline<'a>(&'a self, pipeline: &'a Pipeline) -> Answer<'a>;

    /// Commands that all go to the primary that has `key`, in order and over one socket.
    fn at_primary<'a>(&'a self, _key: &'a str, pipeline: &'a Pipeline) -> Answer<'a> {
        self.pipeline(pipeline)
    }

    /// Whether it is known to lead to a server that has been replaced.
    fn is_outdated(&self) -> bool {
        false
    }

    /// Fails if the server may have been replaced, and the set-up does not have it say so by itself.
    fn check_primary(&self) -> Answer<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// How many replicas must have a write to `key` for it to survive a failover, if the set-up can tell.
    fn replicas_needed<'a>(&'a self, _key: &'a str) -> Answer<'a, u32> {
        Box::pin(async { Ok(0) })
    }

    /// How to name the primary that has `key` to an operator.
    fn primary_of<'a>(&'a self, _key: &'a str) -> Answer<'a, String> {
        Box::pin(async { Ok("the primary".to_owned()) })
    }

    /// Fails if a write that is on so many replicas may still be missing from one that has been promoted.
    fn check_copies(&self, _copies: u32) -> Answer<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Takes in what the primary has said of itself at a regular look.
    fn review<'a>(&'a self, _info: &'a InfoDict) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }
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

    /// `SCRIPT LOAD` would have to reach every node of a cluster, while `EVAL` goes only where the keys are.
    async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        arguments: impl Fn(&mut Cmd),
        send: impl Fn(Cmd) -> F,
    ) -> RedisResult<T> {
        let command = |verb, script: &str| {
            let mut command = redis::cmd(verb);
            arguments(command.arg(script));
            command
        };
        match send(command("EVALSHA", &self.digest)).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                send(command("EVAL", self.source)).await
            }
            answer => answer,
        }
    }
}

/// The crate's own managers keep a connection that has timed out or turned read-only.
#[derive(Clone)]
pub(super) struct Connection {
    pub url: RedisUrl,
    current: Arc<Mutex<Option<Arc<dyn Link>>>>,
}

impl Connection {
    pub fn new(url: RedisUrl) -> Self {
        Self { url, current: Arc::default() }
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        self.with(|link| async move { typed(link.query(command).await?) }).await
    }

    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T, StoreError> {
        self.with(|link| async move { typed(link.pipeline(pipeline).await?) }).await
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
        self.with(|link| async move { typed(script.call(arguments, async |call| link.query(&call).await).await?) })
            .await
    }

    /// Runs a script that says whether it has written, and if so waits for the replicas. `key` is one of its keys.
    pub async fn write(&self, key: &str, script: &Script, arguments: impl Fn(&mut Cmd)) -> Result<bool, StoreError> {
        if self.url.min_replicas == 0 {
            return self.eval(script, arguments).await;
        }
        self.with(|link| async move {
            let needed = self.url.min_replicas.max(link.replicas_needed(key).await?);
            let send = async |call| {
                let mut pipeline = redis::pipe();
                pipeline.add_command(call).cmd("WAIT").arg(needed).arg(REPLICATION_TIMEOUT_MS);
                typed::<(bool, u32)>(link.at_primary(key, &pipeline).await?)
            };
            match script.call(arguments, send).await? {
                (true, copies) if copies < self.url.min_replicas => {
                    Err(failure(too_few_replicas(copies, self.url.min_replicas)))
                }
                (true, copies) if copies < needed => Err(failure(format!(
                    "a write has reached {copies} of the {needed} replicas that could be promoted; if it lasts, mend or \
                     stop the one that `INFO replication` on {} lacks or shows with a lag",
                    link.primary_of(key).await?
                ))),
                (true, copies) => link.check_copies(copies).await.map(|()| true),
                (false, _) => Ok(false),
            }
        })
        .await
    }

    /// What the primary that has `key` says of itself.
    pub async fn info(&self, key: &str) -> Result<InfoDict, StoreError> {
        self.with(|link| async move {
            let info = primary_info(&*link, key).await?;
            link.review(&info).await;
            Ok(info)
        })
        .await
    }

    /// Has the next read go to the current primary. If that fails, what a read lacks may yet exist.
    pub async fn follow_failover(&self) -> Result<(), StoreError> {
        let check = || self.with(|link| async move { link.check_primary().await });
        // A failure has the primary found afresh.
        check().or_else(|_| check()).await
    }

    async fn with<T, F>(&self, call: impl FnOnce(Arc<dyn Link>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        // The time limit includes the wait behind other callers' attempts to connect.
        let connecting = tokio::time::timeout(RESPONSE_TIMEOUT, self.connect()).await;
        let link = connecting
            .unwrap_or_else(|timeout| Err(std::io::Error::from(timeout).into()))
            .map_err(|cause| self.error(&cause))?;
        let answer = call(link.clone()).await;
        if answer.is_err() {
            self.current.lock().await.take_if(|current| Arc::ptr_eq(current, &link));
        }
        answer.map_err(|cause| self.error(&cause))
    }

    async fn connect(&self) -> RedisResult<Arc<dyn Link>> {
        let mut current = self.current.lock().await;
        match current.as_ref().filter(|link| !link.is_outdated()) {
            Some(link) => Ok(link.clone()),
            None => Ok(current.insert(self.url.servers.connect().await?).clone()),
        }
    }

    fn error(&self, cause: &RedisError) -> StoreError {
        StoreError::Redis { server: self.url.shown.clone(), cause: explain(cause) }
    }
}

fn explain(error: &RedisError) -> String {
    let said = error.detail().filter(|_| error.kind() == OWN_FAILURE).map_or_else(|| error.to_string(), str::to_owned);
    let says = |words: &[&str]| words.iter().any(|word| said.contains(word));
    let advice = match () {
        () if error.kind() == OWN_FAILURE => return said,
        () if says(&["NOAUTH", "WRONGPASS", "authentication failed"]) => "check USER:PASSWORD@ in the URL",
        () if says(&["NoPerm", "user executing the script"]) => {
            "give the ACL user the commands in docs/servers.md, and the keys of the namespace; `ACL LOG` says what it lacks"
        }
        () if error.is_cluster_error() || error.kind() == ErrorKind::ClusterConnectionNotFound => {
            "a primary of the cluster is down or a slot is moving; `redis-cli --cluster check` says which"
        }
        () => return said,
    };
    format!("{said}; {advice}")
}

const OWN_FAILURE: ErrorKind = ErrorKind::Client;

/// A failure that is in our own words.
fn failure(message: impl Into<String>) -> RedisError {
    (OWN_FAILURE, "unfit", message.into()).into()
}

fn typed<T: FromRedisValue>(value: Value) -> RedisResult<T> {
    Ok(redis::from_redis_value(value.extract_error()?)?)
}

async fn primary_info(link: &dyn Link, key: &str) -> RedisResult<InfoDict> {
    let mut ask = redis::pipe();
    ask.cmd("INFO").arg(&["server", "memory", "persistence", "stats", "replication", "cluster"]);
    let (info,): (InfoDict,) = typed(link.at_primary(key, &ask).await?)?;
    match info.get::<String>("role").as_deref() {
        // Meanwhile it says that it has no AOF.
        _ if info.get("loading") == Some(1) => Err(failure("it is loading its data")),
        Some("master") => Ok(info),
        Some(_) => Err(failure("it is a replica; give the primary's address, or use a redis+sentinel:// URL")),
        None => Err(failure("it is a Sentinel; write redis+sentinel://HOST:PORT/NAME")),
    }
}

/// A replica acknowledges at least once a second, so one that has not for two is frozen or cut off.
pub(super) fn replicas_in_step(info: &InfoDict) -> u32 {
    let replicas = (0..).map_while(|index| info.get::<String>(&format!("slave{index}")));
    let has = |replica: &str, fields: &[&str]| replica.split(',').any(|field| fields.contains(&field));
    replicas.filter(|replica| has(replica, &["state=online"]) && has(replica, &["lag=0", "lag=1"])).count() as u32
}

pub(super) fn too_few_replicas(have: u32, needed: u32) -> String {
    format!(
        "{have} of its replicas keep up, and a write counts only when it is on {needed}; bring a replica back, or \
         lower --min-replicas"
    )
}
