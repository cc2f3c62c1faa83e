//! Works out from replies which of a key's routes share its limit.
//!
//! A limit starts as its route's own. It becomes the key's once a second route shows the same one,
//! and a route leaves it on showing another, or on being refused while the rest pass.

use std::time::Duration;

use crate::limit::Sent;
use crate::types::{Class, Covers, Moment, Verdict, family};

/// Holding a call longer than this for another route's limit is worse than one request to find out.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(2);
/// Refusals that say nothing else are of one limit if they come this close together.
const TOGETHER: Duration = Duration::from_secs(5);
/// A route's standing lasts this long after its latest evidence, or after the wait that it was given.
const STANDING_LIFE: Duration = Duration::from_secs(300);
/// Likewise, the count of refused routes.
const EPISODE_LIFE: Duration = Duration::from_secs(60);
/// So many refused routes show that a limit covers the untried ones too.
const ROUTES_TO_CONFIRM: u32 = 3;
/// The same, once some route has been seen to pass.
const ROUTES_TO_OVERRULE: u32 = 8;
/// A route that is refused again this often, with only others passing between, has its own limit.
const REFUSALS_TO_PART: u32 = 2;

/// Whose limit a route is under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Standing {
    #[default]
    Unknown,
    /// It has shown the key's limit, as that was in this epoch.
    Member(u32),
    Apart,
    Bucket(u32),
}

/// What one route has shown.
#[derive(Debug, Default)]
pub(super) struct RouteEvidence {
    standing: Standing,
    standing_until: Moment,
    /// The episode in which its refusal was counted.
    counted_in: u32,
    /// The line's latest send at its latest refusal, unless it has succeeded since.
    refused_after: Option<u64>,
    refusals_amid_passes: u32,
    /// The most that what remains of its quota, plus its own sends, is known to have been.
    most_left: u64,
    /// Its latest success reported no quota.
    is_unreported: bool,
}

impl RouteEvidence {
    pub fn bucket(&self) -> Option<u32> {
        if let Standing::Bucket(bucket) = self.standing { Some(bucket) } else { None }
    }

    pub fn is_blank(&self, now: Moment) -> bool {
        self.standing_until <= now
    }

    pub fn stand(&mut self, standing: Standing, from: Moment) {
        self.standing = standing;
        self.standing_until = match standing {
            Standing::Bucket(_) => Moment::NEVER,
            _ => from + STANDING_LIFE,
        };
    }

    /// Whether something besides this route's `sends` has used the quota. `sent` is one of them.
    pub fn shows_other_use(&mut self, verdict: &Verdict, sent: &Sent, sends: u64) -> bool {
        let Some(quota) = verdict.requests else { return false };
        let most = self.most_left.max(quota.limit.unwrap_or_default());
        let settled = sent.key_number.saturating_sub(sent.key_in_flight);
        self.most_left = most.max(quota.remaining.saturating_add(settled));
        quota.remaining.saturating_add(sends) < most
    }
}

/// A reply that shows a limit.
#[derive(Clone, Copy, Debug)]
struct Sighting {
    route: u32,
    at: Moment,
    /// The line's latest send by then, and the send that it answers.
    last_sent: u64,
    number: u64,
    /// The size of a reported quota, and what remains of it.
    quota: Option<(u64, u64)>,
    wait: Option<Duration>,
    is_refusal: bool,
}

impl Sighting {
    fn until(&self) -> Moment {
        self.at + self.wait.unwrap_or_default()
    }

    fn is_long(&self) -> bool {
        self.wait.is_some_and(|wait| wait > LONG_WAIT)
    }

    /// Whether `self`, the later, could be of the same limit.
    fn matches(&self, earlier: &Self, reply: &Reply<'_>) -> bool {
        match (self.quota, earlier.quota) {
            (None, None) | (Some((0, 0)), Some((0, 0))) => self.has_the_wait_of(earlier),
            (Some((size, left)), Some((earlier_size, earlier_left))) => {
                let sends = self.last_sent - earlier.number.min(self.number);
                let is_one_count = left.abs_diff(earlier_left) <= sends.saturating_add(size / 10);
                let counts_on = size == 0 && left.saturating_add(reply.sends) <= earlier_left;
                size == earlier_size && is_one_count && (reply.has_other_use || counts_on)
            }
            _ => false,
        }
    }

