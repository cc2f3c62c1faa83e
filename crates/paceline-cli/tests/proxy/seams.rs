//! Features that meet on one request's path.

use std::time::Duration;

use http::Request;
use tokio::net::TcpStream;

use crate::by_hand::*;
use crate::operated::Operated;
use crate::support::*;

const CHAT: &str = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n";

#[tokio::test]
async fn a_call_that_a_rule_s_rate_cannot_serve_in_time_is_told_the_wait_at_once() {
    for more in ["", "rule.all.max_concurrency = 2"] {
        let api = Api::start(&[OK]).await;
        let lines = format!("max_wait = '10m'\nrule.all.rate = '1/h'\n{more}");
        let proxy = configured(&api.url(), &lines).await;
        assert_eq!(proxy.get("/").await.status(), 200);
        let response = proxy.get("/").await;
        assert_eq!(problem(&response, 429)["reason"], "max_wait");
        let wait: u32 = header(&response, "retry-after").unwrap().parse().unwrap();
        assert!((3500..=3600).contains(&wait), "{wait}");
    }
}

#[tokio::test]
async fn a_slow_sender_that_leaves_after_its_estimate_is_never_sent() {
    let api = Api::start(&[Step::Hang]).await;
    let proxy = Operated::start(&api, "provider = 'openai'\nmax_concurrency = 1", &[]).await;
    let _running = proxy.occupy(&api, "/running").await;
    let mut client = TcpStream::connect(proxy.address).await.unwrap();
    let head = "paceline-max-wait: 1h\r\nexpect: 100-continue\r\ncontent-length: 10\r\n\r\n";
    say(&mut client, &format!("{CHAT}{head}")).await;
    assert!(read_until(&mut client, HEAD_END).await.starts_with("HTTP/1.1 100 "));
    proxy.status_when("queued", 1).await;
    for piece in ["{ ", "  ", "  ", "  ", " }"] {
        say(&mut client, piece).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    drop(client);
    proxy.status_when("queued", 0).await;
    assert_eq!(api.targets(), ["/running"]);
}

#[tokio::test]
async fn a_sender_that_stalls_while_its_tokens_are_counted_gets_a_408() {
    let (proxy, _listener) = by_hand("provider = 'openai'\n[limits]\nread_timeout = '200ms'").await;
    let mut client = proxy.write(&format!("{CHAT}content-length: 10\r\n\r\n{{")).await;
    assert!(read_all(&mut client).await.starts_with("HTTP/1.1 408 "));
}

#[tokio::test]
async fn made_up_model_names_crowd_out_neither_a_wait_nor_a_caller() {
    let held = Step::Reply(429, &[("retry-after", "900")], "");
    let api = Api::start(&[held, Step::Reply(404, &[], "no such model")]).await;
    let proxy = configured(&api.url(), "provider = 'openai'\nmax_keys = 3").await;
    let call = async |model: usize| {
        let body = format!(r#"{{"model":"m{model}"}}"#);
        proxy.send(Request::post("/v1/chat/completions"), &body).await
    };
    assert_eq!(call(0).await.status(), 429);
    for model in 1..50 {
        assert_eq!(call(model).await.status(), 404);
    }
    problem(&call(0).await, 429);
}

#[tokio::test]
async fn a_rule_counts_a_websocket_s_handshake_and_not_its_life() {
    const SWITCH: &str = "connection: upgrade\r\nupgrade: websocket\r\n\r\n";
    let (proxy, listener) = by_hand("rule.all.max_concurrency = 1").await;
    let mut open = Vec::new();
    for _ in 0..2 {
        let mut client =
            proxy.write(&format!("GET / HTTP/1.1\r\nhost: localhost\r\n{SWITCH}")).await;
        let (mut upstream, _) = next_request(&listener).await;
        say(&mut upstream, &format!("HTTP/1.1 101 Switching Protocols\r\n{SWITCH}hello")).await;
        read_until(&mut client, "hello").await;
        open.push((client, upstream));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn shutdown_answers_a_call_that_waits_for_a_rule_s_rate() {
    use rustix::process::{Pid, Signal, kill_process};

    let api = Api::start(&[OK]).await;
    let mut proxy = Operated::start(&api, "max_wait = '2h'\nrule.all.rate = '1/h'", &[]).await;
    proxy.send(Request::get("/")).await;
    let queued = proxy.begin(Request::get("/"));
    proxy.status_when("queued", 1).await;
    kill_process(Pid::from_raw(proxy.child.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    let response = queued.await.unwrap();
    assert_eq!(problem(&response, 503)["reason"], "closed");
    assert!(header(&response, "retry-after").is_some());
    assert!(soon(proxy.child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_gateway_s_reason_for_a_permanent_failure_reaches_the_client() {
    let headers = &[("paceline-reason", "outcome_unknown"), ("x-should-retry", "false")];
    let api = Api::start(&[Step::Reply(502, headers, ""), Step::Reply(404, &[], "")]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    for reason in ["outcome_unknown", "permanent"] {
        assert_eq!(header(&proxy.get("/").await, "paceline-reason"), Some(reason));
    }
}

#[tokio::test]
async fn a_post_that_never_left_a_gateway_is_retried() {
    let api = Api::start(&[Step::Reply(502, &[("paceline-reason", "unreachable")], ""), OK]).await;
    let proxy = configured(&api.url(), "base = '1ms'").await;
    assert_eq!(proxy.send(Request::post("/"), "pay").await.body(), "ok");
}

#[tokio::test]
async fn a_client_that_leaves_behind_an_unread_upload_is_noticed_between_attempts() {
    const SIZE: usize = 4_000_000;
    const REFUSAL: &str = "HTTP/1.1 429 No\r\nretry-after: 900\r\ncontent-length: 0\r\n\r\n";
    let (listener, address) = listen().await;
    let config = format!("[upstream.api]\nurl = 'http://{address}'\nmax_wait = '1h'");
    let proxy = crate::operated::Operated::launch("proxy", &config, &[]).await;
    let head = format!("POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: {SIZE}\r\n\r\n");
    let mut client = tokio::net::TcpStream::connect(proxy.address).await.unwrap();
    say(&mut client, &format!("{head}a")).await;
    let (mut upstream, _) = next_request(&listener).await;
    read_until(&mut upstream, "a").await;
    say(&mut client, "b").await;
    read_until(&mut upstream, "b").await;
    say(&mut upstream, REFUSAL).await;
    say(&mut client, &"x".repeat(SIZE - 2)).await;
    proxy.status_when("attempts", 1).await;
    drop(client);
    let has_left = async || proxy.page("/status").await.body().contains("left_").then_some(());
    crate::operated::until(has_left).await;
}
