//! Parsed forms that many jobs have in common, kept once.

use quick_cache::{Weighter, sync::Cache};

/// What is kept of one kind for texts that may come again.
const MOST_BYTES: u64 = 32 << 20;
/// About what a parsed form takes beside its text.
const LEAST_BYTES: u64 = 1024;

#[derive(Clone)]
struct ByLength;

impl<T> Weighter<String, T> for ByLength {
    fn weight(&self, text: &String, _: &T) -> u64 {
        LEAST_BYTES + 4 * text.len() as u64
    }
}

pub(crate) struct Shared<T>(Cache<String, T, ByLength>);

impl<T: Clone> Shared<T> {
    pub fn new() -> Self {
        Self(Cache::with_weighter((MOST_BYTES / LEAST_BYTES) as usize, MOST_BYTES, ByLength))
    }

    pub fn of<E>(&self, text: &str, parse: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.0.get_or_insert_with(text, parse)
    }
}
