//! The queue without lanes, for waiters that only a free slot holds back.

use std::task::Waker;

use super::{Answer, Place, Queue, Rank, Stage, Waiter};

impl Queue {
    pub fn most_urgent(&self) -> Option<Place> {
        self.waiters.first(&self.slots)
    }

    pub fn join_laneless(&mut self, rank: Rank) -> Place {
        self.add(rank, Stage::InLane(Waiter { key: 0, cost: 0, waker: Waker::noop().clone() }))
    }

    pub fn is_waiting(&self, place: Place) -> bool {
        self.slots[place].is_waiting()
    }

    pub fn answer_laneless(&mut self, place: Place, answer: Answer) {
        self.waiters.remove(place, &mut self.slots);
        let stage = std::mem::replace(&mut self.slots[place].stage, Stage::Answered(answer));
        if let Stage::InLane(waiter) = stage {
            self.to_wake.push(waiter.waker);
        }
    }

    /// Frees a waiter's slot, and gives any answer in it.
    pub fn leave_laneless(&mut self, place: Place) -> Option<Answer> {
        if self.is_waiting(place) {
            self.waiters.remove(place, &mut self.slots);
        }
        match self.slots.remove(place).stage {
            Stage::Answered(answer) => Some(answer),
            Stage::Unfunded(_) | Stage::InLane(_) => None,
        }
    }
}
