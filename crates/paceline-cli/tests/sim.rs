//! `paceline sim`, run as a user would, and seeded checks on the controller.

use std::fs;
use std::process::{Command, Output};

use paceline_sim::{Api, Family, Hints, Job, Limit, Report, Scenario, Score, Strategy, Trial};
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
    let api = Api { limit: Limit::TokenBucket { rate: 40.0, burst: 20.0 }, ..Api::default() };
    let scenario = Scenario::bulk(api, Job::new(600, 64));
    let strategies = [Strategy::Fixed, Strategy::Paceline];
    let page = Report::new("<script>&", &scenario, &strategies, 1).unwrap().html();
    assert!(page.contains("<h1>&lt;script&gt;&amp;</h1>"));
    assert!(page.contains("aria-label=\"fixed\"") && page.contains("aria-label=\"paceline\""));
    for absent in ["<script", "src=", "href=", "NaN"] {
        assert!(!page.contains(absent), "{absent}");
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
    // These scenarios give 0.235, give or take 2% with the line's random draws.
    assert!(score.mean_ratio.unwrap() <= 0.253, "{score:?}");
}
