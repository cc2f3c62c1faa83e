//! Waits that a reply states outright.

use std::time::Duration;

use http::HeaderMap;
use serde_json::Value;

use crate::fields;
use crate::time::{self, Clock, MILLISECOND, SECOND};

/// A wait, and in words where it was found.
pub(crate) type Wait = (Duration, &'static str);

/// What comes before a wait in a lowercased error message.
const PROSE_MARKERS: [&str; 4] = ["try again in ", "try again after ", "retry in ", "retry after "];
/// Enough for `1 minute 30 seconds`.
const MOST_PROSE_WORDS: usize = 4;

/// How a member that holds a wait begins, lowercased and without `_` or `-`. A unit may follow.
const MEMBERS: [&str; 4] = ["retryafter", "retryin", "tryagainin", "wait"];
/// Members in which an error repeats the request, or has results.
const ECHOES: [&str; 6] = ["input", "request", "body", "value", "received", "choices"];
const DEEPEST_MEMBER: usize = 5;

/// The text of a body's member that names a wait, and the unit of a bare number.
pub(crate) type Member = (String, Duration);

/// The members such as `retry_after` or `retryAfterMs` that lie nearest the root.
pub(crate) fn members(root: &Value) -> Vec<Member> {
    let mut level = vec![root];
    for _ in 0..DEEPEST_MEMBER {
        let objects = level.iter().filter_map(|value| value.as_object());
        let members = objects.flatten().filter(|(key, _)| !ECHOES.contains(&key.as_str()));
        let found = Vec::from_iter(members.clone().filter_map(|(key, value)| member(key, value)));
        if !found.is_empty() {
            return found;
        }
        let inner = members.flat_map(|(_, value)| match value {
            Value::Array(elements) => elements.as_slice(),
            _ => std::slice::from_ref(value),
        });
        level = inner.collect();
    }
    Vec::new()
}

fn member(key: &str, value: &Value) -> Option<Member> {
    let key = key.to_ascii_lowercase().replace(['_', '-'], "");
    let suffix = MEMBERS.iter().find_map(|start| key.strip_prefix(start))?;
    let unit = match suffix.strip_prefix("in").unwrap_or(suffix) {
        "" if key != "wait" => SECOND,
        "s" | "sec" | "secs" | "seconds" if key != "waits" => SECOND,
        "ms" | "millis" | "milliseconds" => MILLISECOND,
        _ => return None,
    };
    match value {
        // A float prints as the shortest decimal that reads back the same, which is the one sent.
        Value::Number(number) => Some((number.as_f64()?.to_string(), unit)),
        Value::String(text) => Some((text.trim().to_owned(), unit)),
        _ => None,
    }
}

/// The longest wait that these members name.
pub(crate) fn in_members(members: &[Member], clock: &Clock) -> Option<Wait> {
    let read = |(text, unit): &Member| {
        (clock.wait(text, *unit).or_else(|| time::with_units(text)))
            .or_else(|| clock.until_instant(text))
    };
    members.iter().filter_map(read).max().zip(Some("retry_after in the body"))
}

/// The most precise of the headers that name a wait. Of repeated values the longest holds.
pub(crate) fn in_headers(headers: &HeaderMap, clock: &Clock) -> Option<Wait> {
    let millis = |name| {
        fields::values(headers, name).filter_map(|value| clock.wait(value, MILLISECOND)).max()
    };
    let retry_after = || {
        let seconds = fields::values(headers, "retry-after").filter_map(|v| clock.wait(v, SECOND));
        let dates = fields::lines(headers, "retry-after").filter_map(|v| clock.until_instant(v));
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
