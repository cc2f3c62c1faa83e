//! The reqwest middleware, over loopback.

#[path = "../examples/mock.rs"]
mod mock;

use std::sync::Arc;
use std::time::Duration;

use http::Extensions;
use http_body_util::{BodyExt, Full};
use mock::{Mock, reply};
use paceline::http::{Error, ErrorKind, Outcome, PaceMiddleware, Provider, RequestOptions};
use paceline::{Class, Line, Reason};
use reqwest::{Body, Request, Response, multipart::Form};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

fn pace() -> PaceMiddleware {
    let line = Line::builder().base(Duration::from_millis(1)).max_attempts(3).skip_waits();
    PaceMiddleware::new(line.build().unwrap())
}

fn builder(pace: PaceMiddleware) -> ClientBuilder {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    ClientBuilder::new(client.build().unwrap()).with(pace)
}

fn client() -> ClientWithMiddleware {
    builder(pace()).build()
}

fn stream(text: &'static str) -> Body {
    Body::wrap(Full::new(bytes::Bytes::from(text)))
}

/// Bound but not listening, so the port refuses and stays ours.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/secret", socket.local_addr().unwrap());
    (socket, url)
}

/// The kind of error, the attempts, and whether any may have run.
fn account(sent: reqwest_middleware::Result<Response>) -> (ErrorKind, u32, bool) {
    let error = sent.unwrap_err();
    let error = Error::from_middleware(&error).unwrap();
    assert!(error.reqwest_error().is_some());
    assert!(!error.to_string().contains("secret"));
    (error.kind(), error.outcome().attempts, error.outcome().may_have_run)
}

#[tokio::test]
async fn a_redirected_response_keeps_its_url_version_and_extensions() {
    let mock = Mock::start([reply(307, &[("location", "/b")], ""), reply(200, &[], "hi")]).await;
    let response = client().post(&mock.url).body("x").send().await.unwrap();
    assert_eq!((response.url().path(), response.version()), ("/b", http::Version::HTTP_11));
    assert!(response.remote_addr().is_some() && response.extensions().get::<Outcome>().is_none());
    assert_eq!(response.content_length(), Some(2));
    assert_eq!(response.text().await.unwrap(), "hi");
    assert_eq!(mock.seen()[1].body(), "x");
}

#[tokio::test]
async fn a_response_that_was_peeked_at_or_holds_a_slot_is_intact() {
    let line = Line::builder().max_concurrency(1).build().unwrap();
    let client = builder(PaceMiddleware::new(line)).build();
    let mock = Mock::start([reply(404, &[], "gone"), reply(200, &[], "hi")]).await;
    let url = format!("{}/a?b", mock.url);
    // The first has arrived whole, so it must leave the slot to the second.
    let peeked = client.get(&url).send().await.unwrap();
    let holding = client.get(&url).send().await.unwrap();
    for (response, text) in [(peeked, "gone"), (holding, "hi")] {
        assert_eq!(response.url().as_str(), url);
        assert!(response.remote_addr().is_some());
        assert_eq!(response.text().await.unwrap(), text);
    }
}

#[tokio::test]
async fn a_response_streams() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = async {
        let mut socket = listener.accept().await.unwrap().0;
        socket.read_u8().await.unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\na").await.unwrap();
        socket
    };
    let (response, _still_open) = tokio::join!(client().get(url).send(), serve);
    assert_eq!(response.unwrap().chunk().await.unwrap().unwrap(), "a");
}

#[tokio::test]
async fn every_kind_of_body_is_replayed_whole_with_its_length() {
    let client = client();
    for kind in 0..3 {
        let mock = Mock::start([reply(429, &[], ""), reply(200, &[], "")]).await;
        let request = client.post(format!("{}/#fragment", mock.url));
        let request = match kind {
            0 => request.body("payload"),
            1 => request.body(stream("payload")).header("content-length", "7"),
            _ => request.multipart(Form::new().text("field", "payload")),
        };
        assert_eq!(request.send().await.unwrap().status(), 200);
        let [first, second] = &mock.seen()[..] else { panic!("not two attempts") };
        assert_eq!((first.body(), first.headers()), (second.body(), second.headers()));
        assert!(String::from_utf8_lossy(second.body()).contains("payload"));
        assert_eq!(second.headers()["content-length"], second.body().len().to_string());
    }
}

