//! One machine on a real Redis, with clocks that the test sets and a worker whose runs succeed at once.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tickwheel_common::{
    Name, Span, Timestamp,
    action::Capability,
    api::{ReplicaView, Via},
    job::Job,
    run::{AttemptState, Run, RunId},
    wire::{Answer, Claim, Finish, Heartbeat, Orders, Profile, Report},
};
use tickwheel_servers::{Endpoint, Server};

use crate::{
    Tuning,
    command::{Action, Actor, CalendarCommand, Command, Guard, Outcome, Reply, Request},
    machine::{Input, Machine, Output, Survey, SurveyRequest},
    store::{Presence, RunFilter, Store},
};

const JOB: Name = Name::DEFAULT_GROUP;

pub struct Rig {
    machine: Machine,
    replica: u64,
    store: Store,
    elapsed: Duration,
    /// What the host's clock and Redis's read when the monotonic one read zero.
    pub host_origin: Timestamp,
    pub redis_origin: Timestamp,
    /// How much too early each wake-up comes.
    pub haste: Duration,
    pub ends_runs: bool,
    inputs: VecDeque<Input>,
    claims: Vec<RunId>,
    reports: u64,
    outcome: Option<Outcome>,
    /// Each grant's due time, and Redis's time then.
    pub starts: Vec<(Timestamp, Timestamp)>,
    _redis: (Server, tempfile::TempDir),
}

pub fn time(text: &str) -> Timestamp {
    format!("{}Z", text.replace(' ', "T")).parse().unwrap()
}

impl Rig {
    pub async fn at(now: &str) -> Self {
        let (dir, endpoint) = (tempfile::tempdir().unwrap(), Endpoint::random().unwrap());
        let redis = Server::redis(dir.path(), &endpoint, "appendonly no").await.unwrap();
        let mut rig = Self {
            machine: Machine::new(1, ReplicaView::default(), 1, Tuning::default()),
            replica: 1,
            ends_runs: true,
            store: Store::new(endpoint.redis_url().parse().unwrap(), Name::DEFAULT_NAMESPACE, 1),
            elapsed: Duration::ZERO,
            host_origin: time(now),
            redis_origin: time(now),
            haste: Duration::ZERO,
            inputs: VecDeque::new(),
            claims: Vec::new(),
            reports: 0,
            outcome: None,
            starts: Vec::new(),
            _redis: (redis, dir),
        };
        rig.run_for(Span(500)).await;
        rig
    }

    /// Kills the machine, and lets another take over.
    pub async fn replace_machine(&mut self, tuning: Tuning) {
        self.replica += 10;
        self.machine = Machine::new(self.replica, ReplicaView::default(), 1, tuning);
        self.inputs.clear();
        self.run_for(Span::from_secs(2)).await;
    }

    pub async fn missed_in_all(&self) -> u64 {
        self.store.jobs(0, &[JOB]).await.unwrap()[0].state.totals.missed
    }

    pub fn now(&self) -> Timestamp {
        self.redis_origin + Span(self.elapsed.as_millis() as i64)
    }

    pub fn is_holding(&self) -> bool {
        self.machine.health().clock_distrusted
    }

    /// Steps both clocks.
    pub fn set_clocks(&mut self, to: Timestamp) {
        self.redis_origin = to - Span(self.elapsed.as_millis() as i64);
        self.host_origin = self.redis_origin;
    }

    /// Jumps to shortly before a time, and runs until shortly after it.
    pub async fn visit(&mut self, moment: &str) {
        self.set_clocks(time(moment) - Span::from_secs(1));
        self.run_for(Span::from_secs(6)).await;
    }

    pub async fn run_for(&mut self, span: Span) {
        let end = self.elapsed + span.to_duration();
        loop {
            while let Some(input) = self.inputs.pop_front() {
                self.machine.handle(self.elapsed, input);
            }
            for output in self.machine.step(self.elapsed) {
                self.carry_out(output).await;
            }
            let wake_at = self.machine.wake_at().max(self.elapsed);
            match self.inputs.is_empty() {
                true if wake_at > end => return self.elapsed = end,
                true => {
                    self.elapsed =
                        wake_at.checked_sub(self.haste).filter(|&early| early > self.elapsed).unwrap_or(wake_at)
                }
                false => {}
            }
        }
    }

