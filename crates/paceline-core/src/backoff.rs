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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_retries_stay_under_the_cap_and_spread_out() {
        let backoff = Backoff { cap: Duration::from_secs(5), ..Backoff::default() };
        let mut rng = Rng::with_seed(1);
        for retry in [20, 35, 65, 1025, u32::MAX] {
            let mut per_second = [0; 5];
            for _ in 0..10_000 {
                per_second[backoff.delay(retry, &mut rng).as_secs() as usize] += 1;
            }
            assert!(per_second.iter().all(|count| (1800..2200).contains(count)), "{per_second:?}");
        }
    }
}
