//! Tells a client that has only finished sending from one that has left.
//!
//! Both send a FIN, but only one that has left answers further data with a reset. So the first byte
//! of the response, which is always the same, is sent early.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// Of `HTTP/1.1` and `HTTP/1.0`.
const FIRST_BYTE: &[u8] = b"H";
/// A socket that has read its end is always readable, so a reset is looked for at doubling gaps.
const FIRST_LOOK: Duration = Duration::from_millis(2);
const LAST_LOOK: Duration = Duration::from_secs(4);

pub(super) struct HalfClose {
    /// Whether the response that hyper writes next must lose its first byte.
    pub is_ahead: bool,
    gap: Duration,
    timer: Pin<Box<Sleep>>,
}

impl HalfClose {
    pub fn probe(stream: &TcpStream) -> io::Result<Box<Self>> {
        stream.try_write(FIRST_BYTE)?;
        Ok(Box::new(Self { is_ahead: true, gap: FIRST_LOOK, timer: Box::pin(sleep(FIRST_LOOK)) }))
    }

    /// Ready only if the client has left.
    pub fn poll_left(&mut self, stream: &TcpStream, cx: &mut Context<'_>) -> Poll<()> {
        while matches!(stream.take_error(), Ok(None)) {
            ready!(self.timer.as_mut().poll(cx));
            if self.gap > LAST_LOOK {
                return Poll::Pending;
            }
            self.gap *= 2;
            self.timer.set(sleep(self.gap));
        }
        Poll::Ready(())
    }
}
