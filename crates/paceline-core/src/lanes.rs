//! The bounded set of a line's lanes, one for each key.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Moment;
use crate::lane::Lane;

/// When every lane is busy, further keys are refused for this long without another search.
const SWEEP_REST: Duration = Duration::from_millis(100);

/// While other keys are in use, the gate would open and close too often to save anything. This many
/// visits to the home lane in a row, a few dozen calls, show that they have gone quiet.
const HOME_VISITS_ALONE: u32 = 256;

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    /// The first key seen. It alone can use the healthy path, so it is never evicted.
    home_key: Option<u64>,
    pub home: Lane,
    others: BTreeMap<u64, Box<Lane>>,
    /// Visits to the home lane since the last to any other.
    home_visits: u32,
    next_sweep: Moment,
}

impl Lanes {
    /// The key of the home lane, if no other is in use.
    pub fn sole_key(&self) -> Option<u64> {
        self.home_key.filter(|_| self.others.is_empty() || self.home_visits >= HOME_VISITS_ALONE)
    }

    /// The lane of `key`, made if need be. Call `make_room` before bringing in a new key.
    pub fn get(&mut self, key: u64) -> &mut Lane {
        if *self.home_key.get_or_insert(key) == key {
            self.home_visits = self.home_visits.saturating_add(1);
            &mut self.home
        } else {
            self.home_visits = 0;
            self.others.entry(key).or_default()
        }
    }

    /// The lane of `key`, if it has one. This does not count as a visit.
    pub fn find(&mut self, key: u64) -> Option<&mut Lane> {
        if self.home_key == Some(key) {
            return Some(&mut self.home);
        }
        self.others.get_mut(&key).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        std::iter::once(&self.home).chain(self.others.values().map(Box::as_ref))
    }

    /// Whether `key` has a lane or can have one, after forgetting the idlest if need be.
    pub fn make_room(&mut self, key: u64, max_keys: usize, now: Moment) -> bool {
        let has_room = |lanes: &Self| lanes.others.len() + 1 < max_keys;
        if self.home_key.is_none_or(|home| home == key)
            || has_room(self)
            || self.others.contains_key(&key)
        {
            return true;
        }
        if now >= self.next_sweep {
            self.sweep(max_keys.div_ceil(4), now);
        }
        has_room(self)
    }

    /// Evicts many at once, so that the search costs little per key. Lanes that
    /// have learned nothing go first.
    fn sweep(&mut self, count: usize, now: Moment) {
        let idle = self.others.iter().filter(|(_, lane)| !lane.is_busy(now));
        let mut idle: Vec<_> =
            idle.map(|(&key, lane)| (!lane.is_healthy(), lane.last_used, key)).collect();
        idle.sort_unstable();
        if idle.is_empty() {
            self.next_sweep = now + SWEEP_REST;
        }
        for (_, _, key) in idle.into_iter().take(count) {
            self.others.remove(&key);
        }
    }
}
