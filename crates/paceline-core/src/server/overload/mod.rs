//! Which of a server's requests run now, which wait briefly, and which are shed.

mod governor;
mod history;
mod rank;
mod routes;

use std::sync::{Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use self::governor::{Governor, Sample};
use self::routes::Routes;
use crate::limit::{Queue, Rank};
use crate::types::{Moment, SettingError};

/// The most waiters, or routes, that are kept: several times a burst of 1,000 connections.
const MOST_KEPT: usize = 4096;
/// Scheduling alone can cause what lasts no longer than this, and it harms nobody.
const INSTANT: Duration = Duration::from_millis(100);
/// A request that is given up, or fails, sooner than this did not time out.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(250);
/// What has not happened for this long is over.
const CALM: Duration = Duration::from_secs(5);
/// A span of time says something of a slow upstream once it holds this many of its latencies.
const LATENCIES: u32 = 4;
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
    route: u32,
    /// That of the pool that let it in.
    epoch: u64,
}

impl Permit {
    /// What [`Admission::release`] must be given.
    pub fn route(&self) -> u32 {
        self.route
    }
}

/// A place in the queue.
#[derive(Debug)]
pub struct Waiting {
    rank: Rank,
    deadline: Moment,
    route: u32,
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

/// Requests under one learned limit.
#[derive(Debug, Default)]
struct Pool {
    governor: Governor,
    in_flight: u64,
    admitted: u64,
    /// Tells this governor from every earlier one.
    epoch: u64,
}

impl Pool {
    fn has_room(&self) -> bool {
        self.governor.limit().is_none_or(|limit| self.in_flight < limit)
    }
}

#[derive(Debug)]
struct State {
    main: Pool,
    /// For the routes that have stopped answering. Their requests never queue.
    aside: Pool,
    routes: Routes,
    /// A waiter is answered with whether it was given a slot.
    queue: Queue<(), bool>,
    /// Slots given to waiters that have yet to take them.
    granted: u64,
    ceiling: Option<u64>,
    max_wait: Duration,
    rng: fastrand::Rng,
    is_closed: bool,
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
            main: Pool { epoch: 1, ..Pool::default() },
            aside: Pool::default(),
            routes: Routes::default(),
            queue: Queue::default(),
            granted: 0,
            ceiling: max_concurrency.map(u64::from),
            max_wait,
            rng: fastrand::Rng::with_seed(seed),
            is_closed: false,
            admitted: 0,
            shed: 0,
            joined: 0,
            last_empty: Moment::ZERO,
            least_urgent: (0, Moment::ZERO),
        })))
    }

    /// A request arrives for a route. `priority`, from 0 to 7, is asked only if it has to wait.
    pub fn enter(&self, route: u32, priority: impl FnOnce() -> u8, now: Moment) -> Entry {
        self.with(|state| {
            state.set_stuck_routes_aside(route, now);
            if state.is_closed {
                state.refuse(route, now)
            } else if state.routes.is_aside(route) {
                state.enter_aside(route, now)
            } else if state.has_room() {
                state.main.in_flight += 1;
                state.admit(route, now)
            } else {
                state.join(route, priority().min(Rank::LEAST_URGENT), now)
            }
        })
    }

    /// Looks for a waiter's answer. `is_late` says that its deadline has passed.
    pub fn poll(&self, waiting: Waiting, waker: &Waker, is_late: bool, now: Moment) -> Entry {
        self.with(|state| {
            if !is_late && state.queue.renew(waiting.rank, waker) {
                return Entry::Queued(waiting);
            }
            match state.collect(waiting.rank) {
                Some(true) => state.admit(waiting.route, now),
                None if state.may_overrun() => {
                    state.main.in_flight += 1;
                    state.admit(waiting.route, now)
                }
                Some(false) | None => state.refuse(waiting.route, now),
            }
        })
    }

    /// Gives up a place in the queue, and any slot that it was granted meanwhile.
    pub fn leave(&self, waiting: Waiting) {
        self.with(|state| {
            state.main.in_flight -= u64::from(state.collect(waiting.rank) == Some(true));
        });
    }

    /// Learns from a request. It keeps its slot.
    pub fn report(&self, permit: Permit, ending: Ending, now: Moment) {
        let Permit { at, number, level, route, epoch } = permit;
        let sample = Sample { number, ending, latency: now.secs_since(at), level };
        self.with(|state| {
            let is_back = state.routes.on_result(route, ending == Ending::Answered, now - at, now);
            let pools = [(&mut state.main, state.granted), (&mut state.aside, 0)];
            if let Some((pool, granted)) = pools.into_iter().find(|it| it.0.epoch == epoch) {
                pool.governor.on_result(sample, pool.in_flight.saturating_sub(granted), now);
            }
            if is_back {
                state.recount();
            }
        });
    }

    /// Frees the slot of a request that was admitted for this route.
    pub fn release(&self, route: u32) {
        self.with(|state| match state.routes.on_release(route) {
            true => state.aside.in_flight -= 1,
            false => state.main.in_flight -= 1,
        });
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
            in_flight: state.main.in_flight + state.aside.in_flight,
            queued: state.queue.len() as u64,
            limit: state.limit(),
        })
    }

    /// Makes a change, then hands any free slots to waiters, so that no newcomer finds room
    /// ahead of them.
    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut state);
        state.serve_queue();
        let to_wake = std::mem::take(&mut state.queue.to_wake);
        drop(state);
        to_wake.into_iter().for_each(Waker::wake);
        result
    }
}

