//! Finds the limit at which an upstream is busy but hardly queues.
//!
//! The limit is the answer rate times the unloaded latency, and a little more. The unloaded latency
//! is never assumed: it is the latency that a cut fails to lower, and cuts recur to keep it true.

use super::Ending;
use super::governor::{LEAST_LIMIT, Sample};
use crate::limit::concurrency::COLLAPSE_CUT;
use crate::types::Moment;

/// The latency aimed at, over the unloaded one: enough of a queue that no worker idles.
const TARGET: f64 = 1.08;
/// The cut that measures the unloaded latency, and the one that follows a cut that helped in full.
const PROBE: f64 = 0.72;
const DESCENT: f64 = 0.55;
/// Under a queue, latency falls by at least this power of a cut.
const IN_STEP: f64 = 0.55;
/// The relative error at which a round ends: while the unloaded latency is unknown, and then.
const PRECISION: (f64, f64) = (0.14, 0.08);
/// Probes recur quickly until the unloaded latency has this relative error.
const FLOOR_PRECISION: f64 = 0.04;
/// Rounds between probes: while the unloaded latency is in doubt, and at most.
const PROBE_EVERY: (u32, u32) = (2, 48);
/// Answers in a round. The upper bound is for heavy tails, whose mean is never precise.
const ROUND: (f64, f64) = (8.0, 400.0);
/// A few answers can agree by chance, so each round starts with this much squared spread.
const DOUBT: f64 = 0.5;
/// Under this spread, latency is about constant.
const EVEN: f64 = 0.15;
/// No round is more precise than this, since its answers are not independent.
const LEAST_ERROR: f64 = 0.03;
/// A difference of this many standard errors is taken as real.
const CLEAR: f64 = 2.5;
/// The power of a difference that may be noise by which the limit moves.
const DAMPING: f64 = 0.4;
/// An answer within this share of the clients' timeout shows that abandoned work has drained.
const PROMPT: f64 = 0.2;
/// Growth after a sign that the limit is well under the capacity.
const FIRM_BOOST: f64 = 0.25;
/// A bound on growth, far above what one process can hold.
const GREATEST_LIMIT: f64 = 1e7;

/// A mean latency, and its relative error.
#[derive(Clone, Copy, Debug)]
struct Mean {
    secs: f64,
    error: f64,
}

impl Mean {
    /// By how many standard errors this is the longer.
    fn excess_over(self, other: Self) -> f64 {
        (self.secs / other.secs).ln() / self.error.hypot(other.error)
    }

    fn pooled(self, other: Self) -> Self {
        let share = other.error.powi(2) / (self.error.powi(2) + other.error.powi(2));
        // Old evidence never outweighs the new for good.
        let error = (self.error * share.sqrt()).max(other.error / 4.0);
        Self { secs: self.secs * share + other.secs * (1.0 - share), error }
    }
}

#[derive(Debug, Default)]
struct Round {
    /// Answers to pass over, as they tell of the limit before.
    to_skip: f64,
    skipped: f64,
    answers: f64,
    timeouts: f64,
    /// The length of the last of them.
    timeout: Option<f64>,
    /// The seconds waited by all in flight, whatever became of them.
    waited: f64,
    /// The answers' own latencies, and their squares.
    sum: f64,
    squares: f64,
    /// The spread of the round before, as a few answers often miss the long ones.
    last_spread: f64,
}

impl Round {
    /// The variance of latency over its squared mean: 0 if it is constant, 1 if exponential.
    fn spread(&self) -> f64 {
        (self.squares * self.answers / self.sum.powi(2) - 1.0).max(0.0)
    }

    /// Where latency varies, the answers' own mean lags behind a change, so Little's law is used.
    fn mean(&self) -> Mean {
        let error = (self.spread().max(self.last_spread.min(1.0)) * self.answers + DOUBT).sqrt()
            / self.answers;
        let is_even = self.spread() < EVEN && self.timeouts == 0.0;
        let secs = if is_even { self.sum } else { self.waited } / self.answers;
        Mean { secs: secs.max(f64::EPSILON), error: error.max(LEAST_ERROR) }
    }
}

#[derive(Debug)]
pub(super) struct Search {
    pub limit: f64,
    /// Whether a request has found no room in this round.
    pub is_binding: bool,
    /// The last round's mean latency.
    pub latency: f64,
    /// The unloaded latency, once it has been measured.
    floor: Option<Mean>,
    /// The slots and latency against which a cut is judged.
    before: Option<(f64, Mean)>,
    /// While cuts follow each other: the slots before the first, and the best answer rate since.
    descent: Option<(f64, f64)>,
    rounds_to_probe: u32,
    probe_every: u32,
    /// Growth while the upstream looks unloaded; it doubles with each such round.
    boost: f64,
    /// Requests up to this one were admitted before the last cut for timeouts.
    after: u64,
    /// After such a cut, the limit to go back to, and the latency which shows that it is time.
    resume: Option<(f64, f64)>,
    /// Whether clients have left since the last probe, whose work may have hidden the capacity.
    saw_desertion: bool,
    last_result: Moment,
    round: Round,
}

