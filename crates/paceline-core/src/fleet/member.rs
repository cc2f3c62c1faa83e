//! A line's side of the fleet.

use std::task::Waker;

use super::{Reply, Request, Share, pool_id};
use crate::{Clock, Line, Rate};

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
}

impl Member {
    /// Joins the lines that give the same `upstream` name, before the line's first call.
    /// `id` is random. `news` is woken, outside the line's lock, when a sync should not wait.
    pub fn join(line: &Line, upstream: &str, id: u64, news: Waker, clock: &impl Clock) -> Self {
        let rate = Share::new(pool_id(upstream, "rate", 0));
        let member = Self { id, list: pool_id(upstream, "list", 0), cursor: 0, rate };
        member.keep_to_share(line, clock);
        news.wake();
        member
    }

    /// What to tell the ledger now.
    pub fn request(&mut self, line: &Line, clock: &impl Clock) -> Request {
        let seen = line.snapshot(clock);
        let (used, backlog) = (seen.attempts as f64, seen.queued as f64);
        let claim = |rate: Rate| self.rate.claim(rate.as_per_second(), used, backlog, clock.now());
        let claims = line.settings.rate.map(claim).into_iter().collect();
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
        self.cursor = reply.cursor;
        reply.grants.iter().for_each(|grant| self.rate.grant(grant));
        self.keep_to_share(line, clock);
    }

    /// The latest request failed or timed out. The line goes on from its last share.
    pub fn lose_contact(&mut self, line: &Line, clock: &impl Clock) {
        self.rate.lose_contact();
        self.keep_to_share(line, clock);
    }

    fn keep_to_share(&self, line: &Line, clock: &impl Clock) {
        let part = |rate: Rate| Rate { count: rate.count * self.rate.fraction(), ..rate };
        line.update(clock, |state| line.ceiling.set(line.settings.rate.map(part), state.now));
    }
}
