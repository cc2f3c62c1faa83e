//! How the pace rises between refusals: from the estimate, gently, then ever faster.

/// Growth that takes over when a refusal is overdue, whatever the doubt, and finds a raised quota.
const LATE_GROWTH: f64 = 0.07;
const LATE_POWER: f64 = 1.7;
const OVERDUE_STAGES: f64 = 1.1;
/// No pace is above e to this power times the estimate, which keeps the arithmetic finite.
const MOST_GROWTH: i32 = 30;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Climb {
    /// The best guess at the allowed rate, per second.
    pub estimate: f64,
    /// How far off that may be, as a share of it.
    pub doubt: f64,
    /// The length of one stage.
    pub stage_secs: f64,
    /// Stages climbed so far. Only sending at full pace counts, so an idle line earns no speed.
    pub stages: f64,
}

impl Climb {
    pub fn new(estimate: f64, doubt: f64, stage_secs: f64) -> Self {
        Self { estimate, doubt, stage_secs, stages: 0.0 }
    }

    pub fn rate(&self) -> f64 {
        self.rate_at(self.stages)
    }

    pub fn rate_at(&self, stages: f64) -> f64 {
        let steady = self.doubt * stages;
        let late = LATE_GROWTH * (stages - OVERDUE_STAGES).max(0.0).powf(LATE_POWER);
        self.estimate * (steady + late).min(MOST_GROWTH.into()).exp()
    }

    /// The rate at which the climb began to overspend, had a bucket of `burst` just run dry at
    /// `stages`. Unknown if it may have been overspending from the start.
    pub fn overspent_from(&self, stages: f64, burst: f64) -> Option<f64> {
        let (rate, nudge) = (self.rate_at(stages), 0.01);
        let slope = (self.rate_at(stages + nudge) - rate) / (nudge * self.stage_secs);
        Some(rate - (2.0 * burst * slope).sqrt()).filter(|&from| from > self.rate_at(0.0))
    }
}
