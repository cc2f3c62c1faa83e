//! What a line knows of its server's health: the breaker, the retry budget and the learned
//! concurrency.

use fastrand::Rng;

use super::breaker::Breaker;
use super::scope::Report;
use crate::limit::Sent;
use crate::limit::concurrency::{Concurrency, Load};
use crate::retry::Budget;
use crate::types::{Class, Moment, Settings};

#[derive(Debug)]
pub(super) struct Health {
    pub breaker: Breaker,
    concurrency: Concurrency,
    budget: Budget,
    has_budget: bool,
    newest_success: u64,
}

impl Health {
    pub fn new(settings: &Settings) -> Self {
        Self {
            breaker: Breaker::new(settings),
            concurrency: Concurrency::default(),
            budget: Budget::new(),
            has_budget: settings.budget,
            newest_success: 0,
        }
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.breaker.configure(settings);
        self.has_budget = settings.budget;
    }

    /// Whether nothing here needs to see attempts one by one.
    pub fn is_good(&self) -> bool {
        self.newest_success > 0 && self.breaker.is_healthy() && self.concurrency.is_healthy()
    }

    /// The number of the latest send known to have succeeded.
    pub fn newest_success(&self) -> u64 {
        self.newest_success
    }

    pub fn learned_concurrency(&self) -> Option<u64> {
        self.concurrency.limit()
    }

    pub fn balance(&self, now: Moment) -> f64 {
        self.budget.balance(now)
    }

    /// When one more attempt may go.
    pub fn ready_at(&self, in_flight: u64) -> Moment {
        // A probe must get through even when hung attempts fill the learned limit.
        self.breaker.next_probe().unwrap_or_else(|| match self.concurrency.limit() {
            Some(limit) if in_flight >= limit => Moment::NEVER,
            _ => self.breaker.ramp_ready_at(in_flight),
        })
    }

    /// When a retry after a failure can be paid for.
    pub fn funded_at(&self, now: Moment) -> Moment {
        if self.are_retries_free() { Moment::ZERO } else { self.budget.ready_at(now) }
    }

    pub fn on_send(&mut self, sent: &mut Sent, needs_funds: bool, now: Moment) {
        sent.is_funded = needs_funds && !self.are_retries_free();
        if sent.is_funded {
            self.budget.withdraw(now);
        }
        self.breaker.on_send(sent, now);
    }

    /// Counts what passed the gate.
    pub fn on_passed(&mut self, started: u64, succeeded: u64, last_sent: u64, now: Moment) {
        if started > 0 {
            self.breaker.on_unnumbered_sends();
        }
        if succeeded > 0 {
            self.budget.deposit(succeeded, now);
            self.newest_success = last_sent;
        }
    }

    /// `in_flight` still counts the attempt.
    pub fn on_reply(
        &mut self,
        report: &Report<'_>,
        in_flight: u64,
        last_sent: u64,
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
            self.newest_success = self.newest_success.max(sent.number);
            self.budget.deposit(1, now);
            if sent.is_funded {
                self.budget.refund();
            }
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

    fn are_retries_free(&self) -> bool {
        !self.has_budget || self.breaker.is_rationing()
    }
}
