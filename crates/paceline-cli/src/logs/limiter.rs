//! Keeps a storm of events from flooding the log.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Lines a second for each upstream and kind of event: enough to see what a storm is made of.
const LINES_PER_SECOND: u32 = 10;

/// Bounds the lines of one kind.
#[derive(Default)]
pub struct LogLimiter(Mutex<Second>);

#[derive(Default)]
struct Second {
    began: Option<Instant>,
    lines: u32,
    skipped: u64,
}

impl LogLimiter {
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
        let (limiter, now) = (LogLimiter::default(), Instant::now());
        assert_eq!((0..1000).filter_map(|_| limiter.take_at(now)).count(), 10);
        assert_eq!(limiter.take_at(now + Duration::from_secs(1)), Some(Some(990)));
    }
}
