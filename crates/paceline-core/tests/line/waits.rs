use crate::harness::*;

#[test]
fn backoff_doubles_with_full_jitter_that_differs_by_seed() {
    let runs = (0..200).map(|seed| {
        let mut sim = Sim::seeded(seed, &[], always(Transient));
        sim.call(CallOptions::default());
        sim.times()
    });
    let runs: Vec<_> = runs.collect();
    for (retry, longest) in [1, 2, 4, 8].map(secs).into_iter().enumerate() {
        let sleeps = runs.iter().map(|times| times[retry + 1] - times[retry] - LATENCY);
        assert!(sleeps.clone().min().unwrap() < longest / 10);
        assert!((longest * 9 / 10..=longest).contains(&sleeps.max().unwrap()));
    }
}

#[test]
fn a_refusals_wait_holds_the_whole_line() {
    let mut sim = Sim::new(&[], first(1, wait(RateLimited, secs(5))));
    sim.start(1);
    sim.run_for(secs(1));
    let stall = sim.snapshot().stall.unwrap();
    assert_eq!((stall.cause, stall.remaining), (StallCause::ServerWait, Some(ms(4100))));
    sim.call(CallOptions::default());
    assert_eq!(sim.order(), [0, 0, 1]);
    assert!((ms(5100)..secs(6)).contains(&sim.sends[1].at));
}

#[test]
fn a_failures_wait_delays_that_call_alone() {
    let mut sim = Sim::new(&[], first(1, wait(Overloaded, secs(5))));
    sim.start(1);
    sim.run_for(secs(1));
    sim.call(CallOptions::default());
    assert_eq!((sim.order(), sim.sends[1].at), (vec![0, 1, 0], secs(1)));
    assert!((ms(5100)..=ms(5600)).contains(&sim.sends[2].at));
}

#[test]
fn a_wait_too_long_ends_the_call_at_once_and_is_reported() {
    for class in [RateLimited, Overloaded] {
        for asked in [secs(3600), Duration::MAX] {
            let mut sim = Sim::new(&[("max_wait", "10s")], always(wait(class, asked)));
            let end = sim.call(CallOptions::default()).unwrap();
            assert_eq!(
                (end.reason, end.attempts, end.retry_after),
                (Reason::MaxWait, 1, Some(asked))
            );
            assert_eq!(sim.now(), LATENCY);
        }
    }
}

#[test]
fn a_wait_too_long_also_ends_queued_and_new_calls() {
    let mut sim = Sim::new(&[("max_concurrency", "1")], always(wait(RateLimited, secs(600))));
    sim.start(5);
    sim.finish();
    sim.call(CallOptions::default());
    assert_eq!((sim.sends.len(), sim.now()), (1, LATENCY));
    assert!((0..6).all(|id| sim.gave_up(id).unwrap().retry_after == Some(secs(600))));
}

#[test]
fn a_wait_that_just_fits_the_deadline_is_followed_by_its_retry() {
    for seed in 0..20 {
        let mut sim =
            Sim::seeded(seed, &[("deadline", "10.3s")], first(1, wait(Overloaded, secs(10))));
        assert_eq!(sim.call(CallOptions::default()), None);
    }
}

#[test]
fn endless_refusals_with_a_wait_of_zero_keep_slowing_the_line() {
    let mut sim = Sim::new(&[BULK], always(wait(RateLimited, Duration::ZERO)));
    sim.start(10);
    sim.finish();
    let (early, late) = (sim.sent_in(secs(1)..secs(61)), sim.sent_in(secs(300)..secs(360)));
    assert!(early < 120 && late < early, "{early} then {late}");
    assert!((0..10).all(|id| sim.reason(id) == Some(Reason::MaxWait)));
}

#[test]
fn endless_overload_with_a_wait_of_zero_ends_at_max_wait() {
    let mut sim = Sim::new(&[BULK, ("max_wait", "5s")], always(wait(Overloaded, Duration::ZERO)));
    assert_eq!(sim.call(CallOptions::default()).unwrap().reason, Reason::MaxWait);
    assert!(sim.sends.len() < 28, "{}", sim.sends.len());
}

#[test]
fn callers_told_the_same_wait_return_spread_out_and_none_early() {
    for class in [RateLimited, Overloaded] {
        let mut sim = Sim::new(&[BULK], first(200, wait(class, secs(10))));
        sim.start(200);
        sim.finish();
        let returns = &sim.times()[200..];
        assert_eq!((returns.len(), sim.lost()), (200, 0));
        assert!(returns[0] >= secs(10) + LATENCY);
        assert!(returns[49] - returns[0] > LATENCY, "{class:?}");
    }
}

#[test]
fn a_line_held_for_hours_lets_one_probe_through_each_hour() {
    let mut sim = Sim::new(&[("max_wait", "2days")], first(2, wait(RateLimited, secs(86_400))));
    sim.start(1);
    sim.run_for(secs(1));
    sim.start(9);
    sim.finish();
    assert_eq!(sim.times()[1..3], [secs(3600) + LATENCY, secs(7200) + LATENCY * 2]);
    assert_eq!(sim.lost(), 0);
    assert!(sim.now() < secs(7300));
}

#[test]
fn cancelled_and_waiting_calls_count_as_waiting_and_send_no_more() {
    for class in [RateLimited, Overloaded] {
        let mut sim = Sim::new(&[], always(wait(class, secs(30))));
        sim.start(2);
        sim.run_for(LATENCY + secs(1));
        assert_eq!(sim.snapshot().waited, secs(2));
        sim.cancel(0);
        sim.run_for(secs(1));
        sim.cancel(1);
        sim.finish();
        assert_eq!((sim.sends.len(), sim.snapshot().waited), (2, secs(3)));
    }
}

#[test]
fn closing_ends_queued_sleeping_and_new_calls_at_once() {
    for class in [RateLimited, Overloaded] {
        let mut sim = Sim::new(&[], always(wait(class, secs(30))));
        sim.start(1);
        sim.run_for(secs(1));
        sim.shared.line.close(&sim.moment());
        sim.call(CallOptions::default());
        assert_eq!([sim.reason(0), sim.reason(1)], [Some(Reason::Closed); 2]);
        assert_eq!(sim.now(), secs(1));
    }
}

#[test]
fn turns_that_are_never_honoured_make_no_hot_loop() {
    for span in [ms(0), ms(1), ms(50)] {
        let mut sim = Sim::new(&[BULK], move |_| (ms(1), turn(span)));
        sim.start(3);
        sim.finish();
        assert!(sim.sends.len() < 300, "{} sends on turns of {span:?}", sim.sends.len());
        assert!((0..3).all(|id| sim.reason(id) == Some(Reason::MaxWait)));
    }
}
