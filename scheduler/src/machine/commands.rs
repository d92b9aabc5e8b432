//! Carrying out commands.

use std::sync::Arc;

use tickwheel_common::{
    Json, Key, Span,
    api::{Pause, Planned, Refused},
};

use super::{Found, Load, Machine, Output, Ticket, triggers::remembered_key};
use crate::{
    command::{Action, Command, Done, Outcome, Refusal, RefusalKind, Reply, Request},
    record::{KeyKind, Receipt},
};

/// A receipt outlasts its request's deadline by this much, in case the clock steps back.
const RECEIPT_MARGIN: Span = Span::from_secs(10);
/// One load brings what about this many commands need.
const COMMANDS_A_LOAD: usize = 2000;

/// The keys of the timers that a command concerns.
fn timer_keys(command: &Command) -> impl Iterator<Item = &Key> {
    let (set, cancelled) = match &command.action {
        Action::SetTimers(timers) => (&timers[..], &[][..]),
        Action::CancelTimers(keys) => (&[][..], &keys[..]),
        _ => Default::default(),
    };
    set.iter().map(|timer| &timer.key).chain(cancelled)
}

impl Machine {
    pub(super) fn on_request(&mut self, ticket: Ticket, request: Arc<Request>) {
        let (number, count) = (request.partition, self.partitions.len() as u16);
        let held = self.partitions.get_mut(usize::from(number)).and_then(Option::as_mut);
        match held.filter(|held| !held.is_leaving() && !held.is_stalled(self.elapsed)) {
            Some(partition) if request.commands.iter().all(|command| command.job.partition(count) == number) => {
                partition.requests.push_back((ticket, request));
                if partition.loaded && partition.requests.len() == 1 {
                    self.carry_out_requests(number, 0, &Found::default());
                }
            }
            _ => self.outputs.push(Output::Reply(ticket, Reply::Elsewhere(self.leases.holder(number)))),
        }
    }

    /// Adds what waiting requests need to `load`, and says for how many.
    pub(super) fn list_request_needs(&self, number: u8, load: &mut Load) -> usize {
        let (mut requests, mut commands) = (0, 0);
        for (_, request) in self.partitions[usize::from(number)].iter().flat_map(|partition| &partition.requests) {
            if commands.max(load.keys.len()) >= COMMANDS_A_LOAD {
                break;
            }
            (requests, commands) = (requests + 1, commands + request.commands.len());
            for command in &request.commands {
                if !self.names.contains_key(&command.job) && load.jobs.last() != Some(&command.job) {
                    load.jobs.push(command.job.clone());
                }
                load.keys.extend(remembered_key(command));
                match &command.action {
                    Action::Cancel(run) => load.runs.push(*run),
                    Action::Retry(run) if !run.steps.is_empty() => load.tasks.push((**run).clone()),
                    _ => {}
                }
                if timer_keys(command).next().is_some() {
                    load.keys.extend(timer_keys(command).map(|key| (command.job.clone(), KeyKind::Timer, key.clone())));
                    load.timers.entry(command.job.clone()).or_default().extend(timer_keys(command).cloned());
                }
            }
        }
        requests
    }

