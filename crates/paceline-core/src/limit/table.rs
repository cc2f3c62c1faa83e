//! The one bounded map.

use std::borrow::Borrow;
use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

/// Entries looked at to make room for one. It bounds the cost of a table that is all busy.
const SAMPLE: usize = 64;

/// A map that forgets idle entries. A hand goes round them, a few at a time, so no step is long.
#[derive(Debug)]
pub struct Table<K, V> {
    entries: IndexMap<K, V, RandomState>,
    hand: usize,
    /// Where the latest entry to be used was. One call uses its entry many times in a row.
    recent: usize,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { entries: IndexMap::default(), hand: 0, recent: 0 }
    }
}

impl<K, V> Table<K, V> {
    /// How many entries it holds.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter()
    }

    /// Forgets the idle among the next `steps` entries.
    pub(crate) fn sweep(&mut self, steps: usize, is_idle: impl Fn(&V) -> bool) {
        for _ in 0..steps.min(self.len()) {
            let at = self.advance();
            if is_idle(&self.entries[at]) {
                self.entries.swap_remove_index(at);
            }
        }
    }

    /// Whether one more entry fits among `most`, after forgetting one if need be. That is the one
    /// of least `worth` in a sample; an entry with none must stay.
    pub fn make_room<W: Ord>(&mut self, most: usize, worth: impl Fn(&K, &V) -> Option<W>) -> bool {
        if self.len() < most {
            return true;
        }
        let sample = (0..SAMPLE.min(self.len())).filter_map(|_| {
            let at = self.advance();
            let (key, value) = self.entries.get_index(at)?;
            Some((worth(key, value)?, at))
        });
        sample.min().and_then(|(_, at)| self.entries.swap_remove_index(at)).is_some()
    }

    fn advance(&mut self) -> usize {
        self.hand = self.hand.min(self.len()).checked_sub(1).unwrap_or(self.len() - 1);
        self.hand
    }
}

impl<K: Hash + Eq, V> Table<K, V> {
    #[inline]
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        let recent = self.entries.get_index(self.recent).filter(|(it, _)| *it == key);
        recent.map(|(_, value)| value).or_else(|| self.entries.get(key))
    }

    /// The entry of `key`, if it has one.
    #[inline]
    pub fn get_mut<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.entries.get_mut(key)
    }

    /// The entry of `key`, made if need be. Make room for a new one first.
    #[inline]
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        if self.entries.get_index(self.recent).is_none_or(|(it, _)| *it != key) {
            self.seek(key, make);
        }
        &mut self.entries[self.recent]
    }

    #[inline(never)]
    fn seek(&mut self, key: K, make: impl FnOnce() -> V) {
        let entry = self.entries.entry(key);
        self.recent = entry.index();
        entry.or_insert_with(make);
    }

    /// The entry of `key`, made if it fits among `most`. Each new one sweeps two others, so that
    /// the table shrinks when few are in use.
    pub(crate) fn get_or_sweep(
        &mut self,
        key: K,
        most: usize,
        is_idle: impl Fn(&V) -> bool,
    ) -> Option<&mut V>
    where
        V: Default,
    {
        if !self.entries.contains_key(&key) {
            self.sweep(2, is_idle);
            if self.len() >= most {
                return None;
            }
        }
        Some(self.get_or_insert_with(key, V::default))
    }
}
