//! What a call is addressed to, as far as limits can tell calls apart.

use crate::types::family;

/// An odd multiplier, which scatters small numbers over all the bits.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// A call's key, and its route under that key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Target {
    pub key: u64,
    pub route: u32,
    pub is_key_wide: bool,
}

impl Target {
    /// Names the route's own scope, the same in every process. Without a route, that is the key.
    #[inline]
    pub fn id(self) -> u64 {
        self.key ^ u64::from(self.route).wrapping_mul(SPREAD)
    }

    /// Names all the routes of its family together.
    pub fn family_id(self) -> u64 {
        self.key ^ (u64::from(family(self.route)) | 2 << 32).wrapping_mul(SPREAD)
    }

    /// Names the scope of one of the key's buckets.
    pub fn bucket_id(self, bucket: u32) -> u64 {
        self.key ^ (u64::from(bucket) | 1 << 32).wrapping_mul(SPREAD)
    }

    /// Whether evidence must show how far its waits and quotas reach.
    #[inline]
    pub fn is_learned(self) -> bool {
        self.route != 0 && !self.is_key_wide
    }
}
