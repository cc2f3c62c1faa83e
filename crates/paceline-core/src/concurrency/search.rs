//! Finds the limit at which an upstream is busy but hardly queues.
//!
//! The unloaded latency is never assumed. It is the latency that a cut fails to lower.

use super::governor::{LEAST_LIMIT, Sample};
use crate::Moment;
use crate::admission::Ending;

/// The latency aimed at, over the unloaded one: enough of a queue that no worker idles.
const TARGET: f64 = 1.2;
/// A descent starts gently, since its last cut goes too far.
const FIRST_CUT: f64 = 0.7;
/// Cuts deepen to this while latency falls by at least the power [`IN_STEP`] of each.
const DEEPEST_CUT: f64 = 0.4;
const IN_STEP: f64 = 0.9;
/// Under this many seconds of latency, rounds pass quickly enough for gentle cuts.
const BRIEF: f64 = 0.05;
/// Latency above this share of the clients' timeout is taken for a queue, until a cut says no.
const ROOMY_TIMEOUT: f64 = 0.25;
/// Cuts are judged once they add up to this; smaller ones are lost in noise.
const TELLING_CUT: f64 = 0.8;
/// A round ends once its mean latency has this relative error.
const PRECISION: f64 = 0.05;
const SMALLEST_ROUND: f64 = 12.0;
/// A round this large ends whatever its error, if it has also lasted [`LONG_ROUND`] seconds.
const LARGE_ROUND: f64 = 64.0;
const LONG_ROUND: f64 = 0.5;
/// Rounds after which the unloaded latency is measured afresh, as it may be wrong or have fallen.
/// The second figure is for a measurement that confirms the one before.
const FLOOR_LIFE: (u32, u32) = (5, 128);
/// A bound on growth, far above what one process can hold.
const GREATEST_LIMIT: f64 = 1e7;

#[derive(Debug, Default)]
struct Round {
    /// Answers passed over since the limit moved, as they tell of the one before.
    settled: f64,
    began: Option<Moment>,
    count: f64,
    sum: f64,
    /// The sum as of the last answer.
    counted: f64,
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
    floor_life: u32,
    /// The limit and latency before the cuts that have yet to be judged.
    before_cuts: Option<(f64, f64)>,
    /// The unloaded latency as last measured.
    found: Option<f64>,
    has_helped: bool,
    /// Until the first round ends: the sum and count of latencies from far above the limit.
    crowded: Option<(f64, f64)>,
    /// The seconds after which requests were seen to time out.
    timeout: f64,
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
            floor_life: FLOOR_LIFE.0,
            before_cuts: None,
            found: None,
            has_helped: false,
            crowded: Some((0.0, 0.0)),
            timeout: f64::INFINITY,
            boost: 0.0,
            round: Round::default(),
        }
    }

    /// Starts with growth, for as long as it leaves latency alone.
    pub fn after_timeouts(limit: f64, timeout: f64) -> Self {
        Self { floor: f64::INFINITY, boost: 1.0, timeout, crowded: None, ..Self::from_above(limit) }
    }

    pub fn move_to(&mut self, limit: f64) {
        self.limit = limit.clamp(LEAST_LIMIT, GREATEST_LIMIT);
        self.is_binding = false;
        self.round = Round::default();
    }

    /// False if the first limit has left latency as it was, so that there was no backlog.
    pub fn holds_after(&mut self, sample: Sample, in_flight: u64, now: Moment) -> bool {
        if sample.ending == Ending::Abandoned {
            // Work that the upstream may still be doing would hide what the limit gains.
            self.crowded = None;
        } else if let Some((sum, count)) = &mut self.crowded {
            let is_crowded =
                sample.ending == Ending::Answered && sample.level as f64 >= self.limit * 2.0;
            *sum += f64::from(is_crowded) * sample.latency;
            *count += f64::from(is_crowded);
        }
        self.on_result(sample, in_flight, now);
        let first = self.crowded.take_if(|_| self.latency > 0.0);
        first.is_none_or(|(sum, count)| {
            count < SMALLEST_ROUND || self.latency < sum / count * TELLING_CUT
        })
    }

    fn on_result(&mut self, sample: Sample, in_flight: u64, now: Moment) {
        let (slots, round) = (self.limit.ceil(), &mut self.round);
        if in_flight as f64 > slots {
            return;
        }
        if round.settled < in_flight as f64 && round.began.is_none() {
            round.settled += 1.0;
            return;
        }
        let span = now.secs_since(*round.began.get_or_insert(now));
        // Time spent on no answer is charged to the answers, or timeouts would seem to cap latency.
        round.sum += sample.latency;
        if sample.ending != Ending::Answered {
            return;
        }
        round.count += 1.0;
        round.squares += (round.sum - round.counted).powi(2);
        round.counted = round.sum;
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
        self.floor_age += u32::from(self.boost == 0.0);
        // The highest that the true mean may be: doubt must not cost throughput.
        self.floor = self.floor.min(latency * (1.0 + 2.0 * error));
        let is_suspect = latency > self.timeout * ROOMY_TIMEOUT && self.found.is_none();
        if self.floor_age > self.floor_life || is_suspect {
            self.floor = 0.0;
        }
        let mut deepest = if is_suspect { DEEPEST_CUT } else { FIRST_CUT };
        let judged = self.before_cuts.take_if(|(before, _)| slots <= *before * TELLING_CUT);
        if let Some((before, was)) = judged {
            // Under a queue, latency falls in step with the limit. Under half of that is no gain.
            let cut = slots / before;
            if latency > was * cut.sqrt() {
                self.found_floor(latency);
                return before;
            }
            if latency * (1.0 + error) < was * cut.powf(IN_STEP) && latency > BRIEF {
                deepest = deepest.min(cut * FIRST_CUT).max(DEEPEST_CUT);
            }
            self.has_helped = true;
        }
        if slots <= LEAST_LIMIT && self.floor == 0.0 {
            self.found_floor(latency);
        }
        let change = self.floor * TARGET * (1.0 + error) / latency;
        if change < 1.0 {
            self.boost = 0.0;
            if self.found.is_none() {
                // Measured behind abandoned work, it may be far too high.
                self.floor = 0.0;
            }
            self.before_cuts.get_or_insert((slots, latency));
            return self.limit * change.max(deepest);
        }
        self.before_cuts = None;
        let is_unloaded = change > TARGET.sqrt() * (1.0 + error);
        let boost = if is_unloaded { self.boost } else { 0.0 };
        self.boost = if is_unloaded { (boost * 2.0).clamp(TARGET - 1.0, 1.0) } else { 0.0 };
        self.limit * (change.min(TARGET) + boost)
    }

    fn found_floor(&mut self, latency: f64) {
        let is_confirmed = self.found.replace(latency).is_some_and(|was| latency < was * TARGET);
        self.floor_life = if is_confirmed { FLOOR_LIFE.1 } else { FLOOR_LIFE.0 };
        (self.floor, self.floor_age) = (latency, 0);
        // If no cut has helped yet, the limit is too low or not needed at all.
        self.boost = if self.has_helped { 0.0 } else { 1.0 };
    }
}
