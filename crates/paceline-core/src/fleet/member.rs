//! A line's side of the fleet.

use std::task::Waker;
use std::time::Duration;

use super::link::Link;
use super::tie::Heard;
use super::{Claim, MOST_CLAIMS, Reply, Request, Share, pool_id};
use crate::state::State;
use crate::{Clock, Line};

/// A key unused for this long is no longer claimed. Its next call claims it again.
const IDLE_AFTER: Duration = Duration::from_secs(10);

/// One line's membership. Its driver syncs about every [`SYNC_EVERY`](super::SYNC_EVERY), and
/// when woken, but never twice within [`LEAST_SYNC_GAP`](super::LEAST_SYNC_GAP). Each
/// [`request`](Self::request) is followed by [`apply`](Self::apply) or
/// [`lose_contact`](Self::lose_contact) before the next.
#[derive(Debug)]
pub struct Member {
    id: u64,
    list: u64,
    cursor: u64,
    rate: Share,
    cost_rate: Share,
    /// Keys take turns when one request cannot hold them all.
    next_key: u64,
    has_synced: bool,
}

impl Member {
    /// Joins the lines that give the same `upstream` name, before the line's first call.
    /// `id` is random. `news` is woken, outside the line's lock, when a sync should not wait.
    pub fn join(line: &Line, upstream: &str, id: u64, news: Waker, clock: &impl Clock) -> Self {
        let [list, rate, cost_rate] = ["list", "rate", "cost"].map(|it| pool_id(upstream, it, 0));
        let (rate, cost_rate) = (Share::new(rate), Share::new(cost_rate));
        let member = Self { id, list, cursor: 0, rate, cost_rate, next_key: 0, has_synced: false };
        line.update(clock, |state| {
            state.fleet = Some(Box::new(Link::new(upstream, line.settings().rate, news)));
            member.keep_to_shares(line, state);
        });
        member
    }

    /// What to tell the ledger now.
    pub fn request(&mut self, line: &Line, clock: &impl Clock) -> Request {
        let claims = line.update(clock, |state| {
            let mut claims = self.claim_ceilings(state);
            self.claim_keys(state, &mut claims);
            claims
        });
        Request { member: self.id, upstream: self.list, cursor: self.cursor, claims }
    }

    /// A last request, which frees the member's shares at once.
    pub fn farewell(&mut self, line: &Line, clock: &impl Clock) -> Request {
        let mut request = self.request(line, clock);
        request.claims.iter_mut().for_each(|claim| claim.is_leaving = true);
        request
    }

    /// Takes the answer to the latest request.
    pub fn apply(&mut self, line: &Line, reply: &Reply, clock: &impl Clock) {
        line.update(clock, |state| {
            let Some(mut link) = state.fleet.take() else { return };
            let now = state.now;
            self.cursor = reply.cursor;
            link.has_news |= reply.notices.len() >= MOST_CLAIMS;
            for grant in &reply.grants {
                let (pool, key) = (grant.notice.pool, grant.notice.pool ^ link.pools);
                if pool == self.rate.pool() {
                    self.rate.grant(grant);
                } else if pool == self.cost_rate.pool() {
                    self.cost_rate.grant(grant);
                    // The first member has nobody to leave the rest of the burst to.
                    if !self.has_synced && grant.notice.members == 1 {
                        state
                            .cost_ceiling
                            .iter_mut()
                            .for_each(|bucket| bucket.add_others_part(now));
                    }
                } else if let (Some(tie), Some(lane)) =
                    (link.ties.get_mut(&key), state.lanes.find(key))
                {
                    tie.grant(grant, reply.now_ms, lane, now, &mut state.rng);
                    if tie.has_news() {
                        link.tell(key, now);
                    }
                    state.refile_held(key);
                }
            }
            for notice in &reply.notices {
                let (key, heard) = (notice.pool ^ link.pools, Heard::new(notice, now));
                let is_tied = link.ties.contains_key(&key);
                let Some(lane) = state.lanes.find(key) else {
                    link.remember(key, heard);
                    continue;
                };
                heard.brief(lane, now, &mut state.rng);
                if !is_tied {
                    link.tell(key, now);
                }
                state.refile_held(key);
            }
            self.has_synced = true;
            state.fleet = Some(link);
            self.keep_to_shares(line, state);
        });
    }

    /// The latest request failed or timed out. The line goes on from its last share.
    pub fn lose_contact(&mut self, line: &Line, clock: &impl Clock) {
        self.rate.lose_contact();
        self.cost_rate.lose_contact();
        line.update(clock, |state| {
            let Some(link) = &mut state.fleet else { return };
            for (&key, tie) in &mut link.ties {
                if let Some(lane) = state.lanes.find(key) {
                    tie.release(lane, state.now);
                }
            }
            self.keep_to_shares(line, state);
        });
    }

    fn claim_ceilings(&mut self, state: &mut State) -> Vec<Claim> {
        let Some(link) = &mut state.fleet else { return Vec::new() };
        let (now, sent, queued) =
            (state.now, state.totals.attempts as f64, state.queue.len() as f64);
        (link.has_news, link.is_driver_told) = (false, false);
        link.seemed_idle = state.queue.is_empty();
        let rate = link.rate.map(|rate| self.rate.claim(rate.as_per_second(), sent, queued, now));
        let cost_rate = state.cost_ceiling.map(|bucket| {
            // Before any send, a queue may want anything.
            let usual = if sent > 0.0 { link.cost_sent / sent } else { bucket.size };
            self.cost_rate.claim(bucket.per_second, link.cost_sent, queued * usual, now)
        });
        rate.into_iter().chain(cost_rate).collect()
    }

    fn claim_keys(&mut self, state: &mut State, claims: &mut Vec<Claim>) {
        let Some(link) = &mut state.fleet else { return };
        let (now, room) = (state.now, MOST_CLAIMS - claims.len());
        // Half the room at most, so that news never starves the other leases.
        let mut keys: Vec<u64> =
            std::iter::from_fn(|| link.urgent.pop_first()).take(room / 2).collect();
        link.has_news = !link.urgent.is_empty();
        let in_turn = link.ties.range(self.next_key..).chain(link.ties.range(..self.next_key));
        for (&key, _) in in_turn {
            if keys.len() == room {
                self.next_key = key;
                break;
            }
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        for key in keys {
            let Some(tie) = link.ties.get_mut(&key) else { continue };
            let Some(lane) = state.lanes.find(key) else {
                link.ties.remove(&key);
                continue;
            };
            let is_leaving = now > lane.last_used + IDLE_AFTER && !lane.is_busy(now);
            claims.push(Claim { is_leaving, ..tie.claim(key ^ link.pools, lane, now) });
            if is_leaving {
                tie.release(lane, now);
                let heard = tie.heard();
                link.ties.remove(&key);
                link.remember(key, heard);
            }
        }
    }

    fn keep_to_shares(&self, line: &Line, state: &mut State) {
        let Some(link) = &mut state.fleet else { return };
        link.rate_fraction = self.rate.fraction();
        line.ceiling.set_burst((f64::from(line.settings().burst) * link.rate_fraction) as u64);
        line.ceiling.set(link.own_rate(), state.now);
        if let Some(bucket) = &mut state.cost_ceiling {
            bucket.set_part(self.cost_rate.fraction(), state.now);
        }
    }
}
