//! Takes connections, and turns away those that there is no room for.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::StatusCode;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::connection::{Accepted, LINGER, refuse};
use super::limits::Limit;
use super::socket::Permit;
use super::{ConnectionHandler, Problem, Shared};

/// A failing `accept` fails at once, and would spin.
const PAUSE: Duration = Duration::from_millis(50);
/// Refusals being written at one time. Further connections wait in the backlog for theirs.
const MAX_REFUSING: usize = 128;
/// Nobody knows when a connection will end, so clients are asked back soon.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Deals connections to the workers in turn, since racing for them favours one worker.
pub(super) async fn accept<H: ConnectionHandler>(
    listener: TcpListener,
    handlers: Vec<(Handle, Arc<H>)>,
    shared: Arc<Shared>,
) {
    let refusing = Arc::new(Semaphore::new(MAX_REFUSING));
    let reserve = || SockRef::from(&listener).try_clone().ok();
    // Given up when descriptors run out, to tell a client so.
    let mut spare = reserve();
    for (runtime, handler) in handlers.iter().cycle() {
        match listener.accept().await {
            Ok((stream, peer)) => {
                if let Some(permit) = Permit::take(&shared) {
                    let Ok(stream) = stream.into_std() else { continue };
                    let handler = handler.clone();
                    runtime.spawn(async move {
                        let _ = stream.set_nodelay(true);
                        let Ok(stream) = TcpStream::from_std(stream) else { return };
                        handler.handle_connection(Accepted { stream, peer, permit }).await;
                    });
                    continue;
                }
                let detail = "too many connections are open; raise max_connections";
                let problem = no_room(&shared, Limit::Connections, detail);
                let turn = refusing.clone().acquire_owned().await;
                tokio::spawn(async move {
                    refuse(stream, problem.into_response(), LINGER).await;
                    drop(turn);
                });
            }
            Err(error) if is_out_of_descriptors(&error) && spare.take().is_some() => {
                // Linux reports the lack even when nobody is waiting, and to wait for somebody would
                // let another task take the descriptor.
                let waiting = poll_fn(|cx| Poll::Ready(listener.poll_accept(cx))).await;
                if let Poll::Ready(Ok((stream, _))) = waiting {
                    let problem = no_room(&shared, Limit::Descriptors, OUT_OF_DESCRIPTORS);
                    refuse(stream, problem.into_response(), PAUSE).await;
                }
                spare = reserve();
            }
            Err(_) => {
                sleep(PAUSE).await;
                spare = spare.or_else(reserve);
            }
        }
    }
}

const OUT_OF_DESCRIPTORS: &str = "out of file descriptors; raise the limit on open files";

fn no_room(shared: &Shared, limit: Limit, detail: &'static str) -> Problem {
    shared.stats.count(limit);
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, limit.as_str(), detail)
        .retry_after(Some(RETRY_AFTER))
}

/// The error that opening a socket gives now, if it is for lack of descriptors.
pub fn lack_of_descriptors() -> Option<io::Error> {
    Socket::new(Domain::IPV4, Type::STREAM, None).err().filter(is_out_of_descriptors)
}

#[cfg(unix)]
fn is_out_of_descriptors(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

#[cfg(not(unix))]
fn is_out_of_descriptors(_: &io::Error) -> bool {
    false
}
