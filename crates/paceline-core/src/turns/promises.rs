//! Who was promised which slot, and whether they came.

use std::collections::{BTreeMap, VecDeque};

use super::meter::{Book, Slot};
use super::table::{Map, Table};
use super::{Arrival, Attempt, MILLISECOND, SECOND};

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
/// Newcomers are booked at most 20 to a slot.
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
    slots: VecDeque<Slot>,
    told_at: u64,
    /// Their senders mark retries, so a first attempt is not one of them.
    marks_retries: bool,
}

/// A client that has been refused lately.
#[derive(Debug, Default)]
pub(super) struct Waiter {
    pub book: Book,
    /// The earliest time for its next slot.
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
    Due(Slot),
    Early(u64),
    None,
}

#[derive(Debug, Default)]
pub(super) struct Promises {
    all: BTreeMap<Slot, Promise>,
    by_request: Map<Lookalikes>,
    pub waiters: Table<Waiter>,
    /// The slots taken from the overall quota.
    pub overall: Book,
    serial: u64,
    no_shows: f64,
    /// Expected returns that have no slot in `overall` yet.
    unbooked: f64,
    pub lapsed: u64,
}

impl Promises {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub fn book_of(&self, client: u64) -> Option<&Book> {
        let waiter = self.waiters.entries.get(&client)?;
        Some(&waiter.book).filter(|book| !book.slots.is_empty())
    }

    pub fn is_unreliable(&self, client: u64) -> bool {
        self.waiters.entries.get(&client).is_some_and(|waiter| waiter.missed >= MOST_MISSED)
    }

    /// A client holds fewer than are left free of `capacity`: alone it gets half, and there is
    /// always room for one that holds few.
    pub fn has_room(&self, client: u64, capacity: usize) -> bool {
        let held = self.book_of(client).map_or(0, |book| book.slots.len());
        held + self.all.len() < MOST_PROMISES
            && held + self.overall.slots.len() < capacity
            && (held < MOST_MISSED || !self.is_unreliable(client))
    }

