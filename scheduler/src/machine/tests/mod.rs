//! What only a clock that the test sets can show.

mod rig;

use std::time::Duration;

use tickwheel_common::{
    Span, Timestamp,
    input::from_json,
    run::{Cause, RunState},
};

use self::rig::{Rig, time};
use crate::{
    Tuning,
    command::{Action, CalendarCommand, CalendarEdit, Guard, TimerSet, When},
};

const SECOND: Span = Span::from_secs(1);
const HOUR: Span = Span::from_secs(3600);

/// Asserts that each second from the first run to the last is in exactly one record, and that none started twice.
async fn assert_every_second_once(rig: &Rig) {
    let runs = rig.runs().await;
    assert!(
        runs.array_windows()
            .all(|[earlier, later]| earlier.until.unwrap_or(earlier.scheduled_at) + SECOND == later.scheduled_at),
        "{runs:#?}"
    );
    assert!(rig.dues().is_sorted_by(|a, b| a < b), "{:?}", rig.dues());
}

impl Rig {
    async fn with_weekends_off(now: &str) -> Self {
        let mut rig = Self::at(now).await;
        let calendar = from_json(br#"{"exclude": {"weekdays": "sat,sun"}}"#).unwrap();
        let edit = CalendarEdit { edits: vec![("week".parse().unwrap(), Some(calendar))], guard: Guard::default() };
        rig.request(None, Some(CalendarCommand::Edit(edit))).await;
        rig
    }

    async fn set_timers(&mut self, timers: impl IntoIterator<Item = (u32, Timestamp)>) {
        let set = |(key, at): (u32, Timestamp)| TimerSet {
            key: key.to_string().parse().unwrap(),
            when: When::At(at.into()),
            params: None,
            if_absent: false,
        };
        self.request(Some(Action::SetTimers(timers.into_iter().map(set).collect())), None).await;
    }
}

#[tokio::test]
async fn a_wake_up_that_comes_early_fires_nothing_and_ends_no_chain() {
    let mut rig = Rig::at("2027-01-04 12:00:00").await;
    rig.haste = Duration::from_millis(3);
    rig.put(r#""cron": "* * * * * *""#).await;
    rig.set_timers([(1, time("2027-01-04 12:00:02.345"))]).await;
    rig.run_for(Span::from_secs(5)).await;
    assert_eq!(rig.starts.len(), 6);
    assert!(rig.starts.iter().all(|(due, at)| due == at), "{:?}", rig.starts);
}

#[tokio::test]
async fn a_clock_stepped_back_repeats_nothing_even_after_an_edit() {
    let mut rig = Rig::at("2027-01-04 12:00:00").await;
    rig.put(r#""every": "1s""#).await;
    rig.run_for(Span::from_secs(5)).await;
    rig.set_clocks(time("2027-01-04 11:59:57"));
    rig.run_for(Span::from_secs(4)).await;
    rig.put(r#""cron": "* * * * * *""#).await;
    assert_eq!(rig.starts.len(), 5);
    rig.run_for(Span::from_secs(7)).await;
    assert_eq!(rig.dues().last(), Some(&time("2027-01-04 12:00:08")));
    assert_every_second_once(&rig).await;
}

#[tokio::test]
async fn a_clock_stepped_forward_is_an_outage_under_each_misfire_policy() {
    for (policy, late_runs) in [("skip", 2), ("once", 3), ("all", 100)] {
        let mut rig = Rig::at("2027-01-04 12:00:00").await;
        rig.put(&format!(r#""every": "1s", "misfire": "{policy}", "misfire_after": "2s""#)).await;
        rig.set_clocks(rig.now() + Span::from_secs(100));
        rig.run_for(Span(200)).await;
        assert_eq!((rig.starts.len(), rig.dues().last()), (late_runs, Some(&time("2027-01-04 12:01:40"))), "{policy}");
        assert_every_second_once(&rig).await;
    }
}

#[tokio::test]
async fn times_missed_in_a_crowd_are_recorded_once_whenever_the_holder_dies() {
    let crowded = || Tuning { crowd: 0, ..Tuning::default() };
    for (after_grant, dies) in [(0, true), (300, true), (300, false)] {
        let mut rig = Rig::at("2027-01-04 12:00:00").await;
        rig.replace_machine(crowded()).await;
        rig.put(r#""every": "1s", "start": "2027-01-04T12:00:10Z", "misfire_after": "20s""#).await;
        rig.set_clocks(time("2027-01-04 12:00:09.5"));
        rig.run_for(SECOND).await;
        assert_eq!(rig.starts.len(), 1);
        rig.ends_runs = false;
        rig.set_clocks(time("2027-01-04 12:00:41.5"));
        while rig.starts.len() < 2 {
            rig.run_for(Span(1)).await;
        }
        assert_eq!(rig.missed_in_all().await, 0, "the grant is written without the job's state");
        rig.run_for(Span(after_grant)).await;
        if dies {
            rig.replace_machine(crowded()).await;
        }
        let first = time("2027-01-04 12:00:11");
        let missed: Vec<_> = rig.runs().await.into_iter().filter(|run| run.state == RunState::Missed).collect();
        assert_eq!(missed.iter().filter(|run| run.scheduled_at == first && run.count == 10).count(), 1, "{missed:#?}");
        assert_eq!(rig.missed_in_all().await, missed.iter().map(|run| run.count).sum::<u64>());
    }
}

#[tokio::test]
async fn catching_up_on_all_of_a_century_starts_at_once_and_queues_only_a_window() {
    let mut rig = Rig::at("1990-01-01 00:00:00").await;
    rig.put(r#""every": "100ms", "misfire": "all", "group": "nobody""#).await;
    rig.set_clocks(time("2090-01-01 00:00:00"));
    rig.run_for(Span::from_secs(20)).await;
    assert_eq!(rig.runs().await.len(), 64);
}

#[tokio::test]
async fn a_jump_of_redis_clock_alone_holds_firing_until_it_is_set_right() {
    let mut rig = Rig::at("2027-01-04 12:00:00").await;
    rig.put(r#""every": "1s""#).await;
    rig.set_timers([(1, time("2027-01-04 12:30:00"))]).await;
    rig.run_for(Span(300)).await;
    rig.redis_origin = rig.redis_origin + HOUR;
    rig.run_for(Span::from_secs(3)).await;
    assert!(rig.is_holding() && rig.starts.len() == 1);
    rig.redis_origin = rig.host_origin;
    rig.run_for(Span::from_secs(2)).await;
    assert_eq!((rig.is_holding(), rig.starts.len()), (false, 6));
    assert_every_second_once(&rig).await;
}

#[tokio::test]
async fn a_daily_job_runs_once_on_both_days_of_a_clock_change() {
    let mut rig = Rig::at("2027-03-28 00:00:00").await;
    rig.put(r#""cron": "30 2 * * *", "zone": "Europe/Berlin", "misfire": "skip""#).await;
    for moment in [
        "2027-03-28 00:30:00",
        "2027-03-28 01:00:00",
        "2027-03-28 01:30:00",
        "2027-10-31 00:30:00",
        "2027-10-31 01:30:00",
    ] {
        rig.visit(moment).await;
    }
    assert_eq!(rig.dues(), ["2027-03-28 01:00:00", "2027-10-31 00:30:00"].map(time));
}

#[tokio::test]
async fn after_an_outage_each_schedule_runs_its_latest_allowed_time() {
    let mut rig = Rig::with_weekends_off("2027-01-04 12:00:00").await;
    rig.put(r#""schedules": [{"every": "1 month"}, {"cron": "0 9 * * *", "calendar": "week"}]"#).await;
    rig.visit("2027-03-14 12:00:00").await;
    let mut dues = rig.dues();
    dues.sort();
    assert_eq!(dues, ["2027-03-01 00:00:00", "2027-03-12 09:00:00"].map(time));
    assert_eq!(rig.runs().await.iter().map(|run| run.count).sum::<u64>(), 2 + 69);
}

#[tokio::test]
async fn moved_times_each_run_on_the_next_allowed_day_even_if_an_outage_hid_them() {
    let mut rig = Rig::with_weekends_off("2027-01-06 12:00:00").await;
    rig.put(r#""cron": "0 9 * * *", "calendar": "week", "on_excluded": "move", "misfire": "skip""#).await;
    rig.visit("2027-01-10 12:00:00").await;
    assert!(rig.starts.is_empty());
    rig.visit("2027-01-11 09:00:00").await;
    let monday = time("2027-01-11 09:00:00");
    assert!(rig.starts.len() == 3 && rig.starts.iter().all(|&(_, at)| at == monday), "{:?}", rig.starts);
    let fates: Vec<_> = rig.runs().await.iter().map(|run| (run.state, run.count, run.cause)).collect();
    let moved = (RunState::Succeeded, 1, Some(Cause::Calendar));
    assert_eq!(fates, [(RunState::Missed, 2, Some(Cause::Outage)), moved, moved, (RunState::Succeeded, 1, None)]);
}

#[tokio::test]
async fn a_far_timer_fires_although_all_that_were_before_it_are_gone() {
    let mut rig = Rig::at("2027-01-04 12:00:00").await;
    rig.put(r#""retries": 0"#).await;
    let soon = time("2027-01-04 12:01:00");
    rig.set_timers((0..100).map(|key| (key, soon)).chain([(100, soon + HOUR)])).await;
    let keys = (0..100).map(|key| key.to_string().parse().unwrap());
    rig.request(Some(Action::CancelTimers(keys.collect())), None).await;
    for moment in ["2027-01-04 12:00:30", "2027-01-04 12:01:00", "2027-01-04 12:30:00", "2027-01-04 13:01:00"] {
        rig.visit(moment).await;
    }
    assert_eq!(rig.starts, [(soon + HOUR, soon + HOUR)]);
}