#[tokio::test]
async fn a_post_that_may_have_run_is_repeated_only_if_declared_or_stateless() {
    let repeatable = RequestOptions::default().repeatable(true);
    for (provider, options, status) in [
        (Provider::Generic, RequestOptions::default(), 500),
        (Provider::Generic, repeatable, 200),
        (Provider::OpenAi, RequestOptions::default(), 200),
    ] {
        let mock = Mock::start([reply(500, &[], ""), reply(200, &[], "")]).await;
        let client = builder(pace().provider(provider)).build();
        let request = client.post(format!("{}/v1/chat/completions", mock.url)).body("{}");
        assert_eq!(request.with_extension(options).send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn a_redirected_post_is_not_repeated_after_a_refusal_or_a_failed_connect() {
    let (_socket, closed) = closed_port();
    for status in [303, 307] {
        let mock = Mock::start([reply(status, &[("location", "/b")], ""), reply(429, &[], "")]);
        let mock = mock.await;
        let response = client().post(&mock.url).body("x").send().await.unwrap();
        let gave_up = response.extensions().get::<Outcome>().unwrap().gave_up.unwrap();
        assert_eq!((gave_up.reason, mock.seen().len()), (Reason::NotRepeatable, 2));

        let mock = Mock::start([reply(status, &[("location", &closed)], "")]).await;
        let sent = client().post(&mock.url).body("x").send().await;
        assert_eq!(account(sent), (ErrorKind::Connect, 1, true));
    }
    let mock = Mock::start([reply(303, &[("location", &closed)], "")]).await;
    let sent = client().post(&mock.url).body(stream("x")).send().await;
    assert_eq!(account(sent), (ErrorKind::Connect, 1, true));
}

#[tokio::test]
async fn a_failed_connect_is_retried_where_no_redirect_can_have_come_first() {
    let (_socket, url) = closed_port();
    let direct = builder(pace().without_redirects()).build();
    assert_eq!(account(direct.post(&url).body("x").send().await), (ErrorKind::Connect, 3, false));
    let sent = client().post(&url).body(stream("x")).send().await;
    assert_eq!(account(sent), (ErrorKind::Connect, 3, false));
    assert_eq!(account(client().get(&url).send().await).1, 3);
}

#[tokio::test]
async fn the_requests_own_timeout_limits_each_attempt() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/secret", silent.local_addr().unwrap());
    let line = Line::builder().max_attempts(2).skip_waits();
    let line = line.on_retry(|retry| assert_eq!(retry.reason, Class::TimedOut)).build().unwrap();
    let (client, limit) = (builder(PaceMiddleware::new(line)).build(), Duration::from_millis(20));
    let sent = client.get(&url).timeout(limit).send().await;
    assert_eq!(account(sent), (ErrorKind::TimedOut, 2, true));
    assert_eq!(account(client.post(&url).timeout(limit).send().await).1, 1);
}

#[tokio::test]
async fn a_bad_scheme_or_certificate_is_permanent() {
    assert_eq!(account(client().get("ftp://127.0.0.1/secret").send().await).1, 1);

    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/secret", listener.local_addr().unwrap());
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let serve = async { acceptor.accept(listener.accept().await.unwrap().0).await };
    let (kind, attempts, _) = account(tokio::join!(client().get(url).send(), serve).0);
    assert_eq!((kind, attempts), (ErrorKind::Certificate, 1));
}

#[tokio::test]
async fn later_middleware_runs_again_for_each_attempt() {
    struct Sign;
    #[async_trait::async_trait]
    impl Middleware for Sign {
        async fn handle(
            &self,
            mut request: Request,
            extensions: &mut Extensions,
            next: Next<'_>,
        ) -> reqwest_middleware::Result<Response> {
            let count = extensions.get_or_insert(0_u32);
            *count += 1;
            request.headers_mut().append("signature", (*count).into());
            next.run(request, extensions).await
        }
    }
    let mock = Mock::start([reply(503, &[], ""), reply(200, &[], "")]).await;
    builder(pace()).with(Sign).build().get(&mock.url).send().await.unwrap();
    let signed: Vec<_> =
        mock.seen().iter().map(|sent| sent.headers()["signature"].clone()).collect();
    assert_eq!(signed, ["1", "2"]);
}

#[tokio::test]
async fn tokens_are_estimated_and_settled_for_a_body_in_memory_or_a_stream() {
    const CALL: &str = r#"{"model":"m","max_tokens":600}"#;
    const USAGE: &str = r#"{"usage":{"total_tokens":900}}"#;
    for body in [Body::from(CALL), stream(CALL)] {
        let mut settings = paceline::Settings::default();
        settings.set("cost_rate", "1400/100h").unwrap();
        settings.set("max_wait", "10ms").unwrap();
        let pace = PaceMiddleware::new(Line::new(settings).unwrap()).provider(Provider::OpenAi);
        let (client, mock) = (builder(pace).build(), Mock::start([reply(200, &[], USAGE)]).await);
        let url = format!("{}/v1/chat/completions", mock.url);
        let response = client.post(&url).body(body).send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), USAGE);
        assert_eq!(mock.seen()[0].body(), CALL);

        let error = client.post(&url).body(CALL).send().await.unwrap_err();
        assert_eq!(Error::from_middleware(&error).unwrap().kind(), ErrorKind::Refused);
    }
}