    /// A due slot is taken off the list, so that one request at most is held for it.
    pub fn claim(&mut self, arrival: &Arrival, now: u64) -> Claim {
        let &Arrival { client, request, attempt } = arrival;
        let Some(waiter) = self.waiters.entries.get_mut(&client) else { return Claim::None };
        if attempt == Attempt::Retry {
            waiter.last_retry = Some(request);
        }
        let follows_twin = |(kept, at)| kept == request && now < at + TWIN_GAP;
        waiter.sends_twins |= waiter.last_kept.is_some_and(follows_twin);
        let Some(alike) = self.by_request.get_mut(&request) else { return Claim::None };
        let Some(&slot) = alike.slots.front() else { return Claim::None };
        alike.marks_retries |= waiter.last_retry == Some(request);
        let is_stranger = attempt == Attempt::First && alike.marks_retries;
        if slot.0 + if is_stranger { ABANDONED } else { 0 } <= now + EARLY {
            waiter.last_kept = Some((request, now));
            self.unlist(request, slot);
            return Claim::Due(slot);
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
        if is_same_caller && alike.slots.len() == 1 { Claim::Early(slot.0) } else { Claim::None }
    }

    /// Behind a balancer, a request that was told its turn by one server returns to another. It
    /// may take an overdue turn of the same client, whose own request has likely gone elsewhere.
    pub fn claim_abandoned(&mut self, arrival: &Arrival, now: u64) -> Claim {
        let book = self.book_of(arrival.client).filter(|_| arrival.attempt != Attempt::First);
        let slots = book.into_iter().flat_map(|book| &book.slots).take(MOST_MISSED);
        let unclaimed = slots.take_while(|slot| slot.0 + STRAYED <= now).find_map(|&slot| {
            let request = self.all.get(&slot)?.request;
            self.by_request.get(&request)?.slots.binary_search(&slot).ok()?;
            Some((request, slot))
        });
        let Some((request, slot)) = unclaimed else { return Claim::None };
        self.unlist(request, slot);
        Claim::Due(slot)
    }

    /// Promises the time `at`, and the client's next one no sooner than `next`.
    pub fn make(&mut self, arrival: &Arrival, at: u64, next: u64, now: u64) -> Option<Slot> {
        let &Arrival { client, request, .. } = arrival;
        let is_newcomer = !self.waiters.entries.contains_key(&client);
        let is_idle = |waiter: &Waiter| waiter.book.slots.is_empty() && waiter.forget_at <= now;
        let waiter = self.waiters.entry(client, MOST_PROMISES, is_idle)?;
        self.serial += 1;
        let slot = (at, self.serial);
        waiter.book.insert(slot);
        waiter.next = next;
        // A newcomer is remembered once it comes back, or a flood of them would fill the table.
        waiter.forget_at = if is_newcomer { 0 } else { at + MEMORY };
        let alike = self.by_request.entry(request).or_default();
        alike.slots.insert(alike.slots.partition_point(|other| *other < slot), slot);
        alike.told_at = now;
        self.all.insert(slot, Promise { client, request, is_newcomer });
        Some(slot)
    }

    /// Takes a slot from the overall quota. Newcomers share slots as far as they fail to return.
    pub fn book_overall(&mut self, slot: Slot, yields: bool) {
        let is_newcomer = self.all.get(&slot).is_some_and(|promise| promise.is_newcomer);
        self.unbooked += if is_newcomer { 1.0 - self.no_shows.min(MOST_NO_SHOWS) } else { 1.0 };
        if self.unbooked >= 0.5 {
            self.unbooked -= 1.0;
            self.overall.insert(slot);
            self.overall.yielding.extend(yields.then_some(slot));
        }
    }

    /// Its request came.
    pub fn keep(&mut self, slot: Slot) {
        if let Some(waiter) = self.close(slot, 0.0).and_then(|c| self.waiters.entries.get_mut(&c)) {
            waiter.missed = 0;
            waiter.forget_at = waiter.forget_at.max(slot.0 + MEMORY);
        }
    }

    #[inline]
    pub fn expire(&mut self, now: u64) {
        while let Some((&slot, _)) = self.all.first_key_value().filter(|(s, _)| s.0 + GRACE < now) {
            self.lapse(slot, now);
        }
    }

    fn lapse(&mut self, slot: Slot, now: u64) {
        self.lapsed += 1;
        let Some(waiter) = self.close(slot, 1.0).and_then(|c| self.waiters.entries.get_mut(&c))
        else {
            return;
        };
        waiter.missed += 1;
        if waiter.missed == MOST_MISSED {
            (waiter.next, waiter.forget_at) = (0, now + MEMORY);
            // From the back, where removal moves least.
            for slot in std::mem::take(&mut waiter.book.slots).into_iter().rev() {
                self.lapsed += 1;
                self.close(slot, 1.0);
            }
        }
    }

    /// Forgets a promise, and returns its client.
    fn close(&mut self, slot: Slot, no_show: f64) -> Option<u64> {
        let Promise { client, request, is_newcomer } = self.all.remove(&slot)?;
        if is_newcomer {
            self.no_shows += NO_SHOW_FADE * (no_show - self.no_shows);
        }
        self.overall.remove(slot);
        self.unlist(request, slot);
        let book = &mut self.waiters.entries.get_mut(&client)?.book;
        book.remove(slot);
        shrink(&mut book.slots);
        Some(client)
    }

    pub fn unlist(&mut self, request: u64, slot: Slot) {
        let Some(alike) = self.by_request.get_mut(&request) else { return };
        if let Ok(index) = alike.slots.binary_search(&slot) {
            alike.slots.remove(index);
            shrink(&mut alike.slots);
        }
        if alike.slots.is_empty() {
            self.by_request.remove(&request);
        }
    }
}

/// Memory must follow the promises held now, not the most that each client ever held.
fn shrink(slots: &mut VecDeque<Slot>) {
    if slots.capacity() > 4 * (slots.len() + 1) {
        slots.shrink_to(2 * slots.len());
    }
}