impl Search {
    /// Starts with cuts, unless the unloaded latency is known. `latest` numbers the last admission.
    pub fn new(limit: f64, unloaded: Option<f64>, latest: u64) -> Self {
        Self {
            limit: limit.max(LEAST_LIMIT),
            is_binding: false,
            latency: unloaded.unwrap_or(0.0),
            floor: unloaded.map(|secs| Mean { secs, error: PRECISION.1 }),
            before: None,
            descent: None,
            rounds_to_probe: 2 * PROBE_EVERY.0,
            probe_every: PROBE_EVERY.0,
            boost: 0.0,
            after: latest,
            saw_desertion: false,
            resume: None,
            last_result: Moment::ZERO,
            round: Round { to_skip: limit.max(LEAST_LIMIT), ..Round::default() },
        }
    }

    pub fn slots(&self) -> f64 {
        self.limit.round()
    }

    pub fn move_to(&mut self, limit: f64) {
        let was = self.slots();
        self.limit = limit.clamp(LEAST_LIMIT, GREATEST_LIMIT);
        self.is_binding = false;
        // Where latency varies, stragglers take longer to clear.
        let waves = f64::from(self.slots() != was) * (1.0 + self.round.spread().min(1.0).round());
        self.round = Round {
            to_skip: waves * self.slots(),
            last_spread: self.round.spread(),
            ..Round::default()
        };
    }

    /// `in_flight` includes the request, and the `streams` that have their heads.
    pub fn on_result(
        &mut self,
        sample: Sample,
        in_flight: u64,
        streams: u64,
        latest: u64,
        now: Moment,
    ) {
        let secs = now.secs_since(std::mem::replace(&mut self.last_result, now));
        self.saw_desertion |= sample.ending == Ending::Abandoned && sample.is_timeout();
        let (slots, round) = (self.slots(), &mut self.round);
        if in_flight as f64 > slots {
            return;
        }
        let is_fresh = sample.number > self.after && (sample.level as f64) < slots;
        if is_fresh && sample.is_timeout() {
            round.timeouts += 1.0;
            round.timeout = Some(sample.latency);
        }
        if round.timeouts >= slots.min(ROUND.0).max(2.0 * (round.skipped + round.answers)) {
            // There is no latency to learn from, and abandoned work may have to drain.
            let limit = self.resume.map_or(slots * DESCENT, |(limit, _)| limit);
            let resume = Some((limit, sample.latency * PROMPT));
            *self = Self { resume, ..Self::new(slots * COLLAPSE_CUT.powi(2), None, latest) };
            return;
        }
        if let Some((limit, prompt)) = self.resume
            && is_fresh
            && sample.ending == Ending::Answered
            && sample.latency < prompt
            && round.answers > 0.0
        {
            *self = Self::new(limit, None, latest);
            return;
        }
        let (awaiting, is_answer) = (in_flight - streams, sample.ending == Ending::Answered);
        if round.skipped < round.to_skip * awaiting as f64 / slots && round.waited == 0.0 {
            round.skipped += f64::from(is_answer && is_fresh);
            return;
        }
        round.waited += awaiting as f64 * secs;
        if !is_answer {
            return;
        }
        round.answers += 1.0;
        round.sum += sample.latency;
        round.squares += sample.latency.powi(2);
        let mean = round.mean();
        let is_rough = self.floor.is_none() || self.descent.is_some() || self.boost > FIRM_BOOST;
        let precision = if is_rough { PRECISION.0 } else { PRECISION.1 };
        let is_known = mean.error < precision || round.answers >= ROUND.1;
        // Answers come in waves where latency is constant, so a round is of whole waves.
        let is_whole = round.answers % (awaiting as f64) < 1.0 || round.answers >= ROUND.1 + slots;
        if is_known && is_whole && round.answers >= ROUND.0 {
            (self.latency, self.resume) = (mean.secs, None);
            let limit = if self.is_binding { self.next_limit(mean) } else { self.limit };
            self.move_to(limit);
        }
    }

