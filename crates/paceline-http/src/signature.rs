//! How long a signed request stays valid, and whether its signature covers its host.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use jiff::Timestamp;

use crate::fields;

/// How far from their own clock AWS and most other verifiers let a signature's time be.
const USUAL_LIFE: u64 = 300;
/// Azure's shared keys, and S3's older scheme.
const SHARED_KEY_LIFE: u64 = 900;
const HAWK_LIFE: u64 = 60;
/// For a signed query with a `timestamp` and no `recvWindow`, as exchanges take.
const QUERY_LIFE_MS: u64 = 5000;

/// What a request's signature binds it to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// How much longer a server will accept it; zero if that time has passed.
    pub life: Duration,
    /// Whether it breaks if the request's host changes.
    pub covers_host: bool,
}

impl Signature {
    /// The signature in a request's headers or query, if it has one of a known kind.
    pub fn of(query: Option<&str>, headers: &HeaderMap, now: fn() -> SystemTime) -> Option<Self> {
        let found = in_headers(headers).or_else(|| in_query(query?))?;
        let now = now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let expires = found.made.unwrap_or(now).saturating_add(found.lasts);
        Some(Self { life: expires.saturating_sub(now), covers_host: found.covers_host })
    }
}

struct Found {
    /// Since 1970; `None` for just now.
    made: Option<Duration>,
    lasts: Duration,
    covers_host: bool,
}

impl Found {
    fn new(made: Option<u64>, lasts: u64, covers_host: bool) -> Self {
        Self { made: made.map(Duration::from_secs), lasts: Duration::from_secs(lasts), covers_host }
    }
}

fn in_headers(headers: &HeaderMap) -> Option<Found> {
    headers.keys().find(|name| matches!(name.as_str(), "authorization" | "signature-input"))?;
    // RFC 9421 and its draft.
    let message = |text: &str| {
        let covers_host = ["host", "@authority", "@target-uri"].iter().any(|it| text.contains(it));
        match number(text, "expires") {
            Some(expires) => Found::new(Some(expires), 0, covers_host),
            None => Found::new(number(text, "created"), USUAL_LIFE, covers_host),
        }
    };
    if let Some(input) = fields::first(headers, "signature-input") {
        return Some(message(input));
    }
    let (scheme, rest) = fields::first(headers, "authorization")?.split_once(' ')?;
    Some(match scheme {
        "Signature" => message(rest),
        "Hawk" => Found::new(number(rest, "ts"), HAWK_LIFE, true),
        "OAuth" => Found::new(Some(number(rest, "oauth_timestamp")?), USUAL_LIFE, true),
        "AWS" | "SharedKey" | "SharedKeyLite" => Found::new(None, SHARED_KEY_LIFE, false),
        "Bearer" => return None,
        _ if rest.contains("SignedHeaders=") => {
            let date =
                ["x-amz-date", "x-goog-date"].iter().find_map(|it| fields::first(headers, it));
            Found::new(date.and_then(instant), USUAL_LIFE, true)
        }
        _ => return None,
    })
}

fn in_query(query: &str) -> Option<Found> {
    if !query.contains("ignature=") {
        return None;
    }
    for [date, lasts] in [["X-Amz-Date", "X-Amz-Expires"], ["X-Goog-Date", "X-Goog-Expires"]] {
        if let Some(lasts) = number(query, lasts) {
            return Some(Found::new(parameter(query, date).and_then(instant), lasts, true));
        }
    }
    if let Some(expires) = number(query, "Expires") {
        return Some(Found::new(Some(expires), 0, false));
    }
    if let Some(made) = number(query, "oauth_timestamp") {
        return Some(Found::new(Some(made), USUAL_LIFE, true));
    }
    parameter(query, "timestamp")?;
    let lasts = Duration::from_millis(number(query, "recvWindow").unwrap_or(QUERY_LIFE_MS));
    Some(Found { made: None, lasts, covers_host: false })
}

fn parameter<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.split(['&', ',', ';']).filter_map(|pair| pair.split_once('='));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().trim_matches('"'))
}

fn number(text: &str, name: &str) -> Option<u64> {
    parameter(text, name)?.parse().ok()
}

/// `20270102T120000Z` in seconds since 1970.
fn instant(text: &str) -> Option<u64> {
    text.parse::<Timestamp>().ok()?.as_second().try_into().ok()
}
