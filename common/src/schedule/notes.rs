//! What users may not expect of a schedule.

use super::{Rule, Schedule};
use crate::{Span, Timestamp};

impl Schedule {
    /// A sentence for a misleading expression, for each clock change from `after` to `shown`, and on to `until` for each that meets a due time.
    pub fn notes(&self, after: Timestamp, shown: Timestamp, until: Timestamp) -> Vec<String> {
        // A time that is about to be repeated lies before its change.
        let until = (until.max(shown) + Span::from_secs(7200)).min(after + Span::from_secs(5 * 366 * 86_400));
        let next = |from| self.zone.change_between(from, until);
        let changes = std::iter::successors(next(after), |&change| next(change));
        let notes = changes.filter_map(|change| {
            let second = change.0 / 1000;
            let shift = Span::from_secs(self.zone.offset(second) - self.zone.offset(second - 1));
            let new = self.zone.local(change).naive_local();
            let old = new - chrono::TimeDelta::milliseconds(shift.0);
            let effect = self.effect(change, shift).or((change <= shown).then_some(""))?;
            let way = if shift.0 > 0 { "forward" } else { "back" };
            Some(format!(
                "on {} the clocks in {} go {way} from {} to {}{effect}",
                old.format("%a %Y-%m-%d"),
                self.zone,
                old.format("%H:%M"),
                new.format("%H:%M")
            ))
        });
        let step = if let Rule::Cron(cron) = &self.rule { cron.note() } else { None };
        step.into_iter().chain(notes).collect()
    }

    fn effect(&self, change: Timestamp, shift: Span) -> Option<&'static str> {
        let before = change - Span::MILLISECOND;
        let is_due = |after, until| self.rule.follows_local_time() && self.count(after, until) > 0;
        match shift.0 {
            1.. => is_due(before, change).then_some("; there is one run at that jump, and none in between"),
            _ if !is_due(before + shift, before) => None,
            _ if is_due(before, before - shift) => Some("; it runs in both passes of the repeated time"),
            _ => Some("; it runs only in the first pass of the repeated time"),
        }
    }
}
