//! A sample of recent requests, and the evidence of overload in it.
//!
//! Requests also pile up before an upstream that is merely slow. But however slow or mixed its
//! answers, an upstream with room treats a late request like an early one, and under a backlog each
//! waits longer than the last. A step in latency does that once, so one slowdown proves nothing.

use std::collections::VecDeque;
use std::ops::Range;

use super::governor::Sample;
use super::rank::{Value, lead, lead_of_sorted};
use super::{Ending, INSTANT, LATENCIES};
use crate::limit::concurrency::tuning::{CERTAIN, SLOWER, SURGE, SUSPECT};
use crate::limit::concurrency::{FEW, MANY};
use crate::types::Moment;

/// The most requests followed. They are thinned so that they span [`LATENCIES`].
const FOLLOWED: usize = 1024;
/// A pile that a common pool of connections could explain, and that builds slowly, is left alone.
const COMMON_POOL: u64 = 64;

#[derive(Clone, Copy, Debug)]
struct Followed {
    number: u64,
    level: u64,
    admitted: Moment,
    /// Whether it was admitted within a limit.
    is_held: bool,
    ended: Option<Sample>,
}

impl Followed {
    /// How long it is known to have waited. The first group must be quicker by a margin.
    fn wait(&self, is_first: bool, now: Moment) -> Value {
        let secs = self.ended.map_or(now.secs_since(self.admitted), |end| end.latency);
        let is_final = self.ended.is_some_and(|end| end.ending == Ending::Answered);
        Value { size: if is_first { secs * SLOWER } else { secs }, is_final, is_first }
    }

    fn is_refused(&self) -> bool {
        self.ended.is_some_and(|end| end.is_refusal())
    }
}

/// A pile in which later requests are slower.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backlog {
    /// The number of the first slow request.
    pub since: u64,
    /// Whether the evidence is enough to shed on.
    pub is_certain: bool,
}

#[derive(Debug, Default)]
pub(super) struct History {
    followed: VecDeque<Followed>,
    /// The level above which a backlog is next looked for.
    next_look: f64,
}

impl History {
    /// Returns whether the pile has grown enough for another look, which is costly.
    pub fn on_admit(&mut self, number: u64, level: u64, is_held: bool, now: Moment) -> bool {
        let gap = level * u64::from(LATENCIES) / FOLLOWED as u64;
        if self.followed.back().is_some_and(|last| number - last.number <= gap) {
            return false;
        }
        if self.followed.len() == FOLLOWED {
            self.followed.pop_front();
        }
        self.followed.push_back(Followed { number, level, admitted: now, is_held, ended: None });
        let level = level as f64;
        self.next_look -= (self.next_look - level * SURGE - FEW).max(0.0) / MANY;
        let is_due = level > self.next_look.max(FEW);
        if is_due {
            self.next_look = level + level / FEW;
        }
        is_due
    }

    /// Returns whether the request was followed.
    pub fn on_result(&mut self, sample: Sample) -> bool {
        let at = self.followed.binary_search_by_key(&sample.number, |it| it.number);
        at.map(|at| self.followed[at].ended = Some(sample)).is_ok()
    }

    /// A slowdown, with a second sign that load is its cause.
    pub fn backlog(&self, now: Moment) -> Option<Backlog> {
        let (at, _) = self.slowdown(0..self.followed.len(), now)?;
        let (first, slow, last) = (self.followed[0], self.followed[at], self.followed.back()?);
        let secs = now.secs_since(slow.admitted);
        let rate = (slow.number - first.number) as f64 / slow.admitted.secs_since(first.admitted);
        let (arrived, bar) = ((last.number - slow.number) as f64, SURGE * rate * secs);
        let has_surged = at as f64 >= MANY && arrived > bar + (SUSPECT * bar).sqrt();
        // A pile that began with the first requests has seen no step.
        let is_cold = [&slow, last].iter().all(|it| 2 * it.level > it.number);
        let is_lasting = secs >= INSTANT.as_secs_f64();
        let is_pressed = has_surged || (is_cold && is_lasting);
        let has_deepened = self.second_slowdown(at, now) > CERTAIN;
        (is_pressed || (has_deepened && is_lasting && last.level > COMMON_POOL))
            .then_some(Backlog { since: slow.number, is_certain: is_pressed && has_deepened })
    }

    /// The evidence that requests within the limit are quicker than the rest of the backlog.
    pub fn relief(&self, since: u64, now: Moment) -> f64 {
        let recent = self.followed.iter().filter(|it| it.number >= since);
        lead(recent.map(|it| it.wait(it.is_held, now)))
    }

    /// The mean number in flight of the requests that were answered, by Little's law.
    pub fn served_level(&self, now: Moment) -> f64 {
        let pairs = self.followed.iter().zip(self.followed.iter().skip(1));
        let waits = pairs.map(|(it, next)| (it.wait(false, now), next.number - it.number));
        let waited = waits.filter(|it| it.0.is_final).map(|(wait, gap)| wait.size * gap as f64);
        self.followed.front().map_or(0.0, |it| waited.sum::<f64>() / now.secs_since(it.admitted))
    }

    /// Whether refusals strike the requests that arrive when most are in flight. Scattered
    /// failures, a broken route and an outage strike at any level.
    pub fn refuses_load(&self) -> bool {
        let recent = self.followed.iter().skip_while(|it| !it.is_refused());
        let depths = recent.map(|it| Value {
            size: -(it.level as f64),
            is_final: true,
            is_first: it.is_refused(),
        });
        // Neighbours share their level, so this test overstates its evidence.
        lead(depths) > 2.0 * CERTAIN
    }

    /// The evidence for a slowdown besides the one at `at`.
    fn second_slowdown(&self, at: usize, now: Moment) -> f64 {
        let end = self.followed.len();
        let found = [0..at, at..end].into_iter().filter_map(|part| self.slowdown(part, now));
        // The two are one if nothing is left of the first without the requests beyond the second.
        let is_distinct = |&(second, _): &(usize, f64)| {
            let rest = if second < at { second..end } else { 0..second };
            lead(rest.map(|index| self.followed[index].wait(index < at, now))) > SUSPECT / 2.0
        };
        found.filter(is_distinct).map(|(_, evidence)| evidence).fold(0.0, f64::max)
    }

    /// The index from which requests are most clearly slower, if any, and the evidence.
    fn slowdown(&self, part: Range<usize>, now: Moment) -> Option<(usize, f64)> {
        // Each request stands in both groups, so that one sort serves every split.
        let both = |at: usize| [true, false].map(|early| (at, self.followed[at].wait(early, now)));
        let mut waits: Vec<_> = part.clone().flat_map(both).collect();
        waits.sort_unstable_by(|a, b| a.1.order(&b.1));
        let judge = |split: usize| {
            let grouped = waits.iter().filter(|(at, wait)| wait.is_first == (*at < split));
            (split, lead_of_sorted(grouped.map(|&(_, wait)| wait)))
        };
        let better = |a: (usize, f64), b: (usize, f64)| if b.1 > a.1 { b } else { a };
        // Splits at doubling distances from both ends, and then at halving ones from the best.
        let gaps = (0..part.len().checked_ilog2()?).map(|power| 1 << power);
        let rough = gaps.clone().flat_map(|gap| [part.start + gap, part.end - gap]);
        let best = gaps.rev().fold(rough.map(judge).reduce(better)?, |best, gap| {
            let near = [best.0.saturating_sub(gap), best.0 + gap].into_iter();
            near.filter(|split| part.contains(split)).map(judge).fold(best, better)
        });
        (best.1 > SUSPECT).then_some(best)
    }
}
