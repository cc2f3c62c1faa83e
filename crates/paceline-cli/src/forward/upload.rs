//! Reads a request's body while its call waits for a turn.
//!
//! A client's close arrives behind the bytes that it sent. Were those left unread, a call whose
//! client has gone would keep its place, and be sent and billed.

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use paceline::http::{BodyMemory, HeldMemory};
use xxhash_rust::xxh3::Xxh3Default;

use crate::serve::{Problem, Watch};

/// However small, a frame can keep a read buffer of this size alive.
const LEAST_CHARGE: usize = 8 << 10;

/// A client's request body; `None` inside when it is empty.
#[derive(Clone)]
pub struct Upload(Option<Arc<Mutex<State>>>);

struct State {
    /// `None` once it has ended.
    rest: Option<Incoming>,
    /// Each frame stops counting here as it passes, uncopied, to the layer, which counts it next.
    ahead: VecDeque<(Frame<Bytes>, HeldMemory)>,
    ahead_bytes: usize,
    /// The call has had its turn, and now sets the pace of reading.
    is_sending: bool,
    /// The reader that found nothing to read.
    starved: Option<Waker>,
    watch: Option<Arc<Watch>>,
    hasher: Option<Box<Xxh3Default>>,
}

impl Upload {
    pub fn new(rest: Incoming) -> Self {
        Self((!rest.is_end_stream()).then(|| {
            Arc::new(Mutex::new(State {
                rest: Some(rest),
                ahead: VecDeque::new(),
                ahead_bytes: 0,
                is_sending: false,
                starved: None,
                watch: Watch::current(),
                hasher: None,
            }))
        }))
    }

    /// Hashes what is read from now on, for [`digest`](Self::digest).
    pub fn start_hashing(&self) {
        if let Some(mut state) = self.state() {
            state.hasher = Some(Box::default());
        }
    }

    pub fn digest(&self) -> u64 {
        self.state().and_then(|state| Some(state.hasher.as_ref()?.digest())).unwrap_or(0)
    }

    /// Reads ahead of the call. Returns only if the body breaks off while it does.
    pub async fn broken(self) -> Problem {
        if self.0.is_none() {
            return pending().await;
        }
        poll_fn(|cx| self.state().map_or(Poll::Pending, |mut state| state.poll_broken(cx))).await;
        Self::broke_off()
    }

    pub fn broke_off() -> Problem {
        Problem::bad_request("the request body broke off before its end")
    }

    fn state(&self) -> Option<MutexGuard<'_, State>> {
        self.0.as_ref().map(|state| state.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl State {
    /// Is polled by the connection's task, and so after each read from the client.
    fn poll_broken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // That reader may since have been told to wait, and the client must not be blamed for it.
        if let Some(reader) = self.starved.take() {
            match self.read_ahead(&mut Context::from_waker(&reader)) {
                // The body wakes one task only, which must stay the reader's.
                Poll::Pending => {
                    self.starved = Some(reader);
                    return Poll::Pending;
                }
                Poll::Ready(Ok(())) => reader.wake(),
                Poll::Ready(Err(_)) => return Poll::Ready(()),
            }
        }
        self.is_sending &= !self.watch.as_ref().is_some_and(|watch| watch.is_between_attempts());
        // Past the bounds, the rest of a body stays in its socket until its turn.
        while !self.is_sending
            && self.rest.is_some()
            && BodyMemory::process().may_read_ahead(self.ahead_bytes)
        {
            if ready!(self.read_ahead(cx)).is_err() {
                return Poll::Ready(());
            }
        }
        if !self.is_sending {
            self.await_body(false);
        }
        Poll::Pending
    }

    fn read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        if let Some(frame) = ready!(self.poll_rest(cx)).transpose()? {
            self.ahead_bytes += length(&frame);
            let held = BodyMemory::process().hold(length(&frame).max(LEAST_CHARGE));
            self.ahead.push_back((frame, held));
        }
        Poll::Ready(Ok(()))
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let next = Pin::new(rest).poll_frame(cx);
        self.await_body(next.is_pending());
        match (&next, &mut self.hasher) {
            (Poll::Ready(None), _) => self.rest = None,
            (Poll::Ready(Some(Ok(frame))), Some(hasher)) => {
                hasher.update(frame.data_ref().map_or(&[], |data| data));
            }
            _ => {}
        }
        next
    }

    fn await_body(&self, is_awaited: bool) {
        if let Some(watch) = &self.watch {
            watch.await_body(is_awaited);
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
        // The client's own task reads only to estimate a cost, and the call may wait after that.
        state.is_sending = state.is_sending || Watch::current().is_none();
        let Some((frame, _held)) = state.ahead.pop_front() else {
            let next = state.poll_rest(cx);
            state.starved = next.is_pending().then(|| cx.waker().clone());
            return next;
        };
        state.ahead_bytes -= length(&frame);
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.state().is_none_or(|state| {
            state.ahead.is_empty() && state.rest.as_ref().is_none_or(Incoming::is_end_stream)
        })
    }

    fn size_hint(&self) -> SizeHint {
        let Some(state) = self.state() else { return SizeHint::with_exact(0) };
        let has_trailers = state.ahead.back().is_some_and(|(frame, _)| frame.is_trailers());
        let rest = state.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        // With an exact size, the message would end before its trailers.
        rest.filter(|_| !has_trailers).map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(rest + state.ahead_bytes as u64)
        })
    }
}
