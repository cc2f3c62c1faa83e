//! The server's quota.

use std::collections::VecDeque;

use crate::scenario::Limit;

/// Absorbs rounding, so that a request sent at the very moment of a refill passes.
const EPSILON: f64 = 1e-7;

/// The quota as it stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub limit: f64,
    pub remaining: f64,
    /// When a bucket is full again, or a window next gives quota back.
    pub resets_at: f64,
    pub refills: bool,
}

#[derive(Debug)]
pub(crate) struct Limiter {
    limit: Limit,
    /// Tokens taken, requests in this window, or requests in progress.
    used: f64,
    as_of: f64,
    log: VecDeque<f64>,
}

impl Limiter {
    pub fn new(limit: Limit) -> Self {
        Self { limit, used: 0.0, as_of: 0.0, log: VecDeque::new() }
    }

    pub fn scale(&mut self, factor: f64, now: f64) {
        self.advance(now);
        match &mut self.limit {
            Limit::None => {}
            Limit::TokenBucket { rate, burst } => {
                let level = *burst - self.used;
                (*rate, *burst) = (*rate * factor, (*burst * factor).max(1.0));
                self.used = (*burst - level).max(0.0);
            }
            Limit::FixedWindow { count, .. }
            | Limit::SlidingWindow { count, .. }
            | Limit::Concurrency(count) => *count = (*count * factor).round().max(1.0),
        }
    }

    pub fn admit(&mut self, now: f64, charges_refusals: bool) -> bool {
        self.advance(now);
        let is_admitted = self.used + 1.0 <= self.size() + EPSILON;
        if is_admitted || (charges_refusals && !matches!(self.limit, Limit::Concurrency(_))) {
            // A bucket's debt is limited to one bucketful.
            self.used = (self.used + 1.0).min(2.0 * self.size());
            if matches!(self.limit, Limit::SlidingWindow { .. }) {
                self.log.push_back(now);
            }
        }
        is_admitted
    }

    pub fn finish(&mut self) {
        if matches!(self.limit, Limit::Concurrency(_)) {
            self.used -= 1.0;
        }
    }

    /// When a request would pass, unless that depends on another finishing.
    pub fn free_at(&mut self, now: f64) -> Option<f64> {
        self.advance(now);
        let excess = self.used + 1.0 - self.size();
        match self.limit {
            _ if excess <= EPSILON => Some(now),
            Limit::TokenBucket { rate, .. } => Some(now + excess / rate),
            Limit::FixedWindow { window, phase, .. } => Some(window_end(now, window, phase)),
            Limit::SlidingWindow { window, .. } => {
                Some(self.log[excess.ceil() as usize - 1] + window)
            }
            Limit::None | Limit::Concurrency(_) => None,
        }
    }

    pub fn standing(&mut self, now: f64) -> Option<Standing> {
        let free_at = self.free_at(now)?;
        let resets_at = match self.limit {
            Limit::None | Limit::Concurrency(_) => return None,
            Limit::TokenBucket { rate, .. } => now + self.used / rate,
            Limit::FixedWindow { window, phase, .. } => window_end(now, window, phase),
            Limit::SlidingWindow { window, .. } => free_at.max(self.log.front()? + window),
        };
        let (limit, refills) = (self.size(), matches!(self.limit, Limit::TokenBucket { .. }));
        Some(Standing {
            limit,
            remaining: (limit - self.used + EPSILON).max(0.0),
            resets_at,
            refills,
        })
    }

    fn size(&self) -> f64 {
        match self.limit {
            Limit::None => f64::INFINITY,
            Limit::TokenBucket { burst: size, .. }
            | Limit::FixedWindow { count: size, .. }
            | Limit::SlidingWindow { count: size, .. }
            | Limit::Concurrency(size) => size,
        }
    }

    fn advance(&mut self, now: f64) {
        match self.limit {
            Limit::None | Limit::Concurrency(_) => {}
            Limit::TokenBucket { rate, .. } => {
                self.used = (self.used - (now - self.as_of) * rate).max(0.0);
            }
            Limit::FixedWindow { window, phase, .. } => {
                if now + EPSILON >= window_end(self.as_of, window, phase) {
                    self.used = 0.0;
                }
            }
            Limit::SlidingWindow { window, .. } => {
                while self.log.pop_front_if(|at| *at + window <= now + EPSILON).is_some() {}
                self.used = self.log.len() as f64;
            }
        }
        self.as_of = now;
    }
}

fn window_end(now: f64, window: f64, phase: f64) -> f64 {
    (((now + EPSILON) / window + phase).floor() + 1.0 - phase) * window
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(limiter: &mut Limiter, now: f64, requests: usize) -> usize {
        (0..requests).filter(|_| limiter.admit(now, false)).count()
    }

    #[test]
    fn a_bucket_refills_up_to_its_burst_and_may_charge_refusals() {
        let mut bucket = Limiter::new(Limit::TokenBucket { rate: 10.0, burst: 5.0 });
        assert_eq!([0.0, 0.2, 9.0].map(|now| admitted(&mut bucket, now, 99)), [5, 2, 5]);
        assert!(!bucket.admit(9.0, true));
        assert_eq!(admitted(&mut bucket, 9.2, 99), 1);
    }

    #[test]
    fn a_fixed_window_restarts_on_the_clock() {
        let mut window = Limiter::new(Limit::FixedWindow { count: 3.0, window: 4.0, phase: 0.75 });
        assert_eq!([0.0, 0.9, 1.0].map(|now| admitted(&mut window, now, 9)), [3, 0, 3]);
        assert_eq!(window.free_at(2.0), Some(5.0));
    }

    #[test]
    fn a_sliding_window_gives_each_request_back_a_window_later() {
        let mut window = Limiter::new(Limit::SlidingWindow { count: 3.0, window: 4.0 });
        assert_eq!(admitted(&mut window, 0.0, 1), 1);
        assert_eq!([2.0, 3.9, 4.0, 6.0].map(|now| admitted(&mut window, now, 9)), [2, 0, 1, 2]);
    }

    #[test]
    fn a_slot_is_freed_only_by_finishing() {
        let mut slots = Limiter::new(Limit::Concurrency(2.0));
        assert_eq!([0.0, 99.0].map(|now| admitted(&mut slots, now, 9)), [2, 0]);
        slots.finish();
        assert_eq!(admitted(&mut slots, 99.0, 9), 1);
    }
}
