//! What a line tells its hooks and `tracing`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use paceline_core::{Class, GaveUp, Reason};

/// A retry that is about to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retry {
    /// The operation's name, or `"call"` if it has none.
    pub name: &'static str,
    /// The attempt that has just failed, counted from 1.
    pub attempt: u32,
    /// The least time until the next one.
    pub delay: Duration,
    /// How the attempt failed.
    pub reason: Class,
}

type RetryHook = Arc<dyn Fn(&Retry) + Send + Sync>;
type GiveUpHook = Arc<dyn Fn(&'static str, &GaveUp) + Send + Sync>;

/// Events carry no error text, which may hold secrets.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub on_retry: Option<RetryHook>,
    pub on_give_up: Option<GiveUpHook>,
    #[cfg(feature = "metrics")]
    pub metrics: Option<Arc<crate::metrics::Group>>,
}

impl Hooks {
    pub fn retrying(&self, retry: &Retry) {
        let &Retry { name, attempt, delay, reason } = retry;
        tracing::warn!(target: "paceline", operation = name, attempt, ?delay, reason = reason.as_str(), "retrying");
        #[cfg(feature = "metrics")]
        if let Some(group) = &self.metrics {
            group.count_retry(reason);
        }
        if let Some(hook) = &self.on_retry {
            hook(retry);
        }
    }

    pub fn giving_up(&self, name: &'static str, gave_up: &GaveUp) {
        let &GaveUp { attempts, waited, reason, .. } = gave_up;
        if reason == Reason::Permanent {
            // Such as a 404, which is an answer that the caller may well expect.
            tracing::debug!(target: "paceline", operation = name, attempt = attempts, ?waited, reason = reason.as_str(), "giving up");
        } else {
            tracing::error!(target: "paceline", operation = name, attempt = attempts, ?waited, reason = reason.as_str(), "giving up");
        }
        #[cfg(feature = "metrics")]
        if let Some(group) = &self.metrics {
            group.count_give_up(reason);
        }
        if let Some(hook) = &self.on_give_up {
            hook(name, gave_up);
        }
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}
