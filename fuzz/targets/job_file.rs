//! Any bytes as a job file. What is accepted can be stored, exported and asked for its next times.

#![no_main]
#![allow(dead_code, reason = "only the reading of the command line's modules is used")]

#[path = "../../cli/src/job_file/mod.rs"]
mod job_file;
#[path = "../../cli/src/text_file.rs"]
mod text_file;

use std::{fs, path::PathBuf};

use job_file::Contents;
use tickwheel_common::{Timestamp, job::Job, schedule::Calendars};

const NOW: Timestamp = Timestamp(1_800_000_000_000);

fn read(bytes: &[u8]) -> anyhow::Result<Contents> {
    let extension = if bytes.starts_with(b"{") { "json" } else { "toml" };
    let path: PathBuf = std::env::temp_dir().join(format!("tickwheel-fuzz-{}.{extension}", std::process::id()));
    fs::write(&path, bytes).unwrap();
    let contents = Contents::read(std::slice::from_ref(&path));
    fs::remove_file(path).unwrap();
    contents
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Contents { calendars, jobs, .. }) = read(bytes) else { return };
    let edits = Vec::from_iter(calendars.into_iter().map(|(name, calendar)| (name, Some(calendar))));
    let calendars = Calendars::default().edited(&edits, None).map_or_default(|(calendars, _)| calendars);
    for (name, job) in jobs {
        assert_eq!(Job::from_json(job.source().as_bytes()).unwrap().source(), job.source());
        if let Ok(exported) = job_file::to_toml("jobs", &name, &job.source()) {
            let [before, after] = [job.source(), read(exported.as_bytes()).unwrap().jobs[0].1.source()]
                .map(|json| serde_json::from_str::<serde_json::Value>(&json).ok());
            assert_eq!(before, after);
        }
        for schedule in job.schedules.iter() {
            for due in schedule.times(NOW).take(3) {
                schedule.verdict(&calendars, due + schedule.spread(&name));
            }
        }
    }
});
