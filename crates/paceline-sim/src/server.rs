//! The simulated API: decides each request's fate as it arrives.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;
use paceline_core::{Class, Quota, Reset, Verdict};

use crate::limiter::Limiter;
use crate::scenario::{Api, Hints};

/// What the server does with a request.
pub(crate) struct Answer {
    pub verdict: Verdict,
    /// When the reply leaves.
    pub at: f64,
}

pub(crate) struct Server<'a> {
    api: &'a Api,
    pub limiter: Limiter,
    /// When each worker is next free, in microseconds.
    workers: BinaryHeap<Reverse<u64>>,
    rng: Rng,
    seed: u64,
}

impl<'a> Server<'a> {
    pub fn new(api: &'a Api, seed: u64) -> Self {
        let workers = (0..api.workers.unwrap_or(0)).map(|_| Reverse(0)).collect();
        Self { api, limiter: Limiter::new(api.limit), workers, rng: Rng::with_seed(!seed), seed }
    }

    /// A successful answer holds its place in the limiter until `Limiter::finish`.
    pub fn answer(&mut self, call: u32, now: f64) -> Answer {
        let api = self.api;
        let at_once = |verdict| Answer { verdict, at: now };
        // A call's own traits are the same under every strategy.
        let mut traits = Rng::with_seed(self.seed.rotate_left(32) ^ u64::from(call));
        if api.outage.is_some_and(|outage| outage.contains(now)) {
            return at_once(Class::Overloaded.into());
        }
        if traits.f64() < api.failing_calls {
            return at_once(Class::Transient.into());
        }
        if self.rng.f64() < api.failing_attempts {
            return at_once(
                if self.rng.bool() { Class::Transient } else { Class::Overloaded }.into(),
            );
        }
        if !self.limiter.admit(now, api.charges_refusals) {
            return at_once(self.with_hints(Class::RateLimited, now, now));
        }
        let service = api.latency * (1.0 + api.latency_spread * (2.0 * traits.f64() - 1.0));
        let at = self.serve(service, now);
        Answer { verdict: self.with_hints(Class::Success, now, at), at }
    }

    fn serve(&mut self, service: f64, now: f64) -> f64 {
        let worker = self.workers.pop();
        let start = worker.map_or(now, |Reverse(free)| now.max(free as f64 / 1e6));
        let stall = self.api.stall.filter(|stall| stall.contains(start));
        let end = stall.map_or(start, |stall| stall.end()) + service;
        if worker.is_some() {
            self.workers.push(Reverse((end * 1e6) as u64));
        }
        end
    }

    /// The verdict that a client would read from the reply's headers. The quota is as it stood
    /// on arrival, as with real limiters, and a window's end is an instant on the clock.
    fn with_hints(&mut self, class: Class, arrived: f64, leaves: f64) -> Verdict {
        let hints = self.api.hints;
        let mut verdict = Verdict::new(class);
        if hints == Hints::None {
            return verdict;
        }
        let ticks = if hints == Hints::Quota { 1e3 } else { 1.0 };
        let rounded = |secs: f64| Duration::from_secs_f64((secs.max(0.0) * ticks).ceil() / ticks);
        if class == Class::RateLimited {
            // Nobody knows when a slot will be free; such servers say one second.
            let wait = self.limiter.free_at(arrived).map_or(1.0, |free| free - arrived);
            verdict.wait = Some(rounded(wait));
        }
        let standing = self.limiter.standing(arrived).filter(|_| hints != Hints::RetryAfter);
        let Some(standing) = standing else { return verdict };
        let remaining = standing.remaining as u64;
        let reset = if standing.refills {
            Reset::FullAgain(rounded(standing.resets_at - arrived))
        } else {
            Reset::WindowEnds(rounded(standing.resets_at - leaves))
        };
        if let (0, Reset::WindowEnds(wait)) = (remaining, reset) {
            verdict.wait.get_or_insert(wait);
        }
        let limit = Some(standing.limit as u64);
        verdict.requests = Some(Quota { remaining, limit, reset: Some(reset), window: None });
        verdict
    }
}
