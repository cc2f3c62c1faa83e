//! Follows one quota that the server reports, counting what was sent since.

use std::time::Duration;

use super::refill::Refill;
use super::window::Window;
use crate::limit::{Sent, Traffic};
use crate::types::{Class, Moment, Quota, Reset, Verdict};

/// A quota with room for this many more calls, and at least half left, needs no watching.
const ROOMY_CALLS: u64 = 1024;
/// A quota that replies have stopped reporting is followed for this long after its reset.
const STALE_AFTER: Duration = Duration::from_secs(120);

impl Quota {
    #[inline]
    pub(crate) fn is_roomy(&self, cost: u64) -> bool {
        self.remaining / ROOMY_CALLS >= cost && self.remaining >= self.limit.unwrap_or(0) / 2
    }
}

/// A reported quota, placed among the key's sends.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub quota: Quota,
    /// What the attempt that brought it was to take.
    pub amount: u64,
    /// What was sent after that attempt, which the report does not count.
    pub spent_since: f64,
    pub is_refusal: bool,
    pub wait: Option<Duration>,
    pub number: u64,
    pub sent_at: Moment,
    pub now: Moment,
}

impl Reading {
    pub fn new(
        quota: Quota,
        amount: u64,
        spent_since: u64,
        sent: &Sent,
        verdict: &Verdict,
        now: Moment,
    ) -> Self {
        Self {
            quota,
            amount,
            spent_since: spent_since as f64,
            is_refusal: verdict.class == Class::RateLimited,
            wait: verdict.wait,
            number: sent.key_number,
            sent_at: sent.at.unwrap_or(now),
            now,
        }
    }
}

/// Whether a time looks rounded up to whole seconds, as most headers are.
pub(super) fn is_rounded(time: Duration) -> bool {
    time.subsec_nanos() == 0
}

#[derive(Debug)]
enum Supply {
    Refill(Refill),
    Window(Window),
}

#[derive(Debug)]
pub(super) struct Allowance {
    supply: Supply,
    limit: Option<u64>,
    /// The last send before it was followed.
    since: u64,
    /// The send whose reply it was last read from.
    number: u64,
    stale_at: Moment,
    /// How long one report or send can hold the next call back, and when the latest was. Only a
    /// reply corrects our count, so a count that is far out must not stop every send.
    longest_gap: Duration,
    last_used: Moment,
}

impl Allowance {
    pub fn follow(slot: &mut Option<Box<Self>>, mut reading: Reading, traffic: &Traffic) {
        let Reading { quota, number, now, .. } = reading;
        if slot.as_ref().is_some_and(|known| known.number > number) {
            return;
        }
        let Some(reset) = quota.reset else { return };
        let known = slot.take();
        if quota.is_roomy(reading.amount) {
            return;
        }
        let since = known.as_ref().map_or(traffic.sent, |known| known.since);
        if reading.is_refusal {
            // What followed it was refused too.
            reading.spent_since = 0.0;
        } else if number <= since {
            // Unpaced sends leave together and arrive in any order.
            reading.spent_since = traffic.in_flight as f64 * reading.amount as f64;
        }
        let (supply, reset) = match (reset, known.map(|known| known.supply)) {
            (Reset::WindowEnds(reset), Some(Supply::Window(known))) => {
                (Window::read(Some(known), &reading, reset).map(Supply::Window), reset)
            }
            (Reset::WindowEnds(reset), _) => {
                (Window::read(None, &reading, reset).map(Supply::Window), reset)
            }
            (Reset::FullAgain(reset), Some(Supply::Refill(known))) => (
                Refill::read(Some(known), &reading, reset, number > since).map(Supply::Refill),
                reset,
            ),
            (Reset::FullAgain(reset), _) => {
                (Refill::read(None, &reading, reset, false).map(Supply::Refill), reset)
            }
        };
        let longest_gap = reset.saturating_add(STALE_AFTER);
        let (limit, stale_at) = (quota.limit, now + longest_gap);
        *slot = supply.map(|supply| {
            Box::new(Self { supply, limit, since, number, stale_at, longest_gap, last_used: now })
        });
    }

    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    pub fn since(&self) -> u64 {
        self.since
    }

    pub fn is_stale(&self, now: Moment) -> bool {
        now > self.stale_at
    }

    pub fn ready_at(&self, amount: u64, lag_secs: f64) -> Moment {
        let counted = match &self.supply {
            Supply::Refill(refill) => refill.ready_at(amount as f64).plus_secs(lag_secs),
            Supply::Window(window) => window.ready_at(amount as f64, lag_secs),
        };
        counted.min(self.last_used + self.longest_gap)
    }

    pub fn take(&mut self, amount: u64, now: Moment) {
        self.last_used = now;
        match &mut self.supply {
            Supply::Refill(refill) => refill.take(amount as f64, now),
            Supply::Window(window) => window.take(amount as f64, now),
        }
    }

    pub fn per_second(&self) -> Option<f64> {
        match &self.supply {
            Supply::Refill(refill) => Some(refill.per_second()),
            Supply::Window(_) => None,
        }
    }
}
