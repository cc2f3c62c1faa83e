//! The name, help and labels of each metric.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, counter, describe_counter, describe_gauge, gauge};
use paceline_core::{BreakerState, Class, Reason, Snapshot};

use super::Group;

/// The name of the gauge of queued calls, for a program that has further queues to add.
pub const QUEUED: &str = "paceline_queued";
/// The name of the counter of time waited. The facade's counters hold only whole seconds.
pub const WAITED: &str = "paceline_waited_seconds_total";
const RETRIES: &str = "paceline_retries_total";
const GIVE_UPS: &str = "paceline_give_ups_total";
const BREAKER: &str = "paceline_breaker_state";

/// These start at zero, since `rate` misses a burst that a series is born with.
const CAUSES: [Class; 5] =
    [Class::RateLimited, Class::Overloaded, Class::Unreachable, Class::TimedOut, Class::Transient];
const REASONS: [Reason; 12] = [
    Reason::Permanent,
    Reason::Attempts,
    Reason::NotRepeatable,
    Reason::Budget,
    Reason::MaxWait,
    Reason::MaxElapsed,
    Reason::Deadline,
    Reason::BreakerOpen,
    Reason::QueueFull,
    Reason::TooManyKeys,
    Reason::TooLarge,
    Reason::Closed,
];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    calls: u64,
    attempts: u64,
    waited: Duration,
}

impl Totals {
    pub fn add(&mut self, line: &Snapshot) {
        self.calls += line.calls;
        self.attempts += line.attempts;
        self.waited = self.waited.saturating_add(line.waited);
    }
}

impl Group {
    pub fn count_retry(&self, cause: Class) {
        retries(&self.name, cause).increment(1);
    }

    pub fn count_give_up(&self, reason: Reason) {
        give_ups(&self.name, reason).increment(1);
    }
}

fn retries(upstream: &Arc<str>, cause: Class) -> Counter {
    counter!(RETRIES, "upstream" => upstream.clone(), "cause" => cause.as_str())
}

fn give_ups(upstream: &Arc<str>, reason: Reason) -> Counter {
    counter!(GIVE_UPS, "upstream" => upstream.clone(), "reason" => reason.as_str())
}

pub(super) fn publish_upstream(upstream: &Arc<str>, mut totals: Totals, lines: &[Snapshot]) {
    lines.iter().for_each(|line| totals.add(line));
    for (name, help, total) in [
        ("paceline_calls_total", "Calls started.", totals.calls),
        ("paceline_attempts_total", "Sends, retries included.", totals.attempts),
        (WAITED, "Time spent queueing and sleeping.", totals.waited.as_secs()),
    ] {
        describe_counter!(name, help);
        counter!(name, "upstream" => upstream.clone()).absolute(total);
    }
    describe_counter!(RETRIES, "Retries decided on, by how the attempt before had failed.");
    CAUSES.into_iter().for_each(|cause| retries(upstream, cause).increment(0));
    describe_counter!(GIVE_UPS, "Calls that ended without success, by reason.");
    REASONS.into_iter().for_each(|reason| give_ups(upstream, reason).increment(0));

    let sum = |part: fn(&Snapshot) -> f64| lines.iter().map(part).fold(0.0, |a, b| a + b);
    let rate = |part: fn(&Snapshot) -> Option<f64>| {
        lines.iter().filter_map(part).reduce(|a, b| a + b).unwrap_or(f64::NAN)
    };
    let backing_off = lines.iter().any(|line| line.backing_off);
    let paced = !backing_off && lines.iter().any(|line| line.paced);
    for (name, help, value) in [
        (QUEUED, "Calls waiting for their turn.", sum(|line| line.queued as f64)),
        ("paceline_sleeping", "Calls sleeping before a retry.", sum(|line| line.sleeping as f64)),
        ("paceline_in_flight", "Attempts running.", sum(|line| line.in_flight as f64)),
        ("paceline_learned_rate", "The learned sends a second, or NaN.", rate(|line| line.rate)),
        ("paceline_retry_budget", "Retries that the budget would fund.", sum(|line| line.budget)),
        ("paceline_upstream_backing_off", "1 while backing off from it.", backing_off.into()),
        ("paceline_upstream_paced", "1 while calls to it are steadily paced.", paced.into()),
    ] {
        describe_gauge!(name, help);
        gauge!(name, "upstream" => upstream.clone()).set(value);
    }
    describe_gauge!(BREAKER, "The upstream's lines whose breaker is in this state.");
    for (state, label) in [
        (BreakerState::Closed, "closed"),
        (BreakerState::Open, "open"),
        (BreakerState::HalfOpen, "half_open"),
    ] {
        let count = lines.iter().filter(|line| line.breaker == state).count();
        gauge!(BREAKER, "upstream" => upstream.clone(), "state" => label).set(count as f64);
    }
}

#[cfg(feature = "redis")]
pub(crate) fn publish_fleet(fleet: &Arc<str>, is_connected: bool) {
    const NAME: &str = "paceline_fleet_connected";
    describe_gauge!(NAME, "1 while this member reaches Redis; 0 while it is on its own.");
    gauge!(NAME, "fleet" => fleet.clone()).set(u8::from(is_connected));
}

pub(super) fn publish_process(backing_off: bool, paced: bool) {
    for (name, help, is_so) in [
        (
            "paceline_backing_off",
            "1 while a server's wait, a retry sleep or an open breaker is in force on any line.",
            backing_off,
        ),
        ("paceline_paced", "1 while some line is steadily paced and none backs off.", paced),
    ] {
        describe_gauge!(name, help);
        gauge!(name).set(u8::from(is_so));
    }
}
