use std::net::SocketAddr;

use http::HeaderName;
use paceline::Rate;
use paceline::server::{ClientKey, PeerAddr, QuotaLayer};

use crate::{Call, Server, call, with_header};

fn from(peer: &str, headers: &[(&'static str, &str)]) -> Call {
    let mut request = call(0, "");
    request.extensions_mut().insert(PeerAddr(SocketAddr::new(peer.parse().unwrap(), 1)));
    headers.iter().fold(request, |request, (name, value)| with_header(request, name, value))
}

async fn share_a_quota(key: &ClientKey, one: Call, other: Call) -> bool {
    let builder = QuotaLayer::builder().per_client(Rate::per_minute(1), 1);
    let server = Server::new(builder.key(key.clone()));
    assert_eq!(server.wait_for(one).await, None);
    server.wait_for(other).await.is_some()
}

#[tokio::test(start_paused = true)]
async fn an_address_is_a_client_and_so_is_an_ipv6_subnet() {
    for (one, other, is_shared) in [
        ("192.0.2.1", "192.0.2.2", false),
        ("192.0.2.1", "::ffff:192.0.2.1", true),
        ("::ffff:192.0.2.1", "::ffff:192.0.2.2", false),
        ("2001:db8::1", "2001:db8::ffff:2", true),
        ("2001:db8::1", "2001:db8:0:1::1", false),
    ] {
        let found = share_a_quota(&ClientKey::peer(), from(one, &[]), from(other, &[])).await;
        assert_eq!(found, is_shared, "{one} and {other}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_header_names_a_client_and_never_an_address() {
    let key = ClientKey::header(HeaderName::from_static("k"));
    let named = |peer, name| from(peer, &[("k", name)]);
    assert!(share_a_quota(&key, named("192.0.2.1", "a"), named("192.0.2.2", "a")).await);
    assert!(!share_a_quota(&key, named("192.0.2.1", "a"), named("192.0.2.1", "b")).await);
    assert!(!share_a_quota(&key, named("192.0.2.1", "aaaa"), from("97.97.97.97", &[])).await);
    assert!(share_a_quota(&key, named("192.0.2.1", ""), from("192.0.2.1", &[])).await);
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_address_counts_only_from_trusted_proxies() {
    let key = ClientKey::peer().trust_proxies(["10.0.0.0/8".parse().unwrap()]);
    for (peer, lines, client) in [
        ("192.0.2.1", &["192.0.2.9"][..], "192.0.2.1"),
        ("10.0.0.1", &["192.0.2.8, 192.0.2.9, 10.0.0.2"], "192.0.2.9"),
        ("::ffff:10.0.0.1", &["192.0.2.8", "192.0.2.9:4711", "10.0.0.2"], "192.0.2.9"),
        ("10.0.0.1", &["192.0.2.8, junk, 10.0.0.2"], "10.0.0.2"),
        ("10.0.0.1", &[], "10.0.0.1"),
    ] {
        let headers: Vec<_> = lines.iter().map(|line| ("x-forwarded-for", *line)).collect();
        assert!(share_a_quota(&key, from(peer, &headers), from(client, &[])).await, "{lines:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_peer_address_is_an_error_that_names_the_cause() {
    let response = Server::per_client("1/s", 1).send(Call::default()).await;
    assert_eq!(response.status(), 500);
    assert!(str::from_utf8(response.body()).unwrap().contains("PeerAddr"));
}
