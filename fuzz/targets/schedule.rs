//! Any text as each kind of schedule and time. What is accepted has times that rise, and that its count agrees with.

#![no_main]

use serde_json::json;
use tickwheel_common::{Timestamp, job::Job};

const AFTER: Timestamp = Timestamp(1_800_000_000_000);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let zone = ["UTC", "Europe/Berlin", "Australia/Lord_Howe"][text.len() % 3];
    for field in ["cron", "every", "at", "fixed_delay"] {
        let definition = json!({ "shell": "true", "zone": zone, field: text }).to_string();
        for schedule in Job::from_json(definition.as_bytes()).iter().flat_map(|job| job.schedules.iter()) {
            let times = Vec::from_iter(schedule.times(AFTER).take(4));
            assert!(times.first().is_none_or(|&first| first > AFTER) && times.is_sorted_by(|a, b| a < b), "{times:?}");
            assert!(times.last().is_none_or(|&last| schedule.count(AFTER, last) == times.len() as u64), "{times:?}");
        }
    }
});
