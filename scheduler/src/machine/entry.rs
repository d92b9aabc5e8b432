//! Jobs and runs as they are held in memory.

use std::time::Duration;

use smallvec::SmallVec;
use tickwheel_common::{
    Name, Timestamp,
    job::{Job, Overlap},
    run::{Cause, Origin, Run, RunId, RunState},
    wire::ProcessId,
};

use super::{Index, limits::Limiter, line::Line, tasks::Tasks, timer_window::TimerWindow};
use crate::{
    progress::{Plan, Progress},
    record::{Backlog, JobRecord, JobState, LineId, OpenRun, StoredJob},
};

slotmap::new_key_type! {
    /// Finds an [`Entry`], or nothing once it has left memory.
    pub(super) struct JobKey;
}

/// A name and everything under it. It also stands for a name that has no job.
///
/// The usual job is in this one block, as a burst reads each from main memory.
pub(super) struct Entry {
    pub name: Name,
    pub partition: u8,
    pub record: Option<JobRecord>,
    pub state: JobState,
    /// For each schedule of its definition.
    pub progress: SmallVec<Progress, 1>,
    pub lines: SmallVec<Line, 1>,
    pub limiter: Limiter,
    /// How many of its runs have tasks and have not ended.
    pub spread_runs: u32,
    pub timers: Option<Box<TimerWindow>>,
    /// How many of its runs are offered or running. Timers do not count, here or as the last granted.
    pub under_way: u32,
    pub last_granted: Option<RunId>,

    /// [`Timestamp::MAX`] is never.
    pub wake_at: Timestamp,
    /// A due time has passed, and waits in the wheel for the job's turn.
    pub is_held_back: bool,
    pub listed_hungry: bool,
    pub listed_idle: bool,

    pub dirt: Dirt,
    /// The runs that differ from what Redis has.
    pub touched: SmallVec<RunId, 1>,
    /// Set when the record has changed, to the definition that Redis has.
    pub record_changed: Option<Box<Option<Job>>>,
    pub state_changed: bool,
    pub stored_as_failing: bool,
    /// What each [`Index`] in Redis has for the job.
    pub stored_scores: [Option<Timestamp>; 2],
}

// A million jobs that are due together fit in a GiB.
const _: () = assert!(size_of::<Entry>() <= 640);

/// Whether memory is ahead of Redis. All of a job's changes go into the same commit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dirt {
    Clean,
    /// Since this time, and only by what another holder would make again: fires from the wheel, or a gap from its run.
    /// So it can wait for the next grant or result.
    Fired(Duration),
    /// It is in the next commit.
    Listed,
}

impl Entry {
    pub fn new(stored: StoredJob, partition: u8) -> Self {
        let progress = SmallVec::from(&stored.progress()[..]);
        let StoredJob { name, record, state, retired, due, rated } = stored;
        let backlog = |id| state.lines.iter().find(|line| line.0 == id).map(|line| line.1);
        let retired = retired.into_iter().map(|(id, job)| Line::new(id, job, backlog(id).unwrap_or_default(), true));
        let main = LineId::new(state.revision, false);
        let others = state.lines.iter().map(|&(id, _)| id).filter(|&id| id != main && id.revision() == state.revision);
        let current = [main].into_iter().chain(others).filter_map(|id| {
            Some(Line::new(id, record.as_ref()?.definition.clone(), backlog(id).unwrap_or_default(), false))
        });
        let mut entry = Self {
            name,
            partition,
            progress,
            timers: (state.extras().timers > 0).then(|| Box::new(TimerWindow::over(state.extras().timers_from))),
            lines: retired.chain(current).collect(),
            limiter: Limiter::new(rated),
            spread_runs: 0,
            stored_as_failing: record.is_some() && state.extras().is_failing,
            record,
            state,
            under_way: 0,
            last_granted: None,
            wake_at: Timestamp::MAX,
            is_held_back: false,
            listed_hungry: false,
            listed_idle: false,
            dirt: Dirt::Clean,
            touched: SmallVec::new(),
            record_changed: None,
            state_changed: false,
            stored_scores: [None; 2],
        };
        entry.stored_scores = [due, entry.score(Index::Backlog)];
        entry
    }

    pub fn holds_runs(&self) -> bool {
        self.record.as_ref().is_some_and(JobRecord::holds_runs)
    }

