use std::time::{Duration, SystemTime};

use http::StatusCode;
use paceline_core::Class;
use paceline_http::{Provider, Reply};
use serde_json::{Value, json};

use crate::{headers, read};

#[test]
fn every_case_gets_its_class_and_wait() {
    let mut wrong = Vec::new();
    for line in include_str!("cases.jsonl").lines().chain(include_str!("further.jsonl").lines()) {
        let case: Value = serde_json::from_str(line).unwrap();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let pairs = case["headers"].as_array().unwrap().iter();
        let lines: Vec<_> = pairs.map(|h| format!("{}: {}", text(&h[0]), text(&h[1]))).collect();
        let lines: Vec<_> = lines.iter().map(String::as_str).collect();
        let status = case["status"].as_u64().unwrap() as u16;
        let named: Provider = text(&case["provider"]).parse().unwrap_or_default();
        // Only an error inside a 200 may need its preset.
        for provider in [named, if status == 200 { named } else { Provider::Generic }] {
            let verdict = read(provider, status, &lines, text(&case["body"]).as_bytes()).verdict;
            let class = match (verdict.class, verdict.may_have_run) {
                (Class::RateLimited, _) | (Class::Overloaded, false) => "throttled",
                (Class::Success | Class::Permanent, _) => verdict.class.as_str(),
                _ => "transient",
            };
            let got = json!({"class": class, "wait_ms": verdict.wait.map(|wait| wait.as_millis())});
            if got != case["expect"] {
                wrong.push(format!("{} under {provider}: {got}", case["id"]));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_request_is_cleared_of_running_only_on_proof() {
    for (status, lines, class, may_have_run) in [
        (408, &[][..], Class::Transient, true),
        (421, &[], Class::Transient, false),
        (425, &[], Class::Transient, false),
        (503, &[], Class::Overloaded, true),
        (522, &[], Class::Unreachable, true),
        (502, &["proxy-status: a; error=dns_error, b"], Class::Unreachable, false),
        (502, &["proxy-status: a; error=connection_terminated"], Class::Unreachable, true),
        (429, &["x-should-retry: false"], Class::Permanent, false),
        (400, &["x-should-retry: true"], Class::Transient, true),
    ] {
        let verdict = read(Provider::Generic, status, lines, b"").verdict;
        assert_eq!((verdict.class, verdict.may_have_run), (class, may_have_run), "{status}");
    }
    let billing = br#"{"error":{"type":"insufficient_quota"}}"#;
    assert!(!read(Provider::Generic, 429, &[], billing).verdict.may_have_run);
    let partial = br#"{"data":{"a":{"id":1}},"errors":[{"type":"RATE_LIMITED"}]}"#;
    assert!(read(Provider::GitHub, 200, &[], partial).verdict.may_have_run);
}

#[test]
fn only_a_keyed_conflict_that_is_still_running_is_retried() {
    for (keyed, body, class) in [
        (true, "", Class::Transient),
        (
            true,
            r#"{"title":"A request is outstanding for this Idempotency-Key"}"#,
            Class::Transient,
        ),
        (true, r#"{"title":"That email is already in use"}"#, Class::Permanent),
        (false, "still running", Class::Permanent),
    ] {
        let (status, body) = (StatusCode::CONFLICT, body.as_bytes());
        let reply = Reply { status, headers: &headers(&[]), body, keyed };
        assert_eq!(Provider::Generic.read(&reply, SystemTime::now).verdict.class, class);
    }
}

#[test]
fn a_secondary_limit_has_a_least_wait_only_when_it_names_none() {
    let body = br#"{"message":"You have exceeded a secondary rate limit."}"#;
    assert_eq!(read(Provider::GitHub, 403, &[], body).least_wait, Some(Duration::from_secs(60)));
    assert_eq!(read(Provider::GitHub, 403, &["retry-after: 5"], body).least_wait, None);
}

#[test]
fn a_success_that_names_no_instant_never_reads_the_clock() {
    let bucket = ["x-ratelimit-remaining-tokens: 5", "x-ratelimit-reset-tokens: 1s"];
    for headers in [headers(&["date: Sat, 02 Jan 2027 12:00:00 GMT"]), headers(&bucket)] {
        let reply = Reply { status: StatusCode::OK, headers: &headers, body: b"", keyed: false };
        let reading = Provider::OpenAi.read(&reply, || panic!("the clock was read"));
        assert_eq!(reading.verdict.class, Class::Success);
    }
}

#[test]
fn a_span_with_units_that_overflows_saturates() {
    for span in
        ["18446744073709551615s 1000ms", "99999999999999999999999h", "9999999999999999999m1s"]
    {
        let body = json!({"error": {"message": format!("Try again in {span}.")}}).to_string();
        let wait = read(Provider::Generic, 429, &[], body.as_bytes()).verdict.wait;
        assert_eq!(wait, Some(Duration::from_millis(u64::MAX)), "{span}");
    }
}
