//! Tells the user of a breaker's changes: in order, and never under the lock.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::types::BreakerState;

/// Behind a listener this slow, further changes are merged into one.
const MOST_UNTOLD: usize = 1024;

type Change = (BreakerState, BreakerState);

/// A function of the state that a breaker left and the state that it entered.
#[derive(Clone)]
pub struct BreakerListener(Arc<dyn Fn(BreakerState, BreakerState) + Send + Sync>);

impl BreakerListener {
    /// Wraps `listener`.
    pub fn new(listener: impl Fn(BreakerState, BreakerState) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    /// A panic is printed as usual, but spares the call that happened to bring the news.
    pub(crate) fn tell(&self, (from, to): Change) {
        drop(catch_unwind(AssertUnwindSafe(|| (self.0)(from, to))));
    }
}

impl fmt::Debug for BreakerListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BreakerListener(..)")
    }
}

/// Changes not yet told. One thread at a time tells them, also those that its listeners cause.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    latest: BreakerState,
    untold: VecDeque<Change>,
    has_teller: bool,
}

impl Changes {
    /// Notes the present state. If this returns true, the caller must `take` until there is no more.
    pub fn note(&mut self, state: BreakerState) -> bool {
        if state != self.latest && self.untold.len() < MOST_UNTOLD {
            self.untold.push_back((std::mem::replace(&mut self.latest, state), state));
        }
        !self.untold.is_empty() && !std::mem::replace(&mut self.has_teller, true)
    }

    pub fn take(&mut self, state: BreakerState) -> Option<Change> {
        self.note(state);
        self.has_teller = !self.untold.is_empty();
        self.untold.pop_front()
    }
}
