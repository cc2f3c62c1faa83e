//! A reported quota that refills steadily, mirrored as a bucket of our own.

use std::time::Duration;

use super::allowance::{Reading, is_rounded};
use crate::limit::Bucket;
use crate::types::Moment;

/// Calls' worth left unspent, so that other users of the quota get some and are noticed.
const RESERVE_CALLS: f64 = 1.9;
/// Each send makes room for all but this share of what others spend meanwhile. Lines that all
/// yield a little less than they see end up with equal shares.
const UNYIELDED_SHARE: f64 = 0.45;
/// The weight of each report in the count of who spends what.
const REPORT_WEIGHT: f64 = 0.32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Refill {
    bucket: Bucket,
    /// A published bucket, less only our own sends. Reports of sends that overtook one another
    /// can show more than there is, and this cannot.
    if_alone: Option<Bucket>,
    /// What one unit of ours takes from the bucket, with others' spending included.
    weight: f64,
    spent: f64,
    /// When the latest report's request left, what it said remained, and our total spent by then.
    last_report: Option<(Moment, f64, f64)>,
    others: f64,
    own: f64,
}

impl Refill {
    /// `is_in_order` says that the report's request was paced, so it arrived in order.
    pub fn read(
        known: Option<Self>,
        reading: &Reading,
        full_in: Duration,
        is_in_order: bool,
    ) -> Option<Self> {
        let &Reading { quota, spent_since, sent_at, now, .. } = reading;
        let Some(limit) =
            quota.limit.filter(|&limit| limit > quota.remaining && !full_in.is_zero())
        else {
            return known;
        };
        let (limit, remaining, amount) =
            (limit as f64, quota.remaining as f64, reading.amount as f64);
        let published = quota.window.map(|refill_time| limit / refill_time.as_secs_f64());
        let mut per_second = published.or_else(|| {
            let known = known.map(|known| known.per_second());
            refill_rate(limit - remaining, f64::from(!reading.is_refusal), full_in, known)
        })?;
        let mut left = remaining - spent_since;
        // A server that publishes its bucket hands out turns, which say nothing of the level.
        let wait = reading.wait.filter(|_| published.is_none());
        if let Some(wait) = wait.filter(|&wait| !is_rounded(wait) && remaining < amount) {
            // An exact wait gives the level's fraction, or its debt.
            if limit > amount && full_in.saturating_sub(wait) > Duration::from_millis(10) {
                per_second = (limit - amount) / (full_in - wait).as_secs_f64();
            }
            left = amount - per_second * wait.as_secs_f64();
        }

        let bucket = Bucket::full(limit, per_second);
        let mut refill = known.unwrap_or(Self {
            bucket,
            if_alone: None,
            weight: 1.0,
            spent: 0.0,
            last_report: None,
            others: 0.0,
            own: 0.0,
        });
        if is_in_order {
            refill.count_others(reading, limit, per_second);
        }
        let reserve = (RESERVE_CALLS * amount)
            .min(limit - 2.0 * amount)
            .min(limit / 20.0 + RESERVE_CALLS)
            .max(0.0);
        left -= reserve + (refill.weight - 1.0) * (amount + spent_since);
        let mut level = Bucket::new(limit, per_second, left, sent_at).level(now);
        // Reports drop the fraction and miss overflow since, so our own count is finer.
        if let Some(known) = known.filter(|_| reading.wait.is_none() && refill.weight == 1.0) {
            let counted = known.bucket.level(now);
            if level - counted <= 1.0 + 0.05 * spent_since {
                level = counted.min(level + 1.0);
            }
        }
        refill.bucket = Bucket::new(limit - reserve, per_second, level, now);
        let is_same =
            |old: &Bucket| (old.size(), old.per_second()) == (limit - reserve, per_second);
        let counted = refill.if_alone.filter(|old| is_same(old) && !reading.is_refusal);
        refill.if_alone = published.map(|_| counted.unwrap_or(refill.bucket));
        Some(refill)
    }

    fn count_others(&mut self, reading: &Reading, limit: f64, per_second: f64) {
        let (remaining, amount) = (reading.quota.remaining as f64, reading.amount as f64);
        if reading.is_refusal {
            self.spent -= amount;
        }
        let spent = self.spent - reading.spent_since;
        let Some((at, was_left, had_spent)) =
            self.last_report.replace((reading.sent_at, remaining, spent))
        else {
            return;
        };
        let own = spent - had_spent;
        let expected = was_left + per_second * reading.sent_at.secs_since(at) - own;
        self.others =
            self.others * (1.0 - REPORT_WEIGHT) + expected.min(limit - amount) - remaining;
        self.own = self.own * (1.0 - REPORT_WEIGHT) + own;
        // Dropped fractions alone can look like a call and a half.
        let others_per_own = (self.others - 1.5 * amount).max(0.0) / self.own.max(amount).max(1.0);
        self.weight = 1.0 + (1.0 - UNYIELDED_SHARE) * others_per_own;
    }

    pub fn per_second(&self) -> f64 {
        self.bucket.per_second()
    }

    pub fn ready_at(&self, amount: f64) -> Moment {
        let if_alone = self.if_alone.map(|bucket| bucket.ready_at(amount));
        self.bucket.ready_at(amount).max(if_alone.unwrap_or_default())
    }

    pub fn take(&mut self, amount: f64, now: Moment) {
        self.spent += amount;
        self.bucket.take(amount * self.weight, now);
        if let Some(bucket) = &mut self.if_alone {
            bucket.take(amount, now);
        }
    }
}

/// Both numbers are rounded, so a report only bounds the rate. A known rate moves no more than it must.
fn refill_rate(used: f64, least_used: f64, full_in: Duration, known: Option<f64>) -> Option<f64> {
    let (secs, rounding) = (full_in.as_secs_f64(), if is_rounded(full_in) { 1.0 } else { 0.001 });
    let least = (used - 1.0).max(least_used) / secs;
    let most = (used / (secs - rounding).max(0.0)).max(least);
    match known {
        Some(known) if (least..=most).contains(&known) => Some(known),
        // "Full within a second or two" says next to nothing.
        _ if secs < 2.5 * rounding => None,
        Some(known) => Some(known.clamp(least, most)),
        None => Some((used - 0.5).max(1.0) / (secs - rounding / 2.0)),
    }
}
