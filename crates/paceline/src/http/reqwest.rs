//! The reqwest face of the HTTP rules.

use std::error::Error as StdError;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};

use http::{Extensions, Uri};
use http_body::Body as _;
use paceline_core::{Class, Verdict};
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{Error as ChainError, Middleware, Next};
use tokio::sync::Mutex;
use tower_service::Service;

use super::recording::REQUEST_LIMIT;
use super::{Error, ErrorKind, Outcome, Provider, RequestBody, RequestOptions};
use super::{exchange, transport};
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
/// let repeatable = RequestOptions { repeatable: Some(true), ..RequestOptions::default() };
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
/// [`without_redirects`](Self::without_redirects). A redirect back to the very same URL cannot be
/// seen at all: turn redirects off for a server that answers a POST that way.
#[derive(Clone, Debug)]
pub struct PaceMiddleware {
    line: Line,
    provider: Option<Provider>,
    may_redirect: bool,
}

impl PaceMiddleware {
    /// Middleware for one API. A line has one breaker, budget and ceiling, so give each API its own.
    pub fn new(line: Line) -> Self {
        Self { line, provider: None, may_redirect: true }
    }

    /// Reads replies as this provider means them. By default the request's host decides.
    #[must_use]
    pub fn provider(mut self, provider: Provider) -> Self {
        self.provider = Some(provider);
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

#[async_trait::async_trait]
impl Middleware for PaceMiddleware {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, ChainError> {
        let Ok(uri) = request.url().as_str().parse::<Uri>() else {
            // reqwest refuses it for the same reason, with an error of its own.
            return next.run(request, extensions).await;
        };
        let provider =
            self.provider.unwrap_or_else(|| Provider::for_host(uri.host().unwrap_or("")));

        let mut paced = http::Request::new(take_recorded_body(&mut request, provider));
        *paced.method_mut() = request.method().clone();
        *paced.uri_mut() = uri;
        *paced.headers_mut() = mem::take(request.headers_mut());
        if let Some(&options) = extensions.get::<RequestOptions>() {
            paced.extensions_mut().insert(options);
        }

        let extensions = Mutex::new(extensions);
        let chain = Chain { template: request, extensions, next, may_redirect: self.may_redirect };
        let sent = exchange::send(self.line.clone(), Some(provider), &chain, paced).await;
        let mut response = sent.map_err(ChainError::middleware)?;
        if response.extensions().get::<Outcome>().is_some_and(|outcome| outcome.attempts == 0) {
            // It only marked a redirect.
            response.extensions_mut().remove::<Outcome>();
        }
        Ok(response.map(Body::wrap).into())
    }
}

/// Takes a stream out of the request, to be recorded as it is sent. A body in memory stays, since
/// reqwest follows a 307 only with one of those, and is shared only if a preset may read it.
fn take_recorded_body(request: &mut Request, provider: Provider) -> Body {
    let Some(body) = request.body() else { return Body::default() };
    let recorded = match body.as_bytes() {
        None => request.body_mut().take(),
        Some(bytes) if provider == Provider::Generic || bytes.len() > REQUEST_LIMIT => None,
        Some(_) => request.try_clone().and_then(|mut copy| copy.body_mut().take()),
    };
    recorded.unwrap_or_default()
}

/// The later middleware and the client, as a service.
struct Chain<'a> {
    /// The request without its headers, and without its body if that is a stream.
    template: Request,
    /// Lent to one attempt at a time.
    extensions: Mutex<&'a mut Extensions>,
    next: Next<'a>,
    may_redirect: bool,
}

impl<'a> Service<http::Request<RequestBody<Body>>> for &'a Chain<'_> {
    type Response = http::Response<Body>;
    type Error = Failure;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Failure>> + Send + 'a>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, paced: http::Request<RequestBody<Body>>) -> Self::Future {
        Box::pin(self.attempt(paced))
    }
}

