//! When a breaker opens, and for how long.

use std::str::FromStr;
use std::time::Duration;

use super::{SettingError, parse_duration};

const DEFAULT_OPEN: Duration = Duration::from_secs(60);
/// A window keeps the time of each failure in it.
const MOST_FAILURES: u32 = 100_000;

/// When a breaker opens. Refusals for rate, permanent errors and cancellations count neither way.
///
/// As text: `default`, `off`, `5 in a row`, `10 in 60s, open 5m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BreakerRule {
    /// Opens within about 20 failures of a total outage, but not on scattered failures or one
    /// call's retries. Probes soon, then less often.
    #[default]
    Default,
    /// Opens only by hand.
    Off,
    /// Opens after failures with no success between them.
    InARow {
        /// How many.
        failures: u32,
        /// The time until each probe.
        open_for: Duration,
    },
    /// Opens after failures close together, whatever succeeds between them.
    InWindow {
        /// How many.
        failures: u32,
        /// In how long.
        window: Duration,
        /// The time until each probe.
        open_for: Duration,
    },
}

impl BreakerRule {
    /// Opens for 60 s after `failures` in a row.
    pub const fn in_a_row(failures: u32) -> Self {
        Self::InARow { failures, open_for: DEFAULT_OPEN }
    }

    /// Opens for 60 s after `failures` within `window`.
    pub const fn in_window(failures: u32, window: Duration) -> Self {
        Self::InWindow { failures, window, open_for: DEFAULT_OPEN }
    }

    /// Changes the open time of a rule that has a fixed one.
    #[must_use]
    pub const fn open_for(mut self, time: Duration) -> Self {
        if let Self::InARow { open_for, .. } | Self::InWindow { open_for, .. } = &mut self {
            *open_for = time;
        }
        self
    }

    pub(crate) fn open_time(self) -> Option<Duration> {
        match self {
            Self::InARow { open_for, .. } | Self::InWindow { open_for, .. } => Some(open_for),
            Self::Default | Self::Off => None,
        }
    }

    pub(crate) fn is_valid(self) -> bool {
        match self {
            Self::Default | Self::Off => true,
            Self::InWindow { window: Duration::ZERO, .. } => false,
            Self::InARow { failures, open_for } | Self::InWindow { failures, open_for, .. } => {
                (1..=MOST_FAILURES).contains(&failures) && !open_for.is_zero()
            }
        }
    }
}

impl FromStr for BreakerRule {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let read_counted = || {
            let (rule, open_for) = match text.split_once(',') {
                Some((rule, open)) => {
                    (rule, parse_duration(open.trim().strip_prefix("open")?.trim()).ok()?)
                }
                None => (text, DEFAULT_OPEN),
            };
            let (failures, within) = rule.split_once(" in ")?;
            let failures = failures.trim().parse().ok()?;
            Some(match within.trim() {
                "a row" => Self::InARow { failures, open_for },
                span => Self::InWindow { failures, window: parse_duration(span).ok()?, open_for },
            })
        };
        match text {
            "default" => Ok(Self::Default),
            "off" => Ok(Self::Off),
            _ => read_counted().ok_or_else(|| {
                let advice = r#"write default, off, "5 in a row" or "10 in 60s, open 5m""#;
                SettingError::new("breaker", format!("{text:?} is not a breaker rule; {advice}"))
            }),
        }
    }
}

/// Whether calls may pass a breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BreakerState {
    /// Calls pass.
    #[default]
    Closed,
    /// No call passes until the next probe.
    Open,
    /// One call is testing the server.
    HalfOpen,
}
