//! The bounded set of a line's scopes, and which of them each call is under.

use fastrand::Rng;

use super::Target;
use super::coverage::{Coverage, Finding, LONG_WAIT, Reply, RouteEvidence, Standing};
use super::gate::Passed;
use super::scope::{Report, Scope};
use crate::limit::{Sent, Table, Under};
use crate::types::{Covers, Moment, StallScope};

/// While other targets are in use, the gate would open and close too often to save anything. This
/// many calls of the first in a row show that they have gone quiet.
const CALLS_ALONE: u32 = 32;
/// The room for routes and buckets, unless more keys than this are allowed.
const LEAST_ROOM: usize = 1_024;

#[derive(Debug, Default)]
struct Key {
    scope: Scope,
    coverage: Coverage,
    /// Of calls with a route, under whichever scope.
    in_flight: u64,
    /// Until then, one of its routes has a wait.
    held_until: Moment,
}

/// A route, or a bucket that the server named.
#[derive(Debug, Default)]
struct Route {
    scope: Scope,
    key: u64,
    evidence: RouteEvidence,
    in_flight: u64,
}

#[derive(Debug, Default)]
pub(super) struct Scopes {
    keys: Table<u64, Box<Key>>,
    routes: Table<u64, Box<Route>>,
    room: usize,
    /// It alone can pass the gate, so it is never forgotten.
    first: Option<Target>,
    /// Calls of the first target that must yet come in a row.
    until_alone: u32,
}

/// Where a call stands at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    under: Under,
    /// The scope that paces it.
    pub home: u64,
    /// Another scope that it must wait for.
    pub other: Option<u64>,
    /// It would test a limit's reach, which it may from this moment.
    pub tests_at: Option<Moment>,
}

/// What a reply has changed.
#[derive(Debug)]
pub(super) struct Learned {
    /// The scopes that have learned from it.
    pub scopes: [Option<u64>; 2],
    pub moved: Option<Moved>,
}

/// Which waiters of a key may now belong under other scopes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Moved {
    Route(u32),
    All,
}

impl Moved {
    pub fn route(self) -> Option<u32> {
        if let Self::Route(route) = self { Some(route) } else { None }
    }
}

impl Scopes {
    /// The first target, if no other is in use and nothing needs to see its calls one by one.
    #[inline]
    pub fn healthy_target(&self, now: Moment) -> Option<Target> {
        let is_healthy = |scope: &Scope| !scope.pacing.weighs_calls() && scope.is_healthy();
        let first = self.first.filter(|_| self.until_alone == 0)?;
        let is_plain = |route: &Route| route.evidence.is_blank(now) && is_healthy(&route.scope);
        (is_healthy(&self.keys.get(&first.key)?.scope)
            && (first.route == 0 || is_plain(self.routes.get(&first.id())?)))
        .then_some(first)
    }

    /// Makes room for a call that is starting, if there is any. Scopes that have learned nothing are
    /// forgotten first. With no room for its route, the call goes without one.
    #[inline(always)]
    pub fn admit(&mut self, target: &mut Target, most: usize, now: Moment) -> bool {
        let first = *self.first.get_or_insert(*target);
        self.until_alone =
            if *target == first { self.until_alone.saturating_sub(1) } else { CALLS_ALONE };
        let worth = |id: &u64, key: &Key| {
            let is_idle = *id != first.key
                && key.in_flight == 0
                && key.held_until <= now
                && !key.scope.is_busy(now);
            is_idle.then(|| (!key.scope.is_healthy(), key.scope.last_used))
        };
        if self.keys.len() >= most
            && self.keys.get(&target.key).is_none()
            && !self.keys.make_room(most, |id, key| worth(id, key))
        {
            return false;
        }
        self.room = most.max(LEAST_ROOM);
        self.key(target.key);
        if target.route != 0 && !self.admit_route(*target, target.id(), now) {
            target.route = 0;
        }
        if target.is_learned()
            && let Some(bucket) = self.route(target.id()).evidence.bucket()
            && !self.admit_route(*target, target.bucket_id(bucket), now)
        {
            self.route(target.id()).evidence.stand(Standing::Apart, now);
        }
        true
    }

