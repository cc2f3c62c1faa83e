//! Finds the concurrency above which an upstream refuses work.
//!
//! Scattered failures, a broken route and an outage strike at any concurrency, and no limit would
//! help them. Refusals for load strike only the requests that arrive when most are in flight.

use super::Ending;
use super::governor::Sample;
use crate::limit::concurrency::SMALLEST_ROUND;

/// Failures must stand this many standard errors above the usual level. The test is repeated
/// all day, so the bar is high.
const SIGNIFICANT: f64 = 6.0;
/// No failure may have come under this share of the usual level.
const NEAR_THE_TOP: f64 = 0.5;
/// A smaller share of failures is not worth a queue.
const LEAST_SHARE: f64 = 0.15;
/// Failures trail admissions. By more than this share, the two tallies are of different times.
const LAG: f64 = 0.02;
/// Admissions after which the evidence is stale.
const MEMORY: f64 = 4096.0;

/// The levels at which requests were admitted and failed, since a first failure.
#[derive(Debug, Default)]
pub(super) struct Refusals {
    /// The number of the latest admission.
    latest: u64,
    admitted: f64,
    levels: f64,
    squares: f64,
    failures: f64,
    failed_levels: f64,
    lowest_failed: Option<u64>,
}

impl Refusals {
    pub fn on_admit(&mut self, number: u64, level: u64) {
        self.latest = number;
        if self.admitted > MEMORY {
            *self = Self::default();
        } else if self.lowest_failed.is_some() {
            self.admitted += 1.0;
            self.levels += level as f64;
            self.squares += (level as f64).powi(2);
        }
    }

    /// Gives a first limit, once failures clearly come with load.
    pub fn on_failure(&mut self, Sample { number, level, .. }: Sample) -> Option<u64> {
        let lowest = self.lowest_failed.map_or(level, |lowest| lowest.min(level));
        self.lowest_failed = Some(lowest);
        self.failures += 1.0;
        self.failed_levels += level as f64;
        let share = self.failures / self.admitted;
        if self.failures < SMALLEST_ROUND as f64 || !(LEAST_SHARE..1.0).contains(&share) {
            return None;
        }
        if self.latest.saturating_sub(number) as f64 > self.admitted * LAG {
            return None;
        }
        let usual = self.levels / self.admitted;
        if lowest == 0 || (lowest as f64) < usual * NEAR_THE_TOP {
            *self = Self::default();
            return None;
        }
        let variance = (self.squares / self.admitted - usual * usual).max(0.0);
        let error = (variance * (1.0 - share) / self.failures).sqrt();
        let failed = self.failed_levels / self.failures;
        (error > 0.0 && failed - usual > SIGNIFICANT * error).then_some(lowest)
    }
}

/// A limit that stays just under the level of refusals.
#[derive(Debug)]
pub(super) struct Cap {
    pub limit: u64,
    /// Whether a request has found no room since the limit last rose.
    pub is_binding: bool,
    /// Whether a long run of answers has shown that the limit stops the failures.
    pub is_proven: bool,
    highest: u64,
    answers: u64,
    step: u64,
}

impl Cap {
    pub fn new(limit: u64) -> Self {
        Self { limit, is_binding: false, is_proven: false, highest: limit, answers: 0, step: 1 }
    }

    /// False once the limit has halved and failures go on: they do not come from load.
    pub fn holds_after(&mut self, sample: Sample, streaming: u64) -> bool {
        match sample.ending {
            Ending::Failed if sample.level + streaming < self.limit => {
                (self.limit, self.step) = (self.limit - 1, 1);
                self.answers = 0;
            }
            Ending::Answered => self.answers += 1,
            Ending::Failed | Ending::Abandoned => {}
        }
        self.is_proven |= self.answers >= SMALLEST_ROUND;
        // Each rise that goes too far costs a request, so a round of answers pays for it.
        if self.answers >= 2 * SMALLEST_ROUND && std::mem::take(&mut self.is_binding) {
            self.limit += self.step;
            self.highest = self.highest.max(self.limit - self.step);
            (self.answers, self.step) = (0, (self.step * 2).min(self.limit));
        }
        self.limit * 2 >= self.highest && self.limit > 0
    }
}
