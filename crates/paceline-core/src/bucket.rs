//! A token bucket that may run into debt.

use crate::Moment;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    pub size: f64,
    pub per_second: f64,
    /// How much of the size and rate is ours, where a fleet shares them.
    part: f64,
    level: f64,
    as_of: Moment,
}

impl Bucket {
    pub fn new(size: f64, per_second: f64, level: f64, as_of: Moment) -> Self {
        Self { size, per_second, part: 1.0, level, as_of }
    }

    pub fn full(size: f64, per_second: f64) -> Self {
        Self::new(size, per_second, size, Moment::ZERO)
    }

    pub fn level(&self, now: Moment) -> f64 {
        (self.level + now.secs_since(self.as_of) * self.per_second * self.part)
            .min(self.size * self.part)
    }

    /// When `amount` is there to take. More than fits goes when the bucket is full.
    pub fn ready_at(&self, amount: f64) -> Moment {
        let missing = amount.min(self.size * self.part) - self.level;
        if missing > 0.0 {
            return self.as_of.plus_secs(missing / (self.per_second * self.part));
        }
        self.as_of.minus_secs(-missing / (self.per_second * self.part))
    }

    pub fn set_part(&mut self, part: f64, now: Moment) {
        self.take(0.0, now);
        self.part = part;
    }

    /// Takes all of the bucket, with the unspent tokens of the part that was not ours.
    pub fn add_others_part(&mut self, now: Moment) {
        self.take(-self.size * (1.0 - self.part), now);
        self.part = 1.0;
    }

    pub fn take(&mut self, amount: f64, now: Moment) {
        self.level = self.level(now) - amount;
        self.as_of = self.as_of.max(now);
    }
}
