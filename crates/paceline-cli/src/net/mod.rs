//! What the listening side and the upstream side both need.

mod coalescing;

use std::net::IpAddr;

pub use coalescing::Coalescing;

/// Whether a URL's host, with IPv6 in brackets, names this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|ip| ip.to_canonical().is_loopback())
}
