//! What one attempt reads of the caller's body.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::{Shared, Source, lock};
use crate::http::BoxError;

/// The request body that the inner service receives: the caller's frames, from the start.
///
/// It yields every frame or ends with an error, never cleanly after a part.
pub struct RequestBody<B>(pub(super) Left<B>);

/// What an attempt has yet to read.
pub(super) enum Left<B> {
    Nothing,
    Whole(Bytes, Arc<AtomicBool>),
    Stream { shared: Arc<Mutex<Shared<B>>>, attempt: u32, size: SizeHint },
}

impl<B> Body for RequestBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let (mut shared, attempt, size) = match &mut self.0 {
            Left::Nothing => return Poll::Ready(None),
            Left::Whole(data, was_read) => {
                was_read.store(true, Ordering::Release);
                let frame = Frame::data(mem::take(data));
                self.0 = Left::Nothing;
                return Poll::Ready(Some(Ok(frame)));
            }
            Left::Stream { shared, attempt, size } => (lock(shared), *attempt, size),
        };
        if shared.attempt != attempt {
            return Poll::Ready(Some(Err(Cut::Abandoned.into())));
        }
        let frame = ready!(shared.poll_next(cx)).transpose()?;
        let is_last = matches!(shared.state, Source::Ended) && shared.recording.is_read();
        drop(shared);

        if is_last {
            self.0 = Left::Nothing;
        } else if let Some(chunk) = frame.as_ref().and_then(Frame::data_ref) {
            *size = shrunk(size, chunk.len() as u64);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.0, Left::Nothing)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Left::Nothing => SizeHint::with_exact(0),
            Left::Whole(data, _) => SizeHint::with_exact(data.len() as u64),
            Left::Stream { size, .. } => *size,
        }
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
        f.debug_struct("RequestBody").field("left", &self.size_hint()).finish_non_exhaustive()
    }
}

/// Why an attempt's body stopped short.
#[derive(Debug)]
pub(super) enum Cut {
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
