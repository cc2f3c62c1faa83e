//! Allocations that one call leaves to the thread's next.

use std::cell::RefCell;
use std::thread::LocalKey;

/// The most kept of each kind on a thread. Calls end about as fast as they begin, so a few do.
const MOST_SPARES: usize = 32;

pub(super) type Spares<T> = RefCell<Vec<T>>;

#[inline]
pub(super) fn take<T: Default>(spares: &'static LocalKey<Spares<T>>) -> T {
    spares.try_with(|spares| spares.borrow_mut().pop()).ok().flatten().unwrap_or_default()
}

#[inline]
pub(super) fn leave<T>(spares: &'static LocalKey<Spares<T>>, spare: T) {
    // A thread that is ending has no next call.
    let _ = spares.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() < MOST_SPARES {
            spares.push(spare);
        }
    });
}
