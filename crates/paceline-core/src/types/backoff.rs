//! The settings of backoff.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::{SettingError, parse_duration};

/// How delays grow from `base`, before jitter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// 1, 1, 1, 1 times the base.
    Constant,
    /// 1, 2, 3, 4 times the base.
    Linear,
    /// Each delay is `factor` times the last.
    #[default]
    Exponential,
    /// 1, 1, 2, 3, 5 times the base.
    Fibonacci,
}

impl FromStr for Schedule {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match text {
            "constant" => Ok(Self::Constant),
            "linear" => Ok(Self::Linear),
            "exponential" => Ok(Self::Exponential),
            "fibonacci" => Ok(Self::Fibonacci),
            _ => {
                let advice = "choose constant, linear, exponential or fibonacci";
                Err(SettingError::new("schedule", format!("{text:?} is not a schedule; {advice}")))
            }
        }
    }
}

/// The range around a delay from which the real one is drawn, evenly.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Jitter {
    /// The delay itself.
    None,
    /// From zero to the delay.
    Full,
    /// From half the delay to all of it.
    Equal,
    /// This share of the delay either way: 0.5 is ±50%.
    Proportional(f64),
    /// The delay plus up to this much. At the cap, up to this much less.
    Additive(Duration),
    /// From `base` to three times the last real delay, whatever the schedule.
    Decorrelated,
}

impl Jitter {
    pub(crate) fn is_valid(self) -> bool {
        !matches!(self, Self::Proportional(share) if !(0.0..=1.0).contains(&share))
    }
}

impl FromStr for Jitter {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let read = || match text {
            "none" => Some(Self::None),
            "full" => Some(Self::Full),
            "equal" => Some(Self::Equal),
            "decorrelated" => Some(Self::Decorrelated),
            _ if text.starts_with('+') => parse_duration(&text[1..]).ok().map(Self::Additive),
            _ => {
                let percent = text.strip_prefix('±').unwrap_or(text).strip_suffix('%')?;
                Some(Self::Proportional(percent.trim().parse::<f64>().ok()? / 100.0))
            }
        };
        read().filter(|jitter| jitter.is_valid()).ok_or_else(|| {
            let advice = "choose none, full, equal, decorrelated, a share up to 100% such as 50%, \
                          or an addition such as +250ms";
            SettingError::new("jitter", format!("{text:?} is not a jitter; {advice}"))
        })
    }
}

pub(crate) type DelayIter = Box<dyn Iterator<Item = Duration> + Send + Sync>;

/// The user's own delays. Each call goes through them from the start.
#[derive(Clone)]
pub struct Delays(Arc<dyn Fn() -> DelayIter + Send + Sync>);

impl Delays {
    /// Delays from a list or an iterator, which is cloned for each call that fails.
    pub fn new<I>(delays: I) -> Self
    where
        I: IntoIterator<Item = Duration, IntoIter: Clone + Send + Sync + 'static>,
    {
        let delays = delays.into_iter();
        Self(Arc::new(move || Box::new(delays.clone())))
    }

    pub(crate) fn start(&self) -> DelayIter {
        (self.0)()
    }
}

impl fmt::Debug for Delays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Delays(..)")
    }
}

/// The delays between a call's attempts. With any jitter, they stay between `floor` and `cap`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backoff {
    /// How delays grow.
    pub schedule: Schedule,
    /// Takes the place of `schedule`. Its end ends the retries.
    pub delays: Option<Delays>,
    /// The first delay, before jitter.
    pub base: Duration,
    /// How much longer each exponential delay is than the one before.
    pub factor: f64,
    /// Unset, it is full, or none with `delays`.
    pub jitter: Option<Jitter>,
    /// No delay is shorter.
    pub floor: Duration,
    /// No delay is longer. Unset, it is 60 s, or unlimited with `delays`.
    pub cap: Option<Duration>,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            schedule: Schedule::Exponential,
            delays: None,
            base: Duration::from_secs(1),
            factor: 2.0,
            jitter: None,
            floor: Duration::ZERO,
            cap: None,
        }
    }
}

impl Backoff {
    pub(crate) const DEFAULT_CAP: Duration = Duration::from_secs(60);

    /// Whether it differs from the default, so that the user expects to see these very delays.
    pub(crate) fn is_chosen(&self) -> bool {
        let shape = |it: &Self| {
            let jitter = it.jitter.unwrap_or(Jitter::Full);
            (it.schedule, it.base, it.factor, jitter, it.floor, it.longest())
        };
        self.delays.is_some() || shape(self) != shape(&Self::default())
    }

    pub(crate) fn longest(&self) -> Duration {
        self.cap.unwrap_or(if self.delays.is_some() { Duration::MAX } else { Self::DEFAULT_CAP })
    }
}
