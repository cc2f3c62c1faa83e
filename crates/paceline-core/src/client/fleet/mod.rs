//! What a line keeps for its fleet: its shares of the ceilings, and the scopes that it shares.
//!
//! Here a key names any scope: a route or a bucket has a hash of its own.

mod shared_key;

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;

use self::shared_key::{KeyNews, SharedKey};
use super::ceiling::Ceilings;
use super::scope::{Report, Scope};
use super::scopes::Scopes;
use crate::fleet::{Claim, MOST_CLAIMS, MOST_LISTED, Reply, Request, Share, pool_id};
use crate::limit::Table;
use crate::retry::Evidence;
use crate::types::{Class, Moment};

/// The most keys whose rates a line shares: as many as its claims renew well within a lease.
const MOST_SHARED: usize = 512;
/// Once a singled-out call has passed, no call is taken to be at fault for this many successes.
const REPRIEVE: u32 = 20;
/// A key unused for this long is no longer claimed. Its next call claims it again.
const IDLE_AFTER: Duration = Duration::from_secs(10);

/// The parts of a line that a sync reads and steers.
pub(super) struct Local<'a> {
    pub now: Moment,
    pub rng: &'a mut Rng,
    pub scopes: &'a mut Scopes,
    pub ceilings: &'a mut Ceilings,
    pub queued: usize,
    /// The keys whose limits the sync has changed.
    pub changed: Vec<u64>,
}

#[derive(Debug)]
pub(super) struct Link {
    list: u64,
    cursor: u64,
    rate: Share,
    cost: Share,
    /// A key's pool is this, xor the key, so that a notice names its key.
    pools: u64,
    shared: BTreeMap<u64, SharedKey>,
    /// Shared keys that go first in the next request.
    urgent: BTreeSet<u64>,
    /// Where the next request goes on, when one cannot hold all keys.
    next_key: u64,
    /// What the fleet knows of keys that are not in use here.
    news: Table<u64, Option<KeyNews>>,
    /// The latest request told of no queue.
    seemed_idle: bool,
    has_news: bool,
    is_driver_told: bool,
    driver: Waker,
}

impl Link {
    pub fn new(upstream: &str, driver: Waker) -> Self {
        let [list, rate, cost, pools] =
            ["list", "rate", "cost", "learned"].map(|kind| pool_id(upstream, kind, 0));
        Self {
            list,
            cursor: 0,
            rate: Share::new(rate),
            cost: Share::new(cost),
            pools,
            shared: BTreeMap::new(),
            urgent: BTreeSet::new(),
            next_key: 0,
            news: Table::default(),
            seemed_idle: false,
            has_news: true,
            is_driver_told: false,
            driver,
        }
    }

    /// Gives a starting call's scope what the fleet knows. Returns whether there was anything.
    pub fn on_call(&mut self, key: u64, scope: &mut Scope, now: Moment, rng: &mut Rng) -> bool {
        let news = self.news.get_mut(&key).and_then(Option::take);
        let Some(news) = news.filter(|news| !news.is_stale(now)) else { return false };
        self.share(key, now);
        news.apply(scope, now, rng);
        true
    }

    pub fn on_send(&mut self, key: u64, scope: &mut Scope, cost: u64, now: Moment) {
        if let Some(shared) = self.shared.get_mut(&key) {
            shared.counts.sent += scope.pacing.weigh(cost);
        }
        scope.slow_start.on_send(&scope.traffic, now);
    }

    /// The scope has learned from the reply.
    pub fn on_reply(&mut self, key: u64, report: &Report<'_>, scope: &mut Scope, now: Moment) {
        // A call that is refused while others pass says nothing about the pace, unless such calls
        // pass too. A flood singles out every call, and their sends would all count as accepted.
        let mut is_excused = report.evidence == Evidence::None;
        if let Some(shared) = self.shared.get_mut(&key) {
            if report.verdict.class == Class::Success {
                shared.reprieve =
                    if is_excused { REPRIEVE } else { shared.reprieve.saturating_sub(1) };
            }
            is_excused &= shared.reprieve == 0;
        }
        let is_refusal = report.verdict.class == Class::RateLimited && !is_excused;
        if is_refusal && !scope.pacing.is_learning(now) {
            scope.slow_start.on_lone_refusal(&scope.traffic);
        }
        let is_held = report.verdict.wait.is_some() && scope.is_under_wait(now);
        if (is_held || is_refusal && scope.pacing.is_learning(now))
            && let Some(shared) = self.share(key, now)
            && is_refusal
        {
            shared.counts.refused += scope.pacing.weigh(report.cost);
            if is_held && shared.is_steered {
                scope.pacing.skip_a_send(now);
            }
        }
    }

