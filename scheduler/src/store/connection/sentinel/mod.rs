//! Redis under Sentinel.
//!
//! During a failover the old primary may still take writes, and a replica that was not promoted may still copy them. So
//! a write must reach every replica. It counts without one only while the Sentinels vouch for the primary: they have heard
//! from it since that replica went missing, they still do, and no replica has joined or left it since they said so.

mod view;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use redis::{Client, Cmd, InfoDict, Pipeline, RedisResult, aio::MultiplexedConnection};

use self::view::{Address, Sentinel, View};
use super::{Answer, Link, Servers, failure, primary_info, replicas_in_step, standalone, turns::Turns, url::Dialer};

/// Connections that fail together share one search.
const SEARCH_GAP: Duration = Duration::from_millis(50);
/// A Sentinel pings at least once a second.
const MOST_SILENCE: Duration = Duration::from_secs(2);
/// The Sentinels are asked again with each look at the server's health, which is slow if one does not answer.
const VOUCHED_FOR: Duration = Duration::from_secs(5);

const NOT_VOUCHED_FOR: &str = "a replica is missing and the Sentinels do not vouch for the primary, so a failover may be \
    under way; if it lasts, bring the replica back, or see that most Sentinels run and that each reaches the primary";

struct Primary {
    address: Address,
    /// How many replicas keep up, and how many there are.
    replicas: u32,
    promotable: u32,
    /// When it was first seen in this life without one of the replicas that it had.
    short_since: Instant,
    vouched_at: Option<Instant>,
    /// As it was before the Sentinels were last asked.
    company: Company,
}

/// It changes whenever a replica joins a server or leaves it, as one that is promoted does.
#[derive(PartialEq)]
struct Company {
    life: Option<String>,
    counts: [Option<u64>; 3],
}

impl Company {
    fn of(info: &InfoDict) -> Self {
        let counts = ["sync_full", "sync_partial_ok", "connected_slaves"].map(|name| info.get(name));
        Self { life: info.get("run_id"), counts }
    }
}

/// All of a replica's connections share it, so that none stays with a primary that another has seen replaced.
pub(super) struct Sentinels(Arc<Finder>);

struct Finder {
    sentinels: Vec<Sentinel>,
    name: String,
    dialer: Dialer,
    turns: Turns,
    known: Mutex<Option<Primary>>,
    last_search: tokio::sync::Mutex<Option<(Instant, RedisResult<()>)>>,
}

impl Sentinels {
    pub fn new(sentinels: Vec<Client>, name: String, dialer: Dialer) -> Self {
        let sentinels = sentinels.into_iter().map(Sentinel::new).collect();
        let (turns, known, last_search) = Default::default();
        Self(Arc::new(Finder { sentinels, name, dialer, turns, known, last_search }))
    }
}

impl Finder {
    fn known(&self) -> MutexGuard<'_, Option<Primary>> {
        self.known.lock().expect("nothing panics under this lock")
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
        let outcome = self.find_primary().await;
        if let (Err(_), Some(known)) = (&outcome, &mut *self.known()) {
            known.vouched_at = None;
        }
        last.insert((began, outcome)).1.clone()
    }

    async fn find_primary(&self) -> RedisResult<()> {
        let View { address, listed, .. } = View::of(&self.sentinels, &self.name).await?;
        let info = primary_info(&self.dial(&address).await?, "").await?;
        // A replica that has gone since the Sentinels were asked may have been promoted.
        let later = View::of(&self.sentinels, &self.name).await?;
        if later.address != address {
            return Err(failure("a failover is under way"));
        }
        let (replicas, company, mut known) = (replicas_in_step(&info), Company::of(&info), self.known());
        let earlier = known.as_ref().filter(|it| it.company.life == company.life && it.replicas <= replicas);
        let short_since = earlier.map_or(later.asked_at, |earlier| earlier.short_since);
        // Otherwise the primary may have been cut off together with the replicas that it still has.
        let is_heard = later.silence < MOST_SILENCE.min(later.asked_at - short_since);
        let (promotable, vouched_at) =
            (listed.max(info.get("connected_slaves").unwrap_or(0)), is_heard.then_some(later.asked_at));
        *known = Some(Primary { address, replicas, promotable, short_since, vouched_at, company });
        Ok(())
    }

    async fn dial(&self, (host, port): &Address) -> RedisResult<MultiplexedConnection> {
        standalone::connect(&self.dialer.client(host, *port)?).await.map_err(|cause| match cause.is_io_error() {
            true => failure(format!(
                "its primary {host}:{port} cannot be reached ({cause}); if it is down, the Sentinels will replace it"
            )),
            false => cause,
        })
    }
}

impl Servers for Sentinels {
    /// Without the Sentinels the last primary serves on, for as long as all its replicas copy it.
    fn connect(&self) -> Answer<'_, Arc<dyn Link>> {
        async {
            let search = self.0.search().await;
            let dial = async {
                let address = self.0.known().as_ref().map(|known| known.address.clone());
                let Some(address) = address else { return Err(search.expect_err("it has found nothing")) };
                let connection = self.0.dial(&address).await.map_err(|cause| search.err().unwrap_or(cause))?;
                Ok(Arc::new(ToPrimary { connection, address, finder: self.0.clone() }) as _)
            };
            self.0.turns.take(dial).await
        }
        .boxed()
    }
}

struct ToPrimary {
    connection: MultiplexedConnection,
    address: Address,
    finder: Arc<Finder>,
}

impl ToPrimary {
    /// Nothing, if another server has become the primary.
    fn with_known<T>(&self, look: impl FnOnce(&mut Primary) -> T) -> Option<T> {
        self.finder.known().as_mut().filter(|known| known.address == self.address).map(look)
    }

    fn is_all(&self, replicas: u32) -> bool {
        self.with_known(|known| replicas >= known.promotable.max(known.replicas)) == Some(true)
    }

    /// Only a search lowers the number.
    fn note_replicas(&self, info: &InfoDict) {
        self.with_known(|known| known.replicas = known.replicas.max(replicas_in_step(info)));
    }

    /// Whether what is on `copies` replicas is on any that could have been promoted.
    fn check(&self, copies: u32, info: &InfoDict) -> RedisResult<()> {
        self.note_replicas(info);
        let is_vouched_for = self.with_known(|known| {
            let is_recent = known.vouched_at.is_some_and(|at| at.elapsed() < VOUCHED_FOR);
            is_recent && copies >= known.replicas && known.company == Company::of(info)
        });
        (self.is_all(copies) || is_vouched_for == Some(true)).ok_or_else(|| failure(NOT_VOUCHED_FOR))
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
        self.with_known(|_| ()).is_none()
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
        async move { if self.is_all(copies) { Ok(()) } else { self.check(copies, &primary_info(self, "").await?) } }
            .boxed()
    }

    fn replicas_needed<'a>(&'a self, _key: &'a str) -> Answer<'a, u32> {
        async { Ok(self.with_known(|known| known.replicas).unwrap_or(0)) }.boxed()
    }

    fn primary_of<'a>(&'a self, _key: &'a str) -> Answer<'a, String> {
        async { Ok(format!("{}:{}", self.address.0, self.address.1)) }.boxed()
    }

    fn review<'a>(&'a self, info: &'a InfoDict) -> BoxFuture<'a, ()> {
        async {
            self.note_replicas(info);
            if !self.is_all(replicas_in_step(info)) {
                let _writes_report_it = self.finder.search().await;
            }
        }
        .boxed()
    }
}
