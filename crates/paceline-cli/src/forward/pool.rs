//! One worker's connections to one upstream.
//!
//! Each HTTP/1 connection has a task, which puts it back in the pool as soon as it is free. Only
//! the worker's thread takes the locks here, so nothing waits for them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, UPGRADE};
use http::uri::Authority;
use http::{Request, Response, Uri};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioExecutor;
use tower::Service;

use super::connect::{Connector, Protocols, Stream};
use crate::serve::{BoxError, Forwarding};

/// Idle time is counted in sweeps, so that no request reads the clock or sets a timer.
const MAX_IDLE_SWEEPS: u32 = 6;
/// Enough for a thousand busy clients not to reconnect. Past it, the longest idle is closed.
const MAX_IDLE: usize = 1024;

/// What a [`Client`] can send.
pub trait Payload: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static {}
impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static> Payload for B {}

/// Sends requests to its connector's upstream. Clones share their connections.
///
/// A request moves to another connection only if hyper hands it back untouched.
pub struct Client<B>(Arc<Pool<B>>);

struct Pool<B> {
    connector: Connector,
    sweep_interval: Duration,
    free: Mutex<Free<B>>,
    sweeper: Once,
}

/// Connections that can take a request, each with the sweep in which it was last used.
struct Free<B> {
    /// The most recently used is last, and goes first: it is the least likely to have been closed.
    http1: VecDeque<(Exclusive<B>, u64)>,
    http2: Option<(http2::SendRequest<B>, u64)>,
    sweeps: u64,
}

/// An HTTP/1 connection. Dropping it while idle closes it.
struct Exclusive<B> {
    sender: http1::SendRequest<B>,
    /// Where `sender` waits during an exchange, for the connection's task to find.
    busy: Arc<Mutex<Option<http1::SendRequest<B>>>>,
}

enum Connection<B> {
    Http1(Exclusive<B>),
    Http2(http2::SendRequest<B>),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The library takes this kind of error as proof that the request never left.
fn never_left(cause: impl Into<BoxError>) -> BoxError {
    io::Error::new(io::ErrorKind::ConnectionRefused, cause).into()
}

impl<B> Client<B> {
    pub(super) fn new(connector: Connector, max_idle_time: Duration) -> Self {
        let free = Mutex::new(Free { http1: VecDeque::new(), http2: None, sweeps: 0 });
        let sweep_interval = max_idle_time / MAX_IDLE_SWEEPS;
        Self(Arc::new(Pool { connector, sweep_interval, free, sweeper: Once::new() }))
    }
}

impl<B> Clone for Client<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Payload> Service<Request<B>> for Client<B> {
    type Response = Response<Incoming>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let client = self.clone();
        Box::pin(async move {
            let attempt = Forwarding::begin();
            let mut has_left = false;
            let result = client.send(request, &mut has_left).await;
            attempt.finish();
            result.map_err(|error| if has_left { error } else { never_left(error) })
        })
    }
}

impl<B: Payload> Client<B> {
    /// Tries to open a connection, for the next request to use.
    pub async fn warm_up(&self) {
        if let Ok(Connection::Http1(Exclusive { sender, busy })) =
            self.0.connect(Protocols::Any).await
        {
            // Its task has yet to run, and will put it in the pool.
            *lock(&busy) = Some(sender);
            tokio::task::yield_now().await;
        }
    }

