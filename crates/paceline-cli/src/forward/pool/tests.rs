use http_body_util::{BodyExt, Empty};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tower::ServiceExt;

use super::*;
use crate::forward::Upstream;

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

type Peer = BufReader<TcpStream>;
type Call = JoinHandle<Result<Response<Download>, BoxError>>;

/// A client, and the listener that stands for its upstream.
struct Rig {
    client: Client<Empty<Bytes>>,
    listener: TcpListener,
}

impl Rig {
    async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream = Upstream::parse(&format!("http://{}", listener.local_addr().unwrap()));
        Self {
            client: Connector::new(&upstream.unwrap(), crate::forward::usual_roots)
                .unwrap()
                .client(),
            listener,
        }
    }

    fn call(&self) -> Call {
        let url = format!("{}path?q", self.client.0.connector.origin());
        tokio::spawn(self.client.clone().oneshot(Request::post(url).body(Empty::new()).unwrap()))
    }

    async fn accept(&self) -> Peer {
        BufReader::new(soon(self.listener.accept()).await.unwrap().0)
    }

    /// Makes one call on a new connection, and returns that connection's far end.
    async fn open(&self) -> Peer {
        let call = self.call();
        let mut peer = self.accept().await;
        answer(&mut peer, call).await;
        peer
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(20), future).await.expect("timed out")
}

async fn read_head(peer: &mut Peer) {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(soon(peer.read_line(&mut head)).await.unwrap(), 0);
    }
    assert!(head.starts_with("POST /path?q HTTP/1.1\r\nhost: 127.0.0.1:"), "{head}");
}

async fn answer(peer: &mut Peer, call: Call) {
    read_head(peer).await;
    peer.write_all(OK.as_bytes()).await.unwrap();
    let body = soon(call).await.unwrap().unwrap().into_body();
    assert_eq!(body.collect().await.unwrap().to_bytes(), "ok");
}

async fn assert_closed(peer: &mut Peer) {
    assert_eq!(soon(peer.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn calls_in_turn_share_one_connection() {
    let rig = Rig::new().await;
    let mut peer = rig.open().await;
    for _ in 0..3 {
        answer(&mut peer, rig.call()).await;
    }
}

#[tokio::test]
async fn an_idle_connection_that_the_upstream_closed_is_not_used() {
    let rig = Rig::new().await;
    let mut peer = rig.open().await;
    peer.shutdown().await.unwrap();
    assert_closed(&mut peer).await;
    rig.open().await;
}

#[tokio::test]
async fn a_connection_is_not_shared_until_its_response_has_ended() {
    let rig = Rig::new().await;
    let call = rig.call();
    let mut peer = rig.accept().await;
    read_head(&mut peer).await;
    peer.write_all(OK.strip_suffix('k').unwrap().as_bytes()).await.unwrap();
    let unfinished = soon(call).await.unwrap().unwrap();
    rig.open().await;
    drop(unfinished);
    assert_closed(&mut peer).await;
}

#[tokio::test]
async fn a_request_that_was_written_is_neither_resent_nor_called_unsent() {
    let rig = Rig::new().await;
    let mut peer = rig.open().await;
    let call = rig.call();
    read_head(&mut peer).await;
    drop(peer);
    let error = soon(call).await.unwrap().unwrap_err();
    assert!(error.downcast_ref().is_some_and(hyper::Error::is_incomplete_message), "{error}");
}

#[tokio::test]
async fn a_dropped_call_closes_its_connection() {
    let rig = Rig::new().await;
    let mut peer = rig.open().await;
    let call = rig.call();
    read_head(&mut peer).await;
    call.abort();
    assert_closed(&mut peer).await;
}

#[tokio::test]
async fn a_connection_is_closed_once_it_has_been_idle_too_long() {
    let rig = Rig::new().await;
    let mut peer = rig.open().await;
    let sweep = |secs| {
        let later = SystemTime::now() + Duration::from_secs(secs);
        lock(&rig.client.0.free).sweep(rig.client.0.max_idle_time, later);
    };
    sweep(15);
    answer(&mut peer, rig.call()).await;
    sweep(30);
    assert_closed(&mut peer).await;
}

#[tokio::test]
async fn a_connection_takes_no_request_once_it_is_old_or_has_sat_through_a_sleep() {
    for (age, idle) in [(free::MAX_AGE, Duration::ZERO), (Duration::ZERO, UNREPEATABLE_IDLE_TIME)] {
        let rig = Rig::new().await;
        let mut peer = rig.open().await;
        while lock(&rig.client.0.free).http1.is_empty() {
            tokio::task::yield_now().await;
        }
        for (connection, used) in &mut lock(&rig.client.0.free).http1 {
            (connection.opened, *used) = (connection.opened - age, *used - idle);
        }
        rig.open().await;
        assert_closed(&mut peer).await;
    }
}

#[tokio::test]
async fn idle_connections_are_bounded() {
    let mut free = Free::<Empty<Bytes>>::default();
    for _ in 0..=free::MAX_IDLE {
        let socket = hyper_util::rt::TokioIo::new(tokio::io::empty());
        free.put(Exclusive::open(socket, Weak::new()).await.unwrap());
    }
    assert_eq!(free.http1.len(), free::MAX_IDLE);
}

/// A call on a connection whose server answers it after `delay`, or else freezes. In virtual time.
async fn slow_call(delay: Option<Duration>) -> (bool, Duration) {
    let (near, far) = tokio::io::duplex(1 << 16);
    tokio::spawn(async move {
        let mut server = h2::server::handshake(far).await.unwrap();
        let (_, mut respond) = server.accept().await.unwrap().unwrap();
        let Some(delay) = delay else { return std::future::pending().await };
        let _ = tokio::time::timeout(delay, server.accept()).await;
        respond.send_response(Response::new(()), true).unwrap();
        server.accept().await;
    });
    let connection = Multiplexed::open(hyper_util::rt::TokioIo::new(near)).await.unwrap();
    let (began, request) = (tokio::time::Instant::now(), Request::get("https://api.test/"));
    let response = connection.stream().send(request.body(Empty::<Bytes>::new()).unwrap()).await;
    (response.is_ok(), began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_silent_http2_connection_is_given_up_but_a_slow_answer_is_not() {
    let (is_answered, waited) = slow_call(None).await;
    assert!(!is_answered && waited < Duration::from_secs(30), "{waited:?}");
    assert!(slow_call(Some(Duration::from_secs(600))).await.0);
}

/// The reason for a pool of our own. If this fails, hyper-util's deserves another look.
#[tokio::test]
async fn hyper_utils_pool_stops_at_one_connections_stream_limit() {
    use hyper_util::client::legacy;
    use hyper_util::rt::{TokioExecutor, TokioIo};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let uri: http::Uri = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    let (arrive, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let arrive = arrive.clone();
            let hold = hyper::service::service_fn(move |_| {
                arrive.send(()).unwrap();
                std::future::pending::<std::io::Result<http::Response<String>>>()
            });
            let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(
                server.max_concurrent_streams(100).serve_connection(TokioIo::new(socket), hold),
            );
        }
    });
    let client =
        legacy::Client::builder(TokioExecutor::new()).http2_only(true).build_http::<String>();
    (0..300).for_each(|_| drop(tokio::spawn(client.get(uri.clone()))));
    for _ in 0..100 {
        arrivals.recv().await.unwrap();
    }
    let more = tokio::time::timeout(std::time::Duration::from_millis(500), arrivals.recv());
    assert!(more.await.is_err());
}
