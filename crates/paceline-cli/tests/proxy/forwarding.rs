//! What reaches the upstream, and what comes back.

use http::Request;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::by_hand::STREAM_START;
use crate::support::*;

#[tokio::test]
async fn requests_go_under_the_base_path_with_its_query() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&format!("{}/v1/?version=2", api.url()), &["--workers", "2"]).await;
    for target in ["/chat?x=%20", "/", "/a..b/c%2Fd"] {
        let response = proxy.get(target).await;
        assert_eq!(
            (response.body().as_str(), header(&response, "paceline-attempts")),
            ("ok", None)
        );
    }
    assert_eq!(
        api.targets(),
        ["/v1/chat?version=2&x=%20", "/v1/?version=2", "/v1/a..b/c%2Fd?version=2"]
    );
}

#[tokio::test]
async fn dot_segments_cannot_leave_the_base_path() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&format!("{}/v1", api.url()), &[]).await;
    for target in [
        "/../admin",
        "/a/../../b",
        "/%2e%2E/admin",
        "/..%2fadmin",
        "/..%5cadmin",
        "/..;/admin",
        "/..",
    ] {
        problem(&proxy.get(target).await, 400);
    }
    assert!(api.seen().is_empty());
}

#[tokio::test]
async fn only_the_configured_upstream_is_called() {
    let (api, other) = (Api::start(&[OK]).await, Api::start(&[OK]).await);
    let proxy = Proxy::start(&api.url(), &[]).await;
    proxy.get(&format!("{}/absolute", other.url())).await;
    proxy.get(&format!("//{}/x", other.address)).await;
    problem(&proxy.send(Request::connect(other.address.to_string()), "").await, 400);
    assert_eq!(api.targets(), ["/absolute".into(), format!("//{}/x", other.address)]);
    assert!(other.seen().is_empty());
}

#[tokio::test]
async fn host_is_rewritten_and_only_end_to_end_headers_cross() {
    let reply = Step::Reply(
        200,
        &[("connection", "x-hop"), ("x-hop", "1"), ("keep-alive", "timeout=5"), ("x-end", "1")],
        "",
    );
    let api = Api::start(&[reply]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    let request = Request::post("/")
        .header("authorization", "Bearer k")
        .header("connection", "keep-alive, X-Hop")
        .header("x-hop", "1")
        .header("proxy-authorization", "Basic eA==")
        .header("paceline-max-wait", "5s")
        .header("paceline-cost", "12");
    let response = proxy.send(request, "body").await;
    assert_eq!(
        ["x-hop", "keep-alive", "x-end"].map(|name| header(&response, name)),
        [None, None, Some("1")]
    );
    let seen = &api.seen()[0];
    let mut names: Vec<&str> = seen.headers().keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["authorization", "content-length", "host"]);
    assert_eq!(seen.headers()["host"], api.address.to_string());
    assert_eq!(seen.body(), "body");
}

#[tokio::test]
async fn a_chunked_body_arrives_even_on_a_get() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    let request = "GET / HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    read_until(&mut proxy.write(request).await, "\r\n\r\nok").await;
    assert_eq!(api.seen()[0].body(), "hi");
}

#[tokio::test]
async fn a_bad_option_header_is_a_400_that_names_it() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&api.url(), &[]).await;
    for (name, value) in [
        ("paceline-max-wait", "5"),
        ("paceline-max-wait", ""),
        ("paceline-cost", "-1"),
        ("paceline-cost", "1.5"),
    ] {
        let body = problem(&proxy.send(Request::get("/").header(name, value), "").await, 400);
        assert!(body["detail"].as_str().unwrap().contains(name));
    }
    assert!(api.seen().is_empty());
}

#[tokio::test]
async fn redirects_are_passed_back() {
    let api = Api::start(&[Step::Reply(307, &[("location", "/elsewhere")], "")]).await;
    let response = Proxy::start(&api.url(), &[]).await.get("/").await;
    assert_eq!(
        (response.status().as_u16(), header(&response, "location")),
        (307, Some("/elsewhere"))
    );
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused_unless_allowed() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&api.url(), &["--allow-host", "app.test"]).await;
    for (name, value, status) in [
        ("host", "other.test", 403),
        ("host", "127.0.0.1.other.test:80", 403),
        ("origin", "https://other.test", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "cross-site", 403),
        ("host", "APP.test:8080", 200),
        ("host", "[::1]:8080", 200),
        ("origin", "https://app.test", 200),
        ("origin", "http://localhost:3000", 200),
    ] {
        assert_eq!(
            proxy.send(Request::get("/").header(name, value), "").await.status(),
            status,
            "{value}"
        );
    }
    assert_eq!(api.seen().len(), 4);
}

#[tokio::test]
async fn each_event_is_forwarded_before_the_next_exists() {
    let (listener, address) = listen().await;
    let proxy = Proxy::start(&format!("http://{address}"), &["--provider", "openai"]).await;
    let mut client = proxy.write("GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    let (mut upstream, _) = soon(listener.accept()).await.unwrap();
    read_until(&mut upstream, "\r\n\r\n").await;
    upstream.write_all(STREAM_START.as_bytes()).await.unwrap();
    read_until(&mut client, "data: 1\n\n").await;
    upstream.write_all(b"9\r\ndata: 2\n\n\r\n").await.unwrap();
    read_until(&mut client, "data: 2\n\n").await;
    upstream.write_all(b"0\r\n\r\n").await.unwrap();
    read_until(&mut client, "\r\n0\r\n\r\n").await;
}

#[tokio::test]
async fn a_cut_stream_is_an_error_after_its_status_and_never_a_clean_end() {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((mut upstream, _)) = listener.accept().await {
            read_until(&mut upstream, "\r\n\r\n").await;
            upstream.write_all(STREAM_START.as_bytes()).await.unwrap();
        }
    });
    let proxy = Proxy::start(&format!("http://{address}"), &[]).await;
    let response = open(proxy.address, Request::get("/"), "").await;
    assert_eq!(response.status(), 200);
    assert!(soon(response.into_body().collect()).await.is_err());

    let mut old_client = proxy.write("GET / HTTP/1.0\r\n\r\n").await;
    assert!(soon(old_client.read_to_end(&mut Vec::new())).await.is_err());
}
