//! The callers' ways in: commands through any replica, and the stream of published triggers.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use serde_json::json;
use tickwheel_common::{Json, Name, Span, Timestamp, api::Via, job::Job};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{
    replica::Event,
    trial::Sabotage,
    worker::HANDLER,
    workload::{Answer, Ask, Door, Kind, Ledger, Params},
    world::{SCHEDULES, World, millis},
};
use crate::{
    command::{
        Action, Actor, Command, Done, FeedPosition, Guard, Outcome, RefusalKind, Reply, Request, TimerSet, When,
    },
    commander::{DEADLINE, FORWARD_TIMEOUT},
};

#[derive(Clone)]
pub struct Published {
    sequence: u64,
    at: Timestamp,
    job: Name,
    ask: Ask,
}

fn action(job: &str, ask: &Ask) -> Action {
    let json = |params: &Params| Some(Json::from_value(params).unwrap());
    match ask {
        Ask::Create => {
            let mut definition = Kind::of(job).definition(&json!({ "handler": HANDLER }), SCHEDULES.0);
            if Kind::of(job).is_scheduled() {
                definition["end"] = json!(SCHEDULES.1 + Span(1));
            }
            let definition = Job::from_json(definition.to_string().as_bytes()).unwrap();
            Action::Put { definition, guard: Guard::default(), dry_run: false }
        }
        Ask::Trigger { params, key } | Ask::Publish { params, key } => Action::Trigger {
            params: json(params),
            key: key.as_ref().map(|key| key.parse().unwrap()),
            traceparent: None,
        },
        Ask::SetTimer { params, key, at } => {
            let (key, when) = (key.parse().unwrap(), When::At((*at).into()));
            Action::SetTimers(vec![TimerSet { key, when, params: json(params), if_absent: false }])
        }
        Ask::CancelTimer { key } => Action::CancelTimers(vec![key.parse().unwrap()]),
        Ask::Pause => Action::Pause(Default::default()),
        Ask::Resume => Action::Resume(Default::default()),
        Ask::Cancel(run) => Action::Cancel(*run),
    }
}

impl World {
    pub fn command(&self, job: Name, action: Action) -> Command {
        Command {
            id: self.roll(0..u64::MAX).into(),
            issued_at: self.host_time(),
            job,
            feed: None,
            by: Actor::anyone(Via::Http),
            action,
        }
    }

    /// Asks as the commander of the replica in `seat` does. The commands are for one partition.
    pub async fn submit(&self, seat: usize, commands: impl Fn() -> Vec<Command>) -> Vec<Outcome> {
        let new_request = || {
            let (commands, deadline) = (commands(), self.host_time() + DEADLINE);
            let (id, partition) = (self.roll(0..u64::MAX).into(), commands[0].job.partition(self.partitions));
            Arc::new(Request { id, deadline, partition, commands, calendars: None })
        };
        let (mut request, id) = (new_request(), self.replicas[seat].id());
        let count = request.commands.len();
        let tries = async {
            while id.is_some() && id == self.replicas[seat].id() {
                match self.try_request(seat, &request).await {
                    Some(Reply::Outcomes(outcomes)) => return Some(outcomes),
                    _ => sleep(millis(self.roll(20..200))).await,
                }
                if self.sabotage == Some(Sabotage::CommandId) {
                    request = new_request();
                }
            }
            None
        };
        let outcomes = timeout(DEADLINE.to_duration(), tries).await.ok().flatten();
        outcomes.unwrap_or_else(|| vec![Err(RefusalKind::Unavailable.because("no answer")); count])
    }

    async fn try_request(&self, seat: usize, request: &Arc<Request>) -> Option<Reply> {
        let (own, (caller, mut replies)) = (&self.replicas[seat], mpsc::unbounded_channel());
        own.tell(Event::Request(request.clone(), caller));
        let holder = match replies.recv().await? {
            Reply::Elsewhere(Some(holder)) if Some(holder) != own.id() => holder,
            reply => return Some(reply),
        };
        let holder = self.replicas.iter().find(|other| other.id() == Some(holder))?;
        let (caller, mut replies) = mpsc::unbounded_channel();
        self.carry(own, holder, || Event::Request(request.clone(), caller.clone()));
        let forwarding = async {
            let reply = replies.recv().await?;
            sleep(millis(self.journeys(holder, own).into_iter().min()?)).await;
            Some(reply)
        };
        timeout(FORWARD_TIMEOUT, forwarding).await.ok()?
    }

    /// Carries out all that the stream has, and acknowledges it. Some acks are lost.
    pub async fn read_published(&self, seat: usize) -> Event {
        let mut by_partition = BTreeMap::<u8, Vec<Published>>::new();
        for entry in self.published.borrow().iter().filter(|_| !self.replicas[seat].is_cut()) {
            by_partition.entry(entry.job.partition(self.partitions)).or_default().push(entry.clone());
        }
        for entries in by_partition.into_values() {
            let command = |Published { sequence, at, job, ask }: &Published| Command {
                id: (*sequence).into(),
                issued_at: *at,
                job: job.clone(),
                feed: Some(FeedPosition::Published { sequence: *sequence, nanos: at.0 as u64 * 1_000_000 }),
                by: Actor::anyone(Via::Nats),
                action: action(job.as_str(), ask),
            };
            if self.submit(seat, || entries.iter().map(command).collect()).await.iter().all(Result::is_ok) {
                let is_acked =
                    |entry: &Published| entries.iter().any(|it| it.sequence == entry.sequence) && !self.mischance(0.2);
                self.published.borrow_mut().retain(|entry| !is_acked(entry));
            }
        }
        sleep(millis(50)).await;
        Event::FeedRead
    }
}

impl Door for Rc<World> {
    fn ledger(&self) -> &RefCell<Ledger> {
        &self.ledger
    }

    fn now(&self) -> Timestamp {
        World::now(self)
    }

    async fn ask(&self, job: &str, ask: Ask) -> Option<Answer> {
        let name: Name = job.parse().unwrap();
        if let Ask::Publish { .. } = ask {
            let sequence = self.count("published triggers");
            self.published.borrow_mut().push(Published { sequence, at: self.host_time(), job: name, ask });
            return (!self.mischance(0.1)).then_some(Answer::Done);
        }
        let seat = self.roll(0..self.replicas.len() as u64) as usize;
        let outcome = self.submit(seat, || vec![self.command(name.clone(), action(job, &ask))]).await.remove(0);
        self.trace("caller", format_args!("{job} {ask:?} gave {outcome:?}"));
        match outcome {
            Ok(Done::Triggered(triggered)) => Some(Answer::Run(triggered.run)),
            Ok(Done::Timers(outcomes)) => Some(Answer::Timer(outcomes[0].1)),
            Ok(_) => Some(Answer::Done),
            Err(refusal) if refusal.kind == RefusalKind::Unavailable => None,
            Err(refusal) => panic!("{job} {ask:?} gave {refusal}"),
        }
    }
}
