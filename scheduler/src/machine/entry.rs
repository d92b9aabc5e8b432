//! Jobs and runs as they are held in memory.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tickwheel_common::{
    Name, Timestamp,
    job::{Job, Overlap},
    run::{Cause, Origin, Run, RunId, RunState},
};

use super::{Index, timer_window::TimerWindow};
use crate::{
    progress::{Plan, Progress},
    record::{Backlog, JobRecord, JobState, LineId, OpenRun, Position, StoredJob},
};

/// How many of a line's waiting runs stay in memory at first. The window grows while workers keep emptying it.
pub(super) const LEAST_WINDOW: usize = 64;
const MOST_WINDOW: usize = 4096;
/// A window of large params is shorter, so that it holds about this many KiB.
const MOST_WINDOW_KIB: u64 = 8192;

/// The next size of a window that was emptied. `weight` is the KiB of `items` like its own, each rounded up.
pub(super) fn grown_window(capacity: usize, items: u64, weight: u64) -> usize {
    let fitting = (MOST_WINDOW_KIB * items / weight.max(1)) as usize;
    (capacity * 4).min(fitting).clamp(LEAST_WINDOW, MOST_WINDOW)
}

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
    /// For each schedule of its definition.
    pub progress: Vec<Progress>,
    /// In the order of their ids.
    pub lines: Vec<Line>,
    pub timers: Option<Box<TimerWindow>>,
    /// How many of its runs are offered or running. Timers do not count, here or as the last granted.
    pub under_way: u32,
    pub last_granted: Option<RunId>,

    pub wake_at: Option<Timestamp>,
    pub listed_hungry: bool,
    pub listed_idle: bool,

    pub dirt: Dirt,
    /// The runs that differ from what Redis has.
    pub touched: Vec<RunId>,
    /// Set when the record has changed, to the definition that Redis has.
    pub record_changed: Option<Option<Arc<Job>>>,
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

