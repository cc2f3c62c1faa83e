//! A worker's handler, which a reload replaces under its open connections.

use std::net::SocketAddr;
use std::sync::{Arc, PoisonError, RwLock};

use http::{Request, Response};
use hyper::body::Incoming;

use crate::logs::access::Entry;
use crate::serve::Handler;

pub struct Generation<H> {
    pub handler: H,
    pub logs_access: bool,
}

pub struct Reloadable<H>(Arc<RwLock<Arc<Generation<H>>>>);

impl<H> Reloadable<H> {
    pub fn new(generation: Generation<H>) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(generation))))
    }

    /// Requests that have begun end under the generation that they began with.
    pub fn replace(&self, generation: Generation<H>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(generation);
    }
}

impl<H> Clone for Reloadable<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Handler> Handler for Reloadable<H> {
    type Body = H::Body;

    async fn handle(&self, mut request: Request<Incoming>, peer: SocketAddr) -> Response<H::Body> {
        let generation = self.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        let entry = generation.logs_access.then(|| Entry::begin(&mut request));
        let response = generation.handler.handle(request, peer).await;
        if let Some(entry) = entry {
            entry.end(&response);
        }
        response
    }
}