    fn has_the_wait_of(&self, earlier: &Self) -> bool {
        let ends_apart = (self.until() - earlier.until()).max(earlier.until() - self.until());
        let is_same = match (self.wait, earlier.wait) {
            (Some(wait), Some(other)) => {
                wait.abs_diff(other).min(ends_apart) <= LONG_WAIT / 2 + wait / 100
            }
            (wait, other) => wait == other,
        };
        is_same && self.at <= earlier.until() + TOGETHER
    }
}

/// One reply, with what the scopes know of it.
pub(super) struct Reply<'a> {
    pub route: u32,
    pub verdict: &'a Verdict,
    pub number: u64,
    pub last_sent: u64,
    /// The key's limit is what let it go.
    pub was_under_key: bool,
    /// The key's limit would have held it for long.
    pub was_test: bool,
    pub has_other_use: bool,
    /// How many its route has sent under its own limit.
    pub sends: u64,
}

/// What follows from a reply, besides its route's standing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Nothing,
    /// Whatever the route is under, this reply is about it alone.
    OwnWait,
    /// This other route shares the limit too.
    SharedWith(u32),
    /// No two routes share a limit after all.
    NotShared,
}

/// What one key's routes have shown.
#[derive(Debug, Default)]
pub(super) struct Coverage {
    epoch: u32,
    members: u32,
    /// The family of every member, while they have only one.
    family: Option<u32>,
    /// The latest reply that showed the key's limit, and whether successes report its quota.
    shared: Option<Sighting>,
    is_always_reported: bool,
    /// The latest that showed a limit of its route alone.
    lone: Option<Sighting>,
    episode: u32,
    episode_until: Moment,
    refused_routes: u32,
    /// A route has passed that the limit would have held.
    is_partial: bool,
    /// Until then, one route has a long wait that may yet prove to be everyone's.
    in_doubt_until: Moment,
    /// Until then, the server has said that its wait is for every route.
    pub total_until: Moment,
    /// Until then, a call is out to test a limit's reach.
    pub test_until: Moment,
    newest_success: u64,
}

impl Coverage {
    pub fn standing(&self, route: &RouteEvidence, now: Moment) -> Standing {
        let unknown = match route.is_unreported && self.is_always_reported {
            true => Standing::Apart,
            false => Standing::Unknown,
        };
        match route.standing {
            _ if route.is_blank(now) => unknown,
            Standing::Member(epoch) if epoch != self.epoch => unknown,
            standing => standing,
        }
    }

    /// Whether the key's limit, which next allows a send at `due`, holds a route that is untried.
    pub fn covers_unknown(&self, route: u32, due: Moment, now: Moment) -> bool {
        // A quota that was only ever reported under one parent path may end there.
        let is_stranger =
            self.is_always_reported && self.family.is_some_and(|it| it != family(route));
        let is_current = now < self.episode_until;
        let (is_partial, refused) =
            if is_current { (self.is_partial, self.refused_routes) } else { (false, 0) };
        match is_partial {
            true => refused >= ROUTES_TO_OVERRULE && !is_stranger,
            false => (refused >= ROUTES_TO_CONFIRM && !is_stranger) || due <= now + LONG_WAIT,
        }
    }

    /// Whether untried routes that the key's limit does not hold must go one at a time.
    pub fn wants_test(&self, is_key_limited: bool, now: Moment) -> bool {
        (is_key_limited || now < self.in_doubt_until)
            && !(self.is_partial && now < self.episode_until)
    }

    pub fn join(&mut self, number: u32, route: &mut RouteEvidence, from: Moment) {
        self.family =
            Some(family(number)).filter(|&it| self.members == 0 || self.family == Some(it));
        self.members += u32::from(route.standing != Standing::Member(self.epoch));
        route.stand(Standing::Member(self.epoch), from);
    }

