//! The built-in scenarios, kept as the files that a user would write.

/// A built-in scenario.
#[derive(Clone, Copy, Debug)]
pub struct Named {
    /// Its name on the command line.
    pub name: &'static str,
    /// Its file, for [`parse`](super::file::parse).
    pub toml: &'static str,
}

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(Named { name: $name, toml: include_str!(concat!("../../scenarios/", $name, ".toml")) }),*]
    };
}

impl Named {
    /// Every built-in scenario.
    pub const ALL: &[Self] = embed![
        "main",
        "herd",
        "retry-after",
        "quota-headers",
        "turns",
        "no-turns",
        "bucket-slow",
        "bucket-fast",
        "4-lines",
        "50-lines",
        "fleet",
        "fleet-no-redis",
        "fleet-10000",
        "fixed-1s",
        "fixed-60s",
        "sliding-1s",
        "sliding-60s",
        "concurrency",
        "charged",
        "drop-and-rise",
        "neighbour",
        "slow-replies",
        "idle",
        "outage-6s",
        "outage-60s",
        "outage-5m",
        "metastable",
        "flaky",
        "poison",
        "slowdown",
    ];

    /// The scenario of that name.
    pub fn find(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|named| named.name == name)
    }

    /// The comment that opens its file.
    pub fn description(&self) -> &'static str {
        self.toml.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}

#[cfg(test)]
mod tests {
    use paceline_sim::{LedgerWork, Report, Strategy, simulate};

    use super::Named;
    use crate::sim::file;

    /// Bars on the mean of time over the ideal plus refusals a call. Each is about 8% above what is
    /// reached, or more where seeds differ widely.
    const MOST_WASTE: &[(&str, f64)] = &[
        ("main", 0.089),
        ("herd", 0.095),
        ("retry-after", 0.21),
        ("quota-headers", 0.085),
        ("turns", 0.086),
        ("no-turns", 0.21),
        ("bucket-slow", 0.21),
        ("bucket-fast", 0.005),
        ("4-lines", 0.091),
        ("50-lines", 0.129),
        ("fleet", 0.045),
        ("fleet-no-redis", 0.06),
        ("fleet-10000", 0.27),
        ("fixed-1s", 0.144),
        ("fixed-60s", 0.079),
        ("sliding-1s", 0.21),
        ("sliding-60s", 0.127),
        ("concurrency", 0.119),
        ("charged", 0.145),
        ("drop-and-rise", 0.108),
        ("neighbour", 0.097),
        ("slow-replies", 0.24),
        ("idle", 0.068),
        ("outage-6s", 0.072),
        ("outage-60s", 0.136),
        ("outage-5m", 0.074),
        ("metastable", 0.02),
        ("flaky", 0.71),
        ("poison", 6.44),
        ("slowdown", 0.13),
    ];

    #[test]
    fn paceline_stays_within_bounds_in_every_named_scenario() {
        for named in Named::ALL {
            let (name, scenario) = (named.name, file::parse(named.toml).unwrap());
            let &(_, most_waste) = MOST_WASTE.iter().find(|bar| bar.0 == name).expect(name);
            let most_lost = match name {
                "metastable" => 0.016,
                "poison" => 0.053,
                "flaky" => 0.001,
                _ => 0.0,
            };
            let least_fairness = match name {
                "4-lines" => 0.84,
                "50-lines" => 0.9,
                _ => 0.98,
            };
            // So many members average out in one run, which is slow.
            let runs = if name == "fleet-10000" { 1 } else { 16 };
            let [mut lost, mut waste, mut fairness] = [0.0; 3];
            for seed in 0..runs {
                let report = Report::new(name, &scenario, &[Strategy::Paceline], seed).unwrap();
                let (row, calls) = (&report.rows[0], f64::from(report.calls));
                lost += row.lost as f64 / calls / runs as f64;
                waste += (row.time_ratio - 1.0 + row.refused as f64 / calls) / runs as f64;
                fairness += row.fairness / runs as f64;
            }
            assert!(
                lost <= most_lost && waste <= most_waste && fairness >= least_fairness,
                "{name}: lost {lost:.4}, waste {waste:.4}, fairness {fairness:.3}"
            );
        }
    }

    #[test]
    fn a_sync_costs_the_ledger_no_more_in_a_fleet_of_ten_thousand() {
        for name in ["fleet", "fleet-10000"] {
            let scenario = file::parse(Named::find(name).unwrap().toml).unwrap();
            let record = simulate(&scenario, Strategy::Paceline, 7_000).unwrap();
            let LedgerWork { syncs, steps } = record.ledger.unwrap();
            let syncs_a_second = syncs as f64 / f64::from(scenario.job.clients) / record.seconds();
            assert!(
                steps < syncs + syncs / 10 && syncs_a_second < 6.5,
                "{name}: {steps}, {syncs_a_second}"
            );
            assert_eq!(record.lost(), 0);
        }
    }
}
