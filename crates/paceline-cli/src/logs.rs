//! The log of a long-running listener, on stderr. Events name upstreams, never requests.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use paceline::{BreakerState, LineBuilder, Reason};
use tracing::level_filters::LevelFilter;
use tracing::{debug, error, info, warn};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::usage::say;

/// Lines that may wait for a slow stderr. Further ones are dropped, so that no worker blocks.
const BACKLOG: usize = 1024;
/// How long an exit waits for stderr to take the last lines.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
/// Lines a second for each upstream and kind of event: enough to see what a storm is made of.
const LINES_PER_SECOND: u32 = 10;

#[derive(Clone, Copy, clap::ValueEnum)]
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

/// Has a line publish its metrics, and log its retries, give-ups and breaker changes.
pub fn observe(line: LineBuilder, name: &str) -> LineBuilder {
    let [retrying, giving_up, breaking] = [(); 3].map(|()| Arc::<str>::from(name));
    let [retries, give_ups, refusals, changes] = [(); 4].map(|()| Ration::default());
    let line = line.metrics(name);
    line.on_retry(move |retry| {
        let (upstream, cause) = (&*retrying, retry.reason.as_str());
        if let Some(skipped) = retries.take() {
            let delay_ms = millis(retry.delay);
            info!(upstream, cause, attempt = retry.attempt, delay_ms, skipped, "retrying");
        }
    })
    .on_give_up(move |_, gave_up| {
        let (upstream, reason, attempts) = (&*giving_up, gave_up.reason.as_str(), gave_up.attempts);
        if gave_up.reason == Reason::Permanent {
            // Mostly a caller's own 4xx, which is no news to whoever runs the proxy.
            if let Some(skipped) = refusals.take() {
                debug!(upstream, reason, attempts, skipped, "not retrying");
            }
        } else if let Some(skipped) = give_ups.take() {
            let (waited_ms, may_have_run) = (millis(gave_up.waited), gave_up.may_have_run);
            warn!(upstream, reason, attempts, waited_ms, may_have_run, skipped, "giving up");
        }
    })
    .on_breaker_change(move |from, to| {
        let (upstream, Some(skipped)) = (&*breaking, changes.take()) else { return };
        match (from, to) {
            (BreakerState::Closed, _) => error!(upstream, skipped, "breaker opened"),
            (_, BreakerState::Closed) => info!(upstream, skipped, "breaker closed"),
            (_, BreakerState::HalfOpen) => debug!(upstream, skipped, "breaker probing"),
            (_, BreakerState::Open) => debug!(upstream, skipped, "breaker stays open"),
        }
    })
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Bounds the lines of one kind.
#[derive(Default)]
pub struct Ration(Mutex<Second>);

#[derive(Default)]
struct Second {
    began: Option<Instant>,
    lines: u32,
    skipped: u64,
}

impl Ration {
    /// Allows a line or not. An allowed one comes with the number skipped before it, if any were.
    pub fn take(&self) -> Option<Option<u64>> {
        self.take_at(Instant::now())
    }

    fn take_at(&self, now: Instant) -> Option<Option<u64>> {
        let mut second = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if second.began.is_none_or(|began| now - began >= Duration::from_secs(1)) {
            (second.began, second.lines) = (Some(now), 0);
        }
        if second.lines == LINES_PER_SECOND {
            second.skipped += 1;
            return None;
        }
        second.lines += 1;
        Some(Some(std::mem::take(&mut second.skipped)).filter(|&skipped| skipped > 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_is_cut_short_and_the_next_line_says_by_how_much() {
        let (ration, now) = (Ration::default(), Instant::now());
        assert_eq!((0..1000).filter_map(|_| ration.take_at(now)).count(), 10);
        assert_eq!(ration.take_at(now + Duration::from_secs(1)), Some(Some(990)));
    }
}
