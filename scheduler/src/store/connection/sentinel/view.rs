//! What most Sentinels say of the primary. The crate's own client believes the first that answers.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use redis::{Client, RedisResult, aio::MultiplexedConnection};
use tokio::sync::Mutex;

use crate::store::connection::{failure, standalone};

const ASK_TIMEOUT: Duration = Duration::from_millis(700);

pub(super) type Address = (String, u16);

pub(super) struct Sentinel {
    client: Client,
    /// A new one for each question would cost more in TLS than a busy host has time for.
    kept: Mutex<Option<MultiplexedConnection>>,
}

impl Sentinel {
    pub fn new(client: Client) -> Self {
        Self { client, kept: Mutex::default() }
    }

    async fn ask(&self, name: &str) -> RedisResult<Opinion> {
        let mut kept = self.kept.lock().await;
        let earlier = kept.take();
        let mut ask_over = async |mut connection: MultiplexedConnection| {
            let answer = redis::cmd("SENTINEL").arg("MASTER").arg(name).query_async(&mut connection).await?;
            *kept = Some(connection);
            Ok(Opinion(answer))
        };
        let asking = async {
            // The Sentinel may have closed it long ago.
            if let Some(connection) = earlier
                && let Ok(opinion) = ask_over(connection).await
            {
                return Ok(opinion);
            }
            ask_over(standalone::connect(&self.client).await?).await
        };
        tokio::time::timeout(ASK_TIMEOUT, asking).await.map_err(std::io::Error::from)?
    }
}

/// One Sentinel's answer.
struct Opinion(HashMap<String, String>);

impl Opinion {
    fn get<T: std::str::FromStr>(&self, field: &str) -> Option<T> {
        self.0.get(field)?.parse().ok()
    }

    fn epoch(&self) -> Option<u64> {
        self.get("config-epoch")
    }

    fn leads_a_failover(&self) -> bool {
        self.0.get("flags").is_some_and(|flags| flags.contains("failover_in_progress"))
    }

    fn has_promoted(&self) -> bool {
        self.0.get("failover-state").is_some_and(|state| state == "reconf_slaves")
    }
}

pub(super) struct View {
    /// In the newest configuration that any has.
    pub address: Address,
    /// The most replicas that any lists.
    pub listed: u32,
    pub asked_at: Instant,
    /// The longest that any has not heard from that address.
    pub silence: Duration,
}

impl View {
    /// Fails unless most Sentinels answer, and none of them is about to promote a replica.
    pub async fn of(sentinels: &[Sentinel], name: &str) -> RedisResult<Self> {
        let asked_at = Instant::now();
        let answers = join_all(sentinels.iter().map(|sentinel| sentinel.ask(name))).await;
        let opinions: Vec<_> = answers.iter().flatten().collect();
        if let Some(cause) = answers.iter().find_map(|answer| answer.as_ref().err())
            && opinions.len() * 2 <= answers.len()
        {
            let (count, all) = (opinions.len(), answers.len());
            let fix = if cause.is_io_error() {
                "start the others"
            } else {
                "check the name, and sentinel_password in the URL"
            };
            return Err(failure(format!(
                "{count} of {all} Sentinels say where {name} is, and most have to ({cause}); {fix}"
            )));
        }
        let newest = opinions.iter().map(|it| it.epoch()).max();
        // The Sentinel that leads a failover names the old primary to the end, and its peers the new one sooner.
        let current = || opinions.iter().filter(|it| Some(it.epoch()) == newest && !it.leads_a_failover());
        let is_settled = opinions.iter().all(|it| !it.leads_a_failover() || it.has_promoted());
        let address = current().find_map(|it| it.get("ip").zip(it.get("port"))).filter(|_| is_settled);
        let silences = current().map(|it| it.get("last-ok-ping-reply").map_or(Duration::MAX, Duration::from_millis));
        Ok(Self {
            address: address.ok_or_else(|| failure("a failover is under way"))?,
            listed: opinions.iter().filter_map(|it| it.get("num-slaves")).max().unwrap_or(0),
            asked_at,
            silence: silences.max().unwrap_or(Duration::MAX),
        })
    }
}
