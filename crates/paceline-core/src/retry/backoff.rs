//! How long one call sleeps after a failure, and how often a dead server is tried.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use crate::types::{Backoff, DelayIter, Jitter, Schedule, span};

/// The customary growth of decorrelated jitter.
const DECORRELATED_GROWTH: u32 = 3;
/// Probing after this share of the outage so far finds its end about as promptly.
pub(crate) const PROBE_SHARE_OF_OUTAGE: f64 = 1.0 / 6.0;
const SHORTEST_PROBE_GAP_SECS: f64 = 0.5;
/// Gaps vary by this share, either way, so that separate processes do not probe in step.
const PROBE_SPREAD: f64 = 0.1;
const LONGEST_PROBE_GAP_SECS: f64 = 10.0;

/// The range from which one delay is drawn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spread {
    pub shortest: Duration,
    pub longest: Duration,
}

impl Spread {
    pub fn draw(self, rng: &mut Rng) -> Duration {
        let extra = scale(self.longest - self.shortest, rng.f64());
        self.shortest.saturating_add(extra).min(self.longest)
    }
}

/// How far one call has come through its delays.
#[derive(Default)]
pub(crate) struct Cursor {
    retry: u32,
    /// The last real delay.
    pub last: Duration,
    own: Option<DelayIter>,
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor").field("retry", &self.retry).finish_non_exhaustive()
    }
}

impl Backoff {
    /// The range of a call's next delay, if it has one. May run the user's code.
    pub(crate) fn next(&self, cursor: &mut Cursor) -> Option<Spread> {
        cursor.retry = cursor.retry.saturating_add(1);
        let delay = match &self.delays {
            Some(delays) => cursor.own.get_or_insert_with(|| delays.start()).next()?,
            None if self.jitter == Some(Jitter::Decorrelated) => self.base,
            None => self.scheduled(cursor.retry),
        };
        Some(self.spread(delay, cursor.last))
    }

    /// A delay for refusal number `count`, from 1. Refusals use up none of the user's delays.
    pub(crate) fn after_refusal(&self, count: u32, rng: &mut Rng) -> Duration {
        let delay = self.scheduled(count).min(self.cap.unwrap_or(Backoff::DEFAULT_CAP));
        self.spread(delay, Duration::ZERO).draw(rng)
    }

    fn scheduled(&self, retry: u32) -> Duration {
        let (retry, root_five) = (f64::from(retry), 5_f64.sqrt());
        let growth = match self.schedule {
            Schedule::Constant => 1.0,
            Schedule::Linear => retry,
            Schedule::Exponential => self.factor.powf(retry - 1.0),
            // Binet's formula.
            Schedule::Fibonacci => (1_f64.midpoint(root_five).powf(retry) / root_five).round(),
        };
        scale(self.base, growth.min(f64::MAX))
    }

    /// The range is fitted between floor and cap before the draw, so delays never pile up on either.
    fn spread(&self, delay: Duration, last: Duration) -> Spread {
        let cap = self.longest();
        let fit = |delay: Duration| delay.max(self.floor).min(cap);
        let delay = fit(delay);
        let default = if self.delays.is_some() { Jitter::None } else { Jitter::Full };
        let (shortest, longest) = match self.jitter.unwrap_or(default) {
            Jitter::None => (delay, delay),
            Jitter::Full => (Duration::ZERO, delay),
            Jitter::Equal => (delay / 2, delay),
            Jitter::Proportional(share) => (scale(delay, 1.0 - share), scale(delay, 1.0 + share)),
            Jitter::Additive(most) => {
                (delay.min(cap.saturating_sub(most)), delay.saturating_add(most))
            }
            Jitter::Decorrelated => (
                if delay < cap { delay } else { cap / DECORRELATED_GROWTH },
                last.max(delay).saturating_mul(DECORRELATED_GROWTH),
            ),
        };
        let longest = fit(longest);
        Spread { shortest: fit(shortest).min(longest), longest }
    }
}

fn scale(delay: Duration, by: f64) -> Duration {
    span(delay.as_secs_f64() * by)
}

/// Seconds between tries of a server that has been down for `outage_secs`.
pub(crate) fn probe_gap(outage_secs: f64, rng: &mut Rng) -> f64 {
    let gap = outage_secs * PROBE_SHARE_OF_OUTAGE;
    gap.clamp(SHORTEST_PROBE_GAP_SECS, LONGEST_PROBE_GAP_SECS)
        * (1.0 + PROBE_SPREAD * (2.0 * rng.f64() - 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_jitter_stays_between_floor_and_cap_and_keeps_its_spread_there() {
        let (floor, cap) = (Duration::from_millis(1500), Duration::from_secs(5));
        let mut rng = Rng::with_seed(1);
        for jitter in ["full", "equal", "50%", "±100%", "+250ms", "+1h", "decorrelated"] {
            for schedule in [Schedule::Linear, Schedule::Exponential, Schedule::Fibonacci] {
                let jitter = Some(jitter.parse().unwrap());
                let backoff =
                    Backoff { schedule, jitter, floor, cap: Some(cap), ..Backoff::default() };
                for retry in [20, 35, 65, 1025, u32::MAX] {
                    let mut cursor = Cursor { retry, last: cap, own: None };
                    let spread = backoff.next(&mut cursor).unwrap();
                    let mut delays: Vec<_> = (0..1000).map(|_| spread.draw(&mut rng)).collect();
                    delays.sort();
                    assert!(floor <= delays[0] && delays[999] <= cap, "{backoff:?}");
                    assert!(delays[999] > cap.mul_f64(0.98), "{backoff:?}");
                    for quarter in delays.chunks(250) {
                        assert!(quarter[249] - quarter[0] > cap / 125, "{backoff:?}");
                    }
                }
            }
        }
    }
}
