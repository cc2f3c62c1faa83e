//! Bounded state for each client.

use std::collections::HashMap;

use crate::limit::Table;

/// Clients whose buckets are kept exactly: about 10 MB.
pub(super) const MOST_CLIENTS: usize = 200_000;
/// Further clients share this many buckets (2 MB), by hash.
const SHARED_BUCKETS: usize = 1 << 18;

/// Keys are already seeded hashes.
pub(super) type Map<V> = HashMap<u64, V, foldhash::fast::FixedState>;

/// When each client's bucket is full again. A debt is never forgotten: only full buckets are
/// dropped, and a client without an entry starts from the shared bucket that it may have used.
#[derive(Debug, Default)]
pub(super) struct Buckets {
    pub own: Table<u64, u64>,
    shared: Vec<u64>,
}

impl Buckets {
    #[inline]
    pub fn full_at(&self, client: u64) -> u64 {
        let shared = || self.shared.get(client as usize % SHARED_BUCKETS);
        self.own.get(&client).or_else(shared).copied().unwrap_or(0)
    }

    #[inline]
    pub fn set(&mut self, client: u64, full_at: u64, is_rested: impl Fn(&u64) -> bool) {
        if let Some(own) = self.own.get_or_sweep(client, MOST_CLIENTS, is_rested) {
            *own = full_at;
        } else {
            self.shared.resize(SHARED_BUCKETS, 0);
            self.shared[client as usize % SHARED_BUCKETS] = full_at;
        }
    }
}
