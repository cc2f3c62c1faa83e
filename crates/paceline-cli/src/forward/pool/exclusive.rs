//! An HTTP/1 connection. Its task puts it back in the pool as soon as it is free.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::time::SystemTime;

use http::header::HOST;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use hyper::rt::{Read, Write};

use super::{Payload, Pool, lock};
use crate::forward::Connector;

/// hyper's own 100 is fewer than a page that sets many cookies has.
const MAX_HEADERS: usize = 256;

/// Dropping it while idle closes it.
pub struct Exclusive<B> {
    sender: http1::SendRequest<B>,
    /// Where `sender` waits during an exchange, for the connection's task to find.
    busy: Arc<Mutex<Option<http1::SendRequest<B>>>>,
    pub opened: SystemTime,
}

impl<B> Exclusive<B> {
    pub fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    /// Leaves a new connection for its task to put in the pool.
    pub fn release(self) {
        *lock(&self.busy) = Some(self.sender);
    }
}

impl<B: Payload> Exclusive<B> {
    pub(super) async fn open(
        socket: impl Read + Write + Send + Unpin + 'static,
        pool: Weak<Pool<B>>,
    ) -> hyper::Result<Self> {
        let (sender, connection) =
            http1::Builder::new().max_headers(MAX_HEADERS).handshake(socket).await?;
        let this = Self { sender, busy: Arc::default(), opened: SystemTime::now() };
        let (mut connection, busy, opened) =
            (connection.with_upgrades(), this.busy.clone(), this.opened);
        // Runs until it closes or is upgraded. Its errors reach the request or the body.
        tokio::spawn(poll_fn(move |cx| {
            if Pin::new(&mut connection).poll(cx).is_ready() {
                return Poll::Ready(());
            }
            let freed = lock(&busy).take_if(|sender| sender.is_ready());
            if let Some(sender) = freed
                && let Some(pool) = pool.upgrade()
            {
                lock(&pool.free).put(Self { sender, busy: busy.clone(), opened });
            }
            Poll::Pending
        }));
        Ok(this)
    }

    pub fn send(
        self,
        mut request: Request<B>,
        connector: &Connector,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<B>>>> + use<B> {
        request.headers_mut().entry(HOST).or_insert_with(|| connector.host().clone());
        if connector.needs_absolute_targets() {
            connector.authorize(request.headers_mut());
        } else {
            let target = mem::take(request.uri_mut()).into_parts().path_and_query;
            *request.uri_mut() = target.map(Uri::from).unwrap_or_default();
        }
        let Self { mut sender, busy, .. } = self;
        let mut busy = lock(&busy);
        let response = sender.try_send_request(request);
        *busy = Some(sender);
        response
    }
}

/// Undoes what either protocol did to an unsent request, since the next connection may speak the other.
pub fn as_it_came<B>(mut request: Request<B>, connector: &Connector) -> Request<B> {
    if let Some(Ok(host)) = request.uri().authority().map(|it| it.as_str().try_into()) {
        request.headers_mut().entry(HOST).or_insert(host);
    }
    let mut parts = connector.origin().clone().into_parts();
    parts.path_and_query = request.uri().path_and_query().cloned().or(parts.path_and_query);
    *request.uri_mut() = Uri::from_parts(parts).expect("all three parts are present");
    request
}
