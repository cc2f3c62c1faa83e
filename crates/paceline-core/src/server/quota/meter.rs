//! One quota: its bucket, and the turns promised from it. Times are in nanoseconds.

use std::collections::{BTreeSet, VecDeque};

use super::{MILLISECOND, MOST_HOLD, SECOND};
use crate::limit::Gcra;
use crate::types::{Rate, SettingError};

/// Turns are promised this long after their token, so that a meter further on, which sees the
/// first burst delayed by connection set-up, is not exceeded either.
const MARGIN: u64 = 150 * MILLISECOND;
/// The same goes for requests without a turn, but they spend it waiting in the server.
const MOST_DELAY: u64 = 80 * MILLISECOND;
/// A full bucket waits a tenth of an interval for a due turn, and at most this long, which is how
/// late a client is that reads `Retry-After` in whole seconds.
const MOST_PATIENCE: u64 = SECOND;
/// A request that misses its token by half an interval, and at most this, was paced correctly and
/// met network jitter.
const MOST_JITTER: u64 = 100 * MILLISECOND;
/// Keeps all sums of times far from overflow.
const LONGEST_REFILL_SECS: f64 = 366.0 * 86_400.0;
/// An interval is a whole number of nanoseconds, which is within 1% up to here.
const FASTEST_PER_SECOND: f64 = 1e7;

/// A promised time, and a serial number that makes it unique.
pub(super) type Turn = (u64, u64);

/// A bucket's shape, with the margins that its turns keep.
#[derive(Clone, Copy, Debug)]
pub(super) struct Meter {
    bucket: Gcra,
    pub interval: u64,
    /// The time that all tokens but one take to come back.
    tolerance: u64,
    pub margin: u64,
}

impl Meter {
    pub fn new(rate: Rate, burst: u32) -> Result<Self, SettingError> {
        let per_second = rate.as_per_second();
        if !rate.is_valid() || per_second > FASTEST_PER_SECOND {
            return Err(SettingError::new("rate", "must be above zero and at most 10000000/s"));
        }
        if burst == 0 {
            return Err(SettingError::new("burst", "must be at least 1"));
        }
        if f64::from(burst) / per_second > LONGEST_REFILL_SECS {
            let problem = "would take over a year to refill; lower it or raise the rate";
            return Err(SettingError::new("burst", problem));
        }
        let interval = (rate.period.as_nanos() as f64 / rate.count).ceil() as u64;
        Ok(Self::of(interval, burst.into()))
    }

    fn of(interval: u64, size: f64) -> Self {
        let bucket = Gcra { size, interval: interval as f64 };
        let tolerance = bucket.time_for(size - 1.0);
        Self { bucket, interval, tolerance, margin: MARGIN.min(tolerance / 2) }
    }

    /// This much of the rate and of the burst, which stays at least one.
    pub fn scaled(&self, fraction: f64) -> Self {
        let interval = self.time_for(1.0 / fraction).max(self.interval);
        Self::of(interval, (self.refill() as f64 / interval as f64).max(1.0))
    }

    /// The time from empty to full.
    pub fn refill(&self) -> u64 {
        self.tolerance + self.interval
    }

    /// The time in which so many tokens come back.
    pub fn time_for(&self, tokens: f64) -> u64 {
        self.bucket.time_for(tokens).min(2 * LONGEST_REFILL_SECS as u64 * SECOND)
    }

    pub fn take(&self, full_at: u64, now: u64) -> u64 {
        self.bucket.take(full_at, 1.0, now)
    }

    /// When there is a token for a request that has `ahead` others before it.
    pub fn ready_at(&self, full_at: u64, ahead: usize, now: u64) -> u64 {
        self.bucket.ready_at(full_at.max(now), ahead as f64 + 1.0)
    }

    /// When the next request may go on, so that a meter further on still has tokens in hand.
    pub fn leaves_at(&self, full_at: u64) -> u64 {
        full_at.saturating_sub(self.tolerance - self.margin.min(MOST_DELAY))
    }

