//! Everything behind a line's lock, and the choice of which call goes next.

use std::collections::BTreeMap;
use std::task::Waker;

use fastrand::Rng;

use crate::breaker::{Breaker, Changes, Evidence};
use crate::bucket::Bucket;
use crate::budget::Budget;
use crate::ceiling::Ceiling;
use crate::concurrency::{Concurrency, Load};
use crate::fleet::Link;
use crate::gate::Passed;
use crate::gave_up::Refusal;
use crate::lanes::Lanes;
use crate::queue::{PRIORITIES, Place, Queue, Rank};
use crate::recent::Recent;
use crate::ticket::Ticket;
use crate::{Class, Moment, Profile, Reason, Settings, Snapshot, Verdict};

/// One attempt's result, with what its call knows about it.
pub(crate) struct Report<'a> {
    pub key: u64,
    pub cost: u64,
    pub ticket: &'a Ticket,
    pub verdict: &'a Verdict,
    pub evidence: Evidence,
    /// The share of its timeout that the attempt used.
    pub timeout_used: f64,
}

#[derive(Debug)]
pub(crate) struct State {
    /// Never goes back, whatever the clock does.
    pub now: Moment,
    pub gate_is_open: bool,
    pub is_closed: bool,
    /// What calls are told once it is closed.
    closed_for: Reason,
    pub is_paused: bool,
    pub rng: Rng,
    pub lanes: Lanes,
    pub queue: Queue,
    pub breaker: Breaker,
    pub breaker_changes: Changes,
    pub budget: Budget,
    pub concurrency: Concurrency,
    pub cost_ceiling: Option<Bucket>,
    pub fleet: Option<Box<Link>>,
    pub max_concurrency: Option<u64>,
    /// The counters; the other fields are filled in by `snapshot`.
    pub totals: Snapshot,
    /// Turns in which nothing was sent. `totals` keeps them, since it numbers the tickets.
    pub handed_back: u64,
    /// When an attempt last got a final answer, good or bad, so that the queue moved for good.
    pub last_progress: Moment,
    /// The wakers of sleeping calls, by the sleep's end and their arrival. Only closing wakes them.
    pub sleepers: BTreeMap<(Moment, u64), Waker>,
    pub recent: Recent,
    /// The number of the latest send known to have succeeded.
    pub newest_success: u64,
    arrivals: u64,
    fails_fast: bool,
    has_budget: bool,
}

impl State {
    pub fn new(settings: &Settings, seed: u64) -> Self {
        Self {
            now: Moment::ZERO,
            gate_is_open: false,
            is_closed: false,
            closed_for: Reason::Closed,
            is_paused: false,
            rng: Rng::with_seed(seed),
            lanes: Lanes::default(),
            queue: Queue::default(),
            breaker: Breaker::new(settings.breaker, settings.ramps_up),
            breaker_changes: Changes::default(),
            budget: Budget::new(),
            concurrency: Concurrency::default(),
            cost_ceiling: settings
                .cost_rate
                .map(|rate| Bucket::full(rate.count, rate.as_per_second())),
            fleet: None,
            max_concurrency: settings.max_concurrency.map(u64::from),
            totals: Snapshot::default(),
            handed_back: 0,
            last_progress: Moment::ZERO,
            sleepers: BTreeMap::new(),
            recent: Recent::default(),
            newest_success: 0,
            arrivals: 0,
            fails_fast: settings.profile == Profile::Standard,
            has_budget: settings.budget,
        }
    }

    pub fn reconfigure(&mut self, old: &Settings, new: &Settings) {
        let Self { breaker, cost_ceiling, max_concurrency, fails_fast, has_budget, .. } =
            Self::new(new, 0);
        (self.max_concurrency, self.fails_fast, self.has_budget) =
            (max_concurrency, fails_fast, has_budget);
        if new.breaker != old.breaker {
            self.breaker = breaker;
        }
        let level = self.cost_ceiling.map_or(f64::INFINITY, |bucket| bucket.level(self.now));
        self.cost_ceiling = cost_ceiling
            .map(|full| Bucket::new(full.size, full.per_second, level.min(full.size), self.now));
    }

