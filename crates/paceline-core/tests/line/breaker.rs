use crate::harness::*;

fn is_closed(sim: &Sim) -> bool {
    sim.snapshot().breaker == BreakerState::Closed
}

fn opened(settings: &[(&str, &str)]) -> Sim {
    let mut sim = Sim::new(settings, always(Unreachable));
    sim.start(20);
    sim.run_for(LATENCY);
    assert!(!is_closed(&sim));
    sim
}

#[test]
fn a_total_outage_opens_it_within_twenty_failures() {
    for callers in [1, 8, 32, 64, 256] {
        let mut sim = Sim::new(&[], always(Transient));
        sim.job(callers, 1000);
        sim.run_while(is_closed);
        assert!(!is_closed(&sim) && sim.replies.len() <= 20, "{callers}: {}", sim.replies.len());
    }
}

#[test]
fn refusals_permanent_errors_and_one_bad_calls_retries_leave_it_closed() {
    for (class, calls) in [(RateLimited, 40), (Permanent, 40), (Transient, 1)] {
        let mut sim = Sim::new(&[BULK, ("max_attempts", "40"), ("cap", "2s")], always(class));
        sim.start(calls);
        sim.run_while(is_closed);
        assert!(is_closed(&sim) && sim.replies.len() >= 40, "{class:?}");
    }
}

#[test]
fn scattered_failures_neither_open_it_nor_slow_the_line() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut sim =
        Sim::new(&[], move |_| reply(if rng.u8(..10) == 0 { Overloaded } else { Success }));
    sim.job(64, 10_000);
    sim.run_while(|sim| is_closed(sim) && sim.snapshot().queued == 0);
    assert_eq!((sim.calls(), sim.snapshot().rate), (10_000, None));
    assert!(sim.lost() < 10);
}

#[test]
fn bad_requests_that_fail_fast_in_a_first_burst_lose_no_others() {
    let mut sim = Sim::new(&[], |sent| match sent.call % 20 {
        0 => (ms(5), Transient.into()),
        _ => (secs(2), Success.into()),
    });
    sim.job(1000, 5000);
    sim.finish();
    assert_eq!((0..5000).find(|id| id % 20 != 0 && sim.reason(*id).is_some()), None);
}

#[test]
fn a_first_burst_with_one_fast_failure_in_ten_leaves_it_closed() {
    for (seed, callers) in (0..60).zip([64, 256, 1000].into_iter().cycle()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut sim = Sim::new(&[], move |_| match rng.u8(..10) {
            0 => (ms(5), Transient.into()),
            _ => (secs(2), Success.into()),
        });
        sim.start(callers);
        sim.run_while(is_closed);
        assert!(is_closed(&sim), "seed {seed}");
    }
}

#[test]
fn standard_fails_fast_after_ten_seconds_and_sends_one_probe() {
    let mut sim = opened(&[("max_attempts", "1")]);
    sim.run_for(secs(10));
    assert_eq!(sim.call(CallOptions::default()).unwrap().attempts, 1);
    let end = sim.call(CallOptions::default()).unwrap();
    assert_eq!((end.reason, end.attempts), (Reason::BreakerOpen, 0));
    sim.run_for(end.retry_after.unwrap());
    sim.serve(always(Success));
    sim.start(100);
    assert_eq!((sim.sends.len(), sim.snapshot().breaker), (22, BreakerState::HalfOpen));
    sim.finish();
    assert!(is_closed(&sim));
}

#[test]
fn probes_go_singly_less_often_and_by_a_different_call_each_time() {
    let mut sim = opened(&[BULK]);
    sim.start_with(options(|o| o.priority = 0));
    sim.run_for(secs(120));
    let probes = &sim.sends[20..];
    assert!(probes[0].at < secs(1));
    assert!(probes.windows(2).all(|pair| pair[0].call != pair[1].call && pair[1].in_flight == 1));
    assert!(sim.sent_in(secs(1)..secs(31)) > 2 * sim.sent_in(secs(90)..secs(120)));
}

