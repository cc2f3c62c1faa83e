//! One request's way through the queue and the inner service.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use paceline_core::{Ending, Entry, Permit, Waiting};
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep_until};
use tower_service::Service;

use super::{OverloadBody, Shared};
use crate::server::{NotRun, Problem};

/// A slot, which is freed when this is dropped.
#[derive(Debug)]
pub(super) struct Held {
    shared: Arc<Shared>,
    /// Until the response's head arrives.
    permit: Option<Permit>,
    route: u32,
}

impl Held {
    fn report(&mut self, ending: Ending) {
        if let Some(permit) = self.permit.take() {
            self.shared.admission.report(permit, ending, self.shared.clock.now());
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.report(Ending::Abandoned);
        self.shared.admission.release(self.route);
    }
}

/// A place in the queue, which is given up when this is dropped.
struct Queued<S, B> {
    shared: Arc<Shared>,
    waiting: Option<Waiting>,
    timer: Option<Pin<Box<Sleep>>>,
    call: Option<(S, Request<B>)>,
}

impl<S, B> Queued<S, B> {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Entry> {
        let is_late =
            self.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(context).is_ready());
        let Shared { admission, clock, .. } = &*self.shared;
        let waiting = self.waiting.take().expect("polled after it ended");
        match admission.poll(waiting, context.waker(), is_late, clock.now()) {
            Entry::Queued(waiting) => {
                self.waiting = Some(waiting);
                Poll::Pending
            }
            entry => Poll::Ready(entry),
        }
    }
}

impl<S, B> Drop for Queued<S, B> {
    fn drop(&mut self) {
        if let Some(waiting) = self.waiting.take() {
            self.shared.admission.leave(waiting);
        }
    }
}

pin_project! {
    #[project = StageProjection]
    enum Stage<S, B, F> {
        Running { #[pin] future: F, held: Option<Held> },
        // Boxed, so that the healthy path has less to move.
        Queued { queued: Box<Queued<S, B>> },
        Shed { retry_after: Duration },
    }
}

pin_project! {
    /// The future of an [`OverloadService`](super::OverloadService).
    pub struct OverloadFuture<S, B> where S: Service<Request<B>> {
        #[pin]
        stage: Stage<S, B, S::Future>,
    }
}

impl<S: Service<Request<B>> + Clone, B> OverloadFuture<S, B> {
    /// `inner` must be ready.
    pub(super) fn new(
        shared: Arc<Shared>,
        entry: Entry,
        inner: &mut S,
        request: Request<B>,
    ) -> Self {
        let stage = match entry {
            Entry::Admitted(permit) => {
                let held = Some(Held { shared, route: permit.route(), permit: Some(permit) });
                Stage::Running { future: inner.call(request), held }
            }
            Entry::Queued(waiting) => {
                let deadline = shared.clock.instant(waiting.deadline());
                let mut queued =
                    Box::new(Queued { shared, waiting: Some(waiting), timer: None, call: None });
                queued.timer = deadline.map(|deadline| Box::pin(sleep_until(deadline)));
                // The ready service goes along, and its clone stays behind.
                queued.call = Some((std::mem::replace(inner, inner.clone()), request));
                Stage::Queued { queued }
            }
            Entry::Shed(retry_after) => Stage::Shed { retry_after },
        };
        Self { stage }
    }
}

impl<S, B, R> Future for OverloadFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
{
    type Output = Result<Response<OverloadBody<R>>, S::Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let next = match self.as_mut().project().stage.project() {
                StageProjection::Running { future, held } => {
                    let result = ready!(future.poll(context));
                    let mut held = held.take();
                    if let Some(held) = &mut held {
                        held.report(result.as_ref().map_or(Ending::Failed, ending));
                    }
                    let hold = |body| OverloadBody::passed(body, held);
                    return Poll::Ready(result.map(|response| response.map(hold)));
                }
                StageProjection::Queued { queued } => {
                    let entry = ready!(queued.poll(context));
                    let (mut inner, request) = queued.call.take().expect("taken only here");
                    Self::new(Arc::clone(&queued.shared), entry, &mut inner, request)
                }
                StageProjection::Shed { retry_after } => {
                    return Poll::Ready(Ok(refusal(*retry_after)));
                }
            };
            self.set(next);
        }
    }
}

fn ending<R>(response: &Response<R>) -> Ending {
    match response.status().as_u16() {
        502..=504 | 529 => Ending::Failed,
        _ => Ending::Answered,
    }
}

fn refusal<R>(retry_after: Duration) -> Response<OverloadBody<R>> {
    let detail = "the server has no room for this request, and did not run it";
    let problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, "shed", detail);
    let mut response = problem.retry_after(Some(retry_after)).into_response();
    response.extensions_mut().insert(NotRun);
    response.map(OverloadBody::refusal)
}
