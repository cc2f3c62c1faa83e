//! The log of a long-running listener, on stderr. Events name upstreams, never paths.

pub mod access;
mod limiter;

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use tracing::error;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::usage::say;
pub use limiter::LogLimiter;

/// Lines that may wait for a slow stderr. Further ones are dropped, so that no worker blocks.
const BACKLOG: usize = 8192;
/// How long an exit waits for stderr to take the last lines.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Plain,
    Json,
}

pub fn start(format: Format, level: LevelFilter) -> io::Result<Log> {
    let ((sender, queued), (finish, finished)) = (mpsc::sync_channel(BACKLOG), mpsc::channel());
    let (writer, queue) = (Queue(sender.clone()), Queue(sender));
    std::thread::Builder::new().name("log".into()).spawn(move || {
        while let Ok(Some(line)) = queued.recv() {
            let _ = io::stderr().write_all(&line);
        }
        drop(finish);
    })?;
    let lines =
        tracing_subscriber::fmt::layer().with_writer(move || writer.clone()).with_target(false);
    let lines = match format {
        Format::Plain => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    // Other crates' events may quote a request. The library's own, whose target is its bare name,
    // know no upstream and have no bound.
    let ours = filter_fn(|event| event.target().starts_with("paceline::"));
    tracing_subscriber::registry().with(level).with(ours).with(lines).init();
    Ok(Log { queue, finished })
}

/// Says why the process ends, whatever the level and whether or not the log has started.
pub fn fatal(format: Format, error: &anyhow::Error) {
    match format {
        Format::Plain => say(format_args!("{error:#}")),
        Format::Json => {
            let lines = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
            let lines = lines.log_internal_errors(false).json().flatten_event(true).finish();
            tracing::subscriber::with_default(lines, || error!("{error:#}"));
        }
    }
}

/// Writes what is left when dropped, unless stderr is stuck.
pub struct Log {
    queue: Queue,
    finished: Receiver<()>,
}

impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.queue.0.try_send(None);
        let _ = self.finished.recv_timeout(FLUSH_PATIENCE);
    }
}

/// Lines on their way to stderr, and `None` for their end. tracing-appender's does the same, but
/// complains on stdout at exit, where it would hang if both go to one full pipe.
#[derive(Clone)]
struct Queue(SyncSender<Option<Vec<u8>>>);

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Some(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
