//! Which of a server's requests run now, which wait briefly, and which are shed.

mod backlog;
mod baseline;
mod governor;
mod refusals;
mod search;
mod trial;

use std::sync::{Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use self::governor::{Governor, Sample};
use crate::limit::{Queue, Rank};
use crate::types::{Moment, SettingError};

/// Several times a burst of 1,000 connections, and a few megabytes of requests.
const MAX_QUEUED: usize = 4096;
/// Once the queue has not emptied for a whole `max_wait`, it is no burst, and waiting only makes
/// answers late. The least urgent work then waits this many times less.
const STANDING_DIVISOR: u32 = 5;
/// Spread widely, so that those shed together do not return together.
const RETRY_AFTER_MS: std::ops::Range<u64> = 1_000..4_000;

/// What became of a request.
#[derive(Debug)]
pub enum Entry {
    /// It holds a slot, until [`Admission::release`].
    Admitted(Permit),
    /// It waits, until [`Admission::poll`] says otherwise or it calls [`Admission::leave`].
    Queued(Waiting),
    /// It did not run, and may come back after this long.
    Shed(Duration),
}

/// A running request, to be handed to [`Admission::report`].
#[derive(Debug)]
pub struct Permit {
    at: Moment,
    number: u64,
    level: u64,
}

/// A place in the queue.
#[derive(Debug)]
pub struct Waiting {
    rank: Rank,
    deadline: Moment,
}

impl Waiting {
    /// When the request has waited too long.
    pub fn deadline(&self) -> Moment {
        self.deadline
    }
}

/// How the wait for a response's head ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With any response that does not speak of overload.
    Answered,
    /// With an error, or a status that may mean overload.
    Failed,
    /// The client left.
    Abandoned,
}

/// A server's load at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OverloadSnapshot {
    /// Requests let through so far.
    pub admitted: u64,
    /// Requests refused so far.
    pub shed: u64,
    /// Requests that hold a slot.
    pub in_flight: u64,
    /// Requests that wait for one.
    pub queued: u64,
    /// The lower of the ceiling and the learned limit, if there is either.
    pub limit: Option<u64>,
}

/// Admits a server's requests. It is shared by all threads, and is given the time.
#[derive(Debug)]
pub struct Admission(Mutex<State>);

#[derive(Debug)]
struct State {
    governor: Governor,
    /// A waiter is answered with whether it was given a slot.
    queue: Queue<(), bool>,
    ceiling: Option<u64>,
    max_wait: Duration,
    rng: fastrand::Rng,
    is_closed: bool,
    in_flight: u64,
    admitted: u64,
    shed: u64,
    joined: u64,
    last_empty: Moment,
    /// The least urgent priority that queued lately, and when it last did.
    least_urgent: (u8, Moment),
}

impl Admission {
    /// `seed` is for the jitter of refusals.
    ///
    /// # Errors
    /// If `max_concurrency` is zero.
    pub fn new(
        max_concurrency: Option<u32>,
        max_wait: Duration,
        seed: u64,
    ) -> Result<Self, SettingError> {
        if max_concurrency == Some(0) {
            return Err(SettingError::new("max_concurrency", "must be at least 1"));
        }
        Ok(Self(Mutex::new(State {
            governor: Governor::default(),
            queue: Queue::default(),
            ceiling: max_concurrency.map(u64::from),
            max_wait,
            rng: fastrand::Rng::with_seed(seed),
            is_closed: false,
            in_flight: 0,
            admitted: 0,
            shed: 0,
            joined: 0,
            last_empty: Moment::ZERO,
            least_urgent: (0, Moment::ZERO),
        })))
    }

    /// A request arrives. `priority`, from 0 to 7, is asked only if it has to wait.
    pub fn enter(&self, priority: impl FnOnce() -> u8, now: Moment) -> Entry {
        self.with(|state| {
            if state.is_closed {
                state.refuse(now)
            } else if state.has_room() {
                state.in_flight += 1;
                state.admit(now)
            } else {
                state.join(priority().min(Rank::LEAST_URGENT), now)
            }
        })
    }