impl Chain<'_> {
    async fn attempt(
        &self,
        paced: http::Request<RequestBody<Body>>,
    ) -> Result<http::Response<Body>, Failure> {
        let (head, mut body) = paced.into_parts();
        let mut request = self.template.try_clone().expect("the template holds no stream");
        *request.headers_mut() = head.headers;
        let is_streamed = request.body().is_none() && !body.is_end_stream();
        if is_streamed {
            *request.body_mut() = Some(Body::wrap(body));
        } else {
            // Reading the shared copy is what records it for the preset.
            while poll_fn(|cx| Pin::new(&mut body).poll_frame(cx).map(|frame| frame.is_some()))
                .await
                && !body.is_end_stream()
            {}
        }

        let mut extensions = self.extensions.lock().await;
        match self.next.clone().run(request, &mut extensions).await {
            Ok(response) => Ok(self.convert(response)),
            Err(error) => Err(Failure { error, is_streamed, may_redirect: self.may_redirect }),
        }
    }

    fn convert(&self, response: Response) -> http::Response<Body> {
        let url = response.url().clone();
        let was_redirected = self.may_redirect && !is_same_target(&url, self.template.url());
        let mut response = http::Response::from(response);
        if was_redirected {
            response.extensions_mut().get_or_insert_default::<Outcome>().may_have_run = true;
        }
        // The URL survives in an extension that only a builder can add.
        let mut builder = http::Response::builder();
        if let Some(extensions) = builder.extensions_mut() {
            mem::swap(extensions, response.extensions_mut());
        }
        if let Some(extensions) = builder.url(url).extensions_mut() {
            mem::swap(extensions, response.extensions_mut());
        }
        response
    }
}

/// A fragment is never sent, and reqwest drops it from the response's URL.
fn is_same_target(one: &Url, other: &Url) -> bool {
    one.as_str().split('#').next() == other.as_str().split('#').next()
}

/// An attempt's error, with what is needed to tell whether it may have run.
#[derive(Debug)]
pub(super) struct Failure {
    error: ChainError,
    is_streamed: bool,
    may_redirect: bool,
}

impl Failure {
    pub(super) fn sort(&self, uri: &Uri, upload_began: bool) -> (ErrorKind, Verdict) {
        let permanent = Verdict::new(Class::Permanent);
        let error = match &self.error {
            ChainError::Reqwest(error) => error,
            ChainError::Middleware(error) => {
                let inner = error.downcast_ref::<Error>();
                return inner.map_or((ErrorKind::Broken, permanent), |inner| {
                    transport::sort(inner, uri, false)
                });
            }
        };
        let (kind, mut verdict) = if error.is_builder() {
            (ErrorKind::Connect, permanent.never_ran())
        } else if error.is_redirect() {
            (ErrorKind::Broken, permanent)
        } else if error.is_timeout() && !error.is_connect() {
            (ErrorKind::TimedOut, Verdict::new(Class::TimedOut))
        } else {
            transport::sort(error, uri, self.is_streamed && upload_began)
        };
        // Only a stream that was never read proves that no earlier hop took the request.
        verdict.may_have_run |= self.may_redirect && (upload_began || !self.is_streamed);
        (kind, verdict)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the last attempt failed")
    }
}

impl StdError for Failure {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        // `ChainError` is transparent, and would hide the error that it holds.
        Some(match &self.error {
            ChainError::Reqwest(error) => error,
            ChainError::Middleware(error) => error.as_ref(),
        })
    }
}

impl Error {
    /// Finds the line's error in the one that a client with [`PaceMiddleware`] returned.
    ///
    /// ```
    /// # fn report(error: reqwest_middleware::Error) {
    /// if let Some(error) = paceline::http::Error::from_middleware(&error) {
    ///     let timed_out = error.reqwest_error().is_some_and(reqwest::Error::is_timeout);
    ///     println!("timed out: {timed_out}, may have run: {}", error.outcome().may_have_run);
    /// }
    /// # }
    /// ```
    pub fn from_middleware(error: &ChainError) -> Option<&Self> {
        match error {
            ChainError::Middleware(error) => error.downcast_ref(),
            ChainError::Reqwest(_) => None,
        }
    }

    /// The last attempt's error as reqwest gave it. Unlike this one, it may show the URL.
    pub fn reqwest_error(&self) -> Option<&reqwest::Error> {
        std::iter::successors(self.source(), |&cause| cause.source())
            .find_map(|cause| cause.downcast_ref())
    }
}
