//! Everything that a user can set on a line.

use std::str::FromStr;
use std::time::Duration;

use super::{Backoff, BreakerRule, Rate, SettingError, parse_duration};

/// The failures after which a call ends, unless the user says when to stop.
pub(crate) const DEFAULT_FAILURES: u32 = 5;
pub(crate) const ABOVE_ZERO: &str = "must be above zero; leave it out for no limit";

/// What a line does when calls cannot go now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Someone is waiting for the answer: wait a minute at most, and fail fast in an outage.
    #[default]
    Standard,
    /// The job must finish: hold calls through throttling and outages.
    Bulk,
}

impl FromStr for Profile {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match text {
            "standard" => Ok(Self::Standard),
            "bulk" => Ok(Self::Bulk),
            _ => Err(SettingError::new(
                "profile",
                format!("{text:?} is not a profile; choose standard or bulk"),
            )),
        }
    }
}

/// The settings of a line. Builders, flags and files all fill in this one type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// What to do when calls cannot go now.
    pub profile: Profile,
    /// The most sends for one call. Unset, a call ends after 5 failures, and
    /// refusals for rate are bounded by `max_wait` instead. `u32::MAX` is unlimited.
    pub max_attempts: Option<u32>,
    /// No attempt starts later than this after the call began, and none is cut short.
    /// Takes the place of the default of 5 failures.
    pub max_elapsed: Option<Duration>,
    /// The longest that a call may queue and sleep. Unset, the profile decides, and backoff
    /// does not count if `max_attempts`, `max_elapsed` or `delays` says when to stop.
    pub max_wait: Option<Duration>,
    /// The longest that a whole call may take. Cuts a running attempt short.
    pub deadline: Option<Duration>,
    /// The longest that one attempt may take.
    pub attempt_timeout: Option<Duration>,
    /// A ceiling on sends, over all keys.
    pub rate: Option<Rate>,
    /// How many sends `rate` allows at once after a quiet spell.
    pub burst: u32,
    /// A ceiling on the cost sent, over all keys. One period's worth may go at once.
    pub cost_rate: Option<Rate>,
    /// A ceiling on attempts in flight, over all keys.
    pub max_concurrency: Option<u32>,
    /// The most calls that may queue. Past it, the least urgent is refused.
    pub max_queue: u32,
    /// The most keys for which the line keeps what it has learned.
    pub max_keys: u32,
    /// How long a call sleeps after a failure.
    pub backoff: Backoff,
    /// When the breaker opens.
    pub breaker: BreakerRule,
    /// Whether retries after failures must be funded by successes.
    pub budget: bool,
    /// The line is only a breaker, so it never makes a call wait.
    pub(crate) is_breaker_alone: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            profile: Profile::Standard,
            max_attempts: None,
            max_elapsed: None,
            max_wait: None,
            deadline: None,
            attempt_timeout: None,
            rate: None,
            burst: 1,
            cost_rate: None,
            max_concurrency: None,
            max_queue: 1_000_000,
            max_keys: 10_000,
            backoff: Backoff::default(),
            breaker: BreakerRule::Default,
            budget: true,
            is_breaker_alone: false,
        }
    }
}

impl Settings {
    /// The names that [`set`](Self::set) takes.
    #[rustfmt::skip]
    pub const NAMES: &[&str] = &[
        "profile", "max_attempts", "max_elapsed", "max_wait", "deadline", "attempt_timeout", "rate",
        "burst", "cost_rate", "max_concurrency", "max_queue", "max_keys", "base", "factor", "cap",
        "floor", "schedule", "jitter", "breaker", "budget",
    ];

    /// A breaker and nothing else: one attempt a call, and no wait for it.
    #[doc(hidden)]
    pub fn breaker_alone(breaker: BreakerRule) -> Self {
        Self { breaker, max_attempts: Some(1), is_breaker_alone: true, ..Self::default() }
    }

    /// Sets one setting from its text form, as in `set("max_wait", "2m")`.
    ///
    /// # Errors
    /// The name is unknown, or the text is not a value of that setting.
    pub fn set(&mut self, name: &str, text: &str) -> Result<(), SettingError> {
        self.assign(name, text.trim()).map_err(|error| SettingError::new(name, error.problem()))
    }

