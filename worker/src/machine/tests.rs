use tickwheel_common::{
    Name, Timestamp,
    action::{Action, Capability},
};

use super::*;

const REPLICA: ProcessId = 9;
const SUCCESS: Ending = Ending { fate: Fate::Succeeded(None), save: None };

fn worker(slots: u32) -> Machine {
    let profile =
        Profile { name: "w".into(), groups: vec![Name::DEFAULT_GROUP], can_run: vec![Capability::Shell], slots };
    let mut machine = Machine::new(1, profile);
    machine.poll(0);
    machine
}

fn offer(runs: u8) -> Orders {
    let runs = (0..runs).map(|index| RunId::from_bytes([index; 16])).collect();
    Orders { replica: REPLICA, offer: Some(Offer { id: 1, needs: Capability::Shell, runs }), ..Orders::default() }
}

fn grant(token: Token, start_by: u64) -> Orders {
    let grant = Grant {
        token,
        start_by,
        attempt: 1,
        job: Name::DEFAULT_GROUP,
        scheduled_at: Timestamp(0),
        action: Action::Shell(Default::default()),
        params: None,
        key: None,
        timeout_ms: None,
        state: None,
        parent: None,
        task: None,
        traceparent: None,
        inherited: None,
        started_at: None,
    };
    Orders { replica: REPLICA, grants: vec![grant], ..Orders::default() }
}

fn deliver(machine: &mut Machine, now: u64, orders: Orders) -> Vec<Effect> {
    machine.on_orders(now, orders);
    machine.poll(now)
}

fn starts(effects: &[Effect]) -> usize {
    effects.iter().filter(|effect| matches!(effect, Effect::Start(..))).count()
}

fn sent(effects: &[Effect], to: Option<ProcessId>) -> Vec<&Report> {
    effects
        .iter()
        .filter_map(|effect| if let Effect::Send(at, report) = effect { (*at == to).then_some(report) } else { None })
        .collect()
}

#[test]
fn claims_what_fits_and_declines_the_rest() {
    let effects = deliver(&mut worker(2), 1, offer(3));
    let report = sent(&effects, Some(REPLICA))[0];
    assert_eq!((report.claims.len(), report.answers[0].declined, report.free), (2, Some(Decline::Full), 0));
    assert_eq!(starts(&effects), 0);
}

#[test]
fn a_repeated_grant_starts_nothing() {
    let mut machine = worker(2);
    deliver(&mut machine, 1, offer(1));
    assert_eq!(starts(&deliver(&mut machine, 2, grant(1, 5000))), 1);
    assert_eq!(starts(&deliver(&mut machine, 3, grant(1, 5000))), 0);
    machine.on_ended(4, 1, SUCCESS);
    assert_eq!(starts(&deliver(&mut machine, 5, grant(1, 5000))), 0);
}

#[test]
fn a_grant_read_after_a_freeze_is_void_and_claimed_again() {
    let mut machine = worker(1);
    deliver(&mut machine, 1, offer(1));
    let effects = deliver(&mut machine, 60_000, grant(1, 5001));
    assert_eq!(starts(&effects), 0);
    assert!(sent(&effects, None).iter().any(|report| report.claims.iter().any(|claim| claim.token == 1)));
}

#[test]
fn a_result_is_sent_until_it_is_confirmed_and_holds_up_the_drain() {
    let mut machine = worker(1);
    deliver(&mut machine, 1, offer(1));
    deliver(&mut machine, 2, grant(1, 5000));
    machine.on_ended(3, 1, SUCCESS);
    machine.set_draining(3, true);
    let results = |effects: &[Effect], to| sent(effects, to).iter().map(|report| report.results.len()).sum::<usize>();
    assert_eq!(results(&machine.poll(3), Some(REPLICA)), 1);
    assert_eq!(results(&machine.poll(300), None), 1);
    assert!(!machine.is_drained());
    assert_eq!(results(&deliver(&mut machine, 900, Orders { confirmed: vec![1], ..Orders::default() }), None), 0);
    assert!(machine.is_drained());
}

#[test]
fn a_full_worker_leaves_the_queue_group_and_says_when_it_is_back() {
    let mut machine = worker(1);
    deliver(&mut machine, 1, offer(1));
    deliver(&mut machine, 2, grant(1, 5000));
    assert!(matches!(machine.poll(machine.wake_at())[0], Effect::Listen(false)));
    machine.on_ended(70, 1, SUCCESS);
    let effects = machine.poll(70);
    assert!(matches!(effects[0], Effect::Listen(true)));
    assert_eq!(sent(&effects, None)[0].free, 1);
}
