//! A learned limit on requests in flight, for clients and servers alike.
//!
//! The limiter holds a level, and now and then tries a higher one. A refusal fails a trial. Where
//! answers come with a latency, that sets both levels. Its owner decides when it starts and ends.
//!
//! A request's *level* is the number in flight when it was sent, itself included.

mod curve;
mod round;
pub(crate) mod tuning;

use self::curve::Curve;
use self::round::Round;
use self::tuning::{HOLD_ODDS, TRIAL_ODDS};
use crate::types::Moment;

/// The smallest sample from which anything is concluded.
pub(crate) const FEW: f64 = 8.0;
/// A run of this many like results is no chance.
pub(crate) const MANY: f64 = 24.0;

/// The latency of an answer, for an upstream that queues what it cannot serve.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// In seconds.
    pub latency: f64,
    /// Up to this mean latency, a queue is no reason to hold back.
    pub harmless: f64,
    /// How many requests await an answer, this one included.
    pub awaiting: u64,
    pub now: Moment,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// At the level that the upstream is believed to carry, for so many rounds by now.
    Hold { rounds: f64 },
    /// Above the level `from`, to see whether the upstream carries more.
    Trial { from: u64 },
    /// One at a time after timeouts, until the upstream is done with work that nobody awaits.
    Drain { resume: u64 },
}

const HOLD: Phase = Phase::Hold { rounds: 0.0 };

#[derive(Debug)]
pub(crate) struct Limiter {
    limit: u64,
    phase: Phase,
    round: Round,
    curve: Curve,
    /// Rounds to hold before a trial. A failed one doubles it, up to [`FEW`].
    patience: f64,
    /// The limit of the last complete round, or zero.
    carried: u64,
    /// By how many the latest timeouts outnumber the answers.
    timeouts: u64,
}

impl Limiter {
    /// Starts by holding this level.
    pub fn at(level: u64) -> Self {
        let limit = level.max(1);
        let (round, curve) = (Round::default().next(limit), Curve::default());
        Self { limit, phase: HOLD, round, curve, patience: 1.0, carried: 0, timeouts: 0 }
    }