/// Waiting runs of one revision, which all need the same kind of worker.
pub(super) struct Line {
    pub id: LineId,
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
    pub fn new(id: LineId, job: Arc<Job>, stored: Backlog, stored_as_retired: bool) -> Self {
        Self {
            id,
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

    pub fn overlap(&self) -> Overlap {
        if self.id.has_timers() { Overlap::Allow } else { self.job.overlap }
    }

    pub fn is_hungry(&self) -> bool {
        self.horizon.is_some() && self.window.len() <= self.capacity / 4
    }
}

impl Entry {
    pub fn new(stored: StoredJob, partition: u8) -> Self {
        let progress = stored.progress();
        let StoredJob { name, record, state, retired, due } = stored;
        let backlog = |id| state.lines.iter().find(|line| line.0 == id).map(|line| line.1);
        let retired = retired.into_iter().map(|(id, job)| Line::new(id, job, backlog(id).unwrap_or_default(), true));
        let current = [false, true].into_iter().filter_map(|timers| {
            let id = LineId::new(state.revision, timers);
            let stored = backlog(id).or((!timers).then(Backlog::default))?;
            Some(Line::new(id, record.as_ref()?.definition.clone(), stored, false))
        });
        let mut entry = Self {
            name,
            partition,
            progress,
            timers: (state.timers > 0).then(|| Box::new(TimerWindow::over(state.timers_from))),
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
            record_changed: None,
            state_changed: false,
            stored_scores: [None; 2],
        };
        entry.stored_scores = [due, entry.score(Index::Backlog)];
        entry
    }

    pub fn is_paused(&self) -> bool {
        self.record.as_ref().is_some_and(JobRecord::is_paused)
    }

    pub fn plan(&self) -> Option<Plan<'_>> {
        self.record.as_ref().map(|record| Plan { job: &record.definition, progress: &self.progress })
    }

    /// Whether a line is of the job's definition as it is now.
    pub fn is_current(&self, id: LineId) -> bool {
        self.record.is_some() && id.revision() == self.state.revision
    }

    /// The line that new runs join, unless they are timers.
    pub fn current_line(&self) -> Option<&Line> {
        self.find_line(LineId::new(self.state.revision, false)).filter(|_| self.record.is_some())
    }

    pub fn find_line(&self, id: LineId) -> Option<&Line> {
        self.lines.iter().rfind(|line| line.id == id)
    }

    pub fn line_of(&self, run: &Run) -> &Line {
        self.find_line(LineId::of(run)).expect("a line lasts as long as its runs")
    }

    /// A line of the current revision is made when it is first needed.
    pub fn line(&mut self, id: LineId) -> &mut Line {
        let index = self.lines.iter().rposition(|line| line.id == id).unwrap_or_else(|| {
            let record =
                self.record.as_ref().filter(|_| self.is_current(id)).expect("a line lasts as long as its runs");
            self.lines.push(Line::new(id, record.definition.clone(), Backlog::default(), false));
            self.lines.len() - 1
        });
        &mut self.lines[index]
    }

    /// For each schedule that has a due time: its index, that time, and the same with jitter.
    pub fn pending(&self) -> impl Iterator<Item = (usize, Timestamp, Timestamp)> {
        let schedules = self.record.iter().flat_map(|record| &record.definition.schedules);
        schedules.zip(&self.progress).enumerate().filter_map(|(index, (schedule, progress))| {
            progress.due.map(|due| (index, due, due + schedule.spread(&self.name)))
        })
    }

    /// The time from which the job has to be in memory on account of `index`.
    pub fn score(&self, index: Index) -> Option<Timestamp> {
        match index {
            Index::Wheel => self.pending().map(|(_, _, start)| start).min().filter(|_| !self.is_paused()),
            Index::Backlog if self.lines.iter().any(|line| line.stored.runs > 0) => Some(Timestamp(0)),
            Index::Backlog => self.timers.as_ref()?.earliest().filter(|_| !self.is_paused()),
        }
    }

    /// How much its queue holds, in the units of [`Backlog::weight`].
    pub fn queue_weight(&self) -> u64 {
        self.lines.iter().map(|line| line.stored.weight + line.unstored.weight).sum()
    }

    /// Whether a run of `line` may start while `others` of this job's runs are under way.
    pub fn may_start(&self, line: &Line, others: u32) -> bool {
        !self.is_paused() && (line.overlap() == Overlap::Allow || others == 0)
    }

    /// Why a run must not have another attempt.
    pub fn cancellation(&self, open: &OpenRun) -> Option<(Cause, String)> {
        if self.record.is_none() || open.run.revision < self.state.first_revision {
            return Some((Cause::Deleted, "the job was deleted".to_owned()));
        }
        self.replacement(open).map(|newer| (Cause::Overlap, format!("run {newer} replaced it")))
    }

    pub fn replacement(&self, open: &OpenRun) -> Option<RunId> {
        let (newer, revision) = self.state.replacing?;
        (newer != open.run.id && open.run.revision <= revision && open.gives_way()).then_some(newer)
    }

    /// The id of the run that `cause` makes at `time`.
    pub fn run_id(&self, time: Timestamp, cause: u128) -> RunId {
        RunId::derive(time, self.partition, self.state.incarnation, cause)
    }

    /// A queued run of the current revision.
    pub fn new_run(&self, origin: Origin, time: Timestamp, id: RunId) -> Run {
        Run {
            id,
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
            schedule: None,
            start_at: None,
            cause: None,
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

/// Only such a run can misfire.
pub(super) fn is_unstarted_due(run: &Run) -> bool {
    run.origin == Origin::Schedule && run.attempts.is_empty()
}

impl Backlog {
    /// What `run` adds to a backlog.
    pub(super) fn of(run: &Run) -> Self {
        Self {
            runs: 1,
            unstarted_due: u64::from(is_unstarted_due(run) && run.cause != Some(Cause::Calendar)),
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
