use proptest::{prelude::*, test_runner::RngSeed};
use serde::Deserialize;

use super::*;
use crate::job::Job;

mod calendars;
mod kinds;

fn checked(fields: &str) -> Result<Job, String> {
    Job::from_json(format!(r#"{{"shell": "true", {fields}}}"#).as_bytes()).map_err(|fault| fault.to_string())
}

fn schedule(fields: &str) -> Schedule {
    checked(fields).unwrap().schedules[0].clone()
}

#[derive(Deserialize)]
struct Vector {
    expr: String,
    zone: Option<Zone>,
    after: Option<Timestamp>,
    next: Option<Vec<Timestamp>>,
}

fn check_vectors(lines: &str, expected_count: usize) {
    assert_eq!(lines.lines().count(), expected_count);
    for line in lines.lines() {
        let vector: Vector = serde_json::from_str(line).unwrap();
        let times = vector.expr.parse().map(|cron| {
            Schedule::new(Rule::Cron(cron), vector.zone.unwrap_or_default())
                .times(vector.after.unwrap_or_default())
                .take(5)
                .collect()
        });
        assert_eq!(times.clone().ok(), vector.next, "{line} gave {times:?}");
    }
}

#[test]
fn quartz_vectors() {
    check_vectors(include_str!("../../tests/cron/quartz.jsonl"), 2167);
}

#[test]
fn crontab_vectors() {
    check_vectors(include_str!("../../tests/cron/crontab.jsonl"), 1422);
}

#[test]
fn clock_change_vectors() {
    check_vectors(include_str!("../../tests/cron/crontab-dst.jsonl"), 218);
}

fn times(expr: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
    let schedule = Schedule::new(Rule::Cron(expr.parse().unwrap()), zone.parse().unwrap());
    schedule.times(after.parse().unwrap()).take(count).map(|time| time.to_string()).collect()
}

#[test]
fn quartz_and_spring_follow_the_crontab_rule_at_clock_changes() {
    for daily in ["0 30 2 * * ?", "0 30 2 * * *"] {
        assert_eq!(
            times(daily, "Europe/Berlin", "2027-03-27T12:00:00Z", 2),
            ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
        assert_eq!(
            times(daily, "Europe/Berlin", "2027-10-30T12:00:00Z", 2),
            ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
        );
    }
    assert_eq!(
        times("0 0/30 2 * * ?", "Europe/Berlin", "2027-10-30T12:00:00Z", 4),
        ["2027-10-31T00:00:00Z", "2027-10-31T00:30:00Z", "2027-10-31T01:00:00Z", "2027-10-31T01:30:00Z"]
    );
}

#[test]
fn spring_expressions_and_macros() {
    let after = "2027-01-02T12:00:00Z";
    assert_eq!(times("0 0 9 * * mon-fri", "UTC", after, 1), ["2027-01-04T09:00:00Z"]);
    assert_eq!(times("0 0 9 * * FRI#2", "UTC", after, 1), ["2027-01-08T09:00:00Z"]);
    assert_eq!(times("0 0 0 L * *", "UTC", after, 1), ["2027-01-31T00:00:00Z"]);
    assert_eq!(times("@Weekly", "UTC", after, 1), ["2027-01-03T00:00:00Z"]);
    assert_eq!(times("0 0 0 30 2 ?", "UTC", after, 1), [""; 0]);
}

#[test]
fn errors_say_what_would_be_right() {
    let cases = [
        ("0 0 9 * * 1", "write the name"),
        ("0 0 12 * * ？", "full-width question mark"),
        ("0 25 * * *", "in the hour field \"25\", 25 is not valid; write 0 to 23"),
        ("0 0 12 ? * 0", "write 1 to 7 or SUN to SAT, where SUN is 1"),
        ("0 */90 * * * ?", "use `every`"),
        ("@reboot", "write @yearly"),
        ("0 9 * * * /bin/bill", "a whole crontab line"),
    ];
    for (expr, fix) in cases {
        let message = expr.parse::<Cron>().unwrap_err();
        assert!(message.contains(fix), "{expr} gave {message}");
    }
}

/// Cron expressions, and the fields of other schedules.
const EXPRESSIONS: [&str; 15] = [
    r#""every": "1 day""#,
    r#""every": "1 day", "start": "1975-01-01 02:30""#,
    r#""every": "1 month", "start": "1975-01-31 00:30""#,
    r#""every": "25m""#,
    r#""every": "50m", "hours": "01:30-02:30""#,
    r#""every": "45m", "hours": "02:30-02:15", "weekdays": "fri-mon""#,
    r#""every": "1 day", "weekdays": "sat,sun""#,
    "*/20 * * * *",
    "30 2 * * *",
    "0,30 0-3 * * *",
    "0 0 * * *",
    "15 0/7 * * * ?",
    "0 59 23 * * ?",
    "0 0 22-2 ? * SAT-MON",
    "0 * * * *",
];

/// Walks a schedule across the zone's next clock change, and compares counting and searching with the walk.
fn check_across_a_change(expr: &str, zone: Zone, from: i64, lead: i64) {
    let change = zone.next_change(from, from + 400 * zone::DAY_SECONDS).unwrap_or(from);
    let after = Timestamp(change * 1000 - lead);
    let fields = if expr.contains(':') { expr.to_owned() } else { format!(r#""cron": "{expr}""#) };
    let schedule = schedule(&format!(r#"{fields}, "zone": "{zone}""#));
    let walked: Vec<_> = schedule.times(after).take(30).collect();
    assert!(
        walked.len() == 30 && after < walked[0] && walked.is_sorted_by(|a, b| a < b),
        "{expr} in {zone} after {after}"
    );
    for (index, &due) in walked.iter().enumerate().step_by(7) {
        assert_eq!(schedule.next(due - Span::MILLISECOND), Some(due), "{expr} in {zone}");
        assert_eq!(schedule.count(after, due), index as u64 + 1, "{expr} in {zone} from {after} to {due}");
        assert_eq!(schedule.last(walked[0], walked[index + 1] - Span::MILLISECOND), due);
    }
}

#[test]
fn times_rise_in_every_zone() {
    for (index, zone) in chrono_tz::TZ_VARIANTS.into_iter().enumerate() {
        for half_year in 0..2 {
            let expr = EXPRESSIONS[(index + half_year) % EXPRESSIONS.len()];
            check_across_a_change(expr, Zone(zone), 1_800_000_000 + half_year as i64 * 15_000_000, 7_200_000);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn times_rise_and_counts_match_at_any_clock_change(
        expr in prop::sample::select(&EXPRESSIONS[..]),
        zone in prop::sample::select(&chrono_tz::TZ_VARIANTS[..]),
        from in 400_000_000..2_200_000_000_i64,
        lead in -7_200_000..30_000_000_i64,
    ) {
        check_across_a_change(expr, Zone(zone), from, lead);
    }

    #[test]
    fn no_text_panics_the_parser(expr in "([0-9*/,LW#?-]{1,5}|MON|JAN|FRIL)( ([0-9*/,LW#?-]{1,3}|\\*|\\*|\\*|\\?)){4,6}") {
        if let Ok(cron) = expr.parse() {
            let after = Timestamp(1_800_000_000_000);
            prop_assert!(Schedule::new(Rule::Cron(cron), Zone::default()).next(after).is_none_or(|next| next > after));
        }
    }
}
