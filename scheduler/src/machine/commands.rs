//! Carrying out commands.

use std::sync::Arc;

use tickwheel_common::{
    Json, Key, Span,
    api::{Change, Pause, Refused, Triggered},
    job::Job,
    run::{Origin, Run},
};

use super::{
    KeyUses, Load, Machine, Output, Ticket,
    entry::{Entry, JobKey, Line},
};
use crate::{
    command::{Action, Command, Done, Guard, Outcome, Refusal, RefusalKind, Reply, Request},
    record::{Backlog, JobRecord, JobState, KeyUse, Receipt},
};

/// A receipt outlasts its request's deadline by this much, in case the clock steps back.
const RECEIPT_MARGIN: Span = Span::from_secs(10);
/// One load brings what about this many commands need.
const COMMANDS_A_LOAD: usize = 2000;
/// JetStream has already confirmed a published trigger, so it gets this many times the room before it has to wait.
const FEED_HEADROOM: u64 = 10;

fn key_of(command: &Command) -> Option<&Key> {
    if let Action::Trigger { key, .. } = &command.action { key.as_ref() } else { None }
}

impl Machine {
    pub(super) fn on_request(&mut self, ticket: Ticket, request: Arc<Request>) {
        let (number, count) = (request.partition, self.partitions.len() as u16);
        let held = self.partitions.get_mut(usize::from(number)).and_then(Option::as_mut);
        match held.filter(|held| !held.is_leaving() && !held.is_stalled(self.elapsed)) {
            Some(partition) if request.commands.iter().all(|command| command.job.partition(count) == number) => {
                partition.requests.push_back((ticket, request));
                if partition.loaded && partition.requests.len() == 1 {
                    self.carry_out_requests(number, 0, &KeyUses::new());
                }
            }
            _ => self.outputs.push(Output::Reply(ticket, Reply::Elsewhere(self.leases.holder(number)))),
        }
    }

    /// Adds what waiting requests need to `load`, and says for how many.
    pub(super) fn list_request_needs(&self, number: u8, load: &mut Load) -> usize {
        let (mut requests, mut commands) = (0, 0);
        for (_, request) in self.partitions[usize::from(number)].iter().flat_map(|partition| &partition.requests) {
            if commands >= COMMANDS_A_LOAD {
                break;
            }
            (requests, commands) = (requests + 1, commands + request.commands.len());
            for command in &request.commands {
                if !self.names.contains_key(&command.job) && load.jobs.last() != Some(&command.job) {
                    load.jobs.push(command.job.clone());
                }
                load.keys.extend(key_of(command).map(|key| (command.job.clone(), key.clone())));
            }
        }
        requests
    }

    /// Carries out the first `loaded` requests, for which `keys` were just read, and then any that need nothing read.
    pub(super) fn carry_out_requests(&mut self, number: u8, loaded: usize, keys: &KeyUses) {
        for done in 0.. {
            let partition = self.partitions[usize::from(number)].as_mut().expect("the caller holds it");
            let at_hand = |command: &Command| key_of(command).is_none() && self.names.contains_key(&command.job);
            let ready = partition
                .requests
                .front()
                .is_some_and(|(_, request)| done < loaded || request.commands.iter().all(at_hand));
            if !ready || partition.is_leaving() {
                return;
            }
            let Some((ticket, request)) = partition.requests.pop_front() else { return };
            let outcomes = match partition.receipts.get(&request.id) {
                Some(first_answer) => first_answer.clone(),
                None if self.now > request.deadline => {
                    self.outputs.push(Output::Reply(ticket, Reply::Elsewhere(None)));
                    continue;
                }
                None => self.carry_out_request(&request, keys),
            };
            let elapsed = self.elapsed;
            let partition = self.partition(number);
            partition.mail.replies.push((ticket, outcomes));
            partition.commit_by(elapsed);
        }
    }

