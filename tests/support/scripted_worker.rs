//! A worker whose every message the test decides.

use async_nats::{Client, Subscriber};
use futures_util::StreamExt;
use tickwheel_common::{
    Name,
    action::Capability,
    nats::{Crew, Subjects},
    wire::{self, Claim, Finish, Grant, Heartbeat, Orders, Profile, Report, Token},
};

use super::{AttemptState, Cluster, RunId, within_patience};

const SUBJECTS: Subjects = Subjects(Name::DEFAULT_NAMESPACE);

fn crew() -> Crew {
    Crew::of(&[Name::DEFAULT_GROUP])
}

pub struct ScriptedWorker {
    id: u64,
    seq: u64,
    client: Client,
    orders: Subscriber,
}

impl ScriptedWorker {
    /// It can run the handler `work`, and has no free slot, so it gets only what it claims unasked.
    pub async fn join(cluster: &Cluster) -> Self {
        let (id, client) = (rand::random(), cluster.nats_client().await);
        let orders = client.subscribe(SUBJECTS.worker(&crew(), id)).await.unwrap();
        let mut worker = Self { id, seq: 0, client, orders };
        worker.heartbeat(1, &[]).await;
        worker
    }

    pub async fn report(&mut self, fill: impl FnOnce(&mut Report)) {
        self.seq += 1;
        let mut report = Report {
            worker: self.id,
            seq: self.seq,
            clock: 0,
            free: 0,
            listening: false,
            answers: Vec::new(),
            claims: Vec::new(),
            results: Vec::new(),
            heartbeat: None,
        };
        fill(&mut report);
        self.client.publish(SUBJECTS.report(&crew(), None), wire::encode(&report).into()).await.unwrap();
    }

    pub async fn heartbeat(&mut self, next_token: Token, running: &[Claim]) {
        let profile = Profile {
            name: "scripted".into(),
            groups: vec![Name::DEFAULT_GROUP],
            can_run: vec![Capability::Handler("work".into())],
            slots: 4,
        };
        let heartbeat = Heartbeat {
            profile,
            draining: false,
            gone: false,
            next_token,
            claimed: Vec::new(),
            running: running.to_vec(),
            finished: Vec::new(),
        };
        self.report(|report| report.heartbeat = Some(heartbeat)).await;
    }

    /// Waits for the orders in which `find` finds something.
    pub async fn hears<T>(&mut self, find: impl Fn(Orders) -> Option<T>) -> T {
        let listening = async {
            loop {
                if let Some(found) = find(wire::decode(&self.orders.next().await.unwrap().payload).unwrap()) {
                    return found;
                }
            }
        };
        within_patience("orders", listening).await
    }

    /// The grant, or nothing if the claim is refused.
    pub async fn claim(&mut self, run: RunId, token: Token) -> Option<Grant> {
        self.report(|report| report.claims.push(Claim { run, token })).await;
        self.hears(|orders| {
            let grant = orders.grants.into_iter().find(|grant| grant.token == token);
            (grant.is_some() || orders.refused.contains(&token)).then_some(grant)
        })
        .await
    }

    /// Sends a result, and waits for its confirmation.
    pub async fn finish(&mut self, run: RunId, token: Token, state: AttemptState) {
        self.report(|report| report.results.push(Finish::new(run, token, state))).await;
        self.hears(|orders| orders.confirmed.contains(&token).then_some(())).await;
    }
}
