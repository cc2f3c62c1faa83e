//! The calls that wait, in order of priority and then age.
//!
//! Each lane with waiters is filed either as ready or under the time at which
//! it will be, so finding the next call never walks the queue.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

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

#[derive(Debug)]
pub(crate) struct Waiter {
    pub key: u64,
    pub cost: u64,
    pub waker: Waker,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Filing {
    #[default]
    Empty,
    Ready(Rank),
    Until(Moment),
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    waiters: BTreeMap<Rank, Waiter>,
    /// Retries that wait for the budget before they join their lane.
    unfunded: BTreeSet<Rank>,
    ready: BTreeMap<Rank, u64>,
    timed: BTreeSet<(Moment, u64)>,
    /// Answers that their calls have yet to collect.
    answers: BTreeMap<Rank, Result<Ticket, Refusal>>,
    /// The core has no timer of its own, so one waiter sleeps on behalf of all.
    timekeeper: Option<(Rank, Moment)>,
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
        self.waiters.len() + self.answers.len()
    }

    pub fn least_urgent(&self) -> Option<Rank> {
        self.waiters.last_key_value().map(|(&rank, _)| rank)
    }

    pub fn first_unfunded(&self) -> Option<Rank> {
        self.unfunded.first().copied()
    }

    pub fn join(&mut self, rank: Rank, waiter: Waiter, lanes: &mut Lanes, now: Moment) {
        self.waiters.insert(rank, waiter);
        self.fund(rank, lanes, now);
    }

    pub fn join_unfunded(&mut self, rank: Rank, waiter: Waiter) {
        self.waiters.insert(rank, waiter);
        self.unfunded.insert(rank);
    }

    /// Moves a waiter into its lane.
    pub fn fund(&mut self, rank: Rank, lanes: &mut Lanes, now: Moment) {
        self.unfunded.remove(&rank);
        let key = self.waiters[&rank].key;
        let lane = lanes.get(key);
        lane.waiting.insert(rank);
        self.refile(key, lane, now);
    }

    pub fn leave(&mut self, rank: Rank, lanes: &mut Lanes, now: Moment) -> Option<Waiter> {
        let waiter = self.waiters.remove(&rank)?;
        self.timekeeper.take_if(|(keeper, _)| *keeper == rank);
        if !self.unfunded.remove(&rank) {
            let lane = lanes.get(waiter.key);
            lane.waiting.remove(&rank);
            self.refile(waiter.key, lane, now);
        }
        Some(waiter)
    }

    /// Ends a wait, with a ticket or a refusal.
    pub fn answer(
        &mut self,
        rank: Rank,
        answer: Result<Ticket, Refusal>,
        lanes: &mut Lanes,
        now: Moment,
    ) {
        if let Some(waiter) = self.leave(rank, lanes, now) {
            self.answers.insert(rank, answer);
            self.to_wake.push(waiter.waker);
        }
    }

    pub fn collect(&mut self, rank: Rank) -> Option<Result<Ticket, Refusal>> {
        self.answers.remove(&rank)
    }

    /// The cost of the lane's next call.
    pub fn next_cost(&self, lane: &Lane) -> u64 {
        lane.waiting.first().map_or(0, |rank| self.waiters[rank].cost)
    }

    /// Files a lane anew. Call it after any change to the lane.
    pub fn refile(&mut self, key: u64, lane: &mut Lane, now: Moment) {
        let filing = match lane.waiting.first() {
            None => Filing::Empty,
            Some(&rank) => match lane.ready_at(self.waiters[&rank].cost) {
                ready if ready <= now => Filing::Ready(rank),
                ready => Filing::Until(ready),
            },
        };
        if filing == lane.filing {
            return;
        }
        match std::mem::replace(&mut lane.filing, filing) {
            Filing::Empty => lane.stalled_since = now,
            Filing::Ready(rank) => {
                self.ready.remove(&rank);
                lane.stalled_since = now.min(lane.stalled_since + (now - lane.filed_at));
            }
            Filing::Until(ready) => drop(self.timed.remove(&(ready, key))),
        }
        lane.filed_at = now;
        match filing {
            Filing::Empty => {}
            Filing::Ready(rank) => drop(self.ready.insert(rank, key)),
            Filing::Until(ready) => drop(self.timed.insert((ready, key))),
        }
    }

    /// The most urgent call whose lane lets it go now, with its key and cost.
    pub fn next_ready(&mut self, lanes: &mut Lanes, now: Moment) -> Option<(Rank, u64, u64)> {
        while let Some(&(_, key)) = self.timed.first().filter(|(ready, _)| *ready <= now) {
            self.refile(key, lanes.get(key), now);
        }
        self.ready.first_key_value().map(|(&rank, &key)| (rank, key, self.waiters[&rank].cost))
    }

    pub fn next_lane_due(&self) -> Moment {
        self.timed.first().map_or(Moment::NEVER, |&(ready, _)| ready)
    }

    /// Has every waiter of a lane look again at whether it can afford to wait.
    pub fn wake_lane(&mut self, lane: &Lane) {
        self.to_wake.extend(lane.waiting.iter().map(|rank| self.waiters[rank].waker.clone()));
    }

    /// Makes a newcomer the timekeeper: unlike an older waiter, it is surely being polled.
    pub fn appoint(&mut self, rank: Rank) {
        self.timekeeper = Some((rank, Moment::NEVER));
    }

    /// Sees to it that some waiter wakes at `due`. `polling` needs no waking to learn of it.
    pub fn set_alarm(&mut self, due: Moment, polling: Option<Rank>, now: Moment) {
        let keeper = match self.timekeeper {
            Some((keeper, _)) if Some(keeper) == polling => Some(keeper),
            Some((_, alarm)) if now < alarm && alarm <= due => return,
            Some((keeper, _)) => Some(keeper),
            None => polling.filter(|rank| self.waiters.contains_key(rank)).or(self.least_urgent()),
        };
        self.timekeeper = keeper.filter(|_| due != Moment::NEVER).map(|keeper| (keeper, due));
        if let Some((keeper, _)) = self.timekeeper.filter(|&(keeper, _)| Some(keeper) != polling) {
            self.to_wake.push(self.waiters[&keeper].waker.clone());
        }
    }

    /// Renews a waiter's waker, and gives the time at which it must wake for everyone's sake.
    pub fn keep_waiting(&mut self, rank: Rank, waker: &Waker) -> Option<Moment> {
        if let Some(waiter) = self.waiters.get_mut(&rank) {
            waiter.waker.clone_from(waker);
        }
        self.timekeeper.filter(|&(keeper, _)| keeper == rank).map(|(_, alarm)| alarm)
    }
}
