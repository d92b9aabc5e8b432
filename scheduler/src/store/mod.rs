//! All access to Redis.

mod access;
mod alerts;
mod calendars;
mod connection;
mod history;
mod inbox;
mod keys;
mod leases;
mod loads;
mod logs;
mod server;
mod shared;
mod tallies;
mod tasks;
mod timers;
mod views;
mod writes;

use serde::de::DeserializeOwned;
use tickwheel_common::Name;

pub use self::connection::RedisUrl;
#[cfg(test)]
pub(crate) use self::connection::{Answer, Link, Servers};
use self::{connection::Connection, keys::Keys};
pub(crate) use self::{
    connection::StoreError,
    history::RunFilter,
    inbox::InboxEntry,
    keys::{Label, Table},
    leases::Presence,
    tallies::Period,
    writes::{Writes, pack},
};

type Result<T> = std::result::Result<T, StoreError>;

/// One namespace in Redis, over one connection that its clones share.
#[derive(Clone)]
pub(crate) struct Store {
    connection: Connection,
    keys: Keys,
    pub partitions: u16,
}

impl Store {
    pub fn new(url: RedisUrl, namespace: Name, partitions: u16) -> Self {
        Self { connection: Connection::new(url), keys: Keys(namespace), partitions }
    }

    /// The same namespace, over a connection of its own.
    pub fn apart(&self) -> Self {
        Self { connection: Connection::new(self.connection.url.clone()), ..self.clone() }
    }

    /// Makes a read that has to show what another replica has just confirmed. Only a primary that is certain to be the
    /// current one may say that there is nothing.
    pub async fn surely<T>(&self, read: impl Future<Output = Result<Option<T>>>) -> Result<Option<T>> {
        let currency = self.connection.follow_failover().await;
        read.await?.map_or(currency.map(|()| None), |found| Ok(Some(found)))
    }

    pub fn all_partitions(&self) -> impl Iterator<Item = u8> + use<> {
        (0..self.partitions).map(|partition| partition as u8)
    }
}

fn unpack<T: DeserializeOwned>(what: &'static str, bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(corrupt(what))
}

/// Unpacks the values that are present.
fn unpack_all<T: DeserializeOwned>(
    what: &'static str,
    values: impl IntoIterator<Item = Option<Vec<u8>>>,
) -> Result<Vec<T>> {
    values.into_iter().flatten().map(|bytes| unpack(what, &bytes)).collect()
}

fn corrupt<E: std::fmt::Display>(what: &'static str) -> impl Fn(E) -> StoreError {
    move |cause| StoreError::Corrupt { what, cause: cause.to_string() }
}

fn parse_names(names: Vec<String>) -> Result<Vec<Name>> {
    names.iter().map(|name| name.parse().map_err(corrupt("job name"))).collect()
}
