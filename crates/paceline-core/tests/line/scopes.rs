//! A limit covers only the calls that it is about.

use std::collections::HashMap;

use crate::harness::*;

const FAST: Duration = ms(20);

fn on(route: u32) -> CallOptions {
    options(|it| it.route = route)
}

/// A route of another family than the small numbers.
const STRANGER: u32 = 1 << SIBLING_BITS;

fn sends_on(sim: &Sim, route: u32) -> usize {
    sim.sends.iter().filter(|sent| sent.route == route).count()
}

fn refusals(sim: &Sim) -> usize {
    sim.replies.iter().filter(|reply| reply.3.class == RateLimited).count()
}

#[derive(Clone, Copy)]
enum Says {
    Nothing,
    Everything,
}

/// Windows that open with their first request. `limit` gives a route's counter, its size and length.
fn windows(
    says: Says,
    limit: fn(u32) -> Option<(u32, u64, Duration)>,
) -> impl FnMut(Sent) -> (Duration, Verdict) {
    let mut counters = HashMap::<u32, (Duration, u64)>::new();
    move |sent| {
        let Some((counter, size, length)) = limit(sent.route) else {
            return (FAST, Success.into());
        };
        let (end, used) = counters.entry(counter).or_default();
        if sent.at >= *end {
            (*end, *used) = (sent.at + length, 0);
        }
        *used += 1;
        let mut verdict = Verdict::new(if *used > size { RateLimited } else { Success });
        if let Says::Everything = says {
            let (remaining, left) = (size.saturating_sub(*used), *end - sent.at);
            let reset = Some(Reset::WindowEnds(left));
            verdict.requests = Some(Quota { remaining, limit: Some(size), reset, window: None });
            verdict.wait = (remaining == 0).then_some(left);
        }
        (FAST, verdict)
    }
}

#[test]
fn a_quota_on_some_routes_leaves_the_others_as_fast_as_alone() {
    for logins in [&[1][..], &[1; 5], &[1, 2, 1, 2, 1], &[1, 2, 3, 1, 2]] {
        let limit = |route| (route < 9).then_some((0, 5, secs(900)));
        let mut sim = Sim::new(&[], windows(Says::Everything, limit));
        logins.iter().for_each(|&route| assert_eq!(sim.call(on(route)), None));
        let began = sim.now();
        (0..100).for_each(|_| _ = sim.start_with(on(9)));
        sim.finish();
        assert_eq!((sim.lost(), refusals(&sim)), (0, 0), "{logins:?}");
        assert!(sim.now() - began <= 2 * FAST, "{logins:?}: {:?}", sim.now() - began);
    }
}

#[test]
fn two_routes_with_unlike_limits_each_get_their_own() {
    let limit = |route| Some(if route == 1 { (1, 250, secs(5)) } else { (2, 5, secs(10)) });
    for (says, most_secs, most_refused) in
        [(Says::Everything, 31.0, 10), (Says::Nothing, 45.0, 160)]
    {
        let mut sim = Sim::new(&[BULK], windows(says, limit));
        sim.routes = |call| if call % 76 == 0 { 2 } else { 1 };
        sim.job(24, 1520);
        sim.finish();
        let (took, refused) = (sim.now().as_secs_f64(), refusals(&sim));
        assert!(sim.lost() == 0 && took < most_secs && refused <= most_refused, "{took} {refused}");
    }
}

#[test]
fn routes_that_share_a_limit_learn_one_pace() {
    for says in [Says::Everything, Says::Nothing] {
        let run = |routes| {
            let mut sim = Sim::new(&[BULK], windows(says, |_| Some((0, 50, secs(1)))));
            sim.routes = routes;
            sim.job(24, 3000);
            sim.finish();
            assert_eq!(sim.lost(), 0);
            sim.now().as_secs_f64() / 59.0 - 1.0 + refusals(&sim) as f64 / 3000.0
        };
        let unrouted = run(|_| 0);
        let few: fn(usize) -> u32 = |call| call as u32 % 3 + 1;
        for (kind, routes) in [|_| 1, few, |call| call as u32 + 1].into_iter().enumerate() {
            let waste = run(routes);
            assert!(waste <= unrouted + 0.02, "{kind}: {waste} against {unrouted}");
        }
    }
}

#[test]
fn a_named_bucket_holds_its_own_routes_alone() {
    for class in [RateLimited, Success] {
        let mut sim = Sim::new(&[], move |sent| {
            let is_spent = sent.route <= 2 && sent.index >= 1;
            let mut verdict = if is_spent { wait(class, secs(541)) } else { Success.into() };
            verdict.covers = Some(Covers::Bucket(sent.route.max(2)));
            reply(verdict)
        });
        sim.call(on(1));
        sim.call(on(2));
        assert_eq!(sim.call(on(1)).map(|it| it.attempts), Some(0));
        assert_eq!(sim.snapshot().stall.map(|it| it.scope), Some(StallScope::Route));
        (3..20).for_each(|route| assert_eq!(sim.call(on(route)), None));
        assert!(sim.now() < secs(2));
    }
}

