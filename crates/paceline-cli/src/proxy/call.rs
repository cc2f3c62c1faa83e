//! Follows one call to its end, which may be that its caller leaves.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::{Body, Frame, SizeHint};
use paceline::http::Outcome;

use super::outcomes::Identity;
use super::patience::Caller;
use super::{Failure, Route};
use crate::forward::Upload;
use crate::serve::Watch;

/// If it is dropped before it fails or responds, its caller has left.
pub struct Call<'a> {
    route: &'a Arc<Route>,
    caller: Caller,
    identity: Option<Identity>,
    watch: Option<Arc<Watch>>,
    has_ended: bool,
}

impl<'a> Call<'a> {
    pub fn begin(route: &'a Arc<Route>, request: &Request<Upload>) -> Self {
        let (caller, identity) = (Caller::of(request.headers()), route.outcomes.begin(request));
        Self { route, caller, identity, watch: Watch::current(), has_ended: false }
    }

    pub fn caller(&self) -> Caller {
        self.caller
    }

    pub fn fail(&mut self, failure: Failure) {
        self.has_ended = true;
        self.route.patience.note_answer(self.caller, false, None);
        self.route.outcomes.end(self.identity.take(), Some(failure));
    }

    /// Leaves the rest of the call to its response's body, unless it has failed.
    pub fn respond<B>(
        &mut self,
        response: Response<B>,
        outcome: Option<&Outcome>,
    ) -> Response<Followed<B>> {
        let rest = match Failure::of_response(response.status(), outcome) {
            Some(failure) => {
                self.fail(failure);
                None
            }
            None => {
                self.has_ended = true;
                self.route.patience.note_answer(self.caller, true, outcome);
                let (route, identity) = (self.route.clone(), self.identity.take());
                Some(Rest { route, identity, failure: None })
            }
        };
        response.map(|body| Followed { body, rest })
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let was_sent = self.watch.as_ref().is_some_and(|watch| watch.is_unanswered());
        let failure = if was_sent { Failure::LeftRunning } else { Failure::LeftWaiting };
        self.route.patience.note_departure(self.caller);
        self.route.outcomes.end(self.identity.take(), Some(failure));
    }
}

/// Ends a call when dropped.
struct Rest {
    route: Arc<Route>,
    identity: Option<Identity>,
    /// What it would mean if that were now.
    failure: Option<Failure>,
}

impl Drop for Rest {
    fn drop(&mut self) {
        self.route.outcomes.end(self.identity.take(), self.failure);
    }
}

/// A response's body, which either side may still break off.
pub struct Followed<B> {
    body: B,
    rest: Option<Rest>,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Followed<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { body, rest } = &mut *self;
        let next = Pin::new(&mut *body).poll_frame(cx);
        if let Some(Rest { failure, .. }) = rest {
            let has_ended = match &next {
                Poll::Pending => false,
                Poll::Ready(Some(Ok(frame))) => {
                    body.is_end_stream()
                        || body.size_hint().exact() == Some(0)
                        || frame.data_ref().is_none_or(|data| ends_stream(data))
                }
                Poll::Ready(_) => true,
            };
            *failure = match &next {
                Poll::Ready(Some(Err(_))) => Some(Failure::Cut),
                _ => (!has_ended).then_some(Failure::LeftReading),
            };
            rest.take_if(|_| has_ended);
        }
        next
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// SDKs hang up at this event, without waiting for the body's own end.
fn ends_stream(data: &[u8]) -> bool {
    data.trim_ascii_end().ends_with(b"data: [DONE]")
}