    pub fn jitter(&self) -> u64 {
        MOST_JITTER.min(self.interval / 2)
    }

    fn patience(&self) -> u64 {
        MOST_PATIENCE.min(self.interval / 10)
    }

    /// Whether a bucket has been full for so long that it behaves as a new one.
    pub fn is_rested(&self, full_at: u64, now: u64) -> bool {
        full_at + self.patience() <= now
    }

    /// How many requests without a turn may pass now.
    #[inline]
    pub fn spare(&self, full_at: u64, book: Option<&Book>, now: u64) -> u64 {
        let Some(room) = (now + self.tolerance).checked_sub(full_at.max(now)) else { return 0 };
        let tokens = room / self.interval + 1;
        let Some((count, last)) = book.and_then(|book| book.near(self, now)) else { return tokens };
        let needed = full_at.max(now) + count * self.interval + self.margin;
        let room = (last.max(now) + self.tolerance).checked_sub(needed);
        // Keeping a token that is about to overflow would waste it.
        let is_overflowing = self.is_rested(full_at, now);
        room.map_or(0, |room| room / self.interval + 1).clamp(is_overflowing.into(), tokens)
    }
}

/// Promised turns, in order of time.
#[derive(Debug, Default)]
pub(super) struct Book {
    pub turns: VecDeque<Turn>,
    /// The tokens of turns before this have overflowed, so none are kept for them.
    forfeited: u64,
    /// The turn that found the book empty, on which the grid of [`Book::first_gap`] lies.
    anchor: u64,
    /// The turns of clients that wait for their own quota. Until one is close, a client within
    /// its quota may have the token.
    pub yielding: BTreeSet<Turn>,
}

impl Book {
    pub fn insert(&mut self, turn: Turn) {
        if self.turns.is_empty() {
            self.anchor = turn.0;
        }
        self.turns.insert(self.turns.partition_point(|other| *other < turn), turn);
    }

    pub fn remove(&mut self, turn: Turn) {
        if let Ok(index) = self.turns.binary_search(&turn) {
            self.turns.remove(index);
            self.yielding.remove(&turn);
        }
    }

    /// Call before taking a token.
    pub fn note_overflow(&mut self, meter: &Meter, full_at: u64, now: u64) {
        if meter.is_rested(full_at, now) {
            self.forfeited = now.saturating_sub(meter.tolerance / 2 + meter.patience());
        }
    }

    fn before(&self, time: u64) -> usize {
        self.turns.partition_point(|turn| turn.0 < time)
    }

    /// The turns before `time` that still need a token.
    pub fn owed(&self, time: u64) -> usize {
        self.before(time).saturating_sub(self.before(self.forfeited))
    }

    /// How many turns need a token that is in the bucket now, and the last of them.
    pub fn near(&self, meter: &Meter, now: u64) -> Option<(u64, u64)> {
        let end = self.before(now + meter.margin + 2 * meter.interval);
        let owed = self.turns.range(self.before(self.forfeited).min(end)..end);
        let yields = |turn: &Turn| turn.0 > now + MOST_HOLD && self.yielding.contains(turn);
        let (index, last) = owed.enumerate().rfind(|(_, turn)| !yields(turn))?;
        Some((index as u64 + 1, last.0))
    }

    /// The first free time from `from` on, in a book whose turns are whole steps apart.
    pub fn first_gap(&self, from: u64, step: u64) -> u64 {
        if self.turns.is_empty() {
            return from;
        }
        let from = from + (self.anchor % step + step - from % step) % step;
        let first = self.before(from);
        // The length of the unbroken run that starts at `from`, by bisection.
        let (mut least, mut most) = (0, self.turns.len() - first);
        while least < most {
            let middle = least.midpoint(most);
            if self.turns[first + middle].0 <= from + middle as u64 * step {
                least = middle + 1;
            } else {
                most = middle;
            }
        }
        from + least as u64 * step
    }
}
