//! The one decision to send, and all the state behind a line's lock.

use std::task::Waker;

use fastrand::Rng;

use super::Target;
use super::breaker::Breaker;
use super::ceiling::Ceilings;
use super::fleet::{Link, Local};
use super::gate::Passed;
use super::health::Health;
use super::scope::{Report, Scope};
use super::scopes::{Scopes, counting};
use super::status::{Status, Totals};
use super::throttle::new_id;
use super::waiting::{Answer, Demand, Grant, Limit, Waiting};
use crate::limit::{Rank, Sent, Under};
use crate::retry::Situation;
use crate::types::{BreakerState, Class, Moment, Reason, Refusal, Settings, Snapshot};

/// Why an attempt cannot go now.
enum Blocked {
    /// Other calls may pass it.
    At(Limit, Moment),
    /// No call can go until then.
    Line(Moment),
    Refused(Refusal),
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
    /// Responses that are still arriving, and count as in flight.
    streams: u64,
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
            streams: 0,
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

    pub fn count_passed(&mut self, target: Target, passed: Passed) {
        let (Passed { started, succeeded }, totals) = (passed, &mut self.totals);
        totals.calls += started;
        totals.sent += started;
        totals.in_flight = (totals.in_flight + started).saturating_sub(succeeded);
        self.scopes.count_passed(target, passed, totals.sent);
        self.health.on_passed(started, succeeded, totals.sent, self.now);
        if succeeded > 0 {
            self.last_progress = self.now;
        }
    }

    /// The target whose calls may skip the lock, if nothing needs to see them one by one.
    pub fn healthy_target(&self) -> Option<Target> {
        let is_healthy = !self.ceilings.has_rate()
            && self.ceilings.max_concurrency.is_none()
            && self.closed.is_none()
            && !self.is_paused
            && self.waiting.queued() + self.waiting.sleeping() == 0;
        is_healthy
            .then(|| self.scopes.healthy_target(self.now))?
            .filter(|&it| self.health.is_good(it))
    }

    #[inline]
    pub fn take_wakers(&mut self) -> Vec<Waker> {
        if let Some(link) = &mut self.fleet {
            let wants_more = self.ceilings.has_rate() && self.waiting.queued() > 0;
            self.waiting.wakers().extend(link.driver_to_tell(wants_more));
        }
        std::mem::take(self.waiting.wakers())
    }

    // Sending.

    /// Fails if every such call is being turned away.
    #[inline(always)]
    pub fn check_open(&self, target: Target) -> Result<(), Refusal> {
        let refusal = self.closed.map(Refusal::from);
        refusal.or_else(|| self.health.refusal(target, self.now)).map_or(Ok(()), Err)
    }

    /// Fails if the attempt is not worth queueing.
    #[inline(always)]
    pub fn admit(
        &mut self,
        demand: &mut Demand,
        cost_is_declared: bool,
        settings: &Settings,
    ) -> Result<(), Refusal> {
        let (mut target, cost, now) = (demand.target(), demand.cost, self.now);
        if !self.scopes.admit(&mut target, settings.max_keys as usize, now) {
            return Err(Reason::TooManyKeys.into());
        }
        demand.route = target.route;
        if self.fleet.is_some() {
            for id in [target.key, self.scopes.place(target, now).home, target.id()] {
                let (scope, link) = (self.scopes.get(target, id), self.fleet.as_mut());
                if link.is_some_and(|link| link.on_call(id, scope, now, &mut self.rng)) {
                    self.reconsider(id);
                }
            }
        }
        let fits = !cost_is_declared
            || (cost as f64 <= self.ceilings.cost.burst()
                && self.home(target).pacing.can_ever_afford(cost));
        if fits { Ok(()) } else { Err(Reason::TooLarge.into()) }
    }

    /// When a retry after a failure can be paid for, if nothing more succeeds.
    pub fn funded_at(&self, target: Target) -> Moment {
        self.health.funded_at(target, self.now)
    }

    /// Nothing counts a family's attempts, so the line's stand in for them.
    fn in_flight_under_guard(&self, target: Target) -> u64 {
        match self.health.id(target) == target.id() {
            true => self.scopes.in_flight_on_route(target),
            false => self.totals.in_flight,
        }
    }

    /// A drain goes one at a time, so an open stream must not be that one.
    #[inline]
    fn seen_by_guards(&self, target: Target, in_flight: u64) -> u64 {
        let is_draining = self.streams > 0 && self.health.guards(target).any(|it| it.is_draining());
        in_flight.saturating_sub(if is_draining { self.streams } else { 0 })
    }

