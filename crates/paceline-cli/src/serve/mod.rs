//! The listening side: sockets, worker threads and the answers that we word ourselves.

mod accept;
mod connection;
mod guard;
mod half_close;
mod limits;
mod listen;
mod shutdown;
mod socket;
mod watch;

use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Context;
use bytes::Bytes;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use paceline::http::BodyMemory;
use tokio::runtime;
use tokio::sync::{Notify, oneshot};

pub use accept::lack_of_descriptors;
pub use connection::{Accepted, serve_http};
pub use guard::{Guard, new_token};
pub use limits::{Limit, Limits, Stats};
pub use listen::{bind, bind_any_port, parse_address};
pub use paceline::server::{Problem, REASON, SHOULD_RETRY};
pub use shutdown::{Signals, raise_descriptor_limit};
pub use watch::{Forwarding, Watch};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Answers requests. Each worker has its own.
pub trait Handler: Send + Sync {
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;

    /// The future is dropped if the client leaves.
    fn handle(
        &self,
        request: Request<Incoming>,
        peer: SocketAddr,
    ) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// Takes new connections. A [`Handler`] serves HTTP on them from the first byte.
pub trait ConnectionHandler: Send + Sync + 'static {
    fn handle_connection(&self, client: Accepted) -> impl Future<Output = ()> + Send;
}

impl<H: Handler + 'static> ConnectionHandler for H {
    async fn handle_connection(&self, client: Accepted) {
        serve_http(client.into_socket(), self).await;
    }
}

/// What a listener's connections have in common.
struct Shared {
    limits: Limits,
    stats: Arc<Stats>,
    /// Wakes every connection when draining starts.
    drain: Notify,
    /// Tells that the last open connection has closed.
    emptied: Notify,
}

/// Running workers. Dropping it stops them and closes their connections.
pub struct Server {
    workers: Vec<(oneshot::Sender<()>, JoinHandle<()>)>,
    accepting: Option<tokio::task::JoinHandle<()>>,
    shared: Arc<Shared>,
}

impl Server {
    pub fn stats(&self) -> Arc<Stats> {
        self.shared.stats.clone()
    }

    /// Starts one thread, runtime and handler for each worker.
    pub fn start<H: ConnectionHandler>(
        listener: TcpListener,
        count: NonZeroUsize,
        limits: Limits,
        mut new_handler: impl FnMut() -> H,
    ) -> anyhow::Result<Self> {
        const FAILED: &str =
            "cannot start a worker; lower --workers or raise the limits on threads and open files";
        BodyMemory::process().set_limits(limits.max_replay_size, limits.max_body_memory);
        let (drain, emptied) = (Notify::new(), Notify::new());
        let shared = Arc::new(Shared { limits, stats: Arc::default(), drain, emptied });
        let mut server = Self { workers: Vec::new(), accepting: None, shared: shared.clone() };
        let mut handlers = Vec::new();
        for index in 0..count.get() {
            let runtime =
                runtime::Builder::new_current_thread().enable_all().build().context(FAILED)?;
            handlers.push((runtime.handle().clone(), Arc::new(new_handler())));
            let (stop, stopped) = oneshot::channel();
            let work = move || {
                let _ = runtime.block_on(stopped);
                // A plain drop would wait for any name lookup that is still running.
                runtime.shutdown_background();
            };
            let thread = thread::Builder::new().name(format!("worker-{index}")).spawn(work);
            server.workers.push((stop, thread.context(FAILED)?));
        }
        let first = handlers[0].0.clone();
        let _entered = first.enter();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        server.accepting = Some(first.spawn(accept::accept(listener, handlers, shared)));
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
