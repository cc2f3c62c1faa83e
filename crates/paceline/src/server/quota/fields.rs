//! The `RateLimit` and `RateLimit-Policy` fields of draft 10.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use paceline_core::quota::{QuotaKind, Standing};
use paceline_core::{Rate, SettingError};
use sfv::{ItemSerializer, KeyRef, ListSerializer, StringRef, key_ref, string_ref};

const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
/// Says that the quota refills steadily, and how much of it can be spent at once.
const BURST: &KeyRef = key_ref("paceline-burst");
/// A rate such as 2.5/s is published over a window up to this many times longer, as 5 in 2 s.
const MOST_STRETCH: u32 = 1_000;
/// Room for nearly every `RateLimit` value, so that its buffer need not grow.
const USUAL_LENGTH: usize = 32;

#[derive(Debug)]
pub(super) struct Fields {
    client: sfv::String,
    policy: HeaderValue,
}

impl Fields {
    pub fn new(
        name: &str,
        per_client: Option<(Rate, u32)>,
        total: Option<(Rate, u32)>,
    ) -> Result<Self, SettingError> {
        let client = sfv::String::from_string(format!("paceline-{name}"));
        let client = client.or(Err(SettingError::new("name", "must be printable ASCII")))?;
        let mut text = String::new();
        let mut list = ListSerializer::with_buffer(&mut text);
        for (kind, quota) in [(QuotaKind::Client, per_client), (QuotaKind::Total, total)] {
            let Some((rate, burst)) = quota else { continue };
            let (count, window) = in_whole_numbers(rate);
            let parameters = [(key_ref("q"), count), (key_ref("w"), window), (BURST, burst)];
            list.bare_item(name_of(kind, &client)).parameters(parameters);
        }
        Ok(Self { client, policy: value(&text) })
    }

    /// Any that the upstream sent stay, as further members of each list.
    pub fn append(&self, standing: Standing, headers: &mut HeaderMap) {
        let mut text = String::with_capacity(USUAL_LENGTH);
        let remaining = u32::try_from(standing.remaining).unwrap_or(u32::MAX);
        let mut item = ItemSerializer::with_buffer(&mut text, name_of(standing.kind, &self.client));
        item.parameter(const { key_ref("r") }, remaining);
        item.parameter(const { key_ref("t") }, whole_seconds(standing.reset));
        headers.append(RATE_LIMIT, value(&text));
        headers.append(POLICY, self.policy.clone());
    }
}

/// Named so that they cannot be mistaken for an upstream's own policies.
fn name_of(kind: QuotaKind, client: &StringRef) -> &StringRef {
    match kind {
        QuotaKind::Client => client,
        QuotaKind::Total => const { string_ref("paceline-total") },
    }
}

fn value(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).expect("structured fields are visible ASCII")
}

fn whole_seconds(span: Duration) -> u32 {
    let seconds = span.as_secs() + u64::from(span.subsec_nanos() > 0);
    u32::try_from(seconds.max(1)).unwrap_or(u32::MAX)
}

/// A count and a window in seconds. Where none is exact, they understate the rate.
fn in_whole_numbers(rate: Rate) -> (u32, u32) {
    let (per_second, period) = (rate.as_per_second(), whole_seconds(rate.period));
    let count_in = |window: u32| per_second * f64::from(window);
    let is_whole =
        |count: f64| count < u32::MAX.into() && (count.round() / count - 1.0).abs() < 1e-9;
    let mut windows = (1..=MOST_STRETCH).map_while(|stretch| period.checked_mul(stretch));
    match windows.find(|&window| is_whole(count_in(window))) {
        Some(window) => (count_in(window).round() as u32, window),
        None if per_second >= 1.0 => (count_in(100) as u32, 100),
        None => (100, (100.0 / per_second).ceil() as u32),
    }
}
