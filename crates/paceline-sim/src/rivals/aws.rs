//! The AWS SDKs' adaptive mode: a CUBIC rate limiter in front of a retry quota.

use std::collections::VecDeque;
use std::task::Waker;

use paceline_core::Class;

use crate::strategy::Turn;

pub(super) const CAP_SECS: f64 = 20.0;
const BETA: f64 = 0.7;
const SCALE: f64 = 0.4;
const LEAST_RATE: f64 = 0.5;
const MEASURE_EVERY_SECS: f64 = 0.5;
const NEWEST_WEIGHT: f64 = 0.8;
const RETRY_TOKENS: f64 = 500.0;

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    /// Set by the first throttle. The bucket fills before then, but holds nobody back.
    is_enabled: bool,
    /// The wall clock at the start; measuring buckets are aligned to it.
    clock: f64,
    fill_rate: f64,
    tokens: f64,
    filled_at: f64,
    rate_at_throttle: f64,
    throttled_at: f64,
    measured: f64,
    measured_at: f64,
    replies: f64,
    retry_tokens_spent: f64,
    /// Callers blocked on the limiter, and how many have passed it.
    blocked: VecDeque<Waker>,
    passed: u64,
}

impl Adaptive {
    pub fn new(clock: f64) -> Self {
        Self { clock, fill_rate: 1.0, ..Self::default() }
    }

    pub fn acquire(&mut self, place: &mut Option<u64>, now: f64, waker: &Waker) -> Turn {
        if !self.is_enabled {
            return Turn::Send;
        }
        let mine = *place.get_or_insert_with(|| {
            self.blocked.push_back(waker.clone());
            self.passed + self.blocked.len() as u64 - 1
        });
        if mine != self.passed {
            return Turn::Wait(None);
        }
        self.refill(now);
        if self.tokens < 1.0 {
            return Turn::Wait(Some(now + (1.0 - self.tokens) / self.fill_rate));
        }
        self.tokens -= 1.0;
        self.passed += 1;
        *place = None;
        self.blocked.pop_front();
        self.wake_next();
        Turn::Send
    }

    /// The cost of a retry, if the quota covers it.
    pub fn charge_retry(&mut self, class: Class) -> Option<f64> {
        let cost = if class == Class::RateLimited { 5.0 } else { 10.0 };
        (self.retry_tokens_spent + cost <= RETRY_TOKENS).then(|| {
            self.retry_tokens_spent += cost;
            cost
        })
    }

    pub fn on_reply(&mut self, now: f64, class: Class, retry_cost: f64) {
        if class == Class::Success {
            self.retry_tokens_spent = (self.retry_tokens_spent - retry_cost.max(1.0)).max(0.0);
        }
        self.measure(now);
        self.refill(now);
        let rate = if class == Class::RateLimited {
            self.rate_at_throttle =
                if self.is_enabled { self.fill_rate.min(self.measured) } else { self.measured };
            self.is_enabled = true;
            self.throttled_at = now;
            self.rate_at_throttle * BETA
        } else {
            let regained_after = (self.rate_at_throttle * (1.0 - BETA) / SCALE).cbrt();
            SCALE * (now - self.throttled_at - regained_after).powi(3) + self.rate_at_throttle
        };
        self.fill_rate = rate.min(2.0 * self.measured).max(LEAST_RATE);
        self.tokens = self.tokens.min(self.fill_rate.max(1.0));
        self.wake_next();
    }

    fn measure(&mut self, now: f64) {
        self.replies += 1.0;
        let bucket = ((self.clock + now) / MEASURE_EVERY_SECS).floor() * MEASURE_EVERY_SECS;
        if bucket > self.measured_at {
            let rate = std::mem::take(&mut self.replies) / (bucket - self.measured_at);
            self.measured = rate * NEWEST_WEIGHT + self.measured * (1.0 - NEWEST_WEIGHT);
            self.measured_at = bucket;
        }
    }

    fn refill(&mut self, now: f64) {
        let rate = self.fill_rate;
        self.tokens = (self.tokens + (now - self.filled_at) * rate).min(rate.max(1.0));
        self.filled_at = now;
    }

    fn wake_next(&self) {
        if let Some(waker) = self.blocked.front() {
            waker.wake_by_ref();
        }
    }
}
