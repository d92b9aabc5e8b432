//! Bringing jobs and runs into memory when they are needed, and letting them go.
//!
//! A partition never reads while it commits, and a job with unwritten changes stays in memory. So what is read about
//! a job that is not in memory is current.

use std::time::Duration;

use tickwheel_common::{Span, run::RunState};

use super::{
    Fence, Found, Index, Load, Loaded, Machine, Operation, Output, Page, PageRequest, Scan, Snapshot,
    entry::{Dirt, Entry, JobKey, Live, Phase, Stored},
    partition::Io,
    tasks::Tasks,
};
use crate::record::{OpenRun, Position, StoredJob};

/// Jobs are read between one and two of these before they are due.
pub(super) const LOOK_AHEAD: Span = Span::from_secs(5);
/// How many jobs one load takes from each index.
const JOBS_A_LOAD: usize = 500;
const RUNS_A_LOAD: usize = 8192;
const QUEUES_A_LOAD: usize = 512;
/// An idle job stays this long, as it is likely to be used again.
const LINGER: Duration = Duration::from_secs(3);

impl Machine {
    /// Gives an idle partition its next read or commit.
    pub(super) fn start_io(&mut self, number: u8) {
        let Some(partition) = self.partitions[usize::from(number)].as_ref().filter(|held| held.io.is_none()) else {
            return;
        };
        let commit_due = partition.commit_at <= self.elapsed;
        let may_load = !partition.is_leaving() && (partition.load_next || !commit_due);
        self.evict(number);
        if !(may_load && self.start_load(number)) && commit_due {
            self.start_commit(number);
        }
    }

    fn start_load(&mut self, number: u8) -> bool {
        let mut load = Load::default();
        let requests = self.list_request_needs(number, &mut load);
        self.list_pages(number, &mut load);
        let (now, names) = (self.now, &self.names);
        let partition = self.partitions[usize::from(number)].as_mut().expect("the caller has checked");
        load.runs.extend(partition.doomed.drain(..partition.doomed.len().min(RUNS_A_LOAD)));
        for (index, cursor) in Index::ALL.into_iter().zip(&mut partition.cursors) {
            if cursor.names.is_empty() && cursor.until < now + LOOK_AHEAD {
                load.scans.push(Scan { index, after: cursor.until, until: now + LOOK_AHEAD + LOOK_AHEAD });
            }
            load.jobs.extend(
                std::iter::from_fn(|| cursor.names.pop_front())
                    .filter(|name| !names.contains_key(name))
                    .take(JOBS_A_LOAD),
            );
        }
        if load.is_empty() {
            return false;
        }
        (partition.io, partition.load_next) = (Some((self.elapsed, Io::Load { requests })), false);
        let fence = Fence { owner: partition.owner, commit: partition.commit };
        self.outputs.push(Output::Store(number, Operation::Load(fence, load)));
        true
    }

    pub(super) fn list_as_hungry(&mut self, key: JobKey) {
        if !std::mem::replace(&mut self.jobs[key].listed_hungry, true) {
            self.partition(self.jobs[key].partition).hungry.push_back(key);
        }
    }

    fn list_pages(&mut self, number: u8, load: &mut Load) {
        let mut runs = 0;
        while runs < RUNS_A_LOAD
            && let Some(key) = self.partition(number).hungry.pop_front()
        {
            let Some(entry) = self.jobs.get_mut(key) else { continue };
            entry.listed_hungry = false;
            let mut is_left_hungry = false;
            for line in &mut entry.lines {
                let (id, stored) = (line.id, line.stored);
                let hungry = line
                    .split
                    .as_mut()
                    .map_or_else(|| vec![0], |split| split.hungry.extract_if(|_| true).take(QUEUES_A_LOAD).collect());
                load.queues
                    .extend(line.split.as_ref().and_then(|split| Some((entry.name.clone(), id, split.unread_from?))));
                is_left_hungry |= line.split.as_ref().is_some_and(|split| !split.hungry.is_empty());
                for key in hungry {
                    let Some(from) =
                        line.find_queue(key).filter(|queue| queue.is_hungry()).and_then(|queue| queue.horizon)
                    else {
                        continue;
                    };
                    let queue = line.queue(key);
                    if queue.window.is_empty() && from != Position::FIRST {
                        queue.grow(stored);
                    }
                    let count = queue.capacity() - queue.window.len();
                    runs += count.min(stored.runs as usize + 1);
                    load.pages.push(PageRequest { job: entry.name.clone(), line: id, queue: key, from, count });
                }
            }
            let timers =
                entry.timers.as_mut().filter(|timers| timers.hunger().is_some_and(|at| at <= self.now + LOOK_AHEAD));
            if let Some(request) = timers.and_then(|timers| timers.page_request(&entry.name)) {
                runs += request.count.min(entry.state.extras().timers as usize + 1);
                load.timer_pages.push(request);
            }
            if is_left_hungry {
                return self.list_as_hungry(key);
            }
        }
    }

