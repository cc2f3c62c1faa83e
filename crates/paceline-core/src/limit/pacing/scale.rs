//! Weighs calls for the learned pace, when refusals do not say what the quota counts.
//!
//! A quota of cost refuses dear calls more often than cheap ones. A quota of requests does not.

/// Calls are weighed by cost until refusals speak against it, since token limits bind first.
const FIRST_EVIDENCE: f64 = 1.5;
/// Bounded, so that a few refusals can turn it round.
const MOST_EVIDENCE: f64 = 4.0;
/// Even a quota of cost refuses a cheap call now and then.
const CHANCE_REFUSALS: f64 = 0.1;
/// A wild estimate must not stop the line, nor a free call escape the pace.
const WEIGHTS: (f64, f64) = (0.02, 50.0);
/// The mean cost follows about this many calls.
const MEAN_OVER_CALLS: u32 = 200;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MeanCost {
    mean: f64,
    calls: u32,
}

impl MeanCost {
    pub fn get(self) -> f64 {
        self.mean
    }

    pub fn is_above_one(self) -> bool {
        self.mean > 1.0
    }

    pub fn add(&mut self, cost: u64) {
        self.calls = (self.calls + 1).min(MEAN_OVER_CALLS);
        self.mean += (cost as f64 - self.mean) / f64::from(self.calls);
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Scale {
    /// The cost that weighs as one send. It is fixed, so that the learned rate keeps its meaning.
    unit: f64,
    /// The log of the odds that the quota counts cost.
    evidence: f64,
}

impl Scale {
    pub fn new(usual: MeanCost) -> Self {
        Self { unit: usual.mean.max(1.0), evidence: FIRST_EVIDENCE }
    }

    /// Whether such a call weighs exactly one send, as every call does where costs are not used.
    pub fn is_usual(&self, cost: u64) -> bool {
        self.evidence < 0.0 || cost as f64 == self.unit
    }

    /// The weight of `calls` that cost `cost` in all.
    pub fn weigh(&self, calls: u64, cost: u64) -> f64 {
        let calls = calls as f64;
        if self.evidence < 0.0 {
            return calls;
        }
        (cost as f64 / self.unit).clamp(calls * WEIGHTS.0, calls * WEIGHTS.1)
    }

    pub fn on_refusal(&mut self, cost: u64, usual: MeanCost) {
        let odds = CHANCE_REFUSALS + (1.0 - CHANCE_REFUSALS) * cost as f64 / usual.mean.max(1.0);
        self.evidence = (self.evidence + odds.ln()).clamp(-MOST_EVIDENCE, MOST_EVIDENCE);
    }
}
