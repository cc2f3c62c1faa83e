//! The time that a line runs on.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use paceline_core::Moment;
use tokio::time::Instant;

/// Tokio's clock, which is the system's unless a test pauses it, plus any waits that were skipped.
#[derive(Debug)]
pub(crate) struct LineClock {
    origin: Instant,
    skipped_nanos: AtomicU64,
    /// Whether waits are skipped instead of slept.
    pub skips_waits: bool,
}

impl LineClock {
    pub fn new(skips_waits: bool) -> Self {
        Self { origin: Instant::now(), skipped_nanos: AtomicU64::new(0), skips_waits }
    }

    #[inline]
    pub fn now(&self) -> Moment {
        Moment::ZERO + (self.origin.elapsed() + self.skipped())
    }

    /// The instant of `moment`, unless it never comes.
    pub fn instant(&self, moment: Moment) -> Option<Instant> {
        let since_origin = (moment - Moment::ZERO).saturating_sub(self.skipped());
        self.origin.checked_add(since_origin).filter(|_| moment != Moment::NEVER)
    }

    /// How many nanoseconds it is ahead of `other`, skipped waits aside.
    #[cfg(feature = "tower")]
    pub fn ahead_of(&self, other: &Self) -> i64 {
        let nanos = |from: Instant, to: Instant| to.duration_since(from).as_nanos() as i64;
        nanos(self.origin, other.origin) - nanos(other.origin, self.origin)
    }

    /// Moves the clock on to `moment`, if it is not there yet.
    pub fn skip_to(&self, moment: Moment) {
        let ahead = moment - (Moment::ZERO + self.origin.elapsed());
        self.skipped_nanos
            .fetch_max(u64::try_from(ahead.as_nanos()).unwrap_or(u64::MAX), Ordering::Relaxed);
    }

    #[inline]
    fn skipped(&self) -> Duration {
        Duration::from_nanos(self.skipped_nanos.load(Ordering::Relaxed))
    }
}
