//! The retries that settings give a call that fails at once, every time.

use std::time::Duration;

use super::backoff::Cursor;
use crate::types::{DEFAULT_FAILURES, Settings};

/// One retry of a lone failing call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedRetry {
    /// The shortest delay before it.
    pub shortest: Duration,
    /// The longest delay before it.
    pub longest: Duration,
    /// The earliest that it starts, counted from the first attempt.
    pub earliest: Duration,
    /// The latest that it starts.
    pub latest: Duration,
    /// False if a limit on time may end the call first.
    pub is_certain: bool,
}

impl Settings {
    /// The retries of a lone call whose attempts fail at once. There may be no end to them.
    pub fn plan(&self) -> impl Iterator<Item = PlannedRetry> {
        let max_wait = (self.max_wait.is_some() || !self.has_own_stop())
            .then(|| self.max_wait_under(self.deadline));
        let limits = [max_wait, self.max_elapsed, self.deadline];
        let limit = limits.into_iter().flatten().min().unwrap_or(Duration::MAX);
        let mut cursor = Cursor::default();
        let (mut earliest, mut latest) = (Duration::ZERO, Duration::ZERO);
        let failures = if self.has_own_stop() { u32::MAX } else { DEFAULT_FAILURES };
        (1..self.max_attempts.unwrap_or(failures)).map_while(move |_| {
            let spread = self.backoff.next(&mut cursor)?;
            cursor.last = spread.longest;
            let longest = spread.longest.min(limit.saturating_sub(earliest));
            earliest = earliest.saturating_add(spread.shortest);
            latest = latest.saturating_add(spread.longest);
            (earliest <= limit).then_some(PlannedRetry {
                shortest: spread.shortest,
                longest,
                earliest,
                latest: latest.min(limit),
                is_certain: latest <= limit,
            })
        })
    }
}
