//! Compares strategies on one scenario, as a table or as charts.

mod chart;
mod page;

use paceline_core::{Class, SettingError};
use serde::Serialize;

use crate::{Api, LedgerWork, Limit, Record, Scenario, Strategy, ideal_seconds, simulate};

/// A chart has at most this many steps: enough for a sawtooth, few enough to average out noise.
const MOST_STEPS: f64 = 150.0;
/// A step holds about this many calls at the ideal pace, so that an even pace looks even.
const CALLS_PER_STEP: f64 = 8.0;
/// Charts end at this many ideal times, lest one straggler squeeze the rest into a corner.
const LONGEST_CHART: f64 = 2.0;

/// One scenario under several strategies.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The scenario's name.
    pub scenario: String,
    /// The seed of every run.
    pub seed: u64,
    /// Calls in the job.
    pub calls: u32,
    /// The job's time for a client that knew the quota.
    pub ideal_seconds: f64,
    /// One for each strategy.
    pub rows: Vec<Row>,
    #[serde(skip)]
    quota: Vec<(f64, f64)>,
    #[serde(skip)]
    step: f64,
    #[serde(skip)]
    has_timeout: bool,
}

/// How one strategy did.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// Its name.
    pub strategy: &'static str,
    /// Calls that did not succeed.
    pub lost: usize,
    /// Requests sent.
    pub sent: usize,
    /// Requests refused for rate.
    pub refused: usize,
    /// When the last call ended.
    pub seconds: f64,
    /// `seconds` over the ideal time.
    pub time_ratio: f64,
    /// Absent if calls were lost, since giving up would look like speed.
    pub waste: Option<f64>,
    /// The median time of a call that succeeded.
    pub p50_seconds: Option<f64>,
    /// The 99th percentile of the same.
    pub p99_seconds: Option<f64>,
    /// Jain's index of the clients' shares.
    pub fairness: f64,
    /// What a fleet asked of its ledger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger: Option<LedgerWork>,
    #[serde(skip)]
    load: Vec<Step>,
}

/// Requests a second in one step of a chart.
#[derive(Clone, Copy, Debug, Default)]
struct Step {
    accepted: f64,
    refused: f64,
    failed: f64,
    /// Calls that succeeded: fewer than were accepted when replies come too late.
    in_time: f64,
}

impl Step {
    fn offered(&self) -> f64 {
        self.accepted + self.refused + self.failed
    }
}

impl Report {
    /// Runs `scenario` under each strategy.
    ///
    /// # Errors
    /// The scenario's policy is unusable.
    pub fn new(
        name: &str,
        scenario: &Scenario,
        strategies: &[Strategy],
        seed: u64,
    ) -> Result<Self, SettingError> {
        let (ideal, calls) = (ideal_seconds(scenario, seed), scenario.job.calls);
        let span = ideal * LONGEST_CHART;
        let step = round_up((span / MOST_STEPS).max(ideal * CALLS_PER_STEP / f64::from(calls)));
        let steps = (span / step).ceil() as usize;
        let mut rows = Vec::new();
        for &strategy in strategies {
            let record = simulate(scenario, strategy, seed)?;
            rows.push(Row::new(strategy, &record, ideal, load(&record, step, steps)));
        }
        let longest = rows.iter().map(|row| row.seconds).fold(0.0, f64::max);
        rows.iter_mut().for_each(|row| row.load.truncate((longest / step) as usize + 2));
        Ok(Self {
            scenario: name.to_owned(),
            seed,
            calls,
            ideal_seconds: ideal,
            rows,
            quota: scenario.api.quota_steps(),
            step,
            has_timeout: scenario.policy.attempt_timeout.is_some(),
        })
    }

