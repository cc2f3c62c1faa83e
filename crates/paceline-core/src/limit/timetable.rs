//! Finds the most urgent waiter that may be able to go, knowing only ready times.
//!
//! Waiters that are under the same limits form a group, of which only the first is considered. A
//! group waits at the limit that last held it back, and each limit has one ready time. So no step
//! walks the queue, and a group that is held back never blocks another.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::Rank;
use crate::types::Moment;

#[derive(Debug)]
pub(crate) struct Timetable<G, L> {
    members: BTreeSet<(G, Rank)>,
    /// Each group's first waiter, and where it waits.
    groups: BTreeMap<G, (Rank, L)>,
    firsts: BTreeSet<(L, Rank)>,
    limits: BTreeMap<L, Timing>,
    /// Every limit with waiters is in one of these two.
    ready: BTreeSet<Rank>,
    later: BTreeSet<(Moment, L)>,
}

#[derive(Clone, Copy, Debug)]
struct Timing {
    first: Rank,
    ready_at: Moment,
    /// When it last made progress, moved on by the time since then in which it was ready.
    stalled_since: Moment,
}

impl<G, L> Default for Timetable<G, L> {
    fn default() -> Self {
        let (members, groups, firsts, limits, ready, later) = Default::default();
        Self { members, groups, firsts, limits, ready, later }
    }
}

impl<G: Copy + Ord, L: Copy + Ord> Timetable<G, L> {
    /// Adds a waiter. A new group starts at `limit`.
    pub fn insert(&mut self, group: G, rank: Rank, limit: L, now: Moment) {
        self.members.insert((group, rank));
        match self.groups.get(&group) {
            Some(&(first, _)) if first < rank => {}
            Some(&(_, limit)) => self.place(group, Some((rank, limit)), now),
            None => self.place(group, Some((rank, limit)), now),
        }
    }

    pub fn remove(&mut self, group: G, rank: Rank, now: Moment) {
        self.members.remove(&(group, rank));
        if let Some(&(_, limit)) = self.groups.get(&group).filter(|(first, _)| *first == rank) {
            let next = self.members(group..=group).next();
            self.place(group, next.map(|next| (next, limit)), now);
        }
    }

    /// The most urgent waiter whose limit is not known to hold it back.
    pub fn next(&mut self, now: Moment) -> Option<Rank> {
        while let Some(&(_, limit)) = self.later.first().filter(|(ready, _)| *ready <= now) {
            self.later.pop_first();
            self.ready.insert(self.limits[&limit].first);
        }
        self.ready.first().copied()
    }

    /// `limit` holds the group back until a time after `now`.
    pub fn defer(&mut self, group: G, limit: L, until: Moment, now: Moment) {
        let (rank, before) = self.groups[&group];
        if before != limit {
            self.place(group, Some((rank, limit)), now);
        }
        if self.first_at(limit) == Some(rank) {
            self.retime(limit, Some(rank), until, now);
        }
    }

    /// The limit has changed, and may be ready sooner.
    pub fn reconsider(&mut self, limit: L, now: Moment) {
        if let Some(timing) = self.limits.get(&limit).filter(|timing| timing.ready_at > now) {
            self.retime(limit, Some(timing.first), now, now);
        }
    }

    /// Has these groups start again, each at the limit that `start` gives it.
    pub fn restart(&mut self, groups: RangeInclusive<G>, start: impl Fn(Rank) -> L, now: Moment) {
        let groups = self.groups.range(groups).map(|(&group, &(rank, _))| (group, rank));
        for (group, rank) in Vec::from_iter(groups) {
            let limit = start(rank);
            self.place(group, Some((rank, limit)), now);
            self.reconsider(limit, now);
        }
    }

    pub fn note_progress(&mut self, limit: L, now: Moment) {
        if let Some(timing) = self.limits.get_mut(&limit) {
            timing.stalled_since = now;
        }
    }

