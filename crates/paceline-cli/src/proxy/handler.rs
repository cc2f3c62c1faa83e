//! Finds the upstream that a request to the proxy is for.

use std::net::SocketAddr;
use std::sync::Arc;

use http::{Request, Response};
use http_body_util::Either;
use hyper::body::Incoming;

use super::{Answer, Forwarder, Route};
use crate::routing::Mounts;
use crate::serve::{Guard, Handler};

/// One thread's handler, with that thread's connections.
pub struct Worker {
    guard: Guard,
    forwarders: Mounts<Forwarder>,
}

impl Worker {
    pub fn new(guard: Guard, routes: &[Arc<Route>]) -> Self {
        let mounted = |route: &Arc<Route>| (route.to.mount.clone(), Forwarder::new(route.clone()));
        Self { guard, forwarders: routes.iter().map(mounted).collect() }
    }
}

impl Handler for Worker {
    type Body = Answer;

    async fn handle(&self, request: Request<Incoming>, _: SocketAddr) -> Response<Answer> {
        let allowed = self.guard.check(request.headers());
        match allowed.and_then(|()| self.forwarders.find(request.uri().path())) {
            Ok(forwarder) => forwarder.forward(request).await,
            Err(problem) => problem.into_response().map(Either::Right),
        }
    }
}
