//! Reads a request's body while its call waits for a first turn.
//!
//! A client's close arrives behind the bytes that it sent. Were those left unread, a call whose
//! client has gone would keep its place, and be sent and billed.

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

/// Past either bound the rest of a body stays in its socket until its turn.
const MAX_PER_REQUEST: usize = 32 << 20;
const MAX_PER_PROCESS: usize = 256 << 20;
/// Charged on top of its bytes, so that tiny chunks cannot outgrow the bounds.
const FRAME_OVERHEAD: usize = size_of::<Frame<Bytes>>();

static CHARGED: AtomicUsize = AtomicUsize::new(0);

/// A client's request body; `None` inside when it is empty.
#[derive(Clone)]
pub struct Upload(Option<Arc<Mutex<State>>>);

struct State {
    rest: Incoming,
    ahead: VecDeque<Frame<Bytes>>,
    ahead_bytes: usize,
    /// The call has had its turn, and now sets the pace of reading.
    is_sending: bool,
}

impl Upload {
    pub fn new(rest: Incoming) -> Self {
        let has_body = !rest.is_end_stream();
        let state = State { rest, ahead: VecDeque::new(), ahead_bytes: 0, is_sending: false };
        Self(has_body.then(|| Arc::new(Mutex::new(state))))
    }

    /// Reads ahead until sending starts. Returns only if the body breaks off before then.
    pub async fn broken(self) {
        let is_broken =
            poll_fn(|cx| self.state().map_or(Poll::Ready(false), |mut state| state.read_ahead(cx)));
        if !is_broken.await {
            drop(self);
            pending().await
        }
    }

    fn state(&self) -> Option<MutexGuard<'_, State>> {
        self.0.as_ref().map(|state| state.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl State {
    /// Yields whether the body broke.
    fn read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        while !self.is_sending
            && self.charge() < MAX_PER_REQUEST
            && CHARGED.load(Ordering::Relaxed) < MAX_PER_PROCESS
        {
            match ready!(Pin::new(&mut self.rest).poll_frame(cx)) {
                Some(Ok(frame)) => {
                    self.ahead_bytes += length(&frame);
                    CHARGED.fetch_add(length(&frame) + FRAME_OVERHEAD, Ordering::Relaxed);
                    self.ahead.push_back(frame);
                }
                end => return Poll::Ready(end.is_some()),
            }
        }
        Poll::Ready(false)
    }

    fn charge(&self) -> usize {
        self.ahead_bytes + self.ahead.len() * FRAME_OVERHEAD
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if !self.ahead.is_empty() {
            CHARGED.fetch_sub(self.charge(), Ordering::Relaxed);
        }
    }
}

fn length(frame: &Frame<Bytes>) -> usize {
    frame.data_ref().map_or(0, Bytes::len)
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(mut state) = self.state() else { return Poll::Ready(None) };
        state.is_sending = true;
        let Some(frame) = state.ahead.pop_front() else {
            return Pin::new(&mut state.rest).poll_frame(cx);
        };
        state.ahead_bytes -= length(&frame);
        CHARGED.fetch_sub(length(&frame) + FRAME_OVERHEAD, Ordering::Relaxed);
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.state().is_none_or(|state| state.ahead.is_empty() && state.rest.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let Some(state) = self.state() else { return SizeHint::with_exact(0) };
        let rest = state.rest.size_hint().exact();
        rest.map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(rest + state.ahead_bytes as u64)
        })
    }
}
