//! Forms that no table lists.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use paceline_core::{Class, Covers, Verdict};
use paceline_http::Provider::{self, Generic, OpenAi, Shopify};
use paceline_http::Reply;

use crate::{headers, read};

fn verdict(status: u16, lines: &[&str], body: &str) -> Verdict {
    read(Generic, status, lines, body.as_bytes()).verdict
}

fn millis(verdict: Verdict) -> Option<u128> {
    verdict.wait.map(|wait| wait.as_millis())
}

#[test]
fn a_ban_is_a_refusal_only_with_a_stated_wait() {
    for status in [403, 418] {
        let ban = verdict(status, &["retry-after: 120"], "");
        assert_eq!((ban.class, millis(ban)), (Class::RateLimited, Some(120_000)));
        let locked = r#"{"message":"Wrong password. Try again in 5 minutes."}"#;
        assert_eq!(verdict(status, &[], locked).class, Class::Permanent);
        assert_eq!(verdict(status, &["retry-after: 0"], "").class, Class::Permanent);
    }
}

#[test]
fn a_unix_time_in_a_wait_is_that_time() {
    for (value, wait) in [
        ("1798891230", 30_000),
        ("1798891230500", 30_500),
        ("1798891100", 0),
        ("2027-01-02T12:00:30Z", 30_000),
        ("4294967296", 4_294_967_296_000),
    ] {
        assert_eq!(millis(verdict(429, &[&format!("retry-after: {value}")], "")), Some(wait));
    }
}

#[test]
fn a_line_is_told_of_no_wait_that_its_clock_cannot_count() {
    let headers = &headers(&["retry-after: 9999999999999999999999999"]);
    let reply = Reply { status: StatusCode::TOO_MANY_REQUESTS, headers, body: b"", keyed: false };
    let wait = Generic.judge(&reply, SystemTime::now).wait.unwrap();
    assert_eq!(wait.as_secs() / (365 * 86_400), 100);
}

