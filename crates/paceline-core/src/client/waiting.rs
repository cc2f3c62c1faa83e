//! The calls that wait, and the timer that they share.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::throttle::Throttled;
use super::{Target, ThrottleSlot};
use crate::limit::{Queue, Rank, Sent, Timetable};
use crate::types::{Moment, Refusal};

/// Some waiter checks on the timekeeper about this often, however many there are.
const CHECK_GAP: Duration = Duration::from_millis(20);
/// While the line waits for no known time, a call checks this often, or after a quarter of its wait.
const IDLE_CHECK: Duration = Duration::from_secs(1);
/// Leave to send that is not collected in this long is taken back, if others need its slot.
const GRANT_LIFE: Duration = Duration::from_secs(1);

/// What an attempt needs.
#[derive(Clone, Debug)]
pub(super) struct Demand {
    /// Its target, in parts, which keeps a waiter small.
    pub key: u64,
    pub route: u32,
    pub is_key_wide: bool,
    pub cost: u64,
    pub throttle: Option<Arc<Throttled>>,
    /// The call has its slot at the throttle from an earlier attempt.
    pub has_slot: bool,
    pub needs_funds: bool,
}

/// Calls that are under the same limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    key: u64,
    route: u32,
    /// The throttle and the flags, packed to keep a waiter small.
    rest: u32,
}

impl Group {
    fn of_key(key: u64) -> RangeInclusive<Self> {
        Self { key, route: 0, rest: 0 }..=Self { key, route: u32::MAX, rest: u32::MAX }
    }
}

impl Demand {
    pub fn target(&self) -> Target {
        Target { key: self.key, route: self.route, is_key_wide: self.is_key_wide }
    }

    fn group(&self) -> Group {
        let &Self { key, route, has_slot, needs_funds, .. } = self;
        let throttle = self.throttle.as_ref().map_or(0, |it| it.throttle.id());
        Group {
            key,
            route,
            rest: throttle << 2 | u32::from(has_slot) << 1 | u32::from(needs_funds),
        }
    }
}

/// A limit that holds back some calls and lets the rest pass them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Limit {
    Scope(u64),
    /// The breaker and concurrency of a failing route.
    Route(u64),
    /// A key's one call at a time that tests how far a limit reaches.
    Test(u64),
    Budget,
    ThrottleRate(u32),
    ThrottleSlots(u32),
}

/// Leave to send.
#[derive(Debug)]
pub(super) struct Grant {
    pub target: Target,
    pub sent: Sent,
    pub slot: Option<ThrottleSlot>,
}

#[derive(Debug)]
pub(super) enum Answer {
    Granted(Box<Grant>),
    Refused(Refusal),
    /// The call did not collect its grant in time, and must ask again.
    Lapsed,
}

/// The core has no timer of its own, so one waiter sleeps on behalf of all.
#[derive(Clone, Copy, Debug)]
struct Timekeeper {
    rank: Rank,
    alarm: Moment,
    /// It has been polled since the alarm was set.
    knows: bool,
}

#[derive(Debug, Default)]
pub(super) struct Waiting {
    queue: Queue<Demand, Answer>,
    timetable: Timetable<Group, Limit>,
    timekeeper: Option<Timekeeper>,
    next_audit: Moment,
    arrivals: u64,
    sleeping: usize,
    /// By the end of their sleep. Only closing the line wakes them.
    sleepers: BTreeMap<(Moment, Rank), Waker>,
}

impl Waiting {
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn sleeping(&self) -> usize {
        self.sleeping
    }

    /// The calls whose time counts as waiting.
    pub fn unserved(&self) -> usize {
        self.queue.unserved() + self.sleeping
    }

    pub fn wakers(&mut self) -> &mut Vec<Waker> {
        &mut self.queue.to_wake
    }

    pub fn new_rank(&mut self, priority: u8, is_late: bool) -> Rank {
        self.arrivals += 1;
        Rank::new(priority, is_late, self.arrivals)
    }

    pub fn least_urgent(&self) -> Option<Rank> {
        self.queue.last()
    }

    /// The least urgent of the calls that are under the same limits as this one.
    pub fn least_urgent_like(&self, demand: &Demand) -> Option<Rank> {
        self.timetable.members(demand.group()..=demand.group()).next_back()
    }

    pub fn demand(&self, rank: Rank) -> Option<&Demand> {
        self.queue.get(rank)
    }

    pub fn waker(&self, rank: Rank) -> Option<Waker> {
        self.queue.waker(rank)
    }

    pub fn first_at(&self, limit: Limit) -> Option<Rank> {
        self.timetable.first_at(limit)
    }

    pub fn limits(&self) -> impl Iterator<Item = Limit> {
        self.timetable.limits()
    }

    /// The newcomer keeps the time, since it is surely being polled.
    pub fn push(&mut self, rank: Rank, demand: Demand, scope: u64, waker: &Waker, now: Moment) {
        self.timetable.insert(demand.group(), rank, Limit::Scope(scope), now);
        self.queue.push(rank, demand, waker);
        self.timekeeper = None;
    }

    /// Ends a wait, with an answer or because the call leaves.
    pub fn remove(&mut self, rank: Rank, answer: Option<Answer>, now: Moment) -> Option<Demand> {
        let demand = match answer {
            Some(answer) => self.queue.answer(rank, answer)?,
            None => self.queue.remove(rank)?,
        };
        self.timetable.remove(demand.group(), rank, now);
        self.timekeeper.take_if(|keeper| keeper.rank == rank);
        Some(demand)
    }

    pub fn collect(&mut self, rank: Rank) -> Option<Answer> {
        self.queue.collect(rank)
    }

