//! The one decision to send, and all the state behind a line's lock.

use std::task::Waker;

use fastrand::Rng;

use super::breaker::Breaker;
use super::ceiling::Ceilings;
use super::fleet::{Link, Local};
use super::gate::Passed;
use super::health::Health;
use super::scope::Report;
use super::scopes::Scopes;
use super::status::{Status, Totals};
use super::throttle::new_id;
use super::waiting::{Answer, Demand, Grant, Limit, Waiting};
use crate::limit::{Rank, Sent};
use crate::retry::Situation;
use crate::types::{Class, Moment, Reason, Refusal, Settings, Snapshot};

/// Why an attempt cannot go now.
enum Blocked {
    /// Other calls may pass it.
    At(Limit, Moment),
    /// No call can go until then.
    Line(Moment),
    Closed,
}

#[derive(Debug)]
pub(super) struct Scheduler {
    id: u32,
    /// Never goes back, whatever the clock does.
    now: Moment,
    rng: Rng,
    waiting: Waiting,
    scopes: Scopes,
    health: Health,
    ceilings: Ceilings,
    fleet: Option<Box<Link>>,
    totals: Totals,
    /// When an attempt last got a final answer, good or bad, so that the queue moved for good.
    last_progress: Moment,
    is_paused: bool,
    /// What calls are told, once the line is closed.
    closed: Option<Reason>,
}

