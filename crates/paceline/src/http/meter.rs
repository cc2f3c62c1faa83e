//! Settles a call's estimated cost with what its reply says that it used.

use paceline_http::Usage;

use crate::Line;

/// Settles when dropped, so that a reply that was cut or left counts as far as it was read.
pub(super) struct Meter {
    pub line: Line,
    pub estimate: u64,
    pub usage: Usage,
}

impl Drop for Meter {
    fn drop(&mut self) {
        let (shared, charge) = (&*self.line.shared, self.usage.charge(self.estimate));
        if charge != self.estimate {
            shared.core.settle_cost(self.estimate, charge, shared);
        }
    }
}
