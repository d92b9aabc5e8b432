//! Redis under Sentinel.
//!
//! During a failover the old primary may still take writes, and a replica that was not promoted may still copy them. So
//! a write must reach every replica that keeps up, and that number is lowered only when most Sentinels say that no
//! failover is under way. While it is lower, a missing replica could come back and be promoted unseen, so each write also
//! checks that none has joined or left the primary since. The crate's own client believes the first Sentinel that answers.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::join_all};
use redis::{Client, Cmd, InfoDict, Pipeline, RedisResult, aio::MultiplexedConnection};

use super::{Answer, Link, Servers, failure, primary_info, replicas_in_step, standalone, url::Dialer};

/// Connections that fail together share one search.
const SEARCH_GAP: Duration = Duration::from_millis(50);
const ASK_TIMEOUT: Duration = Duration::from_millis(700);

type Address = (String, u16);

#[derive(Clone)]
struct Primary {
    address: Address,
    /// How many replicas keep up, and how many there are.
    replicas: u32,
    promotable: u32,
    /// As it was before the Sentinels last vouched for it.
    company: Company,
}

/// What the Sentinels say together.
struct View {
    /// In the newest configuration that any has.
    address: Address,
    /// The most replicas that any lists.
    listed: u32,
    /// One of them cannot reach that address.
    is_doubted: bool,
}

/// It changes whenever a replica joins a server or leaves it, as one that is promoted does.
#[derive(Clone, PartialEq)]
struct Company([Option<String>; 4]);

impl Company {
    fn of(info: &InfoDict) -> Self {
        Self(["run_id", "sync_full", "sync_partial_ok", "connected_slaves"].map(|name| info.get(name)))
    }
}

/// What all of a replica's connections know, so that none stays with a primary that another has seen replaced.
#[derive(Clone, Default)]
struct Known(Arc<Mutex<Option<Primary>>>);

impl Known {
    fn get(&self) -> MutexGuard<'_, Option<Primary>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

pub(super) struct Sentinels {
    sentinels: Vec<Client>,
    name: String,
    dialer: Dialer,
    known: Known,
    last_search: tokio::sync::Mutex<Option<(Instant, RedisResult<()>)>>,
}

impl Sentinels {
    pub fn new(sentinels: Vec<Client>, name: String, dialer: Dialer) -> Self {
        Self { sentinels, name, dialer, known: Known::default(), last_search: Default::default() }
    }

    async fn search(&self) -> RedisResult<()> {
        let (asked_at, mut last) = (Instant::now(), self.last_search.lock().await);
        if let Some((_, outcome)) = last.as_ref().filter(|(began, _)| *began >= asked_at) {
            return outcome.clone();
        }
        tokio::time::sleep(
            last.as_ref().map_or(Duration::ZERO, |(began, _)| SEARCH_GAP.saturating_sub(began.elapsed())),
        )
        .await;
        let began = Instant::now();
        let outcome = self.find_primary().await.map(|primary| *self.known.get() = Some(primary));
        last.insert((began, outcome)).1.clone()
    }

    async fn find_primary(&self) -> RedisResult<Primary> {
        let View { address, listed, .. } = self.settled_view().await?;
        let info = primary_info(&self.dial(&address).await?, "").await?;
        let (replicas, promotable) = (replicas_in_step(&info), listed.max(info.get("connected_slaves").unwrap_or(0)));
        // A replica that has gone since the Sentinels were asked may have been promoted.
        let later = self.settled_view().await?;
        if later.address != address {
            return Err(failure("a failover is under way"));
        }
        // A primary that has just restarted may yet be replaced by a replica that has not come back to it.
        if replicas < promotable && later.is_doubted {
            return Err(failure(
                "a replica is missing and a Sentinel cannot reach the primary, so a failover may begin",
            ));
        }
        Ok(Primary { address, replicas, promotable, company: Company::of(&info) })
    }

