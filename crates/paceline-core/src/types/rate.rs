//! A count per period, as people write it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{SettingError, parse_duration};

/// A count per period, written `40/s`, `500/min` or `100/10s`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// How many.
    pub count: f64,
    /// In how long.
    pub period: Duration,
}

impl Rate {
    /// `count` every second.
    pub fn per_second(count: impl Into<f64>) -> Self {
        Self { count: count.into(), period: Duration::from_secs(1) }
    }

    /// `count` every minute.
    pub fn per_minute(count: impl Into<f64>) -> Self {
        Self { count: count.into(), period: Duration::from_secs(60) }
    }

    /// The count in one second.
    pub fn as_per_second(self) -> f64 {
        self.count / self.period.as_secs_f64()
    }

    pub(crate) fn is_valid(self) -> bool {
        self.as_per_second().is_normal() && self.count > 0.0
    }
}

impl FromStr for Rate {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let read = || {
            let (count, period) = text.split_once('/')?;
            let period = period.trim();
            let implied = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
            let period = parse_duration(&format!("{implied}{period}"));
            Some(Self { count: count.trim().parse().ok()?, period: period.ok()? })
        };
        let has_unit = text.trim_end().ends_with(char::is_alphabetic);
        read().filter(|rate| has_unit && rate.is_valid()).ok_or_else(|| {
            let problem =
                "is not a rate above zero; write a count and a period, such as 40/s or 500/min";
            SettingError::new("rate", format!("{text:?} {problem}"))
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period.as_millis() {
            1_000 => write!(f, "{}/s", self.count),
            60_000 => write!(f, "{}/min", self.count),
            _ => write!(f, "{}/{}", self.count, humantime::format_duration(self.period)),
        }
    }
}
