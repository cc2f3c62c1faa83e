//! What a line is doing, for people and dashboards.

use std::fmt;
use std::time::Duration;

use super::BreakerState;

/// A line's totals and present state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Calls started.
    pub calls: u64,
    /// Sends, retries included.
    pub attempts: u64,
    /// Sends after a call's first.
    pub retries: u64,
    /// Calls that ended without success.
    pub gave_up: u64,
    /// Time spent queueing and sleeping, added up over all calls, those that were
    /// cancelled or are still waiting included.
    pub waited: Duration,
    /// Calls waiting to be sent.
    pub queued: usize,
    /// Calls sleeping before a retry.
    pub sleeping: usize,
    /// Attempts running.
    pub in_flight: u64,
    /// The learned or reported pace per second, added up over the keys that have one.
    pub rate: Option<f64>,
    /// The learned limit on attempts in flight.
    pub concurrency: Option<u64>,
    /// Retries that the budget would fund now.
    pub budget: f64,
    /// The state of the breaker.
    pub breaker: BreakerState,
    /// Why the line is stopped, if it is. Steady pacing is not a stall.
    pub stall: Option<Stall>,
    /// Whether a server's wait, a retry sleep or an open breaker is in force, even with nothing
    /// queued. Every stall but a pause is one of these.
    pub backing_off: bool,
    /// Whether a learned, reported or configured pace is in force, and the line is not backing off.
    pub paced: bool,
    /// The lower of `rate` and the configured rate, per second.
    pub allowed_rate: Option<f64>,
    /// Why calls wait, or why a new one would.
    pub waiting: Option<WaitCause>,
    /// How long until that stall or the first retry sleep ends, where that is known.
    pub resumes_in: Option<Duration>,
    /// Sends a second since the snapshot of about 5 s ago. Take one each second to keep it current.
    pub sends_per_second: f64,
    /// Retries a second over the same time.
    pub retries_per_second: f64,
}

/// Why calls wait. `Display` gives it in plain words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitCause {
    /// The line is stopped.
    Stalled(StallCause),
    /// Calls are sleeping before a retry.
    RetrySleep,
    /// A limit on attempts in flight is reached.
    Concurrency,
    /// The pace that the server taught or reported.
    ServerRate,
    /// The pace that the user set.
    ConfiguredRate,
    /// One key's slots or its quota.
    KeyLimit,
    /// The rate or concurrency of a throttle, which only some calls are under.
    Throttle,
}

impl WaitCause {
    const CODES: [(Self, &str); 13] = [
        (Self::Stalled(StallCause::ServerWait), "server_wait"),
        (Self::Stalled(StallCause::SpentQuota), "spent_quota"),
        (Self::Stalled(StallCause::Refusals), "refusals"),
        (Self::Stalled(StallCause::BreakerOpen), "breaker_open"),
        (Self::Stalled(StallCause::Budget), "budget"),
        (Self::Stalled(StallCause::Failing), "failing"),
        (Self::Stalled(StallCause::Paused), "paused"),
        (Self::RetrySleep, "retry_sleep"),
        (Self::Concurrency, "concurrency"),
        (Self::ServerRate, "server_rate"),
        (Self::ConfiguredRate, "configured_rate"),
        (Self::KeyLimit, "key_limit"),
        (Self::Throttle, "throttle"),
    ];

    /// A fixed name for programs, such as `server_wait`.
    pub fn as_str(self) -> &'static str {
        Self::CODES.iter().find(|(cause, _)| *cause == self).map_or("", |(_, code)| code)
    }

    /// The cause with this [name](Self::as_str), if this version knows it.
    #[doc(hidden)]
    pub fn from_code(code: &str) -> Option<Self> {
        Self::CODES.iter().find(|(_, known)| *known == code).map(|(cause, _)| *cause)
    }
}

impl fmt::Display for WaitCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stalled(cause) => return cause.fmt(f),
            Self::RetrySleep => "calls are backing off before a retry",
            Self::Concurrency => "as many calls are in flight as are allowed",
            Self::ServerRate => "calls are paced to the rate that the server allows",
            Self::ConfiguredRate => "calls are paced to the configured rate",
            Self::KeyLimit => "calls are waiting for a slot or for quota",
            Self::Throttle => "some calls are at a rate or concurrency of their own",
        })
    }
}

/// A stop of the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stall {
    /// Why it stopped.
    pub cause: StallCause,
    /// Which calls are stopped.
    pub scope: StallScope,
    /// How long until it next sends, where that is known.
    pub remaining: Option<Duration>,
}

/// Which calls a stop holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StallScope {
    /// Those of one route, or of one bucket that the server named.
    Route,
    /// Those of one key: a credential, or a model or resource that a preset knows to be limited apart.
    Key,
    /// All.
    Line,
}

impl StallScope {
    /// A stable name, for machines.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Route => "route",
            Self::Key => "key",
            Self::Line => "line",
        }
    }

    /// The words that follow a cause to say whom it holds. They are empty for the whole line.
    pub const fn suffix(self) -> &'static str {
        match self {
            Self::Route => ", on one route",
            Self::Key => ", on one credential or model",
            Self::Line => "",
        }
    }
}

/// Why a line is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StallCause {
    /// The server asked for a wait.
    ServerWait,
    /// The server reports that a quota is spent.
    SpentQuota,
    /// The server keeps refusing for rate, and names no wait.
    Refusals,
    /// The breaker is open.
    BreakerOpen,
    /// Retries are waiting for the budget.
    Budget,
    /// Nothing is succeeding, and calls are backing off.
    Failing,
    /// The line was paused by hand.
    Paused,
}

impl fmt::Display for StallCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ServerWait => "the server asked for a wait",
            Self::SpentQuota => "the quota is spent",
            Self::Refusals => "the server keeps refusing for rate",
            Self::BreakerOpen => "the server is down, so the circuit breaker is open",
            Self::Budget => "too many calls are failing, so retries are rationed",
            Self::Paused => "the line is paused",
            Self::Failing => "the server is failing, so calls are backing off",
        })
    }
}
