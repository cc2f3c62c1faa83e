//! A rate that the user set, kept in one atomic so that the healthy path can obey it.

use crate::gate::STRIPES;
use crate::sync::{AtomicU64, Ordering};
use crate::{Moment, Rate};

/// Timers fire a millisecond or two late. Sends may catch up by this much, or
/// a rate above a few hundred a second could never be reached.
pub(crate) const TIMER_SLACK_SECS: f64 = 0.004;

/// Reading the clock costs more than the rest of a healthy call, so at rates high enough for that
/// to matter each stripe takes up to this much time's worth of sends at once. All stripes together
/// hold a millisecond, which the slack can spare.
const PREPAID_NANOS: u64 = 1_000_000 / STRIPES as u64;
/// Past this, the clock's share of a call is too small to measure.
const MOST_PREPAID: u64 = 127;

/// The generic cell rate algorithm.
#[derive(Debug)]
pub(crate) struct Ceiling {
    /// Nanoseconds between sends; zero for no ceiling.
    interval: AtomicU64,
    burst: AtomicU64,
    /// When the next send is due, if there were no bursts.
    due: AtomicU64,
}

fn interval_of(rate: Option<Rate>) -> u64 {
    rate.map_or(0, |rate| Moment::ZERO.plus_secs(1.0 / rate.as_per_second()).0)
}

impl Ceiling {
    pub fn new(rate: Option<Rate>, burst: u32) -> Self {
        let interval = interval_of(rate);
        Self {
            interval: AtomicU64::new(interval),
            burst: AtomicU64::new(burst.into()),
            due: AtomicU64::new(0),
        }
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

    pub fn set_burst(&self, burst: u64) {
        self.burst.store(burst.max(1), Ordering::Relaxed);
    }

    /// Whether past sends no longer hold any back.
    pub fn is_rested(&self, now: Moment) -> bool {
        self.due.load(Ordering::Relaxed) <= now.0
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.interval.load(Ordering::Relaxed) != 0
    }

    pub fn per_second(&self) -> Option<f64> {
        let interval = self.interval.load(Ordering::Relaxed);
        (interval != 0).then(|| 1e9 / interval as f64)
    }

    /// No send can be taken before this.
    pub fn ready_at(&self) -> Moment {
        let lead = self.lead(self.interval.load(Ordering::Relaxed));
        Moment(self.due.load(Ordering::Relaxed).saturating_sub(lead))
    }

    /// How far ahead of their due times sends may run.
    fn lead(&self, interval: u64) -> u64 {
        interval
            .saturating_mul(self.burst.load(Ordering::Relaxed) - 1)
            .max((TIMER_SLACK_SECS * 1e9) as u64)
    }

    /// Takes one send, or says when there will be one.
    pub fn take(&self, now: Moment) -> Result<(), Moment> {
        self.take_up_to(0, now).map(drop)
    }

    /// Takes one send and, while traffic is under the rate, some more that may be used at any
    /// later time. Returns how many more.
    pub fn take_ahead(&self, now: Moment) -> Result<u64, Moment> {
        self.take_up_to(MOST_PREPAID, now)
    }

    fn take_up_to(&self, most_spare: u64, now: Moment) -> Result<u64, Moment> {
        let interval = self.interval.load(Ordering::Relaxed);
        if interval == 0 {
            return Ok(0);
        }
        let prepaid = (PREPAID_NANOS / interval).min(MOST_PREPAID);
        let reserve = prepaid * interval * STRIPES as u64;
        let is_under_rate = |due: u64| due.saturating_sub(now.0) <= reserve;
        let spare = |due| if is_under_rate(due) { prepaid.min(most_spare) } else { 0 };
        // Prepaid sends may join any burst, so room is left for them.
        let lead = self.lead(interval) - reserve;
        self.due
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |due| {
                (due <= now.0.saturating_add(lead))
                    .then(|| due.max(now.0).saturating_add(interval * (1 + spare(due))))
            })
            .map(spare)
            .map_err(|due| Moment(due - lead))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn prepaid_sends_never_enlarge_a_burst() {
        const BURST: u32 = 5_000;
        let ceiling = Ceiling::new(Some(Rate::per_second(65_536)), BURST);
        let second = |count| Moment::ZERO.plus_secs(count as f64);
        let prepaid: u64 = (0..STRIPES).map(|n| ceiling.take_ahead(second(n)).unwrap()).sum();
        let later = std::iter::from_fn(|| ceiling.take(second(60)).ok()).count() as u64;
        assert!(prepaid > 0);
        assert_eq!(prepaid + later, u64::from(BURST));
    }

    #[test]
    fn nothing_is_prepaid_at_an_ordinary_rate() {
        let ceiling = Ceiling::new(Some(Rate::per_second(5_000)), 100);
        assert_eq!(ceiling.take_ahead(Moment::ZERO), Ok(0));
    }
}
