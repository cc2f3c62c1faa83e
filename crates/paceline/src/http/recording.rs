//! The part of a request body that has been read, kept within stated bounds.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;

use super::BodyMemory;

/// Charged for each frame's bookkeeping, so that a flood of tiny frames is bounded too.
const FRAME_OVERHEAD: usize = 64;

/// A frame smaller than this is copied, because as a slice it could keep a whole read buffer
/// alive. The first frame is exempt: most small bodies have no other.
const COPY_BELOW: usize = 4096;

/// Frames in order, and how far the current attempt has read them.
pub(super) struct Recording {
    allowance: &'static BodyMemory,
    charged: usize,
    length: usize,
    chunks: VecDeque<Bytes>,
    trailers: Option<Box<HeaderMap>>,
    /// The next chunk to hand out; one past the last chunk once the trailers are out too.
    position: usize,
    /// False once frames are dropped as they are read.
    is_whole: bool,
}

impl Recording {
    pub(super) fn new(allowance: &'static BodyMemory) -> Self {
        Self {
            allowance,
            charged: 0,
            length: 0,
            chunks: VecDeque::new(),
            trailers: None,
            position: 0,
            is_whole: true,
        }
    }

    /// Whether every frame that was pushed can be read again.
    pub(super) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Adds a frame. Past a bound it can still be read, but only once.
    pub(super) fn push(&mut self, frame: Frame<Bytes>) {
        let mut chunk = match frame.into_data() {
            Ok(chunk) => chunk,
            Err(frame) => {
                self.trailers = frame.into_trailers().ok().map(Box::new);
                return;
            }
        };
        if self.is_whole && !self.charge(chunk.len()) {
            self.stop_keeping();
        }
        if self.is_whole && chunk.len() < COPY_BELOW && !self.chunks.is_empty() {
            chunk = Bytes::copy_from_slice(&chunk);
        }
        self.chunks.push_back(chunk);
    }

    fn charge(&mut self, length: usize) -> bool {
        let price = length + FRAME_OVERHEAD;
        let fits =
            self.length + length <= self.allowance.per_request() && self.allowance.try_take(price);
        if fits {
            self.length += length;
            self.charged += price;
        }
        fits
    }

    pub(super) fn next_frame(&mut self) -> Option<Frame<Bytes>> {
        if !self.is_whole {
            let frame = match self.chunks.pop_front() {
                Some(chunk) => Frame::data(chunk),
                None => Frame::trailers(*self.trailers.take()?),
            };
            self.refund_if_empty();
            return Some(frame);
        }
        if self.is_read() {
            return None;
        }
        let frame = match self.chunks.get(self.position) {
            Some(chunk) => Frame::data(chunk.clone()),
            None => Frame::trailers(self.trailers.as_deref()?.clone()),
        };
        self.position += 1;
        Some(frame)
    }

    /// Whether the current attempt has had every frame so far.
    pub(super) fn is_read(&self) -> bool {
        self.position == self.chunks.len() + usize::from(self.trailers.is_some())
    }

    pub(super) fn rewind(&mut self) {
        self.position = 0;
    }

    /// Frees what has been read, and from now on each frame as it is read.
    pub(super) fn stop_keeping(&mut self) {
        if self.position > self.chunks.len() {
            self.trailers = None;
        }
        self.chunks.drain(..self.position.min(self.chunks.len()));
        self.position = 0;
        self.is_whole = false;
        self.refund_if_empty();
    }

    /// Frees everything, read or not.
    pub(super) fn discard(&mut self) {
        self.position = self.chunks.len() + 1;
        self.stop_keeping();
    }

    fn refund_if_empty(&mut self) {
        if self.charged > 0 && self.chunks.is_empty() {
            self.chunks = VecDeque::new();
            self.allowance.give_back(std::mem::take(&mut self.charged));
        }
    }

    /// The data in one piece.
    pub(super) fn data(&self) -> Cow<'_, [u8]> {
        if self.chunks.len() == 1 {
            return Cow::Borrowed(&self.chunks[0]);
        }
        let mut data = Vec::with_capacity(self.length);
        self.chunks.iter().for_each(|chunk| data.extend_from_slice(chunk));
        Cow::Owned(data)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.discard();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push_and_read(recording: &mut Recording, length: usize) {
        recording.push(Frame::data(vec![7; length].into()));
        let chunk = recording.next_frame().unwrap().into_data().unwrap();
        assert_eq!(chunk, vec![7; length]);
    }

    #[test]
    fn recordings_share_one_allowance_and_give_it_back() {
        static ALLOWANCE: BodyMemory = BodyMemory::new(10_000, 10_000);
        let (mut first, mut second) = (Recording::new(&ALLOWANCE), Recording::new(&ALLOWANCE));
        push_and_read(&mut first, 6000);
        push_and_read(&mut second, 3000);
        assert!(second.is_whole());

        push_and_read(&mut second, 3000);
        assert!(first.is_whole() && !second.is_whole());
        assert_eq!(ALLOWANCE.used(), 6000 + FRAME_OVERHEAD);

        drop(first);
        assert_eq!(ALLOWANCE.used(), 0);
    }

    #[test]
    fn bytes_read_ahead_and_bytes_kept_for_replay_have_one_bound() {
        static MEMORY: BodyMemory = BodyMemory::new(10_000, 10_000);
        let held = MEMORY.hold(8000);
        assert!(!MEMORY.may_read_ahead(0));
        let mut recording = Recording::new(&MEMORY);
        push_and_read(&mut recording, 3000);
        assert!(!recording.is_whole());

        drop(held);
        assert!(MEMORY.may_read_ahead(0) && MEMORY.used() == 0);
    }

    #[test]
    fn empty_frames_are_bounded_too() {
        static ALLOWANCE: BodyMemory = BodyMemory::new(1, 10 * FRAME_OVERHEAD);
        let mut recording = Recording::new(&ALLOWANCE);
        (0..11).for_each(|_| push_and_read(&mut recording, 0));
        assert!(!recording.is_whole() && recording.chunks.is_empty());
    }
}