#[test]
fn a_wait_for_every_route_is_found_in_three_requests() {
    for is_together in [false, true] {
        let mut sim = Sim::new(&[], always(wait(RateLimited, secs(600))));
        sim.call(on(1));
        for route in 1..200 {
            sim.start_with(on(route));
            if !is_together {
                sim.finish();
            }
        }
        sim.finish();
        assert!(sim.sends.len() == 3 && sim.now() < secs(1), "{:?}", sim.times());
        assert_eq!(sim.snapshot().stall.map(|it| it.scope), Some(StallScope::Key));
    }
}

#[test]
fn a_wait_that_the_server_calls_global_is_believed_at_once() {
    let mut verdict = wait(RateLimited, secs(600));
    verdict.covers = Some(Covers::AllRoutes);
    let mut sim = Sim::new(&[], always(verdict));
    (1..20).for_each(|route| _ = sim.call(on(route)));
    assert_eq!(sim.sends.len(), 1);
}

#[test]
fn two_routes_with_the_same_long_wait_hold_no_third_that_passes() {
    let mut sim = Sim::new(&[], |sent| {
        reply(if sent.route <= 2 { wait(RateLimited, secs(900)) } else { Success.into() })
    });
    (1..=2).for_each(|route| _ = sim.call(on(route)));
    (1..50).for_each(|route| _ = sim.start_with(on(route)));
    sim.finish();
    assert_eq!((sim.lost(), sends_on(&sim, 1), sends_on(&sim, 2)), (4, 1, 1));
    assert!(sim.now() <= 4 * LATENCY);
}

#[test]
fn failing_routes_neither_lose_nor_slow_a_healthy_one() {
    for (class, bad_routes) in [(Transient, 1), (Overloaded, 1), (TimedOut, 1), (Overloaded, 3)] {
        let mut sim =
            Sim::new(&[], move |sent| (FAST, if sent.route == 9 { Success } else { class }.into()));
        let mut healthy = Vec::new();
        for round in 0..60 {
            healthy.push((sim.start_with(on(9)), sim.now()));
            (0..16).for_each(|call| _ = sim.start_with(on((round + call) % bad_routes + 1)));
            sim.run_for(ms(500));
        }
        assert_eq!(sim.snapshot().stall.map(|it| it.scope), Some(StallScope::Route));
        sim.finish();
        for (id, began) in healthy {
            assert_eq!((sim.gave_up(id), sim.ended_at(id) - began), (None, FAST), "{class:?}");
        }
        assert!(sim.sends.len() < 300, "{class:?}: {}", sim.sends.len());
    }
}

#[test]
fn an_outage_of_every_route_opens_one_breaker_and_loses_nothing() {
    let few: fn(usize) -> u32 = |call| call as u32 % 3 + 1;
    for routes in [|_| 1, few, |call| call as u32 + 1] {
        let down = secs(1)..secs(6);
        let is_down = down.clone();
        let mut sim = Sim::new(&[], move |sent| {
            reply(if is_down.contains(&sent.at) { Overloaded } else { Success })
        });
        sim.routes = routes;
        sim.job(32, 2000);
        sim.finish();
        assert_eq!(sim.lost(), 0);
        assert!(sim.sent_in(down.clone()) <= 80 && sim.now() < secs(15), "{}", sim.sent_in(down));
    }
}

#[test]
fn bulk_calls_that_always_get_503_end_about_as_soon_as_with_500() {
    let by_route: fn(usize) -> u32 = |call| 1 + u32::from(call % 10 == 9);
    for routes in [|_| 0, |_| 1, by_route] {
        let took = [Transient, Overloaded].map(|class| {
            let run = |seed| {
                let mut sim = Sim::seeded(seed, &[BULK], move |sent| {
                    (FAST, if sent.call % 10 == 9 { class } else { Success }.into())
                });
                sim.routes = routes;
                sim.job(16, 400);
                sim.finish();
                assert!(sim.lost() == 40 && sim.now() < secs(60), "{seed}: {:?}", sim.now());
                sim.now().as_secs_f64()
            };
            (0..20).map(run).sum::<f64>()
        });
        assert!(took[1] < took[0] * 1.25, "{took:?}");
    }
}

