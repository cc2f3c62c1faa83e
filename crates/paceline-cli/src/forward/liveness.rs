//! Gives up a connection whose far end has vanished, which TCP alone would take 15 minutes to do.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::MaybeHttpsStream::{self, Http, Https};
use tokio::net::TcpStream;

use super::connect::Link;

/// How long what we send, or a keepalive probe, may go unacknowledged.
const SILENCE: Duration = Duration::from_secs(25);
/// More than this may fill the window of a server that is only slow to read. Linux counts that as
/// silence too, so the limit is lifted until the server speaks.
const LEAST_WINDOW: usize = 32 << 10;

pub struct LivenessCheck {
    stream: Box<MaybeHttpsStream<Link>>,
    unanswered: usize,
}

impl LivenessCheck {
    pub fn new(stream: MaybeHttpsStream<Link>) -> Self {
        let check = Self { stream: Box::new(stream), unanswered: 0 };
        check.allow(Some(SILENCE));
        check
    }

    fn allow(&self, silence: Option<Duration>) {
        let link = match &*self.stream {
            Http(link) => link,
            Https(tls) => tls.inner().get_ref().0.inner(),
        };
        let tcp = match link {
            Http(tcp) => tcp.inner(),
            Https(tls) => tls.inner().get_ref().0.inner().inner(),
        };
        set_user_timeout(tcp, silence);
    }

    fn note_write(&mut self, length: usize) -> Poll<io::Result<usize>> {
        let before = self.unanswered;
        self.unanswered = before.saturating_add(length);
        if before <= LEAST_WINDOW && self.unanswered > LEAST_WINDOW {
            self.allow(None);
        }
        Poll::Ready(Ok(length))
    }
}

#[cfg(target_os = "linux")]
fn set_user_timeout(tcp: &TcpStream, silence: Option<Duration>) {
    let _ = socket2::SockRef::from(tcp).set_tcp_user_timeout(silence);
}

#[cfg(not(target_os = "linux"))]
fn set_user_timeout(_: &TcpStream, _: Option<Duration>) {}

impl Read for LivenessCheck {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        if std::mem::take(&mut self.unanswered) > LEAST_WINDOW {
            self.allow(Some(SILENCE));
        }
        Poll::Ready(Ok(()))
    }
}

impl Write for LivenessCheck {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(Pin::new(&mut self.stream).poll_write(cx, buf))?;
        self.note_write(length)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, pieces))?;
        self.note_write(length)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