    #[inline(never)]
    fn admit_route(&mut self, target: Target, id: u64, now: Moment) -> bool {
        let kept = [self.first.map(Target::id), Some(target.id())];
        let worth = |id: &u64, Route { scope, evidence, in_flight, .. }: &Route| {
            (!kept.contains(&Some(*id)) && *in_flight == 0 && !scope.is_busy(now))
                .then(|| (!scope.is_healthy() || !evidence.is_blank(now), scope.last_used))
        };
        let fits = self.routes.get(&id).is_some()
            || self.routes.make_room(self.room, |id, route| worth(id, route));
        if fits {
            self.route(id).key = target.key;
        }
        fits
    }

    /// Where a call that has been admitted stands.
    #[inline(always)]
    pub fn place(&self, target: Target, now: Moment) -> Place {
        let under_key = Place { under: Under::Key, home: target.key, other: None, tests_at: None };
        if target.is_learned() { self.place_route(target, under_key, now) } else { under_key }
    }

    #[inline(never)]
    fn place_route(&self, target: Target, under_key: Place, now: Moment) -> Place {
        let found = self.keys.get(&target.key).zip(self.routes.get(&target.id()));
        let Some((key, route)) = found else { return under_key };
        let (coverage, is_limited) = (&key.coverage, key.scope.is_limited());
        let own_wait = route.scope.held_until(now).map(|_| target.id());
        let total = Some(target.key).filter(|_| coverage.total_until > now);
        let apart = Place { under: Under::Route, home: target.id(), other: total, tests_at: None };
        let member = Place { other: own_wait, ..under_key };
        match coverage.standing(&route.evidence, now) {
            Standing::Bucket(bucket) => {
                let under = Under::Bucket(bucket.to_le_bytes());
                Place { under, home: target.bucket_id(bucket), other: own_wait.or(total), ..apart }
            }
            Standing::Apart => apart,
            Standing::Member(_) => member,
            Standing::Unknown
                if is_limited
                    && coverage.covers_unknown(target.route, key.scope.due_at(1), now) =>
            {
                member
            }
            Standing::Unknown => {
                let is_test = coverage.wants_test(is_limited, now) && route.scope.pacing.is_off();
                let tests_at = is_test.then_some(coverage.test_until);
                match is_limited {
                    true => Place { tests_at, ..apart },
                    // The key keeps count, in case the limit proves to be its own.
                    false => {
                        Place { under: Under::Both, other: Some(target.key), tests_at, ..apart }
                    }
                }
            }
        }
    }

    /// Counts a send, and returns the scopes that count it.
    #[inline(always)]
    pub fn on_send(
        &mut self,
        target: Target,
        place: &Place,
        (sent, cost): (&mut Sent, u64),
        now: Moment,
    ) -> [Option<u64>; 2] {
        (sent.under, sent.is_test) = (place.under, place.tests_at.is_some());
        self.count_routed(target, 1, 0);
        if target.route != 0 {
            self.route(target.id()).scope.last_used = now;
            let key = self.key(target.key);
            if sent.is_test {
                key.coverage.test_until = now + LONG_WAIT;
            }
            if place.under == Under::Both {
                key.scope.on_send(&mut { *sent }, cost, now);
            }
        }
        self.get(target, place.home).on_send(sent, cost, now);
        counting(target, place.under)
    }

    pub fn count_passed(&mut self, target: Target, passed: Passed, last_sent: u64) {
        for id in counting(target, Under::Default).into_iter().flatten() {
            self.get(target, id).count_passed(passed, last_sent);
        }
        self.count_routed(target, passed.started, passed.succeeded);
    }

    /// Counts what is in flight on a route, under whichever scope.
    #[inline(always)]
    fn count_routed(&mut self, target: Target, started: u64, ended: u64) {
        if target.route != 0 {
            let count = |n: &mut u64| *n = (*n + started).saturating_sub(ended);
            count(&mut self.key(target.key).in_flight);
            count(&mut self.route(target.id()).in_flight);
        }
    }

