//! Tests of the whole product, on real processes and servers. They are one binary, so that they link once.

mod api;
mod bench;
mod builtin_jobs;
mod calendars;
mod cancelling;
mod children;
mod cli;
mod compose;
mod control;
mod dev;
mod docs;
mod inputs;
mod limits;
mod logs;
mod outcomes;
mod policies;
mod protocol;
mod recovery;
mod replicas;
mod routing;
mod schedules;
mod servers;
mod support;
mod tasks;
mod timers;
mod workers;
