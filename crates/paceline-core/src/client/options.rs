//! What one call asks of its line.

use std::time::Duration;

use super::Target;
use crate::limit::Rank;
use crate::types::{Moment, Reason, Settings};

/// What one call asks of its line. Limits that are unset come from the line's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallOptions {
    /// Calls with different keys are paced apart, as for different credentials.
    pub key: u64,
    /// Tells apart a key's endpoints, which may or may not share its limits. 0 is none.
    pub route: u32,
    /// The key's waits and quotas are known to cover all of its routes.
    pub is_key_wide: bool,
    /// From 0, the most urgent, to 7.
    pub priority: u8,
    /// What the call takes from quotas that count cost, such as tokens.
    pub cost: u64,
    /// Only a declared cost, never an estimate, can be refused as too large.
    pub cost_is_declared: bool,
    /// The most sends. `u32::MAX` is unlimited.
    pub max_attempts: Option<u32>,
    /// The longest that the call may queue and sleep.
    pub max_wait: Option<Duration>,
    /// How long after its start the call may still wait. Never cuts an attempt short.
    pub max_elapsed: Option<Duration>,
    /// The longest that the whole call may take.
    pub deadline: Option<Duration>,
    /// The longest that one attempt may take.
    pub attempt_timeout: Option<Duration>,
}

impl CallOptions {
    /// The priority of a call that names none, as in RFC 9218.
    pub const DEFAULT_PRIORITY: u8 = 3;
    /// The last priority to be served. The first is 0.
    pub const LEAST_URGENT: u8 = Rank::LEAST_URGENT;

    #[inline]
    pub(super) fn target(&self) -> Target {
        Target { key: self.key, route: self.route, is_key_wide: self.is_key_wide }
    }

    /// Whether any limit counts from the call's start.
    #[inline]
    pub(super) fn is_timed(&self, settings: &Settings) -> bool {
        self.deadline.is_some()
            || self.max_elapsed.is_some()
            || settings.deadline.is_some()
            || settings.max_elapsed.is_some()
    }

    /// The limits of a call that began at `started`.
    pub(super) fn limits(&self, settings: &Settings, started: Moment) -> TimeLimits {
        let deadline = self.deadline.or(settings.deadline);
        let after = |limit: Option<Duration>| limit.map_or(Moment::NEVER, |limit| started + limit);
        TimeLimits {
            deadline: after(deadline),
            send_by: after(self.max_elapsed.or(settings.max_elapsed)),
            max_wait: self.max_wait.unwrap_or_else(|| settings.max_wait_under(deadline)),
        }
    }
}

impl Default for CallOptions {
    #[inline]
    fn default() -> Self {
        Self {
            key: 0,
            route: 0,
            is_key_wide: false,
            priority: Self::DEFAULT_PRIORITY,
            cost: 1,
            cost_is_declared: false,
            max_attempts: None,
            max_wait: None,
            max_elapsed: None,
            deadline: None,
            attempt_timeout: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TimeLimits {
    pub deadline: Moment,
    /// The last moment at which an attempt may start.
    pub send_by: Moment,
    max_wait: Duration,
}

impl TimeLimits {
    /// The last moment until which a call can wait, and the limit that sets it. It has used
    /// `charged` of `max_wait`, and uses more from `charged_from`.
    pub fn give_up_at(self, charged: Duration, charged_from: Moment) -> (Moment, Reason) {
        let limits = [
            (self.deadline, Reason::Deadline),
            (self.send_by, Reason::MaxElapsed),
            (charged_from + self.max_wait.saturating_sub(charged), Reason::MaxWait),
        ];
        limits.into_iter().min_by_key(|&(at, _)| at).expect("there are three")
    }
}
