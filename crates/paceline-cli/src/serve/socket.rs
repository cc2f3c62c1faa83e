//! A client's socket. It counts as open, and is cut if left unread, even after an upgrade.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::Shared;
use super::half_close::HalfClose;
use super::limits::Limit;
use super::watch::Watch;

/// One of the connections that the limit allows.
pub(super) struct Permit(pub(super) Arc<Shared>);

impl Permit {
    /// Only the accepting task takes seats, so none is taken between the check and the count.
    pub(super) fn take(shared: &Arc<Shared>) -> Option<Self> {
        (shared.stats.open_connections() < shared.limits.max_connections).then(|| {
            shared.stats.open.fetch_add(1, Relaxed);
            Self(shared.clone())
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.0.stats.open.fetch_sub(1, Relaxed) == 1 {
            self.0.emptied.notify_one();
        }
    }
}

pub struct Socket {
    // Before the stream, so that a client that sees the close finds the permit free.
    pub(super) permit: Permit,
    stream: TcpStream,
    pub(super) peer: SocketAddr,
    pub(super) watch: Arc<Watch>,
    blocked_since: Option<Instant>,
    /// Made at the first blocked write, and moved only when it fires.
    stall: Option<Pin<Box<Sleep>>>,
    is_shut_down: bool,
    /// Under TLS, a client that means to go on reading does not close.
    pub(super) carries_tls: bool,
    half_close: Option<Box<HalfClose>>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, peer: SocketAddr, permit: Permit) -> Self {
        let watch = Arc::default();
        Self {
            permit,
            stream,
            peer,
            watch,
            blocked_since: None,
            stall: None,
            is_shut_down: false,
            carries_tls: false,
            half_close: None,
        }
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.blocked_since.is_some()
    }

    /// Keeps the end of the client's data from hyper, which would drop the request, for as long
    /// as the client may be waiting for the response.
    #[cold]
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.carries_tls || !self.watch.has_whole_request() {
            return Poll::Ready(());
        }
        let is_new = self.half_close.as_ref().is_none_or(|it| !it.is_ahead);
        if is_new && !self.watch.is_responding() && !self.is_blocked() {
            self.half_close = HalfClose::probe(&self.stream).ok();
        }
        self.half_close.as_mut().map_or(Poll::Ready(()), |it| it.poll_left(&self.stream, cx))
    }

    /// Whether the next byte has been written already.
    fn is_ahead(&mut self) -> bool {
        self.half_close.as_mut().is_some_and(|it| std::mem::take(&mut it.is_ahead))
    }

    fn note_write(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_pending() {
            return self.poll_stalled(cx).map(Err);
        }
        self.blocked_since = None;
        written
    }

    #[cold]
    fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        let Shared { limits, stats, .. } = &*self.permit.0;
        let since = *self.blocked_since.get_or_insert_with(Instant::now);
        let timer = self.stall.get_or_insert_with(|| Box::pin(sleep(limits.stall_timeout)));
        loop {
            ready!(timer.as_mut().poll(cx));
            match limits.stall_timeout.saturating_sub(since.elapsed()) {
                Duration::ZERO => break,
                left => timer.set(sleep(left)),
            }
        }
        stats.count(Limit::StalledReader);
        Poll::Ready(io::ErrorKind::TimedOut.into())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // A reset frees what the kernel holds for a stalled reader. And to an HTTP/1.0 client a
        // close is a clean end, which a cut body must not have.
        if !self.is_shut_down && (self.is_blocked() || self.watch.ends_by_closing.load(Relaxed)) {
            let _ = socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        if room > 0 && buf.remaining() == room {
            ready!(self.poll_end(cx));
        }
        self.watch.note_read();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.is_ahead() {
            return Poll::Ready(Ok(1));
        }
        let written = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.note_write(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.is_ahead() {
            return Poll::Ready(Ok(1));
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, pieces);
        self.note_write(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The response has ended, so hyper must read again, and now be told of the end.
        if !self.watch.has_whole_request() && self.half_close.take_if(|it| !it.is_ahead).is_some() {
            cx.waker().wake_by_ref();
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_shut_down = true;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