    /// Looks for a waiter's answer. `is_late` says that its deadline has passed.
    pub fn poll(&self, waiting: Waiting, waker: &Waker, is_late: bool, now: Moment) -> Entry {
        self.with(|state| {
            if !is_late && state.queue.renew(waiting.rank, waker) {
                return Entry::Queued(waiting);
            }
            state.queue.remove(waiting.rank);
            match state.queue.collect(waiting.rank) {
                Some(true) => state.admit(now),
                None if state.may_overrun(now) => {
                    state.in_flight += 1;
                    state.admit(now)
                }
                Some(false) | None => state.refuse(now),
            }
        })
    }

    /// Gives up a place in the queue, and any slot that it was granted meanwhile.
    pub fn leave(&self, waiting: Waiting) {
        self.with(|state| {
            state.queue.remove(waiting.rank);
            state.in_flight -= u64::from(state.queue.collect(waiting.rank) == Some(true));
        });
    }

    /// Learns from a request. It keeps its slot.
    pub fn report(&self, permit: Permit, ending: Ending, now: Moment) {
        let Permit { at, number, level } = permit;
        let sample = Sample { number, ending, latency: now.secs_since(at), level };
        self.with(|state| state.governor.on_result(sample, state.in_flight, now));
    }

    /// Frees an admitted request's slot.
    pub fn release(&self) {
        self.with(|state| state.in_flight -= 1);
    }

    /// Sheds all queued and future requests.
    pub fn close(&self) {
        self.with(|state| {
            state.is_closed = true;
            while let Some(rank) = state.queue.first() {
                state.queue.answer(rank, false);
            }
        });
    }

    /// The present figures.
    pub fn snapshot(&self) -> OverloadSnapshot {
        self.with(|state| OverloadSnapshot {
            admitted: state.admitted,
            shed: state.shed,
            in_flight: state.in_flight,
            queued: state.queue.len() as u64,
            limit: state.limit(),
        })
    }

    /// Makes a change, then hands any free slots to waiters, so that no newcomer finds room
    /// ahead of them.
    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut state);
        while let Some(rank) = state.queue.first().filter(|_| state.has_room()) {
            state.in_flight += 1;
            state.queue.answer(rank, true);
        }
        let to_wake = std::mem::take(&mut state.queue.to_wake);
        drop(state);
        to_wake.into_iter().for_each(Waker::wake);
        result
    }
}

impl State {
    fn limit(&self) -> Option<u64> {
        self.ceiling.into_iter().chain(self.governor.limit()).min()
    }

    fn has_room(&self) -> bool {
        self.limit().is_none_or(|limit| self.in_flight < limit)
    }

    /// A limit that is still on trial only delays: what would be shed runs instead.
    fn may_overrun(&mut self, now: Moment) -> bool {
        self.ceiling.is_none_or(|most| self.in_flight < most) && !self.governor.insists(now)
    }

    fn admit(&mut self, now: Moment) -> Entry {
        self.admitted += 1;
        let level = self.governor.on_admit(self.admitted, self.in_flight, now);
        Entry::Admitted(Permit { at: now, number: self.admitted, level })
    }

    fn refuse(&mut self, now: Moment) -> Entry {
        self.shed += 1;
        self.governor.on_shed(now);
        Entry::Shed(Duration::from_millis(self.rng.u64(RETRY_AFTER_MS)))
    }

    fn join(&mut self, priority: u8, now: Moment) -> Entry {
        self.governor.on_full(self.in_flight, now);
        if (self.max_wait.is_zero() || self.queue.len() >= MAX_QUEUED) && self.may_overrun(now) {
            self.in_flight += 1;
            return self.admit(now);
        }
        if self.max_wait.is_zero() {
            return self.refuse(now);
        }
        if self.queue.len() >= MAX_QUEUED {
            let Some(last) = self.queue.last().filter(|last| last.priority() > priority) else {
                return self.refuse(now);
            };
            self.queue.answer(last, false);
        }
        let deadline = now + self.longest_wait(priority, now);
        self.joined += 1;
        let rank = Rank::new(priority, true, self.joined);
        self.queue.push(rank, (), Waker::noop());
        Entry::Queued(Waiting { rank, deadline })
    }

    /// How long a request that joins now may wait.
    fn longest_wait(&mut self, priority: u8, now: Moment) -> Duration {
        if self.queue.is_empty() {
            self.last_empty = now;
        }
        let (least, seen) = self.least_urgent;
        if priority >= least || now - seen > self.max_wait {
            self.least_urgent = (priority, now);
            if now - self.last_empty > self.max_wait {
                return self.max_wait / STANDING_DIVISOR;
            }
        }
        self.max_wait
    }
}
