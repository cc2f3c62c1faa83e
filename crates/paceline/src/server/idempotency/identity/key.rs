//! The `Idempotency-Key` itself.

use http::{HeaderMap, HeaderName, HeaderValue};

pub static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The limit that Stripe set, and that clients keep to.
const MAX_KEY_LENGTH: usize = 255;
/// Hex digits in a row, hyphens aside, as in a UUID or a hash. No counter is this long.
const RANDOM_HEX: usize = 24;
/// Random letters and digits of this length change kind at least this often, 99 times in 100.
/// Names and numbers have separators between them.
const RANDOM_LENGTH: usize = 16;
const RANDOM_CHANGES: usize = 4;

/// Whether the key looks drawn at random, so that nobody else would choose or guess it.
pub fn is_random(key: &[u8]) -> bool {
    let runs = key.split(|byte| !byte.is_ascii_hexdigit() && *byte != b'-');
    let mut digits = runs.map(|run| run.iter().filter(|byte| **byte != b'-').count());
    let changes = key.array_windows().filter(|[a, b]| {
        let is_mixed = a.is_ascii_digit() != b.is_ascii_digit();
        let is_hump = a.is_ascii_lowercase() && b.is_ascii_uppercase();
        a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric() && (is_mixed || is_hump)
    });
    digits.any(|digits| digits >= RANDOM_HEX)
        || (key.len() >= RANDOM_LENGTH && changes.count() >= RANDOM_CHANGES)
}

pub fn read(headers: &HeaderMap) -> Result<Vec<u8>, &'static str> {
    let mut keys = headers.get_all(&IDEMPOTENCY_KEY).into_iter().map(unquote);
    let key = keys.next().transpose()?.unwrap_or_default();
    if keys.any(|other| other.as_ref() != Ok(&key)) {
        return Err("the request has several different values of Idempotency-Key");
    }
    match key.len() {
        1..=MAX_KEY_LENGTH => Ok(key),
        _ => Err("an Idempotency-Key must have from 1 to 255 bytes"),
    }
}

fn unquote(value: &HeaderValue) -> Result<Vec<u8>, &'static str> {
    let value = value.as_bytes().trim_ascii();
    if !value.starts_with(b"\"") {
        return Ok(value.to_vec());
    }
    let item = sfv::Parser::new(value).parse::<sfv::Item>().ok();
    (item.and_then(|item| Some(item.bare_item.as_string()?.as_str().into())))
        .ok_or("a quoted Idempotency-Key must be one structured-field string")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drawn_keys_are_told_from_counted_ones() {
        let drawn = "00000000-0000-4000-8000-000000000001 retry-f47ac10b58cc4372a5670e02b2c3d479 \
            01ARZ3NDEKTSV4RRFFQ69G5FAV V1StGXR8_Z5jdHi6B-myT";
        let counted = "k order-1 invoice-2027-01-02-000123 MonthlyInvoiceJanuary2027 a1b2c3";
        assert!(drawn.split(' ').all(|key| is_random(key.as_bytes())));
        assert!(!counted.split(' ').any(|key| is_random(key.as_bytes())));
    }
}
