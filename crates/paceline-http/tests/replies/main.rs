//! Reading replies and judging requests. The cases in the two `.jsonl` files are model-written.

mod bodies;
mod cases;
mod kinds;
mod quotas;
mod requests;
mod resets;
mod robustness;
mod tokens;

use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, HeaderValue, StatusCode};
use paceline_http::{Provider, Reading, Reply};

/// 2027-01-02T12:00:00Z, which is `now` in every case.
const NOW: Duration = Duration::from_secs(1_798_891_200);

fn headers(lines: &[&str]) -> HeaderMap {
    let pairs = lines.iter().map(|line| line.split_once(": ").unwrap());
    let value = |text: &str| HeaderValue::from_bytes(text.as_bytes()).unwrap();
    pairs.map(|(name, text)| (name.parse().unwrap(), value(text))).collect()
}

fn read(provider: Provider, status: u16, lines: &[&str], body: &[u8]) -> Reading {
    let status = StatusCode::from_u16(status).unwrap();
    let reply = Reply { status, headers: &headers(lines), body, keyed: false };
    provider.read(&reply, || UNIX_EPOCH + NOW)
}
