use std::time::Duration;

use paceline_core::Reset::{FullAgain, WindowEnds};
use paceline_core::{Quota, Reset, Verdict};
use paceline_http::Provider;

fn verdict(lines: &[&str]) -> Verdict {
    crate::read(Provider::Generic, 200, lines, b"").verdict
}

fn quota(remaining: u64, limit: u64, reset: Reset, window: Option<u64>) -> Option<Quota> {
    Some(Quota { remaining, limit: Some(limit), reset: Some(reset), window: window.map(seconds) })
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn every_draft_gives_the_same_quota() {
    for lines in [
        &[
            "ratelimit-limit: 20, 500;w=3600, 20;w=10",
            "ratelimit-remaining: 3",
            "ratelimit-reset: 6",
        ][..],
        &["ratelimit: limit=20, remaining=3, reset=6", "ratelimit-policy: 20;w=10"],
        &[
            r#"ratelimit: "d";r=90;t=99, "b";r=3;t=6"#,
            r#"ratelimit-policy: "d";q=99, "b";q=20;w=10"#,
        ],
        &[r#"ratelimit: "b";a=3;w=6"#, r#"ratelimit-policy: "b";q=20;w=10"#],
    ] {
        assert_eq!(verdict(lines).requests, quota(3, 20, WindowEnds(seconds(6)), Some(10)));
    }
}

#[test]
fn a_policy_s_unit_decides_the_kind_of_quota() {
    let verdict = verdict(&[
        r#"ratelimit: "b";r=5;t=1, "c";r=1"#,
        r#"ratelimit-policy: "b";q=9;qu="content-bytes", "c";q=2;qu="concurrent-requests""#,
    ]);
    assert_eq!((verdict.requests, verdict.cost), (None, quota(5, 9, WindowEnds(seconds(1)), None)));
}

#[test]
fn buckets_report_when_they_are_full_again() {
    let openai = verdict(&[
        "x-ratelimit-limit-tokens: 9000",
        "x-ratelimit-remaining-tokens: 8000",
        "x-ratelimit-limit-project-tokens: 30000",
        "x-ratelimit-remaining-project-tokens: 12000",
        "x-ratelimit-reset-project-tokens: 6m0s",
    ]);
    assert_eq!(openai.cost, quota(12000, 30000, FullAgain(seconds(360)), None));
    let shopify = verdict(&["x-shopify-shop-api-call-limit: 32/40"]);
    assert_eq!(shopify.requests, quota(8, 40, FullAgain(seconds(16)), None));
}

#[test]
fn rounded_token_counts_do_not_read_as_empty() {
    let verdict = verdict(&[
        "anthropic-ratelimit-input-tokens-limit: 30000",
        "anthropic-ratelimit-input-tokens-remaining: 0",
        "anthropic-ratelimit-input-tokens-reset: 2027-01-02T12:01:00Z",
    ]);
    assert_eq!(
        (verdict.cost, verdict.wait),
        (quota(250, 30000, FullAgain(seconds(60)), None), None)
    );
}

#[test]
fn placeholders_give_no_quota() {
    for remaining in ["x-ratelimit-remaining-tokens: -1", "x-ratelimit-remaining-tokens: 0"] {
        assert_eq!(verdict(&["x-ratelimit-limit-tokens: -1", remaining]).cost, None);
    }
}

#[test]
fn a_missing_limit_is_used_plus_remaining() {
    let lines = ["x-ratelimit-used: 2", "x-ratelimit-remaining: 598.0", "x-ratelimit-reset: 9"];
    assert_eq!(verdict(&lines).requests, quota(598, 600, WindowEnds(seconds(9)), None));
}

#[test]
fn a_policy_with_a_burst_is_a_bucket_and_brings_no_wait() {
    let read = |policy: &str| {
        verdict(&[r#"ratelimit: "p";r=0;t=1"#, &format!(r#"ratelimit-policy: "p";{policy}"#)])
    };
    let bucket = read("q=4;w=1;paceline-burst=20");
    assert_eq!(bucket.requests, quota(0, 20, FullAgain(seconds(5)), Some(5)));
    assert_eq!(bucket.wait, None);
    for unusable in ["q=4;w=1;paceline-burst=0", "q=0;w=1;paceline-burst=2", "q=4;paceline-burst=2"]
    {
        assert_eq!(read(unusable).requests.unwrap().reset, Some(WindowEnds(seconds(1))));
    }
}
