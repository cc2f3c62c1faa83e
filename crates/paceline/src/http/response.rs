//! A response body whose start can be read without taking it from the caller.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Extensions, HeaderMap, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use paceline_core::ThrottleSlot;
use paceline_http::BODY_LIMIT;

use super::meter::Meter;
use super::sender::{Answer, IsEnough, Peeked};
use crate::line::Slot;

type Frames<E> = VecDeque<Result<Frame<Bytes>, E>>;

/// The body that the caller receives: every byte, trailer and error, as the server sent them.
///
/// Under a concurrency limit it holds the call's slot until it ends or is dropped.
pub struct ResponseBody<R: Body> {
    /// `None` once it has ended or failed.
    rest: Option<R>,
    /// Boxed, since most responses have none and are moved several times.
    extras: Option<Box<Extras<R::Error>>>,
}

pub(super) enum Held {
    Slot(Slot),
    ThrottleSlot(ThrottleSlot),
    /// It is shown the body as the caller reads it.
    Meter(Box<Meter>),
}

struct Extras<E> {
    peeked: Frames<E>,
    slot: Option<Slot>,
    throttle_slot: Option<ThrottleSlot>,
    meter: Option<Box<Meter>>,
}

impl<R: Body<Data = Bytes> + Unpin> ResponseBody<R> {
    pub(super) fn new(body: R) -> Self {
        Self { rest: Some(body), extras: None }
    }

    fn extras(&mut self) -> &mut Extras<R::Error> {
        self.extras.get_or_insert_with(|| {
            Box::new(Extras { peeked: Frames::new(), slot: None, throttle_slot: None, meter: None })
        })
    }

    /// Returns the start of the body: up to [`BODY_LIMIT`] bytes, or as many as are enough, or
    /// as many as came in time.
    async fn peek(&mut self, longest: Duration, is_enough: impl Fn(&[u8]) -> bool) -> Bytes {
        let mut start = Vec::new();
        let read = async {
            while start.len() < BODY_LIMIT && self.last_peeked().is_none() && !is_enough(&start) {
                match poll_fn(|cx| self.poll_rest(cx)).await.map(|next| next.map(Frame::into_data))
                {
                    Some(Ok(Ok(mut chunk))) => {
                        let room = BODY_LIMIT - start.len();
                        start.extend_from_slice(&chunk.split_to(room.min(chunk.len())));
                        self.extras()
                            .peeked
                            .extend((!chunk.is_empty()).then(|| Ok(Frame::data(chunk))));
                    }
                    Some(Ok(Err(trailers))) => self.extras().peeked.push_back(Ok(trailers)),
                    Some(Err(error)) => self.extras().peeked.push_back(Err(error)),
                    None => break,
                }
            }
        };
        // A body that stalls is judged on what has come.
        let _ = tokio::time::timeout(longest, read).await;

        let start = Bytes::from(start);
        if !start.is_empty() {
            self.extras().peeked.push_front(Ok(Frame::data(start.clone())));
        }
        start
    }

    fn last_peeked(&self) -> Option<&Result<Frame<Bytes>, R::Error>> {
        self.extras.as_ref()?.peeked.back()
    }

    /// Whether peeking ran into an error.
    fn is_broken(&self) -> bool {
        matches!(self.last_peeked(), Some(Err(_)))
    }

    fn has_arrived(&self) -> bool {
        self.rest.as_ref().is_none_or(R::is_end_stream)
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, R::Error>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let next = ready!(Pin::new(&mut *rest).poll_frame(cx));
        if !matches!(&next, Some(Ok(frame)) if frame.is_data()) || rest.is_end_stream() {
            self.rest = None;
            if let Some(extras) = &mut self.extras {
                (extras.slot, extras.throttle_slot) = (None, None);
            }
        }
        Poll::Ready(next)
    }
}

impl<R: Body<Data = Bytes> + Unpin> Answer for Response<ResponseBody<R>> {
    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn extensions(&self) -> &Extensions {
        self.extensions()
    }

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }

    fn has_arrived(&self) -> bool {
        self.body().has_arrived()
    }

    async fn peek(self, longest: Duration, is_enough: IsEnough) -> (Self, Peeked) {
        let (head, mut body) = self.into_parts();
        let start = body.peek(longest, |start| is_enough(&head.headers, start)).await;
        let peeked = Peeked { start, is_broken: body.is_broken(), has_arrived: body.has_arrived() };
        (Self::from_parts(head, body), peeked)
    }

    fn hold(mut self, held: Held) -> Self {
        let has_arrived = self.has_arrived();
        let extras = self.body_mut().extras();
        match held {
            Held::Meter(meter) => extras.meter = Some(meter),
            _ if has_arrived => {}
            Held::Slot(slot) => extras.slot = Some(slot),
            Held::ThrottleSlot(slot) => extras.throttle_slot = Some(slot),
        }
        self
    }
}

impl<R: Body<Data = Bytes> + Unpin> Body for ResponseBody<R> {
    type Data = Bytes;
    type Error = R::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, R::Error>>> {
        let next = match self.extras.as_mut().and_then(|extras| extras.peeked.pop_front()) {
            Some(next) => Some(next),
            None => ready!(self.poll_rest(cx)),
        };
        if let Some(Extras { meter: Some(meter), .. }) = self.extras.as_deref_mut() {
            if let Some(chunk) = next.as_ref().and_then(|next| next.as_ref().ok()?.data_ref()) {
                meter.usage.read(chunk);
            }
            if self.is_end_stream() {
                self.extras().meter = None;
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.last_peeked().is_none() && self.has_arrived()
    }

    fn size_hint(&self) -> SizeHint {
        let mut peeked = 0;
        for next in self.extras.iter().flat_map(|extras| &extras.peeked) {
            match next.as_ref().ok().and_then(Frame::data_ref) {
                Some(chunk) => peeked += chunk.len() as u64,
                // With an exact size, a server would end the message before the error or trailers.
                None => return SizeHint::new(),
            }
        }
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), R::size_hint);
        let mut size = SizeHint::new();
        size.set_lower(rest.lower().saturating_add(peeked));
        if let Some(upper) = rest.upper() {
            size.set_upper(upper.saturating_add(peeked));
        }
        size
    }
}

// A peeked error is only ever moved.
impl<R: Body + Unpin> Unpin for ResponseBody<R> {}

impl<R: Body> fmt::Debug for ResponseBody<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
