//! What to charge a call in advance, when its prompt may be cached.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Estimate;

/// What a call was charged before it was sent.
#[derive(Clone, Copy)]
pub struct Advance {
    /// The tokens taken.
    pub tokens: u64,
    /// The tokens of its prompt that were marked for the cache.
    pub cacheable: u64,
}

/// The share of their input that recent calls with a cacheable prompt were charged for.
#[derive(Debug)]
pub struct CacheMisses(AtomicU64);

impl CacheMisses {
    /// Each reply moves the share this part of the way to its own.
    const WEIGHT: f64 = 0.125;

    /// A prompt is marked for the cache in order to be used again, so it is expected to hit. But
    /// a ceiling that the user set must hold even if it does not.
    pub fn new(has_ceiling: bool) -> Self {
        Self(AtomicU64::new(f64::from(has_ceiling).to_bits()))
    }

    /// What to take for a call before it is sent.
    pub fn advance(&self, estimate: &Estimate) -> Advance {
        let Estimate { tokens, cacheable, .. } = *estimate;
        let usual = (tokens as f64 * f64::from_bits(self.0.load(Relaxed))) as u64;
        Advance { tokens: usual.max(tokens - cacheable), cacheable }
    }

    /// Learns from a reply's usage.
    pub fn record(&self, charged: u64, cached: u64) {
        let share = charged as f64 / (charged as f64 + cached as f64).max(1.0);
        self.0.update(Relaxed, Relaxed, |known| {
            let known = f64::from_bits(known);
            (known + (share - known) * Self::WEIGHT).to_bits()
        });
    }
}