#[test]
fn a_lost_probe_cannot_wedge_it() {
    let (hangs, ignored) = ((secs(500), Transient.into()), reply(Permanent));
    for (fate, is_dropped) in [(hangs, true), (hangs, false), (ignored, false)] {
        let mut sim = opened(&[BULK]);
        sim.serve(move |sent| if sent.index == 20 { fate } else { reply(Success) });
        sim.run_while(|sim| sim.sends.len() == 20);
        if is_dropped {
            sim.cancel(sim.sends[20].call);
        }
        sim.run_for(secs(11));
        assert!(is_closed(&sim));
        sim.finish();
    }
}

#[test]
fn a_late_success_does_not_close_it() {
    let mut sim = Sim::new(&[BULK], |sent| match sent.index {
        0 => (secs(3), Success.into()),
        _ => reply(Unreachable),
    });
    sim.start(21);
    sim.run_for(secs(3));
    assert!(sim.reason(0).is_none() && !is_closed(&sim));
}

#[test]
fn late_timeouts_do_not_reopen_it() {
    for warm_up in [0, 1] {
        let mut sim = Sim::new(&[BULK], always(Success));
        sim.start(warm_up);
        sim.finish();
        sim.serve(|_| (secs(30), TimedOut.into()));
        sim.start(40);
        sim.serve(always(Unreachable));
        sim.start(100);
        sim.run_for(secs(1));
        assert!(!is_closed(&sim));
        sim.serve(always(Success));
        sim.run_for(secs(29));
        assert!(is_closed(&sim));
        assert_eq!(sim.snapshot().concurrency, None);
    }
}

#[test]
fn the_backlog_is_released_gradually() {
    let mut sim = opened(&[BULK]);
    sim.start(500);
    sim.serve(always(Success));
    sim.run_while(|sim| !is_closed(sim));
    let recovered = sim.now();
    sim.finish();
    assert!(sim.sent_in(recovered..recovered + LATENCY * 2) < 20);
    assert!(sim.lost() == 0 && sim.now() < recovered + secs(3));
}

#[test]
fn bulk_outlasts_an_outage_and_is_soon_back() {
    for (callers, outage) in [(1, 6), (1, 300), (64, 6), (64, 60), (64, 300)] {
        let down = secs(1)..secs(1 + outage);
        let span = down.clone();
        let mut sim = Sim::new(&[BULK], move |sent| {
            reply(if span.contains(&sent.at) { Overloaded } else { Success })
        });
        sim.job(callers, callers * 400);
        sim.finish();
        assert_eq!(sim.lost(), 0);
        let back = down.end + (secs(2) + secs(outage) / 4).min(secs(20));
        assert!(sim.sent_in(back..back + secs(1)) >= callers * 9, "{callers} callers, {outage} s");
        assert!(sim.sent_in(down) < 2 * callers + 30 + outage as usize / 4);
    }
}

#[test]
fn timeouts_lower_concurrency_and_latency_alone_does_not() {
    let slows = |sent: Sent| (ms(50) * sent.in_flight as u32, Success.into());
    let mut sim = Sim::new(&[BULK], slows);
    sim.job(64, 2000);
    sim.run_while(|sim| sim.snapshot().concurrency.is_none());
    assert_eq!(sim.replies.len(), 2000);

    let mut sim = Sim::new(&[BULK, ("attempt_timeout", "1s")], slows);
    sim.job(64, 4000);
    sim.run_for(secs(100));
    assert!(sim.calls() - 64 >= 1800, "the server can serve 20 a second");
    assert!((5..=25).contains(&sim.snapshot().concurrency.unwrap()), "{:?}", sim.snapshot());
}

#[test]
fn a_server_near_capacity_recovers_from_a_stall() {
    for profile in ["standard", "bulk"] {
        // It serves 300 a second in order, abandoned requests included.
        let mut free_at = Duration::ZERO;
        let mut sim = Sim::new(&[("profile", profile), ("attempt_timeout", "1s")], move |sent| {
            free_at = free_at.max(sent.at) + secs(1) / 300;
            if (secs(10)..secs(20)).contains(&free_at) {
                free_at = secs(20);
            }
            (free_at - sent.at, Success.into())
        });
        for _ in 0..280 * 40 {
            sim.start(1);
            sim.run_for(secs(1) / 280);
        }
        let replies = sim.replies.iter();
        let good =
            replies.filter(|(at, .., verdict)| *at > secs(35) && verdict.class == Success).count();
        assert!(good >= 5 * 252, "{profile}: {good}");
    }
}
