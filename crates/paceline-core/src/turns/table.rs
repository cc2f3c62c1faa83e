//! Bounded state for each client.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};

/// Clients whose buckets are kept exactly: about 10 MB.
pub(super) const MOST_CLIENTS: usize = 200_000;
/// Further clients share this many buckets (2 MB), by hash.
const SHARED_BUCKETS: usize = 1 << 18;
/// Entries looked at for each one added. More than one, so that the table shrinks.
const SWEEP_STEPS: usize = 2;

/// Keys are already seeded hashes, so one multiplication spreads them enough.
#[derive(Default)]
pub(super) struct Spread(u64);

impl Hasher for Spread {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = (self.0 ^ key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub(super) type Map<V> = HashMap<u64, V, BuildHasherDefault<Spread>>;

/// A map that drops idle entries as new ones come.
#[derive(Debug, Default)]
pub(super) struct Table<V> {
    pub entries: Map<V>,
    sweep_order: VecDeque<u64>,
}

impl<V: Default> Table<V> {
    /// The entry for `key`, made if there is room among `most`.
    pub fn entry(&mut self, key: u64, most: usize, is_idle: impl Fn(&V) -> bool) -> Option<&mut V> {
        if !self.entries.contains_key(&key) {
            self.sweep(SWEEP_STEPS, is_idle);
            if self.entries.len() >= most {
                return None;
            }
            self.sweep_order.push_back(key);
        }
        Some(self.entries.entry(key).or_default())
    }

    pub fn sweep(&mut self, steps: usize, is_idle: impl Fn(&V) -> bool) {
        for _ in 0..steps.min(self.sweep_order.len()) {
            let Some(key) = self.sweep_order.pop_front() else { return };
            if self.entries.get(&key).is_none_or(&is_idle) {
                self.entries.remove(&key);
            } else {
                self.sweep_order.push_back(key);
            }
        }
    }
}

/// When each client's bucket is full again. A debt is never forgotten: only full buckets are
/// dropped, and a client without an entry starts from the shared bucket that it may have used.
#[derive(Debug, Default)]
pub(super) struct Buckets {
    pub own: Table<u64>,
    shared: Vec<u64>,
}

impl Buckets {
    #[inline]
    pub fn full_at(&self, client: u64) -> u64 {
        let shared = || self.shared.get(client as usize % SHARED_BUCKETS);
        self.own.entries.get(&client).or_else(shared).copied().unwrap_or(0)
    }

    #[inline]
    pub fn set(&mut self, client: u64, full_at: u64, is_rested: impl Fn(&u64) -> bool) {
        if let Some(own) = self.own.entry(client, MOST_CLIENTS, is_rested) {
            *own = full_at;
        } else {
            self.shared.resize(SHARED_BUCKETS, 0);
            self.shared[client as usize % SHARED_BUCKETS] = full_at;
        }
    }
}