    /// The job in a few words.
    pub fn summary(&self) -> String {
        let ledger =
            self.rows.iter().find_map(|row| row.ledger).map(|LedgerWork { syncs, steps }| {
                format!(
                    "; {syncs} syncs of {:.1} ledger steps each",
                    steps as f64 / syncs.max(1) as f64
                )
            });
        let (ideal, ledger) = (time(self.ideal_seconds), ledger.unwrap_or_default());
        format!("{} calls, ideally in {ideal}, seed {}{ledger}", self.calls, self.seed)
    }

    /// The table's cells, headings first.
    pub fn cells(&self) -> Vec<Vec<String>> {
        let headings = "strategy lost sent refused time /ideal waste p50 p99 fairness";
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
        let mut cells = vec![headings.split(' ').map(String::from).collect()];
        cells.extend(self.rows.iter().map(|row| {
            vec![
                row.strategy.to_owned(),
                row.lost.to_string(),
                row.sent.to_string(),
                row.refused.to_string(),
                time(row.seconds),
                format!("{:.2}x", row.time_ratio),
                or_dash(row.waste.map(|waste| format!("{waste:.2}"))),
                or_dash(row.p50_seconds.map(time)),
                or_dash(row.p99_seconds.map(time)),
                format!("{:.2}", row.fairness),
            ]
        }));
        cells
    }
}

impl Row {
    fn new(strategy: Strategy, record: &Record, ideal: f64, load: Vec<Step>) -> Self {
        let succeeded = record.endings.iter().filter(|ending| ending.succeeded);
        let mut times: Vec<f64> = succeeded.map(|ending| ending.took).collect();
        times.sort_by(f64::total_cmp);
        let percentile = |percent: usize| {
            times.get((times.len() * percent).div_ceil(100).checked_sub(1)?).copied()
        };
        Self {
            strategy: strategy.name(),
            lost: record.lost(),
            sent: record.requests.len(),
            refused: record.refused(),
            seconds: record.seconds(),
            time_ratio: record.seconds() / ideal,
            waste: (record.lost() == 0).then(|| record.waste(ideal)),
            p50_seconds: percentile(50),
            p99_seconds: percentile(99),
            fairness: record.fairness(),
            ledger: record.ledger,
            load,
        }
    }
}

fn load(record: &Record, step: f64, steps: usize) -> Vec<Step> {
    let mut load = vec![Step::default(); steps];
    for request in &record.requests {
        let Some(slot) = load.get_mut((request.at / step) as usize) else { continue };
        *match request.class {
            Class::Success => &mut slot.accepted,
            Class::RateLimited => &mut slot.refused,
            _ => &mut slot.failed,
        } += 1.0 / step;
    }
    for ending in record.endings.iter().filter(|ending| ending.succeeded) {
        if let Some(slot) = load.get_mut((ending.at / step) as usize) {
            slot.in_time += 1.0 / step;
        }
    }
    load
}

impl Api {
    /// The requests a second that the API sustains, from each time on. Empty if unlimited.
    pub fn quota_steps(&self) -> Vec<(f64, f64)> {
        let mut rate = match (self.limit, self.workers) {
            (Limit::TokenBucket { rate, .. }, _) => rate,
            (Limit::FixedWindow { count, window, .. }, _)
            | (Limit::SlidingWindow { count, window }, _) => count / window,
            (Limit::Concurrency(slots), _) => slots / self.latency,
            (Limit::None, Some(workers)) => f64::from(workers) / self.latency,
            (Limit::None, None) => return Vec::new(),
        };
        let mut steps = vec![(0.0, rate)];
        for change in &self.changes {
            rate *= change.factor;
            steps.push((change.at, rate));
        }
        steps
    }
}

/// The least round number that is no smaller.
fn round_up(value: f64) -> f64 {
    let unit = 10f64.powf(value.log10().floor());
    let mut round = [1.0, 2.0, 2.5, 5.0].into_iter().map(|digits| digits * unit);
    round.find(|&round| round >= value).unwrap_or(10.0 * unit)
}

fn time(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.0}ms", seconds * 1e3) } else { format!("{seconds:.1}s") }
}
