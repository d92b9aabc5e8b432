//! Jobs and runs as they are held in memory.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tickwheel_common::{
    Name, Timestamp,
    job::{Job, Overlap},
    run::{Origin, Run, RunId, RunState},
};

use super::Index;
use crate::record::{Backlog, JobRecord, JobState, OpenRun, Position, StoredJob};

/// How many of a line's waiting runs stay in memory at first. The window grows while workers keep emptying it.
pub(super) const LEAST_WINDOW: usize = 64;
pub(super) const MOST_WINDOW: usize = 4096;

slotmap::new_key_type! {
    /// Finds an [`Entry`], or nothing once it has left memory.
    pub(super) struct JobKey;
}

/// A name and everything under it. It also stands for a name that has no job.
pub(super) struct Entry {
    pub name: Name,
    pub partition: u8,
    pub record: Option<JobRecord>,
    pub state: JobState,
    /// The first due time that is neither a run nor recorded as skipped or missed.
    pub next_due: Option<Timestamp>,
    /// By revision. While the job exists, the last is that of its definition.
    pub lines: Vec<Line>,
    /// How many of its runs are offered or running.
    pub under_way: u32,
    pub last_granted: Option<RunId>,

    pub wake_at: Option<Timestamp>,
    pub listed_hungry: bool,
    pub listed_idle: bool,

    pub dirt: Dirt,
    /// The runs that differ from what Redis has.
    pub touched: Vec<RunId>,
    pub record_changed: bool,
    pub state_changed: bool,
    /// What each [`Index`] in Redis has for the job.
    pub stored_scores: [Option<Timestamp>; 2],
}

/// Whether memory is ahead of Redis. All of a job's changes go into the same commit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dirt {
    Clean,
    /// Only by fires, since this time. Another holder would make the same runs from the wheel, so they can wait to be
    /// written with their grants.
    Fired(Duration),
    /// It is in the next commit.
    Listed,
}

/// The waiting runs of one revision, which all need the same kind of worker.
pub(super) struct Line {
    pub revision: u32,
    pub job: Arc<Job>,
    /// The runs that can be offered, in order.
    pub window: VecDeque<Position>,
    pub capacity: usize,
    /// The window has every waiting run before this position. `None` means all of them.
    pub horizon: Option<Position>,
    pub stored: Backlog,
    /// What has been added since the last commit.
    pub unstored: Backlog,
    /// How many of its runs are in memory.
    pub in_memory: u32,
    pub in_lane: bool,
    /// Redis has its definition among the retired ones.
    pub stored_as_retired: bool,
}

impl Line {
    pub fn new(revision: u32, job: Arc<Job>, stored: Backlog, stored_as_retired: bool) -> Self {
        Self {
            revision,
            job,
            window: VecDeque::new(),
            capacity: LEAST_WINDOW,
            horizon: (stored.runs > 0).then_some(Position::FIRST),
            stored,
            unstored: Backlog::default(),
            in_memory: 0,
            in_lane: false,
            stored_as_retired,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.in_memory == 0 && self.stored.runs == 0
    }

    pub fn is_hungry(&self) -> bool {
        self.horizon.is_some() && self.window.len() <= self.capacity / 4
    }
}

impl Entry {
    pub fn new(stored: StoredJob, partition: u8) -> Self {
        let StoredJob { name, record, state, retired, due } = stored;
        let backlog =
            |revision| state.lines.iter().find(|line| line.0 == revision).map(|line| line.1).unwrap_or_default();
        let retired = retired.into_iter().map(|(revision, job)| Line::new(revision, job, backlog(revision), true));
        let current = record
            .as_ref()
            .map(|record| Line::new(state.revision, record.definition.clone(), backlog(state.revision), false));
        let mut entry = Self {
            name,
            partition,
            next_due: due.or(state.paused_due),
            lines: retired.chain(current).collect(),
            record,
            state,
            under_way: 0,
            last_granted: None,
            wake_at: None,
            listed_hungry: false,
            listed_idle: false,
            dirt: Dirt::Clean,
            touched: Vec::new(),
            record_changed: false,
            state_changed: false,
            stored_scores: [None; 2],
        };
        entry.stored_scores = [due, entry.score(Index::Backlog)];
        entry
    }

