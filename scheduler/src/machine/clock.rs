//! Redis's time, carried forward on the monotonic clock.

use std::time::Duration;

use tickwheel_common::{Span, Timestamp};

#[derive(Default)]
pub(super) struct Clock {
    /// Redis's time when the monotonic clock read zero.
    origin: Duration,
    /// How far Redis's clock is ahead of this host's.
    pub skew: Span,
    /// The skew is too large to tell which clock is right.
    pub distrusted: bool,
}

impl Clock {
    pub fn time_at(&self, elapsed: Duration) -> Timestamp {
        Timestamp((self.origin + elapsed).as_millis() as i64)
    }

    pub fn elapsed_at(&self, time: Timestamp) -> Duration {
        Span(time.0).to_duration().saturating_sub(self.origin)
    }

    /// Takes in that Redis's clock read `redis` between `asked_at` and `answered_at`, when this host's read `local`.
    pub fn observe(
        &mut self,
        [asked_at, answered_at]: [Duration; 2],
        redis: Duration,
        local: Timestamp,
        most_skew: Duration,
    ) {
        let (earliest, latest) = (redis.saturating_sub(answered_at), redis.saturating_sub(asked_at));
        // A slow answer leaves a wide range, and only a skew that holds over all of it counts.
        let skew_from = |origin: Duration| Timestamp((origin + answered_at).as_millis() as i64) - local;
        self.skew = Span(0).clamp(skew_from(earliest), skew_from(latest));
        self.distrusted = Span(self.skew.0.abs()).to_duration() > most_skew;
        // Of the possible origins the earliest is taken, so that nothing fires before its time.
        if !self.distrusted && !(earliest..=latest).contains(&self.origin) {
            self.origin = earliest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observe(clock: &mut Clock, asked: u64, answered: u64, redis: u64, local: i64) {
        clock.observe(
            [asked, answered].map(Duration::from_millis),
            Duration::from_millis(redis),
            Timestamp(local),
            Duration::from_secs(5),
        );
    }

    #[test]
    fn never_runs_ahead_and_ignores_a_slow_answer() {
        let mut clock = Clock::default();
        observe(&mut clock, 100, 102, 1_000_101, 1_000_102);
        assert_eq!(clock.time_at(Duration::from_millis(200)), Timestamp(1_000_199));
        observe(&mut clock, 300, 20_300, 1_000_300, 1_020_300);
        assert_eq!((clock.time_at(Duration::from_millis(200)), clock.distrusted), (Timestamp(1_000_199), false));
    }

    #[test]
    fn a_jump_of_one_clock_is_not_followed() {
        let mut clock = Clock::default();
        observe(&mut clock, 100, 100, 1_000_100, 1_000_100);
        observe(&mut clock, 200, 200, 4_600_200, 1_000_200);
        assert_eq!((clock.time_at(Duration::from_millis(200)), clock.distrusted), (Timestamp(1_000_200), true));
        observe(&mut clock, 300, 300, 4_600_300, 4_600_300);
        assert_eq!((clock.time_at(Duration::from_millis(300)), clock.distrusted), (Timestamp(4_600_300), false));
    }
}
