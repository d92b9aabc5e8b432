//! Connects the worker's machine to NATS and to the handlers.
//!
//! It has a thread to itself, so handlers that block theirs stop neither heartbeats nor timeouts.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_nats::{Client, Subscriber, connection::State};
use foldhash::HashMap;
use futures_util::{FutureExt, StreamExt, stream::SelectAll};
use tickwheel_common::{
    Name, Timestamp,
    action::Capability,
    nats::{Crew, NatsUrl, Subjects},
    run::RunId,
    wire::{self, Grant, Orders, ProcessId, Profile, Report, Token},
};
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tracing::{Dispatch, Instrument};

use crate::{
    Context,
    context::Surroundings,
    handlers::{self, Handlers},
    log_pump::LogPump,
    machine::{Effect, Ending, Fate, Machine},
    outcome::Sequel,
    relay::Relay,
    secrets::Secrets,
};

const QUEUE_GROUP: &str = "workers";
/// How long stopped attempts have, after their grace, to get their results confirmed.
const LAST_WORDS: Duration = Duration::from_secs(3);
const LONGEST_GATHERING: Duration = Duration::from_millis(1);
const CONNECTION_CHECK_MS: u64 = 10;

/// All that the link needs from the worker's builder.
pub(crate) struct Setup {
    pub nats: NatsUrl,
    pub subjects: Subjects,
    pub profile: Profile,
    pub handlers: Handlers,
    pub relay: Option<Relay>,
    pub grace: Duration,
    pub secrets: Secrets,
    /// The subscriber that copies handlers' events into their logs.
    pub capture: Option<Dispatch>,
    /// Where the handlers run.
    pub runtime: Handle,
    pub drain: CancellationToken,
    pub abandon: CancellationToken,
}

struct Link {
    setup: Setup,
    crew: Crew,
    client: Client,
    surroundings: Arc<Surroundings>,
    queues: SelectAll<Subscriber>,
    attempts: HashMap<Token, Context>,
    ended: mpsc::UnboundedSender<(Token, Ending)>,
    /// Each attempt has a receiver until the handlers' runtime gets to it.
    unbegun: watch::Sender<()>,
    garbage: u64,
}

/// Serves until the drain is over.
pub(crate) async fn serve(mut setup: Setup) -> Result<()> {
    let relay = setup.relay.take();
    let id: ProcessId = relay.as_ref().map_or_else(rand::random, |relay| relay.identity);
    let crew = Crew::of(&setup.profile.groups);
    let client =
        setup.nats.with_inbox(crew.inbox()).connect(&format!("tickwheel worker {}", setup.profile.name)).await?;
    let (own, all) = (setup.subjects.worker(&crew, id), setup.subjects.all_workers());
    let mut orders = futures_util::stream::select(client.subscribe(own).await?, client.subscribe(all).await?);
    let mut machine = match relay {
        Some(_) => Machine::of_relay(id, setup.profile.clone(), rand::random(), Timestamp::now().0 as u64 * 1000),
        None => Machine::new(id, setup.profile.clone()),
    };
    let mut is_taking = relay.as_ref().map(|relay| relay.is_taking.clone());
    machine.set_draining(0, is_taking.as_mut().is_some_and(|flag| !*flag.borrow_and_update()));
    let (ended, mut endings) = mpsc::unbounded_channel();
    let (mut drain, mut abandon) = (
        Box::pin(setup.drain.clone().cancelled_owned().fuse()),
        Box::pin(setup.abandon.clone().cancelled_owned().fuse()),
    );
    let (logs, pumping) = LogPump::new(client.clone(), setup.subjects.log());
    let (pumping, secrets) = (tokio::spawn(pumping), std::mem::take(&mut setup.secrets));
    let surroundings =
        Arc::new(Surroundings { name: setup.profile.name.to_string(), grace: setup.grace, secrets, logs });
    let mut link = Link {
        setup,
        crew,
        client,
        surroundings,
        queues: SelectAll::new(),
        attempts: HashMap::default(),
        ended,
        unbegun: watch::Sender::default(),
        garbage: 0,
    };

    let began = Instant::now();
    let now = || began.elapsed().as_millis() as u64;
    let (mut connected, mut exit_at, mut batch) = (false, u64::MAX, Vec::new());
    while !(machine.is_drained() && link.setup.drain.is_cancelled()) && now() < exit_at {
        // What its handlers say after that is not how their attempts ended.
        if relay.is_some() && link.setup.abandon.is_cancelled() {
            break;
        }
        if !std::mem::replace(&mut connected, link.is_connected()) && connected {
            machine.announce(now());
        }
        for effect in machine.poll(now()) {
            link.carry_out(effect).await?;
        }
        let wake_at = machine.wake_at().min(if connected { exit_at } else { now() + CONNECTION_CHECK_MS });
        let mut message = tokio::select! {
            Some(message) = orders.next() => Some(message),
            Some(message) = link.queues.next() => Some(message),
            () = gather(&mut endings, &mut batch, &link.unbegun) => None,
            () = tokio::time::sleep_until(began + Duration::from_millis(wake_at)) => None,
            () = &mut drain => {
                tracing::info!(running = link.attempts.len(), "draining: taking no more runs");
                machine.set_draining(now(), true);
                None
            }
            Some(is_taking) = changed(&mut is_taking) => {
                machine.set_draining(now(), !is_taking || link.setup.drain.is_cancelled());
                None
            }
            () = &mut abandon => {
                if relay.is_some() {
                    break;
                }
                machine.abandon(now());
                exit_at = now() + (link.setup.grace + LAST_WORDS).as_millis() as u64;
                None
            }
        };
        // Everything that has arrived goes into one report.
        batch.extend(std::iter::from_fn(|| endings.try_recv().ok()));
        for (token, ending) in batch.drain(..) {
            link.log_ending(token, &ending);
            machine.on_ended(now(), token, ending);
            if link.attempts.is_empty() && link.setup.drain.is_cancelled() {
                tracing::info!("every attempt has ended; waiting for a scheduler to confirm the results");
            }
        }
        while let Some(next) = message
            .take()
            .or_else(|| orders.next().now_or_never().flatten())
            .or_else(|| link.queues.next().now_or_never().flatten())
        {
            match wire::decode(&next.payload) {
                Ok(Orders { drain: true, .. }) => link.setup.drain.cancel(),
                Ok(orders) => {
                    relay.iter().for_each(|relay| orders.confirmed.iter().copied().for_each(&relay.on_recorded));
                    machine.on_orders(now(), orders);
                }
                Err(cause) => link.count_garbage(&next.subject, &cause),
            }
        }
    }
    link.send(None, &machine.farewell(now())).await;
    let client = link.client.clone();
    drop(link);
    let _unsent = tokio::time::timeout(Duration::from_secs(1), async { (client.flush().await, pumping.await) }).await;
    Ok(())
}

