//! Reads a snapshot off a line's state.

use std::time::Duration;

use super::ceiling::Ceilings;
use super::health::Health;
use super::recent::Recent;
use super::scopes::Scopes;
use super::waiting::{Limit, Waiting};
use crate::types::{Moment, Snapshot, Stall, StallCause, StallScope, WaitCause};

/// A route whose probe has been due this long is no longer called, and stops nothing.
const IDLE_ROUTE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Totals {
    pub calls: u64,
    /// It numbers the sends, so it counts those that were given back `unsent`.
    pub sent: u64,
    pub unsent: u64,
    pub retries: u64,
    pub gave_up: u64,
    pub in_flight: u64,
    waited: Duration,
    recent: Recent,
}

impl Totals {
    pub fn count_waiting(&mut self, calls: usize, from: Moment, to: Moment) {
        if calls > 0 {
            let waited = (to - from).saturating_mul(calls.try_into().unwrap_or(u32::MAX));
            self.waited = self.waited.saturating_add(waited);
        }
    }
}

pub(super) struct Status<'a> {
    pub now: Moment,
    pub waiting: &'a Waiting,
    pub scopes: &'a Scopes,
    pub health: &'a Health,
    pub ceilings: &'a Ceilings,
    pub is_paused: bool,
}

impl Status<'_> {
    pub fn snapshot(&self, totals: &mut Totals) -> Snapshot {
        let (now, attempts) = (self.now, totals.sent - totals.unsent);
        let [sends_per_second, retries_per_second] =
            totals.recent.rates([attempts, totals.retries], now);
        let rates = self.scopes.pacing(now).filter_map(|scope| scope.pacing.rate(now));
        let rate = rates.reduce(|a, b| a + b);
        let allowed_rate = rate.into_iter().chain(self.ceilings.rate.per_second()).reduce(f64::min);

        let forced = self.forced_stall();
        let pause = of_line(StallCause::Paused, None);
        let stall = if self.is_paused { Some(pause) } else { forced };
        // A call that goes straight back to the queue after a refusal is never among these.
        let first_wake = self.first_wake();
        let backing_off = forced.is_some() || first_wake.is_some();
        let (waiting, resumes_in) = match stall {
            Some(stall) => (Some(WaitCause::Stalled(stall.cause)), stall.remaining),
            None if self.waiting.queued() == 0 => {
                (first_wake.and(Some(WaitCause::RetrySleep)), first_wake)
            }
            None => (Some(self.why_queued(rate, totals.in_flight)), None),
        };
        let has_pace = allowed_rate.is_some()
            || self.ceilings.has_rate()
            || waiting == Some(WaitCause::KeyLimit);
        Snapshot {
            calls: totals.calls,
            attempts,
            retries: totals.retries,
            gave_up: totals.gave_up,
            waited: totals.waited,
            queued: self.waiting.queued(),
            sleeping: self.waiting.sleeping(),
            in_flight: totals.in_flight,
            rate,
            concurrency: self.health.concurrency(),
            budget: self.health.balance(now),
            breaker: self.health.breaker().state(),
            stall,
            backing_off,
            paced: has_pace && !backing_off,
            allowed_rate,
            waiting,
            resumes_in,
            sends_per_second,
            retries_per_second,
        }
    }

    fn first_wake(&self) -> Option<Duration> {
        self.waiting.first_wake().map(|until| until - self.now)
    }

    /// The stop that the server has brought about. What holds calls comes before an idle key's wait.
    fn forced_stall(&self) -> Option<Stall> {
        let (now, breaker) = (self.now, self.health.breaker());
        let open = |scope, probe| Stall {
            cause: StallCause::BreakerOpen,
            scope,
            remaining: now.until(probe),
        };
        if let Some(probe) = breaker.next_probe() {
            let is_origin = self.health.origin.is_open();
            return Some(open(if is_origin { StallScope::Line } else { StallScope::Route }, probe));
        }
        let stalls = self.scopes.iter().filter_map(|(id, kind, scope)| {
            let next =
                self.waiting.first_at(Limit::Scope(id)).and_then(|it| self.waiting.demand(it));
            Some((next.is_some(), scope.stall(kind, next.map(|next| next.cost), now)?))
        });
        let stalls = stalls.chain(self.health.routes().filter_map(|(id, guard)| {
            let probe = guard.breaker.next_probe().filter(|&probe| probe + IDLE_ROUTE > now)?;
            Some((
                self.waiting.first_at(Limit::Route(id)).is_some(),
                open(StallScope::Route, probe),
            ))
        }));
        match stalls.max_by_key(|&(holds_calls, stall)| {
            (holds_calls, stall.scope != StallScope::Route, stall.remaining)
        }) {
            Some((true, stall)) => Some(stall),
            _ if self.waiting.first_at(Limit::Budget).is_some() => {
                Some(of_line(StallCause::Budget, None))
            }
            _ if breaker.is_suspect() && self.waiting.sleeping() > 0 => {
                Some(of_line(StallCause::Failing, self.first_wake()))
            }
            idle => idle.map(|(_, stall)| stall),
        }
    }

    fn why_queued(&self, learned: Option<f64>, in_flight: u64) -> WaitCause {
        let slots = [self.ceilings.max_concurrency, self.health.concurrency()];
        let configured = self.ceilings.rate.per_second();
        if slots.into_iter().flatten().any(|slots| in_flight >= slots)
            || self.waiting.limits().any(|limit| matches!(limit, Limit::Route(_)))
        {
            WaitCause::Concurrency
        } else if !self
            .waiting
            .limits()
            .any(|limit| matches!(limit, Limit::Scope(_) | Limit::Test(_)))
        {
            WaitCause::Throttle
        } else if learned.is_some_and(|learned| configured.is_none_or(|most| learned < most)) {
            WaitCause::ServerRate
        } else if self.ceilings.has_rate() {
            WaitCause::ConfiguredRate
        } else {
            WaitCause::KeyLimit
        }
    }
}

fn of_line(cause: StallCause, remaining: Option<Duration>) -> Stall {
    Stall { cause, scope: StallScope::Line, remaining }
}
