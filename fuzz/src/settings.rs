//! Durations, rates and settings, as text and as the attribute's options.

use std::time::Duration;

use paceline_core::quota::{Arrival, Attempt, Quotas};
use paceline_core::{Class, Moment, Rate, Settings, parse_duration};

use crate::options::Options;
use crate::sources::harness::{Sim, first, secs};
use crate::{Target, texts};

pub const TARGETS: &[Target] = &[
    Target {
        name: "units",
        check: units,
        seeds: || texts(["500ms", "1.5s", "1h 30m", "40/s", "0.5/min", "1e9/10s", "584y", "1/9ns"]),
    },
    Target { name: "settings", check: settings, seeds: || texts(SETTINGS) },
    Target { name: "attribute", check: attribute, seeds: || texts(ATTRIBUTES) },
];

const SETTINGS: [&str; 6] = [
    "profile=bulk\nmax_attempts=unlimited\nmax_wait=2m\ndeadline=1h\nattempt_timeout=5s",
    "rate=40/s\nburst=20\ncost_rate=1e6/min\nmax_concurrency=3\nmax_queue=9\nmax_keys=2",
    "base=10ms\nfactor=1.5\ncap=1m\nfloor=1ms\njitter=25%\nmax_elapsed=9s\nbudget=false",
    "schedule=fibonacci\njitter=decorrelated\nbreaker=3 in 10s, open 5s",
    "schedule=linear\njitter=equal\nbreaker=2 in a row",
    "base=18446744073709551615s\ncap=18446744073709551615s\nfactor=1e308\nburst=4294967295",
];

const ATTRIBUTES: [&str; 3] = [
    r#"max_attempts = 3, base = "10ms", factor = 1.5, jitter = "full", name = "x""#,
    r#"line = &LINE, priority = 1, cost = n, key = id, deadline = "2s", when = |e| e.is_busy()"#,
    r#"budget = false, max_atempts = -1, attempt_timeout = "0s""#,
];

/// What is read is printed as text that reads the same, and any rate can be a server's quota.
fn units(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(span) = parse_duration(&text) {
        let printed = humantime::format_duration(span).to_string();
        assert_eq!(humantime::parse_duration(&printed), Ok(span));
    }
    let Ok(rate) = text.parse::<Rate>() else { return };
    // Longer and finer periods are printed for people alone.
    if rate.period <= secs(86_400) && rate.period.subsec_nanos().is_multiple_of(1_000_000) {
        assert_eq!(rate.to_string().parse().ok(), Some(rate));
    }
    for quota in [Some((rate, 1)), Some((rate, u32::MAX))] {
        let Ok(mut turns) = Quotas::new(quota, quota, 1) else { continue };
        for request in 0..8 {
            let arrival = Arrival { client: request % 2, request, attempt: Attempt::Unknown };
            turns.arrive(arrival, Moment::ZERO + Duration::from_millis(request));
        }
    }
}

/// An error names its setting, and settings that are accepted make a line that works.
fn settings(input: &[u8]) {
    let (text, mut settings) = (String::from_utf8_lossy(input), Settings::default());
    let mut pairs = Vec::from_iter(text.lines().filter_map(|line| line.split_once('=')));
    pairs.retain(|(name, text)| {
        settings.set(name, text).inspect_err(|error| assert_eq!(error.setting(), *name)).is_ok()
    });
    if settings.validate().is_err() {
        return;
    }
    settings.plan().take(70).for_each(drop);
    for class in [Class::Overloaded, Class::RateLimited] {
        let mut sim = Sim::new(&pairs, first(6, class));
        sim.start(3);
        sim.run_while(|sim| sim.sends.len() < 30 && sim.now() < secs(7_200));
        sim.shared.line.close(&sim.moment());
        sim.finish();
    }
}

fn attribute(input: &[u8]) {
    let Ok(tokens) = String::from_utf8_lossy(input).parse() else { return };
    if let Ok(options) = Options::parse(tokens, input.len().is_multiple_of(2)) {
        // The expansion sets these again at run time, where an error would be a panic.
        let mut settings = Settings::default();
        options
            .texts
            .iter()
            .for_each(|(name, text)| settings.set(&name.to_string(), text).unwrap());
        settings.validate().unwrap();
    }
}