    /// Counts one more in flight without a send, as for a response that is still arriving.
    pub fn occupy(&mut self, target: Target, now: Moment) -> (Target, Under) {
        let is_kept = self.routes.get(&target.id()).is_some();
        let target = if is_kept { target } else { Target { route: 0, ..target } };
        let under = self.place(target, now).under;
        for id in counting(target, under).into_iter().flatten() {
            self.get(target, id).traffic.in_flight += 1;
        }
        self.count_routed(target, 1, 0);
        (target, under)
    }

    #[inline(always)]
    pub fn on_end(&mut self, target: Target, sent: &Sent) {
        for id in counting(target, sent.under).into_iter().flatten() {
            self.get(target, id).traffic.on_end();
        }
        self.count_routed(target, 0, 1);
        if sent.is_test {
            self.key(target.key).coverage.test_until = Moment::ZERO;
        }
    }

    /// Gives a reply to the scopes that it is about, and ends its send.
    #[inline(always)]
    pub fn on_reply(
        &mut self,
        report: &Report<'_>,
        last_sent: u64,
        now: Moment,
        rng: &mut Rng,
    ) -> Learned {
        let &Report { target, sent, verdict, cost, .. } = report;
        let learned = match target.is_learned() {
            true => self.assign(report, last_sent, now),
            false => Learned { scopes: [Some(target.key), None], moved: None },
        };
        self.on_end(target, sent);
        let [counted_by, _] = counting(target, sent.under);
        for id in learned.scopes.into_iter().flatten() {
            let scope = self.get(target, id);
            let sent = match Some(id) == counted_by {
                true => *sent,
                false => scope.traffic.adopt(sent, last_sent, cost),
            };
            scope.on_reply(&Report { sent: &sent, ..*report }, now, rng);
        }
        if target.is_learned() && !learned.scopes.contains(&Some(target.id())) {
            // The route may yet leave the scope that has its wait.
            self.route(target.id()).scope.keep_wait(verdict, now);
        }
        learned
    }

    #[inline(never)]
    fn assign(&mut self, report: &Report<'_>, last_sent: u64, now: Moment) -> Learned {
        let &Report { target, sent, verdict, .. } = report;
        let before = self.place(target, now);
        if let Some(Covers::Bucket(bucket)) = verdict.covers {
            self.name_bucket(target, bucket, now);
        }
        let key = self.keys.get_or_insert_with(target.key, Box::default);
        let route = self.routes.get_or_insert_with(target.id(), Box::default);
        let is_own = counting(target, sent.under)[0] == Some(target.id());
        let reply = Reply {
            route: target.route,
            verdict,
            number: sent.number,
            last_sent,
            was_under_key: sent.under == Under::Key && before.under == Under::Key,
            was_test: sent.is_test,
            sends: route.scope.traffic.sent,
            has_other_use: is_own
                && route.evidence.shows_other_use(verdict, sent, route.scope.traffic.sent),
        };
        if let Some(wait) = verdict.wait.filter(|_| !verdict.class.is_failure()) {
            key.held_until = key.held_until.max(now + wait);
        }
        let finding = key.coverage.weigh(&mut route.evidence, &reply, now);
        match finding {
            Finding::Nothing | Finding::OwnWait => {}
            Finding::NotShared if key.coverage.total_until > now => {}
            Finding::NotShared => key.scope.forget_limits(),
            Finding::SharedWith(route) => {
                if let Some(other) = self.routes.get_mut(&Target { route, ..target }.id()) {
                    key.coverage.join(route, &mut other.evidence, now);
                }
            }
        }
        let after = self.place(target, now);
        let is_long = verdict.wait.is_some_and(|wait| wait > LONG_WAIT);
        // A long wait is news of its route too, since other members of a fleet may not know its scope.
        let scopes = match (verdict.covers, after.under) {
            (Some(Covers::AllRoutes), Under::Route | Under::Bucket(_)) => [Some(target.key), None],
            _ if finding == Finding::OwnWait => [Some(target.id()), None],
            (_, Under::Key | Under::Bucket(_)) => [Some(after.home), is_long.then(|| target.id())],
            _ => [Some(after.home), None],
        };
        let moved = match finding != Finding::Nothing
            || sent.is_test
            || (is_long && scopes[0] == Some(target.key))
        {
            true => Some(Moved::All),
            false => (before.home != after.home).then_some(Moved::Route(target.route)),
        };
        Learned { scopes, moved }
    }

