//! The calls that wait, in order of priority and then age.
//!
//! Each lane with waiters is filed either as ready or under the time at which
//! it will be, so finding the next call never walks the queue.

mod laneless;
mod order;
mod slab;

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

pub(crate) use self::order::{Group, PRIORITIES};
use self::order::{Links, WholeLine};
pub(crate) use self::slab::Place;
use self::slab::Slab;
use crate::Moment;
use crate::gave_up::Refusal;
use crate::lane::Lane;
use crate::lanes::Lanes;
use crate::ticket::Ticket;

/// A call's place in the order; the least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub priority: u8,
    /// False for a call that began on the healthy path, before any that queued.
    pub queued_from_start: bool,
    pub arrival: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Waiter {
    pub key: u64,
    pub cost: u64,
    pub waker: Waker,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Filing {
    #[default]
    Empty,
    Ready(Rank, Place),
    Until(Moment),
}

/// A call's entry, from when it joins until it collects its answer or leaves.
#[derive(Debug)]
struct Slot {
    rank: Rank,
    links: [Links; 2],
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    /// A retry that waits for the budget before it joins its lane.
    Unfunded(Waiter),
    InLane(Waiter),
    Answered(Answer),
}

type Answer = Result<Ticket, Refusal>;

impl Slot {
    fn waiter(&self) -> &Waiter {
        match &self.stage {
            Stage::Unfunded(waiter) | Stage::InLane(waiter) => waiter,
            Stage::Answered(_) => unreachable!("an answered call is in no order"),
        }
    }

    fn is_waiting(&self) -> bool {
        !matches!(self.stage, Stage::Answered(_))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    slots: Slab<Slot>,
    waiters: WholeLine,
    unfunded: Group,
    /// The first call of each lane that is ready.
    ready: BTreeMap<Rank, Place>,
    timed: BTreeSet<(Moment, u64)>,
    /// The core has no timer of its own, so one waiter sleeps on behalf of all.
    timekeeper: Option<(Place, Moment)>,
    /// Woken once the lock is released.
    pub to_wake: Vec<Waker>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// The waiters, and the calls that have yet to collect their answer.
    pub fn unserved(&self) -> usize {
        self.slots.len()
    }

    pub fn least_urgent(&self) -> Option<Place> {
        self.waiters.last(&self.slots)
    }

    pub fn last_priority(&self) -> Option<u8> {
        self.least_urgent().map(|place| self.slots[place].rank.priority)
    }

    pub fn first_unfunded(&self) -> Option<Place> {
        if self.unfunded.is_empty() { None } else { self.unfunded.first(&self.slots) }
    }

    pub fn first_in(&self, lane: &Lane) -> Option<Place> {
        lane.waiting.first(&self.slots)
    }

    pub fn join(&mut self, rank: Rank, waiter: Waiter, lanes: &mut Lanes, now: Moment) -> Place {
        let place = self.add(rank, Stage::InLane(waiter));
        self.enter_lane(place, lanes, now);
        place
    }

    pub fn join_unfunded(&mut self, rank: Rank, waiter: Waiter) -> Place {
        let place = self.add(rank, Stage::Unfunded(waiter));
        self.unfunded.insert(place, &mut self.slots);
        place
    }

    fn add(&mut self, rank: Rank, stage: Stage) -> Place {
        let place = self.slots.insert(Slot { rank, links: Default::default(), stage });
        self.waiters.insert(place, &mut self.slots);
        place
    }

    /// Moves an unfunded waiter into its lane.
    pub fn fund(&mut self, place: Place, lanes: &mut Lanes, now: Moment) {
        self.unfunded.remove(place, &mut self.slots);
        let slot = &mut self.slots[place];
        slot.stage = Stage::InLane(slot.waiter().clone());
        self.enter_lane(place, lanes, now);
    }

    fn enter_lane(&mut self, place: Place, lanes: &mut Lanes, now: Moment) {
        let key = self.slots[place].waiter().key;
        let lane = lanes.get(key);
        lane.waiting.insert(place, &mut self.slots);
        self.refile(key, lane, now);
    }

    /// Takes a call out of every order, if it still waits.
    fn unlink(&mut self, place: Place, lanes: &mut Lanes, now: Moment) {
        match self.slots[place].stage {
            Stage::Answered(_) => return,
            Stage::Unfunded(_) => self.unfunded.remove(place, &mut self.slots),
            Stage::InLane(Waiter { key, .. }) => {
                let lane = lanes.get(key);
                lane.waiting.remove(place, &mut self.slots);
                self.refile(key, lane, now);
            }
        }
        self.waiters.remove(place, &mut self.slots);
        self.timekeeper.take_if(|(keeper, _)| *keeper == place);
    }

    /// Frees a call's slot, and gives any answer in it. Only the call itself may do so.
    pub fn leave(&mut self, place: Place, lanes: &mut Lanes, now: Moment) -> Option<Answer> {
        self.unlink(place, lanes, now);
        match self.slots.remove(place).stage {
            Stage::Answered(answer) => Some(answer),
            Stage::Unfunded(_) | Stage::InLane(_) => None,
        }
    }

    /// Ends a wait, with a ticket or a refusal.
    pub fn answer(&mut self, place: Place, answer: Answer, lanes: &mut Lanes, now: Moment) {
        self.unlink(place, lanes, now);
        let stage = std::mem::replace(&mut self.slots[place].stage, Stage::Answered(answer));
        if let Stage::Unfunded(waiter) | Stage::InLane(waiter) = stage {
            self.to_wake.push(waiter.waker);
        }
    }

    /// Leaves, if the call has its answer.
    pub fn collect(&mut self, place: Place, lanes: &mut Lanes, now: Moment) -> Option<Answer> {
        if self.slots[place].is_waiting() { None } else { self.leave(place, lanes, now) }
    }

    /// The cost of the lane's next call.
    pub fn next_cost(&self, lane: &Lane) -> u64 {
        self.first_in(lane).map_or(0, |place| self.slots[place].waiter().cost)
    }

    /// Files a lane anew. Call it after any change to the lane.
    pub fn refile(&mut self, key: u64, lane: &mut Lane, now: Moment) {
        let filing = match self.first_in(lane) {
            None => Filing::Empty,
            Some(place) => match lane.ready_at(self.slots[place].waiter().cost) {
                ready if ready <= now => Filing::Ready(self.slots[place].rank, place),
                ready => Filing::Until(ready),
            },
        };
        if filing == lane.filing {
            return;
        }
        match std::mem::replace(&mut lane.filing, filing) {
            Filing::Empty => lane.stalled_since = now,
            Filing::Ready(rank, _) => {
                self.ready.remove(&rank);
                lane.stalled_since = now.min(lane.stalled_since + (now - lane.filed_at));
            }
            Filing::Until(ready) => drop(self.timed.remove(&(ready, key))),
        }
        lane.filed_at = now;
        match filing {
            Filing::Empty => {}
            Filing::Ready(rank, place) => drop(self.ready.insert(rank, place)),
            Filing::Until(ready) => drop(self.timed.insert((ready, key))),
        }
    }

    /// The most urgent call whose lane lets it go now, with its key and cost.
    pub fn next_ready(&mut self, lanes: &mut Lanes, now: Moment) -> Option<(Place, u64, u64)> {
        while let Some(&(_, key)) = self.timed.first().filter(|(ready, _)| *ready <= now) {
            self.refile(key, lanes.get(key), now);
        }
        let (_, &place) = self.ready.first_key_value()?;
        let waiter = self.slots[place].waiter();
        Some((place, waiter.key, waiter.cost))
    }

    pub fn next_lane_due(&self) -> Moment {
        self.timed.first().map_or(Moment::NEVER, |&(ready, _)| ready)
    }

    /// Has every waiter of a lane look again at whether it can afford to wait.
    pub fn wake_lane(&mut self, lane: &Lane) {
        let places = lane.waiting.places(&self.slots);
        self.to_wake.extend(places.map(|place| self.slots[place].waiter().waker.clone()));
    }

    /// Makes a newcomer the timekeeper: unlike an older waiter, it is surely being polled.
    pub fn appoint(&mut self, place: Place) {
        self.timekeeper = Some((place, Moment::NEVER));
    }

    /// Sees to it that some waiter wakes at `due`. `polling` needs no waking to learn of it.
    pub fn set_alarm(&mut self, due: Moment, polling: Option<Place>, now: Moment) {
        let keeper = match self.timekeeper {
            Some((keeper, _)) if Some(keeper) == polling => Some(keeper),
            Some((_, alarm)) if now < alarm && alarm <= due => return,
            Some((keeper, _)) => Some(keeper),
            None => {
                polling.filter(|&at| self.slots[at].is_waiting()).or_else(|| self.least_urgent())
            }
        };
        self.timekeeper = keeper.filter(|_| due != Moment::NEVER).map(|keeper| (keeper, due));
        if let Some((keeper, _)) = self.timekeeper.filter(|&(keeper, _)| Some(keeper) != polling) {
            self.to_wake.push(self.slots[keeper].waiter().waker.clone());
        }
    }

    /// Renews a waiter's waker, and gives the time at which it must wake for everyone's sake.
    pub fn keep_waiting(&mut self, place: Place, waker: &Waker) -> Option<Moment> {
        if let Stage::Unfunded(waiter) | Stage::InLane(waiter) = &mut self.slots[place].stage {
            waiter.waker.clone_from(waker);
        }
        self.timekeeper.filter(|&(keeper, _)| keeper == place).map(|(_, alarm)| alarm)
    }
}
