//! What a line knows of its server's health, and whether a failure is its route's or the origin's.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::Target;
use super::breaker::Breaker;
use super::guard::Guard;
use super::scope::Report;
use crate::limit::Sent;
use crate::retry::Budget;
use crate::types::{BreakerRule, Class, Moment, Profile, Refusal, Settings};

/// Routes that fail this close together show trouble at the origin: two if one of them was the last
/// to succeed, and otherwise this many.
const TOGETHER: Duration = Duration::from_secs(5);
const MANY_ROUTES: usize = 6;
/// The most failing routes that are watched. The one that failed longest ago makes room.
const MOST_ROUTES: usize = 256;
/// After a call has failed to its end while others passed, more like it are expected for this long.
const FAULTY_CALLS_LAST: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct FailingRoute {
    guard: Guard,
    /// The line's latest send when the route began to fail, unless it has succeeded since.
    failing_after: Option<u64>,
    /// The same, at its latest failure.
    last_failed_after: u64,
    last_failed_at: Moment,
    /// It has gone on failing while other routes passed.
    is_alone: bool,
    family: u64,
}

#[derive(Debug)]
pub(super) struct Health {
    pub origin: Guard,
    routes: BTreeMap<u64, FailingRoute>,
    /// A rule that the user chose counts all of the line's failures together.
    tells_routes_apart: bool,
    is_bulk: bool,
    /// The latest failure that may be the origin's.
    latest: Option<u64>,
    last_to_succeed: Option<u64>,
    faulty_calls_until: Moment,
    budget: Budget,
    has_budget: bool,
    newest_success: u64,
}

impl Health {
    pub fn new(settings: &Settings) -> Self {
        let mut health = Self {
            origin: Guard::new(Breaker::default()),
            routes: BTreeMap::new(),
            tells_routes_apart: false,
            is_bulk: false,
            latest: None,
            last_to_succeed: None,
            faulty_calls_until: Moment::ZERO,
            budget: Budget::new(),
            has_budget: false,
            newest_success: 0,
        };
        health.configure(settings);
        health
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.origin.breaker.configure(settings);
        self.routes.values_mut().for_each(|route| route.guard.breaker.configure(settings));
        self.tells_routes_apart =
            matches!(settings.breaker, BreakerRule::Default | BreakerRule::Off);
        self.routes.retain(|_, _| self.tells_routes_apart);
        self.is_bulk = settings.profile == Profile::Bulk;
        self.has_budget = settings.budget;
    }

    pub fn reset(&mut self, now: Moment) {
        self.origin.breaker.close(now);
        self.routes.values_mut().for_each(|route| route.guard.breaker.close(now));
    }

    /// Whether nothing here needs to see the target's attempts one by one.
    pub fn is_good(&self, target: Target) -> bool {
        self.newest_success > 0 && self.origin.is_healthy() && self.route(target).is_none()
    }

    /// The number of the latest send known to have succeeded.
    pub fn newest_success(&self) -> u64 {
        self.newest_success
    }

    /// The guard of a route that has been failing.
    #[inline]
    pub fn route(&self, target: Target) -> Option<&Guard> {
        self.routes.get(&self.id(target)).map(|route| &route.guard)
    }

    /// Names the target's guard: its own, or one for its family once many of those have failed.
    #[inline]
    pub fn id(&self, target: Target) -> u64 {
        let is_merged = !self.routes.is_empty()
            && target.route != 0
            && !self.routes.contains_key(&target.id())
            && self.routes.contains_key(&target.family_id());
        if is_merged { target.family_id() } else { target.id() }
    }

    pub fn routes(&self) -> impl Iterator<Item = (u64, &Guard)> {
        self.routes.iter().map(|(&id, route)| (id, &route.guard))
    }

    /// The guards that stand for whole families.
    pub fn families(&self) -> impl Iterator<Item = u64> {
        self.routes.iter().filter(|(id, route)| **id == route.family).map(|(&id, _)| id)
    }

