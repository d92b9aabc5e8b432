//! Bringing executors' results to their attempts, and knowing when they are safe.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use quick_cache::unsync::Cache;
use tokio::{sync::SetOnce, time::Instant};

use crate::protocol::Outcome;

const MOST_UNCLAIMED: usize = 20_000;
const MOST_REMEMBERED: usize = 200_000;
/// By then schedulers have given up any attempt that no gateway has inherited.
const UNCLAIMED_FOR_GOOD: Duration = Duration::from_mins(10);

pub(crate) struct Entry {
    /// The first counts.
    pub outcome: SetOnce<Outcome>,
    /// A scheduler has recorded the end of the attempt.
    pub settled: SetOnce<()>,
    since: Instant,
}

/// What there is to do about a result.
pub(crate) enum Standing {
    Settled,
    /// Its attempt is here.
    Open(Arc<Entry>),
    /// Its attempt may be with a sibling, or yet to be inherited.
    Unclaimed(Arc<Entry>),
}

/// All by log id.
struct Books {
    /// Each with its executor.
    open: HashMap<i64, (u64, Arc<Entry>)>,
    unclaimed: Cache<i64, Arc<Entry>>,
    settled: Cache<i64, ()>,
}

pub(crate) struct Ledger(Mutex<Books>);

impl Default for Ledger {
    fn default() -> Self {
        Self(
            Books { open: HashMap::new(), unclaimed: Cache::new(MOST_UNCLAIMED), settled: Cache::new(MOST_REMEMBERED) }
                .into(),
        )
    }
}

fn new_entry() -> Arc<Entry> {
    Arc::new(Entry { outcome: SetOnce::new(), settled: SetOnce::new(), since: Instant::now() })
}

impl Ledger {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub fn open(&self, executor: u64, log_id: i64) -> Arc<Entry> {
        let mut books = self.books();
        let entry = books.unclaimed.remove(&log_id).map_or_else(new_entry, |(_, entry)| entry);
        books.open.insert(log_id, (executor, entry.clone()));
        entry
    }

    pub fn deliver(&self, outcome: Outcome) -> Standing {
        let (mut books, id) = (self.books(), outcome.log_id);
        if let Some((_, entry)) = books.open.get(&id) {
            let _repeated = entry.outcome.set(outcome);
            return Standing::Open(entry.clone());
        }
        let entry = books.unclaimed.get(&id).cloned().unwrap_or_else(new_entry);
        if books.settled.contains_key(&id) || entry.since.elapsed() > UNCLAIMED_FOR_GOOD {
            return Standing::Settled;
        }
        let _repeated = entry.outcome.set(outcome);
        books.unclaimed.insert(id, entry.clone());
        Standing::Unclaimed(entry)
    }

    pub fn settle(&self, log_id: i64) {
        let mut books = self.books();
        let entry =
            books.open.remove(&log_id).map(|(_, entry)| entry).or_else(|| Some(books.unclaimed.remove(&log_id)?.1));
        entry.map(|entry| entry.settled.set(()));
        books.settled.insert(log_id, ());
    }

    pub fn of_executor(&self, executor: u64) -> Vec<Arc<Entry>> {
        self.books().open.values().filter(|(own, _)| *own == executor).map(|(_, entry)| entry.clone()).collect()
    }

    /// Leaves an executor's attempts to whoever inherits them, and gives the results that are not recorded yet.
    pub fn release(&self, executor: u64) -> Vec<Outcome> {
        let Books { open, unclaimed, .. } = &mut *self.books();
        let ended = open.extract_if(|_, (own, _)| *own == executor).filter_map(|(id, (_, entry))| {
            let outcome = entry.outcome.get()?.clone();
            unclaimed.insert(id, entry);
            Some(outcome)
        });
        ended.collect()
    }
}