async fn changed(flag: &mut Option<watch::Receiver<bool>>) -> Option<bool> {
    let flag = flag.as_mut()?;
    flag.changed().await.ok().map(|()| *flag.borrow())
}

/// Waits for attempts to end. Quick ones that were started together share a report, as each costs more than they do.
async fn gather<T>(endings: &mut mpsc::UnboundedReceiver<T>, batch: &mut Vec<T>, unbegun: &watch::Sender<()>) {
    endings.recv_many(batch, usize::MAX).await;
    let _busy_runtime = tokio::time::timeout(LONGEST_GATHERING, unbegun.closed()).await;
}

impl Link {
    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    async fn carry_out(&mut self, effect: Effect) -> Result<()> {
        match effect {
            Effect::Send(to, report) => self.send(to, &report).await,
            Effect::Start(run, grant) => self.start(run, grant),
            Effect::Stop(token) => {
                if let Some(context) = self.attempts.get(&token) {
                    context.stop().cancel();
                }
            }
            Effect::Listen(true) => {
                let subject = |group: &Name| self.setup.subjects.offer(group);
                for subject in self.setup.profile.groups.iter().map(subject) {
                    self.queues.push(self.client.queue_subscribe(subject, QUEUE_GROUP.to_owned()).await?);
                }
            }
            // Draining, not dropping, so that offers which have arrived are still declined.
            Effect::Listen(false) => {
                for queue in &mut self.queues {
                    queue.drain().await?;
                }
            }
        }
        Ok(())
    }

    /// Any report may be lost, so none is queued for a connection that is down.
    async fn send(&self, to: Option<ProcessId>, report: &Report) {
        let subject = self.setup.subjects.report(&self.crew, to);
        if self.is_connected()
            && let Err(error) = self.client.publish(subject, wire::encode(report).into()).await
        {
            tracing::warn!("cannot send a report: {error}");
        }
    }

    fn start(&mut self, run: RunId, grant: Grant) {
        let token = grant.token;
        let shown = grant.task.as_ref().map_or(run, |task| task.run);
        let span = tracing::info_span!("attempt", job = %grant.job, run = %shown, attempt = grant.attempt);
        let handlers = &self.setup.handlers;
        let handler =
            handlers.get(&grant.action.capability()).or_else(|| handlers.get(&Capability::AnyHandler)).cloned();
        let context = Context::new(run, grant, self.surroundings.clone());
        self.attempts.insert(token, context.clone());
        let (ended, capture, unbegun) = (self.ended.clone(), self.setup.capture.clone(), self.unbegun.subscribe());
        self.setup.runtime.spawn(async move {
            drop(unbegun);
            let _link_gone = ended.send((token, handlers::attempt(handler, context, capture).instrument(span).await));
        });
    }

    fn log_ending(&mut self, token: Token, ending: &Ending) {
        let Some(context) = self.attempts.remove(&token) else { return };
        let (job, run, attempt) = (context.job(), context.run_id(), context.attempt());
        match &ending.fate {
            Fate::Failed(_, Some(Sequel::Defer(_))) => tracing::debug!(job, %run, attempt, "deferred"),
            Fate::Succeeded(_) => tracing::debug!(job, %run, attempt, "succeeded"),
            Fate::Failed(error, _) => tracing::warn!(job, %run, attempt, error, "failed"),
            Fate::Stopped => tracing::warn!(job, %run, attempt, "stopped"),
        }
    }

    fn count_garbage(&mut self, subject: &str, cause: &str) {
        self.garbage += 1;
        if self.garbage.is_power_of_two() {
            tracing::warn!(subject, cause, total = self.garbage, "ignored a message that cannot be read");
        }
    }
}
