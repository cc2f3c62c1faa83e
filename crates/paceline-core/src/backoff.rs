//! How long one call sleeps after a failure.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::time::span;
use crate::{SettingError, parse_duration};

const DEFAULT_CAP: Duration = Duration::from_secs(60);
/// The customary growth of decorrelated jitter.
const DECORRELATED_GROWTH: u32 = 3;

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

type DelayIter = Box<dyn Iterator<Item = Duration> + Send + Sync>;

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

/// The range from which one delay is drawn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spread {
    pub shortest: Duration,
    pub longest: Duration,
}

impl Spread {
    pub fn draw(self, rng: &mut Rng) -> Duration {
        let extra = scale(self.longest - self.shortest, rng.f64());
        self.shortest.saturating_add(extra).min(self.longest)
    }
}

/// How far one call has come through its delays.
#[derive(Default)]
pub(crate) struct Cursor {
    retry: u32,
    /// The last real delay.
    pub last: Duration,
    own: Option<DelayIter>,
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor").field("retry", &self.retry).finish_non_exhaustive()
    }
}

impl Backoff {
    /// The range of a call's next delay, if it has one. May run the user's code.
    pub(crate) fn next(&self, cursor: &mut Cursor) -> Option<Spread> {
        cursor.retry = cursor.retry.saturating_add(1);
        let delay = match &self.delays {
            Some(delays) => cursor.own.get_or_insert_with(&*delays.0).next()?,
            None if self.jitter == Some(Jitter::Decorrelated) => self.base,
            None => self.scheduled(cursor.retry),
        };
        Some(self.spread(delay, cursor.last))
    }

    /// A delay for refusal number `count`, from 1. Refusals use up none of the user's delays.
    pub(crate) fn after_refusal(&self, count: u32, rng: &mut Rng) -> Duration {
        let delay = self.scheduled(count).min(self.cap.unwrap_or(DEFAULT_CAP));
        self.spread(delay, Duration::ZERO).draw(rng)
    }

    /// Whether the user chose the shape of the delays, and so expects to see it.
    pub(crate) fn is_chosen(&self) -> bool {
        self.delays.is_some() || self.jitter.is_some() || self.schedule != Schedule::Exponential
    }

    pub(crate) fn longest(&self) -> Duration {
        self.cap.unwrap_or(if self.delays.is_some() { Duration::MAX } else { DEFAULT_CAP })
    }

    fn scheduled(&self, retry: u32) -> Duration {
        let (retry, root_five) = (f64::from(retry), 5_f64.sqrt());
        let growth = match self.schedule {
            Schedule::Constant => 1.0,
            Schedule::Linear => retry,
            Schedule::Exponential => self.factor.powf(retry - 1.0),
            // Binet's formula.
            Schedule::Fibonacci => (1_f64.midpoint(root_five).powf(retry) / root_five).round(),
        };
        scale(self.base, growth.min(f64::MAX))
    }

    /// The range is fitted between floor and cap before the draw, so delays never pile up on either.
    fn spread(&self, delay: Duration, last: Duration) -> Spread {
        let cap = self.longest();
        let fit = |delay: Duration| delay.max(self.floor).min(cap);
        let delay = fit(delay);
        let default = if self.delays.is_some() { Jitter::None } else { Jitter::Full };
        let (shortest, longest) = match self.jitter.unwrap_or(default) {
            Jitter::None => (delay, delay),
            Jitter::Full => (Duration::ZERO, delay),
            Jitter::Equal => (delay / 2, delay),
            Jitter::Proportional(share) => (scale(delay, 1.0 - share), scale(delay, 1.0 + share)),
            Jitter::Additive(most) => {
                (delay.min(cap.saturating_sub(most)), delay.saturating_add(most))
            }
            Jitter::Decorrelated => (
                if delay < cap { delay } else { cap / DECORRELATED_GROWTH },
                last.max(delay).saturating_mul(DECORRELATED_GROWTH),
            ),
        };
        let longest = fit(longest);
        Spread { shortest: fit(shortest).min(longest), longest }
    }
}

fn scale(delay: Duration, by: f64) -> Duration {
    span(delay.as_secs_f64() * by)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_jitter_stays_between_floor_and_cap_and_keeps_its_spread_there() {
        let (floor, cap) = (Duration::from_millis(1500), Duration::from_secs(5));
        let mut rng = Rng::with_seed(1);
        for jitter in ["full", "equal", "50%", "±100%", "+250ms", "+1h", "decorrelated"] {
            for schedule in [Schedule::Linear, Schedule::Exponential, Schedule::Fibonacci] {
                let jitter = Some(jitter.parse().unwrap());
                let backoff =
                    Backoff { schedule, jitter, floor, cap: Some(cap), ..Backoff::default() };
                for retry in [20, 35, 65, 1025, u32::MAX] {
                    let mut cursor = Cursor { retry, last: cap, own: None };
                    let spread = backoff.next(&mut cursor).unwrap();
                    let mut delays: Vec<_> = (0..1000).map(|_| spread.draw(&mut rng)).collect();
                    delays.sort();
                    assert!(floor <= delays[0] && delays[999] <= cap, "{backoff:?}");
                    assert!(delays[999] > cap.mul_f64(0.98), "{backoff:?}");
                    for quarter in delays.chunks(250) {
                        assert!(quarter[249] - quarter[0] > cap / 125, "{backoff:?}");
                    }
                }
            }
        }
    }
}
