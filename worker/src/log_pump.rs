//! Sending logs to a scheduler, apart from the protocol's messages, so that no log holds those up.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::{Client, connection::State};
use tickwheel_common::{
    limits,
    logs::LogChunk,
    wire::{self, split_by_size},
};
use tokio::sync::{mpsc, oneshot};

use crate::log_buffer::LogBuffer;

/// How long output gathers, unless an attempt is waiting to end.
const GATHER: Duration = Duration::from_millis(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// An attempt ends without waiting longer than this for its log to be stored. The log is still sent.
const LAST_WAIT: Duration = Duration::from_secs(1);
/// While no scheduler stores logs, those of attempts past this many are dropped.
const MOST_WAITING: usize = 2 * limits::SLOTS as usize;
const LOGS_A_ROUND: usize = 256;

/// One attempt's log.
pub(crate) struct Log {
    blank: LogChunk,
    /// With whether the pump has been told of it.
    buffer: Mutex<(LogBuffer, bool)>,
}

/// A log that has something new and, if its attempt has ended, who waits for that to be stored.
type Call = (Arc<Log>, Option<oneshot::Sender<()>>);

#[derive(Clone)]
pub(crate) struct LogPump(mpsc::Sender<Call>);

impl Log {
    pub fn new(blank: LogChunk) -> Arc<Self> {
        Arc::new(Self { blank, buffer: Mutex::default() })
    }

    fn is_behind(&self) -> bool {
        self.buffer.lock().expect("nothing panics under this lock").0.is_behind()
    }

    pub fn take(&self, last: bool) -> Vec<LogChunk> {
        let (buffer, listed) = &mut *self.buffer.lock().expect("nothing panics under this lock");
        *listed = false;
        buffer.take(&self.blank, last)
    }
}

impl LogPump {
    /// The future sends logs until every clone of the pump has been dropped.
    pub fn new(client: Client, subject: String) -> (Self, impl Future<Output = ()>) {
        let (calls, called) = mpsc::channel(MOST_WAITING);
        let again = calls.downgrade();
        (Self(calls), pump(client, subject, called, again))
    }

    /// It sends nothing.
    pub fn idle() -> Self {
        Self(mpsc::channel(1).0)
    }

    pub fn change(&self, log: &Arc<Log>, change: impl FnOnce(&mut LogBuffer)) {
        let (buffer, listed) = &mut *log.buffer.lock().expect("nothing panics under this lock");
        change(buffer);
        *listed = *listed || self.0.try_send((log.clone(), None)).is_ok();
    }

    /// Waits until the log is stored, so that whoever sees the result can read all of it.
    pub async fn finish(&self, log: &Arc<Log>) {
        let (stored, wait) = oneshot::channel();
        let _dropped = self.0.try_send((log.clone(), Some(stored)));
        let _still_unsent = tokio::time::timeout(LAST_WAIT, wait).await;
    }
}

async fn pump(client: Client, subject: String, mut called: mpsc::Receiver<Call>, again: mpsc::WeakSender<Call>) {
    let mut calls = Vec::new();
    while called.recv_many(&mut calls, LOGS_A_ROUND).await > 0 {
        let gathering = async {
            while calls.len() < LOGS_A_ROUND
                && calls.iter().all(|(_, waiter)| waiter.is_none())
                && called.recv_many(&mut calls, LOGS_A_ROUND).await > 0
            {}
        };
        let _gathered = tokio::time::timeout(GATHER, gathering).await;
        calls.sort_by_key(|(_, waiter)| waiter.is_none());
        let chunks = calls.iter().flat_map(|(log, waiter)| log.take(waiter.is_some())).collect();
        let size = |chunk: &LogChunk| {
            400 + chunk.replaces.len() * 5 + chunk.entry.output.iter().map(|piece| 30 + piece.text.len()).sum::<usize>()
        };
        for batch in split_by_size(chunks, size).iter().filter(|batch| !batch.is_empty()) {
            let payload = wire::encode(batch);
            while !is_stored(&client, &subject, &payload).await {
                tokio::time::sleep(GATHER * 5).await;
            }
        }
        // Dropping a waiter wakes it.
        for (log, _waiter) in calls.drain(..) {
            if let Some(calls) = log.is_behind().then(|| again.upgrade()).flatten() {
                LogPump(calls).change(&log, |_| ());
            }
        }
    }
}

async fn is_stored(client: &Client, subject: &str, payload: &[u8]) -> bool {
    let request = async_nats::Request::new().timeout(Some(ANSWER_TIMEOUT)).payload(payload.to_vec().into());
    client.connection_state() == State::Connected && client.send_request(subject.to_owned(), request).await.is_ok()
}
