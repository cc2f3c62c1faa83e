//! `paceline sim`, run as a user would, and seeded checks on the controller.

use std::fs;
use std::process::{Command, Output};

use paceline_sim::{Family, Hints, Named, Report, Scenario, Score, Strategy, Trial};
use serde_json::Value;

fn run(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_paceline")).arg("sim").args(args).output().unwrap()
}

fn printed(args: &[&str]) -> String {
    let output = run(args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn rows(scenario: &str, seed: &str) -> Value {
    let report = printed(&[scenario, "--json", "--seed", seed]);
    serde_json::from_str::<Value>(&report).unwrap()["rows"].take()
}

#[test]
fn the_seed_decides_the_output() {
    let table = printed(&[]);
    assert!(table.starts_with("main: 600 calls, ideally in 14.6s"), "{table}");
    assert_eq!(table, printed(&[]));
    assert_ne!(rows("main", "1"), rows("main", "2"));
}

#[test]
fn a_shown_scenario_reads_the_same_with_a_bom_and_crlf() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mine.toml");
    let text = printed(&["--show", "charged"]).replace('\n', "\r\n");
    fs::write(&file, format!("\u{feff}{text}")).unwrap();
    let file = file.to_str().unwrap();
    assert!(!run(&[file, "--html", file]).status.success(), "the scenario was overwritten");
    assert_eq!(rows(file, "3"), rows("charged", "3"));
}

#[test]
fn the_page_has_a_chart_for_each_strategy_and_escapes_the_name() {
    let scenario = Scenario::from_toml(Named::find("main").unwrap().toml).unwrap();
    let strategies = [Strategy::Fixed, Strategy::Paceline];
    let page = Report::new("<script>&", &scenario, &strategies, 1).unwrap().html();
    assert!(page.contains("<h1>&lt;script&gt;&amp;</h1>"));
    assert!(page.contains("aria-label=\"fixed\"") && page.contains("aria-label=\"paceline\""));
    for absent in ["<script", "src=", "href=", "NaN"] {
        assert!(!page.contains(absent), "{absent}");
    }
}

#[test]
fn a_mistake_names_its_line_its_key_and_the_fix() {
    for (mistake, key, fix) in [
        ("latancy = '1s'", "latancy", "did you mean `latency`"),
        ("latency = 100", "latency", "such as 500ms"),
        ("latency = 100ms", "latency", "quoted"),
        ("latency = '0s'", "latency", "from 1ms to 1h"),
        ("burst = 0", "burst", "from 1 to"),
        ("hints = 'qouta'", "hints", "did you mean `quota`"),
        ("failing_calls = nan", "failing_calls", "from 0 to below 1"),
        ("changes = { 1s = inf }", "changes", "within 1000 times"),
        ("changes = { 1s = nan }", "changes", "above zero"),
        ("neighbour = '2/s'", "neighbour", "whole quota"),
        ("outage_at = '1s'", "outage_at", "add outage"),
        ("[flet]", "flet", "`fleet`"),
        ("[fleet]\ncalls = 99999999999", "calls", "from 1 to 100000"),
        ("[fleet]\ncalls = 100000", "calls", "over a day"),
        ("[fleet]\ncalls = 50000\ncallers = 9000", "callers", "fewer callers"),
        ("[policy]\nmax_wiat = '1s'", "max_wiat", "did you mean `max_wait`"),
        ("[policy]\nbase = '2m'", "base", "raise the cap"),
        ("[policy]\nattempt_timeout = '5ms'", "attempt_timeout", "raise it"),
    ] {
        let text = format!("[api]\nrate = '1/s'\n{mistake}");
        let message = Scenario::from_toml(&text).unwrap_err().to_string();
        for part in [&format!("line {} ", text.lines().count()), key, fix] {
            assert!(message.contains(part), "{part:?} is not in {message:?}");
        }
    }
}

#[test]
fn paceline_stays_within_bounds_in_every_named_scenario() {
    for named in Named::ALL {
        let scenario = Scenario::from_toml(named.toml).unwrap();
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
fn paceline_wastes_far_less_than_the_best_rival_on_small_random_jobs() {
    const MOST_CALLS: u32 = 3000;
    let mut trials = Vec::new();
    for family in Family::ALL {
        let small = (0..50).filter(|&seed| family.draw(Hints::None, seed).job.calls <= MOST_CALLS);
        trials.extend(Trial::run_all(&[*family], &Vec::from_iter(small.take(2))).unwrap());
    }
    let score = Score::of(&trials, "all", "all");
    assert!(score.scenarios >= 100, "{score:?}");
    assert_eq!(score.lost, 0);
    assert!(score.mean_ratio.unwrap() <= 0.4, "{score:?}");
}
