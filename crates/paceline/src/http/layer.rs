//! The tower face of the HTTP rules.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Request, Response};
use http_body::Body;
use paceline_core::Verdict;
use tower_layer::Layer;
use tower_service::Service;

use super::client::{Client, Target};
use super::exchange::Exchange;
use super::headers::KeptHeaders;
use super::replay::Replay;
use super::{
    BoxError, Error, ErrorKind, Provider, RequestBody, RequestOptions, ResponseBody, transport,
};
use crate::Line;
use crate::driver::drive;
use crate::throttle::Throttle;

/// Sends a tower HTTP client's requests through a [`Line`].
///
/// Put layers that sign requests inside this one, so that they run again for each attempt.
/// Put layers that follow redirects or retry outside it: a failed connect is taken as proof
/// that the request never ran.
///
/// ```
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use paceline::Line;
/// use paceline::http::{PaceLayer, Provider, RequestBody};
/// use tower::Layer;
///
/// type Body = RequestBody<http_body_util::Full<bytes::Bytes>>;
///
/// let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
/// let client = PaceLayer::new(Line::default()).provider(Provider::OpenAi).layer(client);
/// ```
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
    type Service = PaceService<S>;

    fn layer(&self, inner: S) -> PaceService<S> {
        PaceService {
            inner,
            line: Lease::Shared(self.line.clone()),
            provider: self.provider,
            was_called: false,
        }
    }
}

/// An HTTP client that waits its turn in a [`Line`] and retries what is safe to retry.
///
/// It is always ready and reserves nothing until its future is polled. The inner service's
/// readiness is awaited for each attempt, after the wait.
#[derive(Debug)]
pub struct PaceService<S> {
    inner: S,
    line: Lease,
    provider: Option<Provider>,
    was_called: bool,
}

impl<S: Clone> Clone for PaceService<S> {
    fn clone(&self) -> Self {
        let line = Lease::Shared(self.line.get().clone());
        Self { inner: self.inner.clone(), line, provider: self.provider, was_called: false }
    }
}

/// A call's hold on the line. A service that is called again and again counts its calls' holds
/// apart, so that threads do not contend for the line's own count.
#[derive(Clone, Debug)]
enum Lease {
    Shared(Line),
    Own(Arc<Line>),
}

impl Lease {
    #[inline]
    fn get(&self) -> &Line {
        match self {
            Self::Shared(line) => line,
            Self::Own(line) => line,
        }
    }
}

impl<S, B, R> Service<Request<B>> for PaceService<S>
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
        if let (Lease::Shared(line), true) = (&self.line, self.was_called) {
            self.line = Lease::Own(Arc::new(line.clone()));
        }
        self.was_called = true;
        boxed(|| self.start(request))
    }
}

/// Boxes a call's future. Allocating first lets it be built in place, where `Box::pin` would copy
/// all of it, though most is room for later states.
#[inline(always)]
fn boxed<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}

impl<S: Clone> PaceService<S> {
    #[inline(always)]
    fn start<B, R>(
        &self,
        request: Request<B>,
    ) -> impl Future<Output = Result<Response<ResponseBody<R>>, Error>> + use<S, B, R>
    where
        S: Service<Request<RequestBody<B>>, Response = Response<R>, Error: Into<BoxError>>,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
        R: Body<Data = Bytes> + Unpin,
    {
        let (line, provider, service) = (self.line.clone(), self.provider, self.inner.clone());
        let (head, body) = request.into_parts();
        let mut exchange = Exchange::new(Sender {
            service,
            head,
            headers: KeptHeaders::default(),
            body: Replay::new(body),
        });
        async move {
            let mut options = {
                let asked = exchange.client_mut().head.extensions.remove::<RequestOptions>();
                exchange.plan(provider, &asked.unwrap_or_default())
            };
            if exchange.counts_tokens() {
                // Boxed to keep its timer out of other calls' futures.
                Box::pin(exchange.estimate(line.get(), &mut options)).await?;
            }
            exchange.blackouts = exchange.client_mut().head.extensions.remove();
            let throttle = exchange.client_mut().head.extensions.remove::<Throttle>();
            let mut finished = drive(line.get(), &options, throttle.as_ref(), &mut exchange).await;
            if let (Some(slot), Some(response)) = (finished.slot.take(), exchange.response_mut()) {
                response.body_mut().hold_throttle(slot);
            }
            exchange.finish(&finished)
        }
    }
}

/// A request and the service that it is for.
struct Sender<S, B> {
    service: S,
    /// Without its headers, once it has been sent.
    head: Parts,
    headers: KeptHeaders,
    body: Replay<B>,
}

impl<S, B, R> Client for Sender<S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>, Error: Into<BoxError>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    R: Body<Data = Bytes> + Unpin,
{
    type Body = B;
    type Response = Response<ResponseBody<R>>;
    type Received = Response<R>;
    type Error = S::Error;

    #[inline]
    fn target(&self) -> Target<'_> {
        let Parts { method, uri, .. } = &self.head;
        Target {
            method,
            is_secure: uri.scheme() == Some(&Scheme::HTTPS),
            authority: uri.authority().map(Authority::as_str),
            path: uri.path(),
            query: uri.query(),
        }
    }

    fn path(&self) -> &str {
        self.head.uri.path()
    }

    fn headers(&self) -> Cow<'_, HeaderMap> {
        self.headers.view(&self.head.headers)
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.head.headers
    }

    fn replay(&self) -> &Replay<B> {
        &self.body
    }

    fn replay_mut(&mut self) -> &mut Replay<B> {
        &mut self.body
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.service.poll_ready(cx).map_err(Into::into)
    }

    #[inline]
    fn send(&mut self) -> impl Future<Output = Result<Response<R>, S::Error>> {
        let body = self.body.next_body();
        let (method, uri) = (self.head.method.clone(), self.head.uri.clone());
        let headers = self.headers.for_attempt(&mut self.head.headers);
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = uri;
        *request.version_mut() = self.head.version;
        *request.headers_mut() = headers;
        // An emptied map would still be allocated anew.
        if !self.head.extensions.is_empty() {
            *request.extensions_mut() = self.head.extensions.clone();
        }
        self.service.call(request)
    }

    #[inline]
    fn accept(received: Response<R>) -> Self::Response {
        received.map(ResponseBody::new)
    }

    fn sort(&self, error: S::Error) -> (ErrorKind, Verdict, BoxError) {
        let (error, has_host): (BoxError, _) = (error.into(), self.head.uri.host().is_some());
        let (kind, verdict) = transport::sort(&*error, has_host, self.body.upload_began());
        (kind, verdict, error)
    }

    fn was_redirected(&self, _: &Self::Response) -> bool {
        false
    }
}
