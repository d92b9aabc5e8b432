//! Job definitions: [`JobSpec`] is what a user writes, and [`Job`] is a spec that has passed every check.

mod checked;
mod spec;

pub use checked::{Checked, Job, check_all};
pub use spec::{HttpSpec, JobSpec, Misfire, OnLost, Overlap};
