use crate::harness::*;

/// Whether the line is backing off, and whether it is paced.
fn state(sim: &Sim) -> (bool, bool) {
    let snapshot = sim.snapshot();
    (snapshot.backing_off, snapshot.paced)
}

#[test]
fn a_healthy_line_is_neither_backing_off_nor_paced() {
    let mut sim = Sim::new(&[], always(Success));
    sim.job(4, 100);
    sim.run_for(secs(1));
    assert_eq!((state(&sim), sim.snapshot().waiting), ((false, false), None));
}

#[test]
fn a_servers_wait_is_backing_off_with_nothing_queued_until_it_ends() {
    let mut sim = Sim::new(&[("max_attempts", "1")], first(1, wait(RateLimited, secs(30))));
    sim.call(CallOptions::default());
    sim.run_for(secs(10));
    let held = sim.snapshot();
    assert_eq!((held.queued + held.sleeping, state(&sim)), (0, (true, false)));
    assert_eq!(held.waiting, Some(WaitCause::Stalled(StallCause::ServerWait)));
    assert_eq!(held.resumes_in, Some(secs(20)));
    sim.run_for(secs(20));
    assert_eq!((state(&sim), sim.snapshot().waiting), ((false, true), None));
    sim.run_for(secs(3600));
    assert_eq!(state(&sim), (false, false));
}

#[test]
fn a_retry_sleep_is_backing_off_until_it_ends_or_is_cancelled() {
    let mut sim = Sim::new(&[("jitter", "none"), ("base", "4s")], first(2, Transient));
    let id = sim.start_with(CallOptions::default());
    sim.run_for(ms(1100));
    assert_eq!((state(&sim), sim.snapshot().resumes_in), ((true, false), Some(secs(3))));
    sim.cancel(id);
    assert_eq!(state(&sim), (false, false));
    sim.call(CallOptions::default());
    assert_eq!(state(&sim), (false, false));
}

#[test]
fn an_open_breaker_is_backing_off_with_nothing_queued_and_a_pause_is_not() {
    let sim = Sim::new(&[], always(Success));
    let line = &sim.shared.line;
    line.set_paused(true, &sim.moment());
    assert_eq!(state(&sim), (false, false));
    line.open_breaker(&sim.moment());
    assert_eq!(state(&sim), (true, false));
}

#[test]
fn a_bare_refusal_that_only_requeues_its_call_is_not_backing_off() {
    let mut sim = Sim::new(&[], first(1, RateLimited));
    sim.start(1);
    sim.run_for(LATENCY);
    assert_eq!((sim.snapshot().queued, sim.snapshot().backing_off), (1, false));
}

#[test]
fn a_queue_behind_a_configured_rate_is_paced() {
    let mut sim = Sim::new(&[("rate", "10/s")], always(Success));
    sim.start(50);
    sim.run_for(secs(1));
    let snapshot = sim.snapshot();
    assert_eq!((state(&sim), snapshot.allowed_rate), ((false, true), Some(10.0)));
    assert_eq!(snapshot.waiting, Some(WaitCause::ConfiguredRate));
}

#[test]
fn a_job_at_a_learned_pace_is_nearly_always_paced() {
    let (mut tokens, mut filled) = (10.0, Duration::ZERO);
    let mut sim = Sim::new(&[BULK], move |sent| {
        tokens = f64::min(10.0, tokens + 40.0 * (sent.at - filled).as_secs_f64());
        filled = sent.at;
        let is_allowed = tokens >= 1.0;
        tokens -= f64::from(is_allowed);
        reply(if is_allowed { Success } else { RateLimited })
    });
    sim.job(32, 4000);
    sim.run_for(secs(10));
    let samples = (0..500).map(|_| {
        sim.run_for(ms(100));
        state(&sim)
    });
    assert!(samples.filter(|&state| state == (false, true)).count() >= 490);
}

#[test]
fn recent_rates_follow_the_last_five_seconds() {
    let every_other = |sent: Sent| reply(if sent.attempt == 1 { Transient } else { Success });
    let mut sim = Sim::new(&[("base", "1ms"), ("budget", "false")], always(Success));
    let watch = |sim: &mut Sim| {
        for _ in 0..12 {
            sim.run_for(ms(500));
            sim.snapshot();
        }
        (sim.snapshot().sends_per_second.round(), sim.snapshot().retries_per_second.round())
    };
    sim.job(1, 95);
    assert_eq!(watch(&mut sim), (10.0, 0.0));
    sim.serve(every_other);
    assert_eq!(watch(&mut sim), (10.0, 5.0));
    sim.finish();
    assert_eq!(watch(&mut sim), (0.0, 0.0));
}

#[test]
fn a_causes_code_names_it_and_an_unknown_code_names_none() {
    let cause = WaitCause::Stalled(StallCause::SpentQuota);
    assert_eq!((cause.as_str(), WaitCause::from_code("spent_quota")), ("spent_quota", Some(cause)));
    assert_eq!(WaitCause::from_code("<b>"), None);
}