    async fn settled_view(&self) -> RedisResult<View> {
        let answers = join_all(self.sentinels.iter().map(|sentinel| self.ask(sentinel))).await;
        let views: Vec<_> = answers.iter().flatten().collect();
        if let Some(cause) = answers.iter().find_map(|answer| answer.as_ref().err())
            && views.len() * 2 <= answers.len()
        {
            let (count, all, name) = (views.len(), answers.len(), &self.name);
            let fix = if cause.is_io_error() {
                "start the others"
            } else {
                "check the name, and sentinel_password in the URL"
            };
            return Err(failure(format!(
                "{count} of {all} Sentinels say where {name} is, and most have to ({cause}); {fix}"
            )));
        }
        let epoch = |view: &HashMap<String, String>| view.get("config-epoch").and_then(|it| it.parse::<u64>().ok());
        let newest = views.iter().map(|view| epoch(view)).max();
        let mut current = views.iter().filter(|view| Some(epoch(view)) == newest);
        let is_changing =
            |view: &HashMap<_, String>| view.get("flags").is_some_and(|it| it.contains("failover_in_progress"));
        // The Sentinel that leads a failover names the old primary to the end, and its peers the new one sooner.
        let settled = current.find(|view| !is_changing(view)).filter(|_| {
            views
                .iter()
                .all(|view| !is_changing(view) || view.get("failover-state").is_some_and(|it| it == "reconf_slaves"))
        });
        let address = settled.and_then(|view| Some((view.get("ip")?.clone(), view.get("port")?.parse().ok()?)));
        let listed = views.iter().filter_map(|view| view.get("num-slaves")?.parse().ok()).max();
        let address = address.ok_or_else(|| failure("a failover is under way"))?;
        let is_doubted = views.iter().any(|view| {
            let doubts = |flags: &String| flags.contains("_down") || flags.contains("disconnected");
            Some(epoch(view)) == newest && view.get("flags").is_some_and(doubts)
        });
        Ok(View { address, listed: listed.unwrap_or(0), is_doubted })
    }

    async fn ask(&self, sentinel: &Client) -> RedisResult<HashMap<String, String>> {
        let asking = async {
            redis::cmd("SENTINEL")
                .arg("MASTER")
                .arg(&self.name)
                .query_async(&mut standalone::connect(sentinel).await?)
                .await
        };
        tokio::time::timeout(ASK_TIMEOUT, asking).await.map_err(std::io::Error::from)?
    }

    async fn dial(&self, (host, port): &Address) -> RedisResult<MultiplexedConnection> {
        standalone::connect(&self.dialer.client(host, *port)?).await
    }
}

impl Servers for Sentinels {
    /// Without the Sentinels the last primary serves on, for as long as all its replicas copy it.
    fn connect(&self) -> Answer<'_, Arc<dyn Link>> {
        async {
            let search = self.search().await;
            let known = self.known.get().clone();
            let Some(Primary { address, .. }) = known else { return Err(search.expect_err("it has found nothing")) };
            let connection = self.dial(&address).await.map_err(|cause| search.err().unwrap_or(cause))?;
            Ok(Arc::new(ToPrimary { connection, address, known: self.known.clone() }) as _)
        }
        .boxed()
    }
}

struct ToPrimary {
    connection: MultiplexedConnection,
    address: Address,
    known: Known,
}

impl ToPrimary {
    /// Whether what is on `copies` replicas is on any that could have been promoted.
    fn check(&self, copies: u32, info: &InfoDict) -> RedisResult<()> {
        self.note_replicas(replicas_in_step(info));
        let is_safe = self.known.get().as_ref().is_some_and(|known| {
            let is_unchanged = known.company == Company::of(info);
            known.address == self.address && copies >= known.replicas && (copies >= known.promotable || is_unchanged)
        });
        is_safe.ok_or_else(|| failure("a failover may be under way"))
    }
}

impl Link for ToPrimary {
    fn query<'a>(&'a self, command: &'a Cmd) -> Answer<'a> {
        self.connection.query(command)
    }

    fn pipeline<'a>(&'a self, pipeline: &'a Pipeline) -> Answer<'a> {
        self.connection.pipeline(pipeline)
    }

    fn is_outdated(&self) -> bool {
        self.known.get().as_ref().is_some_and(|known| known.address != self.address)
    }

    /// A primary that has been replaced has lost the replica that was promoted.
    fn check_primary(&self) -> Answer<'_, ()> {
        async {
            let info = primary_info(self, "").await?;
            self.check(replicas_in_step(&info), &info)
        }
        .boxed()
    }

    fn check_copies(&self, copies: u32) -> Answer<'_, ()> {
        let is_on_all = self.known.get().as_ref().is_some_and(|known| copies >= known.promotable);
        async move { if is_on_all { Ok(()) } else { self.check(copies, &primary_info(self, "").await?) } }.boxed()
    }

    fn replicas_needed(&self) -> u32 {
        self.known.get().as_ref().map_or(0, |known| known.replicas)
    }

    fn note_replicas(&self, count: u32) {
        if let Some(known) = self.known.get().as_mut().filter(|known| known.address == self.address) {
            known.replicas = known.replicas.max(count);
        }
    }
}