/// No body, one in memory, a stream of known and of unknown length, and a form.
fn post_of_kind(kind: u8, url: &str) -> reqwest_middleware::RequestBuilder {
    let request = client().post(url);
    match kind {
        0 => request,
        1 => request.body("payload"),
        2 => request.body(stream("payload")),
        3 => request.body(Body::wrap(Body::from("payload").map_frame(|frame| frame))),
        _ => request.multipart(Form::new().text("field", "payload")),
    }
}

#[tokio::test]
async fn a_post_redirected_to_its_own_url_is_not_repeated_after_a_refusal() {
    for (kind, status) in (0..5).flat_map(|kind| [301, 302, 303].map(|status| (kind, status))) {
        let redirect = reply(status, &[("location", "/")], "");
        let mock = Mock::start([redirect, reply(429, &[], ""), reply(200, &[], "")]).await;
        let response = post_of_kind(kind, &mock.url).send().await.unwrap();
        let methods = Vec::from_iter(mock.seen().iter().map(|sent| sent.method().to_string()));
        assert_eq!(methods, ["POST", "GET"], "{kind} {status}");
        assert!(response.extensions().get::<Outcome>().unwrap().may_have_run);
    }
}

#[tokio::test]
async fn a_post_that_was_only_refused_is_repeated_whatever_its_body() {
    for kind in 0..5 {
        let mock = Mock::start([reply(429, &[], "slow down"), reply(200, &[], "")]).await;
        assert_eq!(post_of_kind(kind, &mock.url).send().await.unwrap().status(), 200, "{kind}");
        assert_eq!(String::from_utf8_lossy(mock.seen()[1].body()).contains("payload"), kind > 0);
    }
}

#[tokio::test]
async fn a_throttle_holds_for_reqwest_too() {
    let mut settings = paceline::Settings::default();
    settings.set("rate", "1/h").unwrap();
    let (throttle, client) = (paceline::http::Throttle::new(&settings).unwrap(), client());
    let mock = Mock::start([reply(200, &[], ""), reply(200, &[], "")]).await;
    let send = || client.get(&mock.url).with_extension(throttle.clone()).send();
    send().await.unwrap();
    let refused = send().await.unwrap_err();
    assert_eq!(Error::from_middleware(&refused).unwrap().kind(), ErrorKind::Refused);
}
