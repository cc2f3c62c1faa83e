//! The time that a line runs on.

use paceline_core::Moment;
use tokio::time::Instant;

/// Tokio's clock, which is the system's except in a test that pauses it.
#[derive(Debug)]
pub(crate) struct LineClock {
    origin: Instant,
}

impl LineClock {
    pub fn new() -> Self {
        Self { origin: Instant::now() }
    }

    #[inline]
    pub fn now(&self) -> Moment {
        Moment::ZERO + self.origin.elapsed()
    }

    /// The instant of `moment`, unless it never comes.
    pub fn instant(&self, moment: Moment) -> Option<Instant> {
        self.origin.checked_add(moment - Moment::ZERO).filter(|_| moment != Moment::NEVER)
    }
}
