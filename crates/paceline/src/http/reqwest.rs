//! The reqwest face of the HTTP rules.

mod answer;
mod failure;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::{Extensions, HeaderMap};
use http_body::Body as _;
use paceline_core::{Class, Verdict};
use paceline_http::{Head, RefusalStatuses};
use reqwest::{Body, Request, Response, Url};
use reqwest_middleware::{Error as ChainError, Middleware, Next};

use self::failure::Failure;
use super::exchange::{self, Asked};
use super::memory::REQUEST_LIMIT;
use super::redirect::PayloadWatch;
use super::replay::Replay;
use super::sender::Sender;
use super::{BoxError, Error, ErrorKind, Provider, transport};
use crate::Line;

/// Sends a reqwest client's requests through a [`Line`], by the rules of [this module](super).
///
/// ```no_run
/// use paceline::{Line, http::{PaceMiddleware, RequestOptions}};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
///     .with(PaceMiddleware::new(Line::default()))
///     .build();
///
/// let models = client.get("http://localhost:8080/models").send().await?;
///
/// let repeatable = RequestOptions::default().repeatable(true);
/// let hits = client.post("http://localhost:8080/search").with_extension(repeatable).send().await?;
/// # Ok(()) }
/// ```
///
/// Middleware added after this one runs again for each attempt, so sign requests there. Its own
/// errors end the call. A reqwest timeout applies to each attempt. Middleware cannot see a
/// client's default headers, so put a credential on the request if it has a pace of its own.
///
/// A call that ends without a response is an [`Error`]: see [`Error::from_middleware`].
///
/// # Redirects
///
/// reqwest follows redirects within one attempt, so a POST may have run before the refusal or the
/// failed connect that ends it. A reply from another URL therefore counts as "may have run". So
/// does a failed connect, since reqwest does not say which hop failed, unless you call
/// [`without_redirects`](Self::without_redirects).
///
/// A redirect back to the same URL shows only in that reqwest lets go of the request's payload.
/// To watch for that, a POST or PATCH with a streamed body, or none, gets its `Content-Length` or
/// `Transfer-Encoding` here. Later middleware that replaces the body, or waits once it has the
/// response, looks like such a redirect, and one that keeps a copy of the request hides it. With
/// either, turn redirects off.
#[derive(Clone, Debug)]
pub struct PaceMiddleware {
    line: Line,
    provider: Option<Provider>,
    refusals: RefusalStatuses,
    may_redirect: bool,
}

impl PaceMiddleware {
    /// Middleware for one API. A line has one breaker, budget and ceiling, so give each API its own.
    pub fn new(line: Line) -> Self {
        Self { line, provider: None, refusals: RefusalStatuses::default(), may_redirect: true }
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

    /// Declares that the client follows no redirects. A failed connect then proves that the
    /// request never ran, so it is retried whatever the method.
    ///
    /// ```
    /// # use paceline::{Line, http::PaceMiddleware};
    /// let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
    /// let client = reqwest_middleware::ClientBuilder::new(client)
    ///     .with(PaceMiddleware::new(Line::default()).without_redirects())
    ///     .build();
    /// # Ok::<(), reqwest::Error>(())
    /// ```
    #[must_use]
    pub fn without_redirects(mut self) -> Self {
        self.may_redirect = false;
        self
    }
}

// Written out, since `async_trait` would hold the request twice over in the future.
impl Middleware for PaceMiddleware {
    fn handle<'this, 'extensions, 'next, 'future>(
        &'this self,
        mut request: Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> Pin<Box<dyn Future<Output = Result<Response, ChainError>> + Send + 'future>>
    where
        'this: 'future,
        'extensions: 'future,
        'next: 'future,
    {
        if !request.url().has_host() {
            // reqwest refuses it, with an error of its own.
            return next.run(request, extensions);
        }
        // A body in memory stays, since reqwest follows a 307 only with one of those.
        let stream = request.body_mut().take_if(|body| body.as_bytes().is_none());
        let asked = Asked::copy(extensions);
        let mut chain = Chain {
            template: request,
            stream: stream.map_or(Replay::Empty, Replay::new),
            is_streamed: false,
            became_get: false,
            extensions,
            next,
            may_redirect: self.may_redirect,
        };
        Box::pin(async move {
            let response =
                exchange::run(&self.line, self.provider, &self.refusals, asked, &mut chain).await;
            response.map_err(ChainError::middleware)
        })
    }
}

/// A request, and the later middleware and the client that it is for.
struct Chain<'a> {
    /// Without its body if that is a stream.
    template: Request,
    stream: Replay<Body>,
    is_streamed: bool,
    /// Whether the latest attempt followed a 301, 302 or 303.
    became_get: bool,
    extensions: &'a mut Extensions,
    next: Next<'a>,
    may_redirect: bool,
}

impl paceline_http::Request for Chain<'_> {
    #[inline]
    fn head(&self) -> Head<'_> {
        let url = self.template.url();
        Head {
            method: self.template.method(),
            is_secure: url.scheme() == "https",
            authority: Some(url.authority()),
            path: url.path(),
            query: url.query(),
            headers: self.template.headers(),
        }
    }

    fn inspect_body<T>(&self, look: impl FnOnce(Option<&[u8]>) -> T) -> T {
        match self.template.body() {
            Some(body) => look(body.as_bytes().filter(|bytes| bytes.len() <= REQUEST_LIMIT)),
            None => self.stream.inspect(look),
        }
    }
}

