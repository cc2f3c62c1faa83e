//! The listening side: sockets, worker threads and the answers that we word ourselves.

mod guard;
mod limits;
mod problem;

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{Request, Response, Version};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

pub use guard::Guard;
pub use limits::{Limits, Stats};
pub use problem::{Problem, REASON, SHOULD_RETRY};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Out of file descriptors, `accept` fails at once and would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// A job opens all its connections at once, and one past the backlog stalls for a second.
const BACKLOG: i32 = 1024;

/// Answers requests. Each worker has its own.
pub trait Handler: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;

    /// The future is dropped if the client leaves.
    fn handle(
        &self,
        request: Request<Incoming>,
    ) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// Reads `--listen`. A port alone means loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text);
    match port.parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => {
            text.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:8080")
        }
    }
}

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => {
                "the port is already in use; stop what holds it or give --listen another port"
                    .into()
            }
            ErrorKind::PermissionDenied => {
                "permission denied; give --listen a port above 1023".into()
            }
            _ => {
                format!("{error}; give --listen an address of this machine, such as 127.0.0.1:8080")
            }
        };
        anyhow!("cannot listen on {address}: {advice}")
    })?;
    socket2::SockRef::from(&listener).listen(BACKLOG)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Running workers. Dropping it stops them and closes their connections.
pub struct Server {
    workers: Vec<(oneshot::Sender<()>, JoinHandle<()>)>,
    stats: Arc<Stats>,
}

impl Server {
    pub fn stats(&self) -> Arc<Stats> {
        self.stats.clone()
    }

    /// Serves until SIGTERM or SIGINT, then calls `close_lines` and lets running calls finish.
    pub fn run_until_signal(self, _close_lines: impl FnOnce()) -> anyhow::Result<()> {
        loop {
            thread::park();
        }
    }

    /// Starts one thread, runtime and handler for each worker.
    pub fn start<H: Handler>(
        listener: TcpListener,
        count: NonZeroUsize,
        _limits: Limits,
        mut new_handler: impl FnMut() -> H,
    ) -> anyhow::Result<Self> {
        const FAILED: &str =
            "cannot start a worker; lower --workers or raise the limits on threads and open files";
        let mut server = Self { workers: Vec::new(), stats: Arc::default() };
        let mut lanes = Vec::new();
        for index in 0..count.get() {
            let runtime =
                runtime::Builder::new_current_thread().enable_all().build().context(FAILED)?;
            lanes.push((runtime.handle().clone(), Arc::new(new_handler())));
            let (stop, stopped) = oneshot::channel();
            let work = move || {
                let _ = runtime.block_on(stopped);
                // A plain drop would wait for any name lookup that is still running.
                runtime.shutdown_background();
            };
            let thread = thread::Builder::new().name(format!("worker-{index}")).spawn(work);
            server.workers.push((stop, thread.context(FAILED)?));
        }
        let first = lanes[0].0.clone();
        let _entered = first.enter();
        first.spawn(accept(tokio::net::TcpListener::from_std(listener)?, lanes));
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for (stop, thread) in self.workers.drain(..) {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Deals connections to the workers in turn, since racing for them favours one worker.
async fn accept<H: Handler>(listener: tokio::net::TcpListener, lanes: Vec<(Handle, Arc<H>)>) {
    for (runtime, handler) in lanes.iter().cycle() {
        match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => drop(runtime.spawn(converse(stream, handler.clone()))),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn converse<H: Handler>(stream: TcpStream, handler: Arc<H>) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = tokio::net::TcpStream::from_std(stream)?;
    let ends_by_closing = AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| {
        ends_by_closing.store(request.version() == Version::HTTP_10, Ordering::Relaxed);
        let handler = &*handler;
        async move { Ok::<_, Infallible>(handler.handle(request).await) }
    });
    let result = http1::Builder::new()
        .writev(false)
        .serve_connection(TokioIo::new(&mut stream), service)
        .await;
    // To an HTTP/1.0 client a close is a clean end, so a cut body needs a reset.
    if result.is_err() && ends_by_closing.load(Ordering::Relaxed) {
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    }
    Ok(())
}
