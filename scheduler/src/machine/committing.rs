//! Writing what has changed, and then sending what waited for it.

use std::time::Duration;

use tickwheel_common::{Span, Timestamp, run::RunId};

use super::{
    Commit, Index, Machine, Operation, Output,
    entry::{Dirt, Entry, JobKey, Phase, Stored},
    history::Filing,
    partition::{Io, Partition},
};
use crate::{
    command::Reply,
    progress::Progress,
    record::Backlog,
    store::{Table, Writes},
};

/// How long a write may wait for company when no start and no caller waits for it.
pub(super) const SOON: Duration = Duration::from_millis(5);
/// How long a fire waits for its grant, so that the run is written once instead of twice.
const FIRE_DELAY: Duration = Duration::from_millis(100);
/// Idempotency keys last for one generation at least, and two at most.
const KEY_GENERATION: Span = Span::from_secs(24 * 3600);
const KEYS_A_GENERATION: u64 = 1_000_000;

impl Machine {
    /// Notes that a run differs from what Redis has.
    pub(super) fn touch(&mut self, id: RunId) {
        let live = self.runs.get_mut(&id).expect("the caller has found it");
        if !std::mem::replace(&mut live.touched, true) {
            self.jobs[live.job].touched.push(id);
        }
    }

    /// Puts a job's changes in the next commit.
    pub(super) fn write_soon(&mut self, key: JobKey) {
        if std::mem::replace(&mut self.jobs[key].dirt, Dirt::Listed) != Dirt::Listed {
            let soon = self.elapsed + SOON;
            let partition = self.partition(self.jobs[key].partition);
            partition.dirty.push(key);
            partition.commit_by(soon);
        }
    }

    /// Lets a job's fire wait for its grant, or its state for a result.
    pub(super) fn write_eventually(&mut self, key: JobKey) {
        if self.jobs[key].dirt == Dirt::Clean {
            self.jobs[key].dirt = Dirt::Fired(self.elapsed);
            self.unwritten.push_back((self.elapsed + FIRE_DELAY, key));
        }
    }

    pub(super) fn hurry_unwritten_fires(&mut self) {
        while let Some((_, key)) = self.unwritten.pop_front_if(|(at, _)| *at <= self.elapsed) {
            let is_overdue = |dirt| matches!(dirt, Dirt::Fired(since) if since + FIRE_DELAY <= self.elapsed);
            if self.jobs.get(key).is_some_and(|entry| is_overdue(entry.dirt)) {
                self.write_soon(key);
            }
        }
    }

    pub(super) fn start_commit(&mut self, number: u8) {
        let mut filing = Filing::new(self.now, self.tuning.history_bytes / self.partitions.len() as u64);
        let now = self.now;
        turn_key_generations(self.partition(number), now);
        let dirty = std::mem::take(&mut self.partition(number).dirty);
        for &key in &dirty {
            let state_waits = self.write_runs(key, &mut filing);
            if self.jobs[key].lines.iter().any(|line| line.stored.unstarted_due > 0) {
                self.note_obstacle(key);
            }
            let partition = self.partitions[usize::from(number)].as_mut().expect("the caller holds it");
            let generation = &mut partition.meta.keys;
            generation.count += self.jobs[key].write_timers(&mut partition.writes, generation.second);
            self.jobs[key].write_starts(&mut partition.writes);
            self.jobs[key].write_watch(&mut partition.writes);
            write_job(&mut self.jobs[key], &mut partition.writes);
            if state_waits {
                self.jobs[key].state_changed = true;
                self.write_eventually(key);
            }
        }
        let (elapsed, renewal) = (self.elapsed, self.next_renewal());
        let partition = self.partition(number);
        filing.finish(&mut partition.meta, &mut partition.writes);
        write_bookkeeping(partition, now);
        partition.commit += 1;
        let release = partition.is_leaving();
        let commit = Commit {
            owner: partition.owner,
            number: partition.commit,
            release,
            writes: std::mem::take(&mut partition.writes),
        };
        partition.io = Some((elapsed, Io::Commit { mail: std::mem::take(&mut partition.mail), release }));
        (partition.commit_at, partition.load_next) = (renewal, true);
        self.outputs.push(Output::Store(number, Operation::Commit(commit)));
        dirty.into_iter().for_each(|key| self.service(key));
    }

