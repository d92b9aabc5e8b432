//! The one path from every way in to the replica that holds a job's partition.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_nats::Client;
use futures_util::{StreamExt, future::join_all};
use tickwheel_common::{
    Name, Span, Timestamp,
    api::Via,
    nats::Subjects,
    wire::{self, ProcessId, split_by_size},
};
use tokio::sync::mpsc;

use crate::{
    command::{Action, Actor, CalendarCommand, Command, Outcome, Refusal, RefusalKind, Reply, Request},
    engine::{Delivery, EngineHandle},
    machine::Input,
};

/// Long enough for several takeovers.
pub(crate) const DEADLINE: Span = Span::from_secs(10);
pub(crate) const FORWARD_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_millis(20);
/// How many requests from NATS are in hand at once.
pub(crate) const CONCURRENCY: usize = 4096;

#[derive(Clone)]
pub(crate) struct Commander {
    pub replica: ProcessId,
    pub engine: EngineHandle,
    pub nats: Client,
    pub subjects: Subjects,
    pub partitions: u16,
}

impl Commander {
    /// About Redis's time.
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.engine.health.borrow().skew
    }

    /// A command of a caller who waits for its outcome.
    pub fn command(&self, by: &Arc<Actor>, job: Name, action: Action) -> Command {
        Command { id: rand::random(), issued_at: self.now(), job, feed: None, by: by.clone(), action }
    }

    pub async fn submit_one(&self, by: &Arc<Actor>, job: Name, action: Action) -> Outcome {
        self.submit(vec![self.command(by, job, action)]).await.pop().expect("there is an outcome for each command")
    }

    /// Carries the commands out, each partition's in order, and returns their outcomes once they are committed.
    pub async fn submit(&self, commands: Vec<Command>) -> Vec<Outcome> {
        let mut by_partition = BTreeMap::<u8, Vec<(usize, Command)>>::new();
        for (index, command) in commands.into_iter().enumerate() {
            by_partition.entry(command.job.partition(self.partitions)).or_default().push((index, command));
        }
        let partitions =
            by_partition.into_iter().map(|(partition, commands)| self.submit_in_order(partition, commands));
        let mut outcomes: Vec<_> = join_all(partitions).await.into_iter().flatten().collect();
        outcomes.sort_unstable_by_key(|&(index, _)| index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    async fn submit_in_order(&self, partition: u8, commands: Vec<(usize, Command)>) -> Vec<(usize, Outcome)> {
        let mut outcomes: Vec<(usize, Outcome)> = Vec::with_capacity(commands.len());
        for batch in split_by_size(commands, |(_, command)| command.size()) {
            let (indexes, commands): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            // Nothing overtakes a command that has to wait.
            let answer = match outcomes.last() {
                Some((_, Err(blocked)))
                    if blocked.is_passing()
                        && (blocked.kind == RefusalKind::Unavailable || commands[0].feed.is_some()) =>
                {
                    Err(blocked.clone())
                }
                _ => self.deliver(partition, commands, None).await,
            };
            let answers = answer.unwrap_or_else(|refusal| vec![Err(refusal); indexes.len()]);
            outcomes.extend(indexes.into_iter().zip(answers));
        }
        outcomes
    }

    pub async fn submit_calendars(&self, partition: u8, command: CalendarCommand) -> Outcome {
        self.deliver(partition, Vec::new(), Some(command)).await?.remove(0)
    }

    /// Asks until a holder answers. Every try is the same request, so it is carried out once.
    async fn deliver(
        &self,
        partition: u8,
        commands: Vec<Command>,
        calendars: Option<CalendarCommand>,
    ) -> Result<Vec<Outcome>, Refusal> {
        // Its deadline and the times of its timers would come from a clock that may be wrong.
        if self.engine.health.borrow().clock_distrusted {
            let why = "nothing was done, as this replica's clock and Redis's disagree; set the clocks right";
            return Err(RefusalKind::Unavailable.because(why));
        }
        let expected = commands.len() + usize::from(calendars.is_some());
        let request =
            Arc::new(Request { id: rand::random(), deadline: self.now() + DEADLINE, partition, commands, calendars });
        let tries = async {
            loop {
                let reply = match self.engine.request(request.clone()).await {
                    Reply::Elsewhere(Some(holder)) if holder != self.replica => self.forward(holder, &request).await,
                    reply => Some(reply),
                };
                match reply {
                    Some(Reply::Outcomes(outcomes)) if outcomes.len() == expected => return outcomes,
                    _ => tokio::time::sleep(RETRY_DELAY).await,
                }
            }
        };
        tokio::time::timeout(DEADLINE.to_duration(), tries).await.map_err(|_| {
            RefusalKind::Unavailable.because(format!(
                "no scheduler confirmed the command within {DEADLINE}, so it may or may not have been carried out; \
                 `tickwheel status` says what is wrong. Edits are safe to repeat, and so is a trigger with a key"
            ))
        })
    }

    async fn forward(&self, holder: ProcessId, request: &Request) -> Option<Reply> {
        let asking = self.nats.request(self.subjects.command(holder), wire::encode(request).into());
        wire::decode(&tokio::time::timeout(FORWARD_TIMEOUT, asking).await.ok()?.ok()?.payload).ok()
    }

    /// Takes the triggers that this replica's partitions owe to the partitions of their jobs.
    pub async fn deliver_triggers(self, mut deliveries: mpsc::UnboundedReceiver<Delivery>) -> anyhow::Result<()> {
        let by = Actor::anyone(Via::Nats);
        let deliver = async |(partition, triggers): Delivery| {
            let commands =
                triggers.iter().map(|trigger| self.command(&by, trigger.job.clone(), Action::Child(trigger.clone())));
            let outcomes = self.submit(commands.collect()).await;
            self.engine.tell(Input::Delivered(partition, triggers.into_iter().zip(outcomes).collect()));
        };
        futures_util::stream::poll_fn(|context| deliveries.poll_recv(context)).for_each_concurrent(None, deliver).await;
        // The engine has stopped, and says why itself.
        std::future::pending().await
    }

    /// Carries out the requests that other replicas forward.
    pub async fn serve_forwarded(self) -> anyhow::Result<()> {
        let requests = self.nats.subscribe(self.subjects.command(self.replica)).await?;
        let serve = async |message: async_nats::Message| match (wire::decode(&message.payload), message.reply) {
            (Ok(request), Some(caller)) => {
                let reply = self.engine.request(Arc::new(request)).await;
                let _caller_asks_again = self.nats.publish(caller, wire::encode(&reply).into()).await;
            }
            (request, _) => {
                let cause = request.err().unwrap_or_else(|| "it has no reply subject".to_owned());
                self.engine.tell(Input::Garbage(format!("on {}: {cause}", message.subject)));
            }
        };
        requests.for_each_concurrent(CONCURRENCY, serve).await;
        Ok(())
    }
}
