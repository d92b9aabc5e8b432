//! The executors that a gateway knows of, and which of them it serves.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    Address, Gateway,
    executor::Executor,
    siblings::{News, Turn},
    stand_in::StandIn,
};

const TICK: Duration = Duration::from_millis(250);
/// Executors register every 30 s.
const REGISTRATION_LASTS: Duration = Duration::from_secs(90);
/// How long a gateway waits for each sibling that has more right to an executor.
const PRECEDENCE: Duration = Duration::from_millis(600);
const MOST_EXECUTORS: usize = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub app: String,
    pub address: Address,
    pub is_newest: bool,
}

struct Member {
    executor: Arc<Executor>,
    is_listed: bool,
    registered_until: Instant,
    /// The last time at which any gateway may have been serving it.
    served_at: Instant,
    stand_in: Option<Arc<StandIn>>,
}

impl Member {
    fn is_registered(&self) -> bool {
        self.is_listed || Instant::now() < self.registered_until
    }
}

#[derive(Default)]
pub(crate) struct Fleet(Mutex<HashMap<u64, Member>>);

impl Gateway {
    fn members(&self) -> MutexGuard<'_, HashMap<u64, Member>> {
        self.fleet.0.lock().expect("nothing panics under this lock")
    }

    fn change(&self, app: &str, address: &Address, change: impl FnOnce(&mut Member)) -> Result<()> {
        let mut members = self.members();
        let has_room = members.len() < MOST_EXECUTORS;
        let member = match members.entry(Executor::id_of(app, address)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                ensure!(
                    has_room,
                    "the gateway has {MOST_EXECUTORS} executors; give some apps a namespace of their own"
                );
                let (executor, now) = (Arc::new(Executor::new(self, app, address)?), Instant::now());
                place.insert(Member {
                    executor,
                    is_listed: false,
                    registered_until: now + REGISTRATION_LASTS,
                    served_at: now,
                    stand_in: None,
                })
            }
        };
        change(member);
        member.stand_in.iter().for_each(|stand_in| stand_in.set_registered(member.is_registered()));
        Ok(())
    }

    pub(crate) fn list(&self, app: &str, address: &Address) -> Result<()> {
        self.change(app, address, |member| member.is_listed = true)
    }

    pub(crate) fn register(&self, Registration { app, address, is_newest }: &Registration) -> Result<()> {
        self.change(app, address, |member| {
            member.registered_until = Instant::now() + REGISTRATION_LASTS;
            member.executor.is_newest.store(*is_newest, Relaxed);
        })
    }

    /// One that a sibling serves. Unlike a registration, it does not make a known one last longer.
    pub(crate) fn learn_of(&self, Registration { app, address, is_newest }: &Registration) {
        let _no_room = self.change(app, address, |member| _ = member.executor.is_newest.fetch_or(*is_newest, Relaxed));
    }

    pub(crate) fn remove(&self, Registration { app, address, .. }: &Registration) {
        let _no_room = self.change(app, address, |member| member.registered_until = Instant::now());
    }

    /// The registered executors' addresses, by app.
    pub(crate) fn apps(&self) -> BTreeMap<String, Vec<Address>> {
        let mut apps = BTreeMap::<_, Vec<_>>::new();
        for Member { executor, .. } in self.members().values().filter(|member| member.is_registered()) {
            apps.entry(executor.app.clone()).or_default().push(executor.address.clone());
        }
        apps
    }

    pub(crate) async fn keep_fleet(self: &Arc<Self>, stop: CancellationToken) {
        while !stop.is_cancelled() {
            self.members().retain(|_, member| self.tend(member));
            let serving = self.stand_ins().into_iter().map(|stand_in| {
                let Executor { app, address, is_newest, .. } = &*stand_in.executor;
                Registration { app: app.clone(), address: address.clone(), is_newest: is_newest.load(Relaxed) }
            });
            self.siblings.tell(News::Serving(serving.collect())).await;
            stop.run_until_cancelled(sleep(TICK)).await;
        }
        let stand_ins = self.stand_ins();
        stand_ins.iter().for_each(|stand_in| stand_in.hand_over.cancel());
        join_all(stand_ins.iter().map(|stand_in| stand_in.has_ended.cancelled())).await;
        // For the workers' last reports, which would otherwise follow their successors' first.
        sleep(TICK).await;
        self.siblings.tell(News::Leaving).await;
        self.siblings.flush().await;
    }

    fn stand_ins(&self) -> Vec<Arc<StandIn>> {
        self.members().values().filter_map(|member| member.stand_in.clone()).collect()
    }

    /// Starts or ends its stand-in. Returns whether it is still to be known.
    fn tend(self: &Arc<Self>, member: &mut Member) -> bool {
        member.stand_in.take_if(|stand_in| stand_in.has_ended.is_cancelled());
        let (turn, is_registered) = (self.siblings.turn(member.executor.id), member.is_registered());
        match (&member.stand_in, turn) {
            (Some(stand_in), turn) => {
                stand_in.set_registered(is_registered);
                if matches!(turn, Turn::Taken { yields: true }) || !is_registered && !stand_in.is_working.load(Relaxed)
                {
                    stand_in.hand_over.cancel();
                }
            }
            (None, Turn::Free { .. }) if !is_registered => return false,
            (None, Turn::Free { ahead }) if member.served_at.elapsed() < PRECEDENCE * ahead => return true,
            (None, Turn::Free { .. }) => member.stand_in = Some(StandIn::start(self.clone(), member.executor.clone())),
            (None, Turn::Taken { .. } | Turn::Unknown) => {}
        }
        member.served_at = Instant::now();
        true
    }
}
