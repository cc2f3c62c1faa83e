use crate::harness::*;

/// A token bucket of 40 a second with a burst of 20, which sends bare refusals.
fn limited() -> impl FnMut(Sent) -> (Duration, Verdict) {
    let (mut tokens, mut as_of) = (20.0, Duration::ZERO);
    move |sent| {
        tokens = f64::min(tokens + (sent.at - as_of).as_secs_f64() * 40.0, 20.0);
        as_of = sent.at;
        if tokens < 1.0 {
            return (ms(5), RateLimited.into());
        }
        tokens -= 1.0;
        reply(Success)
    }
}

fn quota(remaining: u64, limit: u64) -> Option<Quota> {
    let reset = Some(Reset::WindowEnds(secs(3000)));
    Some(Quota { remaining, limit: Some(limit), reset, window: None })
}

fn time_job(sim: &mut Sim, callers: usize, calls: usize) -> Duration {
    let began = sim.now();
    sim.job(callers, calls);
    sim.finish();
    assert_eq!(sim.lost(), 0);
    sim.now() - began
}

#[test]
fn a_healthy_line_adds_no_delay_and_counts_every_call() {
    let mut sim = Sim::new(&[], always(Success));
    assert_eq!(time_job(&mut sim, 10, 100), LATENCY * 10);
    assert!(sim.is_lock_free());
    let Snapshot { calls, attempts, waited, rate, .. } = sim.snapshot();
    assert_eq!((calls, attempts, waited, rate), (101, 101, Duration::ZERO, None));
}

#[test]
fn the_rate_is_learned_from_bare_refusals() {
    let mut sim = Sim::new(&[BULK], limited());
    let took = time_job(&mut sim, 64, 2000);
    assert!(took < secs(51) && sim.sends.len() < 2060, "{took:?}, {}", sim.sends.len());
}

#[test]
fn one_stray_refusal_does_not_teach_a_tiny_rate() {
    for stray in [0, 500] {
        let mut sim = Sim::new(&[], move |sent| {
            reply(if sent.index == stray { RateLimited } else { Success })
        });
        let took = time_job(&mut sim, 10, 2000);
        assert!(took < secs(21), "{took:?} after a refusal of send {stray}");
    }
}

#[test]
fn an_idle_line_earns_no_speed_and_then_forgets_its_rate() {
    let mut sim = Sim::new(&[BULK], limited());
    time_job(&mut sim, 64, 1000);
    for (idle, at_once) in [(20, 1..=25), (3600, 100..=100)] {
        sim.run_for(secs(idle));
        let now = sim.now();
        time_job(&mut sim, 100, 100);
        assert!(at_once.contains(&sim.sent_in(now..now + ms(1))), "after {idle} s");
    }
}

#[test]
fn the_line_is_lock_free_again_after_trouble() {
    for (class, count) in [(Transient, 1), (Overloaded, 1), (Overloaded, 40), (RateLimited, 5)] {
        let mut sim = Sim::new(&[BULK], first(count, class));
        time_job(&mut sim, 20, 20);
        time_job(&mut sim, 1, 10_000);
        assert!(sim.is_lock_free(), "after {count} of {class:?}");
    }
}

#[test]
fn an_hourly_quota_with_room_left_does_not_slow_a_short_job() {
    let mut sim = Sim::new(&[], |sent| {
        let mut verdict = Verdict::new(Success);
        verdict.requests = quota(900 - sent.index as u64, 5000);
        reply(verdict)
    });
    assert_eq!(time_job(&mut sim, 10, 300), LATENCY * 30);
}

#[test]
fn a_reported_quota_too_small_for_a_call_ends_it_at_once() {
    let mut verdict = Verdict::new(Success);
    verdict.cost = quota(40, 100);
    let mut sim = Sim::new(&[], always(verdict));
    sim.call(CallOptions::default());
    let mut call =
        |cost| sim.call(options(|o| (o.cost, o.cost_is_declared) = (cost, true))).unwrap();
    assert_eq!(call(500).reason, Reason::TooLarge);
    let end = call(60);
    assert_eq!(
        (end.reason, end.waited, end.retry_after),
        (Reason::MaxWait, ms(0), Some(secs(3000)))
    );
}

