//! An upstream with room is left alone.

use fastrand::Rng;

use crate::seeds;
use crate::upstream::Kind;
use crate::world::{Scenario, exponential};

const RATES: [f64; 4] = [5.0, 30.0, 200.0, 2_000.0];

fn unlimited(rate: f64, work: impl Fn(&mut Rng, f64) -> f64 + 'static) -> Scenario {
    Scenario {
        kind: Kind::Fifo,
        workers: vec![(0.0, usize::MAX)],
        work: Box::new(work),
        rates: vec![(0.0, rate)],
        burst: (0.0, 0),
        is_closed_loop: false,
        failures: (0.0, 0.0),
        streaming: 0.0,
        patience: 600.0,
        secs: (20_000.0 / rate).min(200.0),
    }
}

/// Nothing is ever shed. Fewer than one run in fifty may see a trial, which only delays.
fn assert_left_alone(name: &str, scenario: impl Fn(f64) -> Scenario) {
    let mut delayed = Vec::new();
    for rate in RATES {
        let scenario = scenario(rate);
        for seed in seeds() {
            let world = scenario.run(seed);
            assert_eq!(world.door.snapshot().shed, 0, "{name}: {rate} a second, seed {seed}");
            if world.requests.iter().any(|request| request.queued_for > 0.0) {
                delayed.push((rate, seed));
            }
        }
    }
    let runs = RATES.len() * seeds().count();
    println!("{name}: delays in {} of {runs} runs", delayed.len());
    assert!(delayed.len() * 50 < runs, "{name}: (rate, seed) {delayed:?}");
}

#[test]
fn steady_latency_of_any_length_is_left_alone() {
    for secs in [0.001, 0.1, 2.0, 60.0] {
        assert_left_alone("constant", |rate| unlimited(rate, move |_, _| secs));
        assert_left_alone("random", |rate| unlimited(rate, move |rng, _| exponential(rng, secs)));
    }
}

#[test]
fn wide_mixes_of_latency_are_left_alone() {
    assert_left_alone("uniform", |rate| unlimited(rate, |rng, _| rng.f64() * 60.0));
    assert_left_alone("log-uniform", |rate| {
        unlimited(rate, |rng, _| 6e4_f64.powf(rng.f64()) / 1e3)
    });
    assert_left_alone("Pareto", |rate| unlimited(rate, |rng, _| (0.05 / rng.f64()).min(60.0)));
}

#[test]
fn bimodal_latency_is_left_alone() {
    for slow in [0.05, 0.5, 0.95] {
        let work = move |rng: &mut Rng, _| if rng.f64() < slow { 5.0 } else { 0.001 };
        assert_left_alone("bimodal", |rate| unlimited(rate, work));
    }
}

#[test]
fn a_lasting_step_in_latency_is_left_alone() {
    for (before, after) in [(0.01, 0.1), (0.01, 2.0), (0.2, 1.0)] {
        let mean = move |now| if now < 4.0 { before } else { after };
        assert_left_alone("constant", |rate| unlimited(rate, move |_, now| mean(now)));
        assert_left_alone("random", |rate| {
            unlimited(rate, move |r, now| exponential(r, mean(now)))
        });
    }
}

#[test]
fn a_surge_that_the_upstream_has_room_for_is_left_alone() {
    let surge = |rate, calm| Scenario { rates: vec![(0.0, rate / 5.0), (8.0, rate)], ..calm };
    assert_left_alone("constant", |rate| surge(rate, unlimited(rate, |_, _| 0.1)));
    assert_left_alone("random", |rate| surge(rate, ordinary(rate)));
}

/// The runs that shed anything when arrivals quadruple, and a share of them turns slow.
fn shed_in_a_slow_surge(share: f64, slow: fn(&mut Rng) -> f64) -> Vec<(f64, u64)> {
    let work = move |rng: &mut Rng, now| {
        if now > 4.0 && rng.f64() < share { slow(rng) } else { exponential(rng, 0.02) }
    };
    let runs = RATES.into_iter().flat_map(|rate| seeds().map(move |seed| (rate, seed)));
    runs.filter(|&(rate, seed)| {
        let rates = vec![(0.0, rate / 4.0), (4.0, rate)];
        let scenario = Scenario { rates, secs: 10.0, ..unlimited(rate, work) };
        scenario.run(seed).door.snapshot().shed > 0
    })
    .collect()
}

#[test]
fn a_surge_of_slow_requests_is_only_delayed() {
    let works: [fn(&mut Rng) -> f64; 3] = [|_| 0.3, |_| 3.0, |rng| exponential(rng, 1.0)];
    let shed = [0.25, 0.75, 1.0].map(|share| works.map(|slow| shed_in_a_slow_surge(share, slow)));
    assert!(shed.iter().flatten().all(Vec::is_empty), "(rate, seed) {shed:?}");
}

fn ordinary(rate: f64) -> Scenario {
    unlimited(rate, |rng, _| exponential(rng, 0.1))
}

#[test]
fn streams_are_left_alone() {
    assert_left_alone("streams", |rate| Scenario { streaming: 30.0, ..ordinary(rate) });
}

#[test]
fn a_burst_of_a_thousand_is_left_alone() {
    for at in [0.0, 3.0] {
        assert_left_alone("burst", |rate| Scenario { burst: (at, 1_000), ..ordinary(rate) });
    }
}

#[test]
fn failures_that_do_not_come_from_load_are_left_alone() {
    for failures in [(0.05, 0.001), (0.05, 1.0), (0.5, 0.001), (0.5, 1.0), (1.0, 0.001)] {
        let name = format!("{failures:?}");
        assert_left_alone(&name, |rate| Scenario { failures, ..ordinary(rate) });
    }
}

#[test]
fn a_busy_processor_behind_64_connections_is_left_alone() {
    for kind in [Kind::Fifo, Kind::Sharing] {
        assert_left_alone("closed loop", |capacity| Scenario {
            kind,
            workers: vec![(0.0, 2)],
            rates: Vec::new(),
            burst: (0.0, 63),
            is_closed_loop: true,
            ..unlimited(capacity, move |rng, _| exponential(rng, 2.0 / capacity))
        });
    }
}

#[test]
fn a_limit_that_does_not_lower_latency_is_lifted() {
    // For a second, latency climbs just as it would under a backlog.
    let climbing = unlimited(500.0, |_, now| 0.02 + (now - 2.0).clamp(0.0, 1.0));
    for seed in seeds() {
        let world = climbing.run(seed);
        let last_held = world.requests.iter().rfind(|request| request.queued_for > 0.0);
        assert!(last_held.is_some_and(|request| request.arrived < 8.0), "{last_held:?}");
        assert_eq!(world.door.snapshot().limit, None);
    }
}