    pub fn guards(&self, target: Target) -> impl Iterator<Item = &Guard> {
        std::iter::once(&self.origin).chain(self.route(target))
    }

    /// The breaker that speaks for the line: a route's does, until another is seen to work.
    pub fn breaker(&self) -> &Breaker {
        let route = self.latest.and_then(|id| self.routes.get(&id));
        let route = route.filter(|it| !it.is_alone && self.newest_success <= it.last_failed_after);
        &route.filter(|_| !self.origin.is_open()).map_or(&self.origin, |it| &it.guard).breaker
    }

    /// The origin's learned limit, or else the highest of a route.
    pub fn concurrency(&self) -> Option<u64> {
        self.origin.concurrency().or_else(|| self.routes().flat_map(|it| it.1.concurrency()).max())
    }

    /// Why a call is turned away now, if it is.
    #[inline]
    pub fn refusal(&self, target: Target, now: Moment) -> Option<Refusal> {
        self.guards(target).find_map(|guard| guard.breaker.refusal(now))
    }

    pub fn balance(&self, now: Moment) -> f64 {
        self.budget.balance(now)
    }

    /// When a retry after a failure can be paid for.
    pub fn funded_at(&self, target: Target, now: Moment) -> Moment {
        if self.are_retries_free(target) { Moment::ZERO } else { self.budget.ready_at(now) }
    }

    pub fn has_faulty_calls(&self, now: Moment) -> bool {
        now < self.faulty_calls_until
    }

    pub fn note_faulty_call(&mut self, now: Moment) {
        self.faulty_calls_until = now + FAULTY_CALLS_LAST;
    }

    #[inline(always)]
    pub fn on_send(&mut self, target: Target, sent: &mut Sent, needs_funds: bool, now: Moment) {
        sent.is_funded = needs_funds && !self.are_retries_free(target);
        if sent.is_funded {
            self.budget.withdraw(now);
        }
        self.each_breaker(target, |breaker| breaker.on_send(sent, now));
    }

    /// Counts what passed the gate.
    pub fn on_passed(&mut self, started: u64, succeeded: u64, last_sent: u64, now: Moment) {
        if started > 0 {
            self.origin.breaker.on_unnumbered_sends();
        }
        if succeeded > 0 {
            self.budget.deposit(succeeded, now);
            self.newest_success = last_sent;
        }
    }

    /// An attempt was dropped before it had a result.
    pub fn on_abandon(&mut self, target: Target, sent: &Sent, now: Moment) {
        self.each_breaker(target, |breaker| breaker.on_neutral(sent, now));
    }

    /// The counts in flight, of the line and of the route, still include the attempt. Returns
    /// whether other routes' guards have gone.
    #[inline]
    pub fn on_reply(
        &mut self,
        report: &Report<'_>,
        [in_flight, on_route]: [u64; 2],
        last_sent: u64,
        now: Moment,
        rng: &mut Rng,
    ) -> bool {
        let Report { target, sent, verdict, .. } = *report;
        let (id, was_open, watched) = (self.id(target), self.origin.is_open(), self.routes.len());
        let is_of_connecting = verdict.class == Class::Unreachable && !verdict.may_have_run;
        let is_routed = target.route != 0 && self.tells_routes_apart && !is_of_connecting;
        let is_failure = verdict.class.is_failure();
        let has_room = !(is_failure && is_routed)
            || self.watch((id, target.family_id()), sent, last_sent, now);
        if !is_failure || !is_routed || self.is_of_origin(id, target.family_id(), now) {
            self.origin.on_reply(report, (in_flight, last_sent), now, rng);
        } else {
            self.origin.breaker.on_neutral(sent, now);
        }
        if let Some(route) = self.routes.get_mut(&id) {
            match is_of_connecting {
                true => route.guard.breaker.on_neutral(sent, now),
                false => route.guard.on_reply(report, (on_route, last_sent), now, rng),
            }
            if verdict.class == Class::Success {
                (route.failing_after, route.is_alone) = (None, false);
                if route.guard.is_healthy() {
                    self.routes.remove(&id);
                }
            }
        }
        if verdict.class == Class::Success {
            self.newest_success = self.newest_success.max(sent.number);
            self.last_to_succeed = Some(target.id());
            self.budget.deposit(1, now);
            if sent.is_funded {
                self.budget.refund();
            }
        }
        if self.origin.is_open() && !was_open {
            // Their failures were the origin's, and its recovery will be theirs.
            self.routes.retain(|_, route| route.is_alone);
        }
        !has_room || (self.routes.len() < watched && is_failure)
    }

