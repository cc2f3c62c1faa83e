//! A breaker and a learned concurrency, which together guard an origin or one of its routes.

use fastrand::Rng;

use super::breaker::Breaker;
use super::scope::Report;
use crate::limit::concurrency::tuning::{CLIENT_FIRST_SHARE, ROOMY};
use crate::limit::concurrency::{FEW, Limiter, MANY, Timing};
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

    #[inline]
    pub fn is_draining(&self) -> bool {
        self.concurrency.limiter.as_deref().is_some_and(Limiter::is_draining)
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
        let Report { sent, verdict, evidence, .. } = *report;
        let (class, breaker) = (verdict.class, &mut self.breaker);
        // A wave of timeouts opens the breaker part way through, and all of it shows the load.
        let is_in_wave = class == Class::TimedOut && !sent.is_probe;
        let is_current = (is_in_wave || breaker.next_probe().is_none()) && !breaker.is_late(sent);
        if is_current {
            self.concurrency.on_result(report, (in_flight, last_sent), now);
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

/// When a client limits its attempts in flight. Latency alone never starts that.
#[derive(Debug, Default)]
struct Concurrency {
    limiter: Option<Box<Limiter>>,
    /// By how many the latest timeouts and overload replies outnumber the successes.
    failures: f64,
    /// The most in flight meanwhile.
    peak: u64,
    /// Whether the server queues what it cannot serve, so that its latency tells of load.
    is_timed: bool,
    /// Sends up to this one left before the last cut.
    cut_after: u64,
    /// Results since the limit was last reached.
    idle: u64,
}

impl Concurrency {
    fn limit(&self) -> Option<u64> {
        self.limiter.as_deref().map(Limiter::limit)
    }

    fn is_healthy(&self) -> bool {
        self.limiter.is_none() && self.failures == 0.0
    }

    fn on_result(&mut self, report: &Report<'_>, counts: (u64, u64), now: Moment) {
        let ((in_flight, last_sent), class) = (counts, report.verdict.class);
        if !self.is_needed_after(report, counts, now) {
            *self = Self::default();
        }
        if class == Class::Success {
            // One that nearly timed out is little comfort.
            self.failures = (self.failures - (1.0 - report.timeout_used).max(0.0)).max(0.0);
        } else if matches!(class, Class::Overloaded | Class::TimedOut) {
            self.peak = if self.failures == 0.0 { in_flight } else { in_flight.max(self.peak) };
            self.failures += 1.0;
        }
        if self.failures >= MANY {
            (self.failures, self.cut_after) = (0.0, last_sent);
            self.is_timed = class == Class::TimedOut;
            let level = (self.peak as f64 * CLIENT_FIRST_SHARE) as u64;
            // Under a flood of overload replies, one slot less for each round trip is too slow.
            if self.limiter.is_none() || !self.is_timed && self.limit() > Some(level * 2) {
                self.limiter = Some(Box::new(Limiter::at(level)));
            }
        }
    }

    /// Feeds the limiter. False once it has long had nothing to do, or is of no use.
    fn is_needed_after(&mut self, report: &Report<'_>, counts: (u64, u64), now: Moment) -> bool {
        let (in_flight, last_sent) = counts;
        let Some(limiter) = &mut self.limiter else { return true };
        self.idle += 1;
        if in_flight >= limiter.limit() {
            limiter.on_full();
            self.idle = 0;
        }
        match report.verdict.class {
            Class::Success => {
                let (latency, used) = (report.sent.secs_out(now), report.timeout_used);
                let harmless = if used > 0.0 { ROOMY * latency / used } else { 0.0 };
                let timing = Timing { latency, harmless, awaiting: in_flight, now };
                limiter.on_answer(in_flight, self.is_timed.then_some(timing));
            }
            Class::TimedOut => limiter.on_timeout(),
            Class::Overloaded if !self.is_timed && report.sent.number > self.cut_after => {
                self.cut_after = last_sent;
                return limiter.on_refusal(in_flight);
            }
            _ => {}
        }
        self.idle / FEW as u64 <= limiter.limit()
    }
}
