//! A token bucket that may run into debt.

use crate::Moment;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    pub size: f64,
    pub per_second: f64,
    level: f64,
    as_of: Moment,
}

impl Bucket {
    pub fn new(size: f64, per_second: f64, level: f64, as_of: Moment) -> Self {
        Self { size, per_second, level, as_of }
    }

    pub fn full(size: f64, per_second: f64) -> Self {
        Self::new(size, per_second, size, Moment::ZERO)
    }

    pub fn level(&self, now: Moment) -> f64 {
        (self.level + now.secs_since(self.as_of) * self.per_second).min(self.size)
    }

    /// When `amount` is there to take. More than fits goes when the bucket is full.
    pub fn ready_at(&self, amount: f64) -> Moment {
        let missing = amount.min(self.size) - self.level;
        if missing > 0.0 {
            return self.as_of.plus_secs(missing / self.per_second);
        }
        self.as_of.minus_secs(-missing / self.per_second)
    }

    pub fn take(&mut self, amount: f64, now: Moment) {
        self.level = self.level(now) - amount;
        self.as_of = self.as_of.max(now);
    }
}