    /// Moves the time on, and counts it for every call that waited through it.
    pub fn advance_to(&mut self, now: Moment) {
        let waiting = self.queue.unserved() + self.totals.sleeping;
        let waited = (now - self.now).saturating_mul(waiting.try_into().unwrap_or(u32::MAX));
        self.totals.waited = self.totals.waited.saturating_add(waited);
        self.now = self.now.max(now);
    }

    pub fn close(&mut self, reason: Reason) {
        (self.is_closed, self.closed_for) = (true, reason);
        self.queue.to_wake.extend(std::mem::take(&mut self.sleepers).into_values());
    }

    pub fn end_sleep(&mut self, rank: Rank, until: Moment) {
        self.totals.sleeping -= 1;
        self.sleepers.remove(&(until, rank.arrival));
    }

    /// The key whose calls may skip the lock, if nothing needs to see them one by one.
    pub fn healthy_key(&self) -> Option<u64> {
        let is_healthy = self.newest_success > 0
            && !self.is_closed
            && !self.is_paused
            && self.queue.is_empty()
            && self.totals.sleeping == 0
            && self.max_concurrency.is_none()
            && self.cost_ceiling.is_none()
            && self.breaker.is_healthy()
            && self.concurrency.is_healthy()
            && !self.lanes.home.pacing.weighs_calls()
            && self.lanes.home.is_healthy();
        self.lanes.sole_key().filter(|_| is_healthy)
    }

    pub fn count_passed(&mut self, passed: Passed) {
        let totals = &mut self.totals;
        totals.calls += passed.started;
        totals.attempts += passed.started;
        totals.in_flight = (totals.in_flight + passed.started).saturating_sub(passed.succeeded);
        self.lanes.home.count_passed(passed, self.now);
        if passed.started > 0 {
            self.breaker.on_unnumbered_sends();
        }
        if passed.succeeded > 0 {
            self.budget.deposit(passed.succeeded, self.now);
            self.last_progress = self.now;
            self.newest_success = totals.attempts;
        }
    }

    pub fn new_rank(&mut self, priority: u8, queued_from_start: bool) -> Rank {
        self.arrivals += 1;
        let priority = priority.min(PRIORITIES as u8 - 1);
        Rank { priority, queued_from_start, arrival: self.arrivals }
    }

    /// Why every call is being turned away, if it is.
    pub fn blanket_refusal(&self) -> Option<Refusal> {
        if self.is_closed {
            return Some(self.closed_for.into());
        }
        let probe =
            self.breaker.next_probe().filter(|&probe| self.fails_fast && probe > self.now)?;
        Some(Refusal { reason: Reason::BreakerOpen, retry_after: self.now.until(probe) })
    }

    /// Pays for a retry after a failure, or says when it can.
    pub fn fund_retry(&mut self) -> Result<(), Moment> {
        let is_free = !self.has_budget || self.breaker.is_rationing();
        if is_free { Ok(()) } else { self.budget.withdraw(self.now) }
    }

    /// Takes from every limit that all keys share, or from none and says when to try again.
    /// The call's lane must be ready.
    pub fn try_send(&mut self, key: u64, cost: u64, ceiling: &Ceiling) -> Result<Ticket, Moment> {
        let (now, in_flight) = (self.now, self.totals.in_flight);
        if self.is_paused {
            return Err(Moment::NEVER);
        }
        // A probe must get through even when hung attempts fill the learned limit.
        let learned = self.concurrency.limit().filter(|_| self.breaker.next_probe().is_none());
        if [self.max_concurrency, learned].into_iter().flatten().any(|limit| in_flight >= limit) {
            return Err(Moment::NEVER);
        }
        let affordable = self.cost_ceiling.map(|bucket| bucket.ready_at(cost as f64));
        let ready = affordable.max(self.breaker.next_probe()).unwrap_or_default();
        let ready = ready.max(self.breaker.ramp_ready_at(in_flight));
        if ready > now {
            return Err(ready);
        }
        ceiling.take(now)?;
        if let Some(bucket) = &mut self.cost_ceiling {
            // Only an estimate can be larger than the bucket, and a wild one must not stop the line.
            bucket.take((cost as f64).min(bucket.size), now);
        }
        self.totals.attempts += 1;
        self.totals.in_flight += 1;
        let mut ticket =
            Ticket { number: self.totals.attempts, sent_at: Some(now), ..Ticket::default() };
        self.breaker.on_send(&mut ticket, now);
        self.lanes.get(key).on_send(&mut ticket, cost, now);
        self.fleet_on_send(key, cost);
        Ok(ticket)
    }

