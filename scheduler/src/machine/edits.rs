//! Putting, deleting, pausing and resuming jobs.

use tickwheel_common::{
    Span,
    api::{Change, Planned, Revision},
    job::Job,
};

use super::{
    Machine,
    entry::{Entry, JobKey},
    line::Line,
};
use crate::{
    command::{Command, Guard, Refusal, RefusalKind},
    progress,
    record::{Backlog, JobRecord, JobState, LineId},
};

impl Machine {
    pub(super) fn put(
        &mut self,
        key: JobKey,
        command: &Command,
        definition: &Job,
        guard: &Guard,
        dry_run: bool,
    ) -> Result<Change, Refusal> {
        let before = self.jobs[key].record.clone();
        let same_definition = before.as_ref().is_some_and(|before| before.definition == *definition);
        check(guard, &self.jobs[key], same_definition)?;
        let owner = guard.owner.clone().or_else(|| before.as_ref()?.owner.clone());
        if same_definition && before.as_ref().is_some_and(|before| before.owner == owner) {
            return Ok(Change::Unchanged);
        }
        // After a step back of the clock, an edit must not make due times that have already fired.
        let from =
            if before.is_some() { self.now.max(self.partition(self.jobs[key].partition).meta.clock) } else { self.now };
        // A dry run may come with calendars that are not stored, so its caller checks those.
        let calendars = (!dry_run).then(|| &**self.calendars(key));
        progress::check(self.jobs[key].plan(), definition, calendars, from)
            .map_err(|why| RefusalKind::Invalid.because(why))?;
        self.check_store_room()?;
        let change = if before.is_some() { Change::Updated } else { Change::Created };
        if dry_run {
            return Ok(change);
        }

        self.settle(key, self.now, |schedule| progress::keeps(definition, schedule) && !definition.paused);
        let entry = &mut self.jobs[key];
        entry.progress = progress::carry_over(entry.plan(), definition, from).as_slice().into();
        if before.is_none() {
            let expected_by = entry.state.extras().expected_by;
            entry.state = JobState::new(command.id as u64, entry.state.revision);
            // Redis may still have that of a job which this commit deletes.
            if expected_by.is_some() {
                (entry.state.extras_mut().expected_by, entry.state.extras_mut().expecting_since) =
                    (expected_by, self.now);
            }
        }
        if entry.state.extras().author_scope != command.by.scope {
            entry.state.extras_mut().author_scope = command.by.scope.clone();
        }
        if !same_definition {
            let writes =
                &mut self.partitions[usize::from(entry.partition)].as_mut().expect("the caller holds it").writes;
            if let Some(JobRecord { definition, updated_at, .. }) = before.clone() {
                let replaced_by = Some(command.by.name.clone());
                writes.revision(
                    &entry.name,
                    &Revision { revision: entry.state.revision, definition, since: updated_at, replaced_by },
                );
            }
            entry.state.revision += 1;
            let line = LineId::new(entry.state.revision, false);
            entry.lines.push(Line::new(line, definition.clone(), Backlog::default(), false));
        }
        let record = JobRecord {
            definition: definition.clone(),
            created_at: before.as_ref().map_or(self.now, |before| before.created_at),
            updated_at: self.now,
            owner,
            resumed: definition.paused && before.as_ref().is_some_and(|before| before.resumed),
            pause: before.and_then(|before| before.pause),
        };
        self.replace_record(key, Some(record));
        Ok(change)
    }

    pub(super) fn delete(
        &mut self,
        key: JobKey,
        command: &Command,
        guard: &Guard,
        force: bool,
    ) -> Result<Change, Refusal> {
        let entry = &self.jobs[key];
        check(guard, entry, false)?;
        if entry.state.extras().timers > 0 && !force {
            let (name, timers) = (&entry.name, entry.state.extras().timers);
            let message = format!("job {name} has pending timers ({timers}); cancel them, or delete it with --force");
            return Err(RefusalKind::Conflict.because(message));
        }
        self.settle(key, self.now, |_| false);
        self.drop_timers(key, command);
        self.jobs[key].progress.clear();
        self.partition(self.jobs[key].partition).writes.drop_revisions(&command.job);
        self.replace_record(key, None);
        Ok(Change::Deleted)
    }

    /// Pauses or resumes a job, now or later, in place of what was planned before.
    pub(super) fn switch(&mut self, key: JobKey, planned: Planned) -> Change {
        let (entry, later) = (&mut self.jobs[key], Some(planned.clone()).filter(|planned| planned.at > self.now));
        let (is_later, is_new_plan) = (later.is_some(), entry.state.extras().planned != later);
        if is_new_plan {
            (entry.state.extras_mut().planned, entry.state_changed) = (later, true);
            self.write_soon(key);
        }
        let is_switched = !is_later && self.set_pause(key, Planned { at: self.now + Span::MILLISECOND, ..planned });
        if is_switched || is_new_plan { Change::Updated } else { Change::Unchanged }
    }

    pub(super) fn follow_plan(&mut self, key: JobKey) {
        match self.jobs[key].planned_at() {
            Some(at) if at > self.now => self.wake(key, at),
            Some(_) => {
                let planned = self.jobs[key].state.extras_mut().planned.take().expect("it has a time");
                self.jobs[key].state_changed = true;
                self.write_soon(key);
                self.set_pause(key, planned);
            }
            None => {}
        }
    }

    /// It holds for the due times from `at` on. Returns whether it changes anything.
    fn set_pause(&mut self, key: JobKey, Planned { at, pause }: Planned) -> bool {
        let wanted = |record: &JobRecord| match &pause {
            Some(pause) => record.pause.as_ref().is_none_or(|before| before.stop != pause.stop),
            None => record.is_paused(),
        };
        let Some(record) = self.jobs[key].record.clone().filter(wanted) else { return false };
        self.settle(key, at - Span::MILLISECOND, |_| false);
        let resumed = record.definition.paused && (pause.is_none() || record.resumed);
        self.replace_record(key, Some(JobRecord { resumed, pause: pause.map(Box::new), ..record }));
        true
    }

    fn replace_record(&mut self, key: JobKey, record: Option<JobRecord>) {
        let entry = &mut self.jobs[key];
        let before = std::mem::replace(&mut entry.record, record);
        entry.record_changed.get_or_insert_with(|| Box::new(before.map(|before| before.definition)));
        entry.state_changed = true;
        entry.start_expecting(self.now);
        entry.lines.iter_mut().for_each(|line| line.stir(None));
        self.write_soon(key);
    }
}

fn check(guard: &Guard, entry: &Entry, unchanged: bool) -> Result<(), Refusal> {
    guard.check_owner(entry.record.as_ref().and_then(|record| record.owner.as_ref()), unchanged)?;
    if guard.only_new && entry.record.is_some() {
        return Err(
            RefusalKind::PreconditionFailed.because("a job of this name exists; edit that, or choose another name")
        );
    }
    let matches = |tags: &String| {
        entry.record.is_some() && tags.split(',').any(|tag| ["*", &entry.state.tag()].contains(&tag.trim()))
    };
    if guard.if_match.as_ref().is_some_and(|tags| !matches(tags)) {
        return Err(RefusalKind::PreconditionFailed
            .because("the job has changed since it was read; read it again and send its new ETag"));
    }
    Ok(())
}
