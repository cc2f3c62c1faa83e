//! A request body that streams through and can be sent again.
//!
//! A transport may keep an attempt's body, and go on reading it from another task, after that
//! attempt was answered. So attempts take turns, and only the newest may read.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::BoxError;
use super::recording::{PROCESS_ALLOWANCE, REQUEST_LIMIT, Recording};

struct Shared<B> {
    source: B,
    /// [`Self::poll_source`], as a pointer so that [`RequestBody`] needs no bound on the source's
    /// error. With one, rustc cannot prove that a task which reads a boxed body is `Send`.
    poll_source: fn(&mut Self, &mut Context<'_>) -> Poll<()>,
    state: Source,
    /// The source's size before anything was read.
    size: SizeHint,
    recording: Recording,
    /// The attempt that may read.
    turn: u32,
    /// Whether that attempt has asked for a frame.
    was_polled: bool,
    /// Stops that attempt from reading the source, which could overflow the recording after
    /// a retry was decided.
    is_held: bool,
    /// Wakes that attempt when its hold or its turn ends.
    reader: Option<Waker>,
}

enum Source {
    Open,
    Ended,
    /// Holds the error until the call reports it.
    Failed(Option<BoxError>),
}

fn lock<B>(shared: &Mutex<Shared<B>>) -> MutexGuard<'_, Shared<B>> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<B> Shared<B> {
    fn release(&mut self) {
        self.is_held = false;
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn end_turn(&mut self) {
        self.turn = self.turn.wrapping_add(1);
        self.was_polled = false;
        self.release();
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        self.was_polled = true;
        loop {
            if let Some(frame) = self.recording.next_frame() {
                return Poll::Ready(Some(Ok(frame)));
            }
            match self.state {
                Source::Ended => return Poll::Ready(None),
                Source::Failed(_) => return Poll::Ready(Some(Err(Cut::SourceFailed))),
                Source::Open => {}
            }
            if self.is_held || (self.poll_source)(self, cx).is_pending() {
                self.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Shared<B> {
    /// Moves one frame from the open source into the recording.
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match ready!(Pin::new(&mut self.source).poll_frame(cx)) {
            Some(Ok(frame)) => {
                if frame.is_trailers() || self.source.is_end_stream() {
                    self.state = Source::Ended;
                }
                if self.size.lower() > REQUEST_LIMIT as u64 {
                    self.recording.stop_keeping();
                }
                self.recording.push(frame);
            }
            Some(Err(error)) => self.state = Source::Failed(Some(error.into())),
            None => self.state = Source::Ended,
        }
        Poll::Ready(())
    }
}

/// The call's hold on the caller's body. `None` stands for an empty one.
pub(super) struct Replay<B>(Option<Arc<Mutex<Shared<B>>>>);

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Replay<B> {
    pub(super) fn new(source: B) -> Self {
        Self((!source.is_end_stream()).then(|| {
            Arc::new(Mutex::new(Shared {
                size: source.size_hint(),
                source,
                poll_source: Shared::poll_source,
                state: Source::Open,
                recording: Recording::new(&PROCESS_ALLOWANCE),
                turn: 0,
                was_polled: false,
                is_held: false,
                reader: None,
            }))
        }))
    }

    /// The body for a new attempt, which cuts off the one before. After the first attempt,
    /// [`Self::hold_for_resend`] must have agreed.
    pub(super) fn next_body(&self) -> RequestBody<B> {
        let Some(mut shared) = self.lock() else {
            return RequestBody { shared: None, turn: 0, left: SizeHint::with_exact(0) };
        };
        shared.end_turn();
        let turn = shared.turn;
        if shared.recording.is_whole() {
            shared.recording.rewind();
        } else {
            // The start is gone, so this body must fail rather than send the rest.
            shared.end_turn();
        }
        RequestBody { shared: self.0.clone(), turn, left: shared.size }
    }

    /// Whether the whole body can be sent again. If so, that stays true until the next attempt.
    pub(super) fn hold_for_resend(&self) -> bool {
        self.lock().is_none_or(|mut shared| {
            shared.is_held =
                shared.recording.is_whole() && !matches!(shared.state, Source::Failed(_));
            shared.is_held
        })
    }

    /// Records what no attempt has read yet, as far as the bounds allow.
    pub(super) fn record_rest(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            let Some(mut shared) = self.lock() else { return Poll::Ready(()) };
            // The source wakes one task only, so the attempt must leave it alone.
            shared.is_held = true;
            while matches!(shared.state, Source::Open) && shared.recording.is_whole() {
                ready!(shared.poll_source(cx));
            }
            Poll::Ready(())
        })
    }
}

impl<B> Replay<B> {
    fn lock(&self) -> Option<MutexGuard<'_, Shared<B>>> {
        self.0.as_deref().map(lock)
    }

    /// Whether some of the caller's body is still to be read.
    pub(super) fn is_open(&self) -> bool {
        self.lock().is_some_and(|shared| matches!(shared.state, Source::Open))
    }

    /// Whether the latest attempt has begun to read the body. Never so for an empty one.
    pub(super) fn upload_began(&self) -> bool {
        self.lock().is_some_and(|shared| shared.was_polled)
    }

    /// Shows the body's data, or `None` unless all of it is at hand.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(Option<&[u8]>) -> T) -> T {
        match self.lock() {
            None => look(Some(&[])),
            Some(shared)
                if matches!(shared.state, Source::Ended) && shared.recording.is_whole() =>
            {
                look(Some(&shared.recording.data()))
            }
            Some(_) => look(None),
        }
    }

