//! The tower service: it passes what has no key, and reads the rest whole before claiming.

use std::fmt;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tokio::time::timeout;
use tower_service::Service;
use tracing::Instrument;

use super::answers::{self, Answer};
use super::body::{BoxError, IdempotencyBody, Overflow, Recording, Whole};
use super::identity::{Caller, IDEMPOTENCY_KEY};
use super::jar::Sent;
use super::{IdempotencyLayer, call};

/// Bounds how long a slow upload holds shared memory.
const UPLOAD_LIMIT: Duration = Duration::from_secs(60);

/// The service that an [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct IdempotencyService<S> {
    pub(super) inner: S,
    pub(super) layer: IdempotencyLayer,
}

impl<S, B, R> Service<Request<B>> for IdempotencyService<S>
where
    S: Service<Request<IdempotencyBody<B>>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<IdempotencyBody<R>>;
    type Error = S::Error;
    type Future = IdempotencyFuture<S::Future, R>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        if request.method().is_safe() || !request.headers().contains_key(&IDEMPOTENCY_KEY) {
            let future = self.inner.call(request.map(IdempotencyBody::passed));
            return IdempotencyFuture { state: State::Passed { future } };
        }
        // The one that was polled is the one that is ready.
        let clone = self.inner.clone();
        let ready = std::mem::replace(&mut self.inner, clone);
        let starting = start(self.layer.clone(), ready, request);
        let future = Box::pin(async move {
            match starting.await {
                Ok(waiter) => waiter.response().await,
                Err(refusal) => refusal.map(IdempotencyBody::held),
            }
        });
        IdempotencyFuture { state: State::Keyed { future } }
    }
}

/// Dropping this claims nothing; once it returns, the call no longer depends on the caller.
async fn start<S, B, R>(
    layer: IdempotencyLayer,
    mut inner: S,
    request: Request<B>,
) -> Result<call::Waiter, Box<Answer>>
where
    S: Service<Request<IdempotencyBody<B>>, Response = Response<R>> + Send + 'static,
    S::Future: Send,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let (head, body) = request.into_parts();
    let caller = Caller::of(&head, &layer.client_key, &layer.ignored).map_err(answers::not_run)?;
    let upload = timeout(UPLOAD_LIMIT, read_whole(&layer, body)).await;
    let whole = upload.map_err(|_| answers::upload_timed_out())??;
    let identity = caller.asking(&head, &whole.data);
    let running = layer.shared.admit().ok_or_else(answers::busy)?;

    let (client, waiter) = call::channel();
    let sent = Sent { head: head.clone(), body: whole.data.clone() };
    let request = Request::from_parts(head, IdempotencyBody::held(whole));
    let detached = async move {
        let call = async move { inner.call(request).await.ok() };
        call::run(&layer, identity, sent, call, client).await;
        drop(running);
    };
    tokio::spawn(detached.in_current_span());
    Ok(waiter)
}

async fn read_whole<B>(layer: &IdempotencyLayer, body: B) -> Result<Whole, Box<Answer>>
where
    B: Body<Data = Bytes, Error: Into<BoxError>>,
{
    let limit = layer.max_request_size;
    if body.size_hint().lower() > limit as u64 {
        return Err(answers::too_large(limit).into());
    }
    // A declared length only stops the buffer's growth: memory is taken as bytes come.
    let most = body.size_hint().upper().map_or(limit, |upper| upper.min(limit as u64) as usize);
    let mut body = pin!(body);
    let mut recording = Recording::new(most, &layer.shared.request_memory);
    let broken = |_| answers::upload_broken();
    while let Some(frame) = call::next_frame(body.as_mut()).await.map_err(broken)? {
        recording.push(&frame).map_err(|overflow| match overflow {
            Overflow::TooLarge => answers::too_large(limit),
            Overflow::NoMemory => answers::busy(),
        })?;
    }
    Ok(recording.into_whole())
}

pin_project! {
    /// The response future of [`IdempotencyService`].
    pub struct IdempotencyFuture<F, R> {
        #[pin]
        state: State<F, R>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<F, R> {
        Passed { #[pin] future: F },
        Keyed { future: Pin<Box<dyn Future<Output = Response<IdempotencyBody<R>>> + Send>> },
    }
}

impl<F: Future<Output = Result<Response<R>, E>>, R, E> Future for IdempotencyFuture<F, R> {
    type Output = Result<Response<IdempotencyBody<R>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            Projected::Passed { future } => {
                future.poll(cx).map_ok(|response| response.map(IdempotencyBody::passed))
            }
            Projected::Keyed { future } => future.as_mut().poll(cx).map(Ok),
        }
    }
}

impl<F, R> fmt::Debug for IdempotencyFuture<F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyFuture").finish_non_exhaustive()
    }
}
