//! HTTPS, HTTP/2 and corporate proxies.

use std::net::SocketAddr;
use std::sync::Arc;

use http::{Request, Version};
use rustls::ServerConfig;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use crate::support::*;

/// An HTTPS API, and a file that trusts it.
pub async fn secure_api(steps: &[Step], protocol: &str) -> (Api, NamedTempFile) {
    let (tls, roots) = acceptor(&[protocol]);
    (Api::start_with(steps, Some(tls)).await, roots)
}

pub fn acceptor(protocols: &[&str]) -> (TlsAcceptor, NamedTempFile) {
    let identity =
        rcgen::generate_simple_self_signed(["127.0.0.1".into(), "api.test".into()]).unwrap();
    let roots = NamedTempFile::new().unwrap();
    std::fs::write(&roots, identity.cert.pem()).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
    (TlsAcceptor::from(Arc::new(config)), roots)
}

pub fn trusting(roots: &NamedTempFile) -> (&'static str, &str) {
    ("SSL_CERT_FILE", roots.path().to_str().unwrap())
}

async fn proxy_for(api: &Api, roots: &NamedTempFile) -> Proxy {
    Proxy::start_with(&format!("https://{}", api.address), &[], &[trusting(roots)]).await
}

#[tokio::test]
async fn the_upstream_chooses_the_protocol() {
    for (protocol, version) in [("http/1.1", Version::HTTP_11), ("h2", Version::HTTP_2)] {
        let (api, roots) = secure_api(&[OK], protocol).await;
        let request = Request::post("/").header("transfer-encoding", "chunked");
        let response = proxy_for(&api, &roots).await.send(request, "hello").await;
        assert_eq!((response.version(), response.body().as_str()), (Version::HTTP_11, "ok"));
        let seen = &api.seen()[0];
        assert_eq!((seen.version(), &seen.body()[..]), (version, &b"hello"[..]));
    }
}

#[tokio::test]
async fn an_untrusted_certificate_is_permanent_and_names_the_fix() {
    let ((api, _), (_, other_roots)) =
        (secure_api(&[OK], "h2").await, secure_api(&[OK], "h2").await);
    let response = proxy_for(&api, &other_roots).await.get("/").await;
    let body = problem(&response, 502);
    assert!(body["detail"].as_str().unwrap().contains("SSL_CERT_FILE"), "{body}");
    assert_eq!(
        (&body["attempts"], header(&response, "x-should-retry")),
        (&1.into(), Some("false"))
    );
}

#[tokio::test]
async fn a_refused_stream_is_retried_and_other_resets_are_not() {
    for (step, status, sends) in [(Step::RefuseStream, 200, 2), (Step::Break, 502, 1)] {
        let (api, roots) = secure_api(&[step, OK], "h2").await;
        let response = proxy_for(&api, &roots).await.send(Request::post("/"), "pay").await;
        assert_eq!((response.status().as_u16(), api.seen().len()), (status, sends));
    }
}

/// Tunnels one connection to `target`, whatever is asked for, and yields the request.
pub async fn tunnel_to(target: SocketAddr) -> (SocketAddr, JoinHandle<String>) {
    let (listener, address) = listen().await;
    let asked = tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        let request = read_until(&mut client, "\r\n\r\n").await;
        let mut server = TcpStream::connect(target).await.unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        request
    });
    (address, asked)
}

#[tokio::test]
async fn https_is_tunnelled_through_https_proxy() {
    let (api, roots) = secure_api(&[OK], "h2").await;
    let (corporate, asked) = tunnel_to(api.address).await;
    let env = [trusting(&roots), ("HTTPS_PROXY", &format!("http://me:pw@{corporate}"))];
    assert_eq!(Proxy::start_with("https://api.test", &[], &env).await.get("/x").await.body(), "ok");
    let asked = asked.await.unwrap();
    assert!(
        asked.starts_with("CONNECT api.test:443 ") && asked.contains("Basic bWU6cHc="),
        "{asked}"
    );
    assert_eq!(api.targets(), ["https://api.test/x"]);
    assert!(!api.seen()[0].headers().contains_key("proxy-authorization"));
}

#[tokio::test]
async fn plain_http_is_forwarded_through_http_proxy() {
    let corporate = Api::start(&[OK]).await;
    let env = [("HTTP_PROXY", &*format!("http://me:pw@{}", corporate.address))];
    assert_eq!(Proxy::start_with("http://api.test", &[], &env).await.get("/x").await.body(), "ok");
    assert_eq!(corporate.targets(), ["http://api.test/x"]);
    assert_eq!(corporate.seen()[0].headers()["proxy-authorization"], "Basic bWU6cHc=");
}

#[tokio::test]
async fn no_proxy_exempts_an_upstream() {
    // Were this proxy chosen, start-up would fail, as it does for any SOCKS proxy.
    let env = [("HTTP_PROXY", "socks5://127.0.0.1:9"), ("NO_PROXY", "other.test, api.test")];
    assert!(Proxy::start_with("http://api.test", &[], &env).await.address.ip().is_loopback());
}

#[tokio::test]
async fn a_plain_loopback_upstream_needs_no_roots_and_skips_the_corporate_proxy() {
    let (api, corporate) = (Api::start(&[OK]).await, Api::start(&[OK]).await);
    let env = [("HTTP_PROXY", &*corporate.url()), ("SSL_CERT_FILE", "missing.pem")];
    Proxy::start_with(&api.url(), &[], &env).await.get("/").await;
    assert_eq!((api.seen().len(), corporate.seen().len()), (1, 0));
}
