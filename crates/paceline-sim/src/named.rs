//! The built-in scenarios, kept as the files that a user would write.

/// A built-in scenario.
#[derive(Clone, Copy, Debug)]
pub struct Named {
    /// Its name on the command line.
    pub name: &'static str,
    /// Its file, for [`Scenario::from_toml`](crate::Scenario::from_toml).
    pub toml: &'static str,
}

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(Named { name: $name, toml: include_str!(concat!("../scenarios/", $name, ".toml")) }),*]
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

impl crate::Hints {
    /// Each level, by its name in files and reports.
    pub const NAMED: [(&str, Self); 4] = [
        ("none", Self::None),
        ("retry-after", Self::RetryAfter),
        ("rounded-quota", Self::RoundedQuota),
        ("quota", Self::Quota),
    ];
}
