//! Tells a backlog from an upstream that is merely slow, without holding anything back.
//!
//! Requests pile up in both cases. But however slow or mixed its answers, an upstream with room
//! treats a late request like an early one, and under a backlog each waits longer than the last.
//! A step in latency does that once, so it must be seen twice, among different requests.

use super::Ending;
use super::governor::Sample;
use crate::types::Moment;

/// The most requests followed at once. Past that, every second one is dropped.
const FOLLOWED: usize = 1024;
/// The fewest admissions over which the pile is seen to grow or not.
const SHORTEST_STRETCH: u64 = 32;
/// The pile grows while it keeps this share of the admissions.
const GROWING: f64 = 0.05;
/// One that keeps less than this share must first outgrow a common pool of connections.
const STEEP: f64 = 0.3;
const COMMON_POOL: u64 = 64;
/// A pile younger than this many seconds harms nobody, and scheduling alone can cause it.
const HARMLESS: f64 = 0.08;
/// The pile is judged each time it has grown by one part in this many.
const LOOKS: u64 = 12;
/// Fewer requests cannot reach [`SIGNIFICANT`].
const SMALLEST_GROUP: usize = 5;
/// Where the second group starts, the third starts and ends, and the last starts, counted in sizes
/// of the first. Close groups tell soonest; distant ones see through latency that varies widely.
const SHAPES: [[usize; 4]; 3] = [[1, 2, 3, 4], [2, 3, 4, 6], [2, 4, 7, 12]];
/// Later requests must be this many times slower, which drift does not explain.
const SLOWER: f64 = 1.15;
/// Standard deviations by which they must be so. The test is repeated, so the bar is high.
const SIGNIFICANT: f64 = 3.0;
/// Groups of this size are tried far more often, and have evidence to spare.
const LARGE_GROUP: usize = 16;
const SIGNIFICANT_IF_LARGE: f64 = 3.5;
/// The same, for one slowdown that has no second to confirm it.
const ALONE: f64 = 4.0;
/// Added to the bars before anything is shed on this evidence alone.
const BEYOND_CHANCE: f64 = 1.5;
/// Added to the variance, so that a lucky answer or two in a small group is no evidence.
const LUCK: f64 = 0.3;
/// The pile's first requests, whose latency stands for the unloaded one.
const EARLIEST: usize = 16;
/// The first limit's room over the concurrency that the upstream seems able to use.
const ROOM: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
struct Followed {
    admitted: Moment,
    ended: Option<(f64, Ending)>,
}

impl Followed {
    /// The seconds that it is known to have waited, and whether an answer ended them.
    fn wait(&self, now: Moment) -> (f64, bool) {
        match self.ended {
            Some((latency, ending)) => (latency, ending == Ending::Answered),
            None => (now.secs_since(self.admitted), false),
        }
    }
}

/// The requests admitted since the pile began to grow.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    followed: Vec<Followed>,
    /// One request in two to this power is followed.
    thinning: u32,
    /// The number and level of the pile's first request, and of the present stretch's.
    first: (u64, u64),
    stretch: (u64, u64),
    next_look: u64,
    answers: u64,
    /// The admissions and answers as of the last look for certainty.
    looked: u64,
}

impl Backlog {
    /// Whether there is a backlog. Admissions are numbered without gaps.
    pub fn on_admit(&mut self, number: u64, level: u64, now: Moment) -> bool {
        let kept = |(from, was): (u64, u64)| (level as f64 - was as f64) / (number - from) as f64;
        let stretch = SHORTEST_STRETCH.max((self.stretch.0 - self.first.0) / 2);
        let is_due = number - self.stretch.0 >= stretch;
        let has_stopped = level <= self.first.1 || (is_due && kept(self.stretch) < GROWING);
        if has_stopped || self.followed.is_empty() {
            self.followed.clear();
            (self.first, self.stretch) = ((number, level), (number, level));
            (self.thinning, self.answers) = (0, 0);
            self.next_look = level + 2 * SMALLEST_GROUP as u64;
        } else if is_due {
            self.stretch = (number, level);
        }
        self.follow(number, now);
        if level < self.next_look {
            return false;
        }
        self.next_look = level + 1 + level / LOOKS;
        now.secs_since(self.followed[0].admitted) >= HARMLESS
            && (level > COMMON_POOL || kept(self.first) > STEEP)
            && self.slows_twice(0.0, now)
    }

    /// Whether the evidence is enough to shed on. After a step in latency one slowdown is real,
    /// so the other must be far beyond chance. A pile that began with the first requests has seen no step.
    pub fn is_certain(&mut self, now: Moment) -> bool {
        let seen = ((self.followed.len() as u64) << self.thinning) + self.answers;
        if seen <= self.looked + self.looked / (2 * LOOKS) {
            return false;
        }
        self.looked = seen;
        let is_cold = self.first.0 <= 2 * SMALLEST_GROUP as u64;
        self.slows_twice(if is_cold { 0.0 } else { BEYOND_CHANCE }, now)
    }

