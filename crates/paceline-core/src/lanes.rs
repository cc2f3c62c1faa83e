//! The bounded set of a line's lanes, one for each key.

use std::collections::HashMap;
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
    others: Vec<(u64, Box<Lane>)>,
    /// Where each key is in `others`.
    positions: HashMap<u64, usize>,
    /// The position last looked up. One step of a call asks for its lane several times.
    latest: usize,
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
            let position = self.position(key).unwrap_or_else(|| self.add(key));
            &mut self.others[position].1
        }
    }

    /// The lane of `key`, if it has one. This does not count as a visit.
    pub fn find(&mut self, key: u64) -> Option<&mut Lane> {
        if self.home_key == Some(key) {
            return Some(&mut self.home);
        }
        self.position(key).map(|position| &mut *self.others[position].1)
    }

    #[inline]
    fn position(&mut self, key: u64) -> Option<usize> {
        if self.others.get(self.latest).is_none_or(|(latest, _)| *latest != key) {
            self.latest = *self.positions.get(&key)?;
        }
        Some(self.latest)
    }

    #[cold]
    fn add(&mut self, key: u64) -> usize {
        self.latest = self.others.len();
        self.others.push((key, Box::default()));
        self.positions.insert(key, self.latest);
        self.latest
    }

    fn remove(&mut self, key: u64) {
        let Some(position) = self.positions.remove(&key) else { return };
        self.others.swap_remove(position);
        if let Some((moved, _)) = self.others.get(position) {
            self.positions.insert(*moved, position);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        std::iter::once(&self.home).chain(self.others.iter().map(|(_, lane)| &**lane))
    }

    /// Whether `key` has a lane or can have one, after forgetting the idlest if need be.
    pub fn make_room(&mut self, key: u64, max_keys: usize, now: Moment) -> bool {
        let has_room = |lanes: &Self| lanes.others.len() + 1 < max_keys;
        if self.home_key.is_none_or(|home| home == key)
            || has_room(self)
            || self.position(key).is_some()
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
            idle.map(|(key, lane)| (!lane.is_healthy(), lane.last_used, *key)).collect();
        idle.sort_unstable();
        if idle.is_empty() {
            self.next_sweep = now + SWEEP_REST;
        }
        for (_, _, key) in idle.into_iter().take(count) {
            self.remove(key);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn each_key_keeps_its_own_lane_while_others_are_evicted() {
        const MAX_KEYS: usize = 16;
        let (mut lanes, mut random) = (Lanes::default(), fastrand::Rng::with_seed(1));
        for step in 0..5_000 {
            let (key, now) = (random.u64(1..40), Moment::ZERO.plus_secs(f64::from(step)));
            assert!(lanes.make_room(key, MAX_KEYS, now));
            let owner = if lanes.find(key).is_some() { key } else { 0 };
            let lane = lanes.get(key);
            assert_eq!(lane.newest_success, owner);
            (lane.newest_success, lane.last_used) = (key, now);
            assert!(lanes.iter().count() <= MAX_KEYS);
            assert_eq!(lanes.positions.len(), lanes.others.len());
        }
    }
}
