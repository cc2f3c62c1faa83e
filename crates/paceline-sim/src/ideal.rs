//! How long a job takes a client that knows the quota.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;
use paceline_core::Class;

use crate::scenario::{Api, Limit, Load, Scenario};
use crate::server::Server;

/// The job's time when each call is sent at the first moment at which it will be accepted.
/// A neighbour's share of the quota is left to it, and random failures are left out.
pub fn ideal_seconds(scenario: &Scenario, seed: u64) -> f64 {
    let Scenario { api, job, .. } = scenario;
    let api = Api {
        limit: left_by_neighbour(api),
        failing_attempts: 0.0,
        failing_calls: 0.0,
        ..api.clone()
    };
    let mut server = Server::new(&api, seed);
    let mut changes = api.changes.iter().peekable();
    let mut arrivals = Rng::with_seed(seed);
    // When each running call ends, as the bits of the time.
    let mut running = BinaryHeap::<Reverse<u64>>::new();
    let (mut now, mut arrived, mut last_end) = (0.0, 0.0, 0.0f64);
    let callers = match job.load {
        Load::Callers(each) => each as usize * job.clients as usize,
        Load::Arrivals(_) => usize::MAX,
    };
    for call in 0..job.calls {
        if call == job.calls_before_idle() {
            now = last_end + job.idle.unwrap_or(0.0);
        }
        if let (Load::Arrivals(rate), 1..) = (job.load, call) {
            arrived -= (1.0 - arrivals.f64()).ln() / rate;
            now = f64::max(now, arrived);
        }
        loop {
            while running.peek().is_some_and(|end| f64::from_bits(end.0) <= now) {
                running.pop();
                server.limiter.finish();
            }
            while let Some(change) = changes.next_if(|change| change.at <= now) {
                server.limiter.scale(change.factor, now);
            }
            let next_end = running.peek().map_or(now, |end| f64::from_bits(end.0));
            let free = server.limiter.free_at(now).filter(|_| running.len() < callers);
            let outage = api.outage.filter(|outage| outage.contains(now));
            let ready = outage.map_or(free.unwrap_or(next_end), |outage| outage.end());
            if ready <= now {
                break;
            }
            now = changes.peek().map_or(ready, |change| ready.min(change.at));
        }
        let answer = server.answer(call, now);
        debug_assert_eq!(answer.verdict.class, Class::Success);
        let end = answer.at + api.round_trip;
        running.push(Reverse(end.to_bits()));
        last_end = last_end.max(end);
    }
    last_end
}

fn left_by_neighbour(api: &Api) -> Limit {
    // A neighbour who wants more than the whole quota still leaves a tenth.
    let less = |size: f64, secs: f64| (size - api.neighbour * secs).max(size / 10.0);
    let count = |size: f64, secs: f64| less(size, secs).round().max(1.0);
    match api.limit {
        Limit::None => Limit::None,
        Limit::TokenBucket { rate, burst } => Limit::TokenBucket { rate: less(rate, 1.0), burst },
        Limit::FixedWindow { count: size, window, phase } => {
            Limit::FixedWindow { count: count(size, window), window, phase }
        }
        Limit::SlidingWindow { count: size, window } => {
            Limit::SlidingWindow { count: count(size, window), window }
        }
        Limit::Concurrency(size) => Limit::Concurrency(count(size, api.latency)),
    }
}
