use crate::harness::*;

fn ending(settings: &[(&str, &str)], verdict: impl Into<Verdict>) -> (Reason, u32) {
    let end = Sim::new(settings, always(verdict.into())).call(CallOptions::default()).unwrap();
    (end.reason, end.attempts)
}

#[test]
fn five_failures_end_a_call() {
    for class in [Transient, Overloaded, Unreachable, TimedOut] {
        assert_eq!(ending(&[], class), (Reason::Attempts, 5));
    }
    assert_eq!(ending(&[BULK], Transient), (Reason::Attempts, 5));
}

#[test]
fn permanent_and_final_verdicts_are_not_retried() {
    assert_eq!(ending(&[], Permanent), (Reason::Permanent, 1));
    let mut verdict = Verdict::new(Transient);
    verdict.is_final = true;
    assert_eq!(ending(&[], verdict), (Reason::NotRepeatable, 1));
}

#[test]
fn refusals_spend_no_attempts_unless_max_attempts_is_set() {
    assert_eq!(Sim::new(&[BULK], first(7, RateLimited)).call(CallOptions::default()), None);
    for class in [RateLimited, Overloaded] {
        let mut sim = Sim::new(&[BULK, ("max_attempts", "3")], always(wait(class, secs(7))));
        let end = sim.call(CallOptions::default()).unwrap();
        assert_eq!(
            (end.reason, end.attempts, end.retry_after),
            (Reason::Attempts, 3, Some(secs(7)))
        );
    }
}

#[test]
fn the_end_says_whether_any_attempt_may_have_run() {
    for (class, may_have_run) in [(Transient, true), (RateLimited, false)] {
        let server = move |sent: Sent| reply(if sent.index == 0 { class } else { RateLimited });
        let end = Sim::new(&[("max_attempts", "2")], server).call(CallOptions::default());
        assert_eq!(end.unwrap().may_have_run, may_have_run);
    }
}

#[test]
fn only_a_deadline_or_a_timeout_cuts_a_slow_answer_short() {
    let slow = |_| (secs(1200), Success.into());
    assert_eq!(Sim::new(&[], slow).call(options(|o| o.max_elapsed = Some(secs(1)))), None);
    let mut sim = Sim::new(&[("deadline", "10s"), ("attempt_timeout", "6s")], slow);
    let end = sim.call(CallOptions::default()).unwrap();
    assert_eq!((end.reason, end.attempts, sim.now()), (Reason::Deadline, 2, secs(10)));
}

#[test]
fn each_limit_ends_a_stay_in_the_queue_on_time() {
    let mut sim = Sim::new(&[("max_concurrency", "1")], |_| (secs(5000), Success.into()));
    sim.start(2);
    sim.start_with(options(|o| o.max_elapsed = Some(secs(2))));
    sim.start_with(options(|o| o.max_wait = Some(secs(3))));
    sim.call(options(|o| o.deadline = Some(secs(300))));
    let ends = [1, 2, 3, 4].map(|id| (sim.reason(id).unwrap(), sim.ended_at(id).as_secs()));
    use Reason::*;
    assert_eq!(ends, [(MaxWait, 60), (MaxElapsed, 2), (MaxWait, 3), (Deadline, 300)]);
}

#[test]
fn nothing_is_sent_with_no_time_left() {
    let mut sim = Sim::new(&[("max_concurrency", "1")], always(Success));
    sim.start(1);
    sim.start_with(options(|o| o.deadline = Some(LATENCY)));
    sim.call(CallOptions::default());
    assert_eq!((sim.order(), sim.reason(1)), (vec![0, 2], Some(Reason::Deadline)));
}

#[test]
fn bulk_does_not_count_time_in_a_moving_queue() {
    for class in [Success, Permanent] {
        let mut sim = Sim::new(&[BULK, ("rate", "1/s")], always(class));
        sim.start(1000);
        sim.finish();
        assert_eq!(sim.sends.len(), 1000, "{class:?}");
    }
}

#[test]
fn bulk_gives_up_after_ten_minutes_in_a_still_queue() {
    let mut sim = Sim::new(&[BULK, ("max_concurrency", "1")], |_| (secs(5000), Success.into()));
    sim.start(2);
    sim.finish();
    assert_eq!((sim.reason(1), sim.ended_at(1)), (Some(Reason::MaxWait), secs(600)));
}

#[test]
fn slow_successes_from_before_an_outage_do_not_spend_bulk_attempts() {
    let mut sim = Sim::new(&[BULK], |sent| match sent.index {
        0..20 => (secs(3 * sent.index as u64 + 1), Success.into()),
        _ => reply(if sent.at < secs(90) { Overloaded } else { Success }),
    });
    sim.start(21);
    sim.finish();
    assert_eq!(sim.lost(), 0);
}

#[test]
fn a_bulk_call_that_alone_is_overloaded_spends_attempts() {
    let mut sim =
        Sim::new(&[BULK], |sent| reply(if sent.call == 0 { Overloaded } else { Success }));
    sim.job(4, 2000);
    sim.finish();
    assert_eq!((sim.reason(0), sim.lost()), (Some(Reason::Attempts), 1));
}

/// Fails two calls in three, which never opens the breaker.
fn struggling(sent: Sent) -> (Duration, Verdict) {
    reply(if sent.call.is_multiple_of(3) { Success } else { Transient })
}

#[test]
fn an_empty_budget_ends_standard_calls_and_successes_refill_it() {
    let mut sim = Sim::new(&[], struggling);
    for _ in 0..600 {
        sim.start(1);
        sim.run_for(ms(10));
    }
    sim.finish();
    assert!((0..600).filter(|&id| sim.reason(id) == Some(Reason::Budget)).count() > 350);
    assert!(sim.snapshot().retries < 150);

    sim.serve(|sent| {
        (ms(0), if (sent.call, sent.attempt) == (1600, 1) { Overloaded } else { Success }.into())
    });
    sim.job(1, 1000);
    sim.finish();
    assert!(sim.snapshot().budget > 90.0);
    assert_eq!(sim.call(CallOptions::default()), None);
}

#[test]
fn an_empty_budget_makes_bulk_calls_wait() {
    let mut sim = Sim::new(&[BULK], struggling);
    for _ in 0..150 {
        sim.start(1);
        sim.run_for(ms(10));
    }
    sim.run_for(secs(5));
    assert_eq!(sim.snapshot().stall.unwrap().cause, StallCause::Budget);
    assert!(sim.snapshot().retries < 70);
    sim.finish();
    assert!((0..150).all(|id| matches!(sim.reason(id), None | Some(Reason::Attempts))));
}
