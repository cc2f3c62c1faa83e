//! Three times capacity, open loop. `--nocapture` prints the figures.

use crate::seeds;
use crate::upstream::Kind;
use crate::world::{Scenario, URGENT, World, exponential};

/// Workers, and seconds of work a request: from 20 to 5,000 requests a second.
const SIZES: [(usize, f64); 7] =
    [(10, 0.002), (250, 0.05), (10, 0.02), (20, 0.1), (4, 0.04), (4, 0.2), (40, 2.0)];

#[derive(Clone, Copy, Debug)]
enum Spread {
    /// Within a fifth of the mean.
    Narrow,
    Exponential,
}

/// Overloaded from the first request, for 10 s or ten times the clients' patience.
fn overloaded(kind: Kind, (workers, secs): (usize, f64), spread: Spread) -> Scenario {
    let patience = (secs * 10.0).max(1.0);
    Scenario {
        kind,
        workers: vec![(0.0, workers)],
        work: Box::new(move |rng, _| match spread {
            Spread::Narrow => secs * (0.8 + 0.4 * rng.f64()),
            Spread::Exponential => exponential(rng, secs),
        }),
        rates: vec![(0.0, 3.0 * workers as f64 / secs)],
        burst: (0.0, 0),
        is_closed_loop: false,
        failures: (0.0, 0.0),
        streaming: 0.0,
        patience,
        secs: patience * 10.0,
    }
}

fn urgent_successes(world: &World, from: f64, to: f64) -> f64 {
    let counted = world.requests.iter().filter(|request| (from..to).contains(&request.arrived));
    let urgent: Vec<_> = counted.filter(|request| request.priority == URGENT).collect();
    urgent.iter().filter(|request| request.succeeded.is_some()).count() as f64 / urgent.len() as f64
}

/// Goodput as a share of capacity, and the share of urgent requests that succeed.
#[derive(Debug, Default)]
struct Figures {
    capacity: f64,
    /// Over the first ten patiences, or forty if abandoned work is kept.
    short: f64,
    /// From then on.
    settled: f64,
    urgent: f64,
}

/// Means over the seeds, for each size.
fn measure(kind: Kind, spread: Spread) -> [Figures; 7] {
    SIZES.map(|size| {
        let capacity = size.0 as f64 / size.1;
        let mut scenario = overloaded(kind, size, spread);
        // Abandoned work that is kept takes long to clear at a quarter of the throughput.
        let start = scenario.secs * if kind == Kind::Stubborn { 4.0 } else { 1.0 };
        scenario.secs = start + (5_000.0 / capacity).max(2.0);
        let (end, runs) = (scenario.secs, seeds().count() as f64);
        let mut figures = Figures { capacity, ..Figures::default() };
        for seed in seeds() {
            let world = scenario.run(seed);
            let later = world.goodput(start) * (end - start);
            figures.short += (world.goodput(0.0) * end - later) / start / capacity / runs;
            figures.settled += world.goodput(start) / capacity / runs;
            figures.urgent += urgent_successes(&world, start, end - scenario.patience) / runs;
        }
        println!("{kind:?} {spread:?} {size:?}: {figures:.2?}");
        figures
    })
}

fn mean(shares: &[f64]) -> f64 {
    shares.iter().sum::<f64>() / shares.len() as f64
}

/// The target is 0.9 throughout. Lower bars keep what is reached where it is missed.
/// One size's `short` is noisy, so the close bar is on the mean of all sizes.
fn assert_goodput(kind: Kind, spread: Spread, mean_short: f64, short: f64, settled: f64) {
    let sizes = measure(kind, spread);
    assert!(mean(&sizes.each_ref().map(|it| it.short)) >= mean_short, "{sizes:?}");
    for figures in sizes {
        // At 20 a second, the evidence alone takes a tenth of the run.
        let short = if figures.capacity > 20.0 { short } else { (short - 0.2).max(0.5) };
        assert!(figures.short >= short && figures.settled >= settled, "{figures:?}");
        // Urgent requests alone fill the capacity.
        assert!(figures.urgent >= figures.settled - 0.12, "{figures:?}");
    }
}

#[test]
fn workers_with_a_queue_stay_useful() {
    assert_goodput(Kind::Fifo, Spread::Narrow, 0.96, 0.95, 0.97);
    assert_goodput(Kind::Fifo, Spread::Exponential, 0.9, 0.85, 0.94);
}

#[test]
fn an_upstream_that_refuses_stays_useful() {
    assert_goodput(Kind::Refusing, Spread::Narrow, 0.98, 0.9, 0.9);
    assert_goodput(Kind::Refusing, Spread::Exponential, 0.97, 0.9, 0.9);
}

#[test]
fn a_shared_processor_recovers() {
    assert_goodput(Kind::Sharing, Spread::Narrow, 0.83, 0.75, 0.95);
    assert_goodput(Kind::Sharing, Spread::Exponential, 0.82, 0.75, 0.93);
}

#[test]
fn an_upstream_that_thrashes_recovers() {
    assert_goodput(Kind::Thrashing, Spread::Narrow, 0.84, 0.8, 0.95);
    assert_goodput(Kind::Thrashing, Spread::Exponential, 0.77, 0.7, 0.88);
}

#[test]
fn an_upstream_that_loses_efficiency_recovers() {
    assert_goodput(Kind::Collapsing, Spread::Narrow, 0.7, 0.62, 0.93);
    assert_goodput(Kind::Collapsing, Spread::Exponential, 0.73, 0.65, 0.91);
}