    /// Notes a route's failure. Returns false if another route was forgotten for it.
    #[cold]
    fn watch(
        &mut self,
        (id, family): (u64, u64),
        sent: &Sent,
        last_sent: u64,
        now: Moment,
    ) -> bool {
        let is_new = !self.routes.contains_key(&id);
        if is_new && (self.origin.is_open() || self.origin.breaker.is_late(sent)) {
            return true;
        }
        let oldest = || self.routes.iter().min_by_key(|(_, route)| route.last_failed_after);
        let evicted = (is_new && self.routes.len() >= MOST_ROUTES).then(oldest).flatten();
        let evicted = evicted.map(|(&id, _)| id).and_then(|id| self.routes.remove(&id));
        let route = self.routes.entry(id).or_insert_with(|| FailingRoute {
            guard: Guard::new(self.origin.breaker.fresh()),
            failing_after: None,
            last_failed_after: last_sent,
            last_failed_at: now,
            is_alone: false,
            family,
        });
        let began = *route.failing_after.get_or_insert(last_sent);
        route.is_alone |= self.newest_success > began && sent.number > began;
        if self.is_bulk && self.newest_success > route.last_failed_after {
            // Bulk work would wait for such a route for as long as it may, and never finish.
            route.guard.breaker.forget_failures();
        }
        (route.last_failed_after, route.last_failed_at) = (last_sent, now);
        evicted.is_none()
    }

    #[cold]
    fn is_of_origin(&mut self, id: u64, family: u64, now: Moment) -> bool {
        if self.routes.get(&id).is_some_and(|route| route.is_alone) {
            return false;
        }
        self.latest = Some(id);
        let is_witness = |route: &&FailingRoute| {
            route.failing_after.is_some()
                && !route.is_alone
                && now <= route.last_failed_at + TOGETHER
        };
        let was_working =
            self.last_to_succeed.and_then(|id| self.routes.get(&id)).filter(is_witness);
        let needed = if was_working.is_some() { 2 } else { MANY_ROUTES };
        let witnesses = self.routes.values().filter(is_witness);
        if self.origin.is_open() || witnesses.clone().nth(needed - 1).is_none() {
            return self.origin.is_open();
        }
        if was_working.is_some() || witnesses.clone().any(|route| route.family != family) {
            return true;
        }
        // They may be one route with names for ids, so one guard takes their place.
        let merged = self
            .routes
            .remove(&id)
            .map(|route| FailingRoute { guard: Guard::new(self.origin.breaker.fresh()), ..route });
        self.routes.retain(|_, route| !is_witness(&&*route));
        self.routes.extend(merged.map(|route| (family, route)));
        self.latest = Some(family);
        false
    }

    #[inline]
    fn each_breaker(&mut self, target: Target, mut work: impl FnMut(&mut Breaker)) {
        work(&mut self.origin.breaker);
        let id = self.id(target);
        if let Some(route) = self.routes.get_mut(&id) {
            work(&mut route.guard.breaker);
        }
    }

    fn are_retries_free(&self, target: Target) -> bool {
        !self.has_budget || self.guards(target).any(|guard| guard.breaker.is_rationing())
    }
}