    fn assign(&mut self, name: &str, text: &str) -> Result<(), SettingError> {
        match name {
            "profile" => self.profile = text.parse()?,
            "max_attempts" if text == "unlimited" => self.max_attempts = Some(u32::MAX),
            "max_elapsed" => self.max_elapsed = Some(parse_duration(text)?),
            "max_attempts" => self.max_attempts = Some(parse_count(text)?),
            "max_wait" => self.max_wait = Some(parse_duration(text)?),
            "deadline" => self.deadline = Some(parse_duration(text)?),
            "attempt_timeout" => self.attempt_timeout = Some(parse_duration(text)?),
            "rate" => self.rate = Some(text.parse()?),
            "burst" => self.burst = parse_count(text)?,
            "cost_rate" => self.cost_rate = Some(text.parse()?),
            "max_concurrency" => self.max_concurrency = Some(parse_count(text)?),
            "max_queue" => self.max_queue = parse_count(text)?,
            "max_keys" => self.max_keys = parse_count(text)?,
            "base" => self.backoff.base = parse_duration(text)?,
            "factor" => self.backoff.factor = text.parse().unwrap_or(f64::NAN),
            "cap" => self.backoff.cap = Some(parse_duration(text)?),
            "floor" => self.backoff.floor = parse_duration(text)?,
            "schedule" => self.backoff.schedule = text.parse()?,
            "jitter" => self.backoff.jitter = Some(text.parse()?),
            "breaker" => self.breaker = text.parse()?,
            "budget" => {
                self.budget = text.parse().map_err(|_| {
                    SettingError::new(name, format!("{text:?} is neither true nor false"))
                })?
            }
            _ => return Err(SettingError::new(name, "there is no such setting")),
        }
        Ok(())
    }

    /// Checks that each value is usable, and that they agree.
    ///
    /// # Errors
    /// Names the first setting that is not.
    pub fn validate(&self) -> Result<(), SettingError> {
        const AT_LEAST_ONE: &str = "must be at least 1";
        const ABOVE_CAP: &str = "is above `cap`; lower it or raise the cap";
        const BREAKER_RANGE: &str = "needs from 1 to 100000 failures, and times above zero";
        let Backoff { base, factor, floor, jitter, .. } = self.backoff;
        let cap = self.backoff.longest();
        let faults = [
            ("max_attempts", self.max_attempts == Some(0), AT_LEAST_ONE),
            ("deadline", self.deadline == Some(Duration::ZERO), ABOVE_ZERO),
            ("attempt_timeout", self.attempt_timeout == Some(Duration::ZERO), ABOVE_ZERO),
            ("rate", self.rate.is_some_and(|rate| !rate.is_valid()), ABOVE_ZERO),
            ("burst", self.burst == 0, AT_LEAST_ONE),
            ("cost_rate", self.cost_rate.is_some_and(|rate| !rate.is_valid()), ABOVE_ZERO),
            ("max_concurrency", self.max_concurrency == Some(0), AT_LEAST_ONE),
            ("max_queue", self.max_queue == 0, AT_LEAST_ONE),
            ("max_keys", self.max_keys == 0, AT_LEAST_ONE),
            ("factor", !(factor.is_finite() && factor >= 1.0), "must be a number, at least 1"),
            ("base", base > cap && self.backoff.delays.is_none(), ABOVE_CAP),
            ("floor", floor > cap, ABOVE_CAP),
            ("jitter", jitter.is_some_and(|jitter| !jitter.is_valid()), "must be from 0 to 100%"),
            ("breaker", !self.breaker.is_valid(), BREAKER_RANGE),
        ];
        match faults.into_iter().find(|&(_, is_wrong, _)| is_wrong) {
            Some((name, _, problem)) => Err(SettingError::new(name, problem)),
            None => Ok(()),
        }
    }

    /// Whether the user said when retries end, so that no default may end them sooner.
    pub(crate) fn has_own_stop(&self) -> bool {
        self.max_attempts.is_some() || self.max_elapsed.is_some() || self.backoff.delays.is_some()
    }

    /// `max_wait`, or its default, which never undercuts a limit on time that the user chose.
    pub(crate) fn max_wait_under(&self, deadline: Option<Duration>) -> Duration {
        let default = Duration::from_secs(match self.profile {
            Profile::Standard => 60,
            Profile::Bulk => 600,
        });
        self.max_wait.unwrap_or(default.max(deadline.max(self.max_elapsed).unwrap_or_default()))
    }
}

fn parse_count(text: &str) -> Result<u32, SettingError> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| {
        SettingError::new("count", format!("{text:?} is not a whole number from 1 to {}", u32::MAX))
    })
}
