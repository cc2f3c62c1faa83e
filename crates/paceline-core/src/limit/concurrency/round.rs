//! The answers under one limit, and the latency that they show.

use super::curve::Point;
use super::tuning::{EVEN, LEAST_ERROR, PRECISION};
use super::{FEW, MANY, Timing};
use crate::types::Moment;

#[derive(Debug, Default)]
pub(super) struct Round {
    /// Whether a request has found no room.
    pub is_binding: bool,
    /// Answers to pass over, as they tell of the limit before.
    to_skip: u64,
    answers: f64,
    /// Sums over the answers.
    levels: f64,
    latencies: f64,
    squares: f64,
    harmless: f64,
    /// The seconds waited by all in flight, whatever became of them.
    waited: f64,
    last_answer: Option<Moment>,
    /// That of the round before, as a few answers often miss the long ones.
    last_spread: f64,
}

impl Round {
    pub fn next(&self, to_skip: u64) -> Self {
        let last_spread = self.spread().min(1.0);
        // Where latency varies, stragglers take longer to clear.
        let to_skip = (to_skip as f64 * (1.0 + last_spread)) as u64;
        Self { to_skip, last_spread, last_answer: self.last_answer, ..Self::default() }
    }

    pub fn has_begun(&self) -> bool {
        self.answers > 0.0
    }

    /// `is_early` says that the limit has yet to take effect.
    pub fn add(&mut self, timing: Option<Timing>, is_early: bool) {
        let last = timing.and_then(|timing| self.last_answer.replace(timing.now));
        if !self.has_begun() && (is_early || self.to_skip > 0) {
            self.to_skip = self.to_skip.saturating_sub(u64::from(!is_early));
            return;
        }
        self.answers += 1.0;
        if let Some(Timing { latency, harmless, awaiting, now }) = timing {
            self.harmless += harmless;
            self.waited += awaiting as f64 * last.map_or(0.0, |last| now.secs_since(last));
            self.levels += awaiting as f64;
            self.latencies += latency;
            self.squares += latency * latency;
        }
    }

    pub fn is_complete(&self, limit: u64) -> bool {
        self.answers >= limit as f64
            && match self.point() {
                Some(point) => self.answers >= FEW && point.error <= PRECISION,
                None => self.answers >= MANY,
            }
    }

    /// None if the answers came without a latency.
    pub fn point(&self) -> Option<Point> {
        // Where latency varies, the answers' own mean lags behind a change, unlike Little's law.
        let total = if self.spread() < EVEN { self.latencies } else { self.waited };
        let spread = self.spread().max(self.last_spread);
        (total > 0.0).then(|| Point {
            level: (self.levels / self.answers).max(1.0),
            latency: total.max(self.harmless) / self.answers,
            error: (spread / self.answers).sqrt().max(LEAST_ERROR),
        })
    }

    /// The level at which latency could stop being harmless, if that is known.
    pub fn ceiling(&self) -> f64 {
        if self.harmless > 0.0 {
            self.harmless / self.latencies * self.levels / self.answers
        } else {
            f64::MAX
        }
    }

    /// The variance of latency over its squared mean: 0 if it is constant, 1 if exponential.
    /// It is bounded, or a heavy tail would keep a round from ever ending.
    fn spread(&self) -> f64 {
        let spread = self.squares * self.answers / self.latencies.powi(2) - 1.0;
        if spread > 0.0 { spread.min(FEW) } else { 0.0 }
    }
}
