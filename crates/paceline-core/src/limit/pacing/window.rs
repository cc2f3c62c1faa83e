//! A reported quota whose spending comes back a window later.
//!
//! Fixed and sliding windows report alike. Taking each send to come back one window after it
//! left is exact for a sliding window and safe for a fixed one.

use std::collections::VecDeque;
use std::time::Duration;

use super::allowance::{Reading, is_rounded};
use crate::types::Moment;

/// Sends closer together than this share of the window are logged as one, which bounds the log.
const LOG_STEPS: u32 = 512;
/// A send is taken to come back this share of a window late, and 50 ms at most.
const RETURN_MARGIN: f64 = 0.0068;
/// Once the quota has ever run low, sends are this share of the even spacing apart, so that
/// they arrive in order and not as a herd.
const SPACING_SHARE: f64 = 0.39;
/// A quota is low with fewer calls than this left, and under half.
const LOW_CALLS: f64 = 100.0;
/// That is spacing enough for any window.
const MOST_SPACING_SECS: f64 = 0.0046;

#[derive(Debug, Default)]
pub(super) struct Window {
    secs: f64,
    limit: f64,
    /// The running total spent, by time of sending.
    log: VecDeque<(Moment, f64)>,
    spent: f64,
    has_run_low: bool,
    next: Moment,
    /// What was left at the latest report, less what was sent since.
    left: f64,
    /// When, by that report, quota next comes back.
    ends: Moment,
    /// The totals that had been spent, and had come back, by that report.
    spent_by_report: f64,
    returned: f64,
    /// The server's count less our log's: above zero for others' spending, which is taken to
    /// come back at `ends`, and below for sends that it refused or has already forgotten.
    unlogged: f64,
}

impl Window {
    pub fn read(known: Option<Self>, reading: &Reading, ends_in: Duration) -> Option<Self> {
        let &Reading { quota, amount, spent_since, sent_at, now, .. } = reading;
        let mut window = known.or_else(|| (!ends_in.is_zero()).then(Self::default))?;
        let (remaining, amount) = (quota.remaining as f64, amount as f64);
        window.limit =
            quota.limit.map_or(window.limit.max(remaining + amount), |limit| limit as f64);
        window.secs = match quota.window {
            Some(length) => length.as_secs_f64(),
            None => window.secs.max(length_shown(ends_in, now.secs_since(sent_at))),
        };
        window.forget_returned(sent_at);

        // Spending the last of it brings a wait, and a rounded one wastes up to a second.
        let calls_a_second = window.limit / amount / window.secs.max(1.0);
        let spare = if is_rounded(ends_in) && calls_a_second > 4.0 { amount } else { 0.0 };
        window.left = remaining - spent_since - spare;
        // Each rounded report of one window is an upper bound, so the earliest holds.
        let is_same_end = is_rounded(ends_in)
            && sent_at < window.ends
            && (now + ends_in).secs_since(window.ends) < 1.0;
        window.ends = (now + ends_in).min(if is_same_end { window.ends } else { Moment::NEVER });
        window.spent_by_report = window.spent - spent_since;
        window.unlogged =
            (window.limit - remaining).max(0.0) - (window.spent_by_report - window.returned);
        Some(window)
    }

    pub fn ready_at(&self, amount: f64, lag_secs: f64) -> Moment {
        let missing = amount - self.left;
        if missing <= 0.0 {
            return self.next;
        }
        let by_log = match missing - self.unlogged {
            ..=0.0 => Moment::ZERO,
            needed => {
                let index = self.log.partition_point(|&(_, spent)| spent < self.returned + needed);
                let entry = self.log.get(index).or(self.log.back());
                entry.map_or(self.ends, |&(at, _)| self.return_of(at).plus_secs(lag_secs))
            }
        };
        // Once the window ends, one call may always go and ask.
        let at_end =
            if self.spent == self.spent_by_report { self.ends } else { self.ends.max(by_log) };
        self.next.max(if self.unlogged == 0.0 { at_end.min(by_log) } else { at_end })
    }

    pub fn take(&mut self, amount: f64, now: Moment) {
        self.left -= amount;
        self.spent += amount;
        self.has_run_low |= self.left < (self.limit / 2.0).min(LOW_CALLS * amount);
        let spacing = (SPACING_SHARE * self.secs * amount / self.limit).min(MOST_SPACING_SECS);
        // Timers tick in milliseconds, so the spacing may catch up by one.
        if self.has_run_low {
            self.next = self.next.max(now.minus_secs(0.001)).plus_secs(spacing);
        }
        let step =
            |at: Moment| (at.secs_since(Moment::ZERO) / self.secs * f64::from(LOG_STEPS)) as u64;
        let is_full = self.log.len() > 8 * LOG_STEPS as usize;
        match self.log.back_mut() {
            Some(last) if is_full || step(last.0) == step(now) => *last = (now, self.spent),
            _ => self.log.push_back((now, self.spent)),
        }
    }

    fn return_of(&self, sent_at: Moment) -> Moment {
        sent_at.plus_secs(self.secs + (self.secs * RETURN_MARGIN).min(0.05))
    }

    fn forget_returned(&mut self, by: Moment) {
        while let Some(&(_, spent)) = self.log.front().filter(|(at, _)| self.return_of(*at) <= by) {
            self.returned = spent;
            self.log.pop_front();
        }
    }
}

/// The least length of a window that ends in `ends_in`, for a request that took `latency_secs`.
fn length_shown(ends_in: Duration, latency_secs: f64) -> f64 {
    let secs = ends_in.as_secs_f64() + if is_rounded(ends_in) { 0.0 } else { latency_secs };
    // Windows are whole seconds long; a little more is the trip there and back.
    if secs >= 1.0 && secs.fract() < 0.1 { secs.floor() } else { secs }
}
