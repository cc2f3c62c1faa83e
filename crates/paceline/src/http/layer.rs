//! The tower face of the HTTP rules.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::{BoxError, Error, Provider, RequestBody, ResponseBody, exchange};
use crate::Line;

/// Sends a tower HTTP client's requests through a [`Line`].
///
/// Put layers that sign requests inside this one, so that they run again for each attempt.
/// Put layers that follow redirects or retry outside it: a failed connect is taken as proof
/// that the request never ran.
#[derive(Clone, Debug)]
pub struct PaceLayer {
    line: Line,
    provider: Option<Provider>,
}

impl PaceLayer {
    /// A layer for one API.
    ///
    /// The pace is learned for each origin and credential apart, but a line has one breaker, one
    /// retry budget and one ceiling, so give each API its own.
    pub fn new(line: Line) -> Self {
        Self { line, provider: None }
    }

    /// Reads replies as this provider means them. By default the request's host decides.
    #[must_use]
    pub fn provider(mut self, provider: Provider) -> Self {
        self.provider = Some(provider);
        self
    }
}

impl<S> Layer<S> for PaceLayer {
    type Service = Pace<S>;

    fn layer(&self, inner: S) -> Pace<S> {
        Pace { inner, layer: self.clone() }
    }
}

/// An HTTP client that waits its turn in a [`Line`] and retries what is safe to retry.
///
/// It is always ready and reserves nothing until its future is polled. The inner service's
/// readiness is awaited for each attempt, after the wait.
#[derive(Clone, Debug)]
pub struct Pace<S> {
    inner: S,
    layer: PaceLayer,
}

impl<S, B, R> Service<Request<B>> for Pace<S>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
    R: Body<Data = Bytes, Error: Send> + Unpin + Send + 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let PaceLayer { line, provider } = self.layer.clone();
        Box::pin(exchange::send(line, provider, self.inner.clone(), request))
    }
}
