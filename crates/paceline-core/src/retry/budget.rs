//! The retry budget: retries after failures are funded by successes.

use std::time::Duration;

use crate::limit::Bucket;
use crate::types::Moment;

/// Enough for one call in twenty to use all four of its retries, with room to spare.
const RETRIES_PER_SUCCESS: f64 = 0.25;
/// Savings fade, so that a good hour does not fund a storm in a bad minute.
const SAVINGS_LIFE_SECS: f64 = 10.0;
/// Fading them more often would only cost time.
const FADE_STEP: Duration = Duration::from_millis(1);
/// Successes on the healthy path carry no time, so only this many count as recent.
const RECENT_SUCCESSES: u64 = 400;
/// The reserve serves lines too quiet to save up.
const RESERVE: f64 = 30.0;
const RESERVE_PER_SECOND: f64 = 2.0;

#[derive(Debug)]
pub(crate) struct Budget {
    reserve: Bucket,
    savings: f64,
    as_of: Moment,
}

impl Budget {
    pub fn new() -> Self {
        let reserve = Bucket::full(RESERVE, RESERVE_PER_SECOND);
        Self { reserve, savings: 0.0, as_of: Moment::ZERO }
    }

    pub fn deposit(&mut self, successes: u64, now: Moment) {
        if now - self.as_of >= FADE_STEP {
            (self.savings, self.as_of) = (self.savings_at(now), now);
        }
        self.savings += successes.min(RECENT_SUCCESSES) as f64 * RETRIES_PER_SUCCESS;
    }

    /// A retry that succeeded was no waste. Call it after the success's deposit.
    pub fn refund(&mut self) {
        self.savings += 1.0;
    }

    /// When one retry can be paid for, if nothing more succeeds.
    pub fn ready_at(&self, now: Moment) -> Moment {
        if self.savings_at(now) >= 1.0 { now } else { self.reserve.ready_at(1.0) }
    }

    pub fn withdraw(&mut self, now: Moment) {
        match self.savings_at(now) {
            savings if savings >= 1.0 => (self.savings, self.as_of) = (savings - 1.0, now),
            _ => self.reserve.take(1.0, now),
        }
    }

    pub fn balance(&self, now: Moment) -> f64 {
        self.savings_at(now) + self.reserve.level(now)
    }

    fn savings_at(&self, now: Moment) -> f64 {
        self.savings * (-now.secs_since(self.as_of) / SAVINGS_LIFE_SECS).exp()
    }
}
