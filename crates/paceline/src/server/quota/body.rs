//! A request body whose start may have been read already.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use pin_project_lite::pin_project;

/// Enough to get past the system prompt that a job's requests share.
const START_BYTES: usize = 64 * 1024;
/// A body that takes longer to start is left out of its request's hash.
const START_TIMEOUT: Duration = Duration::from_millis(500);

pin_project! {
    /// The request body that a [`QuotaLayer`](super::QuotaLayer) passes on: every frame, as sent.
    pub struct QuotaBody<B: Body> {
        #[pin]
        unread: Option<B>,
        started: Option<Box<Started<B>>>,
    }
}

pub(super) struct Started<B: Body> {
    data: Bytes,
    /// The trailers or error that followed `data`.
    last: Option<Result<Frame<Bytes>, B::Error>>,
    rest: Option<Pin<Box<B>>>,
}

impl<B: Body<Data = Bytes>> QuotaBody<B> {
    pub(super) fn unread(body: B) -> Self {
        Self { unread: Some(body), started: None }
    }

    /// Also returns the start, which does not depend on how the body was cut into frames.
    pub(super) async fn read_start(body: B) -> (Self, Bytes) {
        if body.is_end_stream() {
            return (Self::unread(body), Bytes::new());
        }
        let (mut body, mut data, mut last) = (Box::pin(body), BytesMut::new(), None);
        let read = async {
            while data.len() < START_BYTES {
                // A body that is always ready would otherwise never let the timeout fire.
                tokio::task::consume_budget().await;
                match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
                    Some(Ok(Ok(chunk))) => data.extend_from_slice(&chunk),
                    Some(Ok(Err(trailers))) => last = Some(Ok(trailers)),
                    Some(Err(error)) => last = Some(Err(error)),
                    None => return true,
                }
                if last.is_some() {
                    return true;
                }
            }
            false
        };
        let has_ended = tokio::time::timeout(START_TIMEOUT, read).await;
        let data = data.freeze();
        let start = data.slice(..if has_ended.is_ok() { data.len().min(START_BYTES) } else { 0 });
        let rest = (has_ended != Ok(true)).then_some(body);
        (Self { unread: None, started: Some(Box::new(Started { data, last, rest })) }, start)
    }
}

impl<B: Body<Data = Bytes>> Body for QuotaBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let rest = match this.started {
            None => this.unread.as_pin_mut(),
            Some(started) if !started.data.is_empty() => {
                return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut started.data)))));
            }
            Some(started) if started.last.is_some() => return Poll::Ready(started.last.take()),
            Some(started) => started.rest.as_mut().map(Pin::as_mut),
        };
        rest.map_or(Poll::Ready(None), |rest| rest.poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        let Some(started) = &self.started else {
            return self.unread.as_ref().is_none_or(B::is_end_stream);
        };
        started.data.is_empty()
            && started.last.is_none()
            && started.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let Some(started) = &self.started else {
            return self.unread.as_ref().map(B::size_hint).unwrap_or_default();
        };
        let rest = match (&started.rest, &started.last) {
            (Some(rest), _) => rest.size_hint(),
            // An exact length would drop trailers, or pass a broken body off as whole.
            (None, Some(_)) => SizeHint::new(),
            (None, None) => SizeHint::with_exact(0),
        };
        let (read, mut hint) = (started.data.len() as u64, SizeHint::new());
        hint.set_lower(rest.lower().saturating_add(read));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(read));
        }
        hint
    }
}

impl<B: Body> fmt::Debug for QuotaBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuotaBody").finish_non_exhaustive()
    }
}
