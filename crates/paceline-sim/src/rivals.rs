//! The other strategies, each with its published defaults.

mod aws;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::task::Waker;

use fastrand::Rng;
use paceline_core::{Class, Verdict};

use crate::strategy::{Attempts, Strategy, Turn};

/// The plain schedules use paceline's own base and cap.
const BASE_SECS: f64 = 1.0;
const CAP_SECS: f64 = 60.0;
const PLAIN_ATTEMPTS: u32 = 5;

const SDK_BASE_SECS: f64 = 0.5;
const SDK_CAP_SECS: f64 = 8.0;
const SDK_LONGEST_HINT_SECS: f64 = 120.0;

const GRPC_MAX_TOKENS: f64 = 10.0;
const GRPC_TOKEN_RATIO: f64 = 0.1;

const GOOGLE_K: f64 = 2.0;
const GOOGLE_WINDOW_SECS: f64 = 120.0;

/// What the callers of one client share.
pub(crate) struct Rival {
    strategy: Strategy,
    is_unlimited: bool,
    rng: Rng,
    grpc_tokens: f64,
    google_requests: VecDeque<f64>,
    google_accepts: VecDeque<f64>,
    aws: aws::Adaptive,
}

impl Rival {
    /// `clock` is the fraction of a second that the wall clock shows at the start.
    pub fn new(strategy: Strategy, is_unlimited: bool, clock: f64, seed: u64) -> Self {
        Self {
            strategy,
            is_unlimited,
            rng: Rng::with_seed(seed),
            grpc_tokens: GRPC_MAX_TOKENS,
            google_requests: VecDeque::new(),
            google_accepts: VecDeque::new(),
            aws: aws::Adaptive::new(clock),
        }
    }

    fn google_rejects(&mut self, now: f64) -> bool {
        for log in [&mut self.google_requests, &mut self.google_accepts] {
            while log.pop_front_if(|at| *at + GOOGLE_WINDOW_SECS < now).is_some() {}
        }
        let (requests, accepts) =
            (self.google_requests.len() as f64, self.google_accepts.len() as f64);
        self.rng.f64() < (requests - GOOGLE_K * accepts) / (requests + 1.0)
    }
}

pub(crate) struct RivalCall<'a> {
    shared: &'a RefCell<Rival>,
    failures: u32,
    /// How often the delay has doubled.
    doublings: u32,
    last_delay: f64,
    not_before: f64,
    /// What the AWS retry quota charged for the latest retry.
    retry_cost: f64,
    aws_place: Option<u64>,
}

impl<'a> RivalCall<'a> {
    pub fn new(shared: &'a RefCell<Rival>) -> Self {
        Self {
            shared,
            failures: 0,
            doublings: 0,
            last_delay: BASE_SECS,
            not_before: 0.0,
            retry_cost: 0.0,
            aws_place: None,
        }
    }

    /// Schedules a retry, if the strategy allows one.
    fn back_off(&mut self, rival: &mut Rival, now: f64, verdict: &Verdict) -> bool {
        let doubled =
            |base: f64, cap: f64| (base * 2f64.powi(self.doublings.min(60) as i32)).min(cap);
        let hint = verdict.wait.map(|wait| wait.as_secs_f64());
        let draw = rival.rng.f64();
        let plain = doubled(BASE_SECS, CAP_SECS);
        let (delay, attempts, is_funded) = match rival.strategy {
            Strategy::Fixed => (BASE_SECS, PLAIN_ATTEMPTS, true),
            Strategy::Exponential => (plain, PLAIN_ATTEMPTS, true),
            Strategy::FullJitter => (plain * draw, PLAIN_ATTEMPTS, true),
            Strategy::Decorrelated => {
                let delay = BASE_SECS + draw * (3.0 * self.last_delay - BASE_SECS);
                (delay.min(CAP_SECS), PLAIN_ATTEMPTS, true)
            }
            Strategy::RetryAfter => {
                let own = doubled(SDK_BASE_SECS, SDK_CAP_SECS) * (1.0 - 0.25 * draw);
                let hint = hint.filter(|&hint| hint > 0.0);
                (hint.unwrap_or(own), 3, hint.is_none_or(|hint| hint <= SDK_LONGEST_HINT_SECS))
            }
            Strategy::GrpcBudget => {
                rival.grpc_tokens = (rival.grpc_tokens - 1.0).max(0.0);
                let delay = hint.unwrap_or(plain * (0.8 + 0.4 * draw));
                (delay, 5, rival.grpc_tokens > GRPC_MAX_TOKENS / 2.0)
            }
            Strategy::GoogleThrottle => (plain * draw, 3, true),
            Strategy::AwsAdaptive => {
                let cost = rival.aws.charge_retry(verdict.class);
                self.retry_cost = cost.unwrap_or(0.0);
                (doubled(BASE_SECS, aws::CAP_SECS) * draw, 3, cost.is_some())
            }
            Strategy::Paceline => unreachable!("paceline is not a rival"),
        };
        self.failures += 1;
        // gRPC starts its backoff afresh after a pushback.
        let restarts = rival.strategy == Strategy::GrpcBudget && hint.is_some();
        self.doublings = if restarts { 0 } else { self.doublings + 1 };
        self.last_delay = delay;
        self.not_before = now + delay;
        rival.is_unlimited || (is_funded && self.failures < attempts)
    }
}

impl Attempts for RivalCall<'_> {
    fn poll(&mut self, now: f64, waker: &Waker) -> Turn {
        if now < self.not_before {
            return Turn::Wait(Some(self.not_before));
        }
        let rival = &mut *self.shared.borrow_mut();
        let strategy = rival.strategy;
        match strategy {
            Strategy::AwsAdaptive => rival.aws.acquire(&mut self.aws_place, now, waker),
            Strategy::GoogleThrottle if rival.google_rejects(now) => {
                rival.google_requests.push_back(now);
                let goes_on = self.back_off(rival, now, &Class::RateLimited.into());
                if goes_on { Turn::Wait(Some(self.not_before)) } else { Turn::GiveUp }
            }
            _ => Turn::Send,
        }
    }

    fn report(&mut self, now: f64, verdict: &Verdict) -> bool {
        let rival = &mut *self.shared.borrow_mut();
        let is_success = verdict.class == Class::Success;
        match rival.strategy {
            Strategy::GrpcBudget if is_success => {
                rival.grpc_tokens = (rival.grpc_tokens + GRPC_TOKEN_RATIO).min(GRPC_MAX_TOKENS);
            }
            Strategy::GoogleThrottle => {
                rival.google_requests.push_back(now);
                rival.google_accepts.extend(is_success.then_some(now));
            }
            Strategy::AwsAdaptive => rival.aws.on_reply(now, verdict.class, self.retry_cost),
            _ => {}
        }
        !is_success && self.back_off(rival, now, verdict)
    }
}