    /// The scope that paces such calls.
    fn home(&mut self, target: Target) -> &mut Scope {
        self.scopes.get(target, self.scopes.place(target, self.now).home)
    }

    /// Sends without queueing, if nothing waits and every limit allows.
    #[inline(always)]
    pub fn try_send_now(&mut self, demand: &Demand) -> Option<Grant> {
        (self.waiting.queued() == 0).then(|| self.try_send(demand, Rank::FIRST).ok())?
    }

    /// Takes from every limit that the attempt is under, or from none.
    #[inline(always)]
    fn try_send(&mut self, demand: &Demand, rank: Rank) -> Result<Grant, Blocked> {
        let &Demand { cost, has_slot, needs_funds, .. } = demand;
        let (target, now) = (demand.target(), self.now);
        let check = |limit, ready: Moment| match self.waiting.first_at(limit) {
            // A cheap call must not starve a dear one that is ahead of it.
            Some(first) if first < rank => Err(Blocked::At(limit, Moment::NEVER)),
            _ if ready > now => Err(Blocked::At(limit, ready)),
            _ => Ok(()),
        };
        if let Some(guard) = self.health.route(target) {
            guard.breaker.refusal(now).map_or(Ok(()), |it| Err(Blocked::Refused(it)))?;
            let ready =
                guard.ready_at(self.seen_by_guards(target, self.in_flight_under_guard(target)));
            let fails_fast_at = guard.breaker.rides_out_until(now).unwrap_or(Moment::NEVER);
            check(Limit::Route(self.health.id(target)), ready.min(fails_fast_at))?;
        }
        let mut throttle = demand.throttle.as_ref().map(|it| (it, it.throttle.lock()));
        if let Some((throttled, state)) = &mut throttle {
            if state.is_closed() {
                return Err(Blocked::Refused(Reason::Closed.into()));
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
            check(Limit::Budget, self.health.funded_at(target, now))?;
        }
        let place = self.scopes.place(target, now);
        if let Some(id) = place.other {
            let ready = self.scopes.get(target, id).due_at(cost);
            if ready > now {
                return Err(Blocked::At(Limit::Scope(id), ready));
            }
        }
        check(Limit::Scope(place.home), self.scopes.get(target, place.home).ready_at(cost))?;
        if let Some(ready) = place.tests_at {
            check(Limit::Test(target.key), ready)?;
        }
        let in_flight = self.totals.in_flight;
        if self.is_paused || self.ceilings.max_concurrency.is_some_and(|most| in_flight >= most) {
            return Err(Blocked::Line(Moment::NEVER));
        }
        let ready = self
            .health
            .origin
            .ready_at(self.seen_by_guards(target, in_flight))
            .max(self.ceilings.ready_at(cost));
        if ready > now {
            return Err(Blocked::Line(ready));
        }

        let slot = throttle.and_then(|(it, mut state)| it.take(&mut state, has_slot, now));
        self.ceilings.take(cost, now);
        self.totals.sent += 1;
        self.totals.in_flight += 1;
        let mut sent = Sent { number: self.totals.sent, at: Some(now), ..Sent::UNRECORDED };
        self.health.on_send(target, &mut sent, needs_funds, now);
        let counting = self.scopes.on_send(target, &place, (&mut sent, cost), now);
        if let Some(link) = &mut self.fleet {
            for id in counting.into_iter().flatten() {
                link.on_send(id, self.scopes.get(target, id), cost, now);
            }
        }
        Ok(Grant { target, sent, slot })
    }

    /// Answers every waiter that can be answered, and arranges to be called when the next can.
    #[inline]
    pub fn dispatch(&mut self, polling: Option<Rank>) {
        if self.waiting.queued() > 0 {
            self.serve_queue(polling);
        }
    }

    fn serve_queue(&mut self, polling: Option<Rank>) {
        let (now, mut due) = (self.now, Moment::NEVER);
        self.waiting.reconsider(Limit::Budget, now);
        while let Some((rank, demand)) = self.waiting.next(now).filter(|_| self.closed.is_none()) {
            match self.try_send(&demand, rank) {
                Ok(grant) => self.dequeue(rank, Some(Answer::Granted(Box::new(grant)))),
                Err(Blocked::At(limit, until)) => self.waiting.defer(&demand, limit, until, now),
                Err(Blocked::Refused(refusal)) => self.refuse(rank, refusal),
                Err(Blocked::Line(until)) => {
                    due = until;
                    break;
                }
            }
        }
        let origin = &self.health.origin.breaker;
        let fails_fast_at = origin.rides_out_until(now).unwrap_or(Moment::NEVER);
        if let Some(refusal) = self.closed.map(Refusal::from).or_else(|| origin.refusal(now)) {
            while let Some(rank) = self.waiting.least_urgent() {
                self.refuse(rank, refusal);
            }
        }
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
        self.scopes.count_queued(demand.target(), 1);
        let home = self.scopes.place(demand.target(), self.now).home;
        self.waiting.push(rank, demand, home, waker, self.now);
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
    pub fn forecast(&mut self, rank: Rank) -> (Moment, Moment) {
        let Some(demand) = self.waiting.demand(rank).cloned() else {
            return (self.now, self.now);
        };
        let (target, Demand { cost, throttle, .. }) = (demand.target(), demand);
        let (held_until, due) = self.times_of(target, cost);
        let under_ceilings = self.ceilings.ready_at(cost);
        let throttled = throttle.as_ref().map(|it| it.ready_at(&it.throttle.lock()));
        // Only the reply to some other attempt could bring a pace or a quota forward.
        let home = self.scopes.place(target, self.now).home;
        let is_next = self.waiting.first_at(Limit::Scope(home)) == Some(rank);
        let is_quiet = self.scopes.get(target, home).traffic.in_flight == 0;
        let certain = [
            held_until.or(Some(due).filter(|_| is_next && is_quiet)),
            Some(under_ceilings).filter(|_| self.totals.in_flight == 0),
            throttled,
        ];
        let earliest = certain.into_iter().max().flatten().unwrap_or_default();
        let probes = self.health.guards(target).filter_map(|guard| guard.breaker.next_probe());
        let probe = probes.max().unwrap_or_default();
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
        self.scopes.count_queued(demand.target(), -1);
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

    #[inline(always)]
    pub fn learn(&mut self, report: &Report<'_>) {
        let (target, last_sent, now) = (report.target, self.totals.sent, self.now);
        let in_flight = [self.totals.in_flight, self.in_flight_under_guard(target)]
            .map(|it| self.seen_by_guards(target, it));
        if self.health.on_reply(report, in_flight, last_sent, now, &mut self.rng) {
            self.waiting.reconsider_routes(now);
        }
        self.totals.in_flight = self.totals.in_flight.saturating_sub(1);
        let learned = self.scopes.on_reply(report, last_sent, now, &mut self.rng);
        if let Some(link) = &mut self.fleet {
            for id in learned.scopes.into_iter().flatten() {
                link.on_reply(id, report, self.scopes.get(target, id), now);
            }
        }
        let has_progressed = matches!(report.verdict.class, Class::Success | Class::Permanent);
        if has_progressed {
            self.last_progress = now;
        }
        if self.waiting.queued() == 0 {
            return;
        }
        if let Some(moved) = learned.moved {
            self.waiting.regroup(
                target.key,
                moved.route(),
                |it| self.scopes.place(it, now).home,
                now,
            );
        }
        self.reconsider_after(target, report.sent);
        for id in learned.scopes.into_iter().flatten() {
            self.reconsider(id);
            if has_progressed {
                self.waiting.note_progress(Limit::Scope(id), now);
                self.waiting.note_progress(Limit::Route(self.health.id(target)), now);
            }
        }
    }

    pub fn situation(&mut self, target: Target, cost: u64) -> Situation {
        let (now, scope) = (self.now, self.home(target));
        let others_go_at = (scope.queued > 0).then(|| scope.due_at(cost));
        let newest_success_in_scope = scope.newest_success;
        let any =
            |is: &dyn Fn(&Breaker) -> bool| self.health.guards(target).any(|it| is(&it.breaker));
        Situation {
            now,
            last_sent: self.totals.sent,
            newest_success: self.health.newest_success(),
            newest_success_in_scope,
            has_faulty_calls: self.health.has_faulty_calls(now),
            is_breaker_open: any(&|breaker| breaker.next_probe().is_some()),
            is_riding_out: any(&|breaker| breaker.rides_out_until(now).is_some()),
            is_ramping_up: any(&|breaker| breaker.is_ramping_up(now)),
            others_go_at,
        }
    }

    /// A call has failed to its end while others passed.
    pub fn note_faulty_call(&mut self) {
        self.health.note_faulty_call(self.now);
    }

    /// The end of the server's wait on such a call, and when its pace next allows this cost.
    pub fn times_of(&mut self, target: Target, cost: u64) -> (Option<Moment>, Moment) {
        let (now, place) = (self.now, self.scopes.place(target, self.now));
        let other = place.other.and_then(|id| self.scopes.get(target, id).held_until(now));
        let scope = self.scopes.get(target, place.home);
        (scope.held_until(now).max(other), scope.due_at(cost))
    }

    /// An attempt was dropped before it had a result.
    pub fn abandon(&mut self, target: Target, sent: &Sent) {
        self.health.on_abandon(target, sent, self.now);
        self.end(target, sent);
    }

    /// An attempt that had begun sent nothing.
    pub fn unsend(&mut self, target: Target, sent: Option<Sent>, is_retry: bool) {
        self.totals.unsent += 1;
        self.totals.retries -= u64::from(is_retry);
        self.abandon(target, &sent.unwrap_or(Sent::UNRECORDED));
    }

    pub fn give_back(&mut self, Grant { target, sent, slot }: Grant) {
        self.waiting.wakers().extend(slot.into_iter().flat_map(|mut slot| slot.release()));
        self.unsend(target, Some(sent), false);
        self.dispatch(None);
    }

    /// Takes one more slot, if a limit on them is in force.
    pub fn occupy(&mut self, target: Target) -> Option<(Target, Under)> {
        let learned = || self.health.guards(target).find_map(|guard| guard.concurrency());
        self.ceilings.max_concurrency.or_else(learned)?;
        self.totals.in_flight += 1;
        self.streams += 1;
        Some(self.scopes.occupy(target, self.now))
    }

    pub fn vacate(&mut self, target: Target, under: Under) {
        self.streams -= 1;
        self.end(target, &Sent { under, ..Sent::UNRECORDED });
    }

    fn end(&mut self, target: Target, sent: &Sent) {
        self.totals.in_flight = self.totals.in_flight.saturating_sub(1);
        self.scopes.on_end(target, sent);
        if self.waiting.queued() > 0 {
            self.reconsider_after(target, sent);
        }
    }

    /// Looks again at whatever may have waited for this send to end.
    fn reconsider_after(&mut self, target: Target, sent: &Sent) {
        for family in self.health.families() {
            self.waiting.reconsider(Limit::Route(family), self.now);
        }
        let scopes = counting(target, sent.under).into_iter().flatten().map(Limit::Scope);
        let guards = [target.id(), target.family_id()].map(Limit::Route);
        let route = guards.into_iter().filter(|_| target.route != 0);
        let test = sent.is_test.then_some(Limit::Test(target.key));
        scopes.chain(route).chain(test).for_each(|it| self.waiting.reconsider(it, self.now));
    }

    /// A scope's limits have changed. Wakes any waiter that cannot afford a new hold on it.
    fn reconsider(&mut self, id: u64) {
        self.waiting.reconsider(Limit::Scope(id), self.now);
        if let Some(key) = self.scopes.outlasts_a_waiter(id, self.now) {
            self.waiting.wake_key(key);
        }
    }

    /// A waiter gives up then.
    pub fn note_give_up(&mut self, target: Target, at: Moment) {
        for id in [target.key, self.scopes.place(target, self.now).home] {
            self.scopes.get(target, id).note_give_up(at);
        }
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
            && !self.health.origin.breaker.guards(self.now)
            && !self.health.routes().any(|(_, guard)| guard.breaker.guards(self.now))
            && self.ceilings.are_rested(self.now)
            && self
                .scopes
                .iter()
                .all(|(.., it)| !it.is_busy(self.now) && !it.is_under_wait(self.now))
    }

    pub fn snapshot(&mut self) -> Snapshot {
        let Self { now, waiting, scopes, health, ceilings, is_paused, .. } = self;
        let status = Status { now: *now, waiting, scopes, health, ceilings, is_paused: *is_paused };
        status.snapshot(&mut self.totals)
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.health.configure(settings);
        self.ceilings.configure(settings, self.now);
        self.waiting.reconsider_routes(self.now);
    }

    pub fn ceilings(&mut self) -> &mut Ceilings {
        &mut self.ceilings
    }

    pub fn breaker_state(&self) -> BreakerState {
        self.health.breaker().state()
    }

    pub fn open_breaker(&mut self) {
        self.health.origin.breaker.force_open();
    }

    pub fn reset_breakers(&mut self) {
        self.health.reset(self.now);
        self.waiting.reconsider_routes(self.now);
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
