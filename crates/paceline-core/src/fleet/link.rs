//! What a line keeps for the fleet behind its lock, and the hooks that its calls pass.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use super::protocol::{MOST_LISTED, pool_id};
use super::tie::{Heard, Tie};
use crate::breaker::Evidence;
use crate::state::{Report, State};
use crate::{Class, Moment, Rate};

/// The most keys whose rates a line shares: as many as its claims renew well within a lease.
const MOST_TIES: usize = 512;

#[derive(Debug)]
pub(crate) struct Link {
    /// The ceiling on the whole fleet, and this line's part of it.
    pub rate: Option<Rate>,
    pub(super) rate_fraction: f64,
    pub(super) cost_sent: f64,
    /// A key's pool is this, xor the key, so that a notice names its key.
    pub(super) pools: u64,
    pub(super) ties: BTreeMap<u64, Tie>,
    /// Tied keys that go first in the next request.
    pub(super) urgent: BTreeSet<u64>,
    /// What the fleet knows of keys that are not in use here.
    heard: BTreeMap<u64, Heard>,
    /// The latest request told of no queue.
    pub(super) seemed_idle: bool,
    pub(super) has_news: bool,
    pub(super) is_driver_told: bool,
    driver: Waker,
}

impl Link {
    pub(super) fn new(upstream: &str, rate: Option<Rate>, driver: Waker) -> Self {
        Self {
            rate,
            rate_fraction: 1.0,
            cost_sent: 0.0,
            pools: pool_id(upstream, "learned", 0),
            ties: BTreeMap::new(),
            urgent: BTreeSet::new(),
            heard: BTreeMap::new(),
            seemed_idle: false,
            has_news: true,
            is_driver_told: false,
            driver,
        }
    }

    /// This line's part of the ceiling.
    pub fn own_rate(&self) -> Option<Rate> {
        self.rate.map(|rate| Rate { count: rate.count * self.rate_fraction, ..rate })
    }

    /// Makes the key part of the next sync, and brings that forward.
    pub(super) fn tell(&mut self, key: u64, now: Moment) -> Option<&mut Tie> {
        if self.ties.len() >= MOST_TIES && !self.ties.contains_key(&key) {
            return None;
        }
        self.urgent.insert(key);
        self.has_news = true;
        Some(self.ties.entry(key).or_insert_with(|| Tie::new(now)))
    }

    pub(super) fn remember(&mut self, key: u64, heard: Heard) {
        self.heard.insert(key, heard);
        if self.heard.len() > MOST_LISTED {
            let oldest = self.heard.iter().min_by_key(|(_, heard)| heard.wait_until);
            if let Some((&key, _)) = oldest {
                self.heard.remove(&key);
            }
        }
    }
}

impl State {
    /// A call is about to join its lane.
    pub(crate) fn fleet_on_call(&mut self, key: u64) {
        let Some(link) = &mut self.fleet else { return };
        let now = self.now;
        if let Some(heard) = link.heard.remove(&key).filter(|heard| !heard.is_stale(now)) {
            link.tell(key, now);
            heard.brief(self.lanes.get(key), now, &mut self.rng);
            self.refile_held(key);
        }
    }

    pub(crate) fn fleet_on_send(&mut self, key: u64, cost: u64) {
        let Some(link) = &mut self.fleet else { return };
        let lane = self.lanes.get(key);
        link.cost_sent += cost as f64;
        if let Some(tie) = link.ties.get_mut(&key) {
            tie.tally.sent += lane.pacing.weigh(cost);
        }
        lane.opening.on_send(&lane.traffic, self.now);
    }

    /// The lane has learned from the reply.
    pub(crate) fn fleet_on_reply(&mut self, report: &Report<'_>) {
        let Some(link) = &mut self.fleet else { return };
        let (lane, now) = (self.lanes.get(report.key), self.now);
        // A call that is refused while others pass says nothing about the pace.
        let is_refusal =
            report.verdict.class == Class::RateLimited && report.evidence != Evidence::None;
        if is_refusal && !lane.pacing.is_learning(now) {
            lane.opening.on_lone_refusal(&lane.traffic);
        }
        let is_held = report.verdict.wait.is_some() && lane.is_under_wait(now);
        if (is_held || is_refusal && lane.pacing.is_learning(now))
            && let Some(tie) = link.tell(report.key, now)
            && is_refusal
        {
            tie.tally.refused += lane.pacing.weigh(report.cost);
            if is_held && tie.is_steered {
                lane.pacing.forfeit_turn(now);
            }
        }
    }

    /// Wakes the driver, once for each sync, if there is news.
    pub(crate) fn fleet_on_unlock(&mut self) {
        let Some(link) = &mut self.fleet else { return };
        let has_ceiling = link.rate.is_some() || self.cost_ceiling.is_some();
        let wants_more = has_ceiling && link.seemed_idle && !self.queue.is_empty();
        if (link.has_news || wants_more) && !std::mem::replace(&mut link.is_driver_told, true) {
            self.queue.to_wake.push(link.driver.clone());
        }
    }
}