    /// Whenever this fails or is dropped, `has_left` says whether the upstream may have the request.
    pub async fn send(
        &self,
        mut request: Request<B>,
        has_left: &mut bool,
    ) -> Result<Response<Incoming>, BoxError> {
        let pool = &self.0;
        let upgrades = request.headers().contains_key(UPGRADE);
        let protocols = if upgrades { Protocols::Http1 } else { Protocols::Any };
        // Each further turn has used up a pooled connection, so the loop ends.
        loop {
            let pooled = lock(&pool.free).take(protocols);
            let is_new = pooled.is_none();
            let connection = match pooled {
                Some(connection) => connection,
                None => Box::pin(pool.connect(protocols)).await?,
            };
            *has_left = true;
            let result = match connection {
                Connection::Http1(connection) => pool.send_http1(connection, request).await,
                Connection::Http2(mut sender) => {
                    sender.try_send_request(with_host_as_authority(request)).await
                }
            };
            let mut failure = match result {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let unsent = failure.take_message();
            *has_left = unsent.is_none();
            request = match unsent {
                Some(unsent) if !is_new => pool.with_absolute_target(unsent),
                _ => return Err(failure.into_error().into()),
            };
        }
    }
}

impl<B: Payload> Pool<B> {
    fn send_http1(
        &self,
        Exclusive { mut sender, busy }: Exclusive<B>,
        mut request: Request<B>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<B>>>> + use<B> {
        request.headers_mut().entry(HOST).or_insert_with(|| self.connector.host().clone());
        if self.connector.needs_absolute_targets() {
            self.connector.authorize(request.headers_mut());
        } else {
            let target = mem::take(request.uri_mut()).into_parts().path_and_query;
            *request.uri_mut() = target.map(Uri::from).unwrap_or_default();
        }
        let mut busy = lock(&busy);
        let response = sender.try_send_request(request);
        *busy = Some(sender);
        response
    }

    /// Undoes [`Self::send_http1`]'s change of target, since the next connection may speak HTTP/2.
    fn with_absolute_target(&self, mut request: Request<B>) -> Request<B> {
        if request.uri().authority().is_some() {
            if let Some(Ok(host)) = request.uri().authority().map(|it| it.as_str().try_into()) {
                request.headers_mut().entry(HOST).or_insert(host);
            }
            return request;
        }
        let mut parts = self.connector.origin().clone().into_parts();
        parts.path_and_query = request.uri().path_and_query().cloned().or(parts.path_and_query);
        *request.uri_mut() = Uri::from_parts(parts).expect("all three parts are present");
        request
    }

    async fn connect(self: &Arc<Self>, protocols: Protocols) -> Result<Connection<B>, BoxError> {
        self.sweeper
            .call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self), self.sweep_interval))));
        let (stream, is_http2) = self.connector.connect(protocols).await?;
        if !is_http2 {
            let (sender, connection) = http1::handshake(stream).await?;
            let busy = Arc::default();
            tokio::spawn(drive(connection, Arc::clone(&busy), Arc::downgrade(self)));
            return Ok(Connection::Http1(Exclusive { sender, busy }));
        }
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        let mut free = lock(&self.free);
        // Of those that were opened together, the others close after their one request.
        if free.http2.as_ref().is_none_or(|(shared, _)| shared.is_closed()) {
            free.http2 = Some((sender.clone(), free.sweeps));
        }
        Ok(Connection::Http2(sender))
    }
}

/// HTTP/2 has no `Host`, and names the host in the target.
fn with_host_as_authority<B>(mut request: Request<B>) -> Request<B> {
    if let Some(host) = request.headers_mut().remove(HOST)
        && let Ok(authority) = Authority::from_maybe_shared(host)
    {
        let mut parts = mem::take(request.uri_mut()).into_parts();
        parts.authority = Some(authority);
        *request.uri_mut() = Uri::from_parts(parts).expect("all three parts are present");
    }
    request
}

impl<B> Free<B> {
    fn take(&mut self, protocols: Protocols) -> Option<Connection<B>> {
        if let (Some((sender, used)), Protocols::Any) = (&mut self.http2, protocols)
            && !sender.is_closed()
        {
            *used = self.sweeps;
            return Some(Connection::Http2(sender.clone()));
        }
        loop {
            let (connection, _) = self.http1.pop_back()?;
            if connection.sender.is_ready() {
                return Some(Connection::Http1(connection));
            }
        }
    }

    fn put(&mut self, connection: Exclusive<B>) {
        if self.http1.len() == MAX_IDLE {
            self.http1.pop_front();
        }
        self.http1.push_back((connection, self.sweeps));
    }

    /// Streams that are running on an HTTP/2 connection keep it open until they end.
    fn sweep(&mut self) {
        self.sweeps += 1;
        let is_recent = |used: u64| self.sweeps - used < u64::from(MAX_IDLE_SWEEPS);
        self.http1.retain(|(idle, used)| is_recent(*used) && !idle.sender.is_closed());
        self.http2.take_if(|(sender, used)| !is_recent(*used) || sender.is_closed());
    }
}

/// Runs a connection until it closes or is upgraded. Its errors reach the request or the body.
fn drive<B: Payload>(
    connection: http1::Connection<Stream, B>,
    busy: Arc<Mutex<Option<http1::SendRequest<B>>>>,
    pool: Weak<Pool<B>>,
) -> impl Future<Output = ()> {
    let mut connection = connection.with_upgrades();
    poll_fn(move |cx| {
        if Pin::new(&mut connection).poll(cx).is_ready() {
            return Poll::Ready(());
        }
        let freed = lock(&busy).take_if(|sender| sender.is_ready());
        if let Some(sender) = freed
            && let Some(pool) = pool.upgrade()
        {
            lock(&pool.free).put(Exclusive { sender, busy: busy.clone() });
        }
        Poll::Pending
    })
}

async fn sweep<B>(pool: Weak<Pool<B>>, period: Duration) {
    let mut interval = tokio::time::interval(period);
    interval.reset();
    loop {
        interval.tick().await;
        let Some(pool) = pool.upgrade() else { return };
        lock(&pool.free).sweep();
    }
}

#[cfg(test)]
mod tests;