    async fn carry_out(&mut self, output: Output) {
        let input = match output {
            Output::Orders(_, orders) => return self.work(orders),
            Output::Beacon(beacon) => {
                self.work(Orders::default());
                Input::Beacon(beacon)
            }
            Output::Reply(_, Reply::Outcomes(mut outcomes)) => return self.outcome = outcomes.pop(),
            Output::Reply(..) | Output::Deliver(..) | Output::Event(..) | Output::Traced(_) => panic!("{output:?}"),
            Output::Survey(SurveyRequest { willing, partitions, .. }) => Input::Surveyed(Ok(Survey {
                asked_at: self.elapsed,
                local_time: self.host_origin + Span(self.elapsed.as_millis() as i64),
                presence: Presence {
                    format: 1,
                    partitions: 1,
                    time: Span(self.redis_origin.0).to_duration() + self.elapsed,
                    replicas: Vec::from_iter(willing.then_some(self.replica)),
                },
                leases: self.store.leases(&partitions).await.unwrap(),
            })),
            Output::Store(number, operation) => self.store.perform(number, &operation).await.unwrap(),
        };
        self.inputs.push_back(input);
    }

    fn work(&mut self, orders: Orders) {
        if orders.offer.is_none() && orders.grants.is_empty() && !orders.confirmed.is_empty() {
            return;
        }
        let (now, first_token) = (self.now(), self.claims.len());
        self.starts.extend(orders.grants.iter().map(|grant| (grant.scheduled_at, now)));
        self.claims.extend(orders.offer.iter().flat_map(|offer| &offer.runs));
        let claims =
            (first_token..self.claims.len()).map(|token| Claim { run: self.claims[token], token: token as u64 });
        let results = orders
            .grants
            .iter()
            .map(|grant| Finish::new(self.claims[grant.token as usize], grant.token, AttemptState::Succeeded));
        let profile = Profile {
            name: "w".into(),
            groups: vec![Name::DEFAULT_GROUP],
            can_run: vec![Capability::Shell],
            slots: 99,
        };
        let heartbeat = Heartbeat {
            profile,
            draining: false,
            gone: false,
            next_token: 0,
            claimed: vec![],
            running: vec![],
            finished: vec![],
        };
        self.reports += 1;
        self.inputs.push_back(Input::Report(
            Default::default(),
            Report {
                worker: 2,
                seq: self.reports,
                clock: 0,
                free: 99,
                listening: true,
                answers: Vec::from_iter(orders.offer.iter().map(|offer| Answer { offer: offer.id, declined: None })),
                claims: claims.collect(),
                results: results.filter(|_| self.ends_runs).collect(),
                heartbeat: Some(heartbeat),
            },
        ));
    }

    pub async fn request(&mut self, action: Option<Action>, calendars: Option<CalendarCommand>) {
        let (id, issued_at) = (u128::from(self.reports), self.now());
        let commands = Vec::from_iter(action.map(|action| Command {
            id,
            issued_at,
            job: JOB,
            feed: None,
            by: Actor::anyone(Via::Http),
            action,
        }));
        let request = Request { id, deadline: Timestamp::MAX - Span::from_secs(60), partition: 0, commands, calendars };
        self.inputs.push_back(Input::Request(0, Arc::new(request)));
        self.run_for(Span(200)).await;
        self.outcome.take().unwrap().unwrap();
    }

    /// Creates or changes the one job.
    pub async fn put(&mut self, fields: &str) {
        let definition = Job::from_json(format!(r#"{{"shell": "true", {fields}}}"#).as_bytes()).unwrap();
        self.request(Some(Action::Put { definition, guard: Guard::default(), dry_run: false }), None).await;
    }

    /// Its runs, oldest first.
    pub async fn runs(&self) -> Vec<Run> {
        let filter = RunFilter { job: Some(JOB), limit: 10_000, ..RunFilter::default() };
        self.store.runs(&filter).await.unwrap().into_iter().rev().collect()
    }

    /// The due times that were granted.
    pub fn dues(&self) -> Vec<Timestamp> {
        self.starts.iter().map(|&(due, _)| due).collect()
    }
}
