//! Time as the core sees it: whatever its driver says.

use std::ops::{Add, Sub};
use std::time::Duration;

use super::SettingError;

/// No useful duration is longer, and humantime panics on some sums that are.
const LONGEST_DURATION_TEXT: usize = 24;
/// Timers fire a millisecond or two late. Sends may catch up by this much, or
/// a rate above a few hundred a second could never be reached.
pub(crate) const TIMER_SLACK_SECS: f64 = 0.004;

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
        self.plus_nanos(secs * 1e9)
    }

    #[inline]
    pub(crate) fn plus_nanos(self, nanos: f64) -> Self {
        // `ceil` is a library call on the baseline x86-64.
        let whole = nanos as u64;
        Self(self.0.saturating_add(whole).saturating_add(u64::from((whole as f64) < nanos)))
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

/// Reads a duration such as `500ms`, `1.5s` or `2m`.
///
/// # Errors
/// The text is not a duration with a unit.
pub fn parse_duration(text: &str) -> Result<Duration, SettingError> {
    let refuse = |fault: &str| {
        let advice = "write a number and a unit, such as 500ms, 30s or 2m";
        SettingError::new("duration", format!("{fault}; {advice}"))
    };
    if text.len() > LONGEST_DURATION_TEXT {
        return Err(refuse(&format!("a duration has at most {LONGEST_DURATION_TEXT} characters")));
    }
    humantime::parse_duration(text).map_err(|_| refuse(&format!("{text:?} is not a duration")))
}
