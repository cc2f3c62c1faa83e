//! The one token bucket.

use crate::types::Moment;

/// A bucket's size and rate. Its whole state is the time at which it is full again (the generic
/// cell rate algorithm), so many buckets can share one of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gcra {
    pub size: f64,
    /// Nanoseconds for each token.
    pub interval: f64,
}

impl Gcra {
    /// Nanoseconds in which so many tokens come back.
    #[inline]
    pub fn time_for(self, tokens: f64) -> u64 {
        (tokens * self.interval + 0.5) as u64
    }

    #[inline]
    pub fn level(self, full_at: u64, now: u64) -> f64 {
        self.size - full_at.saturating_sub(now) as f64 / self.interval
    }

    /// When `amount` is there to take, which may be in the past.
    #[inline]
    pub fn ready_at(self, full_at: u64, amount: f64) -> u64 {
        let beyond = amount - self.size;
        full_at.saturating_add(self.time_for(beyond)).saturating_sub(self.time_for(-beyond))
    }

    /// When the bucket is full after `amount` is taken, or given back if it is negative. Rounding
    /// up keeps to the rate.
    #[inline]
    pub fn take(self, full_at: u64, amount: f64, now: u64) -> u64 {
        let taken = Moment(full_at.max(now)).plus_nanos(amount * self.interval);
        taken.0.saturating_sub(self.time_for(-amount))
    }
}

/// A bucket with its state. It may run into debt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    shape: Gcra,
    per_second: f64,
    full_at: u64,
}

impl Bucket {
    pub fn new(size: f64, per_second: f64, level: f64, as_of: Moment) -> Self {
        let mut bucket = Self::full(size, per_second);
        bucket.take(size - level, as_of);
        bucket
    }

    pub fn full(size: f64, per_second: f64) -> Self {
        Self { shape: Gcra { size, interval: 1e9 / per_second }, per_second, full_at: 0 }
    }

    pub fn size(&self) -> f64 {
        self.shape.size
    }

    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    pub fn level(&self, now: Moment) -> f64 {
        self.shape.level(self.full_at, now.0)
    }

    /// When `amount` is there to take. More than fits goes when the bucket is full.
    pub fn ready_at(&self, amount: f64) -> Moment {
        Moment(self.shape.ready_at(self.full_at, amount.min(self.shape.size)))
    }

    pub fn take(&mut self, amount: f64, now: Moment) {
        self.full_at = self.shape.take(self.full_at, amount, now.0);
    }
}
