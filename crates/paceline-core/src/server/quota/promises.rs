//! Who was promised which turn, and whether they came.

use std::collections::{BTreeMap, VecDeque};

use super::meter::{Book, Turn};
use super::table::Map;
use super::{Arrival, Attempt, MILLISECOND, SECOND};
use crate::limit::Table;

/// Promises in all, and clients that have lately had one: about 40 MB at most.
pub(super) const MOST_PROMISES: usize = 65_536;
/// How long a turn is kept: a second for a wait read in whole seconds, and one for a busy client.
const GRACE: u64 = 2 * SECOND;
/// Timers may fire this much early. Any more would only let identical requests take the turn.
const EARLY: u64 = 2 * MILLISECOND;
/// Identical requests this close together are two callers, not one that came back.
const TWIN_GAP: u64 = 50 * MILLISECOND;
/// A turn that is this overdue may go to an identical first attempt.
const ABANDONED: u64 = 500 * MILLISECOND;
/// In a fleet, a request this late for its turn has likely gone to another server.
const STRAYED: u64 = 20 * MILLISECOND;
/// A client that misses this many turns in a row has gone, or never comes back. It loses the
/// rest, and holds no more than this many until it keeps one.
const MOST_MISSED: usize = 16;
/// How long a client's habits are remembered after its last turn.
const MEMORY: u64 = 10 * SECOND;
/// The weight of each outcome in the share of newcomers that do not return.
const NO_SHOW_FADE: f64 = 1.0 / 32.0;
/// Newcomers are booked at most 20 to a turn.
const MOST_NO_SHOWS: f64 = 0.95;

#[derive(Debug)]
struct Promise {
    client: u64,
    request: u64,
    is_newcomer: bool,
}

/// The unclaimed promises to requests that look the same.
#[derive(Debug, Default)]
struct Lookalikes {
    turns: VecDeque<Turn>,
    told_at: u64,
    /// Their senders mark retries, so a first attempt is not one of them.
    marks_retries: bool,
}

/// A client that has been refused lately.
#[derive(Debug, Default)]
pub(super) struct Waiter {
    pub book: Book,
    /// The earliest time for its next turn.
    pub next: u64,
    missed: usize,
    forget_at: u64,
    sends_twins: bool,
    /// The latest request that kept a turn, and when.
    last_kept: Option<(u64, u64)>,
    /// The latest request that was marked as a retry.
    last_retry: Option<u64>,
}

/// What a request has to do with earlier promises.
pub(super) enum Claim {
    Due(Turn),
    Early(u64),
    None,
}

#[derive(Debug, Default)]
pub(super) struct Promises {
    all: BTreeMap<Turn, Promise>,
    by_request: Map<Lookalikes>,
    pub waiters: Table<u64, Waiter>,
    /// The turns taken from the overall quota.
    pub overall: Book,
    serial: u64,
    no_shows: f64,
    /// Expected returns that have no turn in `overall` yet.
    unbooked: f64,
    pub lapsed: u64,
}

impl Promises {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub fn book_of(&self, client: u64) -> Option<&Book> {
        let waiter = self.waiters.get(&client)?;
        Some(&waiter.book).filter(|book| !book.turns.is_empty())
    }

    pub fn is_unreliable(&self, client: u64) -> bool {
        self.waiters.get(&client).is_some_and(|waiter| waiter.missed >= MOST_MISSED)
    }

    /// A client holds fewer than are left free of `capacity`: alone it gets half, and there is
    /// always room for one that holds few.
    pub fn has_room(&self, client: u64, capacity: usize) -> bool {
        let held = self.book_of(client).map_or(0, |book| book.turns.len());
        held + self.all.len() < MOST_PROMISES
            && held + self.overall.turns.len() < capacity
            && (held < MOST_MISSED || !self.is_unreliable(client))
    }

    /// A due turn is taken off the list, so that one request at most is held for it.
    pub fn claim(&mut self, arrival: &Arrival, now: u64) -> Claim {
        let &Arrival { client, request, attempt } = arrival;
        let Some(waiter) = self.waiters.get_mut(&client) else { return Claim::None };
        if attempt == Attempt::Retry {
            waiter.last_retry = Some(request);
        }
        let follows_twin = |(kept, at)| kept == request && now < at + TWIN_GAP;
        waiter.sends_twins |= waiter.last_kept.is_some_and(follows_twin);
        let Some(alike) = self.by_request.get_mut(&request) else { return Claim::None };
        let Some(&turn) = alike.turns.front() else { return Claim::None };
        alike.marks_retries |= waiter.last_retry == Some(request);
        let is_stranger = attempt == Attempt::First && alike.marks_retries;
        if turn.0 + if is_stranger { ABANDONED } else { 0 } <= now + EARLY {
            waiter.last_kept = Some((request, now));
            self.unlist(request, turn);
            return Claim::Due(turn);
        }
        let is_same_caller = match attempt {
            Attempt::First => false,
            Attempt::Retry | Attempt::Keyed => true,
            Attempt::Unknown => {
                waiter.sends_twins |= now < alike.told_at + TWIN_GAP;
                !waiter.sends_twins
            }
        };
        alike.told_at = now;
        if is_same_caller && alike.turns.len() == 1 { Claim::Early(turn.0) } else { Claim::None }
    }

