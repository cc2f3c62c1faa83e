//! One member's leased share of a pool, and the demand that it asks by.

use super::protocol::{Claim, Grant, WHOLE};
use crate::types::Moment;

/// Use is averaged over about this long: a few syncs.
const USE_OVER_SECS: f64 = 1.0;
/// A member asks for this multiple of what it uses, since calls do not come evenly.
const HEADROOM: f64 = 1.3;
/// It also asks for enough to clear its backlog in this long.
const DRAIN_SECS: f64 = 0.5;
/// In touch, a member may always use this much of an even split, so that it never stands still.
const LEAST_OF_EVEN: f64 = 0.02;
/// Out of touch it cannot ask for more, so one that was idle may use this much of an even split.
const ALONE_OF_EVEN: f64 = 0.25;
/// Until it first hears from the fleet, it takes itself for one of this many.
const PRESUMED_MEMBERS: f64 = 8.0;

/// A share of some rate. Call [`claim`](Self::claim) for each sync, then [`grant`](Self::grant)
/// or [`lose_contact`](Self::lose_contact), and keep to [`fraction`](Self::fraction).
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pool: u64,
    held: u64,
    /// Zero until the first grant.
    members: u64,
    is_alone: bool,
    /// Use a second, and the count and time at which that was last brought up to date.
    usage: f64,
    counted: Option<(f64, Moment)>,
}

impl Share {
    /// No share yet of the pool with this [id](super::pool_id).
    pub fn new(pool: u64) -> Self {
        Self { pool, held: 0, members: 0, is_alone: false, usage: 0.0, counted: None }
    }

    /// The pool's id.
    pub fn pool(&self) -> u64 {
        self.pool
    }

    /// Asks for a share of `per_second`, the whole pool's rate. In the same unit, `used` is all
    /// that this member has ever taken, and `backlog` is what waits or was just turned away.
    pub fn claim(&mut self, per_second: f64, used: f64, backlog: f64, now: Moment) -> Claim {
        if let Some((before, then)) = self.counted.replace((used, now)) {
            let secs = now.secs_since(then).max(1e-3);
            let weight = 1.0 - (-secs / USE_OVER_SECS).exp();
            self.usage += weight * ((used - before).max(0.0) / secs - self.usage);
        }
        let wanted = (HEADROOM * self.usage + backlog / DRAIN_SECS) / per_second;
        let demand = ((wanted * WHOLE as f64) as u64).min(WHOLE);
        Claim { pool: self.pool, demand, held: self.held, ..Claim::default() }
    }

    /// Takes the ledger's answer to a claim.
    pub fn grant(&mut self, grant: &Grant) {
        self.held = grant.share.min(WHOLE);
        self.members = grant.notice.members.max(1);
        self.is_alone = false;
    }

    pub fn was_granted(&self) -> bool {
        self.members > 0
    }

    /// The ledger cannot be reached, so the last share stands.
    pub fn lose_contact(&mut self) {
        self.is_alone = true;
    }

    /// How much of the pool to use: above zero, and at most one.
    pub fn fraction(&self) -> f64 {
        if self.members == 0 {
            return 1.0 / PRESUMED_MEMBERS;
        }
        let least = if self.is_alone { ALONE_OF_EVEN } else { LEAST_OF_EVEN };
        (self.held as f64 / WHOLE as f64).max(least / self.members as f64)
    }
}
