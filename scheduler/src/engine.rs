//! The loop that connects the machine to Redis and NATS.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use async_nats::{Client, Message, connection::State};
use backon::{ExponentialBuilder, Retryable};
use futures_util::{FutureExt, StreamExt, stream::select_all};
use tickwheel_common::{
    Timestamp,
    api::ReplicaView,
    nats::{Crew, Subjects},
    run::Run,
    wire::{self, ProcessId, Report},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::unconstrained,
    time::Instant,
};

use crate::{
    Config, Tuning,
    command::{Reply, Request},
    hash::HashMap,
    machine::{Audience, Health, Input, Inspection, Machine, Output, Ticket},
    record::ChildTrigger,
    services::Notice,
    store::Store,
};

const RETRY_DELAY: Duration = Duration::from_millis(20);
/// Tokio's timers are up to this late. After a rest, the thread itself sleeps the last of the way to a due time.
const TIMER_SLACK: Duration = Duration::from_millis(2);
const REST_BEFORE_EXACT_SLEEP: Duration = Duration::from_millis(10);
/// `WAIT` holds up its connection, so partitions that wait for replicas are spread over this many. In a cluster each
/// reaches every shard, so fewer do.
const LANES: usize = 16;
const CLUSTER_LANES: usize = 4;

#[allow(clippy::large_enum_variant, reason = "nearly every call is an input")]
enum Call {
    Input(Input),
    Request(Arc<Request>, oneshot::Sender<Reply>),
    Look(Box<dyn FnOnce(&Machine) + Send>),
    /// The namespace is no longer the one that this replica started on.
    Fail(anyhow::Error),
}

/// Triggers from the outbox of a partition.
pub(crate) type Delivery = (u8, Vec<ChildTrigger>);

/// Reaches the engine from other threads.
#[derive(Clone)]
pub(crate) struct EngineHandle {
    calls: mpsc::UnboundedSender<Call>,
    pub health: watch::Receiver<Health>,
    /// How a partition's read or commit last failed.
    pub trouble: Notice,
}

impl EngineHandle {
    pub fn tell(&self, input: Input) {
        let _stopped = self.calls.send(Call::Input(input));
    }

    pub async fn request(&self, request: Arc<Request>) -> Reply {
        let (reply, answer) = oneshot::channel();
        let _stopped = self.calls.send(Call::Request(request, reply));
        answer.await.unwrap_or(Reply::Elsewhere(None))
    }

    /// Nothing if the engine has stopped.
    pub async fn look<T: Send + 'static>(&self, look: fn(&Machine) -> T) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.calls.send(Call::Look(Box::new(move |machine| drop(reply.send(look(machine)))))).ok()?;
        answer.await.ok()
    }

    pub async fn inspect(&self) -> Option<Inspection> {
        self.look(Machine::inspect).await
    }
}

pub(crate) struct Engine {
    id: ProcessId,
    config: Config,
    machine: Machine,
    /// A connection of its own, so that no listing delays a lease.
    store: Store,
    /// The connections for the partitions' reads and commits.
    lanes: Vec<Store>,
    trouble: Notice,
    subjects: Subjects,
    began: Instant,
    calls: mpsc::UnboundedReceiver<Call>,
    own_calls: mpsc::UnboundedSender<Call>,
    health: watch::Sender<Health>,
    deliveries: mpsc::UnboundedSender<Delivery>,
    traced: mpsc::Sender<Box<Run>>,
    tickets: HashMap<Ticket, oneshot::Sender<Reply>>,
    last_ticket: Ticket,
}

impl Engine {
    pub fn new(
        id: ProcessId,
        config: &Config,
        partitions: u16,
        deliveries: mpsc::UnboundedSender<Delivery>,
        traced: mpsc::Sender<Box<Run>>,
    ) -> (Self, EngineHandle) {
        let ((own_calls, calls), (health, watched)) = (mpsc::unbounded_channel(), watch::channel(Health::default()));
        let view = ReplicaView {
            id: format!("{id:016x}"),
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..ReplicaView::default()
        };
        let handle = EngineHandle { calls: own_calls.clone(), health: watched, trouble: Notice::default() };
        let store = Store::new(config.redis.clone(), config.namespace.clone(), partitions);
        let engine = Self {
            id,
            machine: Machine::new(
                id,
                view,
                partitions,
                Tuning { exports_traces: config.otlp.is_some(), ..config.tuning },
            ),
            lanes: match (config.redis.min_replicas, config.redis.is_cluster) {
                (0, _) => vec![store.clone()],
                (_, is_cluster) => (0..if is_cluster { CLUSTER_LANES } else { LANES }).map(|_| store.apart()).collect(),
            },
            store,
            trouble: handle.trouble.clone(),
            subjects: Subjects(config.namespace.clone()),
            config: config.clone(),
            began: Instant::now(),
            calls,
            own_calls,
            health,
            deliveries,
            traced,
            tickets: HashMap::default(),
            last_ticket: 0,
        };
        (engine, handle)
    }

