//! The work that the simulation and the fault run both put through tickwheel, and the audit of what became of it.
//!
//! The audit reads only what handlers and callers noted themselves.

mod audit;
mod callers;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tickwheel_common::{
    Span, Timestamp,
    run::{AttemptState, Run, RunId},
};

pub use self::callers::{Answer, Ask, Caller, Door};

pub const TICK: Span = Span(1000);
/// What every attempt returns, and so the items of the map step.
pub const RESULT: &str = "[1,2,3]";

/// One of the jobs, and what the promises say about it.
pub struct Kind {
    pub name: &'static str,
    /// Its definition, without what it runs.
    terms: &'static str,
    pub takes_ms: u64,
    /// How many attempts may run at once, in all and for one tenant.
    most_at_once: [usize; 2],
    /// Its tasks, as a step and a number of shards. None if its own policy may skip or stop a run.
    tasks: &'static [(&'static str, u32)],
}

const NO_LIMIT: usize = usize::MAX;
const PLAIN: Kind = Kind { name: "plain", terms: "{}", takes_ms: 10, most_at_once: [NO_LIMIT; 2], tasks: &[("", 1)] };
const ALONE: Kind = Kind { most_at_once: [1, 1], tasks: &[], ..PLAIN };

/// The first attempt of `flaky` fails.
pub const KINDS: [Kind; 15] = [
    PLAIN,
    Kind { name: "tick", terms: r#"{"every": "1s", "misfire": "all", "overlap": "allow"}"#, ..PLAIN },
    Kind { name: "serial", terms: r#"{"every": "1s", "misfire": "all"}"#, takes_ms: 50, tasks: PLAIN.tasks, ..ALONE },
    Kind {
        name: "skipping",
        terms: r#"{"every": "1s", "overlap": "skip", "misfire_after": "2s"}"#,
        takes_ms: 1200,
        ..ALONE
    },
    Kind { name: "replacing", terms: r#"{"overlap": "replace"}"#, takes_ms: 1500, ..ALONE },
    Kind { name: "long", takes_ms: 7000, ..PLAIN },
    Kind { name: "flaky", terms: r#"{"retries": 1, "backoff": "200ms"}"#, ..PLAIN },
    Kind { name: "fragile", terms: r#"{"on_lost": "fail"}"#, takes_ms: 400, ..PLAIN },
    Kind {
        name: "limited",
        terms: r#"{"concurrency": 2, "per": {"param": "tenant", "concurrency": 1}}"#,
        takes_ms: 150,
        most_at_once: [2, 1],
        ..PLAIN
    },
    Kind { name: "rated", terms: r#"{"rate": "3/s", "priority": 1}"#, ..PLAIN },
    Kind { name: "routed", terms: r#"{"route": "round_robin"}"#, ..PLAIN },
    Kind { name: "everywhere", terms: r#"{"route": "broadcast"}"#, tasks: &[], ..PLAIN },
    Kind { name: "sharded", terms: r#"{"shards": 3}"#, takes_ms: 100, tasks: &[("", 3)], ..PLAIN },
    Kind {
        name: "graph",
        terms: r#"{"on_success": "child", "steps": {"list": {}, "side": {}, "each": {"map": "list"}, "join": {"after": ["each", "side"]}}}"#,
        tasks: &[("list", 1), ("side", 1), ("each", 3), ("join", 1)],
        ..PLAIN
    },
    Kind { name: "child", ..PLAIN },
];

impl Kind {
    /// Callers make further jobs, which are plain.
    pub fn of(job: &str) -> &'static Self {
        KINDS.iter().find(|kind| kind.name == job).unwrap_or(&KINDS[0])
    }

    pub fn is_scheduled(&self) -> bool {
        self.terms.contains("every")
    }

    /// `action` has the fields that say what it runs. Its schedule counts from `start`.
    pub fn definition(&self, action: &Value, start: Timestamp) -> Value {
        let mut job: Value = serde_json::from_str(self.terms).unwrap();
        if self.is_scheduled() {
            job["start"] = json!(start);
        }
        let add = |to: &mut Value| to.as_object_mut().unwrap().extend(action.as_object().unwrap().clone());
        match job.get_mut("steps") {
            Some(steps) => steps.as_object_mut().unwrap().values_mut().for_each(add),
            None => add(&mut job),
        }
        job
    }
}

/// What a handler noted of one attempt.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub job: String,
    pub run: RunId,
    pub step: String,
    pub shard: u32,
    pub number: u32,
    pub worker: String,
    pub scheduled_at: Timestamp,
    pub params: Params,
    pub parent: Option<RunId>,
    pub started: Timestamp,
    /// When, and whether it succeeded.
    pub ended: Option<(Timestamp, bool)>,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Params {
    /// The order that it fills. Zero is none.
    pub order: u64,
    pub tenant: u8,
}

impl Params {
    pub fn read(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }
}

/// What a caller may count on, from the answers that it got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Once,
    /// It got no answer.
    AtMostOnce,
    Never,
}

#[derive(Debug)]
pub struct Order {
    pub job: String,
    pub fate: Fate,
    pub not_before: Timestamp,
    /// How a trigger was confirmed, for the report of its loss.
    pub answer: Option<String>,
}

/// All that was noted outside tickwheel, on a clock that never steps.
#[derive(Default)]
pub struct Ledger {
    pub attempts: Vec<Attempt>,
    pub orders: BTreeMap<u64, Order>,
    /// The time of each order that is a timer.
    pub timers: BTreeMap<u64, Timestamp>,
    /// Each worker that was killed, or silenced for long enough to count as lost, and from when until when.
    pub disturbances: Vec<(String, Timestamp, Timestamp)>,
    /// The due times that have to run.
    pub schedules: (Timestamp, Timestamp),
    /// The most by which the schedulers' clock has been ahead.
    pub clock_ahead: Span,
    /// Answers that cannot both be true.
    pub contradictions: Vec<String>,

    /// The one thing that tickwheel is asked: the runs that it gave up for their lost attempts, as their jobs allow.
    given_up: Vec<Run>,
}

impl Ledger {
    pub fn with_schedules(schedules: (Timestamp, Timestamp)) -> Self {
        Self { schedules, ..Self::default() }
    }

    pub fn take_in_failures(&mut self, failed: Vec<Run>) {
        let may_give_up = |run: &Run| {
            let attempts = run.attempts.iter().chain(run.tasks.iter().flat_map(|task| &task.attempts));
            attempts.filter(|it| it.state == AttemptState::Lost).count()
                >= if run.job.as_str() == "fragile" { 1 } else { 5 }
        };
        self.given_up = failed.into_iter().filter(may_give_up).collect();
    }

    pub fn given_up(&self) -> usize {
        self.given_up.len()
    }
}

/// The number in a variable, which the long form of a test sets.
pub fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}