    /// The driver's waker, once for each sync, if there is news.
    pub fn driver_to_tell(&mut self, queues_at_ceiling: bool) -> Option<Waker> {
        let has_news = self.has_news || (queues_at_ceiling && self.seemed_idle);
        (has_news && !std::mem::replace(&mut self.is_driver_told, true))
            .then(|| self.driver.clone())
    }

    pub fn request(&mut self, local: &mut Local) -> Request {
        let (Ceilings { rate, cost, .. }, queued) = (&*local.ceilings, local.queued as f64);
        (self.is_driver_told, self.seemed_idle) = (false, local.queued == 0);
        // Before any send, a queue may want anything.
        let usual = if rate.taken() > 0.0 { cost.taken() / rate.taken() } else { cost.burst() };
        let mut claims = Vec::from_iter(rate.claim(&mut self.rate, queued, local.now));
        claims.extend(cost.claim(&mut self.cost, queued * usual, local.now));
        for key in self.keys_to_claim(MOST_CLAIMS - claims.len()) {
            claims.extend(self.claim(key, local));
        }
        Request { member: 0, upstream: self.list, cursor: self.cursor, claims }
    }

    pub fn apply(&mut self, reply: &Reply, local: &mut Local) {
        let now = local.now;
        self.cursor = reply.cursor;
        self.has_news |= reply.notices.len() >= MOST_CLAIMS;
        for grant in &reply.grants {
            let (pool, key) = (grant.notice.pool, grant.notice.pool ^ self.pools);
            if pool == self.rate.pool() {
                local.ceilings.rate.take_grant(&mut self.rate, grant, now);
            } else if pool == self.cost.pool() {
                local.ceilings.cost.take_grant(&mut self.cost, grant, now);
            } else if let Some((shared, scope)) =
                self.shared.get_mut(&key).zip(local.scopes.find(key))
            {
                shared.grant(grant, reply.now_ms, scope, now, local.rng);
                if shared.has_news() {
                    self.share(key, now);
                }
                local.changed.push(key);
            }
        }
        for notice in &reply.notices {
            let (key, news) = (notice.pool ^ self.pools, KeyNews::new(notice, now));
            let Some(scope) = local.scopes.find(key) else {
                self.remember(key, news);
                continue;
            };
            news.apply(scope, now, local.rng);
            if !self.shared.contains_key(&key) {
                self.share(key, now);
            }
            local.changed.push(key);
        }
    }

    pub fn lose_contact(&mut self, local: &mut Local) {
        local.ceilings.rate.lose_contact(&mut self.rate, local.now);
        local.ceilings.cost.lose_contact(&mut self.cost, local.now);
        for (&key, shared) in &mut self.shared {
            if let Some(scope) = local.scopes.find(key) {
                shared.release(scope, local.now);
            }
        }
    }

    /// Makes the key part of the next sync, and brings that forward.
    fn share(&mut self, key: u64, now: Moment) -> Option<&mut SharedKey> {
        if self.shared.len() >= MOST_SHARED && !self.shared.contains_key(&key) {
            return None;
        }
        self.urgent.insert(key);
        self.has_news = true;
        Some(self.shared.entry(key).or_insert_with(|| SharedKey::new(now)))
    }

    fn remember(&mut self, key: u64, news: KeyNews) {
        if self.news.get(&key).is_none() {
            self.news.make_room(MOST_LISTED, |_, news| Some(news.map(|news| news.wait_until)));
        }
        *self.news.get_or_insert_with(key, || None) = Some(news);
    }

    fn keys_to_claim(&mut self, room: usize) -> Vec<u64> {
        // Half the room at most, so that news never starves the other leases.
        let mut keys =
            Vec::from_iter(std::iter::from_fn(|| self.urgent.pop_first()).take(room / 2));
        self.has_news = !self.urgent.is_empty();
        for (&key, _) in
            self.shared.range(self.next_key..).chain(self.shared.range(..self.next_key))
        {
            if keys.len() == room {
                self.next_key = key;
                break;
            }
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        keys
    }

    fn claim(&mut self, key: u64, local: &mut Local) -> Option<Claim> {
        let (mut shared, now) = (self.shared.remove(&key)?, local.now);
        let scope = local.scopes.find(key)?;
        let is_leaving = now > scope.last_used + IDLE_AFTER && !scope.is_busy(now);
        let claim = Claim { is_leaving, ..shared.claim(key ^ self.pools, scope, now) };
        if is_leaving {
            shared.release(scope, now);
            self.remember(key, shared.news());
        } else {
            self.shared.insert(key, shared);
        }
        Some(claim)
    }
}
