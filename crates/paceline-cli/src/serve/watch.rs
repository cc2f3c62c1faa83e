//! What a connection is waiting for. Requests only set flags, and a coarse tick reads them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll};

use hyper::body::{Body, Frame, SizeHint};

tokio::task_local!(pub(super) static CURRENT: Arc<Watch>);

#[derive(Default)]
pub struct Watch {
    requests: AtomicU32,
    reads: AtomicU32,
    /// From a request's head to the end of its response.
    is_busy: AtomicBool,
    is_responding: AtomicBool,
    has_next_head: AtomicBool,
    awaits_body: AtomicBool,
    is_between_attempts: AtomicBool,
    is_unanswered: AtomicBool,
    /// The client speaks HTTP/1.0, and takes a close for the end of a response.
    pub(super) ends_by_closing: AtomicBool,
}

/// Each holds a count that moves on when the client does what is awaited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaited {
    Nothing,
    NextRequest(u32),
    Head(u32),
    Body(u32),
}

impl Watch {
    /// That of the connection whose request is being handled.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Says whether the request's body is wanted and the client has yet to send it.
    pub fn await_body(&self, is_awaited: bool) {
        self.awaits_body.store(is_awaited, Relaxed);
    }

    /// Whether an attempt to forward the request has ended, and no other has begun.
    pub fn is_between_attempts(&self) -> bool {
        self.is_between_attempts.load(Relaxed)
    }

    /// Whether the latest attempt to forward the request has had no result.
    pub fn is_unanswered(&self) -> bool {
        self.is_unanswered.load(Relaxed)
    }

    /// Whether a request is being served of which no more is awaited.
    pub(super) fn has_whole_request(&self) -> bool {
        self.is_busy.load(Relaxed) && !self.awaits_body.load(Relaxed)
    }

    pub(super) fn is_responding(&self) -> bool {
        self.is_responding.load(Relaxed)
    }

    pub(super) fn requests(&self) -> u32 {
        self.requests.load(Relaxed)
    }

    pub(super) fn note_read(&self) {
        advance(&self.reads);
        self.has_next_head.store(!self.is_busy.load(Relaxed), Relaxed);
    }

    pub(super) fn note_request(&self) {
        advance(&self.requests);
        self.is_busy.store(true, Relaxed);
        self.has_next_head.store(false, Relaxed);
        self.is_between_attempts.store(false, Relaxed);
        self.is_unanswered.store(false, Relaxed);
        self.await_body(false);
    }

    pub(super) fn awaited(&self) -> Awaited {
        let requests = self.requests.load(Relaxed);
        if self.is_busy.load(Relaxed) {
            let is_starved = self.awaits_body.load(Relaxed) && !self.is_responding.load(Relaxed);
            if is_starved { Awaited::Body(self.reads.load(Relaxed)) } else { Awaited::Nothing }
        } else if requests == 0 || self.has_next_head.load(Relaxed) {
            Awaited::Head(requests)
        } else {
            Awaited::NextRequest(requests)
        }
    }
}

/// One attempt to forward the current connection's request. It ends when dropped.
pub struct Forwarding(());

impl Forwarding {
    pub fn begin() -> Self {
        let _ = CURRENT.try_with(|watch| {
            watch.is_between_attempts.store(false, Relaxed);
            watch.is_unanswered.store(true, Relaxed);
        });
        Self(())
    }

    /// Ends it with a response or an error.
    pub fn finish(self) {
        let _ = CURRENT.try_with(|watch| watch.is_unanswered.store(false, Relaxed));
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        let _ = CURRENT.try_with(|watch| watch.is_between_attempts.store(true, Relaxed));
    }
}

/// Only one task counts, which spares a locked instruction.
fn advance(count: &AtomicU32) {
    count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
}

struct Responding(Arc<Watch>);

impl Drop for Responding {
    fn drop(&mut self) {
        self.0.is_responding.store(false, Relaxed);
        self.0.is_busy.store(false, Relaxed);
    }
}

pin_project_lite::pin_project! {
    /// A response's body, whose end leaves the connection idle.
    pub(super) struct Watched<B> {
        #[pin]
        body: B,
        responding: Responding,
    }
}

impl<B> Watched<B> {
    pub(super) fn new(body: B, watch: Arc<Watch>) -> Self {
        watch.is_responding.store(true, Relaxed);
        Self { body, responding: Responding(watch) }
    }
}

impl<B: Body> Body for Watched<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().body.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
