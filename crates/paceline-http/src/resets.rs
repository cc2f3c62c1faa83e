//! Narrows a reset that is given as a Unix time in whole seconds.
//!
//! `Date` is rounded down and such a reset is usually rounded up, so one reply can overstate the
//! wait by two seconds. Several replies bound the server's clock, and one from early in a window
//! suggests the window's length. Each inference is dropped once a refusal contradicts it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use http::HeaderMap;
use paceline_core::{Class, Clock, Moment, Quota, Reset, Verdict};

use crate::fields;
use crate::time::{self, SECOND};

/// The quotas that are remembered. The one whose window ended first makes room.
const MOST_QUOTAS: usize = 64;
/// Customary windows, in seconds, that are short enough for one second to matter.
const SHORT_WINDOWS: [u64; 5] = [1, 2, 3, 5, 10];
/// Longer windows that follow the clock end on a multiple of this many seconds, however late in
/// one the first call comes.
const CLOCK_STEP: u64 = 5;

/// What one line's replies have shown of when their windows end.
#[derive(Debug, Default)]
pub struct Resets {
    is_in_use: AtomicBool,
    quotas: Mutex<Vec<Windows>>,
}

impl Resets {
    /// The time of a send, for [`narrow`](Self::narrow). The clock is read only if that needs it.
    #[inline]
    pub fn stamp(&self, clock: &impl Clock) -> Option<Moment> {
        self.is_in_use.load(Relaxed).then(|| clock.now())
    }

    /// Brings the verdict's reset, and a wait that came from it, as early as `key`'s replies allow.
    #[inline]
    pub fn narrow(
        &self,
        key: u64,
        headers: &HeaderMap,
        verdict: &mut Verdict,
        sent_at: Option<Moment>,
        clock: &impl Clock,
    ) {
        let Some(quota) = &mut verdict.requests else { return };
        let Some(Reset::WindowEnds(span)) = quota.reset else { return };
        let Some(reset) = whole_epoch(headers, span) else { return };
        let is_refusal = verdict.class == Class::RateLimited;
        let seen = Seen { quota: *quota, reset, span, is_refusal, sent_at, now: clock.now() };
        let (ends, length) = self.learn(key, &seen);
        let narrowed = time::round_up_to_millis(ends - seen.now);
        quota.reset = Some(Reset::WindowEnds(narrowed));
        quota.window = quota.window.or(length);
        // A wait that the server stated outright stands, even if it is the same.
        let is_stated = is_refusal || headers.contains_key("retry-after");
        if verdict.wait == Some(span) && !is_stated {
            verdict.wait = Some(narrowed);
        }
    }

    fn learn(&self, key: u64, seen: &Seen) -> (Moment, Option<Duration>) {
        self.is_in_use.store(true, Relaxed);
        let mut quotas = self.quotas.lock().unwrap_or_else(PoisonError::into_inner);
        let id = (key, seen.quota.limit);
        let index = quotas.iter().position(|it| it.id == id).unwrap_or_else(|| {
            if quotas.len() == MOST_QUOTAS {
                let oldest = (0..MOST_QUOTAS).min_by_key(|&index| quotas[index].by_clock);
                quotas.swap_remove(oldest.unwrap_or_default());
            }
            quotas.push(Windows { id, ..Windows::default() });
            quotas.len() - 1
        });
        quotas[index].learn(seen)
    }
}

/// One reply's report.
struct Seen {
    quota: Quota,
    /// In seconds of Unix time.
    reset: u64,
    /// From its `Date` to the reset.
    span: Duration,
    is_refusal: bool,
    sent_at: Option<Moment>,
    now: Moment,
}

/// The successive windows of one quota.
#[derive(Debug, Default)]
struct Windows {
    /// The key and the limit.
    id: (u64, Option<u64>),
    /// The latest reset, and when a reply first named it.
    reset: u64,
    first_seen: Moment,
    /// The server's clock reaches the reset no later than this.
    by_clock: Moment,
    /// The most seconds seen from a `Date` to its reset.
    longest_span: u64,
    /// A reply has come while most of the quota was left.
    has_seen_start: bool,
    /// Some reset was not a multiple of [`CLOCK_STEP`].
    is_off_clock: bool,
    doubts_length: bool,
    doubts_clock: bool,
}

impl Windows {
    /// When the reply's window ends, and its length if that is known.
    fn learn(&mut self, seen: &Seen) -> (Moment, Option<Duration>) {
        let &Seen { quota, reset, span, now, .. } = seen;
        let by_date = now + span;
        let Some(step) = reset.checked_sub(self.reset) else { return (by_date, None) };
        let has_outlasted = step == 0 && seen.sent_at.is_some_and(|at| at >= self.ends());
        if has_outlasted && seen.is_refusal {
            self.doubts_clock |= seen.sent_at >= Some(self.by_clock);
            self.doubts_length = true;
        }
        // Rounding explains a second. More than that is another clock, or a step in this one.
        let carried = self.by_clock + Duration::from_secs(step);
        let is_same_clock = self.reset > 0 && by_date - carried <= SECOND;
        self.by_clock = if is_same_clock { carried.min(by_date) } else { by_date };
        if step > 0 {
            (self.reset, self.first_seen) = (reset, now);
        }
        self.longest_span = self.longest_span.max(span.as_secs());
        self.has_seen_start |=
            quota.limit.is_some_and(|limit| quota.remaining >= limit.div_ceil(2));
        self.is_off_clock |= !reset.is_multiple_of(CLOCK_STEP);
        if self.doubts_clock {
            (by_date, None)
        } else if has_outlasted {
            (self.by_clock, None)
        } else {
            (self.ends(), self.length())
        }
    }

    fn ends(&self) -> Moment {
        self.length().map_or(self.by_clock, |length| self.by_clock.min(self.first_seen + length))
    }

    /// A window that its first call starts reads one second longer than it is.
    fn length(&self) -> Option<Duration> {
        let seconds = self.longest_span.saturating_sub(1);
        let is_shown = self.has_seen_start && self.is_off_clock && !self.doubts_length;
        (is_shown && SHORT_WINDOWS.contains(&seconds)).then(|| Duration::from_secs(seconds))
    }
}

/// The reset that lies `span` after the reply's `Date`, if a header gives it in whole seconds.
fn whole_epoch(headers: &HeaderMap, span: Duration) -> Option<u64> {
    let resets = headers.iter().filter(|(name, _)| name.as_str().contains("reset"));
    let mut epochs = resets
        .filter_map(|(_, value)| value.to_str().ok()?.trim().parse::<u64>().ok())
        .filter(|&number| number > span.as_secs() && span.subsec_nanos() == 0)
        .peekable();
    epochs.peek()?;
    let date = httpdate::parse_http_date(fields::first(headers, "date")?).ok()?;
    let reset = date.duration_since(UNIX_EPOCH).ok()?.checked_add(span)?.as_secs();
    epochs.find(|&epoch| epoch == reset)
}
