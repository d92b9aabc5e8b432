//! Counts by group and time, for the charts. Any replica adds to them, as they decide nothing.

use std::collections::BTreeMap;

use tickwheel_common::{Span, Timestamp};

use super::{Result, Store};

/// What the counts are kept by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Period {
    Minute,
    Hour,
    Day,
}

impl Period {
    pub const ALL: [Self; 3] = [Self::Minute, Self::Hour, Self::Day];

    /// Its length, and how many are shown.
    pub fn shape(self) -> (Span, i64) {
        match self {
            Self::Minute => (Span::from_secs(60), 60),
            Self::Hour => (Span::from_secs(3600), 48),
            Self::Day => (Span::from_secs(86_400), 60),
        }
    }
}

impl Store {
    fn tally_key(&self, length: Span, number: i64) -> String {
        self.keys.shared(&format!("tally:{length}:{number}"))
    }

    pub async fn add_to_tallies(&self, now: Timestamp, counts: &[(String, u64)]) -> Result<()> {
        let mut pipeline = redis::pipe();
        for (length, shown) in Period::ALL.map(Period::shape) {
            let key = self.tally_key(length, now.0 / length.0);
            for (field, count) in counts {
                pipeline.hincr(&key, field, count);
            }
            pipeline.pexpire(&key, length.0 * (shown + 1));
        }
        self.connection.pipeline(&pipeline).await
    }

    /// The latest periods, oldest first, each with its start.
    pub async fn tallies(&self, period: Period, now: Timestamp) -> Result<Vec<(Timestamp, BTreeMap<String, u64>)>> {
        let ((length, shown), mut pipeline) = (period.shape(), redis::pipe());
        let numbers = now.0 / length.0 + 1 - shown..=now.0 / length.0;
        for number in numbers.clone() {
            pipeline.hgetall(self.tally_key(length, number));
        }
        let counts: Vec<BTreeMap<String, u64>> = self.connection.pipeline(&pipeline).await?;
        Ok(numbers.map(|number| Timestamp(number * length.0)).zip(counts).collect())
    }
}
