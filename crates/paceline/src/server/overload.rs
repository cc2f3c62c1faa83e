//! Sheds load when the service behind it cannot keep up.

mod body;
mod future;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, Request, Response};
use paceline_core::{Admission, CallOptions, OverloadSnapshot, SettingError};
use tower_layer::Layer;
use tower_service::Service;

pub use self::body::OverloadBody;
pub use self::future::OverloadFuture;
use crate::clock::LineClock;

/// Rides out a burst, and leaves half of a one-second timeout for the work itself.
const DEFAULT_MAX_WAIT: Duration = Duration::from_millis(500);

/// A request extension that says what to shed last: from 0, the most urgent, to 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(pub u8);

impl Priority {
    /// What the client claims in its `Priority` header, if that is valid.
    pub fn claimed(headers: &HeaderMap) -> Option<Self> {
        paceline_http::priority(headers).map(Self)
    }
}

impl Default for Priority {
    /// 3, as in RFC 9218.
    fn default() -> Self {
        Self(CallOptions::DEFAULT_PRIORITY)
    }
}

#[derive(Debug)]
struct Shared {
    admission: Admission,
    clock: LineClock,
    trusts_priority_header: bool,
}

/// Limits the requests in flight once the inner service shows overload, and answers those that
/// do not fit with 503, the least urgent first. Clones share their state.
///
/// ```
/// use axum::{Router, routing::get};
/// use paceline::server::OverloadLayer;
///
/// let app: Router = Router::new().route("/", get(async || "hi")).layer(OverloadLayer::default());
/// ```
#[derive(Clone, Debug)]
pub struct OverloadLayer(Arc<Shared>);

impl OverloadLayer {
    /// Starts from the defaults.
    pub fn builder() -> OverloadBuilder {
        OverloadBuilder {
            max_concurrency: None,
            max_wait: DEFAULT_MAX_WAIT,
            trusts_priority_header: false,
        }
    }

    /// The present figures.
    pub fn snapshot(&self) -> OverloadSnapshot {
        self.0.admission.snapshot()
    }

    /// Sheds all queued and future requests. Those in flight go on.
    pub fn close(&self) {
        self.0.admission.close();
    }
}

impl Default for OverloadLayer {
    fn default() -> Self {
        Self::builder().build().expect("the defaults are valid")
    }
}

impl<S> Layer<S> for OverloadLayer {
    type Service = OverloadService<S>;

    fn layer(&self, inner: S) -> OverloadService<S> {
        OverloadService { inner, shared: Arc::clone(&self.0) }
    }
}

/// The settings of an [`OverloadLayer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OverloadBuilder {
    max_concurrency: Option<u32>,
    max_wait: Duration,
    trusts_priority_header: bool,
}

impl OverloadBuilder {
    /// A ceiling on requests in flight, whatever is learned. None by default.
    pub fn max_concurrency(self, max_concurrency: u32) -> Self {
        Self { max_concurrency: Some(max_concurrency), ..self }
    }

    /// The longest that a request queues before it is shed. 500 ms by default.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// Lets a client's `Priority: u=N` count where no [`Priority`] extension is set. Off by default.
    pub fn trust_priority_header(self, trusts_priority_header: bool) -> Self {
        Self { trusts_priority_header, ..self }
    }

    /// Makes the layer.
    ///
    /// # Errors
    /// If `max_concurrency` is zero.
    pub fn build(self) -> Result<OverloadLayer, SettingError> {
        let seed = uuid::Uuid::new_v4().as_u64_pair().0;
        Ok(OverloadLayer(Arc::new(Shared {
            admission: Admission::new(self.max_concurrency, self.max_wait, seed)?,
            clock: LineClock::new(false),
            trusts_priority_header: self.trusts_priority_header,
        })))
    }
}

/// The service that an [`OverloadLayer`] makes.
#[derive(Clone, Debug)]
pub struct OverloadService<S> {
    inner: S,
    shared: Arc<Shared>,
}

impl<S, B, R> Service<Request<B>> for OverloadService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
{
    type Response = Response<OverloadBody<R>>;
    type Error = S::Error;
    type Future = OverloadFuture<S, B>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let shared = Arc::clone(&self.shared);
        // Priority matters only to a request that has to wait.
        let urgency = || {
            let claimed = || Priority::claimed(request.headers());
            let routed = request.extensions().get::<Priority>().copied();
            routed.or_else(|| shared.trusts_priority_header.then(claimed)?).unwrap_or_default().0
        };
        let route = paceline_http::route(request.method(), request.uri().path());
        let entry = shared.admission.enter(route, urgency, shared.clock.now());
        OverloadFuture::new(shared, entry, &mut self.inner, request)
    }
}