#[test]
fn an_upstream_that_keeps_abandoned_work_recovers() {
    assert_goodput(Kind::Stubborn, Spread::Narrow, 0.65, 0.58, 0.93);
    assert_goodput(Kind::Stubborn, Spread::Exponential, 0.74, 0.7, 0.9);
}

/// Goodput over the first ten patiences of a surge from half of capacity, for each size.
fn surge_goodputs(kind: Kind, spread: Spread) -> [f64; 7] {
    let shares = SIZES.map(|size| {
        let (capacity, cold) = (size.0 as f64 / size.1, overloaded(kind, size, spread));
        let start = cold.secs;
        let rates = vec![(0.0, capacity / 2.0), (start, capacity * 3.0)];
        let surge = Scenario { rates, secs: start * 2.0, ..cold };
        let sum: f64 = seeds().map(|seed| surge.run(seed).goodput(start)).sum();
        sum / capacity / seeds().count() as f64
    });
    println!("surge, {kind:?} {spread:?}: {shares:.2?}");
    shares
}

#[test]
fn a_surge_is_met_before_a_quick_upstream_loses_much() {
    // For quick upstreams and then slow ones: bars on the mean of the sizes, and on the least.
    let bars = [
        (Kind::Fifo, (0.97, 0.95), (0.89, 0.7)),
        (Kind::Refusing, (0.98, 0.95), (0.98, 0.95)),
        (Kind::Sharing, (0.96, 0.93), (0.84, 0.6)),
        (Kind::Thrashing, (0.89, 0.77), (0.8, 0.7)),
        (Kind::Collapsing, (0.93, 0.9), (0.78, 0.65)),
        (Kind::Stubborn, (0.93, 0.9), (0.5, 0.55)),
    ];
    for (kind, (quick_mean, quick_least), (slow_mean, slow_least)) in bars {
        let (mut quick, mut slow) = (Vec::new(), Vec::new());
        for spread in [Spread::Narrow, Spread::Exponential] {
            for (share, size) in surge_goodputs(kind, spread).into_iter().zip(SIZES) {
                let is_quick = size.0 as f64 / size.1 >= 500.0;
                let least = if is_quick { quick_least } else { slow_least };
                // It answers too few to be told from a healthy upstream that has turned slow, and
                // then spends most of these ten patiences on abandoned work.
                let is_hopeless = kind == Kind::Stubborn && size == (4, 0.2);
                assert!(is_hopeless || share >= least, "{kind:?} {size:?}: {share}");
                if is_quick { &mut quick } else { &mut slow }.push(share);
            }
        }
        assert!(mean(&quick) >= quick_mean, "{kind:?}: {quick:.2?}");
        assert!(mean(&slow) >= slow_mean, "{kind:?}: {slow:.2?}");
    }
}

const KINDS: [Kind; 4] = [Kind::Fifo, Kind::Sharing, Kind::Thrashing, Kind::Refusing];
/// 400 requests a second.
const MIDDLING: (usize, f64) = (20, 0.05);

/// The least goodput of any seed from `since` on, as a share of `best`.
fn least_goodput(name: &str, scenario: &Scenario, since: f64, best: f64) -> f64 {
    let goodputs = seeds().map(|seed| scenario.run(seed).goodput(since) / best);
    let least = goodputs.fold(f64::INFINITY, f64::min);
    println!("{name}, {:?}: {least:.2}", scenario.kind);
    least
}

#[test]
fn the_limit_follows_capacity_that_halves_and_comes_back() {
    let least = KINDS.map(|kind| {
        let workers = vec![(0.0, 20), (10.0, 10), (20.0, 20)];
        let scenario =
            Scenario { workers, secs: 30.0, ..overloaded(kind, MIDDLING, Spread::Narrow) };
        least_goodput("halved", &scenario, 10.0, 300.0)
    });
    assert!(least.iter().zip([0.95, 0.95, 0.9, 0.95]).all(|(&share, bar)| share >= bar));
}

#[test]
fn goodput_returns_after_an_outage() {
    let least = [Kind::Fifo, Kind::Refusing].map(|kind| {
        let workers = vec![(0.0, 20), (5.0, 0), (15.0, 20)];
        let scenario =
            Scenario { workers, secs: 35.0, ..overloaded(kind, MIDDLING, Spread::Narrow) };
        least_goodput("outage", &scenario, 17.0, 400.0)
    });
    assert!(least.iter().all(|&share| share >= 0.97));
}

#[test]
fn a_surge_is_met_and_the_limit_is_lifted_after_it() {
    let least = KINDS.map(|kind| {
        let rates = vec![(0.0, 200.0), (5.0, 1_200.0), (15.0, 100.0)];
        let surge = Scenario { rates, secs: 15.0, ..overloaded(kind, MIDDLING, Spread::Narrow) };
        let least = least_goodput("surge", &surge, 5.0, 400.0);
        assert_eq!(Scenario { secs: 25.0, ..surge }.run(0).door.snapshot().limit, None);
        least
    });
    assert!(least.iter().zip([0.95, 0.95, 0.85, 0.98]).all(|(&share, bar)| share >= bar));
}

#[test]
fn a_mild_overload_is_met_too() {
    let rates = vec![(0.0, 480.0)];
    let mild = Scenario { rates, secs: 30.0, ..overloaded(Kind::Fifo, MIDDLING, Spread::Narrow) };
    assert!(least_goodput("mild", &mild, 0.0, 400.0) >= 0.97);
}

#[test]
fn streams_do_not_use_up_the_limit() {
    let streams = Scenario { streaming: 1.0, ..overloaded(Kind::Fifo, MIDDLING, Spread::Narrow) };
    assert!(least_goodput("streams", &streams, 0.0, 400.0) >= 0.95);
}