    /// At least 1.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.phase, Phase::Drain { .. })
    }

    /// The limit binds. Only a round in which it does can lead to a trial.
    pub fn on_full(&mut self) {
        self.round.is_binding = true;
    }

    /// Nothing ends, as when long polls hold every slot, so this limit can teach nothing.
    pub fn on_silence(&mut self) {
        self.enter(self.phase, self.limit.saturating_mul(2));
    }

    /// Without `timing`, only refusals and timeouts keep the limit down.
    pub fn on_answer(&mut self, level: u64, timing: Option<Timing>) {
        self.timeouts = self.timeouts.saturating_sub(1);
        if let Phase::Drain { resume } = self.phase
            && level <= self.limit
        {
            // As a trial, so that the next move is down.
            return self.enter(Phase::Trial { from: resume.saturating_sub(1) }, resume);
        }
        let is_over = timing.is_some_and(|timing| timing.awaiting > self.limit);
        let is_from_pile = level / 2 > self.limit;
        self.round.add(timing, is_over || is_from_pile);
        if self.round.is_complete(self.limit) {
            self.end_round();
        }
    }

    /// A request went unanswered for as long as its caller would wait.
    pub fn on_timeout(&mut self) {
        self.timeouts += 1;
        let is_collapse = self.timeouts >= self.limit.max(FEW as u64);
        if is_collapse && !matches!(self.phase, Phase::Drain { .. }) {
            // The first timeouts are of the pile from before the limit, and do not tell against it.
            let is_tried = self.carried > 0 || self.round.has_begun();
            let resume = if is_tried { self.limit / 2 } else { self.limit };
            self.carried = self.carried.max(1);
            self.enter(Phase::Drain { resume }, 1);
        }
    }

    /// Fails a trial, or else cuts the limit to just under `level`. Returns false if load cannot
    /// explain the refusal: it came alone, or at half of a level that was lately carried.
    #[must_use]
    pub fn on_refusal(&mut self, level: u64) -> bool {
        let others = level.saturating_sub(1);
        match self.phase {
            // It was sent under an earlier limit.
            _ if level > self.limit => return true,
            // An answer can overtake a refusal, and make its level look lower.
            Phase::Trial { from } => {
                self.patience = (self.patience * 2.0).min(FEW);
                self.enter(HOLD, others.max(from));
            }
            Phase::Hold { .. } | Phase::Drain { .. } => self.enter(HOLD, others),
        }
        others > self.carried.saturating_sub(1) / 2
    }

    fn end_round(&mut self) {
        let (limit, point) = (self.limit, self.round.point());
        self.carried = limit;
        if !self.round.is_binding {
            return self.enter(self.phase, limit);
        }
        let has_changed = point.is_some_and(|point| self.curve.add(point));
        let (phase, step) = match self.phase {
            // One point does not show which way the knee lies, and down is the safe way to look.
            _ if has_changed => (HOLD, 0),
            Phase::Hold { rounds } if rounds + 1.0 < self.patience => {
                (Phase::Hold { rounds: rounds + 1.0 }, 0)
            }
            Phase::Hold { .. } | Phase::Drain { .. } => (Phase::Trial { from: limit }, 1),
            Phase::Trial { .. } if point.is_some() => (HOLD, 0),
            Phase::Trial { from } => {
                self.patience = 1.0;
                (Phase::Trial { from: limit }, limit.saturating_sub(from).saturating_mul(2))
            }
        };
        let next = if point.is_none() {
            limit.saturating_add(step.min(limit))
        } else {
            let odds = if step > 0 { TRIAL_ODDS } else { HOLD_ODDS };
            let aim = self.curve.knee(odds).ceil() as u64;
            // A trial at the same level would show nothing.
            let aim = if aim == limit { limit.saturating_add(step) } else { aim };
            aim.min((self.round.ceiling() as u64).max(limit.saturating_add(1)))
        };
        self.enter(phase, next);
    }

    fn enter(&mut self, phase: Phase, limit: u64) {
        let limit = limit.max(1);
        if matches!(self.phase, Phase::Drain { .. }) {
            self.timeouts = 0;
        }
        self.round = self.round.next(if limit == self.limit { 0 } else { limit });
        (self.phase, self.limit) = (phase, limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps the limit full before a server with `cap` places, and gives the waste: refusals and
    /// idle places, for each answer.
    fn waste(limiter: &mut Limiter, cap: u64, answers: u32) -> f64 {
        let mut wasted = 0.0;
        for _ in 0..answers {
            limiter.on_full();
            let level = limiter.limit();
            if level > cap {
                assert!(limiter.on_refusal(cap + 1));
                wasted += (level - cap) as f64;
            }
            wasted += cap as f64 / limiter.limit() as f64 - 1.0;
            limiter.on_answer(limiter.limit(), None);
        }
        wasted / f64::from(answers)
    }

    #[test]
    fn a_steady_cap_costs_little() {
        for cap in [1, 2, 8, 100] {
            let mut limiter = Limiter::at(cap);
            let (first, later) = (waste(&mut limiter, cap, 500), waste(&mut limiter, cap, 5_000));
            println!("a cap of {cap}: {first:.4} at first, then {later:.4}");
            assert!(first <= 0.01 && later <= 0.006);
        }
    }

    #[test]
    fn a_cap_that_moves_is_followed() {
        let mut limiter = Limiter::at(8);
        for cap in [8, 64, 40] {
            waste(&mut limiter, cap, 800);
            assert!(waste(&mut limiter, cap, 2_000) < 0.01, "{cap}: {limiter:?}");
        }
    }

    #[test]
    fn a_limit_that_does_not_bind_stays() {
        let mut limiter = Limiter::at(8);
        (0..1_000).for_each(|_| limiter.on_answer(3, None));
        assert_eq!(limiter.limit(), 8);
    }

    #[test]
    fn refusals_at_any_level_do_not_come_from_load() {
        let mut limiter = Limiter::at(16);
        waste(&mut limiter, 16, 100);
        assert!(limiter.on_refusal(16));
        assert!(!limiter.on_refusal(4));
        assert!(!Limiter::at(1).on_refusal(1));
    }

    #[test]
    fn no_signals_make_it_panic_or_close() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (levels, secs) = ([0, 1, 2, 9, u64::MAX], [0.0, 1e-300, 0.1, 0.2, 1e300, f64::NAN]);
        for start in levels.repeat(20) {
            let (mut limiter, mut now) = (Limiter::at(start), Moment::ZERO);
            let usual = secs[rng.usize(..secs.len())];
            for _ in 0..2_000 {
                let (level, odd) = (levels[rng.usize(..levels.len())], rng.u8(..200));
                let latency = *secs.get(usize::from(odd)).unwrap_or(&usual);
                now = now.plus_secs(rng.f64());
                let timing = Timing { latency, harmless: 0.0, awaiting: level, now };
                match rng.u8(..) {
                    0 => _ = limiter.on_refusal(level),
                    1 => limiter.on_silence(),
                    2 => (0..30).for_each(|_| limiter.on_timeout()),
                    3..40 => limiter.on_full(),
                    _ => limiter.on_answer(level, (odd > 0).then_some(timing)),
                }
                assert!(limiter.limit() >= 1);
            }
        }
    }
}
