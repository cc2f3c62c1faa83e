//! What a reply says that its limit covers.

use http::HeaderMap;
use paceline_core::Covers;
use xxhash_rust::xxh3::xxh3_64;

/// Reads headers such as `X-RateLimit-Bucket`, under any prefix. A global limit outranks a bucket,
/// which Discord names even when another limit refused the call.
pub(crate) fn in_headers(headers: &HeaderMap) -> Option<Covers> {
    let mut bucket = None;
    for (name, value) in headers {
        let Some((family, field)) = name.as_str().rsplit_once('-') else { continue };
        if !["ratelimit", "rate-limit", "rate-limited"].iter().any(|end| family.ends_with(end)) {
            continue;
        }
        let value = value.to_str().unwrap_or_default().trim();
        let has_word = |word| value.split(['-', '_', ' ']).any(|it| it.eq_ignore_ascii_case(word));
        match field {
            "global" if has_word("true") => return Some(Covers::AllRoutes),
            "scope" | "reason" | "type" if has_word("global") => return Some(Covers::AllRoutes),
            "bucket" | "resource" | "group" | "category" | "name" if !value.is_empty() => {
                // Summed, since the order of headers can change from one reply to the next.
                let hash = xxh3_64(value.as_bytes()) as u32;
                bucket = Some(hash.wrapping_add(bucket.unwrap_or(0)));
            }
            _ => {}
        }
    }
    bucket.map(Covers::Bucket)
}
