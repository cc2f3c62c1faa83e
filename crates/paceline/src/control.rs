//! Steering a live line by hand.

use paceline_core::{BreakerState, Rate, SettingError, Settings};

use crate::Line;

impl Line {
    /// Holds all sends until [`resume`](Self::resume). Running attempts go on, and waiting calls
    /// still give up at their limits.
    pub fn pause(&self) {
        self.shared.core.set_paused(true, &*self.shared);
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.shared.core.set_paused(false, &*self.shared);
    }

    /// Replaces the ceiling on sends, or removes it with `None`, also for calls that already wait.
    /// [`settings`](Self::settings) still shows the rate that the line was made with.
    ///
    /// # Errors
    /// The rate is not above zero; the old one stays.
    pub fn set_rate(&self, rate: impl Into<Option<Rate>>) -> Result<(), SettingError> {
        self.shared.core.set_rate(rate.into(), &*self.shared)
    }

    /// Replaces the settings, and keeps what was learned. It is for reloading a file.
    #[doc(hidden)]
    pub fn reconfigure(&self, settings: Settings) -> Result<(), SettingError> {
        self.shared.core.reconfigure(settings, &*self.shared)
    }

    /// Opens the breaker, with no probes, until [`reset_breaker`](Self::reset_breaker).
    pub fn open_breaker(&self) {
        self.shared.core.open_breaker(&*self.shared);
    }

    /// Closes the breaker, and forgets its failures.
    pub fn reset_breaker(&self) {
        self.shared.core.reset_breaker(&*self.shared);
    }

    /// The state of the breaker. It stays open until a call comes to be its probe.
    pub fn breaker_state(&self) -> BreakerState {
        self.shared.core.breaker_state(&*self.shared)
    }
}
