//! Limits on what users and peers may send. `docs/jobs.md` lists them.

/// The longest name of a namespace, job, group, handler or worker.
pub const NAME_BYTES: usize = 128;
/// The longest idempotency key.
pub const KEY_BYTES: usize = 256;
/// The largest params or item of a map, as compact JSON.
pub const JSON_BYTES: usize = 64 * 1024;
/// The largest result, and the most results that a step is given. With the rest of a grant it fits a NATS message.
pub const RESULT_BYTES: usize = 640 * 1024;
/// The largest saved state of a job.
pub const STATE_BYTES: usize = 16 * 1024;
/// The most steps of one job, and the most jobs that it triggers.
pub const STEPS: usize = 100;
/// The most tasks of one run.
pub const TASKS: usize = 50_000;
/// The results of all tasks of one run.
pub const TASK_RESULTS_BYTES: usize = 16 * 1024 * 1024;
/// The deepest nesting of params or a result.
pub const JSON_DEPTH: usize = 64;
/// The largest job definition, as compact JSON.
pub const DEFINITION_BYTES: usize = 192 * 1024;
/// The longest shell command.
pub const SHELL_BYTES: usize = 64 * 1024;
/// An attempt's error text is cut to this length.
pub const ERROR_BYTES: usize = 2 * 1024;
/// The most retries of one run.
pub const RETRIES: u32 = 100;
/// The most slots of one worker.
pub const SLOTS: u32 = 10_000;
/// The largest HTTP request body.
pub const BODY_BYTES: usize = 8 * 1024 * 1024;
/// The most items in one bulk request or one page of a listing.
pub const BATCH_ITEMS: usize = 10_000;
/// Batches are split at this size, well under the 1 MiB that NATS allows. A larger item goes alone.
pub const MESSAGE_BYTES: usize = 512 * 1024;
/// The most schedules of one job.
pub const SCHEDULES: usize = 100;
/// The size of all calendars together, as compact JSON.
pub const CALENDARS_BYTES: usize = 512 * 1024;
/// How many base calendars may lie under one.
pub const CALENDAR_BASES: usize = 16;
/// The most addresses that get one job's alerts.
pub const ALERT_EMAILS: usize = 20;
/// The most groups that a user or a token is limited to.
pub const SCOPE_GROUPS: usize = 100;
