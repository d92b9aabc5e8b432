//! Calling a handler in a test, with no server.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tickwheel_common::{
    Json, Key, Name, Timestamp,
    action::Action,
    run::RunId,
    wire::{Grant, TaskGrant},
};

use crate::{Context, context::Surroundings, log_pump::LogPump, secrets::Secrets};

/// One attempt, of which a test sets the facts and reads what the handler has left. Wrong facts make it panic.
///
/// ```
/// let trial = tickwheel_worker::Trial::new().shard(2, 8).state(&41);
/// let context = trial.context();
/// context.save_state(&(context.state::<u32>()?.unwrap_or(0) + 1))?;
/// assert_eq!((context.shard(), trial.saved_state()), (2, Some(42)));
/// # anyhow::Ok(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Trial {
    attempt: Option<u32>,
    scheduled_at: Option<Timestamp>,
    key: Option<Key>,
    shard: Option<(u32, u32)>,
    item: Option<Value>,
    inputs: BTreeMap<String, Value>,
    state: Option<Value>,
    secrets: Secrets,
    context: OnceLock<Context>,
    log: Mutex<String>,
}

fn value(of: &impl Serialize) -> Value {
    serde_json::to_value(of).expect("it has to be JSON")
}

fn json<const MOST: usize>(of: &impl Serialize) -> Json<MOST> {
    Json::from_value(of).expect("it has to be within its limit")
}

/// Each fact is that which the [`Context`] method of the same name gives.
impl Trial {
    /// The first attempt of a run that is due now.
    pub fn new() -> Self {
        Self::default()
    }

    pub fn attempt(self, attempt: u32) -> Self {
        Self { attempt: Some(attempt), ..self }
    }

    pub fn scheduled_at(self, time: Timestamp) -> Self {
        Self { scheduled_at: Some(time), ..self }
    }

    pub fn key(self, key: &str) -> Self {
        Self { key: Some(key.parse().expect("it has to be a key")), ..self }
    }

    pub fn shard(self, shard: u32, shards: u32) -> Self {
        Self { shard: Some((shard, shards)), ..self }
    }

    pub fn item(self, item: &impl Serialize) -> Self {
        Self { item: Some(value(item)), ..self }
    }

    pub fn input(mut self, step: &str, result: &impl Serialize) -> Self {
        self.inputs.insert(step.to_owned(), value(result));
        self
    }

    pub fn state(self, state: &impl Serialize) -> Self {
        Self { state: Some(value(state)), ..self }
    }

    pub fn secret(mut self, name: &str, value: &str) -> Self {
        self.secrets.add(name.to_owned(), value.to_owned());
        self
    }

    /// To pass to the handler.
    pub fn context(&self) -> Context {
        self.context.get_or_init(|| self.new_context()).clone()
    }

    fn new_context(&self) -> Context {
        let (scheduled_at, (shard, shards)) =
            (self.scheduled_at.unwrap_or_else(Timestamp::now), self.shard.unwrap_or((0, 1)));
        let run = RunId::derive(scheduled_at, 0, rand::random(), 0);
        let task = TaskGrant {
            run,
            step: None,
            shard,
            shards,
            item: self.item.as_ref().map(json),
            inputs: Some(json(&self.inputs)),
        };
        let grant = Grant {
            token: 1,
            start_by: 0,
            attempt: self.attempt.unwrap_or(1),
            job: "trial".parse::<Name>().expect("it is a name"),
            scheduled_at,
            action: Action::Handler("trial".into()),
            params: None,
            key: self.key.clone(),
            timeout_ms: None,
            state: self.state.as_ref().map(json),
            parent: None,
            task: Some(Box::new(task)),
            traceparent: None,
            inherited: None,
            started_at: None,
        };
        let worker = Surroundings {
            name: "trial".to_owned(),
            grace: Duration::ZERO,
            secrets: self.secrets.clone(),
            logs: LogPump::idle(),
        };
        Context::new(run, grant, Arc::new(worker))
    }

    /// Tells the handler to stop.
    pub fn cancel(&self) {
        self.context().stop().cancel();
    }

    /// All that the handler has given to [`Context::log`].
    pub fn log(&self) -> String {
        let mut log = self.log.lock().expect("nothing panics under this lock");
        log.extend(self.context().take_log().into_iter().flat_map(|chunk| chunk.entry.output).map(|piece| piece.text));
        log.clone()
    }

    /// What the handler has saved since this was last called.
    pub fn saved_state<T: DeserializeOwned>(&self) -> Option<T> {
        self.context().take_saved().map(|state| serde_json::from_str(state.as_str()).expect("it has to fit the type"))
    }
}