#[test]
fn a_wait_is_found_wherever_the_body_nests_it() {
    for (body, wait) in [
        (r#"{"ok":false,"parameters":{"retry_after":7}}"#, Some(7000)),
        (r#"{"error":{"details":[{"retryAfter":"1.5"}]}}"#, Some(1500)),
        (r#"{"errcode":"M_LIMIT_EXCEEDED","retry_after_ms":250}"#, Some(250)),
        (r#"{"errors":[{"extensions":{"retryAfterSeconds":3}}]}"#, Some(3000)),
        (r#"{"error":{"data":{"retry-after":"2m"}}}"#, Some(120_000)),
        (r#"{"error":{"retryAfter":1798891209}}"#, Some(9000)),
        (r#"{"retry_after":1,"error":{"retry_after":9}}"#, Some(1000)),
        (r#"{"input":{"retry_after":9},"wait":4,"error":{"retry_after":-1}}"#, None),
    ] {
        assert_eq!(millis(verdict(429, &[], body)), wait, "{body}");
    }
}

#[test]
fn a_code_is_a_refusal_only_if_its_limit_is_on_pace() {
    let class = |status, code: &str| verdict(status, &[], &format!(r#"{{"code":"{code}"}}"#)).class;
    let paced = "REQUEST_LIMIT_EXCEEDED too_many_requests rate_limit_exceeded APIRateLimitReached \
        rate-limited ERR_RATE_LIMIT OVER_QUERY_LIMIT Throttling.User limit_exceeded";
    for code in paced.split_whitespace() {
        assert_eq!([class(400, code), class(403, code)], [Class::RateLimited; 2], "{code}");
        assert_eq!([class(402, code), class(413, code), class(424, code)], [Class::Permanent; 3]);
        assert!(verdict(500, &[], &format!(r#"{{"code":"{code}"}}"#)).may_have_run);
    }
    let others = "REQUEST_SIZE_LIMIT_EXCEEDED context_length_exceeded STORAGE_LIMIT_EXCEEDED \
        credit_limit_exceeded member_limit_reached too_many_recipients invalid_rate_limit \
        quota_exceeded upstream_rate_limited rate_limit_not_found token_limit_exceeded";
    for code in others.split_whitespace() {
        assert_eq!(class(400, code), Class::Permanent, "{code}");
    }
    for (body, class) in [
        (r#"[{"errorCode":"REQUEST_LIMIT_EXCEEDED","message":"Refused."}]"#, Class::RateLimited),
        (r#"{"error":"Rate limit exceeded"}"#, Class::RateLimited),
        (r#"{"error":{"code":"limit_exceeded","message":"At most 5 tags."}}"#, Class::Permanent),
        (r#"{"errors":[{"code":"rate_limited"},{"code":"conflict"}]}"#, Class::Permanent),
        (r#"{"created":[{"id":1}],"errors":[{"code":"rate_limited"}]}"#, Class::Permanent),
        (r#"{"errors":[{"name":"rate_limit"}]}"#, Class::Permanent),
        (r#"{"error":"Sample rate exceeds maximum"}"#, Class::Permanent),
        (r#"{"code":"tax_rate_exceeded"}"#, Class::Permanent),
        (r#"{"error":"Rate exceeded"}"#, Class::RateLimited),
    ] {
        assert_eq!(verdict(403, &[], body).class, class, "{body}");
    }
}

#[test]
fn the_spent_family_binds() {
    let roomy = "x-ratelimit-limit: 100|x-ratelimit-remaining: 90|x-ratelimit-reset: 2";
    for (spent, wait) in [
        ("x-ratelimit-remaining-minute: 0|date: Sat, 02 Jan 2027 12:00:45 GMT", 15),
        ("x-ratelimit-remaining-hour: 0|x-ratelimit-reset-hour: 70", 70),
        ("x-acme-ratelimit-remaining: 0|x-acme-ratelimit-interval-milliseconds: 10000", 10),
        ("x-acme-ratelimit-secondly: 10|x-acme-ratelimit-secondly-remaining: 0", 1),
        ("x-app-limit-24hour-remaining: 0|x-app-limit-24hour-reset: 1798891500", 300),
        ("acme-ratelimit-tickets: total=100; remaining=0; resets=41", 41),
        ("x-readratelimit-limit: 9,99|x-readratelimit-usage: 3,99|x-readratelimit-reset: 5,8", 8),
        ("x-ratelimit-remaining-minute: 0|ratelimit-remaining: 0|ratelimit-reset: 4", 4),
    ] {
        let lines = Vec::from_iter(roomy.split('|').chain(spent.split('|')));
        let success = verdict(200, &lines, "");
        assert_eq!(success.requests.unwrap().remaining, 0, "{spent}");
        assert_eq!(success.wait, Some(Duration::from_secs(wait)), "{spent}");
        assert_eq!(verdict(403, &lines, "").class, Class::RateLimited);
    }
    for other in ["x-ratelimit-remaining-second: 3", "x-storage-quota-remaining: 0"] {
        let read = verdict(200, &Vec::from_iter(roomy.split('|').chain([other])), "");
        assert_eq!((read.requests.unwrap().remaining, read.wait), (90, None));
    }
}

#[test]
fn a_reply_can_say_what_its_limit_covers() {
    let covers = |lines: &[&str]| verdict(429, lines, "").covers;
    assert!(matches!(covers(&["x-ratelimit-resource: core"]), Some(Covers::Bucket(_))));
    assert_ne!(covers(&["x-ratelimit-bucket: a"]), covers(&["x-ratelimit-bucket: b"]));
    assert_eq!(covers(&[r#"ratelimit: "a";r=0;t=1"#, "x-ratelimit-scope: user"]), None);
    assert_eq!(covers(&["stripe-rate-limited-reason: endpoint-rate"]), None);
    for global in [
        verdict(429, &["x-ratelimit-bucket: a", "x-ratelimit-global: true"], ""),
        verdict(429, &["x-ratelimit-scope: global"], ""),
        verdict(429, &["stripe-rate-limited-reason: global-rate"], ""),
        verdict(429, &["x-ratelimit-bucket: a"], r#"{"global":true}"#),
        verdict(403, &["x-ratelimit-resource: core"], r#"{"message":"A secondary rate limit"}"#),
        verdict(418, &["retry-after: 9"], ""),
    ] {
        assert_eq!(global.covers, Some(Covers::AllRoutes));
    }
}

#[test]
fn only_the_server_s_own_full_queue_ran_nothing() {
    let full = r#"{"error":"server busy, please try again.  maximum pending requests exceeded"}"#;
    assert!(!verdict(503, &[], full).may_have_run);
    assert!(verdict(500, &[], full).may_have_run);
    assert!(verdict(503, &[], r#"{"error":"saved, but the mail queue is full"}"#).may_have_run);
}

#[test]
fn blank_lines_are_a_failure_that_may_have_run() {
    let class = |provider: Provider, media_type: &str, body: &str| {
        let line = format!("content-type: {media_type}");
        let verdict = read(provider, 200, &[&line], body.as_bytes()).verdict;
        assert!(verdict.may_have_run);
        verdict.class
    };
    assert_eq!(class(OpenAi, "application/json", "\n\n \r\n"), Class::Transient);
    assert_eq!(class(OpenAi, "text/event-stream", ": keep-alive\n\n"), Class::Transient);
    assert_eq!(class(OpenAi, "application/json", &("\n".repeat(99) + "{}")), Class::Success);
    assert_eq!(class(Generic, "application/json", "\n\n"), Class::Success);
}

#[test]
fn shopify_s_throttle_waits_for_the_missing_points() {
    let body = br#"{"errors":[{"extensions":{"code":"THROTTLED"}}],"extensions":{"cost":{
        "requestedQueryCost":120,"throttleStatus":{"currentlyAvailable":20,"restoreRate":50}}}}"#;
    let reading = read(Provider::for_host("acme.myshopify.com"), 200, &[], body);
    assert_eq!(reading, read(Shopify, 200, &[], body));
    assert_eq!(reading.least_wait, Some(Duration::from_secs(2)));
}

#[test]
fn a_declared_refusal_ran_nothing_but_lifts_no_billing_stop() {
    let judge = |status: u16, lines: &[&str], body: &str| {
        let (status, headers) = (status.try_into().unwrap(), &headers(lines));
        let reply = Reply { status, headers, body: body.as_bytes(), keyed: false };
        let declared = [StatusCode::SERVICE_UNAVAILABLE, StatusCode::OK].into_iter().collect();
        let verdict = Generic.read_with(&reply, &declared, SystemTime::now).verdict;
        (verdict.class, verdict.may_have_run)
    };
    assert_eq!(judge(503, &[], ""), (Class::RateLimited, false));
    assert_eq!(judge(503, &["paceline-outcome: unknown"], ""), (Class::Overloaded, true));
    assert_eq!(judge(503, &[], r#"{"code":"insufficient_quota"}"#), (Class::Permanent, false));
    assert_eq!(judge(500, &[], ""), (Class::Transient, true));
    assert_eq!(judge(200, &[], ""), (Class::Success, true));
}
