//! Framing, trailers, cut streams and upgrades.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::by_hand::*;
use crate::support::*;
use crate::tls::{acceptor, trusting};

async fn secure_by_hand(protocols: &[&str]) -> (Proxy, TcpListener, TlsAcceptor) {
    let ((listener, address), (tls, roots)) = (listen().await, acceptor(protocols));
    (
        Proxy::start_with(&format!("https://{address}"), &[], &[trusting(&roots)]).await,
        listener,
        tls,
    )
}

/// Answers one HTTP/2 request with `head` and the start of a body.
async fn start_http2(
    listener: &TcpListener,
    tls: &TlsAcceptor,
    head: Response<()>,
) -> h2::SendStream<Bytes> {
    let stream = tls.accept(soon(listener.accept()).await.unwrap().0).await.unwrap();
    let mut connection = h2::server::handshake(stream).await.unwrap();
    let (_, mut respond) = soon(connection.accept()).await.unwrap().unwrap();
    tokio::spawn(async move { while connection.accept().await.is_some() {} });
    let mut body = respond.send_response(head, false).unwrap();
    body.send_data("start".into(), false).unwrap();
    body
}

#[tokio::test]
async fn trailers_cross_both_ways() {
    let (proxy, listener) = by_hand("").await;
    let rest = "transfer-encoding: chunked\r\ntrailer: sum\r\n\r\n2\r\nhi\r\n0\r\nsum: 7\r\n\r\n";
    let start = "POST / HTTP/1.1\r\nhost: localhost\r\nconnection: te\r\nte: gzip, trailers";
    let mut client = proxy.write(&format!("{start}\r\n{rest}")).await;
    let (mut upstream, head) = next_request(&listener).await;
    assert!(head.contains("te: trailers\r\n"), "{head}");
    read_until(&mut upstream, "hi\r\n0\r\nsum: 7\r\n\r\n").await;
    say(&mut upstream, &format!("HTTP/1.1 200 OK\r\n{rest}")).await;
    read_until(&mut client, "hi\r\n0\r\nsum: 7\r\n\r\n").await;
}

#[tokio::test]
async fn trailers_after_an_http2_body_of_known_length_arrive() {
    let (proxy, listener, tls) = secure_by_hand(&["h2"]).await;
    let mut client = proxy.write("GET / HTTP/1.1\r\nhost: localhost\r\nte: trailers\r\n\r\n").await;
    let head = Response::builder().header("content-length", 5).header("trailer", "sum");
    let mut body = start_http2(&listener, &tls, head.body(()).unwrap()).await;
    body.send_trailers(HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())])).unwrap();
    read_until(&mut client, "start\r\n0\r\nsum: 7\r\n\r\n").await;
}

#[tokio::test]
async fn expect_is_answered_by_the_proxy_and_interim_replies_are_not_final() {
    let (proxy, listener) = by_hand("").await;
    let post =
        "POST / HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n";
    let mut client = proxy.write(post).await;
    assert!(read_until(&mut client, HEAD_END).await.starts_with("HTTP/1.1 100 "));
    say(&mut client, "hi").await;
    let (mut upstream, head) = next_request(&listener).await;
    assert!(!head.contains("expect"), "{head}");
    read_until(&mut upstream, "hi").await;
    say(&mut upstream, &format!("HTTP/1.1 100 Continue\r\n\r\n{DONE}")).await;
    assert!(read_until(&mut client, "done").await.starts_with("HTTP/1.1 200 "));
}

#[tokio::test]
async fn head_204_and_304_have_no_body_and_keep_the_connection() {
    let (proxy, listener) = by_hand("").await;
    let mut client = proxy.write("").await;
    for (method, status, field) in [
        ("HEAD", 200, "content-length: 12\r\n"),
        ("GET", 204, ""),
        ("GET", 304, "etag: \"a\"\r\n"),
        ("HEAD", 404, ""),
    ] {
        say(&mut client, &GET.replace("GET", method)).await;
        let reply = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{field}\r\n");
        say(&mut next_request(&listener).await.0, &reply).await;
        let head = read_until(&mut client, HEAD_END).await;
        assert!(head.starts_with(&format!("HTTP/1.1 {status} ")) && head.contains(field), "{head}");
        assert!(!head.contains("chunked") && !head.contains("content-length: 0"), "{head}");
    }
}

