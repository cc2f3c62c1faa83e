use crate::harness::*;

const ONE_AT_A_TIME: (&str, &str) = ("max_concurrency", "1");

#[test]
fn calls_go_by_priority_then_age() {
    let mut sim = Sim::new(&[ONE_AT_A_TIME], always(Success));
    for priority in [7, 5, 3, 0, 3, 0] {
        sim.start_with(options(|o| o.priority = priority));
    }
    sim.finish();
    assert_eq!(sim.order(), [0, 3, 5, 2, 4, 1]);
}

#[test]
fn a_retry_keeps_its_age() {
    let mut sim = Sim::new(&[("rate", "1/5s")], first(1, Transient));
    sim.start(3);
    sim.finish();
    assert_eq!(sim.order(), [0, 0, 1, 2]);
}

#[test]
fn a_full_queue_sheds_its_least_urgent_call() {
    let mut sim = Sim::new(&[ONE_AT_A_TIME, ("max_queue", "2")], always(Success));
    sim.start(4);
    sim.call(options(|o| o.priority = 0));
    assert_eq!(sim.order(), [0, 4, 1]);
    assert_eq!(
        [2, 3].map(|id| (sim.reason(id), sim.ended_at(id))),
        [(Some(Reason::QueueFull), ms(0)); 2]
    );
}

#[test]
fn a_set_rate_covers_all_keys_and_wakes_few_calls() {
    let mut sim = Sim::new(&[("rate", "10/s"), ("burst", "5")], always(Success));
    (0..205).for_each(|id| _ = sim.start_with(options(|o| o.key = id % 7)));
    sim.finish();
    let expected: Vec<_> = (0..205u32).map(|id| ms(100) * id.saturating_sub(4)).collect();
    assert_eq!(sim.times(), expected);
    assert!(sim.wakes <= 2 * 205, "{}", sim.wakes);
}

#[test]
fn cancelling_any_waiter_leaves_the_rest_on_time() {
    for cancelled in 1..4 {
        let mut sim = Sim::new(&[("rate", "1/s")], always(Success));
        sim.start(4);
        sim.run_for(ms(500));
        sim.cancel(cancelled);
        sim.finish();
        assert_eq!(sim.times(), [ms(0), ms(996), ms(1996)]);
    }
}

#[test]
fn cancelled_calls_free_their_slots() {
    let mut sim = Sim::new(&[("max_concurrency", "2")], always(Success));
    sim.start(50);
    (0..20).for_each(|id| sim.cancel(id));
    sim.finish();
    assert_eq!(sim.sends.iter().map(|sent| sent.in_flight).max(), Some(2));
    assert_eq!(sim.now(), LATENCY * 15);
}

#[test]
fn a_stream_holds_a_slot_only_under_a_limit() {
    let mut sim = Sim::new(&[], always(Success));
    for _ in 0..2 {
        assert!(sim.shared.line.occupy(&CallOptions::default(), &sim.moment()).is_none());
        sim.call(CallOptions::default());
    }
    let mut sim = Sim::new(&[ONE_AT_A_TIME], always(Success));
    sim.call(CallOptions::default());
    sim.start(2);
    let slot = sim.shared.line.occupy(&CallOptions::default(), &sim.moment()).unwrap();
    sim.run_for(secs(5));
    sim.shared.line.vacate(slot, &sim.moment());
    sim.finish();
    assert_eq!(sim.sends[2].at, secs(5) + LATENCY);
}

#[test]
fn cost_is_reserved_and_only_a_declared_one_is_too_large() {
    let mut sim = Sim::new(&[("cost_rate", "100/s")], always(Success));
    for cost in [60, 60, 60, 60, 60, 500] {
        sim.start_with(options(|o| (o.cost, o.cost_is_declared) = (cost, true)));
    }
    assert_eq!(sim.reason(5), Some(Reason::TooLarge));
    assert_eq!(sim.call(options(|o| o.cost = 500)), None);
    let millis: Vec<_> = sim.times().iter().map(Duration::as_millis).collect();
    assert_eq!(millis, [0, 200, 800, 1400, 2000, 3000]);
}

fn holds_key_seven(sent: Sent) -> (Duration, Verdict) {
    (ms(1), if sent.key == 7 { wait(RateLimited, secs(3000)) } else { Success.into() })
}

#[test]
fn one_tenants_wait_never_slows_another() {
    let mut sim = Sim::new(&[("max_wait", "1h"), ("max_queue", "10")], holds_key_seven);
    (0..20).for_each(|_| _ = sim.start_with(options(|o| o.key = 7)));
    sim.run_for(secs(1));
    sim.start(50);
    assert_eq!(sim.sent_in(secs(1)..secs(2)), 50);
}

#[test]
fn a_long_wait_survives_100_000_other_keys() {
    let mut sim = Sim::new(&[("max_keys", "100")], holds_key_seven);
    for key in 0..100_000 {
        sim.start_with(options(|o| o.key = key));
        sim.run_for(ms(1));
    }
    assert_eq!(sim.lost(), 1);
    let end = sim.call(options(|o| o.key = 7)).unwrap();
    assert_eq!((end.reason, end.attempts), (Reason::MaxWait, 0));
}

#[test]
fn keys_past_the_bound_are_refused_while_all_are_busy() {
    let mut sim = Sim::new(&[("max_keys", "3")], always(Success));
    (0..4).for_each(|key| _ = sim.start_with(options(|o| o.key = key)));
    sim.finish();
    assert_eq!((sim.lost(), sim.reason(3)), (1, Some(Reason::TooManyKeys)));
    assert_eq!(sim.call(options(|o| o.key = 3)), None);
}

#[test]
fn a_wild_estimate_costs_no_more_than_the_whole_cost_rate() {
    let mut sim = Sim::new(&[("cost_rate", "100/s")], always(Success));
    assert_eq!(sim.call(options(|o| o.cost = u64::MAX)), None);
    assert_eq!(sim.call(options(|o| o.cost = 100)), None);
    assert!(sim.sends[1].at <= ms(1001), "{:?}", sim.times());
}

#[test]
fn in_bulk_a_key_is_not_charged_for_its_time_behind_a_shared_limit() {
    let server = |sent: Sent| match sent.index {
        100 => reply(wait(RateLimited, secs(5))),
        _ => reply(Success),
    };
    let mut sim = Sim::new(&[BULK, ("rate", "1/s"), ("max_wait", "30s")], server);
    sim.start(100);
    (0..5).for_each(|_| _ = sim.start_with(options(|o| o.key = 1)));
    sim.finish();
    assert_eq!((sim.sends[100].key, sim.lost()), (1, 0));
}