    /// Takes back the grants of calls that are no longer polled, if the line waits for a slot.
    pub fn take_lapsed(&mut self, now: Moment) -> Vec<Grant> {
        if self.timekeeper.is_some() || now < self.next_audit {
            return Vec::new();
        }
        self.next_audit = now + GRANT_LIFE;
        let is_old = |grant: &Grant| grant.sent.at.is_some_and(|at| at + GRANT_LIFE <= now);
        let old = |answer: &&mut Answer| matches!(answer, Answer::Granted(grant) if is_old(grant));
        let take = |answer| match std::mem::replace(answer, Answer::Lapsed) {
            Answer::Granted(grant) => Some(*grant),
            Answer::Refused(_) | Answer::Lapsed => None,
        };
        self.queue.uncollected().filter(old).filter_map(take).collect()
    }

    /// The most urgent call that no limit of its own is known to hold back.
    pub fn next(&mut self, now: Moment) -> Option<(Rank, Demand)> {
        let rank = self.timetable.next(now)?;
        Some((rank, self.queue.get(rank)?.clone()))
    }

    pub fn defer(&mut self, demand: &Demand, limit: Limit, until: Moment, now: Moment) {
        self.timetable.defer(demand.group(), limit, until, now);
    }

    pub fn reconsider(&mut self, limit: Limit, now: Moment) {
        self.timetable.reconsider(limit, now);
    }

    pub fn reconsider_throttle(&mut self, id: u32, now: Moment) {
        self.reconsider(Limit::ThrottleSlots(id), now);
        self.reconsider(Limit::ThrottleRate(id), now);
    }

    pub fn note_progress(&mut self, limit: Limit, now: Moment) {
        self.timetable.note_progress(limit, now);
    }

    /// Since when a limit of its own has held the call back with no progress, if one does.
    pub fn stalled_since(&self, demand: &Demand, now: Moment) -> Option<Moment> {
        self.timetable.stalled_since(demand.group(), now)
    }

    /// Has every waiter of a key look again at whether it can afford to wait.
    pub fn wake_key(&mut self, key: u64) {
        self.timetable.members(Group::of_key(key)).for_each(|rank| self.queue.wake(rank));
    }

    /// Has a key's waiters, or one route's, start again at the scopes that they are now under.
    pub fn regroup(
        &mut self,
        key: u64,
        route: Option<u32>,
        home: impl Fn(Target) -> u64,
        now: Moment,
    ) {
        let of_route = |route| Group { key, route, rest: 0 }..=Group { key, route, rest: u32::MAX };
        let start = |rank| Limit::Scope(self.queue.get(rank).map_or(key, |it| home(it.target())));
        self.timetable.restart(route.map_or(Group::of_key(key), of_route), start, now);
    }

    /// Looks again at every route that its guard holds back.
    pub fn reconsider_routes(&mut self, now: Moment) {
        let routes = Vec::from_iter(self.limits().filter(|it| matches!(it, Limit::Route(_))));
        routes.into_iter().for_each(|limit| self.reconsider(limit, now));
    }

    /// Sees to it that some waiter wakes by `due`, or when a limit is ready. `polling` needs no
    /// waking to learn of that, and takes over from a timekeeper that may be gone.
    pub fn set_alarm(&mut self, due: Moment, polling: Option<Rank>, now: Moment) {
        let alarm = due.min(self.timetable.next_ready_time());
        let polling = polling.filter(|&rank| self.queue.get(rank).is_some());
        let rank = match self.timekeeper {
            Some(keeper) if Some(keeper.rank) == polling => polling,
            Some(keeper) if polling.is_some() && (!keeper.knows || keeper.alarm <= now) => polling,
            Some(keeper) if now < keeper.alarm && keeper.alarm <= alarm => return,
            Some(keeper) => Some(keeper.rank),
            None => polling.or_else(|| self.queue.last()),
        };
        let keeper = |rank| Timekeeper { rank, alarm, knows: Some(rank) == polling };
        self.timekeeper = rank.filter(|_| alarm != Moment::NEVER).map(keeper);
        if let Some(keeper) = self.timekeeper.filter(|keeper| !keeper.knows) {
            self.queue.wake(keeper.rank);
        }
    }

    /// Renews a waiter's waker. Returns when it must wake for everyone's sake, and when to check
    /// that the timekeeper has: a future that is no longer polled must not stall the rest.
    pub fn keep_waiting(
        &mut self,
        rank: Rank,
        waker: &Waker,
        since: Moment,
        now: Moment,
    ) -> (Moment, Moment) {
        self.queue.renew(rank, waker);
        let alarm = self.timekeeper.map_or(Moment::NEVER, |keeper| keeper.alarm);
        if self.timekeeper.is_some_and(|keeper| keeper.rank == rank) {
            return (alarm, Moment::NEVER);
        }
        let spread = CHECK_GAP.mul_f64(1.0 + self.queue.len() as f64 * rank.scatter());
        (Moment::NEVER, alarm.min(now + IDLE_CHECK.max((now - since) / 4)) + spread)
    }

    pub fn begin_sleep(&mut self) {
        self.sleeping += 1;
    }

    pub fn keep_sleeping(&mut self, rank: Rank, until: Moment, waker: &Waker) {
        self.sleepers.insert((until, rank), waker.clone());
    }

    pub fn end_sleep(&mut self, rank: Rank, until: Moment) {
        self.sleeping -= 1;
        self.sleepers.remove(&(until, rank));
    }

    pub fn wake_sleepers(&mut self) {
        self.queue.to_wake.extend(std::mem::take(&mut self.sleepers).into_values());
    }

    pub fn first_wake(&self) -> Option<Moment> {
        self.sleepers.first_key_value().map(|(&(until, _), _)| until)
    }
}