    /// Answers every waiter that can be answered, and arranges to be called when the next can.
    pub fn dispatch(&mut self, ceiling: &Ceiling, polling: Option<Place>) {
        let now = self.now;
        let mut due = Moment::NEVER;
        while let Some(place) = self.queue.first_unfunded() {
            if let Err(funded) = self.fund_retry() {
                due = funded;
                break;
            }
            self.queue.fund(place, &mut self.lanes, now);
        }
        while let Some((place, key, cost)) = self.queue.next_ready(&mut self.lanes, now) {
            if self.is_closed {
                break;
            }
            match self.try_send(key, cost, ceiling) {
                Ok(ticket) => self.queue.answer(place, Ok(ticket), &mut self.lanes, now),
                Err(ready) => {
                    due = due.min(ready);
                    break;
                }
            }
        }
        if let Some(refusal) = self.blanket_refusal() {
            while let Some(place) = self.queue.least_urgent() {
                self.queue.answer(place, Err(refusal), &mut self.lanes, now);
            }
        }
        self.queue.set_alarm(due.min(self.queue.next_lane_due()), polling, now);
    }

    pub fn occupy(&mut self, key: u64) {
        self.totals.in_flight += 1;
        self.lanes.get(key).traffic.in_flight += 1;
    }

    pub fn vacate(&mut self, key: u64) {
        self.totals.in_flight = self.totals.in_flight.saturating_sub(1);
        let lane = self.lanes.get(key);
        lane.traffic.in_flight = lane.traffic.in_flight.saturating_sub(1);
        self.queue.refile(key, lane, self.now);
    }

    /// An attempt was dropped before it had a result.
    pub fn abandon(&mut self, key: u64, ticket: &Ticket) {
        self.vacate(key);
        self.breaker.on_neutral(ticket, self.now);
    }

    pub fn learn(&mut self, report: &Report<'_>) {
        let Report { key, ticket, verdict, evidence, timeout_used, .. } = *report;
        let (now, class) = (self.now, verdict.class);
        let load = match class {
            Class::Success => Some(Load::Carried { timeout_used }),
            Class::Overloaded => Some(Load::TooMuch),
            Class::TimedOut => Some(Load::TimedOut),
            _ => None,
        };
        // A wave of timeouts opens the breaker part way through, and all of it shows the load.
        let is_in_wave = class == Class::TimedOut && !ticket.is_probe;
        let is_current =
            (is_in_wave || self.breaker.next_probe().is_none()) && !self.breaker.is_late(ticket);
        if let Some(load) = load.filter(|_| is_current) {
            self.concurrency.on_result(
                ticket,
                load,
                self.totals.in_flight,
                self.totals.attempts,
                self.breaker.is_rationing(),
            );
        }
        self.vacate(key);
        if class == Class::Success {
            self.newest_success = self.newest_success.max(ticket.number);
            self.budget.deposit(1, now);
            self.breaker.on_success(ticket, now);
        } else if class.is_failure() {
            let in_flight = self.totals.in_flight;
            self.breaker.on_failure(ticket, class, evidence, in_flight, now, &mut self.rng);
            if self.breaker.next_probe().is_some() && class != Class::TimedOut {
                // An outage says nothing about capacity.
                self.concurrency = Concurrency::default();
            }
        } else {
            self.breaker.on_neutral(ticket, now);
        }

        let lane = self.lanes.get(key);
        if matches!(class, Class::Success | Class::Permanent) {
            (self.last_progress, lane.stalled_since) = (now, now);
        }
        lane.on_reply(report, now, &mut self.rng);
        self.fleet_on_reply(report);
        self.refile_held(key);
    }

    /// Files a lane anew, and wakes any waiter that cannot afford a new hold on it.
    pub fn refile_held(&mut self, key: u64) {
        let (Some(lane), now) = (self.lanes.find(key), self.now) else { return };
        if lane.held_until(now).is_some_and(|until| until > lane.first_give_up) {
            lane.first_give_up = Moment::NEVER;
            self.queue.wake_lane(lane);
        }
        self.queue.refile(key, lane, now);
    }
}
