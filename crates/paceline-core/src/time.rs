//! Time as the core sees it: whatever its driver says.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A point in time, counted from an origin that the driver chooses. All arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub(crate) u64);

impl Moment {
    /// The origin.
    pub const ZERO: Self = Self(0);
    /// Later than anything that will happen.
    pub const NEVER: Self = Self(u64::MAX);

    /// Seconds since `earlier`, or zero if that is later.
    pub fn secs_since(self, earlier: Self) -> f64 {
        self.0.saturating_sub(earlier.0) as f64 / 1e9
    }

    /// The time until `later`, unless that never comes.
    pub(crate) fn until(self, later: Self) -> Option<Duration> {
        (later != Self::NEVER).then(|| later - self)
    }

    /// This moment less `secs`.
    #[must_use]
    pub(crate) fn minus_secs(self, secs: f64) -> Self {
        Self(self.0.saturating_sub((secs * 1e9) as u64))
    }

    /// This moment plus `secs`, rounded up so that a wait never ends early.
    #[must_use]
    pub fn plus_secs(self, secs: f64) -> Self {
        // `ceil` is a library call on the baseline x86-64.
        let whole = (secs * 1e9) as u64;
        Self(self.0.saturating_add(whole).saturating_add(u64::from((whole as f64) < secs * 1e9)))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A sum of spans, in half the room of a `Duration`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Total(Moment);

impl Total {
    pub fn add(&mut self, span: Duration) {
        self.0 = self.0 + span;
    }

    #[inline]
    pub fn get(self) -> Duration {
        self.0 - Moment::ZERO
    }
}

/// A source of time, read only when a decision needs it. A [`Moment`] is a clock that stands still.
pub trait Clock {
    /// The present.
    fn now(&self) -> Moment;
}

impl Clock for Moment {
    #[inline]
    fn now(&self) -> Moment {
        *self
    }
}

impl<C: Clock> Clock for &C {
    #[inline]
    fn now(&self) -> Moment {
        C::now(self)
    }
}

/// A span of `secs`, saturating at both ends.
pub(crate) fn span(secs: f64) -> Duration {
    Duration::try_from_secs_f64(secs.max(0.0)).unwrap_or(Duration::MAX)
}
