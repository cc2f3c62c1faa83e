//! Ceilings on only some calls, which may be on several lines.

use std::collections::BTreeMap;
use std::collections::btree_map::IntoValues;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::ceiling::Ceiling;
use crate::fleet::{Reply, Request, Share, pool_id};
use crate::types::{Moment, SettingError, Settings};

/// A rate and a concurrency for the calls that are [put under it](super::Call::throttle).
///
/// A line locks it while deciding on a send, so it never calls into a line. It wakes a waiter
/// instead.
#[derive(Debug)]
pub struct Throttle {
    id: u32,
    max_queue: usize,
    state: Mutex<State>,
}

#[derive(Debug)]
pub(super) struct State {
    rate: Ceiling,
    share: Option<Share>,
    free_slots: Option<u64>,
    queued: usize,
    is_closed: bool,
    /// For each line on which it holds a call back, that call's waker.
    watchers: BTreeMap<u32, Waker>,
}

/// A throttle as one line sees it.
#[derive(Debug)]
pub(super) struct Throttled {
    pub throttle: Arc<Throttle>,
    /// How far its clock is ahead of the line's, in nanoseconds.
    pub ahead: i64,
}

/// A call's slot at its throttle, freed when dropped.
#[derive(Debug)]
pub struct ThrottleSlot(Option<Arc<Throttle>>);

/// Tells lines apart, and throttles. Zero is for none.
pub(super) fn new_id() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    LAST.fetch_add(1, Ordering::Relaxed).wrapping_add(1).max(1)
}

impl Throttle {
    /// Takes `rate`, `burst`, `max_concurrency` and `max_queue` from `settings`.
    ///
    /// # Errors
    /// A setting is unusable.
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        settings.validate()?;
        let mut rate = Ceiling::on_sends();
        rate.set(settings.rate, settings.burst.into(), Moment::ZERO);
        let state = State {
            rate,
            share: None,
            free_slots: settings.max_concurrency.map(u64::from),
            queued: 0,
            is_closed: false,
            watchers: BTreeMap::new(),
        };
        Ok(Self { id: new_id(), max_queue: settings.max_queue as usize, state: Mutex::new(state) })
    }

    /// How many of its calls are queued.
    pub fn queued(&self) -> usize {
        self.lock().queued
    }

    /// Refuses every waiting and future call.
    pub fn close(&self) {
        self.change(|state| state.is_closed = true).for_each(Waker::wake);
    }

    /// Shares its rate with all that give the same `name`. Each [`request`](Self::request) is then
    /// followed by a [`settle`](Self::settle).
    pub fn join(&self, name: &str, now: Moment) {
        self.lock().share = Some(Share::new(pool_id(name, "rate", 0)));
        self.settle(None, now);
    }

    /// What to tell the ledger now.
    pub fn request(&self, member: u64, is_leaving: bool, now: Moment) -> Request {
        let State { rate, share, queued, .. } = &mut *self.lock();
        let mut claim = share.as_mut().and_then(|share| rate.claim(share, *queued as f64, now));
        claim.iter_mut().for_each(|claim| claim.is_leaving = is_leaving);
        Request { member, claims: Vec::from_iter(claim), ..Request::default() }
    }

    /// Takes the answer to the latest request. Without one, the last share stands.
    pub fn settle(&self, reply: Option<&Reply>, now: Moment) {
        let settle = |State { rate, share, .. }: &mut State| {
            let Some(share) = share else { return };
            match reply.and_then(|reply| reply.grants.first()) {
                Some(grant) => rate.take_grant(share, grant, now),
                None => rate.lose_contact(share, now),
            }
        };
        self.change(settle).for_each(Waker::wake);
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    /// Counts a call that queues, and says whether too many do.
    pub(super) fn enqueue(&self) -> bool {
        let mut state = self.lock();
        state.queued += 1;
        state.queued > self.max_queue
    }

    pub(super) fn dequeue(&self) {
        self.lock().queued -= 1;
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns those to wake.
    fn change(&self, change: impl FnOnce(&mut State)) -> IntoValues<u32, Waker> {
        let mut state = self.lock();
        change(&mut state);
        std::mem::take(&mut state.watchers).into_values()
    }
}

impl State {
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn is_full(&self) -> bool {
        self.free_slots == Some(0)
    }

    pub fn watch(&mut self, line: u32, waker: Waker) {
        self.watchers.insert(line, waker);
    }
}

/// Times are the line's.
impl Throttled {
    pub fn ready_at(&self, state: &State) -> Moment {
        match state.rate.ready_at(1.0) {
            Moment::ZERO => Moment::ZERO,
            ready => Moment(ready.0.saturating_add_signed(-self.ahead)),
        }
    }

    /// Counts a send, and takes a slot if the call needs one.
    pub fn take(&self, state: &mut State, has_slot: bool, now: Moment) -> Option<ThrottleSlot> {
        state.rate.take(1.0, Moment(now.0.saturating_add_signed(self.ahead)));
        *state.free_slots.as_mut().filter(|_| !has_slot)? -= 1;
        Some(ThrottleSlot(Some(Arc::clone(&self.throttle))))
    }
}

impl ThrottleSlot {
    /// Frees the slot, and returns those to wake.
    pub(super) fn release(&mut self) -> impl Iterator<Item = Waker> + use<> {
        let free = |state: &mut State| state.free_slots.iter_mut().for_each(|free| *free += 1);
        self.0.take().map(|throttle| throttle.change(free)).into_iter().flatten()
    }
}

impl Drop for ThrottleSlot {
    fn drop(&mut self) {
        self.release().for_each(Waker::wake);
    }
}