    pub(super) fn on_acquired(&mut self, number: u8, mut snapshot: Snapshot) {
        tracing::debug!(partition = number, running = snapshot.active.len(), "took the lease");
        self.look_for_lost_writes(number);
        let (now, partition) = (self.now, self.partition(number));
        (partition.loaded, partition.since) = (true, now);
        (partition.meta, partition.calendars) = (snapshot.meta, snapshot.calendars.into());
        partition.outbox.fresh = snapshot.outbox.into();
        snapshot.receipts.into_iter().for_each(|receipt| partition.keep_receipt(receipt));
        self.end_io(number);
        let keys: Vec<_> = snapshot.jobs.into_iter().filter_map(|job| self.admit_job(number, job)).collect();
        let mut stopping = Vec::new();
        for open in snapshot.active {
            let key = self.names[&open.run.job];
            if self.jobs[key].definition(open.run.revision).is_none() {
                tracing::error!(job = %open.run.job, run = %open.run.id, "dropped a run whose job was removed from Redis by hand");
                self.partition(number).writes.remove_active(open.run.id);
                continue;
            }
            if self.jobs[key].state.take_in_gap(&open) {
                self.jobs[key].state_changed = true;
                self.write_soon(key);
            }
            let phase = if open.run.state == RunState::Running { Phase::Running } else { Phase::Waiting };
            let (id, steps) = (open.run.id, &open.run.steps);
            let tasks =
                (!steps.is_empty()).then(|| Tasks::restored(steps, snapshot.tasks.remove(&id).unwrap_or_default()));
            stopping.extend(tasks.as_ref().and(open.stop.as_ref()).map(|_| id));
            self.admit(key, open, Stored::Active).tasks = tasks;
            self.move_run(id, phase);
        }
        stopping.into_iter().for_each(|id| self.stop_tasks(id));
        keys.into_iter().for_each(|key| self.service(key));
        self.carry_out_requests(number, 0, &Found::default());
        self.call_roll();
        self.leases.survey_now();
    }

    pub(super) fn on_loaded(&mut self, number: u8, loaded: Loaded) {
        let Some(Io::Load { requests }) = self.end_io(number) else { return };
        for scanned in loaded.scans {
            let cursor = &mut self.partition(number).cursors[scanned.index as usize];
            cursor.until = scanned.until;
            cursor.names.extend(scanned.names);
        }
        let mut paged = Vec::new();
        for page in loaded.queues {
            let key = self.names[&page.job];
            self.jobs[key].line(page.line).add_queues(&page.keys, page.next);
            paged.push(key);
        }
        paged.extend(loaded.pages.into_iter().map(|page| self.admit_page(page)));
        paged.dedup();
        for key in paged {
            // Spilled runs that are not written yet may belong in a window now.
            for id in self.jobs[key].touched.clone() {
                if self.runs[&id].phase == Phase::Spilled {
                    self.move_run(id, Phase::Waiting);
                }
            }
            self.service(key);
        }
        self.end_doomed(&loaded.found);
        for page in loaded.timer_pages {
            let key = self.names[&page.request.job];
            if let Some(timers) = &mut self.jobs[key].timers {
                timers.admit(page);
            }
            // The score was only a bound, and a job that left memory behind the scan would not be found again.
            let entry = &mut self.jobs[key];
            if entry.score(Index::Backlog) != entry.stored_scores[Index::Backlog as usize] {
                entry.state_changed = true;
                self.write_soon(key);
            }
            self.service(key);
        }
        let keys: Vec<_> = loaded.jobs.into_iter().filter_map(|job| self.admit_job(number, job)).collect();
        keys.into_iter().for_each(|key| self.service(key));
        self.carry_out_requests(number, requests, &loaded.found);
    }

