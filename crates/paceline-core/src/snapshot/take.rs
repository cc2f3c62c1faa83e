//! Reads a snapshot off a line's state.

use std::time::Duration;

use super::{Snapshot, Stall, StallCause, WaitCause};
use crate::ceiling::Ceiling;
use crate::state::State;

impl State {
    pub fn snapshot(&mut self, ceiling: &Ceiling) -> Snapshot {
        let now = self.now;
        let attempts = self.totals.attempts - self.handed_back;
        let [sends_per_second, retries_per_second] =
            self.recent.rates([attempts, self.totals.retries], now);
        let rate = self.lanes.iter().filter_map(|lane| lane.pacing.rate(now)).reduce(|a, b| a + b);
        let allowed_rate = rate.into_iter().chain(ceiling.per_second()).reduce(f64::min);

        let forced = self.forced_stall();
        let pause = Stall { cause: StallCause::Paused, remaining: None };
        let stall = if self.is_paused { Some(pause) } else { forced };
        // A call that goes straight back to the queue after a refusal is never among these.
        let first_wake = self.first_wake();
        let backing_off = forced.is_some() || first_wake.is_some();
        let (waiting, resumes_in) = match stall {
            Some(stall) => (Some(WaitCause::Stalled(stall.cause)), stall.remaining),
            None if self.queue.is_empty() => {
                (first_wake.and(Some(WaitCause::RetrySleep)), first_wake)
            }
            None => (Some(self.why_queued(rate, ceiling.per_second())), None),
        };
        let has_pace = allowed_rate.is_some()
            || self.cost_ceiling.is_some()
            || waiting == Some(WaitCause::KeyLimit);
        Snapshot {
            attempts,
            queued: self.queue.len(),
            rate,
            concurrency: self.concurrency.limit(),
            budget: self.budget.balance(now),
            breaker: self.breaker.state(),
            stall,
            backing_off,
            paced: has_pace && !backing_off,
            allowed_rate,
            waiting,
            resumes_in,
            sends_per_second,
            retries_per_second,
            ..self.totals
        }
    }

    fn first_wake(&self) -> Option<Duration> {
        self.sleepers.first_key_value().map(|(&(until, _), _)| until - self.now)
    }

    /// The stop that the server has brought about. What holds calls comes before an idle key's wait.
    fn forced_stall(&self) -> Option<Stall> {
        let now = self.now;
        if let Some(probe) = self.breaker.next_probe() {
            return Some(Stall { cause: StallCause::BreakerOpen, remaining: now.until(probe) });
        }
        let stalls = self.lanes.iter().filter_map(|lane| {
            Some((!lane.waiting.is_empty(), lane.stall(self.queue.next_cost(lane), now)?))
        });
        match stalls.max_by_key(|&(holds_calls, stall)| (holds_calls, stall.remaining)) {
            Some((true, stall)) => Some(stall),
            _ if self.queue.first_unfunded().is_some() => {
                Some(Stall { cause: StallCause::Budget, remaining: None })
            }
            _ if self.breaker.is_suspect() && self.totals.sleeping > 0 => {
                Some(Stall { cause: StallCause::Failing, remaining: self.first_wake() })
            }
            idle => idle.map(|(_, stall)| stall),
        }
    }

    fn why_queued(&self, learned: Option<f64>, configured: Option<f64>) -> WaitCause {
        let slots = self.max_concurrency.into_iter().chain(self.concurrency.limit()).min();
        if slots.is_some_and(|slots| self.totals.in_flight >= slots) {
            WaitCause::Concurrency
        } else if learned.is_some_and(|learned| configured.is_none_or(|most| learned < most)) {
            WaitCause::ServerRate
        } else if configured.is_some() || self.cost_ceiling.is_some() {
            WaitCause::ConfiguredRate
        } else {
            WaitCause::KeyLimit
        }
    }
}