    /// Carries out the first `loaded` requests, for which `found` was just read, and then any that need nothing read.
    pub(super) fn carry_out_requests(&mut self, number: u8, loaded: usize, found: &Found) {
        for done in 0.. {
            let partition = self.partitions[usize::from(number)].as_mut().expect("the caller holds it");
            let at_hand = |command: &Command| {
                !matches!(command.action, Action::Cancel(_))
                    && remembered_key(command).is_none()
                    && timer_keys(command).next().is_none()
                    && self.names.contains_key(&command.job)
            };
            let ready = partition.requests.front().is_some_and(|(_, request)| {
                (done < loaded || request.commands.iter().all(at_hand))
                    && (request.calendars.is_none() || partition.has_caught_up(self.now))
            });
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
                None => self.carry_out_request(&request, found),
            };
            let elapsed = self.elapsed;
            let partition = self.partition(number);
            partition.mail.replies.push((ticket, outcomes));
            partition.commit_by(elapsed);
        }
    }

    fn carry_out_request(&mut self, request: &Request, found: &Found) -> Vec<Outcome> {
        let mut outcomes: Vec<Outcome> = Vec::with_capacity(request.commands.len());
        for command in &request.commands {
            outcomes.push(match (command.feed, outcomes.last()) {
                // A feed stops at an entry that has to wait, or the mark would pass it.
                (Some(_), Some(Err(blocked))) => Err(blocked.clone()),
                (Some(_), _) => self.carry_out_fed(request.partition, command, found),
                (None, _) => self.carry_out(command, found),
            });
        }
        outcomes.extend(request.calendars.as_ref().map(|command| self.change_calendars(request.partition, command)));
        if request.calendars.is_some() || request.commands.iter().any(|command| command.feed.is_none()) {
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
    fn carry_out_fed(&mut self, number: u8, command: &Command, found: &Found) -> Outcome {
        let Some(position) = command.feed.filter(|&position| !self.partition(number).meta.marks.have_passed(position))
        else {
            return Ok(Done::Settled);
        };
        let (outcome, at) = (self.carry_out(command, found), self.now);
        let partition = self.partition(number);
        match outcome {
            Err(refusal) if refusal.is_passing() => return Err(refusal),
            Err(refusal) => {
                let (key, body) = match &command.action {
                    Action::Reject { key, body, .. } => (key.clone(), body.clone()),
                    Action::Put { definition, .. } => (None, definition.source()),
                    Action::Trigger { params, key, .. } => {
                        (key.as_ref().map(Key::to_string), params.as_ref().map_or_default(Json::to_string))
                    }
                    Action::SetTimers(timers) => {
                        let params = timers.iter().filter_map(|timer| timer.params.as_ref()).map(Json::as_str);
                        (timers.first().map(|timer| timer.key.to_string()), params.collect())
                    }
                    _ => (None, String::new()),
                };
                let source = format!("{position} for job {}", command.job);
                partition.set_aside(&Refused { at, source, error: refusal.message, key, body });
            }
            Ok(_) => {}
        }
        partition.meta.marks.pass(position);
        partition.meta_changed = true;
        Ok(Done::Settled)
    }

    fn carry_out(&mut self, command: &Command, found: &Found) -> Outcome {
        let key = self.names[&command.job];
        self.check_scope(key, command)?;
        self.follow_plan(key);
        let before = self.jobs[key].current().cloned();
        let outcome =
            match &command.action {
                Action::Reject { error, .. } => Err(RefusalKind::Invalid.because(error)),
                Action::Put { definition, guard, dry_run } => {
                    self.put(key, command, definition, guard, *dry_run).map(Done::Changed)
                }
                // An attempt of a deleted job may still be running.
                Action::Cancel(run) => self.cancel(key, *run, found),
                _ if self.jobs[key].record.is_none() => Err(Refusal::no_such_job(&command.job)),
                Action::Delete { guard, force } => self.delete(key, command, guard, *force).map(Done::Changed),
                Action::Pause(request) | Action::Resume(request) => {
                    let at = request.at.map_or(self.now, |at| at.max(self.now));
                    let pause = Pause { by: command.by.name.clone(), at, stop: request.stop };
                    Ok(Done::Changed(self.switch(
                        key,
                        Planned { at, pause: matches!(command.action, Action::Pause(_)).then_some(pause) },
                    )))
                }
                Action::Trigger { params, key: given, traceparent } => {
                    self.trigger(key, command, params, given, *traceparent, found)
                }
                Action::Backfill { schedule, due, .. } => self.backfill(key, command, schedule, *due, found),
                Action::Retry(run) => self.retry(key, command, run, found),
                Action::Child(trigger) => self.trigger_child(key, command, trigger, found),
                Action::SetTimers(timers) => self.set_timers(key, command, timers, found),
                Action::CancelTimers(keys) => Ok(self.cancel_timers(key, keys, found)),
            };
        if let Ok(done) = &outcome {
            let job = self.jobs[key].current().cloned().or(before);
            self.audit(key, command, done, job.as_ref().map_or(&[], |job| &job.groups));
        }
        self.service(key);
        outcome
    }

    pub(super) fn check_store_room(&self) -> Result<(), Refusal> {
        if self.store_full {
            return Err(RefusalKind::Full
                .because("Redis is over 90% of its maxmemory, so new work is refused; give it more memory"));
        }
        Ok(())
    }
}
