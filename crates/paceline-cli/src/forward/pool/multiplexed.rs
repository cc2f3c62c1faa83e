//! An HTTP/2 connection, which takes no more streams than its server allows.
//!
//! One more would wait inside the connection, unseen, and look as if it had been sent.

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use std::{io, mem};

use http::header::HOST;
use http::uri::Authority;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http2};
use hyper::rt::{Read, Write};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{sleep, timeout};

use super::Payload;
use crate::serve::BoxError;

/// What a client that has stopped reading can make us hold.
const STREAM_WINDOW: u32 = 1 << 20;
/// The connection's window has room for all of them, so that none can stall another.
const MAX_STREAMS: usize = 1024;
/// As much as HTTP/1 takes.
const MAX_HEADER_LIST_SIZE: u32 = 400 << 10;
/// While calls are open, a quiet connection is pinged, and given up if that is not answered. A
/// server that is slow over a call still answers pings.
const PING_AFTER: Duration = Duration::from_secs(5);
const PING_PATIENCE: Duration = Duration::from_secs(20);
const SETTINGS_PATIENCE: Duration = Duration::from_secs(10);
/// hyper has no way to wait for the server's settings, only to read them.
const SETTINGS_POLL: Duration = Duration::from_millis(1);

pub struct Multiplexed<B> {
    sender: http2::SendRequest<B>,
    /// Each open stream holds a clone.
    places: Arc<()>,
    limit: Arc<AtomicUsize>,
    pub opened: SystemTime,
}

pub struct Stream<B> {
    sender: http2::SendRequest<B>,
    pub place: Arc<()>,
}

impl<B> Multiplexed<B> {
    pub fn streams(&self) -> usize {
        Arc::strong_count(&self.places) - 1
    }

    pub fn has_room(&self) -> bool {
        self.streams() < self.limit.load(Relaxed).min(MAX_STREAMS)
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn stream(&self) -> Stream<B> {
        Stream { sender: self.sender.clone(), place: self.places.clone() }
    }
}

impl<B: Payload> Multiplexed<B> {
    pub async fn open(
        socket: impl Read + Write + Send + Unpin + 'static,
    ) -> Result<Self, BoxError> {
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .max_header_list_size(MAX_HEADER_LIST_SIZE)
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_PATIENCE)
            .handshake(socket)
            .await?;
        let settled = async {
            while connection.current_max_send_streams() == 0 {
                tokio::select! {
                    _ = &mut connection => return Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
                    () = sleep(SETTINGS_POLL) => {}
                }
            }
            Ok(())
        };
        timeout(SETTINGS_PATIENCE, settled).await.map_err(io::Error::from)??;
        let limit = Arc::new(AtomicUsize::new(connection.current_max_send_streams()));
        let latest = limit.clone();
        tokio::spawn(poll_fn(move |cx| {
            latest.store(connection.current_max_send_streams(), Relaxed);
            Pin::new(&mut connection).poll(cx)
        }));
        Ok(Self { sender, places: Arc::default(), limit, opened: SystemTime::now() })
    }
}

impl<B: Payload> Stream<B> {
    pub fn send(
        &mut self,
        mut request: Request<B>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<B>>>> + use<B> {
        // HTTP/2 has no `Host`, and names the host in the target.
        if let Some(host) = request.headers_mut().remove(HOST)
            && let Ok(authority) = Authority::from_maybe_shared(host)
        {
            let mut parts = mem::take(request.uri_mut()).into_parts();
            parts.authority = Some(authority);
            *request.uri_mut() = Uri::from_parts(parts).expect("all three parts are present");
        }
        self.sender.try_send_request(request)
    }
}

/// A refused stream, or one above a GOAWAY's last id, was not processed (RFC 9113, 8.7).
///
/// hyper also passes a GOAWAY, whatever its id, to a stream that waits for room. Ours never do.
pub fn is_unprocessed(error: &hyper::Error) -> bool {
    error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let is_refused = error.is_reset() && error.reason() == Some(h2::Reason::REFUSED_STREAM);
        error.is_remote() && (is_refused || error.is_go_away())
    })
}
