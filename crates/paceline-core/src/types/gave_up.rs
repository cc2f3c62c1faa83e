//! Why a call ended without success.

use std::fmt;
use std::time::Duration;

/// Why a call ended without success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Trying again cannot help.
    Permanent,
    /// The attempts are used up.
    Attempts,
    /// The request may have run and is not safe to repeat, or cannot be sent again.
    NotRepeatable,
    /// Too few calls are succeeding to fund another retry.
    Budget,
    /// Going on would mean waiting longer than `max_wait`.
    MaxWait,
    /// The time in which an attempt may start is over.
    MaxElapsed,
    /// The deadline passed, or would pass before the next attempt.
    Deadline,
    /// The breaker is open.
    BreakerOpen,
    /// The queue is full of calls at least as urgent.
    QueueFull,
    /// The line holds as many busy keys as it may.
    TooManyKeys,
    /// The declared cost is larger than the whole quota.
    TooLarge,
    /// The line was closed.
    Closed,
}

impl Reason {
    /// A stable `snake_case` name, for headers, logs and labels.
    pub const fn as_str(self) -> &'static str {
        self.names().0
    }

    const fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Permanent => ("permanent", "trying again cannot help"),
            Self::Attempts => ("attempts", "no attempts are left"),
            Self::NotRepeatable => ("not_repeatable", "the request cannot safely be sent again"),
            Self::Budget => ("budget", "the retry budget is spent"),
            Self::MaxWait => ("max_wait", "the wait is longer than max_wait allows"),
            Self::MaxElapsed => ("max_elapsed", "too little time is left for another attempt"),
            Self::Deadline => ("deadline", "the deadline does not leave enough time"),
            Self::BreakerOpen => ("breaker_open", "the circuit breaker is open"),
            Self::QueueFull => ("queue_full", "the queue is full"),
            Self::TooManyKeys => ("too_many_keys", "too many keys are in use at once"),
            Self::TooLarge => ("too_large", "the cost is larger than the whole quota"),
            Self::Closed => ("closed", "the line is closed"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.names().1)
    }
}

/// The account of a call that ended without success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GaveUp {
    /// Why it ended.
    pub reason: Reason,
    /// How many times it was sent.
    pub attempts: u32,
    /// How long it queued and slept.
    pub waited: Duration,
    /// How long to leave it before trying again, where that is known.
    pub retry_after: Option<Duration>,
    /// Whether any attempt may have taken effect.
    pub may_have_run: bool,
}

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.attempts {
            0 => write!(f, "not sent: {}", self.reason)?,
            1 => write!(f, "gave up after 1 attempt: {}", self.reason)?,
            n => write!(f, "gave up after {n} attempts: {}", self.reason)?,
        }
        match self.retry_after {
            Some(wait) => write!(f, "; try again in {wait:.1?}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for GaveUp {}

impl From<GaveUp> for std::io::Error {
    fn from(gave_up: GaveUp) -> Self {
        match gave_up.reason {
            Reason::Deadline | Reason::MaxElapsed | Reason::MaxWait => {
                Self::new(std::io::ErrorKind::TimedOut, gave_up)
            }
            _ => Self::other(gave_up),
        }
    }
}

/// The line's reason for turning a call away, and when it might not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub reason: Reason,
    pub retry_after: Option<Duration>,
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reason, retry_after: None }
    }
}