    pub fn is_paused(&self) -> bool {
        self.record.as_ref().is_some_and(JobRecord::is_paused)
    }

    /// The line that new runs join.
    pub fn current_line(&self) -> Option<&Line> {
        self.lines.last().filter(|_| self.record.is_some())
    }

    pub fn line(&mut self, revision: u32) -> &mut Line {
        self.lines.iter_mut().rfind(|line| line.revision == revision).expect("a line lasts as long as its runs")
    }

    /// The time from which the job has to be in memory on account of `index`.
    pub fn score(&self, index: Index) -> Option<Timestamp> {
        match index {
            Index::Wheel => self.next_due.filter(|_| !self.is_paused()),
            Index::Backlog => self.lines.iter().any(|line| line.stored.runs > 0).then_some(Timestamp(0)),
        }
    }

    /// Whether a run of `job` may start while `others` of this job's runs are under way.
    pub fn may_start(&self, job: &Job, others: u32) -> bool {
        !self.is_paused() && (job.overlap == Overlap::Allow || others == 0)
    }

    /// Why `run` must not have another attempt.
    pub fn cancellation(&self, run: &Run) -> Option<String> {
        if self.record.is_none() || run.revision < self.state.first_revision {
            return Some("the job was deleted".to_owned());
        }
        self.replacement(run).map(|newer| format!("run {newer} replaced it"))
    }

    pub fn replacement(&self, run: &Run) -> Option<RunId> {
        self.state
            .replacing
            .filter(|&(newer, revision)| newer != run.id && run.revision <= revision)
            .map(|(newer, _)| newer)
    }

    /// A queued run of the current revision.
    pub fn new_run(&self, origin: Origin, time: Timestamp, cause: u128) -> Run {
        Run {
            id: RunId::derive(time, self.partition, self.state.incarnation, cause),
            job: self.name.clone(),
            state: RunState::Queued,
            origin,
            scheduled_at: time,
            finished_at: None,
            revision: self.state.revision,
            key: None,
            params: None,
            attempts: Vec::new(),
            result: None,
            reason: None,
            count: 1,
            until: None,
        }
    }
}

/// A run in memory.
pub(super) struct Live {
    pub open: OpenRun,
    pub job: JobKey,
    pub phase: Phase,
    pub stored: Stored,
    /// It is in its job's `touched`.
    pub touched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// In its line's window.
    Waiting,
    /// Beyond its line's horizon. It leaves memory once it is written.
    Spilled,
    /// In the offer with this id.
    Offered(u64),
    Running,
    /// It leaves memory once it is in history.
    Ended,
}

/// Where Redis has a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stored {
    Nowhere,
    /// At this order in its line, which counts it as this much.
    Waiting(u64, Backlog),
    /// Among those that a new holder loads at once, as a worker may send their result.
    Active,
}

impl Backlog {
    /// What `run` adds to a backlog.
    pub(super) fn of(run: &Run) -> Self {
        Self {
            runs: 1,
            unstarted_due: u64::from(run.origin == Origin::Schedule && run.attempts.is_empty()),
            weight: 1 + run.params.as_ref().map_or(0, |params| params.as_str().len() as u64 / 1024),
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.unstarted_due += other.unstarted_due;
        self.weight += other.weight;
    }

    pub(super) fn remove(&mut self, other: Self) {
        self.runs = self.runs.saturating_sub(other.runs);
        self.unstarted_due = self.unstarted_due.saturating_sub(other.unstarted_due);
        self.weight = self.weight.saturating_sub(other.weight);
    }
}
