//! A bounded set of independent lines, one for each key.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use paceline_core::{Reason, SettingError, Table};

use crate::{Line, LineBuilder};

/// A line for each tenant or host, each with its own limits, pace, breaker and budget. Clones are
/// cheap, and are the same set.
///
/// It holds at most [`max_keys`](LineBuilder::max_keys) lines, and forgets an idle one to make
/// room, along with any rate given by [`Line::set_rate`]. It keeps a line that is in use, paused,
/// closed, or held back by a rate, a server's wait or an open breaker (until that breaker's probe
/// has been due for an hour with no caller).
///
/// ```
/// use paceline::{Line, Lines, Rate};
///
/// let hosts: Lines<String> = Lines::new(Line::builder().rate(Rate::per_second(5)))?;
/// let dir = hosts.get("example.com").call_blocking(|| std::env::current_dir())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Lines<K> {
    set: Arc<Mutex<Set<K>>>,
}

struct Set<K> {
    builder: LineBuilder,
    entries: Table<K, Entry>,
    /// Stands in for the keys that find no room.
    refusing: Line,
    gets: u64,
}

struct Entry {
    line: Line,
    last_get: u64,
}

impl<K: Hash + Eq> Lines<K> {
    /// An empty set, whose lines will be made by `builder`.
    ///
    /// # Errors
    /// A setting is unusable; the error names it.
    pub fn new(builder: LineBuilder) -> Result<Self, SettingError> {
        let refusing = builder.clone().build()?;
        refusing.shared.core.close_for(Reason::TooManyKeys, &*refusing.shared);
        let set = Set { builder, entries: Table::default(), refusing, gets: 0 };
        Ok(Self { set: Arc::new(Mutex::new(set)) })
    }

    /// The line of `key`, made if need be. If there is no room, the line returned refuses every
    /// call at once with [`Reason::TooManyKeys`]; `get` again to try later.
    pub fn get<Q>(&self, key: &Q) -> Line
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let set = &mut *self.lock();
        set.gets += 1;
        if let Some(entry) = set.entries.get_mut(key) {
            entry.last_get = set.gets;
            return entry.line.clone();
        }
        let most = set.refusing.settings().max_keys as usize;
        if !set.entries.make_room(most, |_, entry| entry.is_idle().then_some(entry.last_get)) {
            return set.refusing.clone();
        }
        let line = set.builder.sibling(set.gets).build().expect("`new` checked the settings");
        let entry = Entry { line, last_get: set.gets };
        set.entries.get_or_insert_with(key.to_owned(), || entry).line.clone()
    }
}

impl<K> Lines<K> {
    /// How many lines the set holds.
    pub fn len(&self) -> usize {
        self.lock().entries.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn lock(&self) -> MutexGuard<'_, Set<K>> {
        self.set.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry {
    fn is_idle(&self) -> bool {
        let shared = &self.line.shared;
        Arc::strong_count(shared) == 1 && shared.core.can_be_forgotten(&**shared)
    }
}

impl<K> Clone for Lines<K> {
    fn clone(&self) -> Self {
        Self { set: Arc::clone(&self.set) }
    }
}

/// Keys may be credentials, so they are not shown.
impl<K> fmt::Debug for Lines<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lines").field("len", &self.len()).finish_non_exhaustive()
    }
}
