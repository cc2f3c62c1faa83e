//! Real hyper, h2 and rustls errors, over loopback.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use paceline::Reason;
use paceline::http::{Error, ErrorKind, PaceLayer, ResponseBody};
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tower::{Layer, ServiceExt, service_fn};

use crate::script::*;

type Sending = Result<Response<ResponseBody<Incoming>>, Error>;

fn quick() -> PaceLayer {
    layer_with(&[("base", "1ms"), ("max_attempts", "3")])
}

async fn send(http2: bool, request: Request<TestBody>) -> Sending {
    let client = Client::builder(TokioExecutor::new()).http2_only(http2).build_http();
    quick().layer(client).oneshot(request).await
}

/// Serves each connection, numbered from 1, and returns the URL.
async fn serve<F: Future<Output = ()> + Send + 'static>(
    handle: impl Fn(usize, TcpStream) -> F + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for number in 1.. {
            tokio::spawn(handle(number, listener.accept().await.unwrap().0));
        }
    });
    url
}

async fn echo(socket: TcpStream) {
    let echo = service_fn(|request: Request<Incoming>| async {
        request.into_body().collect().await.map(Response::new)
    });
    let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    let echo = hyper_util::service::TowerToHyperService::new(echo);
    let _ = server.serve_connection(TokioIo::new(socket), echo).await;
}

async fn drain(mut socket: TcpStream) {
    let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
}

#[tokio::test]
async fn a_failed_connect_is_retried_for_any_method() {
    // Bound but not listening, so the port refuses and stays ours.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    let error = send(false, post(&url, full("x"))).await.unwrap_err();
    assert_eq!((error.kind(), error.outcome().attempts), (ErrorKind::Connect, 3));
    assert!(!error.outcome().may_have_run);
}

#[tokio::test]
async fn a_url_without_a_host_is_final() {
    let error = send(false, get("/things")).await.unwrap_err();
    assert_eq!((error.outcome().attempts, error.outcome().may_have_run), (1, false));
}

#[tokio::test]
async fn a_connection_lost_after_sending_repeats_a_put_but_not_a_post() {
    let url = serve(|number, mut socket| async move {
        match number {
            1 | 2 => drop(socket.read_u8().await),
            _ => echo(socket).await,
        }
    })
    .await;
    let error = send(false, post(&url, full("x"))).await.unwrap_err();
    assert_eq!((error.kind(), reason(error.outcome())), (ErrorKind::Broken, Reason::NotRepeatable));
    assert!(error.outcome().may_have_run);

    let response = send(false, Request::put(&url).body(full("x")).unwrap()).await.unwrap();
    assert_eq!(outcome(&response).attempts, 2);
    assert_eq!(read(response.into_body()).await, "x");
}

#[tokio::test]
async fn a_post_that_http1_never_started_is_retried() {
    let client = service_fn(|request: Sent| async {
        let request = request.map(|_| Empty::<Bytes>::new());
        let closed = TokioIo::new(tokio::io::duplex(1024).0);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(closed).await?;
        tokio::join!(sender.send_request(request), connection).0
    });
    let error = quick().layer(client).oneshot(post(URL, full("x"))).await.unwrap_err();
    assert_eq!((error.outcome().attempts, error.outcome().may_have_run), (3, false));
}

#[tokio::test]
async fn a_post_whose_http2_stream_was_cancelled_as_it_opened_is_sent_once() {
    let client = service_fn(|request: Sent| async {
        let request = request.map(|_| Empty::<Bytes>::new());
        // The server takes whatever is written, and is gone once the headers have arrived.
        let (near, mut far) = tokio::io::duplex(4096);
        let (mut sender, mut connection) =
            hyper::client::conn::http2::Builder::new(TokioExecutor::new())
                .initial_max_send_streams(1)
                .handshake(TokioIo::new(near))
                .await?;
        let response = sender.send_request(request);
        // Polled once, hyper has queued the headers and waits to hear that the stream is open.
        assert!(poll_fn(|cx| Poll::Ready(Pin::new(&mut connection).poll(cx))).await.is_pending());
        read_request_head(&mut far).await;
        drop(far);
        tokio::task::yield_now().await;
        let error = tokio::join!(response, connection).0.unwrap_err();
        assert!(error.is_canceled(), "{error:?}");
        Err::<Response<Incoming>, _>(error)
    });
    let error = quick().layer(client).oneshot(post(URL, full(""))).await.unwrap_err();
    assert_eq!((error.outcome().attempts, error.outcome().is_unknown), (1, true));
}

