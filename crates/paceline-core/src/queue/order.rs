//! Waiters in order of rank: a linked list for each priority, threaded through their slots.

use std::collections::BTreeMap;
use std::iter::successors;

use super::{Place, Rank, Slab, Slot};

/// Priorities run from 0 to 7, as in RFC 9218.
pub(crate) const PRIORITIES: usize = 8;

/// The order of all waiters.
pub(super) type WholeLine = Order<0>;
/// The order of one lane's waiters, or of those that wait for the budget. No waiter is in both.
pub(crate) type Group = Order<1>;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Links {
    before: Option<Place>,
    after: Option<Place>,
}

#[derive(Clone, Copy, Debug, Default)]
struct List {
    first: Option<Place>,
    last: Option<Place>,
}

/// `LINKS` says which of a slot's links it uses.
#[derive(Debug, Default)]
pub(crate) struct Order<const LINKS: usize> {
    lists: [List; PRIORITIES],
    /// Retries that are older than the end of their list, in which only a walk could place them.
    returned: BTreeMap<Rank, Place>,
    len: usize,
}

impl<const LINKS: usize> Order<LINKS> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn insert(&mut self, place: Place, slots: &mut Slab<Slot>) {
        let rank = slots[place].rank;
        let list = &mut self.lists[usize::from(rank.priority)];
        self.len += 1;
        match list.last.map(|last| &mut slots[last]) {
            Some(last) if last.rank > rank => {
                self.returned.insert(rank, place);
                return;
            }
            Some(last) => last.links[LINKS].after = Some(place),
            None => list.first = Some(place),
        }
        slots[place].links[LINKS].before = list.last.replace(place);
    }

    pub(super) fn remove(&mut self, place: Place, slots: &mut Slab<Slot>) {
        let slot = &mut slots[place];
        let Links { before, after } = std::mem::take(&mut slot.links[LINKS]);
        let list = &mut self.lists[usize::from(slot.rank.priority)];
        self.len -= 1;
        match before {
            Some(before) => slots[before].links[LINKS].after = after,
            None if list.first == Some(place) => list.first = after,
            None => {
                self.returned.remove(&slot.rank);
                return;
            }
        }
        match after {
            Some(after) => slots[after].links[LINKS].before = before,
            None => list.last = before,
        }
    }

    pub(super) fn first(&self, slots: &Slab<Slot>) -> Option<Place> {
        let listed = self.lists.iter().find_map(|list| list.first);
        match self.returned.first_key_value() {
            Some((&rank, &place)) if listed.is_none_or(|at| rank < slots[at].rank) => Some(place),
            _ => listed,
        }
    }

    pub(super) fn last(&self, slots: &Slab<Slot>) -> Option<Place> {
        let listed = self.lists.iter().rev().find_map(|list| list.last);
        match self.returned.last_key_value() {
            Some((&rank, &place)) if listed.is_none_or(|at| rank > slots[at].rank) => Some(place),
            _ => listed,
        }
    }

    /// Every waiter, in no useful order.
    pub(super) fn places(&self, slots: &Slab<Slot>) -> impl Iterator<Item = Place> {
        let walk = |list: &List| successors(list.first, |&at| slots[at].links[LINKS].after);
        self.returned.values().copied().chain(self.lists.iter().flat_map(walk))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::super::Stage;
    use super::*;
    use crate::Reason;

    #[test]
    fn waiters_keep_their_order_however_they_come_and_go() {
        let (mut order, mut slots) = (WholeLine::default(), Slab::default());
        let (mut sorted, mut rng) = (Vec::<(Rank, Place)>::new(), fastrand::Rng::with_seed(1));
        let mut left = Vec::new();
        for arrival in 0..20_000 {
            // It fills several pages and empties again, by turns.
            let joins_in_ten = if arrival / 2_000 % 2 == 0 { 7 } else { 2 };
            if sorted.is_empty() || rng.u8(..10) < joins_in_ten {
                let new = Rank { priority: rng.u8(..8), queued_from_start: true, arrival };
                let is_retry = !left.is_empty() && rng.bool();
                let rank = if is_retry { left.swap_remove(rng.usize(..left.len())) } else { new };
                let stage = Stage::Answered(Err(Reason::Closed.into()));
                let place = slots.insert(Slot { rank, links: Default::default(), stage });
                order.insert(place, &mut slots);
                sorted.insert(sorted.partition_point(|other| other.0 < rank), (rank, place));
            } else {
                let (rank, place) = sorted.remove(rng.usize(..sorted.len()));
                order.remove(place, &mut slots);
                assert_eq!(slots.remove(place).rank, rank);
                left.push(rank);
            }
            assert_eq!(order.first(&slots), sorted.first().map(|waiter| waiter.1));
            assert_eq!(order.last(&slots), sorted.last().map(|waiter| waiter.1));
            if arrival % 100 == 0 {
                assert_eq!(order.places(&slots).count(), sorted.len());
            }
        }
    }
}