impl Scheduler {
    pub fn new(settings: &Settings, seed: u64) -> Self {
        Self {
            id: new_id(),
            now: Moment::ZERO,
            rng: Rng::with_seed(seed),
            waiting: Waiting::default(),
            scopes: Scopes::default(),
            health: Health::new(settings),
            ceilings: Ceilings::new(settings),
            fleet: None,
            totals: Totals::default(),
            last_progress: Moment::ZERO,
            is_paused: false,
            closed: None,
        }
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn rng(&mut self) -> &mut Rng {
        &mut self.rng
    }

    // Taking and releasing the lock.

    pub fn advance_to(&mut self, now: Moment) {
        self.totals.count_waiting(self.waiting.unserved(), self.now, now);
        self.now = self.now.max(now);
    }

    pub fn count_passed(&mut self, key: u64, passed: Passed) {
        let (Passed { started, succeeded }, totals) = (passed, &mut self.totals);
        totals.calls += started;
        totals.sent += started;
        totals.in_flight = (totals.in_flight + started).saturating_sub(succeeded);
        self.scopes.get(key).count_passed(passed);
        self.health.on_passed(started, succeeded, totals.sent, self.now);
        if succeeded > 0 {
            self.last_progress = self.now;
        }
    }

    /// The key whose calls may skip the lock, if nothing needs to see them one by one.
    pub fn healthy_key(&self) -> Option<u64> {
        let is_healthy = !self.ceilings.has_rate()
            && self.ceilings.max_concurrency.is_none()
            && self.closed.is_none()
            && !self.is_paused
            && self.waiting.queued() + self.waiting.sleeping() == 0
            && self.health.is_good();
        is_healthy.then(|| self.scopes.healthy_key())?
    }

    pub fn take_wakers(&mut self) -> Vec<Waker> {
        if let Some(link) = &mut self.fleet {
            let wants_more = self.ceilings.has_rate() && self.waiting.queued() > 0;
            self.waiting.wakers().extend(link.driver_to_tell(wants_more));
        }
        std::mem::take(self.waiting.wakers())
    }

    // Sending.

    /// Fails if every call is being turned away.
    pub fn check_open(&self) -> Result<(), Refusal> {
        self.closed
            .map(Refusal::from)
            .or_else(|| self.health.breaker.refusal(self.now))
            .map_or(Ok(()), Err)
    }

    /// Fails if the attempt is not worth queueing.
    pub fn admit(
        &mut self,
        demand: &Demand,
        cost_is_declared: bool,
        settings: &Settings,
    ) -> Result<(), Refusal> {
        let (&Demand { key, cost, .. }, now) = (demand, self.now);
        let scope = self.scopes.admit(key, settings.max_keys as usize, now);
        let scope = scope.ok_or(Reason::TooManyKeys)?;
        let fits = cost as f64 <= self.ceilings.cost.burst() && scope.pacing.can_ever_afford(cost);
        if self.fleet.as_mut().is_some_and(|link| link.on_call(key, scope, now, &mut self.rng)) {
            self.reconsider(key);
        }
        if cost_is_declared && !fits { Err(Reason::TooLarge.into()) } else { Ok(()) }
    }

    /// When a retry after a failure can be paid for, if nothing more succeeds.
    pub fn funded_at(&self) -> Moment {
        self.health.funded_at(self.now)
    }

    /// Sends without queueing, if nothing waits and every limit allows.
    pub fn try_send_now(&mut self, demand: &Demand) -> Option<Grant> {
        (self.waiting.queued() == 0).then(|| self.try_send(demand, Rank::FIRST).ok())?
    }

    /// Takes from every limit that the attempt is under, or from none.
    fn try_send(&mut self, demand: &Demand, rank: Rank) -> Result<Grant, Blocked> {
        let (&Demand { key, cost, has_slot, needs_funds, .. }, now) = (demand, self.now);
        let check = |limit, ready: Moment| match self.waiting.first_at(limit) {
            // A cheap call must not starve a dear one that is ahead of it.
            Some(first) if first < rank => Err(Blocked::At(limit, Moment::NEVER)),
            _ if ready > now => Err(Blocked::At(limit, ready)),
            _ => Ok(()),
        };
        let mut throttle = demand.throttle.as_ref().map(|it| (it, it.throttle.lock()));
        if let Some((throttled, state)) = &mut throttle {
            if state.is_closed() {
                return Err(Blocked::Closed);
            }
            let id = throttled.throttle.id();
            let slot_at = if state.is_full() { Moment::NEVER } else { now };
            let slots = if has_slot { Ok(()) } else { check(Limit::ThrottleSlots(id), slot_at) };
            let checked = slots.and(check(Limit::ThrottleRate(id), throttled.ready_at(state)));
            if let (Err(_), Some(waker)) = (&checked, self.waiting.waker(rank)) {
                state.watch(self.id, waker);
            }
            checked?;
        }
        if needs_funds {
            check(Limit::Budget, self.health.funded_at(now))?;
        }
        let scope = self.scopes.get(key);
        check(Limit::Key(key), scope.ready_at(cost))?;
        let in_flight = self.totals.in_flight;
        if self.is_paused || self.ceilings.max_concurrency.is_some_and(|most| in_flight >= most) {
            return Err(Blocked::Line(Moment::NEVER));
        }
        let ready = self.health.ready_at(in_flight).max(self.ceilings.ready_at(cost));
        if ready > now {
            return Err(Blocked::Line(ready));
        }

        let slot = throttle.and_then(|(it, mut state)| it.take(&mut state, has_slot, now));
        self.ceilings.take(cost, now);
        self.totals.sent += 1;
        self.totals.in_flight += 1;
        let mut sent = Sent { number: self.totals.sent, at: Some(now), ..Sent::UNRECORDED };
        self.health.on_send(&mut sent, needs_funds, now);
        scope.on_send(&mut sent, cost, now);
        if let Some(link) = &mut self.fleet {
            link.on_send(key, scope, cost, now);
        }
        Ok(Grant { key, sent, slot })
    }

    /// Answers every waiter that can be answered, and arranges to be called when the next can.
    pub fn dispatch(&mut self, polling: Option<Rank>) {
        if self.waiting.queued() == 0 {
            return;
        }
        let (now, mut due) = (self.now, Moment::NEVER);
        self.waiting.reconsider(Limit::Budget, now);
        while let Some((rank, demand)) = self.waiting.next(now).filter(|_| self.closed.is_none()) {
            match self.try_send(&demand, rank) {
                Ok(grant) => self.dequeue(rank, Some(Answer::Granted(Box::new(grant)))),
                Err(Blocked::At(limit, until)) => self.waiting.defer(&demand, limit, until, now),
                Err(Blocked::Closed) => self.refuse(rank, Reason::Closed.into()),
                Err(Blocked::Line(until)) => {
                    due = until;
                    break;
                }
            }
        }
        if let Err(refusal) = self.check_open() {
            while let Some(rank) = self.waiting.least_urgent() {
                self.refuse(rank, refusal);
            }
        }
        let fails_fast_at = self.health.breaker.rides_out_until(now).unwrap_or(Moment::NEVER);
        self.waiting.set_alarm(due.min(fails_fast_at), polling, now);
    }

    // Queueing and sleeping.

    pub fn new_rank(&mut self, priority: u8, is_late: bool) -> Rank {
        self.waiting.new_rank(priority, is_late)
    }

    /// A place behind every call that is queued.
    pub fn last_rank(&mut self, priority: u8) -> Rank {
        let last = self.waiting.least_urgent().map_or(priority, Rank::priority);
        self.waiting.new_rank(priority.max(last), true)
    }

    /// Queues a call. Past a bound, the least urgent is refused.
    pub fn enqueue(&mut self, rank: Rank, demand: Demand, waker: &Waker, settings: &Settings) {
        let crowded =
            demand.throttle.as_ref().filter(|it| it.throttle.enqueue()).map(|_| demand.clone());
        self.scopes.get(demand.key).queued += 1;
        self.waiting.push(rank, demand, waker, self.now);
        if crowded.is_none() && self.waiting.queued() <= settings.max_queue as usize {
            return;
        }
        self.dispatch(Some(rank));
        let last = match crowded.filter(|_| self.waiting.demand(rank).is_some()) {
            Some(demand) => self.waiting.least_urgent_like(&demand),
            None if self.waiting.queued() <= settings.max_queue as usize => None,
            None => self.waiting.least_urgent(),
        };
        last.into_iter().for_each(|last| self.refuse(last, Reason::QueueFull.into()));
    }

    /// A queued call's answer, if it has one by now.
    pub fn poll(&mut self, rank: Rank) -> Option<Answer> {
        let throttle = self.waiting.demand(rank).and_then(|demand| demand.throttle.as_ref());
        // The throttle may be what woke it.
        if let Some((id, is_closed)) =
            throttle.map(|it| (it.throttle.id(), it.throttle.lock().is_closed()))
        {
            if is_closed {
                self.refuse(rank, Reason::Closed.into());
            }
            self.waiting.reconsider_throttle(id, self.now);
        }
        self.dispatch(Some(rank));
        self.waiting.collect(rank).or_else(|| {
            self.waiting.take_lapsed(self.now).into_iter().for_each(|grant| self.give_back(grant));
            self.waiting.collect(rank)
        })
    }

    /// When a queued call can go at the very earliest, and when it likely can.
    pub fn forecast(&self, rank: Rank) -> (Moment, Moment) {
        let Some(Demand { key, cost, throttle, .. }) = self.waiting.demand(rank) else {
            return (self.now, self.now);
        };
        let scope = self.scopes.peek(*key).expect("a scope with waiters is kept");
        let held_until = scope.held_until(self.now);
        let (due, under_ceilings) = (scope.due_at(*cost), self.ceilings.ready_at(*cost));
        let throttled = throttle.as_ref().map(|it| it.ready_at(&it.throttle.lock()));
        // Only the reply to some other attempt could bring a pace or a quota forward.
        let is_next = self.waiting.first_at(Limit::Key(*key)) == Some(rank);
        let certain = [
            held_until.or(Some(due).filter(|_| is_next && scope.traffic.in_flight == 0)),
            Some(under_ceilings).filter(|_| self.totals.in_flight == 0),
            throttled,
        ];
        let earliest = certain.into_iter().max().flatten().unwrap_or_default();
        let probe = self.health.breaker.next_probe().unwrap_or_default();
        (earliest, earliest.max(held_until.unwrap_or(due)).max(under_ceilings).max(probe))
    }

    /// Since when the queue has not moved for this call.
    pub fn stalled_since(&self, demand: &Demand) -> Moment {
        let own = self.waiting.stalled_since(demand, self.now);
        own.unwrap_or(Moment::NEVER).min(self.last_progress)
    }

    pub fn keep_waiting(&mut self, rank: Rank, waker: &Waker, since: Moment) -> (Moment, Moment) {
        self.waiting.keep_waiting(rank, waker, since, self.now)
    }

    /// A queued call leaves, with any answer that it has not collected.
    pub fn leave(&mut self, rank: Rank) {
        self.dequeue(rank, None);
        match self.waiting.collect(rank) {
            Some(Answer::Granted(grant)) => self.give_back(*grant),
            _ => self.dispatch(None),
        }
    }

    fn refuse(&mut self, rank: Rank, refusal: Refusal) {
        self.dequeue(rank, Some(Answer::Refused(refusal)));
    }

    fn dequeue(&mut self, rank: Rank, answer: Option<Answer>) {
        let Some(demand) = self.waiting.remove(rank, answer, self.now) else { return };
        self.scopes.get(demand.key).queued -= 1;
        if let Some(it) = &demand.throttle {
            it.throttle.dequeue();
            // It may have been the one that the throttle would wake.
            self.waiting.reconsider_throttle(it.throttle.id(), self.now);
        }
    }

    pub fn begin_sleep(&mut self) {
        self.waiting.begin_sleep();
    }

    /// Whether the sleep goes on.
    pub fn keep_sleeping(&mut self, rank: Rank, until: Moment, waker: &Waker) -> bool {
        let goes_on = until > self.now && self.closed.is_none();
        if goes_on {
            self.waiting.keep_sleeping(rank, until, waker);
        }
        goes_on
    }

    pub fn end_sleep(&mut self, rank: Rank, until: Moment) {
        self.waiting.end_sleep(rank, until);
    }

    // The end of an attempt.

    pub fn learn(&mut self, report: &Report<'_>) {
        let (key, now, rng) = (report.key, self.now, &mut self.rng);
        self.health.on_reply(report, self.totals.in_flight, self.totals.sent, now, rng);
        self.totals.in_flight = self.totals.in_flight.saturating_sub(1);
        let scope = self.scopes.get(key);
        scope.on_reply(report, now, rng);
        if let Some(link) = &mut self.fleet {
            link.on_reply(report, scope, now);
        }
        let has_progressed = matches!(report.verdict.class, Class::Success | Class::Permanent);
        if has_progressed {
            self.last_progress = now;
        }
        if scope.queued > 0 {
            self.reconsider(key);
            if has_progressed {
                self.waiting.note_progress(Limit::Key(key), now);
            }
        }
    }

    pub fn situation(&mut self, key: u64, cost: u64) -> Situation {
        let (scope, breaker) = (self.scopes.get(key), &self.health.breaker);
        Situation {
            now: self.now,
            last_sent: self.totals.sent,
            newest_success: self.health.newest_success(),
            newest_success_of_key: scope.newest_success,
            is_breaker_open: breaker.next_probe().is_some(),
            is_riding_out: breaker.rides_out_until(self.now).is_some(),
            is_ramping_up: breaker.is_ramping_up(self.now),
            others_go_at: (scope.queued > 0).then(|| scope.due_at(cost)),
        }
    }

    /// The end of the server's wait on a key, and when its pace next allows this cost.
    pub fn times_of(&mut self, key: u64, cost: u64) -> (Option<Moment>, Moment) {
        let scope = self.scopes.get(key);
        (scope.held_until(self.now), scope.due_at(cost))
    }

    /// An attempt was dropped before it had a result.
    pub fn abandon(&mut self, key: u64, sent: &Sent) {
        self.vacate(key);
        self.health.breaker.on_neutral(sent, self.now);
    }

    /// An attempt that had begun sent nothing.
    pub fn unsend(&mut self, key: u64, sent: Option<Sent>, is_retry: bool) {
        self.totals.unsent += 1;
        self.totals.retries -= u64::from(is_retry);
        self.abandon(key, &sent.unwrap_or(Sent::UNRECORDED));
    }

    pub fn give_back(&mut self, Grant { key, sent, slot }: Grant) {
        self.waiting.wakers().extend(slot.into_iter().flat_map(|mut slot| slot.release()));
        self.unsend(key, Some(sent), false);
        self.dispatch(None);
    }

    /// Takes one more slot, if a limit on them is in force.
    pub fn occupy(&mut self, key: u64) -> bool {
        let limit = self.ceilings.max_concurrency.or(self.health.learned_concurrency());
        self.totals.in_flight += u64::from(limit.is_some());
        self.scopes.get(key).traffic.in_flight += u64::from(limit.is_some());
        limit.is_some()
    }

    pub fn vacate(&mut self, key: u64) {
        self.totals.in_flight = self.totals.in_flight.saturating_sub(1);
        self.scopes.get(key).traffic.on_end();
        self.waiting.reconsider(Limit::Key(key), self.now);
    }

    /// A key's limits have changed. Wakes any waiter that cannot afford a new hold on it.
    fn reconsider(&mut self, key: u64) {
        self.waiting.reconsider(Limit::Key(key), self.now);
        if self.scopes.find(key).is_some_and(|scope| scope.outlasts_a_waiter(self.now)) {
            self.waiting.wake_key(key);
        }
    }

    /// A waiter of the key gives up then.
    pub fn note_give_up(&mut self, key: u64, at: Moment) {
        self.scopes.get(key).note_give_up(at);
    }

    // Counting and control.

    pub fn count_call(&mut self) {
        self.totals.calls += 1;
    }

    pub fn count_retry(&mut self) {
        self.totals.retries += 1;
    }

    pub fn count_give_up(&mut self) {
        self.totals.gave_up += 1;
    }

    pub fn is_idle(&self) -> bool {
        self.totals.in_flight == 0 && self.waiting.queued() + self.waiting.sleeping() == 0
    }

    /// Whether a new line in this one's place would let nothing through that this one holds back.
    pub fn can_be_forgotten(&self) -> bool {
        !self.is_paused
            && self.closed.is_none()
            && !self.health.breaker.guards(self.now)
            && self.ceilings.are_rested(self.now)
            && self
                .scopes
                .iter()
                .all(|(_, it)| !it.is_busy(self.now) && !it.is_under_wait(self.now))
    }

    pub fn snapshot(&mut self) -> Snapshot {
        let Self { now, waiting, scopes, health, ceilings, is_paused, .. } = self;
        let status = Status { now: *now, waiting, scopes, health, ceilings, is_paused: *is_paused };
        status.snapshot(&mut self.totals)
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.health.configure(settings);
        self.ceilings.configure(settings, self.now);
    }

    pub fn ceilings(&mut self) -> &mut Ceilings {
        &mut self.ceilings
    }

    pub fn breaker(&mut self) -> &mut Breaker {
        &mut self.health.breaker
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub fn close(&mut self, reason: Reason) {
        self.closed = Some(reason);
        self.waiting.wake_sleepers();
    }

    pub fn join_fleet(&mut self, link: Link) {
        self.fleet = Some(Box::new(link));
    }

    /// Lets the fleet read and steer the line.
    pub fn with_fleet<T>(&mut self, work: impl FnOnce(&mut Link, &mut Local) -> T) -> Option<T> {
        let Self { now, rng, waiting, scopes, ceilings, fleet, .. } = self;
        let (now, queued) = (*now, waiting.queued());
        let mut local = Local { now, rng, scopes, ceilings, queued, changed: Vec::new() };
        let result = work(fleet.as_mut()?, &mut local);
        local.changed.into_iter().for_each(|key| self.reconsider(key));
        Some(result)
    }
}
