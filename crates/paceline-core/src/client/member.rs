//! How a driver syncs a line with its fleet.

use std::task::Waker;

use super::Line;
use super::fleet::Link;
use crate::fleet::{Reply, Request};
use crate::types::Clock;

/// One line's membership. Its driver syncs about every [`SYNC_EVERY`](crate::fleet::SYNC_EVERY),
/// and when woken, but never twice within [`LEAST_SYNC_GAP`](crate::fleet::LEAST_SYNC_GAP). Each
/// [`request`](Self::request) is followed by [`apply`](Self::apply) or
/// [`lose_contact`](Self::lose_contact) before the next.
#[derive(Debug)]
pub struct Member {
    id: u64,
}

impl Member {
    /// Joins the lines that give the same `upstream` name, before the line's first call.
    /// `id` is random. `news` is woken, outside the line's lock, when a sync should not wait.
    pub fn join(line: &Line, upstream: &str, id: u64, news: Waker, clock: &impl Clock) -> Self {
        line.update(clock, |scheduler| {
            scheduler.join_fleet(Link::new(upstream, news));
            scheduler.with_fleet(Link::lose_contact);
        });
        Self { id }
    }

    /// What to tell the ledger now.
    pub fn request(&mut self, line: &Line, clock: &impl Clock) -> Request {
        let request = line.update(clock, |scheduler| scheduler.with_fleet(Link::request));
        Request { member: self.id, ..request.unwrap_or_default() }
    }

    /// A last request, which frees the member's shares at once.
    pub fn farewell(&mut self, line: &Line, clock: &impl Clock) -> Request {
        let mut request = self.request(line, clock);
        request.claims.iter_mut().for_each(|claim| claim.is_leaving = true);
        request
    }

    /// Takes the answer to the latest request.
    pub fn apply(&mut self, line: &Line, reply: &Reply, clock: &impl Clock) {
        line.update(clock, |scheduler| {
            scheduler.with_fleet(|link, local| link.apply(reply, local))
        });
    }

    /// The latest request failed or timed out. The line goes on from its last share.
    pub fn lose_contact(&mut self, line: &Line, clock: &impl Clock) {
        line.update(clock, |scheduler| scheduler.with_fleet(Link::lose_contact));
    }
}
