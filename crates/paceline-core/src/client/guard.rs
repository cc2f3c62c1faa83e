//! A breaker and a learned concurrency, which together guard an origin or one of its routes.

use fastrand::Rng;

use super::breaker::Breaker;
use super::scope::Report;
use crate::limit::concurrency::{Concurrency, Load};
use crate::types::{Class, Moment};

#[derive(Debug)]
pub(super) struct Guard {
    pub breaker: Breaker,
    concurrency: Concurrency,
}

impl Guard {
    pub fn new(breaker: Breaker) -> Self {
        Self { breaker, concurrency: Concurrency::default() }
    }

    pub fn is_healthy(&self) -> bool {
        self.breaker.is_healthy() && self.concurrency.is_healthy()
    }

    pub fn is_open(&self) -> bool {
        self.breaker.next_probe().is_some()
    }

    pub fn concurrency(&self) -> Option<u64> {
        self.concurrency.limit()
    }

    /// When one more attempt may go.
    pub fn ready_at(&self, in_flight: u64) -> Moment {
        // A probe must get through even when hung attempts fill the learned limit.
        self.breaker.next_probe().unwrap_or_else(|| match self.concurrency.limit() {
            Some(limit) if in_flight >= limit => Moment::NEVER,
            _ => self.breaker.ramp_ready_at(in_flight),
        })
    }

    /// `in_flight` still counts the attempt.
    pub fn on_reply(
        &mut self,
        report: &Report<'_>,
        (in_flight, last_sent): (u64, u64),
        now: Moment,
        rng: &mut Rng,
    ) {
        let Report { sent, verdict, evidence, timeout_used, .. } = *report;
        let (class, breaker) = (verdict.class, &mut self.breaker);
        let load = match class {
            Class::Success => Some(Load::Carried { timeout_used }),
            Class::Overloaded => Some(Load::TooMuch),
            Class::TimedOut => Some(Load::TimedOut),
            _ => None,
        };
        // A wave of timeouts opens the breaker part way through, and all of it shows the load.
        let is_in_wave = class == Class::TimedOut && !sent.is_probe;
        let is_current = (is_in_wave || breaker.next_probe().is_none()) && !breaker.is_late(sent);
        if let Some(load) = load.filter(|_| is_current) {
            self.concurrency.on_result(sent, load, in_flight, last_sent, breaker.is_rationing());
        }
        if class == Class::Success {
            breaker.on_success(sent, now);
        } else if class.is_failure() {
            breaker.on_failure(sent, class, evidence, in_flight.saturating_sub(1), now, rng);
            if breaker.next_probe().is_some() && class != Class::TimedOut {
                // An outage says nothing about capacity.
                self.concurrency = Concurrency::default();
            }
        } else {
            breaker.on_neutral(sent, now);
        }
    }
}
