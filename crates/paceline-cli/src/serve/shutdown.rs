//! Running as a process of its own: the limit on descriptors, and stopping on a signal.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, bail};
use tokio::runtime;

use super::Server;

impl Server {
    /// Serves until SIGTERM or SIGINT, then calls `close_lines` and lets running calls finish.
    pub fn run_until_signal(mut self, close_lines: impl FnOnce()) -> anyhow::Result<()> {
        const FAILED: &str = "cannot listen for signals";
        raise_descriptor_limit();
        let runtime =
            runtime::Builder::new_current_thread().enable_all().build().context(FAILED)?;
        let (shared, accepting) = (self.shared.clone(), self.accepting.take());
        runtime.block_on(async {
            let mut signalled = signals().context(FAILED)?;
            signalled().await;
            if let Some(accepting) = accepting {
                accepting.abort();
                let _ = accepting.await;
            }
            shared.stats.draining.store(true, SeqCst);
            shared.drain.notify_waiters();
            close_lines();
            let emptied = async {
                while shared.stats.open_connections() > 0 {
                    shared.emptied.notified().await;
                }
            };
            tokio::select! {
                () = emptied => {}
                () = tokio::time::sleep(shared.limits.shutdown_grace) => {
                    let open = shared.stats.open_connections();
                    tracing::warn!(open, "the shutdown grace is over; cutting open connections");
                }
                () = signalled() => bail!("stopped at once by a second signal"),
            }
            Ok(())
        })
    }
}

#[cfg(unix)]
fn signals() -> io::Result<impl AsyncFnMut()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn signals() -> io::Result<impl AsyncFnMut()> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || {
        interrupt.recv().await;
    })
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
