//! Bodies: passed through, held whole, or relayed from a call that outlives its client.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;
/// The end is said outright, so that a relay that died is not taken for a complete reply.
pub(super) type Piece = Option<Result<Frame<Bytes>, BoxError>>;

#[derive(Default)]
pub(super) struct Whole {
    pub data: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
}

pin_project! {
    /// The body of a request or a response that went through an
    /// [`IdempotencyLayer`](super::IdempotencyLayer).
    pub struct IdempotencyBody<B> {
        #[pin]
        source: Source<B>,
    }
}

pin_project! {
    #[project = Projected]
    enum Source<B> {
        Passed { #[pin] body: B },
        Held { whole: Whole },
        Relayed { pieces: mpsc::Receiver<Piece> },
    }
}

impl<B> IdempotencyBody<B> {
    pub(super) fn passed(body: B) -> Self {
        Self { source: Source::Passed { body } }
    }

    pub(super) fn held(whole: Whole) -> Self {
        Self { source: Source::Held { whole } }
    }

    pub(super) fn relayed(pieces: mpsc::Receiver<Piece>) -> Self {
        Self { source: Source::Relayed { pieces } }
    }
}

impl<B> Default for IdempotencyBody<B> {
    fn default() -> Self {
        Self::held(Whole::default())
    }
}

impl<B> fmt::Debug for IdempotencyBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyBody").finish_non_exhaustive()
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for IdempotencyBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Piece> {
        let mut source = self.project().source;
        match source.as_mut().project() {
            Projected::Passed { body } => body.poll_frame(cx).map_err(Into::into),
            Projected::Held { whole } => Poll::Ready(whole.next_frame().map(Ok)),
            Projected::Relayed { pieces } => {
                let piece = ready!(pieces.poll_recv(cx))
                    .unwrap_or_else(|| Some(Err("the reply was cut short".into())));
                if !matches!(piece, Some(Ok(_))) {
                    source.set(Source::Held { whole: Whole::default() });
                }
                Poll::Ready(piece)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Passed { body } => body.is_end_stream(),
            Source::Held { whole } => whole.data.is_empty() && whole.trailers.is_none(),
            Source::Relayed { .. } => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Passed { body } => body.size_hint(),
            // HTTP/1 sends trailers only after a body of no declared length.
            Source::Held { whole } if whole.trailers.is_none() => {
                SizeHint::with_exact(whole.data.len() as u64)
            }
            Source::Held { .. } | Source::Relayed { .. } => SizeHint::default(),
        }
    }
}

impl Whole {
    pub fn next_frame(&mut self) -> Option<Frame<Bytes>> {
        if self.data.is_empty() {
            return self.trailers.take().map(|trailers| Frame::trailers(*trailers));
        }
        Some(Frame::data(std::mem::take(&mut self.data)))
    }
}

/// A copy of a body so far, counted against a limit of its own and against shared memory.
pub(super) struct Recording {
    data: Vec<u8>,
    trailers: Option<Box<HeaderMap>>,
    limit: usize,
    memory: Arc<Semaphore>,
    held: Option<OwnedSemaphorePermit>,
}

pub(super) enum Overflow {
    TooLarge,
    NoMemory,
}

impl Recording {
    pub fn new(limit: usize, memory: &Arc<Semaphore>) -> Self {
        Self { data: Vec::new(), trailers: None, limit, memory: memory.clone(), held: None }
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Adds the frame, or nothing.
    pub fn push(&mut self, frame: &Frame<Bytes>) -> Result<(), Overflow> {
        let Some(data) = frame.data_ref() else {
            self.trailers = frame.trailers_ref().cloned().map(Box::new);
            return Ok(());
        };
        if data.len() > self.limit - self.data.len() {
            return Err(Overflow::TooLarge);
        }
        self.make_room(self.data.len() + data.len())?;
        self.data.extend_from_slice(data);
        Ok(())
    }

    /// Doubles the buffer as `Vec` would, but never past the limit, and counts all of it.
    fn make_room(&mut self, needed: usize) -> Result<(), Overflow> {
        let capacity = self.data.capacity();
        if needed <= capacity {
            return Ok(());
        }
        let grown = capacity.saturating_mul(2).clamp(needed, self.limit);
        let size = u32::try_from(grown - capacity).or(Err(Overflow::TooLarge))?;
        let more = self.memory.clone().try_acquire_many_owned(size).or(Err(Overflow::NoMemory))?;
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
        self.data.reserve_exact(grown - self.data.len());
        Ok(())
    }

    pub fn copy(&self) -> Whole {
        Whole { data: Bytes::copy_from_slice(&self.data), trailers: self.trailers.clone() }
    }

    /// The memory stays counted for as long as the bytes live.
    pub fn into_whole(mut self) -> Whole {
        Whole { trailers: self.trailers.take(), data: Bytes::from_owner(self) }
    }
}

impl AsRef<[u8]> for Recording {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_takes_only_the_memory_that_it_counts_and_never_more_than_its_limit() {
        const LIMIT: usize = 1000;
        let memory = Arc::new(Semaphore::new(LIMIT));
        let mut recording = Recording::new(LIMIT, &memory);
        let frame = Frame::data(Bytes::from_static(&[7; 100]));
        for _ in 0..10 {
            assert!(recording.push(&frame).is_ok());
            assert_eq!(recording.data.capacity(), LIMIT - memory.available_permits());
        }
        assert!(matches!(recording.push(&frame), Err(Overflow::TooLarge)));
        assert_eq!(recording.data(), [7; LIMIT]);
        drop(recording);
        assert_eq!(memory.available_permits(), LIMIT);
    }
}