    /// Runs until every partition has been handed over. It needs a single-threaded runtime.
    pub async fn run(mut self) -> Result<()> {
        let nats = self.config.nats.connect("tickwheel scheduler").await?;
        let beacons = self.subjects.beacon();
        let mut subscriptions = Vec::new();
        for subject in
            [Some(self.id), None].map(|to| self.subjects.report(&Crew::any(), to)).into_iter().chain([beacons.clone()])
        {
            subscriptions.push(nats.subscribe(subject).await?);
        }
        let mut messages = select_all(subscriptions);
        let mut sleep = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            for output in self.machine.step(self.began.elapsed()) {
                self.carry_out(&nats, output).await;
            }
            let health = self.machine.health();
            self.health.send_if_modified(|known| std::mem::replace(known, health.clone()) != health);
            if self.machine.has_stopped() {
                let _unsent = tokio::time::timeout(Duration::from_millis(500), nats.flush()).await;
                return Ok(());
            }
            let wake_at = self.began + self.machine.wake_at();
            if wake_at <= Instant::now() {
                tokio::task::yield_now().await;
            } else {
                let is_due_time = self.machine.next_due_at().is_some_and(|due| self.began + due == wake_at);
                let is_exact = is_due_time && Instant::now() + REST_BEFORE_EXACT_SLEEP < wake_at;
                sleep.as_mut().reset(if is_exact { wake_at - TIMER_SLACK } else { wake_at });
                tokio::select! {
                    Some(message) = messages.next() => self.on_message(&message, &beacons),
                    Some(call) = self.calls.recv() => self.on_call(call)?,
                    () = &mut sleep => if is_exact { std::thread::sleep(wake_at - Instant::now()) },
                }
            }
            // All that has arrived is handled before the next step. That makes the batches, and it means that no
            // worker is judged silent while its heartbeat lies unread.
            while let Some(Some(message)) = unconstrained(messages.next()).now_or_never() {
                self.on_message(&message, &beacons);
            }
            while let Ok(call) = self.calls.try_recv() {
                self.on_call(call)?;
            }
        }
    }

    fn on_message(&mut self, message: &Message, beacons: &str) {
        let input = match message.subject.as_str() == beacons {
            true => wire::decode(&message.payload).map(Input::Beacon),
            false => read_report(message),
        };
        let input = input.unwrap_or_else(|cause| Input::Garbage(format!("on {}: {cause}", message.subject)));
        self.machine.handle(self.began.elapsed(), input);
    }

    fn on_call(&mut self, call: Call) -> Result<()> {
        match call {
            Call::Input(input) => self.machine.handle(self.began.elapsed(), input),
            Call::Request(request, reply) => {
                self.last_ticket += 1;
                self.tickets.insert(self.last_ticket, reply);
                self.machine.handle(self.began.elapsed(), Input::Request(self.last_ticket, request));
            }
            Call::Look(look) => look(&self.machine),
            Call::Fail(error) => return Err(error),
        }
        Ok(())
    }

    async fn carry_out(&mut self, nats: &Client, output: Output) {
        match output {
            Output::Orders(audience, orders) => {
                let subject = match audience {
                    Audience::Group(group) => self.subjects.offer(&group),
                    Audience::Worker(crew, worker) => self.subjects.worker(&crew, worker),
                    Audience::AllWorkers => self.subjects.all_workers(),
                };
                publish(nats, subject, wire::encode(&orders)).await;
            }
            Output::Event(job, event, body) => publish(nats, self.subjects.event(&job, event), body).await,
            Output::Traced(run) => drop(self.traced.try_send(run)),
            Output::Deliver(partition, triggers) => drop(self.deliveries.send((partition, triggers))),
            Output::Beacon(beacon) => publish(nats, self.subjects.beacon(), wire::encode(&beacon)).await,
            Output::Reply(ticket, reply) => drop(self.tickets.remove(&ticket).map(|caller| caller.send(reply))),
            Output::Survey(request) => {
                let store = self.store.clone();
                self.spawn(async move {
                    let survey = store.survey(&request, Timestamp::now).await.map_err(|error| error.to_string());
                    match survey.as_ref().map(|survey| survey.presence.check(Some(store.partitions))) {
                        Ok(Err(cause)) => Call::Fail(anyhow!(cause)),
                        _ => Call::Input(Input::Surveyed(survey)),
                    }
                });
            }
            Output::Store(partition, operation) => {
                let store = self.lanes[usize::from(partition) % self.lanes.len()].clone();
                let (trouble, most_delay) = (self.trouble.clone(), self.config.tuning.lease / 4);
                self.spawn(async move {
                    let patiently = ExponentialBuilder::new().with_min_delay(RETRY_DELAY).with_max_delay(most_delay);
                    let tries = (|| store.perform(partition, &operation)).retry(patiently.without_max_times());
                    let answer = tries.notify(|error, _| trouble.set(Some(error.to_string()))).await;
                    Call::Input(answer.expect("the retries have no end"))
                });
            }
        }
    }

    fn spawn(&self, operation: impl Future<Output = Call> + Send + 'static) {
        let calls = self.own_calls.clone();
        tokio::spawn(async move { drop(calls.send(operation.await)) });
    }
}

fn read_report(message: &Message) -> Result<Input, String> {
    let (crew, report): (_, Report) = (Crew::in_subject(&message.subject), wire::decode(&message.payload)?);
    match report.heartbeat.as_ref().is_none_or(|heartbeat| Crew::of(&heartbeat.profile.groups) == crew) {
        true => Ok(Input::Report(crew, report)),
        false => Err("the worker names other groups than its subject does".to_owned()),
    }
}

/// Any of these messages may be lost, so none is queued for a connection that is down.
async fn publish(nats: &Client, subject: String, payload: Vec<u8>) {
    if nats.connection_state() == State::Connected
        && let Err(error) = nats.publish(subject, payload.into()).await
    {
        tracing::warn!("cannot publish to NATS: {error}");
    }
}
