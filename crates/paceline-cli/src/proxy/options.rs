//! What a client asks of the proxy in its request headers.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::header::HeaderName;
use http::{HeaderMap, HeaderValue};
use paceline::http::{Outcome, RequestOptions};

use crate::serve::Problem;

const MAX_WAIT: HeaderName = HeaderName::from_static("paceline-max-wait");
const COST: HeaderName = HeaderName::from_static("paceline-cost");
/// In seconds, from the OpenAI and Anthropic SDKs. The first is the more exact.
const TIMEOUTS: [HeaderName; 2] = [
    HeaderName::from_static("x-stainless-read-timeout"),
    HeaderName::from_static("x-stainless-timeout"),
];
/// Sent by the same SDKs, which retry by themselves.
const RETRY_COUNT: HeaderName = HeaderName::from_static("x-stainless-retry-count");

/// Reads the options and removes the headers that are ours. `None` when there are none.
pub fn take(headers: &mut HeaderMap, need: &RecentNeed) -> Result<Option<RequestOptions>, Problem> {
    let max_wait = consume(headers, MAX_WAIT, |text| paceline::parse_duration(text).ok()).map_err(
        |Invalid| {
            Problem::bad_request(
                "paceline-max-wait must be one duration with a unit, such as 500ms or 2m",
            )
        },
    )?;
    let cost = consume(headers, COST, |text| text.parse().ok()).map_err(|Invalid| {
        Problem::bad_request("paceline-cost must be one whole number, such as 1200")
    })?;
    let timeout = TIMEOUTS.iter().find_map(|name| seconds(headers.get(name)?));
    let mark_unrepeatable = headers.contains_key(RETRY_COUNT);
    if max_wait.is_none() && cost.is_none() && timeout.is_none() && !mark_unrepeatable {
        return Ok(None);
    }
    let max_elapsed = timeout.map(|timeout| need.max_elapsed(timeout));
    let mut options =
        RequestOptions::default().max_wait(max_wait).cost(cost).max_elapsed(max_elapsed);
    options.mark_unrepeatable = mark_unrepeatable;
    Ok(Some(options))
}

struct Invalid;

fn consume<T>(
    headers: &mut HeaderMap,
    name: HeaderName,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, Invalid> {
    let mut values = headers.get_all(&name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let parsed = value.to_str().ok().and_then(parse).filter(|_| values.next().is_none());
    headers.remove(name);
    parsed.map(Some).ok_or(Invalid)
}

/// The SDKs also send `None`, `NOT_GIVEN` and, for less than a second, `0`.
fn seconds(value: &HeaderValue) -> Option<Duration> {
    let seconds = value.to_str().ok()?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok().filter(|timeout| !timeout.is_zero())
}

/// How long the slower of the recent calls took to be answered, once sent.
#[derive(Default)]
pub struct RecentNeed {
    micros: AtomicU64,
}

impl RecentNeed {
    /// Each call forgets this share of the peak, which so halves in about 20 calls.
    const FADE: u64 = 32;
    /// One part in this many of a timeout is always kept for the answer, and one for waiting, so
    /// that our 429 beats the client's clock and another client's slow call cannot shut it out.
    const PARTS: u32 = 10;

    pub fn record(&self, elapsed: Duration, outcome: Option<&Outcome>) {
        let needed = match outcome {
            None => elapsed,
            Some(outcome) if outcome.attempts == 1 => elapsed.saturating_sub(outcome.waited),
            Some(_) => return,
        };
        let needed = needed.as_micros().try_into().unwrap_or(u64::MAX);
        self.micros.update(Ordering::Relaxed, Ordering::Relaxed, |peak| {
            needed.max(peak - peak / Self::FADE)
        });
    }

    fn max_elapsed(&self, timeout: Duration) -> Duration {
        let part = timeout / Self::PARTS;
        let needed = Duration::from_micros(self.micros.load(Ordering::Relaxed));
        timeout - needed.clamp(part, timeout - part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_timeout_keeps_back_what_recent_calls_needed() {
        let need = RecentNeed::default();
        assert_eq!(need.max_elapsed(60 * SECOND), 54 * SECOND);
        need.record(20 * SECOND, None);
        assert_eq!(need.max_elapsed(60 * SECOND), 40 * SECOND);
        assert_eq!(need.max_elapsed(10 * SECOND), SECOND);
        (0..100).for_each(|_| need.record(2 * SECOND, None));
        assert_eq!(need.max_elapsed(10 * SECOND), 8 * SECOND);
    }

    #[test]
    fn time_in_the_queue_is_not_time_needed() {
        let (need, mut outcome) = (RecentNeed::default(), Outcome::default());
        (outcome.attempts, outcome.waited) = (1, 47 * SECOND);
        need.record(50 * SECOND, Some(&outcome));
        assert_eq!(need.max_elapsed(10 * SECOND), 7 * SECOND);
    }

    #[test]
    fn a_timeout_that_is_no_number_is_ignored() {
        for junk in ["None", "NOT_GIVEN", "0", "-1", "NaN", "inf", "1e300", ""] {
            assert_eq!(seconds(&HeaderValue::from_static(junk)), None, "{junk}");
        }
    }
}