    pub fn weigh(&mut self, route: &mut RouteEvidence, reply: &Reply<'_>, now: Moment) -> Finding {
        let Reply { verdict, number, last_sent, .. } = *reply;
        if now >= self.episode_until {
            (self.episode, self.refused_routes, self.is_partial) = (self.episode + 1, 0, false);
        }
        let (is_success, is_refusal) =
            (verdict.class == Class::Success, verdict.class == Class::RateLimited);
        // A quota that has room is not what refused it.
        let quota = verdict
            .requests
            .filter(|it| !is_refusal || it.remaining == 0)
            .map(|it| (it.limit.unwrap_or_default(), it.remaining));
        let wait = verdict.wait.filter(|_| is_success || is_refusal);
        let seen =
            Sighting { route: reply.route, at: now, last_sent, number, quota, wait, is_refusal };
        let is_singled_out = self.note_result(route, &seen, is_success);
        let standing = self.standing(route, now);
        if verdict.covers == Some(Covers::AllRoutes) && wait.is_some() {
            self.total_until = self.total_until.max(seen.until());
        }
        if verdict.class.is_failure() || matches!(standing, Standing::Bucket(_)) {
            return Finding::Nothing;
        }

        let is_in = reply.was_under_key || matches!(standing, Standing::Member(_));
        let size = |seen: &Sighting| seen.quota.map(|(size, _)| size);
        let differs = self.shared.as_ref().and_then(size).is_some_and(|shared| {
            size(&seen).map_or(is_success && self.is_always_reported, |own| own != shared)
        });
        let is_of_its_own = is_singled_out && quota.is_none();
        if is_of_its_own || (differs && is_in) {
            return self.part(route, standing, is_of_its_own, seen.until());
        }
        let shows_limit = is_refusal || quota.is_some() || wait.is_some();
        let same = |earlier: &Sighting| seen.matches(earlier, reply);
        let lone = self.lone.filter(|lone| lone.route != seen.route && same(lone));
        let is_said = verdict.covers == Some(Covers::AllRoutes);
        let is_usual = self.shared.is_some_and(|shared| shared.is_long() && shared.quota.is_none());
        if is_in && seen.is_long() && quota.is_none() && !(is_usual || is_said || lone.is_some()) {
            self.in_doubt_until = self.in_doubt_until.max(seen.until());
            self.count(route, &seen);
            self.lone = Some(seen);
            return Finding::OwnWait;
        }
        let may_join = standing != Standing::Apart || quota.is_some();
        let is_shared = is_said
            || is_in
            || (may_join && (lone.is_some() || self.shared.as_ref().is_some_and(same)));
        if shows_limit && is_shared {
            self.join(seen.route, route, seen.until());
            self.is_always_reported |= is_success && quota.is_some();
            self.shared = Some(seen);
            self.count(route, &seen);
            self.lone.take_if(|_| lone.is_some());
            return lone.map_or(Finding::Nothing, |lone| Finding::SharedWith(lone.route));
        }
        if reply.was_test && !is_refusal {
            self.is_partial = true;
            self.episode_until = self.episode_until.max(now + EPISODE_LIFE);
            route.stand(Standing::Apart, self.episode_until);
        } else if shows_limit && may_join {
            if seen.is_long() {
                self.in_doubt_until = self.in_doubt_until.max(seen.until());
            }
            // Routes with unlike limits must not add up to a confirmation.
            if self.shared.is_none() && self.lone.is_none_or(|lone| lone.route != seen.route) {
                (self.episode, self.refused_routes) = (self.episode + 1, 0);
            }
            self.count(route, &seen);
            self.lone = Some(seen);
        }
        Finding::Nothing
    }

    /// Returns whether the route keeps being refused while others pass.
    fn note_result(
        &mut self,
        route: &mut RouteEvidence,
        seen: &Sighting,
        is_success: bool,
    ) -> bool {
        if is_success {
            self.newest_success = self.newest_success.max(seen.number);
            (route.refused_after, route.refusals_amid_passes) = (None, 0);
            route.is_unreported = seen.quota.is_none();
        } else if seen.is_refusal && route.refused_after.is_none_or(|it| self.newest_success > it) {
            route.refusals_amid_passes += u32::from(route.refused_after.is_some());
            route.refused_after = Some(seen.last_sent);
        }
        seen.is_refusal && route.refusals_amid_passes >= REFUSALS_TO_PART
    }

    fn count(&mut self, route: &mut RouteEvidence, seen: &Sighting) {
        if seen.is_refusal || seen.wait.is_some() {
            self.episode_until = self.episode_until.max(seen.until() + EPISODE_LIFE);
        }
        if seen.is_refusal {
            let before = std::mem::replace(&mut route.counted_in, self.episode);
            self.refused_routes =
                self.refused_routes.saturating_add((before != self.episode).into());
        }
    }

    fn part(
        &mut self,
        route: &mut RouteEvidence,
        standing: Standing,
        is_of_its_own: bool,
        from: Moment,
    ) -> Finding {
        route.stand(Standing::Apart, from);
        self.lone.take_if(|_| is_of_its_own && standing == Standing::Unknown);
        if !matches!(standing, Standing::Member(_)) {
            return Finding::Nothing;
        }
        self.members = self.members.saturating_sub(1);
        if self.members >= 2 {
            return Finding::Nothing;
        }
        let Self { epoch, episode, total_until, newest_success, .. } = *self;
        *self = Self { epoch: epoch + 1, episode, total_until, newest_success, ..Self::default() };
        Finding::NotShared
    }
}