    fn carry_out_request(&mut self, request: &Request, keys: &KeyUses) -> Vec<Outcome> {
        let mut outcomes: Vec<Outcome> = Vec::with_capacity(request.commands.len());
        for command in &request.commands {
            outcomes.push(match (command.feed, outcomes.last()) {
                // A feed stops at an entry that has to wait, or the mark would pass it.
                (Some(_), Some(Err(blocked))) => Err(blocked.clone()),
                (Some(_), _) => self.carry_out_fed(request.partition, command, keys),
                (None, _) => self.carry_out(command, keys),
            });
        }
        if request.commands.iter().any(|command| command.feed.is_none()) {
            let receipt = Receipt {
                request: request.id,
                keep_until: request.deadline + RECEIPT_MARGIN,
                outcomes: outcomes.clone(),
            };
            let partition = self.partition(request.partition);
            partition.keep_receipt(receipt.clone());
            partition.new_receipts.push(receipt);
        }
        outcomes
    }

    /// A feed has no caller to refuse, so what can never succeed is set aside.
    fn carry_out_fed(&mut self, number: u8, command: &Command, keys: &KeyUses) -> Outcome {
        let Some(position) = command.feed.filter(|&position| !self.partition(number).meta.marks.have_passed(position))
        else {
            return Ok(Done::Settled);
        };
        let (outcome, at) = (self.carry_out(command, keys), self.now);
        let partition = self.partition(number);
        match outcome {
            Err(refusal) if refusal.is_passing() => return Err(refusal),
            Err(refusal) => {
                let (key, body) = match &command.action {
                    Action::Reject { key, body, .. } => (key.clone(), body.clone()),
                    Action::Put { definition, .. } => (None, definition.source().to_owned()),
                    Action::Trigger { params, key } => {
                        (key.as_ref().map(Key::to_string), params.as_ref().map(Json::to_string).unwrap_or_default())
                    }
                    Action::Delete { .. } | Action::Pause { .. } | Action::Resume => (None, String::new()),
                };
                let source = format!("{position} for job {}", command.job);
                partition.meta.refused += 1;
                if partition.meta.refused.is_power_of_two() {
                    tracing::warn!("set aside {source}: {refusal}");
                }
                partition.writes.refused(&Refused { at, source, error: refusal.message, key, body });
            }
            Ok(_) => {}
        }
        partition.meta.marks.pass(position);
        partition.meta_changed = true;
        Ok(Done::Settled)
    }

    fn carry_out(&mut self, command: &Command, keys: &KeyUses) -> Outcome {
        let key = self.names[&command.job];
        let outcome = match &command.action {
            Action::Reject { error, .. } => Err(RefusalKind::Invalid.because(error)),
            Action::Put { definition, guard, dry_run } => {
                self.put(key, command, definition, guard, *dry_run).map(Done::Changed)
            }
            _ if self.jobs[key].record.is_none() => Err(Refusal::no_such_job(&command.job)),
            Action::Delete { guard } => self.delete(key, guard).map(Done::Changed),
            Action::Pause { by } => {
                Ok(Done::Changed(self.set_pause(key, Some(Pause { by: by.clone(), at: self.now }))))
            }
            Action::Resume => Ok(Done::Changed(self.set_pause(key, None))),
            Action::Trigger { params, .. } => self.trigger(key, command, params.as_ref(), keys).map(Done::Triggered),
        };
        self.service(key);
        outcome
    }

    fn put(
        &mut self,
        key: JobKey,
        command: &Command,
        definition: &Arc<Job>,
        guard: &Guard,
        dry_run: bool,
    ) -> Result<Change, Refusal> {
        let entry = &self.jobs[key];
        check(guard, entry)?;
        let before = entry.record.clone();
        let owner = guard.owner.clone().or_else(|| before.as_ref()?.owner.clone());
        let same_definition = before.as_ref().is_some_and(|before| before.definition == *definition);
        if same_definition && before.as_ref().is_some_and(|before| before.owner == owner) {
            return Ok(Change::Unchanged);
        }
        let same_schedule = before.as_ref().is_some_and(|before| before.definition.schedule == definition.schedule);
        // After a step back of the clock, an edit must not make due times that have already fired.
        let from = if before.is_some() { self.now.max(self.partition(entry.partition).meta.clock) } else { self.now };
        let first_due = definition.schedule.as_ref().map(|schedule| schedule.next(from));
        if first_due == Some(None) && !same_schedule {
            return Err(RefusalKind::Invalid.because(format!(
                "the schedule has no due time after {from}, so it would never fire; correct it or remove it"
            )));
        }
        self.check_store_room()?;
        let change = if before.is_some() { Change::Updated } else { Change::Created };
        if dry_run {
            return Ok(change);
        }

        self.settle(key, same_schedule && !definition.paused);
        let entry = &mut self.jobs[key];
        if before.is_none() {
            let revision = entry.state.revision;
            entry.state = JobState {
                incarnation: command.id as u64,
                revision,
                first_revision: revision + 1,
                ..JobState::default()
            };
        }
        if !same_definition {
            entry.state.revision += 1;
            entry.lines.push(Line::new(entry.state.revision, definition.clone(), Backlog::default(), false));
        }
        if !same_schedule {
            entry.next_due = first_due.flatten();
        }
        let resumed = definition.paused && before.as_ref().is_some_and(|before| before.resumed);
        let record = JobRecord {
            definition: definition.clone(),
            updated_at: self.now,
            owner,
            pause: before.and_then(|before| before.pause),
            resumed,
        };
        self.replace_record(key, Some(record));
        Ok(change)
    }