    pub fn on_result(&mut self, sample: Sample) {
        self.answers += u64::from(sample.ending == Ending::Answered);
        if let Some(followed) = self.index(sample.number).and_then(|at| self.followed.get_mut(at)) {
            followed.ended = Some((sample.latency, sample.ending));
        }
    }

    /// A limit to start from, by Little's law, if any of the earliest requests was answered.
    pub fn first_limit(&self, now: Moment) -> Option<f64> {
        let waits = self.followed.iter().take(EARLIEST).map(|followed| followed.wait(now));
        let (waited, answered) =
            waits.fold((0.0, 0.0), |(sum, count), wait| (sum + wait.0, count + f64::from(wait.1)));
        // An upstream that shares its processor answers far less under a backlog than it could.
        let admitted = (self.followed.len() << self.thinning) as f64;
        let served = (self.answers as f64).max(admitted / 3.0);
        let rate = served / now.secs_since(self.followed.first()?.admitted);
        Some(rate * waited / answered * ROOM).filter(|limit| limit.is_finite())
    }

    /// Answers a second since the pile began to grow.
    pub fn answer_rate(&self, now: Moment) -> f64 {
        self.followed
            .first()
            .map_or(0.0, |first| self.answers as f64 / now.secs_since(first.admitted))
    }

    fn index(&self, number: u64) -> Option<usize> {
        let offset = number.checked_sub(self.first.0)?;
        (offset.trailing_zeros() >= self.thinning).then_some((offset >> self.thinning) as usize)
    }

    pub fn follow(&mut self, number: u64, now: Moment) {
        if self.followed.len() == FOLLOWED {
            self.followed = self.followed.iter().copied().step_by(2).collect();
            self.thinning += 1;
        }
        if self.index(number).is_some() {
            self.followed.push(Followed { admitted: now, ended: None });
        }
    }

    /// Whether later requests are slower at all, which a step in latency would also explain.
    /// Less evidence will do if clients are leaving.
    pub fn has_slowed(&self, awaiting: u64, is_deserted: bool, now: Moment) -> bool {
        let all = &self.followed;
        let is_large = awaiting > 2 * self.first.1 + SHORTEST_STRETCH;
        let bar = if is_deserted { ALONE } else { ALONE + BEYOND_CHANCE };
        is_large && self.sizes(4).any(|size| lead(&all[..size], &all[size * 2..], now) > bar)
    }

    fn slows_twice(&self, margin: f64, now: Moment) -> bool {
        let all = &self.followed;
        SHAPES.iter().any(|&[second, third, fourth, last]| {
            self.sizes(last + 1).any(|size| {
                let bar =
                    margin + if size < LARGE_GROUP { SIGNIFICANT } else { SIGNIFICANT_IF_LARGE };
                let group = |from: usize, to: usize| &all[from * size..to * size];
                lead(group(0, 1), group(second, third), now) > bar
                    && lead(group(third, fourth), &all[last * size..], now) > bar
            })
        })
    }

    /// Sizes of which so many groups fit. Only the earliest requests may have answers yet.
    fn sizes(&self, groups: usize) -> impl Iterator<Item = usize> {
        let largest = self.followed.len() / groups;
        std::iter::successors(Some(SMALLEST_GROUP), |size| Some(size + size / 3))
            .take_while(move |&size| size <= largest)
    }
}

/// Standard deviations by which early requests are the faster. This is the log-rank test, in
/// which a request that still waits counts for as long as it has waited.
fn lead(early: &[Followed], late: &[Followed], now: Moment) -> f64 {
    let early_waits = early.iter().map(|followed| (followed.wait(now), SLOWER, true));
    let late_waits = late.iter().map(|followed| (followed.wait(now), 1.0, false));
    let mut waits: Vec<_> = early_waits
        .chain(late_waits)
        .map(|((secs, is_answered), scale, is_early)| (secs * scale, is_early, is_answered))
        .collect();
    // Ties count against the early ones.
    waits.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let (mut early_left, mut left) = (early.len() as f64, waits.len() as f64);
    let (mut lead, mut variance) = (0.0, 0.0);
    for (_, is_early, is_answered) in waits {
        if is_answered {
            let share = early_left / left;
            lead += f64::from(is_early) - share;
            variance += share * (1.0 - share);
        }
        early_left -= f64::from(is_early);
        left -= 1.0;
    }
    lead / (variance + LUCK).sqrt()
}
