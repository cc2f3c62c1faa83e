//! What one sync carries. Only durations and the ledger's own time cross the wire, so members'
//! clocks may differ. Ids and notes are opaque; every other number stays below 2^53.

use std::time::Duration;

/// The usual gap between a member's syncs: half the time in which a wait must reach everyone.
pub const SYNC_EVERY: Duration = Duration::from_millis(250);
/// The least gap between a member's syncs, however much news it has.
pub const LEAST_SYNC_GAP: Duration = Duration::from_millis(50);
/// A lease outlasts a dozen lost syncs, yet a dead member's share is soon free.
pub const LEASE_MS: u64 = 3_000;
/// After a store has lost its leases, their holders have this long to claim them again.
pub const RECOVERY_MS: u64 = 1_000;
/// A note that nobody rewrites is dropped after this long, as a line forgets an unused rate.
pub const NOTE_LIFE_MS: u64 = 300_000;
/// A pool whose note is in use is announced again this often, so that nobody forgets it.
pub const RELIST_MS: u64 = 60_000;
/// A whole pool, in the parts that shares and demands are counted in.
pub const WHOLE: u64 = 1_000_000_000;
/// The most claims in a request, and the most notices in a reply.
pub const MOST_CLAIMS: usize = 64;
/// The most lapsed leases that one claim clears away.
pub const MOST_EXPIRED: usize = 32;
/// The most pools on an upstream's list. The oldest entries make room.
pub const MOST_LISTED: usize = 1_024;
/// The longest wait that is passed on. A line tests a longer one after an hour anyway.
pub const LONGEST_WAIT_MS: u64 = 3_600_000;

/// Running counts, whose meaning is up to a pool's members.
pub type Counters = [u64; 3];

/// The id of a pool, which is the same on every machine and in every version.
pub fn pool_id(upstream: &str, kind: &str, key: u64) -> u64 {
    // FNV-1a, since the standard library's hash may change. No text holds the byte 0xff.
    let parts = [upstream.as_bytes(), &[0xff], kind.as_bytes(), &[0xff], &key.to_le_bytes()];
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    parts.into_iter().flatten().fold(0xcbf2_9ce4_8422_2325, step)
}

/// What a member tells the ledger about one upstream. Repeating or losing one does no harm.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// Random, and new each time a line joins.
    pub member: u64,
    /// The id of the upstream's list of pools that have a wait or a note.
    pub upstream: u64,
    /// The last reply's cursor, or zero.
    pub cursor: u64,
    /// At most [`MOST_CLAIMS`].
    pub claims: Vec<Claim>,
}

/// A member's part in one pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// From [`pool_id`].
    pub pool: u64,
    /// The share that it could use, up to [`WHOLE`].
    pub demand: u64,
    /// The share that it was last granted.
    pub held: u64,
    /// The pool's totals grow by as much as these have since the lease's last claim.
    /// The first claim of a lease adds nothing.
    pub counters: Counters,
    /// How much longer the server asked it to wait, or zero.
    pub wait_ms: u64,
    /// A new note, with the version that it replaces. It is dropped if that is not the pool's.
    pub note: Option<Note>,
    /// Gives the lease up.
    pub is_leaving: bool,
}

/// What a pool's members have agreed on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// Zero while the pool has no note.
    pub version: u64,
    /// Opaque, and short.
    pub bytes: Vec<u8>,
}

/// The ledger's answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// The ledger's clock.
    pub now_ms: u64,
    /// One for each claim, in order.
    pub grants: Vec<Grant>,
    /// Pools listed since the request's cursor, oldest first.
    pub notices: Vec<Notice>,
    /// For the next request.
    pub cursor: u64,
}

/// A lease, and the state of its pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// Out of [`WHOLE`]. A pool's shares never add up to more.
    pub share: u64,
    /// How many members want more than an even split can give them.
    pub hungry: u64,
    /// The sums of the members' counters.
    pub totals: Counters,
    /// What anyone may know of the pool.
    pub notice: Notice,
}

/// What a member needs to know of a pool before its first call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notice {
    /// Which pool.
    pub pool: u64,
    /// How many hold a lease.
    pub members: u64,
    /// What is left of the furthest wait.
    pub wait_ms: u64,
    /// The present note.
    pub note: Note,
}
