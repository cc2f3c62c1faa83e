//! The one bound on the request bodies that a process keeps.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The largest request that the big model APIs accept.
pub(super) const REQUEST_LIMIT: usize = 32 << 20;
/// Eight of the largest.
const PROCESS_LIMIT: usize = 8 * REQUEST_LIMIT;
/// Reading ahead leaves one part in this many to the calls that are being sent.
const REPLAY_SHARE: usize = 4;

static PROCESS: BodyMemory = BodyMemory::new(REQUEST_LIMIT, PROCESS_LIMIT);

/// The memory that request bodies may take while they are kept for replay.
///
/// ```
/// paceline::http::BodyMemory::process().set_limits(1 << 20, 64 << 20);
/// ```
#[derive(Debug)]
pub struct BodyMemory {
    per_request: AtomicUsize,
    total: AtomicUsize,
    used: AtomicUsize,
}

impl BodyMemory {
    pub(super) const fn new(per_request: usize, total: usize) -> Self {
        Self {
            per_request: AtomicUsize::new(per_request),
            total: AtomicUsize::new(total),
            used: AtomicUsize::new(0),
        }
    }

    /// What all lines of this process share.
    pub fn process() -> &'static Self {
        &PROCESS
    }

    /// Sets the most bytes kept for one request, and for all. They start at 32 MiB and 256 MiB.
    pub fn set_limits(&self, per_request: usize, total: usize) {
        self.per_request.store(per_request, Relaxed);
        self.total.store(total, Relaxed);
    }

    /// The bytes that are counted now.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a request that holds this many bytes may read more before it is sent.
    #[doc(hidden)]
    pub fn may_read_ahead(&self, held: usize) -> bool {
        let total = self.total.load(Relaxed);
        held < self.per_request() && self.used() < total - total / REPLAY_SHARE
    }

    /// Counts bytes that have been read ahead, until the result is dropped.
    #[doc(hidden)]
    pub fn hold(&'static self, bytes: usize) -> HeldMemory {
        self.used.fetch_add(bytes, Relaxed);
        HeldMemory { memory: self, bytes }
    }

    pub(super) fn per_request(&self) -> usize {
        self.per_request.load(Relaxed)
    }

    pub(super) fn try_take(&self, bytes: usize) -> bool {
        let total = self.total.load(Relaxed);
        let taken = |used: usize| used.checked_add(bytes).filter(|used| *used <= total);
        self.used.try_update(Relaxed, Relaxed, taken).is_ok()
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

/// Bytes that count against a [`BodyMemory`] until this is dropped.
#[derive(Debug)]
#[must_use]
#[doc(hidden)]
pub struct HeldMemory {
    memory: &'static BodyMemory,
    bytes: usize,
}

impl Drop for HeldMemory {
    fn drop(&mut self) {
        self.memory.give_back(self.bytes);
    }
}