    /// Since when the group's limit has held it back with no progress, if it does.
    pub fn stalled_since(&self, group: G, now: Moment) -> Option<Moment> {
        let timing = self.limits.get(&self.groups.get(&group)?.1)?;
        (timing.ready_at > now).then_some(timing.stalled_since)
    }

    pub fn first_at(&self, limit: L) -> Option<Rank> {
        self.limits.get(&limit).map(|timing| timing.first)
    }

    pub fn next_ready_time(&self) -> Moment {
        self.later.first().map_or(Moment::NEVER, |&(ready, _)| ready)
    }

    /// The limits at which anyone waits.
    pub fn limits(&self) -> impl Iterator<Item = L> {
        self.limits.keys().copied()
    }

    pub fn members(&self, groups: RangeInclusive<G>) -> impl DoubleEndedIterator<Item = Rank> {
        let (first, last) = groups.into_inner();
        self.members.range((first, Rank::FIRST)..=(last, Rank::LAST)).map(|&(_, rank)| rank)
    }

    fn place(&mut self, group: G, new: Option<(Rank, L)>, now: Moment) {
        let old = match new {
            Some(new) => self.groups.insert(group, new),
            None => self.groups.remove(&group),
        };
        if let Some((rank, limit)) = old {
            self.firsts.remove(&(limit, rank));
        }
        self.firsts.extend(new.map(|(rank, limit)| (limit, rank)));
        for (_, limit) in old.into_iter().chain(new) {
            let first = self.firsts.range((limit, Rank::FIRST)..=(limit, Rank::LAST)).next();
            let first = first.map(|&(_, rank)| rank);
            // Another first waiter may have another cost, and so another ready time.
            if first != self.first_at(limit) {
                self.retime(limit, first, now, now);
            }
        }
    }

    fn retime(&mut self, limit: L, first: Option<Rank>, ready_at: Moment, now: Moment) {
        let mut stalled_since = now;
        if let Some(old) = self.limits.remove(&limit) {
            if !self.ready.remove(&old.first) {
                self.later.remove(&(old.ready_at, limit));
            }
            stalled_since = now.min(old.stalled_since + (now - old.ready_at));
        }
        let Some(first) = first else { return };
        self.limits.insert(limit, Timing { first, ready_at, stalled_since });
        if ready_at > now {
            self.later.insert((ready_at, limit));
        } else {
            self.ready.insert(first);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Groups are pairs of limits, as a key and a throttle are.
    #[test]
    fn it_finds_what_a_walk_of_the_whole_queue_would() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut table = Timetable::<[usize; 2], usize>::default();
        let (mut waiters, mut ready_at) = (BTreeMap::new(), [Moment::ZERO; 8]);
        let mut served = 0;
        for step in 1..20_000 {
            let now = Moment(step);
            let (limit, rank) = (rng.usize(..8), Rank::new(rng.u8(..8), true, step));
            match rng.u8(..8) {
                0..4 => {
                    let group = [rng.usize(..4), rng.usize(4..8)];
                    waiters.insert(rank, group);
                    table.insert(group, rank, group[0], now);
                }
                4 => {
                    if let Some((&rank, &group)) = waiters.range(rank..).next() {
                        waiters.remove(&rank);
                        table.remove(group, rank, now);
                    }
                }
                _ => {
                    ready_at[limit] = Moment(step + rng.u64(..40));
                    table.reconsider(limit, now);
                }
            }
            let blocker = |group: [usize; 2]| group.into_iter().find(|&it| ready_at[it] > now);
            let expected = waiters.iter().find(|(_, group)| blocker(**group).is_none());
            let expected = expected.map(|(&rank, _)| rank);
            while let Some(group) = table.next(now).map(|rank| waiters[&rank])
                && let Some(limit) = blocker(group)
            {
                table.defer(group, limit, ready_at[limit], now);
            }
            assert_eq!(table.next(now), expected);
            if let Some(rank) = expected {
                table.remove(waiters.remove(&rank).unwrap(), rank, now);
                served += 1;
            }
        }
        assert!(served > 5_000, "{served}");
    }
}
