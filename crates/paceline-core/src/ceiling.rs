//! A rate that the user set, kept in one atomic so that the healthy path can obey it.

use crate::sync::{AtomicU64, Ordering};
use crate::{Moment, Rate};

/// Timers fire a millisecond or two late. Sends may catch up by this much, or
/// a rate above a few hundred a second could never be reached.
pub(crate) const TIMER_SLACK_SECS: f64 = 0.004;

/// The generic cell rate algorithm.
#[derive(Debug)]
pub(crate) struct Ceiling {
    /// Nanoseconds between sends; zero for no ceiling.
    interval: AtomicU64,
    burst: u64,
    /// When the next send is due, if there were no bursts.
    due: AtomicU64,
}

fn interval_of(rate: Option<Rate>) -> u64 {
    rate.map_or(0, |rate| Moment::ZERO.plus_secs(1.0 / rate.as_per_second()).0)
}

impl Ceiling {
    pub fn new(rate: Option<Rate>, burst: u32) -> Self {
        let interval = interval_of(rate);
        Self { interval: AtomicU64::new(interval), burst: burst.into(), due: AtomicU64::new(0) }
    }

    /// Changes the rate. Sends not yet paid for are paid for at the new one.
    pub fn set(&self, rate: Option<Rate>, now: Moment) {
        let new = interval_of(rate);
        let old = self.interval.swap(new, Ordering::Relaxed);
        let _ = self.due.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |due| {
            let owed = u128::from(due.saturating_sub(now.0)) * u128::from(new);
            let owed = owed.checked_div(old.into()).unwrap_or(0);
            Some(now.0.saturating_add(owed.try_into().unwrap_or(u64::MAX)))
        });
    }

    /// Whether past sends no longer hold any back.
    pub fn is_rested(&self, now: Moment) -> bool {
        self.due.load(Ordering::Relaxed) <= now.0
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.interval.load(Ordering::Relaxed) != 0
    }

    /// Takes one send, or says when there will be one.
    #[inline]
    pub fn take(&self, now: Moment) -> Result<(), Moment> {
        let interval = self.interval.load(Ordering::Relaxed);
        if interval == 0 {
            return Ok(());
        }
        let slack = (TIMER_SLACK_SECS * 1e9) as u64;
        let lead = interval.saturating_mul(self.burst - 1).max(slack);
        self.due
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |due| {
                (due <= now.0.saturating_add(lead)).then(|| due.max(now.0).saturating_add(interval))
            })
            .map(drop)
            .map_err(|due| Moment(due - lead))
    }
}