    pub fn is_paused(&self) -> bool {
        self.record.as_ref().is_some_and(JobRecord::is_paused)
    }

    /// The job's definition as it is now.
    pub fn current(&self) -> Option<&Job> {
        self.record.as_ref().map(|record| &record.definition)
    }

    pub fn plan(&self) -> Option<Plan<'_>> {
        self.current().map(|job| Plan { job, progress: &self.progress })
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

    pub fn line_of(&self, open: &OpenRun) -> &Line {
        self.find_line(open.line()).expect("a line lasts as long as its runs")
    }

    /// The definition of a revision that is current or has open runs.
    pub fn definition(&self, revision: u32) -> Option<&Job> {
        self.lines.iter().rfind(|line| line.id.revision() == revision).map(|line| &line.job)
    }

    /// A line is made when it is first needed.
    pub fn line(&mut self, id: LineId) -> &mut Line {
        let index = self.lines.iter().rposition(|line| line.id == id).unwrap_or_else(|| {
            let job = self.definition(id.revision()).expect("a line lasts as long as its runs").clone();
            self.lines.push(Line::new(id, job, Backlog::default(), false));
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

    pub fn planned_at(&self) -> Option<Timestamp> {
        self.state.extras().planned.as_ref().map(|planned| planned.at).filter(|_| self.record.is_some())
    }

    /// The time from which the job has to be in memory on account of `index`.
    pub fn score(&self, index: Index) -> Option<Timestamp> {
        match index {
            Index::Wheel => {
                let due = self.pending().map(|(_, _, start)| start).min().filter(|_| !self.is_paused());
                due.into_iter().chain(self.planned_at()).min()
            }
            Index::Backlog
                if self.state.extras().rated_values > 0 || self.lines.iter().any(|line| line.stored.runs > 0) =>
            {
                Some(Timestamp(0))
            }
            Index::Backlog => self.timers.as_ref()?.earliest().filter(|_| !self.holds_runs()),
        }
    }

    /// How much its queue holds, in the units of [`Backlog::weight`].
    pub fn queue_weight(&self) -> u64 {
        self.lines
            .iter()
            .filter(|line| line.id.step().is_none())
            .map(|line| line.stored.weight + line.unstored.weight)
            .sum()
    }

    /// Whether a run of `line` may start while `others` of this job's runs are under way.
    pub fn may_start(&self, line: &Line, others: u32) -> bool {
        !self.holds_runs() && (line.overlap() == Overlap::Allow || others == 0)
    }

    /// Why a run must not have another attempt, and its tasks none at all.
    pub fn cancellation(&self, open: &OpenRun) -> Option<(Cause, String)> {
        if self.has_deleted(&open.run) {
            return Some((Cause::Deleted, "the job was deleted".to_owned()));
        }
        let newer = self
            .state
            .extras()
            .replacing
            .filter(|&(newer, revision)| newer != open.run.id && open.run.revision <= revision);
        open.stop.clone().or_else(|| newer.filter(|_| open.gives_way()).map(|(newer, _)| replaced_by(newer)))
    }

    /// Whether a run's job is gone, even if another has its name.
    pub fn has_deleted(&self, run: &Run) -> bool {
        self.record.is_none() || run.revision < self.state.extras().first_revision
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
            parent: None,
            steps: Vec::new(),
            tasks: Vec::new(),
            groups: self.current().or(self.lines.last().map(|line| &line.job)).expect("a run has a job").groups.clone(),
            traceparent: None,
        }
    }
}

pub(super) fn replaced_by(newer: RunId) -> (Cause, String) {
    (Cause::Overlap, format!("run {newer} replaced it"))
}

/// A run or a task in memory.
pub(super) struct Live {
    pub open: OpenRun,
    /// Of a run that has started its tasks.
    pub tasks: Option<Box<Tasks>>,
    /// The worker that it is offered to or runs on, if its route counts those.
    pub counted_on: Option<ProcessId>,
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
    /// On a worker, or as its tasks.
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

impl Stored {
    pub fn waiting(open: &OpenRun) -> Self {
        Self::Waiting(open.order, Backlog::of(&open.run))
    }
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
            weight: 1
                + run.tasks.len() as u64
                + run.params.as_ref().map_or(0, |params| params.as_str().len() as u64 / 1024),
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
