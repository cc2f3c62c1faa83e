//! Follows one quota that the server reports, counting what was sent since.

use crate::bucket::Bucket;
use crate::ticket::Ticket;
use crate::{Moment, Quota, Reset};

/// A quota with room for this many more calls, and at least half left, needs no watching.
const ROOMY_CALLS: u64 = 1024;

impl Quota {
    #[inline]
    pub(crate) fn is_roomy(&self, cost: u64) -> bool {
        self.remaining / ROOMY_CALLS >= cost && self.remaining >= self.limit.unwrap_or(0) / 2
    }
}

#[derive(Debug)]
enum Supply {
    Refilling(Bucket),
    Window { left: f64, ends: Moment },
}

#[derive(Debug)]
pub(crate) struct Allowance {
    supply: Supply,
    /// The send whose reply it was read from.
    number: u64,
    pub limit: Option<u64>,
}

impl Allowance {
    /// Takes in a report. `spent_since` is what was sent after the attempt that brought it.
    pub fn update(
        slot: &mut Option<Self>,
        quota: &Quota,
        ticket: &Ticket,
        spent_since: u64,
        cost: u64,
        now: Moment,
    ) {
        if slot.as_ref().is_some_and(|known| known.number > ticket.lane_number) {
            return;
        }
        let left = quota.remaining as f64 - spent_since as f64;
        let supply = match (quota.reset, quota.limit) {
            _ if quota.is_roomy(cost) => None,
            (Some(Reset::WindowEnds(reset)), _) => Some(Supply::Window { left, ends: now + reset }),
            (Some(Reset::FullAgain(reset)), Some(limit))
                if limit > quota.remaining && !reset.is_zero() =>
            {
                let per_second = (limit - quota.remaining) as f64 / reset.as_secs_f64();
                let as_of = ticket.sent_at.unwrap_or(now);
                Some(Supply::Refilling(Bucket::new(limit as f64, per_second, left, as_of)))
            }
            _ => None,
        };
        *slot =
            supply.map(|supply| Self { supply, number: ticket.lane_number, limit: quota.limit });
    }

    pub fn ready_at(&self, amount: u64) -> Moment {
        match self.supply {
            Supply::Refilling(bucket) => bucket.ready_at(amount as f64),
            Supply::Window { left, .. } if left >= amount as f64 => Moment::ZERO,
            Supply::Window { ends, .. } => ends,
        }
    }

    pub fn take(&mut self, amount: u64, now: Moment) {
        match &mut self.supply {
            Supply::Refilling(bucket) => bucket.take(amount as f64, now),
            Supply::Window { left, .. } => *left -= amount as f64,
        }
    }

    pub fn per_second(&self) -> Option<f64> {
        match self.supply {
            Supply::Refilling(bucket) => Some(bucket.per_second),
            Supply::Window { .. } => None,
        }
    }
}
