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

    #[test]
    fn paceline_stays_within_bounds_in_every_named_scenario() {
        for named in Named::ALL {
            let scenario = file::parse(named.toml).unwrap();
            let report = Report::new(named.name, &scenario, &[Strategy::Paceline], 1).unwrap();
            let (most_lost, longest) = match named.name {
                "metastable" => (0.45, 1.5),
                "poison" => (0.07, 20.0),
                "flaky" => (0.001, 4.0),
                _ => (0.0, 1.6),
            };
            let (row, calls) = (&report.rows[0], f64::from(report.calls));
            let is_sane = row.lost as f64 <= most_lost * calls
                && row.time_ratio <= longest
                && row.refused as f64 <= 0.5 * calls
                && row.fairness >= 0.7;
            assert!(is_sane, "{}: {:?}", named.name, report.cells());
        }
    }

    #[test]
    fn a_sync_costs_the_ledger_no_more_in_a_fleet_of_ten_thousand() {
        for name in ["fleet", "fleet-10000"] {
            let scenario = file::parse(Named::find(name).unwrap().toml).unwrap();
            let record = simulate(&scenario, Strategy::Paceline, 7_000).unwrap();
            let LedgerWork { syncs, steps } = record.ledger.unwrap();
            let syncs_a_second = syncs as f64 / f64::from(scenario.job.clients) / record.seconds();
            assert!(steps < 2 * syncs && syncs_a_second < 7.0, "{name}: {steps}, {syncs_a_second}");
            assert_eq!(record.lost(), 0);
        }
    }
}
