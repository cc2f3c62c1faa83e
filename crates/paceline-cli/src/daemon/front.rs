//! A worker's handler, which a reload replaces under its open connections.

use std::net::SocketAddr;
use std::sync::{Arc, PoisonError, RwLock};

use http::{Request, Response};
use hyper::body::Incoming;

use crate::logs::access::Entry;
use crate::serve::Handler;

pub struct Edition<H> {
    pub handler: H,
    pub logs_access: bool,
}

pub struct Front<H>(Arc<RwLock<Arc<Edition<H>>>>);

impl<H> Front<H> {
    pub fn new(edition: Edition<H>) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(edition))))
    }

    /// Requests that have begun end under the edition that they began with.
    pub fn replace(&self, edition: Edition<H>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(edition);
    }
}

impl<H> Clone for Front<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Handler> Handler for Front<H> {
    type Body = H::Body;

    async fn handle(&self, mut request: Request<Incoming>, peer: SocketAddr) -> Response<H::Body> {
        let edition = self.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        let entry = edition.logs_access.then(|| Entry::begin(&mut request));
        let response = edition.handler.handle(request, peer).await;
        if let Some(entry) = entry {
            entry.end(&response);
        }
        response
    }
}
