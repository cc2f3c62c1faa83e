//! The tower face of the HTTP rules.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Request, Response};
use http_body::Body;
use paceline_core::Verdict;
use paceline_http::{Head, RefusalStatuses};
use tower_layer::Layer;
use tower_service::Service;

use super::exchange::{self, Asked};
use super::replay::Replay;
use super::sender::Sender;
use super::{BoxError, Error, ErrorKind, Provider, RequestBody, ResponseBody, transport};
use crate::Line;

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
    refusals: RefusalStatuses,
}

impl PaceLayer {
    /// A layer for one API.
    ///
    /// The pace is learned for each origin and credential apart, but a line has one breaker, one
    /// retry budget and one ceiling, so give each API its own.
    pub fn new(line: Line) -> Self {
        Self { line, provider: None, refusals: RefusalStatuses::default() }
    }

    /// Reads replies as this provider means them. By default the request's host decides.
    #[must_use]
    pub fn provider(mut self, provider: Provider) -> Self {
        self.provider = Some(provider);
        self
    }

    /// Gives your word that the server answers with these statuses only to refuse a request for
    /// rate, without running it. They are then read as a 429 is, so even a POST is sent again.
    /// A status that is not a 4xx or a 5xx is ignored.
    #[must_use]
    pub fn refusal_status(mut self, statuses: impl IntoIterator<Item = http::StatusCode>) -> Self {
        self.refusals = statuses.into_iter().collect();
        self
    }
}

impl<S> Layer<S> for PaceLayer {
    type Service = PaceService<S>;

    fn layer(&self, inner: S) -> PaceService<S> {
        PaceService { inner, layer: self.clone() }
    }
}

/// An HTTP client that waits in a [`Line`] and retries what is safe to retry.
///
/// It is always ready and reserves nothing until its future is polled. The inner service's
/// readiness is awaited for each attempt, after the wait.
#[derive(Clone, Debug)]
pub struct PaceService<S> {
    inner: S,
    layer: PaceLayer,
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
        let (PaceLayer { line, provider, refusals }, service) =
            (self.layer.clone(), self.inner.clone());
        let (mut head, body) = request.into_parts();
        let asked = Asked::take(&mut head.extensions);
        let mut sender = ToService { service, head, body: Replay::new(body) };
        Box::pin(async move { exchange::run(&line, provider, &refusals, asked, &mut sender).await })
    }
}

/// A request and the service that it is for.
struct ToService<S, B> {
    service: S,
    head: Parts,
    body: Replay<B>,
}

impl<S, B> paceline_http::Request for ToService<S, B> {
    #[inline]
    fn head(&self) -> Head<'_> {
        let Parts { method, uri, headers, .. } = &self.head;
        Head {
            method,
            is_secure: uri.scheme() == Some(&Scheme::HTTPS),
            authority: uri.authority().map(Authority::as_str),
            path: uri.path(),
            query: uri.query(),
            headers,
        }
    }

    fn inspect_body<T>(&self, look: impl FnOnce(Option<&[u8]>) -> T) -> T {
        self.body.inspect(look)
    }
}

impl<S, B, R> Sender for ToService<S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>, Error: Into<BoxError>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    R: Body<Data = Bytes> + Unpin,
{
    type Body = B;
    type Response = Response<ResponseBody<R>>;
    type Received = Response<R>;
    type Error = S::Error;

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
        self.service.call(Request::from_parts(self.head.clone(), self.body.next_body()))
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
