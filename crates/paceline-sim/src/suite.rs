//! Scores paceline against its best rival over the random quota scenarios.

use paceline_core::SettingError;
use rayon::prelude::*;
use serde::Serialize;

use crate::{Family, Hints, Strategy, ideal_seconds, simulate};

/// Less waste than this counts as this, so that noise between two near-perfect runs is no ratio.
const WASTE_FLOOR: f64 = 0.02;
const MEAN_RATIO_TARGET: f64 = 0.4;
const WORST_RATIO_TARGET: f64 = 1.1;
const INFORMED_WASTE_TARGET: f64 = 0.05;
const FAIRNESS_TARGET: f64 = 0.9;

/// How paceline did in one drawn scenario.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    /// The family's name.
    pub family: &'static str,
    /// The hint level's name.
    pub hints: &'static str,
    /// The seed of the draw and of its runs.
    pub seed: u64,
    /// Calls lost.
    pub lost: usize,
    /// Avoidable waste, no less than the floor.
    pub waste: f64,
    /// The least wasteful rival that lost nothing, if any did.
    pub best_rival: Option<&'static str>,
    /// `waste` over that rival's.
    pub ratio: Option<f64>,
    /// Jain's index, if there were several clients.
    pub fairness: Option<f64>,
    /// Whether it was one line alone, with exact quota headers.
    pub is_informed: bool,
}

impl Trial {
    /// Runs each family under each hint level with each seed, on all cores, in a fixed order.
    ///
    /// # Errors
    /// A scenario's policy is unusable.
    pub fn run_all(families: &[Family], seeds: &[u64]) -> Result<Vec<Self>, SettingError> {
        let mut plan = Vec::new();
        for family in families {
            for hints in Hints::NAMED {
                plan.extend(seeds.iter().map(|&seed| (family, hints, seed)));
            }
        }
        let plan = plan.into_par_iter().with_max_len(1);
        plan.map(|(family, hints, seed)| Self::run(family, hints, seed)).collect()
    }

