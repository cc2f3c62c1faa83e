//! The experiment that stands between a suspicion and the first shed request.
//!
//! A trial holds requests back until the pile has drained. A saturated upstream then answers each
//! request sooner, and about as many a second. One with room answers no sooner, and so fewer.

use super::Ending;
use super::backlog::Backlog;
use super::governor::Sample;
use crate::limit::concurrency::SMALLEST_ROUND;
use crate::types::Moment;

/// Holding back must make answers this many times sooner.
const SOONER: f64 = 1.4;
/// It must keep this share of the answers a second. A mix of quick and slow requests would not.
const KEPT: f64 = 0.8;
/// Standard errors by which the answers must rule out one of the two.
const SIGNIFICANT: f64 = 3.5;
/// So many clients leaving, and half as many as are answered meanwhile, need no further proof.
const DESERTIONS: u64 = 8;

#[derive(Clone, Copy, Debug, Default)]
struct Phase {
    secs: f64,
    /// The seconds waited, added up over its requests.
    waited: f64,
    answers: f64,
}

#[derive(Debug, Default)]
pub(super) struct Trial {
    pub began: Moment,
    /// Whether requests may be shed. A trial goes on after that, and can still lift the limit.
    pub is_proven: bool,
    /// Whether a request has waited as long as it may, and was let through over the limit.
    pub is_overrun: bool,
    /// The pile until it has drained, and the requests admitted from then on.
    drain: Phase,
    held: Phase,
    /// The number of the last request before the trial, and how many later ones await their head.
    after: u64,
    fresh: u64,
    /// The most of them at once.
    peak: u64,
    last_change: Moment,
    /// Answers a second while the pile grew.
    rate_before: f64,
    /// For an upstream so slow that the longest wait drains too little to tell.
    backlog: Backlog,
    deserted: u64,
    answered_since: u64,
}

impl Trial {
    pub fn new(backlog: Backlog, after: u64, now: Moment) -> Self {
        let rate_before = backlog.answer_rate(now);
        Self { began: now, last_change: now, after, rate_before, backlog, ..Self::default() }
    }

    /// Accounts for the time since concurrency last changed, in which it was `awaiting`.
    fn advance(&mut self, awaiting: u64, now: Moment) {
        let secs = if self.is_overrun { 0.0 } else { now.secs_since(self.last_change) };
        self.last_change = self.last_change.max(now);
        let (phase, count) =
            if self.peak == 0 { (&mut self.drain, awaiting) } else { (&mut self.held, self.fresh) };
        phase.secs += secs;
        phase.waited += secs * count as f64;
    }

    pub fn on_admit(&mut self, number: u64, level: u64, now: Moment) {
        self.advance(level, now);
        self.fresh += 1;
        self.peak = self.peak.max(self.fresh);
        self.backlog.follow(number, now);
    }

    /// `awaiting` includes the request.
    pub fn on_result(&mut self, sample: Sample, awaiting: u64, now: Moment) {
        self.advance(awaiting, now);
        let (is_answer, is_fresh) = (sample.ending == Ending::Answered, sample.number > self.after);
        self.fresh -= u64::from(is_fresh);
        if is_answer && !self.is_overrun {
            self.drain.answers += f64::from(self.peak == 0);
            self.held.answers += f64::from(is_fresh);
        }
        self.backlog.on_result(sample);
        self.deserted += u64::from(sample.ending == Ending::Abandoned && sample.is_timeout());
        self.answered_since += u64::from(is_answer && self.deserted > 0);
    }

    /// Standard errors by which holding back made answers more than `times` sooner.
    fn gain_over(&self, times: f64) -> f64 {
        let (drain, held) = (self.drain, self.held);
        let gain = (held.answers / held.waited) / (drain.answers / drain.waited);
        let errors = (gain / times).ln() / (1.0 / held.answers + 1.0 / drain.answers).sqrt();
        if errors.is_finite() { errors } else { 0.0 }
    }

    /// Whether holding back has clearly been of no use.
    pub fn has_failed(&self) -> bool {
        // Until each slot has had an answer, even quick answers look late.
        let is_settled = self.held.answers >= self.peak as f64;
        is_settled && self.deserted == 0 && self.gain_over(SOONER) < -SIGNIFICANT
    }

    /// Whether the upstream has been shown to be overloaded.
    pub fn proves(&mut self, now: Moment) -> bool {
        let has_helped = self.gain_over(1.0) > SIGNIFICANT
            && self.gain_over(SOONER) > 0.0
            && self.held.answers >= SMALLEST_ROUND as f64
            && self.held.answers - self.held.answers.sqrt()
                > KEPT * self.rate_before * self.held.secs;
        let is_deserted = self.deserted >= DESERTIONS.max(self.answered_since / 2);
        self.is_proven =
            self.is_proven || has_helped || is_deserted || self.backlog.is_certain(now);
        self.is_overrun |= !self.is_proven;
        self.is_proven
    }
}
