//! What reaches the upstream, and how often.

use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::gateway;
use crate::support::{
    Api, OK, Step, UNAVAILABLE, UNUSED, header, listen, problem, read_until, soon,
};

#[tokio::test]
async fn the_peer_is_named_and_only_a_trusted_proxy_s_chain_is_kept() {
    for (config, chain, claims) in
        [("", "127.0.0.1", false), ("trust_proxies = '127.0.0.0/8'", "192.0.2.1, 127.0.0.1", true)]
    {
        let api = Api::start(&[OK]).await;
        let gateway = gateway(&api.url(), config, &[]).await;
        let head = Request::get("/").header("x-forwarded-for", "192.0.2.1");
        gateway.send(head.header("forwarded", "for=192.0.2.1")).await;
        gateway.send(Request::get("/").header("connection", "x-forwarded-for")).await;
        let seen = api.seen();
        assert_eq!(seen[0].headers()["x-forwarded-for"], chain);
        assert_eq!(seen[0].headers().contains_key("forwarded"), claims);
        assert_eq!(seen[1].headers()["x-forwarded-for"], "127.0.0.1");
    }
}

#[tokio::test]
async fn pages_of_other_sites_pass_only_through_a_trusted_proxy() {
    for (flags, relayed) in [(&[][..], 403), (&["--trust-proxy", "127.0.0.1"], 200)] {
        let api = Api::start(&[OK]).await;
        let gateway = gateway(&api.url(), "", flags).await;
        let direct = || Request::post("/").header("origin", "https://shop.example");
        let fronted = || direct().header("x-forwarded-for", "192.0.2.1");
        assert_eq!(gateway.send(fronted()).await.status(), relayed);
        problem(&gateway.send(direct()).await, 403);
        problem(&gateway.send(fronted().header("host", "shop.example")).await, 403);
    }
}

#[tokio::test]
async fn a_request_that_left_is_never_sent_again_even_on_a_reused_connection() {
    let api = Api::start(&[OK, Step::Break, UNAVAILABLE, Step::Break, OK]).await;
    let gateway = gateway(&api.url(), "", &[]).await;
    assert_eq!(gateway.send(Request::get("/1")).await.body(), "ok");
    assert_eq!(problem(&gateway.send(Request::get("/2")).await, 502)["may_have_run"], true);
    assert_eq!(gateway.send(Request::get("/3")).await.body(), "down");
    let broken = gateway.send(Request::post("/4")).await;
    assert_eq!(header(&broken, "x-should-retry"), Some("false"));
    assert_eq!(api.targets(), ["/1", "/2", "/3", "/4"]);
}

#[tokio::test]
async fn an_upstream_that_is_down_or_silent_is_told_apart_and_logged() {
    let mut down = gateway(UNUSED, "", &[]).await;
    let refused = down.send(Request::post("/hunter2")).await;
    assert_eq!(problem(&refused, 502)["may_have_run"], false);
    assert!(header(&refused, "retry-after").is_some());
    let log = down.log_until("no response").await;
    assert!(log.contains("unreachable") && !log.contains("hunter2"), "{log}");

    let api = Api::start(&[Step::Hang]).await;
    let silent = gateway(&api.url(), "timeout = '1s'", &[]).await;
    assert_eq!(problem(&silent.send(Request::post("/")).await, 504)["may_have_run"], true);
}

#[tokio::test]
async fn each_prefix_leads_to_its_own_upstream() {
    let (root, other) = (Api::start(&[OK]).await, Api::start(&[OK]).await);
    let second = format!("[gateway.other]\nurl = '{}/v1'\nprefix = '/other'", other.url());
    let gateway = gateway(&root.url(), &second, &[]).await;
    for path in ["/other/a?b", "/others"] {
        gateway.send(Request::get(path)).await;
    }
    assert_eq!([root.targets(), other.targets()], [["/others"], ["/v1/a?b"]]);
}

/// Sends `request` through a gateway with every layer. Returns the client's end and the upstream's.
async fn connect(request: &str) -> (TcpStream, TcpStream, impl Sized) {
    let ((listener, address), folder) = (listen().await, tempfile::tempdir().unwrap());
    let config = format!("rate = '9/s'\nidempotency = '{}'", folder.path().join("keys").display());
    let gateway = gateway(&format!("http://{address}"), &config, &[]).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let request = format!("GET / HTTP/1.1\r\nhost: localhost\r\n{request}\r\n");
    client.write_all(request.as_bytes()).await.unwrap();
    let mut upstream = soon(listener.accept()).await.unwrap().0;
    read_until(&mut upstream, "\r\n\r\n").await;
    (client, upstream, (gateway, folder))
}

#[tokio::test]
async fn a_stream_arrives_as_it_comes_and_its_idle_connection_is_closed_from_our_side() {
    let (mut client, mut upstream, _gateway) = connect("").await;
    let start = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nfirst\r\n";
    upstream.write_all(start.as_bytes()).await.unwrap();
    read_until(&mut client, "first").await;
    upstream.write_all(b"0\r\n\r\n").await.unwrap();
    read_until(&mut client, "0\r\n\r\n").await;
    assert_eq!(soon(upstream.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn a_websocket_passes_both_ways() {
    const SWITCH: &str = "connection: upgrade\r\nupgrade: websocket\r\n";
    let (mut client, mut upstream, _gateway) = connect(SWITCH).await;
    let agreed = format!("HTTP/1.1 101 Switching Protocols\r\n{SWITCH}\r\nping");
    upstream.write_all(agreed.as_bytes()).await.unwrap();
    assert!(read_until(&mut client, "ping").await.starts_with("HTTP/1.1 101"));
    client.write_all(b"pong").await.unwrap();
    read_until(&mut upstream, "pong").await;
}

#[tokio::test]
async fn links_and_cookies_get_the_public_path() {
    let headers = &[
        ("location", "/api/cart?a=1"),
        ("link", "</api//other.test>; rel=next, <https://other.test/api/x>"),
        ("set-cookie", "s=/api; path=/api/cart; Secure"),
    ];
    let api = Api::start(&[crate::support::Step::Reply(302, headers, "")]).await;
    let gateway = gateway(&format!("{}/api", api.url()), "prefix = '/shop'", &[]).await;
    let reply = gateway.send(Request::get("/shop/a")).await;
    let expected = [
        "/shop/cart?a=1",
        "</shop//other.test>; rel=next, <https://other.test/api/x>",
        "s=/api; Path=/shop/cart; Secure",
    ];
    assert_eq!(headers.map(|(name, _)| reply.headers()[name].clone()), expected);
}