    /// The error that the caller's own body ended with.
    pub(super) fn take_failure(&self) -> Option<BoxError> {
        match &mut self.lock()?.state {
            Source::Failed(error) => error.take(),
            Source::Open | Source::Ended => None,
        }
    }

    /// Leaves the last attempt to finish its upload while the caller reads the response.
    pub(super) fn detach(&mut self) {
        // When the transport is done with the body, dropping it is all there is to do.
        if let Some(shared) = self.0.take().filter(|shared| Arc::strong_count(shared) > 1) {
            let mut shared = lock(&shared);
            shared.recording.stop_keeping();
            shared.release();
        }
    }
}

impl<B> Drop for Replay<B> {
    fn drop(&mut self) {
        if let Some(mut shared) = self.lock() {
            shared.recording.discard();
            shared.end_turn();
        }
    }
}

/// The request body that the inner service receives: the caller's frames, from the start.
///
/// It yields every frame or ends with an error, never cleanly after a part.
pub struct RequestBody<B> {
    /// `None` once every frame is out.
    shared: Option<Arc<Mutex<Shared<B>>>>,
    turn: u32,
    left: SizeHint,
}

impl<B> Body for RequestBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(mut shared) = self.shared.as_deref().map(lock) else { return Poll::Ready(None) };
        if shared.turn != self.turn {
            return Poll::Ready(Some(Err(Cut::Abandoned.into())));
        }
        let frame = ready!(shared.poll_next(cx)).transpose()?;
        let is_last = matches!(shared.state, Source::Ended) && shared.recording.is_read();
        drop(shared);

        if is_last {
            self.shared = None;
            self.left = SizeHint::with_exact(0);
        } else if let Some(chunk) = frame.as_ref().and_then(Frame::data_ref) {
            self.left = shrunk(&self.left, chunk.len() as u64);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.shared.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.left
    }
}

fn shrunk(size: &SizeHint, by: u64) -> SizeHint {
    let mut left = SizeHint::new();
    left.set_lower(size.lower().saturating_sub(by));
    if let Some(upper) = size.upper() {
        left.set_upper(upper.saturating_sub(by));
    }
    left
}

impl<B> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").field("left", &self.left).finish_non_exhaustive()
    }
}

/// Why an attempt's body stopped short.
#[derive(Debug)]
enum Cut {
    Abandoned,
    SourceFailed,
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Abandoned => "this attempt was abandoned before its body was sent",
            Self::SourceFailed => "the caller's request body failed",
        })
    }
}

impl std::error::Error for Cut {}
