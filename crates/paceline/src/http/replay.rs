//! A request body that streams through and can be sent again.
//!
//! A transport may keep an attempt's body, and go on reading it from another task, after that
//! attempt was answered. So only the newest attempt may read.

mod body;

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

pub use self::body::RequestBody;
use self::body::{Cut, Left};
use super::recording::Recording;
use super::{BodyMemory, BoxError};

/// A body up to this size that comes in one piece is kept as it is, outside the process's
/// allowance: it is no more than the buffers of the connection that sends it.
const WHOLE_LIMIT: u64 = 16 << 10;

pub(super) struct Shared<B> {
    source: B,
    /// [`Self::poll_source`], as a pointer so that [`RequestBody`] needs no bound on the source's
    /// error. With one, rustc cannot prove that a task which reads a boxed body is `Send`.
    poll_source: fn(&mut Self, &mut Context<'_>) -> Poll<()>,
    state: Source,
    /// The source's size before anything was read.
    size: SizeHint,
    recording: Recording,
    /// The attempt that may read.
    attempt: u32,
    /// Whether that attempt has asked for a frame.
    was_polled: bool,
    /// Stops that attempt from reading the source, which could overflow the recording after
    /// a retry was decided.
    is_held: bool,
    /// Lets that attempt outlive the call.
    is_detached: bool,
    /// Wakes that attempt when its hold ends or it is cut off.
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

    fn cut_off(&mut self) {
        self.attempt = self.attempt.wrapping_add(1);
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
        Pin::new(&mut self.source).poll_frame(cx).map(|next| self.record(next))
    }

    fn record(&mut self, next: Option<Result<Frame<Bytes>, B::Error>>) {
        match next {
            Some(Ok(frame)) => {
                if frame.is_trailers() || self.source.is_end_stream() {
                    self.state = Source::Ended;
                }
                if self.size.lower() > BodyMemory::process().per_request() as u64 {
                    self.recording.stop_keeping();
                }
                self.recording.push(frame);
            }
            Some(Err(error)) => self.state = Source::Failed(Some(error.into())),
            None => self.state = Source::Ended,
        }
    }
}

/// The call's hold on the caller's body.
pub(super) enum Replay<B> {
    Empty,
    /// No attempt has been made. The body is taken out as the first begins.
    Unsent(Option<B>),
    /// All of a small body, and whether the latest attempt has read it.
    Whole(Bytes, Option<Arc<AtomicBool>>),
    Streamed(Arc<Mutex<Shared<B>>>),
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Replay<B> {
    #[inline]
    pub(super) fn new(source: B) -> Self {
        if source.is_end_stream() { Self::Empty } else { Self::Unsent(Some(source)) }
    }

    #[inline]
    fn begin(mut source: B) -> Self {
        let size = source.size_hint();
        let mut first = Poll::Pending;
        if let Some(length @ 1..=WHOLE_LIMIT) = size.exact() {
            // Whoever reads the body next leaves a waker of its own.
            first = Pin::new(&mut source).poll_frame(&mut Context::from_waker(Waker::noop()));
            if let Poll::Ready(Some(Ok(frame))) = &mut first
                && let Some(data) = frame.data_mut()
                && data.len() as u64 == length
                && source.is_end_stream()
            {
                return Self::Whole(mem::take(data), None);
            }
        }
        let mut shared = Shared {
            size,
            source,
            poll_source: Shared::poll_source,
            state: Source::Open,
            recording: Recording::new(BodyMemory::process()),
            attempt: 0,
            was_polled: false,
            is_held: false,
            is_detached: false,
            reader: None,
        };
        if let Poll::Ready(first) = first {
            shared.record(first);
        }
        Self::Streamed(Arc::new(Mutex::new(shared)))
    }

    /// The body for a new attempt, which cuts off a stream to the one before. After the first
    /// attempt, [`Self::hold_for_resend`] must have agreed.
    #[inline]
    pub(super) fn next_body(&mut self) -> RequestBody<B> {
        if let Self::Unsent(source) = self
            && let Some(source) = source.take()
        {
            *self = Self::begin(source);
        }
        RequestBody(match self {
            Self::Empty | Self::Unsent(_) => Left::Nothing,
            Self::Whole(data, was_read) => {
                Left::Whole(data.clone(), was_read.insert(Arc::default()).clone())
            }
            Self::Streamed(stream) => Self::next_reader(stream),
        })
    }

    fn next_reader(stream: &Arc<Mutex<Shared<B>>>) -> Left<B> {
        let mut shared = lock(stream);
        shared.cut_off();
        let attempt = shared.attempt;
        if shared.recording.is_whole() {
            shared.recording.rewind();
        } else if attempt > 1 {
            // The start is gone, so this body must fail rather than send the rest.
            shared.cut_off();
        }
        Left::Stream { shared: stream.clone(), attempt, size: shared.size }
    }

    /// Whether the whole body can be sent again. If so, that stays true until the next attempt.
    pub(super) fn hold_for_resend(&self) -> bool {
        self.lock().is_none_or(|mut shared| {
            shared.is_held =
                shared.recording.is_whole() && !matches!(shared.state, Source::Failed(_));
            shared.is_held
        })
    }

    /// Records the body before the first attempt, as far as the bounds allow.
    pub(super) fn read_ahead(&mut self) -> impl Future<Output = ()> {
        if let Self::Unsent(source) = self
            && let Some(source) = source.take()
        {
            *self = Self::begin(source);
        }
        self.record_rest()
    }

    /// Records what no attempt has read yet, as far as the bounds allow.
    pub(super) fn record_rest(&mut self) -> impl Future<Output = ()> {
        let stream = self.stream();
        poll_fn(move |cx| {
            let Some(mut shared) = stream.map(|stream| lock(stream)) else {
                return Poll::Ready(());
            };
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
    fn stream(&self) -> Option<&Arc<Mutex<Shared<B>>>> {
        if let Self::Streamed(stream) = self { Some(stream) } else { None }
    }

    fn lock(&self) -> Option<MutexGuard<'_, Shared<B>>> {
        self.stream().map(|stream| lock(stream))
    }

    /// Whether some of the caller's body is still to be read.
    pub(super) fn is_open(&self) -> bool {
        self.lock().is_some_and(|shared| matches!(shared.state, Source::Open))
    }

    /// Whether the latest attempt has begun to read the body. Never so for an empty one.
    pub(super) fn upload_began(&self) -> bool {
        match self {
            Self::Whole(_, Some(was_read)) => was_read.load(Ordering::Acquire),
            _ => self.lock().is_some_and(|shared| shared.was_polled),
        }
    }

    /// Shows the body's data, or `None` unless all of it is at hand.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(Option<&[u8]>) -> T) -> T {
        match self.lock() {
            None => look(match self {
                Self::Empty => Some(&[]),
                Self::Whole(data, _) => Some(data),
                Self::Unsent(_) | Self::Streamed(_) => None,
            }),
            Some(shared)
                if matches!(shared.state, Source::Ended) && shared.recording.is_whole() =>
            {
                look(Some(&shared.recording.data()))
            }
            Some(_) => look(None),
        }
    }

    /// Shows what [`Self::read_ahead`] got, and the body's whole length if that is known.
    pub(super) fn inspect_start<T>(&self, look: impl FnOnce(&[u8], Option<u64>) -> T) -> T {
        let Some(shared) = self.lock() else {
            return self
                .inspect(|all| look(all.unwrap_or_default(), all.map(|all| all.len() as u64)));
        };
        let start = shared.recording.data();
        let has_ended = matches!(shared.state, Source::Ended);
        look(&start, if has_ended { Some(start.len() as u64) } else { shared.size.exact() })
    }

    /// The error that the caller's own body ended with.
    pub(super) fn take_failure(&self) -> Option<BoxError> {
        match &mut self.lock()?.state {
            Source::Failed(error) => error.take(),
            Source::Open | Source::Ended => None,
        }
    }

    /// Leaves the last attempt to finish its upload while the caller reads the response.
    #[inline]
    pub(super) fn detach(&mut self) {
        // When the transport is done with the body, dropping it is all there is to do.
        if let Some(stream) = self.stream().filter(|stream| Arc::strong_count(stream) > 1) {
            let mut shared = lock(stream);
            shared.recording.stop_keeping();
            shared.is_detached = true;
            shared.release();
        }
    }
}

impl<B> Drop for Replay<B> {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut shared) = self.lock().filter(|shared| !shared.is_detached) {
            shared.recording.discard();
            shared.cut_off();
        }
    }
}
