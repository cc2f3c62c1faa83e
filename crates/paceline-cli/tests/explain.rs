//! `paceline explain`, through the real binary.

use std::io::{Seek, Write};
use std::process::{Command, Output};

use serde_json::{Value, json};

const CASES: [&str; 2] = [
    include_str!("../../paceline-http/tests/replies/cases.jsonl"),
    include_str!("../../paceline-http/tests/replies/further.jsonl"),
];

fn explain(args: &[&str], input: impl AsRef<[u8]>) -> Output {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    command.arg("explain").args(args).stdin(stdin).output().unwrap()
}

fn verdict(args: &[&str], input: impl AsRef<[u8]>) -> Value {
    let output = explain(&[args, &["--json"]].concat(), input);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    json!({"class": report["class"], "wait_ms": report["wait_ms"]})
}

#[test]
fn every_case_gets_its_class_and_wait() {
    for line in CASES.iter().flat_map(|file| file.lines()) {
        let case: Value = serde_json::from_str(line).unwrap();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut input = format!("HTTP/2 {} \r\n", case["status"]);
        for header in case["headers"].as_array().unwrap() {
            input += &format!("{}: {}\r\n", text(&header[0]), text(&header[1]));
        }
        input += &format!("\r\n{}", text(&case["body"]));
        let provider = match text(&case["provider"]).as_str() {
            name @ ("openai" | "anthropic" | "gemini" | "github") if case["status"] == 200 => name,
            _ => "generic",
        }
        .to_owned();
        let args = ["--now", &text(&case["now"]), "--provider", &provider];
        assert_eq!(verdict(&args, input), case["expect"], "{}", case["id"]);
    }
}

#[test]
fn replies_read_the_same_however_they_were_saved() {
    let clean = "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 7\r\n\r\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let inputs: [Vec<u8>; 14] = [
        clean.into(),
        utf16,
        format!("\u{feff}{clean}").into(),
        format!("\n\n{clean}").into(),
        "HTTP/2 429\nretry-after: 7".into(),
        "HTTP/3 429 \r\nretry-after: 7\r\n".into(),
        "HTTP/1.0 429 Slow\nRetry-After:\n 7\n\n".into(),
        format!("HTTP/1.1 100 Continue\r\n\r\n{clean}").into(),
        format!("HTTP/1.1 200 Connection established\r\n\r\n{clean}").into(),
        format!("HTTP/2 301 \r\nlocation: /b\r\ncontent-length: 9\r\n\r\n{clean}").into(),
        [clean.as_bytes(), &[0xff, 0xfe, 0, 0x80]].concat(),
        [clean.as_bytes(), &vec![b'x'; 1 << 20]].concat(),
        "HTTP/2 429 \nretry-after: 7\ncontent-type: text/plain\n\nHTTP/1.1 200 OK\n\n".into(),
        "HTTP/2 429 \ncontent-encoding: br\n\n{\"retry_after\": 7}".into(),
    ];
    for (index, input) in inputs.iter().enumerate() {
        assert_eq!(verdict(&[], input), json!({"class": "throttled", "wait_ms": 7000}), "{index}");
    }
}

#[test]
fn a_conflict_is_retried_only_for_a_keyed_request() {
    assert_eq!(verdict(&["--keyed"], "HTTP/2 409")["class"], "transient");
    assert_eq!(verdict(&[], "HTTP/2 409")["class"], "permanent");
}

#[test]
fn words_give_the_verdict_the_reason_and_the_source_of_the_wait() {
    let input =
        "HTTP/2 403\nx-ratelimit-limit: 60\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 90";
    let expected = "throttled: 403 with no quota remaining
  retry     yes, as the request did not run
  wait      1m 30s, from the reset of a spent quota
  requests  0 left of 60; the window ends in 1m 30s
";
    assert_eq!(String::from_utf8(explain(&[], input).stdout).unwrap(), expected);
}

#[test]
fn bad_input_gets_one_line_that_names_the_cause() {
    let long = format!("HTTP/2 200\nx: {}\n\n", "y".repeat(300_000));
    let endless = "HTTP/1.1 100 Continue\n\n".repeat(300);
    for (args, input, cause) in [
        (&[][..], "", "empty"),
        (&[], "{\"error\": {}}", "status line"),
        (&[], "HTTP/1.1 abc\n\n", "invalid response status"),
        (&[], "HTTP/1.1 200 OK\nno colon\n\n", "header name"),
        (&[], "HTTP/1.1 100 Continue\n\n", "interim 100"),
        (&[], "HTTP/1.1 100 Continue\n\nHTTP/1.1 429\nno colon\n\n", "header name"),
        (&[], "HTTP/1.1 200 Connection established\n\nHTTP/2 429\nno colon\n\n", "header name"),
        (&[], &long, "256 KiB"),
        (&[], &endless, "200 replies"),
        (&["--provider", "acme"], "HTTP/2 200", "openai, anthropic"),
        (&["--now", "noon"], "HTTP/2 200", "--now"),
    ] {
        let output = explain(args, input);
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{cause}");
        assert!(error.contains(cause) && error.lines().count() == 1, "{error}");
    }
}
