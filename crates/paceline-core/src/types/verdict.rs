//! What one attempt told us.

use std::time::Duration;

/// The kind of result that an attempt had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// It worked.
    Success,
    /// Refused for rate, as with a 429. Slows the line and spends no attempt.
    RateLimited,
    /// The server has too much to do, as with a 503 or 529. Lowers concurrency.
    Overloaded,
    /// The server could not be reached, as with a 502, a 504 or a failed connect.
    Unreachable,
    /// No answer came within the attempt timeout. Lowers concurrency.
    TimedOut,
    /// Any other failure that may pass, such as a 500 or a broken connection.
    Transient,
    /// Trying again cannot help.
    Permanent,
}

impl Class {
    /// A stable `snake_case` name, for logs and labels.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::RateLimited => "rate_limited",
            Self::Overloaded => "overloaded",
            Self::Unreachable => "unreachable",
            Self::TimedOut => "timed_out",
            Self::Transient => "transient",
            Self::Permanent => "permanent",
        }
    }

    /// Whether this counts against the server's health.
    pub const fn is_failure(self) -> bool {
        matches!(self, Self::Overloaded | Self::Unreachable | Self::TimedOut | Self::Transient)
    }
}

/// When spent quota comes back, counted from the reply that reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// Nothing comes back until the window ends, after this long.
    WindowEnds(Duration),
    /// The quota refills steadily, and is full after this long.
    FullAgain(Duration),
}

/// A quota as the server reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// What is left.
    pub remaining: u64,
    /// The size of the quota when none is spent.
    pub limit: Option<u64>,
    /// When spent quota comes back.
    pub reset: Option<Reset>,
    /// The period that `limit` covers, where the server publishes its policy. For a quota that
    /// refills steadily, the time from empty to full.
    pub window: Option<Duration>,
}

/// What a reply says that its limit covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Covers {
    /// Every route of the call's key.
    AllRoutes,
    /// The routes whose replies name this bucket. It is a hash of the name.
    Bucket(u32),
}

/// The answers that one attempt gives: can trying again help, might it have
/// run, and should everyone slow down.
///
/// ```
/// # use paceline_core::{Class, Verdict};
/// # use std::time::Duration;
/// let verdict = Verdict::new(Class::RateLimited).with_wait(Duration::from_secs(2));
/// assert!(!verdict.may_have_run);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The kind of result.
    pub class: Class,
    /// False only when the server certainly did not act on the request.
    pub may_have_run: bool,
    /// Set when this call must not be sent again whatever the class, as when
    /// its body cannot be replayed. The line still learns from the verdict.
    pub is_final: bool,
    /// The least wait that the server asked for. With [`Class::RateLimited`] or
    /// [`Class::Success`] it holds the whole line; otherwise only this call.
    pub wait: Option<Duration>,
    /// The tightest reported quota that counts requests.
    pub requests: Option<Quota>,
    /// The tightest reported quota that counts cost, such as tokens.
    pub cost: Option<Quota>,
    /// What the wait and the quotas cover, if the reply says. Otherwise the line finds out.
    pub covers: Option<Covers>,
}

impl Verdict {
    /// A verdict with no wait and no quota. Only a refusal for rate is taken not to have run.
    #[inline]
    pub const fn new(class: Class) -> Self {
        Self {
            class,
            may_have_run: !matches!(class, Class::RateLimited),
            is_final: false,
            wait: None,
            requests: None,
            cost: None,
            covers: None,
        }
    }

    /// Adds the least wait that the server asked for.
    #[must_use]
    pub const fn with_wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Says that the server certainly did not act on the request.
    #[must_use]
    pub const fn never_ran(mut self) -> Self {
        self.may_have_run = false;
        self
    }

    /// The wait, if it is a turn: a time kept for this call alone. Servers that publish their bucket keep them.
    pub(crate) fn turn(&self) -> Option<Duration> {
        let quota =
            self.requests.filter(|it| self.class == Class::RateLimited && it.remaining == 0)?;
        self.wait
            .filter(|wait| !wait.is_zero())
            .filter(|_| matches!(quota.reset, Some(Reset::FullAgain(_))) && quota.window.is_some())
    }
}

impl From<Class> for Verdict {
    #[inline]
    fn from(class: Class) -> Self {
        Self::new(class)
    }
}
