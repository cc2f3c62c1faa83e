//! The one queue: waiters in order of priority and then age, and their answers.

use std::collections::BTreeMap;
use std::task::Waker;

/// A waiter's place in the order, and its name. The least goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(u64);

impl Rank {
    /// Priorities run from 0 to this, as in RFC 9218.
    pub const LEAST_URGENT: u8 = 7;
    pub const FIRST: Self = Self(0);
    pub const LAST: Self = Self(u64::MAX);

    /// `is_late` is false for a call that was running before any now queued had arrived.
    pub fn new(priority: u8, is_late: bool, arrival: u64) -> Self {
        Self(u64::from(priority.min(Self::LEAST_URGENT)) << 61 | u64::from(is_late) << 60 | arrival)
    }

    pub fn priority(self) -> u8 {
        (self.0 >> 61) as u8
    }

    /// A number from 0 to 1 that spreads successive arrivals evenly.
    pub fn scatter(self) -> f64 {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        self.0.wrapping_mul(GOLDEN) as f64 / u64::MAX as f64
    }
}

/// Each waiter asks with a `T`, and collects an `A`.
#[derive(Debug)]
pub(crate) struct Queue<T, A> {
    waiting: BTreeMap<Rank, (T, Waker)>,
    answers: BTreeMap<Rank, A>,
    /// To be woken once the owner's lock is released.
    pub to_wake: Vec<Waker>,
}

impl<T, A> Default for Queue<T, A> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), answers: BTreeMap::new(), to_wake: Vec::new() }
    }
}

impl<T, A> Queue<T, A> {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The waiters, and those that have yet to collect their answer.
    pub fn unserved(&self) -> usize {
        self.waiting.len() + self.answers.len()
    }

    pub fn first(&self) -> Option<Rank> {
        self.waiting.first_key_value().map(|(&rank, _)| rank)
    }

    pub fn last(&self) -> Option<Rank> {
        self.waiting.last_key_value().map(|(&rank, _)| rank)
    }

    pub fn get(&self, rank: Rank) -> Option<&T> {
        self.waiting.get(&rank).map(|(asked, _)| asked)
    }

    pub fn push(&mut self, rank: Rank, asked: T, waker: &Waker) {
        self.waiting.insert(rank, (asked, waker.clone()));
    }

    /// Whether it still waits. If so, `waker` replaces its last one.
    pub fn renew(&mut self, rank: Rank, waker: &Waker) -> bool {
        self.waiting.get_mut(&rank).map(|(_, known)| known.clone_from(waker)).is_some()
    }

    pub fn waker(&self, rank: Rank) -> Option<Waker> {
        self.waiting.get(&rank).map(|(_, waker)| waker.clone())
    }

    pub fn wake(&mut self, rank: Rank) {
        self.to_wake.extend(self.waker(rank));
    }

    /// Takes a waiter out, with no answer.
    pub fn remove(&mut self, rank: Rank) -> Option<T> {
        self.waiting.remove(&rank).map(|(asked, _)| asked)
    }

    /// Ends a wait.
    pub fn answer(&mut self, rank: Rank, answer: A) -> Option<T> {
        let (asked, waker) = self.waiting.remove(&rank)?;
        self.answers.insert(rank, answer);
        self.to_wake.push(waker);
        Some(asked)
    }

    pub fn collect(&mut self, rank: Rank) -> Option<A> {
        self.answers.remove(&rank)
    }

    pub fn uncollected(&mut self) -> impl Iterator<Item = &mut A> {
        self.answers.values_mut()
    }
}
