//! Each limit gives a quick, clear refusal, and frees what was held.

use std::time::Duration;

use http::Request;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::by_hand::*;
use crate::support::*;

#[tokio::test]
async fn a_connection_past_the_limit_gets_a_503_until_another_closes() {
    let api = Api::start(&[OK]).await;
    let proxy = configured(&api.url(), "[limits]\nmax_connections = 1").await;
    let mut first = proxy.write(GET).await;
    read_until(&mut first, "\r\n\r\nok").await;
    assert_refusal(&read_all(&mut proxy.write(GET).await).await, 503, "too_many_connections");
    drop(first);
    until(async || read_until(&mut proxy.write(GET).await, HEAD_END).await.contains("200 OK"))
        .await;
}

#[tokio::test]
async fn a_head_past_the_limit_is_a_431() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    for (size, status) in [(60_000, " 200 "), (70_000, " 431 "), (1_000_000, " 431 ")] {
        let head = format!("GET / HTTP/1.1\r\nhost: localhost\r\nx: {}\r\n\r\n", "a".repeat(size));
        assert!(read_until(&mut proxy.write(&head).await, HEAD_END).await.contains(status));
    }
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test]
async fn a_slow_head_or_body_is_a_408() {
    let (proxy, _upstream) = by_hand("[limits]\nread_timeout = \"300ms\"").await;
    let post = "POST / HTTP/1.1\r\nhost: localhost\r\n";
    for start in [
        String::new(),
        post.to_owned(),
        format!("{post}content-length: 9\r\n\r\nhalf"),
        format!("{post}transfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n4"),
    ] {
        assert_refusal(&read_all(&mut proxy.write(&start).await).await, 408, "slow_sender");
    }
}

#[tokio::test]
async fn a_slow_upstream_a_long_wait_and_an_idle_client_are_not_cut() {
    const LONGER: Duration = Duration::from_secs(3);
    let (proxy, listener) =
        by_hand("[limits]\nread_timeout = \"2s\"\nstall_timeout = \"1s\"").await;
    let mut client =
        proxy.write("POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 4\r\n\r\nab").await;
    let (mut refusing, _) = next_request(&listener).await;
    say(
        &mut refusing,
        "HTTP/1.1 429 No\r\nconnection: close\r\nretry-after: 3\r\ncontent-length: 0\r\n\r\n",
    )
    .await;
    sleep(Duration::from_millis(100)).await;
    say(&mut client, "cd").await;
    let (mut upstream, _) = next_request(&listener).await;
    read_until(&mut upstream, "abcd").await;
    say(&mut upstream, STREAM_START).await;
    sleep(LONGER).await;
    say(&mut upstream, "0\r\n\r\n").await;
    read_until(&mut client, "\r\n0\r\n\r\n").await;
    sleep(LONGER).await;
    say(&mut client, GET).await;
    read_until(&mut upstream, HEAD_END).await;
}

#[tokio::test]
async fn a_reader_that_stalls_loses_its_socket_and_its_slot() {
    let (proxy, listener) =
        by_hand("max_concurrency = 1\n[limits]\nstall_timeout = \"500ms\"").await;
    let mut stalled = proxy.write(GET).await;
    let (mut upstream, _) = next_request(&listener).await;
    say(&mut upstream, STREAM_START).await;
    read_until(&mut stalled, "data: 1\n\n").await;
    let mut next = proxy.write(GET).await;
    let chunk = format!("10000\r\n{}\r\n", "a".repeat(0x10000));
    let mut chunks = 0;
    while soon(upstream.write_all(chunk.as_bytes())).await.is_ok() {
        chunks += 1;
        assert!(chunks < 1000, "the stream was buffered without bound");
    }
    say(&mut next_request(&listener).await.0, DONE).await;
    read_until(&mut next, "done").await;
    assert!(soon(tokio::io::copy(&mut stalled, &mut tokio::io::sink())).await.is_err());
}

#[tokio::test]
async fn a_full_queue_is_a_503() {
    let (proxy, listener) = by_hand("max_concurrency = 1\nmax_queue = 1").await;
    let _running = (proxy.write(GET).await, next_request(&listener).await);
    let refused = tokio::select! { one = proxy.get("/") => one, other = proxy.get("/") => other };
    assert_eq!(problem(&refused, 503)["reason"], "queue_full");
    assert!(header(&refused, "retry-after").is_some());
}

#[tokio::test]
async fn keys_are_bounded_and_a_long_wait_survives_eviction() {
    const HELD: Step = Step::Reply(429, &[("retry-after", "900")], "");
    let steps = [vec![OK, HELD], vec![OK; 100], vec![HELD]].concat();
    let api = Api::start(&steps).await;
    let proxy = configured(&api.url(), "max_keys = 3").await;
    let call = async |key: usize| {
        proxy.send(Request::get("/").header("authorization", format!("Bearer {key}")), "").await
    };
    for key in 0..103 {
        assert_eq!(call(key).await.status(), if matches!(key, 1 | 102) { 429 } else { 200 });
    }
    problem(&call(1).await, 429);
    assert_eq!(problem(&call(103).await, 503)["reason"], "too_many_keys");
    assert_eq!(api.seen().len(), 103);
}

#[tokio::test]
async fn a_body_past_the_replay_size_is_sent_whole_but_once() {
    for (size, status, sends) in [(90_000, 200, 2), (110_000, 503, 1)] {
        let api = Api::start(&[UNAVAILABLE, OK]).await;
        let lines = "[limits]\nmax_replay_size = \"100kB\"\nmax_body_memory = \"150kB\"";
        let (proxy, body) = (configured(&api.url(), lines).await, "a".repeat(size));
        let response = proxy.send(Request::put("/"), &body).await;
        assert_eq!((response.status().as_u16(), api.seen().len()), (status, sends));
        assert!(api.seen().iter().all(|request| *request.body() == body));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn running_out_of_descriptors_is_a_503_and_spares_the_breaker() {
    for host in ["127.0.0.1", "localhost"] {
        run_out_of_descriptors(host).await;
    }
}

#[cfg(target_os = "linux")]
async fn run_out_of_descriptors(host: &str) {
    use rustix::process::{Resource, Rlimit, prlimit};
    const MOST: u64 = 40;
    let api = Api::start(&[Step::Reply(200, &[("connection", "close")], "ok")]).await;
    let proxy = Proxy::start(&format!("http://{host}:{}", api.address.port()), &[]).await;
    let mut client = proxy.write(GET).await;
    read_until(&mut client, "\r\n\r\nok").await;
    let limit = Rlimit { current: Some(MOST), maximum: Some(MOST) };
    prlimit(Some(proxy.pid()), Resource::Nofile, limit).unwrap();

    let mut idle = Vec::new();
    for _ in 0..MOST {
        idle.push(proxy.write("").await);
    }
    assert_refusal(&read_all(idle.last_mut().unwrap()).await, 503, "out_of_descriptors");
    for _ in 0..50 {
        say(&mut client, GET).await;
        assert_refusal(&read_until(&mut client, "}").await, 503, "out_of_descriptors");
    }
    drop(idle);
    until(async || {
        say(&mut client, GET).await;
        let head = read_until(&mut client, HEAD_END).await;
        if !head.contains("200 OK") {
            assert_refusal(&head, 503, "out_of_descriptors");
            read_until(&mut client, "}").await;
        }
        head.contains("200 OK")
    })
    .await;
}