#[tokio::test]
async fn a_cut_is_an_error_whatever_the_http1_framing() {
    for framing in ["content-length: 99\r\n", ""] {
        let (proxy, listener) = by_hand("").await;
        let (response, upstream) =
            tokio::join!(open(proxy.address, Request::get("/"), ""), async {
                let (mut upstream, _) = next_request(&listener).await;
                say(&mut upstream, &format!("HTTP/1.1 200 OK\r\n{framing}\r\nstart")).await;
                upstream
            });
        if framing.is_empty() {
            socket2::SockRef::from(&upstream).set_linger(Some(Duration::ZERO)).unwrap();
        }
        drop(upstream);
        assert!(soon(response.into_body().collect()).await.is_err(), "{framing}");
    }
}

#[tokio::test]
async fn tls_that_ends_without_its_closing_alert_is_a_cut() {
    let (proxy, listener, tls) = secure_by_hand(&["http/1.1"]).await;
    let (response, upstream) = tokio::join!(open(proxy.address, Request::get("/"), ""), async {
        let mut upstream = tls.accept(listener.accept().await.unwrap().0).await.unwrap();
        read_until(&mut upstream, HEAD_END).await;
        say(&mut upstream, "HTTP/1.1 200 OK\r\n\r\nstart").await;
        upstream
    });
    drop(upstream);
    assert!(soon(response.into_body().collect()).await.is_err());
}

#[tokio::test]
async fn any_reset_of_an_unfinished_http2_stream_is_a_cut() {
    for reason in [h2::Reason::INTERNAL_ERROR, h2::Reason::CANCEL, h2::Reason::NO_ERROR] {
        let (proxy, listener, tls) = secure_by_hand(&["h2"]).await;
        let (response, mut body) = tokio::join!(
            open(proxy.address, Request::get("/"), ""),
            start_http2(&listener, &tls, Response::new(()))
        );
        body.send_reset(reason);
        assert!(soon(response.into_body().collect()).await.is_err(), "{reason:?}");
    }
}

const HANDSHAKE: &str = "GET / HTTP/1.1\r\nhost: localhost\r\nconnection: keep-alive, Upgrade\r\nupgrade: WebSocket\r\nsec-websocket-key: a2V5\r\n\r\n";
const SWITCH: &str =
    "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\nhello";

#[tokio::test]
async fn a_websocket_passes_through_and_counts_as_a_connection() {
    let (proxy, listener) = by_hand("[limits]\nmax_connections = 1").await;
    let mut client = proxy.write(HANDSHAKE).await;
    let refusal =
        "HTTP/1.1 429 No\r\nconnection: close\r\nretry-after-ms: 20\r\ncontent-length: 0\r\n\r\n";
    say(&mut next_request(&listener).await.0, refusal).await;
    let (mut upstream, head) = next_request(&listener).await;
    assert!(head.contains("upgrade: websocket") && head.contains("key: a2V5"), "{head}");
    say(&mut upstream, SWITCH).await;
    let head = read_until(&mut client, "hello").await;
    assert!(head.starts_with("HTTP/1.1 101 ") && head.contains("upgrade: websocket"), "{head}");
    assert_refusal(&read_all(&mut proxy.write(GET).await).await, 503, "too_many_connections");
    say(&mut client, "bye").await;
    client.shutdown().await.unwrap();
    assert_eq!(read_all(&mut upstream).await, "bye");
}

#[tokio::test]
async fn a_websocket_reaches_a_tls_upstream_that_prefers_http2() {
    let (proxy, listener, tls) = secure_by_hand(&["h2", "http/1.1"]).await;
    let mut client = proxy.write(HANDSHAKE).await;
    let mut upstream = tls.accept(soon(listener.accept()).await.unwrap().0).await.unwrap();
    assert!(read_until(&mut upstream, HEAD_END).await.contains("upgrade: websocket"));
    say(&mut upstream, SWITCH).await;
    read_until(&mut client, "hello").await;
    say(&mut client, "bye").await;
    read_until(&mut upstream, "bye").await;
}

#[tokio::test]
async fn other_upgrades_are_served_as_plain_requests() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    read_until(&mut proxy.write(&HANDSHAKE.replace("WebSocket", "h2c")).await, "\r\n\r\nok").await;
    assert!(!api.seen()[0].headers().contains_key("upgrade"));
}