impl Sender for Chain<'_> {
    type Body = Body;
    type Response = Response;
    type Received = Response;
    type Error = ChainError;

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.template.headers_mut()
    }

    fn replay(&self) -> &Replay<Body> {
        &self.stream
    }

    fn replay_mut(&mut self) -> &mut Replay<Body> {
        &mut self.stream
    }

    fn inspect_start<T>(&self, look: impl FnOnce(&[u8], Option<u64>) -> T) -> T {
        match self.template.body().and_then(Body::as_bytes) {
            Some(body) => look(body, Some(body.len() as u64)),
            None => self.stream.inspect_start(look),
        }
    }

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn send(&mut self) -> impl Future<Output = Result<Response, ChainError>> {
        let mut request = self.template.try_clone().expect("the template holds no stream");
        let stream = self.stream.next_body();
        self.is_streamed = !stream.is_end_stream();
        if self.is_streamed {
            *request.body_mut() = Some(Body::wrap(stream));
        }
        let is_watched = self.may_redirect && !request.method().is_idempotent();
        let payload = is_watched.then(|| PayloadWatch::new(&mut request));
        let mut response = self.next.clone().run(request, self.extensions);
        let became_get = &mut self.became_get;
        poll_fn(move |cx| {
            // Before the poll, since the one that ends the attempt drops the payload too.
            *became_get = payload.as_ref().is_some_and(PayloadWatch::is_gone);
            response.as_mut().poll(cx)
        })
    }

    fn accept(received: Response) -> Response {
        received
    }

    fn sort(&self, error: ChainError) -> (ErrorKind, Verdict, BoxError) {
        let (kind, verdict) = self.judge(&error);
        (kind, verdict, Box::new(Failure(error)))
    }

    fn was_redirected(&self, response: &Response) -> bool {
        self.became_get || self.may_redirect && !is_same_target(response.url(), self.template.url())
    }
}

/// A fragment is never sent, and reqwest drops it from the response's URL.
fn is_same_target(one: &Url, other: &Url) -> bool {
    one.as_str().split('#').next() == other.as_str().split('#').next()
}

impl Chain<'_> {
    fn judge(&self, error: &ChainError) -> (ErrorKind, Verdict) {
        let upload_began = self.stream.upload_began();
        let permanent = Verdict::new(Class::Permanent);
        let error = match error {
            ChainError::Reqwest(error) => error,
            ChainError::Middleware(error) => {
                let inner = error.downcast_ref::<Error>();
                return inner.map_or((ErrorKind::Broken, permanent), |inner| {
                    transport::sort(inner, true, false)
                });
            }
        };
        let (kind, mut verdict) = sort_reqwest_error(error, upload_began);
        // Only a stream that was never read proves that no earlier hop took the request.
        verdict.may_have_run |= self.may_redirect && (upload_began || !self.is_streamed);
        (kind, verdict)
    }
}

pub(crate) fn sort_reqwest_error(
    error: &reqwest::Error,
    upload_began: bool,
) -> (ErrorKind, Verdict) {
    let permanent = Verdict::new(Class::Permanent);
    if error.is_builder() {
        (ErrorKind::Connect, permanent.never_ran())
    } else if error.is_redirect() {
        (ErrorKind::Broken, permanent)
    } else if error.is_timeout() && !error.is_connect() {
        (ErrorKind::TimedOut, Verdict::new(Class::TimedOut))
    } else {
        transport::sort(error, true, upload_began)
    }
}
