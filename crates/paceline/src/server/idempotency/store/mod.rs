//! Where claims and replies are kept.

#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sqlite")]
mod sqlite_file;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use std::{fmt, thread};

use bytes::Bytes;
use uuid::Uuid;

/// How long a claim outlives its owner's last sign of life. A repeat waits this long to learn
/// of a crash, and a shorter stall is not taken for one.
const LEASE_MS: i64 = 5_000;
/// Several renewals in a row can fail before a lease lapses.
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Keeps one renewal from holding the store for long.
const RENEW_BATCH: usize = 500;
/// A century, so that no store's arithmetic overflows.
const MAX_TTL_MS: u128 = 100 * 365 * 24 * 3_600_000;

/// A durable home for idempotency keys. Clones share it, on any thread and any runtime.
///
/// ```no_run
/// # #[cfg(feature = "sqlite")]
/// # async fn example() -> Result<(), paceline::server::StoreError> {
/// let store = paceline::server::KeyStore::sqlite("keys.db")?.max_size(1 << 30);
/// for warning in store.check().await? {
///     eprintln!("{warning}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct KeyStore(Arc<Shared>);

struct Shared {
    backend: Backend,
    /// The claims whose leases are renewed: one for each running call.
    running: Mutex<HashSet<Ticket>>,
}

#[derive(Debug)]
enum Backend {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlite::Sqlite),
    #[cfg(feature = "redis")]
    Redis(Box<redis::Redis>),
}

macro_rules! on_backend {
    ($store:expr, $backend:ident => $call:expr) => {
        match &$store.0.backend {
            #[cfg(feature = "sqlite")]
            Backend::Sqlite($backend) => $call,
            #[cfg(feature = "redis")]
            Backend::Redis($backend) => $call,
        }
    };
}

/// One attempt's right to a key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Ticket {
    pub id: [u8; 32],
    /// Where the store's first format would have the same request.
    format_1_id: [u8; 32],
    owner: [u8; 16],
    ttl_ms: i64,
}

impl Ticket {
    pub fn new(id: [u8; 32], format_1_id: [u8; 32], ttl: Duration) -> Self {
        let ttl_ms = ttl.as_millis().clamp(1, MAX_TTL_MS) as i64;
        Self { id, format_1_id, owner: Uuid::new_v4().into_bytes(), ttl_ms }
    }

    /// However short the time to live, a record does not expire under a running call.
    fn running_ttl_ms(&self) -> i64 {
        self.ttl_ms + LEASE_MS
    }
}

/// What an earlier request left under a key.
pub(super) struct Record {
    pub fingerprint: Vec<u8>,
    pub is_format_1: bool,
    pub is_leased: bool,
    pub outcome: Option<Bytes>,
}

/// Keeps a claim's lease from lapsing until dropped.
pub(super) struct Lease<'a>(&'a KeyStore, Ticket);

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0.running().remove(&self.1);
    }
}

impl KeyStore {
    /// Opens or creates a SQLite file that only its owner can read. Processes on one machine may
    /// share it.
    ///
    /// # Errors
    /// If the file cannot be opened, is another program's or has a newer format.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(path: impl AsRef<std::path::Path>) -> Result<Self, StoreError> {
        Self::start(Backend::Sqlite(sqlite::Sqlite::open(path.as_ref())?))
    }

    /// Uses the server at a `redis://` or `rediss://` URL. It connects on first use; see
    /// [`check`](Self::check).
    ///
    /// # Errors
    /// If the URL is not valid.
    #[cfg(feature = "redis")]
    pub fn redis(url: impl AsRef<str>) -> Result<Self, StoreError> {
        Self::start(Backend::Redis(Box::new(redis::Redis::new(url.as_ref())?)))
    }

    /// Bounds a SQLite file, for this store and its clones; 4 GiB by default. New keys are refused
    /// from seven eighths of it, which leaves room for the replies of running calls. Redis is
    /// bounded by its own `maxmemory` instead.
    #[must_use]
    pub fn max_size(self, bytes: u64) -> Self {
        on_backend!(self, backend => backend.set_max_size(bytes));
        self
    }

    /// Checks that the store answers, and returns a warning for each setting under which a crash
    /// of the store could lose keys.
    ///
    /// # Errors
    /// If the store cannot be used, or would drop keys in normal operation.
    pub async fn check(&self) -> Result<Vec<String>, StoreError> {
        on_backend!(self, backend => backend.check().await)
    }

    /// Takes the key durably, or returns what holds it.
    pub(super) async fn claim(
        &self,
        ticket: Ticket,
        fingerprint: [u8; 64],
    ) -> Result<Option<Record>, StoreError> {
        on_backend!(self, backend => backend.claim(ticket, fingerprint).await)
    }

    /// Stores the outcome, if the claim is this ticket's and has none yet.
    pub(super) async fn finish(&self, ticket: Ticket, outcome: Bytes) -> Result<(), StoreError> {
        on_backend!(self, backend => backend.finish(ticket, outcome).await)
    }

    /// Frees the key if it is this ticket's, and says whether it was.
    pub(super) async fn release(&self, ticket: Ticket) -> Result<bool, StoreError> {
        on_backend!(self, backend => backend.release(ticket).await)
    }

    pub(super) fn lease(&self, ticket: Ticket) -> Lease<'_> {
        self.running().insert(ticket);
        Lease(self, ticket)
    }

    fn running(&self) -> MutexGuard<'_, HashSet<Ticket>> {
        self.0.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(backend: Backend) -> Result<Self, StoreError> {
        let shared = Arc::new(Shared { backend, running: Mutex::default() });
        let weak = Arc::downgrade(&shared);
        // A thread of its own, so that a busy handler does not look like a crash.
        let named = thread::Builder::new().name("paceline-leases".into());
        (tokio::runtime::Builder::new_current_thread().enable_time().build())
            .and_then(|runtime| named.spawn(move || runtime.block_on(renew_leases(weak))))
            .map_err(|error| StoreError::refused(format!("cannot start the key store: {error}")))?;
        Ok(Self(shared))
    }
}

async fn renew_leases(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        let Some(store) = shared.upgrade().map(KeyStore) else { return };
        let tickets: Vec<Ticket> = store.running().iter().copied().collect();
        for batch in tickets.chunks(RENEW_BATCH) {
            if let Err(error) = on_backend!(store, backend => backend.renew(batch).await) {
                tracing::debug!(%error, "could not renew the leases of idempotency keys");
                break;
            }
        }
    }
}

impl fmt::Debug for KeyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyStore").field(&self.0.backend).finish()
    }
}

/// Why a [`KeyStore`] cannot be used. Its text holds no password and nothing from a request.
#[derive(Clone, Debug)]
pub struct StoreError {
    pub(super) kind: Failure,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// Nothing was written.
    Refused,
    /// Nothing was written, for lack of room.
    Full,
    /// The write may have been made, or may yet be.
    InDoubt,
}

impl StoreError {
    fn new(kind: Failure, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    fn refused(message: impl Into<String>) -> Self {
        Self::new(Failure::Refused, message)
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StoreError {}
