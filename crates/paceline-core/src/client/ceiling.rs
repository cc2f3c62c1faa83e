//! The limits that the user sets.

use crate::fleet::{Claim, Grant, Share};
use crate::limit::Bucket;
use crate::types::{Moment, Rate, Settings, TIMER_SLACK_SECS};

/// A rate that is never exceeded, or this process's share of one.
#[derive(Debug)]
pub(super) struct Ceiling {
    /// The whole rate a second, and the whole burst.
    whole: Option<(f64, f64)>,
    /// Each take is one send, so the bucket must hold one and make up for late timers.
    counts_sends: bool,
    fraction: f64,
    bucket: Option<Bucket>,
    taken: f64,
}

impl Ceiling {
    pub fn on_sends() -> Self {
        Self { whole: None, counts_sends: true, fraction: 1.0, bucket: None, taken: 0.0 }
    }

    pub fn set(&mut self, rate: Option<Rate>, burst: f64, now: Moment) {
        self.whole = rate.map(|rate| (rate.as_per_second(), burst));
        self.set_share(self.fraction, now);
    }

    /// What has been spent stays spent.
    fn set_share(&mut self, fraction: f64, now: Moment) {
        self.fraction = fraction;
        let level = self.bucket.map_or(f64::INFINITY, |bucket| bucket.level(now));
        self.bucket = self.whole.map(|(per_second, burst)| {
            let (per_second, mut size) = (per_second * fraction, burst * fraction);
            if self.counts_sends {
                size = size.floor().max(1.0 + TIMER_SLACK_SECS * per_second);
            }
            Bucket::new(size, per_second, level.min(size), now)
        });
    }

    pub fn take_grant(&mut self, share: &mut Share, grant: &Grant, now: Moment) {
        let is_first_member = !share.was_granted() && grant.notice.members == 1;
        let size = self.bucket.map_or(0.0, |bucket| bucket.size());
        share.grant(grant);
        self.set_share(share.fraction(), now);
        // It has nobody to leave the rest of the burst to.
        if let Some(bucket) = self.bucket.as_mut().filter(|_| is_first_member) {
            bucket.take(size - bucket.size(), now);
        }
    }

    pub fn lose_contact(&mut self, share: &mut Share, now: Moment) {
        share.lose_contact();
        self.set_share(share.fraction(), now);
    }

    /// Asks the fleet for a share, if there is a rate.
    pub fn claim(&self, share: &mut Share, backlog: f64, now: Moment) -> Option<Claim> {
        self.whole.map(|(per_second, _)| share.claim(per_second, self.taken, backlog, now))
    }

    pub fn is_set(&self) -> bool {
        self.bucket.is_some()
    }

    pub fn per_second(&self) -> Option<f64> {
        self.bucket.map(|bucket| bucket.per_second())
    }

    pub fn burst(&self) -> f64 {
        self.whole.map_or(f64::INFINITY, |(_, burst)| burst)
    }

    pub fn taken(&self) -> f64 {
        self.taken
    }

    pub fn ready_at(&self, amount: f64) -> Moment {
        self.bucket.as_ref().map_or(Moment::ZERO, |bucket| bucket.ready_at(amount))
    }

    /// Only an estimate can be larger than the burst, and a wild one must not stop the line.
    pub fn take(&mut self, amount: f64, now: Moment) {
        let amount = amount.min(self.burst());
        self.taken += amount;
        if let Some(bucket) = &mut self.bucket {
            bucket.take(amount, now);
        }
    }

    /// Corrects an amount that was taken on an estimate.
    pub fn settle(&mut self, estimate: f64, actual: f64, now: Moment) {
        self.take(actual.min(self.burst()) - estimate.min(self.burst()), now);
    }
}

/// A line's ceilings, over all its keys.
#[derive(Debug)]
pub(super) struct Ceilings {
    pub rate: Ceiling,
    pub cost: Ceiling,
    pub max_concurrency: Option<u64>,
}

impl Ceilings {
    pub fn new(settings: &Settings) -> Self {
        let cost = Ceiling { counts_sends: false, ..Ceiling::on_sends() };
        let mut ceilings = Self { rate: Ceiling::on_sends(), cost, max_concurrency: None };
        ceilings.configure(settings, Moment::ZERO);
        ceilings
    }

    pub fn configure(&mut self, settings: &Settings, now: Moment) {
        self.rate.set(settings.rate, settings.burst.into(), now);
        self.cost.set(settings.cost_rate, settings.cost_rate.map_or(0.0, |rate| rate.count), now);
        self.max_concurrency = settings.max_concurrency.map(u64::from);
    }

    pub fn has_rate(&self) -> bool {
        self.rate.is_set() || self.cost.is_set()
    }

    pub fn ready_at(&self, cost: u64) -> Moment {
        self.rate.ready_at(1.0).max(self.cost.ready_at(cost as f64))
    }

    pub fn take(&mut self, cost: u64, now: Moment) {
        self.rate.take(1.0, now);
        self.cost.take(cost as f64, now);
    }

    /// Whether past sends no longer hold any back.
    pub fn are_rested(&self, now: Moment) -> bool {
        [&self.rate, &self.cost].iter().all(|ceiling| ceiling.ready_at(f64::INFINITY) <= now)
    }
}
