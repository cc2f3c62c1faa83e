//! Idempotency keys: a request with an `Idempotency-Key` runs once, and repeats get its reply.

mod answers;
mod body;
mod call;
mod claim;
mod identity;
mod jar;
mod outcome;
mod service;
mod store;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http::HeaderName;
use tokio::sync::{Semaphore, watch};
use tower_layer::Layer;

use super::ClientKey;

pub use body::IdempotencyBody;
pub use service::{IdempotencyFuture, IdempotencyService};
pub use store::{KeyStore, StoreError};

const DEFAULT_TTL: Duration = Duration::from_secs(24 * 60 * 60);
const DEFAULT_MAX_REQUEST_SIZE: usize = 8 << 20;
const DEFAULT_MAX_REPLY_SIZE: usize = 1 << 20;
/// For all request bodies together, and as much again for replies.
const MEMORY_LIMIT: usize = 256 << 20;
/// Calls outlive their connections, so no limit on connections bounds them.
const CALL_LIMIT: usize = 10_000;
/// An outage fails every request, and one line now and then says as much.
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Runs each request that has an `Idempotency-Key` at most once, and replays its reply.
///
/// Requests without a key, and those with a safe method, pass untouched. Put the layer inside
/// authentication, so that a revoked credential gets no replay.
///
/// ```no_run
/// # #[cfg(feature = "sqlite")]
/// # fn main() -> Result<(), paceline::server::StoreError> {
/// use axum::{Router, routing::post};
/// use paceline::server::{IdempotencyLayer, KeyStore};
///
/// let keys = IdempotencyLayer::new(KeyStore::sqlite("keys.db")?);
/// let app: Router = Router::new().route("/payments", post(|| async { "paid" })).layer(keys);
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlite"))]
/// # fn main() {}
/// ```
#[derive(Clone, Debug)]
pub struct IdempotencyLayer {
    shared: Arc<Shared>,
    client_key: Arc<ClientKey>,
    ignored: Arc<[HeaderName]>,
    ttl: Duration,
    max_request_size: usize,
    max_reply_size: usize,
}

#[derive(Debug)]
struct Shared {
    store: KeyStore,
    counts: Counts,
    request_memory: Arc<Semaphore>,
    reply_memory: Arc<Semaphore>,
    running: watch::Sender<usize>,
    warned_at: Mutex<Option<Instant>>,
}

#[derive(Debug, Default)]
struct Counts {
    ran: AtomicU64,
    replayed: AtomicU64,
    in_progress: AtomicU64,
    mismatched: AtomicU64,
    unknown: AtomicU64,
    not_stored: AtomicU64,
    store_errors: AtomicU64,
}

/// What an [`IdempotencyLayer`] and its clones have done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdempotencySnapshot {
    /// Requests that claimed their key and were passed to the service.
    pub ran: u64,
    /// Repeats that got a stored reply.
    pub replayed: u64,
    /// Repeats that got 409, because the first request was still running.
    pub in_progress: u64,
    /// Requests that got 422, for a key used with other content, or perhaps by another client.
    pub mismatched: u64,
    /// Requests that were answered "outcome unknown".
    pub unknown: u64,
    /// Repeats of a request whose reply there was no room to store.
    pub not_stored: u64,
    /// Claims and outcomes that the store failed to take.
    pub store_errors: u64,
}

impl IdempotencyLayer {
    /// Keeps keys in `store`.
    pub fn new(store: KeyStore) -> Self {
        let shared = Shared {
            store,
            counts: Counts::default(),
            request_memory: Arc::new(Semaphore::new(MEMORY_LIMIT)),
            reply_memory: Arc::new(Semaphore::new(MEMORY_LIMIT)),
            running: watch::Sender::new(0),
            warned_at: Mutex::new(None),
        };
        Self::with_defaults(Arc::new(shared))
    }

    /// A layer with this one's store, counters and running calls, and the default settings.
    #[doc(hidden)]
    #[must_use]
    pub fn successor(&self) -> Self {
        Self::with_defaults(self.shared.clone())
    }

    fn with_defaults(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            client_key: Arc::default(),
            ignored: Arc::default(),
            ttl: DEFAULT_TTL,
            max_request_size: DEFAULT_MAX_REQUEST_SIZE,
            max_reply_size: DEFAULT_MAX_REPLY_SIZE,
        }
    }

    /// Says whose keys a request's key is among: those of a header that `key` names, or else of
    /// the request's credentials or the address that `key` finds. A random key is anyone's.
    /// Whatever the scope, a reply is replayed only to the client that it was made for.
    #[must_use]
    pub fn key(self, key: ClientKey) -> Self {
        Self { client_key: Arc::new(key), ..self }
    }

    /// Names headers and cookies that may change between attempts, and say nothing of who the
    /// client is. A repeat that differs in any other that is not known to be harmless gets 422.
    #[must_use]
    pub fn ignore_headers(self, names: impl IntoIterator<Item = HeaderName>) -> Self {
        Self { ignored: self.ignored.iter().cloned().chain(names).collect(), ..self }
    }

    /// How long a key is remembered after its call ends; 24 hours by default.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// The largest body of a keyed request; 8 MiB by default, 256 MiB at most. More gets 413.
    #[must_use]
    pub fn max_request_size(self, bytes: usize) -> Self {
        Self { max_request_size: bytes.min(MEMORY_LIMIT), ..self }
    }

    /// The largest reply body that is stored; 1 MiB by default, 256 MiB at most. A larger one
    /// reaches the first caller, and still blocks a second run.
    #[must_use]
    pub fn max_reply_size(self, bytes: usize) -> Self {
        Self { max_reply_size: bytes.min(MEMORY_LIMIT), ..self }
    }

    /// Reads the counters.
    pub fn snapshot(&self) -> IdempotencySnapshot {
        let counts = &self.shared.counts;
        IdempotencySnapshot {
            ran: counts.ran.load(Relaxed),
            replayed: counts.replayed.load(Relaxed),
            in_progress: counts.in_progress.load(Relaxed),
            mismatched: counts.mismatched.load(Relaxed),
            unknown: counts.unknown.load(Relaxed),
            not_stored: counts.not_stored.load(Relaxed),
            store_errors: counts.store_errors.load(Relaxed),
        }
    }

    /// Resolves when no keyed call is running or being stored. Await it before the runtime ends,
    /// or calls whose clients have left become "outcome unknown".
    pub async fn drained(&self) {
        let _ = self.shared.running.subscribe().wait_for(|running| *running == 0).await;
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, inner: S) -> IdempotencyService<S> {
        IdempotencyService { inner, layer: self.clone() }
    }
}

/// Counts a detached call until dropped.
struct Running(Arc<Shared>);

impl Shared {
    fn admit(self: &Arc<Self>) -> Option<Running> {
        let has_room = self.running.send_if_modified(|running| {
            let has_room = *running < CALL_LIMIT;
            *running += usize::from(has_room);
            has_room
        });
        has_room.then(|| Running(self.clone()))
    }

    fn note_store_error(&self, error: &StoreError) {
        self.counts.store_errors.fetch_add(1, Relaxed);
        let mut warned_at = self.warned_at.lock().unwrap_or_else(PoisonError::into_inner);
        if warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            *warned_at = Some(Instant::now());
            tracing::warn!(%error, "the key store failed; keyed requests are refused meanwhile");
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.send_modify(|running| *running -= 1);
    }
}
