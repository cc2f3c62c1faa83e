//! `paceline demo`, run as a user runs it.

use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

/// Runs the demo with every proxy variable set, and checks that it went to no proxy.
fn demo(flags: &[&str]) -> String {
    let trap = TcpListener::bind("127.0.0.1:0").unwrap();
    let trap_url = format!("http://{}", trap.local_addr().unwrap());
    let (trap_used, was_trap_used) = std::sync::mpsc::channel();
    std::thread::spawn(move || trap_used.send(trap.accept().is_ok()));

    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
        command.env(name, &trap_url).env(name.to_lowercase(), &trap_url);
    }
    command.env_remove("NO_PROXY").env_remove("no_proxy").env_remove("CLICOLOR_FORCE");
    let output = command.arg("demo").args(flags).output().unwrap();

    assert!(was_trap_used.try_recv().is_err(), "the demo obeyed a proxy variable");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "stderr is not a terminal");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn paceline_loses_nothing_and_is_refused_far_less_than_backoff() {
    const CALLS: u64 = 200;
    let report = demo(&["--json", "--calls", &CALLS.to_string()]);
    let report: Value = serde_json::from_str(&report).unwrap();
    let count = |run: &str, name: &str| report[run][name].as_u64().unwrap();

    assert_eq!(count("paceline", "lost"), 0, "{report:#}");
    assert!(2 * count("paceline", "refused") < count("backoff", "refused"), "{report:#}");
    for run in ["backoff", "paceline"] {
        let accepted = count(run, "sent") - count(run, "refused");
        assert_eq!(accepted + count(run, "lost"), CALLS, "{report:#}");
    }
}

#[test]
fn a_job_within_the_burst_is_tabled_with_no_refusals() {
    let text = demo(&["--calls", "10"]);
    let row = |label: &str| -> Vec<&str> {
        let cells = text.lines().find_map(|line| line.trim_start().strip_prefix(label));
        cells.unwrap_or_default().split_whitespace().collect()
    };

    assert_eq!(row("calls lost"), ["0"; 3], "{text}");
    assert_eq!(row("requests sent"), ["10"; 3], "{text}");
    assert_eq!(row("refused (429)"), ["0"; 3], "{text}");
}
