//! Hashes that tell clients, and their requests, apart.

use std::net::IpAddr;

use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use paceline_core::quota::Attempt;
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::server::client_key::Client;

/// One subscriber gets a whole /64, and can send from any address in it.
const IPV6_PREFIX_BYTES: usize = 8;

pub(super) fn of_client(client: &Client, seed: u64) -> u64 {
    match client {
        Client::Named(values) => chain(!seed, values.iter().map(HeaderValue::as_bytes)),
        Client::Address(IpAddr::V4(address)) => xxh3_64_with_seed(&address.octets(), seed),
        Client::Address(IpAddr::V6(address)) => {
            xxh3_64_with_seed(&address.octets()[..IPV6_PREFIX_BYTES], seed)
        }
    }
}

/// The same on every server, so it has no secret seed. It is too costly to find a key that
/// matches another's, but whoever reads it can check a guess, such as an address.
pub(super) fn in_fleet(client: &Client) -> u64 {
    let mut hash = Sha256::new_with_prefix("paceline client ");
    match client {
        Client::Named(values) => {
            // No header value holds a line break.
            values.iter().for_each(|value| hash.update([b"\n", value.as_bytes()].concat()));
        }
        Client::Address(IpAddr::V4(address)) => hash.update(address.to_string()),
        Client::Address(IpAddr::V6(address)) => {
            hash.update("/");
            hash.update(&address.octets()[..IPV6_PREFIX_BYTES]);
        }
    }
    hash.finalize().iter().take(8).fold(0, |id, &byte| id << 8 | u64::from(byte))
}

/// Covers only what stays the same from one attempt to the next.
pub(super) fn of_request(client: u64, head: &Parts, body_start: &[u8]) -> u64 {
    let header = |name| head.headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let line = [head.method.as_str(), target].map(str::as_bytes);
    let rest = [header("idempotency-key"), header("content-length"), body_start];
    chain(client, line.into_iter().chain(rest))
}

pub(super) fn attempt(headers: &HeaderMap) -> Attempt {
    if headers.contains_key("idempotency-key") {
        return Attempt::Keyed;
    }
    let text = |name| headers.get(name)?.to_str().ok();
    let stainless = text("x-stainless-retry-count").map(|count| count == "0");
    let aws = || {
        let mut pairs = text("amz-sdk-request")?.split(';');
        pairs.find_map(|pair| pair.trim().strip_prefix("attempt=")).map(|number| number == "1")
    };
    match stainless.or_else(aws) {
        Some(true) => Attempt::First,
        Some(false) => Attempt::Retry,
        None => Attempt::Unknown,
    }
}

fn chain<'a>(seed: u64, parts: impl Iterator<Item = &'a [u8]>) -> u64 {
    parts.fold(seed, |hash, part| xxh3_64_with_seed(part, hash))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_has_the_same_id_in_every_build() {
        assert_eq!(in_fleet(&Client::Address([127, 0, 0, 1].into())), 0x2620_7e80_8c8e_575d);
    }
}
