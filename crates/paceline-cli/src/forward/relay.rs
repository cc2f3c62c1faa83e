//! Passes an upstream's response to the client as it comes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::header::{CONTENT_LENGTH, TRAILER};
use http::{HeaderMap, HeaderValue, Response, Version};
use hyper::body::{Body, Frame, SizeHint};
use paceline_http::{has_media_type, strip_hop_by_hop};

pub fn relay<B: Body>(mut response: Response<B>) -> Response<Relay<B>> {
    // HTTP/2 can have both a length and trailers. HTTP/1.1 has trailers only after chunks.
    let hides_length = response.version() == Version::HTTP_2
        && response.headers().contains_key(TRAILER)
        && !response.body().is_end_stream();
    if hides_length {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    // Under HTTP/1.0 the body would end by closing, and a cut would look like a clean end.
    *response.version_mut() = Version::HTTP_11;
    strip_hop_by_hop(response.headers_mut());
    if response.body().size_hint().exact().is_none() && is_event_stream(response.headers()) {
        // Or an nginx in front of us would hold the events back. The app's own word stands.
        response.headers_mut().entry("x-accel-buffering").or_insert(HeaderValue::from_static("no"));
    }
    response.map(|body| Relay { body, failure: None, hides_length })
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    let kinds = ["text/event-stream", "application/x-ndjson"];
    kinds.iter().any(|kind| has_media_type(headers, kind))
}

pin_project_lite::pin_project! {
    /// Holds back a body's error for one turn. hyper discards what it has not yet flushed when a
    /// body fails, and a client that never saw the status line would send its request again.
    pub struct Relay<B: Body> {
        #[pin]
        body: B,
        failure: Option<B::Error>,
        hides_length: bool,
    }
}

impl<B: Body> Body for Relay<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        if let Some(error) = this.failure.take() {
            return Poll::Ready(Some(Err(error)));
        }
        match ready!(this.body.poll_frame(cx)) {
            Some(Err(error)) => {
                *this.failure = Some(error);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.hides_length { SizeHint::new() } else { self.body.size_hint() }
    }
}