    fn name_bucket(&mut self, target: Target, bucket: u32, now: Moment) {
        let old = self.route(target.id()).evidence.bucket();
        if old == Some(bucket) {
            return;
        }
        let fits = self.admit_route(target, target.bucket_id(bucket), now);
        let route = self.route(target.id());
        route.evidence.stand(if fits { Standing::Bucket(bucket) } else { Standing::Apart }, now);
        let queued = route.scope.queued;
        old.into_iter().for_each(|old| self.route(target.bucket_id(old)).scope.queued -= queued);
        if fits {
            self.route(target.bucket_id(bucket)).scope.queued += queued;
        }
    }

    /// Counts a waiter in or out of every scope that it may come under.
    pub fn count_queued(&mut self, target: Target, change: isize) {
        let count = |scope: &mut Scope| scope.queued = scope.queued.saturating_add_signed(change);
        count(&mut self.key(target.key).scope);
        if target.route != 0 {
            let route = self.route(target.id());
            count(&mut route.scope);
            if let Some(bucket) = route.evidence.bucket() {
                count(&mut self.route(target.bucket_id(bucket)).scope);
            }
        }
    }

    /// The key whose waiters must look again, if a new hold on this scope outlasts one.
    pub fn outlasts_a_waiter(&mut self, id: u64, now: Moment) -> Option<u64> {
        let outlasts = self.find(id)?.outlasts_a_waiter(now);
        outlasts.then(|| self.routes.get(&id).map_or(id, |route| route.key))
    }

    pub fn in_flight_on_route(&self, target: Target) -> u64 {
        let route = (target.route != 0).then(|| self.routes.get(&target.id())).flatten();
        route.map_or(0, |route| route.in_flight)
    }

    /// One of the scopes of a call that has been admitted.
    #[inline]
    pub fn get(&mut self, target: Target, id: u64) -> &mut Scope {
        if id == target.key { &mut self.key(id).scope } else { &mut self.route(id).scope }
    }

    pub fn find(&mut self, id: u64) -> Option<&mut Scope> {
        let key = self.keys.get_mut(&id).map(|key| &mut key.scope);
        key.or_else(|| self.routes.get_mut(&id).map(|route| &mut route.scope))
    }

    /// The scopes that pace calls. A route that is under its key's limit does not.
    pub fn pacing(&self, now: Moment) -> impl Iterator<Item = &Scope> {
        let is_own = move |route: &&Route| {
            let coverage = self.keys.get(&route.key).map(|key| &key.coverage);
            let standing = coverage.map(|coverage| coverage.standing(&route.evidence, now));
            !matches!(standing, Some(Standing::Member(_)))
        };
        let routes = self.routes.iter().map(|(_, route)| &**route).filter(is_own);
        self.keys.iter().map(|(_, key)| &key.scope).chain(routes.map(|route| &route.scope))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, StallScope, &Scope)> {
        let keys = self.keys.iter().map(|(&id, key)| (id, StallScope::Key, &key.scope));
        keys.chain(self.routes.iter().map(|(&id, route)| (id, StallScope::Route, &route.scope)))
    }

    #[inline]
    fn key(&mut self, key: u64) -> &mut Key {
        self.keys.get_or_insert_with(key, Box::default)
    }

    #[inline(never)]
    fn route(&mut self, id: u64) -> &mut Route {
        self.routes.get_or_insert_with(id, Box::default)
    }
}

/// The scopes that count such a send. The first is the one whose numbers it bears.
#[inline]
pub(super) fn counting(target: Target, under: Under) -> [Option<u64>; 2] {
    match under {
        Under::Default if !target.is_learned() => [Some(target.key), None],
        Under::Key => [Some(target.key), None],
        Under::Default | Under::Both => [Some(target.id()), Some(target.key)],
        Under::Route => [Some(target.id()), None],
        Under::Bucket(bucket) => [Some(target.bucket_id(u32::from_le_bytes(bucket))), None],
    }
}
