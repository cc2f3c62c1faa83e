//! A response body that holds its request's slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use pin_project_lite::pin_project;

use super::future::Held;

pin_project! {
    /// The inner service's body, which holds its slot until it ends, or that of a refusal.
    #[derive(Debug)]
    pub struct OverloadBody<B> {
        #[pin]
        inner: Option<B>,
        refusal: Full<Bytes>,
        held: Option<Held>,
    }
}

impl<B> OverloadBody<B> {
    pub(super) fn passed(inner: B, held: Option<Held>) -> Self {
        Self { inner: Some(inner), refusal: Full::default(), held }
    }

    pub(super) fn refusal(refusal: Full<Bytes>) -> Self {
        Self { inner: None, refusal, held: None }
    }
}

impl<B: Body<Data = Bytes>> Body for OverloadBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else {
            return Pin::new(this.refusal).poll_frame(context).map_err(|never| match never {});
        };
        let frame = ready!(inner.as_mut().poll_frame(context));
        if !matches!(frame, Some(Ok(_))) || inner.is_end_stream() {
            *this.held = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or_else(|| self.refusal.is_end_stream(), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or_else(|| self.refusal.size_hint(), Body::size_hint)
    }
}
