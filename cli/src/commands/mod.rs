//! One module for each command, or for a few small ones of a kind.

pub mod access;
pub mod apply;
pub mod calendar;
pub mod control;
pub mod dev;
pub mod export;
pub mod gateway;
pub mod import;
pub mod logs;
pub mod next;
pub mod recover;
pub mod schema;
pub mod serve;
pub mod show;
pub mod timer;