impl State {
    fn limit(&self) -> Option<u64> {
        self.ceiling.into_iter().chain(self.main.governor.limit()).min()
    }

    fn is_under_ceiling(&self) -> bool {
        self.ceiling.is_none_or(|most| self.main.in_flight + self.aside.in_flight < most)
    }

    fn has_room(&self) -> bool {
        self.is_under_ceiling() && self.main.has_room()
    }

    fn serve_queue(&mut self) {
        while let Some(rank) = self.queue.first().filter(|_| self.has_room()) {
            self.main.in_flight += 1;
            self.granted += 1;
            self.queue.answer(rank, true);
        }
    }

    /// Takes a waiter out of the queue, with its answer if it has one.
    fn collect(&mut self, rank: Rank) -> Option<bool> {
        self.queue.remove(rank);
        self.queue.collect(rank).inspect(|&is_granted| self.granted -= u64::from(is_granted))
    }

    fn set_stuck_routes_aside(&mut self, arriving: u32, now: Moment) {
        // They would fill the user's ceiling just the same, and are best kept in its queue.
        if !self.is_under_ceiling() {
            return;
        }
        if self.routes.set_aside(arriving, self.main.in_flight, now) {
            // What it had learned was of them.
            self.main = Pool {
                in_flight: self.main.in_flight,
                epoch: self.main.epoch + 1,
                ..Pool::default()
            };
            self.recount();
            self.serve_queue();
        }
    }

    fn recount(&mut self) {
        let all = self.main.in_flight + self.aside.in_flight;
        self.aside.in_flight = self.routes.in_flight_aside();
        self.main.in_flight = all - self.aside.in_flight;
    }

    fn enter_aside(&mut self, route: u32, now: Moment) -> Entry {
        let aside = &mut self.aside;
        let is_full = !aside.has_room() && {
            aside.governor.on_full(aside.in_flight, now);
            aside.governor.insists()
        };
        if is_full || !self.is_under_ceiling() {
            return self.refuse(route, now);
        }
        self.main.in_flight += 1;
        self.admit(route, now)
    }

    /// A limit that is not yet proven only delays: what would be shed runs instead.
    fn may_overrun(&self) -> bool {
        self.is_under_ceiling() && !self.main.governor.insists()
    }

    fn pool(&mut self, route: u32) -> &mut Pool {
        if self.routes.is_aside(route) { &mut self.aside } else { &mut self.main }
    }

    /// The request has a slot in the main pool, which it may trade for one in its route's.
    fn admit(&mut self, route: u32, now: Moment) -> Entry {
        self.admitted += 1;
        self.main.in_flight -= 1;
        self.routes.on_admit(route, now);
        let pool = self.pool(route);
        pool.in_flight += 1;
        pool.admitted += 1;
        let level = pool.governor.on_admit(pool.admitted, pool.in_flight, now);
        Entry::Admitted(Permit { at: now, number: pool.admitted, level, route, epoch: pool.epoch })
    }

    fn refuse(&mut self, route: u32, now: Moment) -> Entry {
        self.shed += 1;
        self.pool(route).governor.on_shed(now);
        Entry::Shed(Duration::from_millis(self.rng.u64(RETRY_AFTER_MS)))
    }

    fn join(&mut self, route: u32, priority: u8, now: Moment) -> Entry {
        self.main.governor.on_full(self.main.in_flight, now);
        if (self.max_wait.is_zero() || self.queue.len() >= MOST_KEPT) && self.may_overrun() {
            self.main.in_flight += 1;
            return self.admit(route, now);
        }
        if self.max_wait.is_zero() {
            return self.refuse(route, now);
        }
        if self.queue.len() >= MOST_KEPT {
            let Some(last) = self.queue.last().filter(|last| last.priority() > priority) else {
                return self.refuse(route, now);
            };
            self.queue.answer(last, false);
        }
        let deadline = now + self.longest_wait(priority, now);
        self.joined += 1;
        let rank = Rank::new(priority, true, self.joined);
        self.queue.push(rank, (), Waker::noop());
        Entry::Queued(Waiting { rank, deadline, route })
    }

    /// How long a request that joins now may wait.
    fn longest_wait(&mut self, priority: u8, now: Moment) -> Duration {
        if self.queue.is_empty() {
            self.last_empty = now;
        }
        let (least, seen) = self.least_urgent;
        if priority >= least || now - seen > self.max_wait {
            self.least_urgent = (priority, now);
            // A limit that cannot shed would only let the request through sooner.
            let may_shed = !self.may_overrun();
            if may_shed && now - self.last_empty > self.max_wait {
                return self.max_wait / STANDING_DIVISOR;
            }
        }
        self.max_wait
    }
}
