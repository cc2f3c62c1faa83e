//! Finds the limit at which an upstream is busy but hardly queues.
//!
//! The unloaded latency is never assumed. It is the latency that a cut fails to lower.

use super::governor::LEAST_LIMIT;
use crate::Moment;

/// The latency aimed at, over the unloaded one: enough of a queue that no worker idles.
const TARGET: f64 = 1.2;
/// The deepest cut of one round, since the last cut of a descent goes too far.
const DEEPEST_CUT: f64 = 0.7;
/// Cuts are judged once they add up to this; smaller ones are lost in noise.
const TELLING_CUT: f64 = 0.8;
/// A round ends once its mean latency has this relative error.
const PRECISION: f64 = 0.05;
const SMALLEST_ROUND: f64 = 12.0;
/// A round this large ends whatever its error, if it has also lasted [`LONG_ROUND`] seconds.
const LARGE_ROUND: f64 = 48.0;
const LONG_ROUND: f64 = 0.5;
/// Rounds after which the unloaded latency is measured afresh, in case it has fallen.
const FLOOR_LIFE: u32 = 200;
/// A bound on growth, far above what one process can hold.
const GREATEST_LIMIT: f64 = 1e7;

#[derive(Debug, Default)]
struct Round {
    /// Answers passed over since the limit moved, as they tell of the one before.
    settled: f64,
    began: Option<Moment>,
    count: f64,
    sum: f64,
    squares: f64,
}

#[derive(Debug)]
pub(super) struct Search {
    pub limit: f64,
    /// Whether a request has found no room in this round.
    pub is_binding: bool,
    /// The last round's mean latency.
    pub latency: f64,
    /// The unloaded latency; zero while a descent looks for it.
    floor: f64,
    floor_age: u32,
    /// The limit and latency before the cuts that have yet to be judged.
    before_cuts: Option<(f64, f64)>,
    /// Added to growth; it doubles with each round that finds the upstream unloaded.
    boost: f64,
    round: Round,
}

impl Search {
    /// Starts with cuts, for as long as they lower latency.
    pub fn from_above(limit: f64) -> Self {
        Self {
            limit: limit.max(LEAST_LIMIT),
            is_binding: false,
            latency: 0.0,
            floor: 0.0,
            floor_age: 0,
            before_cuts: None,
            boost: 0.0,
            round: Round::default(),
        }
    }

    /// Starts with growth, for as long as it leaves latency alone.
    pub fn from_below(limit: f64) -> Self {
        Self { floor: f64::INFINITY, boost: 1.0, ..Self::from_above(limit) }
    }

    pub fn move_to(&mut self, limit: f64) {
        self.limit = limit.clamp(LEAST_LIMIT, GREATEST_LIMIT);
        self.is_binding = false;
        self.round = Round::default();
    }

    pub fn on_answer(&mut self, latency: f64, in_flight: u64, now: Moment) {
        let (slots, round) = (self.limit.ceil(), &mut self.round);
        if in_flight as f64 > slots {
            return;
        }
        if round.settled < in_flight as f64 && round.began.is_none() {
            round.settled += 1.0;
            return;
        }
        let span = now.secs_since(*round.began.get_or_insert(now));
        round.count += 1.0;
        round.sum += latency;
        round.squares += latency * latency;
        let mean = (round.sum / round.count).max(f64::EPSILON);
        let variance = (round.squares / round.count - mean * mean).max(0.0);
        let error = (variance / round.count).sqrt() / mean;
        let is_known = error < PRECISION || (round.count >= LARGE_ROUND && span > LONG_ROUND);
        if is_known && round.count >= SMALLEST_ROUND && span >= mean / 2.0 {
            self.latency = mean;
            let limit = if self.is_binding { self.next_limit(mean, error) } else { self.limit };
            self.move_to(limit);
        }
    }

    fn next_limit(&mut self, latency: f64, error: f64) -> f64 {
        let slots = self.limit.ceil();
        // The highest that the true mean may be: doubt must not cost throughput.
        let doubt = 1.0 + 2.0 * error;
        self.floor_age += 1;
        self.floor =
            if self.floor_age > FLOOR_LIFE { 0.0 } else { self.floor.min(latency * doubt) };
        let judged = self.before_cuts.take_if(|(before, _)| slots <= *before * TELLING_CUT);
        // Under a queue, latency falls in step with the limit. Less than half of that is no gain.
        let in_vain = judged.filter(|&(before, was)| latency > was * (slots / before).sqrt());
        if let Some((before, _)) = in_vain {
            (self.floor, self.floor_age) = (latency * (1.0 + error), 0);
            return before;
        }
        if slots <= LEAST_LIMIT {
            (self.floor, self.floor_age) = (latency, 0);
        }
        let change = self.floor * TARGET * (1.0 + error) / latency;
        if change < 1.0 {
            self.boost = 0.0;
            self.before_cuts.get_or_insert((slots, latency));
            return self.limit * change.max(DEEPEST_CUT);
        }
        self.before_cuts = None;
        let is_unloaded = change > TARGET.sqrt() * (1.0 + error);
        let boost = if is_unloaded { self.boost } else { 0.0 };
        self.boost = if is_unloaded { (boost * 2.0).clamp(TARGET - 1.0, 1.0) } else { 0.0 };
        self.limit * (change.min(TARGET) + boost)
    }
}
