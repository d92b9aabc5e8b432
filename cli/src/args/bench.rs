//! The flags of `bench`.

use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;
use tickwheel_common::limits;

use super::Usage;

#[derive(Args)]
pub struct BenchArgs {
    pub workload: Workload,
    /// How many jobs, timers or triggers [default: the workload's own, which the output gives]
    #[arg(value_parser = value_parser!(u32).range(1..=40_000_000))]
    pub n: Option<u32>,
    /// The worker's slots [default: the library's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(limits::SLOTS)))]
    pub slots: Option<u32>,
    /// How many workers the worker process has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=2000))]
    pub workers: u32,
    /// The form of the jobs of `burst`, `recurring` and `precision`
    #[arg(long, default_value = "plain")]
    pub shape: Shape,
    /// How many schedulers [default: 1; 3 for rolling]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=16))]
    pub replicas: Option<u8>,
    /// Keep the console's overview and its lists of jobs and runs open meanwhile
    #[arg(long)]
    pub console: bool,
    /// Have Redis sync each write, and not once a second
    #[arg(long)]
    pub fsync: bool,
    /// The seconds that `recurring`, `precision`, `endurance` and `jobs` measure [default: 15]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..=3600))]
    pub window: Option<u32>,
}

impl BenchArgs {
    /// An ignored setting would give a figure the wrong label.
    pub fn check(&self) -> Result<(), Usage> {
        use Workload::*;
        let is_among = |workloads: &[Workload]| workloads.contains(&self.workload);
        let ignored = [
            ("N", self.n.is_some() && is_among(&[Failover, Precision])),
            ("--shape", self.shape != Shape::Plain && !is_among(&[Burst, Recurring, Precision])),
            ("--window", self.window.is_some() && !is_among(&[Recurring, Precision, Endurance, Jobs])),
            ("--slots", self.slots.is_some() && is_among(&[Gateway, Builtin])),
            ("--workers", self.workers > 1 && is_among(&[Gateway, Builtin])),
        ];
        if let Some((setting, _)) = ignored.iter().find(|(_, is_ignored)| *is_ignored) {
            return Err(Usage(format!("{setting} means nothing to this workload; leave it out")));
        }
        let is_whole = self.shape != Shape::Sharded || self.n.is_none_or(|n| n.is_multiple_of(Shape::SHARDS));
        is_whole.ok_or_else(|| {
            Usage(format!("each run has {0} shards; give an N that is a multiple of {0}", Shape::SHARDS))
        })
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// N jobs, all due on every whole second
    Recurring,
    /// N hourly jobs, due at one instant
    Burst,
    /// Set N timers, cancel them, and drain N that are due at one instant
    Timers,
    /// With N timers pending: memory, a takeover, and a neighbour's lateness while a tenth of them are overdue
    Backlog,
    /// One run that maps over N items and gathers their results
    Map,
    /// Five runs for each of N tenants of one job, each tenant limited to one at a time
    Tenants,
    /// 100 jobs, all due on every whole second
    Precision,
    /// The time from `kill -9` of a worker to the next attempt
    Failover,
    /// N jobs on every second, with memory, throughput and the time to list failures at each tenth of the window
    Endurance,
    /// N jobs on every tenth of a second, while each scheduler and worker is restarted in turn
    Rolling,
    /// N daily jobs: apply, export, the inbox, listings, the cost at rest and a takeover
    Jobs,
    /// N triggers through each of NATS publish, NATS request and HTTP
    Triggers,
    /// N shell jobs and N HTTP jobs, beside bare processes and requests
    Builtin,
    /// A burst of N jobs through the XXL-JOB gateway, to an executor
    Gateway,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// One schedule, small params and a handler that returns at once
    Plain,
    /// 2,000 different cron expressions in 8 zones
    Crons,
    /// Starts that are spread over the second, which counts as lateness
    Spread,
    /// 1 kB of params
    Params,
    /// 100 groups
    Groups,
    /// Handlers that take 50 ms
    Slow,
    /// A tenth of the jobs fail
    Failing,
    /// The route `hash`
    Routed,
    /// Ten shards to a run, each of which counts as one of N
    Sharded,
    /// Each run logs ten lines of 100 bytes
    Logging,
}

impl Shape {
    pub const SHARDS: u32 = 10;
}

#[derive(Args)]
pub struct BenchNodeArgs {
    #[arg(long)]
    pub slots: Option<u32>,
    #[arg(long)]
    pub workers: u32,
    #[arg(long)]
    pub groups: bool,
    /// Be an XXL-JOB executor of the gateway at this address
    #[arg(long)]
    pub gateway: Option<String>,
}
