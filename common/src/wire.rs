//! The messages between schedulers and workers. `docs/protocol.md` specifies them.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use smol_str::SmolStr;

use crate::{
    Json, Key, Name, ResultJson, StateJson, Timestamp, TraceParent,
    action::{Action, Capability},
    limits,
    run::{AttemptState, RunId},
    text::keywords,
};

/// The protocol version. New optional fields do not change it.
pub const VERSION: u32 = 1;

/// Identifies a process: random, and never used again.
pub type ProcessId = u64;
/// Identifies a claim within its worker process. Tokens rise.
pub type Token = u64;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    v: u32,
    body: T,
}

/// Encodes a message as a MessagePack map with the protocol version.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(&Envelope { v: VERSION, body: message }).expect("messages hold only encodable types")
}

/// Decodes what [`encode`] wrote, or says why it cannot.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(32);
    match Envelope::<T>::deserialize(&mut decoder).map_err(|cause| crate::shorten(&cause.to_string(), 200))? {
        Envelope { v: VERSION, body } => Ok(body),
        Envelope { v, .. } => Err(format!("protocol version {v}, where this release speaks {VERSION}")),
    }
}

/// Splits `items` into batches that each fit a NATS message.
pub fn split_by_size<T>(items: Vec<T>, size: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    if items.iter().map(&size).sum::<usize>() <= limits::MESSAGE_BYTES {
        return vec![items];
    }
    let (mut batches, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0);
    for item in items {
        if bytes > 0 && bytes + size(&item) > limits::MESSAGE_BYTES {
            batches.push(std::mem::take(&mut batch));
            bytes = 0;
        }
        bytes += size(&item);
        batch.push(item);
    }
    batches.push(batch);
    batches
}

/// A scheduler's message to workers.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    /// The sender, to which claims and results go first.
    pub replica: ProcessId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offer: Option<Offer>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// Claims that will not be granted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Token>,
    /// Results that need not be sent again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub confirmed: Vec<Token>,
    /// Attempts to stop.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<Token>,
    /// Asks for a heartbeat now.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub roll_call: bool,
    /// Asks the worker to finish what it has, and to end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drain: bool,
}

/// Runs that a worker may claim. It is only a hint.
#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    pub id: u64,
    pub needs: Capability,
    pub runs: Vec<RunId>,
}

/// Leave to start one attempt, with all that it needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub token: Token,
    /// The grant is void after this reading of the worker's own clock, as the attempt may have been given up by then.
    pub start_by: u64,
    pub attempt: u32,
    pub job: Name,
    pub scheduled_at: Timestamp,
    pub action: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub params: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// What the job has saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<StateJson>,
    /// The run whose `on_success` or `on_failure` made this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<RunId>,
    /// Set if what was claimed is one of several tasks of a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Box<TaskGrant>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Box<TraceParent>>,
    /// Set, to what was claimed, if an earlier process of this relay has had the grant. It must not be started again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited: Option<RunId>,
    /// For a relay, when the attempt was first granted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
}

/// Which task of which run a grant is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskGrant {
    pub run: RunId,
    pub step: Option<Name>,
    /// Its position among the shards, or among the items of a map, and their number.
    pub shard: u32,
    pub shards: u32,
    pub item: Option<Json>,
    /// The results of the steps that it comes after, by name.
    pub inputs: Option<ResultJson>,
}

impl Grant {
    /// At least the encoded size.
    pub fn size(&self) -> usize {
        let (item, inputs) = self.task.as_ref().map_or((None, None), |task| (task.item.as_ref(), task.inputs.as_ref()));
        let texts = [
            self.key.as_ref().map(Key::as_str),
            self.params.as_ref().map(Json::as_str),
            self.state.as_ref().map(Json::as_str),
            item.map(Json::as_str),
            inputs.map(Json::as_str),
        ];
        650 + self.action.size() + texts.into_iter().flatten().map(str::len).sum::<usize>()
    }
}

/// A worker's message to schedulers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub worker: ProcessId,
    /// Rises with each report, so that a delayed one does not replace newer figures.
    pub seq: u64,
    /// Milliseconds on the worker's monotonic clock.
    pub clock: u64,
    /// Slots that are neither claimed nor running.
    pub free: u32,
    /// Whether the worker is in its queue groups.
    pub listening: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<Answer>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Claim>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<Finish>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<Heartbeat>,
}

/// Closes an offer. Its runs that the same report does not claim are declined.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub offer: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declined: Option<Decline>,
}

keywords! {
    /// Why a worker did not claim all of an offer.
    Decline {
        Full = "full",
        Draining = "draining",
        Unable = "unable",
    }
}

/// A slot reserved for a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub run: RunId,
    pub token: Token,
}

/// How an attempt ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finish {
    pub run: RunId,
    pub token: Token,
    pub state: AttemptState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// JSON text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// When it ended, on the worker's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<u64>,
    /// The job's new saved state, as JSON text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save: Option<String>,
    /// The next attempt should start no sooner than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u64>,
    /// Another attempt would fail too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_good: bool,
}

impl Finish {
    pub fn new(run: RunId, token: Token, state: AttemptState) -> Self {
        Self { run, token, state, error: None, result: None, ended: None, save: None, wait_ms: None, for_good: false }
    }

    /// At least the encoded size.
    pub fn size(&self) -> usize {
        140 + [&self.error, &self.result, &self.save].into_iter().flatten().map(String::len).sum::<usize>()
    }
}

/// The tokens of a relay: a worker whose attempts run elsewhere, and so outlast its process.
///
/// From the top, one has a set bit, 23 bits that name the process, a counter, and the number of a slot.
pub mod relayed {
    use super::Token;

    pub const SLOTS: u32 = 1024;
    const PROCESS_SHIFT: u32 = 40;

    pub fn first(random: u64) -> Token {
        1 << 63 | random << PROCESS_SHIFT
    }

    pub fn is(token: Token) -> bool {
        token >> 63 == 1
    }

    pub fn process(token: Token) -> u64 {
        token >> PROCESS_SHIFT
    }

    /// No two attempts of one process have the same at one time.
    pub fn slot(token: Token) -> u32 {
        (token % u64::from(SLOTS)) as u32
    }
}

/// Who a worker is and everything that it holds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub profile: Profile,
    pub draining: bool,
    /// The worker's last message.
    pub gone: bool,
    /// Every token below this one that is in none of the lists is over.
    pub next_token: Token,
    pub claimed: Vec<Token>,
    pub running: Vec<Claim>,
    pub finished: Vec<Token>,
}

/// What a worker process can do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub name: SmolStr,
    pub groups: Vec<Name>,
    pub can_run: Vec<Capability>,
    pub slots: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_is_refused_by_number() {
        let bytes = rmp_serde::to_vec_named(&Envelope { v: 2, body: Orders::default() }).unwrap();
        assert!(decode::<Orders>(&bytes).unwrap_err().contains("protocol version 2"));
    }

    #[test]
    fn deep_nesting_is_refused_without_exhausting_the_stack() {
        let mut bytes = b"\x81\xa1x".to_vec();
        bytes.resize(500_000, 0x91);
        assert!(decode::<Report>(&bytes).is_err());
    }

    #[test]
    fn batches_fit_a_message_and_keep_their_order() {
        let batches = split_by_size((0..20).collect(), |_| 200_000);
        assert!(batches.iter().all(|batch| batch.len() == 2));
        assert_eq!(batches.concat(), (0..20).collect::<Vec<_>>());
    }
}
