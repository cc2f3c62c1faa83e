//! What is sent again, and who owns the retries.

use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::operated::Operated;
use crate::support::*;

const REFUSED_BRIEFLY: Step = Step::Reply(429, &[("retry-after-ms", "50")], "slow down");
const REFUSED_FOR_LONG: Step = Step::Reply(429, &[("retry-after", "900")], "slow down");

#[tokio::test]
async fn a_refused_post_is_sent_again_whole() {
    let api = Api::start(&[REFUSED_BRIEFLY, OK]).await;
    let body = "0123456789".repeat(100_000);
    let response = Proxy::start(&api.url(), &[]).await.send(Request::post("/"), &body).await;
    assert_eq!(response.body(), "ok");
    assert_eq!(header(&response, "paceline-attempts"), Some("2"));
    assert_eq!(header(&response, "paceline-reason"), Some("retried"));
    assert!(header(&response, "paceline-waited-ms").unwrap().parse::<u64>().unwrap() > 0);
    assert_eq!(header(&response, "x-should-retry"), None);
    assert!(api.seen().iter().all(|request| *request.body() == body));
}

#[tokio::test]
async fn used_up_attempts_return_the_real_reply_and_stop_the_sdk() {
    let api = Api::start(&[Step::Reply(503, &[("x-should-retry", "true")], "down")]).await;
    let response = Proxy::start(&api.url(), &["--max-attempts", "3"]).await.get("/").await;
    assert_eq!((response.status().as_u16(), response.body().as_str()), (503, "down"));
    assert_eq!(header(&response, "x-should-retry"), Some("false"));
    assert_eq!(header(&response, "paceline-attempts"), Some("3"));
    assert_eq!(api.seen().len(), 3);
}

#[tokio::test]
async fn exhausted_credit_takes_one_attempt() {
    const BODY: &str = r#"{"error":{"type":"insufficient_quota","code":"insufficient_quota"}}"#;
    let api = Api::start(&[Step::Reply(429, &[("content-type", "application/json")], BODY)]).await;
    let proxy = Proxy::start(&api.url(), &["--provider", "openai"]).await;
    let response = proxy.send(Request::post("/v1/chat/completions"), "{}").await;
    assert_eq!((response.body().as_str(), api.seen().len()), (BODY, 1));
    assert_eq!(header(&response, "x-should-retry"), Some("false"));
    assert_eq!(header(&response, "paceline-outcome"), None);
}

#[tokio::test]
async fn a_post_that_may_have_run_is_sent_once_and_reported_as_unknown() {
    for (step, flags, status) in
        [(Step::Break, &[][..], 502), (Step::Hang, &["--attempt-timeout", "2s"], 504)]
    {
        let api = Api::start(&[step, OK]).await;
        let proxy = Proxy::start(&api.url(), flags).await;
        let response = proxy.send(Request::post("/hunter2?key=hunter2"), "hunter2").await;
        assert_eq!(problem(&response, status)["may_have_run"], true);
        assert_eq!(header(&response, "paceline-outcome"), Some("unknown"));
        assert_eq!(header(&response, "x-should-retry"), None, "its client may know it to be safe");
        assert!(!format!("{response:?}").contains("hunter2"));
        assert_eq!(api.seen().len(), 1);
    }
}

