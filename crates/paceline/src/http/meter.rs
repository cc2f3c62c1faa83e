//! Settles a call's estimated cost with what its reply says that it used.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use paceline_http::{Estimate, Usage};

use crate::Line;

/// What a call was charged before it was sent.
#[derive(Clone, Copy)]
pub(super) struct Advance {
    pub tokens: u64,
    pub cacheable: u64,
}

/// Settles when dropped, so that a reply that was cut or left counts as far as it was read.
pub(super) struct Meter {
    pub line: Line,
    pub advance: Advance,
    pub usage: Usage,
}

impl Drop for Meter {
    fn drop(&mut self) {
        let Advance { tokens, cacheable } = self.advance;
        let (shared, charge) = (&*self.line.shared, self.usage.charge(tokens));
        if charge.tokens != tokens {
            shared.core.settle_cost(tokens, charge.tokens, shared);
        }
        if let Some(cached) = charge.cached.filter(|_| cacheable > 0) {
            shared.cache_misses.record(charge.tokens, cached);
        }
    }
}

/// The share of their input that recent calls with a cacheable prompt were charged for.
#[derive(Debug)]
pub(crate) struct CacheMisses(AtomicU64);

impl CacheMisses {
    /// Each reply moves the share this part of the way to its own.
    const WEIGHT: f64 = 0.125;

    /// A prompt is marked for the cache in order to be used again, so it is expected to hit. But
    /// a ceiling that the user set must hold even if it does not.
    pub fn new(has_ceiling: bool) -> Self {
        Self(AtomicU64::new(f64::from(has_ceiling).to_bits()))
    }

    pub(super) fn advance(&self, estimate: &Estimate) -> Advance {
        let Estimate { tokens, cacheable, .. } = *estimate;
        let usual = (tokens as f64 * f64::from_bits(self.0.load(Relaxed))) as u64;
        Advance { tokens: usual.max(tokens - cacheable), cacheable }
    }

    fn record(&self, charged: u64, cached: u64) {
        let share = charged as f64 / (charged as f64 + cached as f64).max(1.0);
        self.0.update(Relaxed, Relaxed, |known| {
            let known = f64::from_bits(known);
            (known + (share - known) * Self::WEIGHT).to_bits()
        });
    }
}
