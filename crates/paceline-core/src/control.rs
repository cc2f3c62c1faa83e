//! Steering a live line by hand.

use std::time::Duration;

use crate::lane::Lane;
use crate::settings::ABOVE_ZERO;
use crate::{BreakerListener, BreakerState, Clock, Line, Rate, Reason, SettingError};

/// A breaker whose probe has been due this long guards a server that nobody calls any more.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

impl Line {
    /// Adds listeners for changes of the breaker's state.
    #[must_use]
    pub fn with_listeners(mut self, listeners: Vec<BreakerListener>) -> Self {
        self.listeners.extend(listeners);
        self
    }

    /// Holds all sends, or lets them go again. Waiting calls still obey their limits.
    pub fn set_paused(&self, is_paused: bool, clock: &impl Clock) {
        self.update(clock, |state| state.is_paused = is_paused);
    }

    /// Replaces or removes the ceiling on sends, also for calls that already wait.
    ///
    /// # Errors
    /// The rate is not above zero.
    pub fn set_rate(&self, rate: Option<Rate>, clock: &impl Clock) -> Result<(), SettingError> {
        if rate.is_some_and(|rate| !rate.is_valid()) {
            return Err(SettingError::new("rate", ABOVE_ZERO));
        }
        self.update(clock, |state| {
            let own_rate = state.fleet.as_mut().map_or(rate, |link| {
                link.rate = rate;
                link.own_rate()
            });
            self.ceiling.set(own_rate, state.now);
        });
        Ok(())
    }

    /// Opens the breaker until [`reset_breaker`](Self::reset_breaker).
    pub fn open_breaker(&self, clock: &impl Clock) {
        self.update(clock, |state| state.breaker.force_open(state.now));
    }

    /// Closes the breaker, and forgets its failures.
    pub fn reset_breaker(&self, clock: &impl Clock) {
        self.update(clock, |state| state.breaker.close(state.now));
    }

    /// The state of the breaker.
    pub fn breaker_state(&self, clock: &impl Clock) -> BreakerState {
        self.locked(clock, |state| state.breaker.state())
    }

    /// Like [`close`](Self::close), with the reason that calls are given.
    pub fn close_for(&self, reason: Reason, clock: &impl Clock) {
        self.update(clock, |state| state.close(reason));
    }

    /// Whether a new line in this one's place would let nothing through that this one holds back.
    pub fn can_be_forgotten(&self, clock: &impl Clock) -> bool {
        self.locked(clock, |state| {
            let now = state.now;
            let is_quiet = |lane: &Lane| !lane.is_busy(now) && !lane.is_under_wait(now);
            !state.is_paused
                && !state.is_closed
                && state.breaker.next_probe().is_none_or(|probe| probe + ABANDONED_AFTER < now)
                && state.cost_ceiling.is_none_or(|bucket| bucket.ready_at(bucket.size) <= now)
                && self.ceiling.is_rested(now)
                && state.lanes.iter().all(is_quiet)
        })
    }
}
