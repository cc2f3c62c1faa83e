//! Ways in which retrying software is known to fail.

use std::time::{Duration, Instant};

use http::Request;
use tokio::task::JoinSet;

use crate::by_hand::*;
use crate::support::*;
use crate::tls::{secure_api, trusting};

/// The same script behind plain HTTP/1.1, TLS and HTTP/2.
async fn over_each_protocol(steps: &[Step], flags: &[&str]) -> Vec<(Api, Proxy)> {
    let api = Api::start(steps).await;
    let mut pairs = vec![(api.clone(), Proxy::start(&api.url(), flags).await)];
    for protocol in ["http/1.1", "h2"] {
        let (api, roots) = secure_api(steps, protocol).await;
        let url = format!("https://{}", api.address);
        pairs.push((api, Proxy::start_with(&url, flags, &[trusting(&roots)]).await));
    }
    pairs
}

fn reply(status: u16, name: &'static str, value: &'static str) -> Step {
    Step::Reply(status, vec![(name, value)].leak(), "no")
}

/// Starts calls together. Each yields its status, and when it was answered.
fn calls(proxy: &Proxy, count: usize) -> JoinSet<(u16, Instant)> {
    let address = proxy.address;
    let call = || async move {
        (send(address, Request::get("/"), "").await.status().as_u16(), Instant::now())
    };
    (0..count).map(|_| call()).collect()
}

#[tokio::test]
async fn a_wait_of_any_length_past_max_wait_returns_at_once() {
    for wait in ["3600", "9999999999999999999999999"] {
        for (api, proxy) in over_each_protocol(&[reply(429, "retry-after", wait)], &[]).await {
            let response = proxy.get("/").await;
            assert_eq!((header(&response, "retry-after"), api.seen().len()), (Some(wait), 1));
        }
    }
}

#[tokio::test]
async fn a_fractional_wait_is_kept_and_junk_counts_as_absent() {
    for (wait, least) in [("0.25", 250), ("-3", 0), ("NaN", 0), ("12abc", 0), ("", 0)] {
        let api = Api::start(&[reply(503, "retry-after", wait), OK]).await;
        let proxy = Proxy::start(&api.url(), &["--max-wait", "10s"]).await;
        let started = Instant::now();
        assert_eq!(proxy.get("/").await.body(), "ok", "{wait}");
        assert!(started.elapsed() >= Duration::from_millis(least));
    }
}

#[tokio::test]
async fn endless_refusals_without_a_wait_make_no_hot_loop() {
    for wait in ["0", "Sun, 06 Nov 1994 08:49:37 GMT"] {
        let api = Api::start(&[reply(429, "retry-after", wait)]).await;
        assert_eq!(
            Proxy::start(&api.url(), &["--max-wait", "2s"]).await.get("/").await.status(),
            429
        );
        assert!(api.seen().len() < 30, "{} sends", api.seen().len());
    }
}