#[tokio::test]
async fn an_upload_refused_halfway_arrives_whole_on_the_next_attempt() {
    let (feed, body) = stream();
    feed.data("one ");
    let feed = Parcel::new(Some(feed));
    let url = serve(move |number, mut socket| {
        let feed = feed.clone();
        async move {
            if number == 1 {
                socket.read_u8().await.unwrap();
                let refusal = b"HTTP/1.1 429 Too Many Requests\r\ncontent-length: 0\r\n\r\n";
                socket.write_all(refusal).await.unwrap();
                return drain(socket).await;
            }
            feed.take().data("two");
            echo(socket).await;
        }
    })
    .await;
    let response = send(false, post(&url, body)).await.unwrap();
    assert_eq!(read(response.into_body()).await, "one two");
}

#[tokio::test]
async fn the_callers_broken_body_is_named_over_either_protocol() {
    let url = serve(|_, socket| echo(socket)).await;
    for http2 in [false, true] {
        let (feed, body) = stream();
        feed.data("part");
        feed.fail("the disk is gone");
        let error = send(http2, Request::put(&url).body(body).unwrap()).await.unwrap_err();
        assert_eq!((error.kind(), error.outcome().attempts), (ErrorKind::RequestBody, 1));
    }
}

/// Posts to a server that resets the first stream, and counts the attempts.
async fn attempts_after_reset(reason: h2::Reason) -> u32 {
    let reset = Arc::new(Mutex::new(Some(reason)));
    let url = serve(move |_, socket| {
        let reset = reset.clone();
        async move {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            while let Some(Ok((_, mut respond))) = connection.accept().await {
                match reset.lock().unwrap().take() {
                    Some(reason) => respond.send_reset(reason),
                    None => drop(respond.send_response(Response::new(()), true)),
                }
            }
        }
    })
    .await;
    attempts(send(true, post(&url, full("x"))).await)
}

fn attempts(result: Sending) -> u32 {
    result.map_or_else(|error| error.outcome().attempts, |response| outcome(&response).attempts)
}

#[tokio::test]
async fn a_refused_stream_is_retried_and_other_resets_are_not() {
    assert_eq!(attempts_after_reset(h2::Reason::REFUSED_STREAM).await, 2);
    for reason in [h2::Reason::INTERNAL_ERROR, h2::Reason::CANCEL, h2::Reason::NO_ERROR] {
        assert_eq!(attempts_after_reset(reason).await, 1, "{reason}");
    }
}

/// Reads an HTTP/2 connection up to the end of its first request's headers.
async fn read_request_head(socket: &mut (impl AsyncRead + Unpin)) {
    const HEADERS: u8 = 1;
    let mut preface = [0; 24];
    socket.read_exact(&mut preface).await.unwrap();
    let mut frame = [0; 9];
    while frame[3] != HEADERS {
        socket.read_exact(&mut frame).await.unwrap();
        let length = u16::from_be_bytes([frame[1], frame[2]]);
        socket.read_exact(&mut vec![0; length.into()]).await.unwrap();
    }
}

/// Waits for the request on stream 1, says GOAWAY and closes. h2's server cannot choose the id.
async fn go_away(mut socket: TcpStream, last_stream: u8, code: u8) {
    let empty_settings = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    socket.write_all(&empty_settings).await.unwrap();
    read_request_head(&mut socket).await;
    let go_away = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_stream, 0, 0, 0, code];
    socket.write_all(&go_away).await.unwrap();
    socket.shutdown().await.unwrap();
    drain(socket).await;
}

#[tokio::test]
async fn goaway_retries_a_post_only_above_the_last_stream() {
    for (last_stream, code, expected) in [(0, 0, 2), (0, 2, 2), (1, 0, 1), (1, 2, 1)] {
        let url = serve(move |number, socket| async move {
            match number {
                1 => go_away(socket, last_stream, code).await,
                _ => echo(socket).await,
            }
        })
        .await;
        let result = send(true, post(&url, full("x"))).await;
        assert_eq!(attempts(result), expected, "last stream {last_stream}, code {code}");
    }
}

#[tokio::test]
async fn goaway_proves_nothing_until_an_upload_has_begun() {
    let url = serve(|_, socket| go_away(socket, 0, 0)).await;
    assert_eq!(attempts(send(true, post(&url, full(""))).await), 1);
}

#[tokio::test]
async fn a_bad_certificate_is_final() {
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let server = rustls::ServerConfig::builder_with_provider(crypto.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(server.unwrap()));
    let url = serve(move |_, socket| {
        let handshake = acceptor.accept(socket);
        async { drop(handshake.await) }
    })
    .await;

    let trusting_no_one = rustls::ClientConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let connector = hyper_rustls::HttpsConnector::from((tcp, trusting_no_one));
    let client = quick().layer(Client::builder(TokioExecutor::new()).build(connector));
    let error = client.oneshot(get(&url.replace("http", "https"))).await.unwrap_err();
    assert_eq!((error.kind(), error.outcome().attempts), (ErrorKind::Certificate, 1));
    assert!(!error.outcome().may_have_run);
}
