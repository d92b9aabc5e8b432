use super::*;
use crate::input::{Entries, from_json};

fn calendars(json: &str) -> Result<Calendars, String> {
    let entries: Entries<Name, Option<Calendar>> = from_json(json.as_bytes()).map_err(|fault| fault.to_string())?;
    Ok(Calendars::default().edited(&entries.0, None).map_err(|fault| fault.to_string())?.0)
}

fn at(text: &str) -> Timestamp {
    text.parse::<Moment>().unwrap().resolve(Zone::default()).unwrap()
}

#[test]
fn each_kind_of_exclusion_says_how_long_it_lasts() {
    let cases = [
        (r#""dates": ["2027-03-01..2027-03-03"]"#, "2027-03-03 10:00", "2027-03-04"),
        (r#""yearly": ["12-25", "29 Feb"]"#, "2028-02-29 10:00", "2028-03-01"),
        (r#""weekdays": "sat-sun""#, "2027-01-03 00:00", "2027-01-04"),
        (r#""days_of_month": [15, "last"]"#, "2027-02-28 23:59", "2027-03-01"),
        (r#""hours": "22:00-06:00""#, "2027-01-01 05:00", "2027-01-01 06:00"),
        (r#""cron": "10-19 * * * *""#, "2027-01-01 05:12:30", "2027-01-01 05:20"),
        (r#""cron": "0-29 * 5 ? * *""#, "2027-01-01 05:12:10.500", "2027-01-01 05:12:30"),
        (r#""cron": "* * * ? * 6L""#, "2027-01-29 05:00", "2027-01-30"),
    ];
    for (exclude, time, until) in cases {
        let (all, name) =
            (calendars(&format!(r#"{{"c": {{"exclude": {{{exclude}}}}}}}"#)).unwrap(), "c".parse().unwrap());
        let exclusion = |time| all.exclusion(&name, Zone::default(), at(time)).map(|exclusion| exclusion.until);
        assert_eq!([exclusion(time), exclusion(until)], [Some(at(until)), None], "{exclude}");
    }
}

const CHINA: &str = r#"{
    "week": {"exclude": {"weekdays": ["sat", "sun"], "hours": "12:00-13:00"}},
    "cn": {"zone": "Asia/Shanghai", "base": "week", "exclude": {"dates": "2027-02-05..2027-02-12"}, "working_days": "2027-02-14"}
}"#;

#[test]
fn a_working_day_overrules_the_bases_days_but_not_its_hours() {
    let (all, schedule) = (calendars(CHINA).unwrap(), schedule(r#""every": "1h", "calendar": "cn""#));
    let first = |from| schedule.first_kept(&all, at(from), Timestamp::MAX).unwrap().0;
    assert_eq!(first("2027-02-05 00:00+08:00"), at("2027-02-14 00:00+08:00"));
    assert_eq!(first("2027-02-14 12:00+08:00"), at("2027-02-14 13:00+08:00"));
    let latest = schedule.last_kept(&all, at("2020-01-01 00:00"), at("2027-02-13 12:00"));
    assert_eq!(latest, at("2027-02-04 23:00+08:00"));
}

#[test]
fn a_moved_time_keeps_its_time_of_day() {
    let all = calendars(CHINA).unwrap();
    let schedule =
        schedule(r#""cron": "0 9 * * *", "zone": "Europe/Berlin", "calendar": "week", "on_excluded": "move""#);
    let saturday = at("2027-03-27 09:00+01:00");
    assert_eq!(schedule.first_kept(&all, saturday, Timestamp::MAX), Some((saturday, at("2027-03-29 09:00+02:00"))));
    let friday = at("2027-03-26 09:00+01:00");
    assert_eq!(schedule.last_kept(&all, at("2027-01-04 08:00"), at("2027-03-29 05:00")), friday);
}

#[test]
fn wrong_calendars_are_refused_with_the_fix() {
    let cases = [
        (r#"{"a": {"base": "b"}, "b": {"base": "a"}}"#, "calendars.a.base: the bases go round in a circle"),
        (r#"{"a": {"base": "holiday"}, "holidays": {}}"#, "did you mean holidays?"),
        (r#"{"a": {"exclude": {"dates": ["01/02/2027"]}}}"#, "a.exclude.dates[0]: \"01/02/2027\" cannot be read"),
        (r#"{"a": {"exclude": {"yearly": ["25-12"]}}}"#, "write the month and then the day"),
        (r#"{"a": {"exclude": {"days_of_month": [32]}}}"#, "write a day from 1 to 31"),
    ];
    for (json, expected) in cases {
        let message = calendars(json).unwrap_err();
        assert!(message.contains(expected), "{json} gave {message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn skipping_whole_exclusions_finds_what_a_walk_finds(
        zone in prop::sample::select(&["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"][..]),
        from in 1_800_000_000..1_840_000_000_i64,
    ) {
        let all = calendars(r#"{"c": {"exclude": {"weekdays": "sat", "hours": "23:30-02:30", "cron": "0-44 * * * *"}}}"#).unwrap();
        let schedule = schedule(&format!(r#""every": "11m", "zone": "{zone}", "calendar": "c""#));
        let change = schedule.zone.next_change(from, from + 40_000_000).unwrap_or(from);
        let dues: Vec<_> = schedule.times(Timestamp((change - 100_000) * 1000)).take(400).collect();
        let is_allowed = |due: &&Timestamp| schedule.verdict(&all, **due) == Verdict::Allowed;
        for index in (0..200).step_by(9) {
            let kept = schedule.first_kept(&all, dues[index], Timestamp::MAX).map(|(due, _)| due);
            prop_assert_eq!(kept.as_ref(), dues[index..].iter().find(is_allowed));
            let last = schedule.last_kept(&all, kept.unwrap(), dues[399]);
            prop_assert_eq!(Some(&last), dues.iter().rfind(is_allowed));
        }
    }
}
