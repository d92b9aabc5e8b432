//! A partition's copy of the calendars.

use std::sync::Arc;

use tickwheel_common::{api::Change, schedule::Calendars};

use super::{Machine, entry::JobKey};
use crate::command::{CalendarCommand, Done, Outcome};

impl Machine {
    pub(super) fn calendars(&self, key: JobKey) -> &Arc<Calendars> {
        let partition = self.partitions[usize::from(self.jobs[key].partition)].as_ref();
        &partition.expect("jobs and runs leave memory with their partition").calendars
    }

    pub(super) fn change_calendars(&mut self, number: u8, command: &CalendarCommand) -> Outcome {
        let current = &self.partition(number).calendars;
        let (calendars, changes) = match command {
            CalendarCommand::Adopt(newer) => ((newer.revision > current.revision).then(|| newer.clone()), Vec::new()),
            CalendarCommand::Edit(edit) => {
                let (edited, changes) = edit.applied_to(current)?;
                (changes.iter().any(|&change| change != Change::Unchanged).then(|| Arc::new(edited)), changes)
            }
        };
        if let Some(calendars) = calendars {
            self.adopt(number, calendars);
        }
        Ok(Done::Calendars(changes))
    }

    /// A calendar is asked only when a time is due, so a job has nothing to update. But what has passed is settled
    /// first, or a change would fire for the past.
    fn adopt(&mut self, number: u8, calendars: Arc<Calendars>) {
        let concerned = self.jobs.iter().filter(|(_, entry)| {
            entry.partition == number
                && !entry.is_paused()
                && entry.plan().is_some_and(|plan| plan.job.calendars().next().is_some())
                && entry.pending().any(|(_, due, _)| due <= self.now)
        });
        let concerned: Vec<_> = concerned.map(|(key, _)| key).collect();
        for &key in &concerned {
            self.settle(key, self.now, |_| true);
            self.write_soon(key);
        }
        let partition = self.partition(number);
        partition.writes.calendars(&calendars);
        partition.calendars = calendars;
        concerned.into_iter().for_each(|key| self.service(key));
    }
}