/// The waste of 1,200 calls, some forty times as dear as the rest, on a bucket of 40 usual calls a
/// second. Refusals before the first reply are left out.
fn waste_with_mixed_costs(seed: u64, counts_cost: bool, reports: bool) -> f64 {
    let mut rng = fastrand::Rng::with_seed(seed);
    let dear_share = [0.05, 0.1, 0.25, 0.5][seed as usize % 4];
    let costs: Vec<u64> =
        (0..1200).map(|_| if rng.f64() < dear_share { 4000 } else { 100 }).collect();
    let charges: Vec<f64> =
        costs.iter().map(|&cost| if counts_cost { cost as f64 } else { 1.0 }).collect();
    let total: f64 = charges.iter().sum();
    let (rate, burst) = (total / 30.0, total / 30.0);
    let (mut left, mut as_of) = (burst, Duration::ZERO);
    let mut sim = Sim::new(&[BULK, ("max_concurrency", "32")], move |sent| {
        left = f64::min(left + (sent.at - as_of).as_secs_f64() * rate, burst);
        as_of = sent.at;
        let fits = left >= charges[sent.call];
        left -= if fits { charges[sent.call] } else { 0.0 };
        let mut verdict = Verdict::new(if fits { Success } else { RateLimited });
        let reset = Some(Reset::FullAgain(Duration::from_secs_f64((burst - left) / rate)));
        let quota =
            Quota { remaining: left as u64, limit: Some(burst as u64), reset, window: None };
        verdict.cost = reports.then_some(quota);
        if fits { reply(verdict) } else { (ms(5), verdict) }
    });
    for cost in costs {
        sim.start_with(options(|options| options.cost = cost));
    }
    sim.finish();
    assert_eq!(sim.lost(), 0);
    let refused =
        sim.replies.iter().filter(|(at, .., verdict)| verdict.class == RateLimited && *at > ms(5));
    sim.now().as_secs_f64() / 29.1 - 1.0 + refused.count() as f64 / 1200.0
}

#[test]
fn costs_that_differ_fortyfold_waste_little_whatever_the_quota_counts() {
    for (counts_cost, reports, mean) in
        [(true, true, 0.007), (true, false, 0.023), (false, false, 0.034)]
    {
        let wastes: Vec<f64> =
            (0..12).map(|seed| waste_with_mixed_costs(seed, counts_cost, reports)).collect();
        assert!(
            wastes.iter().all(|&waste| waste <= 0.10) && wastes.iter().sum::<f64>() / 12.0 <= mean,
            "{counts_cost}, {reports}: {wastes:.3?}"
        );
    }
}

#[test]
fn calls_with_costs_are_all_seen_so_that_a_cheap_opening_does_not_set_their_scale() {
    for (cost, is_lock_free) in [(1, true), (100, false)] {
        let mut sim = Sim::new(&[], always(Success));
        sim.call(options(|options| options.cost = cost));
        assert_eq!(sim.is_lock_free(), is_lock_free, "{cost}");
    }
}

#[test]
fn a_call_that_a_ceiling_cannot_serve_in_time_ends_at_once_and_is_told_the_wait() {
    for ceiling in [("rate", "1/h"), ("cost_rate", "100/h")] {
        let mut sim = Sim::new(&[ceiling], always(Success));
        let dear = options(|options| options.cost = 100);
        assert_eq!(sim.call(dear), None);
        let gave_up = sim.call(dear).unwrap();
        assert_eq!((gave_up.reason, gave_up.waited), (Reason::MaxWait, Duration::ZERO));
        assert!((secs(3599)..=secs(3600)).contains(&gave_up.retry_after.unwrap()));
    }
}

#[test]
fn quotas_of_very_different_sizes_on_one_key_do_not_shut_it_for_good() {
    let reporting = |limit, remaining| {
        let mut verdict = Verdict::new(Success);
        let reset = Some(Reset::FullAgain(secs(60)));
        verdict.requests = Some(Quota { remaining, limit: Some(limit), reset, window: None });
        verdict
    };
    // The fall from one to the other looks like others' spending, which no small quota can repay.
    let replies = [
        reporting(10, 5),
        reporting(10_000_000, 4_000_000),
        reporting(10_000_000, 5),
        reporting(10, 5),
    ];
    let mut sim = Sim::new(&[], move |sent| reply(replies[sent.index.min(3)]));
    for _ in 0..10 {
        assert_eq!(sim.call(CallOptions::default()), None);
        sim.run_for(secs(180));
    }
}

#[test]
fn the_largest_quota_that_a_reply_can_report_overflows_nothing() {
    let mut roomy = Verdict::new(Success);
    roomy.requests = Some(Quota { remaining: u64::MAX, limit: None, reset: None, window: None });
    let refusal = turn(secs(1));
    let mut sim =
        Sim::new(&[BULK], move |sent| reply(if sent.index < 3 { refusal } else { roomy }));
    assert_eq!(sim.call(CallOptions::default()), None);
}

#[test]
fn the_longest_wait_beside_a_spent_quota_overflows_nothing() {
    let mut refusal = wait(RateLimited, Duration::MAX);
    let reset = Some(Reset::FullAgain(secs(60)));
    refusal.requests = Some(Quota { remaining: 0, limit: Some(5), reset, window: None });
    let mut sim = Sim::new(&[], always(refusal));
    assert_eq!(sim.call(CallOptions::default()).unwrap().reason, Reason::MaxWait);
}
