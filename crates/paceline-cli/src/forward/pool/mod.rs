//! One worker's connections to one upstream.
//!
//! Only the worker's thread takes the locks here, so nothing waits for them.

mod exclusive;
mod free;
mod multiplexed;

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::UPGRADE;
use http::{Request, Response};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tower::Service;

use self::exclusive::Exclusive;
use self::free::Free;
use self::multiplexed::{Multiplexed, Stream};
use super::connect::{Connector, Protocols};
use crate::serve::{BoxError, Forwarding};

/// Under the few seconds after which application servers close an idle connection. A request that
/// crosses that close cannot be told from one that ran.
const UNREPEATABLE_IDLE_TIME: Duration = Duration::from_secs(4);
/// After a pause this long, the upstream's close may have arrived and not yet been read.
const PAUSE: Duration = Duration::from_millis(100);
/// Sweeps in the time that a connection may be idle.
const SWEEPS: u32 = 6;

/// What a [`Client`] can send.
pub trait Payload: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static {}
impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static> Payload for B {}

/// Sends requests to its connector's upstream. Clones share their connections.
///
/// A request moves to another connection only if hyper hands it back untouched.
pub struct Client<B>(Arc<Pool<B>>);

struct Pool<B> {
    connector: Connector,
    max_idle_time: Duration,
    free: Mutex<Free<B>>,
    /// Whether the latest connection spoke HTTP/2. Calls then share the making of the next.
    multiplexes: AtomicBool,
    opening: tokio::sync::Mutex<()>,
    sweeper: Once,
}

enum Connection<B> {
    Http1(Exclusive<B>),
    Http2(Stream<B>),
}

/// A response's body, which keeps its place on an HTTP/2 connection.
#[derive(Debug)]
pub struct Download {
    body: Incoming,
    _stream: Option<Arc<()>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The library takes this kind of error as proof that the request never ran.
fn never_left(cause: impl Into<BoxError>) -> BoxError {
    io::Error::new(io::ErrorKind::ConnectionRefused, cause).into()
}

impl<B> Client<B> {
    pub(super) fn new(connector: Connector, max_idle_time: Duration) -> Self {
        Self(Arc::new(Pool {
            connector,
            max_idle_time,
            free: Mutex::new(Free::default()),
            multiplexes: AtomicBool::new(false),
            opening: tokio::sync::Mutex::new(()),
            sweeper: Once::new(),
        }))
    }
}

impl<B> Clone for Client<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Payload> Service<Request<B>> for Client<B> {
    type Response = Response<Download>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let client = self.clone();
        Box::pin(async move {
            let attempt = Forwarding::begin();
            let mut may_have_run = false;
            let result = client.send(request, &mut may_have_run).await;
            attempt.finish();
            result.map_err(|error| if may_have_run { error } else { never_left(error) })
        })
    }
}

impl<B: Payload> Client<B> {
    /// Tries to open a connection, for the next request to use.
    pub async fn warm_up(&self) {
        if let Ok(Connection::Http1(connection)) = self.0.connect(Protocols::Any).await {
            connection.release();
            tokio::task::yield_now().await;
        }
    }

    /// Whenever this fails or is dropped, `may_have_run` says whether the upstream may have acted.
    pub async fn send(
        &self,
        mut request: Request<B>,
        may_have_run: &mut bool,
    ) -> Result<Response<Download>, BoxError> {
        let pool = &self.0;
        let upgrades = request.headers().contains_key(UPGRADE);
        let protocols = if upgrades { Protocols::Http1 } else { Protocols::Any };
        let max_idle_time = match request.method().is_idempotent() {
            true => pool.max_idle_time,
            false => pool.max_idle_time.min(UNREPEATABLE_IDLE_TIME),
        };
        // Each further turn has used up a pooled connection, so the loop ends.
        loop {
            let pooled = lock(&pool.free).take(protocols, max_idle_time, SystemTime::now());
            let (connection, is_new) = match pooled {
                Some((connection, idle)) => {
                    if idle > PAUSE {
                        tokio::task::yield_now().await;
                    }
                    (connection, false)
                }
                None => Box::pin(pool.open(protocols, max_idle_time)).await?,
            };
            *may_have_run = true;
            let (result, _stream) = match connection {
                Connection::Http1(it) => (it.send(request, &pool.connector).await, None),
                Connection::Http2(mut it) => (it.send(request).await, Some(it.place)),
            };
            let mut failure = match result {
                Ok(response) => return Ok(response.map(|body| Download { body, _stream })),
                Err(failure) => failure,
            };
            let unsent = failure.take_message();
            *may_have_run = unsent.is_none() && !multiplexed::is_unprocessed(failure.error());
            request = match unsent {
                Some(unsent) if !is_new => exclusive::as_it_came(unsent, &pool.connector),
                _ => return Err(failure.into_error().into()),
            };
        }
    }
}

impl<B: Payload> Pool<B> {
    /// For a call that found no connection free. Also says whether the result is new.
    async fn open(
        self: &Arc<Self>,
        protocols: Protocols,
        max_idle_time: Duration,
    ) -> Result<(Connection<B>, bool), BoxError> {
        let mut turn = None;
        if matches!(protocols, Protocols::Any) && self.multiplexes.load(Relaxed) {
            turn = Some(self.opening.lock().await);
            let opened = lock(&self.free).take(protocols, max_idle_time, SystemTime::now());
            if let Some((connection, _)) = opened {
                return Ok((connection, false));
            }
        }
        // If the last to try has failed, the rest must not wait to fail one by one.
        let _turn = turn.filter(|_| self.multiplexes.load(Relaxed));
        let connection = self.connect(protocols).await;
        self.multiplexes.store(matches!(connection, Ok(Connection::Http2(_))), Relaxed);
        Ok((connection?, true))
    }

    async fn connect(self: &Arc<Self>, protocols: Protocols) -> Result<Connection<B>, BoxError> {
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self)))));
        let (socket, is_http2) = self.connector.connect(protocols).await?;
        if !is_http2 {
            return Ok(Connection::Http1(Exclusive::open(socket, Arc::downgrade(self)).await?));
        }
        let connection = Multiplexed::open(socket).await?;
        Ok(Connection::Http2(lock(&self.free).share(connection)))
    }
}

async fn sweep<B>(pool: Weak<Pool<B>>) {
    while let Some(period) = pool.upgrade().map(|pool| {
        lock(&pool.free).sweep(pool.max_idle_time, SystemTime::now());
        pool.max_idle_time / SWEEPS
    }) {
        tokio::time::sleep(period).await;
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests;
