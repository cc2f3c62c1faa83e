//! Waits that a reply states outright.

use std::time::Duration;

use http::HeaderMap;

use crate::fields;
use crate::time::{self, Clock, MILLISECOND, SECOND};

/// A wait, and in words where it was found.
pub(crate) type Wait = (Duration, &'static str);

/// What comes before a wait in a lowercased error message.
const PROSE_MARKERS: [&str; 4] = ["try again in ", "try again after ", "retry in ", "retry after "];
/// Enough for `1 minute 30 seconds`.
const MOST_PROSE_WORDS: usize = 4;

/// The most precise of the headers that name a wait. Of repeated values the longest holds.
pub(crate) fn in_headers(headers: &HeaderMap, clock: &Clock) -> Option<Wait> {
    let millis = |name| {
        fields::values(headers, name).filter_map(|value| time::decimal(value, MILLISECOND)).max()
    };
    let retry_after = || {
        let seconds =
            fields::values(headers, "retry-after").filter_map(|v| time::decimal(v, SECOND));
        let dates = fields::lines(headers, "retry-after").filter_map(|v| clock.until_date(v));
        seconds.chain(dates).max()
    };
    (millis("retry-after-ms").zip(Some("the retry-after-ms header")))
        .or_else(|| millis("x-ms-retry-after-ms").zip(Some("the x-ms-retry-after-ms header")))
        .or_else(|| retry_after().zip(Some("the Retry-After header")))
        .or_else(|| millis("x-amz-retry-after").zip(Some("the x-amz-retry-after header")))
}

/// A wait in a lowercased message, as in "please try again in 6.724s".
pub(crate) fn in_prose(message: &str) -> Option<Wait> {
    let (_, rest) = PROSE_MARKERS.iter().find_map(|marker| message.split_once(marker))?;
    let words: Vec<_> = rest.split_whitespace().take(MOST_PROSE_WORDS).collect();
    let span = (1..=words.len()).rev().find_map(|count| {
        let text = words[..count].join(" ");
        time::with_units(text.trim_end_matches(|c: char| c.is_ascii_punctuation()))
    });
    span.zip(Some("the error message"))
}
