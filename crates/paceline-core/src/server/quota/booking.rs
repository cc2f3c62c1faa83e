//! Finds a turn for a request that cannot pass now.

use super::meter::{Meter, Turn};
use super::{Arrival, Decision, MOST_HOLD, Quotas, SECOND, View};

/// A client that misses its turns is told to wait this long, and up to twice it.
const UNRELIABLE_WAIT: u64 = SECOND;
/// Tries at a turn that is both free and funded. After them a hold makes up the difference.
const TURN_SEARCHES: usize = 4;
/// A very slow quota has too few turns in its horizon to share out.
const LEAST_CAPACITY: usize = 8;

impl Quotas {
    /// Gives the next token to a request that only just missed it, if nobody else is waiting.
    pub(super) fn excuse_jitter(&mut self, arrival: &Arrival, now: u64) -> Option<Turn> {
        let is_close = |View { meter, full_at, book, .. }: View| {
            book.and_then(|book| book.near(meter, now)).is_none()
                && meter.ready_at(full_at, 0, now) <= now + meter.jitter()
        };
        let client = arrival.client;
        if !self.views(client).all(is_close) || !self.promises.has_room(client, usize::MAX) {
            return None;
        }
        let ready = self.ready_at(client, now);
        let next = self.promises.waiters.get(&client).map_or(0, |waiter| waiter.next);
        let turn = self.promises.make(arrival, ready, next, now)?;
        self.promises.unlist(arrival.request, turn);
        if self.total.is_some() {
            self.promises.overall.insert(turn);
        }
        Some(turn)
    }

    /// Refuses a request, with a turn if there is one to give.
    pub(super) fn promise(&mut self, arrival: &Arrival, now: u64) -> Decision {
        let client = arrival.client;
        let own = self.own_turn(client, now);
        let at = self.total.map_or(own, |total| self.overall_turn(&total, own, now));
        let capacity = self.total.map_or(usize::MAX, |it| (self.horizon / it.interval) as usize);
        let capacity = capacity.max(LEAST_CAPACITY);
        // Rounding up to the overall grid must not add up and slow the client.
        let unrounded = own.max(at.saturating_sub(self.total.map_or(0, |total| total.interval)));
        let next = self.meter_of(client).map_or(0, |meter| unrounded + meter.interval);
        if at <= now + self.horizon
            && self.promises.has_room(client, capacity)
            && let Some(turn) = self.promises.make(arrival, at, next, now)
        {
            if let Some(total) = self.total {
                let waits_for_own = own > now + MOST_HOLD && at < own + total.interval;
                self.promises.book_overall(turn, waits_for_own);
            }
            return self.refuse(client, at, now);
        }
        let least =
            if self.promises.is_unreliable(client) { UNRELIABLE_WAIT } else { self.horizon / 2 };
        let until = now + self.rng.u64(least..=2 * least);
        self.refuse(client, until.max(self.ready_at(client, now)), now)
    }

    fn own_turn(&self, client: u64, now: u64) -> u64 {
        let Some(meter) = self.meter_of(client) else { return now };
        let (ahead, next) = match self.promises.waiters.get(&client) {
            Some(waiter) => (waiter.book.owed(u64::MAX), waiter.next),
            None => (0, 0),
        };
        let funded = meter.ready_at(self.buckets.full_at(client), ahead, now);
        funded.saturating_add(meter.margin).max(next).max(now)
    }

    /// Clients held back by their own quota leave gaps in the overall one, which others fill.
    fn overall_turn(&self, total: &Meter, from: u64, now: u64) -> u64 {
        let book = &self.promises.overall;
        let mut at = book.first_gap(from, total.interval);
        for _ in 0..TURN_SEARCHES {
            let funded = total.ready_at(self.total_full_at, book.owed(at), now) + total.margin;
            // A short hold is better than an empty turn.
            if funded <= at + if book.turns.is_empty() { 0 } else { total.jitter() } {
                break;
            }
            at = book.first_gap(funded, total.interval);
        }
        at
    }
}
