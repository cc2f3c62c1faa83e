//! `paceline schedule`, run as a user would.

use std::process::{Command, Output};

use serde_json::{Value, json};

fn run(flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    command.arg("schedule").args(flags.split_whitespace()).output().unwrap()
}

fn report(flags: &str) -> Value {
    serde_json::from_slice(&run(&format!("--json {flags}")).stdout).unwrap()
}

#[test]
fn prints_each_range_and_the_total() {
    let expected = "retry  delay\n    1  0s to 1s\n    2  0s to 2s\n    3  0s to 4s\n    \
                    4  0s to 8s\ntotal  0s to 15s\n";
    assert_eq!(String::from_utf8(run("").stdout).unwrap(), expected);
    let report = report("--schedule linear --jitter ±50% --max-attempts 3");
    assert_eq!(report["retries"][1]["max_ms"], 3000.0);
    assert_eq!(report["total"], json!({ "retries": 2, "min_ms": 1500.0, "max_ms": 4500.0 }));
}

#[test]
fn a_limit_on_time_ends_the_table() {
    let total = &report("--jitter none --max-elapsed 5m")["total"];
    assert_eq!(*total, json!({ "retries": 9, "min_ms": 243_000.0, "max_ms": 243_000.0 }));
}

#[test]
fn an_endless_schedule_is_cut_short() {
    let report = report("--max-attempts unlimited");
    assert_eq!(report["retries"].as_array().unwrap().len(), 100);
    assert_eq!((&report["total"], &report["truncated"]), (&Value::Null, &json!(true)));
}

#[test]
fn a_bad_value_gets_one_line_that_names_its_flag() {
    for flags in ["--jitter 150%", "--factor -1", "--floor 2m", "--schedule x", "--max-elapsed 5"] {
        let output = run(flags);
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.lines().count() == 1, "{error}");
        assert!(error.contains(flags.split(' ').next().unwrap()), "{error}");
    }
}