    /// Ends a partition's operation, and with it any stall.
    pub(super) fn end_io(&mut self, number: u8) -> Option<Io> {
        let (now, elapsed, partition) = (self.now, self.elapsed, self.partition(number));
        if partition.is_stalled(elapsed) {
            partition.since = now;
        }
        let io = partition.io.take().map(|(_, io)| io);
        for key in std::mem::take(&mut partition.parked) {
            if self.jobs.contains_key(key) {
                self.wake(key, self.now);
            }
        }
        io
    }

    /// While Redis does not answer, fires and offers would only pile up.
    pub(super) fn park_if_stalled(&mut self, key: JobKey) -> bool {
        let elapsed = self.elapsed;
        let partition = self.partition(self.jobs[key].partition);
        let stalled = partition.is_stalled(elapsed);
        if stalled {
            partition.parked.push(key);
        }
        stalled
    }

    fn admit_job(&mut self, number: u8, stored: StoredJob) -> Option<JobKey> {
        let std::collections::hash_map::Entry::Vacant(name) = self.names.entry(stored.name.clone()) else {
            return None;
        };
        Some(*name.insert(self.jobs.insert(Box::new(Entry::new(stored, number)))))
    }

    /// Takes a run into memory, in none of its job's lists yet.
    pub(super) fn admit(&mut self, key: JobKey, open: OpenRun, stored: Stored) -> &mut Live {
        self.jobs[key].line(open.line()).in_memory += 1;
        let live =
            Live { open, tasks: None, counted_on: None, job: key, phase: Phase::Spilled, stored, touched: false };
        self.runs.entry(live.open.run.id).insert_entry(Box::new(live)).into_mut()
    }

    pub(super) fn admit_run(&mut self, key: JobKey, open: OpenRun, stored: Stored, phase: Phase) {
        let id = self.admit(key, open, stored).open.run.id;
        self.move_run(id, phase);
    }

    fn admit_page(&mut self, page: Page) -> JobKey {
        let key = self.names[&page.request.job];
        let queue = self.jobs[key].line(page.request.line).queue(page.request.queue);
        // If runs were spilled meanwhile, the page no longer joins on to the window.
        if queue.horizon == Some(page.request.from) {
            queue.horizon = page.next;
            for open in page.runs {
                if !self.runs.contains_key(&open.run.id) {
                    let stored = Stored::waiting(&open);
                    self.admit_run(key, open, stored, Phase::Waiting);
                }
            }
        }
        key
    }

    /// Whether Redis has all there is to know about the job, and a later scan will find it in time.
    fn is_idle(&self, key: JobKey) -> bool {
        let entry = &self.jobs[key];
        let Some(partition) = &self.partitions[usize::from(entry.partition)] else { return false };
        let unscanned =
            |index: Index| entry.score(index).is_none_or(|score| score > partition.cursors[index as usize].until);
        entry.dirt == Dirt::Clean
            && Index::ALL.into_iter().all(unscanned)
            && entry.lines.iter().all(|line| line.is_empty())
    }

    pub(super) fn note_if_idle(&mut self, key: JobKey) {
        if !self.jobs[key].listed_idle && self.is_idle(key) {
            self.jobs[key].listed_idle = true;
            let at = self.elapsed + LINGER;
            self.partition(self.jobs[key].partition).idle.push_back((at, key));
        }
    }

    fn evict(&mut self, number: u8) {
        let elapsed = self.elapsed;
        while let Some(&(_, key)) = self.partition(number).idle.front().filter(|(at, _)| *at <= elapsed) {
            self.partition(number).idle.pop_front();
            self.jobs[key].listed_idle = false;
            if self.is_idle(key)
                && let Some(entry) = self.jobs.remove(key)
            {
                self.names.remove(&entry.name);
            }
        }
    }
}