    fn delete(&mut self, key: JobKey, guard: &Guard) -> Result<Change, Refusal> {
        check(guard, &self.jobs[key])?;
        self.settle(key, false);
        self.jobs[key].next_due = None;
        self.replace_record(key, None);
        Ok(Change::Deleted)
    }

    fn set_pause(&mut self, key: JobKey, pause: Option<Pause>) -> Change {
        let wanted = |record: &JobRecord| if pause.is_some() { record.pause.is_none() } else { record.is_paused() };
        let Some(record) = self.jobs[key].record.clone().filter(wanted) else { return Change::Unchanged };
        self.settle(key, false);
        self.replace_record(
            key,
            Some(JobRecord { resumed: pause.is_none() && record.definition.paused, pause, ..record }),
        );
        Change::Updated
    }

    fn replace_record(&mut self, key: JobKey, record: Option<JobRecord>) {
        let entry = &mut self.jobs[key];
        (entry.record, entry.record_changed, entry.state_changed) = (record, true, true);
        self.write_soon(key);
    }

    fn trigger(
        &mut self,
        key: JobKey,
        command: &Command,
        params: Option<&Json>,
        keys: &KeyUses,
    ) -> Result<Triggered, Refusal> {
        let (number, incarnation) = (self.jobs[key].partition, self.jobs[key].state.incarnation);
        let keyed = key_of(command).map(|key| (command.job.clone(), key.clone()));
        if let Some(keyed) = &keyed {
            let mut uses =
                self.partition(number).new_keys.get(keyed).into_iter().chain(keys.get(keyed).into_iter().flatten());
            if let Some(first) = uses.find(|used| used.incarnation == incarnation) {
                return Ok(Triggered { run: first.run, repeated: true });
            }
        }
        self.check_store_room()?;
        let entry = &self.jobs[key];
        let limit = self.tuning.max_queued.saturating_mul(if command.feed.is_some() { FEED_HEADROOM } else { 1 });
        if entry.lines.iter().map(|line| line.stored.weight + line.unstored.weight).sum::<u64>() >= limit {
            return Err(RefusalKind::Full.because(format!(
                "the queue of job {} is full; add workers or resume the job, and try again",
                entry.name
            )));
        }
        let run = Run {
            scheduled_at: command.issued_at.min(self.now),
            key: key_of(command).cloned(),
            params: params.cloned(),
            ..entry.new_run(Origin::Trigger, command.issued_at, command.id)
        };
        let id = run.id;
        self.partition(number).new_keys.extend(keyed.map(|keyed| (keyed, KeyUse { incarnation, run: id })));
        self.open_run(key, run);
        self.write_soon(key);
        Ok(Triggered { run: id, repeated: false })
    }

    fn check_store_room(&self) -> Result<(), Refusal> {
        if self.store_full {
            return Err(RefusalKind::Full
                .because("Redis is over 90% of its maxmemory, so new work is refused; give it more memory"));
        }
        Ok(())
    }
}

fn check(guard: &Guard, entry: &Entry) -> Result<(), Refusal> {
    if let Some(owner) = entry.record.as_ref().and_then(|record| record.owner.as_ref())
        && guard.respect_owner
        && guard.owner.as_ref() != Some(owner)
    {
        return Err(RefusalKind::Conflict.because(format!(
            "it belongs to the owner {owner}; apply it with `--owner {owner}`, or choose another name"
        )));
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
