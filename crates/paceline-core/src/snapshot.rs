//! What a line is doing, for people and dashboards.

use std::fmt;
use std::time::Duration;

use crate::BreakerState;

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
    /// Calls waiting for their turn.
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
}

/// A stop of the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    /// Why it stopped.
    pub cause: StallCause,
    /// How long until it next sends, where that is known.
    pub remaining: Option<Duration>,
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
