//! How long one call sleeps after a failure.

use std::time::Duration;

use fastrand::Rng;

use crate::time::span;

/// Delays that grow by a factor from a base to a cap, each drawn at random from zero upwards.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Backoff {
    /// The longest that the first delay can be.
    pub base: Duration,
    /// How much longer each delay can be than the one before.
    pub factor: f64,
    /// No delay is longer.
    pub cap: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { base: Duration::from_secs(1), factor: 2.0, cap: Duration::from_secs(60) }
    }
}

impl Backoff {
    /// The delay before retry number `retry`, counted from 1.
    pub(crate) fn delay(&self, retry: u32, rng: &mut Rng) -> Duration {
        let growth = self.factor.powf(f64::from(retry.saturating_sub(1))).min(f64::MAX);
        // Capping before the draw keeps the spread at the cap.
        let longest = (self.base.as_secs_f64() * growth).min(self.cap.as_secs_f64());
        span(longest * rng.f64()).min(self.cap)
    }
}