#[test]
fn a_quota_under_one_parent_path_holds_no_route_under_another() {
    let limit = |route| (route < 99).then_some((0, 5, secs(900)));
    let mut sim = Sim::new(&[], windows(Says::Everything, limit));
    assert_eq!(sim.call(on(99)), None);
    (1..20).for_each(|route| _ = sim.call(on(route)));
    assert_eq!((sim.call(on(99)), sim.call(on(STRANGER))), (None, None));
    assert!(refusals(&sim) <= 3);
}

#[test]
fn a_long_wait_on_one_route_spares_those_that_share_its_quota() {
    let mut quota = windows(Says::Everything, |_| Some((0, 100, secs(60))));
    let mut sim = Sim::new(&[], move |sent| match (sent.index, quota(sent)) {
        (6, _) => reply(wait(RateLimited, secs(541))),
        (_, reply) => reply,
    });
    (0..30).for_each(|call| _ = sim.call(on(call % 3 + 1)));
    assert_eq!((sends_on(&sim, 1), sends_on(&sim, 2), sim.lost()), (3, 10, 8));
}

#[test]
fn a_crawler_follows_one_quota_whose_size_is_not_reported() {
    let mut quota = windows(Says::Everything, |_| Some((0, 50, secs(1))));
    let mut sim = Sim::new(&[BULK], move |sent| {
        let (latency, mut verdict) = quota(sent);
        verdict.requests.iter_mut().for_each(|quota| quota.limit = None);
        (latency, verdict)
    });
    sim.routes = |call| call as u32 + 1;
    sim.job(24, 1000);
    sim.finish();
    assert!(refusals(&sim) <= 24 && sim.now() < secs(21), "{} {:?}", refusals(&sim), sim.now());
}

#[test]
fn many_failing_siblings_hold_no_route_of_another_family() {
    for siblings in [6, 8, 100_000] {
        let mut sim = Sim::new(&[], |sent| {
            (FAST, if sent.route == STRANGER { Success } else { Overloaded }.into())
        });
        for round in 0..60 {
            (0..16).for_each(|call| _ = sim.start_with(on((round * 16 + call) % siblings + 1)));
            let healthy = (round >= 4).then(|| sim.start_with(on(STRANGER)));
            sim.run_for(ms(500));
            assert_eq!(healthy.and_then(|id| sim.gave_up(id)), None);
        }
        sim.finish();
        assert!(sim.sends.len() < 250, "{siblings}: {}", sim.sends.len());
    }
}

#[test]
fn a_hung_route_behind_a_server_sheds_no_request_of_another() {
    hang(|_| 2);
    hang(|tick| STRANGER + tick as u32);
}

fn hang(route_at: fn(u64) -> u32) {
    let door = Admission::new(None, ms(500), 1).unwrap();
    let (mut hung, mut healthy) = (Vec::new(), Vec::new());
    for tick in 0..3000_u64 {
        let now = Moment::ZERO + ms(tick * 10);
        for permit in healthy.drain(..) {
            door.report(permit, Ending::Answered, now);
            door.release(1);
        }
        for (since, permit) in hung.extract_if(.., |(since, _)| *since + 500 <= tick) {
            door.report(permit, Ending::Abandoned, now);
            door.release(route_at(since));
        }
        match (tick > 200).then(|| door.enter(route_at(tick), || 3, now)) {
            Some(Entry::Admitted(permit)) => hung.push((tick, permit)),
            Some(Entry::Queued(waiting)) => door.leave(waiting),
            _ => {}
        }
        match (tick % 10 == 0).then(|| door.enter(1, || 3, now)) {
            Some(Entry::Admitted(permit)) => healthy.push(permit),
            Some(Entry::Queued(waiting)) if tick < 300 => door.leave(waiting),
            entry => assert!(entry.is_none(), "{entry:?} at {tick}"),
        }
    }
}

#[test]
fn clients_that_give_up_on_a_hung_route_together_shed_no_request_of_another() {
    let door = Admission::new(None, ms(500), 1).unwrap();
    let mut hung = Vec::new();
    for second in 0..20 {
        let now = Moment::ZERO + secs(second);
        for permit in hung.drain(..) {
            door.report(permit, Ending::Abandoned, now);
            door.release(2);
        }
        for _ in 0..32 {
            match door.enter(2, || 3, now) {
                Entry::Admitted(permit) => hung.push(permit),
                Entry::Queued(waiting) => door.leave(waiting),
                Entry::Shed(_) => {}
            }
        }
        for after in [10, 300, 900].into_iter().filter(|_| second >= 3).map(ms) {
            let entry = door.enter(1, || 3, now + after);
            let Entry::Admitted(permit) = entry else { panic!("{entry:?} at {second}") };
            door.report(permit, Ending::Answered, now + after + FAST);
            door.release(1);
        }
    }
}
