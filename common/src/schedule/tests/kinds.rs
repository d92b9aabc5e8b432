use super::*;

fn local_times(fields: &str, after: &str, count: usize) -> Vec<String> {
    let schedule = schedule(fields);
    let times = schedule.times(after.parse().unwrap()).take(count);
    times.map(|time| schedule.zone.local(time).format("%y-%m-%d %H:%M%:::z").to_string()).collect()
}

const NEW_YEAR: &str = "2027-01-01T00:00:00Z";

#[test]
fn a_short_month_is_forgotten_in_the_next() {
    assert_eq!(
        local_times(r#""every": "1 month", "start": "2027-01-31 09:00", "zone": "Europe/Berlin""#, NEW_YEAR, 4),
        ["27-01-31 09:00+01", "27-02-28 09:00+01", "27-03-31 09:00+02", "27-04-30 09:00+02"]
    );
    assert_eq!(
        local_times(r#""every": "2 years", "start": "2024-02-29""#, NEW_YEAR, 3),
        ["28-02-29 00:00+00", "30-02-28 00:00+00", "32-02-29 00:00+00"]
    );
}

#[test]
fn days_keep_their_time_of_day_and_hours_keep_their_pace() {
    let from = |every: &str, start: &str| {
        local_times(&format!(r#""every": "{every}", "start": "{start}", "zone": "Europe/Berlin""#), NEW_YEAR, 3)
    };
    assert_eq!(from("1d", "2027-03-27 02:30"), ["27-03-27 02:30+01", "27-03-28 03:00+02", "27-03-29 02:30+02"]);
    assert_eq!(from("1 day", "2027-10-30 02:30"), ["27-10-30 02:30+02", "27-10-31 02:30+02", "27-11-01 02:30+01"]);
    assert_eq!(from("24h", "2027-03-27 02:30"), ["27-03-27 02:30+01", "27-03-28 03:30+02", "27-03-29 03:30+02"]);
}

#[test]
fn with_no_start_weeks_begin_on_monday_and_months_on_the_first() {
    assert_eq!(local_times(r#""every": "week", "zone": "Asia/Tokyo""#, NEW_YEAR, 1), ["27-01-04 00:00+09"]);
    assert_eq!(local_times(r#""every": "3 months", "zone": "Asia/Tokyo""#, NEW_YEAR, 1), ["27-04-01 00:00+09"]);
}

#[test]
fn an_interval_starts_afresh_with_each_days_hours() {
    assert_eq!(
        local_times(r#""every": "3h", "hours": "9:00 am to 3:00 pm", "weekdays": ["Mon-Fri"]"#, NEW_YEAR, 4),
        ["27-01-01 09:00+00", "27-01-01 12:00+00", "27-01-01 15:00+00", "27-01-04 09:00+00"]
    );
    assert_eq!(
        local_times(r#""every": "5h", "hours": "22:00-06:00", "weekdays": "thursday""#, NEW_YEAR, 2),
        ["27-01-01 03:00+00", "27-01-07 22:00+00"]
    );
    assert_eq!(
        local_times(r#""every": "daily", "start": "2027-01-08 09:00", "weekdays": "mon-fri""#, NEW_YEAR, 2),
        ["27-01-08 09:00+00", "27-01-11 09:00+00"]
    );
}

#[test]
fn start_and_end_are_included_and_a_date_ends_with_its_day() {
    let between =
        |end| local_times(&format!(r#""cron": "0 9 * * *", "start": "2027-03-01 09:00", "end": "{end}""#), NEW_YEAR, 5);
    assert_eq!(between("2027-03-02"), ["27-03-01 09:00+00", "27-03-02 09:00+00"]);
    assert_eq!(between("2027-03-02 09:00"), between("2027-03-02"));
}

#[test]
fn jitter_spreads_jobs_evenly_and_is_frozen() {
    let schedule = schedule(r#""every": "1h", "jitter": "10m""#);
    let spreads: Vec<_> = (0..1000).map(|index| schedule.spread(&format!("job-{index}").parse().unwrap())).collect();
    let in_minute = |minute| spreads.iter().filter(|spread| spread.0 / 60_000 == minute).count();
    assert!((0..10).map(in_minute).all(|count| (70..130).contains(&count)) && in_minute(10) == 0);
    assert_eq!(spreads[0], Span(149_851));
}

#[test]
fn an_interval_reads_back_as_the_same_kind() {
    for (text, written) in
        [("14 Days", "2 weeks"), ("48h", "48h"), ("1d12h", "1d12h"), ("12mo", "1 year"), ("90s", "1m30s")]
    {
        let interval: Interval = text.parse().unwrap();
        assert_eq!((interval.to_string().as_str(), written.parse()), (written, Ok(interval)));
    }
}

#[test]
fn clock_changes_are_pointed_out_where_they_matter() {
    let notes = |cron: &str, shown: &str| {
        let schedule = schedule(&format!(r#""cron": "{cron}", "zone": "Europe/Berlin""#));
        let [after, shown, until] = [NEW_YEAR, shown, "2028-01-01T00:00:00Z"].map(|time| time.parse().unwrap());
        schedule.notes(after, shown, until)
    };
    let spring = "on Sun 2027-03-28 the clocks in Europe/Berlin go forward from 02:00 to 03:00";
    assert_eq!(notes("0 9 * * *", "2027-04-01T00:00:00Z"), [spring]);
    let nightly = notes("30 2 * * *", NEW_YEAR);
    assert!(
        nightly[0].contains("one run at that jump") && nightly[1].contains("only in the first pass"),
        "{nightly:?}"
    );
    assert!(notes("*/5 * * * *", NEW_YEAR)[1].contains("both passes"));
    assert!(notes("0 0 0 ? * 5#2", NEW_YEAR)[0].contains("as in Quartz"));
    assert!(notes("*/90 * * * *", NEW_YEAR)[0].contains("write every = \"90m\""));
}

#[test]
fn each_fault_names_its_field_and_its_fix() {
    let cases = [
        (r#""every": "0 days""#, "every: the interval \"0 days\" is out of range"),
        (r#""every": "1M""#, "every: the duration \"1M\" is ambiguous"),
        (r#""count": 3"#, "count: shapes a schedule, and the job has none"),
        (r#""every": "1s", "count": 0"#, "count: 0 would never fire"),
        (r#""every": "1s", "count": "3""#, "count: invalid type: string \"3\", expected a whole number"),
        (r#""every": "1s", "start": "2027-02-01", "end": "2027-01-01""#, "end: is before `start`"),
        (r#""cron": "@daily", "hours": "09:00-17:00""#, "hours: goes only with an `every`"),
        (r#""every": "1h", "hours": "9-5""#, "hours: \"9-5\" cannot be read without guessing"),
        (
            r#""every": "1h", "weekdays": [1]"#,
            "weekdays[0]: \"1\" cannot be read without guessing; write weekdays by name",
        ),
        (r#""every": "1h", "on_excluded": "move""#, "on_excluded: needs a `calendar`"),
        (r#""every": "1h", "schedules": [{"every": "2h"}]"#, "every: cannot go with `schedules`"),
        (r#""schedules": [{"every": "1h"}, {"name": "b"}]"#, "schedules[1]: the schedule has no times"),
        (r#""schedules": [{"every": "1h"}, {"every": "60m"}]"#, "schedules[1].name: another schedule"),
        (r#""schedules": [{"every": "1h", "count": 2}]"#, "schedules[0]: it has `count` or `fixed_delay`"),
        (r#""schedules": [{"corn": "@daily"}]"#, "schedules[0].corn: unknown field; did you mean `cron`?"),
    ];
    for (fields, expected) in cases {
        let message = checked(fields).unwrap_err();
        assert!(message.starts_with(expected), "{fields} gave {message}");
    }
}
