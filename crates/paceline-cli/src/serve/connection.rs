//! One client connection, from its first byte to its close.

use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, Version};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;

use super::limits::Limit;
use super::socket::{Permit, Socket};
use super::watch::{Awaited, CURRENT, Watched};
use super::{Handler, Problem};
use crate::net::Coalescing;

/// Longer than clients keep an idle connection, so that they close first and lose no request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A slow sender is cut at most one part in this many late.
const TICKS_PER_TIMEOUT: u32 = 4;
/// Keeps a tiny timeout from making a hot loop.
const SHORTEST_TICK: Duration = Duration::from_millis(10);
/// Closing with bytes unread sends a reset, which can destroy an answer before it is read.
pub(super) const LINGER: Duration = Duration::from_secs(1);

/// A new connection, of which nothing has been read.
pub struct Accepted {
    pub stream: TcpStream,
    pub(super) peer: SocketAddr,
    pub(super) permit: Permit,
}

impl Accepted {
    pub fn read_timeout(&self) -> Duration {
        self.permit.0.limits.read_timeout
    }

    /// Answers with nothing further read, and closes.
    pub async fn refuse(self, response: Response<Full<Bytes>>) {
        refuse(self.stream, response, LINGER).await;
    }

    /// As [`into_socket`](Self::into_socket), for TLS to be spoken on it.
    pub fn into_tls_socket(self) -> Socket {
        let mut socket = self.into_socket();
        socket.carries_tls = true;
        socket
    }

    /// Puts it under the listener's limits on time, for [`serve_http`].
    pub fn into_socket(self) -> Socket {
        Socket::new(self.stream, self.peer, self.permit)
    }
}

/// What HTTP is spoken over: a client's socket, or TLS on one.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    fn socket(&self) -> &Socket;
}

impl Transport for Socket {
    fn socket(&self) -> &Socket {
        self
    }
}

impl Transport for Box<TlsStream<Socket>> {
    fn socket(&self) -> &Socket {
        self.get_ref().0
    }
}

/// Serves a connection's requests, and returns how many there were.
pub async fn serve_http(transport: impl Transport, handler: &impl Handler) -> u32 {
    let socket = transport.socket();
    let (shared, watch, peer) = (socket.permit.0.clone(), socket.watch.clone(), socket.peer);
    let service = service_fn(|request: Request<Incoming>| {
        let watch = &watch;
        watch.note_request();
        watch.ends_by_closing.store(request.version() == Version::HTTP_10, Relaxed);
        async move {
            let response = handler.handle(request, peer).await;
            Ok::<_, Infallible>(response.map(|body| Watched::new(body, watch.clone())))
        }
    });
    let mut connection = http1::Builder::new()
        .max_header_size(shared.limits.max_header_size)
        .serve_connection(Coalescing(TokioIo::new(transport)), service)
        .with_upgrades();

    let tick = (shared.limits.read_timeout / TICKS_PER_TIMEOUT).max(SHORTEST_TICK);
    let (mut timer, mut drain) = (pin!(sleep(tick)), pin!(shared.drain.notified()));
    let (mut awaited, mut waited) = (watch.awaited(), Duration::ZERO);
    let (mut is_armed, mut is_closing) = (false, false);
    // Yields `None` for a slow sender. The task's waker never changes, so the timer and the drain
    // are polled once to leave it with them, and not at every wake.
    let serve = poll_fn(|cx| {
        if !std::mem::replace(&mut is_armed, true) {
            let _ = (timer.as_mut().poll(cx), drain.as_mut().poll(cx));
        }
        if !is_closing && shared.stats.is_draining() {
            is_closing = true;
            Pin::new(&mut connection).graceful_shutdown();
        }
        if let Poll::Ready(result) = Pin::new(&mut connection).poll(cx) {
            return Poll::Ready(Some(result));
        }
        if timer.is_elapsed() {
            let before = std::mem::replace(&mut awaited, watch.awaited());
            waited = if before == awaited { waited.saturating_add(tick) } else { Duration::ZERO };
            match awaited {
                Awaited::Head(_) | Awaited::Body(_) if waited >= shared.limits.read_timeout => {
                    return Poll::Ready(None);
                }
                Awaited::NextRequest(_) if waited >= IDLE_TIMEOUT => {
                    Pin::new(&mut connection).graceful_shutdown();
                }
                _ => {}
            }
            timer.set(sleep(tick));
            is_armed = false;
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    });
    let result = CURRENT.scope(watch.clone(), serve).await;

    // After an upgrade the socket has a new owner.
    let Some(mut socket) = connection.into_parts().map(|parts| parts.io.0.into_inner()) else {
        return watch.requests();
    };
    match result {
        None if socket.socket().is_blocked() => {}
        None => {
            shared.stats.count(Limit::SlowSender);
            let detail = "the request took too long to arrive";
            let reason = Limit::SlowSender.as_str();
            let problem = Problem::new(StatusCode::REQUEST_TIMEOUT, reason, detail);
            Box::pin(refuse(socket, problem.into_response(), LINGER)).await;
        }
        // hyper has answered 431.
        Some(Err(error)) if error.is_parse_too_large() => {
            shared.stats.count(Limit::HeaderSize);
            let _ = Box::pin(timeout(LINGER, linger(&mut socket))).await;
        }
        // The answer may have come before the end of an upload, which the client is still sending.
        Some(Ok(())) => drop(Box::pin(timeout(LINGER, linger(&mut socket))).await),
        Some(Err(_)) => {}
    }
    watch.requests()
}

/// Answers without waiting for a request, and closes.
pub(super) async fn refuse(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    response: Response<Full<Bytes>>,
    patience: Duration,
) {
    // hyper writes a response only to a request.
    const STAND_IN: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
    let answer = async {
        let service = service_fn(|_| ready(Ok::<_, Infallible>(response.clone())));
        let io = TokioIo::new(tokio::io::join(STAND_IN, &mut stream));
        let _ = http1::Builder::new()
            .half_close(true)
            .keep_alive(false)
            .serve_connection(io, service)
            .await;
        linger(&mut stream).await
    };
    let _ = timeout(patience, answer).await;
}

async fn linger(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<u64> {
    stream.shutdown().await?;
    tokio::io::copy(stream, &mut tokio::io::sink()).await
}
