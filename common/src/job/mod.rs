//! Job definitions: [`JobSpec`] is what a user writes, and [`Job`] is a spec that has passed every check.

mod actions;
mod checked;
mod email;
mod rate;
mod schedules;
mod spec;
mod steps;
#[cfg(test)]
mod tests;

pub use self::{
    checked::{Job, Limits, Terms, check_all},
    email::EmailAddress,
    rate::Rate,
    spec::*,
    steps::Step,
};