#[tokio::test]
async fn no_caller_returns_before_the_wait_that_one_was_told() {
    let api = Api::start(&[reply(429, "retry-after", "2"), OK]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    let started = Instant::now();
    proxy.send(Request::get("/").header("paceline-max-wait", "1ms"), "").await;
    for (status, answered) in calls(&proxy, 10).join_all().await {
        assert!(status == 200 && answered >= started + Duration::from_secs(2));
    }
}

#[tokio::test]
async fn a_quota_of_minus_one_teaches_no_pace() {
    const UNKNOWN: &[(&str, &str)] = &[
        ("x-ratelimit-limit-requests", "-1"),
        ("x-ratelimit-remaining-requests", "-1"),
        ("x-ratelimit-reset-requests", "60s"),
    ];
    let api = Api::start(&[Step::Reply(200, UNKNOWN, "ok")]).await;
    let proxy = Proxy::start(&api.url(), &["--provider", "openai"]).await;
    for _ in 0..20 {
        assert_eq!(header(&proxy.get("/").await, "paceline-reason"), None);
    }
}

#[tokio::test]
async fn a_keyed_post_outlasts_a_still_running_conflict_but_no_other() {
    const RUNNING: &str =
        r#"{"error":{"type":"idempotency_error","code":"idempotency_key_in_use"}}"#;
    for (body, status, sends) in [(RUNNING, 200, 3), (r#"{"error":{"code":"exists"}}"#, 409, 2)] {
        let steps =
            [Step::Break, Step::Reply(409, &[("content-type", "application/json")], body), OK];
        for (api, proxy) in over_each_protocol(&steps, &[]).await {
            let response =
                proxy.send(Request::post("/").header("idempotency-key", "k"), "pay").await;
            assert_eq!((response.status().as_u16(), api.seen().len()), (status, sends));
            assert!(api.seen().iter().all(|request| request.headers()["idempotency-key"] == "k"));
        }
    }
}

#[tokio::test]
async fn a_streamed_multipart_body_is_replayed_byte_for_byte() {
    let body = format!("--b\r\n\r\n{}\r\n--b--\r\n", "0123456789".repeat(200_000));
    for (api, proxy) in over_each_protocol(&[UNAVAILABLE, OK], &[]).await {
        let request = Request::put("/")
            .header("content-type", "multipart/form-data; boundary=b")
            .header("transfer-encoding", "chunked");
        assert_eq!((proxy.send(request, &body).await.body().as_str(), api.seen().len()), ("ok", 2));
        assert!(api.seen().iter().all(|request| *request.body() == body));
    }
}

#[tokio::test]
async fn the_last_refusal_keeps_its_status_body_and_hint() {
    let steps = [reply(429, "retry-after", "7")];
    for (_api, proxy) in over_each_protocol(&steps, &["--max-attempts", "1"]).await {
        let response = proxy.get("/").await;
        assert_eq!((response.status().as_u16(), response.body().as_str()), (429, "no"));
        assert_eq!(header(&response, "retry-after"), Some("7"));
    }
}

#[tokio::test]
async fn a_streams_error_is_retried_only_while_nothing_has_reached_the_caller() {
    const EVENTS: &[(&str, &str)] = &[("content-type", "text/event-stream")];
    const OVERLOAD: &str =
        "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";
    let steps = [Step::Reply(200, EVENTS, OVERLOAD), OK];
    for (api, proxy) in over_each_protocol(&steps, &["--provider", "anthropic"]).await {
        let response = proxy.send(Request::post("/v1/messages"), r#"{"stream":true}"#).await;
        assert_eq!((response.body().as_str(), api.seen().len()), ("ok", 2));
    }

    let (proxy, listener) = by_hand("provider = \"anthropic\"").await;
    let mut client = proxy.write(GET).await;
    let (mut upstream, _) = next_request(&listener).await;
    say(&mut upstream, STREAM_START).await;
    read_until(&mut client, "data: 1\n\n").await;
    say(&mut upstream, &format!("{:x}\r\n{OVERLOAD}\r\n0\r\n\r\n", OVERLOAD.len())).await;
    assert!(read_until(&mut client, "\r\n0\r\n\r\n").await.contains(OVERLOAD));
}

#[tokio::test]
async fn calls_run_side_by_side_up_to_the_concurrency() {
    for (lines, peak) in [("", 10), ("max_concurrency = 2", 2)] {
        let (proxy, listener) = by_hand(lines).await;
        let calls = calls(&proxy, 10);
        for _ in 0..10 / peak {
            let mut running = Vec::new();
            for _ in 0..peak {
                let (mut upstream, _) = next_request(&listener).await;
                say(&mut upstream, DONE.trim_end_matches("one")).await;
                running.push(upstream);
            }
            assert!(
                tokio::time::timeout(Duration::from_millis(100), listener.accept()).await.is_err()
            );
            for mut upstream in running {
                say(&mut upstream, "one").await;
            }
        }
        assert!(calls.join_all().await.iter().all(|(status, _)| *status == 200));
    }
}

#[tokio::test]
async fn refusals_for_rate_never_open_the_breaker() {
    let api = Api::start(&[reply(429, "retry-after", "900")]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    for key in 0..40 {
        let request = Request::get("/").header("authorization", format!("Bearer {key}"));
        assert_eq!(proxy.send(request, "").await.body(), "no");
    }
}

#[tokio::test]
async fn one_probe_goes_at_a_time_and_a_lost_one_is_replaced() {
    const DOWN: &str = "HTTP/1.1 503 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    let (proxy, listener) = by_hand("max_attempts = 1").await;
    let failing = async {
        loop {
            say(&mut next_request(&listener).await.0, DOWN).await;
        }
    };
    let opened =
        until(async || header(&proxy.get("/").await, "paceline-reason") == Some("breaker_open"));
    tokio::select! { () = opened => {}, () = failing => {} }

    for _ in 0..2 {
        let mut callers = Vec::new();
        let calling = async {
            for _ in 0..500 {
                callers.push(proxy.write(GET).await);
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let _probe = tokio::select! {
            probe = next_request(&listener) => probe,
            () = calling => panic!("no probe came"),
        };
        assert!(calls(&proxy, 20).join_all().await.iter().all(|(status, _)| *status == 503));
    }
}