    /// Returns whether a run carries a [`Gap`](crate::record::Gap), so that the job's state can wait.
    fn write_runs(&mut self, key: JobKey, filing: &mut Filing) -> bool {
        let entry = &mut self.jobs[key];
        let partition = self.partitions[usize::from(entry.partition)].as_mut().expect("the caller holds it");
        let (touched, writes) = (std::mem::take(&mut entry.touched), &mut partition.writes);
        // Under overload each grant follows a gap.
        let (may_carry, mut gap, mut is_carried) = (entry.is_held_back && touched.len() == 2, None, false);
        for id in touched {
            let live = self.runs.get_mut(&id).expect("a touched run stays in memory");
            let (line, open) = (entry.line(live.open.line()), &mut live.open);
            let place = match live.phase {
                Phase::Ended => Stored::Nowhere,
                Phase::Running => Stored::Active,
                _ if open.holder().is_some() => Stored::Active,
                _ => Stored::waiting(open),
            };
            match live.stored {
                Stored::Active if place != Stored::Active => writes.remove_active(id),
                Stored::Waiting(order, counted) => {
                    line.stored.remove(counted);
                    if place != live.stored {
                        writes.remove_waiting(open, order);
                    }
                }
                Stored::Active | Stored::Nowhere => {}
            }
            let leaves_memory = matches!(live.phase, Phase::Ended | Phase::Spilled);
            line.in_memory -= u32::from(leaves_memory);
            match place {
                Stored::Active => {
                    open.gap = gap.take_if(|_| open.run.revision == entry.state.revision);
                    is_carried |= open.gap.is_some();
                    writes.put_active(open);
                    live.tasks
                        .iter_mut()
                        .flat_map(|tasks| tasks.take_unwritten())
                        .for_each(|(step, task)| writes.task(id, step, task));
                }
                Stored::Waiting(_, counted) => {
                    line.stored.add(counted);
                    writes.put_waiting(open);
                }
                // Its run has its record.
                Stored::Nowhere if open.task.is_some() => {}
                Stored::Nowhere => {
                    if live.tasks.is_some() {
                        writes.drop_tasks(id);
                    }
                    gap =
                        filing.file(&mut open.run, &mut entry.state, &mut partition.meta, writes).filter(|_| may_carry);
                    entry.state_changed |= gap.is_none();
                }
            }
            (live.stored, live.touched) = (place, false);
            if leaves_memory {
                self.runs.remove(&id);
            }
        }
        entry.state_changed |= gap.is_some();
        is_carried
    }

    pub(super) fn on_committed(&mut self, number: u8) {
        let Some(Io::Commit { mail, release }) = self.end_io(number) else { return };
        self.outputs.extend(
            mail.replies.into_iter().map(|(ticket, outcomes)| Output::Reply(ticket, Reply::Outcomes(outcomes))),
        );
        self.outputs.extend(mail.events);
        self.partition(number).outbox.fresh.extend(mail.triggers);
        for (worker, mut orders) in mail.orders {
            let outgoing = self.outbox.entry(worker).or_default();
            outgoing.grants.append(&mut orders.grants);
            outgoing.confirmed.append(&mut orders.confirmed);
            outgoing.stop.append(&mut orders.stop);
        }
        if release {
            tracing::debug!(partition = number, "handed the lease over");
            self.drop_partition(number);
            self.peers.announce_release();
        }
    }
}

/// Writes a job's definitions, state and scores. Its runs have been written.
fn write_job(entry: &mut Entry, writes: &mut Writes) {
    let current = entry.record.is_some().then_some(entry.state.revision);
    entry.lines.retain_mut(|line| {
        line.unstored = Backlog::default();
        let is_current = Some(line.id.revision()) == current;
        let retired = !is_current && !line.is_empty();
        if retired != std::mem::replace(&mut line.stored_as_retired, retired) {
            writes.retired(&entry.name, line.id, retired.then_some(&line.job));
        }
        retired || is_current
    });
    let lines = || {
        entry
            .lines
            .iter()
            .filter(|line| line.stored_as_retired || line.stored.runs > 0)
            .map(|line| (line.id, line.stored))
    };
    let implied = Progress { due: entry.score(Index::Wheel), ..Progress::default() };
    let progress = if entry.progress.iter().all(|own| *own == implied) { &[] } else { &entry.progress[..] };
    if entry.state_changed || *entry.state.progress != *progress || !lines().eq(entry.state.lines.iter().copied()) {
        (entry.state.lines, entry.state.progress) = (lines().collect(), progress.into());
        writes.state(&entry.name, (!entry.lines.is_empty()).then_some(&entry.state));
    }
    if let Some(before) = entry.record_changed.take() {
        writes.job(&entry.name, (*before).as_ref(), entry.record.as_ref());
    }
    for index in Index::ALL {
        let score = entry.score(index);
        if score != std::mem::replace(&mut entry.stored_scores[index as usize], score) {
            writes.score(index.table(), &entry.name, score);
        }
    }
    (entry.dirt, entry.state_changed) = (Dirt::Clean, false);
}

fn turn_key_generations(partition: &mut Partition, now: Timestamp) {
    let generation = &mut partition.meta.keys;
    if now - generation.since > KEY_GENERATION || generation.count >= KEYS_A_GENERATION {
        (generation.second, generation.since, generation.count) = (!generation.second, now, 0);
        partition.writes.drop_keys(generation.second);
    }
}

/// Writes a partition's idempotency keys, receipts and own record.
fn write_bookkeeping(partition: &mut Partition, now: Timestamp) {
    let (generation, writes) = (&mut partition.meta.keys, &mut partition.writes);
    generation.count += partition.new_keys.len() as u64;
    for (key, used) in partition.new_keys.drain() {
        writes.key(generation.second, &key, &used);
    }
    partition.audit.drain(..).for_each(|entry| writes.audit(Table::Audit, &entry));
    writes.alerts(Table::Alerts, partition.commit + 1, &std::mem::take(&mut partition.alerts));
    writes.receipts(&std::mem::take(&mut partition.new_receipts));
    let expired = partition.receipt_expiries.iter().take_while(|(keep_until, _)| *keep_until <= now).count();
    if expired > 0 {
        writes.drop_receipts_through(now);
        for (_, request) in partition.receipt_expiries.drain(..expired) {
            partition.receipts.remove(&request);
        }
    }
    if std::mem::take(&mut partition.meta_changed) || !writes.is_empty() {
        partition.meta.clock = partition.meta.clock.max(now);
        writes.meta(&partition.meta);
    }
}