#[tokio::test]
async fn the_clients_own_retries_are_stopped_only_where_they_could_act_on_the_world() {
    for (provider, path, body, step, expected) in [
        ("openai", "/v1/files", "", UNAVAILABLE, None),
        ("openai", "/v1/files", "", Step::Reply(409, &[], ""), None),
        ("openai", "/v1/batches", "{}", UNAVAILABLE, Some("false")),
        ("openai", "/v1/responses", r#"{"conversation":"c"}"#, Step::Break, Some("false")),
        ("stripe", "/oauth/token", "code=1", UNAVAILABLE, Some("false")),
    ] {
        let api = Api::start(&[step, OK]).await;
        let proxy = Proxy::start(&api.url(), &["--provider", provider]).await;
        let response = proxy.send(Request::post(path), body).await;
        assert_eq!(
            (header(&response, "x-should-retry"), api.seen().len()),
            (expected, 1),
            "{path}"
        );
        let for_stripe = header(&response, "stripe-should-retry");
        assert_eq!(for_stripe, expected.filter(|_| provider == "stripe"));
    }
}

#[tokio::test]
async fn a_signed_request_is_not_held_past_its_signature() {
    let api = Api::start(&[Step::Reply(429, &[("retry-after", "400")], "")]).await;
    let proxy = Proxy::start(&api.url(), &["--max-wait", "1h"]).await;
    let signed = || {
        let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let signature = "AWS4-HMAC-SHA256 Credential=k/d, SignedHeaders=host, Signature=s";
        Request::get("/").header("authorization", signature).header("x-amz-date", now)
    };
    proxy.send(signed(), "").await;
    let held = proxy.send(signed(), "").await;
    assert_eq!(problem(&held, 429)["reason"], "max_elapsed");
    assert_eq!(header(&held, "x-amzn-errortype"), Some("ThrottlingException"));
    assert_eq!((header(&held, "x-should-retry"), api.seen().len()), (None, 1));
    assert!(proxy.next_log_line().await.contains("signature covers its Host"));
}

#[tokio::test]
async fn a_keyed_post_is_repeated_with_the_callers_key() {
    let api = Api::start(&[Step::Break, UNAVAILABLE, OK]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    assert_eq!(
        proxy.send(Request::post("/").header("idempotency-key", "k1"), "pay").await.body(),
        "ok"
    );
    let keys: Vec<_> =
        api.seen().iter().map(|request| request.headers()["idempotency-key"].clone()).collect();
    assert_eq!(keys, ["k1"; 3]);
}

#[tokio::test]
async fn stateless_inference_is_repeated_but_a_background_job_is_not() {
    for (path, body, status) in [
        ("/chat/completions", r#"{"model":"m"}"#, 200),
        ("/responses", r#"{"background":true}"#, 502),
    ] {
        let api = Api::start(&[Step::Break, OK]).await;
        let proxy = Proxy::start(&format!("{}/v1", api.url()), &["--provider", "openai"]).await;
        let request = Request::post(path).header("content-type", "application/json");
        assert_eq!(proxy.send(request, body).await.status(), status, "{path}");
    }
}

#[tokio::test]
async fn a_post_that_never_left_is_retried_and_known_not_to_have_run() {
    // Bound but not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let proxy =
        Proxy::start(&format!("http://{}", socket.local_addr().unwrap()), &["--max-attempts", "2"])
            .await;
    let response = proxy.send(Request::post("/"), "pay").await;
    let body = problem(&response, 502);
    assert_eq!((&body["attempts"], &body["may_have_run"]), (&2.into(), &false.into()));
    assert!(body["detail"].as_str().unwrap().contains("refused"), "{body}");
}

#[tokio::test]
async fn a_wait_too_long_to_afford_is_handed_to_the_client() {
    let api = Api::start(&[REFUSED_FOR_LONG]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    let first = proxy.get("/").await;
    assert_eq!((first.body().as_str(), header(&first, "retry-after")), ("slow down", Some("900")));
    let held = proxy.get("/").await;
    problem(&held, 429);
    assert!((800..=1000).contains(&header(&held, "retry-after").unwrap().parse().unwrap()));
    assert_eq!([&first, &held].map(|response| header(response, "x-should-retry")), [None, None]);
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test]
async fn max_wait_spent_on_retries_stops_the_sdk() {
    let api = Api::start(&[REFUSED_BRIEFLY, REFUSED_FOR_LONG]).await;
    let response = Proxy::start(&api.url(), &[]).await.get("/").await;
    assert_eq!(header(&response, "paceline-reason"), Some("max_wait"));
    assert_eq!(header(&response, "x-should-retry"), Some("false"));
}

#[tokio::test]
async fn a_clients_own_limits_end_its_wait_and_let_it_come_back() {
    let api = Api::start(&[REFUSED_FOR_LONG]).await;
    let proxy = Proxy::start(&api.url(), &["--max-wait", "1h"]).await;
    let first = proxy.send(Request::get("/").header("paceline-max-wait", "1s"), "").await;
    assert_eq!(header(&first, "paceline-reason"), Some("max_wait"));
    for name in ["x-stainless-read-timeout", "x-stainless-timeout"] {
        let response = proxy.send(Request::get("/").header(name, "600.0"), "").await;
        assert_eq!(problem(&response, 429)["reason"], "max_elapsed");
        assert_eq!(
            (header(&response, "retry-after"), header(&response, "x-should-retry")),
            (Some("60"), None)
        );
    }
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test]
async fn a_declared_timeout_never_cuts_a_running_attempt() {
    let (listener, address) = listen().await;
    let proxy = Proxy::start(&format!("http://{address}"), &[]).await;
    let mut client = proxy
        .write("GET / HTTP/1.1\r\nhost: localhost\r\nx-stainless-read-timeout: 0.05\r\n\r\n")
        .await;
    let (mut upstream, _) = soon(listener.accept()).await.unwrap();
    read_until(&mut upstream, "\r\n\r\n").await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    upstream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    assert_eq!(read_until(&mut client, "\r\n").await, "HTTP/1.1 204 No Content\r\n");
}

#[tokio::test]
async fn an_open_breaker_is_a_503_with_a_wait() {
    let api = Api::start(&[UNAVAILABLE]).await;
    let proxy = Proxy::start(&api.url(), &["--max-attempts", "1"]).await;
    for _ in 0..100 {
        let response = proxy.get("/").await;
        if response.body() != "down" {
            assert_eq!(problem(&response, 503)["reason"], "breaker_open");
            return assert!(header(&response, "retry-after").is_some());
        }
    }
    panic!("the breaker never opened");
}

#[tokio::test]
async fn a_retried_call_that_the_breaker_ends_stops_the_sdk() {
    // The call's second attempt is answered only once other calls have opened the breaker.
    let (listener, address) = listen().await;
    let proxy = Proxy::start(&format!("http://{address}"), &["--max-attempts", "3"]).await;
    let accept = async || {
        let (mut upstream, _) = soon(listener.accept()).await.unwrap();
        read_until(&mut upstream, "\r\n\r\n").await;
        upstream
    };
    let down = b"HTTP/1.1 503 Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    let outage = async {
        accept().await.write_all(down).await.unwrap();
        let mut second = accept().await;
        let others = async {
            loop {
                let response = proxy.send(Request::post("/"), "").await;
                if header(&response, "paceline-attempts") == Some("0") {
                    return assert_eq!(header(&response, "x-should-retry"), None);
                }
            }
        };
        let fail_all = async || {
            loop {
                accept().await.write_all(down).await.unwrap();
            }
        };
        tokio::select! { () = soon(others) => {}, () = fail_all() => {} }
        second.write_all(down).await.unwrap();
        fail_all().await
    };
    let response =
        tokio::select! { response = proxy.get("/") => response, () = outage => unreachable!() };
    // On a slow machine a probe may be due by now, and this call may spend its last attempt on it.
    assert!(matches!(header(&response, "paceline-reason"), Some("breaker_open" | "attempts")));
    assert_eq!(header(&response, "x-should-retry"), Some("false"));
}

#[tokio::test]
async fn an_sdk_is_told_not_to_repeat_a_success_that_stored_something() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&api.url(), &["--provider", "anthropic"]).await;
    for (path, body, expected) in [
        ("/v1/messages", r#"{"model":"m"}"#, None),
        ("/v1/messages", r#"{"model":"m","container":"c"}"#, Some("false")),
        ("/v1/messages/batches", "{}", Some("false")),
    ] {
        let request = Request::post(path).header("x-stainless-retry-count", "0");
        let response = proxy.send(request, body).await;
        assert_eq!(
            (response.body().as_str(), header(&response, "x-should-retry")),
            ("ok", expected)
        );
    }
}

#[tokio::test]
async fn a_waiting_call_is_dropped_when_its_client_leaves() {
    let api = Api::start(&[Step::Hang, OK]).await;
    let proxy = Operated::start(&api, "max_concurrency = 1", &[]).await;
    let holder = proxy.occupy(&api, "/holder").await;
    // Behind the larger bodies, the close shows only once they have been read.
    for size in [2, 40_000, 4_000_000] {
        let request = format!(
            "POST /left HTTP/1.1\r\nhost: localhost\r\ncontent-length: {size}\r\n\r\n{}",
            "x".repeat(size)
        );
        let mut leaver = TcpStream::connect(proxy.address).await.unwrap();
        leaver.write_all(request.as_bytes()).await.unwrap();
        proxy.status_when("queued", 1).await;
        drop(leaver);
        proxy.status_when("queued", 0).await;
    }
    drop(holder);
    assert_eq!(proxy.send(Request::get("/stayed")).await.body(), "ok");
    assert_eq!(api.targets(), ["/holder", "/stayed"]);
}

#[tokio::test]
async fn a_client_that_only_stops_sending_gets_its_responses_and_then_the_end() {
    let api = Api::start(&[REFUSED_BRIEFLY, OK]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    let post = "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\nhi";
    for (requests, statuses) in
        [(post, "200"), (&post.repeat(2), "200 200"), (&post[..post.len() - 1], "400")]
    {
        let (mut client, mut text) = (proxy.write(requests).await, String::new());
        client.shutdown().await.unwrap();
        soon(client.read_to_string(&mut text)).await.unwrap();
        assert!(text.starts_with("HTTP/1.1 ") && !text.contains("HH"), "{text}");
        let found = Vec::from_iter(text.split("HTTP/1.1 ").skip(1).map(|it| &it[..3]));
        assert_eq!(found.join(" "), statuses, "{text}");
    }
}

#[tokio::test]
async fn a_generated_key_is_handed_back_with_an_unknown_outcome() {
    let api = Api::start(&[Step::Break]).await;
    let proxy = Proxy::start(&api.url(), &["--provider", "stripe", "--max-attempts", "2"]).await;
    let response = proxy.send(Request::post("/v1/charges"), "amount=1").await;
    let key = header(&response, "paceline-idempotency-key").unwrap();
    assert_eq!(problem(&response, 502)["idempotency_key"], key);
    assert_eq!(header(&response, "paceline-outcome"), Some("unknown"));
    let keys: Vec<_> =
        api.seen().iter().map(|seen| seen.headers()["idempotency-key"].clone()).collect();
    assert_eq!(keys, [key; 2]);
}

#[tokio::test]
async fn a_rejection_is_a_known_outcome_unless_an_earlier_attempt_may_have_run() {
    const MISSING: Step = Step::Reply(404, &[], "");
    for (steps, outcome) in [
        (&[MISSING][..], None),
        (&[REFUSED_BRIEFLY, MISSING], None),
        (&[Step::Break, REFUSED_BRIEFLY, MISSING], Some("unknown")),
        (&[Step::Break, MISSING], Some("unknown")),
        (&[Step::Reply(500, &[("x-should-retry", "false")], "")], Some("unknown")),
    ] {
        let api = Api::start(steps).await;
        let response = Proxy::start(&api.url(), &[]).await.send(Request::delete("/"), "").await;
        assert_eq!(
            (api.seen().len(), header(&response, "paceline-outcome")),
            (steps.len(), outcome)
        );
    }
}

#[tokio::test]
async fn a_body_read_while_its_call_waited_arrives_whole() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&api.url(), &["--rate", "4/s", "--max-concurrency", "1"]).await;
    let body: String = (0..400_000).map(|number| number.to_string()).collect();
    let post = || proxy.send(Request::post("/"), &body);
    tokio::join!(post(), post(), post());
    assert_eq!(api.seen().iter().filter(|seen| *seen.body() == body).count(), 3);
}
