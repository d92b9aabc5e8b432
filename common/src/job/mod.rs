//! Job definitions: [`JobSpec`] is what a user writes, and [`Job`] is a spec that has passed every check.

mod checked;
mod schedules;
mod spec;

pub use checked::{Job, check_all};
pub use spec::{HttpSpec, JobSpec, Misfire, OnExcluded, OnLost, Overlap, ScheduleSpec};
