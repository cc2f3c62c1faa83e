//! What a listener allows its clients, and how often it has had to say no.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Open client connections, upgraded ones included.
    pub max_connections: usize,
    /// Bytes in a request's line and headers.
    pub max_header_size: usize,
    /// How long a request's head may take, and its body may be silent.
    pub read_timeout: Duration,
    /// How long a client may leave a response unread.
    pub stall_timeout: Duration,
    /// Bytes of one request's body that are kept for replay.
    pub max_replay_size: usize,
    /// Bytes of request bodies that the whole process keeps.
    pub max_body_memory: usize,
    /// How long the listener serves on after a signal to stop, while its health check fails.
    pub shutdown_delay: Duration,
    /// How long running calls may go on after that.
    pub shutdown_grace: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: 10_000,
            // Room for the largest tokens and cookies that APIs themselves accept.
            max_header_size: 64 << 10,
            read_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(60),
            // The largest request that the big model APIs accept, and eight of those.
            max_replay_size: 32 << 20,
            max_body_memory: 256 << 20,
            shutdown_delay: Duration::ZERO,
            // Inside the 30 s after which Kubernetes kills a process.
            shutdown_grace: Duration::from_secs(25),
        }
    }
}

/// A limit that can end a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Connections,
    Descriptors,
    HeaderSize,
    SlowSender,
    StalledReader,
}

impl Limit {
    pub const ALL: [Self; 5] = [
        Self::Connections,
        Self::Descriptors,
        Self::HeaderSize,
        Self::SlowSender,
        Self::StalledReader,
    ];

    /// A stable name, for headers and labels.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Connections => "too_many_connections",
            Self::Descriptors => "out_of_descriptors",
            Self::HeaderSize => "header_too_large",
            Self::SlowSender => "slow_sender",
            Self::StalledReader => "stalled_reader",
        }
    }
}

/// A listener's live counts.
#[derive(Debug, Default)]
pub struct Stats {
    pub(super) open: AtomicUsize,
    pub(super) stopping: AtomicBool,
    pub(super) draining: AtomicBool,
    refused: [AtomicU64; Limit::ALL.len()],
}

impl Stats {
    pub fn open_connections(&self) -> usize {
        self.open.load(Relaxed)
    }

    /// Whether a signal to stop has come. Draining follows, after any delay.
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// How often each limit has been met, by its name.
    pub fn refusals(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Limit::ALL
            .into_iter()
            .map(|limit| (limit.as_str(), self.refused[limit as usize].load(Relaxed)))
    }

    pub(super) fn count(&self, limit: Limit) {
        self.refused[limit as usize].fetch_add(1, Relaxed);
    }
}