    fn run(
        family: &Family,
        (hints_name, hints): (&'static str, Hints),
        seed: u64,
    ) -> Result<Self, SettingError> {
        let scenario = family.draw(hints, seed);
        let ideal = ideal_seconds(&scenario, seed);
        let mut best: Option<(Strategy, f64)> = None;
        for rival in Strategy::RIVALS {
            let record = simulate(&scenario, rival, seed)?;
            let waste = record.avoidable_waste(ideal).max(WASTE_FLOOR);
            if record.lost() == 0 && best.is_none_or(|(_, least)| waste < least) {
                best = Some((rival, waste));
            }
        }
        let record = simulate(&scenario, Strategy::Paceline, seed)?;
        let waste = record.avoidable_waste(ideal).max(WASTE_FLOOR);
        let (api, is_one_line) = (&scenario.api, scenario.job.clients == 1);
        // A cap on concurrency sends no quota headers at any hint level.
        let has_exact_headers = hints == Hints::Quota && !api.limit.counts_running();
        Ok(Self {
            family: family.name,
            hints: hints_name,
            seed,
            lost: record.lost(),
            waste,
            best_rival: best.map(|(rival, _)| rival.name()),
            ratio: best.map(|(_, least)| waste / least),
            fairness: (!is_one_line).then(|| record.fairness()),
            is_informed: is_one_line && has_exact_headers && api.neighbour == 0.0,
        })
    }
}

/// The figures of some trials. One that no trial bears on is absent.
#[derive(Clone, Debug, Serialize)]
pub struct Score {
    /// A family's name, or `all`.
    pub family: &'static str,
    /// A hint level's name, or `all`.
    pub hints: &'static str,
    /// How many trials.
    pub scenarios: usize,
    /// Calls lost in all of them.
    pub lost: usize,
    /// The geometric mean of waste.
    pub mean_waste: Option<f64>,
    /// The geometric mean of the ratio to the best rival.
    pub mean_ratio: Option<f64>,
    /// The highest such ratio.
    pub worst_ratio: Option<f64>,
    /// Trials whose ratio misses its target.
    pub above_rival: usize,
    /// The highest waste of one line with exact quota headers.
    pub worst_informed_waste: Option<f64>,
    /// Such trials that miss their target.
    pub informed_misses: usize,
    /// The mean fairness where there were several clients.
    pub mean_fairness: Option<f64>,
    /// The least fairness.
    pub least_fairness: Option<f64>,
    /// Trials whose fairness misses its target.
    pub unfair: usize,
}

impl Score {
    /// Scores the trials of one family and hint level; `all` matches any.
    pub fn of(trials: &[Trial], family: &'static str, hints: &'static str) -> Self {
        let is_chosen = |trial: &&Trial| {
            [trial.family, "all"].contains(&family) && [trial.hints, "all"].contains(&hints)
        };
        let chosen = || trials.iter().filter(is_chosen);
        let figures = |pick: fn(&Trial) -> Option<f64>| Vec::from_iter(chosen().filter_map(pick));
        let (ratios, fairness) = (figures(|trial| trial.ratio), figures(|trial| trial.fairness));
        let informed = figures(|trial| trial.is_informed.then_some(trial.waste));
        Self {
            family,
            hints,
            scenarios: chosen().count(),
            lost: chosen().map(|trial| trial.lost).sum(),
            mean_waste: mean(&figures(|trial| Some(trial.waste.ln()))).map(f64::exp),
            mean_ratio: mean(&figures(|trial| trial.ratio.map(f64::ln))).map(f64::exp),
            worst_ratio: ratios.iter().copied().reduce(f64::max),
            above_rival: ratios.iter().filter(|&&ratio| ratio > WORST_RATIO_TARGET).count(),
            worst_informed_waste: informed.iter().copied().reduce(f64::max),
            informed_misses: informed.iter().filter(|&&it| it > INFORMED_WASTE_TARGET).count(),
            mean_fairness: mean(&fairness),
            least_fairness: fairness.iter().copied().reduce(f64::min),
            unfair: fairness.iter().filter(|&&index| index < FAIRNESS_TARGET).count(),
        }
    }

    /// Each figure with its name and its target.
    pub fn against_targets(&self) -> Vec<(String, Option<f64>, Target)> {
        use Target::{AtLeast, AtMost};
        let count = |name: String, count: usize| (name, Some(count as f64), AtMost(0.0));
        vec![
            count("calls lost".into(), self.lost),
            ("mean ratio to best rival".into(), self.mean_ratio, AtMost(MEAN_RATIO_TARGET)),
            count(format!("scenarios above {WORST_RATIO_TARGET}x"), self.above_rival),
            ("worst ratio".into(), self.worst_ratio, AtMost(WORST_RATIO_TARGET)),
            count(format!("informed line above {INFORMED_WASTE_TARGET}"), self.informed_misses),
            (
                "informed line's worst waste".into(),
                self.worst_informed_waste,
                AtMost(INFORMED_WASTE_TARGET),
            ),
            ("mean fairness".into(), self.mean_fairness, AtLeast(FAIRNESS_TARGET)),
            ("least fairness".into(), self.least_fairness, AtLeast(FAIRNESS_TARGET)),
            count(format!("fairness under {FAIRNESS_TARGET}"), self.unfair),
        ]
    }
}

/// A bound on a figure.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// No more than this.
    AtMost(f64),
    /// No less than this.
    AtLeast(f64),
}

impl Target {
    /// Whether `figure` is within the bound.
    pub fn is_met_by(self, figure: f64) -> bool {
        match self {
            Self::AtMost(most) => figure <= most,
            Self::AtLeast(least) => figure >= least,
        }
    }
}

fn mean(figures: &[f64]) -> Option<f64> {
    (!figures.is_empty()).then(|| figures.iter().sum::<f64>() / figures.len() as f64)
}
