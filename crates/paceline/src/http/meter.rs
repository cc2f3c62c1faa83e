//! Settles a call's estimated cost with what its reply says that it used.

use paceline_http::{Advance, Usage};

use crate::Line;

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