    fn next_limit(&mut self, latency: Mean) -> f64 {
        let slots = self.slots();
        match (self.before, self.floor) {
            (Some(before), _) if slots <= cut(before.0, PROBE) => self.judge_cut(before, latency),
            (_, Some(floor)) => self.cruise(floor, latency),
            (_, None) if slots <= LEAST_LIMIT => {
                self.boost = 1.0;
                self.cruise(latency, latency)
            }
            (_, None) => {
                self.before = Some((slots, latency));
                let is_near_timeout =
                    self.round.timeout.is_some_and(|secs| latency.secs > secs / 2.0);
                cut(slots, if is_near_timeout { DESCENT * PROBE } else { PROBE })
            }
        }
    }

    fn judge_cut(&mut self, (slots_before, was): (f64, Mean), latency: Mean) -> f64 {
        let slots = self.slots();
        let known = self.floor.filter(|&floor| latency.excess_over(floor).abs() < CLEAR);
        let is_in_step = latency.secs < was.secs * (slots / slots_before).powf(IN_STEP);
        let may_be_noise = known.is_some() && latency.excess_over(was) > -CLEAR;
        // A floor that seems to have risen may only be stragglers, so one more cut checks it.
        let has_risen = self.descent.is_none()
            && self.floor.is_some_and(|floor| latency.excess_over(floor) >= CLEAR);
        let (top, rate) = self.descent.take().unwrap_or((slots_before, slots_before / was.secs));
        let best_rate = rate.max(slots / latency.secs);
        if ((is_in_step && !may_be_noise) || has_risen) && slots > LEAST_LIMIT {
            (self.descent, self.before) = (Some((top, best_rate)), Some((slots, latency)));
            return cut(slots, if known.is_some() || has_risen { PROBE } else { DESCENT });
        }
        let is_rough = known.is_none_or(|floor| floor.error > PRECISION.1);
        let was_unloaded = is_rough && was.excess_over(latency) < 1.0;
        self.boost = if was_unloaded { FIRM_BOOST } else { 0.0 };
        if std::mem::take(&mut self.saw_desertion) && known.is_none() {
            self.boost = 1.0;
        }
        let floor = match known {
            _ if was_unloaded => latency.pooled(was),
            Some(floor) => floor.pooled(latency),
            None => latency,
        };
        let is_sure = known.is_some() && floor.error < FLOOR_PRECISION;
        self.probe_every =
            if is_sure { self.probe_every * 4 } else { PROBE_EVERY.0 }.min(PROBE_EVERY.1);
        (self.floor, self.before, self.rounds_to_probe) = (Some(floor), None, self.probe_every);
        (best_rate * floor.secs).min(top) * TARGET
    }

    fn cruise(&mut self, mut floor: Mean, latency: Mean) -> f64 {
        let slots = self.slots();
        if latency.excess_over(floor) < -CLEAR {
            // It was measured behind a queue, or the upstream has become quicker.
            (floor, self.probe_every) = (latency, PROBE_EVERY.0);
            self.boost = self.boost.max(FIRM_BOOST);
            self.rounds_to_probe = self.rounds_to_probe.min(PROBE_EVERY.0);
        }
        if slots <= LEAST_LIMIT {
            // No cut is left, so this is as unloaded as the upstream gets.
            floor.secs = floor.secs.max(latency.secs);
        }
        self.floor = Some(floor);
        // Doubt must not cost throughput.
        let doubt = floor.error * 0.7;
        let target = Mean { secs: floor.secs * (TARGET + doubt), error: 0.0 };
        let (change, excess) = (target.secs / latency.secs, latency.excess_over(target));
        if self.before.is_none_or(|(most, _)| slots >= most) {
            self.before = Some((slots, latency));
        }
        if (self.boost >= 1.0 && excess < 0.0) || (excess < -CLEAR / 2.0 && change > TARGET.sqrt())
        {
            let growth = self.boost;
            self.boost = (growth * 2.0).clamp((TARGET - 1.0) / 2.0, 1.0);
            let factor = (change.powf(DAMPING).max(1.0) + growth).min(2.0);
            return (self.limit * factor).max(slots + 0.5);
        }
        self.boost = 0.0;
        if excess > CLEAR {
            return self.limit * change.powf(2.0 * DAMPING).max(DESCENT);
        }
        if self.rounds_to_probe == 0 && slots > LEAST_LIMIT {
            self.before = Some((slots, latency));
            return cut(slots, PROBE);
        }
        self.rounds_to_probe = self.rounds_to_probe.saturating_sub(1);
        self.limit * change.powf(DAMPING)
    }
}

/// A share of the slots, and at least one fewer.
fn cut(slots: f64, share: f64) -> f64 {
    (slots * share).round().min(slots - 1.0)
}
