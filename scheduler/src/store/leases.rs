//! Seeing, taking and using leases.

use std::{sync::LazyLock, time::Duration};

use tickwheel_common::{Timestamp, wire::ProcessId};

use super::{Result, Store, Table, connection::Script};
use crate::{
    machine::{Acquire, Commit, Fence, Input, Lease, Operation, Survey, SurveyRequest},
    record::FORMAT,
};

static PRESENCE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("presence.lua")));
static ACQUIRE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("acquire.lua")));
static COMMIT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("writes.lua"), include_str!("commit.lua"))));

/// The namespace's set-up, Redis's time, and the replicas that want leases.
#[derive(Debug)]
pub(crate) struct Presence {
    pub format: u32,
    pub partitions: u16,
    /// Since 1970.
    pub time: Duration,
    pub replicas: Vec<ProcessId>,
}

impl Presence {
    /// Whether this release, set up for `partitions`, may work on the namespace.
    pub fn check(&self, partitions: Option<u16>) -> std::result::Result<(), String> {
        let Self { format, partitions: stored, .. } = *self;
        match partitions {
            _ if format != FORMAT => Err(format!(
                "Redis holds tickwheel data in format {format}, and this release reads format {FORMAT}; upgrade tickwheel"
            )),
            Some(wanted) if wanted != stored => Err(format!(
                "this namespace has {stored} partitions, not {wanted}; the number is fixed at the first start, so leave \
                 --partitions out or use another namespace"
            )),
            _ => Ok(()),
        }
    }
}

impl Store {
    /// Says whether `replica` wants leases for the next `valid_for`.
    pub async fn presence(&self, replica: ProcessId, willing: bool, valid_for: Duration) -> Result<Presence> {
        let script = self.connection.eval(&PRESENCE, |script| {
            script.arg(2).arg(self.keys.shared("meta")).arg(self.keys.shared("replicas"));
            script.arg(FORMAT).arg(self.partitions).arg(replica).arg(willing).arg(valid_for.as_millis() as u64);
        });
        let (format, partitions, seconds, micros, replicas): (_, _, u64, u32, _) = script.await?;
        Ok(Presence { format, partitions, time: Duration::new(seconds, micros * 1000), replicas })
    }

    /// The presence, and the leases of the partitions that the replica does not hold.
    pub async fn survey(&self, ask: &SurveyRequest, host_time: impl Fn() -> Timestamp) -> Result<Survey> {
        let presence = self.presence(ask.replica, ask.willing, ask.valid_for);
        let (presence, leases) = tokio::try_join!(presence, self.leases(&ask.partitions))?;
        Ok(Survey { asked_at: ask.asked_at, local_time: host_time(), presence, leases })
    }

    pub async fn leases(&self, partitions: &[u8]) -> Result<Vec<(u8, Lease)>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let mut pipeline = redis::pipe();
        for &partition in partitions {
            let fields = ["owner", "replica", "commit", "repeats"];
            pipeline.cmd("HMGET").arg(self.keys.table(partition, &Table::Lease)).arg(&fields);
        }
        let leases: Vec<[Option<u64>; 4]> = self.connection.pipeline(&pipeline).await?;
        let leases = leases.into_iter().map(|[owner, replica, commit, repeats]| Lease {
            owner,
            replica,
            commit: commit.unwrap_or(0),
            repeats: repeats.unwrap_or(0),
        });
        Ok(partitions.iter().copied().zip(leases).collect())
    }

    /// Carries out a holder's operation, and gives the machine's answer.
    pub async fn perform(&self, partition: u8, operation: &Operation) -> Result<Input> {
        match operation {
            Operation::Acquire(acquire) if self.acquire(partition, acquire).await? => {
                let fence = Fence { owner: acquire.owner, commit: acquire.seen.commit + 1 };
                let read = async { Ok(Input::Acquired(partition, Box::new(self.snapshot(partition).await?))) };
                self.behind_fence(partition, fence, read).await
            }
            Operation::Load(fence, load) => {
                let read = async { Ok(Input::Loaded(partition, self.load(partition, load).await?)) };
                self.behind_fence(partition, *fence, read).await
            }
            Operation::Commit(commit) if self.commit(partition, commit).await? => Ok(Input::Committed(partition)),
            Operation::Acquire(_) | Operation::Commit(_) => Ok(Input::Fenced(partition)),
        }
    }

    /// A read counts only if it comes from a server that has the holder's last commit, and no later one.
    async fn behind_fence(
        &self,
        partition: u8,
        fence: Fence,
        read: impl Future<Output = Result<Input>>,
    ) -> Result<Input> {
        let (answer, leases) = tokio::try_join!(biased; read, self.leases(std::slice::from_ref(&partition)))?;
        let is_in_step =
            leases.iter().all(|(_, lease)| (lease.owner, lease.commit) == (Some(fence.owner), fence.commit));
        Ok(if is_in_step { answer } else { Input::Fenced(partition) })
    }

    /// Whether the lease is now the caller's.
    async fn acquire(&self, partition: u8, acquire: &Acquire) -> Result<bool> {
        let lease = self.keys.table(partition, &Table::Lease);
        let script = self.connection.write(&lease, &ACQUIRE, |script| {
            script.arg(1).arg(&lease);
            script.arg(acquire.seen.owner.unwrap_or(0)).arg(acquire.seen.commit);
            script.arg(acquire.owner).arg(acquire.replica).arg(acquire.seen.commit + 1);
        });
        script.await
    }

    /// Whether the writes are in place.
    async fn commit(&self, partition: u8, commit: &Commit) -> Result<bool> {
        let lease = self.keys.table(partition, &Table::Lease);
        let script = self.connection.write(&lease, &COMMIT, |script| {
            script.arg(1 + commit.writes.tables().len()).arg(&lease);
            for table in commit.writes.tables() {
                script.arg(self.keys.table(partition, table));
            }
            script.arg(commit.owner).arg(commit.number).arg(commit.release);
            commit.writes.append_to(script, 2);
        });
        script.await
    }
}
