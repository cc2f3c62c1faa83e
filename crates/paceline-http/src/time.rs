//! Spans and instants as servers write them, in exact decimal arithmetic.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use jiff::{Span, SpanRelativeTo};

use crate::fields;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);

/// Absurd spans saturate here, so that their milliseconds still fit 64 bits.
const LONGEST: Duration = Duration::from_millis(u64::MAX);
/// A bare reset above this is an epoch in seconds; no window lasts 31 years.
const EPOCH_SECONDS_ABOVE: Duration = Duration::from_secs(1_000_000_000);
/// A bare reset above this is an epoch in milliseconds.
const EPOCH_MILLIS_ABOVE: Duration = Duration::from_secs(1_000_000_000_000);
/// The longest span that a line is told of. Its clock ends after 584 years, at "never".
pub(crate) const LONGEST_KEPT: Duration = YEAR.saturating_mul(100);
/// The fewest digits with which a number can be past the range of a jiff span.
const HUGE_DIGITS: usize = 7;
/// The mean Gregorian year.
const YEAR: Duration = Duration::from_secs(31_556_952);
/// RFC 9110: a two-digit year further ahead than this belongs to the century before.
const MOST_YEARS_AHEAD: u32 = 50;

/// An unsigned decimal number of `unit`s, rounded up to a nanosecond.
///
/// Floats would turn 2.007 s into 2008 ms, and would accept `NaN` and signs.
pub(crate) fn decimal(text: &str, unit: Duration) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) {
        return None;
    }
    let unit = unit.as_nanos();
    let shift_in = |below: u128, digit: u8| (u128::from(digit - b'0') * unit + below).div_ceil(10);
    let whole = whole.parse().unwrap_or(u128::MAX).saturating_mul(unit);
    let nanos = whole.saturating_add(fraction.bytes().rev().fold(0, shift_in));
    Some(Duration::from_nanos_u128(nanos.min(LONGEST.as_nanos())))
}

/// A span with units, such as `12ms`, `2m59.56s` or `6 seconds`.
pub(crate) fn with_units(text: &str) -> Option<Duration> {
    // jiff refuses fractions of a nanosecond and huge numbers, where we round and saturate.
    let single = |suffix, unit| decimal(text.strip_suffix(suffix)?, unit);
    let saturated = || {
        let huge = text.split(|c: char| !c.is_ascii_digit()).max_by_key(|number| number.len())?;
        let is_huge = huge.len() >= HUGE_DIGITS && !text.contains('.');
        is_huge.then(|| compound(&text.replace(huge, "1")))?.and(Some(LONGEST))
    };
    (single("ms", MILLISECOND).or_else(|| single("s", SECOND)))
        .or_else(|| compound(text))
        .or_else(saturated)
}

/// jiff rather than humantime, which panics on a span that overflows by exactly one second.
fn compound(text: &str) -> Option<Duration> {
    // With a colon it is a time of day, which jiff would take for a span.
    let span: Span = text.parse().ok().filter(|_| !text.contains(':'))?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

pub(crate) fn round_up_to_millis(span: Duration) -> Duration {
    let millis = span.as_nanos().div_ceil(MILLISECOND.as_nanos());
    u64::try_from(millis).map_or(LONGEST, Duration::from_millis)
}

/// Measures instants against the reply's own `Date`, which cancels clock skew.
pub(crate) struct Clock<'a> {
    pub headers: &'a HeaderMap,
    pub now: &'a dyn Fn() -> SystemTime,
}

impl Clock<'_> {
    /// The span until an HTTP date; zero if it has passed.
    pub fn until_date(&self, text: &str) -> Option<Duration> {
        self.http_date(text).map(|instant| self.until(instant))
    }

    /// The span until a reset in any form: a delta, an epoch or a date.
    pub fn until_reset(&self, text: &str) -> Option<Duration> {
        match decimal(text, SECOND) {
            Some(n) if n > EPOCH_MILLIS_ABOVE => Some(self.until(decimal(text, MILLISECOND)?)),
            Some(n) if n > EPOCH_SECONDS_ABOVE => Some(self.until(n)),
            Some(delta) => Some(delta),
            None => with_units(text).or_else(|| self.until_instant(text)),
        }
    }

    /// A wait as a number of `unit`s. One that is a Unix time up to a year ahead means that time.
    pub fn wait(&self, text: &str, unit: Duration) -> Option<Duration> {
        let span = decimal(text, unit)?;
        let instant = match span {
            _ if span <= EPOCH_SECONDS_ABOVE => return Some(span),
            _ if span > EPOCH_MILLIS_ABOVE && unit == SECOND => decimal(text, MILLISECOND)?,
            _ => span,
        };
        Some(Some(self.until(instant)).filter(|until| *until <= YEAR).unwrap_or(span))
    }

    /// The span until an HTTP date or an RFC 3339 time; zero if it has passed.
    pub fn until_instant(&self, text: &str) -> Option<Duration> {
        match text.parse::<jiff::Timestamp>() {
            Ok(instant) => Some(self.until(instant.as_duration().try_into().ok()?)),
            Err(_) => self.until_date(text),
        }
    }

    /// The span until the next whole `period` of UTC, such as the top of the hour.
    pub fn until_next(&self, period: Duration) -> Duration {
        period - Duration::from_nanos_u128(self.sent().as_nanos() % period.as_nanos())
    }

    fn until(&self, since_epoch: Duration) -> Duration {
        since_epoch.saturating_sub(self.sent())
    }

    fn sent(&self) -> Duration {
        let date = fields::first(self.headers, "date").and_then(|date| self.http_date(date));
        date.unwrap_or_else(|| self.local())
    }

    fn local(&self) -> Duration {
        (self.now)().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// httpdate refuses second 60 and fixes the century at 1970, so those two are respelled.
    fn http_date(&self, text: &str) -> Option<Duration> {
        if let Some((before, after)) = text.split_once(":60 ") {
            return Some(self.ordinary_date(&format!("{before}:59 {after}"))? + SECOND);
        }
        self.ordinary_date(text)
    }

    fn ordinary_date(&self, text: &str) -> Option<Duration> {
        let parse =
            |text: &str| httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok();
        let Some((weekday, rest)) = text.split_once(", ").filter(|_| text.contains('-')) else {
            return parse(text);
        };
        let (weekday, (day, rest)) = (weekday.get(..3)?, rest.split_once('-')?);
        let (month, rest) = rest.split_once('-')?;
        let latest = self.local().saturating_add(YEAR * MOST_YEARS_AHEAD);
        [21, 20, 19]
            .into_iter()
            .filter_map(|century| parse(&format!("{weekday}, {day} {month} {century}{rest}")))
            .find(|instant| *instant <= latest)
    }
}
