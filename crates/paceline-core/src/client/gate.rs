//! The healthy path: calls of one key and route pass without the lock, and are only counted.
//!
//! Each counter holds its own "closed" bit, so one atomic add both counts a call
//! and tells whether it counted. Closing swaps every counter out, which leaves
//! the scheduler with exact totals. Threads use different cache lines.

use super::sync::{AtomicU64, Ordering};

const CLOSED: u64 = 1;
const ONE_CALL: u64 = 2;
/// More threads than this share counters, which costs only speed.
const STRIPES: usize = if cfg!(loom) { 2 } else { 8 };

/// Processors fetch cache lines in pairs, hence 128 bytes.
#[repr(align(128))]
#[derive(Debug)]
struct Stripe {
    started: AtomicU64,
    succeeded: AtomicU64,
}

#[derive(Debug)]
pub(super) struct Gate {
    /// It never changes once the gate has opened.
    key: AtomicU64,
    stripes: [Stripe; STRIPES],
}

/// What passed while the gate was open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Passed {
    pub started: u64,
    pub succeeded: u64,
}

impl Gate {
    pub fn closed() -> Self {
        let stripe =
            |_| Stripe { started: AtomicU64::new(CLOSED), succeeded: AtomicU64::new(CLOSED) };
        Self { key: AtomicU64::new(0), stripes: std::array::from_fn(stripe) }
    }

    /// A hint that saves work; only `start` and `succeed` decide.
    #[inline]
    pub fn looks_open(&self) -> bool {
        self.stripe().started.load(Ordering::Acquire) & CLOSED == 0
    }

    /// Counts a call as sent, if the gate is open for its key.
    #[inline]
    pub fn start(&self, key: u64) -> bool {
        let started = &self.stripe().started;
        started.load(Ordering::Acquire) & CLOSED == 0
            && self.key.load(Ordering::Relaxed) == key
            && started.fetch_add(ONE_CALL, Ordering::AcqRel) & CLOSED == 0
    }

    /// Counts an attempt as a success, unless the gate is closed.
    #[inline]
    pub fn succeed(&self) -> bool {
        self.stripe().succeeded.fetch_add(ONE_CALL, Ordering::AcqRel) & CLOSED == 0
    }

    /// Call with the lock held, and only when closed.
    pub fn open(&self, key: u64) {
        self.key.store(key, Ordering::Relaxed);
        for stripe in &self.stripes {
            stripe.succeeded.swap(0, Ordering::AcqRel);
            stripe.started.swap(0, Ordering::AcqRel);
        }
    }

    /// Call with the lock held, and only when open.
    pub fn close(&self) -> Passed {
        let take = |counter: &AtomicU64| counter.swap(CLOSED, Ordering::AcqRel) / ONE_CALL;
        let succeeded = self.stripes.iter().map(|stripe| take(&stripe.succeeded)).sum();
        let started = self.stripes.iter().map(|stripe| take(&stripe.started)).sum();
        Passed { started, succeeded }
    }

    #[inline]
    fn stripe(&self) -> &Stripe {
        &self.stripes[thread_number() % STRIPES]
    }
}

/// Loom runs all its threads on one real thread, and needs the same numbers in every run.
#[cfg(loom)]
fn thread_number() -> usize {
    use std::sync::atomic::AtomicUsize;
    loom::lazy_static!(static ref NEXT: AtomicUsize = AtomicUsize::new(0););
    loom::thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

#[cfg(not(loom))]
#[inline]
fn thread_number() -> usize {
    use std::sync::atomic::AtomicUsize;
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}
