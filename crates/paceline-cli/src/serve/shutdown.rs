//! Running as a process of its own: the limit on descriptors, and signals.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{self, Poll};

use anyhow::{Context, bail};
use tokio::runtime::{self, Runtime};

use super::Server;

type PollSignal = Box<dyn FnMut(&mut task::Context<'_>) -> Poll<()>>;

/// The signals to stop and to reload. Catch them before serving, or an early one would kill running calls.
pub struct Signals {
    runtime: Runtime,
    stop: PollSignal,
    hang_up: PollSignal,
}

impl Signals {
    pub fn catch() -> anyhow::Result<Self> {
        const FAILED: &str = "cannot listen for signals";
        let runtime =
            runtime::Builder::new_current_thread().enable_all().build().context(FAILED)?;
        let (stop, hang_up) = runtime.block_on(async { listen() }).context(FAILED)?;
        Ok(Self { runtime, stop, hang_up })
    }

    /// Runs start-up work. Tasks that it spawns go on while the server runs.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }
}

impl Server {
    /// Calls `reload` at each SIGHUP. At SIGTERM or SIGINT it calls `close` and lets running calls finish.
    /// `detached` ends when those have that no connection waits for.
    pub fn run_until_signal(
        mut self,
        signals: Signals,
        mut reload: impl AsyncFnMut(),
        close: impl FnOnce(),
        detached: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let Signals { runtime, mut stop, mut hang_up } = signals;
        let (shared, accepting) = (self.shared.clone(), self.accepting.take());
        runtime.block_on(async {
            let reloading = async {
                loop {
                    poll_fn(&mut hang_up).await;
                    reload().await;
                }
            };
            tokio::select! {
                () = poll_fn(&mut stop) => {}
                () = reloading => {}
            }
            shared.stats.stopping.store(true, SeqCst);
            if !shared.limits.shutdown_delay.is_zero() {
                tracing::info!("failing /healthz, and serving on until shutdown_delay is over");
                // A second signal ends the delay.
                let _ =
                    tokio::time::timeout(shared.limits.shutdown_delay, poll_fn(&mut stop)).await;
            }
            if let Some(accepting) = accepting {
                accepting.abort();
                let _ = accepting.await;
            }
            shared.stats.draining.store(true, SeqCst);
            shared.drain.notify_waiters();
            close();
            let emptied = async {
                while shared.stats.open_connections() > 0 {
                    shared.emptied.notified().await;
                }
                detached.await;
            };
            tokio::select! {
                () = emptied => {}
                () = tokio::time::sleep(shared.limits.shutdown_grace) => {
                    let open = shared.stats.open_connections();
                    tracing::warn!(open, "the shutdown grace is over; cutting running calls");
                }
                () = poll_fn(&mut stop) => bail!("stopped at once by a second signal"),
            }
            Ok(())
        })
    }
}

#[cfg(unix)]
fn listen() -> io::Result<(PollSignal, PollSignal)> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    // Once it is caught, a write past the limit on file size fails like one to a full disk.
    drop(signal(SignalKind::from_raw(signal_hook::consts::SIGXFSZ))?);
    let stop: PollSignal = Box::new(move |cx| match terminate.poll_recv(cx) {
        Poll::Pending => interrupt.poll_recv(cx).map(drop),
        Poll::Ready(_) => Poll::Ready(()),
    });
    Ok((stop, Box::new(move |cx| hang_up.poll_recv(cx).map(drop))))
}

#[cfg(windows)]
fn listen() -> io::Result<(PollSignal, PollSignal)> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok((Box::new(move |cx| interrupt.poll_recv(cx).map(drop)), Box::new(|_| Poll::Pending)))
}

/// The usual soft limit of 1,024 is for programs that use `select`. A child that is started
/// later inherits the change.
pub fn raise_descriptor_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        /// macOS reports no hard limit, yet refuses more than this.
        const OPEN_MAX: u64 = 10_240;
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let raised = current.map(|current| current.max(maximum.unwrap_or(OPEN_MAX)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum });
    }
}
