//! What a line tells the log and the metrics.

use std::sync::Arc;
use std::time::Duration;

use paceline::{BreakerState, LineBuilder, Reason};
use tracing::{debug, error, info, warn};

use crate::logs::LogLimiter;

/// Has a line publish its metrics, and log its retries, give-ups and breaker changes.
pub fn observe(line: LineBuilder, name: &str) -> LineBuilder {
    let [retrying, giving_up, breaking] = [(); 3].map(|()| Arc::<str>::from(name));
    let [retries, give_ups, refusals, changes] = [(); 4].map(|()| LogLimiter::default());
    let line = line.metrics(name);
    line.on_retry(move |retry| {
        let (upstream, cause) = (&*retrying, retry.reason.as_str());
        if let Some(skipped) = retries.take() {
            let delay_ms = millis(retry.delay);
            info!(upstream, cause, attempt = retry.attempt, delay_ms, skipped, "retrying");
        }
    })
    .on_give_up(move |_, gave_up| {
        let (upstream, reason, attempts) = (&*giving_up, gave_up.reason.as_str(), gave_up.attempts);
        if gave_up.reason == Reason::Permanent {
            // Mostly a caller's own 4xx, which is no news to whoever runs the proxy.
            if let Some(skipped) = refusals.take() {
                debug!(upstream, reason, attempts, skipped, "not retrying");
            }
        } else if let Some(skipped) = give_ups.take() {
            let (waited_ms, may_have_run) = (millis(gave_up.waited), gave_up.may_have_run);
            warn!(upstream, reason, attempts, waited_ms, may_have_run, skipped, "giving up");
        }
    })
    .on_breaker_change(move |from, to| {
        let (upstream, Some(skipped)) = (&*breaking, changes.take()) else { return };
        match (from, to) {
            (BreakerState::Closed, _) => error!(upstream, skipped, "breaker opened"),
            (_, BreakerState::Closed) => info!(upstream, skipped, "breaker closed"),
            (_, BreakerState::HalfOpen) => debug!(upstream, skipped, "breaker probing"),
            (_, BreakerState::Open) => debug!(upstream, skipped, "breaker stays open"),
        }
    })
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