    /// Behind a balancer, a request that was told its turn by one server returns to another. It
    /// may take an overdue turn of the same client, whose own request has likely gone elsewhere.
    pub fn claim_abandoned(&mut self, arrival: &Arrival, now: u64) -> Claim {
        let book = self.book_of(arrival.client).filter(|_| arrival.attempt != Attempt::First);
        let turns = book.into_iter().flat_map(|book| &book.turns).take(MOST_MISSED);
        let unclaimed = turns.take_while(|turn| turn.0 + STRAYED <= now).find_map(|&turn| {
            let request = self.all.get(&turn)?.request;
            self.by_request.get(&request)?.turns.binary_search(&turn).ok()?;
            Some((request, turn))
        });
        let Some((request, turn)) = unclaimed else { return Claim::None };
        self.unlist(request, turn);
        Claim::Due(turn)
    }

    /// Promises the time `at`, and the client's next one no sooner than `next`.
    pub fn make(&mut self, arrival: &Arrival, at: u64, next: u64, now: u64) -> Option<Turn> {
        let &Arrival { client, request, .. } = arrival;
        let is_newcomer = self.waiters.get(&client).is_none();
        let is_idle = |waiter: &Waiter| waiter.book.turns.is_empty() && waiter.forget_at <= now;
        let waiter = self.waiters.get_or_sweep(client, MOST_PROMISES, is_idle)?;
        self.serial += 1;
        let turn = (at, self.serial);
        waiter.book.insert(turn);
        waiter.next = next;
        // A newcomer is remembered once it comes back, or a flood of them would fill the table.
        waiter.forget_at = if is_newcomer { 0 } else { at + MEMORY };
        let alike = self.by_request.entry(request).or_default();
        alike.turns.insert(alike.turns.partition_point(|other| *other < turn), turn);
        alike.told_at = now;
        self.all.insert(turn, Promise { client, request, is_newcomer });
        Some(turn)
    }

    /// Takes a turn from the overall quota. Newcomers share turns as far as they fail to return.
    pub fn book_overall(&mut self, turn: Turn, yields: bool) {
        let is_newcomer = self.all.get(&turn).is_some_and(|promise| promise.is_newcomer);
        self.unbooked += if is_newcomer { 1.0 - self.no_shows.min(MOST_NO_SHOWS) } else { 1.0 };
        if self.unbooked >= 0.5 {
            self.unbooked -= 1.0;
            self.overall.insert(turn);
            self.overall.yielding.extend(yields.then_some(turn));
        }
    }

    /// Its request came.
    pub fn keep(&mut self, turn: Turn) {
        if let Some(waiter) = self.close(turn, 0.0).and_then(|c| self.waiters.get_mut(&c)) {
            waiter.missed = 0;
            waiter.forget_at = waiter.forget_at.max(turn.0 + MEMORY);
        }
    }

    #[inline]
    pub fn expire(&mut self, now: u64) {
        while let Some((&turn, _)) = self.all.first_key_value().filter(|(s, _)| s.0 + GRACE < now) {
            self.lapse(turn, now);
        }
    }

    fn lapse(&mut self, turn: Turn, now: u64) {
        self.lapsed += 1;
        let Some(waiter) = self.close(turn, 1.0).and_then(|c| self.waiters.get_mut(&c)) else {
            return;
        };
        waiter.missed += 1;
        if waiter.missed == MOST_MISSED {
            (waiter.next, waiter.forget_at) = (0, now + MEMORY);
            // From the back, where removal moves least.
            for turn in std::mem::take(&mut waiter.book.turns).into_iter().rev() {
                self.lapsed += 1;
                self.close(turn, 1.0);
            }
        }
    }

    /// Forgets a promise, and returns its client.
    fn close(&mut self, turn: Turn, no_show: f64) -> Option<u64> {
        let Promise { client, request, is_newcomer } = self.all.remove(&turn)?;
        if is_newcomer {
            self.no_shows += NO_SHOW_FADE * (no_show - self.no_shows);
        }
        self.overall.remove(turn);
        self.unlist(request, turn);
        let book = &mut self.waiters.get_mut(&client)?.book;
        book.remove(turn);
        shrink(&mut book.turns);
        Some(client)
    }

    pub fn unlist(&mut self, request: u64, turn: Turn) {
        let Some(alike) = self.by_request.get_mut(&request) else { return };
        if let Ok(index) = alike.turns.binary_search(&turn) {
            alike.turns.remove(index);
            shrink(&mut alike.turns);
        }
        if alike.turns.is_empty() {
            self.by_request.remove(&request);
        }
    }
}

/// Memory must follow the promises held now, not the most that each client ever held.
fn shrink(turns: &mut VecDeque<Turn>) {
    if turns.capacity() > 4 * (turns.len() + 1) {
        turns.shrink_to(2 * turns.len());
    }
}
